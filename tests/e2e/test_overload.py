"""One caller's excess stays its own problem."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import numpy as np
import pytest

import tensormill
from doors import LONG, is_serving
from harness import SANITIZED, wait_until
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
from relay import StallingRelay
from soak import soak

KEPT = {"resident": {"name": "kept"}}


def check_peak(server, limit_mib):
    if SANITIZED:
        pytest.skip("all but the peak memory was checked")
    assert server.memory_mib("VmHWM") < 1.5 * limit_mib


def test_past_the_queue_s_bound_the_refusal_is_prompt(serve, door):
    server = serve("--threads", "1", "--max-queue", "2")
    long, short = (door.encode(name, np.ones(1, np.float32)) for name in ("long", "sum"))
    with Stub(server.address) as stub, ThreadPoolExecutor() as threads:
        with occupied(server):
            waiting = [threads.submit(door.outcome, stub, long) for _ in range(2)]
            wait_for_queue(server, 2)
            with fails("RESOURCE_EXHAUSTED", "overloaded"):
                stub.channel.unary_unary(door.unary)(long)
            assert door.outcome(stub, short) == 1
        assert [call.result() for call in waiting] == [LONG + 1] * 2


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


def crowd(server, door, count, streaming=False):
    """The outcomes of 64 sums of `count` ones at once. Health must answer meanwhile."""
    message = door.encode("sum", np.ones(count, np.float32))
    with contextlib.ExitStack() as stack:
        stubs = [stack.enter_context(Stub(server.address)) for _ in range(65)]
        threads = stack.enter_context(ThreadPoolExecutor(64))
        calls = [threads.submit(door.outcome, stub, message, streaming) for stub in stubs[1:]]
        while not all(call.done() for call in calls):
            assert is_serving(stubs[0])
            with Stub(server.address) as probe:
                assert is_serving(probe)
            wait(calls, 0.02)
    return [call.result() for call in calls]


def test_a_crowd_of_unary_calls_waits_unread_and_is_served(serve, door):
    # Together they are three times the limit.
    assert crowd(serve("--memory-limit", "64MiB"), door, 3 << 18) == [3 << 18] * 64


@pytest.mark.parametrize("streaming", [False, True], ids=["unary", "streams"])
def test_a_crowd_of_large_calls_stays_within_the_limit(serve, door, streaming):
    server = serve("--memory-limit", "512MiB")
    count = 8_000_000
    outcomes = crowd(server, door, count, streaming)
    assert set(outcomes) <= {count, "RESOURCE_EXHAUSTED"}
    assert count in outcomes
    check_peak(server, 512)
    wait_until(lambda: server.memory_mib() < 100, "memory to fall back")


def test_callers_that_stall_in_mid_message_keep_nobody_out(serve, door):
    server = serve("--memory-limit", "64MiB")
    message = door.encode("sum", np.ones(1 << 20, np.float32))
    # The relay ends first, since a channel does not close in mid-write.
    with contextlib.ExitStack() as stack, StallingRelay(server, after_bytes=1 << 14) as relay:
        stalled = []
        for _ in range(8):
            channel = stack.enter_context(Stub(relay.address)).channel
            stalled.append(channel.unary_unary(door.unary).future(message))
            stalled.append(channel.stream_stream(door.stream)(iter([message])))
        wait_until(lambda: relay.stalled == 8, "every caller to stall")
        assert door.outcome(stack.enter_context(Stub(server.address)), message) == 1 << 20
        assert not any(call.done() for call in stalled)


def test_callers_that_stall_with_much_of_a_message_lose_it_and_a_quiet_stream_stays(serve, door):
    server = serve("--memory-limit", "64MiB")
    small, large = (door.encode("sum", np.ones(count, np.float32)) for count in (3, 7 << 20))
    with contextlib.ExitStack() as stack, StallingRelay(server, after_bytes=20 << 20) as relay:
        stub = stack.enter_context(Stub(server.address))
        quiet = stack.enter_context(Stream(stub.channel.stream_stream(door.stream)))
        quiet.send(small)
        quiet.receive(1)
        for _ in range(6):
            channel = stack.enter_context(Stub(relay.address)).channel
            stack.enter_context(Stream(channel.stream_stream(door.stream))).send(large)
        wait_until(
            lambda: server.metric("tensormill_requests_total", status="RESOURCE_EXHAUSTED") >= 2,
            "refusals",
        )
        wait_until(lambda: door.outcome(stub, large) == 7 << 20, "room to be made")
        quiet.send(small)
        assert door.streamed_outcome(*quiet.receive(1)) == 3


def test_callers_that_never_read_lose_their_replies_once_memory_is_short(serve, door):
    server = serve("--memory-limit", "64MiB")
    x = np.ones(3 << 20, np.float32)
    with contextlib.ExitStack() as stack:
        for count in range(1, 5):
            stub = stack.enter_context(Stub(server.address, [("grpc.http2.bdp_probe", 0)]))
            stream = stack.enter_context(Stream(stub.channel.stream_stream(door.stream)))
            stream.send(door.encode("echo", x))
            wait_until(
                lambda n=count: server.metric("tensormill_requests_total", status="OK") == n,
                "a reply",
            )
        stub, message = stack.enter_context(Stub(server.address)), door.encode("sum", np.tile(x, 2))
        assert door.outcome(stub, message) == "RESOURCE_EXHAUSTED"
        wait_until(lambda: door.outcome(stub, message) == 2 * x.size, "room to be made")
    assert "left replies unread" in server.log


def test_streams_are_limited(serve, door):
    server = serve("--max-streams", "2")
    message = door.encode("sum", np.ones(3, np.float32))
    with Stub(server.address) as stub:
        with contextlib.ExitStack() as stack:
            for _ in range(2):
                stream = stack.enter_context(Stream(stub.channel.stream_stream(door.stream)))
                stream.send(message)
                stream.receive(1)
            with fails("RESOURCE_EXHAUSTED", "--max-streams"):
                next(stub.channel.stream_stream(door.stream)(iter([message])))
            assert door.outcome(stub, message) == 3
        wait_until(lambda: door.outcome(stub, message, True) == 3, "the streams to be let go")


def test_past_a_limit_the_refusal_names_it(serve, door):
    server = serve("--max-message", "1MiB", "--memory-limit", "64MiB")
    with Stub(server.address) as stub:
        call = stub.channel.unary_unary(door.unary)
        with fails("RESOURCE_EXHAUSTED", "1048576"):
            call(door.encode("sum", np.ones(1 << 19, np.float32)))
        with fails("INVALID_ARGUMENT", "8"):
            call(door.encode("sum", np.ones([1] * 9, np.float32)))
        with fails("RESOURCE_EXHAUSTED", "memory limit is 67108864"):
            call(door.encode("outer", np.ones(1 << 13, np.float32)))
        with fails("INVALID_ARGUMENT", "1017 GiB, expected at most 256"):
            call(door.encode("outer", np.ones(255 << 10, np.float32)))


def test_a_deadline_or_a_cancellation_stops_long_work_and_drops_waiting_work(serve, door):
    server = serve("--threads", "1")
    endless, long = (door.encode(name, np.ones(1, np.float32)) for name in ("endless", "long"))
    with Stub(server.address) as stub:
        call = stub.channel.unary_unary(door.unary)
        with fails("DEADLINE_EXCEEDED"):
            call(endless, timeout=0.3)
        wait_until(lambda: server.metric("tensormill_requests_total", op="endless"), "it to stop")
        with occupied(server):
            waiting = call.future(endless)
            wait_for_queue(server, 1)
            waiting.cancel()
            wait_for_queue(server, 0)
        assert door.outcome(stub, long) == LONG + 1
    assert server.metric("tensormill_requests_total", op="endless", status="OK") == 0
    assert server.metric("tensormill_requests_total", op="endless", backend="none") == 1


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
    check_peak(server, 64)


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


def test_a_short_soak():
    soak(6000)
