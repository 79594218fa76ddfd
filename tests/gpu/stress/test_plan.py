"""The tests of tests/stress that the real driver can run. Collected here, they get that driver."""

# ruff: noqa: F401

import ctypes

from tests.stress.rig import ONE_THREAD, kernel_file, run_isolated
from tests.stress.test_exchange import (
    test_11_parameter_bytes_arrive_whole,
    test_13_export_from_a_slow_stream,
    test_13_import_from_a_slow_producer,
)
from tests.stress.test_faults import (
    test_06_fault_that_only_clean_up_sees,
    test_06_fault_with_callbacks_pending,
    test_ctrl_c_arrives_while_the_kernel_runs,
    test_cudrv_sync_blames_the_launch_itself,
)
from tests.stress.test_ordering import (
    test_01_collection_in_a_capture,
    test_02_launches_behind_a_slow_callback,
    test_03_threads_share_one_kernel,
    test_04_reuse_under_a_slow_kernel,
    test_05_temporaries_behind_a_slow_kernel,
)
from tests.stress.test_process import (
    test_07_fork_before_first_use_is_harmless,
    test_07_fork_with_live_objects_and_a_lock_held,
    test_08_exit_with_everything_alive,
    test_14_free_on_a_thread_with_no_context_or_another,
    test_14_objects_outlive_a_reset,
    test_everything_works_on_a_thread_that_has_another_context,
)
from tests.stress.test_random_walk import (
    test_one_walk_that_hops_between_threads,
    test_threaded_walks_share_one_context,
)
from tests.stress.test_refusals import test_12_bad_code_is_explained


def print_around_waits(rig):
    greet = rig.ctx.load_module(kernel_file("faults")).load_function("greet")
    stream = rig.ctx.new_stream()
    waits = [stream.synchronize, lambda: stream.record_event().synchronize(), rig.ctx.synchronize]
    for number, wait in enumerate(2 * waits):
        greet.launch(ONE_THREAD, number, stream=stream)
        wait()
        ctypes.CDLL(None).fflush(None)
        print("waited", flush=True)


def test_every_wait_flushes_printf(request):
    expected = "".join(f"hello {number}\nwaited\n" for number in range(6))
    assert run_isolated(request, print_around_waits).stdout == expected
