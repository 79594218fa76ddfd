"""`Stream`: a queue of work on a GPU, with the allocations and copies that are ordered on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from cudrv._gpu.core import accelerated
from cudrv._gpu.interop.array_view import lender_changes
from cudrv._gpu.interop.arrays import read_own
from cudrv._gpu.interop.streams import AnyStream, resolve_stream
from cudrv._gpu.interop.using import using
from cudrv._gpu.memory.boxes import checked_box
from cudrv._gpu.memory.elements import (
    HostArray,
    Shape,
    checked_shape,
    element_of,
)
from cudrv._gpu.memory.host_regions import host_use
from cudrv._gpu.memory.pool import allocate
from cudrv._gpu.memory.sides import OnHost, fillable, in_host_memory, on_device, on_host
from cudrv._gpu.memory.transfers import copy_on_devices, transfer
from cudrv._gpu.runtime import host_functions
from cudrv._gpu.runtime.checks import expect
from cudrv._gpu.runtime.events import spare_event
from cudrv._gpu.runtime.handles import backlog, collect
from cudrv._gpu.runtime.resource import Resource, uninitialised
from cudrv._gpu.runtime.stream_state import DEFAULT_STREAM, StreamState, new_stream
from cudrv._gpu.runtime.waiting import is_ready
from cudrv._gpu.runtime.work import run
from cudrv._util.foreign_names import explains_foreign_names
from cudrv.array import DeviceArray, whole_array
from cudrv.driver import checked, lib
from cudrv.enums import DeviceAttribute
from cudrv.event import Event

if TYPE_CHECKING:
    from cudrv._gpu.interop.array_types import AnyArray, HostData
    from cudrv.context import Context
    from cudrv.function import Function
    from cudrv.graph import Graph
    from cudrv.launch_builder import LaunchBuilder
    from cudrv.texture import Texture


@accelerated
@explains_foreign_names
class Stream(Resource[StreamState]):
    """A CUDA stream, with stream-ordered allocations and copies. Get one from a `Context`.

    If you use an array on one stream and then on another, cudrv synchronizes them for you. The
    device side of a copy may also be another library's array, a texture, or a strided view that one
    2-D or 3-D copy can express. The host may read or change its data as soon as a copy returns.
    With `blocking=False`, which needs pinned memory, the copy is asynchronous instead.
    """

    _made_by = "ctx.new_stream() or ctx.wrap_stream(foreign)"
    __slots__ = ()
    _context_type: ClassVar[type[Context]]  # That module imports this one, and sets it.

    @property
    def context(self) -> Context:
        """The stream's context. For a stream in a green context, this is the primary context."""
        return uninitialised(self._context_type)._adopt(self._live().context)

    @property
    def handle(self) -> int:
        """The driver's handle, for other libraries. It is valid while this object is open."""
        state = self._live()
        state.forbid_reuse()  # Other code may change its attributes.
        return state.value

    @property
    def sm_count(self) -> int:
        """The number of multiprocessors that it can use: all, unless it is in a green context."""
        return self._live().sm_count()

    def alloc(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate an uninitialized array from the stream-ordered memory pool.

        >>> matrix = stream.alloc((64, 128), "float32")
        """
        element = element_of(dtype)
        extents, nbytes = checked_shape(shape, element)
        return whole_array(allocate(self._here(), nbytes), extents, element)

    def alloc_zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate an array, and fill it with zeros."""
        array = self.alloc(shape, dtype)
        self.memset_zeros(array)
        return array

    def alloc_pitched(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate an uninitialized 2-D or 3-D array whose rows are padded for alignment.

        The pitch is the array's `strides[-2]`.
        """
        state, element = self._here(), element_of(dtype)
        extents, _ = checked_shape(shape, element)
        if len(extents) not in (2, 3):
            raise ValueError(
                f"A pitched array has 2 or 3 axes, but the shape is {extents}. Use alloc instead."
            )
        # This is cuMemAllocPitch's padding. That call is not stream-ordered, so the pool is used.
        alignment = state.context.attribute(DeviceAttribute.TEXTURE_ALIGNMENT)
        step = math.lcm(alignment, element.size) // element.size
        padded = (*extents[:-1], -(-extents[-1] // step) * step)
        whole = self.alloc(padded, dtype)
        memory = whole._live()
        memory.pitch, memory.row_bytes = padded[-1] * element.size, extents[-1] * element.size
        return whole[..., : extents[-1]]

    def new_texture(
        self,
        data: HostData | Texture,
        *,
        channels: int = 1,
        filter: Literal["nearest", "linear"] = "nearest",
        address: Literal["clamp", "wrap", "mirror", "border"] = "clamp",
        normalized_coords: bool = False,
        normalized_values: bool = False,
        layered: bool = False,
    ) -> Texture:
        """Create a texture from a copy of `data`, a host or device array of one to three axes.

        The axes are in NumPy's order, so the last one is the kernel's x coordinate. With 2 or 4
        `channels`, the data has an extra last axis for them. With `layered`, the first axis indexes
        the layers. `normalized_coords` makes coordinates run from 0 to 1, and `normalized_values`
        makes the kernel read 8-bit and 16-bit integers as floats. An option that the hardware would
        ignore raises an error.

        >>> image = stream.new_texture(np.ones((64, 64), "float32"), filter="linear")
        """
        from cudrv.texture import new_texture

        sampling = filter, address, normalized_coords, normalized_values
        return new_texture(self._here(), data, channels, layered, *sampling)

    def fill(self, array: AnyArray, value: object) -> None:
        """Set every element of an array or view to `value`, which is checked like an argument."""
        from cudrv._gpu.memory.element_values import element_bytes
        from cudrv._gpu.memory.fills import fill

        state = self._here()
        target = fillable(array, state)
        fill(state, target, element_bytes(target.element, value))

    def memset_zeros(self, array: AnyArray) -> None:
        """Fill a device array with zeros. It accepts the same strided views as a copy."""
        state = self._here()
        target = fillable(array, state)
        if target.strides is not None:
            checked_box(target._replace(strides=None), target)
            self.fill(array, bytes(target.element.size))
        elif target.nbytes:
            fill = partial(checked.cuMemsetD8Async, target.ptr, 0, target.nbytes, state.value)
            run(state, [target.operand(True), *lender_changes(target.memory)], fill)

    def clone_htod(self, host: HostData) -> DeviceArray:
        """Copy a NumPy array or a buffer into a new device array of the same shape and type.

        >>> indices = stream.clone_htod(np.arange(n, dtype="int32"))
        """
        if type(host) is np.ndarray and host.dtype.isnative and not host.dtype.names:
            array = self.alloc(host.shape, host.dtype)
            self.memcpy_htod(host, array)
            return array
        state = self._here()
        source = on_host(host, state, writes=False)
        allocation = allocate(state, source.array.nbytes)
        array = whole_array(allocation, source.array.shape, source.element)
        transfer(state, source, read_own(array), upload=True, blocking=True)
        return array

    def clone_dtoh(self, device: AnyArray | Texture) -> HostArray:
        """Copy a device array into a new NumPy array of the same shape and type."""
        if isinstance(device, DeviceArray):
            array = np.empty(device._shape, device._element.numpy_dtype())
            self.memcpy_dtoh(device, array)
            return array
        state = self._here()
        source = on_device(device, state, writes=False)
        array = np.empty(source.shape, source.element.numpy_dtype())
        transfer(state, OnHost(array, source.element, True), source, upload=False, blocking=True)
        return array

    def clone_dtod(self, device: AnyArray | Texture) -> DeviceArray:
        """Copy an array on any device into a new, contiguous array on this stream's device."""
        if isinstance(device, DeviceArray) and device._element.dtype is not None:
            array = self.alloc(device._shape, device._element.dtype)
            self.memcpy_dtod(device, array)
            return array
        state = self._here()
        source = on_device(device, state, writes=False, anywhere=True)
        array = whole_array(allocate(state, source.nbytes), source.shape, source.element)
        copy_on_devices(state, source, read_own(array))
        return array

    def memcpy_htod(self, src: HostData, dst: AnyArray | Texture, *, blocking: bool = True) -> None:
        """Copy a host array or buffer into a device array of the same type and size.

        >>> stream.memcpy_htod(np.ones(10, "float32"), x[:10])
        """
        state = self._here()
        source, target = on_host(src, state, writes=False), on_device(dst, state, writes=True)
        transfer(state, source, target, upload=True, blocking=blocking)

    def memcpy_dtoh(self, src: AnyArray | Texture, dst: HostData, *, blocking: bool = True) -> None:
        """Copy a device array into a host array or buffer of the same type and size."""
        state = self._here()
        source, target = on_device(src, state, writes=False), on_host(dst, state, writes=True)
        transfer(state, target, source, upload=False, blocking=blocking)

    def memcpy_dtod(self, src: AnyArray | Texture, dst: AnyArray | Texture) -> None:
        """Queue a copy between device arrays of the same type and size.

        If one of them is on another device, this is a peer copy. The host never waits.
        """
        state = self._here()
        source = on_device(src, state, writes=False, anywhere=True)
        copy_on_devices(state, source, on_device(dst, state, writes=True, anywhere=True))

    def prefetch(self, array: DeviceArray, *, to_host: bool = False) -> None:
        """Prefetch managed memory to this stream's device, or to the host.

        It does nothing on a device that lacks concurrent managed access.
        """
        expect(array, DeviceArray, "The array")
        if array._live().kind != "managed":
            raise TypeError("Only an array from Context.alloc_managed can be prefetched.")
        state, source = self._here(), read_own(array)
        place = lib.CU_DEVICE_CPU if to_host else state.context.ordinal
        with state.context.current():
            state.refuse_in_capture("prefetch")
        if source.nbytes and state.context.attribute(DeviceAttribute.CONCURRENT_MANAGED_ACCESS):
            _, start, stop, _ = operand = source.operand(False)
            move = partial(checked.cuMemPrefetchAsync, start, stop - start, place, state.value)
            run(state, [operand], move)

    def synchronize(self) -> None:
        """Wait until all the work queued so far has finished. Ctrl-C interrupts the wait.

        If a host function on this stream raised an exception, it is raised here.
        """
        state = self._here()
        with state.context.current():
            state.refuse_in_capture("synchronize")
            state.wait()
        host_functions.after_wait(state)

    def is_complete(self) -> bool:
        """Return whether all the work queued so far has finished."""
        state = self._here()
        with state.context.current():
            state.refuse_in_capture("ask whether the work is complete")
            complete = is_ready("cuStreamQuery", state.value)
        if backlog and complete:
            collect()
        return complete

    def wait(self, event: Event) -> None:
        """Make the work queued from now on wait for `event`. The host does not wait."""
        expect(event, Event, "The event")
        event._live().hold_back(self._here())

    def record_event(self, timing: bool = False) -> Event:
        """Record a new event after the work queued so far. `elapsed_ms` needs `timing=True`."""
        state = self._here()
        event = spare_event(state.context, timing)
        event.record(state)
        return uninitialised(Event)._adopt(event)

    def fork(self) -> Stream:
        """Create a stream that starts after the work queued here so far.

        It has the same priority, and runs on the same multiprocessors.
        """
        state = self._here()
        branch = uninitialised(Stream)._adopt(
            new_stream(state.context, state.priority(), state.green)
        )
        branch.join(self)
        return branch

    def join(self, other: AnyStream) -> None:
        """Make the work queued here from now on wait for the work queued on `other` so far."""
        if not isinstance(other, Stream):  # One of ours may be on any device.
            other = uninitialised(Stream)._adopt(resolve_stream(self._live().context, other))
        self.wait(other.record_event())

    def launch_builder(self, function: Function) -> LaunchBuilder:
        """The same as `function.launch_builder(self)`."""
        if not hasattr(function, "launch_builder") or isinstance(function, Stream):
            raise TypeError(f"Expected a cudrv.Function, not {type(function).__name__}.")
        return function.launch_builder(self)

    def pointer_table(self, arrays: Iterable[object]) -> DeviceArray:
        """Return a `uint64` device array of the addresses of `arrays`, for a `T**` parameter.

        A launch that is given the table checks each of the arrays, synchronizes with their other
        uses, and keeps them alive.
        """
        from cudrv._gpu.launch.tables import pointees

        content = pointees(self._here(), arrays)
        table = self.clone_htod(np.frombuffer(b"".join(content.addresses), "uint64"))
        table._live().owner = content
        return table

    def launch_host_function(self, function: Callable[..., object], *args: object) -> None:
        """Call `function(*args)` in stream order, on one of the driver's threads.

        Later work on the stream waits for it, and it counts as a write to each pinned array or
        tensor in `args`. It must not call CUDA, and cudrv's calls raise an error there. An
        exception from it is raised by the next wait for this stream, or for one that has waited for
        it. If there is none, it is printed at exit, and the exit status is 120.
        """
        if not callable(function):
            raise TypeError(f"A host function must be callable, not {type(function).__name__}.")
        state, operands = self._here(), []
        for arg in args:
            if (array := in_host_memory(arg, state)) is not None:
                operands += host_use(state.context, array)
        host_functions.enqueue(state, partial(function, *args), operands)

    def capture(self) -> AbstractContextManager[Graph]:
        """Capture the work of a `with` block into a `Graph`, without running it.

        In the block, launches with no `stream=` go to this stream. Streams that are forked in the
        block become part of the graph, and are joined at its end. An exception ends the capture and
        leaves the stream usable.

        >>> with stream.capture() as graph:
        ...     axpy.launch(config, r, 2.0, x, y, n)
        >>> graph.launch()
        """
        from cudrv.graph import capture  # Copies alone need none of what launches import.

        return capture(self._here())

    def capture_while(self, flag: AnyArray) -> AbstractContextManager[None]:
        """In a capture, record a `with` block as a loop that runs while `flag` is not zero.

        The loop is a conditional graph node. `flag` is a one-element int32 device array, which the
        GPU reads before each iteration. Loops and branches can be nested. If an exception leaves
        the block, its body never runs. This needs a driver for CUDA 12.3 or newer.

        >>> flag = stream.clone_htod(np.ones(1, "int32"))
        >>> with stream.capture() as loop, stream.capture_while(flag):
        ...     stream.fill(flag, 0)
        """
        from cudrv.graph import capture_conditional

        return capture_conditional(self._here(), flag, is_loop=True)

    def capture_if(self, flag: AnyArray) -> AbstractContextManager[None]:
        """Like `capture_while`, but record a branch that runs once if `flag` is not zero."""
        from cudrv.graph import capture_conditional

        return capture_conditional(self._here(), flag, is_loop=False)

    def using(self, *arrays: object) -> AbstractContextManager[None]:
        """Treat the work that a `with` block queues on this stream as a write to each array.

        Use it around driver calls, other libraries' calls, and kernels that are given raw pointers.
        The work is synchronized with the arrays' other uses, and the arrays stay alive until it has
        finished. In the block, the context is current, and the launches of this thread or
        asyncio task go to this stream unless they name another.

        >>> with stream.using(r):
        ...     axpy.launch(config, r.ptr, 2.0, x, y, n)
        """
        return using(self._here(), arrays)

    def close(self) -> None:
        """Release the stream. Its queued work still runs.

        The default and per-thread streams belong to the context, and stay open.
        """
        state = self._state
        if state is not None and state.value not in (DEFAULT_STREAM, lib.CU_STREAM_PER_THREAD):
            super().close()

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return `(0, handle)`, so that other libraries accept this object as a stream."""
        return 0, self.handle

    def _here(self) -> StreamState:
        return self._live().here()

    def _describe(self, state: StreamState) -> str:
        names = {DEFAULT_STREAM: "default", lib.CU_STREAM_PER_THREAD: "per-thread"}
        return f"{names.get(state.value, hex(state.value))} on device {state.context.ordinal}"
