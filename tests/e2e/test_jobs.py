"""The pipelines for whole jobs and the cookbook, against OpenCV, Pillow and numpy on real frames.

torch_jobs.py checks them against PyTorch.
"""

import io

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import jobs
import tensormill
from conftest import require
from harness import ROOT, Server
from jobs import MEAN, STD, normal, sigmoid

WINDOWS = np.float32([[0, 80, 640, 560], [140, 0, 500, 640]])
FRAME_SIZE = (576, 768)


@pytest.fixture(scope="module")
def book():
    with Server("--models", ROOT / "pipelines") as server:
        recipes = jobs.cookbook(server.address)
        with recipes.client:
            yield recipes


def softmax(x):
    exponentials = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def corners(centers):
    return np.hstack([centers[:, :2] - centers[:, 2:] / 2, centers[:, :2] + centers[:, 2:] / 2])


def opencv_picks(centers, scores, classes, threshold, iou):
    # OpenCV keeps classes apart by an offset that needs positive coordinates.
    boxes = np.hstack([corners(centers)[:, :2] + 999, centers[:, 2:]])
    return np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, threshold, iou))


def check_boxes(reply, image, centers, scores, classes):
    """The arguments are what was to be picked, in the network's input."""
    count, window = len(scores), WINDOWS[image]
    assert 5 < reply["count"][image] == count
    unit = (corners(centers) - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)
    boxes = unit.clip(0, 1) * np.tile(FRAME_SIZE[::-1], 2)
    assert_allclose(reply["boxes"][image, :count], boxes, atol=1e-3)
    assert_allclose(reply["scores"][image, :count], scores, rtol=1e-5)
    assert_array_equal(reply["classes"][image, :count], classes)
    assert not reply["boxes"][image, count:].any()


@pytest.mark.parametrize("version", [5, 8])
def test_yolo_boxes_are_opencv_s(book, version):
    centers, logits = jobs.predictions(2, 500, 7)
    heads = (jobs.yolov5_head if version == 5 else jobs.yolov8_head)(centers, logits)
    scores = sigmoid(logits).max(2) * (heads[..., 4] if version == 5 else 1)
    reply = book.client.run(f"yolov{version}_boxes", [heads, WINDOWS, FRAME_SIZE])
    for i, classes in enumerate(logits.argmax(2)):
        picks = opencv_picks(centers[i], scores[i], classes, 0.25, 0.45)
        assert len(picks) < (scores[i] > 0.25).sum()
        check_boxes(reply, i, centers[i, picks], scores[i, picks], classes[picks])
    with pytest.raises(tensormill.InvalidArgumentError, match=f"goes to yolov{version}_boxes"):
        book.client.run(f"yolov{13 - version}_boxes", [heads, WINDOWS, FRAME_SIZE])


@pytest.mark.parametrize("pipeline", ["detr_boxes", "rtdetr_boxes"])
def test_detr_boxes_are_the_best_queries(book, pipeline):
    centers, logits = jobs.predictions(2, 100, 21)
    inputs = [logits, centers / np.float32([800, 640, 800, 640]), WINDOWS, FRAME_SIZE, (640, 800)]
    reply = book.client.run(pipeline, inputs)
    for i in range(2):
        scores = softmax(logits[i])[:, :-1] if pipeline == "detr_boxes" else sigmoid(logits[i])
        queries, classes = np.unravel_index(np.argsort(-scores, None), scores.shape)
        best = scores[queries, classes] > 0.5
        queries, classes = queries[best], classes[best]
        check_boxes(reply, i, centers[i, queries], scores[queries, classes], classes)


@pytest.mark.parametrize("model", ["yolov5", "yolov8", "detr"])
@pytest.mark.parametrize("tall", [False, True])
def test_a_box_comes_back_to_where_it_is_in_the_frame(book, frames, model, tall):
    frame = (frames[0].transpose(1, 0, 2) if tall else frames[0]).copy()
    frame[130:290, 210:500] = (255, 0, 255)

    def find_the_patch(images):
        rgb = images[0] * STD + MEAN if model == "detr" else images[0]
        x, y, w, h = cv2.boundingRect(np.uint8(rgb[0] + rgb[2] - rgb[1] > 1.6))
        centers = np.zeros((1, 50, 4), np.float32)
        logits = np.full((1, 50, 4), -9, np.float32)
        centers[0, 7], logits[0, 7, 2] = (x + w / 2, y + h / 2, w, h), 9
        if model == "detr":
            return logits, centers / np.float32(images.shape[:1:-1] * 2)
        return getattr(jobs, f"{model}_head")(centers, logits)

    if model == "detr":
        boxes, _, classes = book.detect_with_detr(frame, find_the_patch)
    else:
        boxes, _, classes = book.detect(frame, find_the_patch, f"{model}_boxes")
    assert_allclose(boxes, [[210, 130, 500, 290]], atol=1.5)
    assert classes.tolist() == [2]


