"""Launches that give the right result are let through, however wrong they look."""

import numpy as np
import pytest

import cudrv
from cudrv import LaunchConfig
from cudrv._gpu.launch.watching import bind_and_watch
from tests.ptx.samples import module
from tests.support.launching import KERNELS
from tests.support.nvidia import nvcc

TARGETS = ["compute_75", "compute_120"]
WARP, TWO_WARPS = LaunchConfig(1, 32), LaunchConfig(1, 64)


def bare_ptx(target):
    """Its target is changed to one that the recording driver runs."""
    path = nvcc(KERNELS / "unusual.cu", "-ptx", f"-arch={target}", suffix=".ptx")
    return path.read_text().replace(".target sm_120", ".target sm_90")


def launches(new):
    """`new` makes an array of float32, or of another type."""
    end, record = new(20), lambda kind, value: np.array((value,), [("field", kind)])[()]
    return [
        ("staged", TWO_WARPS, new(50), new(50), 50),
        ("staged_fixed", TWO_WARPS, new(50), new(50)),
        ("staged_count", TWO_WARPS, new(50), new(50), new(1, "int32")),
        ("staged_pick", TWO_WARPS, new(64), new(50), 50),
        ("differences", TWO_WARPS, new(63), new(64), 64),
        ("sum_masked_late", TWO_WARPS, new(1), new(50), 50),
        ("scan", WARP, new(20), new(20), 20),
        ("votes", WARP, new(1, "uint32"), new(20), 20),
        ("eight_lanes", WARP, new(1), new(8)),
        ("last_warp", LaunchConfig(1, 32, 128), new(1), new(32)),
        ("ragged_tiles", LaunchConfig((1, 2), (4, 4)), new(20), new(40), new(32), 5, 8),
        ("double_buffered", WARP, new(32), new(96), 3),
        ("short_rows", LaunchConfig(2, 64), new(2), new(100), 2, 50),
        ("narrow_image", LaunchConfig((1, 2), 64), new(100), new(100), 50),
        ("copied_ahead", TWO_WARPS, new(50), new(50), 50),
        ("summed_in_shared", TWO_WARPS, new(50), new(50), 50),
        ("first_ten", TWO_WARPS, new(64), new(10)),
        ("stretched", TWO_WARPS, new(50), new(25), 50),
        ("replaced", TWO_WARPS, new(64), new(32)),
        ("first_lane", WARP, new(32), new(1)),
        ("low_halves", WARP, new(32, "uint32"), new(63, "uint16")),
        ("times_zero", WARP, new(32, "int32"), new(20, "int32"), 20),
        ("and_too_late", WARP, new(20), new(20), 20),
        ("and_much_too_late", WARP, new(20), new(20), new(1, "int32"), 20),
        ("run_ends", WARP, new(20), new(20), 20),
        ("funnel", WARP, new(32, "uint32"), new(32, "uint32"), 0),
        ("permuted", WARP, new(32, "uint32"), new(32, "uint32"), 0),
        ("odd_halves", WARP, new(21, "float16"), new(21, "float16"), 21),
        ("on_the_stack", WARP, new(1), new(5), 5),
        ("looked_up", WARP, new(32, "float16"), new(32, "float16"), new(65536, "float16")),
        ("any_input", WARP, new(32), new(32, "int32"), 0),
        ("any_output", WARP, new(32, "int32"), new(32), 0),
        ("any_sum", WARP, *(new(32, "int32") for _ in "rab"), 0),
        ("copied_as_floats", WARP, new(64, "int64"), new(64, "int64")),
        ("sign_flipped", WARP, new(32)),
        ("brain_pairs", WARP, new(64, "bfloat16")),
        ("workspace", WARP, new(132, "uint8"), 32),
        ("small_structs", WARP, new(21), record("i4", 20), record("f4", 2), record("i8", 1)),
        ("at_cursor", WARP, new(20), end, end[19:]),
        ("from_the_end", WARP, new(20), end[20:], 20),
        ("until", WARP, end, end[20:]),
        *(("peeled", WARP, new(n + at)[at:], n) for at in range(4) for n in (0, 1, 2, 5, 30)),
        ("stepped", WARP, new(32), new(32)[31:], -1),
        ("stepped", WARP, new(32), new(1), 0),
        ("wraps", WARP, new(20), 2**32 - 12, 20),
        ("wraps", WARP, new(32), 0, 2**32 - 1),
        ("waits_first", WARP, new(32), new(1, "int32")),
        ("per_processor", WARP, new(1)),
        ("fills_shared", WARP, None),
        ("fills_shared", LaunchConfig(1, 32, 202), new(32)),
        ("tiles", WARP, new(4), new(20), 20),
        ("neighbour", WARP, new(32)),
    ]


