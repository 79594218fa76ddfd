"""`Context`: one GPU, from which all other objects are created."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Self, Unpack

from cudrv._gpu.core import accelerated
from cudrv._gpu.interop.streams import AnyStream, resolve_stream
from cudrv._gpu.memory import exports, pinned, pool
from cudrv._gpu.memory.elements import HostArray, Shape, checked_shape, element_of
from cudrv._gpu.memory.host_regions import add_region
from cudrv._gpu.memory.pinned import PinnedRegion
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.checks import expect, integer, member, member_or_number
from cudrv._gpu.runtime.context_state import (
    ContextState,
    Opened,
    existing_context,
    new_context,
    primary_context,
)
from cudrv._gpu.runtime.events import interprocess_event, spare_event
from cudrv._gpu.runtime.host_functions import failures, raise_failure
from cudrv._gpu.runtime.resource import Resource, uninitialised
from cudrv._gpu.runtime.startup import (
    device_attribute,
    device_memory,
    device_name,
    device_uuid,
)
from cudrv._gpu.runtime.stream_state import (
    default_stream,
    existing_stream,
    new_stream,
    per_thread_stream,
)
from cudrv._gpu.runtime.threads import check_usable
from cudrv._gpu.wiring import connect_runtime
from cudrv._util.foreign_names import explains_foreign_names
from cudrv.array import DeviceArray, whole_array
from cudrv.driver import lib
from cudrv.driver._errors import driver_error
from cudrv.enums import ContextFlags, DeviceAttribute, FuncCache, Limit
from cudrv.errors import DriverError, Error
from cudrv.event import Event
from cudrv.stream import Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from cudrv._code.toolchain.options import OptionArgs
    from cudrv._gpu.memory.ipc import IpcHandle
    from cudrv.device_code import Source
    from cudrv.function import Function
    from cudrv.module import Module

_FIXED_BY_USE: dict[int, str] = {Limit.MALLOC_HEAP_SIZE: "malloc", Limit.PRINTF_FIFO_SIZE: "printf"}


@accelerated
@explains_foreign_names
class Context(Resource[ContextState]):
    """A GPU's primary context, the one that PyTorch and CuPy use.

    All `Context` objects for one device are equal and share their state, which lives as long as any
    of them, or anything created from them. Every object works from any thread with no setup. If
    another context was current on that thread, it is still current after the call.
    """

    __slots__ = ("_key", "_opened")
    _send_instead = "Send the device's ordinal, and call cudrv.Context(ordinal) there."

    def __init__(self, ordinal: int = 0) -> None:
        self._adopt(primary_context(ordinal))

    def _adopt(self, state: ContextState) -> Self:
        opened = state.opened()
        if opened is None:
            opened = Opened()
            opened.default_stream = uninitialised(Stream)._adopt(default_stream(state))
            state.opened = weakref.ref(opened)
        self._opened: Opened | None = opened
        self._state, self._key = state, state.key
        return self

    @classmethod
    def new_non_primary(cls, ordinal: int = 0) -> Context:
        """Create a separate context, which shares no memory or modules with other libraries."""
        return uninitialised(cls)._adopt(new_context(ordinal))

    @classmethod
    def from_handle(cls, handle: int) -> Context:
        """Wrap a `CUcontext`. Unless it is a primary context, its owner must keep it alive."""
        return uninitialised(cls)._adopt(existing_context(integer(handle, "handle", 1, 2**64 - 1)))

    @property
    def ordinal(self) -> int:
        """The device's index among the devices that are visible to this process."""
        return self._live().ordinal

    @property
    def name(self) -> str:
        """The device's product name."""
        return device_name(self._checked_ordinal())

    @property
    def uuid(self) -> str:
        """The device's UUID, as nvidia-smi prints it after `GPU-`."""
        return device_uuid(self._checked_ordinal())

    @property
    def compute_capability(self) -> tuple[int, int]:
        """The device's compute capability, such as `(9, 0)`."""
        return divmod(self._live().arch.sm, 10)

    @property
    def arch(self) -> str:
        """The device's architecture, such as `"sm_90"`."""
        return self._live().arch.name

    @property
    def total_mem(self) -> int:
        """The device's memory, in bytes."""
        return device_memory(self._checked_ordinal())

    @property
    def sm_count(self) -> int:
        """The device's number of multiprocessors."""
        return self.attribute(DeviceAttribute.MULTIPROCESSOR_COUNT)

    @property
    def default_stream(self) -> Stream:
        """The legacy default stream, which is PyTorch's and CuPy's default too."""
        if self._opened is None:
            raise self._closed_error()
        stream: Stream = self._opened.default_stream
        return stream

    @property
    def per_thread_stream(self) -> Stream:
        """The per-thread default stream, which is a different stream on each host thread."""
        opened = self._opened
        if opened is None:
            raise self._closed_error()
        if opened.per_thread_stream is None:
            opened.per_thread_stream = uninitialised(Stream)._adopt(per_thread_stream(self._live()))
        stream: Stream = opened.per_thread_stream
        return stream

    @property
    def event_tracking(self) -> bool:
        """Whether cudrv synchronizes the uses of an array on different streams. The default is on.

        With either setting, an array's memory is not reused before the work on it has finished.
        """
        return bool(self._live().tracking)

    @event_tracking.setter
    def event_tracking(self, enabled: bool) -> None:
        self._live().tracking = bool(enabled)

    def attribute(self, attribute: DeviceAttribute) -> int:
        """Return a device attribute. Pass an int for one that is newer than the enum."""
        return device_attribute(self._live().ordinal, member_or_number(DeviceAttribute, attribute))

    def mem_get_info(self) -> tuple[int, int]:
        """Return the device's `(free, total)` bytes. Memory cached in the pool counts as used."""
        return pool.memory_info(self._live())

    def get_limit(self, limit: Limit) -> int:
        """Return one of the context's limits."""
        return int(call_in(self._live(), "cuCtxGetLimit", member_or_number(Limit, limit)))

    def set_limit(self, limit: Limit, value: int) -> None:
        """Set one of the context's limits. The driver may round it."""
        which, value = member_or_number(Limit, limit), integer(value, "The limit", 0, 2**63)
        try:
            call_in(self._live(), "cuCtxSetLimit", which, value)
        except DriverError as error:
            if which not in _FIXED_BY_USE or error.code != lib.CUDA_ERROR_INVALID_VALUE:
                raise
            advice = (
                f"{Limit(which).name} cannot change once a kernel that calls "
                f"{_FIXED_BY_USE[which]} has been launched. Set it first, before any such launch."
            )
            raise driver_error(error.code, "cuCtxSetLimit", advice) from None

    def get_cache_config(self) -> FuncCache:
        """Return the context's preferred split between L1 cache and shared memory."""
        return FuncCache(call_in(self._live(), "cuCtxGetCacheConfig"))

    def set_cache_config(self, config: FuncCache) -> None:
        """Set the preferred split between L1 and shared memory, for kernels that set none."""
        call_in(self._live(), "cuCtxSetCacheConfig", member(FuncCache, config))

    def set_flags(self, flags: ContextFlags) -> None:
        """Set the context's flags. For a non-primary context this needs CUDA 12.1."""
        state, flags = self._live(), member(ContextFlags, flags)
        if state.is_primary:
            call_in(state, "cuDevicePrimaryCtxSetFlags_v2", state.ordinal, flags)
        else:
            call_in(state, "cuCtxSetFlags", flags)

    def bind_to_thread(self) -> None:
        """Make this the calling thread's current context, for other code that expects one."""
        handle = call_in(self._live(), "cuCtxGetCurrent")  # This raises if it has been reset.
        call_in(None, "cuCtxSetCurrent", handle)

    def synchronize(self) -> None:
        """Wait for all the work in the context, including other libraries' work.

        Ctrl-C interrupts the wait. If a host function raised an exception, it is raised here.
        """
        state = self._live()
        exports.wait_and_release(state)
        if failures:
            raise_failure(state)

    def load_module(self, code: Source, **options: Unpack[OptionArgs]) -> Module:
        """Load a path, PTX text (a `str` with a line break), bytes or a `DeviceCode`.

        The format is detected from the content: PTX, cubin, fatbin, or a host object or library
        with device code in it. A path ending in `.cu` is compiled. The options are `dlcm`, `dscm`,
        `max_registers`, `opt_level`, `lineinfo`, `debug`, `ptxas_options` and `force_ptx`. No
        option is ignored silently: one that cannot be applied raises an error or an
        `OptionIgnoredWarning`.

        >>> module = ctx.load_module("kernels/axpy.ptx", max_registers=32)
        """
        from cudrv.module import load_module  # Memory and copies need none of the file readers.

        return load_module(self._live(), code, **options)

    def load_triton(self, kernel: object, *, writes: Iterable[str | int] | None = None) -> Function:
        """Load a compiled Triton kernel, given as an object or as the path of its cached `.json`.

        The parameters have Triton's names and types. They exclude constants, arguments that Triton
        specialized away, and the scratch pointers, which cudrv supplies. Get its launch config from
        `config_for_grid`. If you pass a path, Triton does not need to be installed. `writes` is as
        for `Module.load_function`.
        """
        from cudrv.triton_kernels import load_triton

        return load_triton(self._live(), kernel, writes)

    def check_bounds(self) -> AbstractContextManager[None]:
        """Check each access of the kernels that any thread launches during a `with` block.

        Each launch waits for its kernel. If that went outside an array or its shared memory, the
        access is skipped, and the launch raises `OutOfBoundsError` with the line.

        >>> with ctx.check_bounds():
        ...     axpy.launch(config, r, 2.0, x, y, n)
        """
        from cudrv._gpu.launch.checking import checking

        return checking(self._live())

    def new_stream(self, priority: int = 0) -> Stream:
        """Create a non-blocking stream. A lower `priority` number means a higher priority."""
        state = self._live()
        priority = integer(priority, "priority", -(2**31))
        if priority:
            integer(priority, "This device's stream priority", *state.priority_range())
        return uninitialised(Stream)._adopt(new_stream(state, priority))

    def new_green_streams(self, *sm_counts: int) -> tuple[Stream, ...]:
        """Create a green-context stream for each count, on disjoint sets of multiprocessors.

        Each count is rounded up to what the device can grant: see `Stream.sm_count`. The context's
        arrays and functions work on these streams. This needs a driver for CUDA 12.5 or newer.
        """
        from cudrv._gpu.runtime.green_contexts import new_green_streams

        states = new_green_streams(self._live(), sm_counts)
        return tuple(uninitialised(Stream)._adopt(state) for state in states)

    def wrap_array(
        self, ptr: int, shape: Shape, dtype: DTypeLike, owner: object = None
    ) -> DeviceArray:
        """Wrap device memory that other code allocated in a `DeviceArray`, which never frees it.

        The array keeps `owner` alive until the work on it has finished, and is ordered with other
        wrappers of the same addresses. If the memory is an array's, pass that as `owner`. Work
        then waits for the owner's data, and stays ordered with an array of cudrv, PyTorch or CuPy.
        A write is seen by autograd, and is refused for a JAX array or a read-only one.
        """
        element, ptr = element_of(dtype), integer(ptr, "ptr", 0, 2**63 - 1)
        extents, nbytes = checked_shape(shape, element)
        if isinstance(owner, DeviceArray):
            check_usable()
            whole = owner._live()
            if whole.context is self._live() and 0 <= ptr - whole.ptr <= whole.nbytes - nbytes:
                return owner._view(extents, element, ptr - owner._ptr)
        from cudrv._gpu.interop.wrapping import wrapped  # Few programs need it.

        return whole_array(wrapped(self._live(), ptr, nbytes, owner), extents, element)

    def wrap_stream(self, foreign: AnyStream | int) -> Stream:
        """Wrap another library's stream object, which is kept alive, or a raw `CUstream`.

        The stream must exist for as long as any array that was used on it.
        """
        state = self._live()
        if isinstance(foreign, int):
            handle = integer(foreign, "A stream's handle", 0, 2**64 - 1)
            return uninitialised(Stream)._adopt(existing_stream(state, handle, lasting=True))
        return uninitialised(Stream)._adopt(resolve_stream(state, foreign, lasting=True))

    def new_event(self, timing: bool = False, *, interprocess: bool = False) -> Event:
        """Create an event. `elapsed_ms` needs `timing`, and `ipc_handle` needs `interprocess`."""
        if timing and interprocess:
            raise ValueError(
                "An interprocess event cannot have timing=True. Create two separate events."
            )
        state = self._live()
        event = interprocess_event(state) if interprocess else spare_event(state, timing)
        return uninitialised(Event)._adopt(event)

    def alloc_pinned(self, shape: Shape, dtype: DTypeLike) -> HostArray:
        """Allocate an uninitialized NumPy array in pinned (page-locked) host memory.

        Such an array can be copied asynchronously, and can be passed directly to a kernel.

        >>> pinned = ctx.alloc_pinned(n, "float32")
        >>> stream.memcpy_dtoh(x, pinned, blocking=False)
        >>> stream.synchronize()
        """
        return pinned.pinned_array(self._live(), shape, dtype)

    def pin(self, array: HostArray) -> PinnedRegion:
        """Pin (page-lock) an existing NumPy array until the result is closed or dropped."""
        return pinned.pin(self._live(), array)

    def alloc_managed(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate an uninitialized array in managed (unified) memory. See its `host_view`."""
        array = self._alloc_unpooled(shape, dtype, "managed")
        if array._nbytes:
            add_region(array._live(), array._ptr)
        return array

    def alloc_shareable(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate an uninitialized array that another process can open. See its `ipc_handle`."""
        return self._alloc_unpooled(shape, dtype, "shareable")

    def open_ipc_array(self, handle: IpcHandle) -> DeviceArray:
        """Open another process's array.

        cudrv does not synchronize the two processes. Do that yourself, for example with an
        interprocess event.
        """
        from cudrv._gpu.memory.ipc import IpcHandle, open_memory

        expect(handle, IpcHandle, "handle")
        if handle._shape is None or handle._element is None:
            raise TypeError("This is an event's handle. Open it with open_ipc_event.")
        element = handle._element
        nbytes = math.prod(handle._shape) * element.size
        allocation = open_memory(self._live(), handle)
        ptr = allocation.ptr + handle._offset
        return uninitialised(DeviceArray)._adopt(allocation, ptr, nbytes, handle._shape, element)

    def open_ipc_event(self, handle: IpcHandle) -> Event:
        """Open another process's event."""
        from cudrv._gpu.memory.ipc import IpcHandle, open_event

        expect(handle, IpcHandle, "handle")
        if handle._shape is not None:
            raise TypeError("This is an array's handle. Open it with open_ipc_array.")
        return uninitialised(Event)._adopt(open_event(self._live(), handle))

    def trim_memory(self) -> None:
        """Wait for all the context's work, and give back the memory that is kept for reuse."""
        pool.trim(self._live())

    @contextlib.contextmanager
    def profile(self) -> Generator[None, None, None]:
        """Start the profiler at the beginning of a `with` block, and stop it at the end.

        Run the program under `nsys profile -c cudaProfilerApi` or `ncu --profile-from-start no`.
        """
        state = self._live()
        try:
            call_in(state, "cuProfilerStart")
            yield
        finally:
            call_in(state, "cuProfilerStop")

    def close(self) -> None:
        """Release this reference. Objects that were created from the context keep it alive.

        Closing the last open one waits for the context's work if frees are pending behind it.
        """
        state, self._state, self._opened = self._state, None, None
        if state is not None and state.opened() is None:
            with contextlib.suppress(Error, ValueError):  # After a fault, or in a capture.
                exports.wait_and_release_if_harmless(state)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Context) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def _describe(self, state: ContextState) -> str:
        kind = "" if state.is_primary else ", non-primary"
        try:
            return f"device {state.ordinal}: {self.name}, {self.arch}{kind}"
        except Error:
            return f"device {state.ordinal} (unusable){kind}"

    def _checked_ordinal(self) -> int:
        check_usable()
        return self._live().ordinal

    def _alloc_unpooled(self, shape: Shape, dtype: DTypeLike, kind: str) -> DeviceArray:
        element = element_of(dtype)
        extents, nbytes = checked_shape(shape, element)
        return whole_array(pool.allocate_unpooled(self._live(), nbytes, kind), extents, element)


Stream._context_type = Context
connect_runtime()
