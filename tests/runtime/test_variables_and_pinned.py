"""Variables and pinned memory are ordered between streams, unless a kernel polls them."""

import numpy as np
import pytest

from cudrv.driver import checked, ffi
from tests.support.foreign import Memory
from tests.support.variable_kernels import ONE_THREAD, VariableKernels


@pytest.fixture
def waits(driver, ctx, stream, other):
    """Whether the work that `second` queues on one stream waits for `first`'s on another."""

    def waits(first, second):
        ctx.synchronize()
        with driver.hold(stream):
            first(stream), second(other)
            return not other.is_complete()

    return waits


@pytest.fixture
def out(stream):
    return stream.alloc(2, "int32")


@pytest.mark.parametrize("with_ptx", [True, False])
@pytest.mark.parametrize("in_graph", [False, True])
def test_a_variable_is_ordered_with_the_kernels_that_use_it(ctx, stream, waits, with_ptx, in_graph):
    kernels, copy = VariableKernels(ctx, with_ptx), stream.alloc(4, "uint8")
    with stream.capture() as graph:
        kernels.write_total(np.float32(1.0))
    graph.kernels[0].set_arg(0, np.float32(2))
    launch = graph.launch if in_graph else lambda on: kernels.write_total(np.float32(1.0), on=on)

    def read(name):
        return lambda on: on.memcpy_dtod(kernels.module.get_global(name, "uint8"), copy)

    assert waits(launch, read("total")) and waits(read("total"), launch)
    assert waits(launch, read("weight")) == waits(read("weight"), launch) == (not with_ptx)
    assert not waits(launch, launch)
    ctx.event_tracking = False
    assert not waits(launch, read("total"))


def test_two_reads_of_a_constant_do_not_wait(ctx, stream, waits):
    kernels, (out, copy) = VariableKernels(ctx), (stream.alloc(1, "float32") for _ in range(2))
    weight = kernels.module.get_global("weight", "float32")

    def launch(on):
        kernels.read_weight(out, on=on)

    assert not waits(launch, lambda on: on.memcpy_dtod(weight, copy))
    assert waits(launch, lambda on: on.fill(weight, 1))


@pytest.fixture(params=["allocated", "registered", "another library's"])
def pinned(request, ctx):
    if request.param == "allocated":
        yield ctx.alloc_pinned(4, "int32")
    elif request.param == "registered":
        with ctx.pin(array := np.zeros(4, "int32")):
            yield array
    else:
        ctx.bind_to_thread()
        checked.cuMemHostAlloc(made := ffi.new("void **"), 16, 0)
        yield np.frombuffer(ffi.buffer(made[0], 16), "int32")
        ctx.synchronize()
        checked.cuMemFreeHost(made[0])


def test_pinned_memory_is_ordered_between_streams(ctx, stream, waits, pinned, out):
    kernels, target = VariableKernels(ctx), stream.alloc(2, "int32")

    def download(on):
        on.memcpy_dtoh(out, pinned[:2], blocking=False)

    def upload(part, to=target):
        return lambda on: on.memcpy_htod(part, to, blocking=False)

    assert waits(download, upload(pinned[1:3])) and waits(upload(pinned[:2]), download)
    assert waits(lambda on: kernels.set_flag(pinned, on=on), upload(pinned[2:]))
    assert not waits(download, upload(pinned[2:]))
    assert not waits(upload(pinned[:2]), upload(pinned[:2], out))
    ctx.event_tracking = False
    assert not waits(download, upload(pinned[:2]))


def test_a_host_function_is_ordered_by_its_pinned_arguments(driver, stream, other, pinned, out):
    pinned, seen = pinned[:2], []
    pinned[:] = 0
    stream.fill(out, 7)
    with driver.hold(stream):
        stream.memcpy_dtoh(out, pinned, blocking=False)
        other.launch_host_function(lambda array: seen.extend(array), pinned[::-1])
        driver.drain()
    other.synchronize()
    assert seen == [7, 7]


def test_a_polled_pinned_flag_is_not_ordered(ctx, stream, waits, pinned, out):
    kernels, table = VariableKernels(ctx), stream.pointer_table([pinned])
    for poll in 2 * [
        lambda on: kernels.wait_for_flag(pinned, out, on=on),
        lambda on: kernels.wait_for_job({"flag": pinned, "was_stopped": out}, on=on),
        lambda on: kernels.wait_for_entry(table, out, on=on),
        lambda on: kernels.take_flag(pinned, out, on=on),
        lambda on: kernels.fence_for_flag(pinned, out, on=on),
    ]:
        assert not waits(poll, lambda on: kernels.set_flag(pinned, on=on))


def test_a_polled_variable_is_not_ordered(ctx, waits, out):
    kernels = VariableKernels(ctx)
    stop = kernels.module.get_global("stop", "int32")
    for poll in (
        lambda on: kernels.wait_for_stop(out, on=on),
        lambda on: kernels.wait_for_flag(stop, out, on=on),
    ):
        assert not waits(poll, lambda on: on.fill(stop, 1))


