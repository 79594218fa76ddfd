"""Deferred calls to the driver functions that implicitly synchronize the whole context.

`cuMemFree`, `cuMemFreeHost`, `cuMemHostUnregister`, `cuIpcCloseMemHandle` and `cuModuleUnload` all
do that, and they stall other threads' launches meanwhile. They are therefore deferred until every
stream that cudrv can see is idle. Until then, an allocation of the same kind and size reuses the
block.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import (
    CONTEXT_IS_GONE,
    ContextKey,
    Handle,
    Release,
    backlog,
    release,
)
from cudrv._gpu.runtime.libraries import library_streams
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.timeline import has_host_functions, live_timelines, query_stream
from cudrv.errors import DriverError

MAX_WAITING_BYTES = 1 << 30
_serials = itertools.count()

host_function_gate = threading.RLock()
"""Held during such a release, so that no host function is queued for it to wait behind."""


class _Waiting(NamedTuple):
    nbytes: int
    job: Release


class IdleReleases:
    """One context's deferred releases, indexed by the kind of allocation that could reuse each."""

    def __init__(self, context: ContextState) -> None:
        self._key, self._context = context.key, weakref.ref(context)  # Its releases keep it alive.
        self._waiting: dict[int, _Waiting] = {}
        self._by_kind: dict[Hashable, list[int]] = {}  # Losing an entry only loses a reuse.
        self.nbytes = 0
        self.withheld: set[int] = set()  # The handles that no allocation may reuse.

    def add(self, kind: Hashable, waiting: _Waiting) -> None:
        """Add a release, and run it now if the context is idle."""
        self._waiting[serial := next(_serials)] = waiting
        if waiting.job.value in self.withheld:
            self.withheld.discard(waiting.job.value)
        else:
            self._by_kind.setdefault(kind, []).append(serial)
        self.nbytes += waiting.nbytes
        backlog[self] = None
        self.collect()

    def take(self, kind: Hashable) -> Release | None:
        """Withdraw a release of this kind, if there is one."""
        try:
            return self._withdraw(self._by_kind[kind].pop())
        except LookupError:
            return None

    def set_aside(self, kind: Hashable) -> list[int]:
        """Stop offering the releases of this kind for reuse, and return their serial numbers."""
        return self._by_kind.pop(kind, [])

    def offer(self, kind: Hashable, serials: list[int]) -> None:
        """Offer those of these releases that are still waiting for reuse as this kind."""
        self._by_kind.setdefault(kind, []).extend(filter(self._waiting.__contains__, serials))

    def _withdraw(self, serial: int) -> Release | None:
        waiting = self._waiting.pop(serial, None)
        if waiting is None:
            return None
        self.nbytes -= waiting.nbytes
        return waiting.job

    def collect(self, may_wait: bool = False) -> None:
        """Run the releases if the context is idle.

        With `may_wait`, it is enough that no host function is pending, and the releases may block.
        """
        try:  # An interrupt may land just after the lock is taken.
            if host_function_gate.acquire(blocking=False):
                self._collect(may_wait)
        finally:
            try:  # noqa: SIM105  (An interrupt could also land in `suppress`.)
                host_function_gate.release()
            except RuntimeError:  # Another thread has it.
                pass

    def _collect(self, may_wait: bool) -> None:
        context = self._context() if self._waiting else None
        if context is not None:
            if not _may_release(context, may_wait):
                return
            self._by_kind.clear()
            for serial in list(self._waiting):
                if job := self._withdraw(serial):
                    release(job)
        backlog.pop(self, None)
        if self._waiting:  # Another thread, or one of these releases, added one meanwhile.
            backlog[self] = None

    def waits_for(self, context: ContextKey) -> bool:
        """Whether these releases belong to that context."""
        return self._key == context


def _may_release(context: ContextState, may_wait: bool) -> bool:
    try:
        with context.current(), relaxed():
            if may_wait:
                return not has_host_functions(context)
            return all(timeline.is_idle() for timeline in live_timelines(context)) and all(
                query_stream(stream) is not False for stream in library_streams(context)
            )
    except DriverError as error:
        return error.code in CONTEXT_IS_GONE


def released_when_idle(
    context: ContextState,
    value: int,
    action: Callable[[int], object],
    kind: Hashable = None,
    nbytes: int = 0,
    parents: object = None,
) -> Handle:
    """Take ownership of a handle whose release, `action(value)`, waits for the whole context."""
    waiting = _Waiting(nbytes, Release(context.key, action, value, (context, parents)))
    return context.own_handle(value, partial(_defer, context, kind, waiting))


def _defer(context: ContextState, kind: Hashable, waiting: _Waiting, _: int) -> None:
    context.singleton(IdleReleases).add(kind, waiting)


def take_over(context: ContextState, kind: Hashable) -> int | None:
    """Cancel a deferred release of this kind, if there is one, and return its handle for reuse.

    If there is none and too much memory is waiting, this synchronizes the context as a last resort.
    """
    if job := context.singleton(IdleReleases).take(kind):
        return job.value
    limit_waiting(context)
    return None


def limit_waiting(context: ContextState) -> None:
    """Wait for the context and make the releases, if too much memory is waiting for them."""
    releases = context.singleton(IdleReleases)
    if releases.nbytes >= MAX_WAITING_BYTES:
        releases.collect(may_wait=True)
