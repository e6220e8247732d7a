"""Each caller's own state, state that starts from an input, and state that grows."""

import re

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import ROOT, wait_until
from kserve import connect, refused, tensor
from raw import (
    LARGE,
    SUM,
    Stub,
    array,
    fails,
    inline,
    occupied,
    ones,
    request,
    typed,
    wait_for_queue,
)
from state import get, listing, method, put

CAMERAS = {"door": np.full((360, 320), 30, np.uint8), "yard": np.full((360, 320), 220, np.uint8)}


@pytest.fixture
def cameras(start_server):
    return start_server("--models", ROOT / "pipelines")


def share(stub, frame, *bound, **fields):
    reply = stub.run([inline(frame, name="frame"), *bound], pipeline="motion_heatmap", **fields)
    return array(reply.outputs[0])


def test_still_cameras_with_keys_of_their_own_see_no_motion(cameras):
    with Stub(cameras.address) as stub:
        for _ in range(2):
            assert [share(stub, frame, state_key=key) for key, frame in CAMERAS.items()] == [0, 0]
        assert share(stub, CAMERAS["yard"], state_key="door") == 1
        assert (get(stub, "motion_heatmap@door").min(), get(stub, "motion_heatmap@yard").max()) == (
            1,
            0,
        )
        assert len(listing(stub)) == 4


@pytest.mark.parametrize("ids", [(1, 2), ("door", "yard")])
def test_a_kserve_sequence_is_a_key(cameras, ids):
    with connect(cameras.address) as stock, Stub(cameras.address) as stub:

        def infer(frame, **sequence):
            return stock.infer("motion_heatmap", [tensor(frame, "frame")], **sequence).as_numpy(
                "share"
            )

        for start in (True, False):
            for key, frame in zip(ids, CAMERAS.values(), strict=True):
                assert infer(frame, sequence_id=key, sequence_start=start) == 0
        assert infer(CAMERAS["yard"], sequence_id=ids[0]) == 1
        assert infer(CAMERAS["door"], sequence_id=ids[0], sequence_start=True) == 0
        assert get(stub, f"motion_heatmap@{ids[0]}").max() == 0
        with refused("INVALID_ARGUMENT", "uint8"):
            infer(np.zeros((3, 2)), sequence_id=ids[0], sequence_end=True)
        assert infer(CAMERAS["yard"], sequence_id=ids[0], sequence_end=True) == 1
        assert list(listing(stub)) == [
            f"motion_heatmap.previous@{ids[1]}",
            f"motion_heatmap@{ids[1]}",
        ]


def test_binding_a_part_of_the_state_is_refused(cameras):
    heat, previous = (
        {"name": name, "resident": {"name": name}} for name in ("old_heat", "previous")
    )
    frame = CAMERAS["door"]
    with Stub(cameras.address) as stub:
        with fails("INVALID_ARGUMENT", 'binds "old_heat" and not "previous"', "state_key"):
            share(stub, frame, heat)
        given = inline(np.zeros((180, 320), np.float32), name="previous")
        with fails("INVALID_ARGUMENT", 'binds "previous" and not "old_heat"'):
            share(stub, frame, given)
        with fails("INVALID_ARGUMENT", 'binds "old_heat" and not "small"'):
            share(stub, frame, heat, given)
        with fails("INVALID_ARGUMENT", 'binds "old_heat" and not "previous"'):
            share(stub, frame, heat, outputs=[{"name": "small", "resident": {"name": "mine"}}])
        assert not listing(stub)
        assert share(stub, frame, heat, previous) == 0
        assert list(listing(stub)) == ["old_heat", "previous"]


def test_a_key_applies_to_a_request_s_own_tensors(stub, name):
    reply = stub.run([inline(1)], outputs=[{"resident": {"name": name}}], state_key="a@b")
    assert reply.outputs[0].resident.name == reply.residents[0].name == f"{name}@a@b"
    with fails("INVALID_ARGUMENT", '"@"'):
        stub.run([{"resident": {"name": f"{name}@a"}}], state_key="b")


def test_a_key_hides_no_tensor_that_is_only_read(stub, name):
    mask = typed([], "INT64", resident={"name": name, "initial": {"int_value": 1}})
    assert array(stub.run([mask], state_key="door").outputs[0]) == 1
    put(stub, name, 0)
    with fails("FAILED_PRECONDITION", f'"{name}@door" does not exist'):
        stub.run([mask], state_key="door")
    put(stub, f"{name}@door", 5)
    assert array(stub.run([mask], state_key="door").outputs[0]) == 5


def test_state_starts_from_an_input_or_a_step_and_takes_its_size(placement, name):
    def kept(role, dtype, **source):
        return {"name": role, "dtype": dtype, "resident": {"name": name + role, **source}}

    inputs = [
        kept("average", "FLOAT32", initial_from="frame"),
        kept("peak", "UINT8", initial_from="rows", initial={"int_value": 7}),
    ]
    blend = {"affine": {"scale": [0.25]}, "accumulate": {"factor": 0.75}}
    steps = [
        {"inputs": ["frame", "average"], "outputs": ["mean"], "reorder": blend},
        {"inputs": ["frame"], "outputs": ["rows"], "reduce": {"op": "MAX", "axes": [1]}},
        {"inputs": ["rows", "peak"], "outputs": ["most"], "map": {"op": "MAX"}},
    ]
    outputs = [
        {"name": "mean", "resident": {"name": name + "average"}},
        {"name": "most", "resident": {"name": name + "peak"}},
    ]
    frame = np.uint8([[0, 4, 4], [8, 16, 12]])
    with Stub(placement.server.address) as stub:

        def run(x, steps=steps):
            return stub.run(
                [inline(x, name="frame"), *inputs], steps, outputs, placement=placement.name.upper()
            )

        with fails("INVALID_ARGUMENT", 'initial_from is "rows"'):
            run(frame, [{**steps[2], "inputs": ["frame", "peak"]}, *steps[:2]])
        placement.check(run(frame).execution.device)
        assert_array_equal(get(stub, name + "average"), np.float32(frame), strict=True)
        assert get(stub, name + "peak").tolist() == [7, 16]
        run(frame * 5)
        assert_array_equal(get(stub, name + "average"), frame * 2)
        with fails("INVALID_ARGUMENT", "float32[2, 3]"):
            run(frame.T)


