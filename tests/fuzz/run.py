"""Runs each fuzzer of an ASan build from seeds that are made here. A finding is left in fuzz/."""

import argparse
import base64
import gzip
import io
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy
from google.protobuf import json_format, text_format
from PIL import Image
from tritonclient.grpc import service_pb2

from tensormill import _schema

MATRIX = 'inputs { name: "x" dtype: FLOAT32 shape: [2, 3] raw: "abcdefghijklmnopqrstuvwx" }'
FILLED = "inputs { dtype: UINT8 shape: [1, 6, 4, 4] fill { int_value: 3 } }"
INDICES = "inputs { dtype: INT64 shape: [2, 1] values { ints: [1, -1] } }"
ONE = "inputs { dtype: FLOAT32 fill { double_value: 0.5 } }"
REQUESTS = [
    MATRIX + "steps { reduce { op: MEAN axes: 1 keep_dims: true } } id: 'a' priority: 2",
    MATRIX + "steps { index_reduce { op: FIRST_MATCH condition { op: LESS value {} } } }",
    MATRIX + "steps { top_k { k: 2 axis: 0 } } outputs { encoding: VALUES } timeout_seconds: 1",
    MATRIX + INDICES + ONE + "steps { scatter {} } outputs { resident { name: 'r' } }",
    MATRIX + INDICES + "steps { gather { mode: ND } } steps { reorder { flip: 0 dtype: INT8 } }",
    MATRIX + ONE + "steps { reorder { quantize {} slices { axis: 1 start: 2 step: -1 } } }",
    MATRIX + ONE + "steps { map { op: GREATER } } plan_only: true",
    FILLED + "steps { reorder { layout { source: NCHW target: NCHW8C } affine { scale: 2 } } }",
    FILLED + "steps { reorder { space_to_depth { size: 2 } reshape { shape: [-1, 2] } } }",
    "inputs { dtype: UINT8 shape: [6, 4] fill {} }"
    "inputs { dtype: INT32 shape: 4 values { ints: [0, -1, 3, 5] } }"
    "steps { image { source: NV12 height: 3 width: 5 filter: AREA letterbox: true padding: 9 } }",
    "inputs { dtype: FLOAT32 shape: [3, 4] fill { int_value: 1 } }"
    + MATRIX + ONE + ONE + "steps { nms { max_total: 2 classes: SCORE_AXIS boxes: CENTERS } }",
    FILLED + "steps { blur { op: GAUSSIAN sigma: 1 channels_last: true } }"
    "steps { morphology { op: ERODE height: 2 width: 3 } } steps { components { max_total: 2 } }",
    r"inputs { dtype: UINT8 shape: 3 raw: '\377\330\377' } steps { decode { target: GRAY } }",
    "inputs { dtype: INT32 shape: 2 resident { name: 'r' initial {} } } outputs { dtype: INT32 }",
]  # fmt: skip
BLANKS = """inputs { dtype: FLOAT32 shape: 2 shared_memory { strides: 8 } }
    inputs { dtype: FLOAT32 shape: 2 raw: "" } steps { map { op: ADD } }
    outputs { shared_memory {} }"""
X = np.ones((1, 4, 2, 2), np.float32)
MODELS = [
    ("ReduceSum", [X], {"axes": "[0, -1]", "keepdims": 0, "placement": "cpu", "priority": 1}),
    ("ArgMax", [X], {"axis": "1", "select_last_index": True, "timeout": 9999}),
    ("TopK", [X, np.int64([1])], {"largest": "false"}),
    ("ScatterND", [X, np.int64([[0, 1]]), X[:, 0]], {"reduction": "add"}),
    ("GatherElements", [X, np.int64([[[[1]]]])], {"axis": -1}),
    ("Transpose", [X], {"perm": "3,2,1,0"}),
    ("Slice", [X, *np.int64([[3], [-9], [1], [-2]])], {}),
    ("Cast", [X], {"to": 10, "round_mode": "up"}),
    ("QuantizeLinear", [X, np.float32([1, 2, 3, 4])], {"axis": 1, "output_dtype": 3}),
    ("DepthToSpace", [X], {"blocksize": 2, "mode": "CRD"}),
    ("NonMaxSuppression", [X.reshape(1, 4, 4)] * 2 + [np.int64([2]), np.float32([0.5])], {}),
]


