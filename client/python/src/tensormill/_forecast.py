"""Learns a request's outputs before it runs, so that large results can go to shared memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensormill import _wire
from tensormill._connection import Connection
from tensormill._deadline import Deadline
from tensormill._errors import InvalidArgumentError, ResourceExhaustedError
from tensormill._operands import Destination, Fill, Numbers, Resident
from tensormill._transfer import INLINE_BYTES, BoundRequest, Outline, PipelineState
from tensormill._wire import Header

MAX_FORECASTS = 2048


def plan_request(request: BoundRequest) -> bytes:
    """A pipeline is asked for all the outputs that it declares."""
    outline, sources, outs = request
    parts = [outline.body, _wire.PLAN_ONLY, *map(_wire.planned_input, outline.inputs, sources)]
    return b"".join(
        parts if outline.pipeline else [*parts, *map(_wire.planned_output, outline.outputs, outs)]
    )


async def plan(connection: Connection, deadline: Deadline, message: bytes) -> list[Header]:
    outputs = _wire.read_response(await connection.call("Run", message, deadline))[0]
    return [header for header, _ in outputs]


def _is_volatile(request: BoundRequest) -> bool:
    outline, sources, _ = request
    open_ended = (isinstance(s, Resident) and not isinstance(s.initial, Fill) for s in sources)
    return outline.pipeline or any(open_ended)


def _may_return_much(request: BoundRequest) -> bool:
    """Whether it is worth a round trip, once, to learn the outputs' sizes."""
    _, sources, outs = request
    if not any(out is None for out in outs):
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

    volatile: whether they depend on the server's state.
    steady: False while they must be planned for each call, until two plans in a row agree.
    sizes: each one's, in bytes. Empty if the request was not worth planning.
    """

    __slots__ = ("_defaults", "_message", "_outline", "headers", "sizes", "steady", "volatile")

    def __init__(self, message: bytes, *, volatile: bool) -> None:
        self._message, self.volatile, self.steady = message, volatile, not message
        self.headers: list[Header] = []
        self.sizes: list[int] = []
        self._outline: Outline | None = None
        self._defaults: list[Destination] = []

    async def update(self, connection: Connection, deadline: Deadline) -> None:
        headers = await plan(connection, deadline, self._message)
        steady = not self.headers or headers == self.headers
        self.steady, self._outline = False, None
        self.sizes, self.headers = [header.nbytes for header in headers], headers
        self.steady = steady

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


_UNPLANNED = Forecast(b"", volatile=False)


def forecast_for(connection: Connection, request: BoundRequest, key: object) -> Forecast:
    """Remembers it under `key`. Requests that differ only in values and strides share one."""
    forecasts, forecast = connection.forecasts, _UNPLANNED
    if len(forecasts) >= MAX_FORECASTS:
        forecasts.clear()
    if request[0].pipeline or (connection.pool is not None and _may_return_much(request)):
        message = plan_request(request)
        forecast = forecasts.setdefault(message, Forecast(message, volatile=_is_volatile(request)))
    if not any(isinstance(source, Numbers) for source in request[1]):  # Those are in the key.
        forecasts[key] = forecast
    return forecast
