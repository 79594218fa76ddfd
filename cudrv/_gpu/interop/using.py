"""A block in which other code queues work on a stream, ordered as cudrv's own work is."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence

import numpy as np

from cudrv._gpu.core import core
from cudrv._gpu.interop.arrays import Pointees, Strided, is_foreign, read_array, refreshed
from cudrv._gpu.memory.host_regions import locate
from cudrv._gpu.runtime.open_blocks import OpenBlock
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE, Borrowed, Operand, order
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.work import check_captures, run, watched, watchers
from cudrv.errors import Error


@contextlib.contextmanager
def using(stream: StreamState, arrays: Sequence[object]) -> Generator[None, None, None]:
    """Order `stream` after the arrays' earlier uses, and their later uses after the block."""
    with stream.context.current():
        operands = [operand for array in arrays for operand in written(array, stream)]
        check_captures(stream, operands)
        block = OpenBlock(stream)
        order(stream, [*operands, *watched(stream)] if watchers else operands)
        try:
            block.open()
            yield
            block.close()
            run(stream, operands, None)
        except BaseException:
            block.close()
            with contextlib.suppress(Error):  # The block may have queued work before it failed.
                run(stream, operands, None)
            raise


def written(value: object, stream: StreamState) -> list[Operand]:
    """The operands for work on `stream` that may write anywhere in an argument of `using`."""
    if isinstance(value, Strided):
        value = value._state
    context, name = stream.context, type(value).__name__
    if isinstance(value, core.Packed):
        operands = [refreshed(each, context, stream) or each for each in value._operands]
    elif isinstance(value, core.View | np.ndarray) or is_foreign(value):
        array = read_array(value, context, stream)
        memory, start, stop, _ = operand = array.operand(True)
        if array.ordinal == NOT_ON_DEVICE:
            if not array.nbytes:
                return []
            mapped = locate(context, start, stop - start, memory.owner)
            if mapped is None:
                raise TypeError(
                    f"using() takes device arrays and pinned arrays, but this {name} is in "
                    "pageable host memory. Copy it with stream.clone_htod, or pin it with "
                    "Context.pin."
                )
            return mapped.operands(context, start, stop, True)
        operands = [operand]
    else:
        raise TypeError(
            f"using() takes arrays, each as its own argument, not {name}. For a raw pointer, pass "
            "Context.wrap_array(ptr, shape, dtype)."
        )
    for memory, _, _, _ in operands:
        is_borrowed = isinstance(memory, Borrowed)
        if memory.ordinal != context.ordinal if is_borrowed else memory.context is not context:  # type: ignore[union-attr]
            raise ValueError(
                f"The {name} is in another context, and this stream is on device "
                f"{context.ordinal}. Use a stream of the array's own Context."
            )
    found: list[Operand] = [(memory, start, stop, True) for memory, start, stop, _ in operands]
    for memory, _, _, _ in operands:
        if isinstance(memory.owner, Pointees):
            for pointee in memory.owner.arrays:
                found += [] if pointee is None else written(pointee, stream)
    return found
