"""NVRTC and nvFatbin as commands, since a process can load only one release of each.

The input is a JSON list: the name of a function here, its library, and its other arguments for
each call.
"""

import ctypes
import json
import sys
from pathlib import Path


def _output(get_size, get_data, handle):
    size = ctypes.c_size_t()
    assert get_size(handle, ctypes.byref(size)) == 0
    data = ctypes.create_string_buffer(size.value)
    assert get_data(handle, data) == 0
    return data.raw


def _strings(words):
    return (ctypes.c_char_p * len(words))(*(word.encode() for word in words))


def nvrtc(library, source, flags, ptx_path, cubin_path):
    """Compile a file to PTX, with the NUL that NVRTC ends it with, and to a cubin."""
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so*"):
        ctypes.CDLL(builtins)
    lib, program = ctypes.CDLL(library), ctypes.c_void_p()
    text, name = Path(source).read_bytes(), Path(source).name.encode()
    assert lib.nvrtcCreateProgram(ctypes.byref(program), text, name, 0, None, None) == 0
    if lib.nvrtcCompileProgram(program, len(flags), _strings(flags)):
        sys.exit(_output(lib.nvrtcGetProgramLogSize, lib.nvrtcGetProgramLog, program).decode())
    Path(ptx_path).write_bytes(_output(lib.nvrtcGetPTXSize, lib.nvrtcGetPTX, program))
    Path(cubin_path).write_bytes(_output(lib.nvrtcGetCUBINSize, lib.nvrtcGetCUBIN, program))


def nvfatbin(library, sm, flags, ptx_path, cubin_path, fatbin_path):
    """Join PTX and a cubin into a fat binary."""
    lib, handle, arch = ctypes.CDLL(library), ctypes.c_void_p(), str(sm).encode()
    ptx, cubin = Path(ptx_path).read_bytes(), Path(cubin_path).read_bytes()
    assert lib.nvFatbinCreate(ctypes.byref(handle), _strings(flags), len(flags)) == 0
    assert lib.nvFatbinAddCubin(handle, cubin, ctypes.c_size_t(len(cubin)), arch, b"k") == 0
    assert lib.nvFatbinAddPTX(handle, ptx, ctypes.c_size_t(len(ptx)), arch, b"k", b"") == 0
    Path(fatbin_path).write_bytes(_output(lib.nvFatbinSize, lib.nvFatbinGet, handle))


if __name__ == "__main__":
    name, library, *calls = json.load(sys.stdin)
    for arguments in calls:
        {"nvrtc": nvrtc, "nvfatbin": nvfatbin}[name](library, *arguments)
