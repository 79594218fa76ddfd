"""`Timeline`: the progress of one stream's work, and what is kept alive until it has finished.

A stream's work is divided into numbered epochs. New work is stamped with the open epoch, which
costs no driver call. Only when something must wait for that work is the epoch closed with a fence,
which is an event recorded after it.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import weakref
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import TypeVar

from cudrv._gpu.core import core
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import CONTEXT_IS_GONE, NOT_YET, ContextKey, Handle, backlog
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.waiting import is_ready, poll
from cudrv.driver import checked, ffi, lib
from cudrv.driver._errors import driver_error
from cudrv.errors import DriverError

# The C core has the same limits.
MAX_FENCES = 32
MAX_SEEN = 1024
COLLECT_AT_WEIGHT = 16 << 20
LEAST_WEIGHT = COLLECT_AT_WEIGHT // 64

Fence = tuple[int, int]
"""An epoch, and an event that comes after all the work stamped with it or an earlier one."""
_Result = TypeVar("_Result")
_serials = itertools.count(1)


def is_capturing(stream: int) -> bool:
    """Whether a capture, ours or another library's, has this stream."""
    status = ffi.new("int *")
    code = lib.cuStreamIsCapturing(stream, status)
    if code and code != lib.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        raise driver_error(code, "cuStreamIsCapturing")
    return bool(code or status[0])


def query_stream(stream: int) -> bool | None:
    """Whether a stream is idle, or `None` in a capture, which the query would invalidate."""
    return None if is_capturing(stream) else is_ready("cuStreamQuery", stream)


