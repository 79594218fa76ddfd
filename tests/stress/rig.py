"""Runs a test's body in a process of its own, with the same tools on a GPU and with none.

A test that test_stress_on_gpu.py imports runs there on the real driver. The recording driver runs
no kernel, so `Rig.expect` compares values only on a GPU. The recording driver instead fails the
test on any misuse, such as memory freed under queued work.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import cudrv
from cudrv._gpu.memory.pool import new_pool
from tests.support.cache import ROOT
from tests.support.gates import GpuGates
from tests.support.nvidia import nvcc
from tests.support.recording import RecordingDriver
from tests.support.scripts import run_script

ONE_THREAD = cudrv.LaunchConfig(1, 1)
_RESERVED_MEM_CURRENT, _USED_MEM_CURRENT = 5, 7

_SCRIPT = """
import gc
gc.disable()
import numpy, os, tests.stress.late_pytest
gc.freeze()  # Keeps the collections short. Nothing of cudrv is there yet.
gc.enable()
tests.stress.late_pytest.install()
import cudrv
assert cudrv.launcher() == (os.environ.get("CUDRV_LAUNCHER") or "c"), "it got the other core"
from {module} import {name} as subject
from tests.stress.rig import Rig
kept = getattr(subject, "body", subject)(Rig(), **{arguments!r})
"""


@functools.cache
def kernel_file(name):
    """The PTX of one of the files in tests/kernels/stress."""
    variable = f"CUDRV_TEST_PTX_{name.upper()}"  # Spares each child the search for nvcc.
    if variable not in os.environ:
        source = ROOT / "tests" / "kernels" / "stress" / f"{name}.cu"
        os.environ[variable] = str(nvcc(source, "-ptx", "-arch=compute_75", suffix=".ptx"))
    return os.environ[variable]


def run_isolated(request, body, arguments=None, *, timeout=300, **choices):
    """Run `body(rig, **arguments)` under `run_script`. What it returns lives until the exit."""
    __tracebackhide__ = True
    for name in ("basics", "faults", "echo"):
        kernel_file(name)
    choices.setdefault("driver", "real" if request.node.get_closest_marker("gpu") else "recording")
    source = _SCRIPT.format(module=body.__module__, name=body.__name__, arguments=arguments or {})
    return run_script(source, timeout=timeout, **choices)


def isolated(body):
    """Make a test of `body(rig, ...)`, for each core. It must end well and in silence."""

    def test(request, **arguments):
        assert run_isolated(request, body, arguments).stderr == ""

    names = ["request", *list(inspect.signature(body).parameters)[1:]]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    test.__signature__ = inspect.Signature(parameters)
    test.__name__, test.__doc__, test.body = body.__name__, body.__doc__, body
    return test


def in_threads(*actions):
    """Run the actions at once, each on a new thread, and return their results."""
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as threads:
        return list(threads.map(run, actions))


def in_a_cycle(*objects):
    """Leave the objects to the garbage collector, if the caller keeps no reference."""
    cycle = [*objects]
    cycle.append(cycle)


class OtherLibrary:
    """Calls the driver behind cudrv's back."""

    def __init__(self):
        self.cuda = ctypes.CDLL(os.environ.get("CUDRV_LIBCUDA") or "libcuda.so.1")

    def call(self, name, *args):
        words = [ctypes.c_size_t(each) if isinstance(each, int) else each for each in args]
        code = getattr(self.cuda, name)(*words)
        assert code == 0, f"{name} gave {code}"

    def fetch(self, name, *args, before=()):
        """The integer that a call writes through the parameter between `before` and `args`."""
        result = ctypes.c_size_t()
        self.call(name, *before, ctypes.byref(result), *args)
        return result.value

    def current_context(self):
        return self.fetch("cuCtxGetCurrent")

    @contextlib.contextmanager
    def own_context(self):
        """Have a new context current for a block, and check that it still is at the end."""
        self.call("cuInit", 0)
        handle = self.fetch("cuCtxCreate_v2", 0, 0)
        yield handle
        assert self.current_context() == handle, "the caller's context is no longer current"
        self.call("cuCtxDestroy_v2", handle)


class Rig:
    """Device 0 and a few kernels, made on first use. `driver` is `None` on a GPU."""

    @functools.cached_property
    def other(self):
        return OtherLibrary()

    @functools.cached_property
    def driver(self):
        return RecordingDriver() if hasattr(self.other.cuda, "rec_reset") else None

    @functools.cached_property
    def ctx(self):
        return cudrv.Context(0)

    @functools.cached_property
    def kernels(self):
        """The kernels by name. Each has been launched, since a first launch may wait for all."""
        text = Path(kernel_file("basics")).read_text()
        if cudrv.driver_version() < (13, 0):  # These kernels use nothing new.
            text = re.sub(r"\.version \S+", ".version 8.0", text)
        module = self.ctx.load_module(text)
        kernels = {name: module.load_function(name) for name in ("add", "tally")}
        kernels["add"].launch(ONE_THREAD, None, None, 0, 0)
        kernels["tally"].launch(ONE_THREAD, self.ctx.default_stream.alloc_zeros(1, "int64"), 0, 0)
        self.ctx.synchronize()
        return kernels

    def add(self, out, source, value, count, stream=None):
        """Queue `out = source + value` over `count` integers."""
        config = cudrv.LaunchConfig.for_num_elems(count)
        self.kernels["add"].launch(config, out, source, value, count, stream=stream)

    @functools.cached_property
    def _gates(self):
        return GpuGates(self.ctx)

    def hold(self, stream, **gpu_options):
        """Close a `Gate` on `stream`. The rig's kernels are ready to be launched behind it."""
        _ = self.kernels
        if self.driver:
            return self.driver.hold(stream, context=self.ctx)
        return self._gates.hold(stream, **gpu_options)

    def expect(self, array, values):
        """Download `array`, and on a GPU compare it with what the kernels should have made."""
        found = self.ctx.default_stream.clone_dtoh(array)
        if not self.driver:
            np.testing.assert_array_equal(found, values)

    def settle(self):
        """Have everything that was dropped released."""
        with cudrv.Context(0) as ctx:
            for _ in range(3):  # A release may free what another was waiting for.
                gc.collect()
                ctx.synchronize()

    def pool_bytes_in_use(self):
        """What the driver counts as allocated from the context's pool."""
        return self._pool_attribute(_USED_MEM_CURRENT)

    def pool_bytes_reserved(self):
        """What the pool has taken from the device. The recording driver's takes what it uses."""
        return self._pool_attribute(_USED_MEM_CURRENT if self.driver else _RESERVED_MEM_CURRENT)

    def _pool_attribute(self, attribute):
        with self.ctx._state.current():
            pool = self.ctx._state.singleton(new_pool).handle
        return self.other.fetch("cuMemPoolGetAttribute", before=[pool, attribute])

    def assert_nothing_is_left(self):
        """Drop the rig's own objects, and check that the primary context was let go of."""
        if "_gates" in vars(self):
            self.ctx.synchronize()  # An open gate may have yet to read its flags.
        for name in ("ctx", "kernels", "_gates"):
            vars(self).pop(name, None)
        self.settle()
        if self.driver:
            assert (self.driver.live(), self.driver.retain_count()) == ({}, 0), self.driver.live()
        else:
            flags = ctypes.byref(ctypes.c_uint())
            assert not self.other.fetch("cuDevicePrimaryCtxGetState", before=[0, flags])
