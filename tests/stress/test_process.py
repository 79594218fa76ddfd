"""Fork, exit, and objects that cross threads, contexts and resets."""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
import pytest

import cudrv
from cudrv._gpu.runtime import context_state
from tests.stress.operations import LARGE, OPERATIONS, World, assert_all_raise
from tests.stress.rig import in_a_cycle, in_threads, isolated, run_isolated

INTERRUPTED = 0xC000013A if sys.platform == "win32" else -signal.SIGINT
ENDINGS = {"return": 0, "exit": 3, "exception": 1, "interrupt": INTERRUPTED}


@isolated
def test_fork_with_live_objects_and_a_lock_held(rig):
    world, locked, forked = World(), threading.Event(), threading.Event()
    world.stream.launch_host_function(int)
    world.stream.clone_htod(np.zeros(LARGE, "int32"))  # Starts the copying threads.
    world.stream.synchronize()

    def hold_locks(lock):
        with lock, context_state._known_lock:
            locked.set()
            forked.wait()

    threading.Thread(target=hold_locks, args=[world.ctx._state.lock]).start()
    locked.wait()
    warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
    child = os.fork()
    if not child:
        if rig.driver:
            rig.driver.clear()
        assert_all_raise(world, cudrv.DriverUnavailableError, '"spawn"')
        assert not cudrv.is_available()
        world.graph.close(), world.ctx.close()
        in_a_cycle(world)
        del world
        gc.collect()
        assert not rig.driver or rig.driver.calls == []
        sys.exit(7)
    forked.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    np.testing.assert_array_equal(world.stream.clone_dtoh(world.x), world.host)
    rig.add(world.y, world.x, 1, 64, world.stream)
    rig.expect(world.y, world.host + 1)


@isolated
def test_a_forked_child_does_not_wait_for_a_graph_that_was_in_use(rig):
    graph = World().graph

    def fork():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        signal.alarm(10)
        with contextlib.suppress(cudrv.DriverUnavailableError):
            graph.launch()
            os._exit(1)
        os._exit(7)

    with graph._state.lock:  # As in a launch on this thread.
        assert in_threads(fork) == [7]


@isolated
def test_fork_before_first_use_is_harmless(rig):
    assert cudrv.driver_version() >= (12, 0)
    warnings.simplefilter("ignore", DeprecationWarning)
    if not (child := os.fork()):
        World().ctx.synchronize()
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def keep_doing(action, started):
    with contextlib.suppress(cudrv.Error):  # Host functions are refused once the exit has begun.
        while True:
            action()
            started.set()


def end_with_everything_alive(rig, ending):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world, busy, slow = World(), World(), rig.ctx.new_stream()
    rig.hold(slow).release()  # Loading the gate's kernel would wait for the busy threads.
    rig.add(world.y, world.x, 1, 64, slow)
    if rig.driver:
        rig.driver.set_logging(False)
    for action in (
        lambda: (busy.launch(), busy.graph.launch(), busy.stream.synchronize()),
        lambda: busy.other.clone_dtoh(busy.other.alloc_zeros(64, "int32")),
        lambda: (busy.other.launch_host_function(int), time.sleep(0.005)),
    ):
        started = threading.Event()
        threading.Thread(target=keep_doing, args=[action, started], daemon=True).start()
        started.wait()
    sys.kept = world, world.x.__dlpack__(), world.y.__dlpack__(max_version=(1, 0))
    gate = rig.hold(slow)
    rig.add(world.y, world.x, 1, 64, slow)
    slow.launch_host_function(print, "the callback ran")
    gate.open_on_wait()
    if ending == "exit":
        sys.exit(3)
    if ending == "exception":
        raise RuntimeError("the program's own")
    if ending == "interrupt":
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.each_core
def test_exit_with_everything_alive(request, ending):
    result = run_isolated(request, end_with_everything_alive, {"ending": ending}, check=False)
    assert (result.returncode, result.violations) == (ENDINGS[ending], []), result.stderr
    assert result.stdout == "the callback ran\n"
    traceback = {"exception": "RuntimeError: the program's own", "interrupt": "KeyboardInterrupt"}
    expected = (
        ["Traceback (most recent call last):", traceback[ending]] if ending in traceback else []
    )
    assert [line for line in result.stderr.splitlines() if line[:1] != " "] == expected


