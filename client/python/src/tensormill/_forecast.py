"""Learns a request's outputs before it runs, so that large results can go to shared memory.

No plan can tell the sizes of a network's results: its file may leave them open or state them
wrongly, and they may differ from call to call. So a request with a network gets its results in the
reply, and a pipeline with one is planned only for its outputs' names.

A reload may change a pipeline at any time. So a call that goes by a forecast carries the pipeline's
signature, and the server refuses it if the file is another by then.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensormill import _schema, _wire
from tensormill._connection import Connection
from tensormill._deadline import Deadline
from tensormill._errors import InvalidArgumentError, ResourceExhaustedError
from tensormill._operands import Array, Destination, Fill, Numbers, Resident, SharedView
from tensormill._transfer import INLINE_BYTES, BoundRequest, Outline, PipelineState
from tensormill._wire import Header, Response

MAX_FORECASTS = 2048
_FILE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def _is_bytes(source: Array | SharedView) -> bool:
    """Whether Decode could take it."""
    return len(source.shape) == 1 and source.dtype == np.uint8


def _files(request: BoundRequest, *, all_bytes: bool = False) -> dict[int, Array | SharedView]:
    """By position, the inputs whose bytes may decide shapes. A pipeline does not show its steps."""
    outline, sources, _ = request
    if not (outline.decodes or outline.pipeline):
        return {}
    return {
        i: x
        for i, x in enumerate(sources)
        if isinstance(x, np.ndarray | SharedView)
        and _is_bytes(x)
        and (outline.decodes or all_bytes or _may_be_picture(x))
    }


def _may_be_picture(file: Array | SharedView) -> bool:
    return isinstance(file, SharedView) or file[:4].tobytes().startswith(_FILE_SIGNATURES)


def _question(request: BoundRequest, files: Mapping[int, Array | SharedView]) -> bytes:
    """A pipeline is asked for all the outputs that it declares."""
    outline, sources, outs = request
    inputs = list(map(_wire.planned_input, outline.inputs, sources))
    for i, file in files.items():
        inputs[i] = _wire.planned_file(outline.inputs[i], file)
    outputs = () if outline.pipeline else map(_wire.planned_output, outline.outputs, outs)
    return b"".join([outline.body, _wire.PLAN_ONLY, *inputs, *outputs])


def plan_key(request: BoundRequest) -> bytes:
    """Equal for requests that differ only in values, strides and files."""
    arrays = {i: x[:0] for i, x in _files(request).items() if isinstance(x, np.ndarray)}
    return _question(request, arrays)


async def plan(connection: Connection, deadline: Deadline, request: BoundRequest) -> Response:
    files = _files(request)
    try:
        reply = await connection.call("Run", _question(request, files), deadline)
    except InvalidArgumentError:
        # Of a file in another format, the server is to say so, and not that it lacks the bytes.
        if len(more := _files(request, all_bytes=True)) == len(files):
            raise
        reply = await connection.call("Run", _question(request, more), deadline)
    return _wire.read_response(reply)


def _is_volatile(request: BoundRequest) -> bool:
    outline, sources, _ = request
    open_ended = (isinstance(s, Resident) and not isinstance(s.initial, Fill) for s in sources)
    return outline.pipeline or outline.decodes or any(open_ended)


def _may_return_much(request: BoundRequest) -> bool:
    """Whether it is worth a round trip, once, to learn the outputs' sizes."""
    outline, sources, outs = request
    if outline.has_network or not any(out is None for out in outs):
        return False
    if _is_volatile(request):
        return True
    known: list[Any] = [s.initial if isinstance(s, Resident) else s for s in sources]
    return bool(sum(math.prod(x.shape) * x.dtype.itemsize for x in known) > INLINE_BYTES)


def is_misfit(error: BaseException, has_pooled_results: bool) -> bool:
    """Whether a result may not have fitted its segment, if only while others changed a tensor."""
    return has_pooled_results and isinstance(error, InvalidArgumentError)


