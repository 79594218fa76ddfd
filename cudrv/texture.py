"""`Texture`: an array that kernels read through the GPU's filtering and addressing hardware."""

from __future__ import annotations

from typing import Any, Self, cast

import numpy as np

from cudrv._gpu.core import core
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.interop.arrays import is_foreign, read_array
from cudrv._gpu.memory.elements import Element
from cudrv._gpu.memory.sides import OnHost, TextureSide, on_device, on_host
from cudrv._gpu.memory.texture_memory import FORMATS, Geometry, TextureMemory, allocate_texture
from cudrv._gpu.memory.transfers import copy_on_devices, transfer
from cudrv._gpu.runtime.checks import choice, integer
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Allocation, Operand
from cudrv._gpu.runtime.resource import Closable, ProcessBound, uninitialised
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv.driver import ffi, lib

_FILTERS = {"nearest": lib.CU_TR_FILTER_MODE_POINT, "linear": lib.CU_TR_FILTER_MODE_LINEAR}
_ADDRESS_MODES = {
    "clamp": lib.CU_TR_ADDRESS_MODE_CLAMP,
    "wrap": lib.CU_TR_ADDRESS_MODE_WRAP,
    "mirror": lib.CU_TR_ADDRESS_MODE_MIRROR,
    "border": lib.CU_TR_ADDRESS_MODE_BORDER,
}
_SEND_INSTEAD = "Send stream.clone_dtoh(texture), and make the texture in the other process."


class Surface(ProcessBound, core.Packed):
    """A texture's memory as a `cudaSurfaceObject_t` argument, which counts as a write."""

    __slots__ = ()
    _role = "surface"
    _made_by = "texture.surface"
    _send_instead = _SEND_INSTEAD

    @property
    def handle(self) -> int:
        """The `CUsurfObject`, for other libraries."""
        return int.from_bytes(self._bytes, "little")

    def __repr__(self) -> str:
        return f"<Surface {self.handle:#x}>"


class Texture(Closable, TextureSide):
    """A CUDA array with a texture object, from `Stream.new_texture`.

    Pass it for a `cudaTextureObject_t` parameter, and the launch counts as a read. Like a
    `DeviceArray`, it can be copied, is synchronized between streams, and stays alive while in use.
    """

    __slots__ = ("__weakref__", "_element", "_shape")
    _role = "texture"
    _made_by = "stream.new_texture(data)"
    _send_instead = _SEND_INSTEAD

    def _adopt(self, allocation: Allocation, shape: tuple[int, ...], element: Element) -> Self:
        self._shape, self._element = shape, element
        _set_argument(self, allocation, allocation.owner.texture, writes=False)
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its data, with the layers and the channels."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one channel, as it is stored."""
        return self._element.numpy_dtype()

    @property
    def handle(self) -> int:
        """The `CUtexObject`, for other libraries. It is valid while this object is open."""
        memory: TextureMemory = self._live().owner
        return memory.texture

    @property
    def surface(self) -> Surface:
        """The argument for a `cudaSurfaceObject_t`, through which a kernel writes the texture.

        It has a `handle`, and keeps the texture's memory alive.
        """
        allocation = self._live()
        memory: TextureMemory = allocation.owner
        if not memory.surface:
            raise ValueError(memory.geometry.excess(allocation.context, "surface"))
        surface = uninitialised(Surface)
        _set_argument(surface, allocation, memory.surface, writes=True)
        return surface

    def close(self) -> None:
        """Release the memory once its surfaces, graphs and running kernels are done with it."""
        _set_fields(self, b"", ())

    # The C core reads the fields beneath these, and leaves a closed texture's to Python.
    @property
    def _bytes(self) -> bytes:  # type: ignore[override]
        return self.handle.to_bytes(8, "little")

    @property
    def _operands(self) -> tuple[Operand, ...]:  # type: ignore[override]
        operands: tuple[Operand, ...] = super()._operands
        if not operands or operands[0][0].kind is None:  # type: ignore[union-attr]
            raise self._closed_error()
        return operands

    def __repr__(self) -> str:
        try:
            place = f"on device {self._live().context.ordinal}"
        except ValueError:
            place = "(closed)"
        return f"<Texture {self._element.name} {self._shape} {place}>"

    def _live(self) -> Allocation:
        return cast("Allocation", self._operands[0][0])

    def _as_side(self) -> ArrayView:
        memory = self._live()
        layout = memory.ptr, memory.nbytes, self._shape, None, self._element
        return ArrayView(memory, *layout, memory.context.ordinal, False)


def _set_argument(argument: core.Packed, memory: Allocation, handle: int, writes: bool) -> None:
    operand = memory, memory.ptr, memory.ptr + memory.nbytes, writes
    _set_fields(argument, handle.to_bytes(8, "little"), (operand,))


