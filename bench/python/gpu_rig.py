"""Times kernels on an NVIDIA GPU. The arena has a twin there, which every contender works on."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np
import torch

from bridge import Backend
from forms import Form
from rigs import Rig
from servers import BUILD
from timing import Array, Call, Contender

# It only reads, so it leaves nothing in the cache to be written back.
_FLUSH = cupy.ElementwiseKernel("int64 x", "raw int64 y", "if (x) y[0] = x", "bench_flush")


def race(contenders: Sequence[Contender], seconds: float) -> None:
    """A call's time runs from its first start on the GPU to its last end, by the GPU's trace.

    Peers queue behind the flush, which hides their launches. Tensormill has its own stream.
    """
    zeros = cupy.zeros(32 << 20, np.int64)
    cupy.cuda.runtime.deviceSynchronize()
    order = list(contenders) * max(3, round(seconds * 100))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for contender in order:
            for _ in range(2):
                _FLUSH(zeros, zeros[:1])
            if contender.name == "Tensormill":
                torch.cuda.synchronize()
            next(contender.calls)()
            torch.cuda.synchronize()
    events = [e for e in trace.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    spans: list[list[Any]] = []
    for event in sorted(events, key=lambda event: event.time_range.start):
        if "bench_flush" in event.name:
            spans.append([])
        else:
            spans[-1].append(event.time_range)
    for contender in contenders:
        contender.seconds.clear()
    for contender, span in zip(order, spans[1::2], strict=True):
        contender.seconds.append((max(part.end for part in span) - span[0].start) * 1e-6)


class GpuRig(Rig):
    peers = ("PyTorch", "CuPy", "CUB")

    def __init__(self) -> None:
        super().__init__(rotated_bytes=0)
        self._twin = cupy.empty(4 << 30, np.uint8)
        self._scratch = cupy.empty(64 << 20, np.uint8)
        module = BUILD / "lib" / "tensormill" / "libtensormill_cuda.so"
        self.backend = Backend(self._address, module=str(module), threads=1)
        self._cub = ctypes.CDLL(str(BUILD / "bench" / "libcub_peer.so"))

    def _offset(self, x: Array) -> int:
        return int(x.ctypes.data - self.arena.ctypes.data)

    def _address(self, x: Array) -> int:
        return int(self._twin.data.ptr) + self._offset(x)

    def _bytes_of(self, x: Array) -> Any:
        return self._twin[self._offset(x) : self._offset(x) + x.nbytes]

    def publish(self, x: Array) -> None:
        self._bytes_of(x).set(x.reshape(-1).view(np.uint8))
        cupy.cuda.runtime.deviceSynchronize()

    def read_back(self, x: Array) -> Array:
        self._bytes_of(x).get(out=x.reshape(-1).view(np.uint8))
        return x

    def forms(self) -> Iterator[tuple[str, Form]]:
        names = {"PyTorch": "PyTorch", "numpy": "CuPy"}
        yield from ((names[peer], form) for peer, form in self.workload.peers if peer in names)
        yield "CUB", self._cub_form

    def _cub_form(self, x: Array, out: Array) -> Call:
        """Whether rows are what the workload reduces shows when the result is checked."""
        function = self._cub[f"cub_{self.workload.name.split()[0]}"]
        if x.dtype != np.float32 or not x.flags.c_contiguous or out.size * x.shape[-1] != x.size:
            raise NotImplementedError
        function.argtypes = (c_void_p, c_void_p, c_int, c_int, c_void_p, c_size_t)
        scratch = (self._scratch.data.ptr, self._scratch.size)
        arguments = (self._address(x), self._address(out), out.size, x.shape[-1], *scratch)
        return lambda: function(*arguments) or out

    def convert(self, peer: str, x: Array) -> Any:
        if peer == "CUB":
            return x
        if peer == "CuPy":
            return cupy.ndarray(x.shape, x.dtype, self._twin.data + self._offset(x), x.strides)
        elements = torch.from_dlpack(self._twin).view(getattr(torch, x.dtype.name))
        strides = [stride // x.itemsize for stride in x.strides]
        return elements.as_strided(x.shape, strides, self._offset(x) // x.itemsize)

    def copier(self, to: Array, source: Array) -> Call:
        return functools.partial(self.convert("PyTorch", to).copy_, self.convert("PyTorch", source))

    def race(self, contenders: Sequence[Contender], seconds: float) -> None:
        race(contenders, seconds)
