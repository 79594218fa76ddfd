"""Refusing a launch whose footprint does not fit, with the thread that proves it and the fix."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cudrv._code.ptx.declarations import Ptx
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.launch.diagnosis import launch_error, prepare
from cudrv._gpu.launch.extents import Extent, array_at, parent_extent
from cudrv._gpu.launch.lengths import LOWEST_ADDRESS, Lengths, Misfit, Pointer
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.runtime.ordering import Operand
from cudrv._util.formatting import shorten
from cudrv.errors import OutOfBoundsError
from cudrv.launch_config import LaunchConfig

if TYPE_CHECKING:
    from cudrv._code.ptx.footprints import Touch
    from cudrv._code.toolchain.locations import Place

_NOT_LAUNCHED = "Nothing was launched."


def check_lengths(
    signature: Signature,
    config: LaunchConfig,
    data: Sequence[bytes],
    used: Sequence[Sequence[Operand]],
    args: Sequence[object] = (),
) -> list[Operand]:
    """Raise if some thread is certain to go out of bounds. Return the halos that are read.

    `data` and `used` are the bound arguments. `args` only make the message more exact.
    """
    if signature.grid_sync and not config.cooperative:
        _refuse_grid_sync(signature, signature.grid_sync, config, data)
    if signature.lengths is None:
        return []
    try:
        return signature.lengths.check(config, data, used)
    except Misfit as misfit:
        pointer = misfit.pointer
    prepare(signature.kernel, config)  # A config that cannot launch at all is the first mistake.
    refusal = _Refusal(signature, signature.lengths, config, data)
    if pointer is None:
        raise refusal.of_shared_memory()
    raise refusal.of_pointer(pointer, used[pointer.argument], args)


def _refuse_grid_sync(
    signature: Signature, probe: Lengths, config: LaunchConfig, data: Sequence[bytes]
) -> None:
    prepare(signature.kernel, config)
    for touch in probe.footprints.touches(probe.values(config, data)):
        if touch.origin == (len(signature.places), 0):
            raise launch_error(
                signature.kernel,
                f"thread {touch.thread} of block {touch.block} would reach grid.sync(), which "
                "traps unless the launch is cooperative. Pass cooperative=True in LaunchConfig.",
            )


class _Refusal:
    def __init__(
        self, signature: Signature, lengths: Lengths, config: LaunchConfig, data: Sequence[bytes]
    ) -> None:
        self._signature, self._lengths, self._config, self._data = signature, lengths, config, data
        self._values = lengths.values(config, data)
        self._touches = lengths.footprints.touches(self._values)

    def of_shared_memory(self) -> Exception:
        touch = max(self._touches, key=lambda each: each.shared_mem_bytes)
        kernel = self._signature.kernel
        dynamic = (t for t in self._touches if isinstance(t.origin, str) and not t.is_static)
        needed = max((each.stop for each in dynamic), default=0)
        block = self._largest_block()
        smaller = f"The largest block that fits is {block}."
        if touch.is_static:
            has, fix = "its static shared array", smaller if block else "Make that array larger."
        else:
            has = f"the {self._config.shared_mem_bytes:,} bytes of dynamic shared memory"
            fix = f"Pass shared_mem_bytes={needed} in the LaunchConfig."
            if needed > kernel.most_dynamic_shared:
                fix = (
                    f"It needs {needed:,} bytes, and this GPU allows it "
                    f"{kernel.most_dynamic_shared:,}. {smaller if block else ''}"
                )
        problem = f"{_would(touch)} past {has}{self._because(touch)}. {fix.rstrip()}"
        return launch_error(kernel, f"{problem}\n{self._line(touch)}")

    def _largest_block(self) -> tuple[int, ...] | None:
        """The block with one axis cut as little as will fit the launch's shared memory."""
        run, block = self._lengths.footprints.program.run, self._config.block_dim
        for axis in sorted(range(3), key=lambda axis: -block[axis]):

            def is_too_large(side: int, at: int = 3 + axis) -> bool:
                values = [*self._values[:at], side, *self._values[at + 1 :]]
                return run(values)[0] > self._config.shared_mem_bytes

            if side := bisect.bisect(range(1, block[axis]), False, key=is_too_large):
                return (*block[:axis], side, *block[axis + 1 :])
        return None

    def of_pointer(
        self, pointer: Pointer, operands: Sequence[Operand], args: Sequence[object]
    ) -> Exception:
        index, offset = pointer.argument, pointer.offset
        address = int.from_bytes(self._data[index][offset : offset + 8], "little")
        touches = [each for each in self._touches if each.origin == pointer.origin]
        place = f"{self._signature.position(index)}: "
        if len(self._data[index]) > 8:
            place += f"at {self._signature.field(index, offset)}, "
        array = array_at(self._data[index], offset, address, operands) if address else None
        if not address:
            outside = [each for each in touches if each.used_start < LOWEST_ADDRESS]
        else:
            outside = [each for each in touches if array and _is_outside(each, array)]
        if not outside:
            touch = next(each for each in touches if (address + each.address) % each.alignment)
            return ValueError(
                f"{place}{_would(touch)} {touch.stop - touch.start} bytes at "
                f"{address + touch.address:#x}, a misaligned address. That "
                f"access needs a multiple of {touch.alignment} bytes, so slice the array, and pad "
                f"its rows, accordingly. {_NOT_LAUNCHED}\n{self._line(touch)}"
            )
        outside = [each for each in outside if each.is_write] or outside
        touch = max(outside, key=lambda each: max(each.used_stop, -each.used_start))
        view = self._view(index, array, args)
        size = view.element.size if view else self._element_size(index, touch)
        first, last = _elements(touch, touches, array, size)
        if array is None:
            what, fix = "through a null pointer", "Pass an array, and one that is not empty."
        else:
            element = touch.used_start if touch.used_start < array.low else touch.used_stop - 1
            what = f"element {element // size:,} of {_described(array, view, size)}"
            what += self._because(touch)
            fix = _fix(touch, array, self._causes(touch))
        return OutOfBoundsError(
            f"{place}{_would(touch)} {what}. {_NOT_LAUNCHED} {fix}\n{self._line(touch)}",
            index,
            (first, last),
            touch.is_write,
            touch.block,
            touch.thread,
            self._line(touch).location,
        )

    def _view(self, index: int, array: Extent | None, args: Sequence[object]) -> ArrayView | None:
        """The array as the user passed it, which an operand does not describe."""
        found: list[ArrayView] = []

        def note(view: ArrayView, operand: Operand, _: object) -> bytes:
            if array and operand[1:3] == (array.origin + array.low, array.origin + array.high):
                found.append(view)
            return view.ptr.to_bytes(8, "little")

        if args:
            self._signature.bind(index, args[index], None, note)
        return found[0] if found else None

    def _element_size(self, index: int, touch: Touch) -> int:
        dtype = self._signature.params[index].element_dtype
        return touch.stop - touch.start if dtype is None else dtype.base.itemsize

    def _causes(self, touch: Touch) -> dict[str, str]:
        """The name and the value of each integer that takes the thread there."""
        signature, found = self._signature, {}
        arguments = {self._lengths.places[param][0] for param in touch.causes}
        for (index, offset, size), value in zip(
            self._lengths.inputs, self._values[7:], strict=True
        ):
            if index not in arguments or index >= len(signature.rules):
                continue
            rule, name = signature.rules[index], signature.params[index].name
            if rule.size != size:
                name = self._signature.field(index, offset)
            else:
                name = f"argument {index + 1}" + (f" ({shorten(name)})" if name else "")
            is_unsigned = rule.kind == "integer" and not rule.low
            if rule.kind != "pointer" and not (size == 8 and value >= LOWEST_ADDRESS << 8):
                found[name] = f"{value % 2 ** (8 * size) if is_unsigned else value:,}"
        if found and touch.follows_grid:
            found["the grid"] = str(self._config.grid_dim)
        return found

    def _because(self, touch: Touch) -> str:
        config = self._config
        causes = [f"{name} is {value}" for name, value in self._causes(touch).items()]
        shape = f"the grid is {config.grid_dim} and the block is {config.block_dim}"
        return f", because {' and '.join(causes) or shape}"

    def _line(self, touch: Touch) -> Place:
        code = self._signature.code
        assert isinstance(code.ptx, Ptx) and code.body
        index = code.body.instructions.index(touch.instruction)
        return self._signature.kernel.provenance.locator.place(code.ptx, (code.name, index))