def test_letterbox_input_is_opencv_s(book, frames):
    images, windows = book.client.run("letterbox_input", [frames[:2]])
    assert windows.tolist() == [[0, 80, 640, 560]] * 2
    for image, frame in zip(images, frames, strict=False):
        bars = ((80, 80), (0, 0), (0, 0))
        expected = np.pad(cv2.resize(frame, (640, 480)), bars, constant_values=114)
        assert_allclose(image.transpose(1, 2, 0) * 255, expected, atol=1)


def opencv_instances(head, prototypes):
    """The masks' logits, boxes and classes."""
    centers, scores, weights = head[:4].T, head[4:-32].T, head[-32:].T
    picks = opencv_picks(centers, scores.max(1), scores.argmax(1), 0.25, 0.45)[:20]
    logits, (rows, columns) = [], np.indices((160, 160))
    for pick, (x0, y0, x1, y1) in zip(picks, corners(centers[picks]) / 4, strict=True):
        inside = (x0 <= columns) & (columns < x1) & (y0 <= rows) & (rows < y1)
        logits.append(cv2.resize(np.tensordot(weights[pick], prototypes, 1) * inside, (640, 640)))
    return np.array(logits), corners(centers[picks]), scores.argmax(1)[picks]


def test_instance_masks_are_opencv_s(book, frames):
    heads, prototypes = jobs.segmentation_network(
        book.client.run("letterbox_input", [frames[:2]])[0]
    )
    heads[1, 4:-32, 40:] = 0
    reply = book.client.run("instance_masks", [heads, prototypes])
    assert 0 < reply["count"][1] < reply["count"][0]
    for i, count in enumerate(reply["count"]):
        logits, boxes, classes = opencv_instances(heads[i], prototypes[i])
        assert_allclose(reply["boxes"][i, :count], boxes, atol=1e-3)
        assert_array_equal(reply["classes"][i, :count], classes)
        assert (logits > 0).sum() > 10_000
        differs = reply["masks"][i, :count] != (logits > 0)
        assert (abs(logits[differs]) > 0).all()
        assert (abs(logits[differs]) < 1e-4).all()
        assert not reply["masks"][i, count:].any()


