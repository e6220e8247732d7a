"""Chooses the way that each tensor of one request travels, and collects the results."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill import _segments, _wire
from tensormill._errors import (
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    TensormillError,
    UnavailableError,
)
from tensormill._operands import Array, Destination, Numbers, Resident, SharedView, Source
from tensormill._pool import Pool
from tensormill._results import Record, Reply, ResidentInfo, Route
from tensormill._segments import Segment
from tensormill._wire import Header, View

# Up to here the message is quicker than a copy through shared memory.
INLINE_BYTES = 8 << 10

_LITTLE_ENDIAN = "<|=" if np.little_endian else "<|"


class BoundRequest(NamedTuple):
    """A request with its tensors bound. Names may be empty."""

    body: bytes  # The steps or the pipeline's name, and the state key.
    inputs: Sequence[tuple[str, Source]]
    outputs: Sequence[tuple[str, Destination]]
    labels: Sequence[str] = ()  # What the caller calls the outputs.
    pipeline: bool = False
    state_key: str = ""
    extras: int = 0  # How many of the last outputs a reply does not unpack.


class PipelineState(Resident):
    """A resident tensor that a pipeline writes by itself, with the settings in its file."""


def with_all_outputs(request: BoundRequest, declared: Sequence[Header]) -> BoundRequest:
    """A call of a pipeline with each output that it declares, and not only those given an `out`."""
    given = dict(request.outputs)
    names = [header.name for header in declared]
    if unknown := given.keys() - set(names):
        raise InvalidArgumentError(f"out names {sorted(unknown)}, expected {names}")
    outputs = [
        (h.name, given.get(h.name, PipelineState(h.resident) if h.resident else None))
        for h in declared
    ]
    return request._replace(outputs=outputs, labels=names, extras=sum(h.extra for h in declared))


def _wire_dtype(array: Array) -> np.dtype[Any]:
    dtype = array.dtype
    return dtype if dtype.byteorder in _LITTLE_ENDIAN else dtype.newbyteorder("<")


def _in_memory_order(segment: Segment, array: Array) -> Array:
    """Room for `array` with the same order of axes in memory, so that copying is quick."""
    if array.flags.c_contiguous:
        return segment.array(array.shape, _wire_dtype(array))
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    dense = segment.array(tuple(array.shape[axis] for axis in order), _wire_dtype(array))
    return dense.transpose(np.argsort(order))


def _view(segment: Segment, offset: int, array: Array) -> View:
    return segment.name, offset, None if array.flags.c_contiguous else array.strides


def _may_go_on(error: BaseException) -> bool:
    """Whether the server may still be using the memory of a request that failed with this."""
    unanswered = DeadlineExceededError | UnavailableError | InternalError
    return isinstance(error, unanswered) or not isinstance(error, TensormillError)


class Transfer:
    """One attempt at a request. With no pool, everything goes inline.

    The pool gets its segments back only after a success. Otherwise the server might yet use them.
    """

    def __init__(self, request: BoundRequest, planned: Sequence[Header], pool: Pool | None) -> None:
        self.parts: list[bytes | memoryview] = [request.body]
        self.segments: list[Segment] = []  # All that the request names.
        self.relies_on_plan = False
        self._pool = pool
        self._labels, self._state_key = request.labels, request.state_key
        self._extras = request.extras
        self._staged: list[Segment] = []
        self._written: list[tuple[Segment, int]] = []  # The caller's, and how many bytes of each.
        self._arrays = [given for _, given in request.inputs if isinstance(given, np.ndarray)]
        self._residents: dict[str, ResidentInfo] = {}
        self._input_routes = [self._add_input(*given) for given in request.inputs]
        self._outputs = [
            (out, *self._add_output(name, out, planned[i] if planned else None))
            for i, (name, out) in enumerate(request.outputs)
        ]

    def _locate(self, array: Array, *, writes: bool = False) -> View | None:
        """Where the server can use `array` as it lies."""
        if self._pool is None or (place := _segments.locate(array)) is None:
            return None
        if not (array.size and array.flags.aligned and array.dtype.byteorder in _LITTLE_ENDIAN):
            return None
        if writes:
            if place[0].forked:  # It could not be moved away from an abandoned request.
                return None
            self._written.append((place[0], array.nbytes))
            self._arrays.append(array)
        self.segments.append(place[0])
        return _view(*place, array)

    def _take(self, size: int) -> Segment | None:
        if self._pool is None or size <= INLINE_BYTES or not (segment := self._pool.take(size)):
            return None
        self.segments.append(segment)
        return segment

    def _add_input(self, name: str, source: Source) -> Route:
        if isinstance(source, SharedView):
            place = (source.name, source.offset, source.strides)
            self.parts.append(_wire.shared_input(name, source.shape, source.dtype, place))
            return "shared"
        if isinstance(source, Numbers):
            self.parts.append(_wire.untyped_input(name, source.array))
            return "inline"
        if not isinstance(source, np.ndarray):
            self.parts.append(_wire.described_input(name, source))
            return "resident" if isinstance(source, Resident) else "inline"
        shape, dtype, size = source.shape, _wire_dtype(source), source.nbytes
        if view := self._locate(source):
            self.parts.append(_wire.shared_input(name, shape, dtype, view))
            return "shared"
        # First, because it refuses types that must not be copied as bytes.
        head = _wire.inline_input(name, shape, dtype, size)
        if segment := self._take(size):
            self._staged.append(segment)
            copy = _in_memory_order(segment, source)
            np.copyto(copy, source)
            self.parts.append(_wire.shared_input(name, shape, dtype, _view(segment, 0, copy)))
            return "staged"
        dense = np.ascontiguousarray(source, dtype)
        self.parts += (head, dense.reshape(-1).view(np.uint8).data)
        return "inline"

    def _add_output(
        self, name: str, out: Destination, planned: Header | None
    ) -> tuple[Route, Segment | None]:
        if out is None:
            size = math.prod(planned.shape) * planned.dtype.itemsize if planned else 0
            segment = self._take(size)
            if not segment:
                self.parts.append(_wire.inline_output(name))
                return "inline", None
            self.relies_on_plan = True
            self.parts.append(_wire.shared_output(name, segment.name))
            return "shared", segment
        if isinstance(out, Resident):
            if not isinstance(out, PipelineState):
                self.parts.append(_wire.resident_output(name, out))
            return "resident", None
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            given = "read-only" if isinstance(out, np.ndarray) else f"a {type(out).__name__}"
            raise InvalidArgumentError(f"out is {given}, expected a writeable array or a Resident")
        return self._add_array_output(name, out)

    def _add_array_output(self, name: str, out: Array) -> tuple[Route, Segment | None]:
        # An output that overlaps an input, however that travels, is copied in after a success. So
        # the inputs are intact whenever a request has to be sent again.
        overlaps = [True for other in self._arrays if np.may_share_memory(out, other)]
        view = None if overlaps else self._locate(out, writes=True)
        segment = None if view else self._take(out.nbytes)
        route: Route = "shared" if view else "staged" if segment else "inline"
        if segment:
            self._staged.append(segment)
            view = (segment.name, 0, None)
        self.parts.append(_wire.typed_output(name, out.shape, _wire_dtype(out), view))
        return route, segment

    def run(self, round_trip: Callable[[list[bytes | memoryview]], bytes]) -> Reply:
        """Sends the request with `round_trip`. Raises the reply's error, if it has one."""
        abandoned = False
        try:
            for segment, _ in self._written:
                segment.begin_write(self)
            tensors, others = _wire.split_reply(round_trip(self.parts))
        except BaseException as error:
            if abandoned := _may_go_on(error):
                for segment in self.segments:
                    segment.reusable = False
            raise
        finally:
            for segment, size in self._written:
                segment.end_write(self, size, abandoned)
        record = Record(others, self._input_routes, [output[1] for output in self._outputs])
        remaining = iter(tensors)
        results = [self._result(remaining, record, *output) for output in self._outputs]
        if self._pool is not None:
            for segment in self._staged:
                self._pool.give(segment)
        return Reply(self._labels, results, record, self._extras)

    def _result(
        self,
        remaining: Iterator[memoryview],
        record: Record,
        out: Destination,
        route: Route,
        segment: Segment | None,
    ) -> Any:
        tensor = None if isinstance(out, PipelineState) else next(remaining, None)
        if isinstance(out, Resident):
            written = self._residents = self._residents or record.residents()
            keyed = written.get(f"{out.name}@{self._state_key}") if self._state_key else None
            return keyed or written[out.name]
        if tensor is None:
            raise InternalError("the reply lacks an output")
        if out is None:
            header, raw = _wire.read_tensor(tensor)
            if segment and self._pool:
                return self._pool.lend(segment, header.shape, header.dtype)
            return _wire.elements(header, raw).copy()
        if segment:
            np.copyto(out, segment.array(out.shape, _wire_dtype(out)))
        elif route == "inline":
            np.copyto(out, _wire.elements(*_wire.read_tensor(tensor)))
        return out
