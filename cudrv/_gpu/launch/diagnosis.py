"""Preparing a kernel for a launch config, and finding the limit that a rejected config exceeds."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

from cudrv._code.compatibility.occupancy import max_block_for_registers, max_registers_for_block
from cudrv._gpu.launch import occupancy_queries
from cudrv._gpu.launch.loaded_kernel import PORTABLE_CLUSTER_SIZE, Kernel
from cudrv._gpu.launch.nodes import parameter_pointers
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.runtime.stream_state import Green, StreamState, default_stream, new_stream
from cudrv.driver import ffi, lib
from cudrv.driver._errors import driver_error
from cudrv.enums import DeviceAttribute, FunctionAttribute
from cudrv.errors import DriverError, LaunchError, OptionIgnoredWarning, warn_at_caller
from cudrv.launch_config import LaunchConfig, native_config

_CALL = "cuLaunchKernelEx"
_CONFIGS = ffi.typeof("CUlaunchConfig[]")
_MAX_PREPARED = 4096
_CONFIG_REFUSALS = (
    lib.CUDA_ERROR_INVALID_VALUE,
    lib.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    lib.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
    lib.CUDA_ERROR_INVALID_CLUSTER_SIZE,
)


def is_prepared(kernel: Kernel, config: LaunchConfig, captured: bool) -> bool:
    """Whether `config` can go to the driver. In a capture, a refusal would end the capture."""
    if captured:
        return config._shape + config._attributes in kernel.prepared
    if config._attributes and config._attributes not in kernel.prepared:
        return False
    return config.shared_mem_bytes <= kernel.shared_allowed


def ensure_valid(kernel: Kernel, config: LaunchConfig) -> None:
    """`prepare`, unless this very config has passed since the kernel's settings last changed."""
    if config._shape + config._attributes not in kernel.prepared:
        prepare(kernel, config)


def prepare(kernel: Kernel, config: LaunchConfig) -> None:
    """Raise the kernel's limits as far as `config` needs, and refuse it if it breaks a rule."""
    shared_limit = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
    if config.shared_mem_bytes > kernel.attribute(shared_limit):
        kernel.allow_all_shared_memory()
    if math.prod(config.cluster_dim or kernel.required_cluster() or ()) > PORTABLE_CLUSTER_SIZE:
        kernel.allow_large_clusters()
    if problem := next(_problems(kernel, config), None):
        raise launch_error(kernel, problem)
    if len(kernel.prepared) >= _MAX_PREPARED:
        kernel.prepared.clear()
    kernel.prepared |= {config._attributes, config._shape + config._attributes}
    kernel.shared_allowed = kernel.attribute(shared_limit)


def safe_config(signature: Signature, config: LaunchConfig) -> LaunchConfig:
    """`config`, less `programmatic_dependent` if the kernel would not wait for its input."""
    if not config.programmatic_dependent:
        return config
    if not signature.never_waits:
        signature.may_start_early = True  # The C core need not ask again.
        return config
    ensure_valid(signature.kernel, config)
    warn_at_caller(
        f"programmatic_dependent is ignored: {signature.label} never calls "
        "cudaGridDependencySynchronize(), so it could race with the kernel before it. Call that "
        "before it uses that kernel's data, or else last, and compile it for sm_90 or newer.",
        OptionIgnoredWarning,
    )
    return dataclasses.replace(config, programmatic_dependent=False)


def check_green(kernel: Kernel, config: LaunchConfig, green: Green) -> None:
    """Refuse a node that its green context cannot hold. The driver takes one, and then hangs."""
    if problem := _green_problem(kernel, config, green):
        raise launch_error(kernel, problem)


def _green_problem(kernel: Kernel, config: LaunchConfig, green: Green | None) -> str | None:
    if not (green and (config.cooperative or config.cluster_dim or kernel.required_cluster())):
        return None
    key = config._shape + config._attributes + green.value.to_bytes(8)
    if key in kernel.prepared:
        return None
    stream = new_stream(kernel.context, 0, green)  # The launch's own may be captured, or gone.
    if problem := next(_problems(kernel, config, stream), None):
        return f"this green stream has {stream.sm_count()} multiprocessors, and {problem}"
    kernel.prepared.add(key)
    return None


