"""What an instrumented kernel is given, and the errors for its reports, which the tests write."""

import struct

import numpy as np
import pytest

import cudrv
from cudrv import LaunchConfig, LaunchError, OutOfBoundsError, strided
from cudrv._code.ptx import report
from cudrv._gpu.launch import bounds, instrumented
from tests.support.length_kernels import Loaded
from tests.support.overruns import CONFIG, LINES, compiled, indices


@pytest.fixture
def buggy(ctx):
    return Loaded(ctx, compiled())


@pytest.fixture
def error_of(driver, ctx, stream, buggy, monkeypatch):
    """Launches a kernel whose `site` reports an access at `offset` from an argument or from 0."""
    submit = bounds.submit_kernel

    def launch(name, site, argument, offset, size=4, x=...):
        def write_report(kernel, config, on, data):
            submit(kernel, config, on, data)
            driver.drain()
            (start,) = struct.unpack_from("Q", data[-1])
            address = offset + (0 if argument is None else struct.unpack("Q", data[argument])[0])
            (flag,) = struct.unpack("Q", driver.read(start + 32, 8))
            driver.write(flag, np.uint32([1])), driver.write(start, struct.pack("Q", 1))
            driver.write(start + 40, struct.pack("qII6I", address, site, size, 1, 0, 0, 5, 0, 0))
            span = struct.pack("8xQQ", 2**63 - 1 - address, 2**63 + address + size)
            driver.write(start + report._record_offset(site), span)

        monkeypatch.setattr(bounds, "submit_kernel", write_report)
        out = stream.alloc(64, "float32")
        x = stream.alloc(128, "float32")[:64] if x is ... else x
        with ctx.check_bounds(), pytest.raises(OutOfBoundsError) as raised:
            getattr(buggy, name).launch(CONFIG, out, x, indices(stream))
        assert raised.value.location == f"overruns.cu:{LINES[name]}"
        return raised.value

    return launch


def test_the_message_has_the_argument_the_element_the_thread_and_the_line(error_of):
    error = error_of("store", 1, 1, 256)
    assert str(error) == (
        "store, argument 2 of 3 (index 1, float* x): thread (5, 0, 0) of block (1, 0, 0) wrote "
        "element 64 of an array of 64 float32 elements. If the kernel is meant to go outside this "
        "view, pass a wider one. The access was skipped, so other memory is unharmed.\n"
        f"  overruns.cu:{LINES['store']}: x[INDEX] = SELF; // store"
    )
    assert (error.argument, error.elements, error.is_write) == (1, (64, 64), True)
    assert (error.block, error.thread) == ((1, 0, 0), (5, 0, 0))


