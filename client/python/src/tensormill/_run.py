"""Runs one request on one connection, and mends it if the server refuses how its tensors travel."""

from tensormill._connection import Connection
from tensormill._deadline import Deadline, LoopDeadline
from tensormill._direct import CannotAttachError, DirectConnection
from tensormill._errors import MAX_STALE_ATTEMPTS, InvalidArgumentError, StaleError, may_go_on
from tensormill._forecast import forecast_for, is_misfit
from tensormill._repeat import remember
from tensormill._transfer import BoundRequest, Outcome, Transfer
from tensormill._unplanned import finish_unplanned, may_run_unplanned
from tensormill._wire import planned_output


async def run(
    connection: Connection, deadline: Deadline, request: BoundRequest, options: bytes
) -> Outcome:
    """A request that the server has refused has changed nothing, so it can be sent again."""
    pool, replanned, use_sizes, refusals = connection.pool, False, True, 0
    while True:
        outline, sources, outs = request
        if outline.pipeline:
            connection.refresh()
        transfer = Transfer(outline, sources, pool)
        planned = map(planned_output, outline.outputs, outs)
        key = (outline, *transfer.parts, *planned, *map(type, outs))
        forecast = connection.forecasts.get(key) or forecast_for(connection, request, key)
        # Only a call that lists its outputs has `out` checked before it runs.
        unplanned = refusals > 0 and connection.pool is None and all(out is None for out in outs)
        if fresh := not (unplanned or forecast.steady or (replanned and forecast.headers)):
            try:
                await forecast.update(connection, deadline, request)
            except InvalidArgumentError:
                if not (unplanned := may_run_unplanned(request)):
                    raise
        if unplanned:
            outs = ()
        elif outline.pipeline:
            try:
                outline, outs = forecast.with_all_outputs(outline, outs)
            except InvalidArgumentError:
                if fresh:
                    raise
                forecast.forget()  # The file may have that output by now.
                continue
            transfer.parts.append(forecast.condition)
        sizes = forecast.sizes if use_sizes and not unplanned else ()

        connection.sent = False
        try:
            for i, out in enumerate(outs):
                transfer.add_output(outline.outputs[i], out, sizes[i] if sizes else 0)
            transfer.parts.append(options)
            connection.writing = transfer.writes
            response = await connection.run(transfer, deadline)
            if unplanned:
                return finish_unplanned(transfer, response, forecast, request)
            outcome = transfer.finish(response, outline)
        except BaseException as error:
            transfer.end_writes(abandoned=connection.sent and may_go_on(error))
            if isinstance(error, CannotAttachError):
                pool = None
                continue
            if isinstance(error, StaleError) and outline.pipeline:
                forecast.forget()
                if (refusals := refusals + 1) == MAX_STALE_ATTEMPTS:
                    raise
                connection.writing, replanned, use_sizes = False, False, True
                continue
            refused = connection.sent and not connection.broken
            if not (refused and pool and sizes and forecast.may_explain(error)):
                raise
            connection.writing, stale = False, (forecast.headers, forecast.condition)
            if not replanned:
                await forecast.update(connection, deadline, request)
            use_sizes, replanned = (forecast.headers, forecast.condition) != stale, True
            # Other callers can outrun any plan, so the last attempt does without one.
            if not (use_sizes or is_misfit(error, transfer.has_pooled_results)):
                raise
        else:
            if forecast.volatile and pool is not None:
                forecast.check(outcome[0], outs)
            if type(connection) is DirectConnection and type(deadline) is not LoopDeadline:
                remember(connection, request, options, outcome, forecast, outs)
            return outcome
