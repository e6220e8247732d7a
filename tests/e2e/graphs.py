"""Small networks for tests, in ONNX's text syntax."""

import contextlib
import re
from pathlib import Path

import numpy as np
import onnx

HEADER = '<ir_version: 10, opset_import: ["" : 18, "nobody" : 1]>\n'
WEIGHTS = np.random.default_rng(0).standard_normal((300, 5), np.float32)

GRAPHS = {
    "dense": "(float[N, 300] x) => (float[N, 5] y) { y = MatMul(x, weights) }",
    "pair": """(float[N, K] a, float[N, K] b) => (float[N, K] sum, float[N, K] difference) {
        sum = Add(a, b)
        difference = Sub(a, b)
    }""",
    # One row for each element above 0.
    "positives": """(float[N] x) => (float[found, 1] values, int64[1, found] places) {
        zero = Constant<value_float = 0.0>()
        above = Greater(x, zero)
        places = NonZero(above)
        columns = Transpose(places)
        values = Gather(x, columns)
    }""",
    # It declares the sizes of its input for an output that is half as high and wide.
    "halve": """(float[N, 1, H, W] x) => (float[N, 1, H, W] y) {
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    }""",
    "lookup": "(int64[N] ids) => (float[N, 5] rows) { rows = Gather(weights, ids) }",
    # Counts up to the largest of `rounds`, a node at a time, and adds that to each.
    "count": """(int64[N] rounds) => (int64[N] total) {
        most = ReduceMax<keepdims = 0>(rounds)
        go = Constant<value = bool {1}>()
        zero = Constant<value_int = 0>()
        counted = Loop(most, go, zero) <body = step (int64 i, bool more, int64 so_far)
            => (bool again, int64 next) {
            one = Constant<value_int = 1>()
            again = Identity(more)
            next = Add(so_far, one)
        }>
        nothing = Sub(counted, most)
        total = Add(rounds, nothing)
    }""",
    # Takes 4 bytes for each of `size` elements, and sums them.
    "hog": """(int64[1] size) => (float total) {
        ones = ConstantOfShape<value = float[1] {1}>(size)
        total = ReduceMax<keepdims = 0>(ones)
    }""",
    "negate": "(bool[N] x) => (bool[N] y) { y = Not(x) }",
}


def graph(text):
    """A model from a graph's signature and body. `weights` stands for WEIGHTS."""
    model = onnx.parser.parse_model(f"{HEADER}network {text}")
    if "weights" in text:
        model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    return model


def write_networks(directory, *names, **texts):
    """Writes NAME.onnx for these of GRAPHS, and for further graphs."""
    directory.mkdir(exist_ok=True)
    for name, text in ({name: GRAPHS[name] for name in names} | texts).items():
        onnx.save(graph(text), directory / f"{name}.onnx")
    return directory


def worker_pid(server, name):
    """The process that last loaded the network."""
    return int(re.findall(rf"network {name} is on \w+, in process (\d+)", server.log)[-1])


def process_stat(pid):
    """The fields of /proc/PID/stat from the state on, or nothing if the process has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return fields if fields[0] != "Z" else None
