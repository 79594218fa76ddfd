"""Bounds checking names the line of a bad access, and leaves a correct kernel's results alone."""

import random
import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import cudrv
from cudrv import FunctionAttribute, LaunchConfig, OutOfBoundsError, strided
from tests.ptx import test_patterns
from tests.ptx.samples import module
from tests.support import fused
from tests.support.length_kernels import Loaded
from tests.support.overruns import CONFIG, CULPRIT, LINES, SOURCE, compiled, indices
from tests.support.scripts import driver_environment, run_script

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("lasting_context")]
READS = ["load", "vector", "inlined", "called", "copied", "bulk"]
WRITES = ["store", "update", "atomic", "generic", "chosen", "hidden"]
UNTRACED = ["called", "hidden"]
ELSEWHERE = {
    "in_static": (True, "__shared__ variable .*tile, which has 256 bytes"),
    "in_dynamic": (False, "dynamic shared memory.*shared_mem_bytes=260"),
    "in_variable": (False, "byte 256 of the __device__ variable counts"),
    "in_constant": (False, "byte 256 of the __constant__ variable weights"),
    "bulk_target": (True, "16 bytes at byte 512 of the __shared__ variable"),
}
RAMP = np.arange(1, 193, dtype="float32")


@pytest.fixture
def buggy(ctx):
    return Loaded(ctx, compiled())


@pytest.fixture
def correct(ctx):
    return Loaded(ctx, compiled("unchanged"))


def found(ctx, kernel, *args, config=CONFIG, match=None):
    with ctx.check_bounds(), pytest.raises(OutOfBoundsError, match=match) as raised:
        kernel.launch(config, *args)
    return raised.value


def assert_names_the_line(error, name):
    assert {"block": error.block, "thread": error.thread} == CULPRIT
    assert error.location == f"overruns.cu:{LINES[name]}"
    assert " ".join(SOURCE[LINES[name] - 1].split()) in str(error)


@pytest.mark.parametrize("name", READS + WRITES)
def test_a_bad_access_is_named_and_skipped(ctx, stream, buggy, name):
    for bad in [64, -4, *[2**30, -(2**31)] * (name not in UNTRACED)]:
        whole, out = stream.clone_htod(RAMP), stream.alloc_zeros(64, "float32")
        error = found(ctx, getattr(buggy, name), out, whole[64:128], indices(stream, bad))
        assert_names_the_line(error, name)
        assert error.is_write is (name in WRITES)
        if abs(bad) < 100 or name != "chosen":
            last = bad + 3 * (name in ("vector", "bulk"))
            assert (error.argument, error.elements) == (1, (bad, last))
        outside = np.r_[:64, 128:192]
        assert (whole.numpy()[outside] == RAMP[outside]).all()
        if name in (*READS, "atomic"):
            assert out.numpy()[37] == (name == "load") and out.numpy()[36] > 64


@pytest.mark.parametrize("name", ELSEWHERE)
def test_shared_memory_and_variables(ctx, stream, buggy, name):
    out, x = stream.alloc_zeros(64, "float32"), stream.clone_htod(RAMP[:64])
    is_write, message = ELSEWHERE[name]
    error = found(ctx, getattr(buggy, name), out, x, indices(stream, 64), match=message)
    assert_names_the_line(error, name)
    assert (error.argument, error.is_write) == (None, is_write)


def test_untraced_shared_memory_a_misaligned_access_and_null(ctx, stream, buggy):
    out, x = stream.alloc_zeros(64, "float32"), stream.clone_htod(RAMP[:64])
    past = "past the end of the block's shared memory"
    error = found(ctx, buggy.in_block, out, x, indices(stream, 128), match=past)
    assert_names_the_line(error, "in_block")
    error = found(ctx, buggy.misaligned, out, x, indices(stream, 0), match="misaligned.*byte 6")
    assert_names_the_line(error, "misaligned")
    assert found(ctx, buggy.load, out, None, indices(stream), match="null pointer").argument == 1
    assert found(ctx, buggy.called, out, None, indices(stream), match="null").argument is None


