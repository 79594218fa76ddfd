"""Making work wait for its dependencies, and recording it for the work that follows.

A use of an allocation waits for every earlier one that overlaps it on another stream, unless both
only read. For another library's array, or one of ours that is `exported`, our stream waits for the
library's stream, and then the reverse. To stamp an allocation is to record a use of it with the
timeline's current epoch. That happens after the work is queued, so a stamp is never earlier than
the work.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from cudrv._gpu.core import core
from cudrv._gpu.runtime.context_state import primary_context
from cudrv._gpu.runtime.foreign_graphs import keep_for_graph
from cudrv._gpu.runtime.libraries import NO_STREAM, library_streams
from cudrv._gpu.runtime.stream_state import DEFAULT_STREAM, StreamState, existing_stream
from cudrv._gpu.runtime.timeline import COLLECT_AT_WEIGHT, Timeline
from cudrv.errors import DriverError

Allocation: TypeAlias = core.Allocation
Borrowed: TypeAlias = core.Borrowed
Operand: TypeAlias = tuple[Allocation | Borrowed, int, int, int]
"""The memory that some work uses, the start and end address, and whether the work may write."""
NOT_ON_DEVICE = -1
UNKNOWN_STREAM = -2
"""The stream of an array that is ready only on a stream which its library does not name."""
BY_NAME = -1, 0
"""The addresses that stand for a kernel's use of a variable by its name. See `overlaps`."""

open_captures: list[Any] = []
"""The captures in progress. Each may refuse work, on its streams or beside them."""


def held(thing: object, nbytes: int = 0) -> Operand:
    """An operand that only has to stay alive until the work has finished."""
    return Borrowed(thing, thing, NOT_ON_DEVICE, NO_STREAM, False), 0, nbytes, False


def ordered_with(stream: StreamState) -> Operand:
    """An operand that only orders the work with a library's current stream, both ways."""
    return Borrowed(None, None, stream.context.ordinal, stream.value, True), 0, 0, False


def overlaps(first: int, last: int, start: int, stop: int) -> bool:
    """Whether two ranges meet. `BY_NAME` meets every real range, but not itself."""
    return (first < stop and start < last and stop > 0) or first < 0 < stop or start < 0 < last


def by_memory(operands: Iterable[Operand]) -> list[tuple[Allocation | None, int, int, int]]:
    """The operands that are memory. All that other libraries have counts as one, which is `None`.

    An array that is ours and theirs is listed as both.
    """
    found: list[tuple[Allocation | None, int, int, int]] = []
    for memory, start, stop, writes in operands:
        if isinstance(memory, Borrowed):
            is_theirs = memory.ordinal != NOT_ON_DEVICE
        else:
            found.append((memory, start, stop, writes))
            is_shared = bool(memory.exported) or memory.kind == "wrapped"
            is_theirs = is_shared and stop > 0 and memory.kind != "texture"  # It has no addresses.
        if is_theirs:
            found.append((None, start, stop, writes))
    return found


def conflicts(
    allocation: Allocation, start: int, stop: int, writes: int
) -> list[tuple[Timeline, int]]:
    """The timeline and the epoch of each unfinished use that a read or a write must come after."""
    return [
        (use.timeline, use.epoch)
        for use in (allocation.alias or allocation).uses
        if (writes or use.writes) and overlaps(use.start, use.stop, start, stop)
        if use.epoch > use.timeline.done
    ]


def wait_on_host(allocation: Allocation, start: int, stop: int, writes: int) -> None:
    """Block until the host may read or write these addresses."""
    for timeline, epoch in conflicts(allocation, start, stop, writes):
        timeline.wait_on_host(epoch)
    context = allocation.context
    for handle in library_streams(context) if allocation.exported else ():
        with context.current():
            if not (theirs := existing_stream(context, handle)).is_capturing():
                theirs.wait()


def prune(allocation: Allocation) -> None:
    """Forget the uses that have finished, so that short-lived streams do not pile up."""
    latest = {use.timeline: use.epoch for use in allocation.uses if use.timeline.eager}
    for timeline, epoch in latest.items():
        timeline.has_finished(epoch)
    allocation.forget_finished()
    allocation.prune_at = max(64, 2 * len(allocation.uses))


def _libraries(stream: StreamState, operands: Sequence[Operand]) -> list[StreamState]:
    """The other streams on which libraries may be using the operands."""
    for memory, _, _, _ in operands:
        if not isinstance(memory, Allocation) or memory.exported:
            break
    else:
        return []
    context = stream.context
    places = {(m.ordinal, m.stream): None for m, *_ in operands if isinstance(m, Borrowed)}
    owners = {m.context: None for m, *_ in operands if isinstance(m, Allocation) and m.exported}
    streams = [
        existing_stream(context if ordinal == context.ordinal else primary_context(ordinal), handle)
        for ordinal, handle in places
        if handle >= 0 and (ordinal, handle) != (context.ordinal, stream.value)
    ]
    for owner in owners:
        streams += [existing_stream(owner, handle) for handle in library_streams(owner)]
    return [other for other in dict.fromkeys(streams) if other is not stream]


def _is_captured(stream: StreamState) -> bool:
    """The default stream only seems to be, while a blocking stream is."""
    return stream.value != DEFAULT_STREAM and stream.is_capturing()


def would_be_captured(stream: StreamState, operands: Sequence[Operand]) -> bool:
    """Whether work would go into a capture: its stream's, or that of an operand's library."""
    return stream.is_capturing() or any(map(_is_captured, _libraries(stream, operands)))


