"""The bytes of one array element, from a value that is checked as a kernel's argument is."""

from __future__ import annotations

import functools

import numpy as np

from cudrv._code.cxx.c_types import scalar_type
from cudrv._gpu.launch.records import check_same_numbers
from cudrv._gpu.launch.rules import Rule, rule_of_type
from cudrv._gpu.launch.scalars import Mismatch, describe, pack_value
from cudrv._gpu.memory.elements import Element, element_of, native_rules


@functools.lru_cache(maxsize=64)
def _rule(name: str, size: int) -> Rule:
    ctype = scalar_type(name)
    return rule_of_type(ctype) if ctype else Rule(size, "vector")


def element_bytes(element: Element, value: object) -> bytes:
    """`value` as one element of this type."""
    rule = _rule(element.name, element.size)
    if rule.kind in ("integer", "float") and element.name not in native_rules:
        native_rules[element.name] = rule.native
    try:
        if isinstance(value, np.generic) and element_of(value.dtype).matches(element):
            return np.asarray(value).tobytes()
        if isinstance(value, np.ndarray) and (value.ndim or rule.kind != "vector"):
            raise Mismatch(
                TypeError,
                "expected one value, got an array. Pass array.item(), or copy the array instead.",
            )
        if isinstance(value, np.void) and rule.kind != "vector":
            raise Mismatch(TypeError, f"expected a number, got {describe(value)}.")
        if element.dtype is not None:
            check_same_numbers(element.dtype, value)
        return pack_value(rule, value)
    except Mismatch as mismatch:
        raise mismatch.error(f"Filling an array of {element.name}: {mismatch.reason}") from None
