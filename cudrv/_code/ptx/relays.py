"""Proves that one loaded value is used, by following it through its block to global memory.

The threads run in step, from the load on. A register or a place in shared memory is marked only
while it is certain to depend on the value, so whatever is not understood loses the mark.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from cudrv._code.ptx.claims import Claims, with_outer
from cudrv._code.ptx.expressions import LEAF, UNKNOWN, Node, parts_of
from cudrv._code.ptx.instructions import Instruction
from cudrv._code.ptx.lockstep import Block, Threads
from cudrv._code.ptx.opcodes import HARMLESS, PURE, lanes_of
from cudrv._code.ptx.paths import Reached, Trace, Visit
from cudrv._code.ptx.values import TooComplex
from cudrv._code.ptx.witnesses import Witness

_Place = tuple[int, int]  # An address in shared memory, and a size.
_ADDRESSES, _MAX_THREADS = 2**32, 1024


class _Used(Exception):
    pass


class _Relay:
    """Follows one `byte` of a read by `thread`. `iterations` has the loops' counters, or 0."""

    def __init__(
        self,
        claims: Claims,
        block: Block,
        read: Reached,
        thread: int,
        iterations: Mapping[Node, int],
        byte: int,
    ) -> None:
        self._claims, self._block = claims, block
        around = (loop.counter for loop in with_outer(read.loop))
        self._iterations = {counter: iterations.get(counter, 0) for counter in around}
        self._read, self._thread, self._byte, self._has_read = read, thread, byte, False
        self._none = np.zeros(block.size, bool)
        self._marked: dict[str, np.ndarray] = {}
        self._places: set[_Place] = set()
        self._tests: dict[Node, np.ndarray] = {}  # Where the value decides a branch.
        self._in_shared = {
            each.access.index: each
            for each in claims.paths.reached
            if claims.demand.space_of(each.access) == "shared"
        }
        self._accesses = defaultdict(list)
        for access in claims.usage.accesses:
            self._accesses[access.index].append(access)

    def arrives(self) -> bool:
        """Whether it is certain to reach global memory."""
        try:
            self._run(self._claims.paths.trace, Threads(~self._none, ~self._none))
        except _Used:
            return True
        return False

    def _run(self, trace: Trace, threads: Threads) -> None:
        for part in trace:
            if isinstance(part, Visit):
                if self._has_read or part.index == self._read.access.index:
                    self._visit(part, threads)
                continue
            loop, inner = part
            if self._has_read or loop.counter in self._iterations:
                assert isinstance(inner[0], Visit)
                start = 0 if self._has_read else self._iterations[loop.counter]
                entering = self._block.where(inner[0].path, threads)
                for each in self._block.iterations(loop, entering, start):
                    self._run(inner, each)
                    self._tests.clear()
                    if not self._has_read:
                        raise TooComplex

    def _visit(self, visit: Visit, among: Threads) -> None:
        block, instruction = self._block, self._claims.usage.values.instructions[visit.index]
        op, names = instruction.op, (*instruction.reads, *instruction.results, instruction.guard)
        block.spend()
        if op in PURE and self._marked.keys().isdisjoint(names):
            return
        threads, results = block.where(visit.condition, among), dict[str, np.ndarray]()
        if instruction.guard in self._marked:
            own = parts_of([visit.condition], {*parts_of([visit.path], set())})
            tests = (each for each in own if each.op == LEAF and each.needs & UNKNOWN)
            self._tests |= dict.fromkeys(tests, self._marked[instruction.guard])
        if not threads.possible.any():
            return
        is_barrier = op in ("bar", "barrier", "mbarrier") and "warp" not in instruction.modifiers
        if is_barrier and not threads.possible.all():
            raise TooComplex  # These threads do not run in step with the others.
        if op in PURE:
            flows = self._claims.demand.flows.get(visit.index, ())
            passed = (self._of(name) & block.where(when, threads).certain for name, when in flows)
            results = dict.fromkeys(instruction.results, self._any(passed))
        elif op == "shfl":
            results[instruction.results[0]] = self._shuffled(visit, instruction, threads)
        elif op in ("ld", "ldu"):
            results = self._loaded(visit.index, instruction, threads)
        elif op not in HARMLESS and op not in ("mbarrier", "ldmatrix"):
            self._store(visit, instruction, threads, among)
        if not self._has_read:
            results = self._start(instruction, threads)
        for name in instruction.results:
            kept = self._marked.pop(name, self._none) & ~threads.possible
            if (marked := kept | results.get(name, self._none)).any():
                self._marked[name] = marked

    def _of(self, operand: object) -> np.ndarray:
        return self._marked.get(operand, self._none) if isinstance(operand, str) else self._none

    def _any(self, masks: Iterable[np.ndarray]) -> np.ndarray:
        found: np.ndarray = np.any([self._none, *masks], axis=0)
        return found

    def _start(self, read: Instruction, threads: Threads) -> dict[str, np.ndarray]:
        self._has_read, own = True, threads.certain & (np.arange(self._block.size) == self._thread)
        if read.op != "cp":
            return {read.results[self._byte // lanes_of(read.modifiers)[1]]: own}
        if target := self._in_shared.get(self._read.access.index):
            self._places = _places(self._block.values(target.address)[own], self._byte, 1)
        return {}

    def _shuffled(self, visit: Visit, shuffle: Instruction, threads: Threads) -> np.ndarray:
        sent, received = self._of(shuffle.operands[1]) & threads.certain, self._none.copy()
        if sent.any():
            self._block.spend(self._block.size)
            for thread, (b, c) in enumerate(
                zip(*map(self._block.values, visit.inputs), strict=True)
            ):
                if b is not None and c is not None:
                    source = thread & ~31 | _lane(shuffle.modifiers, thread & 31, int(b), int(c))
                    received[thread] = source < len(sent) and sent[source]
        received &= threads.certain
        return received

    def _loaded(self, index: int, load: Instruction, threads: Threads) -> dict[str, np.ndarray]:
        (count, width), found = lanes_of(load.modifiers), dict[str, np.ndarray]()
        if self._places and index in self._in_shared and len(load.results) == count:
            addresses = self._block.values(self._in_shared[index].address)
            for lane, name in enumerate(load.results):
                # A word that is taken apart may lose the part that has the mark.
                narrowest = width if (index, name) in self._claims.taken_apart else 1
                starts = {
                    start - lane * width - at
                    for start, size in self._places
                    for at in range(0, width - size + 1, size)
                    if size >= narrowest
                }
                self._block.spend(len(starts) + len(addresses) // 4)
                is_hit = [each is not None and each % _ADDRESSES in starts for each in addresses]
                found[name] = threads.certain & is_hit
        return found

    def _store(self, visit: Visit, store: Instruction, threads: Threads, among: Threads) -> None:
        """Any instruction that may write to memory."""
        accesses = self._accesses[visit.index]
        spaces = {self._claims.demand.space_of(a) for a in accesses if a.writes or not a.reads}
        data = store.operands[1 + (store.op == "atom") :][:1] if store.op != "cp" else (None,)
        lanes = data[0] if data and isinstance(data[0], tuple) else data
        is_plain = store.op in ("st", "atom", "red") and "async" not in store.modifiers
        decided = self._decided(visit.condition, among) if is_plain else self._none
        if spaces == {"global"}:
            marked = self._any(map(self._of, store.reads)) & threads.certain
            if is_plain and (marked | decided).any():
                raise _Used
        elif (target := self._in_shared.get(visit.index)) and target.access.writes:
            addresses, size = self._block.values(target.address), target.access.size
            if not isinstance(size, int):
                self._places.clear()
                return
            replaces = store.op not in ("atom", "red") or {"exch", "cas"} & {*store.modifiers}
            writers, width = threads.possible & bool(replaces), size // len(lanes)
            for lane, operand in enumerate(lanes):
                marked = (self._of(operand) & threads.certain | decided) & is_plain
                new = _places(addresses[marked], lane * width, width)
                self._block.spend(len(addresses))
                self._places = _spared(self._places, addresses[writers], lane * width, width)
                self._places |= _spared(new, addresses[writers & ~marked], lane * width, width)
        elif store.op == "call" or not spaces.isdisjoint(("shared", "")):
            self._places.clear()

    def _decided(self, condition: Node, among: Threads) -> np.ndarray:
        """The threads in which a test of the value alone decides a condition."""
        found = self._none
        for test in self._tests.keys() & parts_of([condition], set()):
            outcomes = []
            for outcome in (0, 1, None):
                self._block.assign({test: outcome})
                outcomes.append(self._block.where(condition, among))
            no, yes, _ = outcomes
            differs = (yes.certain & ~no.possible) | (no.certain & ~yes.possible)
            found = found | (differs & self._tests[test])
        return found


def is_used(claims: Claims, witness: Witness, known: Mapping[Node, int | None]) -> bool:
    """Whether both ends of a witness's read are used, for a launch's dimensions and inputs."""
    paths, claim, launch = claims.paths, witness.claim, Block(1, known)
    width, height, depth = map(launch.value, paths.dimensions[3:6])
    if width * height * depth > _MAX_THREADS:
        return False
    *block, x, y, z = map(launch.value, witness.indices)
    threads = np.indices((depth, height, width), object).reshape(3, -1)[::-1]
    leaves = {**known, **dict(zip(paths.indices, [*block, *threads], strict=True))}
    for number, (symbol, name) in enumerate(paths.symbols.items(), 1):
        # All arrays of open length have the same address.
        leaves[symbol] = number << 20 if claims.usage.declared[name].size else 0
    counters = (each.variable for each in claim.counters)
    iterations = dict(zip(counters, map(launch.value, witness.iterations), strict=True))
    if None in (*iterations.values(), x, y, z):
        return False
    first, size = claim.skipped, launch.value(witness.size)
    is_whole = size == lanes_of(claims.usage.values.instructions[claim.access.index].modifiers)[1]
    thread = x + width * (y + height * z)
    relays = (
        _Relay(claims, Block(threads[0].size, leaves), claim.read, thread, iterations, byte)
        for byte in {first, first if is_whole else first + size - 1}
    )
    return all(each.arrives() for each in relays)


def _places(addresses: np.ndarray, offset: int, size: int) -> set[_Place]:
    return {((int(at) + offset) % _ADDRESSES, size) for at in addresses if at is not None}


def _spared(places: set[_Place], addresses: np.ndarray, offset: int, size: int) -> set[_Place]:
    """The places that no store of this size touches."""
    if not places or any(each is None for each in addresses):
        return set()
    starts = {start for start, _ in _places(addresses, offset, size)}
    return {(at, n) for at, n in places if starts.isdisjoint(range(at - size + 1, at + n))}


def _lane(modifiers: tuple[str, ...], own: int, b: int, c: int) -> int:
    """The lane that a shuffle reads. `c` has the last lane, and a mask that splits the warp."""
    b, segment = b & 31, c >> 8 & 31
    limit = own & segment | c & 31 & ~segment
    if "up" in modifiers:
        return own - b if own - b >= limit else own
    lane = own & segment | b & ~segment
    if "idx" not in modifiers:
        lane = own + b if "down" in modifiers else own ^ b
    return lane if lane <= limit else own
