"""Reorder and Map, as Tensormill and as every peer computes them."""

import math
from typing import Any

import cv2
import numpy as np
import torch

from forms import (
    Input,
    Shape,
    Workload,
    assign,
    by_numpy,
    by_onnx,
    by_opencv,
    by_torch,
    node,
    onnx_type,
)
from timing import Array


def permute(x: Input, *axes: int, name: str = "") -> Workload:
    def opencv(x: Array, out: Array) -> Any:
        if axes[:2] == (1, 0) and axes[2:] in ((), (2,)) and math.prod(x.shape[2:]) <= 4:
            return cv2.transpose(x, out)
        if axes != (0, 2, 3, 1):
            raise NotImplementedError
        for image, target in zip(x, out, strict=True):
            cv2.transpose(image.reshape(len(image), -1), target.reshape(-1, len(image)))
        return out

    return Workload(
        f"{name} {x}" if name else f"permute {x} to {' '.join(map(str, axes))}",
        [x],
        lambda x: x.transpose(axes),
        lambda client, x, out: client.transpose(x, axes, out=out),
        [
            by_numpy(lambda x, out: assign(out, x.transpose(axes))),
            by_torch(lambda x, out: out.copy_(x.permute(axes))),
            by_onnx(node("Transpose", "x0", perm=axes)),
            by_opencv(opencv),
        ],
    )


def flip(image: Input, axis: int) -> Workload:
    def opencv(x: Array, out: Array) -> Any:
        return cv2.cvtColor(x, cv2.COLOR_RGB2BGR, out) if axis == 2 else cv2.flip(x, axis, out)

    return Workload(
        f"flip {image}, axis {axis}",
        [image],
        lambda x: np.flip(x, axis),
        lambda client, x, out: client.reorder(x, flip=axis, out=out),
        [
            by_numpy(lambda x, out: assign(out, np.flip(x, axis))),
            by_torch(lambda x, _: x.flip(axis)),
            by_opencv(opencv),
        ],
    )


def cast(x: Input, dtype: str) -> Workload:
    return Workload(
        f"copy {x} to {dtype}",
        [x],
        lambda x: x.astype(dtype),
        lambda client, x, out: client.reorder(x, out=out),
        [
            by_numpy(lambda x, out: assign(out, x)),
            by_torch(lambda x, out: out.copy_(x)),
            by_onnx(node("Cast", "x0", to=onnx_type(dtype))),
        ],
    )


def to_blocks(shape: Shape, block: int) -> Workload:
    x, axes = Input("float32", shape), (0, 1, 3, 4, 2)
    split = (shape[0], shape[1] // block, block, *shape[2:])
    return Workload(
        f"nchw to nChw{block}c {x}",
        [x],
        lambda x: x.reshape(split).transpose(axes),
        lambda client, x, out: client.reorder(x, layout=("nchw", f"nchw{block}c"), out=out),
        [
            by_numpy(lambda x, out: assign(out, x.reshape(split).transpose(axes))),
            by_torch(lambda x, out: out.copy_(x.view(split).permute(axes))),
            by_onnx(node("Reshape", "x0 to", "s"), node("Transpose", "s", perm=axes), to=split),
        ],
    )


def to_planes(shape: Shape) -> Workload:
    x, axes, full = Input("uint8", shape), (0, 3, 1, 2), np.float32(255)
    return Workload(
        f"nhwc to nchw f32 / 255, {x}",
        [x],
        lambda x: x.transpose(axes) / full,
        lambda client, x, out: client.reorder(x, permute=axes, divisor=255, out=out),
        [
            by_numpy(lambda x, out: np.divide(x.transpose(axes), full, out=out)),
            by_numpy(lambda x, out: np.divide(assign(out, x.transpose(axes)), full, out=out)),
            by_torch(lambda x, out: out.copy_(x.permute(axes)).div_(255)),
            by_torch(lambda x, out: torch.div(x.permute(axes), 255, out=out)),
            by_onnx(
                node("Transpose", "x0", "planes", perm=axes),
                node("Cast", "planes", "wide", to=onnx_type("float32")),
                node("Div", "wide full"),
                full=full,
            ),
            by_opencv(lambda x, _: cv2.dnn.blobFromImage(x[0], 1 / 255)),
        ],
        tolerance=1e-6,
    )


# Each op's name in numpy, PyTorch and ONNX, and OpenCV's function if its result is the same.
_MAPS: dict[str, tuple[Any, Any, str, Any]] = {
    "add": (np.add, torch.add, "Add", cv2.add),
    "subtract": (np.subtract, torch.sub, "Sub", cv2.subtract),
    "multiply": (np.multiply, torch.mul, "Mul", cv2.multiply),
    "max": (np.maximum, torch.maximum, "Max", cv2.max),
    "greater": (np.greater, torch.gt, "Greater", None),
}


def combine(op: str, a: Input, b: Input) -> Workload:
    in_numpy, in_torch, in_onnx, in_opencv = _MAPS[op]
    peers = [
        by_numpy(lambda a, b, out: in_numpy(a, b, out=out)),
        by_torch(lambda a, b, out: in_torch(a, b, out=out)),
        by_onnx(node(in_onnx, "x0 x1")),
    ]
    return Workload(
        f"{op} {a} and {b}",
        [a, b],
        in_numpy,
        lambda client, a, b, out: client.map(a, b, op, out=out),
        [*peers, by_opencv(in_opencv)] if in_opencv and a.shape == b.shape else peers,
    )