def test_instance_masks_cover_the_frame(book, frames):
    masks, classes = book.instance_masks(frames[0], jobs.segmentation_network)
    heads, prototypes = jobs.segmentation_network(
        book.client.run("letterbox_input", [frames[:1]])[0]
    )
    logits, _, expected_classes = opencv_instances(heads[0], prototypes[0])
    assert_array_equal(classes, expected_classes)
    # Under the centre of each of the frame's pixels, of which six make five of the input's.
    rows, columns = ((np.arange(side) * 10 + 5) // 12 for side in FRAME_SIZE)
    expected = logits[:, 80 + rows[:, None], columns]
    assert masks.shape == expected.shape
    assert (masks == (expected > 0))[(expected == 0) | (abs(expected) > 1e-4)].all()


def check_mask(mask, logits):
    """Each pixel's class is the best, or all but ties with it."""
    large = np.stack([cv2.resize(plane, mask.shape[::-1]) for plane in logits])
    assert mask.dtype == np.uint8
    assert len(np.unique(mask)) > 5
    assert_allclose(np.take_along_axis(large, mask[None], 0)[0], large.max(0), atol=1e-4, rtol=0)


def test_segmentation_is_opencv_s_resize_and_an_argmax(book, frames):
    logits = []

    def network(images):
        logits.append(jobs.features(images, 21, 64))
        return logits[0]

    mask = book.segment(frames[0], network)
    assert tensormill.last_execution().fused == ((0, 1),)
    assert mask.shape == FRAME_SIZE
    check_mask(mask, logits[0][0])
    reply = book.client.run("upsampled_mask", logits)
    assert reply.execution.fused == ((0, 1),)
    assert reply["masks"].shape == (1, 1024, 1024)
    check_mask(reply["masks"][0], logits[0][0])


def pillow_input(file):
    """Levels, as torchvision's Resize(256) and CenterCrop(224) give them."""
    picture = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    width, height = (256 * side // min(picture.size) for side in picture.size)
    x, y = round((width - 224) / 2), round((height - 224) / 2)
    levels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return levels[y : y + 224, x : x + 224].transpose(2, 0, 1)


@pytest.mark.parametrize("photo", jobs.PHOTOS)
def test_classification_is_pillow_s_input_and_a_softmax(book, photo):
    require((path := jobs.PICTURES / photo).exists(), path)
    logits = 4 * normal(1, 1000)

    def network(images):
        assert_allclose((images[0] * STD + MEAN) * 255, pillow_input(path), atol=1.01, rtol=0)
        return logits

    classes, probabilities = book.classify(path, network)
    assert tensormill.last_execution().fused == ((0, 1),)
    assert_array_equal(classes, np.argsort(-logits[0])[:5])
    assert_allclose(probabilities, softmax(logits[0])[classes], rtol=1e-5)


def test_a_phone_s_photo_is_turned_upright_and_other_files_are_refused(book, frames):
    turned, gif, exif = io.BytesIO(), io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(frames[0]).save(turned, "JPEG", exif=exif)
    [[image]] = book.client.run("photo_input", [turned.getvalue()])
    assert_allclose((image * STD + MEAN) * 255, pillow_input(turned), atol=1.01, rtol=0)
    Image.fromarray(frames[0, :8, :8]).save(gif, "GIF")
    with pytest.raises(tensormill.InvalidArgumentError, match="JPEG or PNG"):
        book.client.run("photo_input", [gif.getvalue()])


def test_files_of_one_length_in_one_place_give_their_own_pictures(book, frames, make_segment):
    segment = make_segment(np.zeros(1 << 20, np.uint8))
    view = tensormill.SharedView(segment.name, 1 << 20, np.uint8)
    shared = book.client.empty(1 << 20, np.uint8)
    for height in (100, 100, 100, 400, 400, 400, 2, 300):
        file = cv2.imencode(".png", frames[0, :height])[1]
        shared[: len(file)] = file
        with segment.path.open("r+b") as memory:
            memory.write(file.tobytes())
        for given in (shared, view, file):
            assert_array_equal(book.client.decode(given, target="bgr"), frames[0, :height])
    assert tensormill.last_execution().output_routes == ("shared",)
    assert_array_equal(*(book.client.run("photo_input", [x])[0] for x in (view, file)))


def opencv_motion(footage):
    average = None
    for luma in footage:
        small = cv2.resize(np.float32(luma), (640, 360), interpolation=cv2.INTER_AREA)
        smooth = cv2.GaussianBlur(small, (5, 5), 0)
        average = smooth.copy() if average is None else average
        moving = cv2.dilate(np.uint8(cv2.absdiff(smooth, average) > 25), np.ones((5, 5), np.uint8))
        cv2.accumulateWeighted(smooth, average, 0.05)
        regions = cv2.connectedComponentsWithStats(moving)[2][1:]
        scale = np.tile(np.divide(luma.shape[::-1], (640, 360)), 2)
        yield [(x, y, x + w, y + h) * scale for x, y, w, h, area in regions if area >= 50]


def test_motion_boxes_are_opencv_s_for_each_camera(book, frames):
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    cameras = {"door": grey, "yard": [cv2.resize(x, (1920, 1080)) for x in grey[::-1]]}
    expected = {camera: list(opencv_motion(footage)) for camera, footage in cameras.items()}
    for i in range(len(grey)):
        for camera, footage in cameras.items():
            boxes = book.motion(camera, footage[i])
            assert (len(boxes) > 0) == (i > 0)
            got, wanted = (sorted(np.round(x, 2).tolist()) for x in (boxes, expected[camera][i]))
            assert_allclose(got, wanted, atol=0.02)


def unit(x):
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def test_embeddings_are_masked_means_of_length_one(book):
    tokens, mask = jobs.texts()
    means = (tokens * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)
    assert_allclose(book.embed(tokens, mask), unit(means), atol=1e-6)


@pytest.mark.parametrize("padding", [np.nan, np.inf, -np.inf])
def test_embeddings_do_not_depend_on_the_padding(book, padding):
    tokens, mask = jobs.texts()
    expected = unit((tokens * mask[..., None]).sum(1))
    tokens[mask == 0] = padding
    assert_allclose(book.embed(tokens, mask), expected, atol=1e-6, equal_nan=False)
    assert any({1, 2} <= set(steps) for steps in tensormill.last_execution().fused)


def test_a_gallery_grows_and_is_searched(book):
    vectors, queries = 5 * normal(3000, 96), 2 * normal(7, 96, seed=1)
    vectors[3] = 0
    with pytest.raises(tensormill.NotFoundError, match="gallery@faces"):
        book.search("faces", queries)
    assert book.remember("cars", -vectors[:10]) == range(10)
    for start, stop in [(0, 10), (10, 11), (11, 3000)]:
        assert book.remember("faces", vectors[start:stop]) == range(start, stop)
        rows, scores = book.search("faces", queries)
        cosines = unit(np.float64(queries)) @ unit(np.float64(vectors[:stop])).T
        assert_array_equal(rows, np.argsort(-cosines)[:, :10])
        assert_allclose(scores, np.take_along_axis(cosines, rows, 1), atol=1e-6)
    assert (3, 4) in tensormill.last_execution().fused
    with pytest.raises(tensormill.InvalidArgumentError, match="96"):
        book.remember("faces", normal(1, 95))
    book.remember("faces", np.float32([[np.nan] * 96, [np.inf] * 96]))
    assert_array_equal(book.search("faces", queries)[0], rows)
