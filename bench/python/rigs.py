"""Where kernels are timed: a workload's arrays on one device, and that device's clock."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bridge import Backend, Library
from forms import Form, Workload, as_peer_takes_it
from timing import Array, Call, Contender, take_turns

_PAGE = 4096


class Rig(abc.ABC):
    """Holds one workload at a time, in as many copies as fill `rotated_bytes`."""

    backend: Backend
    peers: tuple[str, ...]

    def __init__(self, rotated_bytes: int) -> None:
        self._rotated_bytes = rotated_bytes
        self.arena: Array = np.empty(0, np.uint8)

    def load(self, workload: Workload) -> None:
        dense = workload.draw(0)
        self.workload, self._expected = workload, workload.expected(dense)
        self.moved_bytes = sum(x.nbytes for x in (*workload.views(dense), *self._expected))
        half = np.empty(self.moved_bytes // 2, np.uint8)
        like = [*dense, *self._expected, half, half]
        ends = np.cumsum([0, *(-(-x.nbytes // _PAGE) * _PAGE for x in like)])
        count = max(1, -(-self._rotated_bytes // self.moved_bytes))
        if self.arena.size < count * ends[-1]:
            memory = np.ones(count * ends[-1] + _PAGE, np.uint8)
            self.arena = memory[-memory.ctypes.data % _PAGE :]
        self._copies, self._halves = [], []
        for copy in range(count):
            starts = ends[:-1] + copy * ends[-1]
            arrays = [
                np.ndarray(x.shape, x.dtype, self.arena, at)
                for x, at in zip(like, starts, strict=True)
            ]
            for target, source in zip(arrays, dense, strict=False):
                np.copyto(target, source)
            self._copies.append(workload.views(arrays[: len(dense)]) + arrays[len(dense) : -2])
            self._halves.append(arrays[-2:])
        self._outputs = self._copies[0][len(dense) :]
        self._results: list[Any] = [None] * count
        self._next = itertools.cycle(range(count))  # Shared, so that none finds another's leavings.
        self.publish(self.arena[: ends[-1]])

    def _contender(self, name: str, calls: Sequence[Call]) -> Contender:
        return Contender(name, (calls[index] for index in self._next))

    def _keeping_results(self, calls: Sequence[Call]) -> Iterator[Call]:
        """A form that makes its own output would get the same memory each time, from the cache.

        So its outputs rotate as the others' do: each is freed only when its turn comes again.
        """
        for index in self._next:
            self._results[index] = None
            yield functools.partial(self._keep, index, calls[index])

    def _keep(self, index: int, call: Call) -> None:
        self._results[index] = call()

    def _first_result(self, call: Call) -> Any:
        for output in self._outputs:
            output.reshape(-1).view(np.uint8)[:] = 0x5A
            self.publish(output)
        result = call()
        return self.read_back(result) if any(result is x for x in self._outputs) else result

    def ours(self) -> tuple[Contender, Library]:
        library = Library(self.backend, "Tensormill")
        calls = [self.workload.tensormill(library, *arrays) for arrays in self._copies]
        self._first_result(calls[0])
        results = map(self.read_back, self._outputs)
        if not all(map(self.workload.agree, results, self._expected)):
            raise SystemExit(f"Tensormill's result is wrong for {self.workload.name}")
        return self._contender("Tensormill", calls), library

    def floor(self) -> Contender:
        return self._contender("copy", [self.copier(*halves) for halves in self._halves])

    def peer_forms(self) -> Iterator[Contender]:
        """Each form of each peer that takes this workload and gives the right result."""
        for name, form in self.forms():
            calls = (form(*(self.convert(name, x) for x in copy)) for copy in self._copies)
            # Peers refuse types and views with exceptions of every kind.
            with contextlib.suppress(Exception):
                first = next(calls)
                if self.workload.agree(self._first_result(first), self._expected[-1]):
                    yield Contender(name, self._keeping_results([first, *calls]))

    def publish(self, x: Array) -> None:  # noqa: B027
        """Lets the device see this part of the arena."""

    def read_back(self, x: Array) -> Array:
        return x

    @abc.abstractmethod
    def forms(self) -> Iterator[tuple[str, Form]]: ...

    @abc.abstractmethod
    def convert(self, peer: str, x: Array) -> Any: ...

    @abc.abstractmethod
    def copier(self, to: Array, source: Array) -> Call: ...

    @abc.abstractmethod
    def race(self, contenders: Sequence[Contender], seconds: float) -> None:
        """Times each for about that long."""


class CpuRig(Rig):
    peers = ("numpy", "PyTorch", "ONNX Runtime", "OpenCV", "oneDNN", "Eigen")

    def __init__(self, rotated_bytes: int, threads: int, target: str) -> None:
        super().__init__(rotated_bytes)
        self.backend = Backend(lambda x: x.ctypes.data, target=target, threads=threads)

    def forms(self) -> Iterator[tuple[str, Form]]:
        yield from self.workload.peers
        for name in ("oneDNN", "Eigen"):
            library = Library(self.backend, name)
            yield name, lambda *arrays, peer=library: self.workload.tensormill(peer, *arrays)

    def convert(self, peer: str, x: Array) -> Any:
        return as_peer_takes_it(peer, x)

    def floor(self) -> Contender:
        if not self.workload.reads:
            return super().floor()
        return self._contender("read", [self.backend.reader(copy[0]) for copy in self._copies])

    def copier(self, to: Array, source: Array) -> Call:
        return self.backend.copier(to, source)

    def race(self, contenders: Sequence[Contender], seconds: float) -> None:
        rounds = 1 + int(seconds / 0.025)
        take_turns(contenders, rounds, seconds / rounds)
