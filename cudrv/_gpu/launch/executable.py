"""An executable graph: launching it in order with all that it uses, and updating its kernels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from cudrv._gpu.core import core, extension
from cudrv._gpu.interop.arrays import refreshed
from cudrv._gpu.interop.streams import AnyStream, chosen_stream, is_side_stream_capturing
from cudrv._gpu.launch.branches import Branches
from cudrv._gpu.launch.extents import own_operands
from cudrv._gpu.launch.launching import wait_after_launch
from cudrv._gpu.launch.length_errors import check_lengths
from cudrv._gpu.launch.nodes import Node
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.capture import Capture, refuse_other_context
from cudrv._gpu.runtime.handles import NOT_YET, Handle, Release, release
from cudrv._gpu.runtime.host_functions import HostCall, submit_with_host_functions
from cudrv._gpu.runtime.idle_releases import limit_waiting, released_when_idle
from cudrv._gpu.runtime.ordering import Borrowed, Operand, held, would_be_captured
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.threads import check_usable
from cudrv._gpu.runtime.work import run
from cudrv.driver import checked, lib
from cudrv.driver._errors import Launched, note_launch
from cudrv.errors import Error
from cudrv.launch_config import LaunchConfig

BEING_CAPTURED = "This Graph is still being captured. Use it after its with block."
_NAMES_IN_LABEL = 4
_CONDITIONAL_BYTES = 1 << 20  # What a graph counts as while its release is deferred.


class Executable(core.Executable):
    """A graph that was captured from `stream`, which is `None` while it cannot be launched.

    `operands` has one entry for the reads of each pooled allocation and one for its writes, however
    many nodes or slices there are. Other memory has one for each range, since a flag between two
    must stay free. `borrowed` has one for each thing that is not ours. An entry is an
    operand's fields and then a count of its uses. The lengths of the `unchecked` nodes, which have
    changed, are checked at the next launch. If it has parallel `branches`, so is the memory of the
    nodes in `moved`. Launches and changes hold `lock`.
    """

    stream: StreamState | None
    nodes: list[Node]
    branches: Branches | None

    def __init__(self) -> None:
        self.unavailable = BEING_CAPTURED
        self.lock = threading.RLock()
        self.graph: Handle | None = None
        self.has_conditionals = False
        self.moved = set()
        self.kept: list[object] = []
        self.nodes, self.operands, self.borrowed, self.unchecked = [], {}, {}, set()

    def fill(self, capture: Capture, graph: Handle) -> None:
        """Take over a capture that has ended, and instantiate its graph."""
        self.graph, self.nodes = graph, capture.launches
        self.kept, self.has_conditionals = capture.kept, bool(capture.segment)
        self.add_operands(capture.operands)
        for node in self.nodes:
            (node.stream_priority, green), node.timeline = capture.places[node.timeline], None
            if green:
                node.green, node.green_context = green, green.as_context()
            for operands in (*node.operands, node.signature.variables):
                self.add_operands(operands)
        names = list(dict.fromkeys(node.signature.label for node in self.nodes))
        names[_NAMES_IN_LABEL:] = ["..."] if names[_NAMES_IN_LABEL:] else []
        self.launched = Launched(f"a graph of [{', '.join(names)}]")
        if len(capture.places) > 1 and capture.origin.context.tracking:
            self.branches = Branches(capture)
        self.is_native = not (extension is None or capture.host_calls)
        self.handle = self._instantiate(capture.origin, graph.value or 0)
        self.value, self.stream = self.handle.value, capture.origin

    def live(self) -> StreamState:
        """The stream that captured it."""
        stream, handle = self.stream, self.handle
        if stream is None or handle is None or handle.value is None:
            raise ValueError(self.unavailable)
        return stream

    def node(self, index: int) -> Node:
        """One of its kernel nodes."""
        nodes = self.nodes
        self.live()
        return nodes[index]

    def close(self, reason: str) -> None:
        """Let go of everything. A launch that is still running keeps what it needs."""
        self.unavailable, self.stream = reason, None
        if self._let_go() is NOT_YET:
            release(Release(None, self._let_go, 0, None))

    def _let_go(self, _: int = 0) -> object:
        # A launch into a full queue may hold the lock while it waits for this very thread.
        try:
            if not self.lock.acquire(blocking=False):
                return NOT_YET
            self.handle = self.graph = self.branches = None
            self.nodes, self.operands, self.borrowed, self.kept = [], {}, {}, []
            self.unchecked, self.moved = set(), set()
            return None
        finally:
            try:  # noqa: SIM105  (An interrupt could also land in `suppress`.)
                self.lock.release()
            except RuntimeError:  # Another thread has it.
                pass

    def add_operands(self, operands: Iterable[Operand]) -> None:
        """Count these among what a launch uses."""
        for memory, start, stop, writes in operands:
            table, key = self._place(memory, start, stop, writes)
            _, first, last, _, count = table.get(key) or (None, start, stop, None, 0)
            table[key] = memory, min(first, start), max(last, stop), writes, count + 1

    def drop_operands(self, operands: Iterable[Operand]) -> None:
        """Undo `add_operands`. A range stays as wide as it was while any use of it is left."""
        for memory, start, stop, writes in operands:
            table, key = self._place(memory, start, stop, writes)
            *operand, count = table[key]
            if count > 1:
                table[key] = *operand, count - 1
            else:
                del table[key]

    def _place(
        self, memory: Any, start: int, stop: int, writes: int
    ) -> tuple[dict[Any, Any], object]:
        if isinstance(memory, Borrowed):
            return self.borrowed, (id(memory.source), start, memory.is_changed)
        return self.operands, (memory, bool(writes), *(() if memory.capacity else (start, stop)))

    def launch(self, stream: AnyStream | None, host_calls: Sequence[HostCall]) -> None:
        """Launch it on `stream`, or else on the stream that captured it."""
        check_usable()
        with self.lock:
            origin = self.live()
            if (chosen := chosen_stream(origin.context, stream)) is None:
                refuse_other_context()
            state = chosen or origin
            for node in list(self.unchecked):
                self._check(node)
            if self.moved:
                self.check_branches()
            operands = [entry[:4] for entry in self.operands.values()]
            operands += [_still_there(entry[:4], state) for entry in self.borrowed.values()]
            with state.context.current():
                is_left_out = chosen is None and is_side_stream_capturing(state.context)
                if is_left_out or would_be_captured(state, operands):
                    raise ValueError(
                        "A graph's launch cannot be captured. Launch its kernels in the capture "
                        "instead, or, to run it now, name a stream that is not being captured."
                    )
            submit = partial(self._submit, state)
            if host_calls:
                operands.append(held(host_calls))
                for call in host_calls:
                    call.note_queued(state)
                submit = partial(submit_with_host_functions, state, submit)
            run(state, operands, submit, True)
        if state.context.syncs:
            wait_after_launch(state)

    def check_branches(self) -> None:
        """Raise if the changes since the last launch would make two parallel branches race."""
        if self.branches is not None and self.live().context.tracking:
            self.branches.check(self.nodes, self.moved)
            self.moved.clear()

    def _swap_operands(self, node: Node, index: int, new: tuple[Operand, ...]) -> None:
        """Give a node operands that have been added, and drop the ones that they replace."""
        old = node.operands[index]
        if self.branches is not None and (old or new):
            self.moved.add(node)
        node.operands[index] = new
        self.drop_operands(old)

    def _check(self, node: Node) -> None:
        try:
            halos = check_lengths(node.signature, node.config, node.data, node.operands)
        except (Error, ValueError) as error:
            error.add_note(
                f"This is graph.kernels[{self.nodes.index(node)}], since its last change."
            )
            raise
        self.add_operands(new := own_operands(halos))
        self._swap_operands(node, -1, new)
        self.unchecked.discard(node)

    def _submit(self, stream: StreamState) -> None:
        checked.cuGraphLaunch(self.value, stream.value)
        note_launch(self.launched, stream.timeline)

    def current_graph(self) -> int:
        """The captured graph's handle, with every update in it."""
        if self.stream is None or self.graph is None or self.graph.value is None:
            raise ValueError(self.unavailable)
        for node in self.nodes:
            if node.is_unwritten:
                node.catch_up()
        return self.graph.value

    def set_argument(
        self, node: Node, index: int, packed: bytes, operands: tuple[Operand, ...]
    ) -> None:
        """Change one argument, or else raise and change nothing. The context must be current."""
        with self.lock:
            self.live()
            self.unchecked.add(node)
            data = node.data[:]
            data[index] = packed
            self.add_operands(operands)  # First, so that an interrupt can only keep too much.
            try:
                self._update(node, node.config, data)
            except Exception:
                self.drop_operands(operands)
                raise
            self._swap_operands(node, index, operands)

    def set_config(self, node: Node, config: LaunchConfig) -> None:
        """Change the config, or else raise and change nothing. The context must be current."""
        with self.lock:
            stream = self.live()
            self.unchecked.add(node)
            if config._attributes == node.config._attributes:
                self._update(node, config, node.data)
                return
            if self.has_conditionals:  # The driver allows such a graph only one instantiation.
                raise ValueError(
                    "A launch attribute cannot change in a graph with capture_while or capture_if. "
                    "Change only the grid, the block or the shared memory, or capture again."
                )
            graph = self.current_graph()  # An executable graph's attributes are fixed.
            node.is_unwritten = True
            try:
                node.write(config)
                handle = self._instantiate(stream, graph)
            except BaseException:
                with contextlib.suppress(Error):  # Then it is tried again when it matters.
                    node.catch_up()
                raise
            self.value, self.handle, node.config = handle.value or 0, handle, config

    def _update(self, node: Node, config: LaunchConfig, data: list[bytes]) -> None:
        params, _storage = node.parameters(config, data)
        node.is_unwritten = True
        try:
            with node.in_its_context():
                checked.cuGraphExecKernelNodeSetParams_v2(self.value, node.value, params)
            node.config, node.data = config, data
        except BaseException as error:
            if not isinstance(error, Exception):  # The driver may have taken the change.
                params, _storage = node.parameters(node.config, node.data)
                with node.in_its_context():
                    lib.cuGraphExecKernelNodeSetParams_v2(self.value, node.value, params)
            raise

    def _instantiate(self, stream: StreamState, graph: int) -> Handle:
        context, flags = stream.context, lib.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
        parents = self.graph, {node.signature.kernel.module for node in self.nodes}, self.kept
        if self.has_conditionals:
            limit_waiting(context)
        value = call_in(context, "cuGraphInstantiateWithFlags", graph, flags)
        destroy = lib.cuGraphExecDestroy
        if self.has_conditionals:  # Destroying such a graph waits for the whole context.
            return released_when_idle(context, value, destroy, None, _CONDITIONAL_BYTES, parents)
        return context.own_handle(value, destroy, parents)


def _still_there(operand: Operand, stream: StreamState) -> Operand:
    current = refreshed(operand, stream.context, stream)
    if current is None:
        raise ValueError(
            f"A {type(operand[0].source).__name__} that this graph uses has moved in memory since "  # type: ignore[union-attr]
            "the capture. Pass it to set_arg again on each kernel that has it, or capture again."
        )
    return current
