"""KServe's own package."""

import asyncio

import grpc
import httpx
import numpy as np
import pytest
from common import DTYPES, FRAME, GRPC, HTTP, LOGITS, TOP5, check_white, extremes, white_png
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype

from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

URL = f"http://{HTTP}"


def over_grpc(method, *arguments):
    async def call():
        async with InferenceGRPCClient(GRPC) as client:
            return await getattr(client, method)(*arguments)

    return asyncio.run(call())


def over_http(method, *arguments, protocol="v2"):
    async def call():
        async with InferenceRESTClient(RESTConfig(protocol=protocol)) as client:
            return await getattr(client, method)(URL, *arguments)

    return asyncio.run(call())


@pytest.fixture(params=["grpc", "http"])
def infer(request):
    def call(model, *inputs, **options):
        message = InferRequest(model, list(inputs), request_id="7", **options)
        if request.param == "grpc":
            reply = over_grpc("infer", message)
        else:
            reply = over_http("infer", message, model)
        assert (reply.id, reply.model_name) == ("7", model)
        return {output.name: output.as_numpy() for output in reply.outputs}

    return call


def tensor(name, x, form="binary", **parameters):
    data = {"binary": None, "array": x, "list": x.ravel().tolist()}[form]
    made = InferInput(name, list(x.shape), from_np_dtype(x.dtype), data, parameters or None)
    if form == "binary":
        made.set_data_from_numpy(x)
    return made


@pytest.mark.parametrize("call", [over_grpc, over_http])
def test_health(call):
    assert call("is_server_live") is True
    assert call("is_server_ready") is True
    assert call("is_model_ready", "top5") is True
    assert call("is_model_ready", "top6") is False


@pytest.mark.parametrize("form", ["binary", "array", "list"])
def test_top5(infer, form):
    outputs = infer("top5", tensor("logits", LOGITS, form))
    assert outputs["classes"].tolist() == TOP5
    assert outputs["scores"].tolist() == [[9, 5, 3, 2, 1]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(infer, dtype):
    x = extremes(dtype)
    got = infer("Transpose", tensor("x", x), parameters={"binary_data_output": True})
    np.testing.assert_array_equal(got["output0"], x.T, strict=True)


@pytest.mark.parametrize("binary", [False, True])
def test_one_output(infer, binary):
    wanted = [RequestedOutput("classes", {"binary_data": binary})]
    outputs = infer("top5", tensor("logits", LOGITS), request_outputs=wanted)
    assert {name: x.tolist() for name, x in outputs.items()} == {"classes": TOP5}


def test_binary_inputs_beside_lists(infer):
    inputs = [tensor("frame", FRAME, "list"), tensor("previous", FRAME * 0)]
    outputs = infer("motion", *inputs, tensor("threshold", np.array(40, np.uint8), "list"))
    assert outputs["moving"].tolist() == [[False, False], [False, True]]


def test_a_file_as_bytes(infer):
    file = tensor("file", np.array([white_png()], object))
    check_white(infer("photo_input", file, parameters={"binary_data_output": True})["images"])


def test_a_misspelt_parameter_is_refused(infer):
    with pytest.raises((grpc.RpcError, httpx.HTTPStatusError), match=r"binary_data_sise.* unknown"):
        infer("top5", tensor("logits", LOGITS, binary_data_sise=24))


def test_the_rest_clients_default_protocol():
    protocol = RESTConfig().protocol
    assert over_http("is_model_ready", "top5", protocol=protocol) is True
    reply = over_http("infer", {"instances": LOGITS.tolist()}, "top5", protocol=protocol)
    assert reply == {"predictions": [{"classes": TOP5[0], "scores": [9, 5, 3, 2, 1]}]}
