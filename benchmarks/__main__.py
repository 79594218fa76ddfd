"""Run every benchmark and redraw the chart. Needs a GPU, the peers and Matplotlib."""

import argparse
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cudrv
from benchmarks import (
    arguments,
    chart,
    everyday,
    graphs,
    interrupt,
    launch,
    low_level,
    memory,
    objects,
    scaling,
    start_up,
    timer_accuracy,
)


def run_alone(benchmark):
    """Run a part in a new process, because an earlier part can slow the driver's event calls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(benchmark.main).result()


def main():
    """Print all the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[1] / "docs" / "benchmarks.svg"
    parser.add_argument("--chart", type=Path, default=default, help="where to save the chart")
    parser.add_argument(
        "--gpu-only",
        action="store_true",
        help="skip the readers' and the compile cache's, which need a package index",
    )
    options = parser.parse_args()
    copy_rates = run_alone(memory)
    for benchmark in (
        launch,
        scaling,
        arguments,
        graphs,
        objects,
        low_level,
        start_up,
        interrupt,
        timer_accuracy,
    ):
        run_alone(benchmark)
    calls = run_alone(everyday)
    chart.draw(options.chart, cudrv.Context(0).name, calls, copy_rates)
    for name in () if options.gpu_only else ("compile_cache", "inspection"):
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
