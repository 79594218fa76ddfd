"""A driver stream: one of ours, another library's, or one of the default streams."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque
from functools import partial
from typing import NamedTuple

from cudrv._gpu.core import core
from cudrv._gpu.runtime.calls import call_in, call_relaxed_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import Finalised, Handle
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.startup import device_attribute
from cudrv._gpu.runtime.threads import check_usable, on_main_thread
from cudrv._gpu.runtime.timeline import Timeline, is_capturing, lease
from cudrv._gpu.runtime.waiting import spin, wait_for_event
from cudrv.driver import checked, ffi, lib
from cudrv.driver._errors import driver_error
from cudrv.driver._library import has_export
from cudrv.enums import DeviceAttribute

DEFAULT_STREAM = 0
_MAX_PASSED = 512
# The priority and the handle of each stream that may be reused, by its timeline's serial number.
# Being here also keeps the handle out of a garbage cycle, which would release it regardless.
_reusable: dict[int, tuple[int, Handle]] = {}


class Green(NamedTuple):
    """A green context, which lasts as long as `owner`. It shares the primary context's state."""

    value: int
    owner: object

    def as_context(self) -> int:
        """Its `CUcontext`, which is what a graph node takes."""
        return int(call_in(None, "cuCtxFromGreenCtx", self.value))


class StreamState(core.StreamRecord, Finalised):
    """Keeps a stream alive. Its methods need its context to be current, unless they say otherwise.

    The default stream's state also keeps alive the states that have no other owner: each thread's
    per-thread stream in `per_thread`, and the most recently used foreign streams in `passed`.
    Its `others_pinned` has the uses of all the pinned memory that is not cudrv's.

    A dropped stream of ours is kept for reuse, unless its handle was given out.
    """

    context: ContextState
    timeline: Timeline
    handle: Handle
    green: Green | None
    is_reusable = False

    def __init__(
        self,
        timeline: Timeline,
        handle: Handle,
        default: StreamState | None = None,
        green: Green | None = None,
    ) -> None:
        self.green = green
        self.context = context = timeline.context
        self.value = timeline.value
        self.timeline = timeline
        self.handle = handle
        self.default = default
        if self.value == DEFAULT_STREAM:
            self.per_thread = threading.local()
            self.passed: deque[StreamState] = deque(maxlen=_MAX_PASSED)
            self.others_pinned = core.Allocation(context, 0, 0, "none", None)
        else:
            context.has_many_streams = True

    def __del__(self) -> None:
        if self.is_reusable and self.is_armed:
            timeline, opened = self.timeline, self.context.opened()
            priority, handle = _reusable.pop(timeline.serial, (0, None))
            if handle and opened and not timeline.callback_epoch:  # Its error is not the next's.
                opened.spare_streams[priority].append((timeline, handle))

    def forbid_reuse(self) -> None:
        """Note that other code knows the stream, which is then destroyed when this object dies."""
        self.timeline.may_be_captured = self.value != DEFAULT_STREAM
        if self.is_reusable:
            _reusable.pop(self.timeline.serial, None)
            self.is_reusable = False

    @property
    def handle_value(self) -> int | None:
        """The driver's handle, or `None` if a garbage collection has released it."""
        return self.handle.value

    def here(self) -> StreamState:
        """This stream, or for the per-thread stream the calling thread's own instance."""
        if self.value != lib.CU_STREAM_PER_THREAD or self.per_thread is None:
            return self
        state: StreamState | None = getattr(self.per_thread, "stream", None)
        if state is None:
            check_usable()  # In a forked child the lock may be held forever.
            self.context.singleton(_start_callback_thread)
            state = self.per_thread.stream = _unreachable(self.context, self.value)
        return state

    def is_capturing(self) -> bool:
        """Whether a capture, ours or another library's, has this stream."""
        return is_capturing(self.value)

    def refuse_in_capture(self, action: str) -> None:
        """Raise if a capture has this stream: the driver would refuse, and end the capture."""
        if is_capturing(self.value):
            raise ValueError(
                f"Cannot {action} while the stream is being captured: captured work does not run "
                "until the graph is launched. Do it before or after the capture."
            )

    def refuse_in_body(self, what: str) -> None:
        """Raise in a loop or a branch, rather than let the graph fail to instantiate later."""
        if self.timeline.capture is not None and self.timeline.capture.depth:
            raise ValueError(
                f"{what} cannot be in the body of capture_while or capture_if: CUDA does not allow "
                "it in a conditional node. Move it before or after that block."
            )

    def sm_count(self) -> int:
        """The multiprocessors that its kernels run on. It works from any context."""
        if self.green is None:
            return device_attribute(self.context.ordinal, DeviceAttribute.MULTIPROCESSOR_COUNT)
        found, kind = ffi.new("CUdevResource *"), lib.CU_DEV_RESOURCE_TYPE_SM
        call_in(self.context, "cuGreenCtxGetDevResource", self.green.value, found, kind)
        return int(found.sm.smCount)

    def priority(self) -> int:
        """The stream's priority. It works from any context."""
        return int(call_in(self.context, "cuStreamGetPriority", self.value))

    def wait_for_stream(self, other: StreamState) -> None:
        """Make later work wait for all that `other` has now. It works from any context."""
        event = other.context.take_event()
        try:
            call_in(other.context, "cuEventRecord", event, other.value)
            call_in(self.context, "cuStreamWaitEvent", self.value, event, 0)
        finally:
            other.context.spare_events.append(event)

    def wait(self) -> None:
        """Block until all the work queued so far has finished."""
        context, epoch = self.context, self.timeline.close_epoch()
        with relaxed():
            if on_main_thread() and not spin("cuStreamQuery", self.value):
                # Other threads may keep the stream busy forever, so wait for a fixed point in it.
                event = context.take_event()
                try:
                    checked.cuEventRecord(event, self.value)
                    wait_for_event(context, event)
                finally:
                    context.spare_events.append(event)
            elif context.has_printf or not on_main_thread():
                checked.cuStreamSynchronize(self.value)
        self.timeline.finish(epoch)


