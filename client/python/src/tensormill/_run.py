"""Runs one request on one connection, and mends it if the server refuses how its tensors travel."""

from tensormill._connection import Connection
from tensormill._deadline import Deadline
from tensormill._direct import CannotAttachError
from tensormill._errors import (
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    ResourceExhaustedError,
    TensormillError,
    UnavailableError,
)
from tensormill._forecast import forecast_for
from tensormill._transfer import BoundRequest, Outcome, Transfer


def _may_go_on(error: BaseException) -> bool:
    """Whether the server may still be using the memory of a request that failed with this."""
    unanswered = DeadlineExceededError | UnavailableError | InternalError
    return isinstance(error, unanswered) or not isinstance(error, TensormillError)


async def run(
    connection: Connection, deadline: Deadline, request: BoundRequest, options: bytes
) -> Outcome:
    """A request that the server has refused has changed nothing, so it can be sent again."""
    pool, replanned, use_sizes = connection.pool, False, True
    while True:
        outline, sources, outs = request
        if outline.pipeline:
            connection.refresh()
        transfer = Transfer(outline, sources, pool)
        key = (outline, *transfer.parts, *map(type, outs))
        forecast = connection.forecasts.get(key) or forecast_for(connection, request, key)
        if not (forecast.steady or (replanned and forecast.headers)):
            await forecast.update(connection, deadline)
        if outline.pipeline:
            outline, outs = forecast.with_all_outputs(outline, outs)
        sizes = forecast.sizes if use_sizes else ()

        connection.sent = False
        try:
            for i, out in enumerate(outs):
                transfer.add_output(outline.outputs[i], out, sizes[i] if sizes else 0)
            transfer.parts.append(options)
            connection.writing = transfer.writes
            outcome = transfer.finish(await connection.run(transfer, deadline), outline)
        except BaseException as error:
            transfer.end_writes(abandoned=connection.sent and _may_go_on(error))
            if isinstance(error, CannotAttachError):
                pool = None
                continue
            # A result may have outgrown its segment or the message.
            outgrown = isinstance(error, InvalidArgumentError | ResourceExhaustedError)
            if not (outgrown and connection.sent and pool and sizes and forecast.volatile):
                raise
            if connection.broken:
                raise
            connection.writing, stale = False, forecast.headers
            if not replanned:
                await forecast.update(connection, deadline)
            use_sizes, replanned = forecast.headers != stale, True
            # Other callers can outrun any plan, so the last attempt does without one.
            misfit = transfer.has_pooled_results and isinstance(error, InvalidArgumentError)
            if not (use_sizes or misfit):
                raise
        else:
            if forecast.volatile and pool is not None:
                forecast.check(outcome[0], outs)
            return outcome
