"""HTTP's connections: their framing, who gets in, and what a slow or absent caller costs."""

import contextlib
import gzip
import json
import resource
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensormill
from harness import SANITIZED, Server, wait_until
from raw import occupied
from rest import SUM, Wire, call, request_bytes, total, with_binary
from test_access import TOKEN, pem, tls_flags, token_file  # noqa: F401
from test_lifecycle import refusal

RUN = request_bytes("/v1/run", json.dumps(SUM).encode())
REDUCE = "/v2/models/ReduceSum/infer"
MIB = 1 << 20


def is_six(reply):
    return reply.json["outputs"][0]["values"]["floats"] == [6]


def zeros(count):
    tensor = {"name": "x", "dtype": "UINT8", "shape": [count], "fill": {}}
    request = {"inputs": [tensor], "outputs": [{"name": "x", "encoding": "VALUES"}]}
    return request_bytes("/v1/run", json.dumps(request).encode())


def host_bytes(server):
    return server.metric("tensormill_memory_bytes", kind="host")


def test_one_connection_takes_requests_in_any_pieces(server):
    with Wire(server.http_address, RUN + b"\r\n" + b"HEAD /healthz HTTP/1.1\r\n\r\n" + RUN) as wire:
        assert is_six(wire.reply())
        assert wire.reply("HEAD").headers["Content-Length"] == "8"
        assert is_six(wire.reply())
        for byte in RUN:
            wire.socket.send(bytes([byte]))
        assert is_six(wire.reply())
        wire.socket.sendall(request_bytes("/v1/run", b"{") + RUN)
        assert wire.reply().code == 400
        assert is_six(wire.reply())


def test_http_1_0_gets_no_chunks(server):
    with Wire(server.http_address, zeros(9999).replace(b"HTTP/1.1", b"HTTP/1.0")) as wire:
        reply = wire.reply()
    assert "Transfer-Encoding" not in reply.headers
    assert reply.json["outputs"][0]["values"]["uints"] == ["0"] * 9999


