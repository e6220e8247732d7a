"""Resize, Blur and Morphology, as Tensormill and as every peer computes them."""

from typing import Any, Literal

import cv2
import numpy as np
import torch
from torch.nn import functional

from forms import Input, Workload, by_onnx, by_opencv, by_torch, node
from timing import Array


def resized(x: Array, size: tuple[int, int], mode: str = "bilinear") -> Array:
    for axis, length in ((-2, size[0]), (-1, size[1])):
        last = x.shape[axis] - 1
        places = np.clip((np.arange(length) + 0.5) * (last + 1) / length - 0.5, 0, last)
        firsts = (places + (0.5 if mode == "nearest" else 0)).astype(int)
        parts = (places - firsts).reshape(-1, *[1] * (-1 - axis)) * (mode != "nearest")
        x = x.take(firsts, axis) * (1 - parts) + x.take(np.minimum(firsts + 1, last), axis) * parts
    return x.astype(np.float32)


def resize(x: Input, size: tuple[int, int], mode: Literal["bilinear", "nearest"]) -> Workload:
    nearest = mode == "nearest"

    def by_planes(x: Array, out: Array) -> Array:
        how = cv2.INTER_NEAREST_EXACT if nearest else cv2.INTER_LINEAR
        for plane, target in zip(x[0], out[0], strict=True):
            cv2.resize(plane, size[::-1], target, interpolation=how)
        return out

    def interpolated(x: Any, out: Any) -> Any:
        if nearest:
            return torch.ops.aten._upsample_nearest_exact2d.out(x, size, out=out)
        return torch.ops.aten.upsample_bilinear2d.out(x, size, False, out=out)

    kind = "nearest" if nearest else "linear"
    step = node("Resize", "x0 none none sizes", mode=kind, nearest_mode="round_prefer_ceil")
    step.input[1] = step.input[2] = ""
    return Workload(
        f"resize {x} to {size[0]}x{size[1]}, {mode}",
        [x],
        lambda x: resized(x, size, mode),
        lambda client, x, out: client.resize(x, size, filter=mode, out=out),
        [by_torch(interpolated), by_opencv(by_planes), by_onnx(step, sizes=(*x.shape[:2], *size))],
        tolerance=2e-4,
    )


def blur(x: Input, op: Literal["gaussian", "box"], side: int) -> Workload:
    def opencv(x: Array, out: Array | None = None) -> Any:
        if op == "box":
            return cv2.blur(x, (side, side), out)
        return cv2.GaussianBlur(x, (side, side), 0, out)

    line = cv2.getGaussianKernel(side, 0) if op == "gaussian" else np.full((side, 1), 1 / side)

    def convolved(x: Any, out: Any) -> Any:
        weights = torch.tensor(line, dtype=torch.float32, device=x.device)[None, None]

        def call() -> Any:
            padded = functional.pad(x.float()[None, None], [side // 2] * 4, "reflect")
            result = functional.conv2d(functional.conv2d(padded, weights), weights.mT)[0, 0]
            return result if x.is_floating_point() else out.copy_(result.add_(0.5))

        return call

    return Workload(
        f"blur {x}, {op} {side}",
        [x],
        opencv,
        lambda client, x, out: client.blur(x, op, side, out=out),
        [by_opencv(opencv), ("PyTorch", convolved)],
        tolerance=1e-5,
        levels=1,
    )


def dilate(x: Input, side: int) -> Workload:
    window = np.ones((side, side), np.uint8)

    def pooled(x: Any, out: Any) -> Any:
        rows = functional.max_pool2d(x.float()[None], (1, side), 1, (0, side // 2))
        result = functional.max_pool2d(rows, (side, 1), 1, (side // 2, 0))[0]
        return result if x.is_floating_point() else out.copy_(result)

    return Workload(
        f"dilate {x}, {side}",
        [x],
        lambda x: cv2.dilate(x, window),
        lambda client, x, out: client.morphology(x, "dilate", side, out=out),
        [by_opencv(lambda x, out: cv2.dilate(x, window, out)), by_torch(pooled)],
    )
