"""Changing a captured kernel's arguments and config."""

import struct

import numpy as np
import pytest

import cudrv
from cudrv import AccessPolicyWindow, LaunchConfig
from tests.support.graph_kernels import Borrowed, built

WARP = LaunchConfig(1, 32)
LARGE = 2 << 20  # Elements: too many to be kept as a spare block.


@pytest.fixture
def stream(ctx):
    return ctx.new_stream(priority=-1)


@pytest.fixture
def x(stream):
    return stream.alloc_zeros(8, "int32")


@pytest.fixture
def capture(stream, steps, x):
    def two_kernels(config=WARP, r=x):
        with stream.capture() as graph:
            steps.affine.launch(config, r, 2, x, 0, 8)
            steps.affine.launch(config, r, 3, x, 0, 8)
        graph.launch()
        return graph

    return two_kernels


def replay(driver, graph):
    """What a launch runs, which the fast path must then run too."""
    driver.clear()
    graph.launch()
    graph.launch()
    launches = [launch._replace(graph=0) for launch in driver.launches]
    assert launches[: len(graph.kernels)] == launches[len(graph.kernels) :]
    return launches[: len(graph.kernels)]


def test_set_arg_changes_one_argument_of_one_kernel(driver, capture):
    graph = capture()
    first, second = replay(driver, graph)
    graph.kernels[1].set_arg(1, 7).set_arg(-2, np.int64(-5))
    r, _, x, _, n = second.params
    changed = r, struct.pack("i", 7), x, struct.pack("i", -5), n
    assert replay(driver, graph) == [first, second._replace(params=changed)]
    assert "cuGraphInstantiateWithFlags" not in driver.call_names


def test_a_new_scalar_is_one_call_and_keeps_the_replay_fast(driver, capture):
    graph = capture()
    driver.clear()
    graph.launch()
    steady = driver.call_names
    driver.clear()
    graph.kernels[0].set_arg(1, 7)
    assert [n for n in driver.call_names if "Graph" in n] == ["cuGraphExecKernelNodeSetParams_v2"]
    driver.clear()
    graph.launch()
    assert driver.call_names == steady


def test_a_new_array_is_held_and_ordered_and_the_old_one_released(driver, ctx, stream, capture):
    old, new, other = stream.alloc(LARGE, "int32"), stream.alloc(LARGE, "int32"), ctx.new_stream()
    graph, addresses = capture(r=old), (old.ptr, new.ptr)
    old.close()
    with driver.hold(stream):
        graph.launch()
        for kernel in graph.kernels:
            kernel.set_arg(0, new)
    stream.synchronize()
    with driver.hold(other):
        other.memset_zeros(new[:1])
        new.close()
        graph.launch()
        assert not stream.is_complete()
    ctx.trim_memory()
    assert [driver.is_live(address) for address in addresses] == [False, True]
    assert replay(driver, graph)[0].params[0] == struct.pack("Q", addresses[1])


def test_a_raw_address_and_an_array_replace_each_other(driver, ctx, stream, capture):
    graph, array = capture(r=None), stream.alloc(LARGE, "int32")
    address = array.ptr
    graph.kernels[0].set_arg(0, array)
    del array
    ctx.trim_memory()
    assert driver.is_live(address)
    graph.kernels[0].set_arg(0, None)
    ctx.trim_memory()
    assert not driver.is_live(address)


def test_a_tensor_map_can_be_replaced(driver, ctx, stream):
    store = ctx.load_module(built("tiles", "ptx")).load_function("store_tile")
    maps = [cudrv.TensorMap(stream.alloc((8, 8), "float32"), (4, 4)) for _ in range(2)]
    with stream.capture() as graph:
        store.launch(WARP, 16, maps[0], 0, 0)
    graph.kernels[0].set_arg(1, maps[1])
    assert replay(driver, graph)[0].params[1] == bytes(maps[1]) != bytes(maps[0])


def test_a_moved_foreign_array_is_refused_until_every_kernel_has_it_again(driver, stream, capture):
    first, second = stream.alloc(8, "int32"), stream.alloc(8, "int32")
    foreign = Borrowed(first)
    graph = capture(r=foreign)
    foreign.array = second
    for kernel in reversed(graph.kernels):
        with pytest.raises(ValueError, match=r"moved in memory .* set_arg"):
            graph.launch()
        kernel.set_arg(0, foreign)
    assert {each.params[0] for each in replay(driver, graph)} == {struct.pack("Q", second.ptr)}


REFUSED = {
    "set_arg(1, 2.5)": (TypeError, "affine.* argument 2 of 5"),
    "set_arg(1, 2**31)": (OverflowError, "argument 2 of 5"),
    "set_arg(5, 1)": (IndexError, "index 5"),
    "set_arg(0, x.view('float32'))": (TypeError, "int32, got one of float32"),
    "set_arg(0, np.zeros(8, 'int32'))": (TypeError, "not pinned"),
    "set_arg(0, closed)": (ValueError, "closed"),
    "set_arg(0, cudrv.Context(1).default_stream.alloc(8, 'int32'))": (ValueError, "device 1"),
    "set_config((1, 32))": (TypeError, "LaunchConfig"),
    "set_config(Config(1, 2048))": (cudrv.LaunchError, "2,048"),
    "set_config(Config(1, 32, 1 << 20))": (cudrv.LaunchError, "1,048,576"),
    "set_config(Config(3, 32, cluster_dim=2))": (cudrv.LaunchError, "round it up to 4"),
    "set_config(Config(10**6, 32, cooperative=True))": (cudrv.LaunchError, "largest that fits"),
    "set_config(Config.for_num_elems(0))": (ValueError, "empty config"),
}


