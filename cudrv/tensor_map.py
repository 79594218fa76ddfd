"""`TensorMap`: the descriptor for tile copies with the tensor memory accelerator (TMA)."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Literal

from cudrv._gpu.core import accelerated, core, share
from cudrv._gpu.interop.array_types import AnyArray
from cudrv._gpu.interop.array_view import ArrayView
from cudrv._gpu.interop.arrays import device_array
from cudrv._gpu.memory.elements import contiguous_strides, named_element, span
from cudrv._gpu.runtime.checks import choice, integer
from cudrv._gpu.runtime.context_state import ContextState
from cudrv._gpu.runtime.resource import ProcessBound
from cudrv.driver import checked, ffi, lib
from cudrv.enums import DeviceAttribute

_MAP_BYTES = 128
_SMALL_TENSOR_BYTES = 128 << 10
_DATA_TYPES = {
    "int32": lib.CU_TENSOR_MAP_DATA_TYPE_INT32,
    "int64": lib.CU_TENSOR_MAP_DATA_TYPE_INT64,
    "float16": lib.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    "bfloat16": lib.CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
    "float32": lib.CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
    "float64": lib.CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
}
_UNSIGNED_TYPES = {
    1: lib.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: lib.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: lib.CU_TENSOR_MAP_DATA_TYPE_UINT32,
    8: lib.CU_TENSOR_MAP_DATA_TYPE_UINT64,
}
SWIZZLES = {
    None: lib.CU_TENSOR_MAP_SWIZZLE_NONE,
    32: lib.CU_TENSOR_MAP_SWIZZLE_32B,
    64: lib.CU_TENSOR_MAP_SWIZZLE_64B,
    128: lib.CU_TENSOR_MAP_SWIZZLE_128B,
}
_PROMOTIONS = {
    None: lib.CU_TENSOR_MAP_L2_PROMOTION_NONE,
    64: lib.CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
    128: lib.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    256: lib.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
}
_FILLS = {
    "zero": lib.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    "nan": lib.CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
}
_ELEMENT_SIZES = {"bool": 1, "bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}
_ELEMENT_SIZES |= {f"{kind}{8 * n}": n for kind in ("int", "uint") for n in (1, 2, 4, 8)}
_ELEMENT_SIZES |= {f"float{8 * n}": n for n in (2, 4, 8)}

_devices: list[tuple[weakref.ref[ContextState], int, int]] = []
"""For C: each context that has had a map, its largest tile, and whether it is a Blackwell GPU's."""


@accelerated
class TensorMap(ProcessBound, core.Packed):
    """A TMA descriptor (a tiled `CUtensorMap`) for any device array. It needs sm_90 or newer.

    `box` is the tile's shape and `element_strides` is the step on each axis. Both are in NumPy's
    axis order, which is the reverse of the kernel's coordinates. `swizzle` and `l2_promotion` are
    in bytes. `fill` is the value of out-of-bounds elements. The array may have padded rows.

    The map keeps the array alive. Pass it for a `const __grid_constant__ CUtensorMap` parameter,
    and the launch counts as a write to the array. `bytes(map)` gives the raw descriptor.

    >>> tiles = cudrv.TensorMap(stream.alloc((128, 128), "float32"), box=(16, 32))
    """

    __slots__ = ("_box", "_described")
    _send_instead = "Send the array's data, and make the map in the other process."

    def __init__(
        self,
        array: AnyArray,
        box: Sequence[int],
        *,
        element_strides: Sequence[int] | None = None,
        swizzle: Literal[32, 64, 128] | None = None,
        l2_promotion: Literal[64, 128, 256] | None = None,
        fill: Literal["zero", "nan"] = "zero",
    ) -> None:
        extent, context = device_array(array, "A tensor map")
        strides = _checked_strides(extent, context)
        rank, element = len(extent.shape), extent.element
        self._box = _per_axis(box, "box", rank, 256)
        steps = (1,) * rank if element_strides is None else element_strides
        steps = _per_axis(steps, "element_strides", rank, 8)
        modes = (
            choice(SWIZZLES, swizzle, "swizzle"),
            choice(_PROMOTIONS, l2_promotion, "l2_promotion"),
            choice(_FILLS, fill, "fill"),
        )
        _check_box(extent, context, self._box, steps, swizzle)
        if fill == "nan" and not (element.name in _DATA_TYPES and "float" in element.name):
            raise ValueError(f'fill="nan" needs floating-point elements, not {element.name}.')
        layout = extent.ptr, extent.shape, strides, self._box, steps
        self._bytes = encode_tiled(context, _data_type(element.name, element.size), *layout, modes)
        self._operands = (extent.operand(writes=True),)
        self._described = element.name, extent.shape
        if not any(known() is context for known, _, _ in _devices):
            device = weakref.ref(context), _largest_tile(context), int(_is_blackwell(context))
            _devices[:] = [*(each for each in _devices if each[0]()), device]

    @property
    def box(self) -> tuple[int, ...]:
        """The tile's shape, in NumPy's axis order."""
        return self._box

    def __bytes__(self) -> bytes:
        return self._bytes

    def __repr__(self) -> str:
        element, shape = self._described
        return f"<TensorMap {element} {tuple(shape)}, box {self._box}>"


def _data_type(name: str, size: int) -> int:
    return int(_DATA_TYPES.get(name, _UNSIGNED_TYPES[size]))


def _largest_tile(context: ContextState) -> int:
    return context.attribute(DeviceAttribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)


