"""Resident tensors from Python: keys, starting values, growth and restarts."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from harness import ROOT
from tensormill import Fill, Request, Resident

FRAME = np.arange(6000, dtype=np.uint8).reshape(60, 100)


def same(result, expected):
    assert_array_equal(result, expected, strict=True)


@pytest.fixture
def piped(start_server):
    server = start_server("--models", ROOT / "pipelines")
    with tensormill.Client(server.address, timeout=120) as client:
        yield client


def still(level):
    return np.full((270, 320), level, np.uint8)


@pytest.mark.parametrize("way", ["bound", "keyed"])
def test_each_camera_has_its_own_state_through_one_client(piped, way):
    for version in (1, 2):
        for camera, level in (("door", 30), ("yard", 200)):
            inputs, key = {"frame": still(level)}, camera if way == "keyed" else ""
            names = [f"motion_heatmap@{camera}", f"motion_heatmap.previous@{camera}"]
            if way == "bound":
                names = [f"{camera}/heat", f"{camera}/last"]
                inputs |= {"old_heat": Resident(names[0]), "previous": Resident(names[1])}
            share, *written = piped.run("motion_heatmap", inputs, state_key=key)
            assert share == 0
            assert [(info.name, info.version) for info in written] == [(n, version) for n in names]
    assert len(piped.list_residents()) == 4


def test_a_key_gives_a_request_its_own_tensors_of_their_own_types(client, name):
    request = Request()
    request.output(request.map(Resident(name), 1, "add", out=Resident(name)), "new")
    starts = {"door": np.zeros(5000, np.uint8), "yard": np.zeros((3, 4000), np.float32)}
    for key, start in starts.items():
        client.put_resident(f"{name}@{key}", start)
    for turn in (1, 2):
        for key, start in starts.items():
            info, new = client.run(request, state_key=key)
            assert (info.name, info.version) == (f"{name}@{key}", turn + 1)
            same(new, start + turn)
            assert client.plan(request, state_key=key)[1] == (start.shape, start.dtype)

    async def main():
        async with tensormill.AsyncClient(client.address) as other:
            assert (await other.plan(request, state_key="door"))[1].shape == (5000,)
            return (await other.run(request, state_key="door"))["new"]

    same(asyncio.run(main()), starts["door"] + 3)


def test_an_average_starts_as_the_first_frame(client, name):
    for frame, expected in ((FRAME, FRAME), (FRAME * 0, FRAME * 0.75)):
        average = Resident(name, initial=frame, dtype=np.float32)
        client.reorder(frame, scale=0.25, accumulate=average, factor=0.75, out=average)
        same(client.get_resident(name), expected.astype(np.float32))


def test_state_starts_from_a_result_or_as_a_constant_of_its_shape(client, name):
    request = Request()
    frame = request.input("frame")
    small = request.map(request.reorder(frame, slices=np.s_[::2, ::2]), 100, "min")
    small = request.map(small, 1, "add")
    last = Resident(f"{name}/last", initial=small)
    heat = Resident(f"{name}/heat", 10, like=small, dtype=np.uint32)
    moved = request.map(request.map(small, last, "abs_difference"), 0, "greater")
    request.map(heat, moved, "add", out=heat)
    request.output(small, out=last)
    for key, first in (("a", FRAME), ("b", FRAME[:8])):
        for frame in (first, first, first * 0):
            client.run(request, [frame], state_key=key)
        same(client.get_resident(f"{name}/heat@{key}"), np.uint32(10) + (first[::2, ::2] > 0))


def test_a_missing_tensor_reads_as_any_operand(client, name):
    same(client.get_resident(Resident(name, [1, 2])), np.array([1, 2]))
    same(client.get_resident(Resident(name, like=FRAME)), FRAME * 0)
    client.put_resident(f"{name}/other", FRAME)
    same(client.get_resident(Resident(name, Resident(f"{name}/other"))), FRAME)
    request = Request()
    request.map(request.input("now"), request.input("before"), "subtract")
    same(client.run(request, [FRAME, Resident(name, FRAME)])[0], FRAME * 0)


def test_a_pipeline_s_state_starts_as_one_of_its_inputs(piped):
    inputs = {"frame": FRAME, "previous": Resident("last", initial=FRAME)}
    assert piped.run("motion", inputs)["share"] == 0
    with pytest.raises(tensormill.InvalidArgumentError, match="the pipeline does not get"):
        piped.run("motion", inputs | {"frame": FRAME + 1})


def test_a_gallery_is_read_as_it_grows(client, name):
    gallery = Resident(name, Fill((0, 500), np.float32), append=True)
    rows = np.random.default_rng(0).random((12, 500), np.float32)
    for count in range(0, 12, 2):
        for _ in range(2):
            same(client.get_resident(gallery), rows[:count])
            same(client.map(gallery, 2, "multiply"), rows[:count] * 2)
        assert client.put_resident(gallery, rows[count : count + 2]).shape == (count + 2, 500)
    assert tensormill.is_shared(client.get_resident(gallery))
    with pytest.raises(tensormill.InvalidArgumentError, match="500"):
        client.put_resident(gallery, rows[:, :7])


def test_a_request_that_grows_what_it_reads_writes_once_a_call(start_server):
    log, request = Resident("log", Fill((0, 2000), np.int64), append=True), Request()
    request.output(log, "before")
    request.output(request.input("row"), out=log)
    with tensormill.Client((server := start_server()).address, timeout=120) as client:
        client.put_resident(log, np.full((1, 2000), 0))
        for turn in range(1, 7):
            before, info = client.run(request, [np.full((1, 2000), turn)])
            assert (before[:, 0].tolist(), info.version) == (list(range(turn)), turn + 1)
    # The client learns from its first stale plan.
    assert server.metric("tensormill_requests_total", status="INVALID_ARGUMENT") == 1


def test_reads_succeed_while_another_caller_changes_the_shape(client, name):
    sizes = [3000, 5000, 3, 4000] * 25
    client.put_resident(name, Fill(3000, np.int64, 3000))
    with ThreadPoolExecutor() as threads, tensormill.Client(client.address) as other:
        writes = threads.submit(lambda: [other.put_resident(name, Fill(n, "i8", n)) for n in sizes])
        for _ in sizes:
            result = client.get_resident(name)
            assert set(result) == {result.size}
        writes.result()


def test_a_crash_keeps_a_durable_write_and_a_stop_all_but_transient_ones(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path / "state", "--save-seconds", "3600")
    with tensormill.Client(server.address, timeout=120) as client:
        assert client.info().store == tensormill.Store(str(tmp_path / "state"), 3600, "")
        client.put_resident(Resident("durable", durable=True), FRAME)
        server.restart(signal.SIGKILL)
        same(client.get_resident("durable"), FRAME)

        assert client.put_resident(Resident("scratch", transient=True), FRAME).transient
        assert client.put_resident("scratch", FRAME).transient
        plain = client.put_resident("plain", FRAME)
        assert (plain.transient, plain.lost) == (False, False)
        server.restart()
        assert [info.name for info in client.list_residents()] == ["durable", "plain"]
