"""What the Python client does with the direct protocol, and where it falls back to gRPC."""

import asyncio
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from delay import DelayingRelay
from harness import free_port, wait_until
from raw import LARGE, occupied, wait_for_queue
from tensormill import Fill, Request, Resident, SharedView

BOTH = pytest.mark.parametrize("where", ["address", "tcp_address"])
X = np.random.default_rng(0).random((80, 2000), np.float32)


def routes():
    ran = tensormill.last_execution()
    return ran.input_routes + ran.output_routes


def memfds(server):
    """The inodes of those that it maps."""
    maps = Path(f"/proc/{server.pid}/maps").read_text()
    return set(re.findall(r"(\d+) +/memfd:tensormill ", maps))


def shared(client, x):
    copy = client.empty(x.shape, x.dtype)
    copy[...] = x
    return copy


def test_dropped_memory_leaves_the_server_with_no_further_call(start_server):
    server = start_server()
    with tensormill.Client(server.address, timeout=60) as client, ThreadPoolExecutor(4) as threads:
        arrays = [shared(client, X[0] + i) for i in range(200)]
        for _ in range(3):  # So that several connections have attached each.
            assert list(threads.map(client.argmax, arrays)) == [X[0].argmax()] * 200
        assert len(memfds(server)) == 200
        del arrays[-1]
        wait_until(lambda: len(memfds(server)) == 199, "one array to be detached")
        kept = arrays[7][1:]
        arrays.clear()
        wait_until(lambda: len(memfds(server)) <= 1, "the others to be detached")
        assert client.max(kept) == kept.max()
        assert routes() == ("shared", "inline")
    wait_until(lambda: not memfds(server), "the connections to end")


def test_memory_that_is_dropped_during_a_call_leaves_after_it(start_server):
    server = start_server("--threads", "1")
    with tensormill.Client(server.address, timeout=120) as client, ThreadPoolExecutor() as threads:
        client.max(x := shared(client, X))
        with occupied(server):
            waiting = threads.submit(client.sum, Fill(LARGE, np.float32, 1))
            wait_for_queue(server, 1)
            del x
        assert waiting.result() == LARGE
        wait_until(lambda: not memfds(server), "the array to be detached")


def test_through_a_relay_that_drops_descriptors_tensors_go_inline(server, monkeypatch):
    def forward_bytes_only(end, data, descriptors):
        for descriptor in descriptors:
            os.close(descriptor)
        end.sendall(data)

    monkeypatch.setattr("delay.forward", forward_bytes_only)
    with DelayingRelay(server) as relay, tensormill.Client(relay.address, timeout=60) as client:
        assert_array_equal(client.transpose(shared(client, X)), X.T)
        assert routes() == ("inline", "inline")


def test_balance_uses_grpc_on_a_unix_socket_too(server):
    with tensormill.Client(server.address, balance=True, timeout=60) as client:
        assert_array_equal(client.transpose(shared(client, X)), X.T)
        assert routes() == ("inline", "inline")


@BOTH
def test_another_program_s_segment_is_read_by_name(start_server, make_segment, where):
    server, segment = start_server("--shm-allow-tcp"), make_segment(X)
    with tensormill.Client(getattr(server, where), timeout=60) as client:
        for row in (3, 4, 3):
            view = SharedView(segment.name, X.shape[1:], X.dtype, row * X.strides[0])
            assert_array_equal(client.map(view, X[0], "add"), X[row] + X[0])


@BOTH
def test_a_token_is_checked_for_both_clients(start_server, tmp_path, where):
    (tmp_path / "token").write_text("sesame-sesame-sesame")
    address = getattr(start_server("--token-file", tmp_path / "token"), where)
    for token in (None, "wrong"):
        with pytest.raises(tensormill.UnauthenticatedError):
            tensormill.Client(address, token=token, timeout=60).sum(X)
        with pytest.raises(tensormill.UnauthenticatedError):
            asyncio.run(tensormill.AsyncClient(address, token=token, timeout=60).sum(X))
    options = {"token": "sesame-sesame-sesame", "timeout": 60}
    assert tensormill.Client(address, **options).max(X) == X.max()
    assert asyncio.run(tensormill.AsyncClient(address, **options).max(X)) == X.max()


@BOTH
def test_a_message_past_the_limit_fails_alone(start_server, where):
    address = getattr(start_server("--max-message", "1MiB"), where)
    with tensormill.Client(address, shared_memory=False, timeout=60) as client:
        for out in (None, Resident("never")):
            with pytest.raises(tensormill.ResourceExhaustedError):
                client.sum(np.ones(1 << 21), out=out)
            assert client.max(X) == X.max()


