"""Host addresses that the GPU can reach: page-locked and managed memory, ours or anyone's."""

from __future__ import annotations

import bisect
import operator
import sys
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cudrv._gpu.memory.elements import HostArray, span
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.ordering import Allocation, Borrowed, Operand, held
from cudrv._gpu.runtime.stream_state import default_stream
from cudrv.driver import checked, ffi, lib

_Region = tuple[int, int, weakref.ref[Allocation]]
regions: list[_Region] = []
"""The pinned and managed regions that cudrv knows, sorted by their start address."""
registered: dict[int, HostArray] = {}
"""The registered arrays, by address. If an interrupt loses a release, the array leaks, which is
safer than NumPy reusing memory that is still registered."""
closed: set[int] = set()
"""The addresses in `registered` that have no region any more, and are about to be unpinned."""
_Result = TypeVar("_Result")
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
_start = operator.itemgetter(0)
_ASKED = ffi.new(
    "int[]",
    [
        lib.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        lib.CU_POINTER_ATTRIBUTE_CONTEXT,
        lib.CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        lib.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        lib.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    ],
)


class AddressInfo(NamedTuple):
    """What the driver knows of an address. `context` is 0 for a pool's memory."""

    context: int
    on_device: bool
    device_pointer: int
    ordinal: int
    range_start: int


class Mapped(NamedTuple):
    """Host memory at `device_ptr` on the GPU. `to_the_end` says whether all of it stays mapped."""

    memory: Allocation | Borrowed
    device_ptr: int
    to_the_end: bool

    def operands(self, context: ContextState, start: int, stop: int, writes: int) -> list[Operand]:
        """The operands for work on these host addresses."""
        operands: list[Operand] = [(self.memory, start, stop, writes)]
        if isinstance(self.memory, Borrowed):
            operands.append((default_stream(context).others_pinned, start, stop, writes))
        return operands


def host_address(array: HostArray) -> int:
    """The address of an array's first element."""
    if array.flags.c_contiguous:
        return int(ffi.cast("uintptr_t", ffi.from_buffer(array)))
    return int(array.ctypes.data)


def address_info(context: ContextState, address: int) -> AddressInfo | None:
    """What the driver knows of an address: `None` for pageable memory."""
    answers = ffi.new("uint64_t[5]")  # CUDA's hosts are little-endian, so narrower ones fit.
    places = [answers, answers + 1, answers + 2, answers + 3, answers + 4]
    with context.current():
        checked.cuPointerGetAttributes(len(_ASKED), _ASKED, places, address)
    memory_type, owner, *rest = answers
    if not memory_type:
        return None
    return AddressInfo(owner, memory_type != lib.CU_MEMORYTYPE_HOST, *rest)


def add_region(allocation: Allocation, device_ptr: int) -> Allocation:
    """Register `allocation`, so that any NumPy array in its memory is recognized as part of it."""
    allocation.device_ptr = device_ptr
    start, stop = allocation.ptr, allocation.ptr + allocation.nbytes
    # Module globals may be gone when the allocation dies at shutdown.
    listed, find, has_gil = regions, bisect.bisect_left, _HAS_GIL
    is_registered, close = registered.__contains__, closed.add

    def forget(dead: weakref.ref[Allocation]) -> None:
        if is_registered(start):
            close(start)
        try:
            index = find(listed, (start,))
            if has_gil and listed[index][2] is dead:  # Nothing else can run before the next line.
                del listed[index]
                return
        except IndexError:  # Another thread has shortened the list.
            pass
        listed.remove((start, stop, dead))

    closed.discard(start)
    _search(bisect.insort, (start, stop, weakref.ref(allocation, forget)))
    return allocation


def _search(search: Callable[..., _Result], wanted: object) -> _Result:
    while True:
        try:
            return search(regions, wanted, key=_start)
        except IndexError:  # Without the GIL, another thread may shorten the list meanwhile.
            continue


def _regions_near(address: int) -> list[_Region]:
    index = _search(bisect.bisect, address)
    # The neighbors are included, since another thread may add or remove a region meanwhile.
    return regions[max(index - 2, 0) : index + 1]


def find_region(address: int) -> Allocation | None:
    """The region of ours that has `address`."""
    for start, stop, reference in _regions_near(address):
        if start <= address < stop and (region := reference()) and region.kind is not None:
            return region
    return None


def overlaps_region(array: HostArray, address: int) -> bool:
    """Whether a region of ours has any of the addresses that `array`, at `address`, spans."""
    first, end = span(address, array.shape, array.strides, array.itemsize)
    return any(start < end and first < stop for start, stop, _ in _regions_near(end - 1))


def locate(context: ContextState, address: int, nbytes: int, owner: object) -> Mapped | None:
    """The device mapping of `owner`'s host memory, or `None` if its first byte is pageable."""
    if region := find_region(address):
        offset = address - region.ptr
        return Mapped(region, region.device_ptr + offset, offset + nbytes <= region.nbytes)
    first = address_info(context, address)
    if first is None:
        return None
    last = address_info(context, address + nbytes - 1)
    # An array whose `PinnedRegion` is closed is unpinned as soon as the context is idle.
    is_closed = any(
        (array := registered.get(start)) is not None and 0 <= address - start < array.nbytes
        for start in [*closed]
    )
    return Mapped(held(owner)[0], first.device_pointer, last is not None and not is_closed)


def host_use(context: ContextState, array: HostArray) -> list[Operand]:
    """The operands for a use of `array` by the host. Pageable memory has none."""
    start, stop = span(array.ctypes.data, array.shape, array.strides, array.itemsize)
    mapped = locate(context, start, stop - start, array) if array.nbytes else None
    return mapped.operands(context, start, stop, array.flags.writeable) if mapped else []
