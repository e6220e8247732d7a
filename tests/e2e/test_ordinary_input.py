"""Input as people have it gives the result that they expect, or a refusal that names the cause."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import ROOT, Server
from kserve import connect, infer
from raw import Stub, array, fails, inline, typed

PICTURE = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)


@pytest.fixture
def run(placement):
    """run(step, *arrays, **output) gives the step's first result."""
    with Stub(placement.server.address) as stub:

        def run_step(step, *arrays, **output):
            reply = stub.run(
                [inline(x) for x in arrays], [step], [output], placement=placement.name.upper()
            )
            placement.check(reply.execution.device)
            return array(reply.outputs[0])

        yield run_step


@pytest.fixture(scope="module")
def shipped():
    with Server("--models", ROOT / "pipelines") as server, Stub(server.address) as stub:
        yield stub


def test_default_result_types_hold_the_result(run):
    x = PICTURE[:48]
    assert_array_equal(run({"reduce": {"op": "SUM"}}, x), x.sum(), strict=True)
    assert_allclose(run({"reduce": {"op": "MEAN"}}, x), x.mean(), strict=True)
    assert_allclose(run({"reduce": {"op": "L2"}}, x), np.linalg.norm(x), strict=True)
    scaled = x / np.float32(255)
    assert_array_equal(run({"reorder": {"affine": {"divisor": [255]}}}, x), scaled, strict=True)
    assert_array_equal(run({"map": {"op": "DIVIDE"}}, x, np.uint8(255)), scaled, strict=True)


def test_a_destination_fixes_the_type(run):
    x = np.uint8([200, 101])
    assert_array_equal(run({"reduce": {"op": "SUM"}}, x, dtype="INT32"), np.int32(301), strict=True)
    assert_array_equal(
        run({"reduce": {"op": "MEAN"}}, x, dtype="UINT8"), np.uint8(150), strict=True
    )
    halved = run({"reorder": {"affine": {"scale": [0.5]}}}, x, dtype="UINT8", shape=[2])
    assert_array_equal(halved, np.uint8([100, 50]), strict=True)


def test_kserve_keeps_onnx_s_types(server):
    with connect(server.address) as stock:
        for model, expected in (("ReduceSum", 45), ("ReduceMean", 150), ("ReduceL2", 224)):
            [result], _ = infer(stock, model, np.uint8([200, 101]))
            assert_array_equal(result, np.uint8([expected]), strict=True)


def test_a_grey_frame_may_have_a_channel_axis(run):
    grey = {"image": {"source": "GRAY"}}
    frame = PICTURE[:48, :64]
    assert_array_equal(run(grey, frame[..., None]), frame[None, None], strict=True)
    assert run(grey, np.stack([frame] * 2)[..., None]).shape == (2, 1, 48, 64)
    assert run({"image": {"source": "GRAY", "batch": True}}, frame[..., None]).shape == (
        48,
        1,
        64,
        1,
    )
    for source, channels in (("GRAY", 3), ("I420", 4)):
        with fails("INVALID_ARGUMENT", "colour picture"):
            run({"image": {"source": source}}, np.zeros((48, 66, channels), np.uint8))


@pytest.mark.parametrize(("height", "rows", "top"), [(853, 426, 107), (855, 428, 106)])
def test_a_letterbox_rounds_halves_to_even(run, height, rows, top):
    step = {"image": {"source": "GRAY", "height": 640, "width": 640, "letterbox": True}}
    column = run(step, np.full((height, 1280), 255, np.uint8))[0, 0, :, 0]
    assert np.flatnonzero(column).tolist() == list(range(top, top + rows))


