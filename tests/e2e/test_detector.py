"""What Frigate's detectors get from the door, for each model type, layout and dtype."""

import numpy as np
import pytest

import detector_graphs as graphs
import detector_reference as reference
from detector_graphs import HEIGHT, WIDTH, detector_server, laid_out, packed
from detector_stand_in import FrigateDetector

CELLS = sum((HEIGHT // stride) * (WIDTH // stride) for stride in reference.STRIDES)
LAYOUTS = ["nhwc", "nchw", "hwnc", "hwcn"]
BLACK = np.zeros((1, HEIGHT, WIDTH, 3), np.float32)


@pytest.fixture(scope="module")
def door():
    with detector_server() as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def check(rows, decoder, heads):
    """Gives the number of detections."""
    np.testing.assert_allclose(rows, reference.rows_of(decoder, heads, HEIGHT, WIDTH), atol=1e-5)
    return np.count_nonzero(rows[:, 1])


# Some of these boxes cross the crop's edge, and some lie beyond it.
def centered(random, count):
    centers = random.uniform(-0.2, 1.2, (count, 2)) * (WIDTH, HEIGHT)
    return np.hstack([centers, random.uniform(0, 50, (count, 2))])


def cornered(random, count):
    centers, sizes = np.hsplit(centered(random, count), 2)
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def yolo(random, count=CELLS, scores=5):
    return [np.hstack([centered(random, count), random.random((count, scores))])[None]]


def anchors(random, classes=4):
    shapes = [(1, 3 * (5 + classes), HEIGHT // s, WIDTH // s) for s in reference.STRIDES]
    heads = [random.random(shape) for shape in shapes]
    for head, share in zip(heads, (0.6, 0.9, 1), strict=True):
        head[:, 4 :: 5 + classes] *= share  # So that the few coarse cells are among the best.
    return heads


def yolox(random):
    return [np.hstack([random.normal(0, 1, (CELLS, 4)), random.random((CELLS, 6))])[None]]


def yolonas(random, count=40):
    labels = random.integers(0, 80, count)
    return [np.column_stack([0 * labels, cornered(random, count), random.random(count), labels])]


def rfdetr(random):
    return [centered(random, 50)[None] / ([WIDTH, HEIGHT] * 2), random.normal(0, 3, (1, 50, 7))]


def dfine(random):
    return [random.integers(0, 80, (1, 50)), cornered(random, 50)[None], random.random((1, 50))]


def ssd(random, count=50):
    [rows] = yolonas(random, count)
    return [(rows[:, [0, 6, 5, 1, 2, 3, 4]] / [1, 1, 1, WIDTH, HEIGHT, WIDTH, HEIGHT])[None, None]]


def narrowed(heads, dtype=np.float32):
    return [head.astype(dtype) if head.dtype == np.float64 else head for head in heads]


FORMS = {
    "yolo": ("yologeneric", reference.yolo, lambda random: [yolo(random)[0].swapaxes(1, 2)]),
    "yolo transposed": ("yologeneric", reference.yolo, yolo),
    "yolo of one class": ("yologeneric", reference.yolo, lambda random: yolo(random, scores=1)),
    "yolo of 81 classes": (
        "yologeneric",
        reference.yolo,
        lambda random: [yolo(random, scores=81)[0].swapaxes(1, 2)],
    ),
    "yolov5 of 85 columns": ("yologeneric", reference.yolov5, lambda random: yolo(random, 99, 81)),
    "yolov5 of 4 classes": (
        "yologeneric",
        reference.yolov5,
        lambda random: yolo(random, 3 * CELLS),
    ),
    "anchors": ("yologeneric", reference.yolo_anchors, anchors),
    "anchors reversed": ("yologeneric", reference.yolo_anchors, lambda r: anchors(r)[::-1]),
    "yolox": ("yolox", reference.yolox, yolox),
    "yolonas": ("yolonas", reference.yolonas, yolonas),
    "rfdetr": ("rfdetr", reference.rfdetr, rfdetr),
    "dfine": ("dfine", reference.dfine, dfine),
    "ssd": ("ssd", reference.ssd, ssd),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_model_type_is_decoded(door, path, form):
    model_type, decoder, make = FORMS[form]
    random = np.random.default_rng(1)
    graphs.echo(path, narrowed(make(random)), takes_sizes=model_type == "dfine")
    failures = door.metric("tensormill_detector_crops_total", outcome="failed")
    with FrigateDetector(door.endpoint, path, model_type) as frigate:
        for _ in range(4):
            heads = narrowed(make(random))
            assert check(frigate.detect(packed(heads)), decoder, heads) >= 5
        for junk in (np.nan, np.inf, -np.inf, -1, 1e30):
            for head in (spoilt := [head.astype(np.float32) for head in make(random)]):
                head[random.random(head.shape) < 0.1] = junk
            rows = frigate.detect(packed(spoilt))
            found = rows[rows[:, 1] > 0]
            assert ((rows[:, 1:] >= 0) & (rows[:, 1:] <= 1)).all()
            assert ((rows[:, 0] >= 0) & (rows[:, 0] < 65536)).all()
            assert ((found[:, 4:] - found[:, 2:4]) * (HEIGHT, WIDTH) > 0.999).all()
    assert door.metric("tensormill_detector_crops_total", outcome="failed") == failures


@pytest.mark.parametrize("stride", reference.STRIDES)
def test_each_anchor_of_a_head_with_255_channels(door, path, stride):
    heads = [np.zeros((1, 3, 85, HEIGHT // s, WIDTH // s), np.float32) for s in reference.STRIDES]
    for anchor in range(3):
        cell = heads[reference.STRIDES.index(stride)][0, anchor, :, 1, anchor]
        cell[:5], cell[77 + anchor] = (0.3, 0.6, 0.15, 0.2, 0.9), 0.9 - anchor / 10
    heads = [head.reshape(1, 255, *head.shape[3:]) for head in heads]
    with FrigateDetector(door.endpoint, graphs.fixed(path, heads), "yologeneric") as frigate:
        assert check(frigate.detect(BLACK), reference.yolo_anchors, heads) == 3


def test_half_precision_outputs(door, path):
    heads = narrowed(yolo(np.random.default_rng(2)), np.float16)
    with FrigateDetector(door.endpoint, graphs.fixed(path, heads), "yologeneric") as frigate:
        assert check(frigate.detect(BLACK), reference.yolo, heads) == 20


@pytest.mark.parametrize("first", [0, 30])
@pytest.mark.parametrize(("form", "rank"), [("yolonas", 2), ("ssd", 4)])
def test_a_list_may_have_any_length(door, path, form, rank, first):
    model_type, decoder, make = FORMS[form]
    random = np.random.default_rng(3)
    graphs.echo_any_shape(path, rank)
    path.write_bytes(path.read_bytes().replace(b"detector", b"first%3d" % first))  # A new upload.
    failures = door.metric("tensormill_detector_crops_total", outcome="failed")
    with FrigateDetector(door.endpoint, path, model_type) as frigate:
        found = []
        for count in (first, 0, 1, 7, 300, 0, 2):
            [head] = narrowed(make(random, count))
            found.append(check(frigate.detect(packed([head.shape, head])), decoder, [head]))
    assert found[4] == 20
    assert door.metric("tensormill_detector_crops_total", outcome="failed") == failures


def test_yolonas_keeps_overlapping_boxes_and_stops_at_a_negative_class(door, path):
    head = np.float32([[0, 0, 0, 48, 32, score, label] for score, label in [(0.5, 2), (0.75, 2)]])
    head = np.vstack([head, [0, 0, 0, 9, 9, 0.9, -1], [0, 50, 40, 90, 60, 0.9, 3]], dtype="f4")
    with FrigateDetector(door.endpoint, graphs.fixed(path, [head]), "yolonas") as frigate:
        rows = frigate.detect(BLACK)
    assert rows[:3].tolist() == [[2, 0.75, 0, 0, 0.5, 0.5], [2, 0.5, 0, 0, 0.5, 0.5], [0] * 6]


def test_boxes_that_frigate_cannot_use_take_no_row(door, path):
    unusable = [
        [1, 0.9, 0.5, 0.1, 0.5, 0.9],  # No width.
        [1, 0.9, 0.5, 0.1, 0.505, 0.9],  # Under a pixel.
        [1, 0.9, 0.9, 0.9, 0.1, 0.1],
        [1, 0.9, 1.1, 0.1, 1.5, 0.9],
        [1, 0.9, np.nan, 0, 1, 1],
        [1, 0.9, 0, 0, np.inf, 1],
        [1, np.nan, 0, 0, 1, 1],
        [1, np.inf, 0, 0, 1, 1],
        [1, 0.4, 0, 0, 1, 1],
        *([label, 0.9, 0, 0, 1, 1] for label in (-1, np.nan, np.inf, 1e9)),
    ]
    boxes = [*unusable * 3, [5, 0.5, -0.25, 0.5, 0.75, 1.5], [6, 7, 0, 0, 0.25, 0.25]]
    head = np.pad(np.float32(boxes), [(0, 0), (1, 0)])[None, None]
    with FrigateDetector(door.endpoint, graphs.fixed(path, [head])) as frigate:
        rows = frigate.detect(BLACK)
    assert rows[:2].tolist() == [[6, 1, 0, 0, 0.25, 0.25], [5, 0.5, 0.5, 0, 1, 0.75]]
    assert not rows[2:].any()


def test_people_side_by_side_stay_apart_and_one_object_has_one_class(door, path):
    people = [[70, 40, 10, 30, 0.9, 0], [82, 40, 10, 30, 0.8, 0], [71, 40, 10, 30, 0, 0.7]]
    head = np.pad(np.float32(people), [(0, 20), (0, 0)]).T[None]
    with FrigateDetector(door.endpoint, graphs.fixed(path, [head]), "yologeneric") as frigate:
        rows = frigate.detect(BLACK)
    np.testing.assert_allclose(rows[:3, [0, 1, 3]], [[0, 0.9, 65 / 96], [0, 0.8, 77 / 96], [0] * 3])


def check_sampled(frigate, layout, dtype, white):
    picture = np.random.default_rng(4).integers(0, 255, (1, HEIGHT, WIDTH, 3), np.uint8)
    crop = (picture / (255 / white)).astype(dtype)
    head = (crop.ravel()[graphs.SAMPLED] / np.float32(white)).reshape(graphs.SAMPLED_SHAPE)
    assert check(frigate.detect(laid_out(crop, layout)), reference.ssd, [head]) >= 3


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("float32", 1), ("float32", 255)])
@pytest.mark.parametrize("taken", LAYOUTS)
def test_any_layout_reaches_a_network_of_any_layout(door, path, taken, dtype, white):
    graphs.sampler(path, white, layout=taken, dtype=dtype)
    with FrigateDetector(door.endpoint, path) as frigate:
        for sent in LAYOUTS * 2:
            check_sampled(frigate, sent, dtype, white)


def test_floats_reach_a_network_of_half_precision_and_free_size(door, path):
    graphs.sampler(path, 255, layout="nchw", dtype="float16", size=("height", "width"))
    with FrigateDetector(door.endpoint, path) as frigate:
        for sent in LAYOUTS:
            check_sampled(frigate, sent, "float32", 255)


def test_outputs_that_change_their_form_are_learnt_anew(door, path):
    random = np.random.default_rng(5)
    with FrigateDetector(door.endpoint, graphs.echo_any_shape(path, 3), "yologeneric") as frigate:
        for count, scores in [(100, 3), (100, 10), (100, 10), (50, 10), (100, 3)]:
            [head] = narrowed(yolo(random, count, scores))
            assert check(frigate.detect(packed([head.shape, head])), reference.yolo, [head]) >= 5


GOOD = {"shape": [1, HEIGHT, WIDTH, 3], "dtype": "float32", "model_type": "ssd"}
FAILURES = [
    (GOOD | {"model_type": "yolov99"}, 1, 'model_type is "yolov99", expected one of yologeneric'),
    (GOOD | {"model_type": "yolox"}, 1, "are float32[1, 1, 1, 7], expected (1, 126, 5 + classes)"),
    (GOOD | {"model_type": "yologeneric"}, 1, "expected (1, 4 + classes, boxes) or its transpose"),
    (GOOD | {"model_type": "yolonas"}, 1, "expected (boxes, 7)"),
    (GOOD | {"model_type": "rfdetr"}, 1, "expected boxes (1, queries, 4) and logits"),
    (GOOD | {"model_type": "dfine"}, 1, 'expected "images" and "orig_target_sizes"'),
    (GOOD | {"dtype": "uint8"}, 1 / 4, "set input_dtype to float or float_denorm"),
    (GOOD | {"dtype": "complex64"}, 2, 'dtype is "complex64", expected uint8 or float32'),
    (GOOD | {"shape": [1, 32, 48, 3]}, 1 / 4, "set the network's width and height"),
    (GOOD | {"shape": [2, 32, 96, 3]}, 1, "expected one picture of three channels"),
    (GOOD | {"shape": [1, -1, 96, 3]}, 1, "expected four sizes of 1 or more"),
    (GOOD | {"shape": [1, 2**62, 2**62, 3]}, 1, "4611686018427387904"),
    (GOOD | {"shape": "big"}, 1, "expected four sizes"),
    (GOOD, 1 / 2, "the crop has 36864 bytes, expected 73728"),
    (GOOD, None, "expected one frame after the header"),
    (b"\xff{", 1, r'the header is "\xff{"'),
    (b"[1]", 1, "expected JSON with model_request, model_data or shape"),
    (b"[" * 100_000, 1, "the header has 100000 bytes"),
]


@pytest.mark.parametrize("cases", [FAILURES[:6], FAILURES[6:12], FAILURES[12:]])
def test_a_failure_gives_zeros_and_is_counted_and_logged_once(path, cases):
    with detector_server() as server:
        with FrigateDetector(server.endpoint, graphs.one_box(path, 3)) as frigate:
            for header, share, cause in cases:
                for _ in range(3):
                    frigate.send(header, *([bytes(int(BLACK.nbytes * share))] if share else []))
                    assert not frigate.receive_rows().any()
                assert cause in server.log.splitlines()[-1]
                assert (frigate.detect(BLACK) == graphs.one_box_rows(3)).all()
        assert server.log.count("detects nothing") == len(cases)
        assert server.metric("tensormill_detector_crops_total", outcome="failed") == 3 * len(cases)
        assert server.metric("tensormill_detector_crops_total", outcome="ok") == len(cases)


def test_ever_new_failures_do_not_flood_the_log(path):
    with detector_server() as server:
        with FrigateDetector(server.endpoint, graphs.one_box(path, 3)) as frigate:
            for number in range(200):
                frigate.model_type = f"type {number}"
                assert not frigate.detect(BLACK).any()
        assert 1 <= server.log.count("detects nothing") <= 16


def test_a_head_that_has_its_own_nms_is_refused(door, path):
    head = np.zeros((1, 300, 6), np.float32)
    head[0, 0] = [10, 10, 40, 50, 0.01, 2]
    with FrigateDetector(door.endpoint, graphs.fixed(path, [head]), "yologeneric") as frigate:
        assert not frigate.detect(BLACK).any()
    assert "exported without NMS" in door.log
