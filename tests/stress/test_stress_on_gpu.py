"""The tests of tests/stress that the real driver can run. Collected here, they get that driver."""

# ruff: noqa: F401

import ctypes
import itertools
import time

import pytest

import cudrv
from tests.stress import test_soak
from tests.stress.rig import ONE_THREAD, kernel_file, run_isolated
from tests.stress.soak import soak
from tests.stress.test_exchange import (
    test_export_from_a_slow_stream,
    test_import_from_a_slow_producer,
    test_parameter_bytes_arrive_whole,
)
from tests.stress.test_faults import (
    test_ctrl_c_arrives_while_the_kernel_runs,
    test_cudrv_sync_blames_the_launch_itself,
    test_fault_that_only_clean_up_sees,
    test_fault_with_callbacks_pending,
)
from tests.stress.test_host_order import (
    test_a_converted_upload_follows_a_download_into_the_same_memory,
    test_a_host_view_is_ordered_as_its_array_is,
    test_an_array_and_its_slice_from_two_ipc_handles_are_ordered,
    test_an_upload_follows_a_download_into_a_pinned_part_of_its_source,
    test_an_upload_follows_a_host_function_that_writes_its_source,
)
from tests.stress.test_interrupts import (
    test_nothing_is_written_after_an_interrupted_large_copy,
    test_real_signals_at_random_times,
)
from tests.stress.test_ordering import (
    test_collection_in_a_capture,
    test_launches_behind_a_slow_callback,
    test_reuse_under_a_slow_kernel,
    test_temporaries_behind_a_slow_kernel,
    test_threads_share_one_kernel,
)
from tests.stress.test_process import (
    test_a_thread_may_end_while_its_own_stream_is_busy,
    test_everything_works_on_a_thread_that_has_another_context,
    test_exit_with_everything_alive,
    test_fork_before_first_use_is_harmless,
    test_fork_with_live_objects_and_a_lock_held,
    test_free_on_a_thread_with_no_context_or_another,
    test_objects_outlive_a_reset,
)
from tests.stress.test_random_walk import (
    test_a_walk_with_interrupts,
    test_one_walk_that_hops_between_threads,
    test_threaded_walks_share_one_context,
)
from tests.stress.test_refusals import test_bad_code_is_explained
from tests.stress.test_waiting import (
    test_a_consumer_may_drop_what_host_functions_put_in_a_bounded_queue,
    test_a_first_large_copy_needs_no_builtin_that_python_removes_at_exit,
    test_a_first_large_copy_works_in_a_finaliser_at_exit,
    test_allocating_while_another_thread_begins_and_ends_captures,
    test_an_upload_does_not_wait_for_an_unrelated_host_function,
    test_closing_the_last_context_breaks_no_capture,
    test_closing_the_last_context_does_not_block_behind_a_host_function,
    test_dropped_exports_break_no_capture_and_are_reclaimed_after_it,
    test_host_functions_run_at_exit_while_a_daemon_thread_captures,
    test_nothing_waits_for_an_unrelated_kernel,
    test_releasing_graphs_textures_and_green_streams_does_not_wait,
)

pytestmark = pytest.mark.gpu


def print_around_waits(rig):
    greet = rig.ctx.load_module(kernel_file("faults")).load_function("greet")
    stream = rig.ctx.new_stream()
    waits = [stream.synchronize, lambda: stream.record_event().synchronize(), rig.ctx.synchronize]
    waits.append(lambda: stream.clone_dtoh(stream.alloc(1, "int8")))
    for number, wait in enumerate(2 * waits):
        greet.launch(ONE_THREAD, number, stream=stream)
        wait()
        ctypes.CDLL(None).fflush(None)
        print("waited", flush=True)
    with pytest.raises(cudrv.DriverError, match=r"calls printf.*Set it first"):
        rig.ctx.set_limit(cudrv.Limit.PRINTF_FIFO_SIZE, 1 << 25)
    gate = rig.hold(stream)
    greet.launch(ONE_THREAD, 8, stream=stream)
    gate.open_on_wait()


def test_every_wait_flushes_printf(request):
    expected = "".join(f"hello {number}\nwaited\n" for number in range(8))
    assert run_isolated(request, print_around_waits).stdout == expected + "hello 8\n"


def close_while_launching(rig):
    stream, calls = rig.ctx.new_stream(), itertools.count()

    def watch():
        if next(calls) == 0:
            time.sleep(0.3)  # The launches fill the queue meanwhile.
            graph.close()

    with stream.capture() as graph:
        stream.launch_host_function(watch)
    with pytest.raises(ValueError, match="closed"):
        while True:
            graph.launch()


def test_a_host_function_may_close_its_graph(request):
    assert run_isolated(request, close_while_launching, timeout=30).stderr == ""


def repeat_graphs_textures_and_pipelines(rig):
    kinds = "graph_branch", "graph_fork", "graph_update", "green_stream", "texture", "pipeline"
    for kind in kinds:
        soak(rig, kind, 300)


def test_graphs_textures_and_pipelines_stay_flat(request):
    assert run_isolated(request, repeat_graphs_textures_and_pipelines).stderr == ""


@pytest.mark.exclusive
def test_a_failed_allocation_gives_everything_back(request):
    run_isolated(request, test_soak.test_a_failed_allocation_gives_everything_back.body)
