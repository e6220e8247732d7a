"""The direct door, through a client that was written from its specification."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from direct import DESCRIPTORS, GREETING, Direct, Kind, Memfd, frame, place
from harness import Server, wait_until
from raw import (
    ENDLESS,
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
from tensormill import _schema

THREE = request([ones(3)], [SUM])
KEPT = {"resident": {"name": "kept"}}
BLANK = {"shared_memory": {}}


def serves(connection):
    return array(connection.call(Kind.RUN, THREE).message().outputs[0]) == 3


def start_endless(server, connection):
    started = server.cpu_seconds() + 0.05
    connection.send(frame(Kind.RUN, ENDLESS))
    wait_until(lambda: server.cpu_seconds() > started, "the endless request to run")


@pytest.fixture(scope="module")
def plain():
    with Server("--max-message", "8MiB") as server:
        yield server


def test_every_kind_of_frame_is_answered(start_server):
    server = start_server()
    with Direct(server, greet=False) as door:
        welcome = door.greet(descriptors=[0])
        assert welcome.flags == DESCRIPTORS
        assert welcome.message("GetServerInfoResponse").devices[0].name == "cpu"
        assert door.call(Kind.GET_SERVER_INFO).body == welcome.body
        assert door.call(Kind.CHECK_HEALTH).body == b"\1"
        assert (
            door.call(Kind.RUN, request([ones(2)], outputs=[KEPT])).message().residents[0].version
            == 1
        )
        listed = door.call(Kind.LIST_RESIDENTS).message("ListResidentsResponse")
        assert [info.name for info in listed.residents] == ["kept"]
        delete = _schema.message("DeleteResidentRequest")(name="kept")
        door.call(Kind.DELETE_RESIDENT, delete).check("OK")
        door.call(Kind.DELETE_RESIDENT, delete).check("NOT_FOUND", "kept")
        door.call(Kind.RUN, request([ones(3)], [{"reduce": {"op": "SUM", "axes": [5]}}])).check(
            "INVALID_ARGUMENT", "step 0"
        )
        assert serves(door)
    with Direct(server, greet=False) as door:
        assert door.greet().flags == 0
    assert server.metric("tensormill_requests_total", op="reduce", status="OK") == 1
    assert server.metric("tensormill_requests_total", op="reduce", status="INVALID_ARGUMENT") == 1


def test_frames_may_come_together_or_a_byte_at_a_time(plain):
    with Direct(plain, greet=False) as door, Memfd(4096) as memory:
        for byte in GREETING + frame(Kind.HELLO, number=1) + frame(Kind.RUN, THREE):
            door.send(bytes([byte]))
        door.send(frame(Kind.RUN, THREE) * 50)
        door.send(frame(Kind.ATTACH, number=1), [memory.descriptor])
        door.send(frame(Kind.ATTACH, number=2), [memory.descriptor])
        assert door.read(8) == GREETING
        assert [door.receive().code for _ in range(54)] == ["OK"] * 54


@pytest.mark.parametrize("count", [1, 300, 4090, 70_000, 1_500_000])
def test_inline_tensors_of_any_size_come_back(plain, count):
    x = np.arange(count, dtype=np.float32)
    with Direct(plain) as door:
        assert_array_equal(array(door.call(Kind.RUN, request([inline(x)])).message().outputs[0]), x)
        blanks = [typed([3], "UINT8", raw=b""), typed([count], raw=b"")]
        door.call(Kind.PREPARE, request(blanks, id="mine"), 256).check("OK")
        for y in (x, -x):
            reply = door.call(Kind.RUN_PREPARED, b"abc" + y.tobytes(), 256).prepared()
            assert (reply.id, reply.outputs[0].raw) == ("mine", b"abc")
            assert_array_equal(array(reply.outputs[1]), y)


def test_a_prepared_request_takes_its_places_from_each_call(plain):
    inputs = [typed([2], raw=b""), typed([2], shared_memory={"strides": [8]})]
    with Direct(plain) as door, Memfd(4096) as source, Memfd(3 << 20) as target:
        source.array()[:] = np.arange(1024)
        door.attach(1, source)
        door.attach(4096, target)
        door.call(Kind.PREPARE, request(inputs, [{"map": {"op": "ADD"}}], [BLANK]), 1).check("OK")
        addend = np.float32([100, 200]).tobytes()
        for at in (0, 40):
            reply = door.call(Kind.RUN_PREPARED, place(1, at) + place(4096, at) + addend, 1)
            assert reply.prepared().outputs[0].HasField("shared_memory")
        assert target.array()[[0, 1, 10, 11]].tolist() == [100, 202, 110, 212]
        for places, code, words in [
            (place(1, 4092) + place(4096), "INVALID_ARGUMENT", "past the end of attached memory 1"),
            (place(1) + place(1, 4), "INVALID_ARGUMENT", "overlap"),
            (place(1, 2**64 - 4) + place(4096), "INVALID_ARGUMENT", "past the end"),
            (place(2**32 + 1) + place(4096), "NOT_FOUND", "attached memory 4294967297"),
        ]:
            door.call(Kind.RUN_PREPARED, places + addend, 1).check(code, words)
        door.call(Kind.DETACH, number=1).check("OK")
        door.call(Kind.RUN_PREPARED, place(1) + place(4096) + addend, 1).check("NOT_FOUND")


def test_a_prepared_pipeline_s_blanks_are_in_the_caller_s_order(start_server, tmp_path):
    declared = "".join(f'inputs {{ name: "{n}" dtype: FLOAT32 shape: -1 }}' for n in "ab")
    (tmp_path / "minus.txtpb").write_text(
        f'format_version: 2 {declared} steps {{ outputs: "y" map {{ op: SUBTRACT }} }}'
        'outputs { name: "y" dtype: FLOAT32 shape: -1 }'
    )
    with Direct(start_server("--models", tmp_path)) as door, Memfd(4096) as memory:
        memory.array()[:2] = 1, 10
        door.attach(1, memory)
        for source, body in [
            ({"raw": b""}, memory.array()[:2].tobytes()),
            (BLANK, place(1) + place(1, 4)),
        ]:
            inputs = [typed([1], name=name, **source) for name in "ba"]
            door.call(Kind.PREPARE, request(inputs, pipeline="minus"), 1).check("OK")
            assert array(door.call(Kind.RUN_PREPARED, body, 1).prepared().outputs[0]) == [9]


def test_a_prepared_request_follows_its_resident_tensor(start_server):
    with Direct(start_server()) as door:
        door.call(Kind.PREPARE, request([KEPT]), 1).check("OK")
        door.call(Kind.RUN_PREPARED, number=1).check("NOT_FOUND", "kept")
        for version, x in enumerate([np.float32([1, 2]), np.float32([3, 4]), np.int8([[5]])], 1):
            door.call(Kind.RUN, request([inline(x)], outputs=[KEPT])).check("OK")
            reply = door.call(Kind.RUN_PREPARED, number=1).prepared()
            assert_array_equal(array(reply.outputs[0]), x, strict=True)
            assert [info.version for info in reply.residents] == [version]


def test_a_failed_prepare_leaves_nothing_under_its_number(plain):
    with Direct(plain) as door:
        for bad, code in [
            (request([ones(1)], plan_only=True), "INVALID_ARGUMENT"),
            (request([KEPT], state_key="k" * 60_000), "INVALID_ARGUMENT"),
            (request([typed([-1], raw=b"")]), "INVALID_ARGUMENT"),
            (request([typed([1 << 50], raw=b"")]), "RESOURCE_EXHAUSTED"),
        ]:
            door.call(Kind.PREPARE, THREE, 1).check("OK")
            door.call(Kind.PREPARE, bad, 1).check(code)
            door.call(Kind.RUN_PREPARED, b"passed over", 1).check("NOT_FOUND", "not been prepared")


def test_prepared_requests_have_a_share_of_the_memory_limit(start_server):
    server, large = (
        start_server("--memory-limit", "16MiB"),
        request([inline(np.ones(15_000, np.float32))]),
    )
    with Direct(server) as door:
        codes = [door.call(Kind.PREPARE, large, number).code for number in range(1, 21)]
        assert set(codes) == {"OK", "RESOURCE_EXHAUSTED"}
    with Direct(server) as door:
        wait_until(lambda: door.call(Kind.PREPARE, large, 1).code == "OK", "the share to be free")


def test_attached_memory_is_one_connection_s_and_ends_with_it(start_server):
    server = start_server()
    reads = request([typed([1], shared_memory={"attached": 1})])
    with Memfd(4096) as memory, Direct(server) as other, Stub(server.address) as stub:
        memory.array()[0] = 7
        with Direct(server) as door:
            door.attach(1, memory)
            assert array(door.call(Kind.RUN, reads).message().outputs[0]) == [7]
            other.call(Kind.RUN, reads).check("NOT_FOUND", "attached memory 1")
            with fails("NOT_FOUND", "direct connection"):
                stub.unary(reads)
            other.attach(2, memory)
            assert server.metric("tensormill_attached_segments") == 1
            other.call(Kind.DETACH, number=2).check("OK")
        wait_until(lambda: server.metric("tensormill_attached_segments") == 0, "it to be unmapped")


def header(size, kind, number=0):
    return struct.pack("<IHH", size, kind, number)


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (frame(0), "INVALID_ARGUMENT", "kind is 0"),
        (frame(Kind.HELLO, number=1), "INVALID_ARGUMENT", "kind is 1"),
        (frame(Kind.RUN, THREE, 1), "INVALID_ARGUMENT", "number is 1, expected 0"),
        (frame(Kind.PREPARE, THREE, 257), "INVALID_ARGUMENT", "1 to 256"),
        (frame(Kind.DETACH), "INVALID_ARGUMENT", "1 to 4096"),
        (frame(Kind.RUN, b"\x12\xff"), "INVALID_ARGUMENT", "malformed"),
        (frame(Kind.PREPARE, b"\x12\xff", 1), "INVALID_ARGUMENT", "malformed"),
        (frame(Kind.LIST_RESIDENTS, b"\xff"), "INVALID_ARGUMENT", "malformed"),
        (frame(Kind.RUN_PREPARED, b"x", 9), "INVALID_ARGUMENT", "has 1 bytes, expected 0"),
        (frame(Kind.ATTACH, number=1), "INVALID_ARGUMENT", "no descriptor"),
        (header(65537, Kind.PREPARE, 1), "INVALID_ARGUMENT", "at most 65536"),
        (header((8 << 20) + 1, Kind.RUN), "RESOURCE_EXHAUSTED", "--max-message is 8388608"),
        (header(2**32 - 1, Kind.RUN_PREPARED, 9), "RESOURCE_EXHAUSTED", "--max-message"),
    ],
)
def test_a_bad_frame_ends_its_connection_alone(plain, data, code, words):
    with Direct(plain) as door, Direct(plain) as other:
        door.call(Kind.PREPARE, THREE, 9).check("OK")
        door.send(data)
        door.receive().check(code, words, closing=True)
        assert door.has_ended()
        assert serves(other)


@contextlib.contextmanager
def descriptors_of(kind, tmp_path):
    with contextlib.ExitStack() as stack:

        def memfd(*arguments, **options):
            return stack.enter_context(Memfd(*arguments, **options)).descriptor

        def opened(path, mode):
            return stack.enter_context(open(path, mode)).fileno()

        (tmp_path / "plain").write_bytes(bytes(4096))
        yield {
            "file": lambda: [opened(tmp_path / "plain", "r+b")],
            "socket": lambda: [stack.enter_context(socket.socket(socket.AF_UNIX)).fileno()],
            "unsealed": lambda: [memfd(4096, 0)],
            "write-sealed": lambda: [memfd(4096, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)],
            "read-only": lambda: [opened(f"/proc/self/fd/{memfd(4096)}", "rb")],
            "sparse": lambda: [memfd(1 << 40, allocate=False)],
            "empty": lambda: [memfd(0)],
            "two": lambda: [memfd(4096)] * 2,
            "many": lambda: [memfd(4096)] * 100,
        }[kind]()


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("file", "expected"),
        ("socket", "expected a memfd"),
        ("unsealed", "F_SEAL_SHRINK"),
        ("write-sealed", "writing"),
        ("read-only", "writing"),
        ("sparse", "holes"),
        ("empty", "empty"),
        ("two", "no frame is for"),
        ("many", "no frame is for"),
    ],
)
def test_a_descriptor_that_is_not_what_it_claims_ends_its_connection(
    start_server, tmp_path, kind, words
):
    server = start_server()
    with Direct(server) as other:
        files = len(os.listdir(f"/proc/{server.pid}/fd"))
        with Direct(server) as door, descriptors_of(kind, tmp_path) as descriptors:
            door.call(Kind.ATTACH, b"", 1, descriptors).check(
                "INVALID_ARGUMENT", words, closing=True
            )
            assert door.has_ended()
        wait_until(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) <= files, "all to be closed")
        assert serves(other)


def test_a_request_that_comes_with_a_descriptor_does_not_run(plain):
    with Direct(plain) as door, Direct(plain) as other:
        door.call(Kind.RUN, request([ones(1)], outputs=[KEPT]), 0, [0]).check(
            "INVALID_ARGUMENT", "descriptor", closing=True
        )
        other.call(Kind.RUN, request([KEPT])).check("NOT_FOUND")


def test_a_server_with_no_descriptor_to_spare_declines_an_attach(start_server):
    server = start_server()
    with Direct(server) as door, Memfd(4096) as memory:
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        reply = door.call(Kind.ATTACH, b"", 1, [memory.descriptor])
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
        reply.check("RESOURCE_EXHAUSTED", "open files")
        door.attach(1, memory)


def test_the_greeting_is_checked(start_server, tmp_path):
    (tmp_path / "token").write_text("a-token-of-some-length\n")
    server = start_server("--token-file", tmp_path / "token")
    for options, code in [
        ({}, "UNAUTHENTICATED"),
        ({"token": b"another"}, "UNAUTHENTICATED"),
        ({"token": b"a-token-of-some-length", "version": 2}, "UNIMPLEMENTED"),
    ]:
        with Direct(server, greet=False) as door:
            door.greet(**options).check(code, closing=True)
            assert door.has_ended()
    for start in (b"TMDIRECX", GREETING + frame(Kind.RUN, THREE)):
        with Direct(server, greet=False) as door:
            door.send(start)
            assert door.read(8) == GREETING
            door.receive().check("INVALID_ARGUMENT", closing=True)
    with Direct(server, greet=False) as door:
        door.greet(b"a-token-of-some-length").check("OK")
        assert serves(door)


@pytest.mark.parametrize("how", ["close", "shutdown"])
def test_leaving_stops_long_work_and_drops_waiting_work(start_server, how):
    server = start_server("--threads", "1")

    def leave(door):
        if how == "close":
            return door.socket.close()
        door.socket.shutdown(socket.SHUT_WR)
        return door.receive().check("CANCELLED")

    with Direct(server) as running, Direct(server) as waiting, Direct(server) as other:
        start_endless(server, running)
        waiting.send(frame(Kind.RUN, request([ones(LARGE)], [SUM], [KEPT])))
        wait_for_queue(server, 1)
        leave(waiting)
        wait_for_queue(server, 0)
        leave(running)
        wait_until(
            lambda: server.metric("tensormill_requests_total", status="CANCELLED") == 2, "both"
        )
        other.call(Kind.RUN, request([KEPT])).check("NOT_FOUND")


def test_a_prepared_timeout_holds_for_each_call(plain):
    endless = _schema.RunRequest(timeout_seconds=0.05)
    endless.MergeFrom(ENDLESS)
    with Direct(plain) as door:
        door.call(Kind.PREPARE, endless, 1).check("OK")
        for _ in range(2):
            door.call(Kind.RUN_PREPARED, number=1).check("DEADLINE_EXCEEDED")
        assert serves(door)


def test_stopping_finishes_what_runs_and_tells_the_others_that_nothing_ran(start_server):
    server = start_server("--threads", "1", "--grace-seconds", "100")
    with Direct(server) as idle, Direct(server) as halfway, Direct(server) as waiting:
        halfway.send(frame(Kind.RUN, THREE)[:-1])
        with occupied(server):
            waiting.send(frame(Kind.RUN, request([ones(LARGE)], [SUM])) + frame(Kind.RUN, THREE))
            wait_for_queue(server, 1)
            server.process.send_signal(signal.SIGTERM)
            for door in (idle, halfway):
                door.receive().check("UNAVAILABLE", "stopping", closing=True)
            with pytest.raises(BrokenPipeError):
                idle.socket.send(frame(Kind.RUN, THREE))
            with Direct(server, greet=False) as late:
                late.greet().check("UNAVAILABLE", "stopping", closing=True)
        assert array(waiting.receive().message().outputs[0]) == LARGE
        waiting.receive().check("UNAVAILABLE", closing=True)
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("kind", [Kind.RUN, Kind.DELETE_RESIDENT])
def test_a_write_never_begins_after_its_caller_has_given_up(start_server, kind):
    server, write = start_server(), request([ones(1)], [], [KEPT])
    delete = _schema.encode(_schema.message("DeleteResidentRequest"), name="kept")
    with Direct(server) as other:
        other.call(Kind.RUN, write).check("OK")
        for _ in range(40):
            with Direct(server) as door:
                server.freeze()
                door.send(frame(kind, write if kind == Kind.RUN else delete))
                door.socket.shutdown(socket.SHUT_WR)
                server.process.send_signal(signal.SIGCONT)
                door.receive().check("CANCELLED")
        listed = other.call(Kind.LIST_RESIDENTS).message("ListResidentsResponse").residents
        assert [resident.version for resident in listed] == [1]


def test_a_request_can_be_cancelled_while_the_server_stops(start_server):
    server = start_server("--grace-seconds", "1000")
    with Direct(server) as door, Direct(server) as idle:
        start_endless(server, door)
        server.process.send_signal(signal.SIGTERM)
        idle.receive().check("UNAVAILABLE", closing=True)
        door.socket.shutdown(socket.SHUT_WR)
        door.receive().check("CANCELLED")
        assert server.process.wait(30) == 0


def test_the_grace_period_ends_work_and_unread_replies(start_server):
    server = start_server("--grace-seconds", "0.2")
    with Direct(server) as endless, Direct(server) as unread, Direct(server, greet=False):
        unread.send(frame(Kind.RUN, request([ones(1 << 22)])))
        wait_until(lambda: server.metric("tensormill_requests_total", status="OK"), "a reply")
        start_endless(server, endless)
        assert server.stop() == 0


def test_connections_count_as_streams(start_server):
    server = start_server("--max-streams", "2")
    with Direct(server) as first:
        with Direct(server), Direct(server, greet=False) as third:
            third.greet().check("RESOURCE_EXHAUSTED", "--max-streams", closing=True)
        assert serves(first)

        def is_let_in():
            with Direct(server, greet=False) as door:
                return door.greet().code == "OK"

        wait_until(is_let_in, "a place to be free")


def test_a_crowd_of_large_frames_waits_unread_and_is_served(start_server):
    server = start_server("--memory-limit", "64MiB")
    data = frame(Kind.RUN, request([inline(np.ones(2 << 20, np.float32))], [SUM]))

    def call(_):
        with Direct(server) as door:
            door.send(data)
            return array(door.receive().message().outputs[0])

    with ThreadPoolExecutor(48) as threads:
        assert list(threads.map(call, range(48))) == [2 << 20] * 48


def test_a_frame_that_stalls_loses_its_connection_once_another_needs_the_memory(start_server):
    server = start_server("--memory-limit", "64MiB")
    data = frame(Kind.RUN, request([inline(np.ones(5 << 20, np.float32))], [SUM]))
    with Direct(server) as stalled, Direct(server) as large, Direct(server) as small:
        stalled.send(data[: 1 << 20])
        with ThreadPoolExecutor() as threads:
            threads.submit(large.send, data)
            wait_for_queue(server, 1)
            fits = request([inline(np.ones(1 << 17, np.float32))], [SUM])
            assert array(small.call(Kind.RUN, fits).message().outputs[0]) == 1 << 17
            assert array(large.receive().message().outputs[0]) == 5 << 20
        stalled.receive().check("DEADLINE_EXCEEDED", "stalled", closing=True)


def test_large_waiting_requests_do_not_shut_out_a_frame_that_fits(start_server):
    server = start_server("--threads", "1", "--memory-limit", "64MiB")
    large, fits = (request([inline(np.ones(n, np.float32))], [SUM]) for n in (17 << 18, 1 << 17))
    with (
        Stub(server.address) as stub,
        stub.stream() as stream,
        occupied(server),
        Direct(server) as door,
    ):
        stream.send(large, large)
        wait_for_queue(server, 2)
        assert array(door.call(Kind.RUN, fits).message().outputs[0]) == 1 << 17


def test_callers_that_never_read_lose_their_replies_once_memory_is_short(start_server):
    server = start_server("--memory-limit", "64MiB")
    large = request([ones(6 << 20)])
    with Direct(server) as first, Direct(server) as second, Direct(server) as door:
        for unread in (first, second):
            unread.send(frame(Kind.RUN, large))
        wait_until(lambda: server.metric("tensormill_requests_total", status="OK") == 2, "replies")
        door.call(Kind.RUN, large).check("RESOURCE_EXHAUSTED", "memory limit")
        wait_until(lambda: door.call(Kind.RUN, large).code == "OK", "memory to be freed")
    assert "left replies unread" in server.log
