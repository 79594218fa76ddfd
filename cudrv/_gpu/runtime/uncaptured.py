"""Work that a capture's block queues on a stream outside the capture, where it runs at once."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from threading import get_ident, local

from cudrv._gpu.core import core
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.foreign_graphs import capture_of
from cudrv._gpu.runtime.libraries import side_streams
from cudrv._gpu.runtime.ordering import (
    Allocation,
    Borrowed,
    Operand,
    by_memory,
    open_captures,
    overlaps,
    would_be_captured,
)
from cudrv._gpu.runtime.stream_state import StreamState

_Ranges = dict[Allocation | None, set[tuple[int, int]]]
_thread = local()
"""Its `token` dies with the thread."""


class UncapturedWrites:
    """Refuses such work if it writes what the capture uses, whichever of the two comes first."""

    def __init__(self) -> None:
        self._last_serial = Allocation(None, 0, 0, "none", None).serial
        self._written: _Ranges = {}
        self._used: _Ranges = {}
        self._kept: list[Operand] = []  # Or a new array could get the addresses of one of these.

    def among(self, operands: Iterable[Operand]) -> list[Operand]:
        """The operands of uncaptured work that the capture may not use."""
        return [
            (memory, start, stop, writes)
            for memory, start, stop, writes in operands
            if writes and stop > 0 and not self._is_new(memory)
        ]

    def _is_new(self, memory: Allocation | Borrowed) -> bool:
        """Whether uncaptured work allocated it in the block, as for a table that is made once."""
        if isinstance(memory, Borrowed) or memory.serial <= self._last_serial:
            return False
        if memory.kind == "pool":
            return memory.allocated_on is not None
        return memory.kind not in ("global", "imported", "wrapped")

    def add_writes(self, operands: list[Operand]) -> None:
        """Note uncaptured writes, or raise."""
        _add(operands, self._written, self._used)
        self._kept += operands

    def add_uses(self, operands: Iterable[Operand]) -> None:
        """Note captured work, or raise."""
        _add(operands, self._used, self._written)


class _LibraryCapture(core.Capture):
    """A capture of PyTorch's or CuPy's current stream. Nothing reports its end, so it looks."""

    def __init__(self, context: ContextState, capture_id: int) -> None:
        self.thread, self.capture_id = get_ident(), capture_id
        self._context, self._uncaptured = weakref.ref(context), UncapturedWrites()
        self._token = weakref.ref(vars(_thread).setdefault("token", set()))

    def is_here(self) -> bool:
        """It opens no block of cudrv's."""
        return False

    def leave_if_ended(self) -> bool:
        """Leave `open_captures` if the capture or its thread has ended, and say whether it has."""
        context = self._context()
        if context is not None and self._token() is not None:
            is_anothers = self.thread != get_ident()  # Only its own thread can see its stream.
            if is_anothers or self.capture_id in _library_captures(context):
                return False
        with contextlib.suppress(ValueError):  # Another thread may have removed it.
            open_captures.remove(self)
        return True

    def check_work(self, stream: StreamState, operands: Sequence[Operand]) -> None:
        """Raise if the capturing thread writes an array outside the capture, and uses it inside."""
        if self.thread != get_ident() or self.leave_if_ended():
            return
        if would_be_captured(stream, operands):
            self._uncaptured.add_uses(operands)
        else:
            self._uncaptured.add_writes(self._uncaptured.among(operands))


def _library_captures(context: ContextState) -> list[int]:
    """The ids of the captures that the libraries, and not cudrv, have on their current streams."""
    handles = side_streams(context)
    ours = handles and [each.origin.value for each in open_captures[:] if each.is_here()]
    return [found[0] for each in handles if each not in ours and (found := capture_of(each))]


def _watched() -> list[_LibraryCapture]:
    return [each for each in open_captures[:] if isinstance(each, _LibraryCapture)]


def watch_library_captures(context: ContextState) -> None:
    """Begin to check this thread's work if a library is capturing.

    All work asks, and so does an allocation, so that it counts as made in the block.
    """
    for capture_id in _library_captures(context):
        if all((each.thread, each.capture_id) != (get_ident(), capture_id) for each in _watched()):
            forget_ended_captures()
            open_captures.append(_LibraryCapture(context, capture_id))


def forget_ended_captures() -> None:
    """Let go of the arrays that were used in captures of libraries that have ended."""
    for each in _watched():
        each.leave_if_ended()


def _add(operands: Iterable[Operand], ranges: _Ranges, forbidden: _Ranges) -> None:
    uses = by_memory(operands)
    for memory, start, stop, _ in uses:
        if any(overlaps(*other, start, stop) for other in forbidden.get(memory, ())):
            raise ValueError(
                "The capture uses an array that this block also writes on a stream outside the "
                "capture. That write runs once, now, and is not part of the graph. Queue it on the "
                "captured stream or a fork() of it, or move it before or after the capture. In "
                "PyTorch's or CuPy's capture, that is ctx.wrap_stream of its current stream. If a "
                "kernel only reads the array, declare its parameter const or load it with writes=."
            )
    for memory, start, stop, _ in uses:
        ranges.setdefault(memory, set()).add((start, stop))
