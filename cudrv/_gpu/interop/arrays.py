"""Describing any library's array as an `ArrayView`, with a reader that is chosen once per type."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cudrv._gpu.core import core
from cudrv._gpu.interop import dlpack
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.interop.readers import Reader, reader_for
from cudrv._gpu.interop.tensors import storage_reaches
from cudrv._gpu.memory.host_regions import address_info
from cudrv._gpu.runtime.context_state import ContextState, primary_context
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Borrowed, Operand
from cudrv._gpu.runtime.stream_state import StreamState

UNREADABLE = TypeError, ValueError, BufferError, RuntimeError
"""What reading an array raises if its library cannot describe it."""
_readers: dict[type, Reader] = {}
_TRACERS = {
    "Tracer": "JAX is tracing this function, so the array has no memory yet. Call the kernel "
    "through cudrv.jax.op(function, config)",
    "FakeTensor": "PyTorch is tracing this function, so the tensor has no memory yet. Call the "
    "kernel through cudrv.torch.op(function, config)",
}
_TRACERS["FunctionalTensor"] = _TRACERS["FakeTensor"]


class Strided:
    """An array that need not be contiguous. It has no base in C, which `torch.compile` refuses."""

    __slots__ = ("_state",)
    _state: Any

    def __repr__(self) -> str:
        return f"strided({self._state!r})"


class Pointees(NamedTuple):
    """The arrays in a pointer table, with their addresses. It is the table's allocation's owner."""

    arrays: tuple[object, ...]
    addresses: tuple[bytes, ...]


def is_foreign(value: object) -> bool:
    """Whether `value` is another library's array. NumPy's own arrays do not count."""
    kind = type(value)
    return not isinstance(value, np.ndarray | core.View) and (
        hasattr(kind, "__dlpack__")
        or hasattr(kind, "__dlpack_c_exchange_api__")
        or hasattr(kind, "__cuda_array_interface__")
        or hasattr(value, "__cuda_array_interface__")
    )


def tracing_problem(kind: type) -> str | None:
    """What to say if this type only stands for an array while a compiler traces a function."""
    for base in kind.__mro__:
        if base.__name__ in _TRACERS and base.__module__.startswith(("jax", "torch")):
            return f"{_TRACERS[base.__name__]}. See docs/interop.md."
    return None


def read_array(source: Any, context: ContextState, stream: StreamState | None) -> ArrayView:
    """Describe `source`, for work in `context`, and on `stream` if that is known already."""
    if isinstance(source, core.View):
        return read_own(source)
    kind = type(source)
    if (reader := _readers.get(kind)) is None:
        if problem := tracing_problem(kind):
            raise TypeError(problem)
        reader = _readers[kind] = reader_for(source)
    array = reader(source, context, stream)
    if array.nbytes and not (array.ptr and storage_reaches(source, array.operand(False)[2])):
        raise ValueError(
            f"The {kind.__name__} has no memory for its elements: its data pointer is null, or its "
            "storage has been resized to less than it needs. Pass it while that is allocated."
        )
    if array.ordinal == context.ordinal and array.nbytes and not context.is_primary:
        info = address_info(context, array.ptr)
        if info is not None and info.context != context.value:
            raise ValueError(
                f"The {kind.__name__} belongs to another context on this device. Use "
                f"Context({context.ordinal}), the primary context that other libraries use."
            )
    return array


def read_own(array: core.View) -> ArrayView:
    """Describe one of our arrays."""
    memory = array._allocation
    if memory is None or memory.kind is None:
        raise ValueError("This DeviceArray is closed. Make a new one.")
    ptr, nbytes, ordinal = array._ptr, array._nbytes, memory.context.ordinal
    read_only = memory.lender is not None and memory.lender.is_read_only
    fields = memory, ptr, nbytes, array._shape, array._strides, array._element, ordinal, read_only
    return tuple.__new__(ArrayView, fields)  # The constructor would cost as much again.


def device_array(source: Any, needed_by: str) -> tuple[ArrayView, ContextState]:
    """Describe `source` and find its context, or say that `needed_by` needs a device array."""
    if isinstance(source, core.View):
        return (array := read_own(source)), array.memory.context  # type: ignore[union-attr]
    if problem := tracing_problem(type(source)):
        raise TypeError(problem)
    if is_foreign(source):
        # Ask for the device first, to avoid creating a needless context on device 0.
        kind, ordinal = getattr(source, "__dlpack_device__", lambda: (dlpack.CUDA, 0))()
        if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            array = read_array(source, context := primary_context(ordinal), None)
            if array.ordinal != NOT_ON_DEVICE:
                return array, array.owning_context(context)
    raise TypeError(f"{needed_by} needs an array on a device, not a host {type(source).__name__}.")


def refreshed(
    operand: Operand, context: ContextState, stream: StreamState | None
) -> Operand | None:
    """An operand from earlier, with its library's stream as it is now. `None` if it has moved."""
    memory, start, _, writes = operand
    if not isinstance(memory, Borrowed) or memory.ordinal == NOT_ON_DEVICE:
        return operand
    array = read_array(memory.source, context, stream)
    if memory.is_changed:
        array.mark_changed()
    current = array.operand(bool(writes))
    return current if current[1] == start else None
