"""A stand-in server that records what the client sends, and fails on request."""

import math
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from tensormill import _schema, _segments


def mapped(view, tensor):
    dtype = _schema.numpy_dtype(tensor.dtype)
    memory = np.memmap(_segments.DIRECTORY / view.name, np.uint8, "r+")
    return np.ndarray(tuple(tensor.shape), dtype, memory, view.offset, tuple(view.strides) or None)


def elements(tensor):
    """An input's elements. A fill, or a resident tensor, is zeros."""
    dtype = _schema.numpy_dtype(tensor.dtype or _schema.Tensor.FLOAT32)
    if tensor.HasField("shared_memory"):
        return mapped(tensor.shared_memory, tensor)
    if tensor.HasField("raw"):
        return np.frombuffer(tensor.raw, dtype).reshape(tuple(tensor.shape))
    return np.zeros(tuple(tensor.shape), dtype)


class Mirror:
    """Ignores steps: every output is a copy of the first input.

    requests: those that came, less plans and the client's probe.
    hook(request, context): runs before each of those, and may return the reply.
    shares_memory: False acts as if from another container.
    """

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="tensormill-test-"))
        self.address = f"unix:{self.directory}/mirror.sock"
        self.requests, self.plans, self.streams = [], [], 0
        self.hook = lambda request, context: None
        self.shares_memory = True
        self.start()

    def start(self):
        codec = (_schema.RunRequest.FromString, _schema.RunResponse.SerializeToString)
        info = _schema.message("GetServerInfoResponse")(shared_memory_write=["*"])
        info.version = "mirror"
        methods = {
            "RunStream": grpc.stream_stream_rpc_method_handler(self._serve, *codec),
            "Run": grpc.unary_unary_rpc_method_handler(self._serve_one, *codec),
            "GetServerInfo": grpc.unary_unary_rpc_method_handler(
                lambda *_: info.SerializeToString()
            ),
        }
        handler = grpc.method_handlers_generic_handler("tensormill.v1.TensorService", methods)
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(64), [handler], options=options)
        self._server.add_insecure_port(self.address)
        self.tcp_address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)

    def _serve_one(self, request, context):
        self.requests.append(request)
        return self.hook(request, context) or self._answer(request)

    def _serve(self, requests, context):
        self.streams += 1
        for request in requests:
            first = request.inputs[0]
            is_probe = first.HasField("shared_memory") and first.dtype == _schema.Tensor.UINT8
            reply = None
            if request.plan_only:
                self.plans.append(request)
            elif not (is_probe and not first.shape and not request.steps):
                self.requests.append(request)
                reply = self.hook(request, context)
            try:
                yield reply or self._answer(request)
            except FileNotFoundError as missing:
                yield failure(grpc.StatusCode.NOT_FOUND, str(missing))

    def _answer(self, request):
        first = request.inputs[0]
        if first.HasField("shared_memory") and not self.shares_memory:
            raise FileNotFoundError(first.shared_memory.name)
        reply = _schema.RunResponse(execution={"placement": "CPU", "device": "cpu"})
        x = elements(first)
        assert x.size == math.prod(first.shape)
        for output in request.outputs or [_schema.message("Output")(name="copy")]:
            tensor = reply.outputs.add(name=output.name, shape=x.shape)
            tensor.dtype = _schema.dtype_code(x.dtype)
            if output.HasField("shared_memory"):
                mapped(output.shared_memory, output if output.dtype else tensor)[...] = x
            elif output.HasField("resident"):
                reply.residents.add(name=output.resident.name, dtype=tensor.dtype, version=1)
            elif not request.plan_only:
                tensor.raw = x.tobytes()
        return reply


def failure(code, message):
    """The reply to a request that failed, on a stream."""
    return _schema.RunResponse(error={"code": code.value[0], "message": message})
