"""Which GPU tests run under compute-sanitizer, which follows child processes and slows kernels."""

import inspect
import re

# They time kernels, have the driver refuse calls, or spend their time in other processes.
_FILES_LEFT_OUT = {
    "test_agreement_on_gpu.py",
    "test_device_links_on_gpu.py",
    "test_jax_operators_on_gpu.py",
    "test_limits_on_gpu.py",
    "test_manual_on_gpu.py",
    "test_release_matrix_on_gpu.py",
    "test_timing_on_gpu.py",
    "test_torch_operators_on_gpu.py",
}
# Other libraries' kernels are not ours to check, and a test that holds a stream needs the speed.
_WORDS_LEFT_OUT = re.compile(r"\b(run_script|subprocess|torch|cupy|triton)\b|\bhold\(")
# The sanitizer reports each driver call that fails, as these tests may mean one to.
_MAY_FAIL_A_CALL = re.compile(
    r"\b(Compile|Driver|Launch|NoKernelImage|OutOfMemory|cudrv\.)Error|unreadable|pinned already"
)
# The stress cases that neither fault, fork, reset nor exit with work running.
_STRESS_KEPT = re.compile(
    r"test_(collection|threads_share|reuse|temporaries|parameter|export_from|one_walk|everything)_"
)


def suits_compute_sanitizer(item):
    """Say whether a collected test belongs in `make test-gpu-sanitized`."""
    if item.get_closest_marker("soak") or item.get_closest_marker("exclusive"):
        return False
    if item.path.parent.name == "stress":
        return bool(_STRESS_KEPT.match(item.name))
    if getattr(item, "callspec", None) and item.callspec.params.get("early"):
        return False  # The sanitizer runs one kernel at a time, so a dependent cannot start early.
    if item.name.startswith("test_the_control_with_a_bare_address"):
        return False  # It needs a freed block to be reused, which cudrv turns off here.
    if item.name.startswith("test_the_sets_are_disjoint"):
        return False  # Under the sanitizer, a green stream's kernels run on more multiprocessors.
    if "hold" in item.fixturenames or "no_volatile_read" in item.name:
        return False  # One kernel runs at a time, so one that waits for another would never end.
    source = inspect.getsource(item.function)
    if _WORDS_LEFT_OUT.search(source) or _MAY_FAIL_A_CALL.search(source + item.name):
        return False
    return item.path.name not in _FILES_LEFT_OUT
