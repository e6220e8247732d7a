"""One caller's excess stays its own problem."""

import contextlib
import re
from pathlib import Path

import grpc
import numpy as np
import pytest

import tensormill
from harness import wait_until
from raw import (
    LARGE,
    SUM,
    Stream,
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

KEPT = {"resident": {"name": "kept"}}


def peak_mib(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10


def test_past_the_queue_s_bound_the_refusal_is_prompt(start_server):
    server = start_server("--threads", "1", "--max-queue", "2")
    with Stub(server.address) as stub:
        with occupied(server):
            waiting = [stub.unary.future(request([ones(1 << 24)], [SUM])) for _ in range(2)]
            wait_for_queue(server, 2)
            with fails("RESOURCE_EXHAUSTED", "overloaded"):
                stub.run([ones(1 << 24)], [SUM])
            assert array(stub.run([ones(3)], [SUM]).outputs[0]) == 3
        assert [array(call.result(60).outputs[0]) for call in waiting] == [1 << 24] * 2


def test_callers_that_send_nothing_keep_nobody_out(start_server):
    server = start_server("--memory-limit", "64MiB")
    with Stub(server.address) as stub:
        method = stub.channel.stream_stream("/tensormill.v1.TensorService/Run")
        with contextlib.ExitStack() as stack:
            for _ in range(6):
                stack.enter_context(Stream(method))
            assert array(stub.run([ones(3)], [SUM]).outputs[0]) == 3
    wait_until(
        lambda: server.metric("tensormill_requests_total", op="unknown") == 6, "six refusals"
    )


def test_a_crowd_of_large_calls_is_read_a_few_at_a_time(start_server):
    server = start_server("--memory-limit", "256MiB")
    message = request([inline(np.ones(4 << 20, np.float32))], [SUM]).SerializeToString()
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(Stub(server.address)).channel for _ in range(48)]
        methods = [channel.unary_unary("/tensormill.v1.TensorService/Run") for channel in channels]
        for call in [method.future(message, timeout=120) for method in methods]:
            assert np.float32(4 << 20).tobytes() in call.result()
    assert peak_mib(server) < 1.5 * 256, "48 messages of 16 MiB were buffered together"


def test_large_waiting_requests_do_not_shut_out_a_small_call(start_server):
    server = start_server("--threads", "1", "--memory-limit", "64MiB")
    large = request([inline(np.ones(17 << 18, np.float32))], [SUM])
    with Stub(server.address) as stub, stub.stream() as stream, occupied(server):
        stream.send(large, large)
        wait_for_queue(server, 2)
        assert array(stub.run([ones(3)], [SUM]).outputs[0]) == 3


@pytest.mark.parametrize(
    ("inputs", "outputs", "code"),
    [
        ([ones(24 << 20, "INT8")], [{"encoding": "VALUES"}], "RESOURCE_EXHAUSTED"),
        ([typed([7 << 20], "INT8", values={"ints": bytes(7 << 20)})], [], "RESOURCE_EXHAUSTED"),
        ([ones(1)], [{}] * 100_000, "INVALID_ARGUMENT"),
    ],
    ids=["a reply of numbers", "a request of numbers", "many parts"],
)
def test_messages_count_as_large_as_they_become(start_server, inputs, outputs, code):
    server = start_server("--memory-limit", "64MiB")
    with Stub(server.address) as stub, fails(code):
        stub.run(inputs, outputs=outputs)
    assert peak_mib(server) < 1.5 * 64


def test_waiting_for_a_resident_tensor_ends_with_the_caller_s_patience(start_server):
    server = start_server("--threads", "1")
    with Stub(server.address) as stub, tensormill.Client(server.address) as client:
        stub.run([ones(1)], outputs=[KEPT])
        with occupied(server):
            writer = stub.unary.future(request([ones(LARGE)], [SUM], [KEPT]))
            wait_for_queue(server, 1)
            with fails("DEADLINE_EXCEEDED", "before the request had run"):
                stub.run([KEPT], timeout_seconds=0.01)
            with pytest.raises(tensormill.DeadlineExceededError):
                client.with_options(timeout=0.2).delete_resident("kept")
            left = stub.unary.future(request([ones(1)], outputs=[KEPT]))
            wait_for_queue(server, 2)
            left.cancel()
            wait_for_queue(server, 1)
        assert writer.result(60).residents[0].version == 2
        assert client.get_resident("kept") == LARGE


def test_reads_that_wait_for_a_resident_tensor_count_against_their_stream(start_server):
    server = start_server("--threads", "1")
    with Stub(server.address) as stub, stub.stream() as stream:
        stub.run([ones(LARGE)], outputs=[KEPT])
        with occupied(server):
            writer = stub.unary.future(request([ones(LARGE)], outputs=[KEPT]))
            wait_for_queue(server, 1)
            # Two replies of 32 MiB fill what a stream may hold.
            stream.send(*[request([KEPT])] * 6)
            wait_for_queue(server, 3)
            stub.run([ones(1)])
            assert server.metric("tensormill_queue_depth") == 3
        writer.result(60)
        assert [array(reply.outputs[0]).size for reply in stream.receive(6)] == [LARGE] * 6


def test_health_is_checked_however_many_watch_it(start_server):
    with Stub(start_server().address) as stub:
        watch = stub.channel.unary_stream("/grpc.health.v1.Health/Watch")
        watchers = []
        with pytest.raises(grpc.RpcError, match="too many callers"):  # noqa: PT012
            for _ in range(1000):
                watchers.append(watch(b""))
                next(watchers[-1])
        assert stub.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
