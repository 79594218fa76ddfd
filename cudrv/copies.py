"""Copies between the host and devices, and the checks on their operands."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cudrv.array import DeviceArray
from cudrv.driver.calls import cu
from cudrv.driver.context_state import ContextState, primary_context
from cudrv.driver.stream_state import StreamState
from cudrv.enums import DeviceAttribute
from cudrv.interop.foreign import is_foreign, read_foreign
from cudrv.memory.elements import Element, HostArray, array_at, element_of, is_native
from cudrv.memory.ordering import Access
from cudrv.memory.pinned import host_address, is_pageable, is_partly_pinned, keeps_pinned
from cudrv.memory.staging import SMALLEST_STAGED, staged_copy
from cudrv.memory.work import Operands, Work


class OnDevice(NamedTuple):
    """The device side of a copy: our array or another library's."""

    ptr: int
    nbytes: int
    shape: tuple[int, ...]
    element: Element
    context: ContextState


class OnHost(NamedTuple):
    """The host side of a copy. Bytes and other plain buffers are not `typed`: they fit any type."""

    array: HostArray
    element: Element
    typed: bool


def on_device(
    value: object, stream: StreamState, operands: Operands, writes: bool, anywhere: bool = False
) -> OnDevice:
    """Check a device operand and add it to `operands`."""
    context, role = stream.context, "destination" if writes else "source"
    if isinstance(value, DeviceArray):
        allocation = value._live()
        operands.accesses.append(Access(value, allocation, writes))
        found = OnDevice(
            value._ptr, value._nbytes, value._shape, value._element, allocation.context
        )
    else:
        array = read_foreign(value, context, stream) if is_foreign(value) else None
        if array is None or array.ordinal is None:
            raise TypeError(
                f"The {role} must be an array on the device, not a host {type(value).__name__}. "
                "The source comes first: memcpy_htod(host, device), memcpy_dtoh(device, host)."
            )
        if not array.is_contiguous:
            raise ValueError(
                f"The {role} is not C-contiguous: shape {array.shape}, byte strides "
                f"{array.strides}. Make it so in its own library, as with contiguous()."
            )
        if writes and array.read_only:
            raise ValueError("The destination is read-only.")
        operands.foreign.append(array)
        home = context if array.ordinal == context.ordinal else primary_context(array.ordinal)
        found = OnDevice(array.ptr, array.nbytes, array.shape, array.element, home)
    if found.context is not context and not anywhere:
        raise ValueError(
            f"The {role} is on device {found.context.ordinal}, in another context than this "
            f"stream's on device {context.ordinal}. Use a stream of the array's own Context."
        )
    return found


def on_host(value: Any, stream: StreamState, writes: bool) -> OnHost:
    """Check a host operand. It may still be strided or byte-swapped."""
    role, typed, element = "destination" if writes else "source", True, None
    if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not writes):
        array = np.asarray(value)
    elif is_foreign(value):
        is_ours = isinstance(value, DeviceArray)
        foreign = None if is_ours else read_foreign(value, stream.context, stream)
        if foreign is None or foreign.ordinal is not None:
            raise TypeError(
                f"The {role} must be on the host, but this {type(value).__name__} is on a device. "
                "The source comes first; between devices, use memcpy_dtod or clone_dtod."
            )
        element = foreign.element
        dtype = element.dtype if element.dtype is not None else np.dtype(f"V{element.size}")
        array = array_at(
            foreign.ptr, foreign.shape, dtype, foreign, foreign.strides, foreign.read_only
        )
    else:
        try:
            view = memoryview(value)
        except TypeError:
            raise TypeError(
                f"The {role} must be a NumPy array or a buffer, not {type(value).__name__}. "
                'cudrv does not guess an element type: use np.array(data, "float32") or the like.'
            ) from None
        array, typed = np.asarray(view), view.format.lstrip("@=<>") not in ("B", "c")
    if writes and not array.flags.writeable:
        raise ValueError("The destination is read-only. Copy to a writable array.")
    if element is None:
        dtype = array.dtype
        element = element_of(dtype if is_native(dtype) else dtype.newbyteorder("="))
    return OnHost(array, element, typed)