@pytest.mark.parametrize(
    ("access", "argument", "elements", "words"),
    [
        (("vector", 1, 1, -16, 16), 1, (-4, -1), "read outside it at elements -4 to -1."),
        (("misaligned", 1, 1, 6), 1, (1, 2), "multiple of 4, at byte 6 of an array of 64"),
        (("called", 2, 1, 260), 1, (65, 65), "read element 65 of an array of 64"),
        (("chosen", 2, 0, -4), 0, (-1, -1), "wrote element -1 of"),
        (("chosen", 2, 0, 2**20, 4, None), 0, (2**18, 2**18), "wrote element 262,144 of"),
        (("chosen", 2, None, 8, 4, None), 1, None, "at 0x8, through a null pointer"),
        (("load", 1, None, 8, 4, None), 1, None, "at 0x8, through a null pointer"),
        (("in_static", 3, None, 256), None, (64, 64), "__shared__ variable in_static::tile"),
        (("in_dynamic", 3, None, 256), None, (64, 64), "needs shared_mem_bytes=260"),
        (("in_block", 5, None, 2**47), None, None, "past the end of the block's shared memory"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) and isinstance(value[0], str) else "",
)
def test_each_kind_of_bad_access(error_of, access, argument, elements, words):
    error = error_of(*access)
    assert (error.argument, error.elements) == (argument, elements) and words in str(error)


def test_arrays_stay_in_place_unless_an_untraced_access_may_reach_them(driver, ctx, stream, buggy):
    arrays = stream.alloc(64, "float32"), stream.alloc(64, "float32"), indices(stream)
    with ctx.check_bounds():
        for name in ("load", "hidden", "chosen"):
            getattr(buggy, name).launch(CONFIG, *arrays)
    own = [struct.pack("Q", each.ptr) for each in arrays]
    moved = [np.not_equal(launch.params[:3], own).tolist() for launch in driver.launches]
    assert moved == [[False, False, False], [False, True, False], [True, True, False]]


def test_a_view_gets_its_span_and_its_gaps(driver, ctx, stream, buggy):
    view, at = stream.alloc((4, 5, 6), "float32")[1:3, 2:4, 1:3], indices(stream)
    with ctx.check_bounds():
        buggy.store.launch(CONFIG, None, strided(view), at)
    limits = struct.unpack("8x8q", driver.launches[0].params[-1])
    assert limits == (view.ptr, view.ptr + 148, 120, 32, 24, 8, at.ptr, at.ptr + 256)


def test_a_null_pointer_or_a_pitch_does_not_lift_an_arrays_limits(driver, ctx, stream, buggy):
    out, at = stream.alloc(64, "float32"), indices(stream)
    with ctx.check_bounds():
        for other in (None, 512, out.ptr):
            buggy.chosen.launch(CONFIG, out, other, at)
        buggy.load.launch(CONFIG, out, None, at)
    limits = [struct.unpack_from("24x2q", launch.params[-1]) for launch in driver.launches]
    assert limits == [(2**63 - 1, 0), (2**63 - 1, 0), (0, 2**63 - 1), (2**32, 2**63 - 1)]


def test_nor_does_a_null_pointer_that_another_access_has_as_its_only_base(driver, ctx, stream):
    optional, x = Loaded(ctx, compiled("unchanged")).optional, stream.alloc(64, "float32")
    with ctx.check_bounds():
        optional.launch(CONFIG, stream.alloc(64, "float32"), None, x, indices(stream))
    limits = optional._kernel.instrumented.instrumenter.limits
    spans = struct.iter_unpack("2q", driver.launches[0].params[-1][8:])
    found = {each.choices: span for each, span in zip(limits, spans) if each.origin == (1, 0)}  # noqa: B905
    assert found == {((1, 0),): (2**32, 2**63 - 1), ((1, 0), (2, 0)): (2**63 - 1, 0)}


@pytest.mark.parametrize(("flags", "level"), [([], None), (["-G"], 0)])
def test_the_copy_of_a_debug_build_is_not_optimised(ctx, stream, monkeypatch, flags, level):
    ptx = cudrv.compile(
        "__global__ void k(int* x) { x[*x] = 1; }", "sm_90", nvrtc_options=flags
    ).ptx
    plan_load, levels = instrumented.plan_load, []

    def note_level(*args):
        levels.append(args[-1].opt_level)
        return plan_load(*args)

    monkeypatch.setattr(instrumented, "plan_load", note_level)
    with ctx.check_bounds():
        ctx.load_module(ptx).load_function("k").launch(CONFIG, stream.alloc(8, "int32"))
    assert levels == [level]


def test_a_kernel_that_waits_for_a_flag_is_judged_later(driver, ctx, stream, hold, monkeypatch):
    monkeypatch.setattr(bounds, "_PATIENCE_SECONDS", 0)
    waits, x = Loaded(ctx, compiled("unchanged")).waits, stream.alloc(2, "int32")
    with hold(stream), ctx.check_bounds():
        waits.launch(CONFIG, x[:1], x, stream=stream)
        assert not stream.is_complete() and "cuLaunchHostFunc" in driver.call_names
    stream.synchronize()


def test_a_grid_sync_that_is_certain_needs_a_cooperative_launch(driver, ctx, stream):
    kernel, x = Loaded(ctx, compiled("unchanged")).cooperative, stream.alloc(64, "int32")
    for _ in range(2):
        with pytest.raises(LaunchError, match=r"would reach grid.sync\(\).*cooperative=True"):
            kernel.launch_builder().args(x, x, 1).launch(LaunchConfig(2, 32, priority=0))
        kernel.launch(LaunchConfig(2, 32, cooperative=True), x, x, 1)
        kernel.launch(LaunchConfig(2, 32), x, x, 0)
        kernel.launch(LaunchConfig(2, 32), x, x, -1)  # It depends on data.
    assert len(driver.launches) == 6


def test_the_checks_before_a_launch_quote_the_source_with_no_option(ctx, stream):
    code = cudrv.compile(
        "__global__ void k(int* x) {\n  x[threadIdx.x] = 1; // \x1b[2J\n}", "sm_90"
    )
    assert ".loc" not in code.ptx
    with pytest.raises(OutOfBoundsError) as raised:
        ctx.load_module(code).load_function("k").launch(CONFIG, stream.alloc(8, "int32"))
    assert str(raised.value).endswith("\n  <source>:2: x[threadIdx.x] = 1; // \\x1b[2J")
    assert raised.value.location == "<source>:2"