def test_what_follows_from_a_skipped_read_costs_neither_time_nor_the_context(ctx, stream, buggy):
    out, x = stream.alloc_zeros(64, "float32"), stream.clone_htod(RAMP[:64])
    for name in ("asserts", "endless"):
        assert_names_the_line(found(ctx, getattr(buggy, name), out, x, indices(stream, 64)), name)


def test_a_struct_a_table_and_pinned_memory(ctx, stream, buggy):
    out, whole, at = stream.alloc(64, "float32"), stream.clone_htod(RAMP), indices(stream, 64)
    pair = {"n": 1, "first": whole, "second": whole[:64]}
    error = found(ctx, buggy.field, pair, at, match="at pair.second, .* array of 64")
    assert_names_the_line(error, "field")
    rows = stream.pointer_table([whole[:64], whole[64:128]])
    assert_names_the_line(found(ctx, buggy.table, out, rows, at, match=r"entry \[1\]"), "table")
    pinned = ctx.alloc_pinned(128, "float32")
    pinned[:] = -1
    assert found(ctx, buggy.store, out, pinned[:64], at).elements == (64, 64)
    assert pinned[63:65].tolist() == [63, -1]


def test_the_gaps_of_a_view_but_not_a_pitched_arrays_padding(ctx, stream, buggy, correct):
    cupy = pytest.importorskip("cupy")
    image, out = cupy.zeros((4, 5, 6), "float32"), stream.alloc(64, "float32")
    for key in (np.s_[1:3, 2:4, 1::3], np.s_[::-1, 3], np.s_[:, :, 4]):
        view, own = image[key], np.arange(120).reshape(4, 5, 6)[key]
        first = own.flat[0]
        for index in range(120):
            at = stream.clone_htod(np.full(64, index - first, "int32"))
            if index in own:
                with ctx.check_bounds():
                    buggy.load.launch(CONFIG, out, strided(view), at)
            else:
                assert found(ctx, buggy.store, out, strided(view), at).elements[0] == index - first
    assert not image.any()
    pitched = stream.alloc_pitched((3, 10), "float32")
    pitch, rows = pitched.strides[0] // 4, LaunchConfig(3, 256)
    with ctx.check_bounds():
        correct.padded.launch(rows, strided(pitched), pitch, stream.clone_htod(np.int32([pitch])))
    width = stream.clone_htod(np.int32([pitch + 1]))
    assert found(ctx, correct.padded, strided(pitched), pitch, width, config=rows).block[0] == 2


def test_a_proven_halo_may_be_read_but_nothing_past_it(ctx, stream, correct):
    whole, out = stream.clone_htod(RAMP), stream.alloc(64, "float32")
    block = LaunchConfig(1, 64)
    with ctx.check_bounds():
        correct.smooth.launch(block, out, whole[1:65], indices(stream))
    assert (out.numpy() == 3 * RAMP[1:65]).all()
    error = found(ctx, correct.smooth, out, whole[1:65], indices(stream, 65), config=block)
    assert error.elements == (65, 65)


def test_other_libraries_and_pytorchs_backward_thread(ctx, stream, buggy):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    out, at = stream.alloc(64, "float32"), indices(stream, 64)
    assert_names_the_line(found(ctx, buggy.load, out, cupy.zeros(64, "float32"), at), "load")
    rows = torch.zeros(2, 64, device="cuda")

    class Overruns(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, g: buggy.store.launch(CONFIG, out, rows[0], at) or g)

    loss = Overruns.apply(torch.ones(1, device="cuda", requires_grad=True)).sum()
    with ctx.check_bounds(), pytest.raises(OutOfBoundsError, match="overruns"):
        loss.backward()
    assert rows[0].any() and not rows[1].any()