def _check_match(source: OnDevice | OnHost, destination: OnDevice | OnHost) -> None:
    sides = source, destination
    typed = all(not isinstance(side, OnHost) or side.typed for side in sides)
    if typed and not source.element.matches(destination.element):
        raise TypeError(
            f"The source is {source.element.name} and the destination {destination.element.name}. "
            "A copy does not convert: use astype to convert, or view to reinterpret."
        )
    shapes = [side.array.shape if isinstance(side, OnHost) else side.shape for side in sides]
    sizes = [
        math.prod(shape) * side.element.size for shape, side in zip(shapes, sides, strict=True)
    ]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The source has shape {shapes[0]}, {sizes[0]:,} bytes, and the destination "
            f"{shapes[1]}, {sizes[1]:,} bytes. Slice the larger one."
        )


def transfer(
    stream: StreamState,
    host: OnHost,
    device: OnDevice,
    operands: Operands,
    *,
    upload: bool,
    blocking: bool,
) -> None:
    """Copy between the host and the device, in the direction that `upload` gives."""
    array = host.array
    if host.element is not device.element or array.nbytes != device.nbytes:
        _check_match(*((host, device) if upload else (device, host)))
    dense = array
    if not (array.flags.c_contiguous and is_native(array.dtype)) or is_partly_pinned(array):
        if not blocking:
            raise ValueError(
                "blocking=False needs pinned memory from end to end, C-contiguous and in native "
                "byte order, since any other goes through a temporary. Use blocking=True."
            )
        native = array.dtype.newbyteorder("=")
        dense = array.astype(native, order="C") if upload else np.empty(array.shape, native)
    if device.nbytes:
        _transfer_dense(stream, dense, device.ptr, operands, upload, blocking)
    if dense is not array and not upload:
        array[...] = dense


def _transfer_dense(
    stream: StreamState,
    array: HostArray,
    ptr: int,
    operands: Operands,
    upload: bool,
    blocking: bool,
) -> None:
    address, nbytes, context = host_address(array), array.nbytes, stream.context
    with Work(stream, operands) as work:
        pageable = is_pageable(address)
        if not blocking and pageable:
            raise ValueError(
                "blocking=False needs pinned host memory, and this array is ordinary memory. "
                "Get one from Context.alloc_pinned, or pin this one with Context.pin."
            )
        if blocking and work.capturing:
            raise ValueError(
                "A blocking copy cannot be captured: nothing runs until the graph is launched. "
                "Copy before or after the capture, or pass blocking=False with pinned memory."
            )
        if pageable and nbytes >= SMALLEST_STAGED:
            stream.synchronize()
            if staged_copy(context, address, ptr, nbytes, upload):
                work.finished = True
                return
        if not pageable:
            operands.holds.append(keeps_pinned(array, address))
        if upload:
            cu.cuMemcpyHtoDAsync_v2(ptr, address, nbytes, stream.value)
        else:
            cu.cuMemcpyDtoHAsync_v2(address, ptr, nbytes, stream.value)
        if not blocking:
            return
        # The driver has finished with ordinary memory when it returns, unless the GPU can reach
        # that memory directly. A kernel's use of a global is not tracked, so that must arrive now.
        staged = pageable and not context.attribute(_REACHES_HOST_MEMORY)
        if staged and upload and not any(a.allocation.kind == "global" for a in operands.accesses):
            return
        if upload or not staged:
            stream.synchronize()
        work.finished = True


_REACHES_HOST_MEMORY = DeviceAttribute.PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES


def copy_on_devices(
    stream: StreamState, source: OnDevice, destination: OnDevice, operands: Operands
) -> None:
    """Queue a copy within a device or between two."""
    _check_match(source, destination)
    nbytes, contexts = source.nbytes, (source.context, destination.context)
    if stream.context not in contexts:
        raise ValueError(
            f"Neither array is in this stream's context, on device {stream.context.ordinal}. "
            "Use a stream of the source's or of the destination's Context."
        )
    if not nbytes:
        return
    if abs(source.ptr - destination.ptr) < nbytes:
        raise ValueError("The source and the destination overlap. Copy through clone_dtod.")
    with Work(stream, operands):
        if source.context is destination.context:
            cu.cuMemcpyDtoDAsync_v2(destination.ptr, source.ptr, nbytes, stream.value)
        else:
            to_context, from_context = destination.context.place.handle, source.context.place.handle
            cu.cuMemcpyPeerAsync(
                destination.ptr, to_context, source.ptr, from_context, nbytes, stream.value
            )
