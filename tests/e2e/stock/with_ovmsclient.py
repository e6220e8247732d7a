"""OpenVINO Model Server's client, which speaks TensorFlow Serving's API."""

import numpy as np
import ovmsclient
import pytest
from common import DTYPES, FRAME, GRPC, HTTP, LOGITS, TOP5, check_white, extremes, white_png
from ovmsclient import InvalidInputError, ModelNotFoundError


@pytest.fixture
def over_grpc():
    return ovmsclient.make_grpc_client(GRPC)


@pytest.fixture(params=["grpc", "http"])
def client(request, over_grpc):
    return over_grpc if request.param == "grpc" else ovmsclient.make_http_client(HTTP)


@pytest.mark.parametrize("version", [0, 1])
def test_status_metadata_and_prediction(client, version):
    status = client.get_model_status("top5", version)
    assert status == {1: {"state": "AVAILABLE", "error_code": 0, "error_message": ""}}
    assert client.get_model_metadata("top5", version) == {
        "model_version": 1,
        "inputs": {"logits": {"dtype": "DT_FLOAT", "shape": [-1, -1]}},
        "outputs": {
            "classes": {"dtype": "DT_INT64", "shape": [-1, 5]},
            "scores": {"dtype": "DT_FLOAT", "shape": [-1, 5]},
        },
    }
    outputs = client.predict({"logits": LOGITS}, "top5", version)
    assert outputs["classes"].tolist() == TOP5
    assert outputs["scores"].tolist() == [[9, 5, 3, 2, 1]]


def test_several_inputs_and_a_scalar_output(client):
    outputs = client.predict({"previous": FRAME * 0, "frame": FRAME}, "motion")
    assert outputs["moving"].tolist() == [[False, False], [True, True]]
    assert outputs["share"] == 0.5
    assert client.get_model_metadata("motion")["outputs"]["share"]["shape"] == []


def test_a_file_as_bytes(client):
    check_white(client.predict({"file": [white_png()]}, "photo_input"))


@pytest.mark.parametrize(("model", "version"), [("top6", 0), ("top5", 2)])
def test_an_unknown_model_or_version(client, model, version):
    for call in (client.get_model_status, client.get_model_metadata):
        with pytest.raises(ModelNotFoundError, match="is unknown"):
            call(model, version)
    with pytest.raises(ModelNotFoundError, match="is unknown"):
        client.predict({"logits": LOGITS}, model, version)


def test_bad_input(client):
    with pytest.raises(InvalidInputError, match='"logit" is unknown, expected one of "logits"'):
        client.predict({"logit": LOGITS}, "top5")
    with pytest.raises(InvalidInputError, match=r"float32\[6\]"):
        client.predict({"logits": LOGITS[0]}, "top5")


def test_an_ops_inputs_are_numbered(client):
    assert client.predict({"input1": [1.0, 2.0], "input0": 7.0}, "Sub").tolist() == [6, 5]
    with pytest.raises(InvalidInputError, match="expected the names input0, input1"):
        client.predict({"a": 1.0, "b": 2.0}, "Sub")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_as_bytes_and_as_a_list(over_grpc, dtype):
    x = extremes(dtype)
    for matrix in (x, x[:0]):
        got = over_grpc.predict({"x": matrix}, "Transpose")
        np.testing.assert_array_equal(got, matrix.T, strict=True)
    listed = ovmsclient.make_tensor_proto(x)
    listed.ClearField("tensor_content")
    fields = {"?": "bool", "i8": "int64", "u4": "uint32", "u8": "uint64"}
    fields |= {"f2": "half", "f4": "float", "f8": "double"}
    numbers = x.view(np.uint16) if dtype == "f2" else x
    getattr(listed, fields.get(dtype, "int") + "_val").extend(numbers.ravel().tolist())
    np.testing.assert_array_equal(over_grpc.predict({"x": listed}, "Transpose"), x.T, strict=True)


def test_tensors_that_cannot_be_read(over_grpc):
    with pytest.raises(ConnectionError, match="no complex"):
        over_grpc.predict({"x": np.complex64([1])}, "Abs")
    twice = ovmsclient.make_tensor_proto(LOGITS)
    twice.float_val.append(1)
    with pytest.raises(InvalidInputError, match="one source"):
        over_grpc.predict({"x": twice}, "Abs")
    with pytest.raises(InvalidInputError, match="expected one string"):
        over_grpc.predict({"file": [white_png()] * 2}, "photo_input")
