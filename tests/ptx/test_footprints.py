"""`KernelInfo.footprint`, and what must be left out of it."""

import struct

import numpy as np
import pytest

from cudrv import DeviceCode, Footprint, LaunchConfig
from tests.ptx.samples import KERNELS, by_hand, compiled
from tests.ptx.trial import address_of, inputs_of, judged
from tests.support.triton_cache import VERSIONS, cached_kernel

CONFIG = LaunchConfig(2, 32)
ALL = range(256)  # A float for each thread.
A, B = address_of(0), address_of(1)


@pytest.fixture(params=["-arch=compute_80", "-arch=compute_120"])
def reach(request):
    return compiled("reach.cu", request.param)


def touches(kernel, config, *args):
    footprints = kernel._code.footprints
    return footprints.touches(inputs_of(footprints, config, args))


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("discarded", (..., ..., 10), (ALL, range(40))),
        ("masked", (..., ..., 10), (ALL, range(40))),
        ("stored_if", (..., ..., 10), (range(40), range(40))),
        ("one_ahead", (..., ..., 10), (range(4), range(40))),
        ("last_lanes", (..., ..., 254), (ALL, range(1016))),
        ("prefetches", (..., ...), (range(4), None)),
        ("copies", (..., 10), (range(40),)),
        ("data_guard", (..., ...), (None, range(4))),
        ("search", (..., ..., 10), (None, range(4))),
        ("asserts", (..., 10), (range(40),)),
        ("prints", (..., ...), (ALL, range(4))),
        ("callee_exits", (..., 10), (None,)),
        ("by_alignment", (..., 10), (None,)),
        ("by_alignment", (A, 10), (range(32),)),
        ("by_alignment", (A + 4, 10), (range(40),)),
        ("rebased", (A, B), (None, None)),
        ("either_arm", (..., ..., 10), (range(40), range(40))),
        ("counts_some", (..., ..., 10), (None, range(40))),
        ("largest", (..., ..., 40), (range(8), range(160))),
        ("warp_sums", (..., ...), (range(8), ALL)),
        ("in_two_stages", (..., ..., 1000), (range(8), range(8000))),
        ("chosen", (..., ..., 1), (ALL, None)),
        ("chosen", (..., ..., 0), (None, ALL)),
        ("optional_index", (..., None), (ALL, None)),
        ("optional_index", (..., ...), (None, ALL)),
    ],
)
def test_only_what_is_certain_and_used_is_claimed(reach, name, args, expected):
    assert reach[name].footprint(CONFIG, *args).params[: len(expected)] == expected


def test_a_value_counts_as_used_only_if_it_gets_through_its_block():
    reduce = compiled("patterns.cu", "-arch=compute_75")["reduce"]
    whole, odd = (reduce.footprint(LaunchConfig(1, n, 4 * n), ..., ..., n) for n in (8, 7))
    assert whole.params[1] == range(32) and odd.params[1].stop <= 24  # It drops the seventh.


def test_a_pointer_in_a_struct_has_claims_at_its_offset(reach):
    packed = int.from_bytes(struct.pack("Qi4x", A, 10), "little")
    found = touches(reach["in_struct"], CONFIG, packed)
    assert {(each.origin, each.stop) for each in found} == {((0, 0), 4), ((0, 0), 40)}
    assert reach["in_struct"].footprint(CONFIG, struct.pack("Qi4x", A, 10)).params == (None,)


def test_a_word_that_is_taken_apart_may_hang_over_the_end(reach):
    reads = [each for each in touches(reach["bytes_of_words"], CONFIG, A, B) if not each.is_write]
    assert max((each.stop, each.used_stop) for each in reads) == (256, 253)


@pytest.mark.parametrize("address", [A, A + 2])
def test_an_atomic_on_the_word_around_a_half_fits_the_halves(reach, address):
    for threads in (4, 5):
        found = touches(reach["count_in_halves"], LaunchConfig(1, threads), address)
        assert found
        assert all(each.used_start >= 0 and each.used_stop <= 2 * threads for each in found)


