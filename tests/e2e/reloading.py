"""A folder of models that a test changes under a running server."""

import contextlib
import os
import signal
from pathlib import Path

import numpy as np
import onnx

from graphs import graph
from harness import wait_until

X = np.float32([1, 2, 3])
HEAD = 'format_version: 2\ninputs { name: "x" dtype: FLOAT32 shape: -1 }\n'
BROKEN = HEAD + "steps { frobnicate {} }\n"


def adder(number, network=None):
    """A pipeline that gives y = x + number and z = x - number, after the network if it has one."""
    first = f'model {{ name: "{network}" }}' if network else "reorder {}"
    return f"""{HEAD}constants {{ name: "n" dtype: FLOAT32 fill {{ double_value: {number} }} }}
steps {{ inputs: "x" outputs: "t" {first} }}
steps {{ inputs: ["t", "n"] outputs: "y" map {{ op: ADD }} }}
steps {{ inputs: ["t", "n"] outputs: "z" map {{ op: SUBTRACT }} }}
outputs {{ name: "y" dtype: FLOAT32 shape: -1 }}
outputs {{ name: "z" dtype: FLOAT32 shape: -1 }}
"""


def network(text):
    return graph(text).SerializeToString()


def scaler(number):
    """A network that gives y = x * number."""
    body = f"n = Constant<value_float = {number}.0>() y = Mul(x, n)"
    return network(f"(float[N] x) => (float[N] y) {{ {body} }}")


def scaler_with_data(location):
    """The same for three elements, with a number for each in that file."""
    model = graph("(float[3] x) => (float[3] y) { y = Mul(x, n) }")
    factors = model.graph.initializer.add()
    factors.CopyFrom(onnx.numpy_helper.from_array(X, "n"))
    onnx.external_data_helper.set_external_data(factors, location)
    factors.ClearField("raw_data")
    return model.SerializeToString()


def factors(number):
    return np.full(3, number, np.float32).tobytes()


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def put(self, name, content):
        """As the manual advises: under a hidden name first."""
        hidden = self.path / ".new"
        hidden.write_bytes(content.encode() if isinstance(content, str) else content)
        hidden.rename(self.path / name)

    def remove(self, name):
        (self.path / name).unlink()

    @contextlib.contextmanager
    def slow_network(self, server):
        """Adds `slow`, whose load ends only with the block, and fails. Gives a wait for its start.

        ONNX Runtime would take minutes to compute its constants. The server has no other network.
        """
        products = " ".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(3000))
        body = f"""size = Constant<value_ints = [2048, 2048]>() m0 = ConstantOfShape(size)
            {products} y = Add(x, m3000)"""
        self.put("slow.onnx", network(f"(float[1] x) => (float[H, W] y) {{ {body} }}"))
        try:
            yield lambda: wait_until(lambda: workers(server), "the load to begin")
        finally:
            self.remove("slow.onnx")
            for pid in workers(server):
                os.kill(pid, signal.SIGKILL)


def workers(server):
    pids = []
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{server.pid}/task"):
            with contextlib.suppress(OSError):
                pids += Path(f"/proc/{server.pid}/task/{task}/children").read_text().split()
    return [int(pid) for pid in pids]


def changes(report):
    """What a ReloadReport lists, with only the names of its errors."""
    listed = vars(report) | {"errors": [error.name for error in report.errors]}
    return {kind: list(names) for kind, names in listed.items() if names}


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
