"""Launch attributes on each core, the rules that they can break, and the profiler."""

import contextlib
import sys

import numpy as np
import pytest

import cudrv
from cudrv import AccessPolicyWindow, FunctionAttribute, LaunchConfig, LaunchError
from tests.support.graph_kernels import Borrowed, load_steps
from tests.support.scripts import run_script

CASES = [
    ({"cluster_dim": (2, 2)}, {"cluster_dimension": (2, 2, 1)}),
    ({"cluster_dim": 16}, {"cluster_dimension": (16, 1, 1)}),
    ({"cooperative": True}, {"cooperative": 1}),
    ({"programmatic_dependent": True}, {"programmatic_stream_serialization": 1}),
    ({"priority": -2}, {"priority": -2}),
    ({"priority": 0}, {"priority": 0}),
    (
        {"cluster_dim": 2, "cooperative": True, "priority": -1},
        {"cluster_dimension": (2, 1, 1), "cooperative": 1, "priority": -1},
    ),
    (
        {"cluster_dim": 2, "programmatic_dependent": True, "priority": -1},
        {"cluster_dimension": (2, 1, 1), "programmatic_stream_serialization": 1, "priority": -1},
    ),
]
each_case = pytest.mark.parametrize(
    ("options", "attributes"), CASES, ids=[str(c[0]) for c in CASES]
)


@pytest.fixture
def r(ctx):
    return ctx.default_stream.alloc(64, "int32")


