"""Checking one value against one rule, and packing it: an argument, or a field of a struct."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cudrv._gpu.core import core
from cudrv._gpu.interop.array_view import ArrayView, lender_changes
from cudrv._gpu.interop.arrays import (
    UNREADABLE,
    Pointees,
    Strided,
    is_foreign,
    read_array,
    read_own,
    tracing_problem,
)
from cudrv._gpu.launch import advice
from cudrv._gpu.launch.records import check_record, fits
from cudrv._gpu.launch.rules import ANY_POINTER, Rule, rule_of_type
from cudrv._gpu.launch.scalars import (
    BY_VALUE,
    COPY_ADVICE,
    TABLE_ADVICE,
    Mismatch,
    exact_bytes,
    pack_number,
    pack_value,
    wrong_type,
)
from cudrv._gpu.launch.structs import is_aggregate, members, put_bits
from cudrv._gpu.memory.elements import Element
from cudrv._gpu.memory.host_regions import locate
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Borrowed, Operand, held
from cudrv._gpu.runtime.stream_state import StreamState

Bound = tuple[bytes, tuple[Operand, ...]]
"""A value's bytes, and the memory that they refer to."""
Watch = Callable[[ArrayView, Operand, tuple[int, ...]], bytes]
"""Called for each array whose address is passed. It returns the bytes to pass instead.

The last argument has the indices that lead to the array through pointer tables, if there are any.
"""


class Binder:
    """Binds values for work in `context`, and on `stream` if that is known already."""

    _entry: tuple[int, ...] = ()
    _is_in_table = False

    def __init__(
        self, context: ContextState, stream: StreamState | None, watch: Watch | None = None
    ) -> None:
        self._context = context
        self._stream = stream
        self._watch = watch

    def bind(self, rule: Rule, value: Any) -> Bound:
        """Check and pack `value`, or raise `Mismatch`."""
        if isinstance(value, core.View):
            return self._array(rule, value)
        if type(value) is int or type(value) is float:
            return pack_number(rule, value, value), ()
        if isinstance(value, Strided):
            return self._array(rule, value._state, may_be_strided=True)
        if isinstance(value, core.Packed):
            data = exact_bytes(rule, value._bytes, value)
            _check_role(rule, value)
            return data, sum([self._refreshed(rule, each) for each in value._operands], ())
        if is_aggregate(rule, value):
            return self._aggregate(rule, value)
        if _is_array(rule, value):
            return self._array(rule, value)
        check_record(rule.ctype, value)
        return pack_value(rule, value), ()

    def unwatched(self) -> Binder:
        """A binder for arrays that the kernel reaches indirectly."""
        return Binder(self._context, self._stream)

    def frozen(self, rule: Rule, value: Any) -> object:
        """Check `value` and copy everything in it that could change, except for the arrays."""
        if not is_aggregate(rule, value):
            data, operands = self.bind(rule, value)
            return value if operands else data
        copies = {
            member.key: value[member.key]
            if member.bits
            else self.frozen(member.rule, value[member.key])
            for member in members(rule, value)
        }
        return copies if isinstance(value, dict) else tuple(copies.values())

    def _aggregate(self, rule: Rule, value: Any) -> Bound:
        data, operands = bytearray(rule.size), list[Operand]()
        for member in members(rule, value):
            try:
                packed, used = self.bind(member.rule, value[member.key])
                if member.bits:
                    put_bits(data, member, packed)
                else:
                    data[member.offset : member.offset + len(packed)] = packed
            except Mismatch as mismatch:
                mismatch.path = member.step + mismatch.path
                raise
            operands += used
        return bytes(data), tuple(operands)

    def _array(self, rule: Rule, value: Any, may_be_strided: bool = False) -> Bound:
        if not rule.elements:
            raise advice.not_an_array(rule, value)
        memory, ptr, nbytes, _, strides, element, ordinal, _ = array = self.read(value)
        context, writes = self._context, rule.may_write
        operand = array.operand(writes) if strides else (memory, ptr, ptr + nbytes, writes)
        operands = [operand]
        if ordinal == NOT_ON_DEVICE:
            ptr, operands = self._pinned(rule, value, array, operand)
        elif ordinal != context.ordinal or getattr(memory, "context", context) is not context:
            raise advice.elsewhere(context.ordinal, ordinal)
        if strides is not None and not may_be_strided:
            raise advice.not_contiguous(rule, value, array)
        if not (rule.plain_elements & element.bit or takes_elements(rule, element)):
            raise advice.wrong_elements(rule, value, array, may_be_strided)
        if ptr % rule.alignment:
            raise advice.misaligned(rule, ptr)
        if True in rule.polled_words:
            operands = _unordered(operands)
        if isinstance(memory, Borrowed):
            self._check_write(rule, array)
            if memory.is_changed and ordinal == NOT_ON_DEVICE:
                operands.append((memory, 0, 0, True))  # The others are the pinned block's.
        elif memory.lender is not None:
            operands += self._write_to_lender(rule, memory)
        data = ptr.to_bytes(8, "little")
        if self._watch is not None and ptr:  # Null must stay null.
            on_device = array if ptr == array.ptr else array._replace(ptr=ptr)
            data = self._watch(on_device, operands[0], self._entry)
        if type(memory.owner) is Pointees:
            operands += self._pointees(rule, array)
        return data, tuple(operands)

    def read(self, value: Any) -> ArrayView:
        """Describe an array."""
        if isinstance(value, core.View):
            try:
                return read_own(value)
            except ValueError:
                raise Mismatch(
                    ValueError, "expected an open array, got one that is closed."
                ) from None
        if not _is_array(ANY_POINTER, value):
            raise Mismatch(TypeError, f"expected a device array, got {type(value).__name__}.")
        try:
            return read_array(value, self._context, self._stream)
        except UNREADABLE as error:
            raise advice.unreadable(value, error) from None

    def _pointees(self, rule: Rule, table: ArrayView) -> list[Operand]:
        assert not isinstance(table.memory, Borrowed)
        pointee = rule.ctype and rule.ctype.pointee
        each = rule_of_type(pointee) if pointee and pointee.pointee else ANY_POINTER
        each = each._replace(polled_words=(rule.polls_entries,), polls_entries=rule.polls_entries)
        binder, operands = Binder(self._context, self._stream, self._watch), list[Operand]()
        binder._is_in_table = True
        (arrays, addresses), offset = table.memory.owner, table.ptr - table.memory.ptr
        for position in _entries(table, offset):
            index = position - offset // 8
            if self._watch is not None:
                binder._entry = (*self._entry, index)
            try:
                data, used = binder.bind(each, arrays[position])
                if data != addresses[position]:
                    raise Mismatch(
                        ValueError, "the array has moved in memory. Make a new pointer table."
                    )
            except Mismatch as mismatch:
                mismatch.path = f"[{index}]{mismatch.path}"
                raise
            operands += used
        return operands

    def _pinned(
        self, rule: Rule, value: object, array: ArrayView, operand: Operand
    ) -> tuple[int, list[Operand]]:
        """The device's address for host memory, which must be pinned from end to end."""
        if not array.nbytes:
            return 0, [operand]
        memory, start, stop, writes = operand
        mapped = locate(self._context, start, stop - start, memory.owner)
        if mapped is None or not mapped.to_the_end:
            got = f"a host {type(value).__name__} in CPU memory that is not pinned"
            if rule.takes_table and not rule.elements & array.element.bit:
                raise wrong_type(rule, got, TABLE_ADVICE)
            raise wrong_type(rule, got, COPY_ADVICE)
        operands = mapped.operands(self._context, start, stop, writes)
        return mapped.device_ptr + array.ptr - start, operands

    def _refreshed(self, rule: Rule, operand: Operand) -> tuple[Operand, ...]:
        memory, context = operand[0], self._context
        if not isinstance(memory, Borrowed):
            if memory.context is not context:
                raise advice.elsewhere(context.ordinal, memory.context.ordinal)
            return operand, *self._write_to_lender(rule, memory)
        array = self.read(memory.source)
        current = array.operand(rule.may_write)
        if current[1] != operand[1]:
            raise Mismatch(
                ValueError, "the tensor map's array has moved in memory. Make a new TensorMap."
            )
        if memory.ordinal != context.ordinal:
            raise advice.elsewhere(context.ordinal, memory.ordinal)
        self._check_write(rule, array)
        return (current,)

    def _check_write(self, rule: Rule, array: ArrayView) -> None:
        if array.is_read_only and rule.may_write:
            raise advice.read_only(rule, self._is_in_table)
        if rule.surely_writes:
            array.mark_changed()

    def _write_to_lender(self, rule: Rule, memory: Any) -> list[Operand]:
        if memory.lender is not None and memory.lender.is_read_only and rule.may_write:
            raise advice.read_only(rule, self._is_in_table)
        return lender_changes(memory) if rule.surely_writes else []


