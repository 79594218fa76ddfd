"""The values of a kernel's expressions in every thread of one block, as its loops go round."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cudrv._code.ptx.expressions import CONSTANT, IF, LEAF, PROVIDED, Node
from cudrv._code.ptx.loops import Loop
from cudrv._code.ptx.program import ADD, LT, MUL, SELECT, apply
from cudrv._code.ptx.values import TooComplex

_WORK, _WORK_PER_STEP = 2_000_000, 20  # One unit is an operation in one thread.


class Threads(NamedTuple):
    """Masks of the threads that are `certain` to do something, and for which it is `possible`."""

    certain: np.ndarray
    possible: np.ndarray


def _step(op: int, a: int | None, b: int | None, c: int | None) -> int | None:
    if op in (IF, SELECT):
        return (b if b == c else None) if a is None else (b if a else c)
    if op == PROVIDED:
        return a if b else None
    return None if a is None or b is None else apply(op, a, b, 0)


_steps: Any = np.frompyfunc(_step, 4, 1)


class Block:
    """A value is one integer for all threads or an array of them, with `None` for an unknown one.

    It raises `TooComplex` once its work is used up.
    """

    def __init__(self, size: int, leaves: Mapping[Node, Any]) -> None:
        self.size, self._known, self._work = size, dict(leaves), _WORK

    def spend(self, work: int = 0) -> None:
        """Count a step, and its work for each thread."""
        self._work -= _WORK_PER_STEP + work
        if self._work < 0:
            raise TooComplex

    def value(self, node: Node) -> Any:
        """A node's value for the leaves as they now are."""
        if node.op == CONSTANT:
            return node.low
        if node.op != LEAF and node not in self._known:
            self._known[node] = made = _steps(node.op, *map(self.value, (node.a, node.b, node.c)))
            self.spend(np.size(made))
        return self._known.get(node)

    def values(self, node: Node) -> np.ndarray:
        """The same, with an element for each thread."""
        return np.broadcast_to(self.value(node), self.size)

    def where(self, condition: Node, among: Threads) -> Threads:
        """The threads for which a condition holds."""
        holds = self.values(condition)
        return Threads(among.certain & (holds == 1), among.possible & (holds != 0))

    def assign(self, leaves: Mapping[Node, Any]) -> None:
        """Change some leaves, and forget what was made of them."""
        bits = sum({each.needs for each in leaves})
        self.spend(len(self._known) // 4)
        self._known = {n: v for n, v in self._known.items() if n.op == LEAF or not n.needs & bits}
        self._known.update(leaves)

    def iterations(self, loop: Loop, threads: Threads, start: int) -> Iterator[Threads]:
        """Set a loop's variables for each iteration from `start` on, and give its threads."""
        held = {variable: self.value(first) for variable, first in loop.first.items()}
        if start:
            goes_so_far = _steps(LT, start - 1, self.value(loop.trips), 0) == 1
            threads = Threads(threads.certain & goes_so_far, threads.possible)
            for variable, first in held.items():
                step = self.value(loop.steps[variable]) if variable in loop.steps else None
                held[variable] = _steps(ADD, first, _steps(MUL, start - 1, step, 0), 0)
            self.assign(held)
            held = self._following(loop)
        while threads.certain.any():
            self.assign(held)
            yield threads
            threads, held = self.where(loop.goes_on, threads), self._following(loop)
        if threads.possible.any():  # This stands for all the iterations that may follow.
            self.assign(dict.fromkeys(held))
            yield threads

    def _following(self, loop: Loop) -> dict[Node, Any]:
        return {variable: self.value(loop.values_of(variable)[1]) for variable in loop.first}
