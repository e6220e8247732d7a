"""The two clients. Each call is one coroutine here, which `Client` finishes on the spot."""

import contextlib
import copy
import math
import time
from collections.abc import Coroutine, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tensormill import _address, _results, _schema, _steps
from tensormill._engine import Engine, Options
from tensormill._errors import DeadlineExceededError, UnavailableError
from tensormill._io import Asyncio, Blocking, finish
from tensormill._operands import (
    Array,
    Deferred,
    Destination,
    Operand,
    Resident,
    Sizes,
    as_source,
    integers,
)
from tensormill._ops import One, Ops, Two
from tensormill._pool import Pool
from tensormill._request import Inputs, Outputs, Request, bind
from tensormill._results import Reply, ResidentInfo, Selection, ServerInfo, TensorType
from tensormill._segments import Segment
from tensormill._transfer import Program

T = TypeVar("T")
Self = TypeVar("Self", bound="_Base[Any, Any]")
Pending: TypeAlias = Coroutine[Any, Any, T]
Placement: TypeAlias = Literal["auto", "cpu", "gpu"]
# An op gives an array, but a ResidentInfo if its `out` is a Resident.
Result: TypeAlias = Array | Any


def _resident(given: Resident | str) -> Resident:
    return given if isinstance(given, Resident) else Resident(given)


class _Base(Ops[One, Two]):
    _io: type[Blocking | Asyncio]

    def __init__(
        self,
        address: str | None = None,
        *,
        placement: Placement = "auto",
        device: str = "",
        priority: int = 0,
        timeout: float = math.inf,
        wait_for_server: float = 0,
        shared_memory: bool = True,
        shared_memory_mode: int = 0o600,
    ) -> None:
        """Connects at the first call, and again whenever the connection has been lost.

        address: HOST:PORT or unix:PATH. By default $TENSORMILL_ADDRESS, else the server's default.
        placement, device, priority, timeout: see `with_options`.
        wait_for_server: for how many seconds a call keeps trying to connect.
        shared_memory: False sends every tensor inline.
        shared_memory_mode: the segments' permissions. 0o660 admits a server in the same group.
        """
        self._options = Options(placement, device, priority, timeout)
        self._encoded_options = self._options.encode()
        pool = Pool(shared_memory_mode) if shared_memory else None
        address = address or _address.default_address()
        self._engine = Engine(address, self._io(), pool, wait_for_server)

    @property
    def address(self) -> str:
        return self._engine.address

    def __repr__(self) -> str:
        return f"<tensormill.{type(self).__name__} {self.address}>"

    def with_options(
        self: Self,
        *,
        placement: Placement | None = None,
        device: str | None = None,
        priority: int | None = None,
        timeout: float | None = None,
    ) -> Self:
        """This client, with the same connections and memory, but other options.

        placement: "auto" runs a request where it should finish first. "gpu" never falls back.
        device: a GPU's name from `info`, or "" for the least busy.
        priority: of waiting requests, the highest runs first.
        timeout: for each call, in seconds. `math.inf` is none.
        """
        given = (placement, device, priority, timeout)
        merged: list[Any] = [
            old if new is None else new for old, new in zip(self._options, given, strict=True)
        ]
        other = copy.copy(self)
        other._options = Options(*merged)
        other._encoded_options = other._options.encode()
        return other

    def empty(self, shape: Sizes, dtype: DTypeLike = np.float64) -> Array:
        """An array in shared memory: it and its views pass by reference, as inputs and as `out`.

        If there is no room, it is an ordinary array, as `tensormill.is_shared` tells.
        """
        shape, dtype = integers("shape", shape), np.dtype(dtype)
        _schema.dtype_code(dtype)
        size = math.prod(shape) * dtype.itemsize
        if (pool := self._engine.pool) is not None and size > 0:
            with contextlib.suppress(OSError, OverflowError):
                return Segment(size, pool.mode).array(shape, dtype)
        return np.empty(shape, dtype)

    def close(self) -> None:
        """Lets go of connections and spare memory. Arrays stay valid."""
        self._engine.close()

    def _deadline(self) -> float | None:
        timeout = self._options.timeout
        return time.monotonic() + timeout if timeout < math.inf else None

    async def _apply(
        self, op: bytes | Deferred, operands: Sequence[Any], outs: Sequence[Destination]
    ) -> Reply:
        if isinstance(op, Deferred) or Deferred in map(type, operands):
            request = Request()
            request._add(op, operands, outs)
            return await self._run(request, (), None)
        inputs = [("", as_source(operand)) for operand in operands]
        program = Program(_steps.connect(op), inputs, [("", out) for out in outs])
        return await self._engine.run(program, self._encoded_options, self._deadline())

    async def _bind(
        self, request: Request | str, inputs: Inputs, out: Outputs | None, deadline: float | None
    ) -> Program:
        out = {} if out is None else out
        return await bind(request, inputs, out, lambda part: self._engine.plan(part, deadline))

    async def _run(self, request: Request | str, inputs: Inputs, out: Outputs | None) -> Reply:
        deadline = self._deadline()
        program = await self._bind(request, inputs, out, deadline)
        return await self._engine.run(program, self._encoded_options, deadline)

    async def _plan(self, request: Request | str, inputs: Inputs) -> list[TensorType]:
        deadline = self._deadline()
        program = await self._bind(request, inputs, None, deadline)
        return [TensorType(h.shape, h.dtype) for h in await self._engine.plan(program, deadline)]

    async def _unary(self, method: str, **fields: Any) -> Any:
        request = _schema.encode(_schema.message(f"{method}Request"), **fields)
        reply = await self._engine.unary(_schema.SERVICE + method, request, self._deadline())
        return _schema.message(f"{method}Response").FromString(reply)

    async def _list_residents(self, prefix: str) -> list[ResidentInfo]:
        listed = await self._unary("ListResidents", prefix=prefix)
        return [_results.resident_info(info) for info in listed.residents]

    async def _delete_resident(self, resident: Resident | str) -> None:
        resident = _resident(resident)
        await self._unary("DeleteResident", name=resident.name, if_version=resident.if_version)

    async def _info(self) -> ServerInfo:
        return _results.server_info(await self._unary("GetServerInfo"))

    async def _is_serving(self) -> bool:
        try:
            reply = await self._engine.unary("/grpc.health.v1.Health/Check", b"", self._deadline())
        except (UnavailableError, DeadlineExceededError):
            return False
        health = _schema.message("HealthCheckResponse", "grpc.health.v1")
        return bool(health.FromString(reply).status == health.SERVING)