def _would(touch: Touch) -> str:
    verb = "write" if touch.is_write else "read"
    return f"thread {touch.thread} of block {touch.block} would {verb}"


def _limits(array: Extent, is_write: bool) -> tuple[int, int] | None:
    """How far a write or a read may go from the pointer, if that is known."""
    if is_write:
        return array.padded()[2:]
    parent = parent_extent(array.memory)
    return parent and (parent[0] - array.origin, parent[1] - array.origin)


def _is_within(touch: Touch, limits: tuple[int, int] | None) -> bool:
    return not limits or (limits[0] <= touch.used_start and touch.used_stop <= limits[1])


def _is_outside(touch: Touch, array: Extent) -> bool:
    return not _is_within(touch, _limits(array, touch.is_write)) and touch.is_used()


def _elements(
    touch: Touch, touches: Sequence[Touch], array: Extent | None, size: int
) -> tuple[int, int]:
    """The ends of what lies outside the bounds, of the ranges of the accesses that are alike."""
    low, high = (array and _limits(array, touch.is_write)) or (0, 0)
    ends = []
    for start in {each.instruction.start for each in touches if each.is_write == touch.is_write}:
        own = [each for each in touches if each.instruction.start == start]
        first, stop = min(each.used_start for each in own), max(each.used_stop for each in own)
        ends += [first, min(stop, low) - 1] if first < low else []
        ends += [max(first, high), stop - 1] if stop > high else []
    return min(ends) // size, max(ends) // size


def _described(array: Extent, view: ArrayView | None, size: int) -> str:
    count = (array.high - array.low) // size
    if view and view.strides:
        return f"a strided view of shape {view.shape}, which spans {count:,} elements"
    return f"an array of {count:,}"


def _fix(touch: Touch, array: Extent, causes: dict[str, str]) -> str:
    """What to change, with the way out if the kernel may be right to leave a view."""
    fix = f"Pass a longer array, or correct {' or '.join(causes) or 'the launch config'}."
    if touch.used_start < array.low:
        fix = f"Correct {' or '.join([*causes, 'the index in the kernel'])}."
    parent = _limits(array, False)
    if not touch.is_write:
        is_view = parent != (array.low, array.high)
        return (
            f"That is also outside the memory that the array is a view of. {fix}"
            if is_view
            else fix
        )
    if not _is_within(touch, parent):
        return fix
    raw = "the raw address inside `with stream.using(a):`, where a is the whole array"
    wider = "a wider view, such as a[k:], or " if touch.used_start >= array.low else ""
    return f"{fix} If the kernel is meant to write outside this view, pass {wider}{raw}."
