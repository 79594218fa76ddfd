"""CUDA arrays, the memory behind textures, and the device's limits on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cudrv._gpu.memory.elements import Element
from cudrv._gpu.memory.pool import reclaim, with_retry
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.idle_releases import limit_waiting, released_when_idle
from cudrv._gpu.runtime.ordering import Allocation
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.uncaptured import watch_library_captures
from cudrv.driver import ffi, lib
from cudrv.enums import DeviceAttribute

FORMATS = {
    "uint8": lib.CU_AD_FORMAT_UNSIGNED_INT8,
    "uint16": lib.CU_AD_FORMAT_UNSIGNED_INT16,
    "uint32": lib.CU_AD_FORMAT_UNSIGNED_INT32,
    "int8": lib.CU_AD_FORMAT_SIGNED_INT8,
    "int16": lib.CU_AD_FORMAT_SIGNED_INT16,
    "int32": lib.CU_AD_FORMAT_SIGNED_INT32,
    "float16": lib.CU_AD_FORMAT_HALF,
    "float32": lib.CU_AD_FORMAT_FLOAT,
}


class Geometry(NamedTuple):
    """A texture's texels. `extents` are in NumPy's order, with the layers first if it has any."""

    extents: tuple[int, ...]
    channels: int
    is_layered: bool
    element: Element

    @property
    def row_axes(self) -> int:
        """How many of the data's last axes make up one row."""
        return 1 if self.channels == 1 else 2

    @property
    def row_bytes(self) -> int:
        """The bytes in one row."""
        return self.extents[-1] * self.channels * self.element.size

    def excess(self, context: ContextState, what: str) -> str | None:
        """Why it is too large to be a `"texture"` or a `"surface"`, if it is."""
        rank = len(self.extents) - self.is_layered
        prefix = f"MAXIMUM_{what.upper()}{rank}D{'_LAYERED' * self.is_layered}"
        sides = ["LAYERS"] * self.is_layered + ["DEPTH", "HEIGHT", "WIDTH"][-rank:]
        limits = [
            tuple(context.attribute(DeviceAttribute[f"{prefix}_{side}{end}"]) for side in sides)
            for end in (["", "_ALTERNATE"] if (what, rank) == ("texture", 3) else [""])
        ]
        if any(all(map(int.__le__, self.extents, limit)) for limit in limits):
            return None
        return (
            f"On this device, a {'layered ' * self.is_layered}{rank}-D {what} has at most "
            f"{' or '.join(map(str, limits))} texels, but this one has {self.extents}. Split the "
            "data into smaller textures."
        )


class TextureMemory(NamedTuple):
    """The `owner` of a texture's allocation. `surface` is 0 if it is too large for one."""

    geometry: Geometry
    texture: int
    surface: int
    handle: object


def allocate_texture(context: ContextState, geometry: Geometry, sampling: Any) -> Allocation:
    """A CUDA array with its texture and surface objects. Its handle stands in for an address."""
    extents, is_layered = geometry.extents, geometry.is_layered
    nbytes = math.prod(extents[:-1]) * geometry.row_bytes
    has_surface = geometry.excess(context, "surface") is None
    description = ffi.new("CUDA_ARRAY3D_DESCRIPTOR *")
    description.Width = extents[-1]
    description.Height = extents[-2] if len(extents) - is_layered > 1 else 0
    description.Depth = extents[0] if is_layered or len(extents) == 3 else 0
    description.Format, description.NumChannels = FORMATS[geometry.element.name], geometry.channels
    description.Flags = is_layered * lib.CUDA_ARRAY3D_LAYERED
    description.Flags |= has_surface * lib.CUDA_ARRAY3D_SURFACE_LDST
    objects: list[tuple[Callable[[int], object], int]] = []
    with context.current(), relaxed():
        watch_library_captures(context)
        reclaim(context)
        limit_waiting(context)
        create = partial(call_in, context, "cuArray3DCreate_v2", description)
        array = with_retry(context, nbytes, create)
        handle = released_when_idle(context, array, partial(_destroy, objects), nbytes=nbytes)
        resource = ffi.new("CUDA_RESOURCE_DESC *")
        resource.resType, resource.res.array.hArray = lib.CU_RESOURCE_TYPE_ARRAY, array
        texture = call_in(context, "cuTexObjectCreate", resource, sampling, ffi.NULL)
        objects.append((lib.cuTexObjectDestroy, texture))
        surface = 0
        if has_surface:
            surface = call_in(context, "cuSurfObjectCreate", resource)
            objects.append((lib.cuSurfObjectDestroy, surface))
    owner = TextureMemory(geometry, texture, surface, handle)
    return Allocation(context, array, nbytes, "texture", owner)


def _destroy(objects: list[tuple[Callable[[int], object], int]], array: int) -> None:
    while objects:
        destroy, value = objects.pop()
        destroy(value)
    lib.cuArrayDestroy(array)
