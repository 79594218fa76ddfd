"""The host's cost of a launch, beside a C loop, cuda.core and CuPy. Needs a GPU and the peers."""

import os
from unittest import mock

import cupy
import numpy as np
import torch
from cuda import core

import cudrv
from benchmarks.harness import AXPY_PTX, c_loop, print_ratios, python_loop, take_turns

BURST, ROUNDS, N = 500, 101, 256
C_LOOP = "C loop"
LAUNCH = "f.launch(config, r, 2.0, x, y, 256, stream=s)"


def peers(stream):
    """cuda.core and CuPy launching the same PTX on the same stream."""
    core.Device(0).set_current()
    arrays = [cupy.zeros(N, "float32") for _ in range(3)]
    r, x, y = arrays
    names = {
        "arrays": arrays,
        "a": np.float32(2),
        "n": np.int32(N),
        **{"r": r, "x": x, "y": y, "pr": r.data.ptr, "px": x.data.ptr, "py": y.data.ptr},
        "launch": core.launch,
        "s": core.Device(0).create_stream(stream),
        "config": core.LaunchConfig(grid=1, block=N),
        "k": core.ObjectCode.from_ptx(AXPY_PTX.read_bytes()).get_kernel("axpy"),
        "raw": cupy.RawModule(path=str(AXPY_PTX)).get_function("axpy"),
    }
    cupy.cuda.Stream.from_external(stream).use()
    return {
        "cuda.core, unchecked": python_loop("launch(s, config, k, pr, a, px, py, n)", names),
        "CuPy, unchecked": python_loop("raw((1,), (256,), (r, a, x, y, n))", names),
    }


def attribute_configs(x):
    """A config for each launch attribute."""
    attributes = {
        "cluster_dim": 2,
        "cooperative": True,
        "programmatic_dependent": True,
        "priority": -1,
        "access_policy_window": cudrv.AccessPolicyWindow(x),
    }
    return {name: cudrv.LaunchConfig(2, 128, **{name: v}) for name, v in attributes.items()}


def measure_long_path(ctx, names, c_launch):
    """Arguments that no launcher's short path takes."""
    kinds = {
        "pinned host arrays": [ctx.alloc_pinned(N, "float32") for _ in range(3)],
        "CuPy arrays": [cupy.zeros(N, "float32") for _ in range(3)],
    }
    loops = {C_LOOP: c_launch}
    for name, arrays in kinds.items():
        loops[f"cudrv on {name}"] = python_loop(
            LAUNCH, names | dict(zip("rxy", arrays, strict=True))
        )
    print_ratios("Launch off the short path", take_turns(loops, 100, 21, ctx.synchronize), C_LOOP)


def main():
    """Print the tables, and return the first one's ratios."""
    ctx = cudrv.Context(0)
    module, s = ctx.load_module(AXPY_PTX), ctx.new_stream()
    signature = "float*, float, const float*, const float*, int"
    f = module.load_function("axpy", signature)
    with mock.patch.dict(os.environ, CUDRV_LAUNCHER="python"):
        in_python = module.load_function("axpy", signature)
    r, x, y = (s.alloc_zeros(N, "float32") for _ in range(3))
    tr, tx, ty = (torch.zeros(N, device="cuda") for _ in range(3))
    torch.cuda.set_stream(torch.cuda.ExternalStream(s.handle))
    names = {
        **{"ctx": ctx, "f": f, "in_python": in_python, "s": s, "r": r, "x": x, "y": y},
        **{"tr": tr, "tx": tx, "ty": ty},
        "config": cudrv.LaunchConfig(1, N),
        "builder": f.launch_builder(s).args(r, 2.0, x, y, N),
    }
    bare = f.handle, s.handle, r.ptr, x.ptr, y.ptr
    contenders = {
        C_LOOP: c_loop("launch", *bare),
        "cudrv builder": python_loop("builder.launch(config)", names),
        "cudrv launch": python_loop(LAUNCH, names),
        "cudrv on PyTorch tensors": python_loop("f.launch(config, tr, 2.0, tx, ty, 256)", names),
        "cudrv Python launcher": python_loop(LAUNCH.replace("f.", "in_python."), names),
        **peers(s),
    }
    print(f"{ctx.name}, launcher: {cudrv.launcher()}")
    times = take_turns(contenders, BURST, ROUNDS, s.synchronize)
    ratios = print_ratios("Launch a five-argument kernel", times, C_LOOP)

    waiting = {
        C_LOOP: c_loop("launch_and_wait", *bare),
        "cudrv, on the stream": python_loop(f"{LAUNCH}; s.synchronize()", names),
        "cudrv, on the whole context": python_loop(f"{LAUNCH}; ctx.synchronize()", names),
    }
    print_ratios("Launch and synchronise", take_turns(waiting, 200, ROUNDS, s.synchronize), C_LOOP)

    for name, config in attribute_configs(x).items():
        pair = {
            C_LOOP: c_loop("launch_with", *bare, config._attributes),
            "cudrv": python_loop(LAUNCH, names | {"config": config}),
        }
        print_ratios(f"Launch with {name}", take_turns(pair, BURST, 51, s.synchronize), C_LOOP)
    measure_long_path(ctx, names, contenders[C_LOOP])
    torch.cuda.set_stream(torch.cuda.default_stream())
    cupy.cuda.Stream.null.use()
    return ratios


if __name__ == "__main__":
    main()
