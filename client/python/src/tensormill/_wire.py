"""Requests and replies as bytes, without protobuf in the path of a repeated call.

Protobuf messages merge when concatenated, so a request is a list of pieces, each encoded once and
remembered. What changes from call to call is left blank: elements, and places in shared memory.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill import _schema
from tensormill._operands import (
    Array,
    Destination,
    Fill,
    Number,
    Numbers,
    Resident,
    SharedView,
    Source,
)
from tensormill._schema import RunRequest, RunResponse, Tensor, dtype_code, encode, scalar
from tensormill._value import Value

Shape = tuple[int, ...]
Buffer = bytes | memoryview
remembered = functools.lru_cache(maxsize=1024)

_FEW_NUMBERS = 64  # More are not worth remembering.
_VARINT, _FIXED64, _SIZED = 0, 1, 2


def _tag(kind: Any, field: str) -> int:
    number: int = kind.DESCRIPTOR.fields_by_name[field].number
    return number << 3 | _SIZED


_INPUTS = _tag(RunRequest, "inputs")
_OUTPUTS = _tag(RunResponse, "outputs")
_RAW = _tag(Tensor, "raw")

PLAN_ONLY = encode(RunRequest, plan_only=True)


class _BlankElements(bytes):
    """An input whose last field is an empty `raw`."""


class _BlankInputPlace(bytes):
    """An input with a `shared_memory` that names no memory."""


class _BlankOutputPlace(bytes):
    """Such an output."""


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _typed(shape: Shape, dtype: np.dtype[Any]) -> dict[str, Any]:
    return {"shape": list(shape), "dtype": dtype_code(dtype)}


def _input(name: str, **fields: Any) -> bytes:
    return encode(RunRequest, inputs=[{"name": name, **fields}])


def _output(name: str, **fields: Any) -> bytes:
    return encode(RunRequest, outputs=[{"name": name, **fields}])


def condition(signatures: Iterable[int]) -> bytes:
    """Has a request refused unless its pipeline or its networks still have these signatures."""
    return encode(RunRequest, if_signatures=list(signatures))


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


def planned_file(name: str, file: Array | SharedView) -> bytes:
    """An input of Decode, whose header planning reads."""
    if isinstance(file, SharedView):
        return _named_input(name, file)
    return _input(name, raw=file.tobytes(), **_typed(file.shape, file.dtype))


@remembered
def _untyped_zeros(name: str, shape: Shape) -> bytes:
    return _input(name, shape=shape, fill=scalar(0))


def _untyped_input(name: str, numbers: Array) -> bytes:
    """Numbers to which a pipeline gives the dtype that it declares."""
    encode_it = _numbers_input if numbers.size <= _FEW_NUMBERS else _numbers_input.__wrapped__
    return encode_it(name, numbers.shape, numbers.dtype, numbers.tobytes())


@remembered
def _numbers_input(name: str, shape: Shape, dtype: np.dtype[Any], elements: bytes) -> bytes:
    field = {"b": "bools", "i": "ints", "u": "uints", "f": "doubles"}[dtype.kind]
    return _input(name, shape=shape, values={field: tuple(np.frombuffer(elements, dtype).tolist())})


@remembered
def inline_input(name: str, shape: Shape, dtype: np.dtype[Any]) -> bytes:
    tensor = encode(Tensor, name=name, **_typed(shape, dtype)) + _varint(_RAW) + _varint(0)
    return _BlankElements(_varint(_INPUTS) + _varint(len(tensor)) + tensor)


@remembered
def shared_input(name: str, shape: Shape, dtype: np.dtype[Any], strides: Shape | None) -> bytes:
    """No `strides` means dense."""
    return _BlankInputPlace(
        _input(name, shared_memory={"strides": strides}, **_typed(shape, dtype))
    )


@remembered
def _named_input(name: str, view: SharedView) -> bytes:
    place = {"name": view.name, "offset": view.offset, "strides": view.strides}
    return _input(name, shared_memory=place, **_typed(view.shape, view.dtype))


def described_input(name: str, source: Fill | Resident | SharedView | Numbers) -> bytes:
    """A resident tensor that starts from an operand must have been bound: see `starting_from`."""
    if isinstance(source, SharedView):
        return _named_input(name, source)
    if isinstance(source, Numbers):
        return _untyped_input(name, source.array)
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
def pooled_output(name: str) -> bytes:
    """An output of any type that fits its segment. Naming a dtype could change the result."""
    return _BlankOutputPlace(_output(name, shared_memory={}))


@remembered
def typed_output(name: str, shape: Shape, dtype: np.dtype[Any]) -> bytes:
    """An output in the reply, which the server refuses unless it has this shape and dtype."""
    return _output(name, encoding="RAW", **_typed(shape, dtype))


@remembered
def shared_output(name: str, shape: Shape, dtype: np.dtype[Any], strides: Shape | None) -> bytes:
    typed = _typed(shape, dtype)
    return _BlankOutputPlace(_output(name, shared_memory={"strides": strides}, **typed))


def planned_output(name: str, out: Destination) -> bytes:
    """As much of an output as planning needs. Its dtype can change that of later steps."""
    if isinstance(out, np.ndarray):
        return typed_output(name, out.shape, out.dtype)
    if isinstance(out, Resident) and isinstance(fill := out.initial, Fill):
        return typed_output(name, _written_shape(fill, out.append), fill.dtype)
    return inline_output(name)


def _written_shape(fill: Fill, append: bool) -> Shape:
    return (-1, *fill.shape[1:]) if append else fill.shape


def resident_output(name: str, target: Resident) -> bytes:
    fill = target.initial if isinstance(target.initial, Fill) else None
    settings = (target.if_version, target.ttl, target.append, target.durable, target.transient)
    return _resident_output(name, target.name, fill, target.location or "default", settings)


@remembered
def _resident_output(
    name: str, resident: str, fill: Fill | None, location: str, given: tuple[Any, ...]
) -> bytes:
    fields = ("if_version", "ttl_seconds", "append", "durable", "transient")
    settings = dict(zip(fields, given, strict=True))
    settings["location"] = _schema.choice("ResidentDestination.Location", "location", location)
    typed = {} if fill is None else _typed(_written_shape(fill, settings["append"]), fill.dtype)
    return _output(name, resident={"name": resident, **settings}, **typed)


def filled(
    pieces: Iterable[bytes], places: Iterable[tuple[int, int]], elements: Iterable[Buffer]
) -> list[Buffer]:
    """A whole request, with attached memory's numbers and offsets, and elements, in its blanks."""
    whole: list[Buffer] = []
    places, elements = iter(places), iter(elements)
    for piece in pieces:
        if type(piece) is bytes:
            whole.append(piece)
            continue
        fields = piece[_read_varint(piece, 1)[1] :]
        if isinstance(piece, _BlankElements):
            more = next(elements)
            fields = fields[:-1] + _varint(len(more))
        else:
            kind = Tensor if isinstance(piece, _BlankInputPlace) else _schema.message("Output")
            attached, offset = next(places)
            more = encode(kind, shared_memory={"attached": attached, "offset": offset})
        whole += (piece[:1] + _varint(len(fields) + len(more)) + fields, more)
    return whole


