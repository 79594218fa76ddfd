"""Each kind of copy, from checked operands to the driver's call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial

import numpy as np

from cudrv._gpu.core import accelerated, core
from cudrv._gpu.interop.array_view import ArrayView, lender_changes
from cudrv._gpu.interop.arrays import read_own
from cudrv._gpu.memory.boxes import box_copy
from cudrv._gpu.memory.elements import HostArray, array_at, is_native, span
from cudrv._gpu.memory.host_regions import host_address, locate, overlaps_region
from cudrv._gpu.memory.pinned import allocate_host, free_host
from cudrv._gpu.memory.sides import OnHost, check_match, is_linear, texture_geometry
from cudrv._gpu.memory.staging import SMALLEST_STAGED, staged_copy
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.host_functions import after_wait, failures
from cudrv._gpu.runtime.libraries import increment_versions
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Allocation, Operand, held, would_be_captured
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.timeline import has_host_functions
from cudrv._gpu.runtime.work import run
from cudrv.driver import checked, ffi
from cudrv.errors import OutOfMemoryError

# The C core has the same sizes.
_BUFFERS, _BUFFER_BYTES = 16, 16 << 10
_MOST_AT_ONCE = 2 << 20  # The driver stages an upload of this size without waiting.


def transfer(
    stream: StreamState,
    host: OnHost,
    device: ArrayView,
    *,
    upload: bool,
    blocking: bool,
    any_strides: bool = False,
) -> None:
    """Copy between the host and a device. With `any_strides`, it may take several calls."""
    check_match(*((host, device) if upload else (device, host)))
    array = host.array
    with stream.context.current():
        if not array.nbytes:
            return
        operands = [device.operand(upload)]
        if blocking and would_be_captured(stream, operands):
            raise ValueError(
                "A blocking copy cannot be captured: nothing runs until the graph is launched. "
                "Call clone_htod, clone_dtoh, numpy, item and pointer_table before or after the "
                "capture. To capture a copy, call memcpy_htod or memcpy_dtoh and pass "
                "blocking=False with pinned memory."
            )
        address, dense = host_address(array), array.flags.c_contiguous
        mapped = locate(stream.context, address, array.nbytes if dense else 1, array)
        transfer_dense = partial(_transfer_dense, stream, device, upload, any_strides)
        if mapped is not None:
            ends = span(address, array.shape, array.strides, array.itemsize)
            operands += mapped.operands(stream.context, *ends, not upload)
        is_pageable = mapped is None and not overlaps_region(array, address)
        if dense and is_native(array.dtype) and (mapped.to_the_end if mapped else is_pageable):
            transfer_dense(array, address, operands, blocking)
            increment_versions(host.changed)
            return
        if not blocking:
            raise ValueError(
                "blocking=False needs pinned memory from end to end, C-contiguous and in native "
                "byte order. Any other array is copied through a temporary array, so use "
                "blocking=True."
            )
        if not is_pageable or has_host_functions(stream.context):  # Queued work may use the array.
            run(stream, operands[1:], None)
            stream.wait()
        native = array.dtype.newbyteorder("=")
        temporary = array.astype(native, order="C") if upload else np.empty(array.shape, native)
        transfer_dense(temporary, host_address(temporary), operands[:1], True)
        if not upload:
            array[...] = temporary
            increment_versions(host.changed)


@accelerated
def download(stream: StreamState, array: core.View, host: HostArray) -> None:
    """Copy one of our arrays, whatever its strides, to a new host array of its shape and type."""
    source = read_own(array)
    target = OnHost(host, source.element, True)
    transfer(stream, target, source, upload=False, blocking=True, any_strides=True)


def _queue_copy(stream: StreamState, host: int, device: int, nbytes: int, upload: bool) -> None:
    if upload:
        checked.cuMemcpyHtoDAsync_v2(device, ffi.cast("void *", host), nbytes, stream.value)
    else:
        checked.cuMemcpyDtoHAsync_v2(ffi.cast("void *", host), device, nbytes, stream.value)


def _transfer_dense(
    stream: StreamState,
    device: ArrayView,
    upload: bool,
    any_strides: bool,
    array: HostArray,
    address: int,
    operands: list[Operand],
    blocking: bool,
) -> None:
    """`operands` has the device's side, and then the host's unless that is pageable."""
    context, (memory, ptr, _, _), nbytes = stream.context, operands[0], array.nbytes
    is_pageable, done = len(operands) == 1, 0
    if is_pageable and not blocking:
        raise ValueError(
            "blocking=False needs pinned host memory, but this array is in pageable memory. "
            "Allocate it with Context.alloc_pinned, or pin it with Context.pin."
        )
    is_managed = not is_pageable and _is_managed(operands[1])
    if is_managed and stream.timeline.capture is not None and stream.timeline.capture.depth:
        # A conditional node takes managed memory only as the device side of a copy.
        view = device._replace(memory=operands[1][0], ptr=address, strides=None)
        copy_on_devices(stream, *((view, device) if upload else (device, view)), any_strides)
        return
    if upload:
        operands = operands + lender_changes(memory)
    # The driver's copy of memory that is not pinned may wait for the stream, and Ctrl-C cannot end
    # that. So a small download goes through a pinned buffer, and the other such copies wait first.
    target, buffer = address, 0
    if is_pageable and not upload and nbytes <= _BUFFER_BYTES:
        buffer = _take_buffer(context)
        address = buffer or address
    in_rows: Callable[[], None] | None = None
    if not is_linear(device):
        host = device._replace(memory=held(array)[0], ptr=address, ordinal=NOT_ON_DEVICE)
        host = host._replace(strides=None)
        in_rows = box_copy(stream, *((host, device) if upload else (device, host)), any_strides)
    is_large = nbytes >= SMALLEST_STAGED and not in_rows
    # The host reads pageable memory at once, so a host function that writes it must have run. That
    # may be on any stream that this one has waited for.
    if is_pageable and (is_large or (upload and has_host_functions(context))):
        run(stream, operands, None)
        stream.wait()
        done = staged_copy(context, address, ptr, nbytes, upload) if is_large else 0
        if done == nbytes:
            after_wait(stream)
            return
    # A kernel that polls a variable is not ordered with it, so an upload to one must arrive now.
    is_global = isinstance(memory, Allocation) and memory.kind == "global"
    is_staged = is_pageable and upload and context.stages_pageable and not (is_global or in_rows)
    copy = in_rows or partial(
        _queue_copy, stream, address + done, ptr + done, nbytes - done, upload
    )
    may_block = is_pageable and not (buffer or is_large or (is_staged and nbytes <= _MOST_AT_ONCE))
    if may_block or (is_managed and blocking):
        copy = partial(_after_waiting, stream, copy)
    waits = blocking and not is_staged
    try:
        run(stream, operands, copy, waits)
        if waits:
            stream.wait()
    except BaseException:
        if is_pageable and not is_staged:  # The GPU may still reach the array.
            stream.timeline.hold(array, stream.timeline.stamped, nbytes)
        raise
    if buffer:  # After an interrupt it stays out of use, since the copy may still be queued.
        ffi.memmove(ffi.cast("void *", target), ffi.cast("void *", buffer), nbytes)
        context.spare_buffers.append(buffer)
    if waits or (blocking and failures):
        after_wait(stream)


def _is_managed(host: Operand) -> bool:
    return isinstance(host[0], Allocation) and host[0].kind != "pinned"


def _after_waiting(stream: StreamState, copy: Callable[[], object]) -> None:
    stream.wait()
    copy()


def _new_buffers(context: ContextState) -> bool:
    with contextlib.suppress(OutOfMemoryError):
        start = allocate_host(context, _BUFFERS * _BUFFER_BYTES)
        context.cleanups.append((free_host, start))
        context.spare_buffers += range(start, start + _BUFFERS * _BUFFER_BYTES, _BUFFER_BYTES)
    return True


def _take_buffer(context: ContextState) -> int:
    """The address of one of the context's pinned buffers, or 0 if they are all taken."""
    context.singleton(_new_buffers)
    try:
        return context.spare_buffers.pop()
    except IndexError:
        return 0


