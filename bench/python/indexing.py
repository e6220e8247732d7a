"""Scatter and Gather, as Tensormill and as every peer computes them."""

import dataclasses
from typing import Any

import numpy as np
import torch

from forms import Input, Shape, Workload, assign, by_numpy, by_onnx, by_torch, node
from timing import Array


def scatter(
    op: str, data: Input, count: int, bounds: Shape, *, unordered: bool = False
) -> Workload:
    """Combines `count` updates with a copy of `data`, at coordinates below `bounds`."""
    combine: Any = np.add if op == "add" else np.maximum
    rest = data.shape[len(bounds) :]
    wide = np.int64 if "int" in data.dtype else np.float64
    scatter_nd = node("ScatterND", "x0 x1 x2", reduction=op)

    def plain(data: Array, indices: Array, updates: Array, out: Array) -> Array:
        combine.at(assign(out, data), tuple(indices.T), updates)
        return out

    def solve(data: Array, indices: Array, updates: Array) -> Array:
        return flat(data, indices, updates.astype(wide), data.astype(wide)).astype(data.dtype)

    def slots(indices: Any) -> Any:
        return indices[:, 0] * data.shape[1] + indices[:, 1] if bounds[1:] else indices[:, 0]

    def flat(data: Array, indices: Array, updates: Array, out: Array) -> Array:
        places = slots(indices)
        if rest:
            places = (places[:, None] * rest[0] + np.arange(rest[0], like=places)).ravel()
        combine.at(assign(out, data).ravel(), places, updates.ravel())
        return out

    def indexed(data: Any, indices: Any, updates: Any, out: Any) -> Any:
        rows = out.copy_(data).view(-1, *rest)
        if op == "add":
            return rows.index_add_(0, slots(indices), updates)
        return rows.index_reduce_(0, slots(indices), updates, "amax")

    def expanded(data: Any, indices: Any, updates: Any, out: Any) -> Any:
        places = slots(indices).view(-1, *[1] * len(rest)).expand_as(updates)
        rows = out.copy_(data).view(-1, *rest)
        return rows.scatter_reduce_(0, places, updates, "sum" if op == "add" else "amax")

    return Workload(
        f"scatter {op}, {count} {'rows' if rest else 'points'} into {data}"
        + (", all on one" if bounds == (1,) else ""),
        [data, Input("int64", (count, len(bounds)), bounds), Input(data.dtype, (count, *rest))],
        solve,
        lambda client, *x: client.scatter(*x[:3], reduction=op, unordered=unordered, out=x[3]),
        [
            by_numpy(plain),
            by_numpy(flat),
            by_torch(indexed),
            by_torch(expanded),
            by_torch(lambda x, i, u, out: out.copy_(x).index_put_(tuple(i.T), u, accumulate=True)),
            by_onnx(scatter_nd),
            by_onnx(
                scatter_nd, threads=1
            ),  # With more, updates to one place can race and get lost.
        ],
        tolerance=1e-4,
    )


def against_deterministic(workload: Workload) -> Workload:
    """With PyTorch's deterministic mode as the only peer."""

    def deterministic(form: Any) -> Any:
        def call(*arrays: Any) -> Any:
            torch.use_deterministic_algorithms(True)
            try:
                return form(*arrays)()
            finally:
                torch.use_deterministic_algorithms(False)

        return by_torch(call)

    peers = [deterministic(form) for peer, form in workload.peers if peer == "PyTorch"]
    return dataclasses.replace(workload, name=f"{workload.name}, deterministic", peers=peers)


def gather(data: Input, axis: int, count: int) -> Workload:
    return Workload(
        f"gather {count} from {data}, axis {axis}",
        [data, Input("int64", (count,), (data.shape[axis],))],
        lambda x, indices: x.take(indices, axis),
        lambda client, x, indices, out: client.gather(x, indices, axis, out=out),
        [
            by_numpy(lambda x, indices, out: x.take(indices, axis, out=out)),
            by_numpy(lambda x, indices, _: x.take(indices, axis)),
            by_torch(lambda x, indices, out: torch.index_select(x, axis, indices, out=out)),
            by_onnx(node("Gather", "x0 x1", axis=axis)),
        ],
    )


def gather_elements(data: Input, axis: int) -> Workload:
    return Workload(
        f"gather elements from {data}, axis {axis}",
        [data, Input("int64", data.shape, (data.shape[axis],))],
        lambda x, indices: np.take_along_axis(x, indices, axis),
        lambda client, x, indices, out: client.gather(x, indices, axis, mode="elements", out=out),
        [
            by_numpy(lambda x, indices, _: np.take_along_axis(x, indices, axis)),
            by_torch(lambda x, indices, out: torch.gather(x, axis, indices, out=out)),
            by_onnx(node("GatherElements", "x0 x1", axis=axis)),
        ],
    )
