"""Requests and replies as bytes, without protobuf in the path of a repeated call.

Protobuf messages merge when concatenated, so a request is a list of pieces: descriptions, each
encoded once and remembered, and elements, which are sent from where they lie.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensormill import _schema
from tensormill._errors import from_status
from tensormill._operands import Array, Fill, Number, Numbers, Resident, Source, Value
from tensormill._schema import RunRequest, RunResponse, Tensor, dtype_code, encode, scalar

Shape = tuple[int, ...]
# Where a tensor lies in shared memory: the segment, the offset, and strides unless it is dense.
View = tuple[str, int, Shape | None]
remembered = functools.lru_cache(maxsize=1024)

_VARINT, _FIXED64, _SIZED = 0, 1, 2


def _tag(kind: Any, field: str) -> int:
    number: int = kind.DESCRIPTOR.fields_by_name[field].number
    return number << 3 | _SIZED


_INPUTS = _tag(RunRequest, "inputs")
_OUTPUTS = _tag(RunResponse, "outputs")
_ERROR = _tag(RunResponse, "error")
_RAW = _tag(Tensor, "raw")

PLAN_ONLY = encode(RunRequest, plan_only=True)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _typed(shape: Shape, dtype: np.dtype[Any]) -> dict[str, Any]:
    return {"shape": list(shape), "dtype": dtype_code(dtype)}


def _shared(view: View) -> dict[str, Any]:
    return dict(zip(("name", "offset", "strides"), view, strict=True))


def _input(name: str, **fields: Any) -> bytes:
    return encode(RunRequest, inputs=[{"name": name, **fields}])


def _output(name: str, **fields: Any) -> bytes:
    return encode(RunRequest, outputs=[{"name": name, **fields}])


@remembered
def _typed_input(name: str, shape: Shape, dtype: np.dtype[Any]) -> bytes:
    return _input(name, **_typed(shape, dtype))


def planned_input(name: str, source: Source) -> bytes:
    """As much of an input as planning needs."""
    if isinstance(source, Resident):
        return described_input(name, source)
    if isinstance(source, Numbers):
        return _untyped_zeros(name, source.array.shape)
    return _typed_input(name, source.shape, source.dtype)


@remembered
def _untyped_zeros(name: str, shape: Shape) -> bytes:
    return _input(name, shape=shape, fill=scalar(0))


def untyped_input(name: str, numbers: Array) -> bytes:
    """Numbers to which a pipeline gives the dtype that it declares."""
    field = {"b": "bools", "i": "ints", "u": "uints", "f": "doubles"}[numbers.dtype.kind]
    return _input(name, shape=numbers.shape, values={field: tuple(numbers.ravel().tolist())})


@remembered
def inline_input(name: str, shape: Shape, dtype: np.dtype[Any], size: int) -> bytes:
    """All but the `size` bytes of elements, which must follow."""
    head = encode(Tensor, name=name, **_typed(shape, dtype)) + _varint(_RAW) + _varint(size)
    return _varint(_INPUTS) + _varint(len(head) + size) + head


@remembered
def shared_input(name: str, shape: Shape, dtype: np.dtype[Any], view: View) -> bytes:
    return _input(name, shared_memory=_shared(view), **_typed(shape, dtype))


def described_input(name: str, source: Fill | Resident) -> bytes:
    """A resident tensor that starts from an operand must have been bound: see `starting_from`."""
    if isinstance(source, Fill):
        return _filled_input(name, None, source, repr(source.value))
    if isinstance(fill := source.initial, Fill):
        return _filled_input(name, source.name, fill, repr(fill.value))
    if not isinstance(origin := source.origin, Value):
        return _resident_input(name, source.name, None, None, None, "")
    value: Any = None if source.like is None else source.initial
    dtype = source.declared_dtype
    return _resident_input(name, source.name, origin._name, dtype, value, repr(value))


@remembered
def _filled_input(name: str, resident: str | None, fill: Fill, _tells_zeros_apart: str) -> bytes:
    typed = _typed(fill.shape, fill.dtype)
    if resident is None:
        return _input(name, fill=scalar(fill.value), **typed)
    return _input(name, resident={"name": resident, "initial": scalar(fill.value)}, **typed)


@remembered
def _resident_input(
    name: str,
    resident: str,
    origin: str | None,
    dtype: np.dtype[Any] | None,
    value: Number | None,
    _tells_zeros_apart: str,
) -> bytes:
    source = {"name": resident, "initial_from": origin, "initial": scalar(value)}
    return _input(name, resident=source, dtype=dtype_code(dtype))


@remembered
def inline_output(name: str) -> bytes:
    return _output(name, encoding="RAW")


@remembered
def shared_output(name: str, segment: str) -> bytes:
    """An output of any type that fits the segment. Naming a dtype could change the result."""
    return _output(name, shared_memory=_shared((segment, 0, None)))


@remembered
def typed_output(name: str, shape: Shape, dtype: np.dtype[Any], view: View | None) -> bytes:
    """An output that the server refuses unless it has this shape and dtype."""
    if view is None:
        return _output(name, encoding="RAW", **_typed(shape, dtype))
    return _output(name, shared_memory=_shared(view), **_typed(shape, dtype))


def resident_output(name: str, target: Resident) -> bytes:
    return _resident_output(
        name,
        target.name,
        target.initial if isinstance(target.initial, Fill) else None,
        target.location or "default",
        if_version=target.if_version,
        ttl_seconds=target.ttl,
        append=target.append,
        durable=target.durable,
        transient=target.transient,
    )


@remembered
def _resident_output(
    name: str, resident: str, fill: Fill | None, location: str, **settings: Any
) -> bytes:
    settings["location"] = _schema.choice("ResidentDestination.Location", "location", location)
    typed = {}
    if fill is not None:
        typed = _typed((-1, *fill.shape[1:]) if settings["append"] else fill.shape, fill.dtype)
    return _output(name, resident={"name": resident, **settings}, **typed)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _sized_fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """For each length-delimited field: its tag, where it starts, and its payload's range."""
    at, size = 0, len(data)
    while at < size:
        start, tag, length = at, data[at], data[at + 1]
        if tag & 135 == _SIZED and length < 128:  # Both fit one byte, as they nearly always do.
            at += 2 + length
            yield tag, start, start + 2, at
            continue
        tag, at = _read_varint(data, at)
        if tag & 7 == _SIZED:
            length, at = _read_varint(data, at)
            yield tag, start, at, at + length
            at += length
        elif tag & 7 == _VARINT:
            at = _read_varint(data, at)[1]
        else:
            at += 8 if tag & 7 == _FIXED64 else 4


