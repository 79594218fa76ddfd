"""Python callables that the driver runs in stream order, and the wait for them at exit."""

from __future__ import annotations

import atexit
import contextlib
import heapq
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.context_wait import sees_capture, wait_for_context
from cudrv._gpu.runtime.handles import Finalised, backlog, collect
from cudrv._gpu.runtime.idle_releases import host_function_gate
from cudrv._gpu.runtime.ordering import Operand, held
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.threads import host_function_threads, this_thread
from cudrv._gpu.runtime.timeline import live_timelines
from cudrv._gpu.runtime.work import run
from cudrv.driver import ffi
from cudrv.driver._errors import fatal
from cudrv.errors import Error


class HostCall:
    """A callable that the driver can run for as long as this object lives.

    `places` has a timeline's serial number and an epoch for the handle of each stream that it was
    queued on. It is empty in another library's graph, which may be launched anywhere.
    """

    def __init__(self, function: Callable[[], object], context: ContextState) -> None:
        self.function = function
        self.context_id = context.id
        self.places: dict[int, tuple[int, int]] = {}
        self.key = next(_keys)
        _calls[self.key] = self

    def note_queued(self, stream: StreamState) -> None:
        """Have the waits for `stream` raise its exception."""
        self.places.setdefault(stream.value, (stream.timeline.serial, stream.timeline.epoch))


class _Failure(NamedTuple):
    context_id: int
    places: dict[int, tuple[int, int]]
    error: BaseException

    def is_behind(self, stream: int, seen: Mapping[int, int]) -> bool:
        """Whether it was on `stream`, or in an epoch of another stream that this has `seen`."""
        places = self.places.copy()
        followed = (seen.get(serial, 0) >= epoch for serial, epoch in places.values())
        return not places or stream in places or any(followed)


_keys = itertools.count(1)
_calls: weakref.WeakValueDictionary[int, HostCall] = weakref.WeakValueDictionary()
_contexts: weakref.WeakSet[ContextState] = weakref.WeakSet()
_exiting: list[bool] = []
failures: list[_Failure] = []


def _run(key: Any) -> None:
    # On the driver's own thread, a garbage collection may also run just before or after the call.
    this_thread.belongs_to_driver = sys._getframe().f_back is None
    thread = get_ident()
    try:
        host_function_threads.add(thread)
        _call(_calls.get(int(ffi.cast("uintptr_t", key))))
    finally:
        host_function_threads.discard(thread)


def _call(call: HostCall | None) -> None:
    if call is not None and not _exiting:
        try:
            call.function()
        except BaseException as error:
            error.add_note("This was raised by a host function on a cudrv stream.")
            failures.append(_Failure(call.context_id, call.places, error))


_trampoline = ffi.callback("CUhostFn", _run)
_TRAMPOLINE_ADDRESS = int(ffi.cast("uintptr_t", _trampoline))


def wait_at_exit(context: ContextState) -> None:
    """Have the context's host functions run, and its kernels' printf flushed, before the exit."""
    if context in _contexts:
        return
    if not _contexts:
        # Registered last, so that it runs while releases and threads still work.
        atexit.unregister(_drain)
        atexit.register(_drain)
    _contexts.add(context)


def submit_with_host_functions(stream: StreamState, submit: Callable[[], object]) -> None:
    """Call `submit`, which queues host functions on `stream`, and note that it has some."""
    if _exiting or not Finalised.is_armed:
        raise Error("A host function cannot be queued while the interpreter is shutting down.")
    wait_at_exit(stream.context)
    with host_function_gate:
        try:
            submit()
        finally:
            if stream.timeline.capture is None:
                stream.timeline.callback_epoch = stream.timeline.epoch
                stream.context.callbacks_queued += 1


def enqueue(
    stream: StreamState, function: Callable[[], object], operands: Sequence[Operand] = ()
) -> None:
    """Have `function` called in stream order, and in order with the other uses of `operands`."""
    stream.refuse_in_body("A host function")
    call, capture = HostCall(function, stream.context), stream.timeline.capture

    def launch() -> None:
        if capture is not None:
            capture.host_calls.append(call)
        elif not (stream.timeline.may_be_captured and stream.is_capturing()):
            call.note_queued(stream)
        call_in(None, "cuLaunchHostFunc", stream.value, _TRAMPOLINE_ADDRESS, call.key)

    used = operands if capture else [*operands, held(call)]
    run(stream, used, partial(submit_with_host_functions, stream, launch))


def _upstream(context: ContextState, serial: int | None) -> dict[int, int]:
    """The epochs that a timeline has waited for, directly or through others, by serial number."""
    found: dict[int, int] = {}
    # The latest wait comes first, so a timeline is met at the latest moment that it is followed.
    pending = [] if serial is None else [(-context.waits - 1, serial, 0)]
    while pending:
        moment, each, epoch = heapq.heappop(pending)
        reference = None if each in found else context.timelines.get(each)
        found[each] = max(epoch, found.get(each, 0))
        if timeline := reference and reference():
            for other, (awaited, when) in timeline.awaited.copy().items():
                if when < -moment:
                    heapq.heappush(pending, (-when, other, awaited))
    return found


def raise_failure(
    context: ContextState, stream: int | None = None, serial: int | None = None
) -> None:
    """Raise the oldest unreported exception of a host function behind `stream`, or in `context`.

    `serial` is that of the stream's timeline.
    """
    seen = _upstream(context, serial)
    for failure in list(failures):
        if failure.context_id == context.id and (stream is None or failure.is_behind(stream, seen)):
            try:
                failures.remove(failure)
            except ValueError:  # Another thread is raising it.
                continue
            raise failure.error


def after_wait(stream: StreamState) -> None:
    """Run the releases that a wait for `stream` has made due, and raise its functions' errors."""
    if backlog:
        collect()
    if failures:
        raise_failure(stream.context, stream.value, stream.timeline.serial)


def _wait_for_calls() -> None:
    # A program that Ctrl-C has ended may have a kernel that never will.
    flushes = not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for context in list(_contexts):
        # After a fault the driver skips them.
        with contextlib.suppress(Error, ValueError):
            for timeline in live_timelines(context):
                timeline.wait_on_host(timeline.callback_epoch)
            # Another library may have launched a graph that has one.
            if (_calls or (flushes and context.has_printf)) and not sees_capture(context):
                wait_for_context(context)


class _FailsTheExit:
    """Stands in for `sys.stderr`. Python exits with status 120 if it cannot flush that at the end.

    An exit handler's only other way to set the status, `os._exit`, would lose unwritten files.
    """

    def __init__(self, stderr: Any) -> None:
        self._stderr = stderr

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr, name)

    def flush(self) -> None:
        self._stderr.flush()
        if sys.is_finalizing():
            sys.stderr = self._stderr
            raise OSError


def _drain() -> None:
    """Wait at exit for the queued host functions, which would crash without an interpreter."""
    if fatal:
        return
    try:
        _wait_for_calls()
        with host_function_gate:
            _exiting.append(True)
        _wait_for_calls()  # Any that a daemon thread queued meanwhile, which now do nothing.
    except KeyboardInterrupt:
        sys.stdout.flush()
        os._exit(130)
    for failure in failures:
        sys.__excepthook__(type(failure.error), failure.error, failure.error.__traceback__)
    if failures:
        sys.stderr = _FailsTheExit(sys.stderr)
    # These refer to the program's globals, whose open files would otherwise never be flushed.
    failures.clear()
    for call in list(_calls.values()):
        call.function = object
