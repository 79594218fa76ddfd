"""The footprints of ordinary kernels are exact, whichever compiler and target made the PTX."""

import functools
import random
import re

import pytest

import cudrv
from cudrv import LaunchConfig
from tests.ptx.samples import KERNELS, compiled
from tests.ptx.trial import address_of, judged

SOURCE = (KERNELS / "patterns.cu").read_text()
SIGNATURES = dict(re.findall(r"KERNEL (\w+)\((.*?)\)", SOURCE))
TILED = ("tiled_matmul", "transpose")
AXES = {"volume": 3} | dict.fromkeys(
    (*TILED, "matmul", "convolve", "image", "pitched", "leading", "laplace"), 2
)
# The parameters whose accesses depend on data.
INDIRECT = {"gather": [1], "sparse": [0, 1, 3, 4]}

# With -G these call functions, or keep values on the stack, so their footprints are only sound.
UNOPTIMISED = ("warp_per_row", "chunks", "vectors")


@functools.cache
def built(build):
    if build != "NVRTC":
        return compiled("patterns.cu", *build.split())
    return {kernel.name: kernel for kernel in cudrv.compile(SOURCE, "compute_80").kernels}


def launch_of(name, rng):
    """Return a config and arguments. The grid may be too small or too large for the sizes."""
    axes = AXES.get(name, 1)
    grid = [rng.randint(1, 3) for _ in range(axes)]
    block = [4 if name in TILED else rng.randint(1, 7 if axes == 1 else 3) for _ in range(axes)]
    block = [rng.choice([32, 64])] if name == "warp_per_row" else block
    block = [2 ** rng.randint(0, 3)] if name == "reduce" else block  # Others drop some values.
    largest = {"warp_per_row": 200, "softmax": 9, "convolve": 5}.get(name, 70 // axes**2)
    args = []
    for index, declared in enumerate(SIGNATURES[name].split(", ")):
        size = rng.choice([rng.randint(1, largest), rng.randint(0, 9), rng.randint(-3, 9)])
        if "*" in declared:
            args.append(0 if name == "optional" and index == 2 and size % 2 else address_of(index))
        elif declared.startswith("float"):
            args.append(1.0)
        elif declared.startswith(("size_t", "unsigned")):
            args.append(abs(size) * (4 if "pitch" in declared else 1))
        else:
            args.append(size % 3 if "mode" in declared else size)
    if name == "between":
        args[1] = args[0] + 4 * rng.randint(0, 70)
    return LaunchConfig(grid, block), args


@pytest.mark.parametrize("build", ["-arch=compute_75", "-arch=compute_120", "NVRTC", "-G"])
@pytest.mark.parametrize("name", SIGNATURES)
def test_the_footprint_is_what_the_threads_access(name, build, launches=2):
    rng = random.Random(name + build)
    for _ in range(launches):
        config, args = launch_of(name, rng)
        claimed, real = judged(built(build)[name], config, args)
        for index in INDIRECT.get(name, ()):
            real[index] = None
        if build != "-G" or name not in UNOPTIMISED:
            assert claimed == real, (config, args)
