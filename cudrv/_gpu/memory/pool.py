"""Stream-ordered device memory: a cache on each stream, in front of a pool for each context."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from cudrv._gpu.memory import exports
from cudrv._gpu.memory.blocks import Block, new_block, spare_block
from cudrv._gpu.memory.pending_frees import (
    Epochs,
    claim,
    follows_all,
    free_on,
    is_counted,
    limit_pending,
    note_pending,
)
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.context_wait import sees_capture
from cudrv._gpu.runtime.handles import Handle, Release, backlog, collect, release
from cudrv._gpu.runtime.ordering import Allocation
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.stream_state import StreamState, is_this_threads
from cudrv._gpu.runtime.threads import check_usable
from cudrv._gpu.runtime.timeline import Timeline, is_capturing, live_timelines
from cudrv._gpu.runtime.uncaptured import watch_library_captures
from cudrv.driver import checked, ffi, lib
from cudrv.enums import DeviceAttribute
from cudrv.errors import OutOfMemoryError

# The C core has the same limits.
MAX_CACHED_BYTES = 128 << 20
_SMALLEST_BLOCK = 512
_LARGEST_STEP = 2 << 20

_Uses = Iterable[Any]


class Pool(NamedTuple):
    """A context's memory pool, and an idle stream on which to free blocks that no work uses."""

    handle: int
    stream: int


def new_pool(context: ContextState) -> Pool:
    """Make the pool. Get it as `context.singleton(new_pool)`, with the context current."""
    properties = ffi.new("CUmemPoolProps *")
    properties.allocType = lib.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location = (lib.CU_MEM_LOCATION_TYPE_DEVICE, context.ordinal)
    stream = context.internal_stream()
    handle = call_in(context, "cuMemPoolCreate", properties)
    context.cleanups.append((lib.cuMemPoolDestroy, handle))
    keep_all = ffi.new("cuuint64_t *", 2**64 - 1)  # Or it gives memory back at every synchronize.
    checked.cuMemPoolSetAttribute(handle, lib.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, keep_all)
    return Pool(handle, stream)


