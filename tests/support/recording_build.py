"""Builds the recording driver in tests/recording_driver/, once for each version it poses as."""

import functools
import os
import re
import shlex
import sys

from cudrv.driver._versions import FIRST_VERSION
from tests.support.cache import ROOT, built_once
from tests.support.nvidia import include_dir, run

SOURCES = ROOT / "tests" / "recording_driver"
DEFAULT_VERSION = (13, 0)
_PLATFORM_FLAGS = (
    ["-static", "-Wno-attributes", "-Wl,--allow-multiple-definition"]
    if sys.platform == "win32"
    else ["-Wl,-Bsymbolic,-z,defs"]
)


def c_compiler():
    """Return the command that runs the C compiler."""
    return shlex.split(os.environ.get("CC", "cc"))


@functools.cache
def result_codes():
    """Return each `CUresult` of cuda.h, by name."""
    header = (include_dir() / "cuda.h").read_text(errors="replace")
    found = re.findall(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=\s*(\d+)", header, re.MULTILINE)
    return {name: int(code) for name, code in found}


@functools.cache
def _stubs():
    """Return C source for every export in cdefs/, as functions that SOURCES may override.

    A stub logs its integer arguments and succeeds. It writes no output.
    """
    text = "".join(path.read_text() for path in sorted(ROOT.glob("cdefs/*.h")))
    structs = re.findall(r"^} (\w+);", text, re.MULTILINE)
    lines = ['#include "recording.h"']
    for name, params in re.findall(r"^CUresult (\w+)\(([^)]*)\);", text, re.MULTILINE):
        by_value = [param.split() for param in params.split(",") if "*" not in param]
        logged = [words[-1] for words in by_value if words[0] not in ("void", *structs)]
        major, minor = FIRST_VERSION.get(name, (12, 0))
        lines += [
            f"#if POSED_VERSION >= {1000 * major + 10 * minor}",
            f"OVERRIDABLE CUresult {name}({params}) {{",
            f"    ENTER({', '.join(['FAULTS', *logged])});",
            "    return CUDA_SUCCESS;",
            "}",
            "#endif",
        ]
    return "\n".join(lines) + "\n"


def _compile(output, flags):
    stubs = output.with_name("stubs.c")
    stubs.write_text(_stubs())
    with open(output.with_name("results.inc"), "w") as file:
        for name in result_codes():
            words = name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()
            file.write(f'RESULT({name}, "{words}")\n')
    includes = ["-isystem", include_dir(), "-I", output.parent, "-I", SOURCES]
    # As one unit, the files read cuda.h once. platform.c has the system's headers to itself.
    platform, unit = SOURCES / "platform.c", output.with_name("unit.c")
    others = sorted({*SOURCES.glob("*.c")} - {platform})
    unit.write_text("".join(f'#include "{path.name}"\n' for path in others))
    run(*c_compiler(), *flags, *includes, unit, platform, stubs, "-o", output)


@functools.cache
def recording_library(version=DEFAULT_VERSION, *, stub=False):
    """Return the path of a driver that poses as CUDA `version`, such as `(12, 4)` or `"12.4"`.

    Later exports are really absent. A `stub` fails in `cuInit`, as the toolkit's stub does.
    """
    major, minor = map(int, version.split(".")) if isinstance(version, str) else version
    flags = ["-shared", "-fPIC", "-pthread", "-std=gnu11", "-g", "-Wall", *_PLATFORM_FLAGS]
    flags += [f"-DPOSED_VERSION={1000 * major + 10 * minor}", f"-DIS_STUB={int(stub)}"]
    key = [c_compiler(), flags, _stubs(), include_dir() / "cuda.h", *sorted(SOURCES.glob("*.[ch]"))]
    # Under the name libcuda.so.1 it would answer later loads of the real driver.
    return built_once("librecording.so", key, lambda output: _compile(output, flags))
