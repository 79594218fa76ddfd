"""Refused launches, attributes and occupancy: the GPU's own tests, and what it cannot show."""

import pickle

import pytest

import cudrv
from cudrv import FuncCache, LaunchConfig, LaunchError
from cudrv._gpu.launch import occupancy_queries
from cudrv.driver import checked
from tests.launch import test_function_on_gpu, test_limits_on_gpu
from tests.launch.test_limits_on_gpu import KIB, refused
from tests.support.launching import AXPY, AXPY_SIGNATURE, kernel_taking, limited
from tests.support.scripts import run_script

TestAttributes = test_function_on_gpu.TestAttributes
TestOccupancy = test_function_on_gpu.TestOccupancy


class TestLimits(test_limits_on_gpu.TestLimits):
    @pytest.fixture(autouse=True)
    def _record(self, driver):
        self.driver = driver

    def runs(self, ctx, function, config, n):
        self.driver.clear()
        for _ in range(2):
            function.launch(config, ctx.default_stream.alloc(1, "int32"), n)
        shape = config.grid_dim, config.block_dim, config.shared_mem_bytes
        assert [launch[2:5] for launch in self.driver.launches] == [shape] * 2


def test_name_parameters_handle_and_repr(driver, ctx):
    axpy = ctx.load_module(AXPY).load_function("axpy", AXPY_SIGNATURE)
    assert axpy.name == "axpy"
    assert [(p.offset, p.size, p.type) for p in axpy.params] == [
        (0, 8, "float*"),
        (8, 4, "float"),
        (16, 8, "const float*"),
        (24, 8, "const float*"),
        (32, 4, "int"),
    ]
    assert repr(axpy) == f"<Function axpy({AXPY_SIGNATURE})>"
    axpy.launch(LaunchConfig(1, 1), None, 0, None, None, 0)
    assert driver.launches[-1].function == axpy.handle
    with pytest.raises(TypeError, match=r"Send module\.code"):
        pickle.dumps(axpy)


def test_a_small_launch_sets_no_attribute_and_a_large_one_sets_it_once(driver, ctx):
    function = kernel_taking(ctx)
    function.launch(LaunchConfig(1, 1, 48 * KIB))
    assert not driver.calls_to("cuFuncSetAttribute")
    for size in range(300):
        function.launch(LaunchConfig(1, 1, 64 * KIB + size))
    assert len(driver.calls_to("cuFuncSetAttribute")) == 1


def test_a_refusal_that_no_rule_explains_keeps_the_drivers_words(driver, ctx):
    function = kernel_taking(ctx)
    driver.fail("cuLaunchKernelEx", "LAUNCH_OUT_OF_RESOURCES", times=2)
    refused(function, LaunchConfig(3, 5), "grid_dim=(3, 1, 1)", "LAUNCH_OUT_OF_RESOURCES")


def test_another_failure_is_no_launch_error(driver, ctx):
    function = kernel_taking(ctx)
    driver.fail("cuLaunchKernelEx", "NOT_PERMITTED")
    with pytest.raises(cudrv.DriverError, match=r"Cannot launch k\..*NOT_PERMITTED") as raised:
        function.launch(LaunchConfig(1, 1))
    assert not isinstance(raised.value, LaunchError)


def test_a_launch_error_pickles(ctx):
    with pytest.raises(LaunchError) as raised:
        kernel_taking(ctx).launch(LaunchConfig(1, 2048))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.name) == (str(raised.value), "CUDA_ERROR_INVALID_VALUE")


def test_attributes_reach_the_driver(driver, ctx):
    function = kernel_taking(ctx)
    config = LaunchConfig(4, 32, cluster_dim=2, priority=-1)
    for each in (config, config, LaunchConfig(4, 32, cooperative=True), LaunchConfig(4, 32)):
        function.launch(each)
    many = {"cluster_dimension": (2, 1, 1), "priority": -1}
    assert [launch.attributes for launch in driver.launches] == [many, many, {"cooperative": 1}, {}]
    refused(function, LaunchConfig(1, 1, priority=-99), "the priority is -99")


def test_an_older_gpu_is_told_apart():
    script = """
        import cudrv, pytest
        from tests.support.launching import kernel_taking
        from tests.support.recording import RecordingDriver

        RecordingDriver().set_device(0, compute_capability=(8, 0))
        function = kernel_taking(cudrv.Context(0))
        plain = cudrv.LaunchConfig(2, 32)
        for attempt in (
            lambda: function.launch(cudrv.LaunchConfig(2, 32, cluster_dim=2)),
            lambda: function.launch(cudrv.LaunchConfig(2, 32, programmatic_dependent=True)),
            lambda: function.occupancy_max_potential_cluster_size(plain),
        ):
            with pytest.raises(cudrv.LaunchError, match="sm_90 or newer, and this GPU is sm_80"):
                attempt()
        function.launch(plain)
    """
    run_script(script)


def test_the_available_shared_memory_follows_the_limit_however_it_is_set(ctx):
    function, limit = limited(ctx, "light"), cudrv.FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
    available = function.occupancy_available_dynamic_smem_per_block
    assert [available(2, 64), available(2, 32), available(1, 64)] == [113 * KIB] * 2 + [227 * KIB]
    for size, found in ((40 * KIB, 40 * KIB), (60 * KIB, 60 * KIB), (200 * KIB, 113 * KIB)):
        checked.cuFuncSetAttribute(function.handle, limit, size)
        assert [available(2, 64), available(2, 64), available(1, 64)] == [found, found, size]
    with pytest.raises(ValueError, match="do not fit"):
        available(2, 2048)


def test_the_cluster_queries_follow_a_required_size_that_is_set_later(ctx):
    function, config = limited(ctx, "light"), cudrv.LaunchConfig(4, 32, cluster_dim=2)
    assert function.occupancy_max_active_clusters(config)
    assert function.occupancy_max_potential_cluster_size(config) > 4
    function.set_attribute(cudrv.FunctionAttribute.REQUIRED_CLUSTER_WIDTH, 4)
    assert function.occupancy_max_potential_cluster_size(config) == 4
    with pytest.raises(cudrv.LaunchError, match="the kernel requires"):
        function.occupancy_max_active_clusters(config)


def test_a_function_is_read_once_and_goes_with_its_module(driver, ctx):
    module = ctx.load_module(AXPY)
    first, handle = module.load_function("axpy"), module.handle
    driver.clear()
    assert module.load_function("axpy").params is first.params
    assert not driver.calls
    assert module.load_function("axpy", AXPY_SIGNATURE).params[0].type == "float*"
    module.close()
    with pytest.raises(ValueError, match="closed"):
        module.load_function("axpy")
    del first
    ctx.trim_memory()
    assert not driver.is_live(handle)


@pytest.mark.parametrize("preference", [FuncCache.PREFER_NONE, FuncCache.PREFER_L1])
def test_fewer_blocks_than_the_arithmetic_gives(driver, ctx, monkeypatch, preference):
    function = kernel_taking(ctx)
    function.set_function_cache_config(preference)
    assert driver.calls_to("cuFuncSetCacheConfig")[0].args["config"] == preference
    monkeypatch.setattr(occupancy_queries, "active_blocks", lambda *_: 8)
    assert function.occupancy(32).limited_by == ("shared memory" if preference else "barriers")
