"""One kernel with the functions and variables that it uses, as a module of its own.

The new module runs beside the original, so it must share the original's variables. Each one in
global memory becomes a register that holds the original's address.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from cudrv._code.ptx.callees import call_graph, target_of
from cudrv._code.ptx.declarations import Ptx
from cudrv._code.ptx.instructions import Body, Instruction
from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._code.ptx.symbols import FUNCTION, Variable

_PRAGMA, _NO_UNROLLING = r'\.pragma\b[^;"]*+;', '.pragma "nounroll";'  # Strings are blank by now.
# A line number would need the file's debug sections.
_DROPPED = _PRAGMA + r"|\.loc\s[\d\s]*+(?:,\s*+function_name[^,]*+,\s*+inlined_at[\d\s]*+)?"
_REGISTER_LIMITS = r"\.(?:maxnreg|minnctapersm|maxnctapersm)\s++\w++"
_OLDEST_VERSION = (4, 1)  # It has %dynamic_smem_size, and sm_50 with its 64-bit atomics.


class Unsupported(Exception):
    """A changed copy of the kernel might not do what the original does."""


class Excerpt:
    """`bodies` has each function before its callers, and so the kernel last.

    `variables` are those that they use, of the ones that are declared outside any function.
    """

    def __init__(self, code: KernelCode) -> None:
        ptx, body, usage = code.ptx, code.body, code.usage
        if not (isinstance(ptx, Ptx) and body and usage and usage.callees.is_complete):
            raise Unsupported
        self.name, self.ptx, self.usage = code.name, ptx, usage
        symbols = ptx.symbols
        try:
            order = [*TopologicalSorter(call_graph(symbols, code.name, body)).static_order()]
        except CycleError:  # Larger frames could overflow the stack.
            raise Unsupported from None
        found = {name: symbols.function_body(name) for name in order[:-1]}
        self.bodies = {name: each for name, each in found.items() if each} | {code.name: body}
        self._system_calls = {name for name, each in found.items() if not each}
        self._used = {name: self._variables_of(each) for name, each in self.bodies.items()}
        used = {name for names in self._used.values() for name in names}
        self.variables = {name: each for name, each in symbols.variables.items() if name in used}

    @property
    def is_for_debugging(self) -> bool:
        """Whether `.target` turns optimisation off. That of a copy cannot, as it has no DWARF."""
        return bool(re.search(r"\.target\b[\w\s,]*\bdebug\b", self.ptx.symbols.code))

    def _variables_of(self, body: Body) -> list[str]:
        symbols, found = self.ptx.symbols, []
        names = (name for each in body.instructions if each.op != "call" for name in each.reads)
        for name in dict.fromkeys(names):
            if body.register_type(name):
                continue
            variable = symbols.variable(name, body)
            if name in body.variables:
                self._require_stateless(name, variable)
            elif variable:
                found.append(name)
            elif symbols.function_body(name):  # Another kernel might call the copy's address.
                raise Unsupported
        return found

    def _require_stateless(self, name: str, variable: Variable | None) -> None:
        """The copy will have its own instance of this variable."""
        usage = (self.usage.variables or {}).get(name)
        is_global = variable and variable.space == "global"
        if variable and is_global and (not variable.size or (usage and usage.is_written)):
            raise Unsupported

    def preamble(self, addresses: Mapping[str, int]) -> str:
        """The module up to its first function, given the addresses of the original's variables."""
        major, minor = max(self.ptx.version, _OLDEST_VERSION)
        target = re.sub(r"sm_[234]\d$", "sm_50", self.ptx.target)
        lines = [f".version {major}.{minor}", f".target {target}", ".address_size 64"]
        for name, variable in self.variables.items():
            declaration = ".extern " * variable.is_extern + variable.declaration
            if name not in addresses:
                self._require_stateless(name, variable)
            elif variable.space == "global":
                continue
            elif variable.mentions:  # What they name is not here, and a copy brings the value.
                declaration = declaration.partition("=")[0] + ";"
            lines.append(declaration)
        if self._system_calls:
            declared = re.finditer(FUNCTION, self.ptx.symbols.code)
            lines += (f".extern {f[0]}" for f in declared if f["name"] in self._system_calls)
        return "\n".join(dict.fromkeys(lines))

    def function(
        self,
        name: str,
        addresses: Mapping[str, int],
        parameter: str,
        opening: str,
        texts: Mapping[int, str],
    ) -> str:
        """A function with one more `parameter`, `opening` for its "{", and new `texts` by index."""
        code, body = self.ptx.symbols.code, self.bodies[name]
        start = code.rfind(".entry" if name == self.name else ".func", 0, body.start)
        header = re.sub(_REGISTER_LIMITS, "", appended(code[start : body.start], name, parameter))
        pieces = [".visible " * (name == self.name), header, opening, "\n"]
        for used in self._used[name]:
            if used in addresses and self.variables[used].space == "global":
                pieces.append(f".reg .b64 {used};\nmov.u64 {used}, {addresses[used]};\n")
        position = body.start + 1
        for index, text in texts.items():
            pieces += (self._between(position, body.instructions[index].start), text)
            position = body.instructions[index].end
        return re.sub(_DROPPED, " ", "".join([*pieces, self._between(position, body.end)]))

    def _between(self, start: int, stop: int) -> str:
        """Some code, with the pragmas that stop unrolling, as that can change what is fused."""

        def restored(pragma: re.Match[str]) -> str:
            written = self.ptx.text[start + pragma.start() : start + pragma.end()]
            return _NO_UNROLLING if '"nounroll"' in written else ""

        return re.sub(_PRAGMA, restored, self.ptx.symbols.code[start:stop])

    def calls_to(self, name: str) -> list[tuple[str, int]]:
        """The call of a function, the call of its caller, and so on while there is only one."""
        calls = [
            (caller, index)
            for caller, body in self.bodies.items()
            for index, each in enumerate(body.instructions)
            if each.op == "call" and target_of(each) == name
        ]
        return calls + self.calls_to(calls[0][0]) if len(calls) == 1 else []

    def text_of(self, instruction: Instruction) -> str:
        """An instruction as it is written, without its comments."""
        return self.ptx.symbols.code[instruction.start : instruction.end]

    def with_argument(self, call: Instruction, argument: str) -> str:
        """A call that passes one more argument."""
        return appended(self.text_of(call), target_of(call), argument, ", ")


def appended(text: str, name: str, item: str, separator: str = "") -> str:
    """Add an item to the list in parentheses after a name, which may have no list."""

    def extended(match: re.Match[str]) -> str:
        items = filter(str.strip, (match[1] or "", item))
        return f"{name}{separator}({', '.join(items)})"

    listed = rf"(?<![\w$.]){re.escape(name)}(?![\w$])(?:\s*+,?\s*+\(([^()]*+)\))?"
    return re.sub(listed, extended, text, count=1)
