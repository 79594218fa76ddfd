"""A thin object-oriented binding of the CUDA driver.

The public API is the names in `__all__`. Each is imported on first use, so `import cudrv`
loads neither the driver nor NumPy.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing `typing` would cost more than the rest of this import.
if TYPE_CHECKING:
    from cudrv.array import DeviceArray
    from cudrv.building import compile, link
    from cudrv.code.image import Image
    from cudrv.code.kernel import KernelInfo
    from cudrv.code.occupancy import Occupancy
    from cudrv.code.params import Param
    from cudrv.code.verdict import Verdict
    from cudrv.context import Context
    from cudrv.device_code import DeviceCode
    from cudrv.enums import (
        ContextFlags,
        DeviceAttribute,
        FuncCache,
        FunctionAttribute,
        Limit,
        OccupancyFlags,
    )
    from cudrv.errors import (
        CompileError,
        DeviceFaultError,
        DriverError,
        DriverUnavailableError,
        Error,
        InvalidCodeError,
        LaunchError,
        NoKernelImageError,
        OptionIgnoredWarning,
        OutOfMemoryError,
        SymbolNotFoundError,
        ToolNotFoundError,
    )
    from cudrv.event import Event
    from cudrv.function import Function
    from cudrv.graph import Graph, GraphKernel
    from cudrv.launch.builder import LaunchBuilder
    from cudrv.launch.config import AccessPolicyWindow, LaunchConfig
    from cudrv.launch.tensor_map import TensorMap
    from cudrv.measure.sweeping import sweep
    from cudrv.measure.table import SweepResult, SweepRow
    from cudrv.measure.timer import time_call
    from cudrv.measure.timing import Timing
    from cudrv.memory.ipc import IpcHandle
    from cudrv.memory.pinned import PinnedRegion
    from cudrv.module import Module
    from cudrv.stream import Stream
    from cudrv.system import device_count, driver_version, is_available, launcher
    from cudrv.toolchain.options import OptionArgs
    from cudrv.toolchain.sass import sass_diff

_NAMES_BY_MODULE = {
    "array": "DeviceArray",
    "building": "compile link",
    "code.image": "Image",
    "code.kernel": "KernelInfo",
    "code.occupancy": "Occupancy",
    "code.params": "Param",
    "code.verdict": "Verdict",
    "context": "Context",
    "device_code": "DeviceCode",
    "enums": "ContextFlags DeviceAttribute FuncCache FunctionAttribute Limit OccupancyFlags",
    "errors": "CompileError DeviceFaultError DriverError DriverUnavailableError Error "
    "InvalidCodeError LaunchError NoKernelImageError OptionIgnoredWarning OutOfMemoryError "
    "SymbolNotFoundError ToolNotFoundError",
    "event": "Event",
    "function": "Function",
    "graph": "Graph GraphKernel",
    "launch.builder": "LaunchBuilder",
    "launch.config": "AccessPolicyWindow LaunchConfig",
    "launch.tensor_map": "TensorMap",
    "measure.sweeping": "sweep",
    "measure.table": "SweepResult SweepRow",
    "measure.timer": "time_call",
    "measure.timing": "Timing",
    "memory.ipc": "IpcHandle",
    "memory.pinned": "PinnedRegion",
    "module": "Module",
    "stream": "Stream",
    "system": "device_count driver_version is_available launcher",
    "toolchain.options": "OptionArgs",
    "toolchain.sass": "sass_diff",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = [
    "AccessPolicyWindow",
    "CompileError",
    "Context",
    "ContextFlags",
    "DeviceArray",
    "DeviceAttribute",
    "DeviceCode",
    "DeviceFaultError",
    "DriverError",
    "DriverUnavailableError",
    "Error",
    "Event",
    "FuncCache",
    "Function",
    "FunctionAttribute",
    "Graph",
    "GraphKernel",
    "Image",
    "InvalidCodeError",
    "IpcHandle",
    "KernelInfo",
    "LaunchBuilder",
    "LaunchConfig",
    "LaunchError",
    "Limit",
    "Module",
    "NoKernelImageError",
    "Occupancy",
    "OccupancyFlags",
    "OptionArgs",
    "OptionIgnoredWarning",
    "OutOfMemoryError",
    "Param",
    "PinnedRegion",
    "Stream",
    "SweepResult",
    "SweepRow",
    "SymbolNotFoundError",
    "TensorMap",
    "Timing",
    "ToolNotFoundError",
    "Verdict",
    "__version__",
    "compile",
    "device_count",
    "driver_version",
    "is_available",
    "launcher",
    "link",
    "sass_diff",
    "sweep",
    "time_call",
]

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'cudrv' has no attribute {name!r}")
        module = __import__(f"cudrv.{_MODULE_OF[name]}", fromlist=[name])
        value = globals()[name] = getattr(module, name)
        return value


del TYPE_CHECKING


def __dir__() -> list[str]:
    return list(__all__)
