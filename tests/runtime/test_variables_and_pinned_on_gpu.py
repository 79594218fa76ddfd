"""Variables and pinned memory are ordered between streams, unless a kernel polls them."""

import asyncio
import time

import numpy as np
import pytest

import cudrv
from tests.support.variable_kernels import VariableKernels

pytestmark = pytest.mark.gpu

N = 1024


def warm(ctx, with_ptx=True):
    """A first launch may wait for the whole context."""
    kernels, out = VariableKernels(ctx, with_ptx), ctx.default_stream.alloc(1, "float32")
    (
        kernels.read_weight(out),
        kernels.write_total(np.float32(0.0)),
        kernels.set_flag(out.view("int32")),
    )
    ctx.synchronize()
    return kernels


@pytest.mark.parametrize("with_ptx", [True, False])
@pytest.mark.parametrize("slow", ["copy", "kernel"])
def test_a_constant_is_ordered_with_its_kernel(ctx, hold, stream, other, with_ptx, slow):
    kernels, out = warm(ctx, with_ptx), stream.alloc_zeros(1, "float32")
    weight = kernels.module.get_global("weight", "float32")
    stream.fill(weight, 1)
    ctx.synchronize()
    with hold(stream if slow == "copy" else other):
        stream.fill(weight, 2)
        kernels.read_weight(out, on=other)
        stream.fill(weight, 3)
    assert out.item() == 2


@pytest.mark.parametrize("with_ptx", [True, False])
@pytest.mark.parametrize("in_graph", [False, True])
def test_a_variable_is_read_after_a_launch_before_get_global(ctx, hold, stream, with_ptx, in_graph):
    kernels = warm(ctx, with_ptx)
    with stream.capture() as graph:
        kernels.write_total(np.float32(7.0))
    with hold(stream) as gate:
        graph.launch() if in_graph else kernels.write_total(np.float32(7.0), on=stream)
        total = kernels.module.get_global("total", "float32")
        gate.open_on_wait()
        assert total.item() == 7


@pytest.mark.parametrize("with_ptx", [True, False])
def test_a_variable_orders_no_kernel_after_another(ctx, hold, stream, other, with_ptx):
    kernels = warm(ctx, with_ptx)
    total = kernels.module.get_global("total", "float32")
    with hold(stream):
        kernels.write_total(np.float32(1.0), on=stream)
        kernels.write_total(np.float32(2.0), on=other)
        other.synchronize()
    assert total.item() == 1


@pytest.mark.parametrize("owner", ["cudrv", "PyTorch"])
def test_a_download_and_an_upload_of_pinned_memory(ctx, hold, stream, other, owner):
    if owner == "cudrv":
        pinned = ctx.alloc_pinned(N, "float32")
        pinned[:] = 0
    else:
        pinned = pytest.importorskip("torch").zeros(N).pin_memory()
    source, target = stream.clone_htod(np.ones(N, "float32")), other.alloc(N, "float32")
    with hold(stream):
        stream.memcpy_dtoh(source, pinned, blocking=False)
        other.memcpy_htod(pinned, target, blocking=False)
    assert (target.numpy() == 1).all()


@pytest.mark.parametrize("route", ["name", "variable", "pinned", "struct", "table"])
def test_a_flag_still_stops_a_running_kernel(ctx, stream, other, route):
    kernels, was_stopped = warm(ctx), stream.alloc_zeros(1, "int32")
    if route in ("name", "variable"):
        flag = kernels.module.get_global("stop", "int32")
    else:
        flag = ctx.alloc_pinned(2, "int32")
        flag[:] = 0
    table = stream.pointer_table([flag])
    if route == "name":
        kernels.wait_for_stop(was_stopped, on=stream)
    elif route == "struct":
        kernels.wait_for_job({"flag": flag, "was_stopped": was_stopped}, on=stream)
    elif route == "table":
        kernels.wait_for_entry(table, was_stopped, on=stream)
    else:
        kernels.wait_for_flag(flag, was_stopped, on=stream)
    kernels.set_flag(flag, on=other)
    assert was_stopped.item() == 1


