"""The arrays of a launch that is being checked: where each pointer is, and how far it may go."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.launch.binding import Bound
from cudrv._gpu.launch.extents import Extent, parent_extent
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Allocation, Operand
from cudrv._gpu.runtime.stream_state import StreamState

Level = tuple[int, int]
"""A stride, and how many bytes from the start of each step belong to the array."""


class Watched:
    """An array whose pointer is at `offset` in an argument, or is that argument's `entry`.

    Its bytes lie from `low` up to `high`, counted from the pointer, less the gaps that `levels`
    leave. `read` is the same with a proven halo. The kernel gets `ptr`, which may be in a copy.
    """

    def __init__(
        self, argument: int, array: ArrayView, operand: Operand, entry: tuple[int, ...]
    ) -> None:
        self.argument, self.array, self.operand, self.entry = argument, array, operand, entry
        self.ptr, self.offset = array.ptr, -1 if entry else 0
        memory, start, stop, _ = operand
        self.low = 0
        self.levels: Sequence[Level] = ()
        if array.strides is not None:
            self.low = array.operand(False)[1] - array.ptr
            self.levels = _levels(array)
        self.high = self.low + stop - start
        if isinstance(memory, Allocation) and memory.pitch:
            self.high = Extent(memory, start - self.low, self.low, self.high).padded().high
        self.read = self.low, self.high

    def allow(self, halo: Operand) -> None:
        """Allow reads of a halo, if it is around this array and inside a known parent."""
        (_, first, last, _), (_, start, stop, _) = halo, self.operand
        if first <= start and stop <= last and (parent := parent_extent(halo[0])):
            size = self.array.element.size  # Only a part of an element may be certain to be used.
            first = max(first - (first - start) % size, parent[0])
            last = min(last + (start - last) % size, parent[1])
            low, high = self.low + first - start, self.low + last - start
            self.read = min(self.read[0], low), max(self.read[1], high)

    def limits(self, is_write: bool) -> tuple[int, int, Sequence[Level]]:
        """Where a write or a read may go. A stencil's halo includes the gaps."""
        if is_write or self.read == (self.low, self.high):
            return self.low, self.high, self.levels
        return *self.read, ()

    def put_in(self, packed: bytes) -> bytes:
        """Its argument's bytes, with `ptr` in its place."""
        return packed[: self.offset] + self.ptr.to_bytes(8, "little") + packed[self.offset + 8 :]

    @property
    def is_movable(self) -> bool:
        """Whether a copy can stand in. The host sees pinned memory, and a variable has a name."""
        is_variable = getattr(self.operand[0], "kind", None) == "global"
        return self.array.ordinal != NOT_ON_DEVICE and not is_variable


def bind_and_watch(
    signature: Signature, args: Sequence[object], stream: StreamState | None
) -> tuple[list[Bound], list[Watched]]:
    """Bind the arguments, and find each array's place in them."""
    signature.check_count(len(args))
    bound: list[Bound] = []
    watched: list[Watched] = []
    tokens: list[tuple[Watched, bytes]] = []

    def note(array: ArrayView, operand: Operand, entry: tuple[int, ...]) -> bytes:
        watched.append(each := Watched(len(bound), array, operand, entry))
        if entry or signature.params[each.argument].size == 8:
            return array.ptr.to_bytes(8, "little")
        tokens.append((each, os.urandom(8)))  # Two fields of a struct may have the same address.
        return tokens[-1][1]

    for index, value in enumerate(args):
        packed, operands = signature.bind(index, value, stream, note)
        while tokens:
            each, token = tokens.pop()
            each.offset = packed.index(token)
            packed = each.put_in(packed)
        bound.append((packed, operands))
    return bound, watched


def _levels(array: ArrayView) -> list[Level]:
    """The gaps of a view, outermost first. Axes that interleave are taken to leave none."""
    memory, span, levels = array.memory, array.element.size, list[Level]()
    pitched = (memory.pitch, memory.row_bytes) if isinstance(memory, Allocation) else None
    axes = zip(map(abs, array.strides or ()), array.shape, strict=True)
    for stride, extent in sorted(axis for axis in axes if axis[0] and axis[1] > 1):
        if stride < span:
            levels = []
        elif (stride, span) == pitched and not levels:  # The padding is the array's own.
            span = stride
        elif levels or stride > span:
            levels.append((stride, span))
        span += stride * (extent - 1)
    return levels[::-1]
