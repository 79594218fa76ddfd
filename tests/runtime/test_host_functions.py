"""Python callables in stream order: their thread, their exceptions, and what they may not do."""

import gc
import threading
import weakref

import numpy as np
import pytest

import cudrv
from tests.support.graph_kernels import load_steps, one_of_everything
from tests.support.scripts import run_script


def fail(message):
    raise KeyError(message)


def test_they_run_in_stream_order_on_another_thread(driver, ctx, stream):
    pinned, zeros, seen = ctx.alloc_pinned(1, "int32"), stream.alloc_zeros(1, "int32"), []
    pinned[0] = 7

    def note(label):
        seen.append((label, pinned[0], threading.current_thread() is threading.main_thread()))

    with driver.hold(stream):
        stream.launch_host_function(note, "before")
        stream.memcpy_dtoh(zeros, pinned, blocking=False)
        stream.launch_host_function(note, "after")
        driver.drain()
        assert seen == []
    stream.synchronize()
    assert seen == [("before", 7, False), ("after", 0, False)]


@pytest.mark.parametrize("name", ["default_stream", "per_thread_stream"])
def test_the_callable_is_held_until_it_has_run_and_no_longer(driver, ctx, name):
    stream, ran = getattr(ctx, name), []

    def function():
        ran.append(True)

    witness = weakref.ref(function)
    with driver.hold(stream):
        stream.launch_host_function(function)
        del function
        gc.collect()
    stream.synchronize()
    assert (ran, witness()) == ([True], None)


def test_each_exception_is_raised_once_by_its_own_stream(driver, ctx, stream):
    other, ran = ctx.new_stream(), []
    stream.launch_host_function(fail, "first")
    stream.launch_host_function(fail, "second")
    stream.launch_host_function(ran.append, True)
    driver.drain()
    other.synchronize(), other.record_event().synchronize(), other.alloc(1, "int32").item()
    with pytest.raises(KeyError, match="first") as caught:
        stream.synchronize()
    assert caught.traceback[-1].name == "fail"
    assert "host function" in caught.value.__notes__[0]
    with pytest.raises(KeyError, match="second"):
        ctx.synchronize()
    stream.synchronize()
    assert ran == [True]


@pytest.mark.parametrize("link", ["join", "timing event", "array", "fork"])
@pytest.mark.parametrize("wait", ["stream", "event", "copy"])
def test_an_exception_is_raised_by_the_streams_that_follow_it(driver, ctx, stream, link, wait):
    def follower(leader):
        follower = leader.fork() if link == "fork" else ctx.new_stream()
        if link == "array":
            follower.memset_zeros(leader.alloc_zeros(1, "int32"))
        elif link != "fork":
            follower.wait(leader.record_event(timing=link != "join"))
        return follower

    stream.launch_host_function(int)
    earlier = stream.fork()
    with driver.hold(stream):
        stream.launch_host_function(fail, "upstream")
        last = follower(middle := follower(stream))
    driver.drain()
    earlier.synchronize()
    with pytest.raises(KeyError, match="upstream"):
        if wait == "copy":
            last.clone_dtoh(last.alloc(1, "int32"))
        else:
            (last if wait == "stream" else last.record_event()).synchronize()
    middle.synchronize(), stream.synchronize()


def test_an_exception_does_not_go_back_through_an_earlier_wait(driver, ctx, stream):
    middle, last = ctx.new_stream(), ctx.new_stream()
    middle.launch_host_function(int), last.join(middle)
    stream.launch_host_function(fail, "upstream"), middle.join(stream)
    driver.drain()
    last.synchronize()
    with pytest.raises(KeyError):
        stream.synchronize()


def test_a_wait_for_an_older_event_does_not_hide_an_exception(stream, other):
    stream.launch_host_function(int)
    older = stream.record_event()
    stream.launch_host_function(fail, "upstream")
    other.join(stream), other.wait(older)
    with pytest.raises(KeyError):
        other.synchronize()


def test_any_object_may_be_an_argument(stream):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    seen, arguments = [], (Settings(), np.array([None]), np.ndarray, memoryview(b""))
    stream.launch_host_function(lambda *args: seen.append(args), *arguments)
    stream.synchronize()
    assert seen == [arguments]


