"""The two sides of a copy, and the checks on them."""

from __future__ import annotations

import contextlib
from itertools import accumulate
from operator import mul
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cudrv._gpu.core import core
from cudrv._gpu.interop import dlpack
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.interop.arrays import UNREADABLE, is_foreign, read_array
from cudrv._gpu.interop.readers import refuse_masked
from cudrv._gpu.interop.tensors import is_tensor
from cudrv._gpu.memory.elements import Element, HostArray, array_at, element_of, is_native
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Allocation
from cudrv._gpu.runtime.stream_state import StreamState

if TYPE_CHECKING:
    from cudrv._gpu.memory.texture_memory import Geometry


class OnHost(NamedTuple):
    """The host side of a copy. Bytes and other raw buffers are not `typed`, and match any dtype.

    `changed` has the tensor that it is, if that is the destination.
    """

    array: HostArray
    element: Element
    typed: bool
    changed: tuple[object, ...] = ()


class TextureSide(core.Packed):
    """The base of `Texture`, by which copies know one."""

    __slots__ = ()

    def _as_side(self) -> ArrayView:
        """Its data, with the CUDA array's handle as the address."""
        raise NotImplementedError


def texture_geometry(side: ArrayView) -> Geometry | None:
    """The geometry of a side that is a texture."""
    memory = side.memory
    if isinstance(memory, Allocation) and memory.kind == "texture":
        geometry: Geometry = memory.owner.geometry
        return geometry
    return None


def is_linear(side: ArrayView) -> bool:
    """Whether a side is contiguous linear memory, rather than a strided view or a texture."""
    return side.strides is None and texture_geometry(side) is None


def on_device(
    value: object, stream: StreamState, writes: bool, anywhere: bool = False
) -> ArrayView:
    """Check a device operand, which must be in the stream's context unless it may be `anywhere`."""
    context, role = stream.context, "destination" if writes else "source"
    is_array = isinstance(value, core.View) or is_foreign(value)
    array = read_array(value, context, stream) if is_array else None
    if isinstance(value, TextureSide):
        array = value._as_side()
    if array is None or array.ordinal == NOT_ON_DEVICE:
        raise TypeError(
            f"The {role} must be an array on the device, not a host {type(value).__name__}. The "
            "source comes first: memcpy_htod(host, device), memcpy_dtoh(device, host)."
        )
    if writes and array.is_read_only:
        raise ValueError(
            f"The destination is read-only: its library does not expect this "
            f"{type(value).__name__} to change. Copy into an array from stream.alloc."
        )
    if not anywhere and array.owning_context(context) is not context:
        raise ValueError(
            f"The {role} is on device {array.ordinal}, in another context, and this stream is on "
            f"device {context.ordinal}. Use a stream of the array's own Context."
        )
    if writes:
        array.mark_changed()
    return array


def fillable(value: object, stream: StreamState) -> ArrayView:
    """Check the destination of a fill."""
    if isinstance(value, TextureSide):
        raise TypeError(
            "The driver cannot fill a texture. Fill an array, and copy that with memcpy_dtod."
        )
    return on_device(value, stream, writes=True)