class Timeline(core.Timeline):
    """The progress of one stream's work. It may outlive the stream.

    `done` is the last epoch that is known to have finished, and `seen` the last of each other
    timeline, by serial number, that this one has waited for. `awaited` also covers the user's
    events, and has each epoch with its place among the context's `waits`, but it orders nothing.
    `cache` has freed blocks by size.

    A timeline is `eager` if cudrv may be unable to record an event on its stream later, so that
    each piece of work gets one immediately. That is so for a destroyed stream, a per-thread stream,
    and another library's stream that was only passed as `stream=` (`is_passed`). The stream
    `may_be_captured` by another library if that knows it, or if it has waited for such a capture.
    """

    context: ContextState
    is_retired = False

    def __init__(self, context: ContextState, value: int, *, eager: bool = False) -> None:
        self.context = context
        self.value = value
        self.serial = serial = next(_serials)
        self.epoch = 1
        self.eager = self.may_be_captured = eager
        self.fences, self.spare_events = [], []
        self.seen, self.awaited, self.holds, self.cache = {}, {}, {}, {}
        self._events: list[int] = []
        self._stream_users: dict[object, int] = {}
        self.handle = []  # The owner of `_events`, once there are any. A race may add a second.
        self.reference = weakref.ref(self, context.busy_timelines.discard)
        hash(self.reference)  # It has a hash after its object dies only if it had one before.
        timelines = context.timelines
        timelines[serial] = weakref.ref(self, partial(timelines.pop, serial))

    def new_event(self) -> int:
        """A new event for a fence."""
        context = self.context
        if not self.handle:
            destroy = partial(_destroy_events, context, self._events)
            self.handle.append(context.own_handle(0, destroy))
        self._events.append(event := context.new_event())
        return event

    def note_work(self, epoch: int) -> None:
        """Note that work has been stamped with `epoch`."""
        if self.stamped != epoch:
            self.stamped = epoch  # First, or a wait on another thread could take it out again.
            self.context.busy_timelines.add(self.reference)

    def fence(self) -> Fence:
        """Close the open epoch. The context must be current, and the stream not capturing."""
        return self._keep(self._record())

    def _record(self) -> Fence:
        try:
            event = self.spare_events.pop()
        except IndexError:
            event = self.new_event()
        # The epoch ends first: work that is stamped with it was then queued before the event.
        epoch = self.close_epoch()
        try:
            self._record_event(event)
        except DriverError:
            self.spare_events.append(event)
            raise
        return epoch, event

    def _record_event(self, event: int) -> None:
        if code := lib.cuEventRecord(event, self.value):
            raise driver_error(code, "cuEventRecord")

    def _keep(self, fence: Fence) -> Fence:
        self.fences.append(fence)
        if len(self.fences) > MAX_FENCES:  # The oldest stays, so that polling it makes progress.
            try:  # noqa: SIM105  (`suppress` would slow every copy.)
                self.spare_events.append(self.fences.pop(1)[1])
            except IndexError:  # Another thread has polled them away.
                pass
        return fence

    def with_stream(self, action: Callable[[], _Result]) -> _Result | None:
        """Call `action`, which uses the stream, unless the timeline is eager or being captured.

        This is for callers that hold no reference to the stream. Until it returns, the stream is
        not destroyed, and cudrv begins no capture on it.
        """
        token = object()
        try:
            self._stream_users[token] = get_ident()
            return None if self.eager or self.capture is not None else action()
        finally:
            self._stream_users.pop(token, None)

    def is_stream_in_use(self, *, but_this_thread: bool = False) -> bool:
        """Whether a `with_stream` is in progress."""
        ignored = get_ident() if but_this_thread else None
        users = list(self._stream_users.values())
        return bool(self.native_stream_users) or any(thread != ignored for thread in users)

    def _find_fence(self, epoch: int) -> Fence | None:
        for fence in self.fences[:]:
            if fence[0] >= epoch:
                return fence
        return None

    def _fence_outside_capture(self) -> Fence | None:
        with self.context.current():
            if is_capturing(self.value):
                return None
            fence = self._record()
            # Another library may have begun a capture meanwhile, on another thread.
            return None if is_capturing(self.value) else self._keep(fence)

    def fence_after(self, epoch: int) -> Fence | None:
        """A fence after `epoch`, or `None` if another library's capture rules out a new one."""
        return (
            self._find_fence(epoch)
            or self.with_stream(self._fence_outside_capture)
            or self._find_fence(epoch)
        )

    @property
    def last_fenced(self) -> int:
        """The latest epoch that has a fence."""
        last = self.fences[-1:]  # Without the GIL, `[-1]` fails if another thread removes a fence.
        return last[0][0] if last else 0

    def follows(self, other: Timeline, epoch: int) -> bool:
        """Whether work that is queued here from now on comes after `other`'s `epoch`."""
        return other is self or epoch <= other.done or epoch <= self.seen.get(other.serial, 0)

    def wait_for(self, other: Timeline, epoch: int) -> None:
        """Make later work wait for `other`'s `epoch`. The context must be current."""
        fence = other.fence_after(epoch)
        if fence is None:
            if epoch <= other.done:
                return
            raise ValueError(
                "An array was last used on a stream that is now being captured by another library, "
                "so this stream cannot wait for it. Synchronize that stream before the capture "
                "begins."
            )
        checked.cuStreamWaitEvent(self.value, fence[1], 0)
        if len(self.seen) >= MAX_SEEN:
            self.seen.clear()
        self.seen[other.serial] = fence[0]
        self.note_wait(other.serial, fence[0])

    def note_wait(self, serial: int, epoch: int) -> None:
        """Note a wait for another timeline, by which a host function's exception may come."""
        context, awaited = self.context, self.awaited
        if context.callbacks_queued and epoch >= awaited.get(serial, (0, 0))[0]:
            if len(awaited) >= MAX_SEEN:
                awaited.clear()
            context.waits += 1
            awaited[serial] = epoch, context.waits

    def follow_handle(self) -> None:
        """If a foreign handle now names a new stream, make that wait for the old stream's work."""
        found = ffi.new("unsigned long long *")
        checked.cuStreamGetId(self.value, found)
        if found[0] != self.stream_id:
            self.seen.clear()
            for _, event in self.fences[-1:]:
                checked.cuStreamWaitEvent(self.value, event, 0)
            self.stream_id = found[0]

    def finish(self, epoch: int) -> None:
        """Note that `epoch` has finished. A race can only leave `done` lower, which is safe."""
        if epoch > self.done:
            self.done = epoch

    def has_finished(self, epoch: int) -> bool:
        """Whether `epoch` has finished. This records a fence after it, if it has none yet."""
        if epoch <= self.done:
            return True
        self.fence_after(epoch)
        with self.context.current(), relaxed():
            for fence in self.fences[:]:
                if fence[0] > self.done and not is_ready("cuEventQuery", fence[1]):
                    break
                self.finish(fence[0])
                if fence not in self.fences[-1:]:
                    with contextlib.suppress(ValueError):  # Another thread may have removed it.
                        self.fences.remove(fence)
                        self.spare_events.append(fence[1])
        return epoch <= self.done

    def wait_on_host(self, epoch: int) -> None:
        """Block until `epoch` has finished, unless it is part of another library's capture."""
        if epoch > self.done and self.fence_after(epoch):
            poll(partial(self.has_finished, epoch))

    def is_idle(self) -> bool:
        """Whether nothing is running or waiting to run. The context must be current."""
        idle = self.with_stream(partial(query_stream, self.value))
        return self.has_finished(self.last_fenced) if idle is None else idle

    def hold(self, thing: object, epoch: int, nbytes: int) -> None:
        """Keep `thing` alive until `epoch` has finished."""
        held = self.holds.setdefault(epoch, {})
        if id(thing) not in held:
            held[id(thing)] = thing
            self.held_weight += max(nbytes, LEAST_WEIGHT)
        backlog[self] = None

    def collect(self) -> None:
        """Drop the references that were held for work that has finished."""
        self.held_weight = 0
        epochs = sorted(self.holds)
        try:
            self.has_finished(epochs[-1] if epochs else 0)
        except DriverError as error:
            if error.code in CONTEXT_IS_GONE:
                self.finish(self.epoch)
        for epoch in epochs[: bisect.bisect(epochs, self.done)]:
            self.holds.pop(epoch, None)
        if not self.holds:
            backlog.pop(self, None)
            if self.holds:  # Another thread added one meanwhile.
                backlog[self] = None

    def waits_for(self, context: ContextKey) -> bool:
        """Whether the timeline is in this context."""
        return self.context.key == context

    def free_cache(self, free: Callable[[int], object] | None = None) -> None:
        """Give the cached blocks back to the pool. The stream must exist and not be capturing."""
        for size, blocks in self.cache.copy().items():
            while blocks:
                try:
                    ptr = blocks.pop()
                except IndexError:  # Another thread took the last.
                    break
                self.context.cached_bytes -= size
                if free is not None:
                    free(ptr)
                else:
                    checked.cuMemFreeAsync(ptr, self.value)

    def retire(self, destroy: bool, stream: int) -> object:
        """Fence the work, empty the cache and let go of the stream, as a release action."""
        if is_capturing(stream):
            return NOT_YET
        if not self.eager:
            if is_ready("cuStreamQuery", stream):
                self.finish(self.close_epoch())
            else:  # The hold keeps it among the timelines that are known to be busy.
                self.hold(None, self.fence()[0], 0)
            self.eager = True
        if self.is_stream_in_use():
            return NOT_YET
        self.free_cache()
        self.is_retired = True
        return lib.cuStreamDestroy_v2(stream) if destroy else None


