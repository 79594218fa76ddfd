"""Guesses whether a value that goes to another thread, by shared memory or a shuffle, is used.

It seems so if the receivers have no test to drop it that the load does not have too. `relays.py`
proves that before a launch is refused. That is slow, so the guess spares it the usual kernels that
read too far on purpose: those that store a tile with a guard but load it with none, or fetch ahead.
"""

from __future__ import annotations

from cudrv._code.ptx.conditions import Conditions, Rewriter
from cudrv._code.ptx.expressions import LEAF, UNKNOWN, Node, parts_of
from cudrv._code.ptx.opcodes import spaces_of
from cudrv._code.ptx.paths import Paths, Reached
from cudrv._code.ptx.program import EQ, LT, MAX
from cudrv._code.ptx.usage import KernelUsage


class Handovers:
    """`received` has the condition under which each instruction's result from another thread is
    used. The condition `handed` stands in these for a value that is handed on again.
    """

    def __init__(
        self,
        graph: Conditions,
        paths: Paths,
        usage: KernelUsage,
        received: dict[int, Node],
        handed: Node,
    ) -> None:
        self._graph, self._paths, self._usage, self._handed = graph, paths, usage, handed.a
        blocks, threads = list(paths.indices)[:3], list(paths.indices)[3:]
        self._blocks, self._sizes = frozenset(blocks), frozenset((*blocks, *paths.inputs.values()))
        self._first_thread = Rewriter.of(graph, dict.fromkeys(threads, graph.zero), is_final=True)
        self._carried = {v: loop.values_of(v) for loop in paths.loops for v in loop.first}
        self._first = {each.access.origin: each for each in reversed(paths.reached)}
        self._known_leaves: dict[Node, set[Node]] = {}
        is_hidden = any(each.space == "shared" for each in usage.callees.variables.values())
        for each in usage.values.instructions:  # These receive values where that cannot be seen.
            is_copy_out = each.op == "cp" and spaces_of(each.modifiers)[0] == "global"
            is_hidden |= is_copy_out or (each.op == "call" and not received)
        self._is_open = not is_hidden and not any(map(self._picks_its_source, received))
        self._masks: list[Node] = []
        for condition in dict.fromkeys(received.values()):
            self._masks += filter(self._is_mask, self._tests_of(condition))
            # A test of the thread alone drops values too, unless it elects one to store the total.
            direct = self._tests_of(graph.whatever(condition, UNKNOWN))
            tests = list(filter(self._is_per_thread, direct))
            self._masks += tests if all(test.op != EQ for test in tests) else ()
        self._masks = list(dict.fromkeys(self._masks))

    def arrives(self, read: Reached, condition: Node) -> bool:
        """Whether what a read hands over, under this condition, seems to be used."""
        loop, tests = read.loop, self._tests_of(condition)
        if not self._is_open or not isinstance(read.access.origin, tuple):
            return False
        has_prologue = loop and self._first[read.access.origin].loop is loop.outer
        if loop and has_prologue and not condition.needs & loop.needs:
            return False
        indices = self._leaves(read.address) & self._paths.indices.keys()
        guarded = set[Node]().union(*map(self._leaves, filter(self._is_mask, tests)))
        is_guarded, blocks = bool(indices) and indices <= guarded, indices & self._blocks
        if not is_guarded and not blocks:
            return False  # A whole warp may load what only its first lanes go on to sum.
        own = set(map(self._for_block, tests))
        lacked = [mask for mask in self._masks if self._for_block(mask) not in own]
        return all(is_guarded and self._is_unrelated(mask, blocks) for mask in lacked)

    def _tests_of(self, condition: Node) -> list[Node]:
        """Newer compilers write `row < n && column < n` as one test of their maximum."""
        graph, found = self._graph, list[Node]()
        for test in graph.tests_of(condition):
            is_pair = test.op == LT and test.a.op == MAX
            found += (
                [graph.make(LT, x, test.b) for x in (test.a.a, test.a.b)] if is_pair else [test]
            )
        return found

    def _is_unrelated(self, mask: Node, blocks: set[Node]) -> bool:
        """Whether it is the same for all threads, or tests columns where the load moves by rows."""
        if across := self._leaves(mask) & self._blocks:
            return not across & blocks
        return not self._is_per_thread(mask) and not mask.needs & UNKNOWN

    def _is_per_thread(self, test: Node) -> bool:
        return not self._leaves(test).isdisjoint(self._paths.indices)

    def _for_block(self, test: Node) -> Node:
        """A test, whichever thread of a block has which element, since a transpose swaps them."""
        return self._first_thread.rewrite(test) if self._leaves(test) & self._blocks else test

    def _is_mask(self, test: Node) -> bool:
        """Whether a test can tell where an array ends, by an argument, the block or a count."""
        leaves = self._leaves(test) - self._paths.tests_of_floats - {self._handed}
        return any(leaf.needs & UNKNOWN or leaf in self._sizes for leaf in leaves)

    def _picks_its_source(self, index: int) -> bool:
        """Whether an argument or memory decides which thread's value an instruction takes."""
        values, pointers = self._usage.values, self._usage.pointers
        instruction, slots = values.instructions[index], pointers.wide | pointers.narrow
        names = {"shfl": instruction.reads[1:], "ld": instruction.reads}.get(instruction.op, ())
        inputs = (values.inputs[index][name] for name in names)
        return any(pointers.taint[each] & slots or self._paths.from_memory[each] for each in inputs)

    def _leaves(self, node: Node) -> set[Node]:
        """What a node is computed from, also in earlier iterations."""
        if node not in self._known_leaves:
            found, pending = set[Node](), [node]
            while pending:
                new = parts_of(pending, found)
                self._graph.spend(len(new) // 4)
                pending = [value for part in new for value in self._carried.get(part, ())]
            self._known_leaves[node] = {part for part in found if part.op == LEAF}
        return self._known_leaves[node]
