"""The API's messages, made at import from schema.binpb.

That file is proto/ as a descriptor set, which a test compares with protoc's output. Unlike
generated code it suits every protobuf runtime, and cannot clash with an application's own stubs.
"""

import functools
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from tensormill._dlpack import as_dtype
from tensormill._errors import InvalidArgumentError

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files("tensormill").joinpath("schema.binpb").read_bytes()
)
_CLASSES: dict[str, Any] = message_factory.GetMessages(list(_FILES.file))

SERVICE = "/tensormill.v1.TensorService/"


def message(name: str, package: str = "tensormill.v1") -> Any:
    return _CLASSES[f"{package}.{name}"]


RunRequest = message("RunRequest")
RunResponse = message("RunResponse")
Tensor = message("Tensor")


def encode(kind: Any, **fields: Any) -> bytes:
    """A message of class `kind`, less the fields that are None. Parts are given as dicts."""
    try:
        encoded: bytes = kind(**_present(fields)).SerializeToString()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot send {_present(fields)}: {error}") from None
    return encoded


def _present(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _present(item) for key, item in value.items() if item is not None}
    return [_present(item) for item in value] if isinstance(value, list) else value


def choice(enum: str, argument: str, given: str) -> int:
    """The number of the value of `enum`, such as "Reduce.Op", that `given` names in lower case."""
    values = Tensor.DESCRIPTOR.file.pool.FindEnumTypeByName(f"tensormill.v1.{enum}").values
    known: dict[str, int] = {v.name.lower(): v.number for v in values if v.name != "UNSPECIFIED"}
    if given not in known:
        raise InvalidArgumentError(f"{argument} is {given!r}, expected one of {', '.join(known)}")
    return known[given]


def dtype_code(dtype: np.dtype[Any] | None) -> int | None:
    return None if dtype is None else choice("Tensor.DType", "a dtype", dtype.name)


@functools.cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    return as_dtype(Tensor.DType.Name(code).lower())


def scalar(value: Any) -> dict[str, int | float] | None:
    """The fields of a Scalar that holds `value` exactly."""
    if value is None:
        return None
    if isinstance(value, int | np.integer | np.bool_):
        return {"uint_value" if int(value) >= 1 << 63 else "int_value": int(value)}
    return {"double_value": float(value)}
