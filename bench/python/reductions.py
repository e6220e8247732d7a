"""Reduce, IndexReduce and TopK, as Tensormill and as every peer computes them."""

import functools
import math
from typing import Any

import cv2
import numpy as np
import torch

from forms import (
    Input,
    Peer,
    Shape,
    Workload,
    by_numpy,
    by_onnx,
    by_opencv,
    by_torch,
    node,
    onnx_type,
)
from timing import Array


def _on(axes: Shape) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {' '.join(map(str, axes))}"


def _as_matrix(x: Array, axes: Shape) -> tuple[Array, int]:
    """For OpenCV, which reduces a matrix's rows or columns."""
    length = math.prod(x.shape[axis] for axis in axes)
    if not x.flags.c_contiguous or axes[-1] - axes[0] >= len(axes):
        raise NotImplementedError
    if math.prod(x.shape[: axes[0]]) == 1:
        return x.reshape(length, -1), 0
    if axes[-1] != x.ndim - 1:
        raise NotImplementedError
    return x.reshape(-1, length), 1


def _opencv_reduce(kind: int, axes: Shape) -> Peer:
    def call(x: Array, out: Array) -> Any:
        matrix, axis = _as_matrix(x, axes)
        depth = cv2.CV_32S if out.dtype == np.int32 else -1
        return cv2.reduce(matrix, axis, kind, np.expand_dims(out.ravel(), axis), depth)

    return by_opencv(call)


def total(x: Input, *axes: int) -> Workload:
    dtype = "int32" if x.dtype == "uint8" else x.dtype
    wide = np.int64 if "int" in dtype else np.float64
    summed = node("ReduceSum", "x0 axes", keepdims=0)

    def by_product(x: Any, out: Any) -> Any:
        """BLAS is the quickest way that numpy has to add up short rows."""
        if x.ndim != 2 or len(axes) != 1 or x.dtype != np.float32:
            raise NotImplementedError
        return np.matmul(x if axes[0] else x.T, ones(x.shape[axes[0]]), out=out)

    ones = functools.cache(lambda length: np.ones(length, np.float32))
    return Workload(
        f"sum {x}, {_on(axes)}",
        [x],
        lambda x: x.astype(wide).sum(axes).astype(dtype),
        lambda client, x, out: client.sum(x, axes, out=out),
        [
            by_numpy(lambda x, out: x.sum(axes, out=out)),
            by_numpy(lambda x, _: x.sum(axes, np.float32)),
            by_numpy(by_product),
            by_torch(lambda x, out: torch.sum(x, axes, dtype=out.dtype, out=out)),
            by_onnx(summed, axes=axes),
            _opencv_reduce(cv2.REDUCE_SUM, axes),
        ],
        tolerance=1e-4,
    )


def largest(x: Input, *axes: int) -> Workload:
    return Workload(
        f"max {x}, {_on(axes)}",
        [x],
        lambda x: x.max(axes),
        lambda client, x, out: client.max(x, axes, out=out),
        [
            by_numpy(lambda x, out: x.max(axes, out=out)),
            by_torch(lambda x, out: torch.amax(x, axes, out=out)),
            by_onnx(node("ReduceMax", "x0 axes", keepdims=0), axes=axes),
            _opencv_reduce(cv2.REDUCE_MAX, axes),
        ],
    )


def norm(x: Input, axis: int) -> Workload:
    return Workload(
        f"L2 {x}, axis {axis}",
        [x],
        lambda x: np.linalg.norm(x.astype(np.float64), axis=axis).astype(x.dtype),
        lambda client, x, out: client.reduce(x, "l2", axis, out=out),
        [
            by_numpy(lambda x, _: np.linalg.norm(x, axis=axis)),
            by_torch(lambda x, out: torch.linalg.vector_norm(x, dim=axis, out=out)),
            by_onnx(node("ReduceL2", "x0 axes", keepdims=0), axes=[axis]),
        ],
        tolerance=1e-4,
    )


