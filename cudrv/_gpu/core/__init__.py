"""The core: the records that a launch reads, in C if the extension is built, or else in Python.

Every rule is written in Python, elsewhere in the package. The C core repeats the common case of
each as a fast path, on the same records, and calls Python for any argument or step that it cannot
handle.
"""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar

ABI = 9  # As in core.h. It changes with anything that the two sides must agree on.
_Subject = TypeVar("_Subject", bound=Callable[..., Any])


def _load_extension() -> Any:
    wanted = os.environ.get("CUDRV_LAUNCHER", "").strip().lower()
    if wanted not in ("", "c", "python"):
        raise ValueError(f"CUDRV_LAUNCHER is {wanted!r}. Set it to python, or unset it.")
    if wanted == "python":
        return None
    try:
        module = importlib.import_module("cudrv._gpu.core._core")
    except ImportError:
        return None
    if getattr(module, "ABI", None) != ABI:
        warnings.warn(
            f"{module.__file__} was built for another version of cudrv, so the slower Python core "
            "is used. Reinstall cudrv to build it again.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    return module


extension = _load_extension()

if TYPE_CHECKING or extension is None:
    from cudrv._gpu.core import plain as core
else:
    core = extension

__all__ = ["accelerated", "core", "extension", "share"]


def share(**objects: object) -> None:
    """Give the core objects that it uses, under the names it knows. `wiring.py` gives most."""
    for name, value in objects.items():
        core.share(name, value)


def _doc_with_signature(function: FunctionType, first: str) -> str:
    """The docstring from which Python reads a built-in's signature. `inspect` is slow to import."""
    code, defaults = function.__code__, function.__defaults__ or ()
    names, count = code.co_varnames, code.co_argcount
    listed = list(names[:count])
    for position, default in enumerate(defaults, count - len(defaults)):
        listed[position] += f"={default!r}"
    keywords = function.__kwdefaults__ or {}
    if code.co_flags & 0x04:
        listed.append(f"*{names[count + code.co_kwonlyargcount]}")
    elif keywords:
        listed.append("*")
    listed += [f"{name}={default!r}" for name, default in keywords.items()]
    return f"{function.__name__}({first}{', '.join(listed)})\n--\n\n{function.__doc__ or ''}"


class _ConstructorSignature:
    """A class's `__signature__`. From Python 3.11.9 on, `inspect` fails on an `__init__` in C."""

    def __init__(self, body: FunctionType) -> None:
        self._body = body

    def __get__(self, instance: object, owner: type) -> object:
        from inspect import signature

        own = owner.__init__  # type: ignore[misc]
        return signature(MethodType(own if isinstance(own, FunctionType) else self._body, owner))


def accelerated(subject: _Subject) -> _Subject:
    """Replace a function, or the methods of a class, with their C versions where those exist.

    A C version, or twin, calls the Python body for arguments that its fast path does not handle.
    The core also learns a class, so that it can recognize and make its instances.
    """
    if extension is None:
        return subject
    if isinstance(subject, FunctionType):
        doc = _doc_with_signature(subject, "")
        twin: _Subject = extension.twin(None, subject.__name__, subject, doc)
        return twin
    extension.share(subject.__name__, subject)
    for name, member in list(vars(subject).items()):
        body = getattr(member, "__func__", member)
        if (qualified := f"{subject.__name__}.{name}") in extension.TWINS:
            doc = _doc_with_signature(body, "$")
            setattr(subject, name, extension.twin(subject, qualified, body, doc))
            if name == "__init__":
                subject.__signature__ = _ConstructorSignature(body)  # type: ignore[attr-defined]
    return subject
