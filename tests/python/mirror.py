"""A stand-in server that records what the client sends, and fails on request."""

import contextlib
import math
import mmap
import os
import select
import shutil
import socket
import struct
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

from tensormill import _schema

HEADER = struct.Struct("<IHH")
HELLO, RUN, PREPARE, RUN_PREPARED, ATTACH, DETACH, INFO = range(1, 8)
INFO_REPLY = _schema.encode(_schema.message("GetServerInfoResponse"), version="mirror")

BOTH = pytest.mark.parametrize("protocol", ["direct", "grpc"])

# All memory that was ever attached. A recorded request names it by its key here.
memories = {}


def mapped(view, tensor):
    dtype, strides = _schema.numpy_dtype(tensor.dtype), tuple(view.strides) or None
    return np.ndarray(tuple(tensor.shape), dtype, memories[view.name], view.offset, strides)


def elements(tensor):
    """An input's elements. A fill, or a resident tensor, is zeros."""
    dtype = _schema.numpy_dtype(tensor.dtype or _schema.Tensor.FLOAT32)
    if tensor.HasField("shared_memory"):
        return mapped(tensor.shared_memory, tensor)
    if tensor.HasField("raw"):
        return np.frombuffer(tensor.raw, dtype).reshape(tuple(tensor.shape))
    return np.zeros(tuple(tensor.shape), dtype)


def failure(code, message):
    """What a hook returns to fail a request."""
    return _schema.RunResponse(error={"code": code.value[0], "message": message})


class Mirror:
    """Ignores steps: every output is a copy of the first input.

    address: speaks `protocol`, which is "direct" or "grpc". `tcp_address` speaks gRPC.
    requests, plans: those that came, with their blanks filled.
    hook(request, context): runs before each of `requests`, and may return the reply.
    frames: the kind of each direct request.
    refusals: a status for each kind of frame that is to fail.
    shares_memory: False acts as if descriptors were dropped on the way.
    greeting: a lock. While a test holds it, direct connections are not greeted.
    """

    def __init__(self, protocol):
        self.directory = Path(tempfile.mkdtemp(prefix="tensormill-test-"))
        self.protocol, self._path = protocol, self.directory / "mirror.sock"
        self.address = f"unix:{self._path}"
        self.requests, self.plans, self.frames, self.refusals = [], [], [], {}
        self.hook = lambda request, context: None
        self.shares_memory = True
        self.greeting = threading.Lock()
        self._peers, self._callers = set(), []
        self.start()

    @property
    def connections(self):
        """How many there have been."""
        return len(self._peers) + len(self._callers)

    def start(self):
        codec = (_schema.RunRequest.FromString, _schema.RunResponse.SerializeToString)
        methods = {
            "Run": grpc.unary_unary_rpc_method_handler(self._serve, *codec),
            "GetServerInfo": grpc.unary_unary_rpc_method_handler(lambda *_: INFO_REPLY),
        }
        handler = grpc.method_handlers_generic_handler("tensormill.v1.TensorService", methods)
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(64), [handler], options=options)
        self.tcp_address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._listener = socket.socket(socket.AF_UNIX)
        if self.protocol == "grpc":
            self._server.add_insecure_port(self.address)
        else:
            self._path.unlink(missing_ok=True)
            self._listener.bind(str(self._path))
            self._listener.listen()
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()
        for end in (self._listener, *(caller.socket for caller in self._callers)):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)
        memories.clear()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                self._callers.append(caller := Caller(self, listener.accept()[0]))
                threading.Thread(target=caller.serve, daemon=True).start()

    def _serve(self, request, context):
        self._peers.add(context.peer())
        reply = self.answer(request, context)
        if reply.HasField("error"):
            code = next(code for code in grpc.StatusCode if code.value[0] == reply.error.code)
            context.abort(code, reply.error.message)
        return reply

    def answer(self, request, context):
        (self.plans if request.plan_only else self.requests).append(request)
        if not request.plan_only and (reply := self.hook(request, context)):
            return reply
        reply = _schema.RunResponse(execution={"placement": "CPU", "device": "cpu"})
        x = elements(request.inputs[0])
        for output in request.outputs or [_schema.message("Output")(name="copy")]:
            tensor = reply.outputs.add(name=output.name, shape=x.shape)
            tensor.dtype = _schema.dtype_code(x.dtype)
            if output.HasField("shared_memory"):
                mapped(output.shared_memory, output if output.dtype else tensor)[...] = x
                tensor.shared_memory.SetInParent()
            elif output.HasField("resident"):
                tensor.resident.name = output.resident.name
                reply.residents.add(name=output.resident.name, dtype=tensor.dtype, version=1)
            elif not request.plan_only:
                tensor.raw = x.tobytes()
        return reply


