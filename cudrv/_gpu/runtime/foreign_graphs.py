"""Keeping what another library's graph uses alive, until that graph is destroyed.

The graph owns a user object. The driver calls its destructor on a thread of its own, perhaps after
the interpreter has gone, so that must run no Python. It releases a lock, which is polled here.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterable

from cudrv.driver import ffi, lib

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_RELEASE = ffi.cast(
    "CUhostFn", ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
)

_kept: dict[int, dict[int, object]] = {}
"""What each graph uses, by the id of its capture."""
living_graphs: deque[tuple[int, int]] = deque()
"""Each graph's lock, and the id of its capture."""
_spare_locks: list[int] = []  # They are not freed, since the driver may still be in the release.


def capture_of(stream: int) -> tuple[int, int] | None:
    """The id and the graph of the capture that has this stream, if one does."""
    status, found, graph = ffi.new("int *"), ffi.new("cuuint64_t *"), ffi.new("CUgraph *")
    code = lib.cuStreamGetCaptureInfo_v2(stream, status, found, graph, ffi.NULL, ffi.NULL)
    is_active = not code and status[0] == lib.CU_STREAM_CAPTURE_STATUS_ACTIVE
    return (found[0], graph[0]) if is_active else None


def keep_for_graph(stream: int, things: Iterable[object]) -> None:
    """Keep `things` for as long as the graph that another library is capturing from `stream`."""
    if (capture := capture_of(stream)) is None:
        return
    new: dict[int, object] = {}
    kept = _kept.setdefault(capture[0], new)
    kept.update({id(thing): thing for thing in things})
    if kept is new:
        _watch(*capture)


def _watch(capture_id: int, graph: int) -> None:
    """If the driver refuses, what the graph uses is kept for ever."""
    try:
        lock = _spare_locks.pop()
    except IndexError:
        _acquire(lock := _new_lock(), 0)
    made, flags = ffi.new("CUuserObject *"), lib.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    if not (
        lib.cuUserObjectCreate(made, ffi.cast("void *", lock), _RELEASE, 1, flags)
        or lib.cuGraphRetainUserObject(graph, made[0], 1, lib.CU_GRAPH_USER_OBJECT_MOVE)
    ):
        release_destroyed(2)
        living_graphs.append((lock, capture_id))


def release_destroyed(most: int) -> None:
    """Look at `most` of the graphs in turn, and let go of what the destroyed ones used."""
    for _ in range(min(most, len(living_graphs))):
        try:
            lock, capture_id = entry = living_graphs.popleft()
        except IndexError:  # Another thread is looking too.
            return
        if _acquire(lock, 0):
            _spare_locks.append(lock)
            del _kept[capture_id]
        else:
            living_graphs.append(entry)
