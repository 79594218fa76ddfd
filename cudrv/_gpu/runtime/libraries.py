"""What the ordering of work needs from PyTorch and CuPy, which cudrv never imports."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from cudrv._gpu.core import accelerated
from cudrv._gpu.runtime.context_state import ContextState
from cudrv.driver import lib

NO_STREAM = -1
_Getter = Callable[[int], Any]

stream_getters: dict[str, tuple[object, _Getter, object]] = {}
"""By a library's name, its module, a function that gives its current stream, and a shortcut for C.

The function takes a device, and returns a handle or an object whose `ptr` is one. The shortcut is
PyTorch's DLPack exchange table, the globals of a `torch.cuda` that has not started, the capsule of
CuPy's own C function, or `None`.
"""


def _torch_getter(torch: Any) -> tuple[_Getter, object]:
    cuda = torch.cuda
    if not cuda.is_initialized():  # Asking it for a stream would create a context.
        return partial(_ask_torch_once_started, cuda), vars(cuda)
    raw: _Getter | None = getattr(getattr(torch, "_C", None), "_cuda_getCurrentRawStream", None)
    table = getattr(getattr(torch, "Tensor", None), "__dlpack_c_exchange_api__", None)
    return raw or (lambda ordinal: cuda.current_stream(ordinal).cuda_stream), table


def _ask_torch_once_started(cuda: Any, ordinal: int) -> int:
    if not cuda.is_initialized():
        return NO_STREAM
    stream_getters.pop("torch", None)
    return library_stream("torch", ordinal)


def _cupy_getter(cupy: Any) -> tuple[_Getter, object]:
    getter: _Getter = cupy.cuda.get_current_stream
    try:
        getter(0)
    except RuntimeError:  # Its CUDA runtime cannot start, which must not stop cudrv.
        return lambda _: NO_STREAM, None
    backend = sys.modules.get("cupy_backends.cuda.stream")
    return getter, getattr(backend, "__pyx_capi__", {}).get("get_stream_ptr")


_FINDERS = {"torch": _torch_getter, "cupy": _cupy_getter}


def has_libraries() -> bool:
    """Whether the program has imported either library."""
    return "torch" in sys.modules or "cupy" in sys.modules


def library_stream(name: str, ordinal: int) -> int:
    """This thread's current stream on a device in a library, or `NO_STREAM` if it has none."""
    module, known = sys.modules.get(name), stream_getters.get(name)
    if module is None:
        return NO_STREAM
    if known is None or known[0] is not module:
        try:
            known = stream_getters[name] = module, *_FINDERS[name](module)
        except AttributeError:  # It is still being imported.
            return NO_STREAM
    answer = known[1](ordinal)
    handle: int = answer if isinstance(answer, int) else answer.ptr
    return 0 if handle == lib.CU_STREAM_LEGACY else handle


def library_streams(context: ContextState) -> list[int]:
    """This thread's current streams in `context`, each once, and PyTorch's first."""
    streams = []
    for name in _FINDERS if context.is_primary else ():
        handle = library_stream(name, context.ordinal) if name in sys.modules else NO_STREAM
        if handle != NO_STREAM and handle not in streams:
            streams.append(handle)
    return streams


@accelerated
def side_streams(context: ContextState) -> list[int]:
    """Those of `library_streams` that are not default streams."""
    handles = library_streams(context)
    return handles and [handle for handle in handles if handle > lib.CU_STREAM_PER_THREAD]


def increment_versions(tensors: Iterable[object]) -> None:
    """Tell autograd that these tensors have changed, so that it refuses a stale saved value."""
    if autograd := sys.modules.get("torch.autograd.graph"):
        for tensor in tensors:
            autograd.increment_version(tensor)