@isolated
def test_free_on_a_thread_with_no_context_or_another(rig):
    """The soak goes on to 100,000 cycles of each type."""
    stream = rig.ctx.new_stream()

    def drop_with_no_context(objects):
        objects.clear()
        assert rig.other.current_context() == 0

    def drop_in_another_context(objects):
        with rig.other.own_context():
            objects.clear()

    for drop in (drop_with_no_context, drop_in_another_context):
        objects = [World(), *(stream.alloc_zeros(16, "int32") for _ in range(500))]
        in_threads(partial(drop, objects))
    rig.ctx.trim_memory()
    assert rig.pool_bytes_in_use() == 0
    del stream
    rig.assert_nothing_is_left()


@isolated
def test_objects_outlive_a_reset(rig):
    old = World()
    large = old.stream.alloc_zeros(LARGE // 2, "int32")
    old.stream.alloc(8, "int32")  # Leaves a spare block.
    old.ctx.synchronize()
    rig.other.call("cuDevicePrimaryCtxReset_v2", 0)
    uses = ["Function.launch", "Graph.launch", "Stream.synchronize", "Stream.alloc", "Event.record"]
    for name in uses:
        with pytest.raises(cudrv.DriverError, match="Make a new Context"):
            OPERATIONS[name](old)
    del large  # While there is no context at all.
    new = World()
    assert new.ctx != old.ctx
    for name in uses:
        with pytest.raises(cudrv.DriverError, match="Make a new Context"):
            OPERATIONS[name](old)
    with pytest.raises(ValueError, match="another context"):
        new.launch(old.y)
    del old  # Its handles may now be the new objects'.
    rig.settle()
    for name in uses:
        OPERATIONS[name](new)
    np.testing.assert_array_equal(new.stream.clone_dtoh(new.x), new.host)
    del new
    rig.assert_nothing_is_left()


@isolated
def test_everything_works_on_a_thread_that_has_another_context(rig):
    world, failures = World(), []
    left_out = ["bind_to_thread"]
    if world.ctx.compute_capability < (9, 0):
        left_out += ["cluster", "TensorMap", "set_config"]

    def use_everything():
        with rig.other.own_context() as theirs:
            for name, operation in OPERATIONS.items():
                try:
                    if not any(word in name for word in left_out):
                        operation(world)
                except Exception as error:
                    failures.append(f"{name}: {error!r}")
                assert rig.other.current_context() == theirs, name

    in_threads(use_everything)
    assert not failures, "\n".join(failures)
    world.ctx.synchronize()


@isolated
def test_two_devices_on_one_thread(rig):
    first, second = cudrv.Context(0), cudrv.Context(1)
    for current in (first, second):
        current.bind_to_thread()
        there = second.default_stream.clone_htod(np.arange(4))
        here = first.default_stream.clone_dtod(there)
        assert first.default_stream.clone_dtoh(here).tolist() == [0, 1, 2, 3]
        del here, there
        assert rig.driver.context_stack == [current.handle]


@pytest.mark.parametrize("work", ["allocation", "wait"])
@isolated
def test_a_thread_may_end_while_its_own_stream_is_busy(rig, work):
    stream, other = rig.ctx.per_thread_stream, rig.ctx.new_stream()
    array, gates = other.alloc_zeros(8, "int32"), []

    def queue():
        gates.append(rig.hold(stream if work == "allocation" else other))
        stream.alloc(5000, "int32") if work == "allocation" else stream.join(other)
        rig.add(array, array, 1, 8, stream)

    faulthandler.dump_traceback_later(60, exit=True)
    for _ in range(3):
        in_threads(queue)
        time.sleep(0.05)  # The driver's destructor runs after Python's join has returned.
        in_threads(other.record_event)  # A thread's first call takes the lock that it held.
        gates.pop().release()
    rig.expect(array, 3)