class Caller:
    """One direct connection. It is also the context that hooks get, with gRPC's methods."""

    def __init__(self, mirror, end):
        self.socket, self._mirror = end, mirror
        self._prepared, self._attached, self._descriptors = {}, {}, []
        self._cancelled = False

    def cancel(self, last_words=b""):
        self._cancelled = True
        self.socket.sendall(last_words)
        self.socket.shutdown(socket.SHUT_RDWR)

    def close_unrun(self):
        """As a server that is stopping."""
        self.cancel(HEADER.pack(8, grpc.StatusCode.UNAVAILABLE.value[0], 1) + b"stopping")

    def add_callback(self, callback):
        """Calls it once the client has hung up."""
        poller = select.poll()
        poller.register(self.socket, select.POLLRDHUP)
        threading.Thread(target=lambda: poller.poll(60_000) and callback(), daemon=True).start()

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            more, descriptors, *_ = socket.recv_fds(self.socket, min(size - len(data), 1 << 20), 1)
            self._descriptors += descriptors
            if not more:
                raise ConnectionResetError
            data += more
        return bytes(data)

    def serve(self):
        with self.socket, contextlib.suppress(ConnectionError):
            greeting = self._read(8)
            with self._mirror.greeting:
                self.socket.sendall(greeting)
            while True:
                length, kind, number = HEADER.unpack(self._read(8))
                body = self._read(length)
                self._mirror.frames.append(kind)
                flags = 2 * (
                    kind == HELLO and self._mirror.shares_memory and self._descriptors != []
                )
                if refusal := self._mirror.refusals.get(kind):
                    code, reply = refusal.value[0], b"refused"
                else:
                    code, reply = self._handle(kind, number, body)
                while self._descriptors:
                    os.close(self._descriptors.pop())
                self.socket.sendall(HEADER.pack(len(reply), code, flags) + reply)

    def _handle(self, kind, number, body):
        if kind == ATTACH:
            [descriptor] = self._descriptors
            self._attached[number] = key = str(os.fstat(descriptor).st_ino)
            memories[key] = memories.get(key) or mmap.mmap(descriptor, 0)
        elif kind == DETACH:
            del self._attached[number]
        elif kind == PREPARE:
            assert 1 <= number <= 256
            assert len(body) <= 64 << 10
            self._prepared[number] = body
        elif kind == RUN_PREPARED and number not in self._prepared:
            return grpc.StatusCode.NOT_FOUND.value[0], b"not prepared"
        elif kind in (RUN, RUN_PREPARED):
            return self._run(body if kind == RUN else self._filled(number, body), kind)
        return 0, {HELLO: INFO_REPLY, INFO: INFO_REPLY, 10: b"\1"}.get(kind, b"")

    def _filled(self, number, body):
        request, at = _schema.RunRequest.FromString(self._prepared[number]), 0
        for end in (*request.inputs, *request.outputs):
            if end.HasField("shared_memory") and not (view := end.shared_memory).name:
                view.attached, view.offset = struct.unpack_from("<QQ", body, at)
                at += 16
        for tensor in request.inputs:
            if tensor.HasField("raw"):
                size = math.prod(tensor.shape) * _schema.numpy_dtype(tensor.dtype).itemsize
                tensor.raw, at = body[at : at + size], at + size
        assert at == len(body)
        return request.SerializeToString()

    def _run(self, message, kind):
        request = _schema.RunRequest.FromString(message)
        for end in (*request.inputs, *request.outputs):
            if (view := end.shared_memory).attached:
                view.name = self._attached[view.attached]
        reply = self._mirror.answer(request, self)
        if self._cancelled:
            raise ConnectionResetError
        if reply.HasField("error"):
            return reply.error.code, reply.error.message.encode()
        if kind == RUN:
            return 0, reply.SerializeToString()
        raws = [tensor.raw for tensor in reply.outputs if tensor.HasField("raw")]
        for tensor in reply.outputs:
            tensor.ClearField("raw")
        types = _schema.RunResponse(outputs=reply.outputs).SerializeToString()
        reply.ClearField("outputs")
        details = reply.SerializeToString()
        body = struct.pack("<II", len(types), len(details)) + types + details
        for raw in raws:
            body += bytes(-len(body) % 8) + raw
        return 0, body
