"""LTO-IR as NVRTC gives it, which has no header to say what it is for."""

from __future__ import annotations

from cudrv.code import fatbin
from cudrv.code.arch import Arch
from cudrv.code.fatbin_writer import write_fatbin
from cudrv.code.image import ptx_image

LTO_MAGIC = b"\xed\x43\x4e\x7f"
_LTO_KIND = 8
_ENTRY_FORMAT = 0x0101
# nvJitLink expects an entry of LTO-IR to have options. These are the defaults.
_OPTIONS = b"-ftz=0 -prec_div=1 -prec_sqrt=1 -fmad=1 "


def lto_fatbin(ir: bytes, ptx: bytes, arch: Arch) -> bytes:
    """A fat binary of LTO-IR and the PTX of the same source, as `nvcc -dc -dlto` makes."""
    options = fatbin.PAIR.pack(fatbin.ENTRY.size + fatbin.PAIR.size, len(_OPTIONS))
    options += _OPTIONS + bytes(8)
    stored = ir + bytes(-len(ir) % 8)
    entry = fatbin.Entry._make([0] * len(fatbin.Entry._fields))._replace(
        kind=_LTO_KIND,
        format=_ENTRY_FORMAT,
        header_size=fatbin.ENTRY.size + len(options),
        stored_size=len(stored),
        options_offset=fatbin.ENTRY.size,
        major=ir[4],
        minor=ir[5],
        sm=arch.sm,
        flags=fatbin.IS_64_BIT | fatbin.LINUX | fatbin.SUFFIX_FLAGS.get(arch.suffix, 0),
    )
    entries = write_fatbin([ptx_image(ptx, "<source>")])[fatbin.CONTAINER.size :]
    entries += fatbin.ENTRY.pack(*entry) + options + stored
    return fatbin.CONTAINER.pack(fatbin.MAGIC, 1, fatbin.CONTAINER.size, len(entries)) + entries
