"""A hit in the disk cache against compiling or assembling. Needs no GPU.

Both are timed in one process, with the tools loaded. A miss is timed with an empty cache folder.
"""

import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import cudrv

KERNELS = Path(__file__).parents[1] / "tests" / "kernels" / "toolchain"
MISSES, HITS_PER_MISS = 5, 10


def milliseconds(call):
    """The time of one call."""
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def miss_and_hit(call):
    """The median times of a miss and of a hit."""
    misses, hits = [], []
    for _ in range(MISSES):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CUDRV_CACHE_DIR"] = folder
            misses.append(milliseconds(call))
            hits += [milliseconds(call) for _ in range(HITS_PER_MISS)]
    return statistics.median(misses), statistics.median(hits)


def main():
    """Print the table."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDRV_CACHE_DIR"] = folder
        axpy = cudrv.compile(KERNELS / "axpy.cu", "sm_90").assemble("sm_90")
    cases = {
        "compile axpy": partial(cudrv.compile, KERNELS / "axpy.cu", "sm_90"),
        "compile with fp16, groups, libcu++": partial(cudrv.compile, KERNELS / "headers.cu", 90),
        "assemble axpy": partial(axpy.assemble, "sm_90", dscm="wt"),
    }
    print(f"{'':36}{'miss, ms':>10}{'hit, ms':>10}{'ratio':>8}")
    for name, call in cases.items():
        miss, hit = miss_and_hit(call)
        print(f"{name:36}{miss:10.1f}{hit:10.2f}{miss / hit:8.0f}")


if __name__ == "__main__":
    main()
