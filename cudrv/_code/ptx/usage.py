"""What a kernel does with each of its parameters, and with its module's variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cudrv._code.ptx.callees import Reach, is_polling, target_of
from cudrv._code.ptx.element_types import copied_inputs, element_types, kind_of
from cudrv._code.ptx.instructions import Body, Instruction
from cudrv._code.ptx.opcodes import FLOATS, PURE, Access, types_of
from cudrv._code.ptx.pointers import (
    LOADED,
    MANGLED,
    Pointers,
    Slot,
    Source,
    offset_inputs,
    scaled_inputs,
)
from cudrv._code.ptx.spinning import awaited_sources
from cudrv._code.ptx.symbols import Formal, Symbols
from cudrv._code.ptx.values import Value, Values

_THREAD_INDICES = [f"%{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"]
_ORDERINGS = frozenset(("lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"))
_Words = dict[int, dict[Slot, "Usage"]]  # What is loaded from each 8 bytes of a parameter.
_SIGNED_OR_NOT = ("cvt", "div", "rem", "min", "max", "shr")


class Usage:
    """What the code shows about a parameter, a field of one or a variable. `None` is "maybe"."""

    is_pointer: bool | None = None
    """True for an address. False for a float, a count, an index or anything under 8 bytes."""
    is_written: bool | None = False
    is_read: bool | None = False
    is_polled = False
    """Whether it may be read with volatile, acquire or relaxed loads, or a loop waits for it."""
    element: str | None = None
    """The float type that its elements are computed as, or the integer type of indices."""
    alignment = 1
    """What a `.ptr` declares."""
    scalar: str | None = None
    """The type of a float, or "int32" or "int64" for a length that is compared as signed."""
    is_narrow_address = False
    """Whether it has 32 bits and is used as an address in global memory."""

    def __init__(self) -> None:
        self._words: _Words = {}
        self._escapes = False

    def at(self, offset: int) -> Usage:
        """The usage of the 8 bytes at this offset, in whatever pieces they are loaded."""
        near = self._words.get(offset // 8, {}) | self._words.get((offset + 7) // 8, {})
        pieces = {s: u for s, u in near.items() if -s[2] < s[1] - offset < 8}
        whole = next((u for s, u in pieces.items() if s[1:] == (offset, 8)), None)
        found = Usage()
        vars(found).update(vars(whole or found))
        others = [each for each in pieces.values() if each is not whole]
        if self._escapes or any(each.is_written is not False for each in others):
            found.is_written, found.element = found.is_written or None, None
            found.is_pointer = found.is_pointer or None
        if self._escapes or any(each.is_read is not False for each in others):
            found.is_read = found.is_read or None
        found.is_polled |= self.is_polled or any(each.is_polled for each in others)
        return found


class KernelUsage:
    """The usage of each parameter, and where each access points.

    `variables` has those in global and constant memory that the kernel or its callees may use, and
    is `None` if they may use any, and not only the `named_variables`. `callees` is what the
    functions that it mentions can reach. It `polls_indirectly` if it may poll an untraced address,
    and `spins` if it has a loop that only a write from outside can end.
    """

    def __init__(self, body: Body, formals: Sequence[Formal], symbols: Symbols) -> None:
        self._body, self.values = body, Values(body)
        self.pointers = pointers = Pointers(body, self.values, formals)
        self.accesses: tuple[Access, ...] = tuple(pointers.accesses)
        self.is_empty = all(
            each.op in PURE
            or each.op in ("ret", "exit", "bra")
            or (index, *each.results[:1]) in pointers.loads
            for index, each in enumerate(body.instructions)
        )
        own = {formal.name for formal in formals}
        names = [name for name in pointers.bits if isinstance(name, str) and name not in own]
        declared = {name: symbols.variable(name, body) for name in names}
        self.declared = {name: variable for name, variable in declared.items() if variable}
        indirect = [each for variable in self.declared.values() for each in variable.mentions]
        self.callees = Reach(symbols, body, [*(n for n in names if not declared[n]), *indirect])
        for instruction in body.instructions:
            if instruction.op == "call":
                self.callees.add_call(symbols, target_of(instruction))

        self._symbols = symbols
        self._returns: dict[str, bool] = {}
        self._found: dict[Source, Usage] = defaultdict(Usage)
        escaped = self._note_accesses(own)
        self._note_numbers(escaped)
        self._note_scalars()
        self.params = tuple(map(self._param, formals, self._slots_of(len(formals))))
        self.sizes = [formal.size for formal in formals]
        self.named_variables = self._variables()
        self.variables = self.named_variables if self.callees.is_complete else None

    def returns(self, callee: str) -> bool:
        """Whether a call of this function is certain to come back."""
        if callee not in self._returns:
            # Once a few have been looked through, the answer for all of them together will do.
            reach = self.callees
            if not reach.returns and len(self._returns) < 8:
                reach = Reach(self._symbols, self._body, [callee])
                reach.add_call(self._symbols, callee)
            self._returns[callee] = reach.returns
        return self._returns[callee]

    def _note_accesses(self, own: set[str]) -> int:
        """Find what is read and written, and return the set of what escapes."""
        pointers, found = self.pointers, self._found
        escaped = pointers.escaped()
        read = written = 0
        out_of_sight = escaped | sum(pointers.bits.get(name, 0) for name in self.callees.variables)
        polled = awaited_sources(self._body, self.values, pointers, out_of_sight)
        self.spins = bool(polled)
        polls_anything = self.callees.polls or not self.callees.is_complete
        for access in self.accesses:
            address = pointers.address(access)
            taint, bases = pointers.taint[address], pointers.bases[address]
            is_poll = is_polling(self.values.instructions[access.index])
            if access.space in ("shared", "local"):
                taint, is_poll = 0, False
            read |= taint if access.reads else 0
            written |= taint if access.writes else 0
            polled |= taint if is_poll else 0
            source = pointers.only_source(bases)
            if access.origin is not None and source is not None:
                usage = found[source]
                usage.is_read = usage.is_read or access.reads
                usage.is_written = usage.is_written or access.writes
                continue
            polls_anything |= is_poll
            narrow = pointers.sources.get(bases) if bases & pointers.narrow else None
            if narrow and access.space in ("global", ""):
                found[narrow].is_narrow_address = True
        for source, bit in pointers.bits.items():
            usage = found[source]
            if source in own and bit & (read | written):  # It is read through a generic address.
                escaped |= bit
            usage.is_pointer = bool(bit & pointers.certain) or None
            usage.is_read = usage.is_read or (None if bit & (read | escaped) else False)
            usage.is_written = usage.is_written or (None if bit & (written | escaped) else False)
            usage.is_polled = bool(bit & polled or (bit & escaped and polls_anything))
        self.polls_indirectly = polls_anything
        return escaped

    def _note_numbers(self, escaped: int) -> None:
        """Find the 64-bit slots that are counts or indices, and the pointers' element types."""
        pointers, values = self.pointers, self.values
        addresses = list(map(pointers.address, self.accesses))
        scaled = {
            values.inputs[index][name]
            for index, _ in values.behind(addresses, offset_inputs)
            if index >= 0
            for name in scaled_inputs(values.instructions[index])
        }
        for source, element in element_types(pointers, scaled).items():
            if not pointers.bits[source] & escaped:
                self._found[source].element = element
        numbers = set(scaled)
        if pointers.offsets:  # In `out + cursor - begin`, what is added is a pointer too.
            plain = (a for a in addresses if not pointers.bases[a] & MANGLED)
            numbers |= pointers.offsets & values.behind(plain, offset_inputs)
        self._bounds = self._compared_with_indices()
        like_pointer = pointers.wide | pointers.symbols | LOADED | MANGLED
        numbers.update(
            b for b, index, _ in self._bounds if not pointers.bases[index] & like_pointer
        )
        for value in numbers:
            if not (bases := pointers.bases[value]) & (MANGLED | pointers.certain):
                for source in pointers.each_source(bases & pointers.wide):
                    self._found[source].is_pointer = False

    def _compared_with_indices(self) -> list[tuple[Value, Value, Instruction]]:
        """Each value that bounds a thread index or a loop counter, with that and the comparison."""
        values = self.values
        seeds = {(-1, name): 1 for name in _THREAD_INDICES}
        for index, each in enumerate(values.instructions):
            if each.op != "add" or not each.results:
                continue
            is_step = each.results[0] in each.reads or isinstance(each.operands[-1], int)
            if is_step and any(value[0] < -1 for value in values.inputs[index].values()):
                seeds[index, each.results[0]] = 1
        is_index = values.spread(
            seeds, lambda index, each, name, bits: each.op in PURE and each.op != "setp"
        )
        found: list[tuple[Value, Value, Instruction]] = []
        for each, inputs in zip(values.instructions, values.inputs, strict=True):
            sides = [inputs[name] for name in each.operands[1:3] if name in each.reads]
            if each.op == "setp" and len(sides) == 2 and not _ORDERINGS.isdisjoint(each.modifiers):
                found += ((a, b, each) for a, b in (sides, sides[::-1]) if is_index[b])
        return found

    def _note_scalars(self) -> None:
        pointers, values = self.pointers, self.values
        copies = values.spread(
            {value: pointers.bits[slot] for value, slot in pointers.loads.items()},
            lambda index, each, name, bits: bits if name in copied_inputs(each) else 0,
        )
        kinds: dict[str, int] = defaultdict(int)
        unsigned = 0
        for value, bits in list(copies.items()):
            for user in (values.instructions[index] for index in values.users.get(value, ())):
                if kind := kind_of(user):
                    kinds["pair" if user.modifiers[-1].endswith("x2") else kind] |= bits
                    unsigned |= bits if _is_unsigned(user) else 0
        for value, slot in pointers.loads.items():
            bit, usage = pointers.bits[slot], self._found[slot]
            shown = [kind for kind, bits in kinds.items() if bits & bit]
            is_float = len(shown) == 1 and shown[0].endswith(f"float{8 * slot[2]}")
            if is_float and not usage.is_pointer:
                usage.scalar, usage.is_pointer = shown[0], False
            # A load into a wider register extends the value as its own type says.
            load_type = types_of(values.instructions[value[0]].modifiers)[-1]
            register = self._body.register_bits(value[1])
            unsigned |= bit if load_type[0] != "s" and register > 8 * slot[2] else 0
        for bound, _, comparison in self._bounds:
            slot_or_name = pointers.sources.get(copies[bound] & ~unsigned)
            if (
                isinstance(slot_or_name, tuple)
                and f"s{8 * slot_or_name[2]}" in comparison.modifiers
            ):
                usage = self._found[slot_or_name]
                if slot_or_name[2] == 4 or (slot_or_name[2] == 8 and usage.is_pointer is False):
                    usage.scalar = f"int{8 * slot_or_name[2]}"

    def _slots_of(self, count: int) -> list[dict[Slot, Usage]]:
        slots: list[dict[Slot, Usage]] = [{} for _ in range(count)]
        for slot in self.pointers.loads.values():
            slots[slot[0]][slot] = self._found[slot]
        return slots

    def _param(self, formal: Formal, slots: dict[Slot, Usage]) -> Usage:
        whole, address = Usage(), self._found[formal.name]
        for slot, usage in slots.items():
            for word in (slot[1] // 8, (slot[1] + slot[2] - 1) // 8):
                whole._words.setdefault(word, {})[slot] = usage
        whole._escapes = address.is_written is not False or address.is_read is not False
        whole.is_polled = address.is_polled
        if formal.size > 8:
            words = [whole.at(8 * word) for word in whole._words or (0,)]
            written = {each.is_written for each in words if each.is_pointer is not False}
            whole.is_pointer = False
            whole.is_written = True in written or (None if None in written else False)
            return whole
        if formal.size == 8:
            usage = whole.at(0)
        else:
            usage = next((u for slot, u in slots.items() if slot[2] == formal.size), Usage())
        usage._words, usage._escapes = whole._words, whole._escapes
        if formal.alignment:
            usage.is_pointer, usage.alignment = True, formal.alignment
        if formal.type[1:] in FLOATS and not formal.type.endswith("x2"):
            usage.scalar, usage.is_pointer = FLOATS[formal.type[1:]], False
        elif formal.type[1] in "us" and "float" in (usage.scalar or ""):
            usage.scalar = None  # It is an integer that holds the bits of a float.
        if formal.size < 8 or usage.is_pointer is False:
            usage.is_pointer = usage.is_written = usage.is_read = usage.is_polled = False
        return usage

    def _variables(self) -> dict[str, Usage]:
        found = {}
        for name, variable in (self.declared | self.callees.variables).items():
            if variable.space in ("global", "const"):
                found[name] = usage = self._found[name]
                if name in self.callees.variables:
                    usage.is_read = usage.is_read or None
                    usage.is_written = usage.is_written or None
                    usage.is_polled |= self.callees.polls
                    usage.element = None
                if variable.space == "const":
                    usage.is_written = False
        return found


def _is_unsigned(instruction: Instruction) -> bool:
    """Whether an instruction reads its inputs as unsigned, where the sign makes a difference."""
    op, modifiers = instruction.op, instruction.modifiers
    if op in ("setp", "set"):
        matters = not _ORDERINGS.isdisjoint(modifiers)
    else:
        matters = op in _SIGNED_OR_NOT or "wide" in modifiers or "hi" in modifiers
    return matters and types_of(modifiers)[-1][0] == "u"
