"""The KServe V2 service through stock tritonclient."""

import contextlib

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def connect(address):
    return triton.InferenceServerClient(address, channel_args=[("grpc.enable_http_proxy", 0)])


def tensor(x, name="x"):
    x = np.asarray(x)
    datatype = "BF16" if x.dtype == ml_dtypes.bfloat16 else np_to_triton_dtype(x.dtype)
    made = triton.InferInput(name, list(x.shape), datatype)
    made.set_data_from_numpy(x)
    return made


def infer(client, model, *inputs, **parameters):
    """Gives the outputs in the reply's order, and the device that the request ran on."""
    given = [tensor(x, f"input{i}") for i, x in enumerate(inputs)]
    result = client.infer(model, given, parameters=parameters, client_timeout=120)
    reply = result.get_response()
    outputs = [result.as_numpy(output.name) for output in reply.outputs]
    return outputs, reply.parameters["device"].string_param


@contextlib.contextmanager
def refused(code, *words):
    """Expects a call to end with this status, and a message that has all of `words`."""
    with pytest.raises(InferenceServerException) as caught:
        yield
    message = caught.value.message()
    assert caught.value.status() == f"StatusCode.{code}", message
    assert [word for word in words if word not in message] == [], message
