"""How each library's arrays are read. `readers.c` repeats the commonest cases."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cudrv._gpu.core import share
from cudrv._gpu.interop import dlpack
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.interop.tensors import (
    find_layout,
    holds_its_values,
    is_export_only,
    is_tensor,
    refuse_lazy,
)
from cudrv._gpu.memory.elements import UNTYPED, Element, element_of, is_contiguous
from cudrv._gpu.memory.host_regions import address_info, host_address
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.libraries import NO_STREAM, increment_versions, library_stream
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, UNKNOWN_STREAM, Borrowed
from cudrv._gpu.runtime.stream_state import DEFAULT_STREAM, StreamState
from cudrv.driver import lib

_NO_ORDERING = -1
Reader = Callable[[Any, ContextState, StreamState | None], ArrayView]
native_readers: dict[type, int] = {}
"""For C: the address of an exchange table, or one of these."""
_CUPY, _JAX = 1, 2


def _is_a(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(kind, base)


def reader_for(source: Any) -> Reader:
    """The reader for arrays of this one's type. The C core learns of it if it has the same one."""
    kind = type(source)
    if issubclass(kind, np.ndarray):
        return _from_numpy
    if (table := dlpack.exchange_table(kind)) is not None:
        # A table has no read-only flag. CuPy has no read-only arrays, and PyTorch only a wrapper.
        if is_tensor(source):
            if is_export_only(source):
                return partial(_from_wrapper, table)
            faster = getattr(sys.modules.get("torch._C"), "_increment_version", increment_versions)
            share(tensor_layout=find_layout(source), holds_its_values=holds_its_values)
            share(increment_versions=faster, Tensor=sys.modules["torch"].Tensor)
        elif hasattr(kind, "__cuda_array_interface__") and not _is_a(kind, "cupy", "ndarray"):
            return partial(_from_table_and_interface, table)
        native_readers[kind] = ctypes.addressof(table)
        return partial(_from_table, table)
    if is_tensor(source):
        return _from_older_torch
    if _is_a(kind, "cupy", "ndarray"):
        native_readers[kind] = _CUPY
        return _from_cupy
    if kind.__module__.startswith("jaxlib.") and hasattr(kind, "is_ready"):
        native_readers[kind] = _JAX
        return _from_jax
    if kind.__module__.startswith("jax") and kind.__name__ == "Buffer":
        return _from_jax_callback
    if kind.__module__.startswith("cuda.core.") and kind.__name__ == "Buffer":
        return _from_untyped_buffer
    return _from_protocols


def _array(
    memory: Borrowed,
    ptr: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    element: Element,
    is_read_only: bool,
) -> ArrayView:
    if memory.stream == lib.CU_STREAM_LEGACY:
        memory.stream = DEFAULT_STREAM
    if strides is not None and is_contiguous(shape, strides, element.size):
        strides = None
    nbytes = math.prod(shape) * element.size
    return ArrayView(memory, ptr, nbytes, shape, strides, element, memory.ordinal, is_read_only)


def refuse_masked(array: object) -> None:
    """Raise for a NumPy array with masked elements, whose values would be used as if valid."""
    masked = sys.modules.get("numpy.ma") if type(array) is not np.ndarray else None
    if masked and isinstance(array, masked.MaskedArray) and b"\1" in array.mask.tobytes():
        raise TypeError(
            "The array has masked elements, and the GPU would not see the mask. Pass "
            "array.filled(value), or pass array.data and array.mask as separate arrays."
        )


def _from_numpy(array: Any, *_: object) -> ArrayView:
    refuse_masked(array)
    memory, flags = Borrowed(array, array, NOT_ON_DEVICE, NO_STREAM, False), array.flags
    layout = array.shape, None if flags.c_contiguous else array.strides, element_of(array.dtype)
    return _array(memory, host_address(array), *layout, not flags.writeable)


def _from_table(
    table: dlpack.ExchangeTable, source: Any, context: ContextState, _: object
) -> ArrayView:
    refuse_lazy(source)
    view, current = dlpack.borrow_tensor(table, source)
    return _from_tensor(source, source, view, context, current, True)


def _from_wrapper(
    table: dlpack.ExchangeTable, source: Any, context: ContextState, _: object
) -> ArrayView:
    view, current = dlpack.borrow_tensor(table, source)
    return _from_tensor(source, source, view._replace(read_only=True), context, current, True)


def _from_table_and_interface(
    table: dlpack.ExchangeTable, source: Any, context: ContextState, _: object
) -> ArrayView:
    return _as_flagged(_from_table(table, source, context, None), _array_interface(source))


def _as_flagged(array: ArrayView, interface: dict[str, Any] | None) -> ArrayView:
    if interface is not None and (interface["data"][1] or interface.get("mask") is not None):
        return array._replace(is_read_only=True)
    return array


def _from_older_torch(tensor: Any, context: ContextState, _: object) -> ArrayView:
    """Read a tensor from a PyTorch with no exchange table, and ask it for its current stream."""
    refuse_lazy(tensor)
    if not tensor.is_cuda:
        view, capsule = dlpack.import_tensor(tensor.detach(), None)
        return _from_tensor(tensor, (tensor, capsule), view, context, None, False)
    cuda = sys.modules["torch"].cuda
    with cuda.device(tensor.device):  # PyTorch 2.9 exports only from the current device.
        view, capsule = dlpack.import_tensor(tensor.detach(), _NO_ORDERING)
    current = cuda.current_stream(tensor.device).cuda_stream
    return _from_tensor(tensor, (tensor, capsule), view, context, current, True)


