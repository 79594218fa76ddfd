"""Splits the body of one kernel or function into instructions, in linear time."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TypeAlias

from cudrv._code.ptx.text import COMMENT, COMMENT_OR_STRING, NAME, NUMBER, integer

MAX_INSTRUCTIONS = 20_000  # cudrv claims nothing about a longer body.
_MAX_STATEMENTS = 5 * MAX_INSTRUCTIONS  # Labels, braces, comments and directives count too.
_MAX_NESTING = 16
ENDINGS = ("ret", "exit", "trap", "brx")  # Like `bra`, these do not go on to the next instruction.

_STATEMENT = re.compile(
    rf"\s*+(?:(?P<skipped>{COMMENT}|#[^\n]*+)|(?P<brace>[{{}}])|(?P<label>{NAME})\s*+:(?!:)"
    r"|\.loc\s(?P<loc>[\d\s]*+(?:,\s*+function_name[^,]*+,\s*+inlined_at[\d\s]*+)?)"
    rf'|(?P<text>(?:[^;/"]++|{COMMENT_OR_STRING.pattern}|/)*+);)'
)
_HEAD = re.compile(rf"(?:@\s*+(!?)\s*+({NAME})\s*+)?([a-z]\w*+(?:\s*+\.[\w:]++)*+)\s*+")
_OPERAND = re.compile(r"(?:[^,\[{(]++|\[[^\]]*+\]?|\{[^}]*+\}?|\([^)]*+\)?)++")
_NAMES = re.compile(rf"(?<![\w.$%]){NAME}(?:\.\w++)?")
_REGISTER = re.compile(r"%\w++").fullmatch
_INTEGER = re.compile(rf"\+?(-?)({NUMBER})")
# Instructions whose first operand is not a result, though it is not an address either.
_WITHOUT_RESULTS = {"bra", "brx", "bar", "barrier", "nanosleep", "stackrestore", "call"}
_LANES = dict(zip("xyzwrgba", "xyzwxyzw", strict=True))


class Unread:
    """An operand that is only known to mention `names`: a float, or an expression."""

    __slots__ = ("names",)

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names


class Address(Unread):
    """`[base + offset]`. The offset is `None` for any other form, such as a texture's."""

    __slots__ = ("base", "offset")

    def __init__(self, names: tuple[str, ...], offset: int | None) -> None:
        self.names, self.offset = names, offset
        self.base = names[0] if names else None


Operand: TypeAlias = "int | str | Unread | tuple[Operand, ...]"
"""A name starts with "!" if it is negated. A tuple is `{a, b}`, `(a, b)` or `a|b`."""


class Instruction:
    """`@guard op.modifiers operands;`, which is `text[start:end]`.

    `results` and `reads` are the names that it assigns and the others that it mentions, without
    the guard. `loc` has the file number and line of its source, and then of each call that this
    was inlined at.
    """

    __slots__ = (
        *("op", "modifiers", "guard", "is_negated", "operands"),
        *("results", "reads", "start", "end", "loc"),
    )
    op: str
    modifiers: tuple[str, ...]
    guard: str | None
    is_negated: bool
    operands: tuple[Operand, ...]
    results: tuple[str, ...]
    reads: tuple[str, ...]
    start: int
    end: int
    loc: tuple[tuple[int, int], ...]


class Body:
    """The statements in `text[start:end]`, which includes the braces.

    Inline assembly reuses names inside braces, so a name that is declared in an inner scope has
    "#" and the scope's number appended. `labels` gives the index of the instruction after each.
    `variables` has the declaration of each name that is not a register.
    """

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        self.variables: dict[str, str] = {}
        self._bits: dict[str, int] = {}
        self._registers: dict[str, tuple[str, int]] = {}  # `%r<9>` is "%r<", with a count of 9.

    def register_type(self, name: str) -> str | None:
        """The type that a register is declared with, such as ".b64"."""
        plain, mark, scope = name.partition("#")
        return self._declared(plain.partition(".")[0], mark + scope)

    def register_bits(self, name: str) -> int:
        """The width of a register: 1 for a predicate, and 64 if it is not known."""
        if name not in self._bits:
            self._bits[name] = _width(self.register_type(name) or "")
        return self._bits[name]

    def _declared(self, name: str, suffix: str) -> str | None:
        if single := self._registers.get(name + suffix):
            return single[0]
        stem = name.rstrip("0123456789")
        for split in range(max(len(stem), len(name) - 9), len(name)):
            numbered = self._registers.get(f"{name[:split]}<{suffix}")
            if numbered and int(name[split:]) < numbered[1]:
                return numbered[0]
        return None


