"""One network and one call, which show that an installed server can run networks."""

import numpy as np
import onnx

import tensormill

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
small (float[N, 3] x) => (float[N, 2] y) <float[3, 2] weights = {1, -1, 2, -2, 3, 4}> {
    product = MatMul(x, weights)
    y = Relu(product)
}
"""


def write(directory):
    directory.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(GRAPH), directory / "small.onnx")
    return directory


def call(client):
    """Checks the network's answer, and returns the device that gave it."""
    rows = np.array([[1, 1, 1], [2, 1, 0]], np.float32)
    assert client.run("small", [rows])[0].tolist() == [[6, 1], [4, 0]]
    [ran] = tensormill.last_execution().networks
    return ran.device
