"""Loading the copy of a kernel that tests its accesses."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from cudrv._code.binary.bundle import Bundle
from cudrv._code.binary.image import ptx_image
from cudrv._code.ptx.excerpt import Unsupported
from cudrv._code.ptx.instrumenting import Instrumenter
from cudrv._code.ptx.report import BadAccess, blank_report, read_report, report_bytes
from cudrv._code.toolchain.load_plan import plan_load
from cudrv._gpu.launch.diagnosis import ensure_valid
from cudrv._gpu.launch.loaded_kernel import Kernel
from cudrv._gpu.launch.loaded_module import LoadedModule, find_variable
from cudrv._gpu.launch.provenance import Provenance
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.memory.pinned import pinned_array
from cudrv._gpu.memory.pool import allocate
from cudrv._gpu.runtime.ordering import held
from cudrv._gpu.runtime.stream_state import StreamState
from cudrv._gpu.runtime.work import run
from cudrv.driver import checked, ffi
from cudrv.enums import FunctionAttribute
from cudrv.errors import CompileError, LaunchError, ToolNotFoundError
from cudrv.launch_config import LaunchConfig
from cudrv.no_image import NoKernelImageError

# Registers are allotted in eights, and 32 never limit how many blocks are resident.
_REGISTER_UNIT, _FREE_REGISTERS, _MAX_REGISTERS = 8, 32, 255
_CLUSTER_AXES = (
    FunctionAttribute.REQUIRED_CLUSTER_WIDTH,
    FunctionAttribute.REQUIRED_CLUSTER_HEIGHT,
    FunctionAttribute.REQUIRED_CLUSTER_DEPTH,
)


class Variant:
    """One loaded copy. `_constants` has the target, the source and the size of each variable."""

    def __init__(self, kernel: Kernel, constants: Sequence[tuple[int, int, int]]) -> None:
        self.kernel, self._constants = kernel, constants
        self._cluster = kernel.required_cluster()

    def prepare(self, original: Kernel, config: LaunchConfig) -> bool:
        """Give it the attributes that a launch needs, and return whether it can then launch."""
        if (cluster := original.required_cluster()) != self._cluster:
            for axis, size in zip(_CLUSTER_AXES, cluster or (0, 0, 0), strict=True):
                self.kernel.set_attribute(axis, size)
            self._cluster = cluster
        try:
            ensure_valid(self.kernel, config)
        except LaunchError:
            return False
        return True

    def copy_constants(self, stream: StreamState) -> None:
        """Give it the values that the original has in constant memory."""
        for target, source, size in self._constants:
            checked.cuMemcpyDtoDAsync_v2(target, source, size, stream.value)


class Report:
    """The memory for one launch's findings, and a pinned mirror that ends with its flag."""

    def __init__(self, stream: StreamState, sites: int, edges: Sequence[int]) -> None:
        self._size = size = report_bytes(sites, len(edges))
        self._memory = allocate(stream, size)
        self._mirror = pinned_array(stream.context, size + 8, "uint8")
        self.ptr = self._memory.ptr
        blank = blank_report(sites, edges, self.ptr, self._mirror.ctypes.data + size)
        self._mirror.data[:] = blank + bytes(8)
        self._copy(stream, checked.cuMemcpyHtoDAsync_v2, self.ptr, ffi.from_buffer(self._mirror))

    @property
    def is_flagged(self) -> bool:
        """Whether the kernel has reported anything. This needs no download."""
        return bool(self._mirror[self._size])

    def download(self, stream: StreamState) -> None:
        """Queue a copy to the mirror."""
        self._copy(stream, checked.cuMemcpyDtoHAsync_v2, ffi.from_buffer(self._mirror), self.ptr)

    def findings(self) -> list[BadAccess]:
        """What a finished download brought."""
        return read_report(self._mirror.tobytes())

    def _copy(self, stream: StreamState, copy: Callable[..., object], *ends: object) -> None:
        operand = self._memory, self.ptr, self.ptr + self._size, True
        run(stream, [operand, held(self._mirror)], partial(copy, *ends, self._size, stream.value))


class Instrumented:
    """A kernel's tests. It is loaded once for each pattern of gaps in the arrays that it gets.

    `blank_reports` have no guards, and no launch is using them.
    """

    def __init__(self, signature: Signature) -> None:
        self.instrumenter = Instrumenter(signature.code)
        self.blank_reports: deque[Report] = deque(maxlen=1)
        self._variants: dict[tuple[int, ...], Variant | None] = {}

    def variant(
        self, original: Kernel, levels: tuple[int, ...], config: LaunchConfig
    ) -> Variant | None:
        """The copy for these levels of gaps, if it compiles and can launch as the original can."""
        if levels not in self._variants:
            try:
                loaded: Variant | None = self._load(original, levels)
            except (Unsupported, CompileError, NoKernelImageError, ToolNotFoundError):
                loaded = None
            self._variants.setdefault(levels, loaded)
        variant = self._variants[levels]
        return variant if variant and variant.prepare(original, config) else None

    def _load(self, original: Kernel, levels: tuple[int, ...]) -> Variant:
        context, excerpt, origin = original.context, self.instrumenter.excerpt, original.provenance
        found = {
            name: place
            for name, variable in excerpt.variables.items()
            if variable.space != "shared"
            and (place := find_variable(context, original.module, name))
        }
        used = original.attribute(FunctionAttribute.NUM_REGS)
        registers = min(max(used + -used % _REGISTER_UNIT, _FREE_REGISTERS), _MAX_REGISTERS)
        addresses = {name: address for name, (address, _) in found.items()}
        text = self.instrumenter.text(addresses, levels, registers)
        bundle = Bundle([ptx_image(text, original.label)], original.label)
        options = origin.options_for_a_copy(excerpt.is_for_debugging)
        with warnings.catch_warnings(action="ignore"):  # They would be about cudrv's own PTX.
            plan = plan_load(bundle, context.arch, origin.plan.cuda, options)
        module = LoadedModule(context, Provenance(plan))
        if not (kernel := module.kernel(excerpt.name)):
            raise Unsupported
        constants = [
            (own[0], *place)
            for name, place in found.items()
            if excerpt.variables[name].space == "const"
            and (own := find_variable(context, module.handle, name))
        ]
        return Variant(kernel, constants)


def instrumented(signature: Signature) -> Instrumented | None:
    """The tests for a kernel, if its PTX allows them."""
    kernel = signature.kernel
    if "instrumented" not in vars(kernel):
        try:
            kernel.instrumented = Instrumented(signature) if signature.matches_its_code() else None
        except Unsupported:
            kernel.instrumented = None
    found: Instrumented | None = kernel.instrumented
    return found
