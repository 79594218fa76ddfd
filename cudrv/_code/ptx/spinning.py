"""Finding the loops that only another kernel, a copy or the host can end."""

from __future__ import annotations

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from cudrv._code.ptx.instructions import Body, Instruction
from cudrv._code.ptx.opcodes import PURE


def awaited_reads(body: Body) -> set[int]:
    """The reads that a loop repeats until their value changes, as in `while (!atomicCAS(...))`."""
    loops = [
        range(first, last + 1)
        for last, each in enumerate(body.instructions)
        if each.op == "bra" and (first := body.labels.get(str(each.operands[0]), last)) < last
    ]
    found, work = set[int](), 4 * len(body.instructions)
    for loop in sorted(loops, key=len):
        if (work := work - len(loop)) >= 0:
            found.update(_awaited_in({index: body.instructions[index] for index in loop}))
    return found


def _awaited_in(loop: dict[int, Instruction]) -> list[int]:
    """What decides a loop's branches, unless any of that is carried over from an iteration."""
    makers = defaultdict(list)
    for index, each in loop.items():
        for name in each.results:
            makers[name].append(index)
    pending = [index for each in loop.values() for index in makers[each.guard or ""]]
    inputs: dict[int, list[int]] = {}
    while pending:
        if (index := pending.pop()) not in inputs:
            inputs[index] = [maker for name in loop[index].reads for maker in makers[name]]
            pending += inputs[index]
    reads = [index for index in inputs if loop[index].op not in PURE]
    if not reads or not all(_is_repeatable(loop[index]) for index in reads):
        return []
    try:
        TopologicalSorter(inputs).prepare()
    except CycleError:
        return []
    return reads


def _is_repeatable(read: Instruction) -> bool:
    """Whether repeating it changes nothing more. `atomicAdd(next, 1)` ends its own loop."""
    return read.op == "ld" or (read.op == "atom" and not {"cas", "exch"}.isdisjoint(read.modifiers))