def _join_libraries(stream: StreamState, operands: Sequence[Operand]) -> list[StreamState]:
    others = _libraries(stream, operands)
    if joined := list(filter(_is_captured, others)):
        if stream.value == DEFAULT_STREAM:
            raise ValueError(
                "This work uses an array that is shared with a library which is capturing its "
                "current stream, and the default stream cannot join a capture. Use a stream from "
                "Context.new_stream(), or do the work before or after the capture."
            )
        stream.timeline.may_be_captured = True  # The wait brings it into that capture.
    elif others and not stream.is_capturing():
        joined = [other for other in others if not other.is_capturing()]
    for other in joined:
        stream.wait_for_stream(other)
    return joined


def _needs_hold(stream: StreamState, memory: Borrowed) -> bool:
    is_there = memory.stream == stream.value and memory.ordinal == stream.context.ordinal
    return not (memory.is_current and is_there)


def order(stream: StreamState, operands: Sequence[Operand]) -> list[StreamState]:
    """Make `stream` wait for conflicting work. Return the foreign streams that it waited for."""
    timeline = stream.timeline
    if timeline.capture is not None:
        timeline.capture.order(timeline, operands)
        return []
    waits: list[tuple[Timeline, int]] = []
    borrows = is_tracked = is_shared = splits_epoch = False
    for memory, start, stop, writes in operands:
        if not isinstance(memory, Allocation):
            borrows |= _needs_hold(stream, memory)
            continue
        is_tracked, uses = True, memory.uses
        if memory.exported:
            is_shared = True
        if len(uses) >= memory.prune_at:
            prune(memory)
        if (alias := memory.alias) is not None and len(uses := alias.uses) >= alias.prune_at:
            prune(alias)
        if not memory.context.tracking:
            if memory.allocated_on is not None:
                waits.append((memory.allocated_on, memory.allocated_epoch))
            continue
        for other, first, last, epoch, wrote, merged in uses:
            if other is not timeline:
                if (writes or wrote) and overlaps(first, last, start, stop):
                    waits.append((other, epoch))
            elif (first < start or stop < last) and epoch == timeline.epoch and not merged:
                splits_epoch |= first < stop and start < last
    joined = _join_libraries(stream, operands) if borrows or is_shared else []
    splits_epoch = splits_epoch and bool(stream.context.has_many_streams)
    if waits or splits_epoch or (timeline.is_passed and (is_tracked or borrows)):
        _wait(stream, waits, splits_epoch)
    return joined


def _wait(stream: StreamState, waits: list[tuple[Timeline, int]], splits_epoch: bool) -> None:
    timeline = stream.timeline
    if stream.is_capturing():  # Another library's capture cannot wait for work outside it.
        for other, epoch in waits:
            if not timeline.follows(other, epoch):
                other.wait_on_host(epoch)
        return
    if timeline.is_passed:
        timeline.follow_handle()
    if splits_epoch:  # Work on the rest of the array should not wait for this slice's work.
        timeline.fence()
    for other, epoch in waits:
        if not timeline.follows(other, epoch):
            timeline.wait_for(other, epoch)


def stamp(
    stream: StreamState, operands: Sequence[Operand], joined: list[StreamState], is_launch: bool
) -> None:
    """Record work that was just queued, and make the `joined` streams wait for it in turn."""
    timeline = stream.timeline
    if timeline.capture is not None:
        timeline.capture.stamp(timeline, operands, is_launch)
        return
    is_tracked = borrows = False
    for memory, _, _, _ in operands:
        if not isinstance(memory, Allocation):
            borrows |= _needs_hold(stream, memory)
        else:
            is_tracked = True
    # An event right after a copy lets another stream wait for the copy alone, not later kernels.
    fences = timeline.eager or (is_tracked and not is_launch and stream.context.has_many_streams)
    if timeline.may_be_captured and stream.is_capturing():
        _give_to_graph(stream, operands)
    elif is_tracked or borrows:
        try:
            epoch = timeline.fence()[0] if fences else timeline.epoch
        except DriverError:
            stream.wait()  # There may be no later chance to follow this work.
            raise
        for memory, start, stop, writes in operands:
            if isinstance(memory, Allocation):
                memory.stamp(timeline, start, stop, writes, epoch)
                if memory.alias is not None:
                    memory.alias.stamp(timeline, start, stop, writes, epoch)
            elif _needs_hold(stream, memory):
                timeline.hold(memory.owner, epoch, stop - start)
        timeline.note_work(epoch)
    for other in joined:
        other.wait_for_stream(stream)
    if timeline.held_weight >= COLLECT_AT_WEIGHT:
        timeline.collect()


def _give_to_graph(stream: StreamState, operands: Sequence[Operand]) -> None:
    """Another library's graph may replay the work at any time. Its own arrays are its business."""
    kept: list[object] = []
    for memory, _, _, _ in operands:
        if isinstance(memory, Allocation):
            memory.exported = memory.kind != "none"
            kept.append(memory)
        elif memory.ordinal == NOT_ON_DEVICE:
            kept.append(memory.owner)
    keep_for_graph(stream.value, kept)


def follow(stream: StreamState, allocation: Allocation, start: int, stop: int) -> None:
    """Make `stream` wait for all the uses of these addresses, even with event tracking off."""
    with stream.context.current():
        _wait(stream, conflicts(allocation, start, stop, True), False)


def lend(stream: StreamState, allocation: Allocation, start: int, stop: int) -> None:
    """Make `stream` and the libraries' streams wait until they may use these addresses."""
    operands = [(allocation, start, stop, True)]
    with stream.context.current():
        if not _is_captured(stream):  # For a capture the host waits, which serves every stream.
            stream = next(filter(_is_captured, _libraries(stream, operands)), stream)
        joined = order(stream, operands)
        if not (allocation.context.tracking or stream.is_capturing()):  # DLPack promises it.
            follow(stream, allocation, start, stop)
        stamp(stream, [] if stream.timeline.eager else operands, joined, False)