def split_reply(message: bytes) -> tuple[list[memoryview], bytes]:
    """A RunResponse's outputs, still encoded, and its other fields. Raises the error it holds."""
    data = memoryview(message)
    outputs, others = [], []
    for tag, start, payload, end in _sized_fields(data):
        if tag == _OUTPUTS:
            outputs.append(data[payload:end])
        elif tag == _ERROR:
            error = RunResponse.FromString(bytes(data[start:end])).error
            raise from_status(error.code, error.message)
        else:
            others.append(data[start:end])
    return outputs, b"".join(others)


class Header(NamedTuple):
    """A Tensor of a reply, less its elements."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    resident: str  # Where it went, if anywhere.
    extra: bool


@remembered
def _header(encoded: bytes) -> Header:
    tensor = Tensor.FromString(encoded)
    dtype = _schema.numpy_dtype(tensor.dtype)
    return Header(tensor.name, tuple(tensor.shape), dtype, tensor.resident.name, tensor.extra)


def read_tensor(data: memoryview) -> tuple[Header, memoryview]:
    """The header and the raw elements of a Tensor."""
    for tag, start, payload, end in _sized_fields(data):
        if tag == _RAW:
            return _header(bytes(data[:start]) + data[end:]), data[payload:end]
    return _header(bytes(data)), data[:0]


def elements(header: Header, raw: memoryview) -> Array:
    """A view of what `read_tensor` gave, which may be misaligned."""
    return np.ndarray(header.shape, header.dtype, raw)
