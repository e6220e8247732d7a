"""Tensors that the server keeps between requests."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from harness import wait_until
from tensormill import Fill, Request, Resident

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def kept(placement, name):
    """kept(initial=None, **options) names this test's tensor, which lives on `placement`."""
    location = "gpu" if placement.name == "gpu" else "host"
    return lambda *initial, **options: Resident(name, *initial, location=location, **options)


def test_put_get_list_and_delete(placement, placed, kept, name):
    info = placed.put_resident(kept(), X)
    placement.check(info.device)
    assert info == tensormill.ResidentInfo(name, (3, 4), X.dtype, 1, info.device, 48, 0)
    assert_array_equal(placed.get_resident(name), X, strict=True)
    assert placed.sum(Resident(name)) == X.sum()

    other = placed.put_resident(name + "/é b", [1])
    assert placed.list_residents(name) == [info, other]
    assert placed.list_residents(name + "/") == [other]
    placed.delete_resident(name)
    assert placed.list_residents(name) == [other]
    for call in (placed.get_resident, placed.delete_resident):
        with pytest.raises(tensormill.NotFoundError, match=name):
            call(name)


def test_a_heatmap_is_created_on_first_use_and_updated(placed, kept, name):
    heat = kept(Fill((3, 4), np.int32, 10))
    assert placed.sum(heat) == 120
    assert placed.list_residents(name) == []
    for version in (1, 2, 3):
        assert (
            placed.scatter(heat, [[0, 1], [2, 3], [0, 1]], 1, reduction="add", out=heat).version
            == version
        )
    expected = np.full((3, 4), 10, np.int32)
    expected[0, 1], expected[2, 3] = 16, 13
    assert_array_equal(placed.get_resident(name), expected, strict=True)
    with pytest.raises(tensormill.InvalidArgumentError, match=name):
        placed.sum(kept(Fill((4, 3), np.int32)))


def test_a_running_average(placed, kept):
    average, expected = kept(Fill(X.shape, np.float32)), np.zeros_like(X)
    for i in range(5):
        frame = (X * i).astype(np.uint8)
        placed.reorder(frame, scale=0.25, accumulate=average, factor=0.75, out=average)
        expected = frame * np.float32(0.25) + expected * np.float32(0.75)
    assert_array_equal(placed.get_resident(average), expected, strict=True)


def test_a_scatter_needs_no_room_for_a_second_copy(start_server):
    server = start_server("--memory-limit", "64MiB", "--resident-limit", "48MiB")
    with tensormill.Client(server.address, timeout=60) as client:
        client.put_resident("heat", Fill(40 << 20, np.uint8))
        heat = Resident("heat")
        client.scatter(heat, [[5]], 1, reduction="add", out=heat)
        assert client.sum(heat) == 1
        with pytest.raises(tensormill.ResourceExhaustedError):
            client.put_resident("heat", Fill(40 << 20, np.uint8))


def test_a_result_follows_a_resident_that_changes_shape(placed, kept, name):
    for size in (5000, 3000, 9000, 9000, 3):
        placed.put_resident(kept(), np.arange(size))
        assert_array_equal(placed.get_resident(name), np.arange(size), strict=True)
    placed.put_resident(kept(), np.uint8([200]))
    assert_array_equal(placed.map(Resident(name), 1, "add"), np.uint8([201]), strict=True)


def test_a_write_may_depend_on_the_version(placed, kept, name):
    assert placed.put_resident(kept(if_version=0), X).version == 1
    for stale in (0, 2):
        with pytest.raises(tensormill.AbortedError, match=f"has version 1, expected {stale}"):
            placed.put_resident(kept(if_version=stale), X + 1)
    assert_array_equal(placed.get_resident(name), X)
    assert placed.put_resident(kept(if_version=1), X + 1).version == 2
    with pytest.raises(tensormill.AbortedError):
        placed.delete_resident(kept(if_version=1))
    placed.delete_resident(kept(if_version=2))


def test_the_quota_counts_bytes_held(start_server):
    server = start_server("--resident-limit", "1MiB")
    half = Fill(1 << 19, np.uint8)
    with tensormill.Client(server.address, timeout=60) as client:
        for name in ("a", "b", "b"):
            client.put_resident(name, half)
        with pytest.raises(tensormill.ResourceExhaustedError, match="1048576"):
            client.put_resident("c", Fill(1, np.uint8))
        assert [info.name for info in client.list_residents()] == ["a", "b"]
        client.delete_resident("a")
        client.put_resident("c", half)