@pytest.mark.parametrize("source", ["NV12", "I420"])
@pytest.mark.parametrize(
    ("height", "width", "shape"), [(5, 8, (8, 8)), (5, 7, (59,)), (4, 6, (36,))]
)
def test_yuv_frames_of_odd_sizes(run, source, height, width, shape):
    def convert(luma, u, v, shape, **size):
        chroma = np.stack([u, v], -1 if source == "NV12" else 0)
        frame = np.concatenate([luma.ravel(), chroma.ravel()]).reshape(shape)
        return run({"image": {"source": source, **size}}, frame)

    size = {"frame_height": height, "frame_width": width}
    rows, columns = (height + 1) // 2, (width + 1) // 2
    luma, u, v = (
        PICTURE[: 2 * rows, : 2 * columns],
        PICTURE[9:][:rows, :columns],
        PICTURE[20:][:rows, :columns],
    )
    even = convert(luma, u, v, (3 * rows, 2 * columns))
    assert_array_equal(
        convert(luma[:height, :width], u, v, shape, **size), even[..., :height, :width]
    )
    grey = np.full_like(u, 128)
    white = convert(np.full((height, width), 235, np.uint8), grey, grey, shape, **size)
    assert_array_equal(white, np.full((1, 3, height, width), 255, np.uint8), strict=True)