@pytest.mark.parametrize(
    ("access", "is_poll"),
    [
        ("atom.global.add.u32 seen, [flag], 0", True),
        ("atom.sys.or.b32 seen, [flag], 0", True),
        ("atom.global.cas.b32 seen, [flag], one, one", True),
        ("ld.global.cv.u32 seen, [flag]", True),
        ("atom.global.add.u32 seen, [flag], 1", False),
        ("atom.global.exch.b32 seen, [flag], 0", True),
        ("atom.global.cas.b32 seen, [flag], one, 0", True),
        ("membar.sys; ld.global.u32 seen, [flag]", True),
        ("atom.global.cas.b32 seen, [flag], seen, one", False),
        ("atom.global.cas.b32 seen, [flag], 0, one; st.global.u32 [flag], 0", False),
        ("ld.global.u32 seen, [flag]; add.u32 one, one, 1; sub.u32 seen, seen, one", False),
    ],
)
def test_an_atomic_that_only_reads_and_a_loop_that_only_waits_poll_too(ctx, waits, access, is_poll):
    module = ctx.load_module(f"""
        .version 7.0
        .target sm_75
        .address_size 64
        .global .u32 stop;
        .entry wait() {{
            .reg .b32 seen, one; .reg .u64 flag; .reg .pred is_clear;
            mov.u64 flag, stop; mov.b32 one, 1;
            AGAIN: {access}; setp.eq.u32 is_clear, seen, 0; @is_clear bra AGAIN;
        }}
    """)
    wait, stop = module.load_function("wait"), module.get_global("stop")
    is_ordered = waits(lambda on: wait.launch(ONE_THREAD, stream=on), lambda on: on.fill(stop, 1))
    assert is_ordered != is_poll


def test_a_polled_flag_stays_alive_and_what_is_beside_it_stays_ordered(driver, ctx, stream, waits):
    kernels, result = VariableKernels(ctx), ctx.alloc_pinned(2, "int32")
    flag = ctx.alloc_pinned(1 << 20, "int32")  # Too large to be kept spare.
    assert waits(
        lambda on: kernels.wait_for_job({"flag": flag, "was_stopped": result}, on=on),
        lambda on: kernels.set_flag(result, on=on),
    )
    address = flag.ctypes.data
    with driver.hold(stream):
        kernels.wait_for_flag(flag, result, on=stream)
        flag = None
        assert ctx.alloc_pinned(1 << 20, "int32").ctypes.data != address


@pytest.mark.parametrize("owner", [type(None), object])
def test_two_wrappers_of_one_address_are_ordered(ctx, kernels, stream, waits, owner):
    whole = stream.alloc(8, "float32")

    def using(kernel, start, stop):
        return lambda on: kernel(
            ctx.wrap_array(whole.ptr + 4 * start, stop - start, "float32", owner()), on=on
        )

    assert waits(using(kernels.write, 0, 5), using(kernels.read, 4, 8))
    assert waits(using(kernels.read, 2, 3), using(kernels.write, 0, 8))
    assert not waits(using(kernels.write, 0, 4), using(kernels.write, 4, 8))
    assert not waits(using(kernels.read, 0, 8), using(kernels.read, 0, 8))


def test_a_graph_leaves_a_flag_between_its_writes_free(ctx, stream, waits, pinned):
    kernels, one = VariableKernels(ctx), stream.alloc(1, "int32")
    with stream.capture() as graph:
        kernels.set_flag(pinned[:1]), kernels.wait_for_flag(pinned[1:2], pinned[2:3])

    def write(index):
        return lambda on: on.memcpy_dtoh(one, pinned[index : index + 1], blocking=False)

    assert [waits(graph.launch, write(index)) for index in range(4)] == [True, False, True, False]
    graph.kernels[0].set_arg(0, pinned[3:])
    assert [waits(graph.launch, write(index)) for index in range(4)] == [False, False, True, True]


def test_wrappers_of_separate_allocations_never_wait(ctx, kernels, waits):
    blocks = sorted((Memory(ctx) for _ in range(40)), key=lambda block: block.ptr)
    wrappers = [ctx.wrap_array(block.ptr, 8, "float32") for block in blocks]
    apart = wrappers.pop(2)
    assert not waits(
        lambda on: [kernels.write(each, on=on) for each in wrappers],
        lambda on: kernels.write(apart, on=on),
    )


def test_a_wrapper_of_pinned_memory_is_ordered_as_that_is(ctx, waits, pinned, out):
    kernels, wrapper = VariableKernels(ctx), ctx.wrap_array(pinned.ctypes.data, 4, "int32")

    def write(on):
        kernels.set_flag(pinned, on=on)

    assert waits(lambda on: on.memset_zeros(wrapper), write)
    assert not waits(lambda on: kernels.wait_for_flag(wrapper, out, on=on), write)
    pinned.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernels.set_flag(ctx.wrap_array(pinned.ctypes.data, 4, "int32", pinned))
    kernels.set_flag(ctx.wrap_array(out.ptr, 1, "int32", pinned))  # This one is not its memory.
