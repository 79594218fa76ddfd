"""The steps around every piece of work: check it, order it, submit it and record it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from cudrv._gpu.core import accelerated
from cudrv._gpu.runtime.libraries import has_libraries, increment_versions
from cudrv._gpu.runtime.ordering import Borrowed, Operand, open_captures, order, stamp
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.uncaptured import watch_library_captures
from cudrv.errors import Error

watchers: list[Callable[[StreamState], Sequence[Operand]]] = []
"""Each is told the stream of every piece of work, and may give the work more operands."""


def watched(stream: StreamState) -> list[Operand]:
    """The operands that the `watchers` add to work on `stream`."""
    return [operand for watcher in watchers[:] for operand in watcher(stream)]


def check_captures(stream: StreamState, operands: Sequence[Operand]) -> None:
    """Raise if a capture, ours or a library's, refuses this work."""
    watch_library_captures(stream.context)
    for capture in open_captures[:]:
        capture.check_work(stream, operands)


@accelerated
def run(
    stream: StreamState,
    operands: Sequence[Operand],
    submit: Callable[[], object] | None,
    is_launch: bool = False,
) -> None:
    """Call `submit`, which queues work on `stream`, in order with the other uses of `operands`.

    Work that `is_launch` gets no fence of its own. Nor does a copy that the host waits for.
    """
    with stream.context.current():
        if open_captures or has_libraries():
            check_captures(stream, operands)
        if watchers:
            operands = [*operands, *watched(stream)]
        joined = order(stream, operands)
        try:
            if submit is not None:
                submit()
            stamp(stream, operands, joined, is_launch)
        except BaseException as error:
            # The work may have been queued all the same, and stamping twice does no harm.
            if stream.timeline.capture is None or not isinstance(error, Exception):
                with contextlib.suppress(Error):
                    stamp(stream, operands, joined, is_launch)
            raise
    for memory, _, _, _ in operands:
        if type(memory) is Borrowed and memory.is_changed and stream.timeline.capture is None:
            increment_versions([memory.source])
