"""Decides what each access of a kernel is tested against, and which arrays also need guards."""

from __future__ import annotations

import re
from typing import NamedTuple

from cudrv._code.ptx.callees import is_polling
from cudrv._code.ptx.excerpt import Excerpt
from cudrv._code.ptx.instructions import Body, Instruction
from cudrv._code.ptx.opcodes import PURE, Access
from cudrv._code.ptx.pointers import MIXED, Pointers
from cudrv._code.ptx.symbols import Variable
from cudrv._code.ptx.values import Value, Values

_MAX_CANDIDATES = 8
_COPIES = ("mov", "cvt", "cvta", "selp")
# These reach no array by its address.
_WITHOUT_ARRAYS = frozenset(
    ["tex", "tld4", "txq", "suld", "sust", "sured", "suq", "mbarrier", "tensor"]
)
_USED_BYTES = r'"used_bytes_mask\s++(0x[0-9a-fA-F]{1,8}|[1-9]\d{0,9})"'

Origin = tuple[int, int]
"""A pointer's parameter, and its byte offset in that."""


class Site(NamedTuple):
    """An access that is tested. `size` is in bytes, or is the register that decides them.

    It must lie in the array of one of `origins`, or else in the variable `name`. With neither, it
    must lie in the block's shared memory or outside all guards, as its address shows.
    """

    function: str
    access: Access
    size: int | str
    origins: tuple[Origin, ...]
    name: str | None
    variable: Variable | None


class Sites:
    """`all` has the kernel's sites in order, and then those of its callees.

    The arrays in the `loose` parameters may be reached by an access that has no exact test. If it
    `follows_pointers`, so may any array whose address is in memory. One that `polls` may wait for a
    flag.
    """

    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt, own = excerpt, excerpt.usage.pointers
        self.all: list[Site] = []
        self.polls, self.follows_pointers, self._follows_escaped = excerpt.usage.spins, False, False
        self._inexact = 0
        for name, body in reversed(excerpt.bodies.items()):
            pointers = own if name == excerpt.name else Pointers(body, Values(body), ())
            unsure = _maybe_untraced(pointers)
            for access in pointers.accesses:
                self._add(name, body, pointers, access, not unsure[pointers.address(access)])
        positions = {formal.name: index for index, formal in enumerate(own.formals)}
        reached = self._inexact | (own.escaped() if self._follows_escaped else 0)
        sources = [*own.each_source(reached)]
        if self.follows_pointers:  # A struct whose address is taken gives untraced pointers.
            sources += own.each_source(own.escaped() & own.symbols)
            sources += (each.origin for each in own.accesses if isinstance(each.origin, str))
        self.loose = {source[0] for source in sources if isinstance(source, tuple)}
        self.loose |= {index for name, index in positions.items() if name in sources}

    def _add(
        self, function: str, body: Body, pointers: Pointers, access: Access, is_traced: bool
    ) -> None:
        instruction, origin = body.instructions[access.index], access.origin if is_traced else None
        size = self._size(body, access)
        self.polls |= is_polling(instruction) and access.space in ("global", "")
        if isinstance(origin, str):
            variable = self._excerpt.ptx.symbols.variable(origin, body)
            if size and variable and _needs_test(instruction, access, origin, variable):
                self.all.append(Site(function, access, size, (), origin, variable))
        elif access.space == "shared":
            if size and "shared::cluster" not in instruction.modifiers:
                self.all.append(Site(function, access, size, (), None, None))
        elif access.space in ("global", ""):
            if not _WITHOUT_ARRAYS.isdisjoint((instruction.op, *instruction.modifiers)):
                return
            address, is_kernel = pointers.address(access), function == self._excerpt.name
            origins = _candidates(pointers, pointers.bases[address]) if is_traced else ()
            if size:
                self.all.append(Site(function, access, size, origins, None, None))
            if is_kernel and not (size and origin):
                self._inexact |= pointers.taint[address]
            if not origins:
                self.follows_pointers = True
                # A kernel that only reads through unknown pointers keeps the addresses it stores.
                self._follows_escaped |= access.writes or not access.reads or not is_kernel

    def _size(self, body: Body, access: Access) -> int | str | None:
        """The bytes that count, if they can be tested. A compiler may widen a load, and says so."""
        if not access.address.base or access.address.offset is None:
            return None
        start = body.instructions[access.index - 1].end if access.index else body.start
        before = self._excerpt.ptx.text[start : body.instructions[access.index].start]
        mask = re.search(_USED_BYTES, before)
        return int(mask[1], 0).bit_length() if mask and not access.writes else access.size


def _maybe_untraced(pointers: Pointers) -> dict[Value, int]:
    """1 for each value that is, on some path, neither null nor based on a pointer or a variable.

    The bases of a choice between a variable's address and a shuffled one show only the variable.
    """
    values = pointers.values

    def bases(index: int, name: str) -> int:
        return pointers.bases[values.inputs[index][name]] & ~(pointers.narrow | MIXED)

    def carry(index: int, instruction: Instruction, name: str, bits: int) -> int:
        if instruction.op == "selp":
            return name != instruction.reads[-1]
        has_other = any(bases(index, other) for other in instruction.reads if other != name)
        is_base = bases(index, name) & (pointers.certain if has_other else -1)
        return instruction.op in _COPIES or (instruction.op in PURE and bool(is_base))

    seeds = [value for value in values.users if value[0] == -1 and not pointers.bases[value]]
    for index, each in enumerate(values.instructions):
        made = [(index, name) for name in each.results]
        if each.op in _COPIES:
            seeds += made * any(isinstance(operand, int) and operand for operand in each.operands)
        elif each.op not in PURE:
            seeds += (v for v in made if v not in pointers.loads or pointers.loads[v][2] != 8)
        elif not any(bases(index, name) & pointers.bases[v] for v in made for name in each.reads):
            seeds += made
    return values.spread(dict.fromkeys(seeds, 1), carry)


def _candidates(pointers: Pointers, bases: int) -> tuple[Origin, ...]:
    """The pointers that an address is certain to be based on one of, if there are only a few."""
    bases &= ~(pointers.narrow | MIXED)
    if bases & ~pointers.wide or bases.bit_count() > _MAX_CANDIDATES:
        return ()
    return tuple(slot[:2] for slot in pointers.each_source(bases) if isinstance(slot, tuple))


def _needs_test(instruction: Instruction, access: Access, name: str, variable: Variable) -> bool:
    modifiers = instruction.modifiers
    is_local_copy = "global" in modifiers and "multicast::cluster" not in modifiers
    if variable.size is None or ("shared::cluster" in modifiers and not is_local_copy):
        return False
    if not variable.size:
        return variable.space == "shared"
    offset = access.address.offset or 0
    is_fixed = access.address.base == name and isinstance(access.size, int)
    return not (is_fixed and 0 <= offset <= variable.size - int(access.size or 0))