def python_calls(action, *args):
    """The names of the Python functions that `action` runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        action(*args)
    finally:
        sys.setprofile(None)
    return names


@each_case
def test_an_attribute_reaches_the_driver_by_every_route(driver, ctx, steps, r, options, attributes):
    config, stream = LaunchConfig((16, 2), 32, **options), ctx.new_stream()
    builder = steps.dependent.launch_builder().arg(r)
    for _ in range(2):
        steps.dependent.launch(config, r)
        builder.launch(config)
    with stream.capture() as graph:
        builder.launch(config)
    graph.launch()
    assert [(each.grid, each.attributes) for each in driver.launches] == [
        ((16, 2, 1), attributes)
    ] * 6
    builder.launch(LaunchConfig(1, 32))
    assert driver.launches[-1].attributes == {}


@pytest.mark.parametrize("options", [*(case[0] for case in CASES), "window"], ids=str)
@pytest.mark.c_core
def test_from_the_second_launch_no_python_runs(ctx, r, options):
    if options == "window":
        options = {"access_policy_window": AccessPolicyWindow(r)}
    kernel, config = load_steps(ctx).dependent, LaunchConfig((16, 2), 32, **options)
    builder = kernel.launch_builder().arg(r)
    assert python_calls(kernel.launch, config, r)
    assert python_calls(kernel.launch, LaunchConfig((32, 2), 32, **options), r) == []
    assert python_calls(builder.launch, config) == []


WAIT = 'asm volatile("griddepcontrol.wait;");'


@pytest.mark.parametrize(
    ("body", "has_ptx", "starts_early"),
    [
        ("", True, False),
        (WAIT.replace("wait", "launch_dependents"), True, False),
        (f"#if __CUDA_ARCH__ >= 1000\n{WAIT}\n#endif", True, False),
        ("wait();", True, True),
        ("((void (*)())*(size_t*)r)();", True, True),
        ("", False, True),
    ],
)
def test_only_a_kernel_that_may_wait_starts_early(driver, ctx, r, body, has_ptx, starts_early):
    helper = f"__device__ __noinline__ void wait() {{ {WAIT} }}\n"
    source = (
        f"__global__ void other() {{ wait(); }} __global__ void k(int* r) {{\n{body}\n*r = 1; }}"
    )
    code = cudrv.compile(helper + source, ctx.arch)
    kernel = ctx.load_module(code if has_ptx else code.cubin).load_function("k")
    config, stream = LaunchConfig(1, 1, programmatic_dependent=True, priority=-1), ctx.new_stream()
    warns = pytest.warns(cudrv.OptionIgnoredWarning, match="never calls cudaGridDependency")
    with contextlib.nullcontext() if starts_early else warns:
        kernel.launch(config, r), kernel.launch(config, r)
        kernel.launch_builder().arg(r).launch(config)
        with stream.capture() as graph:
            kernel.launch(config, r)
        graph.kernels[0].set_config(config)
    graph.launch()
    assert graph.kernels[0].config.programmatic_dependent == starts_early
    expected = {"priority": -1} | ({"programmatic_stream_serialization": 1} if starts_early else {})
    assert [each.attributes for each in driver.launches] == [expected] * 5


def test_no_event_comes_between_a_primary_and_its_dependent(driver, ctx, steps, r):
    stream, early = ctx.new_stream(), LaunchConfig(1, 1, programmatic_dependent=True)
    for _ in range(2):
        driver.clear()
        steps.primary.launch(LaunchConfig(1, 1), r, 0, stream=stream)
        steps.dependent.launch(early, r, stream=stream)
    queued = driver.calls_to("cuLaunchKernelEx", "cuEventRecord", "cuStreamWaitEvent")
    assert [call.name for call in queued[:2]] == ["cuLaunchKernelEx"] * 2


@pytest.mark.parametrize("wrap", [lambda array: array, Borrowed], ids=["ours", "foreign"])
@pytest.mark.parametrize(("persisting", "on_hit"), [(True, 2), (False, 1)])
def test_the_window_covers_its_array(driver, steps, r, wrap, persisting, on_hit):
    window = AccessPolicyWindow(wrap(r[16:]), 0.25, persisting=persisting)
    for _ in range(2):
        steps.cluster_sum.launch(LaunchConfig(1, 32, access_policy_window=window), r)
    expected = {"access_policy_window": (r.ptr + 64, 192, 0.25, on_hit, 1)}
    assert [launch.attributes for launch in driver.launches] == [expected] * 2


def test_a_bad_window_is_refused(ctx, r):
    with pytest.raises(ValueError, match=r"from 0 to 1, not 1\.5"):
        AccessPolicyWindow(r, 1.5)
    with pytest.raises(TypeError, match="on a device, not a host ndarray"):
        AccessPolicyWindow(np.zeros(4))
    with pytest.raises(ValueError, match="C-contiguous"):
        AccessPolicyWindow(Borrowed(r, shape=(8,), strides=(8,)))
    with pytest.raises(TypeError, match="AccessPolicyWindow"):
        LaunchConfig(1, 1, access_policy_window=r)


@pytest.mark.parametrize("name", ["cluster_sum_4", "cluster_sum_16"])
def test_a_required_cluster_needs_no_cluster_dim(driver, steps, r, name):
    for _ in range(2):
        getattr(steps, name).launch(LaunchConfig(16, 32), r)
    assert [launch.attributes for launch in driver.launches] == [{}, {}]


@pytest.mark.parametrize(
    ("name", "grid", "options", "message"),
    [
        ("cluster_sum", 6, {"cluster_dim": 4}, "x axis of 6 blocks .* cluster's 4.* up to 8"),
        ("cluster_sum", (4, 3), {"cluster_dim": (4, 2)}, "y axis of 3 blocks .* up to 4"),
        ("cluster_sum", 32, {"cluster_dim": 32}, "has 32 blocks, and at most 16"),
        ("cluster_sum_4", 6, {}, "x axis of 6 blocks .* cluster's 4"),
        ("cluster_sum_4", 8, {"cluster_dim": 2}, r"is \(2, 1, 1\), .* requires \(4, 1, 1\)"),
        ("cluster_sum", 265, {"cooperative": True}, r"265 blocks.* 264 \(2 in each of 132"),
        ("cluster_sum_4", 268, {"cooperative": True}, r"268 blocks.* 264 \(4 in each of 66 clu"),
        ("cluster_sum", 1, {"priority": -100}, r"is -100, .* from -\d \(highest\) to 0 "),
        ("cluster_sum", 1, {"priority": 1}, "the priority is 1"),
    ],
)
def test_a_broken_rule_is_named_with_its_numbers(driver, steps, r, name, grid, options, message):
    for _ in range(2):
        with pytest.raises(LaunchError, match=f"{name}.*{message}"):
            getattr(steps, name).launch(LaunchConfig(grid, 1024, **options), r)
    assert driver.launches == []


@pytest.mark.parametrize(
    ("options", "fits", "message"),
    [({"cluster_dim": 4}, 8, "round it up to 12"), ({"cooperative": True}, 264, "fits is 264")],
)
def test_a_bad_grid_is_explained_after_a_good_one_too(steps, r, options, fits, message):
    steps.cluster_sum.launch(LaunchConfig(fits, 1024, **options), r)
    with pytest.raises(LaunchError, match=message):
        steps.cluster_sum.launch(LaunchConfig(fits + 1, 1024, **options), r)


def test_large_clusters_stay_off_if_the_user_says_so(steps, r):
    steps.cluster_sum.set_attribute(FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 0)
    with pytest.raises(LaunchError, match=r"16 blocks, .* set to 0 the limit is 8"):
        steps.cluster_sum.launch(LaunchConfig(16, 32, cluster_dim=16), r)


@pytest.mark.parametrize(
    ("directive", "cluster", "message"),
    [
        (".explicitcluster", None, "must be launched in clusters"),
        (".maxclusterrank 2", 4, r"4 blocks, and the kernel's limit is 2 \(.maxclusterrank\)"),
    ],
)
def test_a_kernels_own_cluster_rules(ctx, directive, cluster, message):
    ptx = f".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {directive} {{ ret; }}"
    with pytest.raises(LaunchError, match=message):
        ctx.load_module(ptx).load_function("k").launch(LaunchConfig(4, 32, cluster_dim=cluster))


def test_a_window_past_the_devices_limit(ctx, steps, r):
    limit = ctx.attribute(cudrv.DeviceAttribute.MAX_ACCESS_POLICY_WINDOW_SIZE)
    window = AccessPolicyWindow(Borrowed(r, shape=(limit // 4 + 1,)))
    with pytest.raises(LaunchError, match=f"{limit + 4:,} bytes, .* limit is {limit:,}"):
        steps.cluster_sum.launch(LaunchConfig(1, 32, access_policy_window=window), r)


def test_an_older_gpu_names_what_it_lacks():
    result = run_script("""
        import cudrv
        from tests.support.recording import RecordingDriver

        RecordingDriver().set_device(compute_capability=(8, 0), cooperative_launch=0)
        ctx = cudrv.Context(0)
        ptx = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.entry k() { ret; }"
        kernel = ctx.load_module(ptx).load_function("k")
        for option in ("cluster_dim", "programmatic_dependent", "cooperative"):
            try:
                kernel.launch(cudrv.LaunchConfig(2, 32, **{option: 2}))
            except cudrv.LaunchError as error:
                print(error)
        try:
            cudrv.TensorMap(ctx.default_stream.alloc(4, "int32"), [4])
        except ValueError as error:
            print(error)
    """)
    assert result.stdout.splitlines() == [
        "Cannot launch k: clusters need sm_90 or newer, and this GPU is sm_80.",
        "Cannot launch k: programmatic_dependent needs sm_90 or newer, and this GPU is sm_80.",
        "Cannot launch k: this device does not support cooperative launches.",
        "Tensor maps need sm_90 or newer, and this GPU is sm_80.",
    ]


def test_the_profiler_brackets_the_block_even_if_it_raises(driver, steps):
    second = cudrv.Context(1)
    with pytest.raises(KeyError), second.profile():
        steps.cluster_sum.launch(LaunchConfig(1, 32), None)
        raise KeyError
    calls = driver.calls_to("cuProfilerStart", "cuLaunchKernelEx", "cuProfilerStop")
    assert [c.name for c in calls] == ["cuProfilerStart", "cuLaunchKernelEx", "cuProfilerStop"]
    assert calls[0].context == calls[2].context == second.handle