def wire_seeds():
    return [text_format.Parse(text, _schema.RunRequest()).SerializeToString() for text in REQUESTS]


def direct_seeds():
    def frame(kind, number=0, body=b""):
        return struct.pack("<IHH", len(body), kind, number) + body

    blanks = text_format.Parse(BLANKS, _schema.RunRequest()).SerializeToString()
    filled = struct.pack("<4Q", 1, 0, 1, 64) + bytes(8)
    yield frame(3, 2, blanks) + frame(4, 2, filled) * 2 + frame(6, 1) + frame(4, 2, filled)
    yield frame(7) + frame(8, 0, b"\n\1r") + frame(9, 0, b"\n\1r") + frame(10) + frame(5, 2)
    for message in wire_seeds():
        yield frame(2, 0, message) + frame(3, 1, message) + frame(4, 1)


def kserve_seeds():
    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    # Two PredictRequests of float32 [2], with its content and with a list.
    for elements in (field(4, bytes(8)), field(5, bytes(8))):
        tensor = b"\x08\x01" + field(2, field(2, b"\x08\x02")) + elements
        yield field(1, field(1, b"ReduceSum")) + field(2, field(1, b"x") + field(2, tensor))
    for model, inputs, parameters in MODELS:
        for raw in (True, False):
            request = service_pb2.ModelInferRequest(model_name=model, outputs=[{"name": "y"}] * raw)
            for x in inputs:
                kind = "fp32" if x.dtype == np.float32 else "int64"
                contents = None if raw else {f"{kind}_contents": x.ravel().tolist()}
                request.inputs.add(datatype=kind.upper(), shape=x.shape, contents=contents)
                request.raw_input_contents.extend([x.tobytes()] * raw)
            for name, value in parameters.items():
                field = {bool: "bool_param", int: "int64_param", str: "string_param"}[type(value)]
                setattr(request.parameters[name], field, value)
            yield request.SerializeToString(deterministic=True)


def http_seeds():
    """A first line that starts with a slash is a path, and the fuzzer adds the rest of the head."""
    for text in REQUESTS:
        request = json_format.MessageToDict(text_format.Parse(text, _schema.RunRequest()))
        yield b"/v1/run\n" + json.dumps(request).encode()
    for model, inputs, parameters in MODELS:
        path = f"/v2/models/{model}/infer"
        tensors = [
            {
                "shape": x.shape,
                "datatype": "FP32" if x.dtype == "f4" else "INT64",
                "data": x.tolist(),
            }
            for x in inputs
        ]
        request = {"id": "a", "inputs": tensors, "parameters": parameters}
        yield f"{path}\n{json.dumps(request)}".encode()
        del tensors[0]["data"]
        tensors[0]["parameters"] = {"binary_data_size": inputs[0].nbytes}
        request["outputs"] = [{"name": "y", "parameters": {"binary_data": True}}]
        text = json.dumps(request).encode()
        head = f"POST {path} HTTP/1.1\r\nInference-Header-Content-Length: {len(text)}\r\n"
        body = text + inputs[0].tobytes()
        yield f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        body = gzip.compress(body, mtime=0)
        head += f"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n"
        yield head.encode() + body + b"\r\n0\r\n\r\nGET /v2/models/stats HTTP/1.0\r\n\r\n"
    yield b"/v2/models/bright/infer?level=7&priority=%31\n" + list(picture_seeds())[-1]
    file = {"b64": base64.b64encode(list(picture_seeds())[-1]).decode()}
    for model, request in [
        ("bright", {"inputs": {"file": file, "level": 3}, "signature_name": ""}),
        ("Add", {"instances": [{"a": [1, 2.5], "b": [[3], [4]]}] * 2}),
        ("Transpose", {"inputs": [[1, 2], [3, float("nan")]]}),
    ]:
        yield f"/v1/models/{model}:predict\n{json.dumps(request)}".encode()
    yield b'/v2/repository/index\n{"ready": true}'
    yield b'/v2/systemsharedmemory/region/a/register\n{"key": "a", "offset": 0, "byte_size": 8}'
    yield b"GET /v1/residents?prefix=a+%C3%A9&limit=1 HTTP/1.1\r\nHost: [::1]:1\r\n\r\n"
    yield b"DELETE /v1/residents/r?if_version=1 HTTP/1.1\r\nOrigin: http://a\r\nHost: a\r\n\r\n"


