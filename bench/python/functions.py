"""Unary, Where, Concat, Softmax and Matmul, as Tensormill and as every peer computes them."""

from typing import Any

import cv2
import numpy as np
import torch

from forms import Input, Workload, by_numpy, by_onnx, by_opencv, by_torch, node
from timing import Array


def exactly(compute: Any) -> Any:
    """`compute` in float64, rounded to the type of its first input."""
    return lambda *xs: np.asarray(compute(*(x.astype(np.float64) for x in xs))).astype(xs[0].dtype)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def shares(x: Array, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def unary(op: str, x: Input) -> Workload:
    peers = [
        by_torch(lambda x, out: getattr(torch, op)(x, out=out)),
        by_onnx(node(op.title(), "x0")),
    ]
    if hasattr(np, op):
        peers.append(by_numpy(lambda x, out: getattr(np, op)(x, out=out)))
    if op in ("exp", "log", "sqrt"):
        peers.append(by_opencv(getattr(cv2, op)))
    return Workload(
        f"{op} {x}",
        [x],
        exactly(getattr(np, op, sigmoid)),
        lambda client, x, out: client.unary(x, op, out=out),
        peers,
        tolerance=1e-5,
    )


def where(a: Input, b: Input) -> Workload:
    return Workload(
        f"where {a} or {b}",
        [Input("bool", a.shape, (2,)), a, b],
        np.where,
        lambda client, c, a, b, out: client.where(c, a, b, out=out),
        [
            by_numpy(lambda c, a, b, _: np.where(c, a, b)),
            by_torch(lambda c, a, b, out: torch.where(c, a, b, out=out)),
            by_onnx(node("Where", "x0 x1 x2")),
        ],
    )


def concat(a: Input, b: Input, axis: int) -> Workload:
    return Workload(
        f"concat {a} and {b}, axis {axis}",
        [a, b],
        lambda a, b: np.concatenate([a, b], axis),
        lambda client, a, b, out: client.concat([a, b], axis, out=out),
        [
            by_numpy(lambda a, b, out: np.concatenate([a, b], axis, out=out)),
            by_torch(lambda a, b, out: torch.cat([a, b], axis, out=out)),
            by_onnx(node("Concat", "x0 x1", axis=axis)),
        ],
    )


def softmax(x: Input, axis: int) -> Workload:
    return Workload(
        f"softmax {x}, axis {axis}",
        [x],
        exactly(lambda x: shares(x, axis)),
        lambda client, x, out: client.softmax(x, axis, out=out),
        [
            by_torch(lambda x, out: torch.softmax(x, axis, out=out)),
            by_onnx(node("Softmax", "x0", axis=axis)),
        ],
        tolerance=1e-6,
    )


def matmul(a: Input, b: Input, *, transpose_b: bool = False) -> Workload:
    def right(b: Any) -> Any:
        return b.T if transpose_b else b

    product = node("Gemm", "x0 x1", transB=1) if transpose_b else node("MatMul", "x0 x1")
    peers = [by_torch(lambda a, b, out: torch.matmul(a, right(b), out=out)), by_onnx(product)]
    if a.dtype == "float32":  # numpy has no BLAS for the others, and takes seconds.
        peers.append(by_numpy(lambda a, b, out: np.matmul(a, right(b), out=out)))
    return Workload(
        f"matmul {a} and {b}" + (" transposed" if transpose_b else ""),
        [a, b],
        exactly(lambda a, b: a @ right(b)),
        lambda client, a, b, out: client.matmul(a, b, transpose_b=transpose_b, out=out),
        peers,
        tolerance=1e-4,
    )
