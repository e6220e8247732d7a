"""Requests a second through KServe V2, from Tensormill and from NVIDIA Triton.

Both compute an argmax for the same stock client, perf_analyzer. Triton's build on PyPI has only its
Python back end, so its model is written in numpy, with an instance for each core.
"""

import argparse
import contextlib
import itertools
import re
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
import tritonclient.http as triton_http

from servers import ROOT, THREADS, own_server
from timing import heading, row, spread
from triton_rig import TRITON_ADDRESS, TRITON_HTTP_ADDRESS, triton_server

ANALYZER = ROOT / ".venv" / "perf-analyzer"
ADDRESSES = {
    "grpc": {"Tensormill": "127.0.0.1:20151", "Triton": TRITON_ADDRESS},
    "http": {"Tensormill": "127.0.0.1:20153", "Triton": TRITON_HTTP_ADDRESS},
}
CASES = {
    "tiny": ((1, 8, 2), "none"),
    "2.8 MB inline": ((1, 84, 8400), "none"),
    "22 MB by shared memory": ((1, 21, 512 * 512), "system"),
}

PIPELINE = """
format_version: 1
inputs { name: "logits" dtype: FLOAT32 shape: [1, -1, -1] }
steps { outputs: "classes" index_reduce { op: MAX axes: 1 index_dtype: INT32 } }
outputs { name: "classes" dtype: INT32 shape: [1, -1] }
"""
TRITON_CONFIG = f"""
backend: "python"
input {{ name: "logits" data_type: TYPE_FP32 dims: [1, -1, -1] }}
output {{ name: "classes" data_type: TYPE_INT32 dims: [1, -1] }}
instance_group {{ count: {THREADS} kind: KIND_CPU }}
"""
TRITON_MODEL = f"""
import sys
sys.path.append({sysconfig.get_path("platlib")!r})

import numpy as np
import triton_python_backend_utils as api

def argmax(x):
    if x.size < 1 << 16:
        return x.argmax(1).astype(np.int32)
    # numpy's argmax across memory is slow, so this keeps a running best, plane by plane.
    best, classes = x[:, 0].copy(), np.zeros(x[:, 0].shape, np.uint8)
    for index in range(1, x.shape[1]):
        np.maximum(classes, (x[:, index] > best).view(np.uint8) * np.uint8(index), out=classes)
        np.maximum(best, x[:, index], out=best)
    return classes.astype(np.int32)

class TritonPythonModel:
    def execute(self, requests):
        # This build's own conversions are wrong with numpy 2. DLPack does not copy either.
        inputs = (np.from_dlpack(api.get_input_tensor_by_name(r, "logits")) for r in requests)
        outputs = (api.Tensor.from_dlpack("classes", argmax(x)) for x in inputs)
        return [api.InferenceResponse([output]) for output in outputs]
"""


def check(protocol: str, server: str, shape: tuple[int, ...]) -> None:
    x = np.random.default_rng(0).random(shape, np.float32)
    stock = triton if protocol == "grpc" else triton_http
    given = stock.InferInput("logits", shape, "FP32").set_data_from_numpy(x)
    reply = stock.InferenceServerClient(ADDRESSES[protocol][server]).infer("argmax", [given])
    if not np.array_equal(reply.as_numpy("classes"), x.argmax(1)):
        raise SystemExit(f"{server}'s result is wrong for shape {shape}")


def requests_a_second(
    protocol: str, server: str, shape: tuple[int, ...], memory: str, callers: int
) -> float:
    command = [f"{ANALYZER}/bin/perf_analyzer", "-i", protocol, "-u", ADDRESSES[protocol][server]]
    command += ["-m", "argmax", "--shape", f"logits:{','.join(map(str, shape))}"]
    command += ["--shared-memory", memory, "--output-shared-memory-size", str(4 * shape[2])]
    command += ["--concurrency-range", str(callers), "--measurement-interval", "400"]
    command += ["--stability-percentage", "999"]
    environment = {"LD_LIBRARY_PATH": ANALYZER / "nvidia" / "cuda_runtime" / "lib"}
    report = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if found := re.search(r"throughput: ([\d.]+) infer/sec", report.stdout):
        return float(found[1])
    raise RuntimeError(report.stdout + report.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each server gets")
    parser.add_argument("--protocols", nargs="+", choices=ADDRESSES, default=list(ADDRESSES))
    flags = parser.parse_args()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(triton_server({"argmax": (TRITON_CONFIG, TRITON_MODEL)}))
        (models := directory / "pipelines").mkdir()
        (models / "argmax.txtpb").write_text(PIPELINE)
        access = ["--shm-allow-tcp", "--shm-read", "*logits*", "--shm-write", "*classes*"]
        doors = ["--listen", ADDRESSES["grpc"]["Tensormill"]]
        doors += ["--http", ADDRESSES["http"]["Tensormill"]]
        stack.enter_context(own_server(*doors, "--models", models, *access))
        version = triton.InferenceServerClient(TRITON_ADDRESS).get_server_metadata().version
        print(f"Triton {version}. Median requests a second, with the least and the most.\n")
        heading("request", "protocol", "callers", *ADDRESSES["grpc"], "ratio")
        runs = itertools.product(flags.protocols, CASES.items(), (1, 4))
        for protocol, (name, (shape, memory)), callers in runs:
            rates: dict[str, list[float]] = {server: [] for server in ADDRESSES[protocol]}
            for _, server in itertools.product(range(flags.rounds), rates):
                check(protocol, server, shape)
                rates[server].append(requests_a_second(protocol, server, shape, memory, callers))
            ours, theirs = map(statistics.median, rates.values())
            row(name, protocol, callers, *map(spread, rates.values()), f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
