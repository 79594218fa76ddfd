"""What is shared with PyTorch, CuPy and JAX is ordered and kept alive, and their rules hold."""

import contextlib
import gc
import types

import numpy as np
import pytest

import cudrv
from cudrv._gpu.interop.tensors import find_layout
from tests.support.real_kernels import RealKernels, compiled_kernels
from tests.support.scripts import run_script

pytestmark = pytest.mark.gpu

N = 1024
CONFIG = cudrv.LaunchConfig.for_num_elems(N)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.ones(N, device="cuda").mul_(2).clone().cpu()  # Loading its kernels would hide a race.
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    """The same few calls in either library."""
    module = request.getfixturevalue(request.param)

    @contextlib.contextmanager
    def cupy_capture():
        graph = types.SimpleNamespace()
        with module.cuda.Stream(non_blocking=True) as side:
            side.begin_capture()
            try:
                yield graph
            finally:
                graph.replay = side.end_capture().launch

    @contextlib.contextmanager
    def torch_capture():
        with module.cuda.graph(graph := module.cuda.CUDAGraph()):
            yield graph

    is_torch = request.param == "torch"
    placement = {"device": "cuda"} if is_torch else {}
    return types.SimpleNamespace(
        module=module,
        current=module.cuda.current_stream if is_torch else module.cuda.get_current_stream,
        side=lambda: (
            module.cuda.stream(module.cuda.Stream())
            if is_torch
            else module.cuda.Stream(non_blocking=True)
        ),
        capture=torch_capture if is_torch else cupy_capture,
        zeros=lambda: module.asarray(np.zeros(N, "float32"), **placement),
        address=lambda array: array.data_ptr() if is_torch else array.data.ptr,
        values=lambda array: set((array.cpu() if is_torch else array.get()).tolist()),
    )


def test_a_raw_address_goes_to_the_current_stream(library, real_kernels, hold):
    fill = real_kernels.module.load_function("fill")
    with library.side():
        x = library.zeros()
        for value in (1.0, 2.0):
            with hold(library.current()):
                real_kernels.fill(x, 9)
                fill.launch(CONFIG, library.address(x), value, N)
            assert library.values(x) == {value}


def test_numpy_and_item_use_the_current_stream(library, real_kernels, hold, stream):
    fill, ours = real_kernels.module.load_function("fill"), stream.alloc_zeros(N, "float32")
    stream.synchronize()
    with library.side():
        for value, read in ((1.0, lambda: ours.numpy()[0]), (2.0, ours[0].item)):
            with hold(library.current()) as gate:
                fill.launch(CONFIG, ours.ptr, value, N, stream=library.current())
                gate.open_on_wait()
                assert read() == value


@pytest.mark.parametrize("slow", ["PyTorch", "CuPy"])
def test_a_launch_is_ordered_with_both_libraries(torch, cupy, real_kernels, hold, slow):
    fill = real_kernels.module.load_function("fill")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as cupys:
        x = cupy.asarray(np.zeros(N, "float32"))
        with hold(cupys if slow == "CuPy" else torch.cuda.current_stream()) as gate:
            real_kernels.fill(x, 9)
            fill.launch(CONFIG, x.data.ptr, 1.0, N)
            gate.open_on_wait()
            assert (x.get() == 1).all()


@pytest.mark.parametrize("how", ["from_dlpack", "asarray"])
@pytest.mark.parametrize("default", [True, False])
def test_an_exported_array_stays_ordered(library, real_kernels, hold, stream, how, default):
    ours, out = stream.alloc_zeros(N, "float32"), stream.alloc(N, "float32")
    convert = getattr(library.module, how)
    if how == "asarray":
        convert = getattr(library.module, "as_tensor", convert)
    with contextlib.nullcontext() if default else library.side():
        with hold(stream) as gate:
            real_kernels.fill(ours, 1, on=stream)
            gate.open_on_wait()
            theirs = convert(ours)
            assert library.values(theirs) == {1}
        with hold(stream) as gate:
            real_kernels.fill(ours, 2, on=stream)
            gate.open_on_wait()
            assert library.values(theirs) == {2}
        with hold(library.current()):
            real_kernels.fill(theirs, 3)
            real_kernels.twice(out, ours, on=stream)
        assert (stream.clone_dtoh(out) == 6).all()


