"""`Graph`: a CUDA graph that was captured from streams, and its kernel nodes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Self

from cudrv._gpu.core import accelerated, core
from cudrv._gpu.interop.arrays import is_foreign, read_array
from cudrv._gpu.interop.streams import AnyStream
from cudrv._gpu.launch.diagnosis import check_green, ensure_valid, safe_config
from cudrv._gpu.launch.executable import BEING_CAPTURED, Executable
from cudrv._gpu.runtime.capture import Capture
from cudrv._gpu.runtime.handles import Handle, backlog, collect
from cudrv._gpu.runtime.host_functions import HostCall
from cudrv._gpu.runtime.open_blocks import OpenBlock, open_streams
from cudrv._gpu.runtime.ordering import NOT_ON_DEVICE
from cudrv._gpu.runtime.resource import Closable, ProcessBound, uninitialised
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.threads import check_usable
from cudrv._gpu.wiring import connect_launches
from cudrv._util.files import c_path
from cudrv.driver import checked, lib
from cudrv.errors import Error
from cudrv.launch_builder import argument_index
from cudrv.launch_config import EMPTY, LaunchConfig, check_is_config

_SEND_INSTEAD = "Send module.code and the data, and capture the graph in the other process."


@accelerated
class GraphKernel(ProcessBound, core.Wrapper):
    """A kernel node of a `Graph`. A change takes effect at the graph's next launch.

    A change that raises leaves the graph as it was. The next launch checks the lengths, and that no
    two parallel branches race on an array, so related changes may be made in any order.
    """

    _made_by = "graph.kernels"
    __slots__ = ()
    _send_instead = _SEND_INSTEAD

    def _adopt(self, executable: Executable, index: int) -> Self:
        self._state: Executable = executable
        self._index = index
        return self

    @property
    def config(self) -> LaunchConfig:
        """The config that it launches with."""
        return self._state.node(self._index).config

    def set_arg(self, index: int, value: object) -> Self:
        """Replace the argument at `index`, with the same checks as a launch. Returns `self`."""
        executable = self._state
        node = executable.node(self._index)
        index = argument_index(index, len(node.signature.rules))
        with node.signature.context.current():
            executable.set_argument(node, index, *node.signature.bind(index, value, None))
        return self

    def set_config(self, config: LaunchConfig) -> Self:
        """Replace the config, with the same checks as a launch. Returns `self`.

        Changing a launch attribute, such as `cluster_dim`, instantiates the graph again, which is
        slower and gives it a new `handle`. A graph with a loop or a branch does not allow that.
        """
        check_is_config(config)
        if config is EMPTY:
            raise ValueError(
                "A kernel node cannot have the empty config, for_num_elems(0). Capture the graph "
                "again without this launch."
            )
        node = self._state.node(self._index)
        config = safe_config(node.signature, config)
        if config.programmatic_dependent != self.config.programmatic_dependent:
            raise ValueError(
                "programmatic_dependent is part of the graph's topology. Capture again to change "
                "it."
            )
        with node.signature.context.current():
            ensure_valid(node.signature.kernel, config)
            if node.green:
                check_green(node.signature.kernel, config, node.green)
            node.signature.check_update(node.operands, config)
            self._state.set_config(node, config)
        return self

    def __repr__(self) -> str:
        for node in self._state.nodes[self._index : self._index + 1]:
            return f"<GraphKernel {node.signature.label}, {node.config}>"
        return "<GraphKernel (closed)>"


@accelerated
class Graph(Closable, core.Wrapper):
    """An executable CUDA graph, from `Stream.capture`. It keeps everything that it uses alive.

    Like a kernel launch, a graph launch is synchronized with the other uses of its arrays.
    """

    _made_by = "with stream.capture() as graph"
    __slots__ = ("__weakref__", "_host_calls", "_kernels")
    _send_instead = _SEND_INSTEAD

    def _adopt(self) -> Self:
        self._state: Executable = Executable()
        self._kernels: tuple[GraphKernel, ...] = ()
        # They may refer to this object, and the collector does not look inside the core's records.
        self._host_calls: Sequence[HostCall] = ()
        return self

    @property
    def handle(self) -> int:
        """The `CUgraphExec`, for other libraries."""
        self._state.live()
        return self._state.value

    @property
    def cu_graph(self) -> int:
        """The `CUgraph`, including the updates so far. Editing it does not affect `launch`."""
        executable = self._state
        check_usable()
        with executable.lock:
            return executable.current_graph()

    @property
    def kernels(self) -> tuple[GraphKernel, ...]:
        """The kernels that cudrv launched in the capture, in the order of their launches."""
        self._state.live()
        return self._kernels

    def launch(self, stream: AnyStream | None = None) -> None:
        """Launch the graph asynchronously.

        With no `stream`, it uses the stream of the enclosing `using` block, or else the stream that
        it was captured on.
        """
        self._state.launch(stream, self._host_calls)

    def to_dot(self) -> str:
        """Return the graph in Graphviz's DOT format."""
        import tempfile  # It is slow to import.

        executable, verbose = self._state, lib.CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "graph.dot")
            with executable.live().context.current(), executable.lock:
                checked.cuGraphDebugDotPrint(executable.current_graph(), c_path(path), verbose)
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()

    def close(self) -> None:
        """Release the graph and everything that it uses. A launch in progress finishes normally."""
        self._state.close("This Graph is closed. Capture it again.")
        self._host_calls = ()

    def __repr__(self) -> str:
        executable, count = self._state, len(self._kernels)
        if executable.stream is not None:
            return f"<Graph of {count} kernel{'s' * (count != 1)}>"
        return f"<Graph ({'capturing' if executable.unavailable == BEING_CAPTURED else 'closed'})>"

    def _complete(self, capture: Capture, graph: Handle) -> None:
        executable = self._state
        if executable.unavailable == BEING_CAPTURED:  # Otherwise the block closed it.
            count = len(capture.launches)
            self._kernels = tuple(
                uninitialised(GraphKernel)._adopt(executable, index) for index in range(count)
            )
            self._host_calls = capture.host_calls
            executable.fill(capture, graph)


