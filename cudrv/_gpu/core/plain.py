"""The core's records in plain Python. `records.c` defines the same ones, field for field.

A number starts as 0 and any other field as `None`. The classes that derive from these say what
each field means. Fields that point to a higher layer are typed `Any`.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

MAX_RANGES = 16  # The reads, and the writes, that one allocation remembers for one timeline.
_lock = threading.RLock()
_shared: dict[str, Any] = {}
# The collector finalizes a garbage cycle in any order. What is reachable from here is never
# garbage, so it outlives the allocation that has the key.
_anchors: dict[int, object] = {}
_keys = itertools.count()


def share(name: str, value: object) -> None:
    """Register a function or a table from a higher layer."""
    _shared[name] = value


class ContextRecord:
    """A driver context."""

    value: int = 0
    id: int = 0
    ordinal: int = 0
    is_primary: int = 0
    may_stay_current: int = 0
    tracking: int = 0
    has_many_streams: int = 0
    has_printf: int = 0
    syncs: int = 0
    recycles: int = 0
    stages_pageable: int = 0
    cached_bytes: int = 0
    callbacks_queued: int = 0
    callbacks_done: int = 0
    waits: int = 0
    handle: Any = None
    streams: dict[int, Any]
    spare_events: list[int]
    spare_timing_events: list[int]
    spare_buffers: list[int]
    busy_timelines: set[Any]


class Capture:
    """A capture in progress."""

    is_forked: int = 0
    depth: int = 0
    thread: int = 0
    is_watched: int = 0
    launches: list[Any]


class Timeline:
    """The progress of one stream's work."""

    value: int = 0
    epoch: int = 0
    stamped: int = 0
    done: int = 0
    eager: int = 0
    is_passed: int = 0
    may_be_captured: int = 0
    callback_epoch: int = 0
    held_weight: int = 0
    native_stream_users: int = 0
    stream_id: int = 0
    serial: int
    context: Any = None
    handle: Any = None
    capture: Any = None
    fences: list[tuple[int, int]]
    spare_events: list[int]
    seen: dict[int, int]
    awaited: dict[int, tuple[int, int]]
    holds: dict[int, dict[int, object]]
    cache: dict[int, list[int]]
    reference: Any

    def close_epoch(self) -> int:
        """Start a new epoch, and return the one that this ends."""
        with _lock:
            self.epoch += 1
            return self.epoch - 1


class StreamRecord:
    """A stream that may be used."""

    value: int = 0
    context: Any = None
    timeline: Any = None
    handle: Any = None
    per_thread: Any = None
    green: Any = None


class EventRecord:
    """A driver event."""

    value: int = 0
    flags: int = 0
    recorded: int = 0
    captured: int = 0
    stream: int = 0
    epoch: int = 0
    serial: int | None = None
    context: Any = None


class Use(NamedTuple):
    """One timeline's work on a range of addresses. A `merged` one stands for several ranges."""

    timeline: Any
    start: int
    stop: int
    epoch: int
    writes: int
    merged: int


class Allocation:
    """A block of memory, and the unfinished work that uses it.

    `capacity` is its size in the pool, and 0 for any other memory, which lasts as long as `owner`.
    `allocated_on` allocated it in the epoch `allocated_epoch`. Page-locked memory is at `ptr` on
    the host and at `device_ptr` on a device. Another library or its graph may be using memory that
    is `exported`. Wrappers of raw addresses may overlap, so they also note their uses on an
    `alias`, which stands for all of that memory. The `lender` of one describes its owner, if that
    is a tensor or read-only.
    """

    is_armed: ClassVar[bool] = True  # On the class, because globals may be gone at shutdown.
    capacity: int = 0
    device_ptr: int = 0
    allocated_epoch: int = 0
    exported: int = 0
    prune_at: int = 64
    pitch: int = 0  # From `alloc_pitched`, which pads each `row_bytes` to this.
    row_bytes: int = 0
    allocated_on: Any = None
    alias: Allocation | None = None
    lender: Any = None
    serial = -1  # It is greater for one that is made later.

    def __init__(self, context: Any, ptr: int, nbytes: int, kind: str, owner: Any) -> None:
        self.context = context
        self.ptr = ptr
        self.nbytes = nbytes
        self.kind: str | None = kind  # None once it is finalized.
        self.uses: list[Use] = []
        self.allocated_on = None
        self.owner = owner  # Last, so that it is released after the timelines, as in C.
        self.serial = next(_keys)
        _anchors[self.serial] = context, owner, self.uses

    def __del__(self) -> None:
        if self.is_armed and self.serial in _anchors:
            self.kind = None
            if self.context is not None:
                release: Callable[..., None] = _shared["release_allocation"]
                memory = self.ptr, self.nbytes, self.capacity, self.owner, self.exported
                release(self.context, *memory, self.allocated_on, self.uses)
            del _anchors[self.serial]

    def stamp(self, timeline: Timeline, start: int, stop: int, writes: int, epoch: int) -> None:
        """Note a read or a write that is part of `timeline`'s `epoch`."""
        for other, first, last, latest, wrote, _ in self.uses:
            is_current = latest >= epoch and other is timeline
            if is_current and first <= start and stop <= last and wrote >= writes:
                return
        self._update(tuple.__new__(Use, (timeline, start, stop, epoch, writes, False)))

    def forget_finished(self) -> None:
        """Drop the uses that are known to have finished."""
        self._update(None)

    def _update(self, new: Use | None) -> None:
        with _lock:
            while True:  # A signal handler may stamp it meanwhile.
                before = self.uses[:]
                kept = [
                    use
                    for use in before
                    if use.epoch > use.timeline.done and not (new and _stands_for(new, use))
                ]
                after = kept if new is None else _with_use(kept, new) if kept else [new]
                if self.uses == before:
                    self.uses[:] = after
                    return


