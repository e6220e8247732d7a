"""TensorFlow Serving's predictions in JSON, in the forms that the tests in stock/ do not send."""

import http.client
import json
import math

import pytest

from harness import ROOT, Server


@pytest.fixture(scope="module")
def models():
    with Server("--models", ROOT / "pipelines") as running:
        yield running


def post(server, path, body):
    connection = http.client.HTTPConnection(server.http_address, timeout=60)
    try:
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", "/v1/models/" + path, text.encode())
        reply = connection.getresponse()
        return reply.status, json.load(reply)
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("Neg", {"inputs": 2}, {"outputs": -2.0}),
        ("Neg", {"inputs": [[], []]}, {"outputs": [[], []]}),
        ("Neg", {"inputs": [math.inf, math.nan, 0.1]}, {"outputs": [-math.inf, math.nan, -0.1]}),
        ("Neg", '\ufeff{\r\n "inputs" : { "x" : [ 1 , 2 ] }\r\n}\r\n', {"outputs": [-1.0, -2.0]}),
        ("Neg", {"instances": [[1, 2], [3, 4]]}, {"predictions": [[-1.0, -2.0], [-3.0, -4.0]]}),
        (
            "Less",
            {"instances": [{"input0": 1, "input1": 2}, {"input1": 3, "input0": 4}]},
            {"predictions": [True, False]},
        ),
        (
            "top5",
            {"signature_name": "serving_default", "instances": [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]]},
            {
                "predictions": [
                    {"classes": [4, 3, 2, 1, 0], "scores": [4.0, 3.0, 2.0, 1.0, 0.0]},
                    {"classes": [0, 1, 2, 3, 4], "scores": [4.0, 3.0, 2.0, 1.0, 0.0]},
                ]
            },
        ),
    ],
)
def test_each_form(models, model, body, expected):
    # As text, which tells 2.0 from 2 and matches NaN.
    assert repr(post(models, f"{model}:predict", body)) == repr((200, expected))


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("Neg", "", "JSON is malformed"),
        ("Neg", '{"inputs":\n[1,]}', "at line 2"),
        ("Neg", '{"inputs": 1} {}', "must not be followed"),
        pytest.param("Neg", "[" * 10**5, "nested over 32 deep", id="deep"),
        ("Neg", [1], "expected an object"),
        ("Neg", {}, "neither inputs nor instances"),
        ("Neg", {"input": 1}, '"input" is unknown'),
        ("Neg", {"inputs": 1, "instances": [1]}, "twice"),
        ("Neg", {"inputs": 1, "signature_name": "other"}, "expected serving_default"),
        ("Neg", {"inputs": [[1, 2], [3]]}, "not nested as the shape"),
        ("Neg", {"inputs": [{"x": 1}]}, "a list of objects"),
        ("Neg", '{"inputs": {"x": 1, "x": 2}}', "given twice"),
        ("Neg", {"instances": 1}, "expected a list"),
        ("Neg", {"instances": [{"x": 1}, 2]}, 'instance 1: is "2", expected an object'),
        ("Neg", {"instances": [{"x": 1}, {}]}, 'instance 1: input "x" is missing'),
        ("Neg", {"instances": [{}, {"x": 1}]}, "not in the instances before"),
        ("Neg", {"instances": [{"x": [1]}, {"x": [1, 2]}]}, "as in the first instance"),
        ("ReduceSum", {"instances": [1, 2]}, "a row for each of the 2 instances"),
        ("motion", {"inputs": {"frame": [[256]]}}, "[0, 255]"),
        ("photo_input", {"inputs": {"b64": "*"}}, "expected Base64"),
        ("photo_input", {"instances": [{"b64": "AA=="}] * 2}, "one file"),
        ("photo_input", {"inputs": {"file": {}}}, "one file"),
        ("top5/versions/one", {"inputs": 1}, 'version is "one"'),
    ],
)
def test_refusals(models, model, body, words):
    code, reply = post(models, f"{model}:predict", body)
    assert code == 400, reply
    assert words in reply["error"]


def test_no_other_verb_is_served(models):
    code, reply = post(models, "top5:classify", {})
    assert code == 404
    assert "expected :predict" in reply["error"]
