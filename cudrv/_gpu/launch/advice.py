"""The errors for an unsuitable array argument, with the fix in terms of the array's own library."""

from __future__ import annotations

from typing import Any

import numpy as np

from cudrv._code.cxx.c_types import scalar_type
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.launch.rules import Rule
from cudrv._gpu.launch.scalars import TABLE_ADVICE, Mismatch, wrong_type
from cudrv._gpu.memory.boxes import checked_box
from cudrv._gpu.memory.elements import is_contiguous
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE
from cudrv._util.formatting import shorten


def _library(value: object) -> str:
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((root for root in roots if root in ("torch", "cupy", "numpy", "cudrv")), "")


def not_an_array(rule: Rule, value: object) -> Mismatch:
    """The error for an array where a value is expected."""
    fix = ""
    if isinstance(value, np.ndarray) and rule.kind in ("vector", "untyped"):
        if spelled := _by_value(rule, value):
            fix = f"To pass its content by value, use {spelled}."
    elif getattr(value, "shape", None) == ():
        fix = "To pass its value, use item()."
    elif rule.is_inferred:
        fix = "The kernel computes with this parameter as a number. Check the arguments' order."
    return wrong_type(rule, f"an array ({type(value).__name__})", fix)


def _by_value(rule: Rule, array: np.ndarray) -> str | None:
    """How to pass a host array's content. Raw bytes are right only if cudrv cannot convert it."""
    if array.dtype.names and array.size == 1:
        return "flat[0]"
    if rule.ctype and (length := rule.ctype.length):
        if array.shape[:1] == (length,):
            return "list(array)" if array.dtype.names else "tolist()"
        return "ravel().tolist()" if array.size == length and not array.dtype.names else None
    is_known = rule.ctype and rule.ctype.fields
    return "tobytes()" if array.nbytes == rule.size and not is_known else None


def unreadable(value: object, error: Exception) -> Mismatch:
    """The error for an array whose library would not describe it."""
    kind = ValueError if isinstance(error, ValueError) else TypeError
    reason = str(error).partition("\n")[0]
    return Mismatch(kind, f"the {type(value).__name__} cannot be used: {reason}")


def read_only(rule: Rule, is_in_table: bool) -> Mismatch:
    """The error for a JAX array or a read-only array where the kernel may write."""
    problem = "The kernel" if rule.surely_writes else "cudrv cannot tell whether the kernel"
    fix = "name the written parameters in writes="
    if is_in_table:
        fix = "declare the entries const in signature="
    return Mismatch(
        ValueError,
        f"expected a writable array, got a read-only one. {problem} writes here. If it only "
        f"reads, {fix} when you load the function. Otherwise pass a copy from "
        "stream.clone_dtod(array), or for JAX use cudrv.jax.op.",
    )


def elsewhere(here: int, ordinal: int) -> Mismatch:
    """The error for an array of another context."""
    place = f"on device {ordinal}" if ordinal != here else "in another context of that device"
    return Mismatch(
        ValueError,
        f"expected an array on device {here}, got one {place}. Copy it with "
        "stream.clone_dtod(array), or load the module where the array is.",
    )


def wrong_elements(rule: Rule, value: object, array: ArrayView, takes_strides: bool) -> Mismatch:
    """The error for an array of another type."""
    wanted, got = rule.element_names.partition(" ")[0], shorten(array.element.name)
    problem = f"expected an array of {rule.element_names}, got one of {got}."
    if rule.takes_table:
        return Mismatch(TypeError, f"{problem} {TABLE_ADVICE}")
    if wanted == "records":
        return Mismatch(
            TypeError,
            f"{problem} Make it with the struct's dtype, which is element_dtype in "
            "function.params. To pass any array, declare the pointer void* in signature=.",
        )
    if rule.is_inferred:
        use = "computes with {} elements" if "float" in wanted else "indexes with {} elements"
        problem = f"the kernel {use.format(wanted)} here, but the array is {got}."
    how = _conversion(value, array, wanted)
    if array.strides is not None:
        how += " (the strides may change)"
    fix = f"Convert it {how}"
    if rule.may_write:
        fix = (
            f"If it is an output, allocate it as {wanted}, because a write to a converted copy "
            f"would be lost. If it is an input, convert it {how}"
        )
    # A view of another width has other strides, and would give a tensor descriptor another shape.
    if not takes_strides and (view := _view(rule, value, array, wanted)):
        fix += f", or pass {view} to reinterpret its bytes"
    if rule.is_inferred:
        fix += ". If the kernel itself reinterprets this memory, give its C types in signature="
    return Mismatch(TypeError, f"{problem} {fix}.")


def _conversion(value: object, array: ArrayView, wanted: str) -> str:
    library = _library(value)
    is_beyond_numpy = library in ("numpy", "cupy") and wanted.startswith(("bfloat", "float8"))
    if library == "torch":
        call = f"to(torch.{wanted})"
    elif hasattr(value, "astype") and not is_beyond_numpy:
        call = f'astype("{wanted}")'
    else:
        return "before you copy it to the device"
    if array.ordinal == NOT_ON_DEVICE:  # A converted copy of a pinned array is pageable.
        return f"with stream.clone_htod(array.{call})"
    return f"with {call}"


def _view(rule: Rule, value: Any, array: ArrayView, wanted: str) -> str | None:
    """The call that views the array as `wanted`, if its library can and the view would fit."""
    library, ctype = _library(value), scalar_type(wanted)
    if not (ctype and ctype.size and array.shape and hasattr(value, "view")):
        return None
    if array.shape[-1] * array.element.size % ctype.size or array.ptr % rule.alignment:
        return None
    if library == "torch":  # An axis of one may have any stride.
        is_viewable = value.stride(-1) == 1 and not array.ptr % ctype.size
        return f"view(torch.{wanted})" if is_viewable else None
    if wanted.startswith("float8"):
        return 'view("uint8")'
    if wanted == "bfloat16" and library != "cudrv":
        return 'view("uint16")' if rule.is_inferred else "view(ml_dtypes.bfloat16)"
    return f'view("{wanted}")'


def misaligned(rule: Rule, ptr: int) -> Mismatch:
    """The error for an array that is not aligned as its parameter declares."""
    if ptr % rule.multiple:
        return not_a_multiple(rule.multiple, f"an array at {ptr:#x}")
    return Mismatch(
        ValueError,
        f"expected an address aligned to {rule.alignment} bytes, got a misaligned one, "
        f"{ptr:#x}. Slice the array at a multiple of {rule.alignment} bytes.",
    )


def _contiguous_copy(value: object, array: ArrayView) -> str:
    library = _library(value)
    if array.ordinal == NOT_ON_DEVICE:  # The library's own copy would be pageable.
        return "stream.clone_htod(array)"
    if library == "cudrv":
        try:
            checked_box(array, array._replace(strides=None))
        except ValueError:
            return "stream.clone_htod(array.numpy())"
        return "stream.clone_dtod(array)"
    copies = {"torch": "array.contiguous()", "cupy": "cupy.ascontiguousarray(array)"}
    return copies.get(library, "a contiguous copy")


def not_contiguous(rule: Rule, value: object, array: ArrayView) -> Mismatch:
    """The error for a strided array that was passed as it is."""
    shape, strides = array.shape, array.strides or ()
    fixes = ["If the kernel takes strides, pass cudrv.strided(array)."]
    if len(shape) > 1 and is_contiguous(shape[::-1], strides[::-1], array.element.size):
        fixes.append("It is in Fortran order, so array.T is C-contiguous.")
    copy = _contiguous_copy(value, array)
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