def block_size(context: ContextState, nbytes: int) -> int:
    """`nbytes` rounded up by at most an eighth, so that blocks of nearby sizes can be reused."""
    if not context.recycles:
        return nbytes
    if nbytes <= _SMALLEST_BLOCK:
        return _SMALLEST_BLOCK
    step = min(1 << (nbytes - 1).bit_length() - 4, _LARGEST_STEP)
    return -(-nbytes // step) * step


def allocate(stream: StreamState, nbytes: int) -> Allocation:
    """Memory that is ready for the work that is queued on `stream` from now on."""
    context, timeline = stream.context, stream.timeline
    check_usable()
    watch_library_captures(context)
    capacity = block_size(context, nbytes)
    if nbytes and context.tracking and timeline.capture is None:
        try:
            ptr = timeline.cache[capacity].pop()
        except LookupError:
            pass
        else:
            context.cached_bytes -= capacity
            return _stamp_new(_pooled(context, ptr, nbytes, capacity), timeline, timeline.epoch)
    with context.current():
        if not nbytes:
            return Allocation(context, 0, 0, "none", None)
        if not context.attribute(DeviceAttribute.MEMORY_POOLS_SUPPORTED):
            return allocate_unpooled(context, nbytes, "plain")
        with relaxed():
            return _allocate_from_pool(stream, nbytes, capacity)


def _pooled(context: ContextState, ptr: int, nbytes: int, capacity: int) -> Allocation:
    allocation = Allocation(context, ptr, nbytes, "pool", None)
    allocation.capacity = capacity
    return allocation


def _stamp_new(allocation: Allocation, timeline: Timeline, epoch: int) -> Allocation:
    """Record the allocation as a write, since the block's previous user may still be running."""
    allocation.stamp(timeline, allocation.ptr, allocation.ptr + allocation.nbytes, True, epoch)
    allocation.allocated_on, allocation.allocated_epoch = timeline, epoch
    timeline.note_work(epoch)
    return allocation


def _allocate_from_pool(stream: StreamState, nbytes: int, capacity: int) -> Allocation:
    context, timeline = stream.context, stream.timeline
    pool, capturing = context.singleton(new_pool), stream.is_capturing()
    reclaim(context)
    if is_counted(capacity) and not capturing:
        limit_pending(timeline, capacity)
    # On a capturing stream the memory would belong to the graph, and exist only while it runs.
    order_on = pool.stream if capturing else stream.value
    attempt = partial(call_in, context, "cuMemAllocFromPoolAsync", capacity, pool.handle, order_on)
    allocation = _pooled(context, with_retry(context, nbytes, attempt), nbytes, capacity)
    if capturing:
        checked.cuStreamSynchronize(pool.stream)
        return allocation
    _stamp_new(allocation, timeline, timeline.epoch)
    if timeline.eager or not context.tracking:  # Other streams will wait for this alone.
        timeline.fence()
    return allocation


def allocate_unpooled(context: ContextState, nbytes: int, kind: str) -> Allocation:
    """Allocate managed memory, or `cuMemAlloc` memory, which unlike the pool's works with IPC."""
    with context.current():
        if not nbytes:
            return Allocation(context, 0, 0, kind, None)
        watch_library_captures(context)
        reclaim(context)
        size = kind, block_size(context, nbytes)
        block = spare_block(context, size) or _new_device_block(context, nbytes, *size)
        return Allocation(context, block.address, nbytes, kind, block)


def _new_device_block(context: ContextState, nbytes: int, kind: str, capacity: int) -> Block:
    if kind == "managed":
        attempt = partial(call_in, context, "cuMemAllocManaged", capacity, lib.CU_MEM_ATTACH_GLOBAL)
    else:
        attempt = partial(call_in, context, "cuMemAlloc_v2", capacity)
    with relaxed():
        allocate = partial(with_retry, context, nbytes, attempt)
        return new_block(context, (kind, capacity), allocate, lib.cuMemFree_v2)


def reclaim(context: ContextState) -> None:
    """Run the deferred releases that are due, before a new allocation."""
    exports.reclaim(context)
    if backlog:
        collect()
    if context.cached_bytes >= MAX_CACHED_BYTES:
        _empty_caches(context)


def _empty_caches(context: ContextState) -> None:
    for timeline in live_timelines(context):
        if timeline.cache:
            timeline.with_stream(partial(_unless_capturing, timeline, timeline.free_cache))


def _unless_capturing(timeline: Timeline, action: Callable[[], object]) -> bool:
    if is_capturing(timeline.value):
        return False
    action()
    return True


def with_retry(context: ContextState, nbytes: int, attempt: Callable[[], int]) -> int:
    """Call `attempt`, which allocates, and once more after making room if memory has run out."""
    try:
        return attempt()
    except OutOfMemoryError:
        pass
    gc.collect()
    _make_room(context)
    try:
        return attempt()
    except OutOfMemoryError as error:
        _make_room(context)  # A pool keeps what it gathered for a request that failed.
        free, total = memory_info(context)
        raise OutOfMemoryError(
            f"Device {context.ordinal} is out of memory: {nbytes:,} bytes were asked for, and "
            f"{free:,} of its {total:,} are free after a garbage collection. Drop or close arrays "
            "that are no longer needed, empty other libraries' caches (torch.cuda.empty_cache()), "
            "or work in smaller pieces.",
            error.code,
            error.name,
            error.call,
        ) from None


def _make_room(context: ContextState) -> None:
    if not sees_capture(context):
        trim(context)
        return
    collect()
    _empty_caches(context)
    if context.has_singleton(new_pool):
        checked.cuMemPoolTrimTo(context.singleton(new_pool).handle, 0)


def memory_info(context: ContextState) -> tuple[int, int]:
    """The device's free and total bytes."""
    free, total = call_in(context, "cuMemGetInfo_v2")
    return free, total


def trim(context: ContextState) -> None:
    """Wait for the context, and give all the pool's unused memory back to the device."""
    with context.current():
        exports.wait_and_release(context)
        if opened := context.opened():
            opened.drop_spares()
        _empty_caches(context)
        exports.wait_and_release(context)
        _empty_caches(context)
        if context.has_singleton(new_pool):
            checked.cuCtxSynchronize()  # The pool learns of finished frees only from a real wait.
            checked.cuMemPoolTrimTo(context.singleton(new_pool).handle, 0)


def release_allocation(
    context: ContextState,
    ptr: int,
    nbytes: int,
    capacity: int,
    owner: object,
    exported: int,
    allocated_on: Timeline | None,
    uses: _Uses,
) -> None:
    """Free a dead allocation's block, or let go of its `owner`, after its `uses`."""
    if exported and nbytes:
        later = partial(
            release_allocation, context, ptr, nbytes, capacity, owner, 0, allocated_on, uses
        )
        exports.release_later(context, Handle(ptr, None, lambda _: later()), nbytes)
    elif not capacity:
        if owner is not None and _unfinished(uses):
            release(Release(None, partial(_hold_owner, owner, nbytes, uses), ptr, context))
    elif allocated_on is None or not allocated_on.with_stream(
        partial(_cache, allocated_on, ptr, capacity, uses)
    ):
        _Dropped(context, capacity, uses, allocated_on, [ptr]).handle()


def _unfinished(uses: _Uses) -> Epochs:
    latest: Epochs = {}
    for use in uses:
        if use.epoch > max(use.timeline.done, latest.get(use.timeline, 0)):
            latest[use.timeline] = use.epoch
    return latest


def _hold_owner(owner: object, nbytes: int, uses: _Uses, _: int) -> None:
    for timeline, epoch in _unfinished(uses).items():
        if not timeline.has_finished(epoch):
            timeline.hold(owner, epoch, nbytes)


def _cache(allocated_on: Timeline, ptr: int, capacity: int, uses: _Uses) -> bool:
    context = allocated_on.context
    has_room = context.recycles and context.tracking and context.cached_bytes < MAX_CACHED_BYTES
    if not (has_room and follows_all(allocated_on, _unfinished(uses))):
        return False
    context.cached_bytes += capacity
    allocated_on.cache.setdefault(capacity, []).append(ptr)
    return True


class _Dropped(NamedTuple):
    """A dead array's block. `unfreed` has its address, until this or an allocation frees it."""

    context: ContextState
    capacity: int
    uses: _Uses
    allocated_on: Timeline | None
    unfreed: list[int]
    is_noted: bool = False

    def handle(self) -> Handle:
        """A handle whose release frees the block."""
        after_reset = self._free_after_reset if self.context.is_primary else None
        return Handle(0, self.context.key, self._free, self.context, after_reset=after_reset)

    def _free_after_reset(self, _: int) -> None:
        if ptr := claim(self.unfreed):
            lib.cuMemFree_v2(ptr)

    def _free(self, _: int) -> None:
        """Free the block on a stream that already follows all its uses, or else defer the free."""
        context, latest, counts = self.context, _unfinished(self.uses), is_counted(self.capacity)
        for timeline in latest:
            # The pool gives a block that is freed on a busy stream to no other stream.
            is_suitable = timeline is self.allocated_on if counts else timeline.context is context
            if is_suitable and follows_all(timeline, latest):
                free = partial(free_on, timeline.value, self.unfreed)
                attempt = partial(_unless_capturing, timeline, free)
                if attempt() if is_this_threads(timeline) else timeline.with_stream(attempt):
                    return
        running = {each: epoch for each, epoch in latest.items() if not each.has_finished(epoch)}
        if not running:
            free_on(context.singleton(new_pool).stream, self.unfreed)
            return
        timeline, epoch = next(iter(running.items()))
        timeline.hold(self._replace(is_noted=True).handle(), epoch, self.capacity)
        if counts and not self.is_noted:
            note_pending(context, self.capacity, running, self.unfreed)
