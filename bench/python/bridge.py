"""Tensormill's kernels, oneDNN and Eigen, called in this process through bench/kernels."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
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
    "copy": (None, c_void_p, c_void_p, c_void_p, c_int64),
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


class Backend:
    """The CPU, or the first GPU of `module`. `address` says where it finds an array."""

    def __init__(
        self, address: Callable[[Array], int], *, module: str = "", target: str = "", threads: int
    ) -> None:
        self.address = address
        self.handle = _checked(_function("open")(module.encode(), target.encode(), threads))
        self.description: str = _function("describe")(self.handle).decode()

    def copier(self, to: Array, source: Array) -> Call:
        ends = (self.address(to), self.address(source))
        return functools.partial(_function("copy"), self.handle, *ends, to.nbytes)


class Library(Ops[Call, Call, Call]):
    """Has the client's ops, but each gives the call to be timed. An instance serves one op."""

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        self._prepared: int | None = None

    def __del__(self) -> None:
        _function("release")(self._prepared)

    @property
    def kernel(self) -> str:
        return str(_function("kernel")(self._prepared).decode())

    @property
    def scratch_bytes(self) -> int:
        return int(_function("scratch_bytes")(self._prepared))

    def _one(self, op: Any, operands: Sequence[Any], out: Any) -> Call:
        return self._bind(op, operands, [out])

    def _two(self, op: bytes, x: Any, out: Any) -> Call:
        return self._bind(op, [x], out)

    def _three(self, op: bytes, operands: Sequence[Any], out: Any) -> Call:
        return self._bind(op, operands, out)

    def _bind(self, op: bytes, inputs: Sequence[Array], outputs: Sequence[Array]) -> Call:
        if self._prepared is None:
            views = [
                {
                    "dtype": _schema.dtype_code(x.dtype),
                    "shape": x.shape,
                    "shared_memory": {"strides": x.strides},
                }
                for x in inputs
            ]
            request = _schema.encode(_schema.RunRequest, inputs=views, outputs=[{}] * len(outputs))
            request += _steps.connect(op)
            arguments = (self._backend.handle, self._name.encode(), request, len(request))
            self._prepared = _checked(_function("prepare")(*arguments))
        arrays = [*inputs, *outputs]
        addresses = (c_void_p * len(arrays))(*map(self._backend.address, arrays))
        run, result = _function("run"), outputs[-1]

        def call() -> Array:
            if outcome := run(self._prepared, addresses):
                raise RuntimeError(f"the job ended with outcome {outcome}")
            return result

        return call