def npy_seeds():
    arrays = [X, X.T, X.astype(">i2"), np.array(True), np.zeros((0, 2)), np.zeros(1, "i1,f4")]
    for x in arrays:
        for version in ((1, 0), (2, 0), (3, 0)):
            np.lib.format.write_array(file := io.BytesIO(), x, version)
            yield file.getvalue()
    for tensors in ({"x": X}, {"b": np.array(True), "x": X.astype("u1"), "e": np.zeros((0, 2))}):
        yield safetensors.numpy.save(tensors)
        yield safetensors.numpy.save(tensors, {"format": "np"})
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # As numpy writes them, but with no time in them, so that each run has the same seeds.
            with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
                for name, x in tensors.items():
                    entry = zipfile.ZipInfo(f"{name}.npy")
                    entry.compress_type = method
                    with archive.open(entry, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, x)
            yield file.getvalue()


def picture_seeds():
    noise = Image.frombytes("RGB", (19, 11), random.Random(1).randbytes(19 * 11 * 3))
    forms = [("JPEG", mode, {"progressive": p}) for mode in ("L", "RGB", "CMYK") for p in (0, 1)]
    forms += [("PNG", mode, {}) for mode in ("1", "LA", "P", "RGB", "RGBA")]
    for number, (kind, mode, options) in enumerate(forms):
        exif = Image.Exif()
        exif[0x112] = number % 8 + 1
        noise.convert(mode).save(file := io.BytesIO(), kind, exif=exif, **options)
        yield file.getvalue()


def request_seeds():
    return [random.Random(seed).randbytes(64) for seed in range(50)]


# With each, the inputs of a quick run.
FUZZERS = {
    "wire": (wire_seeds, 30_000),
    "direct": (direct_seeds, 10_000),
    "kserve": (kserve_seeds, 30_000),
    "http": (http_seeds, 10_000),
    "npy": (npy_seeds, 30_000),
    "picture": (picture_seeds, 30_000),
    "request": (request_seeds, 1000),
}


def fuzz(directory, name, seconds):
    seeds, runs = FUZZERS[name]
    length = f"-max_total_time={seconds}" if seconds else f"-runs={runs}"
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        command = [f"./{name}_fuzzer", corpus, length, "-seed=1", "-timeout=120", "-max_len=2048"]
        done = subprocess.run(command, cwd=directory, stderr=subprocess.PIPE, errors="replace")
    print(
        f"{name}:",
        *done.stderr.splitlines()[-60 if done.returncode else -2 :],
        sep="\n  ",
        flush=True,
    )
    return done.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--seconds", type=int, default=0, help="for each; by default a quick run")
    parser.add_argument("--only", choices=FUZZERS, nargs="+", default=list(FUZZERS))
    flags = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        codes = list(
            threads.map(lambda name: fuzz(flags.build / "fuzz", name, flags.seconds), flags.only)
        )
    sys.exit(any(codes))
