"""Clients, requests and arrays that are copied, or that reach another process."""

import copy
import os
import pickle
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from mirror import elements
from tensormill import Request, Resident, _pool, _segments

LARGE = np.arange(5000, dtype=np.float32)
COPIES = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@COPIES
def test_a_copy_of_a_client_has_its_options_and_nothing_else(client, mirror, copied):
    client.reorder(LARGE)
    other = copied(client.with_options(priority=3))
    client.close()
    with other:
        assert_array_equal(other.reorder(LARGE + 1), LARGE + 1)
    first, second = (
        {end.shared_memory.name for end in (*r.inputs, *r.outputs)} for r in mirror.requests
    )
    assert not first & second
    assert (mirror.requests[1].priority, mirror.requests[1].timeout_seconds) == (3, 60)


@COPIES
def test_a_copy_of_a_reply_has_its_own_elements(client, copied):
    request = Request()
    request.output(LARGE, "same")
    reply = client.run(request)
    other = copied(reply)
    reply["same"][:] = 7
    assert_array_equal(other["same"], LARGE)
    assert other.execution == reply.execution


@COPIES
def test_a_copy_of_a_request_can_be_extended_and_run(client, mirror, copied):
    request, constant = Request(), client.empty(LARGE.shape, LARGE.dtype)
    constant[:] = 1
    x = request.input("x")
    request.map(request.map(x, 2, "add"), Resident("old", initial=x), "add")
    request.output(request.map(request.quantize(x, 0.5, 3), constant, "add"))
    other = copied(request)
    other.output(constant)
    constant[:] = 2
    client.run(other, [LARGE])
    shared = [elements(t) for t in mirror.requests[0].inputs if t.HasField("shared_memory")]
    assert [x[-1] for x in shared] == [LARGE[-1], 1, 2]


@pytest.mark.parametrize("size", [2048, 2049])
def test_parent_and_child_each_have_their_own_results(run_script, size):
    run_script(f"""
        scores = client.reorder(np.full({size}, 7, np.float32))
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            scores[:1000] -= 1
            client.reorder(np.full(1000, 5, np.float32), out=scores[1000:2000])
            os.write(to_parent, b"!")
            os.read(from_parent, 1)
            os._exit(client.reorder(scores)[::1000].tolist() != [6, 5, 7])
        os.close(to_parent)
        os.read(from_child, 1)
        unchanged = (scores == 7).all()
        scores += 1
        os.write(to_child, b"!")
        assert (unchanged, os.waitpid(child, 0)[1]) == (True, 0)
        assert (client.reorder(scores) == 8).all()
    """)


@pytest.mark.parametrize("room", [True, False], ids=["room", "no room"])
def test_a_child_shares_an_array_from_empty(run_script, room):
    run_script(f"""
        if not {room}:
            tensormill._segments.MAX_SEGMENTS = 0
        sheet = client.empty((2, 5000))
        assert tensormill.is_shared(sheet) == {room}
        if (child := os.fork()) == 0:
            sheet[0] = 1
            client.reorder(np.full(5000, 2.0), out=sheet[1])
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert [set(row) for row in sheet] == [{{1}}, {{2}}]
    """)


def test_a_child_has_its_own_copy_of_a_result_that_a_call_is_writing(run_script, mirror):
    mirror.hook = lambda request, _: time.sleep(request.priority)
    run_script("""
        import threading, time
        result = client.reorder(np.zeros(5000))
        slow = client.with_options(priority=1).reorder
        (thread := threading.Thread(target=lambda: slow(np.ones(5000), out=result))).start()
        while thread.is_alive() and not tensormill._segments.locate(result)[0]._writers:
            time.sleep(0.001)
        wait, go = os.pipe()
        if (child := os.fork()) == 0:
            result[:] = 5
            os.write(go, b"!")
            os._exit(set(client.reorder(result)) != {5})
        os.read(wait, 1)
        thread.join()
        assert (os.waitpid(child, 0)[1], set(result)) == (0, {1})
    """)


def test_the_server_is_not_let_write_to_an_array_that_another_process_maps(client):
    out = client.empty(LARGE.shape, LARGE.dtype)
    _segments.locate(out)[0].forked = True
    assert_array_equal(client.reorder(LARGE, out=out), LARGE)
    assert tensormill.last_execution().output_routes == ("staged",)


def test_a_fork_leaves_alone_the_memory_of_a_result_that_has_just_been_dropped(client, monkeypatch):
    """Another thread may drop a result, and stage an input in its memory, while a fork begins."""
    results, staged = [client.reorder(LARGE) for _ in range(2)], []
    make_private = _segments.Segment.make_private

    def as_another_thread(segment, **options):
        if results:
            results.clear()
            staged.extend(client._dispatcher.pool.take(LARGE.nbytes) for _ in range(3))
            staged[:] = [(other, other.memfd) for other in staged]
        make_private(segment, **options)

    monkeypatch.setattr(_segments.Segment, "make_private", as_another_thread)
    _pool.before_fork()
    for segment, memfd in staged:
        segment.buffer[:3] = b"new"
        assert os.pread(memfd.descriptor, 3, 0) == b"new"
