"""`Footprint`: what a launch is certain to touch, for arguments as a user writes them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from cudrv._code.binary.params import Param
from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._code.ptx.program import AND, EQ, SELECT, Program, apply, wrapped
from cudrv._pickles import pickled_by_name
from cudrv._util.formatting import counted

_ARRAY_PROTOCOLS = ("__cuda_array_interface__", "__dlpack__", "__array_interface__")


class Shape(Protocol):
    """What a footprint needs of a `LaunchConfig`."""

    @property
    def grid_dim(self) -> tuple[int, int, int]:
        """The blocks in the grid."""

    @property
    def block_dim(self) -> tuple[int, int, int]:
        """The threads in a block."""

    @property
    def shared_mem_bytes(self) -> int:
        """The dynamic shared memory of a block."""


@pickled_by_name
@dataclass(frozen=True)
class Footprint:
    """What a launch is certain to touch, by the kernel's PTX. It may touch more.

    `params` has, for each parameter, the range of byte offsets from its lowest to its highest
    certain access, or `None`. `shared_mem_bytes` is the dynamic shared memory that it needs.
    """

    params: tuple[range | None, ...]
    shared_mem_bytes: int


def footprint_of(
    params: Sequence[Param], config: Shape, args: Sequence[object], code: KernelCode | None = None
) -> Footprint:
    """The footprint of a launch. `code` is needed only for a kernel that has no parameters."""
    if not hasattr(config, "grid_dim"):
        raise TypeError(f"config must be a LaunchConfig, not {type(config).__name__}")
    if len(args) != len(params):
        raise TypeError(f"the kernel takes {counted(len(params), 'argument')}, but got {len(args)}")
    code = params[0]._code if params else code
    spans: list[range | None] = [None] * len(params)
    footprints = code.footprints if code and all(config.grid_dim) else None
    if footprints is None or any(param._usage is None for param in params):
        return Footprint(tuple(spans), 0)
    program, shared = footprints.program, 0
    inputs = [_input(params, args, *each) for each in program.inputs]
    values = [*config.grid_dim, *config.block_dim, config.shared_mem_bytes, *inputs]
    for touch in footprints.touches_in(_partly_run(program, values)):
        if isinstance(touch.origin, str):
            shared = shared if touch.is_static else max(shared, touch.stop)
        elif params[touch.origin[0]].size == 8:
            span = spans[touch.origin[0]] or range(touch.start, touch.stop)
            wider = range(min(span.start, touch.start), max(span.stop, touch.stop))
            if wider != spans[touch.origin[0]] and touch.is_used():
                spans[touch.origin[0]] = wider
    return Footprint(tuple(spans), shared)


def _input(params: Sequence[Param], args: Sequence[Any], index: int, offset: int, size: int) -> Any:
    """The integer in some bytes of an argument. It is `...` for an array, and `None` if unknown."""
    param, value = params[index], args[index]
    which = f"argument {index + 1} of {len(params)}"
    if value is None or value is ... or _is_array(value):
        if param.size == 8 and param.is_pointer is not False:
            return 0 if value is None else ... if size == 8 else None
        if param.size <= 8:
            raise TypeError(f"{which} is not a pointer, so the footprint needs its value")
    elif isinstance(value, (float, str)) and (param._ptx or "").startswith((".u", ".s")):
        raise TypeError(f"{which} must be an integer, not {type(value).__name__}")
    with suppress(TypeError):
        number = operator.index(value)
        if not -(1 << 8 * param.size - 1) <= number < 1 << 8 * param.size:
            raise OverflowError(f"{which} has {param.size} bytes, which cannot hold {number:,}")
        return wrapped(number >> 8 * offset, 8 * size)
    with suppress(TypeError):
        if len(data := bytes(memoryview(value))) == param.size:
            return int.from_bytes(data[offset : offset + size], "little", signed=True)
    return None


def _is_array(value: object) -> bool:
    """A NumPy scalar or record is a value, though it has the interface of an array."""
    is_host_value = type(value).__module__ == "numpy" and not getattr(value, "ndim", 0)
    return not is_host_value and any(
        hasattr(type(value), name) or name in getattr(value, "__dict__", ())
        for name in _ARRAY_PROTOCOLS
    )


def _partly_run(program: Program, values: Sequence[Any]) -> list[int | None]:
    """The registers that can be computed. Of `...`, it is known only that it is not null."""
    registers = [*values, *program.constants]
    for op, *operands in program.steps:
        a, b, c = (registers[each] for each in operands)
        if op == SELECT and isinstance(a, int):
            registers.append(b if a else c)
        elif isinstance(a, int) and isinstance(b, int):
            registers.append(apply(op, a, b, 0))
        else:
            is_zero = (op == EQ and {a, b} == {..., 0}) or (op == AND and 0 in (a, b))
            registers.append(0 if is_zero else None)
    return [None if each is ... else each for each in registers]
