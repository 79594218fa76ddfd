"""LLVM's demangler, kept from symbols that would overflow its stack or fill the memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache

MAX_SYMBOL_LENGTH = 1 << 14
MAX_DEMANGLED_LENGTH = 1 << 17
_MAX_TRIAL_LENGTH = 1 << 24
_LETTERS_PER_CODE = 36  # The longest expansion of a two-letter code is under 72 letters.

_BACK_REFERENCE = re.compile(r"S[0-9A-Z]{0,3}_|T[0-9]{0,4}_")
_PACK_EXPANSION = re.compile(r"D[pTt]|X")  # An expansion, or an expression that may hold one.


@lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    """Return the C++ name of `symbol`, or `symbol` itself if it has none that can be read."""
    if not symbol.startswith("_Z") or len(symbol) > MAX_SYMBOL_LENGTH:
        return symbol
    text = _try_demangle(symbol) if _expands_safely(symbol) else None
    return text if text and len(text) <= MAX_DEMANGLED_LENGTH else symbol


def _expands_safely(symbol: str) -> bool:
    """Tell whether the C++ name has a sane length.

    Each back reference can double it, so 200 letters can stand for terabytes. Where there are
    many, they are let in a few at a time, with the rest blanked, and the growth is measured.
    """
    starts = [match.start() for match in _BACK_REFERENCE.finditer(symbol)]
    expansion = _PACK_EXPANSION.search(symbol) if "J" in symbol else None
    bound, longest_pack, measured = _LETTERS_PER_CODE * len(symbol), len(symbol), -1
    for start in starts:
        while True:
            growth = longest_pack + 1 if expansion and start > expansion.start() else 2
            if bound * growth <= _MAX_TRIAL_LENGTH:
                break
            if measured == start:
                return False
            trial = _try_demangle(symbol[:start] + _BACK_REFERENCE.sub(_blank, symbol[start:]))
            if trial is None or len(trial) > MAX_DEMANGLED_LENGTH:
                return False
            bound, longest_pack, measured = len(trial), trial.count(",") + 1, start
        bound *= growth
    return True


def _blank(reference: re.Match[str]) -> str:
    """Return a plain name of the same length, which is harmless inside an identifier too."""
    letters = len(reference[0]) - 1
    return f"{letters}{'x' * letters}"


def _try_demangle(symbol: str) -> str | None:
    try:
        return _demangler()(symbol)
    except ValueError:
        return None


@cache
def _demangler() -> Callable[[str], str | None]:
    try:
        from pycxxfilt import itanium_demangle  # Late: extern "C" kernels never need it.
    except ImportError:
        return lambda symbol: None
    return itanium_demangle