def _set_fields(argument: core.Packed, data: bytes, operands: tuple[Operand, ...]) -> None:
    vars(core.Packed)["_bytes"].__set__(argument, data)
    vars(core.Packed)["_operands"].__set__(argument, operands)


def _geometry(shape: tuple[int, ...], element: Element, channels: int, layered: bool) -> Geometry:
    if element.name not in FORMATS:
        raise TypeError(
            f"A texture holds {', '.join(FORMATS)}, not {element.name}. Convert the data, for "
            'instance with astype("float32").'
        )
    if integer(channels, "channels") not in (1, 2, 4):
        raise ValueError(
            f"A texture has 1, 2 or 4 channels, not {channels}. Pad three channels to four."
        )
    if channels > 1 and shape[-1:] != (channels,):
        raise ValueError(
            f"With channels={channels}, the data's last axis must be {channels} long, but its "
            f"shape is {shape}."
        )
    extents = shape[:-1] if channels > 1 else shape
    if not 1 + layered <= len(extents) <= 3:
        wanted = "an axis of layers and 1 or 2 more" if layered else "1 to 3 axes"
        raise ValueError(
            f"A {'layered ' * layered}texture has {wanted}, and then one for the channels if "
            f"channels is 2 or 4. The data has shape {shape}, with channels={channels}."
        )
    if 0 in extents:
        raise ValueError(f"A texture cannot be empty, but the data has shape {shape}.")
    return Geometry(extents, int(channels), layered, element)


def _sampling(
    geometry: Geometry, filter: str, address: str, normalized_coords: bool, normalized_values: bool
) -> Any:
    """The `CUDA_TEXTURE_DESC *`, unless the hardware would ignore a part of it."""
    element, rank = geometry.element, len(geometry.extents) - geometry.is_layered
    sampling, is_integer = ffi.new("CUDA_TEXTURE_DESC *"), "int" in element.name
    sampling.filterMode = choice(_FILTERS, filter, "filter")
    # The GPU filters along the axes that a texture lacks too, and would blend in their border.
    sampling.addressMode = [lib.CU_TR_ADDRESS_MODE_CLAMP] * 3
    sampling.addressMode[0:rank] = [choice(_ADDRESS_MODES, address, "address")] * rank
    can_normalize = is_integer and element.size < 4
    if normalized_values and not can_normalize:
        raise ValueError(
            f"normalized_values applies only to 8-bit and 16-bit integers, not {element.name}. "
            'Leave it out, and scale the data yourself as "float32".'
        )
    if filter == "linear" and is_integer and not normalized_values:
        fix = "Pass normalized_values=True, or convert" if can_normalize else "Convert"
        raise ValueError(
            'filter="linear" needs a texture that is read as floats, but this one is read as '
            f'{element.name}. {fix} the data with astype("float32").'
        )
    if address in ("wrap", "mirror") and not normalized_coords:
        raise ValueError(
            f'address="{address}" needs normalized coordinates, or the GPU would clamp instead. '
            "Pass normalized_coords=True, and divide the kernel's coordinates by the texture's "
            "size."
        )
    if normalized_coords:
        sampling.flags |= lib.CU_TRSF_NORMALIZED_COORDINATES
    if is_integer and not normalized_values:
        sampling.flags |= lib.CU_TRSF_READ_AS_INTEGER
    return sampling


def _read(data: object, stream: StreamState) -> OnHost | ArrayView:
    if isinstance(data, core.View | Texture) or (
        is_foreign(data) and read_array(data, stream.context, stream).ordinal != NOT_ON_DEVICE
    ):
        return on_device(data, stream, writes=False, anywhere=True)
    return on_host(data, stream, writes=False)


def new_texture(
    stream: StreamState, data: object, channels: int, layered: bool, *sampling: Any
) -> Texture:
    """A texture with a copy of `data`. `sampling` has the other options of `Stream.new_texture`."""
    with stream.context.current():
        stream.refuse_in_capture("make a texture")
        source = _read(data, stream)
        shape = source.array.shape if isinstance(source, OnHost) else source.shape
        geometry = _geometry(shape, source.element, channels, bool(layered))
        description = _sampling(geometry, *sampling)
        if excess := geometry.excess(stream.context, "texture"):
            raise ValueError(excess)
        allocation = allocate_texture(stream.context, geometry, description)
        texture = uninitialised(Texture)._adopt(allocation, shape, source.element)
        if isinstance(source, OnHost):
            transfer(stream, source, texture._as_side(), upload=True, blocking=True)
        else:
            copy_on_devices(stream, source, texture._as_side())
        # Even without event tracking, other streams wait for the first contents.
        allocation.allocated_on, allocation.allocated_epoch = (
            stream.timeline,
            stream.timeline.fence()[0],
        )
    return texture
