"""`Graph`: work captured from streams, to be launched again as one."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from cudrv._ffi import ffi
from cudrv.driver import constants as c
from cudrv.driver.calls import cu, fetch
from cudrv.driver.context_state import ContextState
from cudrv.driver.failures import driver_error
from cudrv.driver.handle import Handle, run_pending
from cudrv.driver.hazards import hazards, recordings, this_thread
from cudrv.driver.library import raw
from cudrv.driver.resource import Closable, ProcessBound
from cudrv.driver.stream_state import StreamState
from cudrv.errors import Error
from cudrv.interop.streams import AnyStream
from cudrv.launch.builder import argument_index
from cudrv.launch.checked import CapturedLaunch, kept_values, parameter_pointers
from cudrv.launch.config import EMPTY, LaunchConfig, attribute_values, check_is_config
from cudrv.launch.diagnosis import prepare
from cudrv.launch.launchers import graph_launcher
from cudrv.launch.packing import Packed
from cudrv.launch.replay import Replay
from cudrv.memory.recording import Recording

_NAMES_IN_LABEL = 4
_SEND_INSTEAD = "Send module.code and the data, and capture the graph in the other process."


class _Template:
    """The captured graph, from which the launchable one is made, and its kernel nodes."""

    def __init__(self) -> None:
        self.replay = Replay()
        self.graph: Handle | None = None
        self.launches: list[CapturedLaunch] = []

    def live(self) -> tuple[ContextState, int]:
        """The context, and the captured graph's handle."""
        _, stream = self.replay.live()
        if self.graph is None or self.graph.value is None:
            raise ValueError(self.replay.unavailable)
        return stream.context, self.graph.value

    def instantiate(self, context: ContextState, graph: int) -> None:
        """Make the launchable graph anew. The context must be current."""
        value = fetch("CUgraphExec *", cu.cuGraphInstantiateWithFlags, graph, _NODE_PRIORITIES)
        self.replay.executable = context.own_handle(value, raw.cuGraphExecDestroy, self.graph)
        self.replay.forget_operands()

    def close(self, reason: str) -> None:
        """Let go of everything."""
        self.replay.close(reason)
        self.graph, self.launches = None, []


_NODE_PRIORITIES = c.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY


class GraphKernel(ProcessBound):
    """One captured launch. A change applies from the graph's next launch on.

    The order between the graph's own nodes stays as it was captured.
    """

    __slots__ = ("_index", "_template")
    _send_instead = _SEND_INSTEAD

    def __init__(self, template: _Template, index: int) -> None:
        self._template = template
        self._index = index

    @property
    def config(self) -> LaunchConfig:
        """The config that it launches with."""
        return self._launch().config

    def set_arg(self, index: int, value: object) -> Self:
        """Replace the argument at `index`, with the same checks as a launch. Returns `self`."""
        old = self._launch()
        index = argument_index(index, len(old.values))
        self._update(old, old.config, (*old.values[:index], value, *old.values[index + 1 :]), index)
        return self

    def set_config(self, config: LaunchConfig) -> Self:
        """Replace the config, with the same checks as a launch. Returns `self`.

        Changing an attribute, such as the cluster, costs as much as ending the capture did.
        """
        check_is_config(config)
        old = self._launch()
        if config is EMPTY:
            raise ValueError("A captured kernel cannot have the empty config. Capture without it.")
        if config.programmatic_dependent != old.config.programmatic_dependent:
            raise ValueError(
                "programmatic_dependent is part of the graph's shape. Capture again to change it."
            )
        prepare(old.target.kernel, config)
        self._update(old, config, old.values, None)
        return self

    def __repr__(self) -> str:
        launches = self._template.launches
        if not launches:
            return "<GraphKernel (closed)>"
        return f"<GraphKernel {launches[self._index].target.label}, {launches[self._index].config}>"

    def _launch(self) -> CapturedLaunch:
        self._template.live()
        return self._template.launches[self._index]

    def _update(
        self,
        old: CapturedLaunch,
        config: LaunchConfig,
        args: tuple[object, ...],
        changed: int | None,
    ) -> None:
        template, packer = self._template, old.target.packer
        packed, operands = packer.pack(args, None)
        values = kept_values(args, packed, packer)
        pointers, _storage = parameter_pointers(packed)
        fields = *config.grid_dim, *config.block_dim, config.shared_mem_bytes, pointers
        params = ffi.new("CUDA_KERNEL_NODE_PARAMS_v2 *", (old.target.kernel.live(), *fields))
        context, graph = template.live()
        replay = template.replay
        with context.current(), context.lock:
            if config._attributes == old.config._attributes:
                cu.cuGraphKernelNodeSetParams_v2(old.node, params)
                cu.cuGraphExecKernelNodeSetParams_v2(replay.live()[0].value, old.node, params)
            else:
                # The driver checks the grid against the attributes at every step.
                _set_attributes(old.node, {each: {} for each in attribute_values(old.config)})
                cu.cuGraphKernelNodeSetParams_v2(old.node, params)
                _set_attributes(old.node, attribute_values(config))
                template.instantiate(context, graph)
            template.launches[self._index] = old._replace(config=config, values=values)
            by_value = changed is None or all(
                isinstance(each[changed], Packed) for each in (old.values, values)
            )
            if not by_value or operands.foreign:
                old.operands.accesses, old.operands.holds = operands.accesses, operands.holds
                old.operands.foreign = operands.foreign
                replay.forget_operands()


