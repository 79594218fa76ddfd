"""Finding the loops that only another kernel, a copy or the host can end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, starmap

from cudrv._code.ptx.control_flow import Block, predecessors
from cudrv._code.ptx.instructions import ENDINGS, Body, Instruction
from cudrv._code.ptx.opcodes import PURE, Access, spaces_of
from cudrv._code.ptx.pointers import LOADED, MANGLED, Pointers
from cudrv._code.ptx.values import Values

_MAX_WAITS = 64
_Loop = dict[int, Instruction]
"""A loop's instructions by their indices, in an order in which an iteration can run them."""


def awaited_sources(body: Body, values: Values, pointers: Pointers, escaped: int) -> int:
    """The set of what a loop reads until it changes, as in `while (!atomicCAS(flag, 1, 0))`.

    A loop does not count if the kernel itself may change any of that, as it does a lock.
    """
    waits = list(islice(filter(None, starmap(_deciding_reads, _loops(body))), _MAX_WAITS))
    if not waits:
        return 0
    accesses = {access.index: access for access in pointers.accesses}
    # The compiler may repeat a loop's atomic operation before the loop, and that is no release.
    written: dict[object, int] = defaultdict(int)
    for access in pointers.accesses:
        if access.writes:
            written[_effect(values, access.index)] |= pointers.taint[pointers.address(access)]
    awaited = 0
    for reads in waits:
        own, changed = {_effect(values, index) for index in reads} - {None}, escaped
        for effect, sources in written.items():
            changed |= 0 if effect in own else sources
        reads = [i for i in reads if (i, *body.instructions[i].results[:1]) not in pointers.loads]
        each = [_sources(pointers, accesses.get(index)) for index in reads]
        for sources in each if all(bits and not bits & changed for bits in each) else ():
            awaited |= sources
    return awaited


def _sources(pointers: Pointers, access: Access | None) -> int:
    """What an access is to, or 0 if that may be anything but a traced array or variable."""
    if access is None or access.space not in ("global", ""):
        return 0
    bases = pointers.bases[address := pointers.address(access)]
    return 0 if bases & (LOADED | MANGLED) else bases & pointers.taint[address] & ~pointers.narrow


def _effect(values: Values, index: int) -> object:
    """What is equal for two copies of one atomic operation. For any other write it is `None`."""
    atom = values.instructions[index]
    if not _is_swap(atom):
        return None
    operands = list[object]()
    for operand in atom.operands[2:]:
        value = values.inputs[index].get(operand) if isinstance(operand, str) else None
        maker = None if value is None else values.maker(value)
        if maker is None or (made := values.instructions[maker]).op not in PURE:
            operands.append(operand)
        else:  # Each copy may compute its operands again.
            operands.append(made.operands[-1] if made.op == "mov" else (made.op, made.operands[1:]))
    return tuple(operands)


def _is_swap(instruction: Instruction) -> bool:
    """Repeating one changes nothing more, whereas `atomicAdd(next, 1)` ends its own loop."""
    return instruction.op == "atom" and not {"cas", "exch"}.isdisjoint(instruction.modifiers)


def _deciding_reads(loop: _Loop, exits: list[int]) -> list[int]:
    """The reads that decide whether a loop ends, unless an earlier iteration has a say too."""
    place, makers = {index: at for at, index in enumerate(loop)}, defaultdict(list)
    for index, each in loop.items():
        for name in each.results:
            makers[name].append(index)
    guards = [index for index, each in loop.items() if each.guard]
    pending = exits[:]
    inputs: dict[int, list[int]] = {}
    while pending:
        if (index := pending.pop()) not in inputs:
            made = [makers[name] for name in (*loop[index].reads, loop[index].guard or "")]
            inputs[index] = [maker for each in made for maker in each]
            if any(place[maker] >= place[index] for maker in inputs[index]):
                return []
            pending += inputs[index]
            if any(each[1:] for each in made):  # Any branch may choose between these.
                pending, guards = pending + guards, []
    reads, varying = [], set[int]()
    for index in sorted(inputs, key=place.__getitem__):
        each, varies = loop[index], not varying.isdisjoint(inputs[index])
        is_constant = each.op == "ld" and spaces_of(each.modifiers) == ("const",)
        if each.results and each.op not in PURE and not is_constant:
            if each.op != "ld" and (varies or not _is_swap(each)):
                return []  # To swap with what was just read is to retry an update.
            reads.append(index)
            varies = "param" not in each.modifiers
        if varies:
            varying.add(index)
    return reads


def _loops(body: Body) -> Iterator[tuple[_Loop, list[int]]]:
    """The smaller loops, each with the branches that leave it.

    Not every backward branch makes one, since the compiler moves unlikely code to the end.
    """
    code = body.instructions
    jumps = ((index, each) for index, each in enumerate(code) if each.op == "bra")
    if not any(body.labels.get(str(each.operands[0]), len(code)) <= at for at, each in jumps):
        return
    before = predecessors(body)
    returns = [(head, last) for head in before for last in before[head] if last.rank >= head.rank]
    work = 4 * len(code)
    for head, last in sorted(returns, key=lambda edge: edge[1].rank - edge[0].rank):
        blocks, pending = {head}, [last]
        while pending and pending[-1].rank >= head.rank and work >= 0:
            if (block := pending.pop()) not in blocks:
                blocks.add(block)
                pending += before[block]
                work -= block.stop - block.start + len(before[block])
        if not pending and (work := work - (head.stop - head.start)) >= 0:
            ordered = sorted(blocks, key=lambda each: each.rank)
            loop = {at: code[at] for each in ordered for at in range(each.start, each.stop)}
            yield loop, [each.stop - 1 for each in ordered if _leaves(each, blocks, code)]


def _leaves(block: Block, loop: set[Block], code: Sequence[Instruction]) -> bool:
    ways = {block.target, block.following} - {None}
    return not ways <= loop or code[block.stop - 1].op in ENDINGS
