"""Autograd's versions, read-only arrays, and what DLPack does not show, on models."""

import signal

import numpy as np
import pytest

import cudrv
from tests.support import foreign, libraries
from tests.support.recorded_kernels import ONE_THREAD
from tests.support.variable_kernels import VariableKernels


@pytest.fixture
def torch(monkeypatch):
    return libraries.model_torch(monkeypatch)


def test_only_a_certain_write_gives_a_tensor_a_new_version(ctx, stream, kernels, torch):
    read, written, ours = torch.Tensor(ctx), torch.Tensor(ctx), stream.alloc(8, "float32")
    read_write = kernels.taking("const float*, float*", writes=[1])
    with stream.capture() as graph:
        read_write(read, written), kernels.read(written)
    for write in 2 * [
        lambda: read_write(read, written),
        lambda: read_write(read, cudrv.strided(written), on=stream),
        lambda: stream.memcpy_dtod(read, written),
        lambda: stream.memcpy_htod(np.ones(8, "float32"), written),
        lambda: stream.memset_zeros(written),
        graph.launch,
    ]:
        before = written.version
        write()
        assert written.version == before + 1
    kernels.write(read), kernels.write(read)  # This pointer only escapes.
    with stream.using(read), pytest.raises(ValueError, match="equal sizes"):
        stream.memcpy_dtod(ours[1:], read)
    assert read.version == 0
    ctx.synchronize()


def test_a_write_to_a_wrapper_of_a_tensor_gives_it_a_new_version(ctx, stream, kernels, torch):
    tensor, ours = torch.Tensor(ctx), stream.alloc(4, "float32")
    wrapper = ctx.wrap_array(tensor.ptr + 16, 4, "float32", tensor)
    write = kernels.taking("float*", writes=[0])
    with stream.capture() as graph:
        write(wrapper)
    with stream.capture() as filling:
        stream.fill(wrapper, 1)
    for call in 2 * [
        lambda: write(wrapper),
        lambda: write(wrapper[1:], on=stream),
        lambda: stream.memcpy_dtod(ours, wrapper),
        lambda: stream.memcpy_htod(np.ones(4, "float32"), wrapper),
        lambda: stream.memset_zeros(wrapper),
        lambda: stream.fill(wrapper, 1),
        graph.launch,
        filling.launch,
    ]:
        tensor.version = 0
        call()
        assert tensor.version == 1
    with stream.using(wrapper):
        kernels.read(wrapper), kernels.write(wrapper), wrapper.numpy()  # That pointer only escapes.
    assert tensor.version == 1
    ctx.synchronize()


def test_a_wrapper_of_a_jax_array_is_only_read(driver, ctx, stream, kernels):
    array = libraries.JaxArray(ctx)
    wrapper, deletions = ctx.wrap_array(array.ptr, 8, "float32", array), foreign.deletions()
    for write in 2 * [kernels.write, stream.memset_zeros, lambda x: stream.fill(x[:2], 1)]:
        with pytest.raises(ValueError, match="read-only"):
            write(wrapper)
    with driver.hold(stream):
        kernels.read(wrapper, on=stream)
        del wrapper
        assert foreign.deletions() == deletions
    stream.synchronize()
    assert foreign.deletions() == deletions + 1


@pytest.mark.parametrize("library", ["JAX", "interface"])
def test_a_wrapper_waits_for_its_owners_data(driver, ctx, stream, kernels, library):
    owner, producer = libraries.JaxArray(ctx, ready=False), ctx.default_stream
    if library == "interface":
        owner, producer = foreign.InterfaceV3(ctx), foreign.ForeignStream(ctx)
        foreign.set_current_stream(producer.handle)
    with driver.hold(producer):
        kernels.read(ctx.wrap_array(owner.ptr, 8, "float32", owner), on=stream)
        assert not stream.is_complete()
    ctx.synchronize()


def test_a_structs_written_field_gets_a_new_version(ctx, torch):
    kernels = VariableKernels(ctx)
    flag, out = (torch.Tensor(ctx, dtype="int32") for _ in range(2))
    for _ in range(2):
        kernels.wait_for_job({"flag": flag, "was_stopped": out})
    assert (flag.version, out.version) == (0, 2)


