"""Timing GPU work with events.

A short kernel finishes before Python has recorded the end event, so the elapsed time would measure
Python. To avoid that, each batch of samples is queued behind a kernel that spins until the whole
batch is in the stream.
"""

from __future__ import annotations

import operator
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident

from cudrv._gpu.interop.streams import AnyStream, current_stream
from cudrv._gpu.runtime.ordering import Allocation, Operand, follow
from cudrv._gpu.runtime.resource import uninitialised
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.work import watchers
from cudrv.context import Context
from cudrv.enums import DeviceAttribute
from cudrv.event import Event
from cudrv.launch_config import LaunchConfig
from cudrv.stream import Stream

_IDLE_PTX = """
.version 7.0
.target sm_50
.address_size 64
.visible .entry idle(.param .u64 nanoseconds) {
    .reg .pred early;
    .reg .u64 now, end;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
AGAIN:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra AGAIN;
    ret;
}
"""
_BATCH = 16  # Few enough that the driver's queue does not fill.
_WARM_UP_US, _MEASURE_US = 25e3, 100e3
_MIN_SAMPLES, _MAX_SAMPLES = 9, 300
_MIN_IDLE_S, _IDLE_TRIES = 1e-3, 3
_L2_FLUSH_FACTOR = 4  # Eviction is not strictly LRU, so writing one L2's worth is not enough.
# Event timestamps have a limited resolution, and GPU clocks drift between measurements.
_RESOLUTION_US = 0.1
_DRIFT = 0.01


@dataclass(frozen=True, repr=False)
class Timing:
    """The GPU time of repeated calls, in microseconds."""

    samples_us: tuple[float, ...]
    """The time of each call, in the order of the calls."""
    includes_host_time: bool = False
    """Whether the samples may include host time, as they do if the call synchronises."""

    @property
    def median_us(self) -> float:
        """The median time."""
        return statistics.median(self.samples_us)

    @property
    def spread_us(self) -> float:
        """The interquartile range of the samples."""
        if len(self.samples_us) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples_us, n=4, method="inclusive")
        return high - low

    def differs_from(self, other: Timing) -> bool:
        """Return whether the medians differ by more than each spread, 1% and 0.1 microseconds."""
        drift = _DRIFT * min(self.median_us, other.median_us)
        noise = max(self.spread_us, other.spread_us, drift, _RESOLUTION_US)
        return abs(self.median_us - other.median_us) > noise

    def __repr__(self) -> str:
        host = ", host time included" if self.includes_host_time else ""
        return (
            f"<Timing {self.median_us:.2f} us, spread {self.spread_us:.2f} us, "
            f"{len(self.samples_us)} samples{host}>"
        )


class _Bracket:
    """Makes this thread's work on other streams follow an event, and `home` follow that work."""

    def __init__(self, home: StreamState, start: Event) -> None:
        self.used: set[StreamState] = set()
        self._home, self._start, self._thread = home, start, get_ident()
        self._token = Allocation(home.context, 0, 0, "none", None)  # All that work reads it.

    def run(self, call: Callable[[], object]) -> None:
        watcher = self._watch
        try:
            watchers.append(watcher)
            call()
        finally:
            if watcher in watchers:  # An interrupt may have come first.
                watchers.remove(watcher)
        if self.used - {self._home}:
            follow(self._home, self._token, 0, 1)

    def _watch(self, stream: StreamState) -> list[Operand]:
        if get_ident() != self._thread or stream.is_capturing():
            return []
        if stream not in self.used and stream is not self._home:
            self._start._live().hold_back(stream)
        self.used.add(stream)
        return [] if stream is self._home else [(self._token, 0, 1, False)]


