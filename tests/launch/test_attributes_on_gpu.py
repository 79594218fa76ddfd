"""Clusters, cooperative and dependent launches, priority, the L2 window and the profiler."""

import gc
import re
import time

import numpy as np
import pytest

import cudrv
from cudrv import AccessPolicyWindow, DeviceAttribute, LaunchConfig, LaunchError

pytestmark = pytest.mark.gpu

ONE = LaunchConfig(1, 1)


def node_field(graph, name):
    """The values of an attribute of the only kernel, from the driver's own description."""
    (line,) = (line for line in graph.to_dot().splitlines() if f"{{{name} |" in line)
    return re.findall(r"[-\w.]+", line)[1:]


@pytest.mark.parametrize(
    ("name", "cluster_dim", "shape"),
    [
        ("cluster_sum", 2, (2, 1)),
        ("cluster_sum", (4, 2), (4, 2)),
        ("cluster_sum", 16, (16, 1)),
        ("cluster_sum_4", None, (4, 1)),
        ("cluster_sum_4", 4, (4, 1)),
        ("cluster_sum_16", None, (16, 1)),
    ],
)
def test_a_cluster_shares_its_shared_memory(stream, steps, name, cluster_dim, shape):
    config = LaunchConfig((32, 2), 32, cluster_dim=cluster_dim)
    clusters = np.arange(1, 65).reshape(2 // shape[1], shape[1], 32 // shape[0], shape[0])
    expected = np.broadcast_to(clusters.sum(axis=(1, 3), keepdims=True), clusters.shape)
    for _ in range(2):
        r = stream.alloc_zeros(64, "int32")
        getattr(steps, name).launch(config, r, stream=stream)
        np.testing.assert_array_equal(stream.clone_dtoh(r), expected.ravel())


@pytest.mark.parametrize(
    ("name", "grid", "cluster_dim", "message"),
    [
        ("cluster_sum", 6, 4, "round it up to 8"),
        ("cluster_sum", 32, 32, "32 blocks, and at most 16"),
        ("cluster_sum_4", 6, None, "round it up to 8"),
        ("cluster_sum_4", 8, 2, r"requires \(4, 1, 1\)"),
    ],
)
def test_a_bad_cluster_is_explained(stream, steps, name, grid, cluster_dim, message):
    r = stream.alloc(64, "int32")
    with pytest.raises(LaunchError, match=message):
        getattr(steps, name).launch(LaunchConfig(grid, 32, cluster_dim=cluster_dim), r)


def test_the_largest_cooperative_grid_synchronises_and_no_larger(ctx, stream, steps):
    kernel = steps.count_blocks
    most = ctx.attribute(DeviceAttribute.MULTIPROCESSOR_COUNT) * kernel.occupancy(256).blocks_per_sm
    r, count = stream.alloc_zeros(most + 1, "int32"), stream.alloc_zeros(1, "int32")
    too_large = LaunchConfig(most + 1, 256, cooperative=True)
    for _ in range(2):  # First cudrv refuses it, and then on the fast path the driver does.
        with pytest.raises(LaunchError, match=f"largest that fits is {most:,} "):
            kernel.launch(too_large, r, count, stream=stream)
        stream.memset_zeros(count)
        kernel.launch(LaunchConfig(most, 256, cooperative=True), r, count, stream=stream)
        assert stream.clone_dtoh(r).tolist() == [most] * most + [0]


def test_a_plain_launch_cannot_synchronise_its_grid(stream, steps):
    r, count = stream.alloc_zeros(4, "int32"), stream.alloc_zeros(1, "int32")
    steps.count_blocks.launch(LaunchConfig(4, 32), r, count)
    assert stream.clone_dtoh(r).tolist() == [-1] * 4


def test_a_kernel_that_never_waits_does_not_start_early(ctx, stream):
    source = """
    __global__ void late(int* x) {
        asm volatile("griddepcontrol.launch_dependents;");
        for (int i = 0; i < 200; i++) __nanosleep(100000);
        ++*x;
    }
    __global__ void copy(int* y, const int* x) { *y = *x; }
    """
    late, copy = map(ctx.load_module(cudrv.compile(source)).load_function, ["late", "copy"])
    x, y = (stream.alloc_zeros(1, "int32") for _ in range(2))
    for count in (1, 2, 3):
        late.launch(ONE, x, stream=stream)
        with pytest.warns(cudrv.OptionIgnoredWarning):
            copy.launch(LaunchConfig(1, 1, programmatic_dependent=True), y, x, stream=stream)
        assert stream.clone_dtoh(y)[0] == count


@pytest.mark.parametrize("route", ["stream", "graph", "updated graph"])
@pytest.mark.parametrize("early", [True, False])
def test_a_dependent_kernel_starts_before_its_primary_ends(ctx, stream, hold, steps, route, early):
    state, patience = stream.alloc(3, "int32"), 3000 if early else 20
    config = LaunchConfig(1, 1, programmatic_dependent=early)

    def queue(milliseconds):
        stream.memset_zeros(state)
        steps.primary.launch(ONE, state, milliseconds, stream=stream)
        steps.dependent.launch(config, state, stream=stream)

    queue(0)
    gc.collect()  # Unloading a module between the two launches would wait for the first.
    ctx.synchronize()
    if route == "stream":
        with hold(stream):
            queue(patience)
    else:
        with stream.capture() as graph:
            queue(patience if route == "graph" else 0)
        if route == "updated graph":
            graph.kernels[0].set_arg(1, patience)
            graph.kernels[1].set_arg(0, state)
        graph.launch()
    assert stream.clone_dtoh(state).tolist() == ([1, 2, 2] if early else [1, 1, 1])


@pytest.mark.exclusive
def test_an_urgent_kernel_overtakes_waiting_blocks(ctx, stream, steps):
    blocks = 300 * 2 * ctx.attribute(DeviceAttribute.MULTIPROCESSOR_COUNT)
    other, seen = ctx.new_stream(), stream.alloc_zeros(1, "int32")

    def share_started_first(priority, grid=blocks):
        started = stream.alloc_zeros(1, "int32")
        gc.collect()
        ctx.synchronize()
        steps.crowd.launch(LaunchConfig(grid, 1024), started, stream=stream)
        time.sleep(0.01)
        config = LaunchConfig(1, 1024, priority=priority)
        steps.affine.launch(config, seen, 1, started.ptr, 0, 1, stream=other)  # Bare, so unordered.
        ctx.synchronize()
        return other.clone_dtoh(seen)[0] / grid

    share_started_first(-1, grid=1)
    assert share_started_first(-1) < 0.9 < share_started_first(None)


def test_a_node_has_its_configs_priority_or_else_its_streams(ctx, stream, steps):
    def captured(on, priority):
        with on.capture() as graph:
            steps.affine.launch(LaunchConfig(1, 1, priority=priority), None, 0, None, 0, 0)
        return graph

    urgent = ctx.new_stream(priority=-2)
    plain, inherited = (node_field(captured(each, None), "priority") for each in (stream, urgent))
    assert node_field(captured(stream, -2), "priority") == inherited != plain
    graph = captured(urgent, 0)
    assert node_field(graph, "priority") == plain
    graph.kernels[0].set_config(ONE)
    assert node_field(graph, "priority") == inherited


def test_the_access_policy_window_reaches_the_kernel(stream, steps):
    x = stream.alloc_zeros(1 << 16, "int32")
    config = LaunchConfig(256, 256, access_policy_window=AccessPolicyWindow(x[1024:], 0.5))
    for _ in range(2):
        steps.affine.launch(config, x, 1, x, 1, x.size, stream=stream)
    with stream.capture() as graph:
        steps.affine.launch(config, x, 1, x, 1, x.size)
    graph.launch()
    ptr, nbytes, ratio, on_hit, on_miss = node_field(graph, "accessPolicyWindow")[-5:]
    assert (int(ptr, 16), int(nbytes), float(ratio)) == (x.ptr + 4096, x.nbytes - 4096, 0.5)
    assert on_hit != on_miss
    graph.kernels[0].set_config(LaunchConfig(256, 256))
    graph.launch()
    assert node_field(graph, "accessPolicyWindow")[-4] == "0"
    assert (stream.clone_dtoh(x) == 4).all()


def test_work_runs_under_the_profiler(ctx, stream, steps):
    x = stream.alloc_zeros(1, "int32")
    for _ in range(2):
        with ctx.profile():
            steps.affine.launch(ONE, x, 1, x, 1, 1)
    assert stream.clone_dtoh(x)[0] == 2
