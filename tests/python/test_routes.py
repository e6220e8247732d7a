"""How tensors travel, and what becomes of shared memory."""

import errno
import os
import signal
import types

import grpc
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from mirror import failure
from tensormill import _pool, _segments

LARGE = np.arange(64 * 96, dtype=np.float32).reshape(64, 96)


def routes():
    ran = tensormill.last_execution()
    return (*ran.input_routes, *ran.output_routes)


def segments_of(pid):
    return list(_segments.DIRECTORY.glob(f"tensormill-py-{pid}-*"))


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
    before = len(segments_of(os.getpid()))
    kept = [client.reorder(LARGE + value) for value in range(3 * _pool.MAX_LENT_SEGMENTS)]
    assert [result[0, 0] for result in kept] == list(range(len(kept)))
    assert len(segments_of(os.getpid())) - before <= _pool.MAX_LENT_SEGMENTS + 3


def test_spare_memory_is_bounded(client, monkeypatch):
    monkeypatch.setattr(_pool, "MAX_IDLE_BYTES", 1 << 20)
    before = set(segments_of(os.getpid()))
    for rows in range(1, 40):
        client.reorder(np.zeros((rows, 4096), np.float32))
    assert sum(p.stat().st_size for p in set(segments_of(os.getpid())) - before) <= 1 << 20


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


def test_all_goes_inline_to_a_server_that_does_not_share(client, mirror):
    mirror.shares_memory = False
    out = client.empty(LARGE.shape, LARGE.dtype)
    client.reorder(shared(client, LARGE), out=out)
    assert routes() == ("inline", "inline")
    assert_array_equal(out, LARGE)
    assert len(mirror.requests) == 1


def test_all_goes_inline_when_the_directory_is_full(client, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = segments_of(os.getpid())
    with monkeypatch.context() as full:
        full.setattr(os, "posix_fallocate", refuse)
        x = shared(client, LARGE)
        assert not tensormill.is_shared(x)
        assert_array_equal(client.reorder(x), LARGE)
        assert routes() == ("inline", "inline")
        assert set(segments_of(os.getpid())) <= set(before)
    client.reorder(x)
    assert routes() == ("staged", "shared")


def test_copies_leave_half_of_a_small_directory_free(client, monkeypatch):
    space = types.SimpleNamespace(f_frsize=4096, f_blocks=1000, f_bavail=501)
    monkeypatch.setattr(os, "statvfs", lambda _: space)
    client.reorder(LARGE)
    assert routes() == ("inline", "inline")
    client.reorder(shared(client, LARGE))
    assert routes() == ("shared", "inline")


def test_a_segment_is_private_has_no_holes_and_goes_with_its_last_view(client):
    descriptors = len(os.listdir("/proc/self/fd"))
    view = client.empty(1 << 20, np.uint8)[5:]
    path = _segments.locate(view)[0].path
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.stat().st_blocks * 512 >= 1 << 20
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    client.close()
    view[:] = 1
    del view
    assert not path.exists()


def test_an_array_still_works_once_its_segment_is_unlinked(client):
    x = shared(client, LARGE)
    client.reorder(x)
    for path in segments_of(os.getpid()):
        path.unlink()
    assert_array_equal(client.reorder(x), LARGE)
    assert routes() == ("staged", "shared")


MAKE_SEGMENTS = """
    x = client.empty(10**5)
    y = client.reorder(np.zeros(10**5))
    assert tensormill.is_shared(x) and tensormill.is_shared(y)
    print(os.getpid(), flush=True)
"""


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3)])
def test_segments_are_removed_at_exit(run_script, ending, status):
    assert not segments_of(int(run_script(f"{MAKE_SEGMENTS}    {ending}", status)))


def test_the_next_client_removes_what_a_killed_one_left_and_no_more(client, run_script):
    mine = client.empty(10)
    killed = int(run_script(MAKE_SEGMENTS + "    os.kill(os.getpid(), 9)", -signal.SIGKILL))
    run_script("client.empty(1); os._exit(0)")
    assert not segments_of(killed)
    assert _segments.locate(mine)[0].path.exists()