def _stands_for(new: Use, old: Use) -> bool:
    """Whether `new` makes `old` redundant: whatever must wait for `old` will wait for `new`."""
    if old.start < new.start or new.stop < old.stop or new.writes < old.writes:
        return False
    if old.timeline is new.timeline:
        return old.epoch <= new.epoch
    return bool(new.writes) and new.timeline.seen.get(old.timeline.serial, 0) >= old.epoch


def _merge(first: Use, second: Use) -> Use:
    start, stop = min(first.start, second.start), max(first.stop, second.stop)
    return Use(first.timeline, start, stop, max(first.epoch, second.epoch), first.writes, True)


def _with_use(uses: list[Use], new: Use) -> list[Use]:
    alike = [
        i for i, use in enumerate(uses) if use.timeline is new.timeline and use.writes == new.writes
    ]
    for index in alike:
        old = uses[index]
        if old.epoch == new.epoch and old.start <= new.stop and new.start <= old.stop:
            uses[index] = _merge(old, new)
            return uses
    if len(alike) >= MAX_RANGES:  # The oldest stays apart, since it often covers everything.
        uses[alike[1]] = _merge(uses[alike[1]], uses.pop(alike[2]))
    return [*uses, new]


class Borrowed:
    """Something that work uses and cudrv does not own. It stays alive as long as `owner` does.

    Another library's device array has an `ordinal`, and its data is ready in the order of
    `stream`; each is -1 otherwise. If `is_current`, that is the library's current stream, on which
    the library also orders any reuse of the memory. A tensor that the work is certain to write
    `is_changed`.
    """

    __slots__ = ("is_changed", "is_current", "ordinal", "owner", "source", "stream")

    def __init__(
        self, source: object, owner: object, ordinal: int, stream: int, is_current: int
    ) -> None:
        self.source = source
        self.owner = owner
        self.ordinal = ordinal
        self.stream = stream
        self.is_current = is_current
        self.is_changed = False


class View:
    """An array in one of our allocations."""

    __slots__ = ("_allocation", "_element", "_element_bit", "_nbytes", "_ptr", "_shape", "_strides")
    _allocation: Allocation | None
    _ptr: int
    _nbytes: int
    _element_bit: int
    _element: Any
    _shape: tuple[int, ...]
    _strides: tuple[int, ...] | None


class Packed:
    """An argument whose bytes are fixed, with the memory that they refer to."""

    __slots__ = ("_bytes", "_operands")
    _bytes: bytes
    _operands: tuple[Any, ...]


class Config:
    """The shape and the attributes of a launch."""

    __slots__ = (
        "_attributes",
        "_shape",
        "access_policy_window",
        "block_dim",
        "cluster_dim",
        "cooperative",
        "grid_dim",
        "priority",
        "programmatic_dependent",
        "shared_mem_bytes",
    )
    _shape: bytes
    _attributes: bytes


class Kernel:
    """A kernel of a loaded module."""

    value: int = 0
    shared_allowed: int = 0
    module: Any = None
    launched: Any
    prepared: set[bytes]


class Signature:
    """A kernel with one view of its parameters."""

    is_native: int = 0
    hidden: int = 0
    syncs_grid: int = 0
    may_start_early: int = 0
    context: Any = None
    kernel: Any = None
    default_stream: Any = None
    table: bytes | None = None
    program: bytearray | None = None
    details: tuple[tuple[Any, ...], ...]
    variables: tuple[Any, ...]


class Builder:
    """A kernel's arguments so far."""

    _signature: Any = None
    _stream: Any = None
    _values: list[object]


class Node:
    """A captured launch."""

    value: int = 0
    is_unwritten: int = 0
    green_context: int = 0
    signature: Any = None
    config: Any = None
    timeline: Any = None
    data: list[bytes]
    operands: list[tuple[Any, ...]]


class Executable:
    """A graph that can be launched."""

    value: int = 0
    is_native: int = 0
    stream: Any = None
    handle: Any = None
    lock: Any = None
    launched: Any
    nodes: list[Any]
    operands: dict[Any, Any]
    borrowed: dict[Any, Any]
    unchecked: set[Any]
    moved: set[Any]
    branches: Any = None


class Wrapper:
    """A public object that wraps a state object, which other objects may share."""

    __slots__ = ("_index", "_state")
    _state: Any
    _index: int
