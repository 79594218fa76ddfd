"""The result of a sweep."""

from __future__ import annotations

from dataclasses import dataclass

from cudrv.measure.timing import Timing
from cudrv.toolchain.options import OptionArgs

_HEADINGS = ("options", "block", "regs", "spill st/ld", "occupancy", "us", "spread", "vs first")


@dataclass(frozen=True)
class SweepRow:
    """One set of options at one block size. What could not be found is None."""

    options: OptionArgs
    block_size: int
    num_regs: int | None = None
    spill_stores: int | None = None
    """In bytes for each thread, as is `spill_loads`."""
    spill_loads: int | None = None
    occupancy: float | None = None
    """The fraction of a multiprocessor's warps in use."""
    timing: Timing | None = None
    skipped: str | None = None
    """Why there is no timing: it did not assemble, cannot launch, or gave a wrong result."""


@dataclass(frozen=True, repr=False)
class SweepResult:
    """The rows of a sweep. It prints as a table that compares each with the first that ran."""

    rows: tuple[SweepRow, ...]

    @property
    def best(self) -> SweepRow | None:
        """The fastest row, or None if all were skipped."""
        timed = [(row.timing.median_us, index) for index, row in enumerate(self.rows) if row.timing]
        return self.rows[min(timed)[1]] if timed else None

    def __repr__(self) -> str:
        first = next((row.timing for row in self.rows if row.timing), None)
        table = [_HEADINGS, *(_cells(row, first) for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]).rstrip()
            for cells in table
        ]
        if any(cells[-1].startswith("~") for cells in table):
            lines.append("~ within the noise")
        skipped: dict[str, list[str]] = {}
        for row in self.rows:
            if row.skipped:
                where = f"{_label(row)} with {row.block_size} threads"
                skipped.setdefault(row.skipped, []).append(where)
        lines += [f"Skipped {'; '.join(rows)}: {reason}" for reason, rows in skipped.items()]
        return "\n".join(lines)


def _label(row: SweepRow) -> str:
    return ", ".join(f"{name}={value}" for name, value in row.options.items()) or "default"


def _cells(row: SweepRow, first: Timing | None) -> tuple[str, ...]:
    figures = (
        _label(row),
        str(row.block_size),
        "-" if row.num_regs is None else str(row.num_regs),
        "-" if row.spill_stores is None else f"{row.spill_stores}/{row.spill_loads}",
        "-" if row.occupancy is None else f"{row.occupancy:.0%}",
    )
    timing = row.timing
    if timing is None or first is None:
        return (*figures, "skipped", "", "")
    ratio = f"{timing.median_us / first.median_us:.2f}x" if first.median_us else "-"
    versus = "" if timing is first else ratio if timing.differs_from(first) else f"~ {ratio}"
    return (*figures, f"{timing.median_us:.2f}", f"{timing.spread_us:.2f}", versus)
