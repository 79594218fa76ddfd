"""`DeviceArray`: typed device memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Number
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cudrv._gpu.core import accelerated, core
from cudrv._gpu.interop import dlpack
from cudrv._gpu.interop.arrays import is_foreign, read_own
from cudrv._gpu.interop.streams import current_stream
from cudrv._gpu.memory.elements import (
    Element,
    HostArray,
    Shape,
    array_at,
    contiguous_strides,
    element_of,
    interface_type,
    is_contiguous,
    sliced,
)
from cudrv._gpu.memory.pool import allocate
from cudrv._gpu.memory.transfers import copy_on_devices, download
from cudrv._gpu.runtime.checks import integer
from cudrv._gpu.runtime.context_wait import wait_for_context
from cudrv._gpu.runtime.host_functions import failures, raise_failure
from cudrv._gpu.runtime.ordering import Allocation, lend, wait_on_host
from cudrv._gpu.runtime.resource import Closable, uninitialised
from cudrv._gpu.runtime.stream_state import (
    DEFAULT_STREAM,
    StreamState,
    existing_stream,
)
from cudrv._util.foreign_names import explains_foreign_names
from cudrv.driver import lib
from cudrv.enums import DeviceAttribute

if TYPE_CHECKING:
    from cudrv._gpu.memory.ipc import IpcHandle

_Index: TypeAlias = slice | SupportsIndex | EllipsisType
_READ_FIRST = "Read them first, with .item() or .numpy()."
_NO_BYTES = np.dtype([])
_LEGACY_STREAM = lib.CU_STREAM_LEGACY
_NO_ORDERING = -1  # DLPack's stream for that.


@accelerated
@explains_foreign_names
class DeviceArray(Closable, core.View):
    """A typed array in device memory, with no arithmetic. A `Stream` allocates and copies them.

    Slices and views share the memory, which is freed once they are all gone and the GPU has
    finished with it. A new array is C-contiguous, unless it comes from `alloc_pitched`.

    >>> first_column = x.reshape(-1, 4)[:, 0].numpy()
    """

    _made_by = "stream.alloc(shape, dtype) or stream.clone_htod(host)"
    __slots__ = ("__weakref__", "_lent")
    _element: Element
    _send_instead = (
        "Send stream.clone_dtoh(array) instead. Between processes on one machine, you can also "
        "send the ipc_handle() of an array from Context.alloc_shareable."
    )

    def _adopt(
        self,
        allocation: Allocation,
        ptr: int,
        nbytes: int,
        shape: tuple[int, ...],
        element: Element,
        strides: tuple[int, ...] | None = None,
    ) -> Self:
        self._allocation = allocation
        self._ptr = ptr
        self._nbytes = nbytes
        self._element_bit = element.bit
        is_dense = strides is None or is_contiguous(shape, strides, element.size)
        self._strides = None if is_dense else strides
        self._shape = shape
        self._element = element
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each axis, in bytes."""
        return self._strides or contiguous_strides(self._shape, self._element.size)

    @property
    def is_contiguous(self) -> bool:
        """Whether the array is C-contiguous."""
        return self._strides is None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._element.numpy_dtype()

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._nbytes // self._element.size

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes, not counting any gaps between the rows of a view."""
        return self._nbytes

    @property
    def ptr(self) -> int:
        """The device pointer, as an integer.

        cudrv cannot track work that uses a raw pointer, unless it is queued inside `Stream.using`.
        """
        self._live()
        return self._ptr

    def close(self) -> None:
        """Release the memory once views, running kernels and other libraries are done with it."""
        self._allocation = None

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A 0-d DeviceArray has no len().")
        return self._shape[0]

    if TYPE_CHECKING:  # Python iterates with `__getitem__`, but type checkers do not.

        def __iter__(self) -> Iterator[DeviceArray]: ...

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"A DeviceArray has no truth value, because its elements are on the GPU. {_READ_FIRST} "
            "To test for a missing array, write `is None`."
        )

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        first = other[0] if isinstance(other, list | tuple) and other else other
        if isinstance(first, Number) or hasattr(type(other), "__array__") or is_foreign(other):
            self._refuse_comparison(other)
        return NotImplemented

    def _refuse_comparison(self, other: object) -> NoReturn:
        raise TypeError(
            f"A DeviceArray cannot be compared with a {type(other).__name__}, because its elements "
            f"are on the GPU. {_READ_FIRST} To test for the same array, write `is`."
        )

    __lt__ = __le__ = __gt__ = __ge__ = _refuse_comparison
    __hash__ = object.__hash__

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> DeviceArray:
        """Return a view. Each axis takes an integer or a slice with step 1. Nothing is copied."""
        if not self._shape and key is not Ellipsis and not isinstance(key, tuple):
            raise TypeError("A 0-d DeviceArray has no axis to index. Use item() for its value.")
        offset, shape, strides = sliced(self._shape, self.strides, key)
        return self._view(shape, self._element, offset, strides)

    def numpy(self) -> HostArray:
        """Wait for the queued writes to the array, and return a copy of it as a NumPy array."""
        context, host = self._live().context, np.empty(self._shape, self._element.numpy_dtype())
        stream = current_stream(context)
        if not context.tracking and stream.timeline.capture is None:
            self._wait_on_host(False)
        if failures:  # The download does not wait for work that is known to have finished.
            self._raise_failure()
        download(stream, self, host)
        return host

    def item(self) -> Any:
        """Wait for the queued writes, and return the array's only element as a Python scalar."""
        if self._nbytes != self._element.size:
            raise ValueError(
                f"item() needs an array of one element, and this one has shape {self._shape}. "
                "Index it first, or use numpy()."
            )
        return self.numpy().item()

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """Reinterpret the bytes as another type. As in NumPy, the last axis is resized to fit."""
        self._require_contiguous("view")
        element, shape = element_of(dtype), self._shape
        if element.size != self._element.size:
            last_bytes = (shape[-1] if shape else 1) * self._element.size
            if not shape or last_bytes % element.size:
                raise ValueError(
                    f"Cannot view {self._element.name} {shape} as {element.name}: the size of the "
                    f"last axis, {last_bytes:,} bytes, must be a multiple of {element.size}. "
                    "Reshape or slice it first."
                )
            shape = (*shape[:-1], last_bytes // element.size)
        return self._view(shape, element)

    def reshape(self, *shape: Shape) -> DeviceArray:
        """Return a view of a contiguous array with another shape. One dimension may be -1."""
        self._require_contiguous("reshape")
        weightless: Any = np.empty(self._shape, _NO_BYTES)
        return self._view(weightless.reshape(*shape).shape, self._element)

    def host_view(self) -> HostArray:
        """Wait for the queued work on a managed array, and return a NumPy view of its memory."""
        allocation = self._live()
        is_variable = allocation.kind == "global"
        if allocation.kind != "managed" and not (is_variable and allocation.device_ptr):
            raise TypeError(
                "Only an array from Context.alloc_managed, or a __managed__ variable, has a host "
                "view. Copy this one with stream.clone_dtoh(array)."
            )
        with allocation.context.current():
            # Without concurrent managed access, the host crashes if any kernel is running.
            if not allocation.context.attribute(DeviceAttribute.CONCURRENT_MANAGED_ACCESS):
                wait_for_context(allocation.context)
            self._wait_on_host(True)
        return array_at(self._ptr, self._shape, self.dtype, allocation, self._strides)

    def ipc_handle(self) -> IpcHandle:
        """Wait for the queued writes, and return a handle for `Context.open_ipc_array`."""
        from cudrv._gpu.memory.ipc import IpcHandle, handle_bytes

        allocation = self._live()
        self._require_contiguous("ipc_handle")
        if allocation.kind != "shareable" or not allocation.nbytes:
            raise ValueError(
                "Only a non-empty array from Context.alloc_shareable can be opened by another "
                "process. Allocate one, and copy this array into it with memcpy_dtod."
            )
        self._wait_on_host(False)
        allocation.owner.withhold()
        context, start = allocation.context, allocation.ptr
        data = handle_bytes(context, "cuIpcGetMemHandle", start)
        return IpcHandle(data, self._shape, self._element, self._ptr - start)

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's device type and the device's ordinal."""
        return dlpack.CUDA, self._live().context.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Share the memory through DLPack. `stream` is made to wait for the work queued on it.

        With `copy=True` it exports a copy. If `dl_device` is the CPU, that copy is on the host.
        """
        allocation, code = self._live(), dlpack.type_code(self._element)
        context, versioned = allocation.context, max_version is not None and max_version[0] > 0
        handle = _LEGACY_STREAM if stream is None else stream
        if type(handle) is not int or not -1 <= handle < 2**64:
            handle = integer(stream, "stream", -1, 2**64 - 1)
        if handle == 0:
            raise ValueError("DLPack forbids stream 0. Pass 1 for the legacy default stream.")
        device = dlpack.CUDA, context.ordinal
        state = existing_stream(context, DEFAULT_STREAM if handle == _NO_ORDERING else handle)
        if dl_device is not None and tuple(dl_device) != device:
            return self._export_to_host(state, tuple(dl_device), copy, versioned)
        shared = self
        if copy:
            shared = whole_array(allocate(state, self._nbytes), self._shape, self._element)
            copy_on_devices(state, read_own(self), read_own(shared), any_strides=True)
            if handle == _NO_ORDERING:
                shared._wait_on_host(False)
        shared._lend(handle)
        layout = shared._ptr, shared._shape, shared._strides, code, device
        return dlpack.make_capsule(*layout, shared._allocation, versioned, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Export version 3 of the interface. The default stream waits for the queued work."""
        typestr, fields = interface_type(self._element)
        # Its consumers hold only this object, so the memory has to outlast close().
        self._lent = self._live()
        self._lend(_LEGACY_STREAM)
        return {
            "version": 3,
            "shape": self._shape,
            "strides": self._strides,
            "typestr": typestr,
            "descr": [*fields],
            "data": (self._ptr if self._nbytes else 0, False),
            "stream": _LEGACY_STREAM,
        }

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "A DeviceArray is in GPU memory, which NumPy cannot read. Copy it to the host with "
            "array.numpy() or stream.clone_dtoh(array). To share it with another GPU library, call "
            "that library's from_dlpack(array)."
        )

    def __repr__(self) -> str:
        allocation = self._allocation
        place = "(closed)" if allocation is None else f"on device {allocation.context.ordinal}"
        return f"<DeviceArray {self._element.name} {self._shape} {place}>"

    def _live(self) -> Allocation:
        allocation = self._allocation
        if allocation is None or allocation.kind is None:
            raise self._closed_error()
        return allocation

    def _require_contiguous(self, method: str) -> None:
        if self._strides is not None:
            raise ValueError(
                f"{method} needs a contiguous array, and this view has shape {self._shape} and "
                f"byte strides {self._strides}. Call it before slicing, or on a contiguous copy."
            )

    def _span(self) -> tuple[int, int]:
        if self._strides is None:
            return self._ptr, self._ptr + self._nbytes
        return read_own(self).operand(False)[1:3]

    def _wait_on_host(self, writes: bool) -> None:
        wait_on_host(self._live(), *self._span(), writes)
        self._raise_failure()

    def _raise_failure(self) -> None:
        """Raise the exception of a host function on a stream that has used the array."""
        for use in self._live().uses if failures else ():
            raise_failure(use.timeline.context, use.timeline.value, use.timeline.serial)

    def _view(
        self,
        shape: tuple[int, ...],
        element: Element,
        offset: int = 0,
        strides: tuple[int, ...] | None = None,
    ) -> DeviceArray:
        nbytes, ptr = math.prod(shape) * element.size, self._ptr + offset
        return uninitialised(DeviceArray)._adopt(self._live(), ptr, nbytes, shape, element, strides)

    def _lend(self, stream: int) -> None:
        allocation = self._live()
        allocation.exported = True
        if stream != _NO_ORDERING:
            lend(existing_stream(allocation.context, stream), allocation, *self._span())

    def _export_to_host(
        self, stream: StreamState, device: tuple[int, ...], copy: bool | None, versioned: bool
    ) -> object:
        if device != (dlpack.CPU, 0) or copy is False:
            raise BufferError(
                "A DeviceArray can be exported on its own device, or as a copy on the CPU. For "
                "another GPU, copy it there with that GPU's stream.clone_dtod(array), and export "
                "the copy."
            )
        element = self._element
        download(stream, self, host := np.empty(self._shape, f"V{element.size}"))
        layout = host.ctypes.data, self._shape, None, dlpack.type_code(element), (dlpack.CPU, 0)
        return dlpack.make_capsule(*layout, host, versioned, True)


def whole_array(allocation: Allocation, shape: tuple[int, ...], element: Element) -> DeviceArray:
    """The array over all of a new allocation."""
    array = uninitialised(DeviceArray)
    return array._adopt(allocation, allocation.ptr, allocation.nbytes, shape, element)