def _from_cupy(array: Any, *_: object) -> ArrayView:
    """Read a CuPy array directly: its interface can name the stream of the wrong device."""
    data = array.data
    memory = Borrowed(array, array, data.device_id, library_stream("cupy", data.device_id), True)
    return _array(memory, data.ptr, array.shape, array.strides, element_of(array.dtype), False)


def _from_jax(array: Any, context: ContextState, stream: StreamState | None) -> ArrayView:
    """Read it through DLPack, since only a capsule stops JAX from donating or freeing it."""
    if not array.is_ready():
        return _from_dlpack(array, context, stream)._replace(is_read_only=True)
    view, capsule = dlpack.import_tensor(array, None)
    return _from_tensor(array, capsule, view._replace(read_only=True), context, None, False)


def _from_jax_callback(buffer: Any, context: ContextState, stream: StreamState | None) -> ArrayView:
    array = _from_protocols(buffer, context, stream)
    if isinstance(array.memory, Borrowed) and array.ordinal != NOT_ON_DEVICE:
        array.memory.stream = UNKNOWN_STREAM
    return array


def _from_untyped_buffer(
    buffer: Any, context: ContextState, stream: StreamState | None
) -> ArrayView:
    """Read a cuda.core `Buffer`. It claims to be int8, but it has no type, and fits any pointer."""
    array = _from_protocols(buffer, context, stream)
    bits = array.element.bit | UNTYPED
    return array._replace(element=array.element._replace(bit=bits))


def _from_protocols(source: Any, context: ContextState, stream: StreamState | None) -> ArrayView:
    interface = _array_interface(source)
    if interface is not None and ("stream" in interface or not hasattr(source, "__dlpack__")):
        return _from_interface(source, interface, context)
    return _as_flagged(_from_dlpack(source, context, stream), interface)


def _array_interface(source: Any) -> dict[str, Any] | None:
    try:
        interface: dict[str, Any] = source.__cuda_array_interface__
    except Exception:
        # Each library raises its own kind of error for a dtype that the interface cannot express.
        if hasattr(source, "__dlpack__") or hasattr(source, "__dlpack_c_exchange_api__"):
            try:
                source.__cuda_array_interface__  # noqa: B018
            except Exception:  # A signal handler's error would not have come twice.
                return None
        raise
    return interface


def _from_dlpack(source: Any, context: ContextState, stream: StreamState | None) -> ArrayView:
    """Read a DLPack export. The producer makes the stream that we name wait for the data."""
    device_type, ordinal = source.__dlpack_device__()
    on_gpu, handle = device_type in (dlpack.CUDA, dlpack.CUDA_MANAGED), DEFAULT_STREAM
    is_here = ordinal == context.ordinal or device_type == dlpack.CUDA_MANAGED
    if stream is not None and stream.timeline.capture is None and is_here:
        handle = stream.value
    named = (handle or lib.CU_STREAM_LEGACY) if on_gpu else None
    view, capsule = dlpack.import_tensor(source, named)
    return _from_tensor(source, (source, capsule), view, context, handle if on_gpu else None, False)


def _from_tensor(
    source: object,
    owner: object,
    view: dlpack.TensorView,
    context: ContextState,
    stream: int | None,
    is_current: bool,
) -> ArrayView:
    ptr, shape, strides, element, device_type, device_id, read_only = view
    ordinal = {
        dlpack.CPU: NOT_ON_DEVICE,
        dlpack.CUDA_HOST: NOT_ON_DEVICE,
        dlpack.CUDA: device_id,
        dlpack.CUDA_MANAGED: context.ordinal,  # Every device can reach it, and its id is always 0.
    }.get(device_type)
    if ordinal is None:
        raise TypeError(
            f"The {type(source).__name__} is on DLPack device type {device_type}, not a CUDA GPU."
        )
    if stream is None:
        stream, is_current = NO_STREAM, False
    memory = Borrowed(source, owner, ordinal, stream, is_current)
    return _array(memory, ptr, shape, strides, element, read_only)


def _from_interface(source: Any, interface: dict[str, Any], context: ContextState) -> ArrayView:
    name = type(source).__name__
    try:
        ptr, read_only = interface["data"]
        shape, typestr = tuple(interface["shape"]), interface["typestr"]
    except (KeyError, TypeError, ValueError):
        raise TypeError(f"The {name}'s __cuda_array_interface__ is malformed.") from None
    if interface.get("mask") is not None:
        raise TypeError(f"The {name} is masked. Pass its data and its mask as separate arrays.")
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError(f"The {name}'s __cuda_array_interface__ has stream 0, which is ambiguous.")
    own_dtype = getattr(source, "dtype", None) if typestr[1:2] == "V" else None
    # A typestr cannot spell bfloat16 or a record's fields.
    element = element_of(own_dtype if isinstance(own_dtype, np.dtype) else typestr)
    ordinal = context.ordinal
    if ptr and 0 not in shape:
        info = address_info(context, ptr)
        ordinal = info.ordinal if info is not None and info.on_device else NOT_ON_DEVICE
    if stream is None or ordinal == NOT_ON_DEVICE:
        stream = NO_STREAM
    memory = Borrowed(source, source, ordinal, stream, stream != NO_STREAM)
    strides = interface.get("strides")
    strides = None if strides is None else tuple(strides)
    return _array(memory, ptr or 0, shape, strides, element, bool(read_only))