@BOTH
def test_calls_that_look_alike_are_told_apart(server, where):
    with tensormill.Client(getattr(server, where), timeout=60) as client:
        x, flags = shared(client, np.arange(16, dtype=np.int8).reshape(4, 4)), np.array([True])
        request, weights = Request(), [1, 2, 3, 4]
        request.map(request.input("x"), weights, "multiply")
        for _ in range(2):
            for view in (x, x.T, x[::-1], x.view(np.uint8), x.reshape(2, 8), x[1:], x[:3]):
                assert_array_equal(client.reorder(view), view, strict=True)
            for number in (1, 1.0, True):
                assert_array_equal(
                    client.map(flags, number, "max"), np.maximum(flags, number), strict=True
                )
            for zero in (0.0, -0.0):
                assert np.signbit(client.map(np.float32([1]), zero, "multiply")) == np.signbit(zero)
                assert np.signbit(client.reorder(Fill(1, "f4", zero))) == np.signbit(zero)
            assert_array_equal(client.run(request, [x])[0], x * weights)
            weights[0] += 1


@BOTH
def test_a_request_may_grow_between_runs(server, where):
    request = Request()
    doubled = request.map(request.input("x"), 2, "multiply")
    with tensormill.Client(getattr(server, where), timeout=60) as client:
        for x in (X, X, X.astype(np.uint8) + 3):
            assert_array_equal(client.run(request, [x])[0], x * 2, strict=True)
        peak = request.max(doubled)
        assert client.run(request, [X])[0] == X.max() * 2
        request.output(doubled, "doubled")
        assert client.run(request, [X]).names == ("doubled",)
        request.output(peak, "peak")
        assert client.run(request, [X], out={"peak": np.empty((), "f4")})["peak"] == X.max() * 2


@BOTH
def test_no_write_is_applied_twice_across_restarts(start_server, tmp_path, where):
    port = f"127.0.0.1:{free_port()}"
    server = start_server("--listen", port, "--state-dir", tmp_path / "state")
    count, stop = Resident("count", Fill((), np.int64)), threading.Event()
    address = server.address if where == "address" else port
    successes = np.zeros(3, int)

    def add(adder):
        doubtful = 0
        while not stop.is_set():
            try:
                client.map(count, 1, "add", out=count)
                successes[adder] += 1
            except tensormill.UnavailableError:
                doubtful += 1
        return successes[adder], doubtful

    def progress():
        """Of every adder, since a call is sent again only once and must not meet two restarts."""
        before = successes.copy()
        wait_until(lambda: all(successes > before + 3), "more writes")

    with (
        tensormill.Client(address, timeout=120, wait_for_server=120) as client,
        ThreadPoolExecutor(3) as threads,
    ):
        adders = [threads.submit(add, adder) for adder in range(3)]
        try:
            for _ in range(3):
                progress()
                server.restart()
            progress()
        finally:
            stop.set()
        done, doubtful = np.sum([adder.result() for adder in adders], axis=0)
        assert done <= client.get_resident(count) <= done + doubtful
        # A stopping server says what it has not run.
        assert doubtful == 0 or where == "tcp_address"


@BOTH
def test_a_large_gather_stays_within_the_server_s_limit(start_server, where):
    server = start_server("--max-streams", "40")

    async def main():
        async with tensormill.AsyncClient(getattr(server, where), timeout=120) as client:
            return await asyncio.gather(*(client.argmax(X[i % 80 :], 0) for i in range(300)))

    for i, result in enumerate(asyncio.run(main())):
        assert_array_equal(result, X[i % 80 :].argmax(0))


@BOTH
@pytest.mark.parametrize("given", ["to the request", "to the run", "as a resident tensor"])
def test_the_dtype_of_an_out_reaches_the_steps_that_follow(server, name, where, given):
    x = np.arange(10_000).astype(np.uint8)
    request, wide = Request(), np.empty(x.shape)
    if given == "as a resident tensor":
        wide = Resident(name, Fill(x.shape, np.float64))
    levels = request.reorder(request.input("x"), divisor=255)
    request.output(levels, "levels", out=wide if given == "to the request" else None)
    request.output(request.map(levels, 0.1, "multiply"), "dim")
    with tensormill.Client(getattr(server, where), timeout=60) as client:
        for _ in range(2):
            if given == "to the request":
                assert [dtype for _, dtype in client.plan(request, [x])] == [np.float64] * 2
            else:
                assert_array_equal(
                    client.run(request, [x])["dim"], x / np.float32(255) * 0.1, strict=True
                )
            out = {} if given == "to the request" else {"levels": wide}
            dim = client.run(request, [x], out=out)["dim"]
            assert_array_equal(dim, x / 255 * 0.1, strict=True)


def test_a_server_that_dies_in_the_greeting_does_not_leave_the_client_on_grpc(start_server):
    server = start_server()
    with socket.socket(socket.AF_UNIX) as dying, ThreadPoolExecutor() as threads:
        dying.bind(str(path := server.directory / "restarting.sock"))
        dying.listen()
        dying.settimeout(60)

        def restart():
            with dying.accept()[0]:
                path.unlink()
                path.symlink_to(server.socket_path)

        restarted = threads.submit(restart)
        with tensormill.Client(path, timeout=60) as client:
            assert_array_equal(client.transpose(X), X.T)
            assert routes() == ("staged", "shared")
        restarted.result()
