"""CuPy, JAX and cuda.core."""

import numpy as np
import pytest

from tests.support.real_kernels import compiled_kernels
from tests.support.scripts import run_script

pytestmark = pytest.mark.gpu

N = 1024


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def full(cupy, value):
    """Made by a copy, since CuPy would compile a kernel for anything else."""
    return cupy.asarray(np.full(N, value, "float32"))


@pytest.mark.parametrize("slow", ["theirs", "ours"])
@pytest.mark.parametrize("given", [False, True], ids=["current stream", "our stream"])
def test_cupy_arrays_are_ordered_with_cupys_stream(cupy, real_kernels, hold, stream, slow, given):
    with cupy.cuda.Stream(non_blocking=True) as current:
        x, out = full(cupy, 0), full(cupy, 0)
        for value in (1, 2):
            source = full(cupy, value)
            with hold(current if slow == "theirs" else stream) as gate:
                x.data.copy_from_device_async(source.data, x.nbytes, current)
                real_kernels.twice(out, x, on=stream if given else None)
                gate.open_on_wait()
                assert (out.get() == 2 * value).all()


def test_wrong_cupy_arrays_are_refused(cupy, real_kernels):
    out = full(cupy, 0)
    with pytest.raises(ValueError, match="C-contiguous"):
        real_kernels.twice(out, out.reshape(32, 32).T)
    with pytest.raises(TypeError, match="int32"):
        real_kernels.twice(out, out.view("int32"))


def test_cupy_arrays_are_copy_operands(cupy, stream):
    first, second = full(cupy, 0), full(cupy, 0)
    stream.memcpy_htod(np.ones(N, "float32"), first)
    stream.memcpy_dtod(first[:8], second[8:16])
    assert second.get().tolist() == [0] * 8 + [1] * 8 + [0] * (N - 16)
    assert (stream.clone_dtoh(first) == 1).all()


@pytest.mark.parametrize("how", ["asarray", "from_dlpack"])
@pytest.mark.parametrize("default", [True, False])
def test_cupy_shares_in_order_and_keeps_alive(ctx, cupy, real_kernels, hold, stream, how, default):
    ours = stream.alloc_zeros((32, 32), "float32")
    current = cupy.cuda.Stream.null if default else cupy.cuda.Stream(non_blocking=True)
    with current, hold(stream) as gate:
        real_kernels.fill(ours, 1, on=stream)
        gate.open_on_wait()  # `asarray` itself waits on the host.
        theirs = getattr(cupy, how)(ours)
        assert (theirs.data.ptr, theirs.shape) == (ours.ptr, (32, 32))
        assert (theirs.get() == 1).all()
    ours.close()
    del ours
    ctx.trim_memory()
    assert stream.alloc_zeros(N, "float32").ptr != theirs.data.ptr
    stream.synchronize()
    assert (theirs.get() == 1).all()


def test_cupy_takes_our_stream(cupy, stream):
    assert cupy.cuda.Stream.from_external(stream).ptr == stream.handle


@pytest.fixture
def core_device():
    device = pytest.importorskip("cuda.core").Device(0)
    device.set_current()
    return device


def test_a_cuda_core_stream_is_taken(core_device, real_kernels, hold, stream):
    theirs, x = core_device.create_stream(), stream.alloc_zeros(N, "float32")
    for value in (1, 2):
        with hold(theirs) as gate:
            real_kernels.fill(x, value, on=theirs)
            gate.open_on_wait()
            assert (stream.clone_dtoh(x) == value).all()


def test_cuda_core_takes_our_stream(core_device, hold, stream):
    theirs = core_device.create_stream(stream)
    with hold(stream) as gate:
        gate.open_on_wait()
        theirs.sync()
        assert int(theirs.handle) == stream.handle and stream.is_complete()


def test_jax(ctx):
    """In a process of its own, since JAX loads its own builds of NVIDIA's libraries."""
    script = """
        import sys
        import cudrv, jax, jax.numpy as jnp, numpy as np

        ctx, config = cudrv.Context(0), cudrv.LaunchConfig(1, 4)
        stream, x = ctx.new_stream(), jnp.arange(4, dtype="float32") + 1
        out = stream.alloc(4, "float32")
        for on in (None, stream):
            module = ctx.load_module(sys.argv[1])
            for name, source in (("twice", x), ("widen", x.astype(jnp.bfloat16))):
                module.load_function(name).launch(config, out, source, 4, stream=on)
                print(name, stream.clone_dtoh(out), flush=True)
        print(stream.clone_dtoh(x), stream.clone_dtoh(stream.clone_dtod(x * 3)), flush=True)
        print(np.asarray(jax.dlpack.from_dlpack(out)))
    """
    pytest.importorskip("jaxlib")
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    result = run_script(script, compiled_kernels(), driver="real", env=environment, timeout=120)
    assert result.stdout.splitlines() == [
        *["twice [2. 4. 6. 8.]", "widen [1. 2. 3. 4.]"] * 2,
        "[1. 2. 3. 4.] [ 3.  6.  9. 12.]",
        "[1. 2. 3. 4.]",
    ]


@pytest.mark.parametrize("is_per_thread", [0, 1])
def test_cupys_current_stream_is_the_one_that_it_reports(is_per_thread):
    script = """
        import contextlib, cudrv, cupy
        from tests.support.gates import GpuGates

        ctx = cudrv.Context(0)
        gates, stream = GpuGates(ctx), ctx.new_stream()
        cupy.asarray(exported := stream.alloc_zeros(8, "float64"))
        for scope in (contextlib.nullcontext(), cupy.cuda.Stream(non_blocking=True)):
            with scope, gates.hold(stream):
                stream.memset_zeros(exported)
                assert not cupy.cuda.get_current_stream().done
            ctx.synchronize()
    """
    pytest.importorskip("cupy")
    environment = {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": str(is_per_thread)}
    run_script(script, driver="real", env=environment)
