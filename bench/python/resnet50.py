"""ResNet-50 with seeded weights, for a host that cannot download the trained ones."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from timing import Array

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # The width and the number of blocks.


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def weight(self, shape: tuple[int, ...], gain: float) -> str:
        """With a gain of √2, a layer and its ReLU keep the size of their input."""
        scale = np.float32(gain / np.sqrt(np.prod(shape[1:])))
        values: Array = self._random.standard_normal(shape, np.float32) * scale
        self.weights.append(numpy_helper.from_array(values, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, shape: tuple[int, int, int], stride: int, gain: float) -> str:
        """`shape` is the channels out, the channels in and the window's side."""
        weight, bias = self.weight((*shape, shape[2]), gain), self.weight(shape[:1], 0.01)
        return self.node("Conv", x, weight, bias, strides=[stride] * 2, pads=[shape[2] // 2] * 4)

    def relu_conv(self, x: str, shape: tuple[int, int, int], stride: int = 1) -> str:
        return self.node("Relu", self.conv(x, shape, stride, 2**0.5))


def resnet50(side: int) -> onnx.ModelProto:
    """Takes (batch, 3, side, side) to 1000 logits. Its norms are folded in, as in an export."""
    graph, channels = _Graph(), 64
    x = graph.relu_conv("images", (channels, 3, 7), 2)
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in STAGES:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = graph.relu_conv(x, (width, channels, 1))
            y = graph.relu_conv(y, (width, width, 3), stride)
            y = graph.conv(y, (4 * width, width, 1), 1, 0.3)
            if block == 0:
                x = graph.conv(x, (4 * width, channels, 1), stride, 2**0.5)
            x, channels = graph.node("Relu", graph.node("Add", x, y)), 4 * width
    x = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    weight = graph.weight((1000, channels), 1)
    graph.nodes.append(helper.make_node("Gemm", [x, weight], ["logits"], transB=1))
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, side, side])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
    whole = helper.make_graph(graph.nodes, "resnet50", [images], [logits], graph.weights)
    return helper.make_model(whole, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
