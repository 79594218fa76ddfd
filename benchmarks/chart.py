"""The README's chart."""

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, THEIRS = "#1f6fb4", "#a9b0b8"


def _bars(axes, title, values, unit):
    names = list(values)
    colours = [OURS if name.startswith("cudrv") else THEIRS for name in names]
    bars = axes.barh(names, list(values.values()), color=colours)
    axes.bar_label(bars, fmt=unit, padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(path, device, launch_ratios, copy_rates):
    """Save the chart of launch costs and of copy rates at 256 MiB."""
    figure = Figure(figsize=(9.5, 3.2), layout="constrained")
    panels = figure.subplot_mosaic("ab;ac", width_ratios=(3, 2))
    ranked = dict(sorted(launch_ratios.items(), key=lambda pair: pair[1]))
    _bars(panels["a"], f"Host cost of a launch, lower is better ({device})", ranked, "%.2f x")
    for panel, name in (("b", "to the device"), ("c", "to a new array")):
        _bars(panels[panel], f"256 MiB {name}, higher is better", copy_rates[name], "%.1f GB/s")
    with rc_context({"svg.hashsalt": "cudrv"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
