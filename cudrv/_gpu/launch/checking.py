"""Which contexts have their launches checked for accesses out of bounds."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Generator

from cudrv._gpu.runtime.context_state import ContextState

_EVERYWHERE = None

checkers: list[ContextState | None] = []
"""The context of each open `check_bounds` block. Launches first test if it is empty."""
if os.environ.get("CUDRV_CHECK_BOUNDS", "0") not in ("", "0"):
    checkers.append(_EVERYWHERE)
observers: list[Callable[[], None]] = []
"""These are called after each change to `checkers`."""


def is_checking(context: ContextState) -> bool:
    """Whether the launches in `context` are checked."""
    return _EVERYWHERE in checkers or context in checkers


@contextlib.contextmanager
def checking(context: ContextState) -> Generator[None, None, None]:
    """Check every thread's launches for the length of a `with` block."""
    try:
        checkers.append(context)
        _announce()
        yield
    finally:
        checkers.remove(context)
        _announce()


def _announce() -> None:
    for observer in observers:
        observer()
