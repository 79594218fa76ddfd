"""Freeing memory that was exported to another library.

That library may have queued work on it on any stream, so it can be reused only after an event that
covers the whole context. Recording one would invalidate a capture, and costs more than a free, so
these frees are batched.
"""

from __future__ import annotations

from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.context_wait import (
    can_fence_context,
    hold_past_context,
    sees_capture,
    wait_for_context,
)
from cudrv._gpu.runtime.foreign_graphs import living_graphs, release_destroyed
from cudrv._gpu.runtime.handles import ContextKey, backlog, collect
from cudrv._gpu.runtime.ordering import open_captures
from cudrv._gpu.runtime.timeline import has_host_functions
from cudrv._gpu.runtime.uncaptured import forget_ended_captures

_BATCH_BYTES = 64 << 20
_LEAST_BYTES = _BATCH_BYTES // 64
_WAIT_AT_BYTES = 256 << 20
_GRAPHS_POLLED = 8

_dropped: dict[ContextKey, list[tuple[object, int]]] = {}


def release_later(context: ContextState, thing: object, nbytes: int) -> None:
    """Keep `thing` alive until a later fence on the context has passed."""
    _dropped.setdefault(context.key, []).append((thing, max(nbytes, _LEAST_BYTES)))


def _forget(context: ContextState, batch: list[tuple[object, int]]) -> None:
    dropped = _dropped.get(context.key, [])
    with context.lock:  # Others may append meanwhile, but only this removes.
        taken = set(map(id, batch))
        count = sum(id(entry) in taken for entry in dropped[: len(batch)])
        del dropped[:count]


def reclaim(context: ContextState) -> None:
    """Start to release a batch if it is full. This blocks only on a driver before CUDA 12.5."""
    if living_graphs:
        release_destroyed(_GRAPHS_POLLED)
    dropped = _dropped.get(context.key)
    if not dropped:
        return
    batch = dropped[: _WAIT_AT_BYTES // _LEAST_BYTES]  # A long capture may leave far more.
    nbytes = sum(size for _, size in batch)
    if not can_fence_context():
        if nbytes >= _WAIT_AT_BYTES and not sees_capture(context):
            wait_and_release(context)
    elif nbytes >= _BATCH_BYTES and hold_past_context(context, batch, nbytes):
        _forget(context, batch)


def _let_go_of_graphs() -> None:
    forget_ended_captures()
    release_destroyed(len(living_graphs))


def wait_and_release_if_harmless(context: ContextState) -> None:
    """Wait if a release is waiting, unless that could end a capture or cause a deadlock."""
    _let_go_of_graphs()
    waiting = (each.waits_for(context.key) for each in list(backlog))
    if (_dropped.get(context.key) or any(waiting)) and not (
        sees_capture(context) or has_host_functions(context)
    ):
        wait_and_release(context)


def wait_and_release(context: ContextState) -> None:
    """Wait for all the context's work, and then release what was waiting for that."""
    if living_graphs or open_captures:
        _let_go_of_graphs()
    if backlog:
        collect()  # A finished hold may be all that keeps an exported array alive.
    batch = _dropped.get(context.key, [])[:]
    wait_for_context(context)
    if batch:
        _forget(context, batch)
        del batch
    if backlog:
        collect()
