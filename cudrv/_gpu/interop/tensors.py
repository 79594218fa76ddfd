"""What PyTorch knows of a tensor, and DLPack does not show."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any

_export_only: dict[type, bool] = {}
_IMPL_WORDS = 24  # No TensorImpl is smaller.
_SAMPLE_BYTES = 12345


def is_tensor(value: object) -> bool:
    """Whether `value` is one of PyTorch's tensors."""
    kind = getattr(sys.modules.get("torch"), "Tensor", None)
    return isinstance(kind, type) and isinstance(value, kind)


def is_export_only(tensor: Any) -> bool:
    """Whether a tensor is a read-only wrapper, which refuses every call but DLPack's."""
    kind = type(tensor)
    if kind not in _export_only:
        try:
            tensor.is_conj()
        except RuntimeError:
            return _export_only.setdefault(kind, True)
    return _export_only.setdefault(kind, False)


def storage_of(array: Any) -> Any:
    """The storage of a tensor, or `None` for any other array and if the tensor will not say."""
    if not hasattr(type(array), "untyped_storage") or _export_only.get(type(array)):
        return None
    return array.untyped_storage()


def refuse_lazy(array: Any) -> None:
    """Raise for a tensor whose values are not those in its memory."""
    if is_tensor(array) and (array.is_conj() or array.is_neg()):
        raise ValueError(
            "The tensor is a lazy conjugate or negative, so its memory does not hold its actual "
            "values. Pass tensor.resolve_conj().resolve_neg()."
        )


def storage_reaches(array: Any, stop: int) -> bool:
    """Whether a tensor's storage, which can shrink under its views, extends to this address."""
    storage = storage_of(array)
    if storage is None:
        return True
    nbytes: int = storage.nbytes()
    return nbytes > 0 and stop <= storage.data_ptr() + nbytes


def holds_its_values(tensor: Any, stop: int) -> bool:
    """The C core's two tests of a tensor that ends at `stop`, if `find_layout` has no answer."""
    return not tensor.is_neg() and storage_reaches(tensor, stop)


def find_layout(tensor: Any) -> bytes | None:
    """Where the C core can make those tests itself, since calls would slow each launch.

    It is the `TensorLayout` of readers.c, or `None` if this PyTorch does not show its fields. Each
    field is found by its value.
    """
    try:
        torch = sys.modules["torch"]
        private, sample = torch._C, torch.UntypedStorage(_SAMPLE_BYTES, device="cpu")
        in_object = _words(id(tensor), private.TensorBase.__basicsize__ // 8)
        in_impl, in_storage = _words(tensor._cdata, _IMPL_WORDS), _words(sample._cdata, 8)
        return struct.pack(
            "6Q",
            in_object.index(tensor._cdata),
            in_impl.index(private._dispatch_keys(tensor).raw_repr()),
            private.DispatchKeySet(private.DispatchKey.Negative).raw_repr(),
            in_impl.index(tensor.untyped_storage()._cdata),
            in_storage.index(sample.data_ptr()),
            in_storage.index(_SAMPLE_BYTES),
        )
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))
