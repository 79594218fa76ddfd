"""The C core and the Python core are interchangeable, and a stale C core is not used."""

import gc
import itertools
import json
import re

import pytest

from cudrv._gpu.core import ABI, extension, plain
from cudrv._gpu.launch.executable import Executable
from tests.stress.operations import OPERATIONS, World
from tests.stress.rig import run_isolated
from tests.stress.walk import Walk
from tests.support.cache import ROOT
from tests.support.recording import QUESTIONS
from tests.support.scripts import run_script

# Linux maps memory above these, or below them once NVRTC has lifted the limit on the stack.
_HANDLES_AND_DEVICE_ADDRESSES = range(2 << 44, 4 << 44)
NATIVE = ROOT / "cudrv" / "_gpu" / "core"
# Only the C core stages large copies, and the timing of the others is not the program's own.
_NOT_COMPARED = "staged", "delay", "host_function", "open_capture", "interrupt"


def _is_on_host(name, value):
    """Windows gives out low addresses, which only the parameter's name tells from sizes."""
    is_address = name in ("p", "tensorMap") or name.lower().endswith(("host", "ptr", "device"))
    is_mapped = value >= 1 << 44 and value not in _HANDLES_AND_DEVICE_ADDRESSES
    return is_mapped or (is_address and 1 << 16 <= value < 1 << 32)


def _with_releases_sorted(calls):
    """The order in which a dying object drops its attributes changes with Python's version."""
    runs = itertools.groupby(calls, lambda call: bool(re.search("Destroy|Free|Unload", call.name)))
    for are_releases, run in runs:
        yield from sorted(run, key=lambda call: call.name) if are_releases else run


def print_driver_calls(rig):
    """Every operation and a random walk. Handles are numbered in the order that they appear."""
    gc.disable()
    # Sorting is not enough for a graph, because releasing one of its arrays can record an event.
    Executable.__del__ = lambda graph: graph.close("")
    world = World()
    for name, operation in OPERATIONS.items():
        if not name.endswith(_NOT_COMPARED):
            operation(world), operation(world)
    walk = Walk(rig, 0, alone=False)
    for name in _NOT_COMPARED:
        setattr(walk, f"step_{name}", int)
    walk.step_drop = walk.take  # The collector frees a cycle in an order of its own.
    walk.run(1500)
    rig.settle()
    numbers = {}
    for call in _with_releases_sorted(c for c in rig.driver.calls if c.name not in QUESTIONS):
        values = [value for name, value in call.args.items() if not _is_on_host(name, value)]
        args = [numbers.setdefault(v, len(numbers)) if v >> 32 else v for v in values]
        print(json.dumps([call.name, *args]))
    for launch in rig.driver.launches:
        print(launch.kernel, launch.grid, launch.block, [len(data) for data in launch.params])


def test_both_cores_make_the_same_driver_calls(request):
    in_c, in_python = (
        run_isolated(request, print_driver_calls, launcher=core).stdout.splitlines()
        for core in ("c", "python")
    )
    assert len(in_c) > 3000
    for index, pair in enumerate(zip(in_c, in_python, strict=True)):
        assert pair[0] == pair[1], "\n".join(in_c[max(index - 8, 0) : index])


def fields(record):
    names = {*vars(record), *getattr(record, "__annotations__", ())}
    return {name for name in names if not name.startswith("__")}


@pytest.mark.parametrize(
    "name", re.findall(r"(\w+)_FIELDS\(N,", (NATIVE / "records.h").read_text())
)
def test_both_cores_have_the_same_records(name):
    in_python = fields(getattr(plain, name))
    if name == "Allocation":
        in_python = (in_python | set(vars(plain.Allocation(None, 0, 0, "", None)))) - {
            "_update",
            "_key",
        }
    assert fields(getattr(extension, name)) == in_python - {"is_armed"}


def test_a_field_refuses_what_c_would_misread(ctx):
    if extension is None:
        pytest.skip("The Python core has nothing to misread.")
    array = ctx.default_stream.alloc(8, "int8")
    for name, wrong in (("_allocation", 5), ("_ptr", "5"), ("_shape", [8]), ("_shape", None)):
        with pytest.raises(TypeError):
            setattr(array, name, wrong)


def test_a_core_of_another_version_is_passed_over():
    script = f"""
        import sys, types
        stale = sys.modules["cudrv._gpu.core._core"] = types.ModuleType("stale")
        stale.ABI, stale.__file__ = {ABI - 1}, "old.so"
        import cudrv
        stream = cudrv.Context(0).new_stream()
        print(cudrv.launcher(), stream.clone_dtoh(stream.alloc_zeros(1, "int8")))
    """
    result = run_script(script, launcher="c")
    assert result.stdout == "python [0]\n"
    assert "old.so was built for another version" in result.stderr


def test_the_c_uses_no_macro_that_newer_headers_compile_without_a_reference():
    sources = "".join(path.read_text() for path in NATIVE.glob("*.c"))
    assert "PyObject" in sources and "Py_RETURN_" not in sources


def test_the_first_use_of_context_imports_few_modules():
    script = """
        import sys, cudrv
        cudrv.Context(0).new_stream()
        print(*(name for name in sys.modules if name.startswith("cudrv")))
    """
    modules = run_script(script).stdout.split()
    assert len(modules) <= 65
    assert not [name for name in modules if re.search("_toolchain|_binary|_verdict", name)]
