"""A kernel launch: bind the arguments, choose the stream, and run it in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cudrv._gpu.interop.streams import AnyStream, chosen_stream, implicit_streams
from cudrv._gpu.launch.binding import Bound
from cudrv._gpu.launch.checking import checkers, is_checking
from cudrv._gpu.launch.diagnosis import (
    check_green,
    is_prepared,
    prepare,
    safe_config,
    submit_kernel,
)
from cudrv._gpu.launch.extents import own_operands
from cudrv._gpu.launch.length_errors import check_lengths
from cudrv._gpu.launch.nodes import Node
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.launch.watching import bind_and_watch
from cudrv._gpu.runtime.capture import position, refuse_other_context
from cudrv._gpu.runtime.foreign_graphs import keep_for_graph
from cudrv._gpu.runtime.ordering import (
    UNKNOWN_STREAM,
    Borrowed,
    Operand,
    open_captures,
    order,
    ordered_with,
)
from cudrv._gpu.runtime.stream_state import StreamState, existing_stream
from cudrv._gpu.runtime.threads import check_usable, host_function_threads
from cudrv._gpu.runtime.work import run
from cudrv.driver._errors import fatal, note_launch
from cudrv.launch_config import LaunchConfig, check_is_config


def launch(
    signature: Signature, config: LaunchConfig, args: Sequence[object], stream: AnyStream | None
) -> None:
    """Check everything, and launch."""
    if fatal or host_function_threads or type(config) is not LaunchConfig:
        check_usable()
        check_is_config(config)
    state = chosen_stream(signature.context, stream)
    if state is None and open_captures:
        refuse_other_context()
    if is_checked := checkers and is_checking(signature.context):
        bound, watched = bind_and_watch(signature, args, state)
    else:
        bound = signature.bind_all(args, state)
    if not config.grid_dim[0]:
        return
    if config.programmatic_dependent:
        config = safe_config(signature, config)
    state = state or _library_stream(signature, bound)
    implied = signature.variables
    if state is None:
        state, *others = implicit_streams(signature.context)
        if others:
            implied = (*implied, *map(ordered_with, others))
    if not is_prepared(signature.kernel, config, state.timeline.capture is not None):
        prepare(signature.kernel, config)
    if state.green and (state.timeline.capture is not None or state.timeline.may_be_captured):
        check_green(signature.kernel, config, state.green)
    supplied = signature.supplied(config, state)
    data, used = (*zip(*bound, *supplied),) or ((), ())  # noqa: B905  (`strict` is slow.)
    halos = check_lengths(signature, config, data, used, args)
    if is_checked:
        from cudrv._gpu.launch import bounds  # Few programs need it.

        own = sum(used, ())
        with signature.context.current():
            if not _is_captured(state, own + implied):
                check = bounds.CheckedLaunch(signature, config, state, data, watched)
                check.run(own, halos, implied)
                return
    used = *used, own_operands(halos) if halos else ()
    operands = sum(used, ())
    if halos:
        operands = tuple([_with_halo(each, used[-1]) for each in operands])
    run(state, operands + implied, partial(_submit, signature, config, used, state, data), True)
    if signature.context.syncs:
        wait_after_launch(state)


def wait_after_launch(stream: StreamState) -> None:
    """Under `CUDRV_SYNC`, wait to see whether the launch faults."""
    with stream.context.current():
        if not stream.is_capturing():
            stream.wait()


def _is_captured(stream: StreamState, operands: Sequence[Operand]) -> bool:
    """Whether work goes into a graph. Waiting for a library's stream may join its capture."""
    return stream.is_capturing() or bool(order(stream, operands) and stream.is_capturing())


def _with_halo(operand: Operand, halos: Sequence[Operand]) -> Operand:
    """A read inside a halo becomes the halo, or the next launch would fence between the two."""
    memory, start, stop, writes = operand
    around = (each for each in halos if each[0] is memory and each[1] <= start and stop <= each[2])
    return operand if writes else next(around, operand)


def _library_stream(signature: Signature, bound: Sequence[Bound]) -> StreamState | None:
    first = None
    for index, (_, operands) in enumerate(bound):
        for memory, _, _, _ in operands:
            if type(memory) is not Borrowed:
                continue
            if memory.stream == UNKNOWN_STREAM:
                raise ValueError(
                    f"{signature.position(index)}: a buffer of a JAX callback is ready only on "
                    "JAX's stream. Call the kernel through cudrv.jax.op, or pass "
                    "stream=ctx.wrap_stream(context.stream) with the callback's context."
                )
            if first is None and memory.is_current:
                first = existing_stream(signature.context, memory.stream)
    return first


def _submit(
    signature: Signature,
    config: LaunchConfig,
    used: Sequence[tuple[Operand, ...]],
    stream: StreamState,
    data: Sequence[bytes],
) -> None:
    kernel, capture = signature.kernel, stream.timeline.capture
    submit_kernel(kernel, config, stream, signature.for_driver(data))
    if capture is None:
        if stream.timeline.may_be_captured and stream.is_capturing():
            keep_for_graph(stream.value, [kernel.module])
        note_launch(kernel.launched, stream.timeline, config)
        return
    node = Node()
    node.signature, node.config, node.timeline = signature, config, stream.timeline
    node.data, node.operands = list(data), list(used)
    _, newest = position(stream.value)
    node.value = newest[0] if len(newest) == 1 else 0
    capture.launches.append(node)
