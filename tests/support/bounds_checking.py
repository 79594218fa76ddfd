"""Which GPU tests cannot apply under `CUDRV_CHECK_BOUNDS=1`, as in `make test-gpu-checked`."""

import inspect
import re

_WAITS = "it needs a launch to return while its kernel runs, and a checked launch waits"
_OVERRUNS = "it overruns a view on purpose, to show what the checks before a launch let through"
_FAULTS = "it needs a fault, and bounds checking skips the bad access"
_BY_NAME = {
    "test_a_fault_names_its_variant|test_cudrv_sync_blames": _FAULTS,
    "test_import_from_a_slow_producer": _WAITS,
    "test_soak_on_gpu|behind_a_slow_callback": "it counts on launches that take microseconds",
    r"test_the_table\[.* array\]": "it compares addresses, and machine code alone runs on copies",
    "test_pythons_time_stays_out_of_the_samples": _WAITS,
    "test_an_urgent_kernel_overtakes_waiting_blocks": _WAITS,
    r"stops_a_running_kernel\[table": "a kernel that runs on copies is waited for to its end",
    "test_machine_code_wins_over_ptx": "its PTX differs from its cubin on purpose",
    "TestLengths::test_pointers_in_a_struct": _OVERRUNS,
    "test_another_librarys_array_is_bounded_by_its_owner": _OVERRUNS,
    "test_a_jax_array_has_no_known_parent": _OVERRUNS,
}


def _holds_a_stream(function, seen):
    """Whether it, or a helper of the tests that it names, has a gate."""
    source = inspect.getsource(function)
    named = (function.__globals__.get(word) for word in set(re.findall(r"\w+", source)))
    helpers = {
        f for f in named if inspect.isfunction(f) and f.__module__.startswith("tests.")
    } - seen
    seen |= helpers
    return "hold(" in source or any(_holds_a_stream(each, seen) for each in helpers)


def why_not_under_bounds_checking(item):
    """Return the reason to leave a collected test out, or None."""
    function = inspect.unwrap(getattr(item.function, "body", item.function))
    if "hold" in item.fixturenames or _holds_a_stream(function, set()):
        return _WAITS
    return next((why for name, why in _BY_NAME.items() if re.search(name, item.nodeid)), None)