def test_a_file_whose_state_cannot_start_is_refused(start_server, tmp_path):
    page = (ROOT / "docs/pipelines.md").read_text()
    text = re.search(r"```textproto\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "a.txtpb").write_text(text.replace('initial_from: "frame"', 'initial_from: "frme"'))
    with pytest.raises(RuntimeError, match=r'a\.txtpb:4: .*initial_from is "frme"'):
        start_server("--models", tmp_path)


def test_rows_are_appended(placement, name):
    rows = np.arange(3 * 55, dtype=np.int16).reshape(-1, 3)
    more = {"append": True, "location": "GPU" if placement.name == "gpu" else "HOST"}
    with Stub(placement.server.address) as stub:
        for version, part in enumerate(np.split(rows, np.arange(11).cumsum()[:-1]), 1):
            assert put(stub, name, part, **more) == version
        for wrong in (rows[0], rows[:, :2], rows.astype(np.int32), np.int16(1)):
            with fails("INVALID_ARGUMENT", "append"):
                put(stub, name, wrong, **more)
        gallery, grown = {"resident": {"name": name}}, [{"resident": {"name": name, **more}}]
        with fails("INVALID_ARGUMENT", "is 55"):
            stub.run([gallery, inline([0, 55])], [{"gather": {}}], grown)
        assert_array_equal(get(stub, name), rows, strict=True)
        [info] = stub.run([gallery, inline([54, 0])], [{"gather": {}}], grown).residents
        placement.check(info.device)
        assert_array_equal(get(stub, name), np.vstack([rows, rows[[54, 0]]]), strict=True)


def test_appending_copies_the_tensor_only_now_and_then(start_server):
    server = start_server("--resident-limit", "16MiB", "--state-dir", "off")
    row, sizes = np.ones((1, 1 << 15), np.uint8), set()
    with Stub(server.address) as stub:
        for count in range(512):
            put(stub, "gallery", row, append=True)
            if count % 4 == 3:
                sizes.add(server.metric("tensormill_memory_bytes", kind="host") // row.size // 4)
        with fails("RESOURCE_EXHAUSTED", "resident limit"):
            put(stub, "gallery", row, append=True)
        assert get(stub, "gallery").sum() == 16 << 20
    assert len(sizes) < 20


def test_a_listing_tells_whether_a_write_that_was_sent_has_happened(start_server):
    server = start_server("--threads", "1")
    with Stub(server.address) as stub:
        put(stub, "kept", 0)
        with occupied(server):
            writer = stub.unary.future(
                request([ones(LARGE)], [SUM], [{"resident": {"name": "kept"}}])
            )
            wait_for_queue(server, 1)
            assert not method(stub, "ListResidents")({"prefix": "other"}, timeout=120).residents
            with fails("DEADLINE_EXCEEDED"):
                method(stub, "ListResidents")({}, timeout=0.2)
            listed = method(stub, "ListResidents").future({}, timeout=120)
        assert listed.result().residents[0].version == writer.result().residents[0].version == 2


def test_a_delete_that_is_cancelled_while_it_waits_does_not_happen(start_server):
    server = start_server("--threads", "1")
    with Stub(server.address) as stub:
        put(stub, "kept", 0)
        with occupied(server):
            reader = stub.unary.future(
                request(
                    [ones(LARGE), {"resident": {"name": "kept"}}], [{"map": {"op": "ADD"}}, SUM]
                )
            )
            wait_for_queue(server, 1)

            def delete_waits():
                """A second reader can join the first, unless a writer stands between them."""
                try:
                    stub.run([{"resident": {"name": "kept"}}], timeout_seconds=0.2)
                except grpc.RpcError:
                    return True

            deleting = method(stub, "DeleteResident").future({"name": "kept"})
            wait_until(delete_waits, "the delete to wait")
            deleting.cancel()
            wait_until(lambda: not delete_waits(), "the delete to leave")
        reader.result(120)
        assert get(stub, "kept") == 0


def test_a_long_scatter_into_a_resident_tensor_can_be_stopped(start_server):
    server = start_server("--grace-seconds", "0")
    kept = {"resident": {"name": "kept"}}
    inputs = [kept, typed([16_000, 1], "INT64", fill={}), typed([], fill={"int_value": 1})]
    scatter = request(inputs, [{"scatter": {"reduction": "ADD"}}], [kept])
    with Stub(server.address) as stub:
        put(stub, "kept", np.zeros((1, 1 << 22), np.float32))
        with fails("DEADLINE_EXCEEDED"):
            stub.unary(scatter, timeout=0.3)
        assert (listing(stub)["kept"].version, get(stub, "kept").any()) == (1, False)
        started = server.cpu_seconds() + 0.2
        running = stub.unary.future(scatter)
        wait_until(lambda: server.cpu_seconds() > started, "the scatter to run")
        server.restart()
        assert running.exception(60)
    with Stub(server.address) as stub:
        assert not get(stub, "kept").any()