@pytest.fixture
def new(ctx):
    return lambda length, dtype="float32": ctx.default_stream.alloc(length, dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_compiled_kernels(ctx, new, target):
    loaded, refused = ctx.load_module(bare_ptx(target)), []
    for name, *arguments in launches(new):
        try:
            loaded.load_function(name).launch(*arguments)
        except (TypeError, ValueError, OverflowError, cudrv.Error) as error:
            refused.append(str(error)[:150])
    assert not refused, "\n".join(refused)


def test_but_not_if_the_other_threads_use_what_is_read_past_the_end(ctx, new):
    loaded = ctx.load_module(bare_ptx(TARGETS[0]))
    for name, config, *args in [
        ("first_ten", LaunchConfig(1, 10), new(10), new(9)),
        ("first_lane", LaunchConfig(2, 1), new(2), new(1)),
        ("tiles", WARP, new(4), new(19), 20),
    ]:
        with pytest.raises(cudrv.OutOfBoundsError, match="would read element"):
            loaded.load_function(name).launch(config, *args)


def test_the_advice_on_shared_memory_covers_the_whole_of_the_last_read(ctx, new):
    body = """ld.param.u64 d1, [r]; ld.shared.u32 r1, [s+60]; shr.u32 r1, r1, 8;
        st.global.u32 [d1], r1;"""
    text = module(".u64 r", body, ".extern .shared .align 4 .b8 s[];")
    with pytest.raises(cudrv.LaunchError, match="Pass shared_mem_bytes=64 "):
        ctx.load_module(text).load_function("k").launch(WARP, new(1))


def test_a_halo_has_whole_elements_for_bounds_checking(ctx, new):
    body = """ld.param.u64 d1, [x]; ld.global.u32 r1, [d1+-4]; ld.global.u32 r2, [d1+4];
        and.b32 r1, r1, r2; st.global.u32 [d1], r1;"""
    signature = ctx.load_module(module(".u64 x", body)).load_function("k")._state
    ((data, used),), (watched,) = bind_and_watch(signature, [new(5, "int32")[2:3]], None)
    (halo,) = signature.lengths.check(WARP, [data], [used])
    watched.allow(halo)
    assert watched.read == (-4, 8)


def test_a_register_that_is_reused_after_a_label_gives_no_type(ctx, new):
    body = """ld.param.u64 d1, [labels]; ld.global.u32 r1, [d1]; st.global.u32 [d1+4], r1;
        ld.param.u64 d1, [end]; ld.param.u64 d2, [x]; setp.eq.u64 p1, d1, d2; @p1 bra DONE;
        mov.b32 r1, 0; mov.u64 d1, 0;
        MORE: mad.lo.u64 d3, d1, 4, d2; ld.global.f32 r2, [d3]; add.f32 r1, r1, r2;
        add.u64 d1, d1, 1; setp.lt.u64 p1, d1, 4; @p1 bra MORE;
        st.global.f32 [d2], r1; DONE:"""
    kernel = ctx.load_module(module(".u64 labels, .u64 x, .u64 end", body)).load_function("k")
    x = new(4)
    kernel.launch(WARP, new(2, "int32"), x, x[4:])
    assert [param.element_dtype for param in kernel.params] == [None, "float32", None]


@pytest.mark.parametrize("steps", ["add.s64 d4, d1, d3; sub", "sub.s64 d4, d1, d2; add"])
def test_a_difference_of_pointers_may_be_taken_in_any_order(ctx, new, steps):
    body = f"""ld.param.u64 d1, [r]; ld.param.u64 d2, [begin]; ld.param.u64 d3, [cursor];
        cvta.to.global.u64 d1, d1; {steps}.s64 d4, d4, {"d2" if steps.endswith("sub") else "d3"};
        st.global.u32 [d4], 0;"""
    kernel = ctx.load_module(module(".u64 r, .u64 begin, .u64 cursor", body)).load_function("k")
    x = new(4)
    kernel.launch(WARP, new(4), x, x[3:])
