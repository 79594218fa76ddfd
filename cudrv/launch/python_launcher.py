"""The Python launcher's fast path: our own arrays, in order already, and values.

What can be told from the arguments' types is worked out once, as a `Plan`. Anything unusual, and
anything wrong, goes to `checked.launch`, so that there is one set of rules and messages.
"""

from __future__ import annotations

import struct
from typing import Any

from cudrv._ffi import ffi
from cudrv.array import DeviceArray
from cudrv.driver.handle import pop_context
from cudrv.driver.hazards import hazards, recent_launches
from cudrv.driver.library import raw
from cudrv.driver.stream_state import StreamResource, StreamState
from cudrv.interop.streams import AnyStream
from cudrv.launch import checked
from cudrv.launch.checked import BoundLaunch, Target
from cudrv.launch.config import LaunchConfig
from cudrv.launch.diagnosis import refusal
from cudrv.launch.packing import Packed
from cudrv.launch.rules import Rule
from cudrv.launch.scalars import BY_VALUE
from cudrv.memory.ordering import restore

_CONFIG_FORMAT = "=28s4xQ16x"  # A CUlaunchConfig with no attributes.
_INTEGER_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_FORMATS = {"float16": "e", "float32": "f", "float64": "d"}
_MAX_PLANS = 64
_NULL = ffi.NULL


def _direct_format(rule: Rule, kind: type) -> str | None:
    """The `struct` format that packs this type as the reference does, or else raises."""
    if kind is Packed:
        return f"{rule.size}s"
    if kind in (int, float) and rule.kind == "float":
        return _FLOAT_FORMATS.get(rule.dtype or "")
    if kind is int and rule.kind in ("integer", "pointer") and rule.high > 1:
        signed = _INTEGER_FORMATS.get(rule.size)
        return signed if signed is None or rule.low < 0 else signed.upper()
    return None


class Plan:
    """How to pack one combination of argument types, and buffers that no launch is using."""

    __slots__ = ("arrays", "converted", "idle", "layout", "offsets")

    def __init__(self, rules: tuple[Rule, ...], kinds: tuple[type, ...]) -> None:
        self.arrays: list[tuple[int, int, int, bool]] = []
        self.converted: list[int] = []
        self.idle: list[tuple[Any, ...]] = []
        self.offsets: list[int] = []
        layout, offset = _CONFIG_FORMAT, struct.calcsize(_CONFIG_FORMAT)
        for index, (rule, kind) in enumerate(zip(rules, kinds, strict=True)):
            self.offsets.append(offset)
            offset += rule.size
            if kind is DeviceArray:
                self.arrays.append((index, rule.elements, rule.alignment, rule.may_write))
                layout += "Q"
            elif direct := _direct_format(rule, kind):
                layout += direct
            else:
                self.converted.append(index)
                layout += f"{rule.size}s"
        self.layout = struct.Struct(layout)

    def new_buffers(self) -> tuple[Any, ...]:
        """Room to pack into, the config and `kernelParams` over it, and room for a context's id."""
        room = ffi.new("char[]", self.layout.size)
        pointers = ffi.new("void *[]", [room + offset for offset in self.offsets] or 1)
        config = ffi.cast("CUlaunchConfig *", room)
        return memoryview(ffi.buffer(room)), config, pointers, ffi.new("unsigned long long *")


def _new_plan(target: Target, kinds: tuple[type, ...]) -> Plan | None:
    rules = target.packer.rules
    plannable = len(kinds) == len(rules) and all(
        rule.elements if kind is DeviceArray else issubclass(kind, BY_VALUE)
        for rule, kind in zip(rules, kinds, strict=True)
    )
    if len(target.plans) >= _MAX_PLANS:
        target.plans.clear()
    plan = target.plans[kinds] = Plan(rules, kinds) if plannable else None
    return plan


def launch(target: Target, config: LaunchConfig, *args: Any, stream: Any = None) -> None:
    """Launch, taking the short way where that is sure to give the reference's result."""
    kinds = tuple(map(type, args))
    try:
        plan = target.plans[kinds]
    except KeyError:
        plan = _new_plan(target, kinds)
    context = target.context
    state: StreamState | None
    if stream is None:
        state = target.default_stream
    else:
        state = stream._state if isinstance(stream, StreamResource) else None
    if (
        plan is None
        or hazards
        or state is None
        or state.context is not context
        or state.handle.value is None
        or target.module.value is None
        or type(config) is not LaunchConfig
        or (config._demand and (config._attributes or config._demand not in target.prepared))
    ):
        return checked.launch(target, config, *args, stream=stream)

    values, held = [*args], []
    for index in plan.converted:
        values[index] = target.packer.pack_by_value(index, args[index])
    for index, elements, alignment, writes in plan.arrays:
        array = args[index]
        allocation, use = array._allocation, array._use
        values[index] = ptr = array._ptr
        if (
            allocation is None
            or use is None
            or (use.writer if writes else use.reader) is not state
            or not array._element_bit & elements
            or ptr % alignment
        ):
            return checked.launch(target, config, *args, stream=stream)
        held.append((use, writes, allocation))

    idle = plan.idle
    try:
        buffers = idle.pop()
    except IndexError:
        buffers = plan.new_buffers()
    room, native, pointers, found = buffers
    try:
        plan.layout.pack_into(room, 0, config._shape, state.value, *values)
    except (struct.error, OverflowError):
        found = None  # Not raised from here, where the reference's error would be chained to it.
    if found is None:
        return checked.launch(target, config, *args, stream=stream)

    pushed = (raw.cuCtxGetId(0, found) or found[0] != context.id) and context.enter()
    try:
        code = raw.cuLaunchKernelEx(native, target.kernel.value, pointers, _NULL)
    finally:  # Ctrl-C may arrive just as the launch returns.
        for use, writes, allocation in held:
            if writes:
                use.wrote = state.mark
            else:
                use.read = state.mark
            if use.reader is not state:
                restore(allocation, use)
        if pushed:
            pop_context()
    idle.append(buffers)
    if code:
        raise refusal(target.kernel, config, code)
    recent_launches.append(target.label)
    return None


def relaunch(bound: BoundLaunch, config: LaunchConfig, stream: AnyStream | None = None) -> None:
    """Launch a builder's arguments."""
    launch(bound.target, config, *bound.values, stream=bound.stream if stream is None else stream)
