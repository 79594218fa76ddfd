"""A driver event, and where it was last recorded."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from cudrv._gpu.core import core
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import Finalised, Release, release
from cudrv._gpu.runtime.stream_state import DEFAULT_STREAM, StreamState
from cudrv.driver import checked, lib

if TYPE_CHECKING:
    from cudrv._gpu.runtime.capture import Capture

_MAX_SPARE_EVENTS = 64


class EventState(core.EventRecord, Finalised):
    """One of its context's events. It is kept for reuse afterwards, unless other code knows it.

    It was recorded after work of the `epoch` of the timeline with that `serial` number.
    """

    context: ContextState
    is_reusable = True
    _capture: weakref.ref[Capture] | None = None
    _segment = 0

    def __init__(self, context: ContextState, value: int, flags: int) -> None:
        self.context = context
        self.flags = flags
        self.value = value

    def __del__(self) -> None:
        if self.is_armed and (value := self.value):
            self.value = 0
            context = self.context
            spares = context.spare_events if self.flags else context.spare_timing_events
            if self.is_reusable and len(spares) < _MAX_SPARE_EVENTS:
                spares.append(value)
            else:
                release(Release(context.key, context.destroy_event, value, context))

    @property
    def handle_value(self) -> int | None:
        """The driver's handle, or `None` if a garbage collection has released it."""
        return self.value or None

    @property
    def keeps_time(self) -> bool:
        """Whether timing is enabled."""
        return not self.flags & lib.CU_EVENT_DISABLE_TIMING

    @property
    def is_stale(self) -> bool:
        """Whether the driver's event may still have an earlier owner's record, which is ignored."""
        return self.is_reusable and not self.recorded

    def give_out(self) -> int:
        """The handle, for other code, which may record it in a capture or a graph."""
        if self.is_stale:
            spare, self.value = self.value, self.context.new_event(self.flags)
            EventState(self.context, spare, self.flags)  # It returns the spare as it dies.
        self.is_reusable = False
        return self.value

    def record(self, stream: StreamState) -> None:
        """Record it after the work that is on `stream` now."""
        timeline = stream.timeline
        with self.context.current():
            if self.flags & lib.CU_EVENT_INTERPROCESS:
                stream.refuse_in_capture("record an interprocess event")
            self.captured = stream.is_capturing()
            self._capture = None if timeline.capture is None else weakref.ref(timeline.capture)
            if timeline.capture is not None:
                timeline.capture.is_forked, self._segment = True, timeline.capture.segment
            elif timeline.stamped == timeline.epoch and not (self.captured or self.keeps_time):
                # Whoever waits for this event should not then wait for later work on its arrays.
                timeline.fence()
            self.recorded, self.stream = True, stream.value
            self.serial, self.epoch = timeline.serial, timeline.stamped
            checked.cuEventRecord(self.value, stream.value)

    def hold_back(self, stream: StreamState) -> None:
        """Make the later work on `stream` wait for this event."""
        with stream.context.current():
            capture = None
            if self.captured and self._capture is not None:
                capture = self._capture()
                if capture is None or not capture.streams:
                    raise ValueError(
                        "This event was last recorded in a capture that has ended. Record it again."
                    )
            if stream.timeline.capture is None:
                if capture is not None:
                    capture.admit(stream)
                elif self.captured or not self.is_reusable:
                    stream.timeline.may_be_captured = stream.value != DEFAULT_STREAM
            elif stream.timeline.capture is not capture:
                raise ValueError(
                    "A captured stream cannot wait for work outside its capture. Wait before the "
                    "capture begins, or bring the other stream in with fork()."
                )
            if self.is_stale:
                return
            if capture is None or capture.segment == self._segment:
                checked.cuStreamWaitEvent(stream.value, self.value, 0)
                if self.serial and not self.captured:
                    stream.timeline.note_wait(self.serial, self.epoch)
            elif not stream.is_capturing():  # The capture's streams have all been joined since.
                stream.wait_for_stream(capture.origin)


def captured_error() -> ValueError:
    """The error for an event that was last recorded in a capture, where it is only a graph edge."""
    return ValueError(
        "This event was recorded in a capture, so the host cannot wait for it or time it. "
        "Record events before and after graph.launch() instead."
    )


def spare_event(context: ContextState, timing: bool) -> EventState:
    """An event that counts as unrecorded."""
    flags = lib.CU_EVENT_DEFAULT if timing else lib.CU_EVENT_DISABLE_TIMING
    with context.current():
        return EventState(context, context.take_event(timing), flags)


def interprocess_event(context: ContextState) -> EventState:
    """A new event that another process can open."""
    flags = lib.CU_EVENT_DISABLE_TIMING | lib.CU_EVENT_INTERPROCESS
    event = EventState(context, context.new_event(flags), flags)
    event.is_reusable = False
    return event
