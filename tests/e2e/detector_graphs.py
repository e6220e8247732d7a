"""Small networks that give a detector's outputs, and a server with the Frigate door for them."""

import contextlib
import math
import re
import tempfile

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import Server

# Not square, so that a swap of the two shows.
HEIGHT, WIDTH = 64, 96


@contextlib.contextmanager
def detector_server(*flags, endpoint=None):
    """A server whose `endpoint` is the door's. By default that is a socket of its own."""
    with tempfile.TemporaryDirectory(prefix="tensormill-test-") as directory:
        endpoint = endpoint or f"ipc://{directory}/zmq_detector"
        with Server("--frigate-detector", endpoint, *flags) as server:
            server.endpoint = re.search(r"Frigate's detector on (\S+)", server.log)[1]
            yield server


def laid_out(crop, layout):
    """An nhwc crop, or its shape, in another layout."""
    axes = ["nhwc".index(axis) for axis in layout]
    return [crop[axis] for axis in axes] if isinstance(crop, tuple) else crop.transpose(axes)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, layout="nhwc", dtype="float32", size=(HEIGHT, WIDTH)):
        shape = laid_out((1, *size, 3), layout)
        self.inputs = [helper.make_tensor_value_info("images", element_type(dtype), shape)]
        self.nodes, self.constants, self.outputs = [], [], []
        nhwc = self.add("Transpose", "images", perm=[layout.index(axis) for axis in "nhwc"])
        self.pixels = self.add("Reshape", self.cast(nhwc, "float32"), [-1])

    def add(self, op, *inputs, **attributes):
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.nodes.append(helper.make_node(op, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, value, dtype):
        return self.add("Cast", value, to=element_type(dtype))

    def save(self, path, outputs):
        """`outputs` are pairs of a value and its dtype. The file declares no shapes for them."""
        declared = [
            helper.make_tensor_value_info(self.cast(value, dtype), element_type(dtype), None)
            for value, dtype in outputs
        ]
        graph = helper.make_graph(self.nodes, "detector", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", 18)]
        path.parent.mkdir(exist_ok=True)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def fixed(path, heads, **crop):
    """A network that gives these arrays, whatever the crop."""
    return Graph(**crop).save(path, [(head, head.dtype) for head in heads])


def echo(path, heads, takes_sizes=False):
    """A network that gives arrays like `heads`, which `packed` puts into its crop.

    With `takes_sizes` it is like D-FINE: it scales its second output by its other input.
    """
    graph, start, outputs = Graph(), 0, []
    for head in heads:
        part = graph.add("Slice", graph.pixels, [start], [start + head.size])
        outputs.append([graph.add("Reshape", part, head.shape), head.dtype])
        start += head.size
    if takes_sizes:
        sizes = helper.make_tensor_value_info("orig_target_sizes", element_type("int64"), [1, 2])
        graph.inputs.insert(0, sizes)
        given = graph.cast("orig_target_sizes", "float32")
        ratios = graph.add("Div", given, np.float32([HEIGHT, WIDTH]))
        outputs[1][0] = graph.add("Mul", outputs[1][0], graph.add("Tile", ratios, [1, 2]))
    return graph.save(path, outputs)


def packed(heads):
    flat = np.concatenate([np.ravel(head) for head in heads], dtype=np.float32)
    return np.pad(flat, (0, HEIGHT * WIDTH * 3 - flat.size)).reshape(1, HEIGHT, WIDTH, 3)


def echo_any_shape(path, rank):
    """A network whose one output is `head`, for the crop `packed([head.shape, head])`."""
    graph = Graph()
    shape = graph.cast(graph.add("Slice", graph.pixels, [0], [rank]), "int64")
    end = graph.add("Add", graph.add("ReduceProd", shape), [rank])
    values = graph.add("Slice", graph.pixels, [rank], end)
    return graph.save(path, [(graph.add("Reshape", values, shape, allowzero=1), "float32")])


SAMPLED_SHAPE = (1, 1, 60, 7)
SAMPLED = np.random.default_rng(0).choice(HEIGHT * WIDTH * 3, math.prod(SAMPLED_SHAPE))


def sampler(path, white=1, **crop):
    """An ssd whose numbers are the pixels at SAMPLED, as shares of `white`."""
    graph = Graph(**crop)
    shares = graph.add("Div", graph.add("Gather", graph.pixels, SAMPLED), np.float32(white))
    return graph.save(path, [(graph.add("Reshape", shares, SAMPLED_SHAPE), "float32")])


def one_box(path, label, **crop):
    """An ssd that always finds one object of this class."""
    return fixed(path, [np.float32([[[[0, label, 0.75, 0.25, 0, 0.5, 1]]]])], **crop)


def one_box_rows(label):
    return np.pad(np.float32([[label, 0.75, 0, 0.25, 1, 0.5]]), [(0, 19), (0, 0)])


def busy(path):
    """As `one_box` for class 1, after as many rounds of a loop as the first pixel says."""
    graph = Graph()
    body = onnx.parser.parse_graph(
        """round (int64 i, bool more, float[1] x) => (bool again, float[1] y) {
            again = Identity(more)
            y = Neg(x)
        }"""
    )
    rounds = graph.cast(graph.add("Gather", graph.pixels, 0), "int64")
    zero = graph.add("Loop", rounds, True, np.float32([0]), body=body)
    rows = graph.add("Add", np.float32([[[[0, 1, 0.75, 0.25, 0, 0.5, 1]]]]), zero)
    return graph.save(path, [(rows, "float32")])
