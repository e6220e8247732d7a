"""The service through stock grpcio, for requests that the Python client would never send."""

import contextlib
import queue
import secrets
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from harness import wait_until
from tensormill import _schema

CODEC = (_schema.RunRequest.SerializeToString, _schema.RunResponse.FromString)
SUM = {"reduce": {"op": "SUM"}}


def request(inputs, steps=(), outputs=(), **fields):
    """A RunRequest from dicts, in which enums are names."""
    message = _schema.RunRequest(inputs=inputs)
    rest = {"steps": list(steps), "outputs": list(outputs), **fields}
    return json_format.ParseDict(rest, message)


def typed(shape, dtype="FLOAT32", **fields):
    return {"dtype": dtype, "shape": list(shape), **fields}


def inline(x, dtype=None, **fields):
    x = np.asarray(x, dtype)
    return typed(x.shape, x.dtype.name.upper(), raw=x.tobytes(), **fields)


def ones(count, dtype="FLOAT32"):
    """An input that makes work but takes no memory."""
    return typed([count], dtype, fill={"int_value": 1})


def array(tensor):
    dtype = _schema.numpy_dtype(tensor.dtype)
    return np.frombuffer(tensor.raw, dtype).reshape(tuple(tensor.shape))


@contextlib.contextmanager
def fails(code, *words):
    """Expects a call to end with this status, and a message that has all of `words`."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    message = caught.value.details()
    assert caught.value.code().name == code, message
    assert [word for word in words if word not in message] == [], message


class Stream:
    """A RunStream call. grpcio reads a reply only when `receive` asks for it."""

    def __init__(self, method):
        self._requests = queue.SimpleQueue()
        self.call = method(iter(self._requests.get, None), timeout=120)

    def send(self, *messages):
        for message in messages:
            self._requests.put(message)

    def receive(self, count):
        return [next(self.call) for _ in range(count)]

    def end(self):
        self._requests.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self.end()


class Stub:
    """A connection of its own."""

    def __init__(self, address, options=()):
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        own += [("grpc.max_receive_message_length", -1), *options]
        self.channel = grpc.insecure_channel(address, own)
        self.unary = self.channel.unary_unary(_schema.SERVICE + "Run", *CODEC)

    def run(self, *arguments, **fields):
        return self.unary(request(*arguments, **fields), timeout=120)

    def stream(self):
        return Stream(self.channel.stream_stream(_schema.SERVICE + "RunStream", *CODEC))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()


class Segment:
    """A segment that a test may treat as it likes. It is never mapped here, so it may shrink."""

    def __init__(self, contents, prefix="tensormill-test-"):
        self.name = prefix + secrets.token_hex(8)
        self.path = Path("/dev/shm") / self.name
        self.write(contents)

    def write(self, contents):
        self.path.write_bytes(np.asarray(contents).tobytes())

    def read(self, dtype=np.float32):
        return np.fromfile(self.path, dtype)

    def recreate(self, contents):
        self.path.unlink(missing_ok=True)
        self.write(contents)

    def input(self, shape, dtype="FLOAT32", **view):
        return typed(shape, dtype, **self.output(**view))

    def output(self, **view):
        return {"shared_memory": {"name": self.name, **view}}


# Enough float32 elements that a request counts as large, and queues with other large ones.
LARGE = 1 << 23
# Minutes of work, so it ends only when it is cancelled.
ENDLESS = request([ones(1 << 35, "FLOAT16")], [{"reduce": {"op": "LOG_SUM_EXP"}}], placement="CPU")


@contextlib.contextmanager
def occupied(server):
    """Keeps large requests waiting, on a server with --threads 1, so that no test needs a clock."""
    with Stub(server.address) as stub, stub.stream() as stream:
        stream.send(ENDLESS, request([ones(1)], id="marker", reply_out_of_order=True))
        assert stream.receive(1)[0].id == "marker"
        # An accepted request may not have reached the queue yet, so an empty one proves nothing.
        started = server.cpu_seconds() + 0.05
        wait_until(lambda: server.cpu_seconds() > started, "the endless request to run")
        wait_for_queue(server, 0)
        yield


def wait_for_queue(server, depth):
    wait_until(lambda: server.metric("tensormill_queue_depth") == depth, f"a queue of {depth}")