def _read_varint(data: Buffer, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _sized_fields(data: bytes, at: int, size: int) -> Iterator[tuple[int, int, int, int]]:
    """For each length-delimited field: its tag, where it starts, and its payload's range."""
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


class Header(NamedTuple):
    """A Tensor of a reply, less its elements."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    resident: str  # Where it went, if anywhere.
    extra: bool
    inline: bool  # Whether its elements are in the reply.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


# A reply's outputs, each with the offset of its elements; the buffer and the position in it from
# which those count; and a RunResponse with the other fields.
Response = tuple[Sequence[tuple[Header, int]], Buffer, int, bytes]


@remembered
def _header(encoded: bytes) -> Header:
    tensor = Tensor.FromString(encoded)
    dtype = _schema.numpy_dtype(tensor.dtype)
    inline = tensor.WhichOneof("source") not in ("shared_memory", "resident")
    shape = tuple(tensor.shape)
    return Header(tensor.name, shape, dtype, tensor.resident.name, tensor.extra, inline)


def _read_tensor(data: bytes, first: int, last: int) -> tuple[Header, int]:
    for tag, start, payload, end in _sized_fields(data, first, last):
        if tag == _RAW:
            return _header(data[first:start] + data[end:last]), payload
    return _header(data[first:last]), 0


def read_response(data: bytes) -> Response:
    """Of a RunResponse, whose elements stay where they are."""
    outputs, others = [], []
    for tag, start, payload, end in _sized_fields(data, 0, len(data)):
        if tag == _OUTPUTS:
            outputs.append(_read_tensor(data, payload, end))
        else:
            others.append(data[start:end])
    return outputs, data, 0, b"".join(others)


@remembered
def packed_outputs(types: bytes) -> list[tuple[Header, int]]:
    """The outputs of a prepared request, whose elements start at multiples of 8 bytes."""
    outputs, offset = [], 0
    for header, _ in read_response(types)[0]:
        outputs.append((header, offset))
        offset += header.nbytes + 7 & -8 if header.inline else 0
    return outputs