def test_a_read_only_wrapper_is_only_ever_an_input(driver, ctx, kernels, torch):
    class ReadOnly(torch.Tensor):
        def is_conj(self):
            raise RuntimeError("only supports DLPack export")

        is_neg = untyped_storage = is_conj

    for _ in range(2):
        with pytest.raises(ValueError, match="read-only"):
            kernels.write(ReadOnly(ctx))
        kernels.read(ReadOnly(ctx))
    assert len(driver.launches) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"is_negated": True}, "lazy"),
        ({"storage_bytes": 0, "ptr": 4096}, "resized to less than it needs"),
        ({"storage_bytes": 28}, "resized to less than it needs"),
    ],
)
def test_a_tensor_whose_memory_lacks_its_values(driver, ctx, kernels, torch, change, words):
    tensor = torch.Tensor(ctx)
    kernels.read(tensor), kernels.read(tensor)
    vars(tensor).update(change)
    with pytest.raises(ValueError, match=words):
        kernels.read(tensor)


def test_a_read_only_array_needs_writes_where_the_code_cannot_tell(driver, ctx):
    module, array = VariableKernels(ctx, with_ptx=False).module, libraries.JaxArray(ctx)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"cannot tell .* writes="):
            module.load_function("read_weight").launch(ONE_THREAD, array)
        module.load_function("read_weight", writes=[]).launch(ONE_THREAD, array)
    ctx.synchronize()
    assert len(driver.launches) == 2


def test_a_read_only_array_in_a_tensor_map_or_a_table(driver, ctx, stream):
    source = """
        struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };
        __global__ void mapped(const __grid_constant__ CUtensorMap map) {
            asm volatile("prefetch.tensormap [%0];" :: "l"(&map));
        }
        __global__ void listed(void *table) {}
    """
    module, array = ctx.load_module(cudrv.compile(source, ctx.arch)), libraries.JaxArray(ctx)
    tensor_map, table = cudrv.TensorMap(array, (8,)), stream.pointer_table([array])
    for _ in range(2):
        with pytest.raises(ValueError, match="writes here"):
            module.load_function("mapped", writes=[0]).launch(ONE_THREAD, tensor_map)
        module.load_function("mapped", writes=[]).launch(ONE_THREAD, tensor_map)
        with pytest.raises(ValueError, match="entries const in signature="):
            module.load_function("listed").launch(ONE_THREAD, table)
        module.load_function("listed", "const float**").launch(ONE_THREAD, table)
    ctx.synchronize()
    assert len(driver.launches) == 4


def test_a_jax_arrays_capsule_is_held_until_the_work_ends(driver, ctx, stream, kernels):
    array = libraries.JaxArray(ctx)
    for _ in range(2):
        before = foreign.deletions()
        with driver.hold(stream):
            kernels.read(array, on=stream)
            assert not stream.is_complete() and foreign.deletions() == before
        stream.synchronize()
        assert foreign.deletions() == before + 1


def test_a_jax_callbacks_buffer_needs_a_stream(driver, ctx, stream, kernels):
    buffer = libraries.JaxCallbackBuffer(ctx)
    with pytest.raises(ValueError, match=r"cudrv\.jax"):
        kernels.write(buffer)
    kernels.write(buffer, on=stream)
    with stream.using():
        kernels.write(buffer)
    stream.synchronize()
    assert [each.stream for each in driver.launches] == [stream.handle] * 2


@pytest.mark.parametrize("error", [ValueError, RuntimeError, AttributeError])
def test_a_signal_handlers_exception_is_raised(driver, ctx, kernels, error):
    class Interrupted(foreign.Table):
        signals = ()

        @property
        def tensor_address(self):
            pending, self.signals = self.signals, ()
            for number in pending:
                signal.raise_signal(number)
            return super().tensor_address

    def handler(*_):
        raise error("from the handler")

    array, before = Interrupted(ctx), signal.signal(signal.SIGTERM, handler)
    try:
        kernels.read(array)
        array.signals = (signal.SIGTERM,)
        with pytest.raises(Exception, match="from the handler"):
            kernels.read(array)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(driver.launches) == 1


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_type_that_the_interface_cannot_spell_names_from_dlpack(stream, name):
    array = stream.alloc(8, getattr(pytest.importorskip("ml_dtypes"), name))
    with pytest.raises(AttributeError, match="from_dlpack"):
        array.__cuda_array_interface__  # noqa: B018
    with pytest.raises(TypeError, match="from_dlpack"):
        np.asarray(array)
