"""A driver context: what all of its objects share, and making it current for a call."""

from __future__ import annotations

import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from cudrv._gpu.core import accelerated, core
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.checks import integer
from cudrv._gpu.runtime.handles import ContextKey, Handle, context_id
from cudrv._gpu.runtime.scopes import NO_CHANGE, Scope, current_context, pushed
from cudrv._gpu.runtime.startup import device_attribute, start_driver
from cudrv._gpu.runtime.threads import check_usable, host_function_threads
from cudrv.driver import checked, ffi, lib
from cudrv.driver._errors import driver_error, fatal, syncs_every_launch
from cudrv.enums import DeviceAttribute
from cudrv.errors import DriverError

if TYPE_CHECKING:
    from cudrv._code.compatibility.arch import Arch

Cleanup = tuple[Callable[[Any], object], Any]
_Singleton = TypeVar("_Singleton")
_ID_POINTER = ffi.typeof("unsigned long long *")
_known: weakref.WeakValueDictionary[ContextKey, ContextState] = weakref.WeakValueDictionary()
_known_lock = threading.RLock()
_primaries: dict[int, weakref.ref[ContextState]] = {}


def is_sanitized() -> bool:
    """Whether the process runs under compute-sanitizer."""
    return "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ


class Opened:
    """What the open `Context` objects of one context share. It dies with the last of them.

    All of it keeps the context alive, so the context's own state cannot hold it.
    """

    def __init__(self) -> None:
        self.default_stream: Any = None
        self.per_thread_stream: Any = None
        self.spare_streams: dict[int, deque[Any]] = defaultdict(partial(deque, maxlen=8))
        self.spare_blocks: dict[tuple[str, int], list[Handle]] = defaultdict(list)
        self.lent_blocks: list[tuple[tuple[str, int], Handle]] = []
        self.spare_bytes = 0

    def drop_spares(self) -> None:
        """Release the streams and the blocks that were kept for reuse."""
        self.spare_streams.clear()
        self.spare_blocks.clear()
        self.lent_blocks.clear()
        self.spare_bytes = 0


@accelerated
class ContextState(core.ContextRecord):
    """One driver context.

    Its internal streams and its memory pool are raw handles in `cleanups`, and its events are in
    `events`. As `Handle`s they would keep the context alive forever. `streams` and `timelines` hold
    weak references, by stream handle and by serial number. `busy_timelines` has those of the
    timelines that have had work since the last wait for the whole context.
    """

    handle: Handle

    def __init__(self, handle: Handle, key: ContextKey, ordinal: int, is_primary: bool) -> None:
        self.key = key
        self.value, self.id = key
        self.ordinal = ordinal
        self.is_primary = is_primary
        # As with the CUDA runtime, device 0's primary context may stay current on a thread that
        # had none. Any other context would change PyTorch's and CuPy's current device.
        self.may_stay_current = is_primary and ordinal == 0
        self.tracking = True
        self.syncs = syncs_every_launch()
        self.is_sanitized = is_sanitized()
        # Rounded and reused blocks would hide overruns from compute-sanitizer.
        self.recycles = not (self.syncs or self.is_sanitized)
        self.lock = threading.RLock()
        self.streams = {}
        self.timelines: dict[int, weakref.ref[Any]] = {}
        self.busy_timelines = set()
        self.captured_timelines: set[int] = set()
        self.opened = weakref.ref(Opened())
        self.events: set[int] = set()
        self.spare_events = []
        self.spare_buffers = []
        self.spare_timing_events = []
        self.cleanups: list[Cleanup] = []
        self._singletons: dict[object, Any] = {}
        self._attributes: dict[int, int] = {}
        after_reset = partial(_destroy_pools, self.cleanups) if is_primary else None
        clean_up = partial(_clean_up, self.cleanups, self.events)
        self.handle = Handle(key.handle, key, clean_up, handle, after_reset=after_reset)
        # Where the GPU can reach pageable memory directly, a copy may use it after returning.
        direct = DeviceAttribute.PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES
        self.stages_pageable = not self.attribute(direct)

    @property
    def handle_value(self) -> int | None:
        """The driver's handle, or `None` if a garbage collection has released it."""
        return self.handle.value

    def current(self) -> Scope:
        """Make this context current for a `with` block."""
        if fatal or host_function_threads:
            check_usable()
        if self.handle.value is None:
            raise ValueError("This object's context is closed.")
        found = ffi.new(_ID_POINTER)
        # The sanitizer reports every call that fails, as this one does if no context is current.
        may_ask = not self.is_sanitized or current_context()
        if may_ask and not lib.cuCtxGetId(0, found) and found[0] == self.id:
            return NO_CHANGE
        before = current_context()
        if context_id(self.value) != self.id:
            raise driver_error(lib.CUDA_ERROR_CONTEXT_IS_DESTROYED, "cuCtxGetId")
        if before == self.value:
            return NO_CHANGE
        if not before and self.may_stay_current:
            checked.cuCtxPushCurrent_v2(self.value)
            return NO_CHANGE
        return pushed(partial(checked.cuCtxPushCurrent_v2, self.value), before)

    def singleton(self, make: Callable[[ContextState], _Singleton]) -> _Singleton:
        """Return `make(self)`, cached per context. The result must not keep the context alive."""
        made: _Singleton | None = self._singletons.get(make)
        if made is None:
            with self.lock:
                made = self._singletons.get(make) or self._singletons.setdefault(make, make(self))
        return made

    def has_singleton(self, make: Callable[[ContextState], object]) -> bool:
        """Whether `singleton(make)` has been made."""
        return make in self._singletons

    def attribute(self, attribute: int) -> int:
        """One of the device's constant attributes."""
        value = self._attributes.get(attribute)
        if value is None:
            value = self._attributes[attribute] = device_attribute(self.ordinal, attribute)
        return value

    @cached_property
    def arch(self) -> Arch:
        """The device's architecture."""
        from cudrv._code.compatibility.arch import Arch  # It is slow to import.

        major = self.attribute(DeviceAttribute.COMPUTE_CAPABILITY_MAJOR)
        return Arch(10 * major + self.attribute(DeviceAttribute.COMPUTE_CAPABILITY_MINOR), "")

    def own_handle(self, value: int, action: Callable[[int], object], *parents: object) -> Handle:
        """Take ownership of a handle that was made in this context."""
        return Handle(value, self.key, action, self, *parents)

    def internal_stream(self) -> int:
        """A new stream that lasts as long as the context."""
        stream: int = call_in(self, "cuStreamCreateWithPriority", lib.CU_STREAM_NON_BLOCKING, 0)
        self.cleanups.append((lib.cuStreamDestroy_v2, stream))
        return stream

    def new_event(self, flags: int = lib.CU_EVENT_DISABLE_TIMING) -> int:
        """A new event that lasts at most as long as the context."""
        event: int = call_in(self, "cuEventCreate", flags)
        self.events.add(event)
        return event

    def take_event(self, timing: bool = False) -> int:
        """Take a pooled event, to record now. Return it to the same spare list after use."""
        try:
            return (self.spare_timing_events if timing else self.spare_events).pop()
        except IndexError:
            return self.new_event(lib.CU_EVENT_DEFAULT if timing else lib.CU_EVENT_DISABLE_TIMING)

    def destroy_event(self, event: int) -> None:
        """Destroy one of the context's events, unless that has been done."""
        try:
            self.events.remove(event)
        except KeyError:
            return
        lib.cuEventDestroy_v2(event)

    def priority_range(self) -> tuple[int, int]:
        """The highest and the lowest stream priority. The highest has the lower number."""
        least, greatest = call_in(self, "cuCtxGetStreamPriorityRange")
        return greatest, least


