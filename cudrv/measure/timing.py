"""`Timing`: the samples of one measurement."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

# Events tick in steps, and clocks drift between runs by more than a tight spread shows.
_RESOLUTION_US = 0.1
_DRIFT = 0.01


@dataclass(frozen=True, repr=False)
class Timing:
    """The GPU's time for each of several calls, in microseconds."""

    samples_us: tuple[float, ...]
    """One time for each call, in order."""
    includes_host_time: bool = False
    """Whether the GPU may have waited for Python within a sample, as when the call synchronises."""

    @property
    def median_us(self) -> float:
        """The median time."""
        return statistics.median(self.samples_us)

    @property
    def spread_us(self) -> float:
        """The width of the middle half of the samples."""
        if len(self.samples_us) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples_us, n=4, method="inclusive")
        return high - low

    def differs_from(self, other: Timing) -> bool:
        """Whether the medians are further apart than both spreads, 1% and 0.1 us."""
        drift = _DRIFT * min(self.median_us, other.median_us)
        noise = max(self.spread_us, other.spread_us, drift, _RESOLUTION_US)
        return abs(self.median_us - other.median_us) > noise

    def __repr__(self) -> str:
        host = ", host time included" if self.includes_host_time else ""
        return (
            f"<Timing {self.median_us:.2f} us, spread {self.spread_us:.2f} us, "
            f"{len(self.samples_us)} samples{host}>"
        )