@pytest.mark.parametrize("change", REFUSED)
def test_a_change_has_a_launchs_checks_and_a_refused_one_does_nothing(driver, capture, x, change):
    graph, closed = capture(), x[:]
    closed.close()
    before = replay(driver, graph)
    names = {"x": x, "closed": closed, "np": np, "cudrv": cudrv, "Config": LaunchConfig}
    with pytest.raises(REFUSED[change][0], match=REFUSED[change][1]):
        eval(f"kernel.{change}", names | {"kernel": graph.kernels[0]})
    assert (replay(driver, graph), graph.kernels[0].config) == (before, WARP)


def test_a_kernel_cannot_become_a_programmatic_dependent(stream, steps, x):
    with stream.capture() as graph:
        steps.dependent.launch(WARP, x)
    with pytest.raises(ValueError, match="Capture again"):
        graph.kernels[0].set_config(LaunchConfig(1, 32, programmatic_dependent=True))
    assert graph.kernels[0].config == WARP


def test_a_new_shape_keeps_the_attributes_and_raises_the_shared_limit(driver, capture):
    graph = capture(LaunchConfig(2, 32, cluster_dim=2))
    handle, config = graph.handle, LaunchConfig((4, 3), 64, 100_000, cluster_dim=2)
    launch = replay(driver, graph)[0]
    assert graph.kernels[0].set_config(config).config == config
    expected = launch._replace(grid=(4, 3, 1), block=(64, 1, 1), shared_bytes=100_000)
    assert (replay(driver, graph)[0], graph.handle) == (expected, handle)


def test_attributes_are_added_and_taken_away(driver, capture, x):
    graph, window = capture(), AccessPolicyWindow(x, 0.5)
    extras = {"cluster_dim": 2, "cooperative": True, "priority": -3}
    graph.kernels[0].set_config(LaunchConfig(4, 32, access_policy_window=window, **extras))
    first, second = replay(driver, graph)
    assert first.attributes == {
        "cluster_dimension": (2, 1, 1),
        "cooperative": 1,
        "priority": -3,
        "access_policy_window": (x.ptr, 32, 0.5, 2, 1),
    }
    assert second.attributes == {}
    graph.kernels[0].set_config(LaunchConfig(3, 32))
    assert replay(driver, graph)[0].attributes == {
        "cluster_dimension": (1, 1, 1),
        "cooperative": 0,
        "priority": -1,  # The stream's, as for any launch that gives none.
        "access_policy_window": (0, 0, 0, 0, 0),
    }


def test_a_required_cluster_outlasts_the_configs(driver, stream, steps, x):
    with stream.capture() as graph:
        steps.cluster_sum_4.launch(LaunchConfig(4, 32, cluster_dim=4), x)
    graph.kernels[0].set_config(LaunchConfig(8, 32))
    assert replay(driver, graph)[0].attributes == {"cluster_dimension": (4, 1, 1)}


def test_earlier_changes_outlast_a_change_of_attributes(driver, capture):
    graph = capture()
    graph.kernels[1].set_arg(1, 7).set_config(LaunchConfig(5, 32))
    second, old_handle = replay(driver, graph)[1], graph.handle
    with driver.hold(driver.launches[0].stream):
        graph.launch()
        graph.kernels[0].set_config(LaunchConfig(2, 32, cluster_dim=2))
    assert replay(driver, graph)[1] == second
    assert not driver.is_live(old_handle)


@pytest.mark.parametrize("times", [1, -1], ids=["once", "also when undoing"])
@pytest.mark.parametrize(
    ("call", "skip"),
    [
        ("cuGraphExecKernelNodeSetParams_v2", 0),
        ("cuGraphKernelNodeSetAttribute", 0),
        ("cuGraphKernelNodeSetParams_v2", 0),
        ("cuGraphKernelNodeSetAttribute", 1),
        ("cuGraphInstantiateWithFlags", 0),
    ],
)
def test_a_change_that_the_driver_fails_leaves_no_trace(driver, capture, call, skip, times):
    config = LaunchConfig(2, 32, cluster_dim=2)
    graph = capture(config)
    before = replay(driver, graph)
    driver.fail(call, skip=skip, times=times)
    with pytest.raises(cudrv.DriverError, match=call.removesuffix("_v2")):
        graph.kernels[0].set_config(LaunchConfig(8, 64, cluster_dim=2 if "Exec" in call else 4))
    driver.cancel_failures()
    assert (replay(driver, graph), graph.kernels[0].config) == (before, config)
    graph.kernels[1].set_config(LaunchConfig(2, 32, priority=0))  # Instantiates it all anew.
    assert replay(driver, graph)[0] == before[0]
