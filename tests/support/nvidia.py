"""NVIDIA's programs and headers, from a toolkit or from NVIDIA's wheels.

This looks for them by itself, not through cudrv, since they are the oracles of cudrv's tests.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import wine
from tests.support.cache import ROOT, built_once

# nvcc spends three quarters of its time on a small kernel in headers that it includes unasked.
# These flags define the include guards of the largest, and give the same device code.
_GUARDS = """
CUDA_RUNTIME_H COMMON_FUNCTIONS_H DEVICE_FUNCTIONS_HPP SM_32_INTRINSICS_H SM_90_RT_H SM_100_RT_H
SURFACE_INDIRECT_FUNCTIONS_H TEXTURE_INDIRECT_FUNCTIONS_H CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS
"""
_FEWER_HEADERS = [
    *(f"-Xcompiler=-D__{guard}__" for guard in _GUARDS.split()),
    "--pre-include=cuda_runtime_api.h,crt/device_functions.h,device_launch_parameters.h",
]


@functools.cache
def _roots():
    """Return the folders that may hold bin/ and include/.

    The wheels that `make test` pins come first, then toolkits, then any other wheels.
    """
    wheels = [root for entry in sys.path for root in Path(entry, "nvidia").glob("cu[0-9]*")]
    roots = [root for root in wheels if root.is_relative_to(ROOT)]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    if on_path := shutil.which("nvcc"):
        roots.append(Path(on_path).resolve().parents[1])
    return [*roots, Path("/usr/local/cuda"), *wheels]


def _find(relative):
    return next((root / relative for root in _roots() if (root / relative).is_file()), None)


def _missing(name):
    return FileNotFoundError(f"{name} is in no CUDA toolkit or NVIDIA wheel. Run `make test`.")


@functools.cache
def tool(name):
    """Return the path of nvcc, ptxas, cuobjdump, nvdisasm, fatbinary or nvlink."""
    if name == "nvcc" and wine.LINUX_NVCC:
        return Path(wine.LINUX_NVCC).absolute()
    suffix = ".exe" if sys.platform == "win32" else ""
    if path := _find(f"bin/{name}{suffix}") or shutil.which(name):
        return Path(path)
    raise _missing(name)


@functools.cache
def include_dir(header="cuda.h"):
    """Return the folder that holds `header`."""
    if path := _find(f"include/{header}"):
        return path.parent
    raise _missing(header)


def attempt(*command, input=None):
    """Run a program, which may fail, and return the `CompletedProcess`."""
    words = [str(word) for word in command]
    if wine.is_linux_program(words[0]):
        return wine.run_on_linux(words, input)
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(
        words, input=input, capture_output=True, text=True, errors="replace", env=env
    )


def run(*command):
    """Run a program and return its output. A failure shows what it printed."""
    result = attempt(*command)
    if result.returncode:
        raise RuntimeError(f"{' '.join(result.args)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


@functools.cache
def _nvcc_version():
    return run(tool("nvcc"), "--version")


def _is_plain_kernel(source):
    """Whether it is a file of tests/kernels/ that includes no library's header."""
    is_ours = source.suffix == ".cu" and source.is_relative_to(ROOT / "tests" / "kernels")
    return is_ours and not re.search(rb"#include <[a-z]", source.read_bytes())


def nvcc(source_path, *flags, suffix):
    """Compile a file with these flags and return the path of the result. Do not edit it.

    `nvcc(path, "-cubin", "-arch=sm_90", suffix=".cubin")`. The result is kept on disk, keyed by the
    flags and the content of the source, of the headers beside it and of any flag that is a `Path`.
    """
    source = Path(source_path)
    headers = sorted([*source.parent.glob("*.h"), *source.parent.glob("*.cuh")])
    inputs = [flag if isinstance(flag, Path) and flag.is_file() else str(flag) for flag in flags]
    libraries = f"-L{tool('nvcc').parents[1] / 'lib'}"  # The wheels have lib/; nvcc expects lib64/.

    def build(output):
        command = [tool("nvcc"), *flags, libraries, source, "-o", output]
        if not _is_plain_kernel(source) or attempt(*command, *_FEWER_HEADERS).returncode:
            run(*command)

    key = [_nvcc_version(), source.name, source, *headers, *inputs]
    return built_once(source.stem + suffix, key, build)