def _destroy_events(context: ContextState, events: list[int], _: int) -> None:
    while events:
        context.destroy_event(events.pop())


def live_timelines(context: ContextState) -> list[Timeline]:
    """The context's timelines, but for those whose stream is gone and whose work has finished."""
    live = []
    for serial, reference in context.timelines.copy().items():  # A collection may remove some.
        timeline = reference()
        if timeline and not (timeline.is_retired and timeline.done >= timeline.last_fenced):
            live.append(timeline)
        else:  # Arrays may keep thousands of these.
            context.timelines.pop(serial, None)
    return live


def has_host_functions(context: ContextState) -> bool:
    """Whether a host function on any of the context's streams may not have returned yet."""
    queued = context.callbacks_queued
    if queued == context.callbacks_done:
        return False
    if not all(
        timeline.has_finished(timeline.callback_epoch) for timeline in live_timelines(context)
    ):
        return True
    context.callbacks_done = queued  # A race can only leave it lower, which is safe.
    return False


def lease(timeline: Timeline, owned: bool, owner: object) -> Handle:
    """A handle whose release retires `timeline`, and destroys its stream if that is `owned`."""
    context, retire = timeline.context, partial(timeline.retire, owned)
    after_reset = partial(_free_after_reset, timeline) if context.is_primary else None
    return Handle(timeline.value, context.key, retire, context, owner, after_reset=after_reset)


def _free_after_reset(timeline: Timeline, _: int) -> None:
    timeline.eager = True
    timeline.free_cache(lib.cuMemFree_v2)
