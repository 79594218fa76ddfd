"""A launch under bounds checking.

An instrumented copy of the kernel runs on the arrays themselves. An array that it may reach in a
way that was not traced gets a guarded copy, as they all do if there is no such kernel.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence
from functools import partial

from cudrv._code.ptx.instrumenting import Limit
from cudrv._code.ptx.sites import Sites
from cudrv._gpu.launch.bounds_errors import Findings, guard_error, holds_no_address
from cudrv._gpu.launch.diagnosis import ensure_valid, submit_kernel
from cudrv._gpu.launch.guarded_copies import GuardedCopies, table_of
from cudrv._gpu.launch.instrumented import Instrumented, Report, Variant, instrumented
from cudrv._gpu.launch.lengths import LOWEST_ADDRESS
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.launch.watching import Watched
from cudrv._gpu.runtime.host_functions import enqueue
from cudrv._gpu.runtime.ordering import Operand
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.waiting import is_ready, poll
from cudrv._gpu.runtime.work import run
from cudrv.driver._errors import CHECKED, note_launch
from cudrv.launch_config import LaunchConfig

_HIGHEST = 2**63 - 1
_PATIENCE_SECONDS = 1.0


class CheckedLaunch:
    """One launch. `data` has the bytes of each argument, with those that cudrv supplies."""

    def __init__(
        self,
        signature: Signature,
        config: LaunchConfig,
        stream: StreamState,
        data: Sequence[bytes],
        watched: Sequence[Watched],
    ) -> None:
        self._signature, self._config, self._stream = signature, config, stream
        self._data, self._watched = [*data], watched

    def run(
        self, own: Sequence[Operand], halos: Sequence[Operand], implied: Sequence[Operand]
    ) -> None:
        """Launch, wait, and raise if the kernel went out of bounds.

        The operands are the arguments' `own`, the proven `halos`, and those that are `implied`.
        """
        signature, stream = self._signature, self._stream
        ensure_valid(signature.kernel, self._config)
        for halo in halos:
            for each in self._watched:
                each.allow(halo)
        tests, variant = instrumented(signature), None
        arrays = self._arrays_for(tests.instrumenter.limits) if tests else []
        if tests and tests.instrumenter.sites.all:
            levels = [
                len(array.limits(limit.is_write)[2]) if array else 0 for limit, array in arrays
            ]
            variant = tests.variant(signature.kernel, tuple(levels), self._config)
            tests = tests if variant else None
        copies = self._copies(tests.instrumenter.sites if tests else None, own)
        edges = copies.edges() if copies else []
        report = _report(tests, stream, edges) if tests and variant else None

        parameters = signature.for_driver(self._data)
        if tests and report:
            parameters = [*parameters, self._limits(report, arrays)]
        operands, submit = [*own, *halos, *implied], partial(self._submit, variant, parameters)
        if copies:
            operands, submit = operands + copies.operands, partial(copies.around, submit)
        try:
            run(stream, operands, submit, True)
            if tests and not edges and tests.instrumenter.sites.polls and _is_waiting(stream):
                if report:  # The program must go on to set the flag, so a later wait raises.
                    report.download(stream)
                    enqueue(stream, partial(self._judge, tests, report))
                return
            stream.wait()
        except BaseException:  # The kernel may still be running, or a download under way.
            stream.timeline.hold((report, copies), stream.timeline.epoch, 0)
            raise

        if tests and report:
            if report.is_flagged:
                report.download(stream)
                stream.wait()
                self._judge(tests, report)
            elif not edges:
                tests.blank_reports.append(report)
        if copies and (overrun := copies.overrun()):
            raise guard_error(signature, *overrun)

    def _judge(self, tests: Instrumented, report: Report) -> None:
        if found := report.findings():
            findings = Findings(self._signature, tests.instrumenter, self._watched, self._data)
            raise findings.error(found)

    def _arrays_for(self, limits: Sequence[Limit]) -> list[tuple[Limit, Watched | None]]:
        arrays = {(each.argument, each.offset): each for each in self._watched}
        place_of = self._signature.place_of
        return [(limit, arrays.get(place_of(*limit.origin))) for limit in limits]

    def _copies(self, sites: Sites | None, operands: Sequence[Operand]) -> GuardedCopies | None:
        """Move the arrays that these tests do not cover, or all of them if there are no tests."""
        if sites and not (sites.loose or sites.follows_pointers):
            return None
        loose = {self._signature.places[param][0] for param in sites.loose} if sites else set()

        def is_wanted(each: Watched) -> bool:
            is_in_table = bool(each.entry or table_of(each.operand))
            return not sites or each.argument in loose or (is_in_table and sites.follows_pointers)

        copies = GuardedCopies(self._stream, self._watched, operands, is_wanted)
        for each in self._watched:
            if not each.entry:
                self._data[each.argument] = each.put_in(self._data[each.argument])
        return copies

    def _limits(self, report: Report, arrays: Sequence[tuple[Limit, Watched | None]]) -> bytes:
        """The instrumented kernel's last parameter."""
        words, known = [report.ptr], {limit.origin for limit, array in arrays if array}
        for (origin, is_write, size, choices), array in arrays:
            if array:
                low, high, levels = array.limits(is_write)
                words += (array.ptr + low, array.ptr + high - size)
                for level in levels:
                    words += level
                continue
            argument, offset = self._signature.place_of(*origin)
            if holds_no_address(self._data[argument], offset) and known.intersection(choices):
                words += (_HIGHEST, 0)  # It allows nothing, so the arrays beside it decide.
            else:
                is_null = not any(self._data[argument][offset : offset + 8])
                words += (LOWEST_ADDRESS if is_null else 0, _HIGHEST)
        return struct.pack(f"={len(words)}q", *words)

    def _submit(self, variant: Variant | None, parameters: Sequence[bytes]) -> None:
        original, config, stream = self._signature.kernel, self._config, self._stream
        if variant:
            variant.copy_constants(stream)
        submit_kernel(variant.kernel if variant else original, config, stream, parameters)
        note_launch(original.launched, stream.timeline, config, CHECKED)


def _is_waiting(stream: StreamState) -> bool:
    """Whether a kernel that polls memory has run for so long that it seems to wait for a flag."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with relaxed():
        poll(lambda: is_ready("cuStreamQuery", stream.value) or time.monotonic() > deadline)
        return not is_ready("cuStreamQuery", stream.value)


def _report(tests: Instrumented, stream: StreamState, edges: Sequence[int]) -> Report:
    try:
        if not edges:
            return tests.blank_reports.pop()
    except IndexError:
        pass
    return Report(stream, len(tests.instrumenter.sites.all), edges)
