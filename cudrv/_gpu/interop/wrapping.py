"""Raw addresses that are wrapped as arrays: what they are ordered with, and whose rules hold."""

from __future__ import annotations

import contextlib
import weakref

import numpy as np

from cudrv._gpu.interop.arrays import UNREADABLE, is_foreign, read_array
from cudrv._gpu.interop.tensors import is_tensor
from cudrv._gpu.memory.host_regions import AddressInfo, address_info, find_region
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.libraries import library_streams
from cudrv._gpu.runtime.ordering import Allocation, Borrowed, overlaps, stamp
from cudrv._gpu.runtime.stream_state import default_stream, existing_stream

_aliases: weakref.WeakValueDictionary[tuple[int, int], Allocation] = weakref.WeakValueDictionary()
"""The uses of wrapped device memory, by context and by the start of the driver's allocation."""


def wrapped(context: ContextState, ptr: int, nbytes: int, owner: object) -> Allocation:
    """An allocation for someone else's memory, if the driver knows both of its ends."""
    if not nbytes:
        return Allocation(context, ptr, 0, "wrapped", owner)
    info = _reachable(context, ptr, nbytes, "first")
    _reachable(context, ptr, nbytes, "last")
    alias = find_region(ptr)
    if alias is None and not info.on_device:
        alias = default_stream(context).others_pinned
    elif alias is None:
        with context.lock:
            unused = Allocation(context, 0, 0, "none", None)
            alias = _aliases.setdefault((context.id, info.range_start), unused)
    kept = [owner, alias]  # These last until the wrapper's work has finished.
    wrapper = Allocation(context, ptr, nbytes, "wrapped", kept)
    wrapper.alias, wrapper.device_ptr = alias, 0 if info.on_device else ptr
    if isinstance(owner, np.ndarray) or is_foreign(owner):
        wrapper.exported = not isinstance(owner, np.ndarray)
        with contextlib.suppress(*UNREADABLE):  # An owner need only keep the memory alive.
            _follow_owner(wrapper, owner)
    return wrapper


def _reachable(context: ContextState, ptr: int, nbytes: int, end: str) -> AddressInfo:
    info = address_info(context, ptr if end == "first" else ptr + nbytes - 1)
    if info is None:
        raise ValueError(
            f"The {end} of the {nbytes:,} bytes at {ptr:#x} is not in memory that the GPU can "
            "reach. Check the address, the shape and the dtype, and map the memory first."
        )
    if info.on_device and info.ordinal != context.ordinal:
        raise ValueError(
            f"The memory at {ptr:#x} is on device {info.ordinal}, not {context.ordinal}. Wrap "
            f"it with cudrv.Context({info.ordinal})."
        )
    return info


def _follow_owner(wrapper: Allocation, owner: object) -> None:
    """Wait for the data of an array that has this memory, and take on its rules for writes."""
    context, ends = wrapper.context, (wrapper.ptr, wrapper.ptr + wrapper.nbytes)
    array = read_array(owner, context, None)
    memory, start, stop, _ = array.operand(False)
    if not (isinstance(memory, Borrowed) and overlaps(start, stop, *ends)):
        return
    if array.is_read_only or is_tensor(owner):
        wrapper.lender = array
        wrapper.owner.append(array)  # Its capsule keeps JAX from donating the buffer.
    if array.is_read_only and not memory.is_current:
        wrapper.exported = False  # An export is let go only in a later batch.
    # An export already follows the current streams of PyTorch and CuPy.
    if memory.stream >= 0 and not (wrapper.exported and memory.stream in library_streams(context)):
        with context.current():
            stamp(existing_stream(context, memory.stream), [(wrapper, *ends, True)], [], True)