def test_a_launch_that_joins_pytorchs_capture_is_left_alone(ctx, stream, buggy):
    torch = pytest.importorskip("torch")
    x, at = torch.zeros(64, device="cuda"), torch.arange(64, dtype=torch.int32, device="cuda")
    store = buggy.store
    with ctx.check_bounds(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        store.launch(CONFIG, None, x, at, stream=stream)
    graph.replay()
    assert x.tolist() == at.tolist()


@pytest.mark.usefixtures("any_lengths")
def test_a_triton_kernel_names_its_python_line(ctx):
    torch = pytest.importorskip("torch")
    axpy = pytest.importorskip("tests.kernels.triton.kernels").axpy
    out, x, y = torch.zeros(3, 4096, device="cuda")
    kernel = ctx.load_triton(axpy[(4,)](out, x, y, 1.5, 4001, BLOCK=1024))
    config = kernel.config_for_grid(4)
    error = found(ctx, kernel, out[:4000], x, y, 1.5, 4001, config=config, match="tl.store")
    assert error.elements == (4000, 4000) and error.location.startswith("kernels.py:")


def test_ptx_names_its_own_line_and_a_debug_build_its_source(ctx, stream, tmp_path):
    path, args = tmp_path / "plain.ptx", [stream.alloc(64, "float32") for _ in "ab"]
    compiled().save(path)
    error = found(ctx, Loaded(ctx, path).store, *args, indices(stream, 64))
    name, line = error.location.split(":")
    assert name == "plain.ptx" and "st.global" in path.read_text().split("\n")[int(line) - 1]
    debug = Loaded(ctx, compiled(debug=True))
    for name in ("store", "atomic", "inlined", "called", "hidden", "in_static"):
        assert_names_the_line(found(ctx, getattr(debug, name), *args, indices(stream, 64)), name)


def both_ways(ctx, run):
    """What `run` returns with no checks, after asserting that it returns the same with them."""
    plain = run()
    with ctx.check_bounds():
        assert run() == plain
    return plain


def is_instrumented(kernel):
    tests = kernel._kernel.instrumented
    return bool(tests and all(tests._variants.values()))


@pytest.mark.parametrize("name", [name for name in LINES if name not in ("field", "table")])
def test_good_indices_give_the_same_results(ctx, stream, buggy, name):
    def run():
        out, x = stream.alloc_zeros(64, "float32"), stream.clone_htod(RAMP[:64])
        getattr(buggy, name).launch(CONFIG, out, x, indices(stream))
        return out.numpy().tolist(), x.numpy().tolist()

    both_ways(ctx, run)
    assert is_instrumented(getattr(buggy, name))


def test_variables_are_shared_with_unchecked_launches(ctx, stream, correct):
    out, get = stream.alloc_zeros(4, "int32"), correct.module.get_global
    launch = lambda: correct.variables.launch(LaunchConfig(1, 1), out, get("total"))  # noqa: E731
    launch()
    with ctx.check_bounds():
        launch()
        ctx.default_stream.fill(get("scale"), 10)
        launch()
    launch()
    assert out.numpy().tolist() == [0, 7, 12, 1] and is_instrumented(correct.variables)
    assert (get("total").item(), get("managed_total").item()) == (29, 12)


def test_addresses_printing_and_recursion(ctx, stream, correct, capfd):
    out, x, one = stream.alloc(1, "int64"), stream.alloc_zeros(2, "int32"), LaunchConfig(1, 1)
    with ctx.check_bounds():
        correct.addresses.launch(one, out, x.view("float32"))
        correct.prints.launch(one, x)
        correct.recursive.launch(one, x[1:], 5)
        with pytest.raises(OutOfBoundsError, match="ran on a copy"):
            correct.recursive.launch(one, x[1:], 5)
    assert (out.item(), x.numpy().tolist()) == (x.ptr, [0, 5])
    assert capfd.readouterr().out == "element 0\n" and is_instrumented(correct.prints)


def test_a_full_cooperative_grid_and_clusters_set_by_attribute(ctx, stream, correct):
    blocks = correct.cooperative.occupancy_max_potential_block_size(block_size_limit=256)[0]
    clustered = correct.clustered
    for axis, size in {"WIDTH": 4, "HEIGHT": 1, "DEPTH": 1}.items():
        clustered.set_attribute(FunctionAttribute[f"REQUIRED_CLUSTER_{axis}"], size)

    def run():
        out, x, ring = (stream.alloc_zeros(256 * blocks, "int32") for _ in range(3))
        correct.cooperative.launch(LaunchConfig(blocks, 256, cooperative=True), out, x, 1)
        clustered.launch(LaunchConfig(8, 32, 200_000), ring)
        return out.numpy().tolist(), ring.numpy()[:256:32].tolist()

    assert both_ways(ctx, run) == (
        [*range(256 * blocks)][::-1],
        [32, 96, 160, 96, 288, 352, 416, 352],
    )
    assert is_instrumented(correct.cooperative) and is_instrumented(clustered)


def test_all_the_registers_of_a_block_and_every_bit_of_fused_arithmetic(ctx, stream, correct):
    x = stream.clone_htod(np.random.default_rng(0).random(2048, "float32"))
    at, out = stream.clone_htod(np.arange(1024, dtype="int32")), stream.alloc(56 << 10, "float32")

    def run():
        correct.crowded.launch(LaunchConfig(1, 1024), out, x, at)
        return out.numpy().tobytes()

    both_ways(ctx, run)
    assert correct.crowded.num_regs > 56 and is_instrumented(correct.crowded)


@pytest.mark.parametrize("name", [*fused.NAMES, "k"])
def test_every_bit_of_products_and_their_sums(ctx, stream, name):
    code = fused.compiled() if name in fused.NAMES else fused.random_sums(seed=1, count=60)
    kernel = ctx.load_module(code).load_function(name, "void*, const void*")
    x = stream.clone_htod(fused.numbers(name).view("uint8"))

    def run():
        out = stream.alloc_zeros(x.nbytes, "uint8")
        kernel.launch(LaunchConfig(1, 256), out, x)
        return out.numpy().tobytes()

    assert any(both_ways(ctx, run)) and is_instrumented(kernel)


def test_a_shuffled_address_or_a_variable(ctx, stream, correct):
    def run():
        out = stream.alloc_zeros(32, "float32")
        correct.shuffled.launch(LaunchConfig(1, 32), out, 16)
        return out.numpy().tolist()

    assert both_ways(ctx, run) == [-1] * 16 + [5] * 16 and is_instrumented(correct.shuffled)


def test_a_read_of_the_array_that_stands_in_for_a_null_pointer(ctx, stream, correct):
    out, x = stream.alloc(64, "float32"), stream.clone_htod(RAMP[:64])
    with ctx.check_bounds():
        correct.optional.launch(CONFIG, out, None, x, indices(stream))
    assert (out.numpy() == RAMP[:64]).all()
    error = found(ctx, correct.optional, out, None, x, indices(stream, 64))
    assert (error.argument, error.elements, error.is_write) == (2, (64, 64), False)


def test_the_host_can_set_a_flag_after_the_launch_and_still_gets_the_error(ctx, stream, correct):
    flag, out = ctx.alloc_pinned(1, "int32"), stream.alloc_zeros(2, "int32")
    launch = partial(correct.waits.launch, LaunchConfig(1, 1), flag, out, stream=stream)
    with ctx.check_bounds():
        flag[0] = 2
        with pytest.raises(OutOfBoundsError, match="element 2"):
            launch()
        for answer in (1, 3):
            flag[0] = 0
            launch()
            flag[0] = answer
            if answer == 1:
                assert stream.clone_dtoh(out).tolist() == [0, 1]
    with pytest.raises(OutOfBoundsError, match=r"element 3 .*\n  unchanged.cu"):
        stream.synchronize()


def test_an_asynchronous_copy_reads_only_its_source_size(ctx, stream):
    body = """ld.param.u64 d0, [x]; ld.param.u64 d1, [size]; ld.global.u32 r0, [d1];
        cp.async.cg.shared.global [tile], [d0+16], 16, r0; cp.async.wait_all;"""
    text = module(".u64 x, .u64 size", body, ".shared .align 16 .b8 tile[16];")
    kernel, x = Loaded(ctx, text).k, stream.alloc(8, "float32")
    with ctx.check_bounds():
        for length, size in [(1, 0), (5, 4)]:
            kernel.launch(CONFIG, x[:length], stream.clone_htod(np.int32([size])))
    assert found(ctx, kernel, x[:5], stream.clone_htod(np.int32([8]))).elements == (5, 5)


@pytest.mark.usefixtures("any_lengths")
def test_the_footprints_are_exactly_what_this_mode_allows(ctx, stream):
    loaded = ctx.load_module(cudrv.compile(test_patterns.SOURCE, "sm_90"))
    shortened = 0
    for name, declared in test_patterns.SIGNATURES.items():
        if name == "between":  # Its two pointers are into one array.
            continue
        kernel = loaded.load_function(name, re.sub(r"[\w ]+\*[\w ]+", " void*", declared))
        for attempt in range(4):
            config, args = test_patterns.launch_of(name, random.Random(f"{name}{attempt}"))
            args = [
                None if "*" in d and not a else ... if "*" in d else a
                for d, a in zip(declared.split(", "), args, strict=True)
            ]
            footprint = kernel.footprint(config, *args)
            config = LaunchConfig(config.grid_dim, config.block_dim, footprint.shared_mem_bytes)
            spans = {i: span for i, span in enumerate(footprint.params) if span}
            if any(span.start < 0 for span in spans.values()):
                continue
            for index, arg in enumerate(args):
                if arg is ...:
                    is_indirect = index in test_patterns.INDIRECT.get(name, ())
                    size = 4096 if is_indirect else spans.get(index, range(1)).stop
                    args[index] = stream.alloc_zeros(size, "uint8")
            with ctx.check_bounds():
                kernel.launch(config, *args)
            for index, span in spans.items():
                short = [*args[:index], args[index][: span.stop - 1], *args[index + 1 :]]
                error = found(ctx, kernel, *short, config=config)
                assert (error.argument, error.elements) == (index, (span.stop - 1,) * 2), name
                shortened += 1
    assert shortened > 200


UNDER_SANITIZER = """
import contextlib, sys, cudrv
from tests.support.overruns import CONFIG, compiled, indices
ctx = cudrv.Context(0)
stream, module = ctx.default_stream, ctx.load_module(compiled(), lineinfo=True)
out, x = stream.alloc(64, "float32"), stream.alloc_zeros(64, "float32")
at = indices(stream, 1 << 14)
for name in sys.argv[1:]:
    module.load_function(name).launch(CONFIG, out, x, at)
    stream.synchronize()
"""


def test_compute_sanitizer_names_the_same_lines(ctx, stream, buggy):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("needs compute-sanitizer")
    names = [name for name in READS + WRITES if name != "bulk"]
    names += ["in_static", "in_dynamic", "in_block", "misaligned"]
    command = [sanitizer, "--destroy-on-device-error=kernel", "--show-backtrace=device"]
    command += [sys.executable, "-c", UNDER_SANITIZER, *names]
    environment = driver_environment("real", env={"CUDRV_CHECK_BOUNDS": None})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    reports = re.split(r"= Invalid ", done.stdout)[1:]
    theirs = [re.search(r"overruns\.cu:\d+|$", report)[0] for report in reports]
    args = stream.alloc(64, "float32"), stream.alloc(64, "float32"), indices(stream, 1 << 14)
    ours = [found(ctx, getattr(buggy, name), *args).location for name in names]
    assert theirs == ours, done.stdout + done.stderr


FAULT = """
import sys, cudrv
from tests.support.length_kernels import Loaded
from tests.support.overruns import compiled
ctx = cudrv.Context(0)
kernels, x = Loaded(ctx, compiled("unchanged")), ctx.default_stream.alloc_zeros(32, "int32")
kernels.addresses.launch(cudrv.LaunchConfig(1, 1), x.view("int64")[1:], None)
x.numpy()
if sys.argv[1] == "recursive":
    kernels.recursive.launch(cudrv.LaunchConfig(1, 1), x, 100_000)
else:
    ctx.default_stream.fill(x, 1)
    kernels.cooperative.launch(cudrv.LaunchConfig(1, 32), x, x, -1)
ctx.synchronize()
"""


@pytest.mark.parametrize(
    ("name", "fix"), [("recursive", "Limit.STACK_SIZE"), ("cooperative", "cooperative=True")]
)
def test_a_fault_names_its_likely_cause(name, fix):
    error = run_script(FAULT, name, driver="real", check=False).stderr
    assert fix in error and f"oldest first: {name}." in error, error
