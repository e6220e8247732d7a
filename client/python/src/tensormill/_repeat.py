"""A short cut for a blocking call that a direct connection has made before.

Caches are cold when a call starts and again when its reply comes, so what it costs is the amount
of code that it touches. This path chooses nothing: it fills in the frame that `_run` has left a
recipe for, and leaves all else to that. It serves arrays that are shared or small.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill import _wire
from tensormill._deadline import Deadline, complete
from tensormill._direct import PLACE, DirectConnection, unpack_reply
from tensormill._errors import StaleError, may_go_on
from tensormill._forecast import Forecast, is_misfit
from tensormill._operands import Destination, Resident
from tensormill._results import Route
from tensormill._segments import Segment, locate
from tensormill._transfer import INLINE_BYTES, BoundRequest, Outcome, Outline, collect
from tensormill._wire import Header

_MAX_RECIPES = 1024
_NDARRAY = np.ndarray

Places = dict[int, tuple[Segment, int]]  # By the array's id.


class Recipe(NamedTuple):
    header: bytes  # The frame's.
    outline: Outline  # With all of a pipeline's outputs.
    forecast: Forecast
    headers: Sequence[Header]  # The forecast's, at the time.
    input_routes: Sequence[Route]
    output_routes: Sequence[Route]
    pooled_bytes: Sequence[int]  # For each output: 0 unless it goes to a segment of the pool.
    writes: bool


def _take_apart(
    request: BoundRequest, options: bytes
) -> tuple[tuple[Any, ...], list[tuple[Segment, int]], list[bytes], Places | None] | None:
    """The recipe's key, the inputs' places and elements, and the places of arrays in `out`."""
    outline, sources, outs = request
    key: tuple[Any, ...] = (outline, options)
    places, elements = [], []
    targets: Places | None = None
    x: Any
    for x in sources:
        if type(x) is not _NDARRAY:
            key += (_wire.described_input("", x),)
        elif x.base is not None and (place := locate(x)):
            key += (x.strides, place[1] % x.itemsize, x.dtype, x.shape)
            places.append(place)
        elif x.nbytes <= INLINE_BYTES:
            key += (x.dtype, x.shape)
            elements.append(x.tobytes())
        else:
            return None
    for x in outs:
        if x is None:
            key += (None,)
        elif type(x) is Resident:
            key += (_wire.resident_output("", x),)
        elif type(x) is not _NDARRAY or not x.flags.writeable:
            return None
        elif place := locate(x):
            targets = targets or {}
            for segment, _ in (*places, *targets.values()):
                if segment is place[0]:  # They may overlap.
                    return None
            key += (x.strides, place[1] % x.itemsize, x.dtype, x.shape)
            targets[id(x)] = place
        else:
            key += (x.dtype, x.shape)
    return key, places, elements, targets


def remember(
    connection: DirectConnection,
    request: BoundRequest,
    options: bytes,
    outcome: Outcome,
    forecast: Forecast,
    outs: Sequence[Destination],
) -> None:
    """Notes how a request has just run with these `outs`, if `repeat` would send the same."""
    _, (_, input_routes, output_routes), outline = outcome
    if not (connection.header and forecast.steady and (parts := _take_apart(request, options))):
        return
    for x, route in zip((*request[1], *outs), (*input_routes, *output_routes), strict=True):
        if isinstance(x, np.ndarray):
            usual = "shared" if locate(x) else "inline" if x.nbytes <= INLINE_BYTES else None
            if route != usual or not x.dtype.isnative:
                return
    pooled = [0] * len(outs)
    for i, size in enumerate(forecast.sizes):
        if outs[i] is None and size > INLINE_BYTES:
            if output_routes[i] != "shared":
                return
            pooled[i] = size
    if len(connection.recipes) >= _MAX_RECIPES:
        connection.recipes.clear()
    connection.recipes[parts[0]] = Recipe(
        connection.header,
        outline,
        forecast,
        forecast.headers,
        input_routes,
        output_routes,
        pooled,
        connection.writing,
    )


def repeat(
    connection: DirectConnection, deadline: Deadline, request: BoundRequest, options: bytes
) -> Outcome | None:
    """None if the request has not run, and must take the long way."""
    if (parts := _take_apart(request, options)) is None:
        return None
    key, places, elements, targets = parts
    if (recipe := connection.recipes.get(key)) is None:
        return None
    header, outline, forecast, headers, input_routes, output_routes, pooled_bytes, writes = recipe
    if not forecast.steady or forecast.headers is not headers:
        return None
    outs, pool = request[2], connection.pool
    if outline.pipeline:
        outs = forecast.with_all_outputs(request[0], outs)[1]

    outputs: list[Any] = []
    written: list[tuple[Segment, int]] = []
    connection.sent, connection.writing, abandoned = False, writes, False
    try:
        for out in outs:
            i, segment = len(outputs), None
            if pooled_bytes[i]:
                if pool is None or (segment := pool.take(pooled_bytes[i])) is None:
                    return None
                places.append((segment, 0))
            elif targets and (place := targets.get(id(out))):
                written.append((place[0], out.nbytes))  # type: ignore[union-attr]
                if place[0].begin_write(connection) is None:
                    return None
                places.append(place)
            outputs.append((out, output_routes[i], segment))
        frame = header
        for segment, offset in places:
            memfd = segment.memfd
            if memfd is None or not (number := connection.attached.get(memfd.serial)):
                return None
            frame += PLACE.pack(number, offset)
        response = unpack_reply(connection.round_trip_now(frame + b"".join(elements), deadline))
    except BaseException as error:
        if abandoned := connection.sent and may_go_on(error):
            for segment, _ in places:
                segment.reusable = False
        if isinstance(error, StaleError) and outline.pipeline:
            forecast.forget()
            return None
        if forecast.may_explain(error) and not connection.broken:
            connection.writing = False
            complete(forecast.update(connection, deadline, request))
            if forecast.headers != headers or is_misfit(error, any(pooled_bytes)):
                return None
        raise
    finally:
        for segment, size in written:
            segment.end_write(connection, size, abandoned)
        if not connection.sent and pool is not None:
            for _, _, segment in outputs:
                if segment is not None:
                    pool.give(segment)
    results = collect(outputs, response, outline.state_key, pool)
    if forecast.volatile:
        forecast.check(results, outs)
    return results, (response[3], input_routes, output_routes), outline
