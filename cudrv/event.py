"""`Event`: a point in a stream's work, to wait for or to time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cudrv._gpu.core import accelerated
from cudrv._gpu.interop.streams import AnyStream, current_stream, resolve_stream
from cudrv._gpu.runtime.calls import call_relaxed_in
from cudrv._gpu.runtime.checks import expect
from cudrv._gpu.runtime.events import EventState, captured_error
from cudrv._gpu.runtime.handles import backlog, collect
from cudrv._gpu.runtime.host_functions import failures, raise_failure
from cudrv._gpu.runtime.resource import Resource
from cudrv._gpu.runtime.waiting import wait_for_event
from cudrv._util.foreign_names import explains_foreign_names
from cudrv.driver import lib

if TYPE_CHECKING:
    from cudrv._gpu.memory.ipc import IpcHandle


@accelerated
@explains_foreign_names
class Event(Resource[EventState]):
    """A CUDA event. Create one with `Context.new_event` or `Stream.record_event`.

    Closing it does not affect work that is already waiting for it.
    """

    _made_by = "ctx.new_event() or stream.record_event()"
    __slots__ = ()
    _send_instead = "Send the ipc_handle() of an event from Context.new_event(interprocess=True)."

    def record(self, stream: AnyStream | None = None) -> None:
        """Record the event after the work that is queued on `stream` so far.

        With no `stream`, it uses the stream that a launch would.
        """
        state = self._live()
        context = state.context
        state.record(current_stream(context) if stream is None else resolve_stream(context, stream))

    def synchronize(self) -> None:
        """Wait until the work before the event has finished. Ctrl-C interrupts the wait."""
        state = self._live()
        if state.captured:
            raise captured_error()
        if not state.is_stale:
            wait_for_event(state.context, state.value)
        if backlog:
            collect()
        if failures and state.recorded:
            raise_failure(state.context, state.stream, state.serial)

    def is_complete(self) -> bool:
        """Return whether the work before the event has finished. An unrecorded one is complete."""
        state = self._live()
        if state.captured:
            raise captured_error()
        return state.is_stale or call_relaxed_in(state.context, "cuEventQuery", state.value)

    def elapsed_ms(self, end: Event) -> float:
        """Wait for both events, and return the GPU time from this one to `end`, in milliseconds.

        >>> start = stream.record_event(timing=True)
        >>> axpy.launch(config, r, 2.0, x, y, n, stream=stream)
        >>> print(start.elapsed_ms(stream.record_event(timing=True)))
        """
        expect(end, Event, "end")
        first, last = self._live(), end._live()
        context = first.context
        if (first.flags | last.flags) & lib.CU_EVENT_DISABLE_TIMING:
            which = "end" if first.keeps_time else "start"
            raise ValueError(f"The {which} event has timing disabled. Create it with timing=True.")
        if not (first.recorded and last.recorded):
            which = "end" if first.recorded else "start"
            raise ValueError(f"The {which} event has not been recorded. Call record(stream).")
        if last.context is not context:
            raise ValueError(
                "The two events belong to different contexts. Record both in the same context."
            )
        if first.captured or last.captured:
            raise captured_error()
        if context.is_sanitized:  # It reports an answer of "not ready" as an error.
            self.synchronize()
            end.synchronize()
        while (
            elapsed := call_relaxed_in(context, "cuEventElapsedTime", first.value, last.value)
        ) is False:
            self.synchronize()
            end.synchronize()
        if context.has_printf or backlog or failures:  # A wait also deals with each of these.
            end.synchronize()
        return float(elapsed)

    def ipc_handle(self) -> IpcHandle:
        """Return a handle that another process can pass to `Context.open_ipc_event`."""
        from cudrv._gpu.memory.ipc import IpcHandle, handle_bytes

        state = self._live()
        if not state.flags & lib.CU_EVENT_INTERPROCESS:
            raise ValueError(
                "This event cannot be shared. Make it with Context.new_event(interprocess=True)."
            )
        return IpcHandle(handle_bytes(state.context, "cuIpcGetEventHandle", state.value))

    @property
    def handle(self) -> int:
        """The `CUevent`, for other libraries. It is valid while this object is open."""
        return self._live().give_out()

    def _describe(self, state: EventState) -> str:
        timing = ", timing" if state.keeps_time else ""
        return f"{state.value:#x} on device {state.context.ordinal}{timing}"