def launch_error(kernel: Kernel, problem: str) -> LaunchError:
    """The exception for a config that cudrv refuses before the driver sees it."""
    message = f"Cannot launch {kernel.label}: {problem}"
    return LaunchError(message, lib.CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", _CALL)


def submit_kernel(
    kernel: Kernel, config: LaunchConfig, stream: StreamState, parameters: Sequence[bytes]
) -> None:
    """Give a launch to the driver, and explain a refusal. The context must be current."""
    pointers, _storage = parameter_pointers(parameters)
    native = ffi.from_buffer(_CONFIGS, native_config(config, stream.value))
    if code := lib.cuLaunchKernelEx(native, kernel.live(), pointers, ffi.NULL):
        raise refusal(kernel, config, code, stream.green)


def refusal(kernel: Kernel, config: LaunchConfig, code: int, green: Green | None) -> DriverError:
    """The exception for a launch that the driver refused with `code`."""
    if code not in _CONFIG_REFUSALS:
        return driver_error(code, _CALL, f"Cannot launch {kernel.label}.")
    error = driver_error(code, _CALL)  # First, while the driver's log ends with this failure.
    problem = next(_problems(kernel, config), None) or _green_problem(kernel, config, green)
    problem = problem or f"{config} was refused. {error}"
    return LaunchError(f"Cannot launch {kernel.label}: {problem}", code, error.name, _CALL)


def _problems(kernel: Kernel, config: LaunchConfig, on: StreamState | None = None) -> Iterator[str]:
    """The broken rules, `on` a stream or else on the whole device.

    Each check may assume that those before it passed.
    """
    stream = on or default_stream(kernel.context)
    yield from _axis_problems(kernel, config)
    yield from _block_problems(kernel, config)
    yield from _shared_memory_problems(kernel, config)
    yield from _cluster_problems(kernel, config, stream)
    if config.cooperative:
        yield from _cooperative_problems(kernel, config, stream)
    yield from _attribute_problems(kernel, config)


def _axis_problems(kernel: Kernel, config: LaunchConfig) -> Iterator[str]:
    for name, extents in (("grid", config.grid_dim), ("block", config.block_dim)):
        for axis, extent in zip("xyz", extents, strict=True):
            limit = kernel.context.attribute(DeviceAttribute[f"MAX_{name}_DIM_{axis}".upper()])
            if extent > limit:
                advice = " Put the longest axis in x." if axis != "x" else ""
                yield f"the {name}'s {axis} axis is {extent:,}, and the limit is {limit:,}.{advice}"


def _block_problems(kernel: Kernel, config: LaunchConfig) -> Iterator[str]:
    block, threads, info = config.block_dim, math.prod(config.block_dim), kernel.info
    has = f"the block {block} has {threads:,} threads"
    if info and info.required_block and block != info.required_block:
        yield (
            f"the block is {block}, and the kernel requires exactly {info.required_block} "
            "(.reqntid; in Triton, 32 x num_warps)."
        )
    if threads <= (allowed := kernel.attribute(FunctionAttribute.MAX_THREADS_PER_BLOCK)):
        return
    limits = occupancy_queries.sm_limits(kernel.context)
    if threads > limits.threads_per_block:
        yield f"{has}, and the device's limit is {limits.threads_per_block:,}."
    if info and info.max_threads and threads > math.prod(info.max_threads):
        yield (
            f"{has}, and the kernel's launch bound is {math.prod(info.max_threads):,} (.maxntid "
            f"{info.max_threads}, from __launch_bounds__)."
        )
    registers = kernel.attribute(FunctionAttribute.NUM_REGS)
    if threads > max_block_for_registers(limits, registers):
        yield (
            f"{registers} registers a thread x {threads:,} threads = {registers * threads:,} "
            "registers before rounding up to whole warps, and a block may have at most "
            f"{limits.registers_per_block:,}. The largest block that fits is {allowed:,} threads. "
            f"To keep {threads:,}, load the module with "
            f"max_registers={max_registers_for_block(limits, threads)}, which may spill."
        )
    yield f"{has}, and the kernel's limit is {allowed:,}."


def _shared_memory_problems(kernel: Kernel, config: LaunchConfig) -> Iterator[str]:
    requested, attribute = config.shared_mem_bytes, FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
    if requested > (most := kernel.most_dynamic_shared):
        static = kernel.attribute(FunctionAttribute.SHARED_SIZE_BYTES)
        yield (
            f"{requested:,} bytes of dynamic shared memory were requested on top of {static:,} "
            f"static bytes, and the device's maximum is {most + static:,} per block. Ask for at "
            f"most {most:,}."
        )
    if requested > (limit := kernel.attribute(attribute)):
        yield (
            f"{requested:,} bytes of dynamic shared memory were requested, and {attribute.name} "
            f"was set to {limit:,}. Set it higher, up to {most:,}."
        )


def _cluster_problems(kernel: Kernel, config: LaunchConfig, stream: StreamState) -> Iterator[str]:
    context, required = kernel.context, kernel.required_cluster()
    cluster = config.cluster_dim or required
    if not context.attribute(DeviceAttribute.CLUSTER_LAUNCH):
        if cluster:
            yield f"clusters need sm_90 or newer, and this GPU is {context.arch.name}."
        return
    if cluster is None:
        if kernel.attribute(FunctionAttribute.CLUSTER_SIZE_MUST_BE_SET):
            yield "the kernel must be launched in clusters. Give LaunchConfig a cluster_dim."
        return
    if required not in (None, cluster):
        yield f"cluster_dim is {cluster}, and the kernel requires {required}. Leave it out."
    for axis, blocks, side in zip("xyz", config.grid_dim, cluster, strict=True):
        if blocks % side:
            yield (
                f"the grid's {axis} axis of {blocks:,} blocks is not a multiple of the cluster's "
                f"{side}. The grid counts blocks: round it up to {-(-blocks // side) * side:,}."
            )
    size, bound = math.prod(cluster), kernel.info.max_cluster_size if kernel.info else None
    has = f"the cluster {cluster} has {size:,} blocks"
    if bound and size > bound:
        yield f"{has}, and the kernel's limit is {bound} (.maxclusterrank)."
    large = FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED
    if (
        size > PORTABLE_CLUSTER_SIZE
        and kernel.is_set_by_user(large)
        and not kernel.attribute(large)
    ):
        yield f"{has}, and with {large.name} set to 0 the limit is {PORTABLE_CLUSTER_SIZE}."
    if size > (most := occupancy_queries.largest_cluster(kernel, config, stream.value).ask(kernel)):
        yield f"{has}, and at most {most} such blocks fit in a cluster here."


def _attribute_problems(kernel: Kernel, config: LaunchConfig) -> Iterator[str]:
    context = kernel.context
    if config.programmatic_dependent and context.arch.sm < 90:
        yield f"programmatic_dependent needs sm_90 or newer, and this GPU is {context.arch.name}."
    if config.priority is not None:
        most_urgent, least_urgent = context.priority_range()
        if not most_urgent <= config.priority <= least_urgent:
            yield (
                f"the priority is {config.priority}, but this device's priorities run from "
                f"{most_urgent} (highest) to {least_urgent} (lowest)."
            )
    if (window := config.access_policy_window) is not None:
        limit = context.attribute(DeviceAttribute.MAX_ACCESS_POLICY_WINDOW_SIZE)
        if window.nbytes > limit:
            yield (
                f"the access policy window is {window.nbytes:,} bytes, and this device's limit is "
                f"{limit:,}. Give it a slice of the array."
            )


def _cooperative_problems(
    kernel: Kernel, config: LaunchConfig, stream: StreamState
) -> Iterator[str]:
    if not kernel.context.attribute(DeviceAttribute.COOPERATIVE_LAUNCH):
        yield "this device does not support cooperative launches."
    if cluster := config.cluster_dim or kernel.required_cluster():
        each = math.prod(cluster)
        places = occupancy_queries.active_clusters(kernel, config, stream.value).ask(kernel)
        where = "clusters"
    else:
        each = occupancy_queries.active_blocks(
            kernel, math.prod(config.block_dim), config.shared_mem_bytes
        )
        places = stream.sm_count()
        where = "multiprocessors"
    if (blocks := math.prod(config.grid_dim)) > each * places:
        yield (
            f"a cooperative grid must be resident all at once, but this one has {blocks:,} "
            f"blocks. The largest that fits is {each * places:,} ({each} in each of {places} "
            f"{where}). Launch that many, and use a grid-stride loop in the kernel."
        )
