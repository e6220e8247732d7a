"""Compression and keepalive pings, which any gRPC client can turn on."""

import socket
import struct
import time
import zlib

import grpc
import numpy as np
import pytest
from google.protobuf import wrappers_pb2

from harness import SANITIZED
from raw import SUM, Stub, array, fails, inline, request
from tensormill import _schema

ALGORITHMS = [grpc.Compression.Gzip, grpc.Compression.Deflate]
DATA, HEADERS, SETTINGS, PING, GOAWAY = 0, 1, 4, 6, 7


def compressing(address, algorithm=grpc.Compression.Gzip):
    return Stub(address, [("grpc.default_compression_algorithm", int(algorithm))])


def ones(count):
    return request([inline(np.ones(count, np.uint8))], [SUM])


class Http2:
    """A connection for the frames that grpcio would not send, or not at once."""

    def __init__(self, server):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(60)
        self._socket.connect(str(server.socket_path))
        self._file = self._socket.makefile("rb")
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(SETTINGS)

    def send(self, kind, body=b"", flags=0, stream=0, times=1):
        frame = len(body).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + body
        self._socket.sendall(frame * times)

    def receive(self, *kinds):
        while head := self._file.read(9):
            body = self._file.read(int.from_bytes(head[:3]))
            if head[3] in kinds:
                return head[3], body
        raise EOFError

    def call(self, method, deflated):
        """Gives the first message of the reply."""
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
        headers |= {"te": "trailers", "content-type": "application/grpc"}
        headers |= {"grpc-encoding": "deflate"}
        lines = [f"\0{chr(len(key))}{key}{chr(len(text))}{text}" for key, text in headers.items()]
        self.send(HEADERS, "".join(lines).encode(), flags=4, stream=1)
        self.send(DATA, struct.pack(">BI", 1, len(deflated)) + deflated, flags=1, stream=1)
        return self.receive(DATA)[1][5:]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self._socket.close()


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_compressed_calls_and_streams(server, algorithm):
    # From noise, which is sent as it is, to what shrinks a thousandfold.
    inputs = [np.random.default_rng(0).integers(0, top, 10**6, np.uint8) for top in (256, 16, 1)]
    with compressing(server.address, algorithm) as stub, stub.stream() as stream:
        for x in inputs:
            message = request([inline(x)], [{"reorder": {"flip": [0]}}])
            stream.send(message)
            for reply in (stub.unary(message, timeout=60), *stream.receive(1)):
                np.testing.assert_array_equal(array(reply.outputs[0]), x[::-1])


def test_the_limit_holds_for_what_is_inflated(start_server):
    server = start_server("--max-message", "1MiB")
    most = 2 * (1 << 20) - ones(1 << 20).ByteSize()
    assert ones(most).ByteSize() == 1 << 20
    with compressing(server.address) as stub, stub.stream() as stream:
        assert array(stub.unary(ones(most), timeout=60).outputs[0]) == most
        with fails("RESOURCE_EXHAUSTED", "over 1048576 bytes", "--max-message"):
            stub.unary(ones(most + 1), timeout=60)
        stream.send(ones(most + 1), ones(1000))
        refused, answered = stream.receive(2)
    assert "--max-message" in refused.error.message
    assert array(answered.outputs[0]) == 1000


@pytest.mark.parametrize(
    ("flag", "method"),
    [("--max-message", "Run"), ("--memory-limit", "Run"), ("--max-message", "DeleteResident")],
)
def test_a_bomb_takes_no_memory(start_server, flag, method):
    server = start_server(flag, "64MiB")
    with compressing(server.address) as stub:
        stub.unary(ones(1000), timeout=60)
        before = server.memory_mib("VmHWM")
        with fails("RESOURCE_EXHAUSTED"):
            stub.channel.unary_unary(_schema.SERVICE + method)(bytes(65 << 20), timeout=120)
    assert SANITIZED or server.memory_mib("VmHWM") - before < 16


@pytest.mark.parametrize(
    ("method", "field", "text", "expected"),
    [
        ("grpc.health.v1.Health/Check", 1, "tensormill.v1.TensorService", b"\x08\x01"),
        ("grpc.health.v1.Health/Watch", 1, "tensormill.v1.TensorService", b"\x08\x01"),
        ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", 7, "*", b"TensorService"),
        ("inference.GRPCInferenceService/ModelMetadata", 1, "ArgMax", b"ArgMax"),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else "",
)
def test_small_messages_may_be_compressed_too(server, method, field, text, expected):
    """Go's and Java's clients compress those that grpcio would leave as they are."""
    string = wrappers_pb2.StringValue(value=text).SerializeToString()[1:]
    with Http2(server) as connection:
        reply = connection.call("/" + method, zlib.compress(bytes([field << 3 | 2]) + string))
    assert expected in reply


@pytest.mark.parametrize(
    ("deflated", "words"), [(b"not zlib", "header"), (zlib.compress(bytes(99))[:-1], "cut short")]
)
def test_a_message_that_cannot_be_inflated_is_refused(server, deflated, words):
    with Http2(server) as connection:
        reply = connection.call(_schema.SERVICE + "RunStream", deflated)
    assert words in _schema.RunResponse.FromString(reply).error.message


def test_pings_with_no_call_open_are_answered_but_a_flood_is_not(server):
    with Http2(server) as connection:
        for _ in range(5):  # gRPC forgives two after the first
            connection.send(PING, bytes(8))
            assert connection.receive(PING, GOAWAY)[0] == PING
            time.sleep(0.6)
        connection.send(PING, bytes(8), times=100)
        assert b"too_many_pings" in connection.receive(GOAWAY)[1]
