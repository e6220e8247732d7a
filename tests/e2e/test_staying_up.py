"""The server goes on serving one caller whatever the others use up."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from conftest import require
from harness import wait_until
from raw import SUM, Stream, Stub, array, inline, occupied, ones, request, typed, wait_for_queue
from relay import StallingRelay


def answers(address):
    with Stub(address) as stub:
        return array(stub.run([ones(3)], [SUM]).outputs[0]) == 3


@pytest.fixture
def cramped(start_server, program):
    return start_server(wrapper=[program("prlimit"), "--nofile=256"])


@pytest.mark.parametrize("family", ["unix", "tcp"])
def test_callers_are_accepted_again_after_a_lack_of_descriptors(cramped, family):
    host, port = cramped.tcp_address.split(":")
    with Stub(cramped.address) as early, contextlib.ExitStack() as stack:
        early.run([ones(1)])
        for _ in range(300):
            idle = stack.enter_context(
                socket.socket(socket.AF_UNIX if family == "unix" else socket.AF_INET)
            )
            idle.connect(str(cramped.socket_path) if family == "unix" else (host, int(port)))
        wait_until(lambda: "256 open files" in cramped.log, "descriptors to run out")
        early.run([ones(1)], outputs=[{"resident": {"name": "saved", "durable": True}}])
        assert cramped.metric("tensormill_resident_tensors") == 1
    assert answers(cramped.address)
    assert answers(cramped.tcp_address)


def test_many_segments_leave_descriptors_for_callers(cramped, make_segment):
    with Stub(cramped.address) as stub:
        for number in range(300):
            segment = make_segment(np.float32([number]))
            assert array(stub.run([segment.input([1])], [SUM]).outputs[0]) == number
        assert answers(cramped.address)


def test_the_server_lends_no_caller_its_own_rights(start_server, make_segment):
    require(os.geteuid() == 0, "root, to call as another user,")
    server = start_server("--shm-read", "tensormill-granted-*")
    server.directory.chmod(0o755)
    server.socket_path.chmod(0o666)
    segments = [
        make_segment(np.float32([5]), f"tensormill-{kind}-") for kind in ("test", "test", "granted")
    ]
    for segment, mode in zip(segments, (0o600, 0o640, 0o600), strict=True):
        segment.path.chmod(mode)
        os.chown(segment.path, 1234, 99)
    code = f"""if True:
        import os, raw
        os.setgroups([*range(40), 99]); os.setgid(4321); os.setuid(4321)
        with raw.Stub({server.address!r}) as stub:
            for name in {[segment.name for segment in segments]}:
                view = {{"shared_memory": {{"name": name}}}}
                for call in ([[raw.typed([1], **view)]], [[raw.ones(1)], [], [view]]):
                    status = stub.unary.future(raw.request(*call)).code().name
                    print({{"OK": 1, "PERMISSION_DENIED": 0}}[status], end="")
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=os.path.dirname(__file__), text=True
    )
    assert printed == "001010"


def nms(count, max_total, apart):
    corners = np.arange(count, dtype=np.float32)[:, None] * apart + np.float32([0, 0, 1, 1])
    scores = np.random.default_rng(0).random(count, np.float32) + 1
    half = inline(0.5, np.float32)
    return request(
        [inline(corners), inline(scores), half, half],
        [{"outputs": ["", "count"], "nms": {"max_total": max_total}}],
    )


@pytest.mark.parametrize(
    ("shape", "count"),
    [((15_000, 15_000, 2), 15_000), ((1_500_000, 2, 0), 1)],
    ids=["many picks", "many candidates, which only the run can show"],
)
def test_a_long_nms_of_few_bytes_stays_out_of_the_quick_queue(start_server, shape, count):
    server = start_server("--threads", "1")
    with Stub(server.address) as stub:
        with occupied(server):
            long = stub.unary.future(nms(*shape))
            wait_for_queue(server, 1)
            assert array(stub.run([ones(1 << 16)], [SUM]).outputs[0]) == 1 << 16
            assert not long.done()
        assert array(long.result(120).outputs[0]) == count


def test_a_small_call_does_not_wait_behind_large_ones_to_be_read(start_server):
    server = start_server("--memory-limit", "64MiB")
    large = request([inline(np.ones(1 << 17, np.float32))], [SUM]).SerializeToString()
    with contextlib.ExitStack() as stack, StallingRelay(server, after_bytes=1 << 14) as relay:
        small = stack.enter_context(Stub(server.address))
        small.run([ones(1)])
        # The crowd must come at once. Serializing each message would spread it over seconds.
        name = "/tensormill.v1.TensorService/Run"
        methods = [
            stack.enter_context(Stub(relay.address)).channel.unary_unary(name) for _ in range(64)
        ]
        stalled = [method.future(large) for method in methods]
        wait_until(lambda: server.metric("tensormill_queue_depth") > 32, "the crowd to wait")
        small.run([ones(1)])
        # In the order of arrival, it would have been read last.
        assert server.metric("tensormill_queue_depth") > 0
        assert not any(call.done() for call in stalled)


def test_small_streams_outlast_many_that_turn_large_at_once(start_server):
    server = start_server("--memory-limit", "128MiB")
    small = request([ones(3)], [SUM])
    large = request([inline(np.ones(1 << 20, np.float32))], [SUM]).SerializeToString()
    with contextlib.ExitStack() as stack:
        stubs = [stack.enter_context(Stub(server.address)) for _ in range(42)]
        methods = [
            stub.channel.stream_stream("/tensormill.v1.TensorService/RunStream")
            for stub in stubs[2:]
        ]
        crowd = [stack.enter_context(Stream(method)) for method in methods * 10]
        busy, silent = (stack.enter_context(stub.stream()) for stub in stubs[:2])
        silent.send(small)
        silent.receive(1)
        for stream in crowd:
            stream.send(small.SerializeToString())
            stream.receive(1)
        done = threading.Event()

        def keep_calling():
            while not done.is_set():
                busy.send(small)
                assert array(busy.receive(1)[0].outputs[0]) == 3

        with ThreadPoolExecutor() as threads:
            calling = threads.submit(keep_calling)
            try:
                for stream in crowd:
                    stream.send(large)
                for stream in crowd:
                    with contextlib.suppress(grpc.RpcError):
                        stream.receive(1)
            finally:
                done.set()
            calling.result()
        silent.send(small)
        assert array(silent.receive(1)[0].outputs[0]) == 3


def test_many_small_resident_tensors_do_not_look_like_overload(start_server):
    server = start_server(
        "--memory-limit", "512MiB", "--resident-limit", "400MiB", "--state-dir", "off"
    )
    with Stub(server.address) as stub, stub.stream() as first, stub.stream() as second:
        for batch in range(24):
            outputs = [{"name": "x", "resident": {"name": f"{batch}/{i}"}} for i in range(256)]
            stub.run([typed([1 << 14], name="x", fill={})], outputs=outputs)
        # The heap is looked at about 25 times a second.
        looked = server.cpu_seconds() + 0.2
        wait_until(lambda: answers(server.address) and server.cpu_seconds() > looked, "a look")
        for idle in (first, second):
            idle.send(request([ones(3)], [SUM]))
            assert array(idle.receive(1)[0].outputs[0]) == 3
