"""Frames a second to detections, from Tensormill and from NVIDIA Triton, for 4 callers.

networks.py starts this in the tests' environment, which has Triton's client. Each server is called
by its own Python client, with the frames in shared memory.
"""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import shared_memory

import tensormill
from servers import THREADS
from timing import Array, Call, calls_a_second, heading, row, spread
from triton_rig import TRITON_ADDRESS, triton_server

CALLERS = 4
OURS = ("Tensormill", "Tensormill, --network-threads 1")

CONFIG = """
backend: "python"
input {{ name: "frame" data_type: TYPE_UINT8 dims: [-1, -1] }}
output {{ name: "rows" data_type: TYPE_FP32 dims: [20, 6] }}
instance_group {{ count: {instances} kind: KIND_CPU }}
"""
MODEL = """
import sys
sys.path += {paths!r}

import cv2
import numpy as np
import triton_python_backend_utils as api
from in_process import Detector

class TritonPythonModel:
    def initialize(self, _):
        self.detector = Detector({network!r}, {threads})
        cv2.setNumThreads({threads})

    def execute(self, requests):
        # This build's own conversions are wrong with numpy 2. DLPack does not copy either.
        frames = (np.from_dlpack(api.get_input_tensor_by_name(r, "frame")) for r in requests)
        outputs = (api.Tensor.from_dlpack("rows", self.detector.from_frame(x)) for x in frames)
        return [api.InferenceResponse([output]) for output in outputs]
"""


@contextlib.contextmanager
def triton_caller(frame: Array, name: str) -> Iterator[Callable[[str], Any]]:
    """Gives a function from a model's name to its rows for this frame."""
    region = shared_memory.create_shared_memory_region(name, f"/{name}", frame.nbytes)
    try:
        shared_memory.set_shared_memory_region(region, [frame])
        with triton.InferenceServerClient(TRITON_ADDRESS) as client:
            client.register_system_shared_memory(name, f"/{name}", frame.nbytes)
            given = triton.InferInput("frame", frame.shape, "UINT8")
            given.set_shared_memory(name, frame.nbytes)
            yield lambda model: client.infer(model, [given]).as_numpy("rows")
    finally:
        shared_memory.destroy_shared_memory_region(region)


def tensormill_caller(client: tensormill.Client, frame: Array) -> Call:
    shared = client.empty(frame.shape, frame.dtype)
    shared[:] = frame
    return lambda: client.run("detect", [shared])["rows"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", required=True, help="of a Tensormill that serves `detect`")
    parser.add_argument("--narrow-address", required=True, help="of one with --network-threads 1")
    parser.add_argument("--network", required=True, help="the ONNX file")
    parser.add_argument("--packages", required=True, help="the folder that has ONNX Runtime")
    parser.add_argument("--data", required=True, help="frames, and the rows that each should give")
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    flags = parser.parse_args()
    data = np.load(flags.data)
    frames = data["frames"][:CALLERS]

    # Triton leaves it to its user to share out the cores, so it gets each likely way.
    many = min(CALLERS, flags.threads)
    ways = sorted({(1, flags.threads), (many, flags.threads // many), (many, flags.threads)})
    paths = [flags.packages, str(Path(__file__).resolve().parent)]
    models = {
        f"{instances}x{threads}": (
            CONFIG.format(instances=instances),
            MODEL.format(paths=paths, network=flags.network, threads=threads),
        )
        for instances, threads in ways
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(triton_server(models))
        callers = {}
        for name, address in zip(OURS, (flags.address, flags.narrow_address), strict=True):
            client = stack.enter_context(tensormill.Client(address))
            callers[name] = [tensormill_caller(client, frame) for frame in frames]
        inferences = [
            stack.enter_context(triton_caller(frame, f"bench-{os.getpid()}-{number}"))
            for number, frame in enumerate(frames)
        ]
        for model in models:
            callers[f"Triton, {model}"] = [functools.partial(f, model) for f in inferences]
        for name, calls in callers.items():
            expected = data["ours" if name in OURS else "theirs"][:CALLERS]
            if not np.allclose([call() for call in calls], expected, atol=1e-3):
                raise SystemExit(f"the result is wrong for {name}")
        rates: dict[str, list[float]] = {name: [] for name in callers}
        for _, (name, calls) in itertools.product(range(flags.rounds), callers.items()):
            calls_a_second(calls, 0.3)  # The last contender's threads come to rest meanwhile.
            rates[name].append(calls_a_second(calls, 1.5))
        version = triton.InferenceServerClient(TRITON_ADDRESS).get_server_metadata().version

    print(f"Triton {version}, as instances x threads of each, and {CALLERS} callers. Median frames")
    print("a second, with the least and the most.\n")
    heading("server", "frames a second", "÷ Triton's best")
    best = max(statistics.median(each) for name, each in rates.items() if name not in OURS)
    for name, each in rates.items():
        row(name, spread(each), f"{statistics.median(each) / best:.2f}")


if __name__ == "__main__":
    main()
