"""`cudrv.torch.op`, and plain launches under `torch.compile`."""

import copy
import gc
import importlib
import re

import pytest

import cudrv
from tests.support.operator_kernels import N, job, load, thread_for_each
from tests.support.scripts import run_script

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def make(ctx, torch):
    op = importlib.import_module("cudrv.torch").op
    return lambda kernel, config=thread_for_each: op(
        load(ctx, kernel) if isinstance(kernel, str) else kernel, config
    )


@pytest.fixture
def x(torch):
    return torch.arange(N, dtype=torch.float32, device="cuda")


@pytest.fixture(params=["eager", "compiled"])
def run(request, torch):
    """Runs a function as it is, or as one graph with dynamic shapes."""
    if request.param == "eager":
        return lambda function: function
    torch.compiler.reset()
    return torch.compile(fullgraph=True, dynamic=True)


def tripling(axpy):
    def triple(x, y):
        out = x.new_empty(x.shape)
        axpy(out, 2.0, x, y, x.numel())
        return out

    return triple


def test_it_writes_its_output_at_any_size(torch, make, run, x):
    triple = run(tripling(make("axpy")))
    assert torch.equal(triple(x, x.clone()), 3 * x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(triple(x[:77].clone(), x[:77].clone()), 3 * x[:77])


def test_one_tensor_for_several_parameters(torch, make, run, x):
    axpy = make("axpy")

    def triple_twice(x):
        y = tripling(axpy)(x, x)
        axpy(y, 2.0, y, y, y.numel())
        axpy(x, 1.0, x, x, x.numel())
        return y

    original = x.clone()
    assert torch.equal(run(triple_twice)(x), 9 * original) and torch.equal(x, 2 * original)


def test_structs_strides_and_views(torch, make, run, x):
    line, out = make("line"), torch.zeros(N, device="cuda")

    def fill(out, x):
        even = x[::2]
        line(job(cudrv.strided(even), even.stride(0), out[8:]), even.numel())

    run(fill)(out, x)
    assert torch.equal(out[8:508], 2 * x[::2] + 1) and not out[:8].any() and not out[508:].any()


def test_two_outputs_and_a_null_one(torch, make, run, x):
    tally, total, count = make("tally"), x.new_zeros(1), x.new_zeros(1, dtype=torch.int32)

    def twice(total, x, count):
        tally(total, x, count, 100)
        tally(total, x, None, 100)

    run(twice)(total, x, count)
    assert (total.item(), count.item()) == (9900, 100)


def test_a_triton_kernel(ctx, torch, make, run, x):
    from tests.kernels.triton.kernels import axpy

    kernel = ctx.load_triton(axpy.warmup(x, x, x, 2.0, N, BLOCK=256, grid=(1,)))
    op, out = make(kernel, lambda *args: kernel.config_for_grid(-(-args[-1] // 256))), 0 * x
    run(lambda out, x, y: op(out, x, y, 2.0, x.numel()))(out, x, x.clone())
    assert torch.equal(out, 3 * x)


def test_the_checks_of_a_launch_apply_when_compiled(torch, make, x):
    triple = torch.compile(tripling(make("axpy")), fullgraph=True, dynamic=True)
    with pytest.raises(cudrv.OutOfBoundsError, match="argument 4 of 5"):
        triple(x, x[:10].clone())


def test_reduce_overhead_replays_it(torch, make, x):
    configs = []
    axpy = make("axpy", lambda *args: configs.append(1) or thread_for_each(*args))
    triple = torch.compile(tripling(axpy), fullgraph=True, mode="reduce-overhead")
    for step in range(6):
        assert torch.equal(triple(x + step, x), 3 * x + 2 * step)
    assert len(configs) < 6


def test_check_bounds_covers_a_function_that_was_compiled_before(ctx, torch, make, run, x):
    code = 'extern "C" __global__ void get(float* x, const int* at) { x[0] = x[*at]; }'
    get = make(ctx.load_module(cudrv.compile(code)).load_function("get"), cudrv.LaunchConfig(1, 1))
    call, at = run(lambda x, at: get(x, at)), torch.tensor([7], dtype=torch.int32, device="cuda")
    call(x, at)
    assert x[0] == 7
    with ctx.check_bounds(), pytest.raises(cudrv.OutOfBoundsError, match=f"read element {N:,} of"):
        call(x, at.fill_(N))


def test_a_cuda_graph_outlives_the_operator(torch, make, x):
    out, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    axpy = make("axpy")
    with torch.cuda.graph(graph):
        axpy(out, 2.0, x, out, N)
    del axpy
    gc.collect()
    assert not out.any()
    graph.replay(), graph.replay()
    assert torch.equal(out, 4 * x)


def test_it_runs_on_the_current_stream(torch, make, hold, x):
    axpy, out, side = make("axpy"), torch.empty_like(x), torch.cuda.Stream()
    axpy(out, 2.0, x.mul_(1), x, N)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        with hold(side):
            axpy(out, 2.0, x.mul_(2), x, N)
        assert torch.equal(out, 3 * x)


def test_opcheck(torch, make, x):
    results = torch.library.opcheck(make("axpy"), (torch.zeros_like(x), 2.0, x, x.clone(), N))
    assert set(results.values()) == {"SUCCESS"}


def test_tracers_and_the_profiler_see_it(torch, make, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    triple = tripling(make("axpy"))
    module = type("Triple", (torch.nn.Module,), {"forward": lambda _, x, y: triple(x, y)})()
    example = x.clone(), x.clone()
    for traced in (make_fx(triple)(*example), torch.export.export(module, example).module()):
        assert torch.equal(traced(x + 1, x), 3 * x + 2)
    assert triple(x.to("meta"), x.to("meta")).is_meta
    with torch.autograd.profiler.profile() as profile:
        triple(x, x)
    assert any(event.name.startswith("cudrv::op_axpy") for event in profile.function_events)


def test_wrong_arguments_get_the_errors_of_a_launch(torch, make, x):
    axpy, out = make("axpy"), torch.zeros_like(x)
    for args, error, words in [
        ((out, 2.0, x.double(), x, N), TypeError, "argument 3 of 5.*float64"),
        ((out, 2.0, x, x, N + 1), cudrv.OutOfBoundsError, "would write element 1,000"),
        ((out, 2.0, x, x), TypeError, "takes 5 arguments"),
        ((out, x, x, x, N), TypeError, "argument 2 of 5.*expected a real number"),
        ((out, 2.0, x, x, 2**31), OverflowError, "2147483648|2,147,483,648"),
        ((out, x, 2.0, x, N), TypeError, "argument 3 of 5.*expected a tensor"),
        ((out, 2.0, x[::2], x, 10), ValueError, "cudrv.strided"),
        ((out, 2.0, x.cpu(), x, N), TypeError, "CPU memory"),
    ]:
        with pytest.raises(error, match=words):
            axpy(*args)
    axpy(out[:0], 2.0, x[:0], x[:0], 0)
    assert not out.any()


def test_autograd_is_never_bypassed_silently(torch, make, x):
    axpy, weight = make("axpy"), x.clone().requires_grad_()
    triple = tripling(axpy)
    summed = torch.func.grad(lambda x, y: triple(x, y).sum())
    for function in (triple, torch.compile(triple, backend="aot_eager"), summed):
        with pytest.raises(ValueError, match=r"argument 3 of 5.*torch\.autograd\.Function"):
            function(weight, x)
    loss = (weight * x).sum()
    with torch.no_grad():
        axpy(x, 2.0, weight, weight, N)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_operators_are_shared_only_if_they_are_the_same(ctx, torch, make, x):
    shifts = [load(ctx, "shift") for _ in range(2)]
    for shift, offset in zip(shifts, (1, 10), strict=True):
        ctx.default_stream.fill(shift.module.get_global("offset"), offset)
    first, second = map(make, shifts)
    assert make(shifts[0]) is first is copy.deepcopy(first)
    expected, apply = x + 11, torch.compile(lambda op, x: op(x, N), backend="aot_eager")
    apply(first, x), apply(second, x)
    assert torch.equal(x, expected)


def test_a_kernel_of_another_context_is_loaded_where_the_tensors_are(torch, make, x):
    triple = tripling(make(load(cudrv.Context.new_non_primary(0), "axpy")))
    assert torch.equal(triple(x, x), 3 * x)


PLAIN_LAUNCH = """
import sys
if sys.argv[1] == "before":
    import torch._dynamo
import cudrv
from tests.support.operator_kernels import N, load
ctx, config = cudrv.Context(0), cudrv.LaunchConfig(4, 256)
axpy = load(ctx, "axpy")
import torch

def step(x):
    out = x + 1
    axpy.launch(cudrv.LaunchConfig.for_num_elems(N), out, 2.0, cudrv.strided(x), out, N)
    axpy.launch(config, out, 1.0, out, ctx.default_stream.alloc_zeros(N, "float32"), N)
    return out * 2

files = set()
def backend(graph, inputs):
    files.update(code.co_filename for code in torch._guards.TracingContext.get().traced_code)
    return graph

print(torch.compile(step, backend=backend)(torch.ones(N, device="cuda")).unique().item())
files.update(attempt.co_filename for attempt in torch._dynamo.utils.get_compilation_metrics())
print([file for file in files if not file.endswith("arguments.py") and "/torch/" not in file])
"""


@pytest.mark.parametrize("dynamo_is_imported", ["before", "after"])
def test_a_plain_launch_breaks_the_graph_and_is_not_traced(dynamo_is_imported):
    result = run_script(PLAIN_LAUNCH, dynamo_is_imported, driver="real")
    assert re.fullmatch(r"8\.0\n\['[^']*script\.py'\]\n", result.stdout)
    assert result.stderr == ""
