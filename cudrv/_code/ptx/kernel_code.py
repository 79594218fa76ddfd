"""One kernel's PTX, and all that cudrv learns from it. Each part is read when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from cudrv._code.ptx import giving_up
from cudrv._code.ptx.instructions import Body, read_body
from cudrv._code.ptx.symbols import Formal, Symbols
from cudrv._pickles import call
from cudrv.errors import InvalidCodeError

if TYPE_CHECKING:
    from cudrv._code.ptx.footprints import Footprints
    from cudrv._code.ptx.usage import KernelUsage


class PtxModule(Protocol):
    """What is needed here of a `Ptx`."""

    text: str
    symbols: Symbols

    def definition(self, name: str) -> tuple[int, Sequence[Formal]] | None:
        """Where a kernel's body starts in the text, and its parameters."""

    def excerpt(self, name: str) -> str:
        """A module that is enough to learn about one kernel."""


class KernelCode:
    """`find` returns the PTX that may be believed for the kernel, or `None` if there is none.

    Nothing here raises. Whatever cannot be read, or is too large, is `None`.
    """

    def __init__(self, name: str, find: Callable[[], PtxModule | None]) -> None:
        self.name, self._find = name, find

    def __reduce__(self) -> tuple[Any, ...]:
        # The text is stored, and not the findings, so that a later cudrv can learn more from it.
        return call, ("_restore_kernel_code", self.name, self.ptx and self.ptx.excerpt(self.name))

    @cached_property
    def ptx(self) -> PtxModule | None:
        """The module that defines the kernel."""
        try:
            return self._find()
        except InvalidCodeError:  # Damaged PTX must not stop the machine code beside it.
            return None

    @cached_property
    def _definition(self) -> tuple[int, Sequence[Formal]] | None:
        return self.ptx.definition(self.name) if self.ptx else None

    @cached_property
    def body(self) -> Body | None:
        """Its instructions."""
        if not self.ptx or not self._definition:
            return None
        return read_body(self.ptx.text, self._definition[0])

    @cached_property
    def usage(self) -> KernelUsage | None:
        """What it does with its parameters and with the module's variables."""
        if not self.body or not self.ptx or not self._definition:
            return None
        from cudrv._code.ptx.usage import KernelUsage

        try:
            return KernelUsage(self.body, self._definition[1], self.ptx.symbols)
        except giving_up.ERRORS:
            return None

    @property
    def is_empty(self) -> bool:
        """Whether it does nothing, as when all of its body was behind an `#if`."""
        if not self.ptx or not self._definition:
            return False
        start = self._definition[0]  # A long body is not worth reading for this.
        return "}" in self.ptx.text[start : start + 4096] and bool(
            self.usage and self.usage.is_empty
        )

    @cached_property
    def footprints(self) -> Footprints | None:
        """What its launches are certain to touch."""
        if not self.body or not self.usage:
            return None
        from cudrv._code.ptx.footprints import Footprints

        try:
            return Footprints(self.body, self.usage)
        except giving_up.ERRORS:
            return None
