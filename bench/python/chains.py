"""Several steps in one job. A peer uses its own fused op where it has one."""

import functools
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn import functional

from forms import Input, Workload, by_numpy, by_onnx, by_opencv, by_torch, node
from functions import exactly, shares, sigmoid
from pictures import resized
from timing import Array

_spare = functools.cache(
    lambda shape, dtype, device: torch.empty(shape, dtype=dtype, device=device)
)


def _like(x: Any) -> Any:
    return _spare(x.shape, x.dtype, x.device)


def _best(x: Array, k: int) -> Array:
    return np.flip(np.sort(x, -1)[..., -k:], -1)


def distance(x: Input, axis: int) -> Workload:
    def steps(client: Any, a: Array, b: Array, out: Array) -> Any:
        return client.reduce(client.map(a, b, "subtract"), "l2", axis, out=out)

    def in_torch(a: Any, b: Any, out: Any) -> Any:
        return torch.linalg.vector_norm(torch.sub(a, b, out=_like(a)), dim=axis, out=out)

    return Workload(
        f"chain: subtract and L2 of {x}, axis {axis}",
        [x, x],
        lambda a, b: exactly(lambda d: np.linalg.norm(d, axis=axis))(a - b),
        steps,
        [
            by_torch(in_torch),
            by_onnx(node("Sub", "x0 x1", "d"), node("ReduceL2", "d on", keepdims=0), on=[axis]),
        ],
        tolerance=1e-4,
    )


def swish(x: Input) -> Workload:
    return Workload(
        f"chain: sigmoid and multiply of {x}",
        [x],
        exactly(lambda x: x * sigmoid(x)),
        lambda client, x, out: client.map(client.unary(x, "sigmoid"), x, "multiply", out=out),
        [
            by_torch(lambda x, out: torch.ops.aten.silu.out(x, out=out)),
            by_onnx(node("Sigmoid", "x0", "s"), node("Mul", "s x0")),
        ],
        tolerance=1e-5,
    )


def standardize(x: Input) -> Workload:
    def steps(client: Any, x: Array, mean: Array, scale: Array, out: Array) -> Any:
        scaled = client.map(client.map(x, mean, "subtract"), scale, "multiply")
        return client.unary(scaled, "relu", out=out)

    columns = Input(x.dtype, x.shape[-1:])
    return Workload(
        f"chain: subtract, multiply and relu of {x}",
        [x, columns, columns],
        lambda x, mean, scale: np.maximum((x - mean) * scale, 0),
        steps,
        [
            by_torch(lambda x, mean, scale, out: torch.sub(x, mean, out=out).mul_(scale).relu_()),
            by_onnx(node("Sub", "x0 x1", "d"), node("Mul", "d x2", "s"), node("Relu", "s")),
        ],
    )


def changed_pixels(x: Input) -> Workload:
    def steps(client: Any, a: Array, b: Array, level: Array, out: Array) -> Any:
        return client.sum(client.map(client.map(a, b, "abs_difference"), level, "greater"), out=out)

    spare = functools.cache(lambda shape: np.empty(shape, np.uint8))

    def opencv(a: Array, b: Array, level: Array, _: Array) -> int:
        moved = cv2.absdiff(a, b, spare(a.shape))
        return cv2.countNonZero(cv2.threshold(moved, int(level), 1, cv2.THRESH_BINARY, moved)[1])

    def counted(a: Any, b: Any, level: Any, *_: Any) -> Any:
        return (np.maximum(a, b) - np.minimum(a, b) > level).sum(dtype=np.int64)

    return Workload(
        f"chain: difference, threshold and count of {x}",
        [x, x, Input("uint8", ())],
        counted,
        steps,
        [
            by_numpy(counted),
            by_torch(lambda a, b, level, _: (a.maximum(b).sub_(a.minimum(b)) > level).sum()),
            by_opencv(opencv),
        ],
    )


def masked_sum(x: Input) -> Workload:
    def steps(client: Any, mask: Array, x: Array, zero: Array, out: Array) -> Any:
        return client.sum(client.where(mask, x, zero), 1, out=out)

    return Workload(
        f"chain: where and sum of {x}, axis 1",
        [Input("bool", (*x.shape[:2], 1), (2,)), x, Input(x.dtype, (), (1,))],
        lambda mask, x, _: (x * mask).sum(1, np.float64).astype(x.dtype),
        steps,
        [by_torch(lambda mask, x, _, out: torch.bmm(mask.mT.float(), x, out=out[:, None]))],
        tolerance=1e-4,
    )


def likeliest(x: Input, k: int) -> Workload:
    return Workload(
        f"chain: softmax and top {k} of {x}",
        [x],
        exactly(lambda x: _best(shares(x, 1), k)),
        lambda client, x, out: client.top_k(client.softmax(x, 1), k, out=(None, out)),
        [
            by_torch(lambda x, _: torch.softmax(x, 1, out=_like(x)).topk(k)[0]),
            by_torch(lambda x, _: (x.topk(k)[0] - x.logsumexp(1, keepdim=True)).exp()),
            by_onnx(node("Softmax", "x0", "s"), node("TopK", "s k", "y0 at"), k=[k]),
        ],
        tolerance=1e-6,
    )


def best_scores(x: Input, k: int) -> Workload:
    return Workload(
        f"chain: sigmoid and top {k} of {x}",
        [x],
        exactly(lambda x: sigmoid(_best(x, k))),
        lambda client, x, out: client.top_k(client.unary(x, "sigmoid"), k, out=(None, out)),
        [
            by_torch(lambda x, out: torch.sigmoid(x.topk(k)[0], out=out)),
            by_onnx(node("TopK", "x0 k", "best at"), node("Sigmoid", "best"), k=[k]),
        ],
        tolerance=1e-6,
    )


def nearest(queries: int, gallery: Input, k: int) -> Workload:
    def steps(client: Any, wanted: Array, gallery: Array, out: Array) -> Any:
        return client.top_k(client.matmul(wanted, gallery, transpose_b=True), k, out=(None, out))

    return Workload(
        f"chain: matmul and top {k} of {gallery}, {queries} queries",
        [Input(gallery.dtype, (queries, gallery.shape[1])), gallery],
        exactly(lambda wanted, gallery: _best(wanted @ gallery.T, k)),
        steps,
        [
            by_torch(lambda wanted, gallery, _: (wanted @ gallery.T).topk(k)[0]),
            by_torch(lambda wanted, gallery, _: (gallery @ wanted.T).topk(k, 0)[0].T),
            by_onnx(node("Gemm", "x0 x1", "s", transB=1), node("TopK", "s k", "y0 at"), k=[k]),
        ],
        tolerance=1e-4,
    )


def grown_peak(x: Input, size: tuple[int, int]) -> Workload:
    return Workload(
        f"chain: resize to {size[0]}x{size[1]} and max of {x}, axis 1",
        [x],
        lambda x: resized(x, size).max(1),
        lambda client, x, out: client.max(client.resize(x, size), 1, out=out),
        [by_torch(lambda x, _: functional.interpolate(x, size, mode="bilinear").amax(1))],
        tolerance=2e-4,
    )