def _is_blackwell(context: ContextState) -> bool:
    return 10 <= context.attribute(DeviceAttribute.COMPUTE_CAPABILITY_MAJOR) <= 12


def encode_tiled(
    context: ContextState,
    data_type: int,
    ptr: int,
    shape: Sequence[int],
    byte_strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    modes: tuple[int, int, int],
) -> bytes:
    """Encode a map from axes in NumPy's order. `modes` are the swizzle, L2 promotion and fill."""
    room = ffi.new("char[]", 2 * _MAP_BYTES)  # cffi cannot align it.
    offset = -int(ffi.cast("uintptr_t", room)) % _MAP_BYTES
    with context.current():
        checked.cuTensorMapEncodeTiled(
            ffi.cast("CUtensorMap *", room + offset),
            data_type,
            len(shape),
            ffi.cast("void *", ptr),
            shape[::-1],
            [*byte_strides[-2::-1], 0],  # The driver refuses a null pointer, even at rank 1.
            box[::-1],
            element_strides[::-1],
            lib.CU_TENSOR_MAP_INTERLEAVE_NONE,
            *modes,
        )
    encoded = bytearray(ffi.buffer(room)[offset : offset + _MAP_BYTES])
    # Drivers set bit 85 for some small tensors that are not dense, and Blackwell can then fault.
    _, nbytes = span(0, shape, byte_strides, byte_strides[-1])
    if nbytes < _SMALL_TENSOR_BYTES and _is_blackwell(context):
        encoded[85 // 8] &= ~(1 << 85 % 8)
    return bytes(encoded)


def _per_axis(values: Sequence[int], name: str, rank: int, most: int) -> tuple[int, ...]:
    listed = list(values) if hasattr(values, "__len__") else [values]
    if len(listed) != rank:
        raise ValueError(f"{name} has {len(listed)} axes, but the array has {rank}.")
    return tuple(integer(value, f"{name}[{axis}]", 1, most) for axis, value in enumerate(listed))


def _checked_strides(extent: ArrayView, context: ContextState) -> list[int]:
    shape, element, arch = extent.shape, extent.element, context.arch
    if arch.sm < 90:
        raise ValueError(f"Tensor maps need sm_90 or newer, and this GPU is {arch.name}.")
    if not 1 <= len(shape) <= 5:
        raise ValueError(f"A tensor map has 1 to 5 axes, but the array has {len(shape)}.")
    if not all(1 <= side <= 2**32 for side in shape):
        raise ValueError(f"Each axis of a tensor map has 1 to 2**32 elements, not {shape}.")
    if element.size not in _UNSIGNED_TYPES:
        raise TypeError(
            f"A tensor map's elements have 1, 2, 4 or 8 bytes, but {element.name} has "
            f"{element.size}. View the array as a narrower type."
        )
    if extent.ptr % 16:
        raise ValueError(
            f"A tensor map's array must start at a multiple of 16 bytes, but {extent.ptr:#x} is "
            f"{extent.ptr % 16} past one. Slice it at a multiple of 16 bytes."
        )
    strides = list(extent.strides or contiguous_strides(shape, element.size))
    if shape[-1] == 1:
        strides[-1] = element.size
    if strides[-1] != element.size:
        raise ValueError(
            f"A tensor map's last axis must be contiguous, but its stride is {strides[-1]:,} "
            f"bytes and its elements have {element.size}. Create the map from the array before it "
            "is transposed or sliced with a step."
        )
    for axis in reversed(range(len(shape) - 1)):
        if shape[axis] == 1:  # Its stride is never used, and libraries report any number for it.
            strides[axis] = -(-strides[axis + 1] * shape[axis + 1] // 16) * 16
        stride = strides[axis]
        name = "row stride" if axis == len(shape) - 2 else f"stride on axis {axis}"
        if not 0 <= stride < 2**40:
            raise ValueError(
                f"The {name} of {stride:,} bytes is outside a tensor map's range, from 0 to 2**40."
            )
        if stride % 16:
            raise ValueError(
                f"The {name} of {stride:,} bytes is not a multiple of 16, as a tensor map "
                f"requires. Pad it to {-(-stride // 16) * 16 // element.size:,} elements."
            )
    return strides


def _check_box(
    extent: ArrayView,
    context: ContextState,
    box: tuple[int, ...],
    steps: Sequence[int],
    swizzle: int | None,
) -> None:
    size = extent.element.size
    row_bytes = box[-1] * size
    described = f"The box's last axis is {box[-1]} elements, {row_bytes:,} bytes"
    if row_bytes % 16:
        raise ValueError(f"{described}, and must be a multiple of 16 bytes.")
    if swizzle is not None and row_bytes > swizzle:
        raise ValueError(
            f"{described}, and must fit in the swizzle's {swizzle} bytes: at most "
            f"{swizzle // size} elements."
        )
    if steps[-1] != 1:
        raise ValueError("element_strides[-1] must be 1: the GPU would ignore any other step.")
    tile_bytes = size * math.prod(-(-side // step) for side, step in zip(box, steps, strict=True))
    if tile_bytes > (room := _largest_tile(context)):
        raise ValueError(
            f"A box of {box} takes {tile_bytes:,} bytes, but a block's shared memory holds at "
            f"most {room:,}. Use a smaller box."
        )


share(
    map_devices=_devices,
    map_elements={
        named_element(name, size).bit: (name, _data_type(name, size), size)
        for name, size in _ELEMENT_SIZES.items()
    },
)
