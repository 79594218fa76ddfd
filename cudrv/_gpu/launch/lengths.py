"""Holding a launch's footprint against its arrays and its shared memory.

The footprint comes from a program that the kernel's PTX gives, over the launch's dimensions and
integers. `lengths.c` makes the same tests, and leaves whatever fails there to this file.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._gpu.launch.extents import array_at, parent_extent
from cudrv._gpu.runtime.ordering import Operand
from cudrv.launch_config import LaunchConfig

if TYPE_CHECKING:
    from cudrv._code.ptx.footprints import Footprints

Place = tuple[int, int, int]
"""The argument that holds one of the kernel's parameters, and the offset and size in it."""
_DIMENSIONS = struct.Struct("=7I")
_read_address = struct.Struct("=Q").unpack_from
_OUTPUTS_EACH = 6
# A kernel may add a whole address to a null pointer.
LOWEST_ADDRESS = 2**32


class Pointer(NamedTuple):
    """A pointer with a footprint. `origin` is its parameter and offset in the kernel's terms."""

    argument: int
    offset: int
    origin: tuple[int, int]
    first_output: int


class Misfit(Exception):
    """A pointer may not fit its footprint or, if `pointer` is `None`, shared memory is short."""

    def __init__(self, pointer: Pointer | None) -> None:
        self.pointer = pointer


class Lengths:
    """A kernel's footprints, in terms of the user's arguments."""

    def __init__(self, footprints: Footprints, places: Sequence[Place], visible: int) -> None:
        self.footprints, self.places = footprints, places
        self.inputs = [
            (places[param][0], places[param][1] + offset, size)
            for param, offset, size in footprints.program.inputs
        ]
        self._pointers = [
            Pointer(places[param][0], places[param][1] + at, (param, at), 1 + _OUTPUTS_EACH * index)
            for index, (param, at) in enumerate(footprints.pointers)
            if places[param][0] < visible
        ]
        outputs = footprints.program.outputs
        self._reaches = [
            (each, *each[:2], itemgetter(*outputs[each.first_output :][:_OUTPUTS_EACH]))
            for each in self._pointers
        ]
        arguments = {index for index, _, _ in self.inputs}
        self._with_inputs: Any = itemgetter(*arguments) if arguments else len
        self._last: tuple[object, int, list[tuple[Any, ...]]] = None, 0, []

    def values(self, config: LaunchConfig, data: Sequence[bytes]) -> list[int]:
        """The program's inputs for a launch whose arguments are packed as `data`."""
        values = [*_DIMENSIONS.unpack(config._shape)]
        for index, at, size in self.inputs:
            values.append(int.from_bytes(data[index][at : at + size], "little", signed=True))
        return values

    def check(
        self, config: LaunchConfig, data: Sequence[bytes], used: Sequence[Sequence[Operand]]
    ) -> list[Operand]:
        """Raise `Misfit`, or return a read of each array together with the halo that it needs."""
        key = config._shape, self._with_inputs(data)
        known, shared, reaches = self._last
        if key != known:
            program = self.footprints.program
            registers = program.registers(self.values(config, data))
            reaches = [(p, index, at, pick(registers)) for p, index, at, pick in self._reaches]
            self._last = key, (shared := registers[program.outputs[0]]), reaches
        if shared > config.shared_mem_bytes:
            raise Misfit(None)
        halos: list[Operand] = []
        for pointer, index, offset, (start, stop, read_start, read_stop, zeros, ones) in reaches:
            (address,) = _read_address(data[index], offset)
            if address & zeros or ~address & ones:
                raise Misfit(pointer)
            if address and len(operands := used[index]) == 1:
                low, high = operands[0][1] - address, operands[0][2] - address
                if low <= start and low <= read_start and stop <= high and read_stop <= high:
                    continue  # It stays within the argument's only array, if that is even its own.
            if not address and min(start, read_start) < LOWEST_ADDRESS:
                raise Misfit(pointer)
            if not address or not (array := array_at(data[index], offset, address, used[index])):
                continue
            memory, origin, low, high = array
            if start < low or (stop > high and stop > array.padded().high):
                raise Misfit(pointer)
            if read_start < low or read_stop > high:
                first, last = origin + min(read_start, low), origin + max(read_stop, high)
                parent = parent_extent(memory)
                if parent and not (parent[0] <= first and last <= parent[1]):
                    for each in self.footprints.touches(self.values(config, data)):
                        ends = origin + each.used_start, origin + each.used_stop
                        is_outside = ends[0] < parent[0] or ends[1] > parent[1]
                        if each.origin == pointer.origin and is_outside and each.is_used():
                            raise Misfit(pointer)
                    first, last = max(first, parent[0]), min(last, parent[1])
                halos.append((memory, first, last, False))
        return halos

    def native(self) -> bytearray:
        """The program as `lengths.c` reads it, with room for its registers."""
        program, outputs = self.footprints.program, self.footprints.program.outputs
        first_constant = 7 + len(self.inputs)
        first_step = first_constant + len(program.constants)
        words = [len(self.inputs), len(self._pointers), len(program.steps), first_step, outputs[0]]
        words += [word for each in self.inputs for word in each]
        sizes = {argument: offset + size for argument, offset, size in self.places}
        for argument, offset, _, first in self._pointers:
            words += [argument, offset, sizes[argument] == 8]
            words += outputs[first : first + _OUTPUTS_EACH]
        registers = [0] * first_constant + [*program.constants] + [0] * len(program.steps)
        steps = [field for step in program.steps for field in step]
        layout = f"={len(words)}q{len(steps)}H{len(registers)}q"
        return bytearray(struct.pack(layout, *words, *steps, *registers))


def lengths_of(code: KernelCode, places: Sequence[Place], visible: int) -> Lengths | None:
    """The checks for a kernel whose first `visible` arguments are the user's, if there are any."""
    if matches(code, places) and code.footprints:
        return Lengths(code.footprints, places, visible)
    return None


def matches(code: KernelCode, places: Sequence[Place]) -> bool:
    """Whether the code was read, and its parameters have these sizes."""
    return bool(code.usage and list(code.usage.sizes) == [size for _, _, size in places])
