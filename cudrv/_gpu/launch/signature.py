"""A kernel's parameters, and binding a list of arguments to them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cudrv._code.binary.footprint import Footprint, footprint_of
from cudrv._code.binary.params import Param, describe_param, may_be_triton_scratch
from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._gpu.core import core
from cudrv._gpu.launch.binding import Binder, Bound, Watch
from cudrv._gpu.launch.lengths import Lengths, lengths_of, matches
from cudrv._gpu.launch.loaded_kernel import Kernel
from cudrv._gpu.launch.rules import Rule, rule_for
from cudrv._gpu.launch.scalars import Mismatch
from cudrv._gpu.launch.structs import native_details, path_at, with_path
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.ordering import Operand
from cudrv._gpu.runtime.stream_state import StreamState, default_stream
from cudrv._util.formatting import shorten
from cudrv.launch_config import LaunchConfig

if TYPE_CHECKING:
    from cudrv._code.binary.triton_metadata import TritonKernel

_learning = threading.RLock()
_MOST_VIEWS = 64


class Signature(core.Signature):
    """A kernel with one description of its parameters. `signature=` can give it several.

    The kernel's `code` is read when `rules` is first asked for, and that also sets `lengths`. The C
    core works from `table`, `details` and `program`. The last `hidden` rules in them are for null
    pointers that cudrv appends to the user's arguments. `variables` has the operands for the
    module's variables that the kernel uses by name.
    """

    context: ContextState
    kernel: Kernel
    default_stream: StreamState
    triton: TritonKernel | None = None
    grid_sync: Lengths | None = None
    """If it `syncs_grid`, footprints whose last pointer is touched where it does."""

    def __init__(self, kernel: Kernel, params: tuple[Param, ...], code: KernelCode) -> None:
        self.context = kernel.context
        self.kernel = kernel
        self.label = kernel.label
        self.default_stream = default_stream(kernel.context)
        self.params = self._real_params = params
        self.places = [(index, 0, param.size) for index, param in enumerate(params)]
        self.code = code
        self.lengths: Lengths | None = None
        self._last_numbers: list[tuple[object, Bound]] = [(object(), (b"", ()))] * len(params)
        self._known_views: list[dict[object, Any]] = [{} for _ in params]

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """The rule for each of the user's arguments."""
        rules = tuple(map(rule_for, self.params))
        self._learn(rules, is_native=True)
        return rules

    def _learn(self, rules: Sequence[Rule], is_native: bool) -> None:
        visible = len(self.params)
        lengths = lengths_of(self.code, self.places, visible)
        self._find_grid_sync()
        table, details = b"".join([rule.native for rule in rules]), map(native_details, rules)
        variables = self.kernel.variables.used_by(self.code)
        with _learning:
            if self.table is None:  # Another thread's launch may be using the first ones.
                self.variables = variables
                self.lengths, self.program = lengths, lengths.native() if lengths else None
                self.details, self.hidden = tuple(details), len(rules) - visible
                self.is_native, self.table = is_native, table

    def _find_grid_sync(self) -> None:
        if self.code.usage and (-1, "%envreg1") in self.code.usage.values.users:
            from cudrv._code.ptx.hazards import grid_sync_probe  # Few kernels need it.

            if probe := grid_sync_probe(self.code):
                places = [*self.places, (len(self.places), 0, 8)]
                self.grid_sync, self.syncs_grid = lengths_of(probe, places, 0), True

    @cached_property
    def never_waits(self) -> bool:
        """Whether its code shows that it never waits for the kernel before it."""
        from cudrv._code.ptx.hazards import may_wait_for_previous_grid

        return not may_wait_for_previous_grid(self.code)

    def matches_its_code(self) -> bool:
        """Whether the kernel's PTX was read, and has the parameters that the driver reports."""
        return matches(self.code, self.places)

    def place_of(self, param: int, offset: int) -> tuple[int, int]:
        """The argument that holds a byte of one of the kernel's parameters, and where."""
        argument, start, _ = self.places[param]
        return argument, start + offset

    def bind(
        self, index: int, value: Any, stream: StreamState | None, watch: Watch | None = None
    ) -> Bound:
        """Check and pack one argument, for work on `stream` if that is known already."""
        try:
            return self._bind(Binder(self.context, stream, watch), index, value)
        except Mismatch as mismatch:
            raise self._refusal(index, mismatch) from None

    def _bind(self, binder: Binder, index: int, value: object) -> Bound:
        return binder.bind(self.rules[index], value)

    def bind_all(self, args: Sequence[Any], stream: StreamState | None) -> list[Bound]:
        """Check and pack a whole list of arguments.

        A number cannot change, and nor can a view of one of our allocations. So each parameter
        remembers how its last number and its recent views were bound, but keeps no memory alive.
        """
        rules, numbers, binder = self.rules, self._last_numbers, None
        bound: list[Bound] = []
        if len(args) != len(rules):
            self.check_count(len(args))
        for index, value in enumerate(args):
            (number, each), key = numbers[index], None
            if value is number:
                bound.append(each)
                continue
            if isinstance(value, core.View) and (memory := value._allocation) and memory.kind:
                key = memory.serial, value._ptr, value._nbytes, value._strides, id(value._element)
                if known := self._known_views[index].get(key):
                    data, start, stop, writes, _ = known
                    bound.append((data, ((memory, start, stop, writes),)))
                    continue
            binder = binder or Binder(self.context, stream)
            try:
                bound.append(each := binder.bind(rules[index], value))
            except Mismatch as mismatch:
                raise self._refusal(index, mismatch) from None
            if key and len(each[1]) == 1 and each[1][0][0] is memory:
                if len(views := self._known_views[index]) >= _MOST_VIEWS:
                    views.clear()
                views[key] = each[0], *each[1][0][1:], value._element  # That keeps its id.
            elif type(value) is int or type(value) is float:
                numbers[index] = value, each
        return bound

    def _refusal(self, index: int, mismatch: Mismatch) -> Exception:
        param = self.params[index]
        reason = with_path(mismatch.reason, (param.name or "argument") + mismatch.path)
        if param._usage and param._usage.is_narrow_address:
            reason += (
                " The kernel uses this parameter as an address, but declares it with 32 bits, "
                "which cannot hold one. Declare it as .u64, and load it with ld.param.u64."
            )
        return mismatch.error(f"{self.position(index)}: {reason}\n  {self.spelled()}")

    def freeze(self, index: int, value: object) -> object:
        """Check one argument, and return what to keep of it: its arrays, and copies of the rest."""
        data, operands = self.bind(index, value, None)
        if operands and isinstance(value, dict | tuple | list):
            return Binder(self.context, None).frozen(self.rules[index], value)
        return value if operands else data

    def footprint(self, config: LaunchConfig, args: Sequence[object]) -> Footprint:
        """What a launch is certain to touch. `...` stands for any array."""
        self.check_count(len(args))
        data = {
            index: self.bind(index, _with_addresses(arg), None)[0]
            for index, arg in enumerate(args)
            if arg is not ...
        }
        pieces = [data[i][at : at + size] if i in data else ... for i, at, size in self.places]
        found = footprint_of(self._real_params, config, pieces, self.code)
        spans = dict(zip(self.places, found.params, strict=True))
        params = (spans.get((index, 0, param.size)) for index, param in enumerate(self.params))
        return Footprint(tuple(params), found.shared_mem_bytes)

    def supplied(self, config: LaunchConfig, stream: StreamState) -> list[Bound]:
        """The arguments that cudrv adds after the user's."""
        return []

    def for_driver(self, data: Sequence[bytes]) -> Sequence[bytes]:
        """The bytes of each of the machine code's parameters, from those of each argument."""
        return data

    def check_update(self, used: Sequence[tuple[Operand, ...]], config: LaunchConfig) -> None:
        """Raise if a captured launch, whose operands are `used`, cannot change to `config`."""

    def check_count(self, count: int) -> None:
        """Raise unless the kernel has this many parameters."""
        wanted = len(self.params)
        if count == wanted:
            return
        missing = self.params[count:]
        message = f"{self.label} takes {wanted} argument{'s' * (wanted != 1)}, and got {count}."
        if missing:
            message += f" The first one missing is {self._argument(count)}."
        if count == 1 < wanted:
            message += " If you have the arguments in a tuple, unpack it: launch(config, *args)."
        message += f"\n  {self.spelled()}"
        if missing and "[abi:v" in self.label:  # Numba tags its symbols in this way.
            message += (
                "\nNumba passes each array as several arguments: None, None, a.size, its item "
                "size, a, *a.shape, *a.strides, with the strides in bytes."
            )
        elif may_be_triton_scratch(missing):
            message += (
                "\nTriton appends scratch pointers to its kernels. If this is a Triton kernel, "
                "load it with Context.load_triton, which supplies them, or pass None for each one "
                "whose size is zero."
            )
        raise TypeError(message)

    def spelled(self) -> str:
        """The kernel's name and parameters, as far as they are known."""
        return f"{self.label}({shorten(', '.join(map(_spell, self.params)), 400)})"

    def position(self, index: int) -> str:
        """The kernel and one of its arguments, for a message."""
        return f"{self.label}, {self._argument(index)}"

    def field(self, index: int, offset: int) -> str:
        """The member at a byte offset in an argument, for a message."""
        param = self.params[index]
        name = shorten(param.name or f"argument {index + 1}")
        path = path_at(param._c, offset)
        return name + path if path else f"byte {offset} of {name}"

    def _argument(self, index: int) -> str:
        param, counted = self.params[index], f"argument {index + 1} of {len(self.params)}"
        is_declared = param._c or param.name
        return f"{counted} (index {index}, {shorten(_spell(param))})" if is_declared else counted


def _with_addresses(value: object) -> object:
    """A struct with some well-aligned address for each `...` in it."""
    if isinstance(value, dict):
        return {name: _with_addresses(each) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [_with_addresses(each) for each in value]
    return 2**46 if value is ... else value


def _spell(param: Param) -> str:
    return f"{describe_param(param)} {param.name or ''}".rstrip()