def log_sum_exp(x: Input, axis: int) -> Workload:
    return Workload(
        f"log-sum-exp {x}, axis {axis}",
        [x],
        lambda x: np.log(np.exp(x.astype(np.float64)).sum(axis)).astype(x.dtype),
        lambda client, x, out: client.reduce(x, "log_sum_exp", axis, out=out),
        [
            by_torch(lambda x, out: torch.logsumexp(x, axis, out=out)),
            by_onnx(node("ReduceLogSumExp", "x0 axes", keepdims=0), axes=[axis]),
        ],
        tolerance=1e-4,
    )


def channel_mean(shape: Shape) -> Workload:
    """Of an image with its channels last, or of each in a batch."""
    x, first = Input("uint8", shape), len(shape) - 3
    axes, count = (first, first + 1), shape[-3] * shape[-2]
    return Workload(
        f"mean {x} to f32, per channel",
        [x],
        lambda x: (x.sum(first, np.uint32).sum(first) / count).astype(np.float32),
        lambda client, x, out: client.mean(x, axes, out=out),
        [
            by_numpy(lambda x, _: x.sum(first, np.uint32).sum(first) / count),
            by_torch(lambda x, out: torch.mean(x, axes, dtype=torch.float32, out=out)),
            by_torch(lambda x, _: x.sum(first, dtype=torch.int32).sum(first) / count),
            by_onnx(
                node("Cast", "x0", "wide", to=onnx_type("float32")),
                node("ReduceMean", "wide first", "columns", keepdims=0),
                node("ReduceMean", "columns first", keepdims=0),
                first=[first],
            ),
            by_opencv(lambda x, _: cv2.mean(x)[: shape[-1]]),
        ],
        tolerance=1e-4,
    )


def argmax(x: Input, axis: int) -> Workload:
    spare = functools.cache(
        lambda shape, dtype, device: torch.empty(shape, dtype=dtype, device=device)
    )
    narrow = functools.cache(lambda size, axis: np.expand_dims(np.empty(size, np.int32), axis))

    def with_values(x: Any, out: Any) -> Any:
        return torch.max(x, axis, out=(spare(out.shape, x.dtype, x.device), out))[1]

    def opencv(x: Array, out: Array) -> Any:
        matrix, along = _as_matrix(x, (axis,))
        return cv2.reduceArgMax(matrix, along, narrow(out.size, along))

    return Workload(
        f"argmax {x}, axis {axis}",
        [x],
        lambda x: x.argmax(axis),
        lambda client, x, out: client.argmax(x, axis, out=out),
        [
            by_numpy(lambda x, out: x.argmax(axis, out=out)),
            by_torch(lambda x, out: torch.argmax(x, axis, out=out)),
            by_torch(with_values),
            by_onnx(node("ArgMax", "x0", axis=axis, keepdims=0)),
            by_opencv(opencv),
        ],
    )


def top_k(x: Input, k: int, axis: int) -> Workload:
    def solve(x: Array) -> list[Array]:
        order = np.argsort(-x.astype(np.float64), axis, kind="stable").take(range(k), axis)
        return [order, np.take_along_axis(x, order, axis)]

    def by_partition(x: Any, *_: Any) -> Any:
        tail = (*[slice(None)] * axis, slice(-k, None))
        best = np.argpartition(x, x.shape[axis] - k, axis)[tail]
        order = np.flip(np.argsort(np.take_along_axis(x, best, axis), axis), axis)
        return np.take_along_axis(x, np.take_along_axis(best, order, axis), axis)

    def by_sort(x: Any, *_: Any) -> Any:
        return np.take_along_axis(x, np.flip(np.argsort(x, axis), axis), axis)

    def sorted_by_torch(x: Any, indices: Any, values: Any) -> Any:
        if k < x.shape[axis]:
            raise NotImplementedError
        return torch.sort(x, dim=axis, descending=True, out=(values, indices))[0]

    return Workload(
        f"top {k} of {x}, axis {axis}",
        [x],
        solve,
        lambda client, x, *out: client.top_k(x, k, axis, out=out),
        [
            by_numpy(by_sort if k == x.shape[axis] else by_partition),
            by_torch(lambda x, indices, values: torch.topk(x, k, axis, out=(values, indices))[0]),
            by_torch(sorted_by_torch),
            by_onnx(node("TopK", "x0 k", "y1 y0", axis=axis), k=[k]),
        ],
    )
