"""Turns each access into claims: under this condition, these bytes from that pointer are used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from cudrv._code.ptx.conditions import Conditions, Rewriter
from cudrv._code.ptx.demand import Demand
from cudrv._code.ptx.element_types import copied_inputs
from cudrv._code.ptx.expressions import CONSTANT, POINTER, PROVISO, SYMBOL, UNKNOWN, Node
from cudrv._code.ptx.instructions import Instruction
from cudrv._code.ptx.loops import Loop
from cudrv._code.ptx.opcodes import BITS, FLOATS, Access, lanes_of, types_of
from cudrv._code.ptx.paths import Paths, Reached
from cudrv._code.ptx.program import ADD, AND, EQ, SELECT, SEXT, SUB, ZEXT
from cudrv._code.ptx.usage import KernelUsage
from cudrv._code.ptx.values import Value

_MAX_BASES = 4  # How many pointers one access may choose between.
_BASES = POINTER | SYMBOL
Origin = tuple[int, int] | str
# A read or a write, with a `Claim`'s condition, is_guess, skipped, size and slack.
_Use = tuple[Reached, Node, bool, int, Node, int]


class Counter:
    """The iteration of a loop, from 0 to `most`. After the first, `went_on` holds of it."""

    __slots__ = ("most", "variable", "went_on")

    def __init__(self, variable: Node, most: Node, went_on: Node) -> None:
        self.variable, self.most, self.went_on = variable, most, went_on


class Claim:
    """Where `condition` and `is_defined` hold, an access at `offset` from `origin` is made.

    The `size` bytes from `skipped` bytes into it are used. If they are a word that is taken apart,
    `slack` of them may be unused. The expressions are over the thread's indices and the `counters`.
    If it `is_guess`, the access is certain, but the use of what it reads has yet to be proved.
    """

    __slots__ = (
        *("access", "origin", "offset", "size", "skipped", "slack"),
        *("condition", "is_defined", "counters", "read", "is_guess"),
    )
    read: Reached
    is_guess: bool
    access: Access
    origin: Origin
    offset: Node
    size: Node
    skipped: int
    slack: int
    condition: Node
    is_defined: Node
    counters: tuple[Counter, ...]


class Claims:
    """Iterating gives the claims of a kernel."""

    def __init__(self, graph: Conditions, paths: Paths, usage: KernelUsage) -> None:
        self._graph, self.paths, self.usage = graph, paths, usage
        self._origins: dict[Node, Origin] = {node: slot[:2] for slot, node in paths.inputs.items()}
        self._origins.update(paths.symbols)
        self._loop_of = {variable: loop for loop in paths.loops for variable in loop.first}
        self._in_loops = sum(loop.needs for loop in paths.loops)
        self._rewriters: dict[Loop | None, Rewriter] = {}
        self._counters: dict[Loop, tuple[Counter, Node]] = {}
        self._plain = Rewriter(graph, PROVISO, lambda leaf: leaf).rewrite

    @cached_property
    def demand(self) -> Demand:
        """Where each loaded value is used."""
        return Demand(self._graph, self.paths, self.usage)

    @cached_property
    def taken_apart(self) -> set[Value]:
        """The values of which only some bytes may be used."""
        values = self.usage.values
        split = [
            inputs[name]
            for each, inputs in zip(values.instructions, values.inputs, strict=True)
            if _takes_apart(each)
            for name in each.reads
        ]
        return values.behind(split, _inputs_by_lane)

    def __iter__(self) -> Iterator[Claim]:
        # Of the accesses that differ only by a constant, as in an unrolled loop, two will do.
        groups: dict[object, dict[int, _Use]] = defaultdict(dict)
        for use in self._uses():
            reached, access, address = use[0], use[0].access, use[0].address
            has_constant = address.op == ADD and address.b.op == CONSTANT
            base, constant = (address.a, address.b.low) if has_constant else (address, 0)
            groups[base, reached.loop, access.writes, access.alignment, *use[1:]][constant] = use
        by_array: dict[object, list[_Use]] = defaultdict(list)
        for group in groups.values():
            for use in (group[at] for at in sorted({min(group), max(group)})):
                by_array[use[0].access.origin, use[0].access.writes].append(use)
        # A program has room for only so many, so the arrays take turns, from both of their ends.
        turns = [
            (min(2 * at + 1, 2 * (len(uses) - 1 - at)), use)
            for uses in by_array.values()
            for at, use in enumerate(uses)
        ]
        for _, use in sorted(turns, key=lambda turn: turn[0]):
            yield from self._claims(*use)

    def _uses(self) -> Iterator[_Use]:
        """Each access, or each lane of a load if they are used under different conditions."""
        graph, values, demand = self._graph, self.usage.values, self.demand
        split = {index for index, _ in self.taken_apart}
        is_split_later = any(
            each.index in split and demand.space_of(each) == "shared"
            for each in self.usage.accesses
        )
        in_any_arm: dict[object, Node] = defaultdict(lambda: graph.zero)
        for reached in self.paths.reached:
            access, instruction = reached.access, values.instructions[reached.access.index]
            if (reached.address.needs | reached.size.needs) & UNKNOWN:
                continue
            if access.writes:
                # Kernels update a byte or a half with an atomic on the word around it.
                slack, condition = 3 if access.reads and access.size == 4 else 0, reached.condition
                if condition.needs & UNKNOWN:  # Each arm of a branch on data may make this write.
                    key = reached.address, reached.size, reached.loop, access.alignment, slack
                    condition = in_any_arm[key] = graph.either(in_any_arm[key], condition)
                yield reached, condition, False, 0, reached.size, slack
                continue
            if instruction.op == "cp":
                yield reached, *demand.of(reached, None), 0, reached.size, 0
                continue
            count, width = lanes_of(instruction.modifiers)
            used = [demand.of(reached, name) for name in instruction.results]
            is_split = access.index in split or (is_split_later and any(each[1] for each in used))
            slack = width - 1 if is_split else 0
            if len(used) == count and len(set(used)) == 1:
                yield reached, *used[0], 0, reached.size, slack
            elif len(used) == count:
                size = graph.constant(width)
                for lane, each in enumerate(used):
                    yield reached, *each, lane * width, size, slack

    def _claims(
        self,
        reached: Reached,
        condition: Node,
        is_guess: bool,
        skipped: int,
        size: Node,
        slack: int,
    ) -> Iterator[Claim]:
        graph = self._graph
        for loop in dict.fromkeys((reached.loop, None)):  # If not every iteration, then the first.
            rewrite = self._rewriter(loop).rewrite
            address, count = rewrite(reached.address), rewrite(size)
            certain = graph.whatever(rewrite(condition), UNKNOWN)
            if certain is not graph.zero and not (address.needs | count.needs) & UNKNOWN:
                break
        else:
            return
        counters, is_defined = self._counters_of(loop, address.needs | certain.needs | count.needs)
        for each in (address, certain, count):
            is_defined = graph.make(AND, is_defined, graph.is_defined(each))
        for base, offset, when in self._split(self._plain(address))[:_MAX_BASES]:
            claim = Claim()
            claim.access, claim.origin = reached.access, self._origins[base]
            claim.read, claim.is_guess = reached, is_guess
            if not self._is_checked(claim):
                continue
            claim.offset = graph.extend(offset, 32, True) if base.needs & SYMBOL else offset
            claim.size, claim.skipped, claim.slack = self._plain(count), skipped, slack
            claim.condition = graph.both(self._plain(certain), when)
            claim.is_defined, claim.counters = self._plain(is_defined), counters
            if not (claim.is_defined.needs | claim.condition.needs) & (UNKNOWN | SYMBOL):
                yield claim

    def _is_checked(self, claim: Claim) -> bool:
        if isinstance(claim.origin, tuple):
            return claim.access.space in ("global", "")
        is_shared = self.usage.declared[claim.origin].space == "shared"
        return is_shared and claim.access.space in ("shared", "")

    def _rewriter(self, innermost: Loop | None) -> Rewriter:
        """What puts this loop and those around it in any iteration, and others in their first."""
        if innermost not in self._rewriters:
            around = with_outer(innermost)

            def replace(variable: Node) -> Node:
                loop = self._loop_of[variable]
                varies = loop in around and loop.trips is not self._graph.zero
                value = loop.at(variable, loop.counter if varies else self._graph.zero)
                return self._rewriters[innermost].rewrite(value)

            self._rewriters[innermost] = Rewriter(self._graph, self._in_loops, replace)
        return self._rewriters[innermost]

    def _counters_of(self, innermost: Loop | None, needs: int) -> tuple[tuple[Counter, ...], Node]:
        """The counters that matter, outermost first, and where their limits are defined."""
        graph, found, is_defined = self._graph, [], self._graph.one
        for loop in with_outer(innermost):
            if not loop.counter.needs & needs:
                continue
            if loop not in self._counters:
                rewrite = self._rewriter(loop).rewrite
                most = rewrite(loop.trips)
                most = graph.zero if most.needs & (UNKNOWN | SYMBOL) else most
                before = loop.in_iteration(graph.add(loop.counter, -1)).rewrite(loop.goes_on)
                went_on = graph.whatever(rewrite(before), UNKNOWN)
                counter = Counter(loop.counter, self._plain(most), self._plain(went_on))
                self._counters[loop] = counter, graph.is_defined(most)
            counter, has_limit = self._counters[loop]
            found.append(counter)
            needs |= counter.most.needs | counter.went_on.needs | has_limit.needs
            is_defined = graph.make(AND, is_defined, has_limit)
        return tuple(reversed(found)), is_defined

    def _split(self, address: Node) -> list[tuple[Node, Node, Node]]:
        """Each pointer that an address may start from, with the offset and the condition.

        An offset may not use a pointer, because `a + (b - a)` is not an access to `a`.
        """
        graph, op = self._graph, address.op
        graph.spend()
        if not address.needs & _BASES:
            return []
        if address in self._origins:
            return [(address, graph.zero, graph.one)]
        if op == SELECT:
            holds = graph.negated(graph.test(EQ, address.a, graph.zero))
            arms = ((address.b, holds), (address.c, graph.negated(holds)))
            found: dict[Node, tuple[Node, Node, Node]] = {}
            for arm, is_taken in arms:
                for base, offset, when in self._split(arm):
                    when = graph.both(when, is_taken)
                    if base in found:
                        offset = graph.select(holds, found[base][1], offset)
                        when = graph.either(found[base][2], when)
                    found[base] = base, offset, when
            return list(found.values())
        if op in (SEXT, ZEXT) and address.b.low == 32 and not address.needs & POINTER:
            return self._split(address.a)  # Addresses in shared memory have 32 bits.
        if op not in (ADD, SUB):
            return []
        pointer, added = address.a, address.b
        if op == ADD and added.needs & _BASES:
            pointer, added = added, pointer
        if added.needs & _BASES:
            return []
        return [
            (b, graph.make(op, offset, added), when) for b, offset, when in self._split(pointer)
        ]


def with_outer(loop: Loop | None) -> list[Loop]:
    """A loop and those around it."""
    return [loop, *with_outer(loop.outer)] if loop else []


def _takes_apart(instruction: Instruction) -> bool:
    """Whether an instruction may use only some bytes of its input."""
    types = types_of(instruction.modifiers)
    if instruction.op == "cvt":
        return len(types) == 2 and types[1] not in FLOATS and BITS[types[0]] <= BITS[types[1]]
    if instruction.op == "st":  # It may store the low part of a register.
        return lanes_of(instruction.modifiers)[1] < 4
    if instruction.op == "mov":
        return isinstance(instruction.operands[0], tuple) if instruction.operands else False
    return instruction.op in ("and", "shr", "shl", "shf", "prmt", "bfe", "bfi", "lop3", "dp4a")


def _inputs_by_lane(instruction: Instruction) -> Sequence[str]:
    """The inputs whose parts stay apart in the result, as in a copy or in arithmetic on a half2."""
    is_packed = any(each.endswith("x2") for each in instruction.modifiers[-1:])
    return instruction.reads if is_packed else copied_inputs(instruction)