@pytest.mark.parametrize(
    ("name", "threads", "args", "needed"),
    [
        ("copies", 8, (A, 10), 128),
        ("one_array", 64, (A,), 0),
        ("one_array", 65, (A,), 4),
        ("two_arrays", 65, (A, 65), 4),
        ("two_arrays", 128, (A, 64), 0),  # It may all land in the other array.
        ("two_arrays", 129, (A, 64), 4),
    ],
)
def test_shared_memory_is_overrun_only_past_all_of_it(reach, name, threads, args, needed):
    found = touches(reach[name], LaunchConfig(1, threads), *args)
    assert max(each.shared_mem_bytes for each in found) == needed
    dynamic = reach[name].footprint(LaunchConfig(1, threads), *args).shared_mem_bytes
    assert dynamic == (needed if name == "copies" else 0)


def test_the_witness_is_the_thread_that_goes_furthest():
    axpy = compiled("patterns.cu", "-arch=compute_75")["axpy"]
    found = touches(axpy, LaunchConfig(4, 256), A, 0, B, B, 1001)
    last = max((each for each in found if each.is_write), key=lambda each: each.stop)
    assert (last.block, last.thread, last.start, last.causes) == (
        (3, 0, 0),
        (232, 0, 0),
        4000,
        (4,),
    )
    assert axpy._code.ptx.text[last.instruction.start :].startswith("st.global")


def test_launches_far_too_large_to_run_here():
    kernels = compiled("patterns.cu", "-arch=compute_75")
    n = 2**40 + 3
    for name in ("grid_stride_wide", "early_return"):
        found = kernels[name].footprint(LaunchConfig(2**30 + 1, 1024), ..., ..., n).params[0]
        assert found == range(n * (8 if name == "early_return" else 4))


def test_arguments_are_taken_as_a_launch_takes_them():
    axpy = compiled("patterns.cu", "-arch=compute_75")["axpy"]
    expected = Footprint((range(40), None, range(40), range(40), None), 0)
    assert axpy.footprint(CONFIG, np.zeros(1), 2, ..., None, np.int32(10)) == expected
    nothing = Footprint((None,) * 5, 0)
    assert axpy.footprint(LaunchConfig.for_num_elems(0), ..., 2.0, ..., ..., 10) == nothing
    with pytest.raises(TypeError, match="takes 5 arguments, but got 1"):
        axpy.footprint(CONFIG, ...)
    with pytest.raises(TypeError, match="must be a LaunchConfig"):
        axpy.footprint((1, 1), ..., 2.0, ..., ..., 10)
    for wrong, error in (
        (..., TypeError),
        (None, TypeError),
        (1.5, TypeError),
        ("1", TypeError),
        (2**32, OverflowError),
    ):
        with pytest.raises(error, match="argument 5"):
            axpy.footprint(CONFIG, ..., 2.0, ..., ..., wrong)


@pytest.mark.parametrize("producer", ["nvcc", "clang", "triton", "rust"])
@pytest.mark.parametrize("n", [-1, 0, 1, 128, 129, 300, 9999])
def test_axpy_from_every_producer(producer, n):
    kernels = DeviceCode(KERNELS / "producers" / f"axpy_{producer}.ptx").kernels
    axpy = next(each for each in kernels if each.name == "axpy")
    args = [A, 2.0, address_of(2), address_of(3), n, 0, 0][: len(axpy.params)]
    claimed, real = judged(axpy, LaunchConfig(2, 128), args)
    assert claimed == real
    assert (real[0] is None) == (n <= 0)


def test_a_loop_over_rust_slices():
    scale = DeviceCode(KERNELS / "producers" / "axpy_rust.ptx").kernels[-1]
    claimed, real = judged(scale, LaunchConfig(1, 3), [A, B, 50, 7])
    assert claimed == real == [range(200), range(200), None, None]


def test_numba_indexes_with_its_own_lengths():
    (kernel,) = DeviceCode(KERNELS / "producers" / "axpy_numba.ptx").kernels
    r, x, y = ([0, 0, 10, 4, ..., 10, 4] for _ in "rxy")
    spans = kernel.footprint(CONFIG, *r, 2.0, *x, *y).params
    assert [span for span in spans if span] == [range(40)] * 3