def on_host(value: Any, stream: StreamState, writes: bool) -> OnHost:
    """Check a host operand. It may still be strided or byte-swapped."""
    role, typed, element = "destination" if writes else "source", True, None
    if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not writes):
        refuse_masked(value)
        array = np.asarray(value)
    elif isinstance(value, core.View | TextureSide) or is_foreign(value):
        is_texture = isinstance(value, TextureSide)
        found = value._as_side() if is_texture else read_array(value, stream.context, stream)
        if found.ordinal != NOT_ON_DEVICE:
            raise TypeError(
                f"The {role} must be on the host, but this {type(value).__name__} is on a device. "
                "The source comes first. For a device-to-device copy, use memcpy_dtod or "
                "clone_dtod."
            )
        element, read_only = found.element, found.is_read_only
        dtype = element.dtype if element.dtype is not None else np.dtype(f"V{element.size}")
        array = array_at(found.ptr, found.shape, dtype, found, found.strides, read_only)
    else:
        try:
            view = memoryview(value)
        except TypeError:
            raise TypeError(
                f"The {role} must be a NumPy array or a buffer, not {type(value).__name__}. "
                'cudrv does not guess an element type: use np.array(data, "float32") or the like.'
            ) from None
        array, typed = np.asarray(view), view.format.lstrip("@=<>") not in ("B", "c")
    if writes and not array.flags.writeable:
        raise ValueError("The destination is read-only. Copy to a writable array.")
    if element is None:
        dtype = array.dtype
        element = element_of(dtype if is_native(dtype) else dtype.newbyteorder("="))
    return OnHost(array, element, typed, (value,) if writes and is_tensor(value) else ())


def in_host_memory(value: Any, stream: StreamState) -> HostArray | None:
    """A NumPy view of `value`, if it is an array or a buffer in host memory."""
    with contextlib.suppress(*UNREADABLE):
        if isinstance(value, np.ndarray | memoryview):
            return np.asarray(value)
        # Reading a device array could make a stream wait for it.
        place = getattr(type(value), "__dlpack_device__", None)
        if place and place(value)[0] in (dlpack.CPU, dlpack.CUDA_HOST):
            return on_host(value, stream, writes=False).array
    return None


def check_match(source: ArrayView | OnHost, destination: ArrayView | OnHost) -> None:
    """Raise unless the two sides have one element type and one size."""
    sides = source, destination
    if source.element is not destination.element:
        typed = all(not isinstance(side, OnHost) or side.typed for side in sides)
        if typed and not source.element.matches(destination.element):
            raise TypeError(
                f"The source is {source.element.name} and the destination is "
                f"{destination.element.name}. A copy does not convert: use astype() to convert "
                "the values, or view() to reinterpret the bytes."
            )
    first, second = [side.array if isinstance(side, OnHost) else side for side in sides]
    if first.nbytes != second.nbytes:
        raise ValueError(
            f"The source has shape {first.shape} and {first.nbytes:,} bytes, but the destination "
            f"has shape {second.shape} and {second.nbytes:,} bytes. A copy needs equal sizes. "
            "Slice the larger one."
        )
    _check_shapes(first, second)
    is_alike = source.element.size == destination.element.size
    if is_alike and first.nbytes and first.shape != second.shape:
        _check_rows(first.shape, second.shape)


def _check_rows(source: tuple[int, ...], destination: tuple[int, ...]) -> None:
    """Raise unless one shape is the other with some axes merged, as a flat one always is."""
    first, second = ({1, *accumulate(reversed(shape), mul)} for shape in (source, destination))
    if not (first <= second or second <= first):
        raise ValueError(
            f"The source has shape {source} and the destination {destination}, so the copy would "
            "mix up the rows. Transpose one of them or, to copy the elements in memory order, "
            "reshape it."
        )


def _check_shapes(source: ArrayView | HostArray, destination: ArrayView | HostArray) -> None:
    """A contiguous side takes the other's shape. Otherwise the two must agree."""
    layouts = []
    for side in (source, destination):
        if side.flags.c_contiguous if isinstance(side, np.ndarray) else is_linear(side):
            return
        layouts.append(None if isinstance(side, np.ndarray) else texture_geometry(side))
    if source.shape != destination.shape:
        raise ValueError(
            f"The source has shape {source.shape} and the destination {destination.shape}. When "
            "neither is contiguous, the shapes must be equal. Slice them alike, or make a "
            "contiguous copy of one with clone_dtod first."
        )
    if None not in layouts and layouts[0] != layouts[1]:
        raise ValueError(
            "The two textures divide their axes into layers and channels differently. Copy the "
            "source to an array with clone_dtod first."
        )
