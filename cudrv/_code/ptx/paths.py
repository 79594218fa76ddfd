"""Follows every path of a kernel at once, for any thread of any launch.

It finds the condition under which each instruction runs, and the expression of each address.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from cudrv._code.ptx.arithmetic import Arithmetic, is_understood
from cudrv._code.ptx.callees import target_of
from cudrv._code.ptx.conditions import Conditions
from cudrv._code.ptx.control_flow import Block, Region, structure_of
from cudrv._code.ptx.expressions import CONSTANT, IF, POINTER, PROVISO, SYMBOL, UNKNOWN, Node
from cudrv._code.ptx.instructions import Body, Instruction, Operand
from cudrv._code.ptx.loops import Loop
from cudrv._code.ptx.opcodes import KNOWN, PURE, Access, is_on_floats, types_of
from cudrv._code.ptx.pointers import Slot
from cudrv._code.ptx.program import AND, LT, MUL
from cudrv._code.ptx.usage import KernelUsage
from cudrv._code.ptx.values import Value

_MAX_DEPTH = 100  # A value that takes a longer chain of arithmetic is left unknown.
_MAX_GRID, _MAX_BLOCK = (2**31 - 1, 65535, 65535), 1024
_MASKING = ("selp", "and", "or", "mul", "mad", "shfl")
_LANE_PARTS = ("tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y")

Registers = dict[str, Node]
_Edge = tuple[Node, Registers]


class Visit:
    """One instruction. Its block is reached under `path`, and it runs under `condition`.

    `inputs` has what is known of the operands that decide whether another operand is used.
    """

    __slots__ = ("condition", "index", "inputs", "path")

    def __init__(self, index: int, path: Node, condition: Node, inputs: Sequence[Node]) -> None:
        self.index, self.path, self.condition, self.inputs = index, path, condition, inputs


Trace = list["Visit | tuple[Loop, Trace]"]


class Reached:
    """An access with its `address` and its `size`, inside `loop`."""

    __slots__ = ("access", "address", "condition", "loop", "size")

    def __init__(
        self, access: Access, address: Node, size: Node, condition: Node, loop: Loop | None
    ) -> None:
        self.access, self.address, self.size = access, address, size
        self.condition, self.loop = condition, loop


class Paths:
    """`reached` has the accesses, and `trace` the instructions that may deal with what is loaded,
    in an order in which they can run.

    The leaves of the expressions are `dimensions`, `inputs`, `indices` (of the block and then the
    thread, each with its highest value), `symbols`, and the variables of the `loops`.
    """

    def __init__(self, graph: Conditions, body: Body, usage: KernelUsage) -> None:
        self._graph, self._body, self._usage = graph, body, usage
        self.dimensions = [graph.leaf(0, 1, most, 64) for most in _MAX_GRID]
        self.dimensions += (graph.leaf(0, 1, _MAX_BLOCK, 1024) for _ in "xyz")
        self.dimensions.append(graph.leaf(0, 0, 2**32 - 1, 4096))
        self.indices = {
            graph.variable(0, size.high - 1, 1): graph.add(size, -1) for size in self.dimensions[:6]
        }
        self.inputs: dict[Slot, Node] = {}
        self.symbols: dict[Node, str] = {}
        self.loops: list[Loop] = []
        self.reached: list[Reached] = []
        self.trace: Trace = []
        self.tests_of_floats: set[Node] = set()

        names = [f"%{name}.{axis}" for name in ("nctaid", "ntid") for axis in "xyz"]
        names += ["%dynamic_smem_size", *(name.replace("%n", "%") for name in names)]
        # Registers that never change are kept apart, so that a branch need not copy them.
        self._fixed = dict(zip(names, [*self.dimensions, *self.indices], strict=True))
        self._registers: Registers = {}
        self._accesses: dict[int, list[Access]] = defaultdict(list)
        for access in usage.accesses:
            if (
                (access.reads or access.writes)
                and access.size
                and access.address.offset is not None
            ):
                self._accesses[access.index].append(access)
        self._wanted = self._needed_instructions()
        self._arithmetic = Arithmetic(graph, self._value, self._condition, body.register_bits)
        self._loop: Loop | None = None
        self._entry = graph.one  # The condition for entering the innermost loop.
        self._follow(structure_of(body), {}, self.trace)

    def _needed_instructions(self) -> set[int]:
        """Those that make an address, a size or a predicate."""
        values = self._usage.values
        roots: list[Value] = []
        for index, (each, inputs) in enumerate(
            zip(values.instructions, values.inputs, strict=True)
        ):
            if not (each.guard or each.op in _MASKING or index in self._accesses):
                continue
            names = [each.guard] if each.guard else []
            if each.op in _MASKING:
                names += _deciding(each)
            for access in self._accesses.get(index, ()):
                names += (n for n in (access.address.base, access.size) if isinstance(n, str))
            roots += (inputs[name] for name in names if name in inputs)
        found = values.behind(roots, lambda e: e.reads if is_understood(e.op, e.modifiers) else ())
        return {index for index, _ in found}

    def _follow(
        self, region: Region, registers: Registers, trace: Trace
    ) -> dict[Block, list[_Edge]]:
        """Go through a region once, and return the edges that leave it or go back to its top."""
        edges: dict[Block, list[_Edge]] = defaultdict(list)
        edges[region.header].append((self._graph.one, registers))
        for part in region.parts:
            header = part.header if isinstance(part, Region) else part
            if header not in edges:
                continue
            path, self._registers = self._joined(edges.pop(header))
            if isinstance(part, Region):
                leaving = self._go_round(part, path, trace)
            else:
                leaving = self._run(part, path, trace)
            for target, condition, held in leaving:
                if condition is not self._graph.zero:
                    edges[target].append((condition, held))
        return edges

    def _joined(self, edges: list[_Edge]) -> _Edge:
        graph = self._graph
        path, registers = edges[0]
        graph.spend(len(registers) // 32)
        registers = dict(registers)
        for condition, others in edges[1:]:
            graph.spend(len(registers) // 8)
            path = graph.either(path, condition)
            is_other = graph.given(condition, path)
            for name in [name for name, held in registers.items() if others.get(name) is not held]:
                if name in others:
                    registers[name] = self._choice(name, is_other, others[name], registers[name])
                else:
                    del registers[name]
        return path, registers

    def _choice(self, name: str, condition: Node, a: Node, b: Node) -> Node:
        if self._is_predicate(name):
            return self._graph.choose(condition, self._as_condition(a), self._as_condition(b))
        return self._graph.select(condition, a, b)

    def _run(self, block: Block, path: Node, trace: Trace) -> list[tuple[Block, Node, Registers]]:
        graph, leaving = self._graph, []
        reached = graph.both(self._entry, path)
        for index in range(block.start, block.stop):
            instruction, guard, condition = self._body.instructions[index], graph.one, reached
            if instruction.guard:
                guard = self._condition("!" * instruction.is_negated + instruction.guard)
                condition = graph.both(reached, guard)
            for access in self._accesses.get(index, ()):
                self._reach(access, condition)
            deciders = self._deciders(instruction) if instruction.op in _MASKING else ()
            if index not in self._wanted or not self._assign(index, instruction, guard):
                trace.append(Visit(index, reached, condition, deciders))
            if instruction.op == "bra" and block.target:
                leaving.append((block.target, graph.both(path, guard), self._registers))
            if instruction.op not in KNOWN and not self._returns(instruction):
                path = graph.both(path, graph.negated(guard))
                reached = graph.both(self._entry, path)
        if block.following:
            leaving.append((block.following, path, self._registers))
        return leaving

    def _returns(self, instruction: Instruction) -> bool:
        return instruction.op == "call" and self._usage.returns(target_of(instruction))

    def _go_round(
        self, region: Region, path: Node, trace: Trace
    ) -> list[tuple[Block, Node, Registers]]:
        graph, registers, outer, entry = self._graph, self._registers, self._loop, self._entry
        self._loop = loop = Loop(graph, outer)
        self._entry = graph.both(entry, path)
        inside = [i for block in region.blocks for i in range(block.start, block.stop)]
        graph.spend(len(inside) // 8)
        instructions = self._body.instructions
        changed = sorted(
            {n for i in self._wanted.intersection(inside) for n in instructions[i].results}
        )
        variables = {}
        for name in changed:
            if name in registers and not self._is_predicate(name):
                variables[name] = registers[name] = loop.carry(registers[name])
            else:
                registers.pop(name, None)
        inner: Trace = []
        edges = self._follow(region, registers, inner)
        self._loop, self._entry = outer, entry
        goes_on, held = self._joined(edges.pop(region.header, []) or [(graph.zero, {})])
        loop.finish(goes_on, {v: held.get(name, graph.unknown) for name, v in variables.items()})
        self.loops.append(loop)
        trace.append((loop, inner))

        leaving, last = [], loop.in_iteration(loop.trips)
        for target, ways in edges.items():
            leaves, held = self._joined(ways)
            is_only_exit = graph.either(leaves, goes_on) is graph.one
            ends = is_only_exit and (loop.is_exit_known() or self._tests_no_data(inside))
            leaves_last = graph.whatever(last.rewrite(leaves), UNKNOWN)
            for name in changed:
                if name in held and not self._is_predicate(name):
                    value = last.rewrite(held[name])
                    held[name] = graph.provided(value, leaves_last) if ends else value
                else:
                    held.pop(name, None)
            leaving.append((target, path if ends else graph.both(path, leaves_last), held))
        return leaving

    def _tests_no_data(self, indices: list[int]) -> bool:
        values = self._usage.values
        guards = ((i, values.instructions[i].guard) for i in indices)
        return not any(self.from_memory[values.inputs[i][guard]] for i, guard in guards if guard)

    @cached_property
    def from_memory(self) -> dict[Value, int]:
        """1 for each value that may depend on memory, or on another thread."""
        values = self._usage.values
        loaded = {
            (index, name): 1
            for index, each in enumerate(values.instructions)
            for name in each.results
            if each.op not in PURE and (index, name) not in self._usage.pointers.loads
        }
        return values.spread(loaded, lambda index, instruction, name, bits: bits)

    def _reach(self, access: Access, condition: Node) -> None:
        graph, base, size = self._graph, access.address.base, access.size
        if base and condition is not graph.zero:
            address = graph.add(self._value(base), access.address.offset or 0)
            count = graph.constant(size) if isinstance(size, int) else self._size(size or "")
            if count.op != CONSTANT:
                condition = graph.both(condition, graph.test(LT, graph.zero, count))
            self.reached.append(Reached(access, address, count, condition, self._loop))

    def _size(self, name: str) -> Node:
        is_count = self._body.register_bits(name) == 32  # It may be the predicate `ignore-src`.
        return self._graph.extend(self._value(name), 32, False) if is_count else self._graph.unknown

    def _assign(self, index: int, instruction: Instruction, guard: Node) -> bool:
        """Set its results, and return whether they are fixed, and owe nothing to memory."""
        graph, names, is_settled = self._graph, instruction.results, True
        found: Sequence[Node] = ()
        if is_understood(instruction.op, instruction.modifiers):
            found = self._arithmetic.results(instruction)
        elif (index, names[0]) in self._usage.pointers.loads:
            found = [self._input(index, name) for name in names]
        for position, name in enumerate(names):
            value = found[position] if position < len(found) else graph.unknown
            if self._is_predicate(name):
                value = self._as_condition(value)
                if is_on_floats(instruction.modifiers):
                    self.tests_of_floats.add(value.a)
            elif value.depth > _MAX_DEPTH or value.needs & UNKNOWN:
                value = graph.unknown
            if guard is not graph.one:
                value = self._choice(name, guard, value, self._registers.get(name, graph.unknown))
            is_fixed = self._loop is None and self._usage.values.assignments[name] == 1
            (self._fixed if is_fixed else self._registers)[name] = value
            is_settled = is_settled and is_fixed and not value.needs & (UNKNOWN | PROVISO)
        return is_settled

    def _input(self, index: int, name: str) -> Node:
        slot = self._usage.pointers.loads[index, name]
        if slot[2] > 8:
            return self._graph.unknown
        if slot not in self.inputs:
            half, pointers = 1 << 8 * slot[2] - 1, self._usage.pointers
            needs = POINTER if pointers.bits[slot] & pointers.likely else 0
            sample = min(slot[0] + 1 << 40 if needs else 1 << 24, half - 1)
            self.inputs[slot] = self._graph.leaf(needs, -half, half - 1, sample)
        kind = types_of(self._body.instructions[index].modifiers)[-1]
        return self._arithmetic.in_register(name, self.inputs[slot], kind)

    def _value(self, name: str) -> Node:
        graph = self._graph
        if value := self._registers.get(name) or self._fixed.get(name):
            return value
        if name in self._usage.declared:
            self._fixed[name] = symbol = graph.leaf(SYMBOL)
            self.symbols[symbol] = name
            return symbol
        if name == "%laneid":
            x, y, z, width, height = (self._fixed[f"%{each}"] for each in _LANE_PARTS)
            row = graph.add(y, graph.make(MUL, z, height))
            return graph.make(AND, graph.add(x, graph.make(MUL, row, width)), graph.constant(31))
        return graph.unknown

    def _condition(self, operand: Operand) -> Node:
        graph = self._graph
        if isinstance(operand, int):
            return graph.one if operand else graph.zero
        if not isinstance(operand, str):
            return graph.anything()
        condition = self._as_condition(self._value(operand.lstrip("!")))
        return graph.negated(condition) if operand[0] == "!" else condition

    def _as_condition(self, value: Node) -> Node:
        is_condition = value.op == IF or value in (self._graph.zero, self._graph.one)
        return value if is_condition else self._graph.anything()

    def _is_predicate(self, name: str) -> bool:
        return self._body.register_bits(name) == 1

    def _deciders(self, instruction: Instruction) -> Sequence[Node]:
        if len(instruction.operands) < 3:
            return ()
        if instruction.op == "selp":
            return [self._condition(instruction.operands[-1])]
        if instruction.op == "shfl":
            constant, lanes = self._graph.constant, instruction.operands[2:4]
            return [constant(x) if isinstance(x, int) else self._value(str(x)) for x in lanes]
        if "pred" in instruction.modifiers:
            return [self._condition(each) for each in instruction.operands[1:3]]
        return [self._value(name) for name in _deciding(instruction)]


def _deciding(instruction: Instruction) -> Sequence[str]:
    """The inputs that can make another one irrelevant: a predicate, a lane, or a factor of 0."""
    if instruction.op == "shfl":
        return [each for each in instruction.operands[2:4] if isinstance(each, str)]
    if instruction.op == "selp":
        return instruction.reads[-1:]
    is_masking = instruction.op != "or" or "pred" in instruction.modifiers
    is_integer = is_understood(instruction.op, instruction.modifiers)
    pair = instruction.reads[:2]
    is_pair = "pred" in instruction.modifiers or instruction.operands[1:3] == pair
    return pair if is_masking and is_integer and is_pair else ()
