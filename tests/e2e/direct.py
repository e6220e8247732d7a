"""The direct protocol as docs/direct.md has it, with nothing of the clients' code."""

import enum
import fcntl
import mmap
import os
import socket
import struct
from typing import NamedTuple

import grpc
import numpy as np

from tensormill import _schema

GREETING = b"TMDIRECT"
CLOSING, DESCRIPTORS = 1, 2
CODES = {status.value[0]: status.name for status in grpc.StatusCode}
Kind = enum.IntEnum(
    "Kind",
    "HELLO RUN PREPARE RUN_PREPARED ATTACH DETACH GET_SERVER_INFO LIST_RESIDENTS DELETE_RESIDENT "
    "CHECK_HEALTH",
)


def frame(kind, body=b"", number=0):
    if not isinstance(body, bytes):
        body = body.SerializeToString()
    return struct.pack("<IHH", len(body), kind, number) + body


def place(number, offset=0):
    return struct.pack("<QQ", number, offset)


class Reply(NamedTuple):
    code: str
    flags: int
    body: bytes

    def message(self, name="RunResponse"):
        assert self.code == "OK", self
        return _schema.message(name).FromString(self.body)

    def prepared(self):
        """The RunResponse that a RUN_PREPARED's reply amounts to."""
        assert self.code == "OK", self
        at = 8 + sum(struct.unpack_from("<II", self.body))
        message = _schema.RunResponse.FromString(self.body[8:at])
        for tensor in message.outputs:
            if tensor.WhichOneof("source") is None:
                at += -at % 8
                size = int(np.prod(tensor.shape)) * _schema.numpy_dtype(tensor.dtype).itemsize
                tensor.raw, at = self.body[at : at + size], at + size
        assert at == len(self.body)
        return message

    def check(self, code, *words, closing=False):
        assert (self.code, bool(self.flags & CLOSING)) == (code, closing), self
        assert [word for word in words if word not in self.body.decode()] == [], self


class Memfd:
    def __init__(self, size, seals=fcntl.F_SEAL_SHRINK, allocate=True):
        self.descriptor = os.memfd_create("test", os.MFD_ALLOW_SEALING)
        self.size = size
        os.ftruncate(self.descriptor, size)
        if allocate and size:
            os.posix_fallocate(self.descriptor, 0, size)
        fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, seals)

    def array(self, dtype=np.float32):
        return np.frombuffer(mmap.mmap(self.descriptor, self.size), dtype)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)


class Direct:
    """One connection. With `greet=False`, the test does that itself."""

    def __init__(self, server, greet=True):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(server.socket_path))
        self.socket.settimeout(120)
        if greet:
            self.greet().check("OK")

    def greet(self, token=b"", version=1, descriptors=()):
        self.send(GREETING + frame(Kind.HELLO, token, version), descriptors)
        assert self.read(8) == GREETING
        return self.receive()

    def send(self, data, descriptors=()):
        try:
            sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
            self.socket.sendall(data[sent:])
        except (BrokenPipeError, ConnectionResetError):
            pass  # The reply tells why.

    def read(self, size):
        data = bytearray()
        while len(data) < size and (more := self.socket.recv(min(size - len(data), 1 << 20))):
            data += more
        return bytes(data)

    def receive(self):
        size, code, flags = struct.unpack("<IHH", self.read(8))
        return Reply(CODES[code], flags, self.read(size))

    def call(self, kind, body=b"", number=0, descriptors=()):
        self.send(frame(kind, body, number), descriptors)
        return self.receive()

    def attach(self, number, memory):
        self.call(Kind.ATTACH, b"", number, [memory.descriptor]).check("OK")

    def has_ended(self):
        try:
            return self.read(1) == b""
        except ConnectionResetError:
            return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
