"""Strided memory as the driver's 3-D copies take it: rows of bytes, in planes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.memory.elements import contiguous_strides, is_contiguous
from cudrv._gpu.memory.sides import texture_geometry
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv.driver import checked, ffi, lib

MAX_PITCH = 2**31 - 1  # Every GPU has this limit. The C core has it too.


class Axis(NamedTuple):
    """An extent, and its byte stride on each side of a copy."""

    extent: int
    source: int
    destination: int


class Box(NamedTuple):
    """`width` adjacent bytes, repeated along `axes`, of which the fastest comes first."""

    width: int
    axes: list[Axis]


_UNIT = Axis(1, 0, 0)


def merged(itemsize: int, axes: Iterable[Axis]) -> Box:
    """The same bytes with the fewest axes."""
    kept = [Axis(itemsize, 1, 1)]
    for axis in axes:
        extent, source, destination = last = kept[-1]
        if axis[1:] == (extent * source, extent * destination):
            kept[-1] = last._replace(extent=extent * axis.extent)
        elif axis.extent != 1:
            kept.append(axis)
    return Box(kept[0].extent, kept[1:])


def _pitch_and_rows(box: Box, side: int) -> tuple[int, int] | None:
    """The bytes from row to row and the rows from plane to plane, if the driver takes them."""
    rows, planes = (*box.axes, _UNIT, _UNIT)[:2]
    pitch = rows[side] if rows.extent > 1 else planes[side] if planes.extent > 1 else box.width
    if pitch < box.width or (pitch > MAX_PITCH and rows.extent * planes.extent > 1):
        return None
    count, rest = divmod(planes[side], pitch) if planes.extent > 1 else (rows.extent, 0)
    return None if rest or count < rows.extent else (pitch, count)


def _is_one_copy(box: Box) -> bool:
    return len(box.axes) <= 2 and all(_pitch_and_rows(box, side) for side in (1, 2))


def _box(source: ArrayView, destination: ArrayView) -> Box | None:
    """The bytes to copy, or `None` if a texture's rows are not adjacent on the other side."""
    sides = source, destination
    model = max(sides, key=lambda side: (bool(texture_geometry(side)), side.strides is not None))
    shape, size = model.shape, model.element.size
    strides = [side.strides or contiguous_strides(shape, size) for side in sides]
    axes = list(map(Axis, shape, *strides))[::-1]
    texture = texture_geometry(model)
    if texture is None:
        return merged(size, axes)
    row = len(shape) - texture.row_axes
    if not all(is_contiguous(shape[row:], each[row:], size) for each in strides):
        return None
    # The layers of a 1-D texture are planes of one row.
    rows = [_UNIT] if texture.is_layered and row == 1 else []
    return Box(texture.row_bytes, rows + axes[texture.row_axes :])


def checked_box(source: ArrayView, destination: ArrayView, any_strides: bool = False) -> Box:
    """The bytes to copy. Unless `any_strides` is set, one driver call must cover them."""
    box = _box(source, destination)
    if box is not None and (any_strides or _is_one_copy(box)):
        return box
    sides = {"source": source, "destination": destination}
    described = " and ".join(
        f"the {role} with shape {side.shape} and byte strides {side.strides}"
        for role, side in sides.items()
        if side.strides is not None
    )
    raise ValueError(
        f"One 2-D or 3-D copy cannot express {described}. A view can have at most three axes, the "
        "last of them contiguous, and each stride must be a positive multiple of the next and "
        "under 2 GiB. Copy each index of the first axis separately, or first make the array "
        "C-contiguous in its own library, for example with tensor.contiguous()."
    )


def _address(prefix: str, side: ArrayView, offset: int) -> dict[str, object]:
    if texture_geometry(side):
        kind, field, value = lib.CU_MEMORYTYPE_ARRAY, "Array", side.ptr
    elif side.ordinal == NOT_ON_DEVICE:
        kind, field, value = lib.CU_MEMORYTYPE_HOST, "Host", ffi.cast("void *", side.ptr + offset)
    else:
        kind, field, value = lib.CU_MEMORYTYPE_DEVICE, "Device", side.ptr + offset
    return {f"{prefix}MemoryType": kind, prefix + field: value}


def _largest_copy(box: Box) -> tuple[Box, list[Axis]]:
    """The largest part that one call can copy, and the axes along which to repeat that."""
    indices = range(len(box.axes))
    choices = [chosen for count in (0, 1, 2) for chosen in itertools.permutations(indices, count)]
    choices.sort(key=lambda chosen: -math.prod(box.axes[index].extent for index in chosen))
    parts = ((chosen, Box(box.width, [box.axes[index] for index in chosen])) for chosen in choices)
    chosen, part = next((chosen, part) for chosen, part in parts if _is_one_copy(part))
    return part, [box.axes[index] for index in indices if index not in chosen]


def queue_box(
    stream: StreamState,
    source: ArrayView,
    destination: ArrayView,
    box: Box,
    contexts: Sequence[int] = (),
) -> None:
    """Copy a box with as few calls as its strides allow. A peer copy names its two `contexts`."""
    inner, outer = (box, []) if _is_one_copy(box) else _largest_copy(box)
    rows, planes = (*inner.axes, _UNIT, _UNIT)[:2]
    fields: dict[str, object] = {"WidthInBytes": box.width}
    fields["Height"], fields["Depth"] = rows.extent, planes.extent
    fields["srcPitch"], fields["srcHeight"] = _pitch_and_rows(inner, 1) or (0, 0)
    fields["dstPitch"], fields["dstHeight"] = _pitch_and_rows(inner, 2) or (0, 0)
    ctype, call = "CUDA_MEMCPY3D *", checked.cuMemcpy3DAsync_v2
    if contexts:
        fields["srcContext"], fields["dstContext"] = contexts
        ctype, call = "CUDA_MEMCPY3D_PEER *", checked.cuMemcpy3DPeerAsync
    for index in itertools.product(*(range(axis.extent) for axis in outer)):
        read = _address("src", source, sum(map(operator.mul, index, (a.source for a in outer))))
        offset = sum(map(operator.mul, index, (axis.destination for axis in outer)))
        call(ffi.new(ctype, fields | read | _address("dst", destination, offset)), stream.value)


def box_copy(
    stream: StreamState,
    source: ArrayView,
    destination: ArrayView,
    any_strides: bool,
    contexts: Sequence[int] = (),
) -> Callable[[], None]:
    """Check a copy with a strided side or a texture, and return a function that queues it."""
    box = checked_box(source, destination, any_strides)
    if texture_geometry(source) or texture_geometry(destination):
        stream.refuse_in_body("A copy to or from a texture")
    return partial(queue_box, stream, source, destination, box, contexts)
