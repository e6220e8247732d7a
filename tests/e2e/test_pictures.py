"""Blur, Morphology and Components against OpenCV, and host-only steps in a request on a GPU."""

import io
import os

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tensormill
from harness import TEST_GPU_MODULE
from tensormill import Request, Resident


def grey(frame):
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def levels_apart(ours, theirs):
    return np.abs(ours.astype(int) - theirs).max()


def jpeg(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def opencv_regions(mask, connectivity=8, min_area=0):
    """Rows of x0, y0, x1, y1 and area, in the contract's order."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        np.uint8(mask), connectivity=connectivity
    )
    first = dict(zip(*np.unique(labels, return_index=True), strict=True))
    ranked = sorted(range(1, len(stats)), key=lambda label: (-stats[label, 4], first[label]))
    rows = [[x, y, x + w, y + h, area] for x, y, w, h, area in stats[ranked] if area >= min_area]
    return np.int32(rows).reshape(-1, 5)


def assert_regions(found, expected):
    boxes, areas, count = found
    assert count == min(len(expected), len(areas))
    assert_array_equal(np.column_stack([boxes, areas])[:count], expected[:count])
    assert not boxes[count:].any()
    assert not areas[count:].any()


def ran_on_gpu():
    """For each step."""
    return [name.startswith("gpu.") for name in tensormill.last_execution().kernels]


@pytest.mark.parametrize(
    ("size", "sigma"), [((3, 3), 0), ((5, 5), 0), ((7, 9), 0), ((21, 11), 0), ((5, 5), 2), (0, 1.7)]
)
def test_a_gaussian_blur_is_opencvs(placed, frames, size, sigma):
    crop = frames[0][100:190, 300:470]
    window = size[::-1] if size else (0, 0)
    ours = placed.blur(crop, "gaussian", size, sigma=sigma, channels_last=True)
    fixed_weights = sigma == 0 and max(size) <= 9
    assert levels_apart(ours, cv2.GaussianBlur(crop, window, sigma)) <= (0 if fixed_weights else 1)
    floats = np.float32(grey(crop))
    ours = placed.blur(floats, "gaussian", size, sigma=sigma)
    assert_allclose(ours, cv2.GaussianBlur(floats, window, sigma), atol=1e-3)


@pytest.mark.parametrize("size", [(3, 3), (4, 6), (1, 15), (31, 31)])
def test_a_box_blur_is_within_a_level_of_opencv(placed, frames, size):
    crop = grey(frames[0])[100:190, 300:470]
    assert levels_apart(placed.blur(crop, "box", size), cv2.blur(crop, size[::-1])) <= 1


@pytest.mark.parametrize("op", ["dilate", "erode"])
@pytest.mark.parametrize("size", [(3, 3), (2, 5), (16, 1), (25, 40)])
def test_morphology_is_opencvs(placed, frames, op, size):
    crop = frames[0][100:190, 300:470]
    theirs = getattr(cv2, op)(crop, np.ones(size, np.uint8))
    assert_array_equal(placed.morphology(crop, op, size, channels_last=True), theirs)
    assert_array_equal(placed.morphology(crop[..., 1] > 120, op, size), theirs[..., 1] > 120)


@pytest.mark.parametrize("connectivity", [4, 8])
def test_components_are_opencvs(placed, frames, connectivity):
    masks = np.stack([cv2.absdiff(grey(frames[0]), grey(f))[::2, ::2] > 8 for f in frames[1:4]])
    found = placed.components(masks, 150, min_area=2, connectivity=connectivity)
    for mask, *of_mask in zip(masks, *found, strict=True):
        assert_regions(of_mask, opencv_regions(mask, connectivity, 2))


def test_a_checkerboard_takes_no_more_memory_than_any_mask(start_server):
    board = np.tile(np.eye(2, dtype=bool), (1000, 1000))
    with tensormill.Client(start_server("--memory-limit", "16MiB").address, timeout=120) as client:
        found = client.components(board, 2, connectivity=4)
    assert_regions(found, np.int32([[0, 0, 1, 1, 1], [2, 0, 3, 1, 1]]))


def test_motion_goes_from_the_gpu_to_the_host_and_back(placed, placement, frames, name):
    small = [cv2.resize(grey(f), (192, 144), interpolation=cv2.INTER_AREA) for f in frames[:4]]
    expected_average = np.float32(cv2.GaussianBlur(small[0], (5, 5), 0))
    on_gpu = placement.name == "gpu"
    average = Resident(name, location="gpu" if on_gpu else "host")
    placed.put_resident(average, expected_average)

    request = Request()
    smooth = request.blur(request.input("frame"), "gaussian", 5)
    moving = request.map(request.map(smooth, average, "abs_difference"), 20, "greater")
    request.reorder(smooth, scale=0.25, accumulate=average, factor=0.75, out=average)
    mask = request.morphology(moving, "dilate", 3)
    boxes, areas, count = request.components(mask, 16)
    results = {"boxes": boxes, "areas": areas, "count": count, "mask": mask}
    for label, value in (results | {"total": request.sum(areas)}).items():
        request.output(value, label)

    for frame in small[1:]:
        got = placed.run(request, {"frame": frame})
        assert ran_on_gpu() == [on_gpu] * 5 + [False, on_gpu]
        smooth = np.float32(cv2.GaussianBlur(frame, (5, 5), 0))
        mask = cv2.dilate(np.uint8(abs(smooth - expected_average) > 20), np.ones((3, 3), np.uint8))
        expected_average = smooth * 0.25 + expected_average * 0.75
        assert_array_equal(got["mask"], mask)
        assert_regions([got["boxes"], got["areas"], got["count"]], opencv_regions(mask))
        assert got["total"] == got["areas"].sum() > 0
        assert_array_equal(placed.get_resident(name), expected_average)


def test_a_host_step_reads_and_writes_tensors_on_a_gpu(gpu, name):
    mask, areas = (Resident(name + part, location="gpu") for part in ("mask", "areas"))
    with tensormill.Client(gpu.server.address, timeout=120) as client:
        client.put_resident(mask, np.uint8([[1, 0, 1, 1]]))
        boxes = client.empty((3, 8), np.int32)[:, ::2]
        client.components(mask, 3, out=(boxes, areas, None))
        gpu.check(tensormill.last_execution().device)
        assert boxes.tolist() == [[2, 0, 4, 1], [0, 0, 1, 1], [0, 0, 0, 0]]
        assert client.get_resident(areas).tolist() == [2, 1, 0]


def test_a_file_is_decoded_on_the_host_and_resized_where_it_is_placed(placed, placement, frames):
    request = Request()
    picture = request.decode(request.input("file"))
    request.output(request.image(picture, "rgb", (24, 32), filter="area"), "small")
    file = jpeg(frames[0][:96, :128])
    small = placed.run(request, {"file": file})["small"]
    assert ran_on_gpu() == [False, placement.name == "gpu"]
    picture = np.asarray(Image.open(io.BytesIO(file)))
    assert_array_equal(small, placed.image(picture, "rgb", (24, 32), filter="area"))
    assert_array_equal(placed.decode(file), picture)


def counting_request(counts):
    """Updates `counts` first, and then reads a file and uses its regions as indices."""
    request = Request()
    request.scatter(counts, np.int32([[0]]), np.int32([1]), reduction="add", out=counts)
    _, areas, _ = request.components(request.decode(request.input("file"), target="gray"), 1)
    request.output(request.gather(np.arange(100), areas), "area")
    return request


def test_a_request_that_fails_in_any_stage_changes_nothing(placed, placement, name):
    counts = Resident(name, location="gpu" if placement.name == "gpu" else "host")
    placed.put_resident(counts, np.int32([0, 0]))
    request = counting_request(counts)
    good, too_large = (jpeg(np.full((side, side), 200, np.uint8)) for side in (9, 11))
    with pytest.raises(tensormill.InvalidArgumentError, match=r"step 1 \(decode\).*truncated"):
        placed.run(request, {"file": good[:-6]})
    with pytest.raises(tensormill.InvalidArgumentError, match=r"step 3 \(gather\).* is 121"):
        placed.run(request, {"file": too_large})
    assert placed.get_resident(name).tolist() == [0, 0]
    assert placed.run(request, {"file": good})["area"] == 81
    assert placed.get_resident(name).tolist() == [1, 0]


@pytest.mark.parametrize("fault", ["out_of_memory", "launch"])
def test_a_gpu_that_fails_around_a_host_step_changes_nothing(start_server, tmp_path, fault):
    env = {"TENSORMILL_TESTGPU_FAULT_FILE": os.fspath(tmp_path / "fault")}
    server = start_server("--memory-limit", "16MiB", env=env, gpu_module=TEST_GPU_MODULE)
    counts = Resident("counts", location="gpu")
    # Its pixels take more than any block that the device has pooled.
    dark = {"file": jpeg(np.zeros((2048, 3584), np.uint8))}
    with tensormill.Client(server.address, timeout=120) as client:
        client.put_resident(counts, np.int32([0, 0]))
        (tmp_path / "fault").write_text(fault)
        with pytest.raises(tensormill.UnavailableError, match="testgpu:0"):
            client.run(counting_request(counts), dark)
        (tmp_path / "fault").unlink()
        assert client.get_resident(counts).tolist() == [0, 0]


def test_auto_keeps_a_request_of_host_steps_on_the_cpu(gpu):
    with tensormill.Client(gpu.server.address, timeout=120) as client:
        client.components(np.ones((4, 4), bool), 1)
        ran = tensormill.last_execution()
        assert (ran.device, ran.reason) == ("cpu", "only the host runs these steps")
