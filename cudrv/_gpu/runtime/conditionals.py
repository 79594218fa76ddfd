"""Loops and branches in a capture, as conditional nodes whose bodies are captured in turn."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from functools import partial
from typing import Any

from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.capture import Capture, position
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.ordering import Operand
from cudrv._gpu.runtime.scopes import relaxed
from cudrv._gpu.runtime.work import run
from cudrv.driver import checked, ffi, lib
from cudrv.driver._errors import driver_error
from cudrv.errors import Error

# Only device code can set a condition. The driver supplies the function when it loads this.
_PTX = b"""
.version 8.0
.target sm_52
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

.visible .entry cudrv_set_condition(.param .u64 condition, .param .u64 flag)
{
    .reg .b64 %condition, %flag;
    .reg .b32 %value;
    .reg .pred %has_flag, %is_set;
    ld.param.u64 %condition, [condition];
    ld.param.u64 %flag, [flag];
    mov.b32 %value, 0;
    setp.ne.u64 %has_flag, %flag, 0;
    @%has_flag ld.b32 %value, [%flag];
    setp.ne.b32 %is_set, %value, 0;
    selp.b32 %value, 1, 0, %is_set;
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %condition;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
"""
_NEEDS_THE_JIT = (
    "capture_while and capture_if read their flag with a kernel that the driver compiles from PTX. "
    "Unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT."
)
_ONE_THREAD = 1, 1, 1, 1, 1, 1, 0


def _setter(context: ContextState) -> int:
    """The kernel that copies a flag to a condition. A null flag counts as zero."""
    module = ffi.new("CUmodule *")
    with relaxed():
        if code := lib.cuModuleLoadDataEx(module, _PTX, 0, ffi.NULL, ffi.NULL):
            is_off = code == lib.CUDA_ERROR_JIT_COMPILATION_DISABLED
            raise driver_error(code, "cuModuleLoadDataEx", _NEEDS_THE_JIT if is_off else "")
        context.cleanups.append((lib.cuModuleUnload, module[0]))
        return int(call_in(context, "cuModuleGetFunction", module[0], b"cudrv_set_condition"))


class _Conditional:
    """One conditional node. Its methods need the context to be current."""

    def __init__(self, capture: Capture, flag: Operand, is_loop: bool) -> None:
        self.capture, self.flag, self.is_loop = capture, flag, is_loop
        self.kernel = capture.origin.context.singleton(_setter)
        self.first_launch = len(capture.launches)

    def _parameters(self, flag: int) -> tuple[Any, object]:
        values = ffi.new("uint64_t[]", [self.condition, flag])
        return ffi.new("void *[]", [values, values + 1]), values

    def _read_flag(self) -> None:
        """Add a kernel that sets the condition, after the work on all the capture's streams."""
        origin = self.capture.origin
        self.capture.join_forks()
        pointers, _storage = self._parameters(self.flag[1])
        launch = self.kernel, *_ONE_THREAD, origin.value, pointers, ffi.NULL
        run(origin, [self.flag], partial(checked.cuLaunchKernel, *launch))

    def begin(self) -> None:
        """Add the node, and move the capture into its body."""
        capture, origin = self.capture, self.capture.origin
        context = origin.green.as_context() if origin.green else origin.context.value
        self.graph, _ = position(origin.value)
        self.condition = call_in(None, "cuGraphConditionalHandleCreate", self.graph, context, 0, 0)
        self._read_flag()
        _, self.setters = position(origin.value)
        capture.pause()
        params = ffi.new("CUgraphNodeParams *")
        params.type = lib.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node = params.conditional
        node.handle, node.size, node.ctx = self.condition, 1, context
        node.type = lib.CU_GRAPH_COND_TYPE_WHILE if self.is_loop else lib.CU_GRAPH_COND_TYPE_IF
        added = ffi.new("CUgraphNode *")
        checked.cuGraphAddNode(added, self.graph, self.setters, len(self.setters), params)
        self.node = added[0]
        capture.resume(node.phGraph_out[0], [])
        capture.depth += 1

    def end(self, is_whole: bool) -> None:
        """Move the capture out of the body. An incomplete body is disabled, so it never runs."""
        capture = self.capture
        if self.is_loop:
            self._read_flag()
        capture.pause()
        if not is_whole:
            pointers, _storage = self._parameters(0)
            params = ffi.new("CUDA_KERNEL_NODE_PARAMS_v2 *", (self.kernel, *_ONE_THREAD, pointers))
            checked.cuGraphKernelNodeSetParams_v2(self.setters[0], params)
            capture.hide_launches(self.first_launch)
        capture.resume(self.graph, [self.node])
        capture.depth -= 1


@contextlib.contextmanager
def conditional(capture: Capture, flag: Operand, is_loop: bool) -> Generator[None, None, None]:
    """Capture a `with` block as the body of a loop or a branch."""
    context = capture.origin.context
    checked.cuGraphConditionalHandleCreate  # noqa: B018  (An older driver raises here.)
    with context.current():
        node = _Conditional(capture, flag, is_loop)
        capture.rearrange(node.begin)
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error, ValueError), context.current():
            capture.rearrange(partial(node.end, False))
        raise
    with context.current():
        capture.rearrange(partial(node.end, True))
