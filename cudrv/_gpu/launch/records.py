"""Checking a NumPy or ctypes record against a struct, or against what the kernel computes with."""

from __future__ import annotations

import ctypes
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from cudrv._code.cxx.c_types import CType
from cudrv._code.cxx.fields import named_fields
from cudrv._gpu.launch.rules import Rule, scalars_in, stand_ins
from cudrv._gpu.launch.scalars import Mismatch
from cudrv._gpu.memory.elements import Element
from cudrv._util.formatting import shorten

_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_MOST_ELEMENTS = 16  # Of a longer array in a record, the rest are taken to fit as these do.
_ADVICE = (
    "Make the record with function.params[i].dtype, or with element_dtype if the parameter is a "
    "pointer."
)


def _record_fields(record: Any) -> Iterator[tuple[str, int, int, Any]]:
    """The name, offset, size and type of each field of a dtype or a ctypes class."""
    if isinstance(record, np.dtype):
        for name, (dtype, offset, *_) in (record.fields or {}).items():
            yield name, offset, dtype.itemsize, dtype
    elif isinstance(record, type):
        declared = {  # A derived class's field hides a base's of the same name.
            name: (vars(base)[name].offset, kind, bits)
            for base in reversed(record.__mro__)
            if issubclass(base, ctypes.Structure | ctypes.Union)
            for name, kind, *bits in vars(base).get("_fields_", ())
        }
        for name, (offset, kind, bits) in declared.items():
            if not bits:
                yield name, offset, ctypes.sizeof(kind), kind
            if name in getattr(record, "_anonymous_", ()):
                for inner, start, size, inner_kind in _record_fields(kind):
                    yield inner, offset + start, size, inner_kind


def _base(record: Any) -> Any:
    """The type of an array's innermost elements, or the type itself."""
    while isinstance(record, np.dtype) and record.subdtype:
        record = record.base
    while isinstance(record, type) and issubclass(record, ctypes.Array):
        record = record._type_
    return record


def _size_of(record: Any) -> int:
    return int(record.itemsize if isinstance(record, np.dtype) else ctypes.sizeof(record))


class _Number(NamedTuple):
    """One number in a record or a struct. `kind` is a float type, "integer", or `None` for any."""

    offset: int
    size: int
    kind: str | None
    spelling: str
    path: str = ""


def _numbers(
    name: str | None, offset: int, size: int, spelling: str, path: str = ""
) -> list[_Number]:
    if name in _PARTS:
        half = size // 2
        return [_Number(at, half, _PARTS[name], spelling, path) for at in (offset, offset + half)]
    return [
        _Number(offset, size, name and (name if "float" in name else "integer"), spelling, path)
    ]


def _in_record(
    record: Any, offset: int, size: int, path: str = "", most: int = _MOST_ELEMENTS
) -> Iterator[_Number]:
    """The numbers of a dtype or a ctypes class, but for bytes, which may stand for anything."""
    record = _base(record)
    each = _size_of(record)
    fields, name = list(_record_fields(record)), _number_name(record)
    for start in range(offset, offset + size, each or 1)[:most]:
        for field, at, length, inner in fields:
            yield from _in_record(inner, start + at, length, f"{path}.{shorten(field)}", most)
        most = 1  # Or nested arrays would multiply the work.
        if name and name not in ("uint8", "int8"):
            yield from _numbers(name, start, each, name, path)


def _number_name(record: Any) -> str | None:
    if isinstance(record, np.dtype):
        return None if issubclass(record.type, np.void | np.bytes_) else record.name
    code = getattr(record, "_type_", None)
    return np.dtype(code).name if code in list("?bhilqBHILQfdP") else None


def _among(places: list[int], offset: int, size: int) -> list[int]:
    return places[bisect_left(places, offset) : bisect_left(places, offset + size)]


def _in_type(ctype: CType, offset: int, places: list[int]) -> Iterator[_Number]:
    """The numbers of a type at `offset` that have any of the bytes at these sorted `places`."""
    if not (places := _among(places, offset, size := ctype.size or 0)):
        return
    if ctype.fields:
        for field in named_fields(ctype).values():
            kind = field.type._replace(kind="opaque", dtype=None) if field.bits else field.type
            yield from _in_type(kind, offset + field.offset, places)
    elif ctype.length and ctype.element and (each := ctype.element.size):
        for at in dict.fromkeys(place - (place - offset) % each for place in places):
            yield from _in_type(ctype.element, at, places)
    else:
        (name,) = scalars_in(ctype)
        known = None if name in ("uint8", "int8") else name
        yield from _numbers(known, offset, size, shorten(ctype.spelling))