def test_a_capture_gets_our_launch_and_its_replays_are_ordered(
    torch, cupy, library, real_kernels, hold, stream
):
    x, out = stream.alloc_zeros(N, "float32"), stream.alloc_zeros(N, "float32")
    stream.fill(x, 1)
    with library.capture() as graph:
        real_kernels.twice(out, x)
    assert not out.numpy().any()
    graph.replay()
    for value, slow in ((2, stream), (3, library.current())):
        with hold(slow) as gate:
            real_kernels.fill(x, value, on=stream)
            graph.replay()
            gate.open_on_wait()
            assert (stream.clone_dtoh(out) == 2 * value).all()


def test_a_graph_keeps_what_it_uses_until_it_is_destroyed(ctx, library, stream):
    kernels, out, x = RealKernels(ctx), library.zeros(), stream.clone_htod(np.ones(N, "float32"))
    released, address = [], x.ptr
    watched = ctx.wrap_array(x.ptr, N, "float32", owner=_Noting(x, released))
    with library.capture() as graph:
        kernels.twice(out, watched)
    del kernels, x, watched
    gc.collect()
    ctx.trim_memory()
    others = [stream.alloc_zeros(N, "float32") for _ in range(8)]
    assert not released and address not in [each.ptr for each in others]
    graph.replay()
    assert library.values(out) == {2}
    del graph
    for _ in range(10_000):  # The driver tells of the destruction from a thread of its own.
        ctx.trim_memory()
        if released:
            break
    assert released


class _Noting:
    def __init__(self, kept, released):
        self.kept, self.released = kept, released

    def __del__(self):
        self.released.append(True)


def test_what_would_break_a_capture_is_refused(ctx, torch, real_kernels, stream):
    ours = stream.alloc_zeros(N, "float32")
    torch.from_dlpack(ours)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for call in (
            ours.numpy,
            lambda: stream.clone_dtoh(ours),
            lambda: ctx.default_stream.memset_zeros(ours),
            ctx.synchronize,
        ):
            with pytest.raises(ValueError, match="captur"):
                call()
        real_kernels.fill(ours, 1, on=stream)
        torch.as_tensor(ours).mul_(2)
    graph.replay()
    assert (ours.numpy() == 2).all()


@pytest.mark.parametrize("is_kernel", [True, False])
def test_a_write_is_not_left_out_of_a_librarys_capture(library, real_kernels, stream, is_kernel):
    x, out = stream.alloc_zeros(N, "float32"), library.zeros()
    with library.capture() as graph:
        real_kernels.fill(x, 1, on=stream) if is_kernel else stream.fill(x, 1)
        with pytest.raises(ValueError, match="runs once, now"):
            real_kernels.twice(out, x)
        real_kernels.twice(out, stream.clone_htod(np.full(N, 3, "float32")))
    graph.replay()
    assert library.values(out) == {6}
    del graph  # PyTorch cannot destroy one during a capture.
    with library.capture() as graph:
        stream.context.wrap_stream(library.current()).fill(x, 2)
        real_kernels.twice(out, x)
    stream.fill(x, 9), graph.replay()
    assert library.values(out) == {4}


@pytest.mark.parametrize("kind", ["pinned", "texture"])
def test_a_table_may_be_made_in_a_librarys_capture(ctx, library, real_kernels, stream, kind):
    threes, out = stream.clone_htod(np.full(N, 3, "float32")), library.zeros()
    with library.capture() as graph:
        if kind == "pinned":
            stream.memcpy_dtoh(threes, table := ctx.alloc_pinned(N, "float32"))
            real_kernels.twice(out, table)
        else:
            stream.memcpy_dtod(threes, table := stream.new_texture(np.ones(N, "float32")))
            ctx.wrap_stream(library.current()).memcpy_dtod(table, out)
    graph.replay()
    assert library.values(out) == {6 if kind == "pinned" else 3}


def test_branches_are_ordered_by_an_array_and_its_export(torch, real_kernels, stream):
    ours = stream.alloc_zeros(N, "float32")
    with stream.capture() as graph:
        branch = stream.fork()
        real_kernels.fill(ours, 1)
        real_kernels.fill(stream.alloc(N, "float32"), 1, on=branch)
    assert "->" not in graph.to_dot()
    theirs = torch.from_dlpack(ours)
    with stream.capture() as graph:
        branch = stream.fork()
        real_kernels.fill(ours, 1)
        real_kernels.fill(theirs, 2, on=branch)
    assert "->" in graph.to_dot()


