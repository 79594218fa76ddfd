"""What a launch is certain to touch, as one program for all the launches of a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce

from cudrv._code.ptx import giving_up
from cudrv._code.ptx.claims import Claims, Origin
from cudrv._code.ptx.conditions import Conditions
from cudrv._code.ptx.expressions import CONSTANT, IF, LEAF, Node, parts_of
from cudrv._code.ptx.instructions import Body, Instruction
from cudrv._code.ptx.paths import Paths
from cudrv._code.ptx.program import (
    AND,
    HIGHEST,
    LOWEST,
    MAX,
    MAX_STEPS,
    MIN,
    OR,
    SELECT,
    SUB,
    XOR,
    Program,
    wrapped,
)
from cudrv._code.ptx.usage import KernelUsage
from cudrv._code.ptx.values import TooComplex
from cudrv._code.ptx.witnesses import Witness, Witnesses

_WORK, _WORK_PER_INSTRUCTION = 20_000, 15
_STEPS_PER_WITNESS = 14  # The most that one adds to the outputs.
_NO_STOP = -(2**62)  # Below any real offset in shared memory, with room to subtract a size.


class Touch:
    """An access that `thread` of `block` is certain to make, by this `instruction`.

    `origin` is a parameter's index and the pointer's offset in it, or a variable in shared memory.
    The bytes are from `start` up to `stop`. Bounds apply to `used_start` and `used_stop`, which
    differ only for a word of which just a part may be used: that must be wholly outside.
    The `address` is the offset that must be a multiple of `alignment`, once the pointer is added.
    `shared_mem_bytes` is the dynamic shared memory without which it is past the block's.
    It `follows_grid` if its block's index takes it there, and no guard tests that index.
    `is_used()` says whether what it reads is certain to be used, and may take a while.
    """

    origin: Origin
    is_write: bool
    is_static: bool
    follows_grid: bool
    start: int
    stop: int
    used_start: int
    used_stop: int
    address: int
    alignment: int
    shared_mem_bytes: int
    block: tuple[int, ...]
    thread: tuple[int, ...]
    instruction: Instruction
    is_used: Callable[[], bool]
    _offset: Node
    _params: dict[Node, int]

    @property
    def causes(self) -> tuple[int, ...]:
        """The indices of the parameters that its place depends on."""
        parts = parts_of([self._offset], set())
        return tuple(sorted({self._params[node] for node in parts if node in self._params}))


class Footprints:
    """The `program` gives the dynamic shared memory that is needed, and then for each of `pointers`
    the start and the stop of its writes, those of its reads, and the low bits that its value must
    have clear and set.
    """

    def __init__(self, body: Body, usage: KernelUsage) -> None:
        self._instructions, self._usage = body.instructions, usage
        self._graph = graph = Conditions(_WORK + _WORK_PER_INSTRUCTION * len(body.instructions))
        paths = Paths(graph, body, usage)
        claims = Claims(graph, paths, usage)
        self._witnesses = self._find_witnesses(claims)
        has_guesses = any(each.claim.is_guess for each in self._witnesses)
        self._is_used = lru_cache(64)(partial(_is_used, claims)) if has_guesses else None
        graph.work = HIGHEST  # What remains is linear in the witnesses.
        by_origin: dict[Origin, list[Witness]] = defaultdict(list)
        for witness in self._witnesses:
            by_origin[witness.claim.origin].append(witness)
        self.pointers = tuple(sorted(each for each in by_origin if isinstance(each, tuple)))
        self._static_excess, needed = self._shared_memory(by_origin)
        outputs, summaries = [needed], dict[object, list[Node]]()
        for witnesses in map(by_origin.__getitem__, self.pointers):
            key = tuple(map(_effect, witnesses))  # Inputs are often read alike.
            outputs += summaries.get(key) or summaries.setdefault(key, self._summary(witnesses))
        self._block_indices = list(paths.indices)[:3]
        self._params = {node: slot[0] for slot, node in paths.inputs.items()}
        self.program = self._flattened(paths, outputs)

    def touches(self, values: Sequence[int]) -> list[Touch]:
        """The accesses behind the outputs, for the values that `Program.run` takes."""
        return self.touches_in(self.program.registers(values))

    def touches_in(self, registers: Sequence[int | None]) -> list[Touch]:
        """The same from the program's registers, without those that depend on an unknown one."""
        found = []
        known_leaves = tuple((n, registers[at]) for n, at in self._numbers.items() if n.op == LEAF)
        for witness in self._witnesses:
            claim, numbers = witness.claim, self._numbers
            nodes = (witness.is_real, witness.offset, witness.size, *witness.indices)
            known = [value for node in nodes if (value := registers[numbers[node]]) is not None]
            if len(known) < len(nodes) or not known[0]:
                continue
            touch = Touch()
            touch.origin, touch.is_write = claim.origin, claim.access.writes
            touch.address, touch.alignment = known[1], claim.access.alignment
            touch.start = wrapped(known[1] + claim.skipped)
            touch.stop = wrapped(touch.start + known[2])
            touch.used_start = wrapped(touch.start + claim.slack)
            touch.used_stop = wrapped(touch.stop - claim.slack)
            touch.block, touch.thread = tuple(known[3:6]), tuple(known[6:])
            untested = claim.offset.needs & ~claim.condition.needs
            axes = zip(self._block_indices, touch.block, strict=True)
            touch.follows_grid = any(at and axis.needs & untested for axis, at in axes)
            touch.instruction = self._instructions[claim.access.index]
            touch.is_used = lambda: True
            if self._is_used and claim.is_guess:
                touch.is_used = partial(self._is_used, witness, known_leaves)
            touch._offset, touch._params = witness.offset, self._params
            touch.is_static, touch.shared_mem_bytes = False, 0
            if isinstance(claim.origin, str):
                size, excess = self._usage.declared[claim.origin].size, self._static_excess
                touch.is_static = size != 0
                beyond = touch.used_stop - (size or 0)
                touch.shared_mem_bytes = max(
                    0, min(beyond, registers[numbers[excess]] or 0) if touch.is_static else beyond
                )
            found.append(touch)
        return found

    def _find_witnesses(self, claims: Claims) -> list[Witness]:
        """As many as fit in a program. Each one is right by itself, so it is safe to stop early."""
        found: dict[object, Witness] = {}
        witnesses, nodes = Witnesses(self._graph, claims.paths.indices), set[Node]()
        with suppress(TooComplex):
            for claim in claims:
                for each in witnesses.of(claim):
                    parts_of([each.is_real, each.offset, each.size, *each.indices], nodes)
                    if len(nodes) + _STEPS_PER_WITNESS * (len(found) + 1) > MAX_STEPS:
                        raise TooComplex
                    found.setdefault((claim.origin, claim.is_guess, _effect(each)), each)
        return list(found.values())

    def _summary(self, witnesses: list[Witness]) -> list[Node]:
        graph = self._graph
        outputs: list[Node] = []
        nothing = graph.constant(HIGHEST), graph.constant(LOWEST)
        for is_write in (True, False):
            some = [each for each in witnesses if each.claim.access.writes == is_write]
            outputs += (self._start(some), self._stop(some, LOWEST)) if some else nothing
        clear, set_ = [], []
        for each in witnesses:
            mask, bits = graph.constant(each.claim.access.alignment - 1), graph.zero
            if mask.low >> each.offset.zeros:
                bits = graph.make(AND, graph.make(SUB, graph.zero, each.offset), mask)
            clear.append((each.is_real, graph.make(XOR, bits, mask)))
            set_.append((each.is_real, bits))
        return [*outputs, self._gathered(OR, clear, 0), self._gathered(OR, set_, 0)]

    def _start(self, witnesses: list[Witness]) -> Node:
        add = self._graph.add
        starts = [(w.is_real, add(w.offset, w.claim.skipped + w.claim.slack)) for w in witnesses]
        return self._gathered(MIN, starts, HIGHEST)

    def _stop(self, witnesses: list[Witness], nothing: int) -> Node:
        add = self._graph.add
        stops = [
            (w.is_real, add(add(w.offset, w.size), w.claim.skipped - w.claim.slack))
            for w in witnesses
        ]
        return self._gathered(MAX, stops, nothing)

    def _gathered(self, op: int, values: list[tuple[Node, Node]], nothing: int) -> Node:
        """Combine the values whose conditions hold, testing each condition once."""
        graph, neutral = self._graph, self._graph.constant(nothing)
        groups: dict[Node, Node] = {}
        for condition, value in dict.fromkeys(values):
            groups[condition] = (
                graph.make(op, groups[condition], value) if condition in groups else value
            )
        chosen = [graph.select(condition, value, neutral) for condition, value in groups.items()]
        return reduce(partial(graph.make, op), chosen) if chosen else neutral

    def _shared_memory(self, by_origin: dict[Origin, list[Witness]]) -> tuple[Node, Node]:
        """How far past the static arrays something reaches, and the dynamic bytes that are needed.

        The assembler orders the arrays, so an overrun may land in a neighbour. It is past them all
        only if it is longer than their total, or if every one of them is overrun.
        """
        graph, usage = self._graph, self._usage
        variables = {
            n: v
            for n, v in (usage.declared | usage.callees.variables).items()
            if v.space == "shared"
        }
        stops = {name: self._stop(by_origin.get(name, []), _NO_STOP) for name in variables}
        static = {name: each.size for name, each in variables.items() if each.size}
        excess = graph.zero
        if (
            static
            and usage.callees.is_complete
            and all(v.size is not None for v in variables.values())
        ):
            alignment = max(variables[name].alignment for name in static)
            sizes = {n: size + -size % alignment * (len(static) > 1) for n, size in static.items()}
            least = graph.constant(HIGHEST)
            for name, size in sizes.items():
                excess = graph.make(MAX, excess, graph.add(stops[name], -sum(sizes.values())))
                least = graph.make(MIN, least, graph.add(stops[name], -size))
            excess = graph.make(MAX, excess, least)
        needed = excess
        for name, variable in variables.items():
            if variable.size == 0:
                needed = graph.make(MAX, needed, stops[name])
        return excess, needed

    def _flattened(self, paths: Paths, outputs: list[Node]) -> Program:
        graph, roots = self._graph, [*outputs, self._static_excess]
        for each in self._witnesses:
            roots += (each.is_real, each.offset, each.size, *each.indices)
        used: set[Node] = set()
        nodes = sorted(parts_of(roots, used), key=lambda node: node.number)
        inputs = {slot: node for slot, node in sorted(paths.inputs.items()) if node in used}
        constants = [node for node in nodes if node.op == CONSTANT]
        first = [*paths.dimensions, *inputs.values(), *constants]
        self._numbers = numbers = {node: number for number, node in enumerate(first)}
        steps: list[tuple[int, int, int, int]] = []
        for node in nodes:
            if node.op == IF and node.b is graph.one and node.c is graph.zero:
                numbers[node] = numbers[node.a]
            elif node not in numbers:
                numbers[node] = len(first) + len(steps)
                op = SELECT if node.op == IF else node.op
                steps.append((op, numbers[node.a], numbers[node.b], numbers[node.c]))
        values = tuple(node.low for node in constants)
        return Program(
            tuple(inputs), values, tuple(steps), tuple(numbers[each] for each in outputs)
        )


def _is_used(claims: Claims, witness: Witness, known: Sequence[tuple[Node, int | None]]) -> bool:
    from cudrv._code.ptx.relays import is_used  # A launch that fits needs no proof.

    try:
        return is_used(claims, witness, dict(known))
    except giving_up.ERRORS:
        return False


def _effect(witness: Witness) -> object:
    """All that a witness adds to the outputs of its pointer."""
    claim, access = witness.claim, witness.claim.access
    nodes = witness.is_real, witness.offset, witness.size
    return nodes, access.writes, access.alignment, claim.skipped, claim.slack
