"""Named pipelines: the shipped ones, binding, and files as people save and mistype them."""

import re

import numpy as np
import pytest
import tritonclient.grpc as triton

from harness import ROOT, Server
from kserve import connect, tensor
from raw import Stub, array, fails, inline, typed

# Version 1 of the format. Every later release must load this text as it stands.
TALLY = """\
# Adds weighted counts to a total that the server keeps.
format_version: 1
description: "Zähler"
inputs { name: "counts" dtype: INT32 shape: -1 example_shape: 4 }
inputs { name: "weight" dtype: INT32 default_value { values { ints: 2 } } }
inputs { name: "total" dtype: INT32 default_value { resident { name: "tally" initial {} } } }
constants { name: "bias" dtype: INT32 raw: "\\001\\000\\000\\000" }
steps { inputs: ["counts", "weight"] map { op: MULTIPLY } }
steps { outputs: "sum" reduce { op: SUM } }
steps { inputs: ["sum", "bias"] outputs: "added" map { op: ADD } }
steps { inputs: ["added", "total"] outputs: "new_total" map { op: ADD } }
outputs { name: "added" dtype: INT32 }
outputs { name: "new_total" dtype: INT32 resident { name: "tally" ttl_seconds: 600 } }
"""
COUNTS = inline([1, 2, 3], np.int32)


@pytest.fixture
def serve(start_server, tmp_path):
    def start(text=TALLY, name="tally.txtpb"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return start_server("--models", tmp_path)

    return start


@pytest.fixture(scope="module")
def shipped(placement, gpu_module):
    """shipped(name, **inputs) runs a pipeline through both services, and gives its outputs."""
    module = gpu_module if placement.name == "gpu" else "none"
    with (
        Server("--models", ROOT / "pipelines", gpu_module=module) as server,
        Stub(server.address) as stub,
        connect(server.address) as stock,
    ):

        def run(pipeline, **inputs):
            given = [inline(x, name=name) for name, x in inputs.items()]
            reply = stub.run(given, pipeline=pipeline, placement=placement.name.upper())
            placement.check(reply.execution.device)
            given = [tensor(x, name) for name, x in inputs.items()]
            other = stock.infer(pipeline, given, parameters={"placement": placement.name})
            for output in reply.outputs:
                np.testing.assert_array_equal(
                    other.as_numpy(output.name), array(output), strict=True
                )
            return {output.name: array(output) for output in reply.outputs}

        yield run


def test_detector_and_classifier_inputs(shipped, frames):
    batch = frames[:2, 100:196, 200:331]
    scaled = batch.transpose(0, 3, 1, 2) / np.float32(255)
    np.testing.assert_array_equal(shipped("rgb_to_nchw", frames=batch)["images"], scaled)
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    got = shipped("imagenet_input", frames=batch)["images"]
    np.testing.assert_allclose(got, (scaled - mean) / std, atol=1e-6)


def test_top5(shipped):
    logits = np.random.default_rng(0).standard_normal((3, 1000), np.float32)
    got = shipped("top5", logits=logits)
    np.testing.assert_array_equal(got["classes"], np.argsort(-logits)[:, :5])
    np.testing.assert_array_equal(got["scores"], -np.sort(-logits)[:, :5])


def test_segmentation_mask(shipped):
    logits = np.random.default_rng(0).standard_normal((1, 21, 33, 47), np.float32)
    got = shipped("segmentation_mask", logits=logits)
    np.testing.assert_array_equal(got["mask"], logits.argmax(1).astype(np.uint8), strict=True)
    np.testing.assert_array_equal(got["areas"], np.bincount(got["mask"].ravel(), minlength=256))


@pytest.mark.parametrize("threshold", [None, 60])
def test_motion(shipped, frames, threshold):
    frame, previous = frames[:2, :, :, 1]
    extra = {} if threshold is None else {"threshold": np.uint8(threshold)}
    got = shipped("motion", previous=previous, frame=frame, **extra)
    moving = np.abs(frame.astype(int) - previous) > (threshold or 25)
    np.testing.assert_array_equal(got["moving"], moving)
    assert got["share"] == pytest.approx(moving.mean(), rel=1e-6)
    assert got["share"] > 0


def test_defaults_and_resident_tensors(serve):
    server = serve()
    with Stub(server.address) as stub, connect(server.address) as stock:
        added, total = stub.run([COUNTS], pipeline="tally").outputs
        assert (added.name, array(added), total.resident.name) == ("added", 13, "tally")

        # Asking for some outputs does not keep the others from their resident tensors.
        weight = inline(10, np.int32)
        reply = stub.run([COUNTS, weight], outputs=[{"name": "added"}], pipeline="tally")
        assert [array(output) for output in reply.outputs] == [61]
        assert [(info.name, info.version) for info in reply.residents] == [("tally", 2)]

        counts = [tensor(np.int32([5]), "counts")]
        assert [o.name for o in stock.infer("tally", counts).get_response().outputs] == ["added"]
        result = stock.infer("tally", counts, outputs=[triton.InferRequestedOutput("new_total")])
        assert result.as_numpy("new_total") == 13 + 61 + 11 + 11
        metadata = stock.get_model_metadata("tally")
        listed = [described.name for described in [*metadata.inputs, *metadata.outputs]]
        assert listed == ["counts", "weight", "added"]


def test_a_caller_binds_its_own_resident_tensor(serve):
    with Stub(serve().address) as stub:
        mine = {"name": "total", "resident": {"name": "mine", "initial": {"int_value": 100}}}
        outputs = [{"name": "new_total", "resident": {"name": "mine"}}, {"name": "new_total"}]
        reply = stub.run([COUNTS, mine], outputs=outputs, pipeline="tally")
        assert array(reply.outputs[1]) == 113
        assert [(info.name, info.ttl_seconds) for info in reply.residents] == [("mine", 600)]

        # The output follows the input, and the file's tensor is left alone.
        for expected in (13, 26):
            other = {"name": "total", "resident": {"name": "other"}}
            reply = stub.run([COUNTS, other], outputs=[{"name": "new_total"}], pipeline="tally")
            assert array(reply.outputs[0]) == expected
            assert [(info.name, info.ttl_seconds) for info in reply.residents] == [("other", 600)]


def test_calls_that_do_not_fit(serve):
    server = serve()
    with Stub(server.address) as stub:
        for inputs, extra, words in [
            ([], {}, 'input "counts" is missing, expected int32[-1]'),
            ([inline([1.0])], {}, "is float64[1], expected int32[-1]"),
            ([typed([1, 1], "INT32", fill={})], {}, "is int32[1, 1], expected int32[-1]"),
            ([COUNTS | {"name": "bias"}], {}, '"bias" is unknown, expected one of "counts"'),
            ([COUNTS, COUNTS | {"name": "counts"}], {}, "given twice"),
            ([COUNTS] * 4, {}, "input 3: is one too many"),
            ([COUNTS], {"outputs": [{"name": "sum"}]}, '"sum" is unknown, expected one of "added"'),
            ([COUNTS], {"steps": [{"reduce": {"op": "SUM"}}]}, "both a pipeline and steps"),
        ]:
            with fails("INVALID_ARGUMENT", words):
                stub.run(inputs, pipeline="tally", **extra)
        with fails("NOT_FOUND", '"talley" is unknown', "tally"):
            stub.run([COUNTS], pipeline="talley")
    assert server.metric("tensormill_requests_total", op="tally") == 8
    assert "talley" not in server.metrics()
    assert server.metric("tensormill_resident_tensors") == 0


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        (TALLY.encode("utf-8-sig"), "tally.txtpb"),
        (TALLY.replace("\n", "\r\n"), "tally.TXTPB"),
        (TALLY.replace("\n", "\r"), "tally.pbtxt"),
        (TALLY.replace(" ", "\t").rstrip(), "tally.textproto"),
    ],
    ids=["byte order mark", "windows", "old mac", "tabs"],
)
def test_files_as_people_save_them(serve, tmp_path, saved, name):
    (tmp_path / "._tally.txtpb").write_bytes(b"\0\5")
    (tmp_path / "tally.txtpb~").write_text("an editor's backup")
    server = serve(saved, name)
    with Stub(server.address) as stub:
        assert array(stub.run([COUNTS], pipeline="tally").outputs[0]) == 13
    assert '"tally.txtpb~" is not served' in server.log


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("format_version: 1", "", 1, "format_version is missing, expected 2 or 1"),
        ("format_version: 1", "format_version: 3 novelty: 1", 2, "format_version is 3, expected 2"),
        ("reduce {", "reduse {", 9, 'no field named "reduse"'),
        ("op: SUM", "op: TOTAL", 9, "TOTAL"),
        ("op: SUM", "", 9, "step 1 (reduce): op is missing"),
        ("op: SUM", "op: SUM axes: 3", 9, "step 1 (reduce): axes"),
        ('["sum", "bias"]', '["sum", "bais"]', 10, '"bais" is unknown'),
        ('"weight" dtype', "“weight” dtype", 5, ""),
        ('"weight" dtype: INT32', '"weight"', 5, "dtype is missing"),
        ("ints: 2", "ints: [2, 3]", 5, "has 2 numbers, expected 1"),
        ("example_shape: 4", "example_shape: [4, 4]", 4, "example_shape is [4, 4]"),
        ("example_shape: 4", "default_value { fill {} }", 4, "has no shape"),
        ("\\001", "", 7, "raw has 3 bytes, expected 4"),
        ('name: "bias"', 'name: "weight"', 7, '"weight" is taken'),
        ('"added" dtype: INT32', '"added" dtype: INT64', 12, "is int32[], expected int64[]"),
    ],
)
def test_a_broken_file_stops_start_up(serve, old, new, line, cause):
    assert old in TALLY
    with pytest.raises(RuntimeError, match=rf"tally\.txtpb:{line}: .*{re.escape(cause)}"):
        serve(TALLY.replace(old, new))