class Timer:
    """Takes samples on one stream. Unless that was named, they cover cudrv's work on any other."""

    def __init__(self, ctx: Context, stream: AnyStream | None, flush_l2: bool) -> None:
        self._covers_all = stream is None
        if stream is None:
            stream = uninitialised(Stream)._adopt(current_stream(ctx._live()))
        self.stream = stream if isinstance(stream, Stream) else ctx.wrap_stream(stream)
        self._idle = ctx.load_module(_IDLE_PTX).load_function("idle")
        self._idle._kernel.launched.is_suspect = False
        self._events = [
            (ctx.new_event(timing=True), ctx.new_event(timing=True)) for _ in range(_BATCH)
        ]
        self._filler = None
        if flush_l2:
            size = _L2_FLUSH_FACTOR * ctx.attribute(DeviceAttribute.L2_CACHE_SIZE)
            self._filler = self.stream.alloc(size, "uint8")

    def warm_up(self, call: Callable[[], object]) -> int:
        """Run `call` until it is loaded and the clocks have ramped up. Returns a sample count."""
        start, _ = self._events[0]
        used = self._call(call, start)
        # Events on the work's own stream are more exact, if that stream is sure to stay.
        if len(used) == 1 and not (only := used.pop()).timeline.is_passed:
            is_here = only.context is self.stream._live().context
            self.stream = uninitialised(Stream)._adopt(only) if is_here else self.stream
        estimate_us = max(self._batch(call, 1, 0)[0][0], 1.0)
        for _ in range(min(int(_WARM_UP_US / estimate_us), _MAX_SAMPLES)):
            self._call(call, start)
        self.stream.synchronize()
        return max(_MIN_SAMPLES, min(int(_MEASURE_US / estimate_us), _MAX_SAMPLES))

    def sample(self, call: Callable[[], object], count: int) -> Timing:
        """Time `count` calls."""
        samples: list[float] = []
        idle_s, misses, size = _MIN_IDLE_S, 0, _BATCH
        while len(samples) < count:
            gave_up = misses >= _IDLE_TRIES
            size = min(size, count - len(samples))
            times, host_s, was_ahead = self._batch(call, size, 0 if gave_up else idle_s)
            if was_ahead or gave_up:
                samples += times
                misses = misses if gave_up else 0
            else:  # The host cannot get ahead if the call synchronises or fills the queue.
                idle_s, misses, size = 2 * host_s, misses + 1, max(1, size // (4 if misses else 1))
        return Timing(tuple(samples), includes_host_time=misses >= _IDLE_TRIES)

    def _call(self, call: Callable[[], object], start: Event) -> set[StreamState]:
        """Record `start` and call, and return the streams that cudrv's work went to."""
        bracket = _Bracket(self.stream._here(), start)
        start.record(self.stream)
        if self._covers_all:
            bracket.run(call)
        else:
            call()
        return bracket.used

    def _batch(
        self, call: Callable[[], object], size: int, idle_s: float
    ) -> tuple[list[float], float, bool]:
        """Return the times in us, the seconds spent queueing, and whether the host stayed ahead."""
        stream, pairs = self.stream, self._events[:size]
        began = time.perf_counter()
        self._idle.launch(LaunchConfig(1, 1), int(idle_s * 1e9), stream=stream)
        idled = stream.record_event()
        for start, end in pairs:
            if self._filler is not None:
                stream.memset_zeros(self._filler)
            self._call(call, start)
            end.record(stream)
        was_ahead = not idled.is_complete()
        host_s = time.perf_counter() - began
        return [1000 * start.elapsed_ms(end) for start, end in pairs], host_s, was_ahead


def time_call(
    ctx: Context,
    call: Callable[[], object],
    *,
    stream: AnyStream | None = None,
    samples: int | None = None,
    flush_l2: bool = False,
) -> Timing:
    """Measure the GPU time of the work that `call()` queues on `stream`.

    With no `stream`, the time covers every stream that the calling thread's cudrv work goes to.
    If there is no such work, it covers the stream that a launch would use.

    `call` can be a launch, such as `lambda: kernel.launch(config, x, n)`, or a call into any other
    library. After a warm-up it is timed `samples` times. By default, that is enough calls to take
    about 100 ms, but at least 9 and at most 300. With `flush_l2`, the L2 cache is flushed before
    each sample, outside the timed interval.

    >>> print(cudrv.time_call(ctx, lambda: axpy.launch(config, r, 2.0, x, y, n)).median_us)
    """
    if not callable(call):
        raise TypeError(f"call must be callable, as in `lambda: kernel.launch(...)`, not {call!r}")
    if samples is not None and operator.index(samples) < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    timer = Timer(ctx, stream, flush_l2)
    suggested = timer.warm_up(call)
    return timer.sample(call, samples or suggested)
