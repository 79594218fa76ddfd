"""`ArrayView`: the one description of an array, whichever library it is from."""

from __future__ import annotations

from typing import NamedTuple

from cudrv._gpu.interop.tensors import is_tensor
from cudrv._gpu.memory.elements import Element, span
from cudrv._gpu.runtime.context_state import ContextState, primary_context
from cudrv._gpu.runtime.ordering import Allocation, Borrowed, Operand, held


class ArrayView(NamedTuple):
    """An array as it is now. `strides` are in bytes, and `None` if it is C-contiguous."""

    memory: Allocation | Borrowed
    ptr: int
    nbytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    element: Element
    ordinal: int
    is_read_only: bool

    def operand(self, writes: bool) -> Operand:
        """The operand for work on this array, covering its lowest to its highest address."""
        if self.strides is None:
            return self.memory, self.ptr, self.ptr + self.nbytes, writes
        return self.memory, *span(self.ptr, self.shape, self.strides, self.element.size), writes

    def mark_changed(self) -> None:
        """Note that work on its operand is certain to write it, which autograd must then know."""
        if isinstance(self.memory, Borrowed):
            self.memory.is_changed = is_tensor(self.memory.source)

    def owning_context(self, near: ContextState) -> ContextState:
        """The context of a device array. Another library's on `near`'s device counts as in it."""
        if not isinstance(self.memory, Borrowed):
            context: ContextState = self.memory.context
            return context
        return near if self.ordinal == near.ordinal else primary_context(self.ordinal)


def lender_changes(memory: Allocation | Borrowed) -> list[Operand]:
    """For work that is certain to write a wrapper of a tensor, an operand that tells autograd."""
    if isinstance(memory, Borrowed) or memory.lender is None:
        return []
    operand = held(memory.lender.memory.source)
    operand[0].is_changed = True  # type: ignore[union-attr]
    return [operand]
