"""Chooses the way that each tensor of one request travels, and collects the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from tensormill import _results, _wire
from tensormill._dlpack import as_given
from tensormill._errors import InternalError, InvalidArgumentError
from tensormill._memfd import Memfd
from tensormill._operands import Array, Destination, Resident, SharedView, Source
from tensormill._pool import Pool
from tensormill._results import Record, ResidentInfo, Route
from tensormill._segments import Segment, locate
from tensormill._wire import Buffer, Response

# Up to here the message is quicker than a copy through shared memory.
INLINE_BYTES = 8 << 10

_LITTLE_ENDIAN = "<|=" if np.little_endian else "<|"


@dataclass(frozen=True, eq=False, slots=True)
class Outline:
    """A request less its tensors. A repeated call has the same object, so it is a cheap key."""

    body: bytes  # The steps or the pipeline's name, and the state key.
    inputs: tuple[str, ...]  # Names may be empty.
    outputs: tuple[str, ...]
    labels: tuple[str, ...] = ()  # What the caller calls the outputs.
    pipeline: bool = False
    state_key: str = ""
    extras: int = 0  # How many of the last outputs a reply does not unpack.
    decodes: bool = False  # Whether a step is a Decode.
    has_network: bool = False  # Whether a step is a Model. A pipeline does not show its steps.


outline = _wire.remembered(Outline)

# Plain tuples, because making objects is much of the cost of a small call.
BoundRequest: TypeAlias = tuple[Outline, Sequence[Source], Sequence[Destination]]
Outcome: TypeAlias = tuple[list[Any], Record, Outline]


class PipelineState(Resident):
    """A resident tensor that a pipeline writes by itself, with the settings in its file."""


def _wire_dtype(array: Array) -> np.dtype[Any]:
    dtype = array.dtype
    return dtype if dtype.byteorder in _LITTLE_ENDIAN else dtype.newbyteorder("<")


def _is_usable_in_place(array: Array) -> bool:
    return array.flags.aligned and array.size > 0 and array.dtype.byteorder in _LITTLE_ENDIAN


def _strides(array: Array) -> tuple[int, ...] | None:
    return None if array.flags.c_contiguous else array.strides


def _in_memory_order(segment: Segment, array: Array, dtype: np.dtype[Any]) -> Array:
    """Room for `array` with the same order of axes in memory, so that copying is quick."""
    if array.flags.c_contiguous:
        return np.ndarray(array.shape, dtype, segment.buffer)
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    dense: Array = np.ndarray([array.shape[axis] for axis in order], dtype, segment.buffer)
    return dense.transpose(np.argsort(order))


class Transfer:
    """One attempt at a request. With no pool, everything goes inline.

    The pool gets its segments back only after a success. Otherwise the server might yet use them.

    parts: the request's pieces. `places` and `elements` fill their blanks, in order.
    writes: whether it may change a resident tensor.
    """

    __slots__ = (
        "_located",
        "_outputs",
        "_pool",
        "_routes",
        "_staged",
        "_written",
        "elements",
        "parts",
        "places",
        "writes",
    )

    def __init__(self, outline: Outline, sources: Sequence[Source], pool: Pool | None) -> None:
        self.parts = [outline.body]
        self.places: list[tuple[Memfd, int]] = []
        self.elements: list[Buffer] = []
        self.writes = outline.pipeline
        self._pool = pool
        self._located: tuple[tuple[Segment, Array], ...] = ()  # The caller's, however they travel.
        self._written: tuple[tuple[Segment, int], ...] = ()  # With how many bytes of each.
        self._staged: tuple[Segment, ...] = ()
        self._routes: list[Route] = list(map(self._add_input, outline.inputs, sources))
        self._outputs: list[tuple[Destination, Route, Segment | None]] = []

    def _take(self, size: int) -> Segment | None:
        """A segment of the pool as the next place."""
        if self._pool is None or size <= INLINE_BYTES:
            return None
        if (segment := self._pool.take(size)) is None or segment.memfd is None:
            return None
        self.places.append((segment.memfd, 0))
        return segment

    def _add_input(self, name: str, source: Source) -> Route:
        if not isinstance(source, np.ndarray):
            self.parts.append(_wire.described_input(name, source))
            if isinstance(source, Resident):
                return "resident"
            return "shared" if isinstance(source, SharedView) else "inline"
        shape, dtype = source.shape, source.dtype
        if source.base is not None and self._pool is not None and (place := locate(source)):
            segment, offset = place
            self._located += ((segment, source),)
            if (memfd := segment.memfd) is not None and _is_usable_in_place(source):
                self.parts.append(_wire.shared_input(name, shape, dtype, _strides(source)))
                self.places.append((memfd, offset))
                return "shared"
        if source.nbytes <= INLINE_BYTES and dtype.byteorder in _LITTLE_ENDIAN:
            self.parts.append(_wire.inline_input(name, shape, dtype))
            self.elements.append(source.tobytes())
            return "inline"
        return self._copy(name, source)

    def _copy(self, name: str, source: Array) -> Route:
        shape, dtype = source.shape, _wire_dtype(source)
        # First, because it refuses types that must not be copied as bytes.
        inline = _wire.inline_input(name, shape, dtype)
        if segment := self._take(source.nbytes):
            self._staged += (segment,)
            copy = _in_memory_order(segment, source, dtype)
            copy[...] = source
            self.parts.append(_wire.shared_input(name, shape, dtype, _strides(copy)))
            return "staged"
        self.parts.append(inline)
        self.elements.append(np.ascontiguousarray(source, dtype).reshape(-1).view(np.uint8).data)
        return "inline"

    def add_output(self, name: str, out: Destination, expected_bytes: int) -> None:
        """After the first, `end_writes` must be called."""
        route: Route
        segment = None
        if out is None:
            segment = self._take(expected_bytes) if expected_bytes else None
            route = "shared" if segment else "inline"
            self.parts.append((_wire.pooled_output if segment else _wire.inline_output)(name))
        elif isinstance(out, np.ndarray) and out.flags.writeable:
            if self._write_in_place(name, out):
                route = "shared"
            else:
                # First, because it refuses types that must not be copied as bytes.
                piece = _wire.typed_output(name, out.shape, dtype := _wire_dtype(out))
                if segment := self._take(out.nbytes):
                    self._staged += (segment,)
                    piece = _wire.shared_output(name, out.shape, dtype, None)
                route = "staged" if segment else "inline"
                self.parts.append(piece)
        elif isinstance(out, Resident):
            route, self.writes = "resident", True
            if type(out) is not PipelineState:
                self.parts.append(_wire.resident_output(name, out))
        else:
            given = "read-only" if isinstance(out, np.ndarray) else f"a {type(out).__name__}"
            raise InvalidArgumentError(f"out is {given}, expected a writeable array or a Resident")
        self._outputs.append((out, route, segment))

    def _write_in_place(self, name: str, out: Array) -> bool:
        if self._pool is None or (place := locate(out)) is None or not _is_usable_in_place(out):
            return False
        segment, offset = place
        # An output that overlaps an input, however that travels, is copied in after a success. So
        # the inputs are intact whenever a request has to be sent again.
        for holder, other in self._located:
            if holder is segment and np.may_share_memory(out, other):
                return False
        self._written += ((segment, out.nbytes),)
        if (memfd := segment.begin_write(self)) is None:
            self._written = self._written[:-1]
            return False
        self._located += ((segment, out),)
        self.parts.append(_wire.shared_output(name, out.shape, out.dtype, _strides(out)))
        self.places.append((memfd, offset))
        return True

    @property
    def has_pooled_results(self) -> bool:
        return any(out is None and segment for out, _, segment in self._outputs)

    def end_writes(self, *, abandoned: bool) -> None:
        """If the request was `abandoned`, the server may still be using its memory."""
        if abandoned:
            for segment, _ in self._located:
                segment.reusable = False
        for segment, size in self._written:
            segment.end_write(self, size, abandoned)
        self._written = ()

    def finish(self, response: Response, outline: Outline) -> Outcome:
        """After a success."""
        if self._written:
            self.end_writes(abandoned=False)
        results = collect(self._outputs, response, outline.state_key, self._pool)
        if self._pool is not None:
            for segment in self._staged:
                self._pool.give(segment)
        return (
            results,
            (response[3], self._routes, [route for _, route, _ in self._outputs]),
            outline,
        )


def collect(
    outputs: Sequence[tuple[Destination, Route, Segment | None]],
    response: Response,
    state_key: str,
    pool: Pool | None,
) -> list[Any]:
    """What the caller gets for each `out`, given its route and its segment of the pool."""
    tensors, data, start, details = response
    results: list[Any] = []
    residents: dict[str, ResidentInfo] | None = None
    count = 0
    for out, route, segment in outputs:
        if route == "resident":
            count += type(out) is not PipelineState
            name, residents = cast(Resident, out).name, residents or _results.residents(details)
            results.append((state_key and residents.get(f"{name}@{state_key}")) or residents[name])
            continue
        if count >= len(tensors):
            raise InternalError("the reply lacks an output")
        header, offset = tensors[count]
        count += 1
        result: Any = out
        if route == "inline":
            # An output with no elements may start past the reply's end.
            offset = 0 if 0 in header.shape else start + offset
            elements: Array = np.ndarray(header.shape, header.dtype, data, offset)
            if out is None:
                result = elements.copy()
            else:
                result[...] = elements
        elif segment is not None and pool is not None:
            if out is None:
                result = pool.lend(segment, header.shape, header.dtype)
            else:
                result[...] = np.ndarray(result.shape, _wire_dtype(result), segment.buffer)
        results.append(result if out is None else as_given(result))
    return results
