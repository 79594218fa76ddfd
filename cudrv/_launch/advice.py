"""The errors for an unsuitable array argument, with the fix in terms of the array's own library."""

from __future__ import annotations

import numpy as np

from cudrv._interop.arrays import ArrayView
from cudrv._launch.rules import Rule
from cudrv._launch.scalars import Mismatch, wrong_type
from cudrv._memory.elements import Element, is_contiguous


def _library(value: object) -> str:
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((root for root in roots if root in ("torch", "cupy", "numpy", "cudrv")), "")


def not_an_array(rule: Rule, value: object) -> Mismatch:
    """The error for an array where a value is expected."""
    fix = ""
    if isinstance(value, np.ndarray) and rule.kind in ("vector", "untyped"):
        is_record = value.dtype.names and value.size == 1
        fix = f"To pass its content by value, use {'flat[0]' if is_record else 'tobytes()'}."
    elif getattr(value, "shape", None) == ():
        fix = "To pass its value, use item()."
    return wrong_type(rule, f"an array ({type(value).__name__})", fix)


def unreadable(value: object, error: Exception) -> Mismatch:
    """The error for an array whose library would not describe it."""
    kind = ValueError if isinstance(error, ValueError) else TypeError
    reason = str(error).partition("\n")[0]
    return Mismatch(kind, f"the {type(value).__name__} cannot be used: {reason}")


def elsewhere(here: int, ordinal: int) -> Mismatch:
    """The error for an array of another context."""
    place = f"on device {ordinal}" if ordinal != here else "in another context of that device"
    return Mismatch(
        ValueError,
        f"expected an array on device {here}, got one {place}. Copy it with "
        "stream.clone_dtod(array), or load the module where the array is.",
    )


def wrong_elements(rule: Rule, value: object, element: Element) -> Mismatch:
    """The error for an array of another type."""
    wanted, library = rule.element_names.partition(" ")[0], _library(value)
    convert, view = f'Convert it with astype("{wanted}")', 'view("uint8")'
    if library == "torch":
        convert, view = f"Convert it with to(torch.{wanted})", "view(torch.uint8)"
    if library == "cudrv" or wanted == "records":
        convert = "Convert it before you copy it to the device"
    return Mismatch(
        TypeError,
        f"expected an array of {rule.element_names}, got one of {element.name}. {convert}, or "
        f"pass {view} to reinterpret its bytes.",
    )


def not_contiguous(rule: Rule, value: object, array: ArrayView) -> Mismatch:
    """The error for a strided array that was passed as it is."""
    shape, strides = array.shape, array.strides or ()
    fixes = ["If the kernel takes strides, pass cudrv.strided(array)."]
    if len(shape) > 1 and is_contiguous(shape[::-1], strides[::-1], array.element.size):
        fixes.append("It is in Fortran order, so array.T is C-contiguous.")
    copy = {
        "torch": "array.contiguous()",
        "cupy": "cupy.ascontiguousarray(array)",
        "cudrv": "stream.clone_dtod(array)",
    }.get(_library(value), "a contiguous copy")
    if not rule.may_write:
        fixes.append(f"Otherwise pass {copy}.")
    else:
        fixes.append(f"Pass {copy} only for an input: a write to that copy would be lost.")
    return Mismatch(
        ValueError,
        f"expected a C-contiguous array, got one that is not: shape {shape}, byte strides "
        f"{strides}. {' '.join(fixes)}",
    )


def not_a_multiple(multiple: int, got: str) -> Mismatch:
    """The error for an argument that breaks what Triton assumed of it."""
    return Mismatch(
        ValueError,
        f"expected a multiple of {multiple}, which Triton compiled this kernel for "
        f"(tt.divisibility), got {got}. Compile it with arguments like these, or list the "
        "parameter in triton.jit(do_not_specialize=[...]).",
    )
