"""`op`: a kernel as a JAX function. Importing this module imports JAX."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from cudrv._gpu.interop import dlpack
from cudrv._gpu.interop.operators import Config, Operator, Slot, import_library
from cudrv._gpu.launch.checking import checkers, observers
from cudrv._nesting import flat_arguments
from cudrv.function import Function
from cudrv.launch_config import LaunchConfig

__all__ = ["op"]

jax = import_library("jax", "0.8")
_buffer_callback = importlib.import_module("jax.experimental.buffer_callback").buffer_callback
# This is part of the key of every `jit` cache, so a function is traced again for bounds checking.
_is_checking = jax.make_user_context(False)
_switching = threading.RLock()


def _follow_checking() -> None:
    with _switching:
        _is_checking._obj.set_global(bool(checkers))  # For every thread.


observers.append(_follow_checking)
if checkers:
    _follow_checking()


def op(function: Function, config: Config) -> Callable[..., Any]:
    """Make a JAX function, which works eagerly and in `jit`, `vmap` and `lax` loops.

    It takes the kernel's arguments, and returns the array that the kernel writes, or a tuple of
    them. For each, pass a `ShapeDtypeStruct` to get a new array, or an array to get its updated
    copy. A new array starts as zeros, unless the kernel never reads it. Scalars are Python numbers.
    It runs on the arrays' device and on JAX's stream, and has no gradient. `config` is a
    `LaunchConfig`, or a function that takes the same arguments and returns one.
    """
    operator = Operator(function, config)
    jitted = jax.jit(partial(_trace, operator), static_argnums=0)

    def call(*args: Any) -> Any:
        operator.signature.check_count(len(args))
        values = flat_arguments(operator.layouts, args, operator.places)
        arrays, static = {}, []
        for index, (slot, value) in enumerate(zip(operator.slots, values, strict=True)):
            if slot.kind == "array" and isinstance(value, jax.Array | np.ndarray):
                arrays[index], value = value, None
            else:
                _check_static(slot, value)
            static.append((value, repr(value)))  # JAX would take 1 for 1.0, and 0.0 for -0.0.
        return jitted(tuple(static), arrays)

    return call


def _check_static(slot: Slot, value: object) -> None:
    if slot.kind != "array":
        if isinstance(value, Number | np.generic):
            return
        wanted = "a Python number"
        fix = "Under jax.jit, list it in static_argnums, or have the kernel read it from an array."
    elif value is None or (slot.is_written and isinstance(value, jax.ShapeDtypeStruct)):
        return
    else:
        wanted = "a JAX array or a ShapeDtypeStruct" if slot.is_written else "a JAX array to read"
        fix = "For another library's array, pass jax.dlpack.from_dlpack(array)."
    raise TypeError(f"{slot.place}: expected {wanted}, got {type(value).__name__}. {fix}")


def _trace(operator: Operator, static: Sequence[tuple[Any, str]], arrays: dict[int, Any]) -> Any:
    """Check the launch, and add it to the function that JAX is tracing."""
    fixed, slots = [value for value, _ in static], operator.slots
    inputs, outputs = dict(arrays), {}
    values = [arrays.get(index, value) for index, value in enumerate(fixed)]
    for index, (slot, value) in enumerate(zip(slots, values, strict=True)):
        if slot.is_written and value is not None:
            dtype = jax.dtypes.canonicalize_dtype(value.dtype)
            values[index] = outputs[index] = jax.ShapeDtypeStruct(value.shape, dtype)
            if index not in inputs and slot.may_be_read:
                inputs[index] = jax.numpy.zeros(value.shape, dtype)
    config = operator.config_for(operator.arguments(values))
    operator.check(config, values)
    results = _buffer_callback(
        partial(_launch, operator, config, fixed, [*inputs, *outputs]),
        list(outputs.values()),
        vmap_method="sequential",
        input_output_aliases={
            at: list(outputs).index(index) for at, index in enumerate(inputs) if index in outputs
        },
        # XLA replays a recorded launch without cudrv, which could then neither check nor order it.
        command_buffer_compatible=not (_is_checking.value or _uses_variables(operator)),
    )(*inputs.values())
    by_slot = dict(zip(outputs, results, strict=True))
    written = tuple(by_slot.get(index) for index, slot in enumerate(slots) if slot.is_written)
    return written[0] if len(written) == 1 else written


def _uses_variables(operator: Operator) -> bool:
    """Whether the kernel may use a variable other than the compiler's own strings and tables."""
    usage, image = operator.signature.code.usage, operator.function._plan.image
    names: Iterable[str] | None = usage.variables if usage else None
    if names is None and image:
        names = image._global_names
    return names is None or any(not name.startswith(("$", "__")) for name in names)


class _Stream(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


def _launch(
    operator: Operator,
    config: LaunchConfig,
    fixed: Sequence[Any],
    indices: Sequence[int],
    context: Any,
    outputs: Sequence[Any],
    *inputs: Any,
) -> None:
    """XLA calls this with its buffers, to run the kernel or to record it in a CUDA graph."""
    device_type, ordinal = outputs[0].__dlpack_device__()
    if device_type != dlpack.CUDA:
        raise TypeError(
            f"{operator.signature.label} needs arrays on a CUDA GPU. Install JAX with its CUDA "
            'support, and move them with jax.device_put(array, jax.devices("cuda")[0]).'
        )
    function, values = operator.on_device(ordinal), list(fixed)
    # The arrays passed their checks in the trace, and XLA orders them, so addresses are enough.
    needs_arrays = checkers or not function._state.is_native
    for index, buffer in dict(zip(indices, [*inputs, *outputs], strict=True)).items():
        values[index] = buffer if needs_arrays else dlpack.import_tensor(buffer, None)[0].ptr
    function.launch(config, *operator.arguments(values), stream=_Stream(context.stream))
