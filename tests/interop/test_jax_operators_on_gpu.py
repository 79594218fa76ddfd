"""`cudrv.jax.op`."""

import functools
import importlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudrv
from tests.support.operator_kernels import N, job, load, thread_for_each
from tests.support.triton_cache import cached_kernel

pytestmark = pytest.mark.gpu

X = np.arange(N, dtype="float32")
equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return pytest.importorskip("jax")


@pytest.fixture
def make(ctx, jax):
    op = importlib.import_module("cudrv.jax").op
    return lambda kernel, config=thread_for_each: op(
        load(ctx, kernel) if isinstance(kernel, str) else kernel, config
    )


@pytest.fixture
def x(jax):
    return jax.device_put(X)


@pytest.fixture
def new(jax):
    return jax.ShapeDtypeStruct((N,), "float32")


def test_a_new_output_eagerly_and_jitted(jax, make, new, x):
    traces = []
    axpy = make("axpy", lambda *args: traces.append(1) or thread_for_each(*args))
    for _ in range(2):
        equal(axpy(new, 2.0, x, x, N), 3 * X)
    assert len(traces) == 1
    equal(jax.jit(lambda x: axpy(new, 2.0, x + 1, x, N) - 2)(x), 3 * X)
    assert axpy(x[:0], 2.0, x[:0], x[:0], 0).shape == (0,)


def test_scalars_that_only_compare_equal_are_not_confused(make, new, x):
    axpy, zeros = make("axpy"), -0.0 * X
    assert [np.signbit(axpy(new, a, x, zeros, N)[1]) for a in (0.0, -0.0)] == [False, True]


def test_an_array_is_updated_in_a_copy(jax, make, x):
    axpy, reverse = make("axpy"), make("reverse")
    equal(axpy(x, 2.0, x, x, 10), np.where(X < 10, 3 * X, X))
    equal(x, X)
    long = np.arange(2**22, dtype="float32")  # In place, it would read what it has written.
    equal(jax.jit(lambda x: reverse(y := x + 1, y, x.size))(long), long[::-1] + 1)


def test_a_donated_input_is_updated_in_place(jax, make, x):
    axpy, out = make("axpy"), x + 1
    address = out.unsafe_buffer_pointer()
    result = jax.jit(lambda out, x: axpy(out, 2.0, x, x, 10), donate_argnums=0)(out, x)
    equal(result, np.where(X < 10, 3 * X, X + 1))
    assert out.is_deleted() and result.unsafe_buffer_pointer() == address


def test_outputs_that_are_read_start_as_zeros(jax, make, x):
    tally = make("tally")
    total, count = (jax.ShapeDtypeStruct((), dtype) for dtype in ("float32", "int32"))
    for _ in range(3):
        assert tally(total, x, count, 100) == (4950, 100)
    assert tally(total, x, None, 100) == (4950, None)


def test_vmap(jax, make, new, x):
    axpy, tally, rows = make("axpy"), make("tally"), np.stack([X, 2 * X, 3 * X])
    equal(jax.vmap(lambda row: axpy(new, 2.0, row, x, N), 1)(rows.T), 2 * rows + X)
    total = jax.ShapeDtypeStruct((), "float32")
    equal(jax.jit(jax.vmap(lambda row: tally(total, row, None, 4)[0]))(rows), [6, 12, 18])


def test_loops(jax, make, new, x):
    axpy = make("axpy")
    last, each = jax.lax.scan(lambda y, _: (axpy(y, 1.0, x, y, N), y), x, length=5)
    equal(last, 6 * X)
    equal(each, np.outer(range(1, 6), X))
    equal(jax.lax.while_loop(lambda y: y[1] < 50, lambda y: axpy(new, 1.0, y, y, N), x), 64 * X)


def test_a_long_chain_is_right_each_time_that_it_is_replayed(jax, make, new, x):
    axpy = make("axpy")

    @jax.jit
    def chain(x):
        y = x
        for _ in range(20):
            y = axpy(new, 1.0, x, y, N)
        return y

    for step, result in enumerate([chain(jax.device_put(X + step)) for step in range(5)]):
        equal(result, 21 * (X + step))


def test_it_follows_a_slow_matrix_product(jax, make):
    axpy, side = make("axpy"), 4096
    jit = functools.partial(jax.jit, compiler_options={"xla_gpu_autotune_level": 0})

    def square(a):
        return jax.numpy.dot(a, a, precision="highest")

    def triple(a):
        return axpy(jax.ShapeDtypeStruct(a.shape, a.dtype), 2.0, a, a, a.size)

    jitted_square, together = jit(square), jit(lambda a: triple(square(a)))
    for value in (1, 2):
        a = jax.numpy.full((side, side), value, "float32")
        assert (np.asarray(triple(jitted_square(a))) == 3 * side * value**2).all()
        assert (np.asarray(together(a + 2)) == 3 * side * (value + 2) ** 2).all()


