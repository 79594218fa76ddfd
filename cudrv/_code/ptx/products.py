"""Keeps a multiplication and its addition together, so that they round as they did before.

The assembler fuses the two only within a basic block, and a test of an access ends one. So each
product that it fused in the original is computed again at each of its sums. Its choices are not
documented, and the tests hold the rules here to the machine code that it writes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import accumulate

from cudrv._code.ptx.instructions import ENDINGS, Body, Instruction, names_in, spelling
from cudrv._code.ptx.opcodes import FLOATS, PURE
from cudrv._code.ptx.values import Value, Values

_ROUNDINGS = frozenset(("rn", "rz", "rm", "rp"))
_MAX_CHAIN = 16
_Chain = tuple[int, ...]
"""A product's index, and those of the copies, negations and scalings that take it to a sum."""


class Products:
    """The `declarations` for a body whose instructions at `tested` get tests, and the lines to put
    `before` each instruction.
    """

    def __init__(
        self, body: Body, tested: Collection[int], text_of: Callable[[Instruction], str]
    ) -> None:
        self.declarations: list[str] = []
        self.before: dict[int, list[str]] = defaultdict(list)
        self._body, self._values, self._text_of = body, Values(body), text_of
        self._kept: dict[tuple[int, Value], str] = {}
        instructions = body.instructions
        has_table = any(each.op == "brx" for each in instructions)
        named = {each.operands[0] for each in instructions if each.op == "bra"}
        targets = {at for label, at in body.labels.items() if has_table or label in named}
        indices = range(len(instructions))
        self._block = [*accumulate(i in targets or _ends_a_block(self._values, i) for i in indices)]
        tests = [*accumulate(index in tested for index in indices)]
        sums, links = dict[int, dict[int, _Chain]](), set[int]()
        for index, each in enumerate(instructions):
            if _is_product(each) and index not in links and (found := self._sums_of(index)):
                sums[index] = found
                links.update(*found.values())
        terms = self._terms(sums)
        fused = _fused(terms, {product: len(found) for product, found in sums.items()})
        for product, found in sums.items():
            # Repeating one of two terms would change which of them the assembler takes.
            if tests[max(found)] != tests[product] or any(terms[total][1:] for total in found):
                for total, chain in found.items():
                    if fused.get(total) == product or instructions[product].op == "mul":
                        self._repeat(chain, total, fused.get(total) == product)

    def _sums_of(self, product: int) -> dict[int, _Chain]:
        """The way to each sum that uses a product, if nothing else does."""
        values, found = self._values, dict[int, _Chain]()
        kind = _kind_of(values.instructions[product])
        pending: list[_Chain] = [(product,)]
        is_scaled = False
        while pending:
            chain = pending.pop()
            made = [(chain[-1], name) for name in values.instructions[chain[-1]].results]
            if len(chain) > _MAX_CHAIN or any(map(values.merges.get, made)):
                return {}
            for index in {index for value in made for index in values.users.get(value, ())}:
                user = values.instructions[index]
                used = [v for v in map(values.inputs[index].get, user.reads) if v in made]
                if used != made or index in found or self._block[index] != self._block[product]:
                    return {}
                if user.op in ("add", "sub") and _kind_of(user) == kind:
                    found[index] = chain
                elif len(user.reads) == len(made) and _passes_on(user, kind):
                    pending.append((*chain, index))
                elif user.op == "mul" and _is_product(user) and self._has_a_constant(index):
                    pending.append((*chain, index))
                    is_scaled = True
                else:
                    return {}
        # A factor of 1 or -1 is folded. Where there is one sum, any other does no harm.
        return {} if is_scaled and len(found) > 1 else found

    def _has_a_constant(self, index: int) -> bool:
        reads = self._values.instructions[index].reads
        return len(reads) == 1 or any(_is_constant(self._values, index, name) for name in reads)

    def _terms(self, sums: dict[int, dict[int, _Chain]]) -> dict[int, list[int]]:
        """The products in each sum, in the order of the sums and of their operands."""
        ends = {(total, c[-1]): c[0] for found in sums.values() for total, c in found.items()}
        inputs = self._values.inputs
        return {
            total: [ends[total, i] for i, _ in inputs[total].values() if (total, i) in ends]
            for total, _ in sorted(ends)
        }

    def _repeat(self, chain: _Chain, total: int, is_fused: bool) -> None:
        """It uses registers of its own, since the others may have changed or be out of scope."""
        values, lines = self._values, self.before[total]
        for index in chain:
            instruction = values.instructions[index]
            results = {name: self._own(chain, (index, name), index) for name in instruction.results}
            reads = {name: self._own(chain, v, index) for name, v in values.inputs[index].items()}
            rounding = ("rn",) if instruction.op == "mul" and not is_fused else ()
            head = ".".join((instruction.op, *rounding, *instruction.modifiers))
            texts = re.split(r",(?![^{]*})", self._text_of(instruction).rstrip(";"))
            for position, operand in enumerate(instruction.operands):
                if names := [(reads if position else results)[name] for name in names_in(operand)]:
                    texts[position] = names[0] if operand in (*reads, *results) else _vector(names)
            lines.append(f"{head} {', '.join(texts)};")
        ((name, own),) = results.items()
        lines.append(f"mov.b{self._body.register_bits(name)} {spelling(name)}, {own};")

    def _own(self, chain: _Chain, value: Value, user: int) -> str:
        """The register for a value in a chain. A factor is copied to it before its `user`."""
        key, (index, name) = (chain[0], value), value
        if key not in self._kept:
            self._kept[key] = own = f"%cudrv_kept{len(self._kept)}"
            bits = self._body.register_bits(name)
            self.declarations.append(f".reg .b{bits} {own};")
            if index not in chain:
                self.before[user].append(f"mov.b{bits} {own}, {spelling(name)};")
        return self._kept[key]


