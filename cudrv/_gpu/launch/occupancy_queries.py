"""The driver's occupancy queries. They assume the highest limit on dynamic shared memory."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from cudrv._code.compatibility.occupancy import (
    WARP_SIZE,
    Occupancy,
    SmLimits,
    compute_occupancy,
    limits_for,
)
from cudrv._gpu.launch.loaded_kernel import Kernel
from cudrv._gpu.runtime.calls import call_in
from cudrv._gpu.runtime.checks import integer
from cudrv._gpu.runtime.context_state import ContextState
from cudrv.enums import DeviceAttribute, FunctionAttribute
from cudrv.launch_config import LaunchConfig, native_config

_MAX_THREADS = int(FunctionAttribute.MAX_THREADS_PER_BLOCK)
_ACTIVE_BLOCKS = "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
_BEST_BLOCK = "cuOccupancyMaxPotentialBlockSizeWithFlags"


def sm_limits(context: ContextState) -> SmLimits:
    """The resources of one multiprocessor: from cudrv's table, or else from the device."""
    ask = context.attribute
    return limits_for(context.arch) or SmLimits(
        threads_per_sm=ask(DeviceAttribute.MAX_THREADS_PER_MULTIPROCESSOR),
        blocks_per_sm=ask(DeviceAttribute.MAX_BLOCKS_PER_MULTIPROCESSOR),
        shared_per_sm=ask(DeviceAttribute.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        shared_per_block=ask(DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        reserved_shared=ask(DeviceAttribute.RESERVED_SHARED_MEMORY_PER_BLOCK),
        registers_per_sm=ask(DeviceAttribute.MAX_REGISTERS_PER_MULTIPROCESSOR),
        registers_per_block=ask(DeviceAttribute.MAX_REGISTERS_PER_BLOCK),
        threads_per_block=ask(DeviceAttribute.MAX_THREADS_PER_BLOCK),
    )


def active_blocks(kernel: Kernel, block_size: int, dynamic_smem: int, flags: int = 0) -> int:
    """The blocks that fit on one multiprocessor: 0 if such a block cannot launch."""
    if block_size > kernel.attribute(_MAX_THREADS):
        return 0
    if dynamic_smem > kernel.shared_allowed and dynamic_smem > kernel.allow_all_shared_memory():
        return 0
    context = kernel.context
    blocks: int = call_in(context, _ACTIVE_BLOCKS, kernel.live(), block_size, dynamic_smem, flags)
    return blocks


def explained(kernel: Kernel, block_size: int, dynamic_smem: int) -> Occupancy:
    """The driver's number of active blocks, with the resource that limits it."""
    blocks, limits = active_blocks(kernel, block_size, dynamic_smem), sm_limits(kernel.context)
    barriers = kernel.info.barriers if kernel.info else None
    worked_out = compute_occupancy(
        limits,
        block_size,
        kernel.attribute(FunctionAttribute.NUM_REGS),
        kernel.attribute(FunctionAttribute.SHARED_SIZE_BYTES),
        dynamic_smem,
        1 if barriers is None else barriers,
        kernel.attribute(_MAX_THREADS),
        kernel.allow_all_shared_memory(),
    )
    resource = worked_out.limited_by
    if blocks < worked_out.blocks_per_sm:
        # The arithmetic sees neither a smaller carve-out nor the barriers of code compiled at load.
        could_be_barriers = barriers is None and limits.barriers_per_sm
        by_barriers = could_be_barriers and not kernel.has_cache_preference()
        resource = "barriers" if by_barriers else "shared memory"
    warps = blocks * -(-block_size // WARP_SIZE)
    return Occupancy(blocks, warps, warps * WARP_SIZE / limits.threads_per_sm, resource)


def available_dynamic_smem(kernel: Kernel, num_blocks: int, block_size: int) -> int:
    """The dynamic shared memory that each block may have, with `num_blocks` resident.

    The driver's own formula leaves out what is reserved for each block since sm_80, so this looks
    for the size at which the blocks stop fitting. It is usually where it was the last time.
    """
    context, function, likely = kernel.context, kernel.live(), kernel.likely_shared.get(num_blocks)
    if likely is not None and block_size <= kernel.attribute(_MAX_THREADS):
        if likely < kernel.shared_allowed:
            with_more = call_in(context, _ACTIVE_BLOCKS, function, block_size, likely + 1, 0)
        else:
            with_more = 0 if likely == kernel.allow_all_shared_memory() else num_blocks
        if (
            with_more
            < num_blocks
            <= call_in(context, _ACTIVE_BLOCKS, function, block_size, likely, 0)
        ):
            return likely
    if num_blocks > active_blocks(kernel, block_size, 0):
        fitting = explained(kernel, block_size, 0)
        raise ValueError(
            f"{num_blocks:,} blocks of {block_size:,} threads of {kernel.label} do not fit on a "
            f"multiprocessor even with no dynamic shared memory: only {fitting.blocks_per_sm} do, "
            f"limited by {fitting.limited_by}."
        )

    def is_too_much(size: int) -> bool:
        return bool(call_in(context, _ACTIVE_BLOCKS, function, block_size, size, 0) < num_blocks)

    sizes = range(kernel.allow_all_shared_memory() + 1)
    most = kernel.likely_shared[num_blocks] = bisect.bisect(sizes, False, key=is_too_much) - 1
    return most


def best_block_size(kernel: Kernel, dynamic_smem: int, limit: int, flags: int) -> tuple[int, int]:
    """The smallest grid that fills the device, and the block size that fills it best."""
    if dynamic_smem > kernel.shared_allowed and dynamic_smem > kernel.allow_all_shared_memory():
        return 0, 0
    if kernel.info and kernel.info.required_block:  # The driver may suggest a smaller one.
        return best_block_size_given(kernel, lambda _: dynamic_smem, limit, flags)
    grid, block = call_in(kernel.context, _BEST_BLOCK, kernel.live(), 0, dynamic_smem, limit, flags)
    return grid, block


def best_block_size_given(
    kernel: Kernel, smem_for: Callable[[int], int], limit: int, flags: int
) -> tuple[int, int]:
    """The same search as the driver's, made here so that no Python runs inside the driver."""
    context = kernel.context
    largest = kernel.attribute(_MAX_THREADS)
    largest = min(limit or largest, largest)
    full = context.attribute(DeviceAttribute.MAX_THREADS_PER_MULTIPROCESSOR)
    best_blocks = best_size = 0
    sizes = [min(warps * WARP_SIZE, largest) for warps in range(-(-largest // WARP_SIZE), 0, -1)]
    if kernel.info and kernel.info.required_block:
        required = math.prod(kernel.info.required_block)
        sizes = [required] if required <= largest else []
    for size in sizes:
        smem = integer(smem_for(size), f"The dynamic shared memory for a block of {size}")
        blocks = active_blocks(kernel, size, smem, flags)
        if blocks * size > best_blocks * best_size:
            best_blocks, best_size = blocks, size
        if best_blocks * best_size == full:
            break
    return best_blocks * context.attribute(DeviceAttribute.MULTIPROCESSOR_COUNT), best_size


class ClusterQuestion(NamedTuple):
    """One of the driver's queries, with its `CUlaunchConfig` and the config that that points to."""

    name: str
    native: bytes
    config: LaunchConfig

    def ask(self, kernel: Kernel) -> int:
        """The driver's answer."""
        answer: int = call_in(kernel.context, self.name, kernel.live(), self.native)
        return answer


def _question(kernel: Kernel, name: str, config: LaunchConfig, stream: int) -> ClusterQuestion:
    if config.shared_mem_bytes > kernel.shared_allowed:
        kernel.allow_all_shared_memory()
    return ClusterQuestion(name, native_config(config, stream), config)


def active_clusters(kernel: Kernel, config: LaunchConfig, stream: int) -> ClusterQuestion:
    """How many clusters fit on the device at once."""
    # Always named, since the driver's answer for a config with no cluster can be a silent 0.
    cluster, shared = config.cluster_dim or kernel.required_cluster(), config.shared_mem_bytes
    clustered = LaunchConfig(config.grid_dim, config.block_dim, shared, cluster_dim=cluster)
    return _question(kernel, "cuOccupancyMaxActiveClusters", clustered, stream)


def largest_cluster(kernel: Kernel, config: LaunchConfig, stream: int) -> ClusterQuestion:
    """How many blocks of this shape one cluster can have."""
    kernel.allow_large_clusters()
    # The driver refuses a grid that the kernel's own cluster does not divide.
    grid = kernel.required_cluster() or config.grid_dim
    plain = LaunchConfig(grid, config.block_dim, config.shared_mem_bytes)
    return _question(kernel, "cuOccupancyMaxPotentialClusterSize", plain, stream)