def test_two_textures_that_pytorchs_graph_used_are_not_one(ctx, torch, stream, other):
    ones, twos = (stream.clone_htod(np.full((2048, 2048), each, "float32")) for each in (1, 2))
    first, second, out = stream.new_texture(ones), stream.new_texture(ones), stream.clone_dtod(twos)
    ctx.synchronize()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        for texture in (first, second):
            ctx.wrap_stream(torch.cuda.current_stream()).memcpy_dtod(texture, out)
    with stream.capture() as graph:
        stream.memcpy_dtod(first, out)
        other.memcpy_dtod(twos, second)
    graph.launch(stream)
    assert (out.numpy() == 1).all()


def test_a_large_dropped_pinned_array_outlasts_pytorchs_copy(ctx, torch, hold):
    side, tensor = torch.cuda.Stream(), torch.zeros(8, 1 << 19, device="cuda")
    torch.cuda.synchronize()
    with hold(side), torch.cuda.stream(side):
        for index, row in enumerate(tensor):
            pinned = ctx.alloc_pinned(len(row), "float32")
            pinned[:] = index
            row.copy_(torch.from_numpy(pinned), non_blocking=True)
    side.synchronize()
    assert tensor[:, 0].tolist() == list(range(8))


def test_a_dropped_pinned_array_outlasts_pytorchs_copy(ctx, torch, hold):
    side, tensor = torch.cuda.Stream(), torch.zeros(300, N, device="cuda")
    torch.cuda.synchronize()
    with hold(side):
        for index, row in enumerate(tensor):
            pinned = ctx.alloc_pinned(N, "float32")
            pinned[:] = index
            with torch.cuda.stream(side):
                row.copy_(torch.from_numpy(pinned), non_blocking=True)
    side.synchronize()
    assert tensor[:, 0].tolist() == list(range(300))


@pytest.mark.parametrize("how", ["launch", "graph", "copy", "fill", "download", "pinned", "wrap"])
def test_autograd_sees_a_write(ctx, torch, real_kernels, stream, how):
    device = "cpu" if how in ("download", "pinned") else "cuda"
    weight, ones = torch.ones(N, device=device, requires_grad=True), np.ones(N, "float32")
    saved = torch.ones(N, device=device, pin_memory=how == "pinned")
    with stream.capture() as graph:
        real_kernels.fill(saved if how == "graph" else stream.alloc(N, "float32"), 5)
    write = {
        "graph": graph.launch,
        "copy": lambda: stream.memcpy_htod(ones, saved),
        "fill": lambda: stream.fill(saved, 5),
        "wrap": lambda: real_kernels.fill(ctx.wrap_array(saved.data_ptr(), 8, "float32", saved), 5),
        "download": lambda: stream.memcpy_dtoh(stream.clone_htod(ones), saved),
    }.get(how, lambda: real_kernels.fill(saved[8:], 5))
    for _ in range(2):
        loss = (weight * saved).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_autograd_is_not_disturbed_by_a_read_or_a_refusal(torch, real_kernels, stream):
    weight, saved = torch.ones(N, device="cuda", requires_grad=True), torch.ones(N, device="cuda")
    loss, fill = (weight * saved).sum(), real_kernels.module.load_function("fill")
    with torch.inference_mode():
        out = torch.empty(N, device="cuda")
    for _ in range(2):
        real_kernels.twice(out, saved)
        with stream.using(saved), pytest.raises(cudrv.LaunchError):
            fill.launch(cudrv.LaunchConfig(1, 1, shared_mem_bytes=1 << 20), saved, 1.0, 1)
    loss.backward()
    assert weight.grad.sum().item() == N


@pytest.mark.parametrize("kept", [0, 4 * N - 4])
def test_a_negative_view_and_shrunken_storage_are_refused(torch, real_kernels, stream, kept):
    out, whole = torch.ones(N, device="cuda"), torch.ones(2 * N, device="cuda")
    real_kernels.twice(out, whole)
    with pytest.raises(ValueError, match="lazy conjugate or negative"):
        real_kernels.twice(out, torch._neg_view(whole))
    views = whole[:N], whole[N:]
    whole.untyped_storage().resize_(kept)
    for view in views:
        with pytest.raises(ValueError, match="no memory"):
            stream.clone_dtod(view)
        with pytest.raises(ValueError, match="no memory"):
            real_kernels.twice(out, view)
    whole.untyped_storage().resize_(4 * N)
    real_kernels.twice(out, views[0].fill_(3))
    assert (out == 6).all()


