"""Turns the headers in this folder into the cffi module `cudrv._declarations`.

The module is pure Python, so making it needs no compiler and no CUDA toolkit.
"""

import io
from pathlib import Path

from cffi import FFI
from cffi.recompiler import make_py_source

MODULE = "cudrv._declarations"


def read_headers() -> str:
    """Return the text of all headers, with the shared types first."""
    paths = sorted(Path(__file__).parent.glob("*.h"), key=lambda p: (p.name != "types.h", p.name))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def make_builder() -> FFI:
    """Parse the headers. `setup.py` names this function in `cffi_modules`."""
    builder = FFI()
    builder.cdef(read_headers())
    builder.set_source(MODULE, None)  # type: ignore[arg-type, unused-ignore]
    return builder


def module_source() -> str:
    """Return the module's source, for a checkout to run in memory."""
    output = io.StringIO()
    make_py_source(make_builder(), MODULE, output)  # `emit_python_code` would print to stdout.
    return output.getvalue()
