"""Real footage through a running server, against numpy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensormill
from tensormill import Fill, Request, Resident


@pytest.fixture
def footage(frames, placement):
    # The emulated GPU runs a kernel's threads one by one.
    return np.ascontiguousarray(frames[:, ::12, ::12]) if placement.emulated else frames


def moving_pixels(footage, i):
    change = np.abs(footage[i].astype(np.int16) - footage[i - 1]).max(axis=2)
    points = np.argwhere(change > 25)
    assert 0 < len(points) < change.size / 4, "people should walk through a still scene"
    return points


def analysis(heat):
    request = Request()
    planes = request.reorder(
        request.input("frame"), layout=("nhwc", "nchw"), dtype=np.float32, divisor=255
    )
    request.output(planes, "planes")
    request.output(request.mean(planes, axis=(0, 2, 3)), "mean")
    request.output(request.argmax(planes, axis=1), "channel")
    request.output(request.argmax(planes, axis=(2, 3)), "brightest")
    request.scatter(heat, request.input("points"), 1, reduction="add", out=heat)
    return request


def expected_results(footage, i):
    planes = footage[i : i + 1].transpose(0, 3, 1, 2).astype(np.float32) / np.float32(255)
    return {
        "planes": planes,
        "mean": planes.mean(axis=(0, 2, 3), dtype=np.float64),
        "channel": planes.argmax(axis=1),
        "brightest": planes.reshape(1, 3, -1).argmax(axis=2),
    }


def analyse(placement, footage, heat, clients, **options):
    """Has each client put all the frames through, and checks the heatmap that they share."""
    cases = [(i, moving_pixels(footage, i), expected_results(footage, i)) for i in range(1, 4)]
    request = analysis(heat)

    def work(_):
        address = placement.server.address
        with tensormill.Client(address, placement=placement.name, timeout=120, **options) as client:
            for i, points, expected in cases:
                reply = client.run(request, {"frame": footage[i : i + 1], "points": points})
                placement.check(reply.execution.device)
                assert_allclose(reply["mean"], expected["mean"], rtol=1e-5)
                for output in ("planes", "channel", "brightest"):
                    assert reply[output].dtype == expected[output].dtype
                    assert np.array_equal(reply[output], expected[output]), output

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(work, range(clients)))

    total = np.zeros(footage.shape[1:3], np.float32)
    for _, points, _ in cases:
        np.add.at(total, tuple(points.T), clients)
    with tensormill.Client(placement.server.address) as client:
        assert_array_equal(client.get_resident(heat), total, strict=True)
        client.delete_resident(heat)


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "inline"])
@pytest.mark.parametrize("clients", [1, 16])
def test_frames_match_numpy(placement, footage, name, clients, shared_memory):
    location = "gpu" if placement.name == "gpu" else "host"
    heat = Resident(name, Fill(footage.shape[1:3], np.float32), location=location)
    analyse(placement, footage, heat, clients, shared_memory=shared_memory)


def test_one_call_at_a_time(placed, footage):
    frame = placed.empty(footage[:1].shape, np.uint8)
    frame[:] = footage[1]
    expected = expected_results(footage, 1)
    planes = placed.reorder(frame, layout=("nhwc", "nchw"), dtype=np.float32, divisor=255)
    assert_array_equal(planes, expected["planes"], strict=True)
    assert_allclose(placed.mean(planes, axis=(0, 2, 3)), expected["mean"], rtol=1e-5)
    assert_allclose(placed.mean(frame, axis=(0, 1, 2)), frame.mean(axis=(0, 1, 2)), rtol=1e-12)
    assert_array_equal(placed.argmax(planes, axis=1), expected["channel"], strict=True)

    cells = moving_pixels(footage, 1) // 4  # Many points fall in one cell.
    total = np.zeros(np.array(frame.shape[1:3]) // 4 + 1, np.float32)
    heat = placed.scatter(total, cells, 1, reduction="add")
    np.add.at(total, tuple(cells.T), 1)
    assert_array_equal(heat, total, strict=True)


def test_a_4k_float_frame_passes_inline_with_default_settings(placement):
    frame = np.random.default_rng(0).random((2160, 3840, 3), np.float32)
    address = placement.server.address
    with tensormill.Client(address, placement=placement.name, shared_memory=False) as client:
        if placement.emulated:
            result, expected = client.reorder(frame, slices=np.s_[::97, ::89]), frame[::97, ::89]
        else:
            result, expected = client.transpose(frame, (2, 0, 1)), frame.transpose(2, 0, 1)
    placement.check(tensormill.last_execution().device)
    assert tensormill.last_execution().input_routes == ("inline",)
    assert np.array_equal(result, expected)