def spelling(name: str) -> str:
    """A name as it is written in the text."""
    return name.partition("#")[0]


def names_in(operand: Operand) -> tuple[str, ...]:
    """The registers and symbols in an operand."""
    if isinstance(operand, str):
        return (operand.lstrip("!"),)
    if isinstance(operand, tuple):
        return tuple(name for each in operand for name in names_in(each))
    return () if isinstance(operand, int) else operand.names


def read_body(text: str, start: int) -> Body | None:
    """Read from the "{" at `start` to its match. Return `None` if it is damaged or too long."""
    return _Reader(start).read(text)


class _Reader:
    def __init__(self, start: int) -> None:
        self.body = Body(start)
        self.scopes: tuple[str, ...] = ()  # The suffix of each open scope, innermost first.
        self.vectors: dict[str, int] = {}
        self.inlined: dict[tuple[str, ...], tuple[tuple[int, int], ...]] = {}
        self.branches: list[tuple[Instruction, tuple[str, ...]]] = []
        self.outer_operands: dict[str, tuple[Operand, tuple[str, ...]]] = {}

    def read(self, text: str) -> Body | None:
        body, position = self.body, self.body.start
        loc: tuple[tuple[int, int], ...] = ()
        for number in range(_MAX_STATEMENTS):
            match = _STATEMENT.match(text, position)
            if match is None or len(body.instructions) > MAX_INSTRUCTIONS:
                break
            kind, position = match.lastgroup, match.end()
            if kind == "text":
                statement = match["text"]
                if "/" in statement or '"' in statement:
                    statement = COMMENT_OR_STRING.sub(" ", statement)
                if statement.startswith("."):
                    self._declare(statement)
                elif instruction := self._instruction(statement):
                    instruction.start, instruction.end = match.start("text"), position
                    instruction.loc = loc
                    body.instructions.append(instruction)
                elif statement.strip():
                    break
            elif kind == "label" and self.scopes:
                body.labels[match["label"] + self.scopes[0]] = len(body.instructions)
            elif kind == "loc":
                loc = self._location(match["loc"])
            elif match["brace"] == "{":
                self.scopes = (f"#{number}" if self.scopes else "", *self.scopes)
                if len(self.scopes) > _MAX_NESTING:
                    break
            elif match["brace"]:
                self.scopes = self.scopes[1:]
                if not self.scopes:
                    body.end = position
                    self._resolve_labels()
                    return body
        return None

    def _declare(self, statement: str) -> None:
        suffix = self.scopes[0] if self.scopes else ""
        if statement.startswith(".reg"):
            qualifiers = re.findall(r"\.\w++", statement)
            for name, count in re.findall(
                rf"(?<![\w.])({NAME})(?:\s*+<\s*+(\d{{1,9}}))?", statement
            ):
                key = name + ("<" if count else "") + suffix
                self.body._registers[key] = "".join(qualifiers[1:]), int(count or 0)
            self.vectors.update((each, int(each[2])) for each in {".v2", ".v4"} & {*qualifiers})
        elif statement.startswith((".shared", ".local", ".param", ".global", ".const", ".extern")):
            for name in _NAMES.findall(statement.partition("=")[0]):
                self.body.variables[name + suffix] = statement

    def _location(self, directive: str) -> tuple[tuple[int, int], ...]:
        here, _, rest = directive.partition(",")
        place, caller = tuple(here.split()), tuple(rest.rpartition("inlined_at")[2].split())
        chain = _line_of(place) + (self.inlined.get(caller) or _line_of(caller))
        self.inlined[place] = chain = chain[: _MAX_NESTING - 1] + chain[_MAX_NESTING - 1 :][-1:]
        return chain

    def _instruction(self, statement: str) -> Instruction | None:
        head = _HEAD.match(statement)
        if head is None:
            return None
        new = Instruction()
        negation, guard, opcode = head.groups()
        new.op, new.modifiers = op, modifiers = _opcode(opcode)
        new.guard, new.is_negated = guard and self._scoped(guard), bool(negation)
        rest = statement[head.end() :]
        operands: list[Operand] = []
        new.results = ()
        reads: tuple[str, ...] = ()
        # Most operands were seen before, and outside any inner scope they mean the same.
        seen = self.outer_operands if len(self.scopes) == 1 else {}
        for part in map(str.strip, _OPERAND.findall(rest)):
            if part not in seen:
                is_plain = seen is self.outer_operands and not self.vectors and _REGISTER(part)
                operand = part if is_plain else self._operand(part)
                seen[part] = operand, (part,) if is_plain else names_in(operand)
            operand, names = seen[part]
            if not operands and _is_result(op, modifiers, operand):
                new.results = names
            else:
                reads += names
            operands.append(operand)
            if len(operands) > 1024:
                return None
        new.operands, new.reads = tuple(operands), reads
        if op == "bra":
            self.branches.append((new, self.scopes))
        return new

    def _operand(self, text: str) -> Operand:
        if _NAMES.fullmatch(text):
            return 32 if text == "WARP_SZ" else self._name(text)
        text = "".join(text.split()) if " " in text or "\t" in text or "\n" in text else text
        if (number := _number(text)) is not None:
            return number
        if text[:1] == "!" and _NAMES.fullmatch(text, 1):
            return "!" + self._scoped(text[1:])
        if text[:1] + text[-1:] in ("{}", "()") and not re.search(r"[{(]", text[1:]):
            parts = text[1:-1].split(",")
            if len(parts) > 1 or text[0] == "{" or _NAMES.fullmatch(parts[0]):
                return tuple(map(self._operand, parts))
        found = _NAMES.findall(text)
        if len(found) == 2 and text == "|".join(found):
            return tuple(map(self._name, found))
        names = tuple(name for each in found for name in names_in(self._name(each)))
        if text[:1] != "[":
            return Unread(names)
        offset = text[1:-1].removeprefix(found[0]) if found else text[1:-1]
        return Address(names, _number(offset) if offset else 0)

    def _name(self, text: str) -> Operand:
        name, dot, part = text.partition(".")
        scoped = self._scoped(name)
        if not dot and not self.vectors:
            return scoped
        declared = self.body.register_type(scoped)
        if declared is None:
            return text if dot else scoped  # A special register, such as %tid.x.
        lanes = self.vectors.get(declared[:3])
        if lanes is None:
            return scoped  # Video instructions select bytes, as in r.b0.
        suffix = scoped[len(name) :]
        if dot:
            return f"{name}.{_LANES.get(part, part)}{suffix}"
        return tuple(f"{name}.{lane}{suffix}" for lane in "xyzw"[:lanes])

    def _scoped(self, name: str) -> str:
        for suffix in self.scopes[:-1]:
            if name + suffix in self.body.variables or self.body._declared(name, suffix):
                return name + suffix
        return name

    def _resolve_labels(self) -> None:
        """A branch may come before its label, so its scope is known only at the end."""
        for branch, scopes in self.branches:
            label = spelling(branch.reads[0]) if branch.reads else ""
            found = (label + suffix for suffix in scopes if label + suffix in self.body.labels)
            branch.operands, branch.reads = (next(found, label),), ()


@lru_cache(maxsize=64)
def _width(declared: str) -> int:
    width = {"red": 1, ".b8": 8, ".u8": 8, ".s8": 8}.get(declared[-3:])
    return width or {"16": 16, "32": 32, "x2": 32}.get(declared[-2:], 64)


@lru_cache(maxsize=1024)
def _opcode(text: str) -> tuple[str, tuple[str, ...]]:
    op, *modifiers = "".join(text.split()).split(".")
    return op, tuple(modifiers)


def _is_result(op: str, modifiers: tuple[str, ...], first: Operand) -> bool:
    if op in _WITHOUT_RESULTS:
        return isinstance(first, tuple) if op == "call" else "red" in modifiers
    return not isinstance(first, Unread) and "dealloc" not in modifiers


def _number(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return match and (-integer(match[2]) if match[1] else integer(match[2]))


def _line_of(numbers: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    if len(numbers) < 2 or not all(each.isdecimal() and len(each) < 10 for each in numbers):
        return ()
    return ((int(numbers[0]), int(numbers[1])),)
