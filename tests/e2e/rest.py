"""Calls the HTTP door, with Python's own client or byte by byte."""

import http.client
import json
import socket
from dataclasses import dataclass

import numpy as np

DATATYPES = {
    "bool": "BOOL", "int8": "INT8", "int16": "INT16", "int32": "INT32", "int64": "INT64",
    "uint8": "UINT8", "uint16": "UINT16", "uint32": "UINT32", "uint64": "UINT64",
    "float16": "FP16", "float32": "FP32", "float64": "FP64",
}  # fmt: skip
DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}
SPLIT = "Inference-Header-Content-Length"
SUM = {
    "inputs": [{"dtype": "FLOAT32", "shape": [3], "values": {"floats": [1, 2, 3]}}],
    "steps": [{"reduce": {"op": "SUM"}}],
}


def no_constant(text):
    raise ValueError(f"{text} is not JSON")


@dataclass
class Reply:
    code: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        text = self.body[: int(self.headers.get(SPLIT, len(self.body)))]
        return json.loads(text.decode(), parse_constant=no_constant)

    @property
    def error(self):
        return self.code, self.json["error"]

    @property
    def arrays(self):
        """KServe's outputs, in order."""
        assert self.code == 200, self.body
        offset, arrays = int(self.headers.get(SPLIT, len(self.body))), []
        for output in self.json["outputs"]:
            dtype = DTYPES[output["datatype"]]
            if "data" in output:
                flat = np.array(output["data"], dtype)
            else:
                size = output["parameters"]["binary_data_size"]
                flat = np.frombuffer(self.body[offset : offset + size], dtype)
                offset += size
            arrays.append(flat.reshape(output["shape"]))
        assert offset == len(self.body)
        return arrays


def call(address, path, body=None, headers=None, method=None, tls=None):
    """A dictionary is sent as JSON, and an iterator in chunks."""
    if tls:
        connection = http.client.HTTPSConnection(address, timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(address, timeout=60)
    try:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return Reply.of(connection.getresponse())
    finally:
        connection.close()


def total(address, **options):
    """The sum of 1, 2 and 3, or the failure's code."""
    reply = call(address, "/v1/run", SUM, **options)
    return reply.json["outputs"][0]["values"]["floats"][0] if reply.code == 200 else reply.code


def described(x, **more):
    return {"name": "", "shape": list(x.shape), "datatype": DATATYPES[x.dtype.name]} | more


def with_binary(arrays, **fields):
    """The body and the headers of a request whose inputs follow its JSON."""
    inputs = [described(x, parameters={"binary_data_size": x.nbytes}) for x in arrays]
    text = json.dumps({"inputs": inputs} | fields).encode()
    return text + b"".join(x.tobytes() for x in arrays), {SPLIT: str(len(text))}


def request_bytes(path, body=b"", headers=None, length=None):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length or len(body)}"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Wire:
    """A connection on which the test writes the bytes itself."""

    def __init__(self, address, first=b""):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(first)

    def makefile(self, mode):
        """With no room to read ahead into the next reply."""
        return self.socket.makefile(mode, buffering=1)

    def reply(self, method="POST"):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return Reply.of(response)

    def has_ended(self):
        return self.socket.recv(1) == b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
