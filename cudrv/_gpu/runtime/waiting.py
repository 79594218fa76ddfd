"""Waiting for the GPU in a way that Ctrl-C can interrupt.

Python handles signals only on the main thread and between bytecodes, so that thread polls. Other
threads block in the driver. Polling does not flush the kernels' printf buffer. A real synchronize
afterwards does, but it slows short waits, so it is made only if the context has code that calls
printf.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from threading import get_ident

from cudrv._gpu.runtime.calls import call_relaxed_in
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.threads import MAIN_THREAD
from cudrv.driver import lib
from cudrv.driver._errors import driver_error

_SPIN_POLLS = range(20_000)  # A few milliseconds.
_LONGEST_NAP_SECONDS = 0.001


def is_ready(export: str, handle: int) -> bool:
    """The answer of `cuStreamQuery` or `cuEventQuery`."""
    code = getattr(lib, export)(handle)
    if code and code != lib.CUDA_ERROR_NOT_READY:
        raise driver_error(code, export)
    return not code


def spin(export: str, handle: int) -> bool:
    """Poll without a pause for a moment, as the driver's own wait does. Return the last answer."""
    query, not_ready = getattr(lib, export), lib.CUDA_ERROR_NOT_READY
    for _ in _SPIN_POLLS:
        code = query(handle)
        if not code:
            return True
        if code != not_ready:
            raise driver_error(code, export)
    return False


def poll(has_finished: Callable[[], bool]) -> None:
    """Poll until it is true. Each sleep is at most 1% of the wait so far, to bound the delay."""
    start = time.monotonic()
    while not has_finished():
        time.sleep(min((time.monotonic() - start) / 100, _LONGEST_NAP_SECONDS))


def wait_for_event(context: ContextState, event: int) -> None:
    """Wait until the work before an event has finished."""
    polls = get_ident() == MAIN_THREAD
    if polls and not call_relaxed_in(context, "cuEventQuery", event):
        with context.current(), relaxed():
            if not spin("cuEventQuery", event):
                poll(partial(is_ready, "cuEventQuery", event))
    if context.has_printf or not polls:
        call_relaxed_in(context, "cuEventSynchronize", event)
