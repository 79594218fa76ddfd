"""Joins cubins and PTX into a fat binary, laid out as `fatbinary` does without compression."""

from __future__ import annotations

from collections.abc import Iterable

from cudrv.code import fatbin
from cudrv.code.fatbin import CONTAINER, ENTRY, PAIR, Entry
from cudrv.code.image import Image

_ENTRY_FORMAT = 0x0101
_HAS_COMPATIBILITY = 0x1000000


def write_fatbin(images: Iterable[Image]) -> bytes:
    """One fat binary that holds these cubin and PTX images."""
    entries = b"".join(map(_entry, images))
    return CONTAINER.pack(fatbin.MAGIC, 1, CONTAINER.size, len(entries)) + entries


def _entry(image: Image) -> bytes:
    flags = fatbin.IS_64_BIT | fatbin.LINUX | fatbin.SUFFIX_FLAGS.get(image._arch.suffix, 0)
    cubin = image._cubin
    if cubin is None:
        options, content = _options(image.ptxas_options.encode()), _padded(image.data + b"\0")
    elif image._arch.sm >= 100 and cubin.compatibility:
        options, content = _options(cubin.compatibility, lead=b"\0"), _padded(image.data)
        flags |= _HAS_COMPATIBILITY
    else:
        options, content = b"", _padded(image.data)
    entry = Entry(
        kind=fatbin.PTX if cubin is None else fatbin.CUBIN,
        format=_ENTRY_FORMAT,
        header_size=ENTRY.size + len(options),
        stored_size=len(content),
        compressed_size=0,
        options_offset=ENTRY.size if options else 0,
        minor=image.version[1],
        major=image.version[0],
        sm=image._arch.sm,
        name_offset=0,
        name_size=0,
        flags=flags,
        unpacked_size=0,
    )
    return ENTRY.pack(*entry) + options + content


def _options(text: bytes, lead: bytes = b"") -> bytes:
    # fatbinary puts a zero before a cubin's records, and leaves it out of their length.
    return _padded(PAIR.pack(ENTRY.size + PAIR.size, len(text)) + lead + text + b"\0")


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)