def test_an_exception_in_a_graph_is_raised_where_it_was_replayed(ctx, stream):
    with stream.capture() as graph:
        stream.launch_host_function(fail, "replayed")
    for _ in range(2):
        graph.launch(ctx.default_stream)
        with pytest.raises(KeyError, match="replayed"):
            ctx.default_stream.synchronize()


@pytest.mark.parametrize(
    "call",
    [
        "stream.synchronize()",
        "ctx.synchronize()",
        "stream.alloc(8, 'int32')",
        "stream.clone_dtoh(x)",
        "kernel.launch(config, x, stream=stream)",
        "graph.launch()",
        "graph.kernels[0].set_arg(0, x)",
        "stream.capture().__enter__()",
        "stream.launch_host_function(print)",
        "cudrv.Context(0)",
    ],
)
def test_cudrv_calls_raise_before_they_reach_the_driver(driver, ctx, stream, call):
    kernel, config = load_steps(ctx).cluster_sum, cudrv.LaunchConfig(1, 32)
    x = stream.alloc(8, "int32")
    with stream.capture() as graph:
        kernel.launch(config, x)
    graph.launch()
    kernel.launch(config, x, stream=stream)
    stream.alloc(8, "int32")  # Leaves a spare block, which needs no driver call.
    driver.clear()
    stream.launch_host_function(eval, call, {"cudrv": cudrv, **locals()})
    with pytest.raises(cudrv.Error, match=r"must not call cudrv.* queue\.Queue"):
        stream.synchronize()
    assert {each.thread for each in driver.calls} == {threading.get_ident()}


def test_what_is_dropped_inside_one_is_released_afterwards(driver, ctx, stream):
    holder = [one_of_everything(ctx, stream)]
    addresses = holder[0][1].handle, holder[0][2][1].ptr
    driver.clear()
    stream.launch_host_function(lambda: (holder.clear(), gc.collect()))
    ctx.synchronize()
    assert {call.thread for call in driver.calls} == {threading.get_ident()}
    assert not any(map(driver.is_live, addresses))


def test_other_threads_carry_on_while_one_runs(driver, ctx, stream):
    kernel, started, finish = load_steps(ctx).cluster_sum, threading.Event(), threading.Event()
    stream.launch_host_function(lambda: (started.set(), finish.wait(20)))
    assert started.wait(20)
    for _ in range(2):
        kernel.launch(cudrv.LaunchConfig(1, 32), stream.alloc(8, "int32"), stream=stream)
    assert not stream.is_complete()
    finish.set()
    stream.synchronize()
    assert len(driver.launches) == 2


def test_only_a_callable_is_taken(stream):
    with pytest.raises(TypeError, match="callable, not int"):
        stream.launch_host_function(3)


def test_one_may_close_its_graph_while_a_launch_waits_for_it(driver, stream):
    closed = threading.Event()
    with stream.capture() as graph:
        stream.launch_host_function(lambda: (graph.close(), closed.set()))
    handle = graph.handle
    with graph._state.lock:  # As in a launch into a full queue.
        graph.launch()
        assert closed.wait(20) and driver.is_live(handle)
        with pytest.raises(ValueError, match="closed"):
            graph.launch()
    stream.synchronize()
    assert not driver.is_live(handle)


def test_at_exit_they_still_run_and_an_unseen_exception_fails_the_program(tmp_path):
    source = """
        import atexit, sys
        atexit.register(lambda: print("last", file=sys.stderr, flush=True))
        unclosed = open("notes", "w")
        unclosed.write("kept")

        import cudrv
        from tests.support.recording import RecordingDriver

        stream = cudrv.Context(0).new_stream()
        RecordingDriver().hold(stream).open_on_wait()
        stream.launch_host_function(lambda: 1 / 0)
        stream.launch_host_function(print, "ran")
    """
    result = run_script(source, check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.violations) == (120, "ran\n", [])
    assert "ZeroDivisionError" in result.stderr and result.stderr.endswith("stream.\nlast\n")
    assert (tmp_path / "notes").read_text() == "kept"
