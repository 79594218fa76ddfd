"""Launching the kernels that each release of Triton left in its cache."""

import struct
import types

import numpy as np
import pytest

import cudrv
from tests.support.recording import decode_tensor_map
from tests.support.triton_cache import VERSIONS, cached_kernel, compiled_kernel

# These tests are about one argument, and pass null or a short array for the rest.
pytestmark = pytest.mark.usefixtures("any_lengths")

SCRATCH_POINTERS = {"3.1.0": 0, "3.3.1": 1, "3.4.0": 1, "3.6.0": 2, "3.9.0": 2}


@pytest.fixture
def load(ctx, tmp_path):
    return lambda name, version="3.6.0": ctx.load_triton(cached_kernel(version, name, tmp_path))


@pytest.fixture
def x(stream):
    return stream.alloc((64, 32), "float32")


@pytest.mark.parametrize("version", VERSIONS)
def test_scratch_pointers_are_supplied(driver, load, stream, x, version):
    axpy = load("axpy", version)
    config, arguments = axpy.config_for_grid(2), (x, x, x, 2.0, 2048)
    assert len(axpy.params) == 5
    axpy.launch(config, *arguments)
    axpy.launch_builder().args(*arguments).launch(config)
    with stream.capture() as graph:
        axpy.launch(config, *arguments[:4], 16)
    graph.kernels[0].set_arg(-1, 2048)
    graph.launch()
    expected = struct.pack("=3Qfi", *[x.ptr] * 3, 2, 2048) + bytes(8 * SCRATCH_POINTERS[version])
    launched = [each for each in driver.launches if not each.captured]
    assert [(b"".join(each.params), each.grid) for each in launched] == [(expected, (2, 1, 1))] * 3
    assert launched[0].block == (64, 1, 1)


def test_the_parameters_have_tritons_names_and_promises(driver, ctx, load, tmp_path, x):
    axpy = ctx.load_triton(compiled_kernel(cached_kernel("3.6.0", "axpy", tmp_path)))
    assert [param.name for param in axpy.params] == ["out", "x", "y", "a", "n"]
    config, flat = axpy.config_for_grid((2,)), x.reshape(-1)
    for arguments in ((x, flat[1:], x, 2.0, 16), (x, x.ptr + 4, x, 2.0, 16)):
        with pytest.raises(ValueError, match=r"multiple of 16.*tt\.divisibility"):
            axpy.launch(config, *arguments)
    with pytest.raises(TypeError, match="expected an array of float32"):
        axpy.launch(config, x.view("int32"), x, x, 2.0, 16)
    with pytest.raises(TypeError, match="takes 5 arguments, and got 7"):
        axpy.launch(config, x, x, x, 2.0, 16, None, None)
    with pytest.raises(ValueError, match="Use config_for_grid"):
        axpy.config_for_num_elems(100)
    axpy.launch(axpy.config_for_grid((0,)), x, x, x, 2.0, 0)
    assert not driver.launches


def test_an_integer_keeps_its_promise_however_it_is_given(driver, load):
    matmul = load("matmul")
    config = matmul.config_for_grid(1)
    for n in (17, np.int32(8), struct.pack("i", -1)):
        with pytest.raises(ValueError, match="multiple of 16, which Triton compiled"):
            matmul.launch(config, None, None, None, n, 32)
    matmul.launch(config, None, None, None, -16, np.int32(32))
    assert len(driver.launches) == 1


def test_shared_memory_comes_from_the_metadata(load):
    matmul = load("matmul")
    needed = matmul.config_for_grid((2, 2)).shared_mem_bytes
    assert needed > 0 and matmul.config_for_grid(1, needed + 16).shared_mem_bytes == needed + 16
    with pytest.raises(ValueError, match="shared_mem_bytes must be from"):
        matmul.config_for_grid(1, 0)


