"""Choosing the PTX that options apply to, and the flags that were recorded with it."""

from __future__ import annotations

from cudrv.code import fatbin
from cudrv.code.arch import Arch
from cudrv.code.bundle import Bundle
from cudrv.code.image import Image
from cudrv.code.selection import ptx_mismatch, select_image
from cudrv.toolchain.options import Options


def require_ptx(bundle: Bundle, arch: Arch, options: Options) -> None:
    """Refuse a bundle that has nothing to assemble."""
    if not any(image.kind == "ptx" for image in bundle.images):
        held = ", ".join(f"{image.kind} for {image.arch}" for image in bundle.images) or "nothing"
        raise ValueError(
            f"{options or 'assembling'} needs PTX, and {bundle.origin} has only {held}. Use its "
            f"PTX or source, or build it with -gencode arch={arch.virtual},code={arch.virtual}"
        )


def choose_ptx(bundle: Bundle, arch: Arch, options: Options) -> Image:
    """The best PTX in a bundle for an architecture."""
    require_ptx(bundle, arch, options)
    image = select_image(bundle.images, arch, None, force_ptx=True)
    if image is None:
        reasons = "; ".join(
            f"{image.arch} {ptx_mismatch(image._arch, arch)}"
            for image in bundle.images
            if image.kind == "ptx"
        )
        raise ValueError(
            f"{bundle.origin} has no PTX for {arch.name}: {reasons}. Choose such an architecture, "
            f"or make the PTX with -arch={arch.virtual}"
        )
    return image


def target_for(image: Image, arch: Arch) -> Arch:
    """What to assemble for. PTX for sm_90a runs on an sm_90 GPU, but only as sm_90a."""
    return Arch(arch.sm, "a") if image._arch.suffix == "a" else arch


def recorded_flags(bundle: Bundle, image: Image) -> str:
    """The ptxas flags that a fat binary keeps with one of its PTX images."""
    container, offset = bundle._container, fatbin.CONTAINER.size
    while container is not None and offset < container.size:
        entry = fatbin.Entry._make(container.unpack(fatbin.ENTRY, offset, "an entry's header"))
        suffixes = (suffix for suffix, flag in fatbin.SUFFIX_FLAGS.items() if entry.flags & flag)
        is_image = entry.kind == fatbin.PTX and Arch(entry.sm, next(suffixes, "")) == image._arch
        if is_image and entry.options_offset:
            start, size = container.unpack(fatbin.PAIR, offset + entry.options_offset, "options")
            # An entry's empty name can put a NUL in front, which the offset does not count.
            text = container.peek(offset + start, size + 1).removeprefix(b"\0")[:size]
            return text.partition(b"\0")[0].decode("ascii", "replace")
        offset += entry.header_size + entry.stored_size
    return ""
