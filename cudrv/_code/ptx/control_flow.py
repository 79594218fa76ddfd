"""Cuts a body into basic blocks, and nests them in loops."""

from __future__ import annotations

from cudrv._code.ptx.instructions import ENDINGS, Body
from cudrv._code.ptx.values import TooComplex

_MAX_LOOP_DEPTH = 12


class Block:
    """The instructions from `start` up to `stop`. Only the last can be a branch or an ending.

    `target` is where that branch goes, and `following` is the next block if it can be reached.
    """

    __slots__ = ("following", "rank", "start", "stop", "target")

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop, self.rank = start, stop, -1
        self.target: Block | None = None
        self.following: Block | None = None


class Region:
    """A loop, or the whole body. `parts` are its blocks and inner loops, each after all that lead
    to it, and `blocks` includes those of the inner loops.
    """

    def __init__(self, header: Block, blocks: set[Block]) -> None:
        self.header, self.blocks = header, blocks
        self.parts: list[Block | Region] = []


def structure_of(body: Body) -> Region:
    """The whole body. A cycle that can be entered in two places is not a loop, and is cut.

    No path is followed past an indirect branch. Leaving a path out can only lose claims.
    """
    order = list(before := predecessors(body))
    whole = Region(order[0], set(order))
    region_of = dict.fromkeys(order, (whole, 0))
    work = 4 * _MAX_LOOP_DEPTH * len(order)
    for block in order:
        region, depth = region_of[block]
        pending = [each for each in before[block] if each.rank >= block.rank]
        if pending:
            inside = {block}
            while pending and pending[-1].rank >= block.rank:
                work -= 1
                if (each := pending.pop()) not in inside:
                    inside.add(each)
                    pending += before[each]
            if work < 0 or depth == _MAX_LOOP_DEPTH:
                raise TooComplex
            if not pending and inside <= region.blocks:
                loop = Region(block, inside)
                region.parts.append(loop)
                region_of.update(dict.fromkeys(inside, (loop, depth + 1)))
                region = loop
        region.parts.append(block)
    return whole


def predecessors(body: Body) -> dict[Block, list[Block]]:
    """The blocks that can be reached, in the order of their ranks, and those that lead to each."""
    before: dict[Block, list[Block]] = {block: [] for block in _in_order(_blocks(body))}
    for block in before:
        for each in (block.target, block.following):
            if each:
                before[each].append(block)
    return before


def _blocks(body: Body) -> Block:
    """Link the blocks, and return the first."""
    instructions = body.instructions
    starts = {0, len(instructions), *body.labels.values()}
    starts.update(i + 1 for i, each in enumerate(instructions) if each.op in ("bra", *ENDINGS))
    ordered = sorted(starts)
    blocks = {a: Block(a, b) for a, b in zip(ordered, [*ordered[1:], ordered[-1]], strict=True)}
    for block in blocks.values():
        if block.start < block.stop:
            last = instructions[block.stop - 1]
            if last.op == "bra":
                block.target = blocks.get(body.labels.get(str(last.operands[0]), -1))
            if last.guard or last.op not in ("bra", *ENDINGS):
                block.following = blocks[block.stop]
    return blocks[0]


def _in_order(first: Block) -> list[Block]:
    """The blocks that can be reached, in reverse postorder, which sets each one's `rank`."""
    order, seen, stack = [], {first}, [first]
    while stack:
        block = stack[-1]
        new = next((b for b in (block.target, block.following) if b and b not in seen), None)
        if new:
            seen.add(new)
            stack.append(new)
        else:
            order.append(stack.pop())
    order.reverse()
    for rank, block in enumerate(order):
        block.rank = rank
    return order
