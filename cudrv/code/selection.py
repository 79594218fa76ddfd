"""The driver's choice among the images of one fat binary."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cudrv.code.arch import Arch, Version, dotted, newest_ptx, release_of_ptx

if TYPE_CHECKING:
    from cudrv.code.image import Image

# Tegra and other embedded parts, which share machine code with no other architecture.
_EMBEDDED = frozenset((32, 53, 62, 72, 87, 88, 101, 110))
_SPECIFICITY = {"": 0, "f": 1, "a": 2}


def jit_environment() -> tuple[bool, bool]:
    """Return whether CUDA_FORCE_PTX_JIT and CUDA_DISABLE_PTX_JIT are set for this process."""
    return (
        os.environ.get("CUDA_FORCE_PTX_JIT", "").strip() == "1",
        os.environ.get("CUDA_DISABLE_PTX_JIT", "").strip() == "1",
    )


def select_image(
    images: Iterable[Image],
    arch: Arch,
    cuda: Version | None,
    *,
    force_ptx: bool = False,
    disable_jit: bool = False,
) -> Image | None:
    """Return the image that a driver for `cuda` (any, if `None`) runs on `arch`, if there is one.

    Machine code wins over PTX, then the newest architecture, then the most specific target.
    """
    usable = (
        image
        for image in images
        if not obstacle(image, arch, cuda, force_ptx=force_ptx, disable_jit=disable_jit)
    )
    return max(usable, key=_preference, default=None)


def _preference(image: Image) -> tuple[bool, int, int]:
    return image.kind == "cubin", image._arch.sm, _SPECIFICITY[image._arch.suffix]


def obstacle(
    image: Image,
    arch: Arch,
    cuda: Version | None,
    *,
    force_ptx: bool = False,
    disable_jit: bool = False,
) -> str | None:
    """Say why `image` cannot run on `arch`, or return `None` if it can."""
    if image.kind == "cubin":
        if mismatch := machine_code_mismatch(image._arch, arch):
            return mismatch
        return "is ignored, because PTX is forced" if force_ptx else None
    if image.kind == "ptx":
        if mismatch := ptx_mismatch(image._arch, arch):
            return mismatch
        if cuda and image.version > newest_ptx(cuda):
            return (
                f"is PTX ISA {dotted(image.version)}, from CUDA "
                f"{dotted(release_of_ptx(image.version))}, and a CUDA {dotted(cuda)} driver reads "
                f"up to ISA {dotted(newest_ptx(cuda))}"
            )
        return "is ignored, because CUDA_DISABLE_PTX_JIT=1" if disable_jit else None
    if image.kind == "ltoir":
        return "must be linked first, with cudrv.link or `nvcc -dlto`"
    return "is of a kind that cudrv cannot judge"


def machine_code_mismatch(built: Arch, gpu: Arch) -> str | None:
    """Say why machine code for `built` does not run on `gpu`, or return `None` if it does."""
    if built.sm == gpu.sm:
        return None
    if built.suffix == "a" or built.sm in _EMBEDDED:
        return f"runs only on sm_{built.sm}"
    if built.sm // 10 != gpu.sm // 10 or built.sm > gpu.sm:
        return f"runs only on {_family_from(built)}"
    if gpu.sm in _EMBEDDED:
        return f"does not run on sm_{gpu.sm}, an embedded GPU that takes only its own machine code"
    return None


def ptx_mismatch(target: Arch, gpu: Arch) -> str | None:
    """Say why PTX for `target` cannot be compiled for `gpu`, or return `None` if it can."""
    if not target.suffix:
        return None if target.sm <= gpu.sm else f"needs sm_{target.sm} or newer"
    built, device = _renamed(target.sm), _renamed(gpu.sm)
    if target.suffix == "a":
        return None if built == device else f"compiles only for sm_{target.sm}"
    if built // 10 == device // 10 and built <= device:
        return None
    return f"compiles only for {_family_from(Arch(built))}"


def _renamed(sm: int) -> int:
    return 110 if sm == 101 else sm  # CUDA 13.0 gave this GPU a new number.


def _family_from(arch: Arch) -> str:
    return f"sm_{arch.sm} and later {arch.sm // 10}.x GPUs"
