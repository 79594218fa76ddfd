"""`Function`: a kernel, with its attributes, its occupancy queries and its launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Never, NoReturn, Self

from cudrv._code.binary.footprint import Footprint
from cudrv._code.binary.params import Param
from cudrv._code.compatibility.occupancy import Block, Occupancy, threads_and_shared
from cudrv._code.toolchain.recipes import texts_of
from cudrv._gpu.core import accelerated, core
from cudrv._gpu.interop.streams import AnyStream
from cudrv._gpu.launch import cluster_queries, configs, occupancy_queries
from cudrv._gpu.launch.launching import launch
from cudrv._gpu.launch.signature import Signature
from cudrv._gpu.runtime.checks import integer, member, member_or_number
from cudrv._gpu.runtime.resource import ProcessBound, uninitialised
from cudrv._gpu.wiring import connect_launches
from cudrv._util.foreign_names import explains_foreign_names, refuse_keywords
from cudrv.enums import FuncCache, FunctionAttribute, OccupancyFlags
from cudrv.launch_builder import LaunchBuilder
from cudrv.launch_config import Dimensions, LaunchConfig, check_is_config

if TYPE_CHECKING:
    from cudrv._code.toolchain.load_plan import LoadPlan
    from cudrv.module import Module


@accelerated
@explains_foreign_names
class Function(ProcessBound, core.Wrapper):
    """A kernel, from `Module.load_function`. It keeps its module loaded.

    The occupancy queries assume that the kernel may use the device's maximum of dynamic shared
    memory, unless you have set a limit, so their results do not depend on earlier launches.
    """

    _made_by = "module.load_function(name)"
    __slots__ = ("__weakref__", "_kernel", "_module", "_plan", "_symbol")
    _send_instead = "Send module.code and the kernel's name, and load it in the other process."

    def _adopt(self, signature: Signature, symbol: str, plan: LoadPlan, module: Module) -> Self:
        self._kernel = signature.kernel
        self._module = module
        self._symbol = symbol
        self._plan = plan
        self._state: Signature = signature
        return self

    @property
    def handle(self) -> int:
        """The `CUfunction`, for other libraries."""
        return self._kernel.live()

    @property
    def module(self) -> Module:
        """The module that it was loaded from."""
        return self._module

    @property
    def name(self) -> str:
        """The kernel's symbol name. For a C++ kernel, this is the mangled name."""
        return self._symbol

    @property
    def params(self) -> tuple[Param, ...]:
        """Each parameter's offset and size, and its type as far as that is known."""
        return self._state.params

    @property
    def num_regs(self) -> int:
        """The number of registers per thread."""
        return self._kernel.attribute(FunctionAttribute.NUM_REGS)

    @property
    def shared_size_bytes(self) -> int:
        """The static shared memory per block, in bytes."""
        return self._kernel.attribute(FunctionAttribute.SHARED_SIZE_BYTES)

    @property
    def const_size_bytes(self) -> int:
        """The `__constant__` memory that the module declares, in bytes."""
        return self._kernel.attribute(FunctionAttribute.CONST_SIZE_BYTES)

    @property
    def local_size_bytes(self) -> int:
        """The local memory per thread, in bytes: its stack, including any spilled registers."""
        return self._kernel.attribute(FunctionAttribute.LOCAL_SIZE_BYTES)

    @property
    def max_threads_per_block(self) -> int:
        """The largest block that can launch, given its registers and launch bounds."""
        return self._kernel.attribute(FunctionAttribute.MAX_THREADS_PER_BLOCK)

    @property
    def ptx_version(self) -> int:
        """The virtual architecture of its PTX, 90 for compute_90. This is not the ISA version."""
        return self._kernel.attribute(FunctionAttribute.PTX_VERSION)

    @property
    def binary_version(self) -> int:
        """The architecture of its machine code, 90 for sm_90."""
        return self._kernel.attribute(FunctionAttribute.BINARY_VERSION)

    @property
    def attributes(self) -> Mapping[str, int]:
        """The current value of every `FunctionAttribute`, by its name in lower case."""
        values = map(self._kernel.attribute, _BY_NAME.values())
        return MappingProxyType(dict(zip(_BY_NAME, values, strict=False)))

    def get_attribute(self, attribute: FunctionAttribute) -> int:
        """Return the current value of any function attribute."""
        return self._kernel.attribute(member_or_number(FunctionAttribute, attribute))

    def set_attribute(self, attribute: FunctionAttribute, value: int) -> None:
        """Set an attribute for every `Function` of this kernel.

        cudrv raises the limits on dynamic shared memory and cluster size as launches need them, but
        it never changes an attribute that you have set.
        """
        kernel, is_member = self._kernel, type(attribute) is FunctionAttribute
        number = attribute if is_member else member_or_number(FunctionAttribute, attribute)
        if settable := _SETTABLE.get(number):
            name, low, high = settable
            high = high or kernel.most_dynamic_shared
            if not (type(value) is int and low <= value <= high):
                value = integer(int(value) if type(value) is bool else value, name, low, high)
        elif number > max(FunctionAttribute):
            value = integer(value, "The value", -(2**31))
        else:
            names = ", ".join(name for name, _, _ in _SETTABLE.values())
            raise ValueError(
                f"{FunctionAttribute(number).name} is fixed by the code. These can be set: {names}."
            )
        kernel.set_attribute(number, value)

    def set_function_cache_config(self, config: FuncCache) -> None:
        """Set this kernel's preferred split between L1 cache and shared memory."""
        self._kernel.set_cache_config(member(FuncCache, config))

    def sass(self, *, source: bool = False) -> str:
        """Disassemble the kernel. It warns if the result may differ from the code that runs.

        `source=True` adds the source lines, for code that was compiled with `lineinfo=True`.
        """
        from cudrv._code.toolchain.running_sass import (
            running_sass,  # The toolchain is slow to import.
        )

        sources = texts_of(self._module.code._recipes) if source else None
        return running_sass(self._plan, self._symbol, self.num_regs, self.local_size_bytes, sources)

    def occupancy(self, block_size: Block, dynamic_smem_size: int = 0) -> Occupancy:
        """Return the theoretical occupancy of such blocks, and the resource that limits it.

        `block_size` is a number of threads, a block's shape or a `LaunchConfig`.

        >>> print(axpy.occupancy(256).fraction, axpy.occupancy(256, 40_000).limited_by)
        """
        threads, shared = threads_and_shared(block_size, dynamic_smem_size)
        return occupancy_queries.explained(self._kernel, threads, shared)

    def occupancy_available_dynamic_smem_per_block(self, num_blocks: int, block_size: int) -> int:
        """Return the dynamic shared memory available to each of `num_blocks` blocks on one SM."""
        return occupancy_queries.available_dynamic_smem(
            self._kernel, integer(num_blocks, "num_blocks", 1), integer(block_size, "block_size", 1)
        )

    def occupancy_max_active_blocks_per_multiprocessor(
        self, block_size: int, dynamic_smem_size: int = 0, flags: OccupancyFlags | None = None
    ) -> int:
        """Return how many blocks fit on one multiprocessor, or 0 if such a block cannot launch."""
        return occupancy_queries.active_blocks(
            self._kernel,
            integer(block_size, "block_size", 1),
            integer(dynamic_smem_size, "dynamic_smem_size"),
            _flags(flags),
        )

    def occupancy_max_potential_block_size(
        self,
        block_size_to_dynamic_smem_size: Callable[[int], int] | None = None,
        dynamic_smem_size: int = 0,
        block_size_limit: int = 0,
        flags: OccupancyFlags | None = None,
    ) -> tuple[int, int]:
        """Return `(min_grid_size, block_size)` for the block size with the highest occupancy.

        `min_grid_size` is the smallest grid that fills the device. Give the dynamic shared memory
        as a constant or as a function of the block size; an exception from that function
        propagates. The result is `(0, 0)` if no block size can launch.
        """
        smem_for = block_size_to_dynamic_smem_size
        smem = integer(dynamic_smem_size, "dynamic_smem_size")
        limit = integer(block_size_limit, "block_size_limit")
        if smem_for is None:
            return occupancy_queries.best_block_size(self._kernel, smem, limit, _flags(flags))
        if smem:
            raise ValueError(
                "Give block_size_to_dynamic_smem_size or dynamic_smem_size, not both. Add the "
                "constant to what the function returns."
            )
        if not callable(smem_for):
            raise TypeError(
                f"block_size_to_dynamic_smem_size must be callable, not {smem_for!r}. For a "
                "constant, use dynamic_smem_size=."
            )
        return occupancy_queries.best_block_size_given(self._kernel, smem_for, limit, _flags(flags))

    def occupancy_max_active_clusters(
        self, config: LaunchConfig, stream: AnyStream | None = None
    ) -> int:
        """Return how many clusters can be resident on the device at once.

        The cluster shape is the config's `cluster_dim`, or else the one that the kernel requires.
        """
        return cluster_queries.max_active_clusters(self._kernel, config, stream)

    def occupancy_max_potential_cluster_size(
        self, config: LaunchConfig, stream: AnyStream | None = None
    ) -> int:
        """Return the largest cluster size for the config's blocks, including non-portable sizes.

        If the kernel requires a cluster shape, the result is the size of that shape.
        """
        return cluster_queries.max_cluster_size(self._kernel, config, stream)

    def config_for_num_elems(self, n: int, shared_mem_bytes: int = 0) -> LaunchConfig:
        """Return a config with at least `n` threads. The kernel must check its index against `n`.

        The block size is the one that the kernel requires, or else the one with the best occupancy.

        >>> axpy.launch(axpy.config_for_num_elems(n), r, 2.0, x, y, n)
        """
        return configs.for_num_elems(self._state, n, shared_mem_bytes)

    def config_for_grid(
        self, grid_dim: Dimensions, shared_mem_bytes: int | None = None
    ) -> LaunchConfig:
        """Return a config with this grid and the block shape that the kernel requires.

        It raises `ValueError` if the kernel requires none. For a Triton kernel, `grid_dim` is
        Triton's grid, and the rest comes from the kernel's metadata.
        """
        return configs.for_grid(self._state, grid_dim, shared_mem_bytes)

    def footprint(self, config: LaunchConfig, *args: object) -> Footprint:
        """Return what this launch is certain to touch. It launches nothing, and refuses no length.

        For a pointer, give an array, `None`, or `...` to mean any array.

        >>> assert axpy.footprint(config, r, 2.0, x, y, 10).params[0] == range(40)
        """
        check_is_config(config)
        return self._state.footprint(config, args)

    def launch(
        self, config: LaunchConfig, *args: object, stream: AnyStream | None = None, **refused: Never
    ) -> None:
        """Launch the kernel asynchronously, after checking the arguments against its code.

        With no `stream`, it uses the stream of the enclosing `capture` or `using` block. Outside
        such a block, it uses the current stream of the first argument that is another library's
        array, or else that of PyTorch or CuPy, or else the default stream.

        >>> axpy.launch(config, r, 2.0, x, y, n, stream=stream)
        """
        if refused:
            refuse_keywords("Function.launch", refused)
        launch(self._state, config, args, stream)

    def launch_builder(self, stream: AnyStream | None = None) -> LaunchBuilder:
        """Return a builder that stores arguments for repeated launches, on `stream` if given."""
        return uninitialised(LaunchBuilder)._adopt(self._state, stream)

    def __call__(self, *args: Never, **kwargs: Never) -> NoReturn:
        """Raise a `TypeError` that explains how to launch the kernel."""
        raise TypeError(
            "A Function cannot be called. Launch it with "
            "function.launch(cudrv.LaunchConfig(grid_dim, block_dim), *args)."
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        is_empty = self._plan.bundle.code_of(self._plan.image, self._symbol).is_empty
        return f"<Function {self._state.spelled()}{', empty' * is_empty}>"


_BY_NAME = {each.name.lower(): int(each) for each in FunctionAttribute}
_SETTABLE = {
    int(attribute): (attribute.name, low, high)
    for attribute, low, high in (
        (FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, 0, None),  # The maximum is per kernel.
        (FunctionAttribute.PREFERRED_SHARED_MEMORY_CARVEOUT, -1, 100),
        (FunctionAttribute.REQUIRED_CLUSTER_WIDTH, 0, 2**31 - 1),
        (FunctionAttribute.REQUIRED_CLUSTER_HEIGHT, 0, 2**31 - 1),
        (FunctionAttribute.REQUIRED_CLUSTER_DEPTH, 0, 2**31 - 1),
        (FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 0, 1),
        (FunctionAttribute.CLUSTER_SCHEDULING_POLICY_PREFERENCE, 0, 2),
    )
}


def _flags(flags: OccupancyFlags | None) -> int:
    return 0 if flags is None else member(OccupancyFlags, flags)


connect_launches()
