"""Image and Nms against OpenCV and Pillow on real frames, with pipelines and commands."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tensormill
from harness import CLI, ROOT, SERVER, Server, clean_environment
from kserve import connect, infer, refused

FILTERS = {"nearest": cv2.INTER_NEAREST_EXACT, "bilinear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA}
EXAMPLES = ROOT / "client" / "examples"


@pytest.fixture(scope="module")
def models():
    with Server("--models", ROOT / "pipelines") as running:
        yield running


def as_i420(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)


def as_nv12(i420):
    luma, chroma = np.split(i420, [len(i420) * 2 // 3])
    return np.vstack([luma, chroma.reshape(2, -1).T.reshape(chroma.shape)])


def differences(ours, theirs):
    return np.abs(ours.astype(int) - theirs)


@pytest.mark.parametrize("filter_name", FILTERS)
@pytest.mark.parametrize("size", [(101, 131), (288, 384)])
def test_resizing_is_within_a_level_of_opencv(placed, frames, filter_name, size):
    crop = frames[0][40:341, 100:521]
    [ours] = placed.image(crop, "rgb", size, filter=filter_name, channels_last=True)
    wrong = differences(ours, cv2.resize(crop, size[::-1], interpolation=FILTERS[filter_name])) > 1
    # Where a pixel's centre is exactly between two, OpenCV's nearest may take the other one.
    assert wrong.mean() <= (0.02 if filter_name == "nearest" else 0)


@pytest.mark.parametrize("source", ["i420", "nv12"])
def test_colours_are_within_a_level_of_opencv(placed, frames, source):
    i420 = as_i420(frames[0][200:320, 300:460])
    frame = i420 if source == "i420" else as_nv12(i420)
    code = cv2.COLOR_YUV2BGR_I420 if source == "i420" else cv2.COLOR_YUV2BGR_NV12
    [ours] = placed.image(frame, source, target="bgr", channels_last=True)
    assert differences(ours, cv2.cvtColor(frame, code)).max() <= 1


def as_format(rgb, source):
    if source == "nv21":
        return as_nv12(as_format(rgb, "yv12"))
    code = {"yv12": "YUV_YV12", "yuyv": "YUV_YUY2"}.get(source, source.upper())
    return cv2.cvtColor(rgb, getattr(cv2, f"COLOR_RGB2{code}"))


@pytest.mark.parametrize("source", ["nv21", "yv12", "yuyv", "rgba", "bgra"])
def test_other_formats_are_within_a_level_of_opencv(placed, frames, source):
    batch = np.stack([as_format(frame[200:320, 300:460], source) for frame in frames[:2]])
    name = source.upper()
    code = f"COLOR_{name}2RGB" if source.endswith("a") else f"COLOR_YUV2RGB_{name}"
    theirs = np.stack([cv2.cvtColor(frame, getattr(cv2, code)) for frame in batch])
    ours = placed.image(batch, source, target="rgb", channels_last=True)
    assert differences(ours, theirs).max() <= 1


def test_yuyv_may_be_padded_rows_of_bytes(placed, frames):
    yuyv = as_format(frames[0][:60, :100], "yuyv")
    padded = np.full((60, 256), 255, np.uint8)
    padded[:, :200] = yuyv.reshape(60, 200)
    plain = placed.image(yuyv, "yuyv", (20, 30))
    assert_array_equal(placed.image(padded, "yuyv", (20, 30), frame_size=(60, 100)), plain)
    assert_array_equal(placed.image(padded[:, :200], "yuyv", (20, 30)), plain)


def with_pillow(picture, size, filter_name):
    return np.asarray(Image.fromarray(picture).resize(size[::-1], Image.Resampling[filter_name]))


@pytest.mark.parametrize("filter_name", ["BILINEAR", "BICUBIC"])
@pytest.mark.parametrize("size", [(17, 23), (101, 131), (224, 224), (230, 90), (60, 250)])
def test_antialiasing_is_within_a_level_of_pillow(placed, frames, filter_name, size):
    picture = frames[0][100:261, 200:441].copy()
    # A cubic overshoots at edges between the lowest and the highest level.
    picture[:40, :60] = np.random.default_rng(0).integers(0, 2, (40, 60, 3)) * 255
    [ours] = placed.image(
        picture, "rgb", size, filter=filter_name.lower(), antialias=True, channels_last=True
    )
    assert differences(ours, with_pillow(picture, size, filter_name)).max() <= 1


def test_a_classifier_s_input_is_the_middle_of_pillow_s_resize(placed, frames):
    options = {"filter": "bicubic", "antialias": True, "channels_last": True, "window": True}
    [ours], [window] = placed.image(frames[0], "rgb", (224, 224), shorter_side=256, **options)
    # The longer side is 341, so 58.5 columns are too many at each end.
    assert window.tolist() == [-58, -16, 283, 240]
    theirs = with_pillow(frames[0], (256, 341), "BICUBIC")[16:240, 58:282]
    assert differences(ours, theirs).max() <= 1


@pytest.mark.parametrize("fit", [{}, {"letterbox": True}, {"shorter_side": 60}])
def test_the_window_maps_a_box_back_to_the_frame(placed, fit):
    frame = np.zeros((120, 240), np.uint8)
    frame[40:80, 100:140] = 255
    [[image]] = placed.image(frame, "gray", (48, 60), filter="area", **fit)
    request = tensormill.Request()
    _, window = request.image(frame, "gray", (48, 60), window=True, **fit)
    box = np.float32([[cv2.boundingRect(image)]])
    request.output(request.nms(box, [[1.0]], 1, box_form="xywh", window=window)[2])
    [[[row]]] = placed.run(request)
    assert_allclose(row[2:] * [240, 120, 240, 120], [100, 40, 140, 80], atol=1e-4)


def test_a_row_pitch_and_a_strided_view_give_the_plain_result(placed, frames):
    nv12 = as_nv12(as_i420(frames[0][:60, :100]))
    padded = placed.empty((90, 128), np.uint8)
    padded[:] = 255
    padded[:, :100] = nv12
    plain = placed.image(nv12, "nv12", (20, 30))
    assert_array_equal(placed.image(padded, "nv12", (20, 30), frame_size=(60, 100)), plain)
    assert_array_equal(placed.image(padded[:, :100], "nv12", (20, 30)), plain)


def test_detector_input_is_opencv_s_letterbox(models, frames):
    i420 = as_i420(frames[0])
    with tensormill.Client(models.address) as client:
        [[ours]] = client.run("detector_input", [i420[None]])
    resized = cv2.resize(cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420), (640, 480))
    theirs = np.pad(resized, [(80, 80), (0, 0), (0, 0)], constant_values=114).transpose(2, 0, 1)
    # OpenCV clamps before it resizes, which matters beside colours that RGB cannot show.
    difference = np.abs(ours * 255 - theirs)
    assert difference.mean() < 0.3
    assert (difference > 1.5).mean() < 0.002


def heads(count, seed=0):
    """YOLO heads with about 200 candidates each, in clusters."""
    random = np.random.default_rng(seed)
    made = random.random((count, 84, 8400), np.float32) / 10
    for head in made:
        for _ in range(16):
            members = random.choice(8400, 12, replace=False)
            box = random.uniform([0, 0, 30, 30], [640, 640, 200, 200])
            head[:4, members] = box[:, None] + random.normal(0, 6, (4, 12))
            head[4 + random.integers(3), members] = random.uniform(0.3, 1, 12)
    return made


def test_yolo_detections_are_opencv_s(models):
    given = heads(3)
    with tensormill.Client(models.address) as client:
        detections, counts = client.run("yolo_detections", {"heads": given})
    for head, rows, count in zip(given, detections, counts, strict=True):
        scores, classes = head[4:].max(0), head[4:].argmax(0)
        low, size = (head[:2] - head[2:4] / 2).T, head[2:4].T
        picks = cv2.dnn.NMSBoxesBatched(np.hstack([low + 999, size]), scores, classes, 0.4, 0.4)[
            :20
        ]
        corners = np.clip(np.hstack([low, low + size])[:, [1, 0, 3, 2]] / 640, 0, 1)
        assert count == len(picks) > 10
        assert_allclose(rows[:count], np.column_stack([classes, scores, corners])[picks], atol=1e-6)
        assert not rows[count:].any()


def test_detections_become_crops_in_one_request(placed, frames):
    boxes = np.float32([[10, 20, 42, 52], [11, 21, 43, 53], [100, 100, 132, 132]])
    request = tensormill.Request()
    _, count, rows = request.nms(boxes, [0.5, 0.9, 0.7], 3)
    corners = request.reorder(rows, slices=np.s_[:, 2:])
    request.output(request.image(frames[0], "rgb", (32, 32), crops=corners, channels_last=True))
    request.output(count)
    crops, count = placed.run(request)
    assert count == 2
    assert_array_equal(crops[:2], [frames[0][21:53, 11:43], frames[0][100:132, 100:132]])
    assert not crops[2].any()


def test_the_heatmap_pipeline_counts_changes(models):
    dark, bright = np.full((2, 270, 320), 128, np.uint8)
    bright[10:20, 30:40] = 200
    with tensormill.Client(models.address) as client:
        shares = [client.run("motion_heatmap", [f])["share"] for f in (dark, bright, dark, dark)]
        heat = client.get_resident("motion_heatmap")
    assert_allclose(shares, np.array([0, 100, 100, 0]) / heat.size, rtol=1e-6)
    assert heat.sum() == heat[10:20, 30:40].sum() == 200


def test_onnx_s_defaults_and_limits(server):
    boxes, scores = (
        np.float32([[[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6]]]),
        np.float32([[[1, 2, -3]]]),
    )
    with connect(server.address) as client:
        assert infer(client, "NonMaxSuppression", boxes, scores)[0][0].shape == (0, 3)
        [picked], _ = infer(client, "NonMaxSuppression", boxes, scores, np.int64([1 << 62]))
        assert picked.tolist() == [[0, 0, 1], [0, 0, 2]]
        with refused("INVALID_ARGUMENT", "[batches, classes, boxes]"):
            infer(client, "NonMaxSuppression", boxes, scores[0])


def test_the_commands(server, tmp_path):
    np.save(tmp_path / "frame.npy", np.uint8([[0, 40, 80, 200]]))
    np.save(tmp_path / "boxes.npy", np.float32([[0, 0, 4, 4], [0, 0, 4, 5]]))
    np.save(tmp_path / "scores.npy", np.float32([0.5, 0.75]))
    for words in (
        "image gray frame.npy --height 1 --width 2 --filter area --divisor 10 -o image.npy",
        "nms boxes.npy scores.npy float32:0 float32:0.5 --max-total 2 -o i -o n -o rows.npy",
    ):
        subprocess.run([CLI, "-a", server.address, *words.split()], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "image.npy"), [[[[2, 14]]]], rtol=1e-6)
    assert np.load(tmp_path / "rows.npy").tolist() == [[0, 0.75, 0, 0, 4, 5], [0] * 6]


def test_the_pipeline_examples_run(models):
    environment = clean_environment(TENSORMILL_ADDRESS=models.address)
    command = [sys.executable, EXAMPLES / "pipelines.py"]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed.splitlines() == [
        "detector input: (1, 3, 640, 640), with bars of 0.447",
        "detections: [[2.0, 0.9, 0.25, 0.375, 0.75, 0.625]]",
        "class areas: {0: 252144, 15: 10000}",
        "heat: 2 at most, in 200 of 57600 cells",
    ]


def demo(*arguments):
    command = [sys.executable, EXAMPLES / "demo.py", "--server", SERVER, *arguments]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


def test_the_demo(tmp_path, frames):
    video, picture = tmp_path / "a clip: odd's.mkv", tmp_path / "heat.png"
    source = ["-f", "lavfi", "-i", "testsrc=size=321x241:duration=2:rate=10"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-c:v", "ffv1", video], check=True)
    done = demo("--picture", picture, video)
    assert done.returncode == 0, done.stderr
    assert "20 frames" in done.stdout
    assert "p99" in done.stdout
    assert Image.open(picture).size == (320, 240)

    (tmp_path / "notes.avi").write_text("no video")
    for name, cause in (("notes.avi", "Invalid data"), ("missing.avi", "No such file")):
        done = demo("--picture", picture, tmp_path / name)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert "Traceback" not in done.stderr