def test_many_small_crops_of_a_large_frame(stub):
    frame = np.add.outer(np.arange(2160) // 64, np.arange(3840) // 64).astype(np.uint8)
    cells = np.random.default_rng(0).integers(0, 33, (40_000, 2))
    crops = np.hstack([cells, cells + 1]) * 64
    step = {"image": {"source": "GRAY", "height": 4, "width": 4, "filter": "AREA"}}
    images = array(stub.run([inline(frame), inline(crops)], [step]).outputs[0])
    assert_array_equal(images[:, 0, 3, 3], cells.sum(1))


def test_onnx_s_largest_max_output_boxes(placement):
    boxes = np.tile(np.float32([0, 0, 1, 1]), (1, 1 << 16, 1))
    scores = np.zeros((1, 1, 1 << 16), np.float32)
    scores[0, 0, 7] = 1
    half = np.float32([0.5])
    with connect(placement.server.address) as stock:
        [picks], device = infer(
            stock,
            "NonMaxSuppression",
            boxes,
            scores,
            np.int64([2**63 - 1]),
            half,
            half,
            placement=placement.name,
        )
    placement.check(device)
    assert picks.tolist() == [[0, 0, 7]]


def test_work_that_could_hang_a_gpu_stays_off_it(gpu):
    count = 1 << 17
    inputs = [typed([count, 4], fill={}), typed([count], fill={}), *[typed([], fill={})] * 2]
    steps = [{"outputs": ["", "count"], "nms": {"max_total": count}}]
    with Stub(gpu.server.address) as stub:
        assert stub.run(inputs, steps).execution.device == "cpu"
        with fails("INVALID_ARGUMENT", "step 0", "too long"):
            stub.run(inputs, steps, placement="GPU")


def people(count):
    """A YOLOv8 head with separate boxes whose scores fall from 0.9."""
    heads = np.zeros((1, 84, 8400), np.float32)
    places = np.arange(count)
    heads[0, :5, :count] = np.broadcast_arrays(
        places % 10 * 60 + 30, places // 10 * 60 + 30, 20, 20, 0.9 - places / 200
    )
    return heads


def detect(stub, heads, *more):
    reply = stub.run([inline(heads), *more], pipeline="yolo_detections")
    return {output.name: array(output) for output in reply.outputs}


@pytest.mark.parametrize(
    ("found", "count", "truncated"), [(50, 20, True), (20, 20, False), (0, 0, False)]
)
def test_a_caller_can_tell_that_more_were_found(shipped, found, count, truncated):
    result = detect(shipped, people(found))
    assert (result["count"], result["truncated"]) == (count, truncated)
    assert result["detections"].shape == (1, 20, 6)


def test_a_yolov5_head_is_refused(shipped):
    with fails("INVALID_ARGUMENT", "float32[1, 25200, 85]", "YOLOv5"):
        detect(shipped, np.zeros((1, 25200, 85), np.float32))


def test_plain_numbers_take_a_pipeline_s_declared_type(shipped):
    threshold = {"name": "score_threshold", "values": {"doubles": [0.8725]}}
    window = {"name": "window", "shape": [4], "values": {"ints": [0, 0, 100, 100]}}
    result = detect(shipped, people(50), threshold, window)
    assert result["count"] == 6
    assert_allclose(result["detections"][0, 0], [0, 0.9, 0.2, 0.2, 0.4, 0.4], rtol=1e-6)
    frames = [inline(PICTURE)] * 2
    assert shipped.run([*frames, {"fill": {"double_value": 30}}], pipeline="motion").outputs
    for values in ({"ints": [300]}, {"doubles": [0.5]}):
        with fails("INVALID_ARGUMENT", "values[0]", "uint8"):
            shipped.run([*frames, {"values": values}], pipeline="motion")


def test_a_plan_that_fails_is_counted_under_its_pipeline(start_server):
    server = start_server("--models", ROOT / "pipelines")
    with Stub(server.address) as stub:
        stub.run([typed([1, 9])], pipeline="top5", plan_only=True)
        with fails("INVALID_ARGUMENT"):
            stub.run([typed([1, 2])], pipeline="top5", plan_only=True)
    assert server.metric("tensormill_requests_total", op="top5", status="INVALID_ARGUMENT") == 1
    assert server.metric("tensormill_requests_total", op="plan") == 1


NARROW = """format_version: 1
inputs { name: "x" dtype: UINT8 shape: [-1, -1, -1] }
constants { name: "seven" dtype: INT8 fill { int_value: 7 } }
steps { inputs: "x" reduce { op: SUM } }
steps { outputs: "sum" reorder { dtype: FLOAT32 } }
steps { inputs: "x" reduce { op: MEAN } }
steps { reorder { affine { divisor: 7 } } }
steps { outputs: "scaled" reorder { dtype: FLOAT32 } }
steps { inputs: ["x", "seven"] map { op: DIVIDE } }
steps { reduce { op: L2 } }
steps { outputs: "norm" reorder { dtype: FLOAT32 } }
steps { inputs: "x" outputs: "images" image { source: GRAY } }
outputs { name: "sum" dtype: FLOAT32 }
outputs { name: "scaled" dtype: FLOAT32 }
outputs { name: "norm" dtype: FLOAT32 }
outputs { name: "images" dtype: UINT8 shape: [-1, 1, -1, -1] }
"""


def test_a_version_1_file_keeps_its_meaning(start_server, tmp_path):
    (tmp_path / "old.txtpb").write_text(NARROW)
    (tmp_path / "new.txtpb").write_text(NARROW.replace("version: 1", "version: 2"))
    x = np.uint8([200, 101]).reshape(2, 1, 1)
    with Stub(start_server("--models", tmp_path).address) as stub:
        old, new = (
            [array(output) for output in stub.run([inline(x)], pipeline=name).outputs]
            for name in ("old", "new")
        )
    assert (old[:3], old[3].shape) == ([45, 21, 31], (2, 1, 1, 1))
    assert_allclose(new[:3], [301, 21.5, np.hypot(200, 101) / 7], rtol=1e-6)
    assert new[3].shape == (1, 1, 2, 1)


def test_the_first_release_s_files_give_what_today_s_do(start_server, shipped):
    random = np.random.default_rng(1)
    rgb, logits = (
        random.integers(0, 256, (2, 6, 8, 3), np.uint8),
        random.random((1, 9, 6, 8), np.float32),
    )
    calls = {
        "detector_input": [PICTURE[None]],
        "imagenet_input": [rgb],
        "motion": [PICTURE, PICTURE[::-1]],
        "motion_heatmap": [PICTURE],
        "rgb_to_nchw": [rgb],
        "segmentation_mask": [logits],
        "top5": [logits[0, 0]],
        "yolo_detections": [people(50)],
    }
    directory = Path(__file__).parent / "pipelines_v1"
    assert {path.stem for path in directory.iterdir()} == set(calls)
    with Stub(start_server("--models", directory).address) as old:
        for name, arrays in calls.items():
            then, now = (
                stub.run([inline(x) for x in arrays], pipeline=name).outputs
                for stub in (old, shipped)
            )
            assert list(then) == now[: len(then)], name