def _clean_up(cleanups: list[Cleanup], events: set[int], _: int) -> None:
    while events:
        lib.cuEventDestroy_v2(events.pop())
    while cleanups:
        action, value = cleanups.pop()
        action(value)


def _destroy_pools(cleanups: list[Cleanup], _: int) -> None:
    for action, value in cleanups:
        if action is lib.cuMemPoolDestroy:
            action(value)


def checked_ordinal(ordinal: int) -> int:
    """`ordinal`, once the driver has started and has such a device."""
    ordinal = integer(ordinal, "The device ordinal")
    start_driver()
    count = call_in(None, "cuDeviceGetCount")
    if ordinal >= count:
        raise ValueError(
            f"There is no device {ordinal}: this process sees {count}, numbered from 0. Check "
            "CUDA_VISIBLE_DEVICES, which hides and renumbers devices."
        )
    return ordinal


def _shared_state(handle: Handle, ordinal: int, is_primary: bool) -> ContextState:
    value = handle.value or 0
    key = ContextKey(value, context_id(value))
    with _known_lock:
        return _known.get(key) or _known.setdefault(
            key, ContextState(handle, key, ordinal, is_primary)
        )


def primary_context(ordinal: int) -> ContextState:
    """The device's primary context."""
    reference = _primaries.get(ordinal) if type(ordinal) is int else None
    if reference and (state := reference()) and state.handle.value:
        try:
            if call_in(None, "cuCtxGetId", state.value) == state.id:
                return state
        except DriverError:  # It has been reset, and retaining it makes it active again.
            pass
    ordinal = checked_ordinal(ordinal)
    value = call_in(None, "cuDevicePrimaryCtxRetain", ordinal)
    handle = Handle(value, None, lambda _: lib.cuDevicePrimaryCtxRelease_v2(ordinal))
    state = _shared_state(handle, ordinal, is_primary=True)
    _primaries[ordinal] = weakref.ref(state)
    return state


def new_context(ordinal: int) -> ContextState:
    """Create a non-primary context on the device."""
    ordinal, made = checked_ordinal(ordinal), ffi.new("CUcontext *")
    # Creating a context pushes it. Destroying it pops it too, so it is popped before it is owned.
    with pushed(partial(checked.cuCtxCreate_v2, made, 0, ordinal), current_context()):
        pass
    handle = Handle(made[0], None, lib.cuCtxDestroy_v2)
    return _shared_state(handle, ordinal, is_primary=False)


def existing_context(value: int) -> ContextState:
    """The context with this handle. A primary one is retained, and any other is borrowed."""
    start_driver()
    before, push = current_context(), partial(checked.cuCtxPushCurrent_v2, value)
    with NO_CHANGE if before == value else pushed(push, before):
        ordinal = call_in(None, "cuCtxGetDevice")
    _, is_active = call_in(None, "cuDevicePrimaryCtxGetState", ordinal)
    if is_active and (primary := primary_context(ordinal)).value == value:
        return primary
    return _shared_state(Handle(value, None, None), ordinal, is_primary=False)
