"""The cookbook's one-call recipes and their pipelines, with small graphs for the networks.

real_networks.py checks them with the trained ones.
"""

import shutil

import cv2
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import jobs
from harness import ROOT, Server
from jobs import MEAN, STD, normal

CENTERS = np.float32([[[0.5, 0.5, 0.2, 0.4], [0.1, 0.9, 0.4, 0.4], [0.3, 0.3, 0.1, 0.1]]])
# The first two queries score for a class by its colour, and the third is no object.
QUERIES = np.float32([[[2, 2, 2, 1], [3, 3, 3, 1], [0, 0, 0, 1]]])
CLASSIFIER, WORDS = normal(3, 1000), normal(50, 384)
WORDS[0] = np.nan  # The padding's.

DETR = """(float[1, 3, 480, 640] images) => (float[1, 3, 4] logits, float[1, 3, 4] pred_boxes) {
  colors = ReduceMean <axes = [2, 3], keepdims = 0> (images)
  padded = Concat <axis = 1> (colors, one)
  logits = Mul (queries, padded)
  pred_boxes = Identity (centers)
}"""
RESNET = """(float[n, 3, 224, 224] images) => (float[n, 1000] logits) {
  colors = ReduceMean <axes = [2, 3], keepdims = 0> (images)
  logits = MatMul (colors, classifier)
}"""
MINILM = """(int64[n, t] input_ids, int64[n, t] attention_mask, int64[n, t] token_type_ids)
    => (float[n, t, 384] last_hidden_state) {
  last_hidden_state = Gather (words, input_ids)
}"""


def save(folder, name, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    onnx.save(model, folder / f"{name}.onnx")


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    shutil.copytree(ROOT / "client/examples/networks", folder, dirs_exist_ok=True)
    save(folder, "detr", DETR, one=np.float32([[1]]), queries=QUERIES, centers=CENTERS)
    save(folder, "resnet18", RESNET, classifier=CLASSIFIER)
    save(folder, "minilm", MINILM, words=WORDS)
    with Server("--models", folder) as server:
        recipes = jobs.cookbook(server.address)
        with recipes.client:
            yield recipes


def logits_of(rgb):
    return ((rgb.mean((0, 1)) / 255 - MEAN.ravel()) / STD.ravel()) @ CLASSIFIER


@pytest.mark.parametrize("channel", [0, 2])
def test_a_frame_gives_boxes_in_its_own_pixels(book, channel):
    rgb = np.zeros((100, 200, 3), np.uint8)
    rgb[..., channel] = 255
    frame = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    boxes, scores, classes = book.find_objects(frame)
    assert_allclose(boxes, [[0, 70, 60, 100], [80, 30, 120, 70]], atol=1e-3)
    assert classes.tolist() == [channel] * 2
    assert 1 > scores[0] > scores[1] > 0.9
    assert len(book.find_objects(frame, float(scores.mean()))[0]) == 1


def test_a_photo_is_cropped_as_timm_does(book, frames):
    file = cv2.imencode(".png", frames[0, ..., ::-1])[1].tobytes()
    resized = np.asarray(Image.fromarray(frames[0]).resize((313, 235), Image.Resampling.BICUBIC))
    exponentials = np.exp(logits_of(resized[6:230, 44:268]))
    classes, probabilities = book.name_photo(file)
    assert_array_equal(classes, np.argsort(-exponentials)[:5])
    assert_allclose(probabilities, exponentials[classes] / exponentials.sum(), rtol=2e-3)


def test_each_region_has_its_own_class(book):
    colors = np.uint8([[250, 10, 10], [10, 250, 10], [10, 10, 250]])
    frame = colors[None].repeat(60, 0).repeat(50, 1)
    expected = [logits_of(color[None, None]).argmax() for color in colors]
    assert len(set(expected)) == 3
    boxes = [[x, 10, x + 30, 50] for x in (10, 60, 110)]
    assert book.name_regions(frame, boxes).tolist() == expected


def tokenizer(texts, **_):
    """A text is a list of words' numbers."""
    mask = np.int64(np.arange(max(map(len, texts))) < np.array([[len(text)] for text in texts]))
    ids = np.zeros_like(mask)
    ids[mask == 1] = np.concatenate(texts)
    return {"input_ids": ids, "token_type_ids": np.zeros_like(mask), "attention_mask": mask}


def embeddings_of(texts):
    means = np.array([WORDS[text].mean(0) for text in texts])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def test_texts_are_remembered_and_searched_without_their_padding(book):
    random = np.random.default_rng(0)
    texts = [random.integers(1, 50, length) for length in random.integers(2, 12, 18)]
    assert book.remember_texts("notes", texts[:4], tokenizer) == range(4)
    assert book.remember_texts("notes", texts[4:15], tokenizer) == range(4, 15)
    rows, scores = book.search_texts("notes", texts[15:], tokenizer)
    cosines = embeddings_of(texts[15:]) @ embeddings_of(texts[:15]).T
    assert_array_equal(rows, np.argsort(-cosines)[:, :10])
    assert_allclose(scores, np.take_along_axis(cosines, rows, 1), atol=1e-6)