@pytest.mark.filterwarnings("ignore:programmatic_dependent is ignored")
def test_scratch_memory_covers_the_grid(driver, load, stream, x):
    kernel = load("scratch")
    with stream.capture() as graph:
        kernel.launch(kernel.config_for_grid(8), x, x, 64)
    (scratch,) = struct.unpack("Q", driver.launches[0].params[3])
    assert scratch % 128 == 0 and driver.is_live(scratch) and driver.is_live(scratch + 8 * 128 - 1)
    graph.kernels[0].set_config(kernel.config_for_grid(4))
    graph.kernels[0].set_config(kernel.config_for_grid(np.array([4, 2])))
    with pytest.raises(ValueError, match="for 8 blocks, so its grid cannot grow"):
        graph.kernels[0].set_config(kernel.config_for_grid(9))


@pytest.mark.parametrize("is_described", [False, True])
def test_a_tensor_descriptor_becomes_a_map_a_shape_and_strides(driver, load, x, is_described):
    kernel, x = load("described"), x.view("float16").reshape(-1, 32)[:64]
    described = types.SimpleNamespace(base=x, shape=[64, 32], strides=[32, 1], block_shape=[8, 32])
    config = kernel.config_for_grid(8)
    kernel.launch(config, x, described if is_described else x, 16)
    params = driver.launches[0].params
    found = decode_tensor_map(params[1])
    assert (found["address"], found["dims"], found["strides"]) == (x.ptr, (32, 64), (64,))
    assert b"".join(params[2:7]) == struct.pack("=2i2qi", 64, 32, 32, 1, 16)
    for wrong, error in ((x[0], ValueError), (x.view("int32"), TypeError), (5, TypeError)):
        with pytest.raises(error, match="argument 2 of 3"):
            kernel.launch(config, x, wrong, 16)
    assert isinstance(kernel, cudrv.Function)


def test_a_descriptor_gets_the_compiled_block_shape(driver, load, stream):
    kernel, x = load("described"), stream.alloc((64, 64), "float16")
    config, padded = kernel.config_for_grid(8), x[:, :32]
    described = types.SimpleNamespace(base=padded, shape=[64, 32], strides=[64, 1])
    described.block_shape = [16, 32]
    with pytest.raises(ValueError, match=r"this kernel for, \[8, 32\], got \[16, 32\]"):
        kernel.launch(config, x, described, 16)
    with pytest.raises(TypeError, match="expected an array of float16") as caught:
        kernel.launch(config, x, x.view("uint8"), 16)
    assert "view(" not in str(caught.value)
    described.block_shape = 8, 32
    for value in (described, padded, cudrv.strided(padded)):
        kernel.launch(config, x, value, 16)
    maps = [decode_tensor_map(launch.params[1]) for launch in driver.launches]
    assert [(each["dims"], each["strides"]) for each in maps] == [((32, 64), (128,))] * 3


def test_an_integer_may_have_either_sign_only_if_that_is_unknown(driver, ctx, tmp_path):
    path = cached_kernel("3.6.0", "paired", tmp_path)
    unknown, known = ctx.load_triton(path), ctx.load_triton(compiled_kernel(path))
    config = known.config_for_grid(1)
    signed, unsigned = (ctx.default_stream.alloc(8, each) for each in ("int32", "uint32"))
    for array, number in ((unsigned, np.uint32(3_000_000_000)), (signed, 2**32 - 1), (None, -1)):
        unknown.launch(config, array, number, 16)
        assert driver.launches[-1].params[1] == struct.pack("I", int(number) % 2**32)
    for number in (2**32, -(2**31) - 1):
        with pytest.raises(OverflowError, match="from -2,147,483,648 to 4,294,967,295"):
            unknown.launch(config, None, number, 16)
    with pytest.raises(TypeError, match="array of int32 or uint32, got one of float32"):
        unknown.launch(config, signed.view("float32"), 0, 16)
    with pytest.raises(TypeError, match="array of int32, got one of uint32"):
        known.launch(config, unsigned, 0, 16)
    with pytest.raises(OverflowError, match="from 0 to 4,294,967,295"):
        known.launch(config, signed, -1, 16)


def test_a_64_bit_seed_passes_to_a_kernel_from_files(driver, load):
    kernel, seed = load("assorted"), 2**63 + 16
    kernel.launch(kernel.config_for_grid(1), None, None, 1.0, 16, seed, True, None, None, None)
    assert driver.launches[0].params[4] == struct.pack("Q", seed)
