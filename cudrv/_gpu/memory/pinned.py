"""Page-locked (pinned) host memory: allocating it, and registering an existing array."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cudrv._gpu.memory.blocks import Block, Size, new_block, spare_block
from cudrv._gpu.memory.elements import HostArray, Shape, checked_shape, element_of
from cudrv._gpu.memory.host_regions import (
    add_region,
    address_info,
    closed,
    find_region,
    host_address,
    registered,
)
from cudrv._gpu.memory.pool import block_size
from cudrv._gpu.runtime.calls import call_relaxed_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.handles import collect
from cudrv._gpu.runtime.idle_releases import IdleReleases, released_when_idle, take_over
from cudrv._gpu.runtime.ordering import Allocation
from cudrv._gpu.runtime.resource import Resource, uninitialised
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.uncaptured import watch_library_captures
from cudrv.driver import checked, ffi, lib
from cudrv.errors import DriverError, OutOfMemoryError

_BYTES = ffi.typeof("char *")


def free_host(address: int) -> object:
    """Free what `allocate_host` gave."""
    return lib.cuMemFreeHost(ffi.cast("void *", address))


def allocate_host(context: ContextState, nbytes: int) -> int:
    """The address of new page-locked memory."""
    flags = lib.CU_MEMHOSTALLOC_PORTABLE | lib.CU_MEMHOSTALLOC_DEVICEMAP
    try:
        return int(call_relaxed_in(context, "cuMemHostAlloc", nbytes, flags))
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"The host could not pin {nbytes:,} bytes. Pinned memory cannot be swapped out, so it "
            "must fit in free RAM: drop other pinned arrays, or ask for less.",
            error.code,
            error.name,
            error.call,
        ) from None


def _region(
    context: ContextState, address: int, device_ptr: int, nbytes: int, owner: object
) -> Allocation:
    watch_library_captures(context)
    return add_region(Allocation(context, address, nbytes, "pinned", owner), device_ptr)


def _new_pinned_block(context: ContextState, size: Size) -> Block:
    collect()  # Finished copies may be all that holds some blocks.
    allocate = partial(allocate_host, context, size[1])
    return spare_block(context, size) or new_block(context, size, allocate, free_host)


def pinned_array(context: ContextState, shape: Shape, dtype: DTypeLike) -> HostArray:
    """An uninitialized NumPy array in page-locked memory."""
    element = element_of(dtype)
    extents, nbytes = checked_shape(shape, element)
    with context.current():
        if not nbytes:
            return np.empty(extents, element.numpy_dtype())
        size = "pinned", block_size(context, nbytes)
        block = spare_block(context, size) or _new_pinned_block(context, size)
    # With unified addressing, the driver's own pinned memory has the same address on a device.
    region = _region(context, block.address, block.address, nbytes, block)
    # The array and its views keep the pointer alive, and its destructor keeps the region.
    pointer = ffi.gc(ffi.cast(_BYTES, block.address), lambda _: region)
    return np.ndarray(extents, element.numpy_dtype(), ffi.buffer(pointer, nbytes))


class _Registration(NamedTuple):
    region: Allocation

    @property
    def handle_value(self) -> int | None:
        return None if self.region.kind is None else self.region.ptr


class PinnedRegion(Resource[_Registration]):
    """Keeps an existing NumPy array pinned, until it is closed or dropped. See `Context.pin`."""

    _made_by = "ctx.pin(array)"
    __slots__ = ()

    def _describe(self, state: _Registration) -> str:
        return f"{state.region.nbytes:,} bytes at {state.region.ptr:#x}"


def _unregister(start: int) -> None:
    lib.cuMemHostUnregister(ffi.cast("void *", start))
    registered.pop(start, None)
    closed.discard(start)


def _register(context: ContextState, start: int, array: HostArray) -> None:
    flags = lib.CU_MEMHOSTREGISTER_PORTABLE | lib.CU_MEMHOSTREGISTER_DEVICEMAP
    ends = start, start + array.nbytes - 1
    if any(address_info(context, end) and not find_region(end) for end in ends):
        context.singleton(IdleReleases).collect(may_wait=True)  # It may be waiting to be unpinned.
    is_new = start not in registered
    registered.setdefault(start, array)
    try:
        checked.cuMemHostRegister_v2(ffi.cast("void *", start), array.nbytes, flags)
    except DriverError:
        if is_new:
            del registered[start]
        if not any(address_info(context, end) for end in ends):
            raise
        raise ValueError(
            "This array, or part of it, is pinned already. Use it as it is, or close its "
            "PinnedRegion and synchronize the streams that copy it."
        ) from None


def pin(context: ContextState, array: HostArray) -> PinnedRegion:
    """Pin an existing array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"Only a NumPy array can be pinned, not {type(array).__name__}.")
    if array.dtype.hasobject or not (array.flags.c_contiguous and array.flags.writeable):
        raise ValueError(
            "Only a writable, C-contiguous array of plain data can be pinned. "
            "Pin a copy of it, or use Context.alloc_pinned."
        )
    if not array.nbytes:
        raise ValueError("An empty array has no memory to pin.")
    start, nbytes = host_address(array), array.nbytes
    with context.current(), relaxed():
        collect()
        if not take_over(context, kind := ("registered", start, nbytes)):
            _register(context, start, array)
        owner = released_when_idle(context, start, _unregister, kind, nbytes, array)
        info = address_info(context, start)
        region = _region(context, start, info.device_pointer if info else start, nbytes, owner)
    return uninitialised(PinnedRegion)._adopt(_Registration(region))
