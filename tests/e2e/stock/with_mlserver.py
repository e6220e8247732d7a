"""MLServer's codecs, sent as its manual shows: with its gRPC stubs, and with requests."""

import grpc
import numpy as np
import pytest
import requests
from common import DTYPES, FRAME, GRPC, HTTP, LOGITS, TOP5, extremes
from mlserver.codecs import Base64Codec, NumpyCodec, NumpyRequestCodec, StringCodec
from mlserver.grpc import converters, dataplane_pb2, dataplane_pb2_grpc
from mlserver.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataModelResponse,
    Parameters,
    RequestOutput,
)


class RefusedError(Exception):
    pass


def over_grpc(method, message):
    with grpc.insecure_channel(GRPC) as channel:
        try:
            return getattr(dataplane_pb2_grpc.GRPCInferenceServiceStub(channel), method)(message)
        except grpc.RpcError as error:
            raise RefusedError(error.details()) from None


def send(how, model, request):
    if how == "http":
        reply = requests.post(f"http://{HTTP}/v2/models/{model}/infer", json=request.model_dump())
        if not reply.ok:
            raise RefusedError(reply.json()["error"])
        return InferenceResponse.model_validate_json(reply.text)
    converter = converters.ModelInferRequestConverter
    message = converter.from_types(request, model, use_raw=how == "grpc-raw")
    return converters.ModelInferResponseConverter.to_types(over_grpc("ModelInfer", message))


@pytest.fixture(params=["grpc", "grpc-raw", "http"])
def how(request):
    return request.param


def test_the_input_codec(how):
    request = InferenceRequest(inputs=[NumpyCodec.encode_input("logits", LOGITS)])
    classes, scores = map(NumpyCodec.decode_output, send(how, "top5", request).outputs)
    assert (classes.tolist(), scores.tolist()) == (TOP5, [[9, 5, 3, 2, 1]])


def test_the_request_codec_which_names_the_input_itself(how):
    request = NumpyRequestCodec.encode_request(LOGITS)
    request.outputs = [RequestOutput(name="classes", parameters=Parameters(content_type="np"))]
    request.parameters.headers = {"x-request-id": "7"}
    assert NumpyRequestCodec.decode_response(send(how, "top5", request)).tolist() == TOP5


def test_that_name_stands_for_no_input_among_several(how):
    inputs = [NumpyCodec.encode_input(name, FRAME) for name in ("input-1", "previous")]
    with pytest.raises(RefusedError, match='"input-1" is unknown'):
        send(how, "motion", InferenceRequest(inputs=inputs))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(how, dtype):
    x = extremes(dtype)
    # MLServer itself cannot put float16 in a list of gRPC's.
    how = "grpc-raw" if (how, dtype) == ("grpc", "f2") else how
    reply = send(how, "Transpose", NumpyRequestCodec.encode_request(x))
    np.testing.assert_array_equal(NumpyRequestCodec.decode_response(reply), x.T, strict=True)


def test_nan_which_the_codec_writes_as_null():
    x = np.float32([[np.nan, 1], [2, np.nan]])
    reply = send("http", "Neg", NumpyRequestCodec.encode_request(x))
    np.testing.assert_array_equal(NumpyRequestCodec.decode_response(reply), -x, strict=True)


def test_classes_are_strings(how):
    request = NumpyRequestCodec.encode_request(LOGITS)
    request.outputs = [RequestOutput(name="y", parameters=Parameters(classification=2))]
    assert StringCodec.decode_output(send(how, "Abs", request).outputs[0]) == ["9:4", "5:1"]


def test_an_encoding_is_refused_and_not_taken_for_the_file(how):
    file = Base64Codec.encode_input("file", [b"abc"], use_bytes=how != "http")
    cause = "BYTES in JSON" if how == "http" else 'content_type is "base64", expected np or pd'
    with pytest.raises(RefusedError, match=cause):
        send(how, "photo_input", InferenceRequest(inputs=[file]))


def test_metadata():
    message = over_grpc("ModelMetadata", dataplane_pb2.ModelMetadataRequest(name="top5"))
    text = requests.get(f"http://{HTTP}/v2/models/top5").text
    for metadata in (
        converters.ModelMetadataResponseConverter.to_types(message),
        MetadataModelResponse.model_validate_json(text),
    ):
        [logits] = metadata.inputs
        assert (logits.name, logits.datatype, logits.shape) == ("logits", "FP32", [-1, -1])