@contextlib.contextmanager
def capture(stream: StreamState) -> Generator[Graph, None, None]:
    """Capture `stream` for the length of a `with` block."""
    check_usable()
    if any(each.timeline.capture is not None for each in open_streams()[:1]):
        raise ValueError("This thread is capturing already. End that capture, or fork() from it.")
    state, graph, block = Capture(stream), uninitialised(Graph)._adopt(), OpenBlock(stream)
    try:
        state.begin()
        block.open()
        yield graph
        graph._complete(state, state.end())
        block.close()
        state.dismiss()
    except BaseException:
        try:
            _abandon(state, graph, block)
        except BaseException:  # An interrupt may land in the cleanup after an error, too.
            _abandon(state, graph, block)
            raise
        raise
    if backlog:
        collect()


def capture_conditional(
    stream: StreamState, flag: object, is_loop: bool
) -> AbstractContextManager[None]:
    """Capture a `with` block as a loop or a branch of the capture that `stream` is in."""
    from cudrv._gpu.runtime.conditionals import conditional

    check_usable()
    name, context = "capture_while" if is_loop else "capture_if", stream.context
    if stream.timeline.capture is None:
        raise ValueError(
            f"{name} adds to a graph, and cudrv is not capturing this stream. Put it inside "
            "`with stream.capture() as graph:`."
        )
    is_array = isinstance(flag, core.View) or is_foreign(flag)
    array = read_array(flag, context, stream) if is_array else None
    advice = 'Make it with stream.alloc_zeros(1, "int32").'
    if array is None or array.ordinal == NOT_ON_DEVICE or array.element.name != "int32":
        on_device = array is not None and array.ordinal != NOT_ON_DEVICE
        got = array.element.name if array and on_device else f"a host {type(flag).__name__}"
        raise TypeError(f"The flag of {name} must be an int32 device array, not {got}. {advice}")
    if array.nbytes != 4 or array.ptr % 4:
        raise ValueError(
            f"The flag of {name} must be one aligned element, but it has shape {array.shape} at "
            f"{array.ptr:#x}. {advice}"
        )
    if array.owning_context(context) is not context:
        raise ValueError(
            f"The flag of {name} belongs to another context, not the stream's. {advice}"
        )
    return conditional(stream.timeline.capture, array.operand(False), is_loop)


def _abandon(state: Capture, graph: Graph, block: OpenBlock) -> None:
    with contextlib.suppress(Error):
        if state.is_open():  # Also if ending it failed, which may have left it open.
            state.end()
    block.close()
    state.dismiss()
    graph._state.close("This Graph's capture failed. Capture it again.")


connect_launches()