def test_a_flag_between_a_graphs_writes_stops_its_running_kernel(ctx, stream, other):
    kernels, words = warm(ctx), ctx.alloc_pinned(3, "int32")
    words[:] = 0
    with stream.capture() as graph:
        kernels.set_flag(words[:1]), kernels.wait_for_flag(words[1:2], words[2:])
    graph.launch()
    kernels.set_flag(words[1:2], on=other)
    ctx.synchronize()
    assert words.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["take_flag", "fence_for_flag"])
def test_a_flag_stops_a_loop_that_has_no_volatile_read(ctx, stream, other, name):
    kernels, was_stopped = warm(ctx), stream.alloc_zeros(1, "int32")
    kernels.module.load_function(name)
    flag = ctx.alloc_pinned(2, "int32")
    flag[:] = 0
    getattr(kernels, name)(flag, was_stopped, on=stream)
    kernels.set_flag(flag, on=other)
    deadline = time.monotonic() + 10
    while not (is_done := stream.is_complete()) and time.monotonic() < deadline:
        pass
    flag[0] = 1  # The kernel ends even if the test fails.
    assert is_done and was_stopped.item() == 1


@pytest.mark.parametrize("kind", ["array", "memoryview", "tensor"])
def test_a_host_function_follows_the_download_of_its_argument(ctx, hold, stream, other, kind):
    pinned, sevens, seen = ctx.alloc_pinned(2, "int32"), stream.clone_htod(np.int32([7, 7])), []
    pinned[:] = 0
    if kind == "tensor":
        pinned = pytest.importorskip("torch").from_numpy(np.int32([0, 0])).pin_memory()
    elif kind == "memoryview":
        pinned = pinned.data
    with hold(stream) as gate:
        stream.memcpy_dtoh(sevens, pinned, blocking=False)
        other.launch_host_function(lambda array: seen.extend(array.tolist()), pinned)
        gate.open_on_wait()
        other.synchronize()
    assert seen == [7, 7]


def test_each_task_has_its_own_block(ctx, real_kernels, hold, stream, other):
    fill, config = real_kernels.module.load_function("fill"), cudrv.LaunchConfig(1, 1)

    async def job(own, x):
        with own.using(x):
            await asyncio.sleep(0)
            fill.launch(config, x.ptr, 1.0, 1)

    async def both():
        await asyncio.gather(job(stream, first), job(other, second))

    first, second = stream.alloc_zeros(1, "float32"), other.alloc_zeros(1, "float32")
    with hold(other):
        asyncio.run(both())
        assert stream.clone_dtoh(first)[0] == 1
    assert second.item() == 1


def test_two_wrappers_of_one_address_are_ordered(ctx, real_kernels, hold, stream, other):
    memory, out = stream.alloc_zeros(N, "float32"), other.alloc_zeros(N, "float32")
    ctx.synchronize()
    with hold(stream):
        real_kernels.fill(ctx.wrap_array(memory.ptr, N, "float32"), 3, on=stream)
        real_kernels.twice(out, ctx.wrap_array(memory.ptr, N, "float32", [memory]), on=other)
    assert (out.numpy() == 6).all()


def test_a_wrapper_of_a_read_only_array_is_only_read(ctx, real_kernels, stream):
    pinned, out = ctx.alloc_pinned(N, "float32"), stream.alloc_zeros(N, "float32")
    pinned[:], pinned.flags.writeable = 3, False
    wrapper = ctx.wrap_array(pinned.ctypes.data, N, "float32", pinned)
    with pytest.raises(ValueError, match="read-only"):
        real_kernels.fill(wrapper, 1)
    real_kernels.twice(out, wrapper)
    assert (out.numpy() == 6).all()


def test_a_host_functions_exception_is_raised_through_two_joins(ctx, stream, other):
    earlier, last = stream.fork(), ctx.new_stream()
    stream.launch_host_function({}.pop, "upstream")
    other.join(stream), last.join(other)
    while not last.is_complete():
        pass
    earlier.synchronize()
    with pytest.raises(KeyError, match="upstream"):
        last.synchronize()
    stream.synchronize()
