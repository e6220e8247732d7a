"""Reads the reply of a pipeline that ran although the server had refused to plan it.

A plan guesses the sizes that a network leaves open, and a later step may not fit the guess. Such a
call lists no outputs, so that its reply has them all, and later calls go by that reply. So does one
over gRPC with no `out` whose forecast has proved stale, since its next plan might come from another
replica.
"""

from dataclasses import replace

import numpy as np

from tensormill import _schema, _wire
from tensormill._dlpack import as_given
from tensormill._errors import InvalidArgumentError
from tensormill._forecast import Forecast
from tensormill._transfer import BoundRequest, Outcome, Transfer
from tensormill._wire import Response


def may_run_unplanned(request: BoundRequest) -> bool:
    """If it is wrong after all, the server refuses the run as it did the plan."""
    outline, _, outs = request
    return outline.pipeline and all(
        out is None or (isinstance(out, np.ndarray) and out.flags.writeable) for out in outs
    )


def _with_raw_elements(response: Response) -> Response:
    """Outputs that were not listed come as lists of values if the inputs did."""
    _, data, start, _ = response
    if start:  # It is a prepared request's, which never has those.
        return response
    reply = _schema.RunResponse.FromString(data)
    for tensor in reply.outputs:
        if tensor.HasField("values"):
            values = [value for _, listed in tensor.values.ListFields() for value in listed]
            tensor.raw = np.array(values, _schema.numpy_dtype(tensor.dtype)).tobytes()
    return _wire.read_response(reply.SerializeToString())


def finish_unplanned(
    transfer: Transfer, response: Response, forecast: Forecast, request: BoundRequest
) -> Outcome:
    """As `transfer.finish`."""
    tensors, data, start, details = _with_raw_elements(response)
    signatures = _schema.RunResponse.FromString(details).signatures
    forecast.keep_only_names([header for header, _ in tensors], signatures)
    outline, defaults = forecast.with_all_outputs(replace(request[0], outputs=()), ())
    for name, default in zip(outline.outputs, defaults, strict=True):
        transfer.add_output(name, default, 0)
    returned = [tensor for tensor in tensors if not tensor[0].resident]
    outcome = transfer.finish((returned, data, start, details), outline)

    results = outcome[0]
    try:
        outs = forecast.with_all_outputs(request[0], request[2])[1]
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"the pipeline has run, but {error}") from None
    for i, out in enumerate(outs):
        if isinstance(out, np.ndarray):
            got, wanted = (f"{x.dtype.name}{list(x.shape)}" for x in (results[i], out))
            if not isinstance(results[i], np.ndarray):
                got = "a resident tensor"
            if got != wanted:
                raise InvalidArgumentError(
                    f"the pipeline has run, but {outline.labels[i]!r} is {got}, expected {wanted}"
                )
            out[...] = results[i]
            results[i] = as_given(out)
    return outcome
