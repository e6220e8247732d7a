"""What a workload is, and how a peer's form of it is written.

A form takes the inputs and the outputs, which it uses if it can, and returns the call to be timed.
That call returns the last output. On a GPU, CuPy runs numpy's forms.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import threadpoolctl
import torch

from timing import Array, Call

Form = Callable[..., Call]
Peer = tuple[str, Form]
Shape = tuple[int, ...]

_SHORT = {"float": "f", "uint": "u", "int": "i"}


@dataclass(frozen=True)
class Input:
    """Random elements. With `bounds`, whole numbers below those, repeating along the last axis.

    The op sees `view` of the dense array. `remark` says what that is.
    """

    dtype: str
    shape: Shape
    bounds: Shape = ()
    view: Callable[[Array], Array] = lambda x: x
    remark: str = ""

    def draw(self, random: np.random.Generator) -> Array:
        if self.bounds or "int" in self.dtype:
            top = self.bounds or (256 if self.dtype == "uint8" else 1 << 30)
            return np.asarray(random.integers(0, top, self.shape)).astype(self.dtype, copy=False)
        return np.asarray(random.random(self.shape, np.float32)).astype(self.dtype, copy=False)

    def __str__(self) -> str:
        dtype = functools.reduce(lambda text, pair: text.replace(*pair), _SHORT.items(), self.dtype)
        return f"{dtype} {'x'.join(map(str, self.shape))} {self.remark}".strip()


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Input]
    # The outputs, computed plainly, and in float64 where that matters.
    solve: Callable[..., Array | list[Array]]
    tensormill: Callable[..., Any]  # Takes a client, the inputs and the outputs.
    peers: Sequence[Peer]  # A peer with several forms is timed in its fastest.
    tolerance: float = 0
    levels: int = 0  # By which an integer result may differ.
    reads: bool = False  # Whether it writes so little that reading its input is all it must do.

    def draw(self, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        return [spec.draw(random) for spec in self.inputs]

    def views(self, dense: Sequence[Array]) -> list[Array]:
        return [spec.view(x) for spec, x in zip(self.inputs, dense, strict=True)]

    def expected(self, dense: Sequence[Array]) -> list[Array]:
        solved = self.solve(*self.views(dense))
        return solved if isinstance(solved, list) else [np.asarray(solved)]

    def agree(self, result: Any, expected: Array) -> bool:
        if isinstance(result, torch.Tensor):
            result = (result.float() if result.dtype == torch.bfloat16 else result).cpu()
        result = np.asarray(result.get() if hasattr(result, "get") else result)
        result = result.reshape(expected.shape)
        if np.array_equal(result, expected):
            return True
        if expected.dtype.kind in "iub":
            return self.levels > 0 and np.abs(result.astype(int) - expected).max() <= self.levels
        if not self.tolerance:
            return False
        step = float(ml_dtypes.finfo(expected.dtype).eps)  # type: ignore[no-untyped-call]
        wide = (result.astype(np.float32), expected.astype(np.float32))
        return np.allclose(*wide, rtol=max(self.tolerance, step), atol=self.tolerance)


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)
    threadpoolctl.threadpool_limits(count, "blas")


def peer_versions() -> str:
    names = {"numpy": np, "PyTorch": torch, "ONNX Runtime": onnxruntime, "OpenCV": cv2}
    return ", ".join(f"{name} {module.__version__}" for name, module in names.items())


def as_peer_takes_it(peer: str, x: Array) -> Any:
    if peer != "PyTorch":
        return x
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def _direct(peer: str, call: Callable[..., Any]) -> Peer:
    return peer, lambda *arrays: functools.partial(call, *arrays)


by_numpy = functools.partial(_direct, "numpy")
by_torch = functools.partial(_direct, "PyTorch")


def by_opencv(call: Callable[..., Any]) -> Peer:
    def prepare(*arrays: Array) -> Call:
        if arrays[0].dtype == np.int64:
            raise NotImplementedError("OpenCV's bindings take these for int32 at times")
        return functools.partial(call, *arrays)

    return "OpenCV", prepare


def node(op: str, inputs: str, outputs: str = "y0", **attributes: Any) -> onnx.NodeProto:
    return onnx.helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def onnx_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def by_onnx(*nodes: onnx.NodeProto, threads: int = 0, **constants: Any) -> Peer:
    """A graph from x0, x1 and so on to y0 and y1, bound to the arrays' own memory."""
    used = {name for step in nodes for name in (*step.input, *step.output)}
    names = [name for name in ("x0", "x1", "x2", "y0", "y1") if name in used]

    @functools.cache
    def session_for(*types: tuple[int, Shape]) -> Any:
        ends = [
            onnx.helper.make_tensor_value_info(n, *t) for n, t in zip(names, types, strict=True)
        ]
        inputs, outputs = ([end for end in ends if end.name[0] == side] for side in "xy")
        weights = [onnx.numpy_helper.from_array(np.array(x), n) for n, x in constants.items()]
        graph = onnx.helper.make_graph(nodes, "workload", inputs, outputs, weights)
        opsets = [onnx.helper.make_opsetid("", 18)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or torch.get_num_threads()
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    def prepare(*arrays: Array) -> Call:
        if not all(x.flags.c_contiguous for x in arrays):
            raise NotImplementedError("ONNX Runtime takes no strided views")
        session = session_for(*((onnx_type(x.dtype), x.shape) for x in arrays))
        binding = session.io_binding()
        for name, x in zip(names, arrays, strict=True):
            bind = binding.bind_output if name[0] == "y" else binding.bind_input
            bind(name, "cpu", 0, onnx_type(x.dtype), x.shape, x.ctypes.data)
        return lambda: session.run_with_iobinding(binding) or arrays[-1]

    return "ONNX Runtime", prepare


def assign(out: Array, x: Array) -> Array:
    np.copyto(out, x, casting="unsafe")
    return out
