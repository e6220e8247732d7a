"""Other libraries' tensors and dtypes as numpy's, without importing those libraries.

Not `numpy.from_dlpack`, which refuses bfloat16, and whose arrays are read-only for most producers.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill._errors import InvalidArgumentError

_CPU = 1
_HOST_DEVICES = (_CPU, 3, 11)  # With the pinned memory of CUDA and of ROCm.
_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6


class _Tensor(ctypes.Structure):
    """DLTensor, with which the managed tensor of DLPack before 1.0 starts."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since those of `pythonapi` are shared with the whole program.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """The base of an array. The capsule stays unconsumed, so its destructor frees the tensor."""

    def __init__(self, owner: Any, capsule: object, interface: dict[str, Any]) -> None:
        self.owner, self._capsule, self.__array_interface__ = owner, capsule, interface


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """As `numpy.dtype`, which does not know PyTorch's dtypes or the name of bfloat16."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  # It teaches numpy the name, and takes a while to load.
    known: np.dtype[Any] = np.dtype(dtype)
    return known


def is_foreign(operand: Any) -> bool:
    return hasattr(operand, "__dlpack__") and not isinstance(operand, np.ndarray | np.generic)


def _dtype_of(tensor: _Tensor) -> np.dtype[Any]:
    if tensor.lanes != 1 or not (tensor.code in _KINDS or tensor.code == _BOOL):
        raise BufferError(f"DLPack's type {tensor.code} of {tensor.bits} bits has no dtype here")
    return as_dtype("bool" if tensor.code == _BOOL else f"{_KINDS[tensor.code]}{tensor.bits}")


def _export(owner: Any) -> object:
    if owner.__dlpack_device__()[0] not in _HOST_DEVICES:
        return owner.__dlpack__(max_version=(1, 0), dl_device=(_CPU, 0))
    try:
        return owner.__dlpack__(max_version=(1, 0))
    except TypeError:  # This is how the standard says to find a producer from before 1.0.
        return owner.__dlpack__()


def _view(owner: Any) -> NDArray[Any]:
    """Writeable only if that changes `owner`."""
    capsule = _export(owner)
    name = _capsule_name(capsule)
    address, flags = _capsule_address(capsule, name), 0
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        tensor, flags = versioned.tensor, versioned.flags
    elif name == b"dltensor":
        tensor = _Tensor.from_address(address)
    else:
        raise BufferError(f"its capsule is called {name!r}")
    if tensor.device_type not in _HOST_DEVICES:
        raise BufferError("it is not in the host's memory")
    dtype, shape = _dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:  # As PyTorch's lazy zeros and fake tensors have it.
        raise BufferError("it has elements and no memory")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    interface = {
        "version": 3,
        # A tensor with no elements may have no address, and numpy needs one.
        "data": (tensor.data + tensor.byte_offset or address, bool(flags & (_READ_ONLY | _COPIED))),
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) if strides else None,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(_Export(owner, capsule, interface)).view(dtype)


def _refusal(role: str, tensor: Any, cause: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"{role} is a {type(tensor).__name__} that cannot be used: {cause}")


def _numpy_can_read(tensor: Any) -> bool:
    """PyTorch has nothing to add that way, and refuses some tensors that DLPack can give."""
    return hasattr(tensor, "__array__") and not hasattr(tensor, "requires_grad")


def for_reading(tensor: Any) -> NDArray[Any]:
    """A view, or a copy of a tensor that is on another device."""
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if hasattr(tensor, "resolve_neg"):  # PyTorch can negate lazily, which DLPack cannot say.
        tensor = tensor.resolve_neg()
    try:
        return _view(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if _numpy_can_read(tensor):  # Arrow's bools, for one, are bits until numpy asks.
            return np.asarray(tensor)
        raise _refusal("an input", tensor, error) from error


def for_writing(tensor: Any) -> NDArray[Any]:
    try:
        if tensor.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise BufferError("it is not in the host's memory")
        if hasattr(tensor, "is_neg") and tensor.is_neg():
            raise BufferError("it is a negated view")
        if _numpy_can_read(tensor) and not np.asarray(tensor).flags.writeable:
            raise BufferError("it is immutable")  # JAX says so only to numpy.
        array = _view(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal("out", tensor, error) from error
    if any(
        size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)
    ):
        array.flags.writeable = not array.size  # As numpy marks its own broadcast arrays.
    return array


def as_given(out: NDArray[Any]) -> Any:
    """The object that `for_writing` made `out` of, or else `out`."""
    export = getattr(out.base, "base", None)
    return export.owner if type(export) is _Export else out