@pytest.mark.parametrize(
    ("saved", "name", "cause"),
    [
        (TALLY.encode("utf-16"), "tally.txtpb", "UTF-16"),
        (TALLY[:-3], "tally.txtpb", "tally.txtpb:13: "),
        ("", "tally.txtpb", "format_version is missing"),
        (TALLY, "pipeline.txtpb", "that name is reserved or another file has it"),
        (TALLY, "tally (1).txtpb", "expected a name of letters"),
    ],
    ids=["utf-16", "cut short", "empty", "a label's name", "a copy's name"],
)
def test_a_file_that_cannot_be_served_says_why(serve, saved, name, cause):
    with pytest.raises(RuntimeError, match=cause):
        serve(saved, name)


def test_a_missing_directory_stops_start_up(start_server, tmp_path):
    with pytest.raises(RuntimeError, match=r"--models .*nowhere: No such file"):
        start_server("--models", tmp_path / "nowhere")


@pytest.mark.parametrize("name", ["resize", "Softmax"])
def test_a_file_keeps_its_name_when_an_op_takes_it_too(serve, name):
    server = serve(TALLY, f"{name}.txtpb")
    with Stub(server.address) as stub:
        assert array(stub.run([COUNTS], pipeline=name).outputs[0]) == 13
    with connect(server.address) as client:
        assert client.get_model_metadata(name).inputs[0].name == "counts"
    assert ("not ONNX's op" in server.log) == (name == "Softmax")