def _stands_for(found: _Number, wanted: _Number) -> bool:
    # Many libraries lack the narrowest floats, so integers store them, alone or in pairs.
    is_stored = found.kind == "integer" != wanted.kind and wanted.size <= 2
    return wanted.kind is None or is_stored or found[:3] == wanted[:3]


def _check_numbers(
    record: Any, wanted_at: Callable[[list[int]], Iterable[_Number]], owner: str, advice: str
) -> None:
    numbers = list(_in_record(record, 0, _size_of(record)))
    places = sorted({each.offset + byte for each in numbers for byte in range(each.size)})
    by_place = defaultdict(list)
    for wanted in wanted_at(places):
        for place in _among(places, wanted.offset, wanted.size):
            by_place[place].append(wanted)
    for found in numbers:
        there = [each for byte in range(found.size) for each in by_place[found.offset + byte]]
        if there and not any(_stands_for(found, each) for each in there):
            raise Mismatch(
                TypeError,
                f"the record has {found.path[1:] or 'elements'} as {found.spelling}, but the "
                f"{owner} has {there[0].spelling} there, at offset {there[0].offset}. {advice}",
            )


def fits(rule: Rule, element: Element) -> bool:
    """Whether a pointer takes these elements, which its masks alone do not decide."""
    is_record = element.dtype is not None and issubclass(element.dtype.type, np.void)
    if rule.is_inferred:
        numbers = _in_record(element.dtype, 0, element.size) if is_record else ()
        names = {each.spelling for each in numbers} if is_record else {element.name}
        held = {_PARTS.get(name, name) for name in names}
        return not held or not held.isdisjoint(stand_ins(rule.element_names))
    pointee = rule.ctype and rule.ctype.pointee
    if not pointee or not is_record or element.size != pointee.size:
        return False
    check_record(pointee, element.dtype)
    return True


def check_record(ctype: CType | None, value: Any) -> None:
    """Raise if a record or a dtype differs from a type in a field's offset, size or kind."""
    if ctype and (ctype.fields or ctype.length) and (record := _type_of(value)) is not None:
        _check_record(ctype, record)


def check_same_numbers(dtype: np.dtype[Any], value: Any) -> None:
    """Raise if `value` is a record with other numbers than the elements of `dtype` have."""
    if (record := _type_of(value)) is not None and _size_of(record) == dtype.itemsize:
        _check_same_numbers(dtype, record)


@lru_cache(maxsize=256)
def _check_same_numbers(dtype: np.dtype[Any], record: Any) -> None:
    advice = "Make the record with the array's dtype."
    _check_numbers(record, lambda _: _in_record(dtype, 0, dtype.itemsize), "array", advice)


def _type_of(value: Any) -> Any:
    if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array):
        return type(value)
    if isinstance(value, np.void | np.ndarray):
        return value.dtype
    return value if isinstance(value, np.dtype) else None


@lru_cache(maxsize=256)
def _check_record(ctype: CType, record: Any) -> None:
    _check_names(ctype, record)
    if _size_of(record) == ctype.size:  # Otherwise the error about the size says more.
        _check_numbers(record, partial(_in_type, ctype, 0), "kernel", _ADVICE)


def _check_names(ctype: CType, record: Any, path: str = "") -> None:
    """A field that has the name of one of the struct's must be in that one's place."""
    while ctype.kind == "array" and ctype.element:
        ctype = ctype.element
    known = named_fields(ctype)
    for name, offset, size, inner in _record_fields(_base(record)):
        if (field := known.get(name)) is None or field.bits:
            continue
        if (offset, size) != (field.offset, field.type.size):
            raise Mismatch(
                TypeError,
                f"the record has {path}{shorten(name)} at offset {offset} with {size} bytes, but "
                f"the kernel has it at offset {field.offset} with {field.type.size}. {_ADVICE}",
            )
        _check_names(field.type, inner, f"{path}{shorten(name)}.")
