"""What a kernel's code needs of its launch: a grid's barrier, a stack, or shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from cudrv._code.ptx.callees import call_graph
from cudrv._code.ptx.declarations import Ptx
from cudrv._code.ptx.excerpt import appended
from cudrv._code.ptx.instructions import Instruction
from cudrv._code.ptx.kernel_code import KernelCode
from cudrv._code.ptx.opcodes import PURE
from cudrv._code.ptx.values import TooComplex

# A cooperative launch puts the address of the grid's barrier in these. Otherwise it is null.
_BARRIER = ("%envreg1", "%envreg2")
_TOUCH = "{ .reg .b64 %cudrv; ld.param.u64 %cudrv, [$cudrv]; st.global.u8 [%cudrv], 0; } "


def grid_sync_probe(code: KernelCode) -> KernelCode | None:
    """A kernel that writes through one more pointer wherever this one begins a `grid.sync()`.

    Its footprint then shows whether some thread is certain to get there.
    """
    ptx, body, usage = code.ptx, code.body, code.usage
    if not (ptx and body and usage):
        return None
    seeds = {(-1, name): 1 for name in _BARRIER}
    try:
        tests = usage.values.spread(seeds, lambda index, each, name, bits: each.op in PURE)
    except TooComplex:
        return None
    instructions, pieces, position = body.instructions, list[str](), body.start
    for index, each in enumerate(instructions):
        if not (each.guard and tests[usage.values.inputs[index][each.guard]]):
            continue
        target = body.labels.get(str(each.operands[0]), index) if each.op == "bra" else index
        ways = (index, index + 1, target) if target != index else (index,)
        if any(way < len(instructions) and instructions[way].op == "trap" for way in ways):
            pieces += (ptx.text[position : each.start], _TOUCH)
            position = each.start
    if not pieces:
        return None
    text = ptx.symbols.code
    start = text.rfind(".entry", 0, body.start)
    header = appended(text[start : body.start], code.name, ".param .u64 $cudrv")
    probe = Ptx("".join([ptx.text[:start], header, *pieces, ptx.text[position:]]))
    return KernelCode(code.name, lambda: probe)


def uses_grid_barrier(code: KernelCode) -> bool:
    """Whether the kernel or a function that it calls looks for the grid's barrier."""
    return any(name in _BARRIER for each in _instructions(code) for name in each.reads)


def may_wait_for_previous_grid(code: KernelCode) -> bool:
    """Whether the kernel may call `cudaGridDependencySynchronize`, as unread code always may."""
    if not (code.usage and code.usage.callees.is_complete):
        return True
    return any(
        each.op == "griddepcontrol" and "wait" in each.modifiers for each in _instructions(code)
    )


def recurses(code: KernelCode) -> bool:
    """Whether the kernel reaches a function that can call itself."""
    try:
        TopologicalSorter(_calls(code)).prepare()
    except CycleError:
        return True
    return False


def uses_dynamic_shared(code: KernelCode) -> bool:
    """Whether the kernel or a function that it calls names an `extern __shared__` array."""
    variables = code.usage.declared | code.usage.callees.variables if code.usage else {}
    return any(each.space == "shared" and each.size == 0 for each in variables.values())


def _instructions(code: KernelCode) -> Iterator[Instruction]:
    """Those of the kernel, and of the functions that it calls."""
    for name in _calls(code):
        body = code.body if name == code.name else code.ptx and code.ptx.symbols.function_body(name)
        yield from body.instructions if body else ()


def _calls(code: KernelCode) -> dict[str, list[str]]:
    return call_graph(code.ptx.symbols, code.name, code.body) if code.ptx and code.body else {}
