"""Fixtures for the tests of memory and order."""

from pathlib import Path

import pytest

import cudrv
from tests.support import foreign

ONE_THREAD = cudrv.LaunchConfig(1, 1)


class Kernels:
    """Launches that read or write float32 arrays."""

    def __init__(self, ctx):
        self._module = ctx.load_module(Path(__file__).parents[2] / "kernels" / "uses.ptx")
        self.read = self.taking("const float*")
        self.write = self.taking("float*")
        self.read_write = self.taking("const float*, float*")

    def taking(self, signature):
        function = self._module.load_function("two" if "," in str(signature) else "one", signature)
        return lambda *args, on=None: function.launch(ONE_THREAD, *args, stream=on)


@pytest.fixture
def kernels(ctx, launcher):
    return Kernels(ctx)


@pytest.fixture
def other(ctx):
    return ctx.new_stream()


@pytest.fixture(autouse=True)
def _leave_nothing_behind(ctx, driver):
    yield
    driver.cancel_failures()
    driver.release_holds()
    foreign.set_current_stream(0)
    ctx.event_tracking = True
    ctx.trim_memory()


@pytest.fixture
def no_pools(ctx, monkeypatch):
    """The device seems to lack memory pools."""
    monkeypatch.setitem(ctx._live()._attributes, cudrv.DeviceAttribute.MEMORY_POOLS_SUPPORTED, 0)
