"""Writes a copy of a kernel that tests each access, and skips and reports those that fail.

The copy takes one more parameter. That holds the address of the report and then, for each of the
`limits`, the lowest and the highest address at which such an access may start, and a stride and a
span for each level of gaps.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from cudrv._code.ptx.callees import target_of
from cudrv._code.ptx.excerpt import Excerpt, Unsupported
from cudrv._code.ptx.instructions import Body, Instruction, spelling
from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._code.ptx.opcodes import BITS
from cudrv._code.ptx.products import Products
from cudrv._code.ptx.report import REPORT, SEARCH
from cudrv._code.ptx.sites import Origin, Site, Sites
from cudrv._code.ptx.text import NAME
from cudrv._code.ptx.values import TooComplex

# Here "~" stands for a prefix that keeps these names apart from the kernel's own.
_PREFIX = "%cudrv_"
_REGISTERS = (
    ".reg .pred ~fits, ~inside, ~fails;",
    ".reg .b32 ~word;",
    ".reg .b64 ~address, ~size, ~low, ~high, ~temp;",
)
_REPORT_REGISTER = ".reg .b64 ~report"
_ZEROS = f".global .align 16 .b8 $cudrv_zeros[{256 << 10}];"  # More than any block's shared memory.
_DYNAMIC_SHARED = ".extern .shared .align 1 .b8 $cudrv_dynamic[];"
_DYNAMIC_SIZE = "cvt.u64.u32 ~high, %dynamic_smem_size;"
_EXIT_IF_REPORTED = (
    "ld.volatile.global.u64 ~temp, [~report]; setp.ne.u64 ~fails, ~temp, 0; @~fails exit;"
)
_GUARD = rf"\A@\s*+!?\s*+{NAME}\s*+"


class Limit(NamedTuple):
    """The writes or the reads of one size through a pointer, which is one of their `choices`.

    A size in a register counts as 0.
    """

    origin: Origin
    is_write: bool
    size: int
    choices: tuple[Origin, ...]


class Instrumenter:
    """The tests for one kernel. It raises `Unsupported` if the kernel cannot have them."""

    def __init__(self, code: KernelCode) -> None:
        self.excerpt = Excerpt(code)
        try:
            self.sites = Sites(self.excerpt)
        except TooComplex:
            raise Unsupported from None
        self.limits = sorted({limit for site in self.sites.all for limit in _limits_of(site)})

    def text(self, addresses: Mapping[str, int], levels: Sequence[int], registers: int) -> str:
        """The PTX, for the original's variables, each limit's levels, and a cap on registers."""
        return _Writer(self, addresses, levels).module(registers)


class _Writer:
    def __init__(
        self, instrumenter: Instrumenter, addresses: Mapping[str, int], levels: Sequence[int]
    ) -> None:
        self._excerpt = excerpt = instrumenter.excerpt
        *offsets, self._bytes = accumulate((16 + 16 * count for count in levels), initial=8)
        places = zip(offsets, levels, strict=True)
        self._limits = dict(zip(instrumenter.limits, places, strict=True))
        self._sites: dict[str, dict[int, list[tuple[int, Site]]]] = defaultdict(dict)
        for number, site in enumerate(instrumenter.sites.all):
            self._sites[site.function].setdefault(site.access.index, []).append((number, site))
        self._addresses = addresses
        # Cooperative groups use the shared memory that the system reserves outside the block's.
        self._knows_shared = not any(
            name.startswith("%reserved_smem")
            for body in excerpt.bodies.values()
            for each in body.instructions
            for name in each.reads
        )

    def module(self, registers: int) -> str:
        text = "\n".join(self._function(name, registers) for name in self._excerpt.bodies)
        needs = {"zeros": _ZEROS, "dynamic": _DYNAMIC_SHARED, "report": REPORT, "search": SEARCH}
        support = (part for name, part in needs.items() if f"$cudrv_{name}" in text)
        return "\n".join([self._excerpt.preamble(self._addresses), *support, text, ""])

    def _function(self, name: str, registers: int) -> str:
        excerpt, body = self._excerpt, self._excerpt.bodies[name]
        products = Products(body, self._sites[name], excerpt.text_of)
        texts = {
            index: "\n".join([*products.before[index], text or excerpt.text_of(each)])
            for index, each in enumerate(body.instructions)
            if (text := self._replaced(name, index, each)) or index in products.before
        }
        parameter, prologue, limit = _REPORT_REGISTER, [*_REGISTERS, *products.declarations], ""
        if name == excerpt.name:
            parameter = f".param .align 8 .b8 $cudrv_limits[{self._bytes}]"
            prologue += (f"{_REPORT_REGISTER};", "ld.param.u64 ~report, [$cudrv_limits];")
            limit = f".maxnreg {registers}"
        opening = _named("\n".join([limit, "{", *prologue]))
        return excerpt.function(name, self._addresses, _named(parameter), opening, texts)

    def _replaced(self, function: str, index: int, instruction: Instruction) -> str | None:
        excerpt, op = self._excerpt, instruction.op
        callee = target_of(instruction) if op == "call" else None
        if op == "setmaxnreg":  # It would wait forever for registers that the copy does not have.
            return "// setmaxnreg\n"
        if callee in excerpt.bodies:
            return excerpt.with_argument(instruction, _named("~report"))
        text, sites = excerpt.text_of(instruction), self._sites[function].get(index)
        if not (sites or op == "trap" or callee == "__assertfail"):
            return None
        body, text, done = excerpt.bodies[function], re.sub(_GUARD, "", text), f"$cudrv_{index}"
        lines = []
        if guard := instruction.guard:
            lines.append(f"@{'' if instruction.is_negated else '!'}{spelling(guard)} bra {done};")
        if not sites:  # After a skipped access, a failed check must not cost the report.
            lines.append(_named(_EXIT_IF_REPORTED))
        for number, site in sites or ():
            lines += map(_named, self._test(site, body))
            lines += (
                _named(f"@~fits bra {done}_{number};"),
                _named(f"call $cudrv_report, (~report, {number}, ~address, ~size);"),
                *_instead(site, body, text),
                f"bra {done};\n{done}_{number}:",
            )
        return "\n".join([*lines, text, f"{done}:"])

    def _test(self, site: Site, body: Body) -> Iterator[str]:
        """Set `address` and `size`, and `fits` if the access may go ahead."""
        access = site.access
        yield self._value("~address", access.address.base or "", site, body)
        yield f"add.s64 ~address, ~address, {access.address.offset};"
        if isinstance(site.size, int):
            yield f"mov.u64 ~size, {site.size};"
        elif body.register_bits(site.size.lstrip("!")) == 1:  # A copy's `ignore-src`.
            yield f"setp.eq.and.u32 ~fits, 0, 0, {spelling(site.size)};"
            yield f"selp.u64 ~size, 0, {body.instructions[access.index].operands[2]}, ~fits;"
        else:
            yield f"cvt.u64.u32 ~size, {spelling(site.size)};"
        yield "cvt.u32.u64 ~word, ~address;"
        yield f"and.b32 ~word, ~word, {access.alignment - 1};"
        yield "setp.eq.u32 ~fits, ~word, 0;"
        if site.origins:
            yield from self._in_an_array(site)
        elif site.name:
            yield from self._in_its_variable(site, body)
        else:
            yield from self._in_any_memory(site)
        yield "and.pred ~fits, ~fits, ~inside;"
        yield "setp.eq.or.u64 ~fits, ~size, 0, ~fits;"

    def _value(self, target: str, name: str, site: Site, body: Body) -> str:
        """Put a register, or a variable's address in the access's state space, in `target`."""
        if body.register_type(name):
            move = "mov.b64" if body.register_bits(name) == 64 else "cvt.u64.u32"
        elif site.variable and not site.access.space:
            move = f"cvta.{site.variable.space}.u64"
        else:
            move = "mov.u64"
        return f"{move} {target}, {spelling(name)};"

    def _in_an_array(self, site: Site) -> Iterator[str]:
        yield "setp.ne.u32 ~inside, 0, 0;"
        for limit in _limits_of(site):
            offset, levels = self._limits[limit]
            yield f"ld.param.u64 ~low, [$cudrv_limits+{offset}];"
            yield f"ld.param.u64 ~high, [$cudrv_limits+{offset + 8}];"
            if not limit.size:
                yield "sub.s64 ~high, ~high, ~size;"
            yield "setp.lt.s64 ~fails, ~address, ~low;"
            yield "setp.gt.or.s64 ~fails, ~address, ~high, ~fails;"
            if levels:
                yield "sub.s64 ~low, ~address, ~low;"
            for level in range(offset + 16, offset + 16 + 16 * levels, 16):
                yield f"ld.param.u64 ~temp, [$cudrv_limits+{level}];"
                yield f"ld.param.u64 ~high, [$cudrv_limits+{level + 8}];"
                yield "rem.u64 ~low, ~low, ~temp;"
                yield "add.u64 ~temp, ~low, ~size;"
                yield "setp.gt.or.u64 ~fails, ~temp, ~high, ~fails;"
            yield "or.pred ~inside, ~inside, !~fails;"

    def _in_its_variable(self, site: Site, body: Body) -> Iterator[str]:
        """The address that is reported is the offset in the variable."""
        assert site.name and site.variable
        yield self._value("~low", site.name, site, body)
        yield "sub.s64 ~address, ~address, ~low;"
        if site.access.space in ("shared", "const"):  # Their addresses have 32 bits.
            yield "cvt.u32.u64 ~word, ~address;"
            yield "cvt.s64.s32 ~address, ~word;"
        size = site.variable.size
        yield f"mov.u64 ~high, {size};" if size else _DYNAMIC_SIZE
        yield "sub.s64 ~high, ~high, ~size;"
        yield "setp.ge.s64 ~inside, ~address, 0;"
        yield "setp.le.and.s64 ~inside, ~address, ~high, ~inside;"

    def _in_any_memory(self, site: Site) -> Iterator[str]:
        space = site.access.space
        if space == "shared":
            yield "and.b64 ~address, ~address, 0xffffffff;"
            yield "setp.eq.u32 ~inside, 0, 0;"
        else:
            yield "call (~word), $cudrv_search, (~report, ~address, ~size);"
            yield "setp.ne.u32 ~inside, ~word, 0;"
        if space != "global" and self._knows_shared:  # Dynamic shared memory comes last.
            yield f"{'mov' if space else 'cvta.shared'}.u64 ~temp, $cudrv_dynamic;"
            yield _DYNAMIC_SIZE
            yield "add.u64 ~high, ~high, ~temp;"
            yield "add.u64 ~temp, ~address, ~size;"
            yield "setp.eq.u32 ~fails, 0, 0;" if space else "isspacep.shared ~fails, ~address;"
            yield "@~fails setp.le.u64 ~inside, ~temp, ~high;"


def _limits_of(site: Site) -> Iterator[Limit]:
    size = site.size if isinstance(site.size, int) else 0
    return (Limit(origin, site.access.writes, size, site.origins) for origin in site.origins)


def _named(line: str) -> str:
    return line.replace("~", _PREFIX)


def _instead(site: Site, body: Body, text: str) -> Iterator[str]:
    """What takes the place of a skipped instruction."""
    instruction = body.instructions[site.access.index]
    if instruction.op != "cp":
        for name in instruction.results:
            if declared := body.register_type(name):
                yield _zeroed(spelling(name), BITS.get(declared.rpartition(".")[2], 32))
        return
    operands = text.rstrip(";").split(",")
    if site.access.space == "global" and not site.access.writes:
        yield ",".join([operands[0], " [$cudrv_zeros]", *operands[2:]]) + ";"
    elif "mbarrier::complete_tx::bytes" in instruction.modifiers:
        size, barrier = operands[2:4]
        yield f"mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 {barrier}, {size};"


def _zeroed(register: str, bits: int) -> str:
    if bits == 8:
        return f"cvt.u8.u16 {register}, 0;"
    return f"mov.b{bits} {register}, {'{0, 0}' if bits == 128 else 0};"
