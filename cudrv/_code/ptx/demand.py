"""Under which condition each loaded value is used, since one that is discarded does no harm.

A value is used if it reaches global memory, the address of a store, or a branch that decides on one
of those. `handovers.py` guesses it for the values that go to another thread on the way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cudrv._code.ptx.conditions import Conditions
from cudrv._code.ptx.expressions import UNKNOWN, Node
from cudrv._code.ptx.instructions import Address, Instruction
from cudrv._code.ptx.opcodes import BITS, HARMLESS, PURE, Access, types_of
from cudrv._code.ptx.paths import Paths, Reached, Trace, Visit
from cudrv._code.ptx.program import EQ
from cudrv._code.ptx.usage import KernelUsage
from cudrv._code.ptx.values import Value

if TYPE_CHECKING:
    from cudrv._code.ptx.handovers import Handovers

_JUMPS = ("bra", "ret", "exit")
_EFFECTS = ("atom", "red", "call", "trap", "brx", "sust", "sured")


class Demand:
    """Goes backwards, keeping for each register the condition under which its value is needed.

    `flows` has an instruction's inputs, each with the condition for its result to depend on it.
    """

    def __init__(self, graph: Conditions, paths: Paths, usage: KernelUsage) -> None:
        self._graph, self._paths, self._usage = graph, paths, usage
        self._instructions = usage.values.instructions
        self._spaces = {each.index: self.space_of(each) for each in reversed(usage.accesses)}
        self.flows: dict[int, list[tuple[str, Node]]] = {}
        self._of_loads: dict[Value, Node] = {}
        self._handed = graph.anything()  # That a value which goes to another thread is used there.
        self._received: dict[int, Node] = {}
        self._decided: dict[Node, dict[Node, None]] = defaultdict(dict)
        """For each test of data, the conditions of later work that depend on it."""
        self._go_back(paths.trace, {}, is_final=True)

    def of(self, read: Reached, register: str | None) -> tuple[Node, bool]:
        """Where the value is used that a read puts in a register, or copies to shared memory.

        The flag says that this is a guess, because the value goes to another thread.
        """
        graph = self._graph
        if register is None:
            used = graph.both(read.condition, self._handed)
        else:
            used = self._of_loads.get((read.access.index, register), graph.zero)
        is_handed = used.needs & UNKNOWN and self._handed.a in graph.tests_of(used)
        if is_handed and self._handovers.arrives(read, used):
            return graph.outcomes(used, self._handed.a)[0], True
        return used, False

    @cached_property
    def _handovers(self) -> Handovers:
        from cudrv._code.ptx.handovers import Handovers  # Simple kernels have none.

        return Handovers(self._graph, self._paths, self._usage, self._received, self._handed)

    def space_of(self, access: Access) -> str:
        """Its state space, also where a generic address was traced."""
        if isinstance(access.origin, str) and access.origin in self._usage.declared:
            return self._usage.declared[access.origin].space
        return access.space or ("global" if isinstance(access.origin, tuple) else "")

    def _go_back(self, trace: Trace, needed: dict[str, Node], is_final: bool) -> None:
        graph = self._graph
        for part in reversed(trace):
            if isinstance(part, Visit):
                self._visit(part, needed)
                continue
            loop, inner = part
            self._note_decided(loop.goes_on)
            if is_final:  # A first pass finds what the next iteration needs of this one.
                graph.spend(len(needed) + len(inner) // 4)
                at_top = dict(needed)
                self._go_back(inner, at_top, is_final=False)
                for name in sorted(self._assigned_in(inner)):
                    again = graph.whatever(at_top.get(name, graph.zero), loop.needs)
                    needed[name] = graph.choose(loop.goes_on, again, needed.get(name, graph.zero))
            self._go_back(inner, needed, is_final)

    def _assigned_in(self, trace: Trace) -> set[str]:
        names: set[str] = set()
        for part in trace:
            names.update(
                self._instructions[part.index].results
                if isinstance(part, Visit)
                else self._assigned_in(part[1])
            )
        return names

    def _visit(self, visit: Visit, needed: dict[str, Node]) -> None:
        graph, instruction = self._graph, self._instructions[visit.index]
        op, demand = instruction.op, graph.zero
        for name in instruction.results:
            later = needed.pop(name, graph.zero)
            used = graph.both(later, visit.condition)
            demand = graph.either(demand, used)
            if self._usage.values.assignments[name] > 1:
                needed[name] = graph.choose(visit.condition, graph.zero, later)
            if op in ("ld", "ldu"):
                self._of_loads[visit.index, name] = used
        if op in _JUMPS:
            if instruction.guard:
                self._need(needed, [instruction.guard], self._where_decisive(visit))
            return
        if op not in PURE:
            demand = self._with_effects(visit, demand, needed)
        if demand is not graph.zero:
            self._note_decided(demand)
            self.flows[visit.index] = self._uses(instruction, visit.inputs)
            for name, when in self.flows[visit.index]:
                self._need(needed, [name], graph.both(demand, when))

    def _need(self, needed: dict[str, Node], names: Iterable[str], condition: Node) -> None:
        for name in names:
            needed[name] = self._graph.either(needed.get(name, self._graph.zero), condition)

    def _with_effects(self, visit: Visit, of_results: Node, needed: dict[str, Node]) -> Node:
        """Where an instruction that does more than arithmetic needs its inputs."""
        graph, instruction = self._graph, self._instructions[visit.index]
        op, space = instruction.op, self._spaces.get(visit.index)
        is_load, is_store = op in ("ld", "ldu"), op == "st"
        if op in HARMLESS or (is_store and space not in ("global", "shared")):
            return graph.zero
        is_exchange = space in ("shared", "") or not (space or is_load or op in _EFFECTS)
        if is_exchange and of_results is not graph.zero:
            self._received[visit.index] = of_results
        if is_load:
            return of_results
        addresses = (each for each in instruction.operands if isinstance(each, Address))
        self._need(needed, (name for each in addresses for name in each.names), visit.condition)
        demand = graph.both(visit.condition, self._handed) if is_exchange else visit.condition
        if instruction.guard:
            self._note_decided(demand)
            self._need(needed, [instruction.guard], self._where_decisive(visit))
        return demand

    def _note_decided(self, condition: Node) -> None:
        if condition.needs & UNKNOWN:
            for test in self._graph.tests_of(condition):
                self._decided[test][condition] = None

    def _where_decisive(self, visit: Visit) -> Node:
        """Where a guard's tests of data make a difference, which `x[i] > 0 && i < n` limits."""
        graph, found = self._graph, self._graph.zero
        if not visit.condition.needs & UNKNOWN:
            return visit.path
        tested, before = graph.tests_of(visit.condition), graph.tests_of(visit.path)
        tests = [test for test in tested if test.needs & UNKNOWN and test not in before]
        for test, condition in ((t, each) for t in tests for each in self._decided[t]):
            yes, no = graph.outcomes(condition, test)
            same = graph.outcomes(graph.choose(yes, no, graph.negated(no)), self._handed.a)
            always = graph.choose(self._handed, *(graph.whatever(each, UNKNOWN) for each in same))
            found = graph.either(found, graph.negated(always))
            if graph.both(found, visit.path) is visit.path:
                break
        return graph.both(found, visit.path) if tests else visit.path

    def _uses(self, instruction: Instruction, inputs: Sequence[Node]) -> list[tuple[str, Node]]:
        """Each input, and the condition under which the result depends on it."""
        graph, operands = self._graph, instruction.operands[1:]
        if instruction.op in ("shf", "prmt", "slct") and operands[-1] in instruction.reads:
            return [(instruction.reads[-1], graph.one)]  # It may select nothing from an input.
        if not inputs or instruction.op == "shfl":
            return [(name, graph.one) for name in instruction.reads]
        if instruction.op == "selp":
            whens = [inputs[0], graph.negated(inputs[0])]
        elif "pred" in instruction.modifiers:
            whens = [
                each if instruction.op == "and" else graph.negated(each) for each in inputs[::-1]
            ]
        elif any(each.needs & UNKNOWN for each in inputs):
            bits = min(BITS[types_of(instruction.modifiers)[-1]], 64)
            whens = [
                graph.one
                if mask.needs & UNKNOWN
                else graph.negated(graph.test(EQ, graph.extend(mask, bits, True), graph.zero))
                for mask in inputs[::-1]
            ]
        else:
            whens = [graph.one] * 2
        pairs = zip(operands, [*whens, graph.one], strict=False)
        return [(name.lstrip("!"), when) for name, when in pairs if isinstance(name, str)]