class Client(_Base[Result, Selection]):
    """A blocking client. Any number of threads may share one, and it works on after a fork.

    A call that a lost connection interrupts is sent once more, unless it might have changed a
    resident tensor.
    """

    _io = Blocking

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _one(self, op: bytes | Deferred, operands: Sequence[Any], out: Destination) -> Result:
        return finish(self._apply(op, operands, (out,)))[0]

    def _two(self, op: bytes, x: Operand, out: tuple[Destination, Destination]) -> Selection:
        return Selection(*finish(self._apply(op, (x,), out)))

    def run(
        self, request: Request | str, inputs: Inputs = (), *, out: Outputs | None = None
    ) -> Reply:
        """Runs a `Request`, or the server's pipeline of this name.

        inputs: a dict by name, or a list in order.
        out: where outputs go, by name.
        """
        return finish(self._run(request, inputs, out))

    def plan(self, request: Request | str, inputs: Inputs = ()) -> list[TensorType]:
        """Checks what `run` would run and gives its outputs' types, but sends no elements."""
        return finish(self._plan(request, inputs))

    def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        """Creates or replaces a resident tensor."""
        return cast(ResidentInfo, self._one(b"", (value,), _resident(resident)))

    def get_resident(self, resident: Resident | str, *, out: Array | None = None) -> Array:
        """A copy of a resident tensor."""
        return self._one(b"", (_resident(resident),), out)

    def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        """The resident tensors whose names start with `prefix`, sorted by name."""
        return finish(self._list_residents(prefix))

    def delete_resident(self, resident: Resident | str) -> None:
        """Raises NotFoundError if there is none, and heeds a `Resident`'s `if_version`."""
        finish(self._delete_resident(resident))

    def info(self) -> ServerInfo:
        return finish(self._info())

    def is_serving(self) -> bool:
        """Whether the server can be reached and says that it is healthy."""
        return finish(self._is_serving())


class AsyncClient(_Base[Pending[Result], Pending[Selection]]):
    """`Client` for asyncio: each call that talks to the server is awaited.

    Any number of tasks may share one. Their calls run at the same time, in no fixed order.
    """

    _io = Asyncio

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _one(self, op: bytes | Deferred, operands: Sequence[Any], out: Destination) -> Result:
        return (await self._apply(op, operands, (out,)))[0]

    async def _two(self, op: bytes, x: Operand, out: tuple[Destination, Destination]) -> Selection:
        return Selection(*await self._apply(op, (x,), out))

    async def run(
        self, request: Request | str, inputs: Inputs = (), *, out: Outputs | None = None
    ) -> Reply:
        return await self._run(request, inputs, out)

    async def plan(self, request: Request | str, inputs: Inputs = ()) -> list[TensorType]:
        return await self._plan(request, inputs)

    async def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        return cast(ResidentInfo, await self._one(b"", (value,), _resident(resident)))

    async def get_resident(self, resident: Resident | str, *, out: Array | None = None) -> Array:
        return await self._one(b"", (_resident(resident),), out)

    async def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        return await self._list_residents(prefix)

    async def delete_resident(self, resident: Resident | str) -> None:
        await self._delete_resident(resident)

    async def info(self) -> ServerInfo:
        return await self._info()

    async def is_serving(self) -> bool:
        return await self._is_serving()
