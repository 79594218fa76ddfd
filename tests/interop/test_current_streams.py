"""PyTorch's and CuPy's current streams and captures, on models of those libraries."""

import contextlib
import threading
import types
import weakref

import numpy as np
import pytest

import cudrv
from cudrv.driver import checked
from tests.support import libraries
from tests.support.foreign import ForeignStream, Table, set_current_stream
from tests.support.recorded_kernels import Kernels
from tests.support.variable_kernels import VariableKernels


@pytest.fixture
def torchs(ctx, monkeypatch):
    libraries.model_torch(monkeypatch)
    side = ForeignStream(ctx)
    set_current_stream(side.handle)
    yield side
    set_current_stream(0)


@pytest.fixture
def cupys(ctx, monkeypatch):
    return libraries.model_cupy(monkeypatch, [ctx]).machine.streams[0]


@pytest.fixture(params=["torchs", "cupys"])
def theirs(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def x(stream):
    array = stream.alloc_zeros(8, "float32")
    stream.synchronize()
    return array


def test_work_with_no_stream_goes_to_the_librarys(driver, ctx, kernels, stream, theirs, x):
    event = ctx.new_event()
    for _ in range(2):
        kernels.write(x), kernels.write(x.ptr), x.numpy(), x[0].item(), event.record()
    with stream.using():
        kernels.write(x)
    assert [each.stream for each in driver.launches] == [theirs.handle] * 4 + [stream.handle]
    assert [each.args["hStream"] for each in driver.calls_to("cuMemcpyDtoHAsync_v2")] == [
        theirs.handle
    ] * 4
    with driver.hold(theirs):
        event.record()
        assert not event.is_complete()


def test_pytorch_is_not_asked_before_it_has_started(driver, ctx, kernels, monkeypatch):
    torch, side = libraries.model_torch(monkeypatch), ForeignStream(ctx)
    set_current_stream(side.handle)
    for is_started in (False, False, True, True):
        torch.cuda.is_initialized = lambda answer=is_started: answer
        kernels.write(None)
    assert [each.stream for each in driver.launches] == [0, 0, side.handle, side.handle]


def test_a_cupy_that_cannot_start_stops_no_launch(driver, kernels, monkeypatch):
    def fail(_):
        raise RuntimeError("cudaErrorInsufficientDriver")

    libraries.install(monkeypatch, "cupy", cuda=types.SimpleNamespace(get_current_stream=fail))
    kernels.write(None), kernels.write(None)
    assert [each.stream for each in driver.launches] == [0, 0]


def test_of_two_libraries_pytorchs_is_used_unless_cupy_captures(
    driver, ctx, kernels, torchs, cupys
):
    for first, second in ((torchs, cupys), (cupys, torchs)):
        with driver.hold(first):
            kernels.write(None)
            assert not ctx.wrap_stream(second).is_complete()
    with cupys.capture():
        kernels.write(None)
    assert [each.stream for each in driver.launches] == [torchs.handle] * 2 + [cupys.handle]


@pytest.mark.parametrize("export", ["__dlpack__", "__cuda_array_interface__"])
@pytest.mark.parametrize("tracking", [True, False])
def test_an_exported_array_is_ordered_both_ways(
    driver, ctx, kernels, stream, theirs, x, export, tracking
):
    wrapped, ctx.event_tracking = ctx.wrap_stream(theirs), tracking
    with driver.hold(stream):
        kernels.write(x, on=stream)
        assert wrapped.is_complete()
        x.__dlpack__(stream=1) if export == "__dlpack__" else getattr(x, export)
        assert not wrapped.is_complete() or not tracking
    for first, second in ((stream, wrapped), (wrapped, stream)):
        ctx.synchronize()
        with driver.hold(first):
            kernels.write(x[4:], on=stream)
            assert not second.is_complete()


def test_an_exported_array_is_ordered_with_two_libraries(
    driver, ctx, kernels, stream, torchs, cupys, x
):
    x.__dlpack__(stream=-1)
    for each in (torchs, cupys):
        for first, second in ((stream, ctx.wrap_stream(each)), (each, stream)):
            ctx.synchronize()
            with driver.hold(first):
                stream.memset_zeros(x)
                assert not second.is_complete()


def test_a_wrapped_array_is_ordered_with_its_owner(driver, ctx, stream, other, x, torchs):
    tensor = Table(ctx)
    for owner, busy in ((x, other), (tensor, torchs)):
        alias = ctx.wrap_array(owner.ptr + 4, 2, "int32", owner)
        with driver.hold(busy):
            other.memset_zeros(x), stream.memset_zeros(alias)
            assert alias.ptr == owner.ptr + 4 and not stream.is_complete()
        ctx.synchronize()


def test_a_copy_to_another_context_follows_the_library_too(driver, theirs, x):
    x.__dlpack__(stream=-1)
    elsewhere = cudrv.Context.new_non_primary(0).new_stream()
    with driver.hold(theirs):
        copy = elsewhere.clone_dtod(x)
        assert not elsewhere.is_complete()
    assert not elsewhere.clone_dtoh(copy).any()


def test_the_host_waits_for_the_library_before_it_reads_an_exported_array(driver, ctx, theirs):
    managed = ctx.alloc_managed(8, "int32")
    managed.__dlpack__(stream=-1)
    driver.hold(theirs).open_on_wait()
    managed.host_view()
    assert ctx.wrap_stream(theirs).is_complete()


def test_a_foreign_graph_keeps_what_it_uses_until_it_is_destroyed(driver, ctx, stream, theirs):
    def function():
        pass

    kernels, x, pinned = Kernels(ctx), stream.alloc(8, "float32"), ctx.alloc_pinned(8, "float32")
    texture, wrapped = stream.new_texture(np.ones(8, "float32")), ctx.wrap_stream(theirs)
    stream.synchronize()
    with theirs.capture() as graph:
        kernels.read_write(pinned, x)
        kernels.taking(None)(texture)
        wrapped.launch_host_function(function)
    address, watched = x.ptr, [weakref.ref(function), weakref.ref(pinned.base)]
    before = driver.live()
    del kernels, x, pinned, texture, function
    ctx.trim_memory()
    kinds = "module", "texture_object", "array_memory", "pinned_memory"
    assert [driver.live()[kind] for kind in kinds] == [before[kind] for kind in kinds]
    assert driver.is_live(address) and watched[0]()
    graph.replay()
    del graph
    ctx.trim_memory()
    assert all(driver.live().get(kind, 0) < before[kind] for kind in kinds)
    assert not driver.is_live(address) and not watched[0]()


@pytest.mark.parametrize("way_in", ["wrapped", "handle", "join", "exported array"])
def test_our_stream_in_a_foreign_capture(driver, ctx, stream, theirs, x, way_in):
    kernels, captured = Kernels(ctx), theirs
    if way_in == "wrapped":
        stream = ctx.wrap_stream(theirs)
    elif way_in == "handle":
        captured = ForeignStream(ctx)
        captured.handle = stream.handle
    elif way_in == "exported array":
        x.__dlpack__(stream=-1)
    with captured.capture() as graph:
        if way_in == "join":
            stream.join(theirs)
        kernels.write(x, on=stream)
        if way_in == "join":
            ctx.wrap_stream(theirs).join(stream)
    del kernels
    ctx.trim_memory()
    graph.replay()
    assert [each.captured for each in driver.launches] == [True, False]


def test_an_event_that_another_library_records_in_its_capture_brings_our_stream_in(
    driver, ctx, stream, theirs, x
):
    kernels, event = Kernels(ctx), stream.record_event()
    handle = event.handle
    with theirs.capture() as graph:
        checked.cuEventRecord(handle, theirs.handle)
        stream.wait(event)
        kernels.write(x, on=stream)
        ctx.wrap_stream(theirs).join(stream)
    del kernels
    ctx.trim_memory()
    graph.replay()
    assert [each.captured for each in driver.launches] == [True, False]


def test_a_wait_for_the_context_spares_a_foreign_capture_of_our_stream(driver, ctx, stream, x):
    kernels, captured = Kernels(ctx), ForeignStream(ctx)
    captured.handle = stream.handle
    with captured.capture() as graph:
        kernels.write(x, on=stream)
        with pytest.raises(ValueError, match="would invalidate the capture"):
            ctx.synchronize()
    graph.replay()
    assert [each.captured for each in driver.launches] == [True, False]


def test_what_a_foreign_graph_uses_is_ordered_with_its_replays(driver, ctx, stream, theirs, x):
    kernels = VariableKernels(ctx)
    with theirs.capture():
        kernels.read_weight(x)
    for array in (x, kernels.module.get_global("weight")):
        with driver.hold(theirs):
            stream.memset_zeros(array)
            assert not stream.is_complete()
        ctx.synchronize()


def test_what_would_break_a_foreign_capture_is_refused(ctx, kernels, stream, theirs, x):
    x.__dlpack__(stream=-1)
    with stream.capture() as ours:
        kernels.write(x)
    with theirs.capture():
        for call in (
            x.numpy,
            lambda: stream.clone_dtoh(x),
            lambda: ctx.default_stream.memset_zeros(x),
            ours.launch,
            ctx.synchronize,
        ):
            with pytest.raises(ValueError, match="captur"):
                call()
        assert x.__cuda_array_interface__["data"][0] == x.ptr


def write_with_a_kernel(stream, array):
    Kernels(stream.context).write(array, on=stream)


def write_in_a_block(stream, array):
    with stream.using(array):
        checked.cuMemsetD8Async(array.ptr, 0, array.nbytes, stream.handle)


@pytest.mark.parametrize(
    "write",
    [
        lambda on, x: on.memset_zeros(x),
        lambda on, x: on.context.default_stream.fill(x[:2], 1),
        lambda on, x: on.memcpy_htod(np.ones(8, "float32"), x),
        lambda on, x: on.memcpy_dtod(x[:4], x[4:]),
        write_with_a_kernel,
        write_in_a_block,
    ],
)
def test_a_write_is_not_left_out_of_a_foreign_capture(driver, kernels, stream, theirs, x, write):
    with theirs.capture():
        write(stream, x)
        with pytest.raises(ValueError, match="runs once, now"):
            kernels.write(x)
        table = stream.alloc(8, "float32")
        write(stream, table)
        kernels.write(table)
    with theirs.capture():
        kernels.write(x)
    left_out = [False, False] if write is write_with_a_kernel else []
    assert [each.captured for each in driver.launches] == [*left_out, True, True]


def test_an_array_that_was_written_beside_a_foreign_capture_is_not_kept(
    ctx, driver, stream, theirs
):
    x = stream.alloc(8, "float32")
    with theirs.capture():
        stream.memset_zeros(x)
    address, x = x.ptr, None
    ctx.trim_memory()
    assert not driver.is_live(address)


def test_a_thread_that_has_ended_keeps_nothing_of_its_capture(ctx, driver, stream, torchs):
    def capture(x):
        set_current_stream(torchs.handle)
        with torchs.capture():
            stream.memset_zeros(x)

    x = stream.alloc(8, "float32")
    thread, address, x = threading.Thread(target=capture, args=[x]), x.ptr, None
    thread.start(), thread.join()
    ctx.trim_memory()
    assert not driver.is_live(address)


def test_a_graphs_write_is_not_left_out_of_a_foreign_capture(kernels, stream, theirs, x):
    with stream.capture() as ours:
        kernels.write(x)
    with theirs.capture():
        ours.launch(stream)
        with pytest.raises(ValueError, match="runs once, now"):
            kernels.read(x)


def test_a_write_after_a_captured_use_is_not_left_out(ctx, kernels, stream, theirs, x):
    first, second = (ctx.wrap_array(x.ptr, 8, "float32") for _ in range(2))
    with theirs.capture():
        kernels.read(first)
        with pytest.raises(ValueError, match="runs once, now"):
            kernels.write(second, on=stream)


def test_an_uncaptured_read_may_run_beside_a_foreign_capture(driver, kernels, stream, theirs, x):
    with theirs.capture():
        kernels.read(x, on=stream), kernels.write(x)
    assert [each.captured for each in driver.launches] == [False, True]


@pytest.mark.parametrize("kind", ["managed", "pinned", "reused pinned", "registered", "texture"])
def test_memory_from_a_foreign_captures_block_may_be_set(ctx, driver, kernels, x, theirs, kind):
    stream, table = ctx.default_stream, np.ones(8, "float32")
    for _ in range(200 if kind == "reused pinned" else 0):
        ctx.alloc_pinned(8, "float32"), ctx.synchronize()
    with theirs.capture():
        if kind == "texture":
            stream.memcpy_dtod(x, table := stream.new_texture(table))
        elif kind == "managed":
            stream.fill(table := ctx.alloc_managed(8, "float32"), 1)
        else:
            region = ctx.pin(table) if kind == "registered" else None
            table = table if region else ctx.alloc_pinned(8, "float32")
            stream.memcpy_dtoh(x, table)
        kernels.taking(None)(table)
    assert driver.launches[0].captured


def test_in_our_capture_an_array_and_its_export_are_one(driver, ctx, kernels, stream, other, x):
    x.__dlpack__(stream=-1)
    tensor = Table(ctx)
    tensor.ptr = x.ptr
    for alias in (tensor, ctx.wrap_array(x.ptr, 8, "float32")):
        with stream.capture():
            branch = stream.fork()
            kernels.write(x)
            with pytest.raises(ValueError, match="runs once, now"):
                other.memset_zeros(alias)
            driver.clear()
            kernels.write(alias, on=branch)
            assert "cuStreamWaitEvent" in driver.call_names


@pytest.mark.parametrize("nbytes", [512, 256 << 10, 2 << 20])
def test_pinned_memory_is_not_reused_while_a_library_may_copy_it(ctx, driver, torchs, nbytes):
    def addresses(count):
        return [ctx.alloc_pinned(nbytes, "uint8").ctypes.data for _ in range(count)]

    count, unseen = min(300, (20 << 20) // nbytes), ForeignStream(ctx)
    with driver.hold(torchs if nbytes > 1 << 20 else unseen):
        assert len(set(addresses(count))) == count
    ctx.trim_memory()
    if nbytes < 1 << 20:
        driver.clear()
        for _ in range(20):
            addresses(count // 5), driver.drain()
        assert len(driver.calls_to("cuMemHostAlloc")) <= count


def test_large_pinned_arrays_are_reused_though_the_gpu_is_never_idle(
    ctx, driver, kernels, stream, other, torchs
):
    addresses, last = set(), contextlib.ExitStack()
    for busy, done in [(stream, other), (other, stream)] * 10:
        with last:
            (last := contextlib.ExitStack()).enter_context(driver.hold(busy))
            kernels.write(None, on=busy)
        done.synchronize()
        addresses.add(ctx.alloc_pinned(2 << 20, "uint8").ctypes.data)
    last.close()
    assert len(addresses) <= 3


def test_our_graph_is_not_left_out_of_a_foreign_capture(driver, kernels, stream, theirs, x):
    with stream.capture() as ours:
        kernels.write(x)
    ours.launch()
    with theirs.capture():
        with pytest.raises(ValueError, match="launch cannot be captured"):
            ours.launch()
        ours.launch(stream)
    assert [each.stream for each in driver.launches if each.graph] == [stream.handle] * 2


def test_another_devices_default_stream_is_not_taken_for_this_ones(driver, ctx, kernels, stream):
    class Stream:
        __module__, cuda_stream = "torch.cuda.streams", 0

        def __init__(self, index):
            self.device, self.device_index = types.SimpleNamespace(type="cuda", index=index), index

    for _ in range(2):
        kernels.write(None, on=Stream(0))
        for use in (stream.join, ctx.wrap_stream, lambda on: kernels.write(None, on=on)):
            with pytest.raises(ValueError, match="another device"):
                use(Stream(1))
    assert len(driver.launches) == 2


def test_the_timer_waits_for_every_stream_that_the_work_uses(driver, ctx, kernels, stream, other):
    gates = []

    def call():
        for each in (stream, other):
            kernels.write(None, on=each)
        gates.append(driver.hold(other).open_on_wait())
        kernels.write(None, on=other)
        for gate in gates[:-1]:
            gate.release()

    cudrv.time_call(ctx, call, samples=1)
    assert other.is_complete()


@pytest.mark.c_core
def test_pytorch_is_asked_in_c_and_only_once_it_has_started(driver, ctx, kernels, monkeypatch):
    torch, side = libraries.model_torch(monkeypatch), ForeignStream(ctx)
    set_current_stream(side.handle)
    torch.cuda._initialized, torch.cuda.is_initialized = False, lambda: torch.cuda._initialized
    kernels.write(None), kernels.write(None)
    torch.cuda._initialized, asked = True, []
    torch._C._cuda_getCurrentRawStream = lambda _: asked.append(True) or side.handle
    for _ in range(10):
        kernels.write(None)
    assert [each.stream for each in driver.launches] == [0, 0] + [side.handle] * 10
    assert len(asked) == 2