def test_a_tensor_goes_once_its_time_to_live_has_passed(placed, kept, name):
    placed.put_resident(Resident(name + "-long", ttl=3600), X)
    assert placed.put_resident(name + "-long", X).ttl == 3600
    assert placed.put_resident(kept(ttl=0.05), X).ttl == 0.05
    wait_until(lambda: len(placed.list_residents(name)) == 1, "the tensor to expire")
    assert placed.list_residents(name)[0].name == name + "-long"
    with pytest.raises(tensormill.NotFoundError):
        placed.get_resident(name)


def test_concurrent_updates_act_one_after_another(placement, placed, kept):
    size, threads, turns = (256, 8, 5) if placement.emulated else (1 << 16, 16, 25)
    counts = kept(Fill(size, np.int32))
    request = Request()
    new = request.scatter(counts, np.arange(size)[:, None], 1, reduction="add", out=counts)
    request.output(request.min(new))
    request.output(request.max(new))

    def work(_):
        seen = [
            (info.version, *ends) for info, *ends in (placed.run(request) for _ in range(turns))
        ]
        assert len(set(placed.get_resident(counts))) == 1
        return seen

    with ThreadPoolExecutor(threads) as pool:
        seen = sorted(row for rows in pool.map(work, range(threads)) for row in rows)
    assert seen == [(i, i, i) for i in range(1, threads * turns + 1)]


def test_conditional_writes_lose_no_update(client, name):
    client.put_resident(name, 0)
    read = Request()
    read.output(Resident(name))

    def add_one(_):
        while True:
            reply = client.run(read)
            unchanged = Resident(name, if_version=reply.residents[name].version)
            with contextlib.suppress(tensormill.AbortedError):
                return client.put_resident(unchanged, reply[0] + 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert client.get_resident(name) == 100


@pytest.mark.parametrize("fault", ["its own index", "a later index", "a version"])
def test_a_failed_request_changes_no_tensor(placed, kept, name, fault):
    first = kept()
    second, third = (dataclasses.replace(first, name=name + end) for end in "23")
    before = [placed.put_resident(resident, X) for resident in (first, second)]

    request = Request()
    rows = [[0], [1], [3 if fault == "its own index" else 2]]
    updated = request.scatter(first, rows, 1, reduction="add", out=first)
    request.reorder(updated, out=third)
    picked = request.gather(updated, [0, 1, 3 if fault == "a later index" else 2])
    guarded = dataclasses.replace(second, if_version=7 if fault == "a version" else 1)
    request.reorder(picked, accumulate=second, out=guarded)
    with pytest.raises((tensormill.InvalidArgumentError, tensormill.AbortedError), match=r"is 3|7"):
        placed.run(request)

    assert placed.list_residents(name) == before
    for resident in (first, second):
        assert_array_equal(placed.get_resident(resident), X)


def test_a_tensor_on_a_gpu_draws_its_requests_and_never_moves(gpu, name):
    with tensormill.Client(gpu.server.address, timeout=60) as client:
        gpu.check(client.put_resident(Resident(name, location="gpu"), X).device)
        assert client.sum(Resident(name)) == X.sum()
        gpu.check(tensormill.last_execution().device)
        assert name in tensormill.last_execution().reason
        gpu.check(client.put_resident(name, X).device)
        with pytest.raises(tensormill.FailedPreconditionError, match="never moves"):
            client.put_resident(Resident(name, location="host"), X)
        with pytest.raises(tensormill.FailedPreconditionError, match=name):
            client.with_options(placement="cpu").sum(Resident(name))


def test_a_gpu_can_update_a_tensor_on_the_host(gpu, name):
    heat = Resident(name, Fill(4, np.int32))
    with tensormill.Client(gpu.server.address, placement="gpu", timeout=60) as client:
        for _ in range(2):
            assert client.scatter(heat, [[1]], 1, reduction="add", out=heat).device == "cpu"
            gpu.check(tensormill.last_execution().device)
        assert client.get_resident(name).tolist() == [0, 2, 0, 0]
