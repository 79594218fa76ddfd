"""Events and waits that cover all the work in a context, including other libraries' work."""

from __future__ import annotations

import threading
import weakref
from functools import cache, partial

from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import ContextKey
from cudrv._gpu.runtime.libraries import library_streams, side_streams
from cudrv._gpu.runtime.threads import check_usable, host_function_threads, on_main_thread
from cudrv._gpu.runtime.timeline import Timeline, is_capturing, live_timelines
from cudrv._gpu.runtime.waiting import wait_for_event
from cudrv.driver import checked
from cudrv.driver._errors import fatal
from cudrv.driver._library import has_export


def sees_capture(context: ContextState) -> bool:
    """Whether any capture that cudrv can see is open. A context-wide fence would end it."""
    with context.current():
        return any(
            timeline.capture is not None
            or timeline.with_stream(partial(is_capturing, timeline.value))
            for timeline in live_timelines(context)
        ) or any(map(is_capturing, library_streams(context)))


def _wait_on_helper_thread(context: ContextState) -> None:
    """Synchronize on another thread, so that Ctrl-C works without `cuCtxRecordEvent` (12.5)."""
    failures: list[Exception] = []

    def wait() -> None:
        try:
            call_in(context, "cuCtxSynchronize")
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=wait, name="cudrv-wait", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The interpreter is shutting down.
        wait()
    else:
        while thread.is_alive():  # On Windows, Ctrl-C does not end a join.
            thread.join(0.01)
    if failures:
        raise failures.pop()


@cache
def can_fence_context() -> bool:
    """Whether the driver can record an event after all of a context's work."""
    return has_export("cuCtxRecordEvent")


class _WholeContext(Timeline):
    """The progress of all the work in a context. It lives for as long as it holds something."""

    def _record_event(self, event: int) -> None:
        checked.cuCtxRecordEvent(self.context.value, event)


_whole_contexts: weakref.WeakValueDictionary[ContextKey, Timeline] = weakref.WeakValueDictionary()


def hold_past_context(context: ContextState, thing: object, nbytes: int) -> bool:
    """Keep `thing` until the context's work so far has finished. Return false in a capture."""
    with context.current(), context.lock:  # No capture of ours begins meanwhile.
        if sees_capture(context):
            return False
        timeline = _whole_contexts.get(context.key)
        if timeline is None:
            timeline = _whole_contexts[context.key] = _WholeContext(context, 0, eager=True)
        timeline.hold(thing, timeline.fence()[0], nbytes)
    return True


def wait_for_context(context: ContextState) -> None:
    """Wait until all the work queued so far in the context has finished."""
    if fatal or host_function_threads:  # In a forked child the lock may be held forever.
        check_usable()
    busy, event = context.busy_timelines, None
    with context.lock:  # No capture begins between the check and the event.
        timelines = [each for reference in list(busy) if (each := reference())] if busy else ()
        if (
            context.captured_timelines
            or ((sides := side_streams(context)) and any(map(is_capturing, sides)))
            or (timelines and any(map(_is_in_foreign_capture, timelines)))
        ):
            raise ValueError(
                "Cannot wait for the whole context while one of its streams is being "
                "captured: that would invalidate the capture. Do it before or after the "
                "capture, or synchronize only a stream that is not being captured."
            )
        epochs = timelines and [(each, each.close_epoch()) for each in timelines]
        if can_fence_context():
            call_in(context, "cuCtxRecordEvent", context.value, event := context.take_event())
    if event is not None:
        try:
            wait_for_event(context, event)
        finally:
            context.spare_events.append(event)
    elif on_main_thread():
        _wait_on_helper_thread(context)
    else:
        call_in(context, "cuCtxSynchronize")
    for timeline, epoch in epochs:
        timeline.finish(epoch)
        busy.discard(timeline.reference)
        if timeline.stamped > epoch:  # Another thread has queued more.
            busy.add(timeline.reference)


def _is_in_foreign_capture(timeline: Timeline) -> bool:
    if not timeline.may_be_captured:
        return False
    with timeline.context.current():
        return bool(timeline.with_stream(partial(is_capturing, timeline.value)))