def _overlap(first: ArrayView, second: ArrayView) -> bool:
    if texture_geometry(first) or texture_geometry(second):
        return first.memory is second.memory
    (_, start, stop, _), (_, other_start, other_stop, _) = (
        first.operand(False),
        second.operand(False),
    )
    if stop <= other_start or other_stop <= start:
        return False
    # Views of one array may interleave. NumPy decides that from the strides, and reads nothing.
    dtype = np.dtype(f"V{first.element.size}")
    views = [array_at(each.ptr, each.shape, dtype, None, each.strides) for each in (first, second)]
    return bool(np.shares_memory(views[0], views[1]))


def copy_on_devices(
    stream: StreamState, source: ArrayView, destination: ArrayView, any_strides: bool = False
) -> None:
    """Queue a copy within a device or between two. With `any_strides`, it may take several."""
    check_match(source, destination)
    context, nbytes = stream.context, source.nbytes
    from_context, to_context = source.owning_context(context), destination.owning_context(context)
    if context is not from_context and context is not to_context:
        raise ValueError(
            f"Neither array is in this stream's context, on device {context.ordinal}. "
            "Use a stream of the source's or of the destination's Context."
        )
    if not nbytes:
        return
    if _overlap(source, destination):
        raise ValueError(
            "The source and the destination overlap. Copy the source with clone_dtod first."
        )
    peers = () if from_context is to_context else _peers(stream, from_context, to_context)
    if not (is_linear(source) and is_linear(destination)):
        copy = box_copy(stream, source, destination, any_strides, peers)
    elif peers:
        ends = destination.ptr, to_context.value, source.ptr, from_context.value
        copy = partial(checked.cuMemcpyPeerAsync, *ends, nbytes, stream.value)
    else:
        call = checked.cuMemcpyDtoDAsync_v2 if from_context is to_context else checked.cuMemcpyAsync
        copy = partial(call, destination.ptr, source.ptr, nbytes, stream.value)
    operands = [source.operand(False), destination.operand(True)]
    run(stream, operands + lender_changes(destination.memory), copy)


def _peers(stream: StreamState, source: ContextState, destination: ContextState) -> tuple[int, ...]:
    """The contexts for a peer copy. A capture refuses those, and takes plain addresses instead."""
    from cudrv._gpu.memory.peers import enable_access  # Few programs need it.

    enable_access(source, destination)
    enable_access(destination, source)
    with stream.context.current():
        return () if stream.is_capturing() else (source.value, destination.value)
