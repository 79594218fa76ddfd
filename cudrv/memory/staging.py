"""Large copies of ordinary host memory, staged through pinned chunks on several threads.

The driver stages on one thread, so one core's memcpy and page faults set its rate.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import NamedTuple

from cudrv.driver.calls import cu
from cudrv.driver.context_state import ContextState
from cudrv.driver.handle import RelaxedCapture
from cudrv.driver.library import raw
from cudrv.errors import OutOfMemoryError
from cudrv.memory.pinned import allocate_host

SMALLEST_STAGED = 4 << 20
_CHUNK_BYTES = 2 << 20
_SMALLEST_SHARE = 1 << 20
_MAX_LANES = 12


class _Lane(NamedTuple):
    """One thread's stream, and two chunks: the host fills one while the GPU reads the other."""

    stream: int
    chunks: tuple[int, int]
    events: tuple[int, int]


class _Share(NamedTuple):
    host: int
    device: int
    nbytes: int
    cancelled: threading.Event

    def pieces(self) -> list[tuple[int, int]]:
        """The offset and size of each chunk's worth."""
        step = min(_CHUNK_BYTES, -(-self.nbytes // 2))
        return [(start, min(step, self.nbytes - start)) for start in range(0, self.nbytes, step)]


def _upload(lane: _Lane, share: _Share) -> None:
    for index, (offset, size) in enumerate(share.pieces()):
        if share.cancelled.is_set():
            return
        chunk, event = lane.chunks[index % 2], lane.events[index % 2]
        if index >= 2:
            cu.cuEventSynchronize(event)
        ctypes.memmove(chunk, share.host + offset, size)  # Unlike cffi's, it releases the GIL.
        cu.cuMemcpyHtoDAsync_v2(share.device + offset, chunk, size, lane.stream)
        cu.cuEventRecord(event, lane.stream)


def _download(lane: _Lane, share: _Share) -> None:
    pieces = share.pieces()
    for index in range(len(pieces) + 1):
        if share.cancelled.is_set():
            return
        if index < len(pieces):
            offset, size = pieces[index]
            chunk = lane.chunks[index % 2]
            cu.cuMemcpyDtoHAsync_v2(chunk, share.device + offset, size, lane.stream)
            cu.cuEventRecord(lane.events[index % 2], lane.stream)
        if index:
            offset, size = pieces[index - 1]
            cu.cuEventSynchronize(lane.events[(index - 1) % 2])
            ctypes.memmove(share.host + offset, lane.chunks[(index - 1) % 2], size)


def _usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/sys/fs/cgroup/cpu.max", encoding="ascii") as limit:
            quota, period = limit.read().split()
        return max(1, min(cores or 1, int(quota) // int(period)))
    except (OSError, ValueError):
        return cores or 1


@cache
def _lane_limit() -> int:
    return min(_MAX_LANES, _usable_cores())


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _lane_limit() - 1), thread_name_prefix="cudrv-copy")


class Stager:
    """A context's lanes. They are made as copies need them, and last as long as it does."""

    def __init__(self) -> None:
        self.lanes: list[_Lane] = []
        self.busy = threading.Lock()


def _new_lane(context: ContextState) -> _Lane:
    memory = allocate_host(2 * _CHUNK_BYTES)
    context.cleanups.append((raw.cuMemFreeHost, memory))
    events = context.internal_event(), context.internal_event()
    return _Lane(context.internal_stream(), (memory, memory + _CHUNK_BYTES), events)


def _run(
    context: ContextState, copy: Callable[[_Lane, _Share], None], lane: _Lane, share: _Share
) -> None:
    with context.current(), RelaxedCapture():
        try:
            copy(lane, share)
        finally:
            cu.cuStreamSynchronize(lane.stream)


def staged_copy(context: ContextState, host: int, device: int, nbytes: int, upload: bool) -> bool:
    """Copy between idle memory, to the end. Return `False`, having done nothing, if it cannot."""
    count = min(_lane_limit(), nbytes // _SMALLEST_SHARE)
    with context.lock:
        stager = context.stager = context.stager or Stager()
    if count < 2 or not stager.busy.acquire(blocking=False):
        return False
    cancelled = threading.Event()
    futures: list[Future[None]] = []
    try:
        try:
            while len(stager.lanes) < count:
                stager.lanes.append(_new_lane(context))
        except OutOfMemoryError:
            return False
        step = -(-nbytes // (count * 4096)) * 4096
        shares = [
            _Share(host + start, device + start, min(step, nbytes - start), cancelled)
            for start in range(0, nbytes, step)
        ]
        copy = _upload if upload else _download
        own = [(stager.lanes[0], shares[0])]
        for lane, share in zip(stager.lanes[1:], shares[1:], strict=False):
            try:
                futures.append(_workers().submit(_run, context, copy, lane, share))
            except RuntimeError:  # The interpreter is shutting down.
                own.append((lane, share))
        for lane, share in own:
            _run(context, copy, lane, share)
        for future in futures:
            future.result()
        return True
    finally:
        # The workers hold bare addresses, so not even Ctrl-C may leave one running.
        cancelled.set()
        _wait_for_all(futures)
        stager.busy.release()


def _wait_for_all(futures: list[Future[None]]) -> None:
    while not all(future.done() for future in futures):
        with contextlib.suppress(KeyboardInterrupt):  # An exception is on its way already.
            wait(futures)
