"""Filling any view with one value, with the driver's memsets and copies."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from cudrv._gpu.interop.array_view import ArrayView, lender_changes
from cudrv._gpu.memory.boxes import MAX_PITCH, Axis, Box, merged, queue_box
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.work import run
from cudrv.driver import checked

# The most elements that get a memset for each word. Such a memset is hundreds of times slower than
# a plain one, so copies do the rest. The C core has this number too.
_MOST_IN_COLUMNS = 4096


def fill(stream: StreamState, array: ArrayView, value: bytes) -> None:
    """Queue a write of `value`, the bytes of one element, to each element of `array`."""
    if not array.nbytes:
        return
    operand, box = array.operand(True), Box(array.nbytes, [])
    if array.strides is not None:  # The writes can be in any order, so sort the axes by stride.
        steps = sorted(zip(map(abs, array.strides), array.shape, strict=True))
        box = merged(len(value), [Axis(extent, step, step) for step, extent in steps if step])
    queue = partial(_queue_fill, stream, array._replace(ptr=operand[1]), box, value)
    run(stream, [operand, *lender_changes(array.memory)], queue)


def _doublings(filled: int, total: int) -> Iterator[tuple[int, int]]:
    """How much is filled before each copy, and how much of that the copy appends."""
    while filled < total:
        yield filled, min(filled, total - filled)
        filled *= 2


def _queue_fill(stream: StreamState, array: ArrayView, box: Box, value: bytes) -> None:
    ptr, size, axes = array.ptr, len(value), box.axes
    unit = math.gcd(4, size, ptr, *(axis.source for axis in axes))
    words = [int.from_bytes(value[at : at + unit], "little") for at in range(0, size, unit)]
    in_rows, done = getattr(checked, f"cuMemsetD2D{8 * unit}Async"), 0
    if len(set(words)) > 1:  # A memset's value has at most 4 bytes, so each word is a column.
        count = min(box.width // size, _MOST_IN_COLUMNS)
        for index, word in enumerate(words):
            in_rows(ptr + index * unit, size, word, 1, count, stream.value)
        for filled, more in _doublings(count * size, box.width):
            checked.cuMemcpyDtoDAsync_v2(ptr + filled, ptr, more, stream.value)
    elif axes and box.width <= axes[0].source <= MAX_PITCH:
        in_rows(ptr, axes[0].source, words[0], box.width // unit, axes[0].extent, stream.value)
        done = 1
    else:
        getattr(checked, f"cuMemsetD{8 * unit}Async")(
            ptr, words[0], box.width // unit, stream.value
        )
    for index in range(done, len(axes)):
        extent, step, _ = axes[index]
        for filled, more in _doublings(1, extent):
            part = merged(box.width, [*axes[:index], Axis(more, step, step)])
            queue_box(stream, array, array._replace(ptr=ptr + filled * step), part)