class Forecast:
    """The outputs that the server planned for a request.

    volatile: whether they depend on the server's state, or on a file's bytes.
    steady: False while they must be planned for each call, until two plans in a row agree.
    sizes: each one's, in bytes. Empty if the request was not worth planning, or has a network.
    condition: for a pipeline, the piece of a request that ties it to the file that was planned.
    """

    __slots__ = ("_defaults", "_outline", "condition", "headers", "sizes", "steady", "volatile")

    def __init__(self, *, volatile: bool, steady: bool = False) -> None:
        self.volatile, self.steady = volatile, steady
        self.condition = b""
        self.headers: list[Header] = []
        self.sizes: list[int] = []
        self._outline: Outline | None = None
        self._defaults: list[Destination] = []

    async def update(
        self, connection: Connection, deadline: Deadline, request: BoundRequest
    ) -> None:
        outputs, _, _, details = await plan(connection, deadline, request)
        headers = [header for header, _ in outputs]
        planned = _schema.RunResponse.FromString(details)
        if planned.execution.networks:
            return self.keep_only_names(headers, planned.signatures)
        condition = _wire.condition(planned.signatures)
        steady = not self.headers or headers == self.headers or condition != self.condition
        self.steady, self._outline, self.condition = False, None, condition
        self.sizes, self.headers = [header.nbytes for header in headers], headers
        self.steady = steady

    def keep_only_names(self, headers: list[Header], signatures: Sequence[int]) -> None:
        """For a pipeline with a network, which is then not planned again until its file changes."""
        self.steady, self.condition = False, _wire.condition(signatures)
        self._outline, self.sizes, self.headers = None, [], headers
        self.volatile, self.steady = False, True

    def forget(self) -> None:
        """For a pipeline whose file has changed, or may have."""
        self.steady, self.volatile = False, True
        self._outline, self.sizes, self.headers = None, [], []

    def may_explain(self, error: BaseException) -> bool:
        """Whether a result may have outgrown its segment or the message."""
        return self.volatile and isinstance(error, InvalidArgumentError | ResourceExhaustedError)

    def check(self, results: Sequence[Any], outs: Sequence[Destination]) -> None:
        """Notices results that have other shapes."""
        for result, out, header in zip(results, outs, self.headers, strict=False):
            if out is None and result.shape != header.shape:
                self.steady = False

    def with_all_outputs(
        self, outline: Outline, given: Sequence[Destination]
    ) -> tuple[Outline, list[Destination]]:
        """For a pipeline: each output that it declares, and not only those given an `out`."""
        if self._outline is None:
            names, extras = tuple(h.name for h in self.headers), sum(h.extra for h in self.headers)
            self._defaults = [
                PipelineState(h.resident) if h.resident else None for h in self.headers
            ]
            self._outline = replace(outline, outputs=names, labels=names, extras=extras)
        names, outs = self._outline.outputs, self._defaults.copy()
        for name, out in zip(outline.outputs, given, strict=True):
            if name not in names:
                unknown = sorted(set(outline.outputs) - set(names))
                raise InvalidArgumentError(f"out names {unknown}, expected {list(names)}")
            outs[names.index(name)] = out
        return self._outline, outs


_UNPLANNED = Forecast(volatile=False, steady=True)


def forecast_for(connection: Connection, request: BoundRequest, key: object) -> Forecast:
    """Remembers it under `key`. Requests with one `plan_key` share one."""
    forecasts, forecast = connection.forecasts, _UNPLANNED
    if len(forecasts) >= MAX_FORECASTS:
        forecasts.clear()
    if request[0].pipeline or (connection.pool is not None and _may_return_much(request)):
        forecast = forecasts.setdefault(plan_key(request), Forecast(volatile=_is_volatile(request)))
    if not any(isinstance(source, Numbers) for source in request[1]):  # Those are in the key.
        forecasts[key] = forecast
    return forecast