@pytest.mark.parametrize(
    ("sent", "code", "message"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "is not HTTP/1.1"),
        (b"\x16\x03\x01\x02\x00", 400, "is TLS, expected http://"),
        (b"GET / HTTP/1.1\r\nA: " + b"b" * 40_000 + b"\r\n\r\n", 431, "head has over"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\nHost: a\r\n\r\n", 400, "host is given twice"),
        (request_bytes("/v1/run", b"{}", {"Transfer-Encoding": "chunked"}), 400, ""),
        (b"POST /v1/run HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400, "expected chunked"),
        (b"POST /v1/run HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n", 400, "chunks"),
        (request_bytes("/v1/run", length="-1"), 400, "Content-Length"),
        (request_bytes("/v1/run", length=1 << 62), 413, "--max-message"),
        (request_bytes("/v1/run", length=1 << 63), 400, ""),
        (request_bytes("/v1/reload", length=MIB), 413, "at most 65536"),
        # Its body is no second request.
        (request_bytes("/nothing", RUN), 404, "is unknown"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_bad_framing_is_answered_and_ends_the_connection(server, sent, code, message):
    with Wire(server.http_address, sent) as wire:
        reply = wire.reply()
        assert reply.code == code
        assert message in reply.json["error"]
        assert wire.has_ended()


def test_a_long_trailer_is_refused(server):
    head = b"POST /v1/run HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    with Wire(server.http_address, head + b"1\r\n{\r\n0\r\nSum: " + b"a" * 20_000) as wire:
        assert total(server.http_address) == 6
        wire.socket.sendall(b"a" * 46_000 + b"\r\n\r\n")
        assert "chunks are malformed" in wire.reply().json["error"]


def test_a_body_s_size_is_checked_before_it_is_read(start_server):
    at = start_server("--max-message", "1MiB").http_address
    expect = {"Expect": "100-continue"}
    with Wire(at, request_bytes("/v1/run", headers=expect, length=MIB + 1)) as wire:
        assert wire.socket.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
        assert wire.reply().json["error"] == (
            "the request has 1048577 bytes, and the server's --max-message is 1048576"
        )
    body = json.dumps(SUM).encode().ljust(MIB)
    with Wire(at, request_bytes("/v1/run", headers=expect, length=MIB)) as wire:
        assert wire.socket.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.socket.sendall(body)
        assert is_six(wire.reply())
    # A client that sends all before it reads still gets the cause.
    assert call(at, "/v1/run", bytes(64 * MIB)).code == 413
    assert call(at, "/v1/run", iter([body, b" "])).code == 413
    assert is_six(call(at, "/v1/run", iter([body])))
    assert is_six(call(at, "/v1/run", gzip.compress(body), {"Content-Encoding": "gzip"}))


def test_a_bomb_is_inflated_only_to_the_limit(start_server):
    server = start_server("--max-message", "4MiB")
    before = server.memory_mib("VmHWM")
    bomb = gzip.compress(bytes(4 * MIB)) * 500
    code, error = call(server.http_address, "/v1/run", bomb, {"Content-Encoding": "gzip"}).error
    assert (code, "--max-message" in error) == (429, True)
    assert SANITIZED or server.memory_mib("VmHWM") - before < 24


def test_a_large_reply_s_text_takes_no_memory(start_server):
    server = start_server()
    before = server.memory_mib("VmHWM")
    with Wire(server.http_address, zeros(16 * MIB)) as wire:
        wire.socket.recv(1, socket.MSG_PEEK)
        assert total(server.http_address) == 6
        assert SANITIZED or server.memory_mib("VmHWM") - before < 32
    wait_until(lambda: host_bytes(server) == 0, "the reply to be dropped")


def test_a_token(start_server, token_file):  # noqa: F811
    server = start_server("--token-file", token_file, "--log-level", "debug")
    at = server.http_address
    assert total(at, headers={"Authorization": f"Bearer {TOKEN}"}) == 6
    assert total(at, headers={"Authorization": f"Bearer {TOKEN}x"}) == 401
    for path in ("/v1/info", "/v1/residents", "/metrics", "/v2", "/v2/models/TopK/ready"):
        reply = call(at, path)
        assert (reply.code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in ("/v1/reload", "/v2/repository/index", "/v2/repository/models/a/unload", REDUCE):
        with Wire(at, request_bytes(path, length=9)) as wire:
            assert wire.reply().code == 401
    for path in ("/", "/status.js", "/healthz", "/v2/health/live", "/v2/health/ready"):
        assert call(at, path).code == 200
    assert TOKEN not in server.log


def test_tls_and_mutual_tls(start_server, pem):  # noqa: F811
    def context(caller=None):
        made = ssl.create_default_context(cafile=pem / "ca.crt")
        if caller:
            made.load_cert_chain(pem / f"{caller}.crt", pem / f"{caller}.key")
        return made

    at = start_server(*tls_flags(pem)).http_address
    assert total(at, tls=context(), headers={"Host": "any.example"}) == 6
    x = np.arange(MIB, dtype=np.int32)
    request = with_binary([x], parameters={"binary_data_output": True})
    assert np.array_equal(
        call(at, "/v2/models/Transpose/infer", *request, tls=context()).arrays[0], x
    )
    assert call(at, "/nothing", bytes(16 * MIB), tls=context()).code == 404
    assert "expected https://" in call(at, "/healthz").error[1]

    at = start_server(*tls_flags(pem), "--tls-client-ca", pem / "ca.crt").http_address
    assert total(at, tls=context("caller")) == 6
    for caller in ("other", None):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            total(at, tls=context(caller))


@pytest.mark.parametrize(
    ("headers", "admitted"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, True),
        ({"Host": "LOCALHOST.", "Sec-Fetch-Site": "same-origin"}, True),
        ({"Host": "[::1]:9466"}, True),
        ({"Host": "192.0.2.1:80"}, True),
        ({"Host": socket.gethostname()}, True),
        ({"Host": "a.mill.example:443", "Origin": "https://a.mill.example:443"}, True),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, False),
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Host": "other.example", "Origin": "http://other.example"}, False),
        ({"Host": "localhost.other.example"}, False),
        ({"Host": "127.0.0.1.other.example"}, False),
        ({"Host": "other.local"}, False),
    ],
    ids=str,
)
def test_web_pages_are_kept_out(named, headers, admitted):
    assert total(named.http_address, headers=headers) == (6 if admitted else 403)
    assert call(named.http_address, "/v1/info", headers=headers).code == (200 if admitted else 403)


@pytest.fixture(scope="module")
def named():
    with Server("--http-hosts", "*.mill.example") as running:
        yield running


def test_the_metrics_port_has_only_metrics(server):
    assert call(server.metrics_address, "/metrics", headers={"Host": "localhost"}).code == 200
    assert call(server.metrics_address, "/metrics", headers={"Host": "any.example"}).code == 403
    for path, body in (("/", None), ("/v1/info", None), ("/v1/run", SUM), ("/metrics", SUM)):
        assert call(server.metrics_address, path, body).code == 404


def test_the_flag(start_server, server):
    assert start_server("--http", "off").http_address is None
    assert "--http sets another address" in refusal("--http", server.http_address)
    assert "expected HOST:PORT" in refusal("--http", "9466")


def test_idle_and_stalled_connections_hold_no_thread_and_keep_nobody_out(start_server):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = start_server()

    def threads():
        return server.memory_mib("Threads") * 1024

    assert total(server.http_address) == 6
    before = threads()
    beginnings = [b""] * 500 + [RUN[:20], RUN[:-5], request_bytes(REDUCE, length=3 * MIB)] * 17
    with contextlib.ExitStack() as stack:
        for address in (server.http_address, server.metrics_address):
            for first in beginnings:
                stack.enter_context(Wire(address, first))
        assert total(server.http_address) == 6
        big = with_binary([np.ones(MIB, np.float32)])
        assert call(server.http_address, REDUCE, *big).arrays[0] == MIB
        assert server.metric("tensormill_requests_total", status="OK") == 3
        assert threads() < before + 8
    wait_until(lambda: host_bytes(server) == 0, "the bodies to be dropped")


def test_the_longest_idle_connection_makes_room(start_server):
    server = start_server(wrapper=["prlimit", "--nofile=256"])
    with contextlib.ExitStack() as stack:
        calling = stack.enter_context(Wire(server.http_address, RUN[:-1]))
        wait_until(lambda: host_bytes(server) > 0, "its body to be awaited")
        for address in (server.http_address, server.metrics_address):
            idle = [stack.enter_context(Wire(address)) for _ in range(300)]
            assert idle[0].has_ended()
        assert total(server.http_address) == 6
        assert server.metric("tensormill_requests_total", status="OK") == 1
        with tensormill.Client(server.tcp_address) as client:
            assert client.sum([1, 2]) == 3
        calling.socket.sendall(RUN[-1:])
        assert is_six(calling.reply())


@pytest.mark.parametrize("chunked", [False, True])
def test_many_large_bodies_take_turns_within_the_memory_limit(start_server, chunked):
    server = start_server("--memory-limit", "64MiB")
    before = server.memory_mib("VmHWM")
    body, headers = with_binary([np.ones(2 * MIB, np.float32)])

    def send(_):
        return call(server.http_address, REDUCE, iter([body]) if chunked else body, headers)

    with ThreadPoolExecutor(24) as threads:
        replies = threads.map(send, range(48))
        assert [reply.arrays[0] for reply in replies] == [2 * MIB] * 48
    assert SANITIZED or server.memory_mib("VmHWM") - before < 80


def test_a_stalled_body_gives_way_to_one_that_waits(start_server):
    server = start_server("--memory-limit", "64MiB")
    with Wire(server.http_address, request_bytes(REDUCE, length=30 * MIB)) as stalled:
        wait_until(lambda: host_bytes(server) > 0, "its body to be awaited")
        fitting = with_binary([np.ones(2 * MIB, np.float32)])
        assert call(server.http_address, REDUCE, *fitting).arrays[0] == 2 * MIB
        assert host_bytes(server) >= 30 * MIB
        waiting = with_binary([np.ones(6 * MIB, np.float32)])
        assert call(server.http_address, REDUCE, *waiting).arrays[0] == 6 * MIB
        code, error = stalled.reply().error
        assert (code, "has stalled" in error) == (429, True)


def queued_write(server, name):
    """A connection whose request waits for the server's one thread."""
    tensor = {"dtype": "FLOAT32", "shape": [1 << 24], "fill": {"double_value": 1}}
    request = {"inputs": [tensor], "steps": [{"unary": {"op": "EXP"}}]}
    request["outputs"] = [{"resident": {"name": name}}]
    wire = Wire(server.http_address, request_bytes("/v1/run", json.dumps(request).encode()))
    wait_until(lambda: server.metric("tensormill_queue_depth") == 1, "the request to wait")
    return wire


def test_a_caller_that_leaves_is_cancelled_and_others_are_served(narrow_server, name):
    with occupied(narrow_server):
        with queued_write(narrow_server, name):
            assert total(narrow_server.http_address) == 6
        wait_until(lambda: narrow_server.metric("tensormill_queue_depth") == 0, "its end")
    assert call(narrow_server.http_address, f"/v1/residents?prefix={name}").json["residents"] == []


def test_a_stop_finishes_what_has_begun_and_refuses_the_rest(start_server):
    server = start_server("--drain-seconds", "0.2")
    at = server.http_address
    with Wire(at) as idle, Wire(at, RUN[:-1]) as begun:
        wait_until(lambda: host_bytes(server) > 0, "its body to be awaited")
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: call(at, "/healthz").code == 503, "health to change")
        wait_until(lambda: total(at) == 503, "new calls to be refused")
        assert call(at, "/v2/health/live").code == 200
        begun.socket.sendall(RUN[-1:])
        assert is_six(begun.reply())
        assert server.process.wait(timeout=30) == 0
        assert idle.has_ended()


def test_a_stop_does_not_wait_past_its_grace(start_server):
    server = start_server("--grace-seconds", "0.2", "--memory-limit", "64MiB")
    at = server.http_address
    large = request_bytes(REDUCE, length=20 * MIB)
    with Wire(at, zeros(8 * MIB)), Wire(at, large), Wire(at, large), Wire(at, large):
        wait_until(lambda: server.metric("tensormill_queue_depth") > 0, "a body to wait")
        assert server.stop() == 0
