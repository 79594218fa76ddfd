"""Change one assembler option, see which instructions change, and measure the effect."""

from pathlib import Path

import cudrv

source = Path(__file__).parent / "kernels" / "cache_modifiers.cu"
ctx = cudrv.Context(0)
stream, n, launches = ctx.default_stream, 1 << 26, 20
r, x, y = (stream.alloc_zeros(n, "float32") for _ in range(3))
config = cudrv.LaunchConfig.for_num_elems(n)


def microseconds(kernel, *args):
    """The mean time of a launch. The first one warms up, and hides the cost of queueing."""
    kernel.launch(config, *args)
    start = stream.record_event(timing=True)
    for _ in range(launches):
        kernel.launch(config, *args)
    return 1000 * start.elapsed_ms(stream.record_event(timing=True)) / launches


default_sass = ctx.load_module(source).load_function("axpy").sass()
rows = []
for options in ({}, {"dlcm": "ca"}, {"dlcm": "cg"}, {"dscm": "wt"}):
    module = ctx.load_module(source, **options)
    axpy, table_sum = module.load_function("axpy"), module.load_function("table_sum")
    if options:
        print(f"axpy with {options}:\n{cudrv.sass_diff(default_sass, axpy.sass())}\n")
    times = microseconds(axpy, r, 2.0, x, y, n), microseconds(table_sum, r, x[:1024], n)
    rows.append((str(options or "default"), *times))

print(f"{ctx.name}, {n:,} elements\n{'options':16}{'axpy':>12}{'table_sum':>14}")
for label, axpy_time, table_time in rows:
    print(f"{label:16}{axpy_time:9.1f} us{table_time:11.1f} us")