def test_the_fields_of_a_tensor_are_found(torch):
    assert find_layout(torch.ones(N, device="cuda")[3:]) is not None


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_cupy_asarray_names_from_dlpack_for_a_type_that_it_would_lose(cupy, stream, name):
    array = stream.alloc_zeros(N, getattr(pytest.importorskip("ml_dtypes"), name))
    with pytest.raises(TypeError, match="from_dlpack"):
        cupy.asarray(array)


def test_the_timer_covers_the_streams_that_the_work_goes_to(ctx, torch, stream, other):
    source = "__global__ void spin(int *) { for (auto t = clock64(); clock64() - t < 400000;); }"
    spin, config = ctx.load_module(cudrv.compile(source)).load_function("spin"), CONFIG
    with stream.capture() as graph:
        spin.launch(config, None)
    side, tensor = torch.cuda.Stream(), torch.zeros(1, dtype=torch.int32, device="cuda")

    def on_side():
        with torch.cuda.stream(side):
            spin.launch(config, tensor)

    def in_turn():
        spin.launch(config, None, stream=stream)
        other.join(stream)
        spin.launch(config, None, stream=other)

    def median(call):
        return cudrv.time_call(ctx, call, samples=9).median_us

    one = median(lambda: spin.launch(config, None))
    forked = lambda: spin.launch(config, None, stream=stream.fork())  # noqa: E731
    assert one > 100  # 400,000 cycles, at under 4 GHz.
    for call, kernels in ((graph.launch, 1), (on_side, 1), (forked, 1), (in_turn, 2)):
        assert median(call) > 0.7 * kernels * min(one, 200)


def test_jaxs_rules_hold(ctx):
    script = """
        import contextlib, sys
        import cudrv, jax, numpy as np
        from jax.experimental.buffer_callback import buffer_callback
        from tests.support.gates import GpuGates

        ctx, config = cudrv.Context(0), cudrv.LaunchConfig(1, 256)
        twice, gates = ctx.load_module(sys.argv[1]).load_function("twice"), GpuGates(ctx)
        stream, step = ctx.new_stream(), jax.jit(lambda x: x + 100, donate_argnums=0)
        make = lambda: jax.device_put(np.ones(256, "float32")).block_until_ready()
        out = stream.alloc_zeros(256, "float32")
        step(make()).block_until_ready()
        twice.launch(config, out, make(), 256)
        for take in (step, lambda x: x.delete()):
            x = make()
            with gates.hold(stream):
                twice.launch(config, out, x, 256, stream=stream)
                with contextlib.suppress(ValueError, RuntimeError):  # JAX refuses to donate it.
                    jax.block_until_ready(take(x))
                other = jax.device_put(np.zeros(256, "float32")).block_until_ready()
            print(out.numpy()[0], flush=True)
        twice.launch(config, out, x := make(), 256, stream=stream)
        stream.synchronize()
        print(step(x)[0])

        def refusal(call):
            try:
                call()
            except ValueError as error:
                return str(error)

        print("read-only" in str(refusal(lambda: twice.launch(config, make(), out, 256))))
        x = make()
        wrapper = ctx.wrap_array(x.unsafe_buffer_pointer(), 256, "float32", x)
        print("read-only" in str(refusal(lambda: twice.launch(config, wrapper, out, 256))))

        def callback(context, result, x):
            print("cudrv.jax" in str(refusal(lambda: twice.launch(config, result, x, 256))))
            twice.launch(config, result, x, 256, stream=ctx.wrap_stream(context.stream))

        print(buffer_callback(callback, jax.ShapeDtypeStruct((256,), "float32"))(make())[0])
    """
    pytest.importorskip("jaxlib")
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    result = run_script(script, compiled_kernels(), driver="real", env=environment, timeout=120)
    assert result.stdout.splitlines() == ["2.0", "2.0", "101.0", "True", "True", "True", "2.0"]
