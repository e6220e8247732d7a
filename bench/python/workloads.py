"""Each workload as Tensormill and as every peer computes it.

A form takes the inputs and an output, which it uses if it can, and returns the call to be timed.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from onnx.helper import make_node

from tensormill import Client
from timing import Array

Form = Callable[..., Callable[[], Any]]


@dataclass(frozen=True)
class Workload:
    name: str
    draw: Callable[[np.random.Generator], list[Array]]
    # The result, computed plainly, and in float64 where that matters.
    expected: Callable[..., Array]
    tensormill: Callable[..., Any]  # Takes a client, the inputs and the output.
    peers: Sequence[tuple[str, Form]]  # A peer with several forms is timed in its fastest.
    tolerance: float = 0


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def peer_versions() -> str:
    names = {"numpy": np, "PyTorch": torch, "ONNX Runtime": onnxruntime, "OpenCV": cv2}
    return ", ".join(f"{name} {module.__version__}" for name, module in names.items())


def _numpy(call: Callable[..., Any]) -> tuple[str, Form]:
    return "numpy", lambda *arrays: functools.partial(call, *arrays)


def _opencv(call: Callable[..., Any]) -> tuple[str, Form]:
    return "OpenCV", _numpy(call)[1]


def _torch(call: Callable[..., Any]) -> tuple[str, Form]:
    return "PyTorch", lambda *arrays: functools.partial(call, *map(torch.from_numpy, arrays))


def _onnx(*nodes: onnx.NodeProto, threads: int = 0, **constants: Array) -> tuple[str, Form]:
    """A graph from x0, x1 and so on to y, bound to the arrays' own memory."""

    def prepare(*arrays: Array) -> Callable[[], Any]:
        *inputs, out = arrays
        named = {f"x{i}": x for i, x in enumerate(inputs)} | {"y": out}
        ends = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in named.items()
        ]
        weights = [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()]
        graph = onnx.helper.make_graph(nodes, "workload", ends[:-1], ends[-1:], weights)
        opsets = [onnx.helper.make_opsetid("", 18)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or torch.get_num_threads()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        for name, x in named.items():
            bind = binding.bind_output if x is out else binding.bind_input
            bind(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
        return lambda: session.run_with_iobinding(binding) or out

    return "ONNX Runtime", prepare


def _floats(shape: Sequence[int]) -> Callable[[np.random.Generator], list[Array]]:
    return lambda random: [random.random(shape, np.float32)]


def _pixels(shape: Sequence[int]) -> Callable[[np.random.Generator], list[Array]]:
    return lambda random: [random.integers(0, 256, shape, np.uint8)]


def _size(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _assign(out: Array, x: Array) -> Array:
    np.copyto(out, x)
    return out


def total(shape: tuple[int, int], axis: int) -> Workload:
    def opencv(x: Array, out: Array) -> Any:
        return cv2.reduce(x, axis, cv2.REDUCE_SUM, np.expand_dims(out, axis))

    return Workload(
        f"sum f32 {_size(shape)}, axis {axis}",
        _floats(shape),
        lambda x: x.sum(axis, np.float64).astype(np.float32),
        lambda client, x, out: client.sum(x, axis, out=out),
        [
            _numpy(lambda x, out: x.sum(axis, out=out)),
            _torch(lambda x, out: torch.sum(x, axis, out=out)),
            _onnx(make_node("ReduceSum", ["x0", "axes"], ["y"], keepdims=0), axes=np.array([axis])),
            _opencv(opencv),
        ],
        tolerance=1e-4,
    )


def argmax(shape: tuple[int, ...]) -> Workload:
    values = torch.empty((shape[0], *shape[2:]))
    matrix, axis = (shape, 1) if len(shape) == 2 else ((shape[1], -1), 0)
    narrow = np.expand_dims(np.empty(values.numel(), np.int32), axis)
    return Workload(
        f"argmax f32 {_size(shape)}, axis 1",
        _floats(shape),
        lambda x: x.argmax(1),
        lambda client, x, out: client.argmax(x, 1, out=out),
        [
            _numpy(lambda x, out: x.argmax(1, out=out)),
            _torch(lambda x, out: torch.argmax(x, 1, out=out)),
            _torch(lambda x, out: torch.max(x, 1, out=(values, out))[1]),
            _onnx(make_node("ArgMax", ["x0"], ["y"], axis=1, keepdims=0)),
            _opencv(lambda x, _: cv2.reduceArgMax(x.reshape(matrix), axis, narrow)),
        ],
    )


def channel_mean(shape: tuple[int, int, int]) -> Workload:
    height, width, channels = shape

    def by_rows(x: Array, out: Array) -> Any:
        columns = x.sum(0, np.uint32)
        return np.divide(columns.sum(0), height * width, out=out)

    return Workload(
        f"mean u8 {_size(shape)} to f32, per channel",
        _pixels(shape),
        lambda x: x.mean((0, 1)).astype(np.float32),
        lambda client, x, out: client.mean(x, (0, 1), out=out),
        [
            _numpy(lambda x, _: x.mean((0, 1))),
            _numpy(by_rows),
            _torch(lambda x, out: torch.mean(x, (0, 1), dtype=torch.float32, out=out)),
            _torch(lambda x, _: x.sum(0, dtype=torch.int32).sum(0) / (height * width)),
            _onnx(
                make_node("Cast", ["x0"], ["wide"], to=onnx.TensorProto.FLOAT),
                make_node("ReduceMean", ["wide", "first"], ["columns"], keepdims=0),
                make_node("ReduceMean", ["columns", "first"], ["y"], keepdims=0),
                first=np.array([0]),
            ),
            _opencv(lambda x, _: cv2.mean(x)[:channels]),
        ],
        tolerance=1e-4,
    )


def transpose(name: str, shape: tuple[int, ...], axes: tuple[int, ...]) -> Workload:
    def opencv(x: Array, out: Array) -> Any:
        if x.ndim == 2:
            return cv2.transpose(x, out)
        for image, target in zip(x, out, strict=True):
            cv2.transpose(image.reshape(shape[1], -1), target.reshape(-1, shape[1]))
        return out

    return Workload(
        f"{name} f32 {_size(shape)}",
        _floats(shape),
        lambda x: x.transpose(axes),
        lambda client, x, out: client.transpose(x, axes, out=out),
        [
            _numpy(lambda x, out: _assign(out, x.transpose(axes))),
            _torch(lambda x, out: out.copy_(x.permute(axes))),
            _onnx(make_node("Transpose", ["x0"], ["y"], perm=axes)),
            _opencv(opencv),
        ],
    )


def to_planes(shape: tuple[int, int, int, int]) -> Workload:
    axes, full = (0, 3, 1, 2), np.float32(255)

    def tensormill(client: Client, x: Array, out: Array) -> Any:
        return client.reorder(x, layout=("nhwc", "nchw"), divisor=255, out=out)

    return Workload(
        f"nhwc u8 to nchw f32 / 255, {_size(shape)}",
        _pixels(shape),
        lambda x: x.transpose(axes) / full,
        tensormill,
        [
            _numpy(lambda x, out: np.divide(x.transpose(axes), full, out=out)),
            _numpy(lambda x, out: np.divide(_assign(out, x.transpose(axes)), full, out=out)),
            _torch(lambda x, out: out.copy_(x.permute(axes)).div_(255)),
            _onnx(
                make_node("Transpose", ["x0"], ["planes"], perm=axes),
                make_node("Cast", ["planes"], ["wide"], to=onnx.TensorProto.FLOAT),
                make_node("Div", ["wide", "full"], ["y"]),
                full=np.array(full),
            ),
            _opencv(lambda x, _: cv2.dnn.blobFromImage(x[0], 1 / 255)),
        ],
        tolerance=1e-6,
    )


def scatter_add(name: str, shape: tuple[int, int], count: int, *, rows: bool) -> Workload:
    """Adds `count` points, or whole rows, to a copy of the data, as ONNX's ScatterND does."""
    width = shape[1]
    node = make_node("ScatterND", ["x0", "x1", "x2"], ["y"], reduction="add")

    def draw(random: np.random.Generator) -> list[Array]:
        indices = random.integers(0, shape[:1] if rows else shape, (count, 1 if rows else 2))
        updates = random.random((count, width) if rows else count, np.float32)
        return [random.random(shape, np.float32), indices, updates]

    def plain(data: Array, indices: Array, updates: Array, out: Array) -> Array:
        np.add.at(_assign(out, data), tuple(indices.T), updates)
        return out

    def flat(data: Array, indices: Array, updates: Array, out: Array) -> Array:
        places = indices[:, :1] * width + (np.arange(width) if rows else indices[:, 1:])
        np.add.at(_assign(out, data).ravel(), places.ravel(), updates.ravel())
        return out

    def index_add(data: Any, indices: Any, updates: Any, out: Any) -> Any:
        if rows:
            return out.copy_(data).index_add_(0, indices[:, 0], updates)
        places = torch.add(indices[:, 1], indices[:, 0], alpha=width)
        return out.copy_(data).view(-1).index_add_(0, places, updates)

    return Workload(
        f"ScatterND add, {name}",
        draw,
        lambda data, *rest: plain(data, rest[0], rest[1], np.empty_like(data)),
        lambda client, *x: client.scatter(*x[:3], reduction="add", out=x[3]),
        [
            _numpy(plain),
            _numpy(flat),
            _torch(index_add),
            _torch(lambda x, i, u, out: out.copy_(x).index_put_(tuple(i.T), u, accumulate=True)),
            _onnx(node),
            _onnx(node, threads=1),  # With more, updates to one place can race and get lost.
        ],
        tolerance=1e-4,
    )


def standard() -> list[Workload]:
    return [
        total((4096, 4096), 1),
        total((4096, 4096), 0),
        argmax((4096, 4096)),
        argmax((1, 80, 8400)),
        argmax((1, 21, 512, 512)),
        channel_mean((1080, 1920, 3)),
        transpose("transpose", (4096, 4096), (1, 0)),
        to_planes((1, 640, 640, 3)),
        transpose("nchw to nhwc", (32, 64, 56, 56), (0, 2, 3, 1)),
        scatter_add("1M random points into 1080x1920", (1080, 1920), 10**6, rows=False),
        scatter_add("200k rows of 64 into 50k", (50_000, 64), 200_000, rows=True),
    ]


def of_size(size: int) -> dict[str, Workload]:
    """Workloads whose inputs have about `size` bytes."""
    side, image, points = (round((size / share) ** 0.5) for share in (4, 3, 24))
    return {
        "sum f32 NxN, axis 1": total((side, side), 1),
        "argmax f32 NxN, axis 1": argmax((side, side)),
        "argmax f32 1x80xN, axis 1": argmax((1, 80, size // 320)),
        "mean u8 NxNx3, per channel": channel_mean((image, image, 3)),
        "transpose f32 NxN": transpose("", (side, side), (1, 0)),
        "nhwc u8 to nchw f32 / 255": to_planes((1, image, image, 3)),
        "ScatterND add, points": scatter_add("", (points, points), points**2, rows=False),
    }
