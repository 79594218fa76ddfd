"""Builds the recording driver in tests/recording_driver/, once for each version it poses as."""

import functools
import os
import re
import shlex

from tests.support.cache import ROOT, built_once
from tests.support.nvidia import include_dir, run

SOURCES = ROOT / "tests" / "recording_driver"
DEFAULT_VERSION = (13, 0)


def c_compiler():
    """Return the command that runs the C compiler."""
    return shlex.split(os.environ.get("CC", "cc"))


@functools.cache
def result_codes():
    """Return each `CUresult` of cuda.h, by name."""
    header = (include_dir() / "cuda.h").read_text(errors="replace")
    found = re.findall(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=\s*(\d+)", header, re.MULTILINE)
    return {name: int(code) for name, code in found}


def _compile(output, flags):
    with open(output.with_name("results.inc"), "w") as file:
        for name in result_codes():
            words = name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()
            file.write(f'RESULT({name}, "{words}")\n')
    includes = ["-isystem", include_dir(), "-I", output.parent]
    run(*c_compiler(), *flags, *includes, *sorted(SOURCES.glob("*.c")), "-o", output)


@functools.cache
def recording_library(version=DEFAULT_VERSION, *, stub=False):
    """Return the path of a driver that poses as CUDA `version`, such as `(12, 4)` or `"12.4"`.

    Later exports are really absent. A `stub` fails in `cuInit`, as the toolkit's stub does.
    """
    major, minor = map(int, version.split(".")) if isinstance(version, str) else version
    flags = ["-shared", "-fPIC", "-pthread", "-std=gnu11", "-g", "-Wall", "-Wl,-Bsymbolic,-z,defs"]
    flags += [f"-DPOSED_VERSION={1000 * major + 10 * minor}", f"-DIS_STUB={int(stub)}"]
    key = [c_compiler(), flags, include_dir() / "cuda.h", *sorted(SOURCES.glob("*.[ch]"))]
    # Under the name libcuda.so.1 it would answer later loads of the real driver.
    return built_once("librecording.so", key, lambda output: _compile(output, flags))
