"""Blocks that come straight from the driver: pinned, managed and shareable memory.

Allocating or freeing one takes as long as many launches, so small ones are kept for reuse.

PyTorch and CuPy can copy from a NumPy array over such a block on any stream, and they do not keep
it alive. Beside them a dropped block therefore counts as lent, and is reused only after a fence on
the whole context. Freeing one is always safe, since the driver then waits for the context.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from cudrv._gpu.runtime.context_state import ContextState, Opened
from cudrv._gpu.runtime.context_wait import can_fence_context, hold_past_context
from cudrv._gpu.runtime.handles import Finalised, Handle
from cudrv._gpu.runtime.idle_releases import IdleReleases, released_when_idle, take_over
from cudrv._gpu.runtime.libraries import has_libraries

_LARGEST_SPARE = 1 << 20
_MAX_SPARE_BYTES = 16 << 20
_LENT_PER_FENCE, _BYTES_PER_FENCE = 128, _MAX_SPARE_BYTES // 4
_ON_HOST = "pinned", "managed"

Size = tuple[str, int]
"""A block's kind and its bytes."""


class Block(Finalised):
    """The owner of one allocation's memory. It dies once the allocation's work has finished."""

    __slots__ = ("_is_withheld", "_parts", "address")

    def __init__(self, context: ContextState, size: Size, handle: Handle) -> None:
        self.address = handle.value or 0
        self._is_withheld = False
        self._parts = context, size, handle

    def withhold(self) -> None:
        """Never reuse the memory, because another process may still have it open."""
        self._is_withheld = True
        self._parts[0].singleton(IdleReleases).withheld.add(self.address)

    def __del__(self) -> None:
        # An interrupt may have cut `__init__` short.
        if self.is_armed and (parts := getattr(self, "_parts", None)):
            context, size, handle = parts
            opened, nbytes = context.opened(), size[1]
            is_wanted = context.recycles and nbytes <= _LARGEST_SPARE and not self._is_withheld
            if opened and is_wanted and opened.spare_bytes + nbytes <= _MAX_SPARE_BYTES:
                opened.spare_bytes += nbytes
                if size[0] in _ON_HOST and has_libraries():
                    opened.lent_blocks.append((size, handle))
                else:
                    opened.spare_blocks[size].append(handle)


class _Fence(Finalised):
    """Calls `action` as it dies, and tells it whether the context's earlier work has finished."""

    has_passed = False

    def __init__(self, action: Callable[[bool], None]) -> None:
        self._action = action

    def __del__(self) -> None:
        if self.is_armed and hasattr(self, "_action"):  # An interrupt may cut `__init__` short.
            self._action(self.has_passed)


def _after_fence(context: ContextState, action: Callable[[bool], None]) -> None:
    fence = _Fence(action)
    fence.has_passed = can_fence_context() and hold_past_context(context, fence, 0)


def _take_back(context: ContextState, opened: Opened) -> None:
    with context.lock:  # Two threads must not take the same blocks.
        blocks, opened.lent_blocks = opened.lent_blocks, []
        opened.spare_bytes -= sum(size[1] for size, _ in blocks)
    _after_fence(context, partial(_make_spare, context, blocks))


def _make_spare(context: ContextState, blocks: list[tuple[Size, Handle]], is_safe: bool) -> None:
    """The blocks that are not kept are freed."""
    if is_safe and (opened := context.opened()):
        for size, handle in blocks:
            if opened.spare_bytes + size[1] <= _MAX_SPARE_BYTES:
                opened.spare_bytes += size[1]
                opened.spare_blocks[size].append(handle)


def _fence_unfreed(context: ContextState, size: Size) -> Hashable:
    """Return the kind that the deferred frees of this size have once a fence has passed them."""
    releases, fenced = context.singleton(IdleReleases), (*size, "fenced")
    if can_fence_context() and (serials := releases.set_aside(size)):
        _after_fence(context, lambda is_safe: releases.offer(fenced if is_safe else size, serials))
    return fenced


def spare_block(context: ContextState, size: Size) -> Block | None:
    """A block that was kept, if there is one."""
    opened = context.opened()
    if opened is None:
        return None
    if (lent := len(opened.lent_blocks)) >= _LENT_PER_FENCE or lent * size[1] > _BYTES_PER_FENCE:
        _take_back(context, opened)
    if not (handles := opened.spare_blocks.get(size)):
        return None
    try:
        handle = handles.pop()
    except IndexError:  # Another thread took the last.
        return None
    opened.spare_bytes -= size[1]
    return Block(context, size, handle)


def new_block(
    context: ContextState, size: Size, allocate: Callable[[], int], free: Callable[[int], object]
) -> Block:
    """A block whose free is still deferred, or else a new one."""
    is_lent = size[0] in _ON_HOST and has_libraries()
    address = take_over(context, _fence_unfreed(context, size) if is_lent else size) or allocate()
    return Block(context, size, released_when_idle(context, address, free, size, size[1]))