def _unordered(operands: Sequence[Operand]) -> list[Operand]:
    """For a flag in pinned memory or in a variable, which must be able to stop a running kernel."""
    memory, start, stop, writes = operands[0]
    if isinstance(memory, Borrowed):
        return [operands[0]]
    if memory.kind in ("pinned", "global") or (memory.kind == "wrapped" and memory.device_ptr):
        return [(held(memory)[0], start, stop, writes)]
    return [*operands]


def _entries(view: ArrayView, offset: int) -> Sequence[int]:
    """The entries of a pointer table that are in a view, which starts `offset` bytes into it."""
    if view.strides is None:
        return range(offset // 8, -(-(offset + view.nbytes) // 8))
    offsets = [*range(offset, offset + view.element.size, 8)]
    for extent, stride in zip(view.shape, view.strides, strict=True):
        offsets = [each + step * stride for each in offsets for step in range(extent)]
    return sorted({each // 8 for each in offsets})


def _is_array(rule: Rule, value: object) -> bool:
    if isinstance(value, np.ndarray):
        is_record = value.ndim == 0 and value.dtype.names is not None
        return not is_record or rule.kind == "pointer"
    if isinstance(value, BY_VALUE):
        return False
    if problem := tracing_problem(type(value)):
        raise Mismatch(TypeError, problem)
    return isinstance(value, core.View) or is_foreign(value)


def _check_role(rule: Rule, value: object) -> None:
    """A texture or a surface has the size of a pointer or a double, and must not pass for one."""
    role = getattr(value, "_role", None)
    if role is not None:
        declared = rule.ctype and rule.ctype.role
        if declared in ("texture", "surface") and declared != role:
            fix = "Pass texture.surface." if role == "texture" else "Pass the Texture itself."
            raise Mismatch(TypeError, f"expected a {declared}, got a {role}. {fix}")
        if rule.kind not in ("integer", "untyped") or (rule.ctype and rule.ctype.fields):
            raise wrong_type(rule, f"a {role}", f"Declare it as cuda{role.title()}Object_t.")
    rule.approved.add(type(value))


def takes_elements(rule: Rule, element: Element) -> bool:
    """Whether a pointer takes an array of this type. It raises if a record's field differs."""
    if rule.plain_elements & element.bit or element in rule.approved:
        return True
    if rule.elements & element.bit and fits(rule, element):
        rule.approved.add(element)
    return element in rule.approved