def _start_callback_thread(context: ContextState) -> bool:
    """Run a host function that does nothing, so that the driver starts its thread for them.

    The driver needs that thread to destroy a busy per-thread stream. If it has to start it then,
    in the destructor of a thread that is ending, it deadlocks on its own lock.
    """
    free = ctypes.cast(ctypes.pythonapi.PyMem_RawFree, ctypes.c_void_p).value  # It needs no GIL.
    call_relaxed_in(context, "cuLaunchHostFunc", context.internal_stream(), free, 0)
    return True


def _unreachable(context: ContextState, value: int) -> StreamState:
    return StreamState(Timeline(context, value, eager=True), Handle(value, None, None))


def _lasting(
    context: ContextState, value: int, owned: bool, owner: object, green: Green | None = None
) -> StreamState:
    default = None if value == DEFAULT_STREAM else default_stream(context)
    timeline = Timeline(context, value)
    timeline.may_be_captured = not owned and value != DEFAULT_STREAM
    return _register(StreamState(timeline, lease(timeline, owned, owner), default, green))


def _register(state: StreamState) -> StreamState:
    streams, value = state.context.streams, state.value
    streams[value] = weakref.ref(state, partial(_unregister, streams, value))
    return state


def _unregister(streams: dict[int, object], value: int, reference: object) -> None:
    if streams.get(value) is reference:
        streams.pop(value, None)


def _known(context: ContextState, value: int) -> StreamState | None:
    reference = context.streams.get(value)
    return None if reference is None else reference()


def is_this_threads(timeline: Timeline) -> bool:
    """Whether `timeline` belongs to the calling thread's per-thread stream."""
    default = _known(timeline.context, DEFAULT_STREAM)
    state = default and getattr(default.per_thread, "stream", None)
    return state is not None and state.timeline is timeline


