"""Choosing a launcher, and telling the C one about the Python side."""

from __future__ import annotations

import importlib
import struct
import sys
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from types import MethodType
from typing import Any

from cudrv.array import DeviceArray
from cudrv.driver.context_state import ContextState
from cudrv.driver.failures import driver_error
from cudrv.driver.handle import Handle
from cudrv.driver.hazards import hazards, recent_launches
from cudrv.driver.library import export_address
from cudrv.driver.stream_state import StreamResource, StreamState
from cudrv.interop.dlpack import TYPE_NAMES
from cudrv.interop.foreign import exchange_table_addresses
from cudrv.launch import checked, python_launcher, replay
from cudrv.launch.checked import BoundLaunch, Target
from cudrv.launch.config import LaunchConfig
from cudrv.launch.diagnosis import refusal
from cudrv.launch.replay import Replay
from cudrv.launch.rules import Rule
from cudrv.launch.tensor_map import TensorMap
from cudrv.memory.allocation import Span, Use
from cudrv.memory.elements import element_bit
from cudrv.memory.ordering import restore
from cudrv.system import launcher

# These mirror `Site` and `Rule` in native/launcher.h.
_SITE = struct.Struct("=QQii??6x")
_RULE = struct.Struct("=qQIIIB?2x")
_OTHER, _INTEGER, _FLOAT32, _FLOAT64 = range(4)
_DLPACK_CODES, _DLPACK_WIDTHS = 8, (8, 16, 32, 64)
_DRIVER_CALLS = (
    *("cuCtxGetCurrent", "cuCtxGetId", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"),
    *("cuLaunchKernelEx", "cuGraphLaunch"),
)
_setup_lock = threading.Lock()


def _refuse(subject: Target | Replay, config: LaunchConfig, code: int, step: int) -> None:
    call = _DRIVER_CALLS[step]
    if call == "cuLaunchKernelEx" and isinstance(subject, Target):
        raise refusal(subject.kernel, config, code)
    raise driver_error(code, call)


def _dlpack_bits() -> bytes:
    """Element bits by DLPack's code and width. Complex types may be conjugates: Python checks."""
    keys = [(code, bits) for code in range(_DLPACK_CODES) for bits in _DLPACK_WIDTHS]
    names = [TYPE_NAMES.get(key, "complex") for key in keys]
    bits = [0 if name.startswith("complex") else element_bit(name) for name in names]
    return struct.pack(f"={len(bits)}I", *bits)


@cache
def _extension() -> Any:
    module: Any = importlib.import_module("cudrv._launcher")
    types = (Target, BoundLaunch, Replay, LaunchConfig, TensorMap, DeviceArray, Span, Use, Handle)
    known = {kind.__name__: kind for kind in (*types, StreamResource, StreamState)}
    with _setup_lock:
        module.configure(
            known
            | {name: export_address(name) for name in _DRIVER_CALLS}
            | {
                "Resource": StreamResource.__mro__[1],
                "hazards": hazards,
                "exchange_tables": exchange_table_addresses,
                "dlpack_bits": _dlpack_bits(),
                "remember": recent_launches.append,
                "launch": checked.launch,
                "relaunch": _relaunch,
                "replay": replay.launch,
                "pack": _pack,
                "refuse": _refuse,
                "restore": restore,
                "stream_keyword": sys.intern("stream"),
            }
        )
    return module


def _pack(target: Target, index: int, value: object) -> bytes | None:
    return target.packer.pack_by_value(index, value)


def _relaunch(bound: BoundLaunch, config: LaunchConfig, stream: Any = None) -> None:
    chosen = bound.stream if stream is None else stream
    checked.launch(bound.target, config, *bound.values, stream=chosen)


def _site(context: ContextState, count: int) -> bytes:
    keeps_current = context.is_primary and context.ordinal == 0
    place = context.place
    return _SITE.pack(*place, context.ordinal, count, context.is_primary, keeps_current)


@lru_cache(maxsize=256)
def _native_rule(rule: Rule) -> bytes:
    kind = {"float32": _FLOAT32, "float64": _FLOAT64}.get(rule.dtype or "", _OTHER)
    if rule.kind in ("integer", "pointer") and rule.size <= 8:
        kind = _INTEGER
    low, high = (rule.low, rule.high) if kind == _INTEGER else (0, 0)
    return _RULE.pack(low, high, rule.size, rule.elements, rule.alignment, kind, rule.may_write)


def kernel_launcher(target: Target) -> Callable[..., None]:
    """`launch(config, *args, stream=None)` for a kernel, on the launcher that is chosen now."""
    if launcher() == "python":
        return MethodType(python_launcher.launch, target)
    rules = target.packer.rules
    function = target.kernel.value.to_bytes(8, "little")
    target.table = b"".join(
        [_site(target.context, len(rules)), function, *map(_native_rule, rules)]
    )
    target.exact_scalars = tuple([rule.exact_scalars for rule in rules])
    return MethodType(_extension().launch, target)


def builder_launcher(bound: BoundLaunch) -> Callable[..., None]:
    """`launch(config, stream=None)` for a builder, on its kernel's launcher."""
    relaunch = _extension().relaunch if bound.target.table else python_launcher.relaunch
    return MethodType(relaunch, bound)


def graph_launcher(subject: Replay, context: ContextState) -> Callable[..., None]:
    """`launch(stream=None)` for a graph."""
    if launcher() == "python":
        return MethodType(replay.launch, subject)
    subject.table = _site(context, 0)
    return MethodType(_extension().replay, subject)
