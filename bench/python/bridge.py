"""Tensormill's kernels, oneDNN and Eigen, called in this process through bench/kernels."""

import ctypes
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from servers import BUILD
from tensormill import _schema, _steps
from tensormill._ops import Ops
from timing import Array, Call

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "error": (c_char_p,),
    "open": (c_void_p, c_char_p, c_char_p, c_int),
    "describe": (c_char_p, c_void_p),
    "prepare": (c_void_p, c_void_p, c_char_p, c_char_p, c_size_t),
    "release": (None, c_void_p),
    "run": (c_int, c_void_p, c_void_p),
    "scratch_bytes": (c_int64, c_void_p),
    "kernel": (c_char_p, c_void_p),
    "output": (c_char_p, c_void_p, c_int),
    "copy": (None, c_void_p, c_void_p, c_void_p, c_int64),
    "read": (c_uint64, c_void_p, c_void_p, c_int64),
}


@functools.cache
def _function(name: str) -> Any:
    function = ctypes.CDLL(str(BUILD / "bench" / "libtensormill_bench.so"))[f"bench_{name}"]
    function.restype, *function.argtypes = _SIGNATURES[name]
    return function


def _checked(handle: int | None) -> int:
    if handle is None:
        raise RuntimeError(_function("error")().decode())
    return handle


def _request(inputs: Sequence[Array], outputs: Iterable[str]) -> bytes:
    views = [
        {
            "name": str(i),
            "dtype": _schema.dtype_code(x.dtype),
            "shape": x.shape,
            "shared_memory": {"strides": x.strides},
        }
        for i, x in enumerate(inputs)
    ]
    return _schema.encode(
        _schema.RunRequest, inputs=views, outputs=[{"name": name} for name in outputs]
    )


class Backend:
    """The CPU, or the first GPU of `module`. `address` says where it finds an array."""

    def __init__(
        self, address: Callable[[Any], int], *, module: str = "", target: str = "", threads: int
    ) -> None:
        self.address = address
        self.handle = _checked(_function("open")(module.encode(), target.encode(), threads))
        self.description: str = _function("describe")(self.handle).decode()

    def prepare(self, library: str, request: bytes) -> int:
        return _checked(_function("prepare")(self.handle, library.encode(), request, len(request)))

    def runner(self, prepared: int, arrays: Sequence[Any], result: Any) -> Call:
        """`arrays` are the inputs and then the outputs. The call gives `result`."""
        addresses = (c_void_p * len(arrays))(*map(self.address, arrays))
        run = _function("run")

        def call() -> Any:
            if outcome := run(prepared, addresses):
                raise RuntimeError(f"the job ended with outcome {outcome}")
            return result

        call.__dict__["arrays"] = arrays  # Or they could be freed under it.
        return call

    def copier(self, to: Array, source: Array) -> Call:
        ends = (self.address(to), self.address(source))
        return functools.partial(_function("copy"), self.handle, *ends, to.nbytes)

    def reader(self, x: Array) -> Call:
        return functools.partial(_function("read"), self.handle, self.address(x), x.nbytes // 8)


class Library(Ops[Any, Any, Any, Any, Any]):
    """Has the client's ops, and serves one workload.

    An op with no `out` gives names, which later ops take. The op that has one ends the job, and
    gives the call to be timed.
    """

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        self._prepared: int | None = None
        self._inputs: list[Array] = []
        self._steps: list[bytes] = []

    def __del__(self) -> None:
        _function("release")(self._prepared)

    @property
    def kernel(self) -> str:
        return str(_function("kernel")(self._prepared).decode())

    @property
    def scratch_bytes(self) -> int:
        return int(_function("scratch_bytes")(self._prepared))

    def _one(self, op: bytes, operands: Sequence[Any], out: Any) -> Any:
        result = self._several(tuple, op, operands, [out])
        return result[0] if out is None else result

    def _several(
        self, kind: Callable[..., Any], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> Any:
        names = tuple(f"{len(self._steps)}.{i}" for i in range(len(out)))
        self._steps.append(_steps.connect(op, tuple(map(self._name_of, operands)), names))
        wanted = {name: x for name, x in zip(names, out, strict=True) if x is not None}
        if not wanted:
            return names
        outputs = list(wanted.values())
        call = self._backend.runner(self._prepare(wanted), [*self._inputs, *outputs], outputs[-1])
        call.__dict__["library"] = self  # Which would release what the call runs.
        self._inputs, self._steps = [], []
        return call

    def allocating(
        self,
        results: Sequence[str],
        twin_of: Callable[[Array], Any],
        allocate: Callable[[list[int], str], Any],
    ) -> Call:
        """Ends the job with outputs from `allocate`, which takes a shape and a dtype."""
        prepared = self._prepare(results)
        types = [
            _function("output")(prepared, i).decode().partition("[") for i in range(len(results))
        ]
        outputs = [allocate(json.loads(bracket + sizes), dtype) for dtype, bracket, sizes in types]
        return self._backend.runner(prepared, [*map(twin_of, self._inputs), *outputs], outputs)

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        if not any(operand is x for x in self._inputs):
            self._inputs.append(operand)
        return str([operand is x for x in self._inputs].index(True))

    def _prepare(self, results: Iterable[str]) -> int:
        if self._prepared is None:
            request = b"".join([_request(self._inputs, results), *self._steps])
            self._prepared = self._backend.prepare(self._name, request)
        return self._prepared
