"""RunStream with several requests in flight."""

import time

import grpc
import numpy as np
import pytest

from harness import wait_until
from raw import LARGE, SUM, Stub, array, inline, occupied, ones, request, typed, wait_for_queue
from tensormill import _schema


def ids(replies):
    return [reply.id for reply in replies]


def stream_limit(stub):
    method = stub.channel.unary_unary(_schema.SERVICE + "GetServerInfo")
    info = _schema.message("GetServerInfoResponse").FromString(method(b"", timeout=60))
    return info.limits.max_stream_requests


def settled(read):
    """What `read` gives once it has stopped changing. A slow machine only weakens the test."""
    previous, value = None, read()
    while value != previous:
        time.sleep(0.3)
        previous, value = value, read()
    return value


def test_replies_echo_ids_in_order_and_all_come_before_the_end(placement):
    largest = 12 if placement.emulated else 24
    counts = 2 ** np.random.default_rng(0).integers(0, largest, 100)
    with Stub(placement.server.address) as stub, stub.stream() as stream:
        for i, count in enumerate(counts):
            stream.send(request([ones(count)], [SUM], id=str(i), placement=placement.name.upper()))
        stream.end()
        replies = list(stream.call)
    assert [(r.id, array(r.outputs[0])) for r in replies] == [
        (str(i), count) for i, count in enumerate(counts)
    ]
    for reply in replies:
        placement.check(reply.execution.device)


def test_only_a_reply_that_opts_out_passes_earlier_ones(narrow_server):
    with Stub(narrow_server.address) as stub, stub.stream() as stream:
        with occupied(narrow_server):
            stream.send(request([ones(LARGE)], [SUM], id="large"))
            stream.send(request([ones(1)], [SUM], id="in order"))
            stream.send(request([ones(1)], [SUM], id="passing", reply_out_of_order=True))
            assert ids(stream.receive(1)) == ["passing"]
        assert ids(stream.receive(2)) == ["large", "in order"]


def test_a_failed_request_gets_its_own_status_and_the_stream_goes_on(stub):
    messages = {
        "INVALID_ARGUMENT": request([typed([2], raw=bytes(3))]),
        "NOT_FOUND": request([{"resident": {"name": "none"}}]),
        "UNAVAILABLE": request([ones(1)], placement="GPU"),
        "DEADLINE_EXCEEDED": request([ones(1 << 30)], [SUM], timeout_seconds=1e-9),
        "OK": request([ones(3)], [SUM]),
    }
    with stub.stream() as stream:
        for code, message in messages.items():
            message.id = code
            stream.send(message)
        replies = stream.receive(len(messages))
    assert [(r.id, r.error.code) for r in replies] == [
        (code, grpc.StatusCode[code].value[0]) for code in messages
    ]
    assert all(reply.error.message and not reply.outputs for reply in replies[:-1])
    assert array(replies[-1].outputs[0]) == 3


def test_requests_that_share_a_resident_run_in_the_order_sent(stub, name):
    state = typed([], "INT64", name="state", resident={"name": name, "initial": {}})
    random = np.random.default_rng(0)
    expected, history = 0, []
    with stub.stream() as stream:
        for i in range(60):
            # state = state * -1 + count, with work and priorities that invite reordering.
            count = int(random.choice([1, 1000, LARGE]))
            steps = [
                {"inputs": ["ones"], "outputs": ["count"], **SUM},
                {"inputs": ["count", "state"], "outputs": ["new"], "map": {"op": "SUBTRACT"}},
            ]
            outputs = [{"name": "new"}, {"name": "new", "resident": {"name": name}}]
            inputs = [ones(count, "INT64") | {"name": "ones"}, state]
            stream.send(
                request(inputs, steps, outputs, id=str(i), priority=i, reply_out_of_order=True)
            )
            history.append(expected := count - expected)
        replies = sorted(stream.receive(60), key=lambda reply: int(reply.id))
    assert [array(reply.outputs[0]) for reply in replies] == history


def test_a_stream_has_a_bounded_number_of_requests_in_flight(narrow_server):
    with Stub(narrow_server.address) as stub, stub.stream() as stream:
        limit = stream_limit(stub)
        assert limit > 1
        with occupied(narrow_server):
            stream.send(*[request([ones(LARGE)], [SUM])] * (limit + 10))
            wait_for_queue(narrow_server, limit)
            assert settled(lambda: narrow_server.metric("tensormill_queue_depth")) == limit
        assert all(array(reply.outputs[0]) == LARGE for reply in stream.receive(limit + 10))


def test_a_request_that_maps_a_segment_counts_only_its_real_reply(narrow_server, make_segment):
    """Until it is planned, its reply is taken to be as large as its input: half of the window."""
    sent = [
        request(
            [ones(LARGE) | {"name": "x"}, make_segment(np.float32(0)).input([])],
            [{"inputs": ["x"], **SUM}],
        )
        for _ in range(5)
    ]
    with Stub(narrow_server.address) as stub, stub.stream() as stream:
        with occupied(narrow_server):
            stream.send(*sent)
            wait_for_queue(narrow_server, len(sent))
        assert all(array(reply.outputs[0]) == LARGE for reply in stream.receive(len(sent)))


def test_a_slow_reader_holds_up_only_its_own_stream(start_server):
    server = start_server("--memory-limit", "256MiB")
    count, size = 300, 1 << 21  # Replies of over twice the memory limit.

    def finished():
        return server.metric("tensormill_requests_total")

    with Stub(server.address, [("grpc.http2.bdp_probe", 0)]) as slow, slow.stream() as stream:
        stream.send(*[request([ones(size, "UINT8")], id=str(i)) for i in range(count)])
        wait_until(finished, "the first reply")
        assert settled(finished) <= stream_limit(slow) + 4
        with Stub(server.address) as other:
            assert array(other.run([inline(np.ones(size))], [SUM]).outputs[0]) == size
        for i in range(count):
            [reply] = stream.receive(1)
            assert (reply.id, reply.error.message, len(reply.outputs[0].raw)) == (str(i), "", size)


def test_requests_of_a_cancelled_stream_are_dropped(narrow_server, name):
    with Stub(narrow_server.address) as stub:
        with occupied(narrow_server):
            with stub.stream() as stream:
                stream.send(request([ones(LARGE)], [SUM], [{"resident": {"name": name}}]))
                wait_for_queue(narrow_server, 1)
            wait_for_queue(narrow_server, 0)
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            stub.run([{"resident": {"name": name}}])


def test_buffers_between_steps_are_reused(start_server):
    server = start_server("--memory-limit", "64MiB")
    add_one = {"reorder": {"affine": {"shift": [1]}}}
    with Stub(server.address) as stub:
        reply = stub.run([ones(1 << 21)], [add_one] * 40 + [{"reduce": {"op": "MIN"}}])
    assert array(reply.outputs[0]) == 41