def new_stream(context: ContextState, priority: int, green: Green | None = None) -> StreamState:
    """A new non-blocking stream, in the context itself or in one of its green contexts."""
    if green is not None:
        flags = lib.CU_STREAM_NON_BLOCKING
        value = call_in(context, "cuGreenCtxStreamCreate", green.value, flags, priority)
        return _lasting(context, value, True, green, green)
    state = _spare(context, priority)
    if state is None:
        value = call_in(context, "cuStreamCreateWithPriority", lib.CU_STREAM_NON_BLOCKING, priority)
        state = _lasting(context, value, True, None)
    state.is_reusable = True
    _reusable[state.timeline.serial] = priority, state.handle
    return state


def _spare(context: ContextState, priority: int) -> StreamState | None:
    """The stream that was dropped longest ago, if it is idle. If it is not, it is released."""
    opened = context.opened()
    if opened is None:
        return None
    try:
        timeline, handle = opened.spare_streams[priority].popleft()
    except IndexError:
        return None
    value = timeline.value
    # A wait for another library's stream may have brought it into that library's capture.
    if call_in(context, "cuStreamIsCapturing", value):
        return None
    if not call_relaxed_in(context, "cuStreamQuery", value):
        return None
    return _register(StreamState(timeline, handle, opened.default_stream._state))


def default_stream(context: ContextState) -> StreamState:
    """The context's legacy stream."""
    state = _known(context, DEFAULT_STREAM)
    if state is None:
        check_usable()  # In a forked child the lock may be held forever.
        with context.lock:
            state = _known(context, DEFAULT_STREAM) or _lasting(context, 0, False, None)
    return state


def per_thread_stream(context: ContextState) -> StreamState:
    """A placeholder for the per-thread stream. Call `here` on it before any use."""
    default = default_stream(context)
    state = _unreachable(context, lib.CU_STREAM_PER_THREAD)
    state.default, state.per_thread = default, default.per_thread
    return state


def existing_stream(
    context: ContextState, value: int, owner: object = None, *, lasting: bool = False
) -> StreamState:
    """The stream with this handle. It is `lasting` if it lives as long as `owner` does."""
    if value in (DEFAULT_STREAM, lib.CU_STREAM_LEGACY):
        return default_stream(context)
    if value == lib.CU_STREAM_PER_THREAD:
        if lasting:
            return per_thread_stream(context)
        state: StreamState | None = getattr(default_stream(context).per_thread, "stream", None)
        return state or per_thread_stream(context).here()
    known = _known(context, value)
    if known is not None and not known.timeline.is_passed:
        return known
    with context.current():
        green = _green_context(context, value)
    if lasting:
        return _lasting(context, value, False, owner, Green(green, owner) if green else None)
    if known is None:
        known = _unreachable(context, value)
        known.timeline.is_passed = True
        default_stream(context).passed.append(_register(known))
    return known


def _green_context(context: ContextState, stream: int) -> int:
    """The green context of a stream, or 0 if it has none. It raises for another context's."""
    found = ffi.new("CUcontext *")
    code = lib.cuStreamGetCtx(stream, found)
    if code and code != lib.CUDA_ERROR_NOT_SUPPORTED:  # Some drivers say so of a green stream.
        raise driver_error(code, "cuStreamGetCtx")
    if found[0] == context.value:
        return 0
    if has_export("cuStreamGetCtx_v2"):
        primary, green = call_in(context, "cuStreamGetCtx_v2", stream)
        if primary == context.value:
            return int(green)
    raise other_context_error(context)


def other_context_error(context: ContextState) -> ValueError:
    """The error for a stream that is not one of `context`'s."""
    return ValueError(
        "The stream belongs to another device or context, not to this one on device "
        f"{context.ordinal}. Use a stream from the same Context."
    )
