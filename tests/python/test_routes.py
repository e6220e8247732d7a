"""How tensors travel, and what becomes of shared memory."""

import errno
import fcntl
import os
import resource

import grpc
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from mirror import ATTACH, DETACH, PREPARE, RUN, RUN_PREPARED, failure
from tensormill import _memfd, _pool, _run, _segments

LARGE = np.arange(64 * 96, dtype=np.float32).reshape(64, 96)


def routes():
    ran = tensormill.last_execution()
    return (*ran.input_routes, *ran.output_routes)


def segments():
    """The size of each that this process has made and maps, by its address."""
    return {start: segment.size for start, segment in _segments._by_start.items()}


def shared(client, x):
    copy = client.empty(x.shape, x.dtype)
    copy[...] = x
    return copy


VIEWS = {
    "whole": lambda x: x,
    "rows": lambda x: x[3:],
    "gaps": lambda x: x[1:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "transposed": lambda x: x.reshape(4, 16, 96).transpose(2, 0, 1),
    "broadcast": lambda x: np.broadcast_to(x[5], (40, 96)),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, axis=1),
    "new axis": lambda x: x[:, None, 1:],
    "other dtype": lambda x: x.view(ml_dtypes.bfloat16),
    "dlpack": lambda x: np.from_dlpack(x[2:]),
    "buffer": lambda x: np.frombuffer(x.data, np.int32)[7:],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("route", ["shared", "staged", "inline"])
def test_any_view_arrives(mirror, view, route):
    with tensormill.Client(mirror.address, shared_memory=route != "inline") as client:
        x = view(shared(client, LARGE) if route == "shared" else LARGE)
        result = client.reorder(x)
    assert routes()[0] == route
    assert (result.shape, result.dtype, result.tobytes()) == (x.shape, x.dtype, x.tobytes())
    assert result.flags.writeable
    assert result.flags.aligned


@pytest.mark.parametrize("x", [LARGE, LARGE[0, :5].copy()], ids=["large", "small"])
def test_what_the_server_cannot_read_in_place_is_converted(client, x):
    misaligned = client.empty(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    misaligned[...] = x
    for given in (misaligned, shared(client, x.astype(">f4")), np.asfortranarray(x), x.tolist()):
        assert_array_equal(client.reorder(given), x)
        assert routes()[0] != "shared"


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(client, shape):
    x = shared(client, np.full(shape, 7, np.int16))
    assert_array_equal(client.reorder(x), x, strict=True)


def test_small_arrays_go_inline_and_are_not_planned(client, mirror):
    assert_array_equal(client.reorder([1, 2, 3]), [1, 2, 3])
    assert routes() == ("inline", "inline")
    assert not mirror.plans


def test_a_result_lies_in_shared_memory_and_is_planned_once(client, mirror):
    first = client.reorder(LARGE)
    assert routes() == ("staged", "shared")
    client.reorder(first)
    assert routes() == ("shared", "shared")
    assert len(mirror.plans) == 1


@pytest.mark.parametrize(
    ("make", "route"),
    [
        (lambda c: c.empty((64, 200), "f4")[::-1, 8:200:2], "shared"),
        (lambda c: np.empty((96, 64), "f4").T, "staged"),
        (lambda c: c.empty((64, 96), ">f4"), "staged"),
    ],
)
def test_out_is_written_and_returned(client, make, route):
    out = make(client)
    assert client.reorder(LARGE, out=out) is out
    assert routes()[1] == route
    assert_array_equal(out, LARGE)


def test_out_may_overlap_an_input(client):
    x = shared(client, LARGE)
    client.reorder(x[::-1], out=x)
    assert routes() == ("shared", "staged")
    assert_array_equal(x, LARGE[::-1])


def test_segments_are_reused_but_never_under_a_live_result(client, mirror):
    kept = client.reorder(LARGE)[5:]
    for value in range(20):
        client.reorder(LARGE + value)
    assert_array_equal(kept, LARGE[5:])
    ends = [end for request in mirror.requests for end in (*request.inputs, *request.outputs)]
    assert len({end.shared_memory.name for end in ends}) == 3


def test_kept_results_take_a_bounded_number_of_segments(client):
    before = len(segments())
    kept = [client.reorder(LARGE + value) for value in range(3 * _pool.MAX_LENT_SEGMENTS)]
    assert [result[0, 0] for result in kept] == list(range(len(kept)))
    assert len(segments()) - before <= _pool.MAX_LENT_SEGMENTS + 3


def test_spare_memory_is_bounded(client, monkeypatch):
    monkeypatch.setattr(_pool, "MAX_IDLE_BYTES", 1 << 20)
    before = segments()
    for rows in range(1, 40):
        client.reorder(np.zeros((rows, 4096), np.float32))
    assert sum(size for _, size in segments().items() - before.items()) <= 1 << 20


def test_segments_of_a_failed_request_are_not_used_again(client, mirror):
    mirror.hook = lambda *_: failure(grpc.StatusCode.UNAVAILABLE, "it may still write")
    with pytest.raises(tensormill.UnavailableError):
        client.reorder(LARGE)
    mirror.hook = lambda *_: None
    client.reorder(LARGE)
    first, second = (
        {end.shared_memory.name for end in (*r.inputs, *r.outputs)} for r in mirror.requests
    )
    assert not first & second


@pytest.mark.parametrize(
    ("protocol", "obstacle"),
    [("grpc", ""), ("direct", "descriptors are dropped"), ("direct", "no room to attach")],
)
def test_all_goes_inline_to_a_server_that_does_not_share(client, mirror, obstacle):
    mirror.shares_memory = obstacle != "descriptors are dropped"
    mirror.refusals = {ATTACH: grpc.StatusCode.RESOURCE_EXHAUSTED}
    out = client.empty(LARGE.shape, LARGE.dtype)
    client.reorder(shared(client, LARGE), out=out)
    assert routes() == ("inline", "inline")
    assert_array_equal(out, LARGE)
    assert len(mirror.requests) == 1


def test_all_goes_inline_when_memory_is_short(client, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = segments()
    with monkeypatch.context() as full:
        full.setattr(os, "posix_fallocate", refuse)
        x = shared(client, LARGE)
        assert not tensormill.is_shared(x)
        assert_array_equal(client.reorder(x), LARGE)
        assert routes() == ("inline", "inline")
        assert set(segments()) <= set(before)
    client.reorder(x)
    assert routes() == ("staged", "shared")


def test_segments_leave_a_quarter_of_a_small_container_free(client, monkeypatch, tmp_path):
    (limit := tmp_path / "memory.max").write_text(f"{8 << 20}\n")
    (tmp_path / "memory.stat").write_text(f"anon {2 << 20}\nfile {5 << 20}\nshmem {1 << 20}\n")
    monkeypatch.setattr(_memfd, "_CGROUP", tmp_path)
    assert tensormill.is_shared(client.empty(3 << 20, np.uint8))
    large = client.empty(4 << 20, np.uint8)
    assert not tensormill.is_shared(large)
    client.reorder(large)
    assert routes() == ("inline", "inline")
    limit.write_text("max\n")
    assert tensormill.is_shared(client.empty(4 << 20, np.uint8))
    with pytest.raises(MemoryError):
        client.empty(1 << 55, np.uint8)


def test_many_arrays_leave_most_descriptors_to_the_program(run_script):
    run_script(f"""
        import resource
        resource.setrlimit({resource.RLIMIT_NOFILE}, (128, 128))
        arrays = [client.empty(5000) for _ in range(1000)]
        assert sum(map(tensormill.is_shared, arrays)) == 32
        assert len(os.listdir("/proc/self/fd")) < 48
        for i in (0, 999):
            arrays[i][:] = i
            assert set(client.reorder(arrays[i])) == {{i}}
    """)


def test_a_segment_is_sealed_has_no_holes_and_goes_with_its_last_view(client):
    view = client.empty(1 << 20, np.uint8)[5:]
    descriptor = _segments.locate(view)[0].memfd.descriptor
    assert not os.get_inheritable(descriptor)
    assert fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
    found = os.fstat(descriptor)
    assert found.st_blocks * 512 >= 1 << 20
    client.close()
    view[:] = 1
    del view
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)
    with open("/proc/self/maps") as maps:
        assert not [line for line in maps if f" {found.st_ino} " in line and "memfd" in line]


def test_a_new_array_is_never_taken_for_a_dropped_one(client, mirror):
    for value in range(300):
        assert client.reorder(shared(client, np.array([value]))) == value
    assert mirror.frames.count(ATTACH) == 300
    assert mirror.frames.count(DETACH) >= 299
    assert mirror.connections == 1


def test_a_repeated_call_is_prepared_once_wherever_its_arrays_lie(client, mirror):
    rows, out = shared(client, LARGE), client.empty(LARGE.shape, LARGE.dtype)
    for row, target in zip(rows, out, strict=True):
        client.reorder(row, out=target)
    assert_array_equal(out, LARGE)
    assert [mirror.frames.count(kind) for kind in (ATTACH, PREPARE, RUN_PREPARED)] == [2, 1, 64]


def test_a_repeated_call_takes_the_short_cut(client, monkeypatch):
    x, out, small = shared(client, LARGE), shared(client, LARGE), np.zeros(3)
    request = tensormill.Request()
    request.map(request.input("x"), 2, "add")
    calls = {
        ("inline", "inline"): lambda: client.reorder(small, out=np.empty(3)),
        ("shared", "shared"): lambda: client.reorder(x[::-1], out=out[::-1]),
        ("shared", "inline", "shared"): lambda: client.run(request, [x])[0],
        ("inline", "resident"): lambda: client.put_resident("x", small) and small,
    }
    for call in calls.values():
        call()
    monkeypatch.setattr(_run, "Transfer", None)
    x += 1
    small += 1
    for expected, call in calls.items():
        assert call().sum() == (small if expected[0] == "inline" else x).sum()
        assert routes() == expected


def test_a_repeated_call_notices_what_has_changed_about_its_arrays(client):
    x, out = shared(client, LARGE), shared(client, LARGE)
    misaligned = client.empty(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    misaligned[...] = LARGE
    for source, target, expected in [
        (x, out, ("shared", "shared")),
        (x, out, ("shared", "shared")),
        (x, x, ("shared", "staged")),
        (misaligned, out, ("staged", "shared")),
        (x, misaligned, ("shared", "staged")),
        (LARGE, out, ("staged", "shared")),
    ]:
        assert_array_equal(client.reorder(source, out=target), LARGE)
        assert routes() == expected
    out.flags.writeable = False
    with pytest.raises(tensormill.InvalidArgumentError, match="read-only"):
        client.reorder(x, out=out)


def test_more_kinds_of_call_than_can_be_prepared(client):
    for size in [*range(300)] * 2:
        assert client.reorder(np.arange(size)).tolist() == list(range(size))


@pytest.mark.parametrize("obstacle", ["too long", "no room"])
def test_a_request_that_cannot_be_prepared_is_sent_whole(client, mirror, obstacle):
    if obstacle == "no room":
        mirror.refusals = {PREPARE: grpc.StatusCode.RESOURCE_EXHAUSTED}
    request, out = tensormill.Request(), client.empty((2, *LARGE.shape), LARGE.dtype)[1, ::-1]
    x = request.input("x" * (70000 if obstacle == "too long" else 1))
    request.map(x, np.arange(3), "add", out=out)
    request.output(x, "result")
    given = shared(client, LARGE[::-1])[::-1]  # Kept, so that no DETACH follows the request.
    assert_array_equal(client.run(request, [given])["result"], LARGE)
    assert_array_equal(out, LARGE)
    assert routes() == ("shared", "inline", "shared", "shared")
    assert (mirror.frames[-1], len(mirror.requests)) == (RUN, 1)
    assert mirror.requests[0].inputs[1].raw == np.arange(3).tobytes()


def test_spare_memory_goes_with_a_client_that_a_result_outlives(mirror):
    before = len(segments())
    result = tensormill.Client(mirror.address).reorder(LARGE)
    assert len(segments()) <= before + 1
    assert_array_equal(result, LARGE)


def test_the_collector_may_return_a_result_while_the_pool_is_searched(run_script):
    run_script("""
        import gc
        pool, size = client._dispatcher.pool, 1 << 14
        for segment in [pool.take(size) for _ in range(30)]:
            pool.give(segment)
        for allocations in range(40):
            gc.collect()
            cycle = [pool.lend(pool.take(size), (size,), np.dtype("u1"))]
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + allocations)
            pool.give(pool.take(size))
            gc.set_threshold(700)
    """)