def _fused(terms: dict[int, list[int]], uses: dict[int, int]) -> dict[int, int]:
    """The product that each sum takes: the one with fewer uses, or else the first.

    Those with one use go before the others, and one that a sum passes over is not fused again.
    """
    fused, passed_over = dict[int, int](), set[int]()
    for total in sorted(terms, key=lambda total: min(map(uses.__getitem__, terms[total])) > 1):
        if choices := [each for each in terms[total] if each not in passed_over]:
            fused[total] = min(choices, key=uses.__getitem__)
            passed_over |= {*choices} - {fused[total]}
    return fused


def _vector(names: list[str]) -> str:
    return "{" + ", ".join(names) + "}"


def _kind_of(instruction: Instruction) -> tuple[str, bool] | None:
    """The float type and whether it flushes to zero, unless it names a rounding mode."""
    modifiers = instruction.modifiers
    is_open = modifiers and modifiers[-1] in FLOATS and _ROUNDINGS.isdisjoint(modifiers)
    return (modifiers[-1], "ftz" in modifiers) if is_open else None


def _is_product(instruction: Instruction) -> bool:
    """An approximate division or reciprocal ends in a multiplication."""
    op, modifiers = instruction.op, instruction.modifiers
    multiplies = op in ("mul", "div") or (op == "rcp" and modifiers == ("approx", "f32"))
    is_plain = not instruction.guard and "sat" not in modifiers and len(instruction.results) == 1
    return multiplies and is_plain and bool(_kind_of(instruction))


def _passes_on(instruction: Instruction, kind: tuple[str, bool] | None) -> bool:
    """Whether the assembler makes nothing of an instruction but a sign on an operand."""
    op, modifiers = instruction.op, instruction.modifiers
    if instruction.guard or not kind:
        return False
    if op == "mov":
        return all(isinstance(each, str | tuple) for each in instruction.operands)
    is_same_type = {*modifiers} <= {kind[0], "ftz"} and kind[1] >= ("ftz" in modifiers)
    return is_same_type and (op == "cvt" or (op == "neg" and kind[0] != "bf16x2"))


def _ends_a_block(values: Values, index: int) -> bool:
    """Whether an instruction branches, or the assembler first replaces it with code that does."""
    instruction = values.instructions[index]
    op, modifiers = instruction.op, instruction.modifiers
    if op in ("div", "rem", "rcp", "sqrt", "rsqrt"):
        is_fast = "u32" in modifiers or "approx" in modifiers or "full" in modifiers
        return not is_fast or modifiers == ("approx", "f64")
    if op in ("bra", "call", "membar", "fence", *ENDINGS):
        return "proxy" not in modifiers
    if op in PURE or not instruction.guard:
        return False
    return not _is_constant(values, index, instruction.guard)


def _is_constant(values: Values, index: int, name: str) -> bool:
    """Whether an instruction's input is a literal, which may have been moved or converted."""
    for _ in range(_MAX_CHAIN):
        maker = values.maker(values.inputs[index][name])
        if maker is None or values.instructions[maker].op not in ("mov", "cvt"):
            break
        if len(reads := values.instructions[maker].reads) != 1:
            return not reads
        index, name = maker, reads[0]
    return False