def test_structs_and_bfloat16(jax, make, new, x):
    half = jax.ShapeDtypeStruct((N // 2,), "float32")
    equal(make("line")(job(x, 2, half), N // 2), 2 * X[::2] + 1)
    narrow = x.astype("bfloat16")
    equal(make("widen")(new, narrow, N), narrow.astype("float32"))


@pytest.mark.parametrize(
    ("name", "dtype", "rest"), [("scratch", "float32", 64), ("described", "float16", 0)]
)
def test_triton_kernels_that_copy(ctx, jax, make, tmp_path, name, dtype, rest):
    kernel = ctx.load_triton(cached_kernel("3.6.0", name, tmp_path), writes=[0])
    op, x = make(kernel, kernel.config_for_grid(8)), np.arange(2048, dtype=dtype).reshape(64, 32)
    new = jax.ShapeDtypeStruct(x.shape, dtype)
    chain = jax.jit(lambda x: functools.reduce(lambda y, _: op(new, y, rest), range(6), x))
    for step in range(3):
        equal(chain(x - step), x - step)


def test_a_triton_kernel_needs_no_options(ctx, make, tmp_path, x):
    kernel = ctx.load_triton(cached_kernel("3.6.0", "axpy", tmp_path))
    equal(make(kernel, kernel.config_for_grid(8))(x, x, x, 2.0, 992), np.where(X < 992, 3 * X, X))


def test_wrong_arguments_raise_while_tracing(jax, make, new, x):
    axpy = make("axpy")
    for call, error, words in [
        (lambda x: axpy(new, 2.0, x.astype("int32"), x, N), TypeError, r"int32.*astype\("),
        (lambda x: axpy(new, 2.0, x, x, N + 1), cudrv.OutOfBoundsError, "write element 1,000"),
        (lambda x: axpy(new, 2.0, x[1:], x, N), cudrv.OutOfBoundsError, "read element 999"),
        (lambda x: axpy(new, 2.0, None, x, N), cudrv.OutOfBoundsError, "null pointer"),
        (lambda x: axpy(new, x[0], x, x, N), TypeError, "argument 2 of 5.*static_argnums"),
        (lambda x: axpy(new, 2.0, new, x, N), TypeError, "argument 3 of 5.*array to read"),
        (lambda x: axpy(new, 2.0, x, x), TypeError, "takes 5 arguments"),
    ]:
        with pytest.raises(error, match=words):
            jax.eval_shape(call, x)


def test_arrays_on_the_cpu_are_refused(jax, make, new):
    x = jax.device_put(X, jax.devices("cpu")[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="needs arrays on a CUDA GPU"):
        make("axpy")(new, 2.0, x, x, N).block_until_ready()


def test_it_is_ordered_with_the_work_on_its_variables(ctx, jax, make, hold, stream, x):
    kernel = load(ctx, "shift")
    shift = make(kernel)
    chain = jax.jit(lambda x: jax.lax.fori_loop(0, 8, lambda _, y: shift(y, N), x, unroll=True))
    equal(chain(x), X)
    offset = kernel.module.get_global("offset")
    for value in (1, 2, 3):
        with hold(stream) as gate:
            stream.fill(offset, value)
            gate.open_on_wait()
            equal(chain(x), X + 8 * value)


def test_check_bounds_covers_it(ctx, jax, make, new, x):
    code = 'extern "C" __global__ void put(float* out, const int* at) { out[*at] = 1; }'
    put = make(ctx.load_module(cudrv.compile(code)).load_function("put"), cudrv.LaunchConfig(1, 1))
    assert put(x, np.array([N - 1], "int32"))[-1] == 1
    with ctx.check_bounds(), pytest.raises(Exception, match="OutOfBoundsError"):
        put(x, np.array([N], "int32")).block_until_ready()


def test_and_a_function_that_was_traced_before_on_any_thread(ctx, jax, make, x):
    code = 'extern "C" __global__ void get(float* x, const int* at) { x[0] = x[*at]; }'
    get = make(ctx.load_module(cudrv.compile(code)).load_function("get"), cudrv.LaunchConfig(1, 1))
    traces = []

    @jax.jit
    def chain(x, at):
        traces.append(1)
        return jax.lax.fori_loop(0, 8, lambda _, y: get(y, at), x, unroll=True)

    def run(at):
        return chain(x, np.int32([at]))[0].item()

    assert [run(7) for _ in range(3)] == [7] * 3
    with ctx.check_bounds(), ThreadPoolExecutor(1) as pool:
        assert run(5) == 5
        with pytest.raises(Exception, match=f"read element {N:,} of"):
            pool.submit(run, N).result()
    assert run(9) == 9 and len(traces) <= 2


def test_a_kernel_of_another_context_is_loaded_where_the_arrays_are(make, new, x):
    equal(make(load(cudrv.Context.new_non_primary(0), "axpy"))(new, 2.0, x, x, N), 3 * X)