@pytest.mark.parametrize("version", VERSIONS)
def test_triton_kernels_of_each_release(version, tmp_path):
    def footprint(name, grid, *args):
        (kernel,) = DeviceCode(cached_kernel(version, name, tmp_path).with_suffix(".cubin")).kernels
        config = LaunchConfig(grid, kernel.required_block or kernel.max_threads)
        return kernel.footprint(config, *args, *[None] * (len(kernel.params) - len(args))).params

    assert footprint("axpy", 99, ..., ..., ..., 2.0, 1008)[:3] == (range(4032),) * 3


@pytest.mark.parametrize("index", ["mul.lo.s32 r3, r1, 3", "sub.s32 r3, r1, r2"])
def test_a_masked_load_is_known_only_where_it_is_masked(index):
    kernel = by_hand(
        ".u64 x, .u32 n",
        f"""ld.param.u64 d1, [x]; ld.param.u32 r4, [n]; setp.ne.s32 p1, r4, 0;
        mov.u32 r1, 0; @p1 ld.shared.u32 r1, [0]; mov.u32 r2, 0; @p1 ld.shared.u32 r2, [4];
        {index}; mad.wide.s32 d2, r3, 4, d1; st.global.u32 [d2], r4;""",
    )
    assert [kernel.footprint(CONFIG, ..., n).params[0] for n in (0, 1)] == [range(4), None]


def test_a_copy_whose_size_is_chosen_by_several_masks():
    kernel = by_hand(
        ".u64 x, .u32 n",
        """ld.param.u64 d1, [x]; ld.param.u32 r1, [n]; mov.u32 r2, %tid.x;
        setp.lt.s32 p1, r2, r1; setp.gt.s32 p2, r2, 2; selp.b32 r3, 16, 0, p1;
        selp.b32 r3, r3, 0, p2; mad.wide.s32 d2, r2, 16, d1; shl.b32 r4, r2, 4;
        cp.async.cg.shared.global [r4], [d2], 16, r3;
        ld.shared.v2.b64 {d3, d4}, [r4]; st.global.v2.b64 [d5], {d3, d4};""",
    )
    assert kernel.footprint(CONFIG, ..., 10).params[0] == range(48, 160)


def test_a_store_does_not_write_the_lanes_that_it_skips():
    body = "ld.param.u64 d1, [x]; st.global.v4.b64 [d1], {d2, d2, _, _};"
    assert by_hand(".u64 x", body).footprint(CONFIG, ...).params == (None,)


def test_a_masked_load_that_only_decides_a_branch_is_used():
    kernel = by_hand(
        ".u64 x, .u32 n",
        """ld.param.u64 d1, [x]; ld.param.u32 r1, [n]; mov.u32 r2, %tid.x; setp.lt.s32 p1, r2, r1;
        mad.wide.s32 d2, r2, 4, d1; mov.u32 r3, 0; @p1 ld.global.u32 r3, [d2];
        setp.eq.s32 p2, r3, 0; @p2 ret; st.global.u32 [d1], 0;""",
    )
    assert kernel.footprint(CONFIG, ..., 10).params[0] == range(40)


def test_a_cycle_with_two_entries_is_followed_only_as_far_as_is_certain():
    kernel = by_hand(
        ".u64 x, .u32 n",
        """ld.param.u64 d1, [x]; ld.param.u32 r1, [n]; setp.lt.s32 p1, r1, 3; @p1 bra B;
        A: st.global.u32 [d1], r1; add.s64 d1, d1, 4;
        B: st.global.u32 [d1], r1; add.s64 d1, d1, 4; sub.s32 r1, r1, 1;
        setp.gt.s32 p1, r1, 0; @p1 bra A; st.global.u32 [d1+-4], r1;""",
    )
    for n in range(6):
        claimed, real = judged(kernel, LaunchConfig(1, 1), [A, n])
        assert claimed[0].start == 0
        assert claimed[0].stop <= real[0].stop
