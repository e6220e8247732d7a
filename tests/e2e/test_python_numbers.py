"""Python numbers and lists as operands, and the types of results, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensormill
from harness import ROOT
from tensormill import Request, Resident

BYTES = np.uint8([0, 100, 255])
FLOATS = np.float32([0.1, 0.5, 3])
HUGE = np.uint64([0, 5, 2**64 - 1])
ENDS = np.int64([-(2**63), 0, 2**63 - 1])


def same(result, expected):
    assert_array_equal(result, np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "op", "expected"),
    [
        (np.int64([0, 1]), 0.5, "greater", [False, True]),
        ([0, 1], 0.5, "greater", [False, True]),
        (FLOATS, np.int64([0, 1, 1]), "multiply", FLOATS * np.int64([0, 1, 1])),
        (FLOATS, [0, 1, 1], "multiply", FLOATS * [0, 1, 1]),
        (FLOATS, 0.1, "greater", [False, True, True]),
        (0.1, FLOATS, "multiply", FLOATS * np.float32(0.1)),
        (BYTES, 300, "greater", [False] * 3),
        (BYTES, -1, "greater", [True] * 3),
        (BYTES, 0.5, "multiply", BYTES * 0.5),
        (BYTES, 2, "max", np.uint8([2, 100, 255])),
        (BYTES, 255, "divide", BYTES / np.float32(255)),
        ([7, -7], 2, "divide", [3.5, -3.5]),
        (HUGE, -1, "greater", [True] * 3),
        (HUGE, [0, 6, 1], "greater", [False, False, True]),
        (HUGE, [-1, 6, 1], "greater", [True, False, True]),
        (ENDS, 2**63, "less", [True] * 3),
        (-(2**70), ENDS, "less", [True] * 3),
        (1, 2.5, "add", 3.5),
        (BYTES, 2, "pow", BYTES**2),
        (2, FLOATS[2:], "pow", np.float32([8])),
        (HUGE, -1, "and", [False, True, True]),
    ],
)
def test_numbers_and_lists_in_an_op_and_in_a_request(client, a, b, op, expected):
    same(client.map(a, b, op), expected)
    request = Request()
    request.map(request.input("a"), request.input("b"), op)
    same(client.run(request, [a, b])[0], expected)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (BYTES, 7, "u1"),
        (-1, BYTES, "i8"),
        (FLOATS, -np.inf, "f4"),
        (BYTES, 0.5, "f8"),
        (1, 0, "i8"),
    ],
)
def test_numbers_in_where(client, a, b, dtype):
    expected = np.where([1, 0, 1], np.asarray(a, dtype), np.asarray(b, dtype))
    same(client.where([1, 0, 1], a, b), expected)
    request = Request()
    request.where(*map(request.input, "cab"))
    same(client.run(request, [[1, 0, 1], a, b])[0], expected)


def test_numbers_for_a_request_s_inputs_suit_each_step_that_reads_them(client, name):
    client.put_resident(name, FLOATS)
    request = Request()
    number = request.input("number")
    request.output(request.scatter(request.reorder(BYTES), [[0]], number))
    request.output(request.map(Resident(name), number, "add"))
    request.output(request.dequantize(BYTES, request.input("scale"), number))
    scattered, added, real = client.run(request, {"number": 3, "scale": 0.5})
    same(scattered, np.uint8([3, 100, 255]))
    same(added, FLOATS + np.float32(3))
    same(real, np.float32([-1.5, 48.5, 126]))


def test_a_pipeline_gives_numbers_and_lists_its_dtypes(start_server):
    heads = np.zeros((1, 84, 8400), np.float32)
    heads[0, :5, :2] = np.transpose([[80, 80, 32, 32, 0.9], [240, 240, 32, 32, 0.8]])
    with tensormill.Client(start_server("--models", ROOT / "pipelines").address) as client:
        for threshold, count in ((0.85, 1), (0.5, 2), (0, 2), (1, 0)):
            inputs = {"heads": heads, "score_threshold": threshold, "window": [0, 0, 320, 320]}
            reply = client.run("yolo_detections", inputs)
            assert (reply["count"].tolist(), reply["truncated"].tolist()) == ([count], [False])
        assert client.plan("yolo_detections", inputs)[0] == ((1, 20, 6), np.float32)
        rows = client.run("yolo_detections", [heads, (0, 0, 320.0, 320)])["detections"]
        assert_allclose(rows[0, 0], [0, 0.9, 0.2, 0.2, 0.3, 0.3], rtol=1e-6)

        same(client.run("motion", [[[0, 90]], [[0, 0]], 50])["moving"], [[False, True]])
        for threshold in (300, 0.5, np.int64(50)):
            with pytest.raises(tensormill.InvalidArgumentError, match="input 2"):
                client.run("motion", [[[0, 90]], [[0, 0]], threshold])


def test_the_default_type_holds_the_result(client, name):
    picture = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    same(client.reduce(picture, "sum"), picture.sum())
    same(client.reduce(picture, "mean"), picture.mean())
    same(client.reduce(picture, "l2"), np.linalg.norm(picture))
    same(client.reorder(picture, divisor=255), picture / np.float32(255))

    assert client.sum(picture, out=np.empty((), np.uint32)) == picture.sum()
    client.put_resident(name, np.uint8(0))
    client.sum(picture, out=Resident(name))
    same(client.get_resident(name), picture.sum())


def test_grey_and_odd_frames(client):
    grey = np.random.default_rng(0).integers(0, 256, (48, 64, 1), np.uint8)
    same(client.image(grey, "gray", target="gray", channels_last=True), grey[None])
    assert client.image(grey, "gray", target="gray", batch=True).shape == (48, 1, 64, 1)
    packed = np.uint8([235] * 40 + [128] * 24)
    for frame in (packed, packed.reshape(8, 8)):
        same(client.image(frame, "nv12", frame_size=(5, 8)), np.full((1, 3, 5, 8), 255, np.uint8))