def _set_attributes(node: int, values: dict[int, Any]) -> None:
    for attribute, value in values.items():
        if attribute != c.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
            native = ffi.new("CUlaunchAttributeValue *", value)
            cu.cuGraphKernelNodeSetAttribute(node, attribute, native)


class Graph(Closable):
    """Work that `Stream.capture` recorded. It keeps alive all that it uses.

    A launch is ordered against the other uses of its arrays, as a kernel's is.
    """

    _send_instead = _SEND_INSTEAD

    def __init__(self, context: ContextState) -> None:
        self._template = _Template()
        self._kernels: tuple[GraphKernel, ...] = ()
        # Shadows the method, so that a launch passes through no Python frame.
        self._launch = self.__dict__["launch"] = graph_launcher(self._template.replay, context)

    @property
    def handle(self) -> int:
        """The `CUgraphExec`, for other libraries."""
        return self._template.replay.live()[0].value or 0

    @property
    def kernels(self) -> tuple[GraphKernel, ...]:
        """The kernels that cudrv launched in the capture, in the order of their launches."""
        self._template.live()
        return self._kernels

    def launch(self, stream: AnyStream | None = None) -> None:
        """Queue all the captured work on `stream`, by default the one that captured it."""
        self._launch(stream)

    def to_dot(self) -> str:
        """The graph as Graphviz text."""
        context, graph = self._template.live()
        with tempfile.TemporaryDirectory() as folder, context.current(), context.lock:
            path = Path(folder, "graph.dot")
            cu.cuGraphDebugDotPrint(graph, os.fsencode(path), c.CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE)
            return path.read_text(encoding="utf-8", errors="replace")

    def close(self) -> None:
        """Let go of the graph and of all that it uses. A launch that is running ends as usual."""
        self._template.close("This Graph is closed. Capture it again.")

    def __repr__(self) -> str:
        replay = self._template.replay
        return (
            f"<Graph of {len(self._kernels)} kernels>"
            if replay.executable
            else "<Graph (not ready)>"
        )

    def _complete(self, recording: Recording, graph: Handle) -> None:
        template, context = self._template, recording.origin.context
        replay = template.replay
        template.graph, template.launches = graph, recording.launches
        replay.operations = recording.operations
        replay.parents = list({launch.target.module for launch in recording.launches})
        replay.stream, replay.context = recording.origin, context
        names = list(dict.fromkeys(launch.target.label for launch in recording.launches))
        names[_NAMES_IN_LABEL:] = ["..."] if names[_NAMES_IN_LABEL:] else []
        replay.label = f"a graph of [{', '.join(names)}]"
        self._kernels = tuple(GraphKernel(template, i) for i in range(len(template.launches)))
        template.instantiate(context, graph.value or 0)


@contextlib.contextmanager
def capture(stream: StreamState) -> Iterator[Graph]:
    """Capture `stream` for the length of a `with` block."""
    if this_thread.recording is not None:
        raise ValueError("This thread is capturing already. End that capture, or fork() from it.")
    context, recording = stream.context, Recording(stream)
    graph = Graph(context)
    try:
        with context.current():
            recording.admit(stream)
            recordings.add(recording)
            hazards.add(recording)
            # In the other modes a free on any thread, by any library, would end the capture.
            cu.cuStreamBeginCapture_v2(stream.value, c.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            this_thread.recording = recording
            yield graph
        except BaseException:
            with contextlib.suppress(Error):
                _end_capture(recording)
            raise
        captured = _end_capture(recording)
        with context.current():
            graph._complete(recording, captured)
    except BaseException:
        graph._template.close("This Graph's capture failed. Capture it again.")
        raise
    finally:
        this_thread.recording = None
        recording.dismiss()
        hazards.discard(recording)
        recordings.discard(recording)
        run_pending()


def _end_capture(recording: Recording) -> Handle:
    origin, graph = recording.origin, ffi.new("CUgraph *")
    with origin.context.current():
        try:
            for fork in recording.streams[1:]:
                origin.wait_for_stream(fork)
        finally:
            code = raw.cuStreamEndCapture(origin.value, graph)
            handle = origin.context.own_handle(graph[0], raw.cuGraphDestroy) if graph[0] else None
        if code or handle is None:
            raise driver_error(code, "cuStreamEndCapture", "The capture failed.")
    return handle
