"""What a capture has seen so far: its streams, and all that its work uses."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from cudrv.driver.calls import cu
from cudrv.driver.stream_state import DEFAULT_STREAM, Mark, StreamState
from cudrv.memory.allocation import Allocation, Use
from cudrv.memory.ordering import conflicting_marks

if TYPE_CHECKING:
    from cudrv.launch.checked import CapturedLaunch
    from cudrv.memory.work import Operands

_ids = itertools.count(1)


class Recording:
    """One capture in progress. Its uses are kept apart, since none of its work runs yet."""

    def __init__(self, origin: StreamState) -> None:
        self.id = next(_ids)
        self.origin = origin
        self.streams: list[StreamState] = []
        self.operations: list[Operands] = []
        self.launches: list[CapturedLaunch] = []
        self._uses: dict[Allocation, dict[tuple[StreamState, int, int], Use]] = {}

    def admit(self, stream: StreamState) -> None:
        """Take in a stream that is about to join the capture."""
        if stream.value == DEFAULT_STREAM:
            raise ValueError(
                "The default stream cannot be captured, or join a capture. Use a stream from "
                "Context.new_stream()."
            )
        if stream.eager:
            raise ValueError(
                "This stream cannot be captured: cudrv cannot follow it. Use Context.new_stream(), "
                "or Context.wrap_stream() for another library's stream."
            )
        if stream.is_capturing():
            raise ValueError("This stream is being captured already. End that capture first.")
        # No event on its earlier work can be recorded until the capture ends.
        stream.close_mark(stream.mark)
        stream.recording = self
        self.streams.append(stream)

    def order(self, stream: StreamState, operands: Operands) -> None:
        """Make `stream` wait for the captured work on other streams that conflicts."""
        if len(self.streams) == 1 or not stream.context.tracking:
            return
        for span, allocation, writes in operands.accesses:
            start, stop = span._ptr, span._ptr + span._nbytes
            for use in list(self._uses.get(allocation, {}).values()):
                if use.stream is not stream and use.start < stop and start < use.stop:
                    for mark in conflicting_marks(use, writes):
                        cu.cuStreamWaitEvent(stream.value, use.stream.close_mark(mark).event, 0)

    def add(self, stream: StreamState, operands: Operands) -> None:
        """Note work that was just captured on `stream`."""
        self.operations.append(operands)
        mark = Mark()
        for span, allocation, writes in operands.accesses:
            key = stream, span._ptr, span._ptr + span._nbytes
            use = self._uses.setdefault(allocation, {}).setdefault(key, Use(*key, None))
            if writes:
                use.wrote = mark
            else:
                use.read = mark
        stream.close_mark(mark)  # A captured event adds no node, so every mark can be exact.

    def dismiss(self) -> None:
        """Let go of the streams, and of the uses that only the capture needed."""
        for stream in self.streams:
            stream.recording = None
        self.streams.clear()
        self._uses.clear()
