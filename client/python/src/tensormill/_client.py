"""The two clients. Each call is written once, and they differ only in which thread runs it."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import math
import mmap
import os
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tensormill import _results, _schema, _steps
from tensormill._access import Target, Tls
from tensormill._connection import Deadline, choose_address
from tensormill._dispatcher import Dispatcher, Options
from tensormill._errors import DeadlineExceededError, UnavailableError
from tensormill._numbers import Deferred
from tensormill._operands import (
    Array,
    Destination,
    Operand,
    Resident,
    Sizes,
    as_source,
    integers,
)
from tensormill._ops import Ops, Two
from tensormill._pool import Pool
from tensormill._request import Inputs, Outputs, Request, bind
from tensormill._results import (
    Detections,
    Execution,
    Record,
    Reply,
    ResidentInfo,
    Selection,
    ServerInfo,
    TensorType,
)
from tensormill._segments import Segment
from tensormill._transfer import BoundRequest
from tensormill._video_ops import One, Three

T = TypeVar("T")
Self = TypeVar("Self", bound="_Base[Any, Any, Any]")
Pending: TypeAlias = Coroutine[Any, Any, T]
Placement: TypeAlias = Literal["auto", "cpu", "gpu"]
# An op gives an array, but a ResidentInfo if its `out` is a Resident.
Result: TypeAlias = Array | Any

MAX_ASYNC_CALLS = 32  # Each has a thread and a connection, and more would only wait in the server.

_last: contextvars.ContextVar[Record | None] = contextvars.ContextVar("tensormill", default=None)


def last_execution() -> Execution | None:
    """How the latest request of this thread or asyncio task ran. None if it failed."""
    record = _last.get()
    return record.execution() if record else None


@functools.cache
def _workers(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_ASYNC_CALLS, "tensormill")


def _resident(given: Resident | str) -> Resident:
    return given if isinstance(given, Resident) else Resident(given)


def _refers_to_another(operand: Any) -> bool:
    """Whether it takes a `Request`, in which tensors have names, to send this operand."""
    if isinstance(operand, Resident):
        return operand.origin is not None
    return isinstance(operand, Deferred)


class _Base(Ops[One, Two, Three]):
    def __init__(
        self,
        address: str | os.PathLike[str] | None = None,
        *,
        placement: Placement = "auto",
        device: str = "",
        priority: int = 0,
        timeout: float = math.inf,
        wait_for_server: float = 0,
        shared_memory: bool = True,
        shared_memory_mode: int = 0o600,
        tls: Tls | None = None,
        token: str | None = None,
        balance: bool = False,
    ) -> None:
        """Connects at the first call, and again whenever the connection has been lost.

        address: HOST:PORT, unix:PATH, or a socket's path. By default $TENSORMILL_ADDRESS, else the
            server's default.
        placement, device, priority, timeout: see `with_options`.
        wait_for_server: for how many seconds a call keeps trying to connect.
        shared_memory: False sends every tensor inline.
        shared_memory_mode: the segments' permissions. 0o660 admits a server in the same group.
        tls, token: for a server with --tls-cert, and for one with --token-file.
        balance: calls in turn every host that the address names, with unary calls and no shared
            memory. A proxy can spread such calls too.
        """
        self._options = Options(placement, device, priority, timeout)
        self._encoded_options = self._options.encode()
        pool = Pool(shared_memory_mode) if shared_memory and not balance else None
        self._dispatcher = Dispatcher(
            Target.of(choose_address(address), tls, token, balance), pool, wait_for_server
        )

    @property
    def address(self) -> str:
        return self._dispatcher.target.address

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

        If there is no room, it travels as an ordinary array does, as `tensormill.is_shared` tells.
        Either way a forked child shares it with its parent.
        """
        shape, dtype = integers("shape", shape), np.dtype(dtype)
        _schema.dtype_code(dtype)
        size = math.prod(shape) * dtype.itemsize
        if (pool := self._dispatcher.pool) is not None and size > 0:
            with contextlib.suppress(OSError, OverflowError):
                return Segment(size, pool.mode).array(shape, dtype)
        with contextlib.suppress(OSError, OverflowError):
            return np.ndarray(shape, dtype, mmap.mmap(-1, size))
        return np.empty(shape, dtype)  # It has no elements, or numpy says why it cannot be had.

    def _apply(
        self,
        deadline: Deadline,
        op: bytes,
        operands: Sequence[Any],
        outs: Sequence[Destination],
    ) -> Reply:
        if any(map(_refers_to_another, operands)):
            request = Request()
            if op:
                request._add(op, operands, outs)
            else:
                request.output(operands[0], out=outs[0])
            return self._run(deadline, request, (), None, "")
        inputs = [("", as_source(operand)) for operand in operands]
        bound = BoundRequest(_steps.connect(op), inputs, [("", out) for out in outs])
        return self._dispatcher.run(bound, self._encoded_options, deadline)

    def _bind(
        self,
        deadline: Deadline,
        request: Request | str,
        inputs: Inputs,
        out: Outputs | None,
        key: str,
    ) -> BoundRequest:
        out = {} if out is None else out
        return bind(request, inputs, out, key, lambda part: self._dispatcher.dtype(part, deadline))

    def _run(
        self,
        deadline: Deadline,
        request: Request | str,
        inputs: Inputs,
        out: Outputs | None,
        key: str,
    ) -> Reply:
        bound = self._bind(deadline, request, inputs, out, key)
        return self._dispatcher.run(bound, self._encoded_options, deadline)

    def _plan(
        self, deadline: Deadline, request: Request | str, inputs: Inputs, key: str
    ) -> list[TensorType]:
        planned = self._dispatcher.plan(self._bind(deadline, request, inputs, None, key), deadline)
        return [TensorType(header.shape, header.dtype) for header in planned]

    def _unary(self, deadline: Deadline, method: str, writes: bool = False, **fields: Any) -> Any:
        request = _schema.encode(_schema.message(f"{method}Request"), **fields)
        reply = self._dispatcher.unary(_schema.SERVICE + method, request, deadline, writes=writes)
        return _schema.message(f"{method}Response").FromString(reply)

    def _list_residents(self, deadline: Deadline, prefix: str) -> list[ResidentInfo]:
        listed = self._unary(deadline, "ListResidents", prefix=prefix)
        return [_results.resident_info(info) for info in listed.residents]

    def _delete_resident(self, deadline: Deadline, resident: Resident | str) -> None:
        target = _resident(resident)
        fields = {"name": target.name, "if_version": target.if_version}
        self._unary(deadline, "DeleteResident", writes=True, **fields)

    def _info(self, deadline: Deadline) -> ServerInfo:
        return _results.server_info(self._unary(deadline, "GetServerInfo"))

    def _is_serving(self, deadline: Deadline) -> bool:
        try:
            reply = self._dispatcher.unary(
                "/grpc.health.v1.Health/Check", b"", deadline, writes=False
            )
        except (UnavailableError, DeadlineExceededError):
            return False
        health = _schema.message("HealthCheckResponse", "grpc.health.v1")
        return bool(health.FromString(reply).status == health.SERVING)


class Client(_Base[Result, Selection, Detections]):
    """A blocking client. Any number of threads may share one, and other processes may be sent it.

    A call that a lost connection interrupts is sent once more, unless it might have changed a
    resident tensor.
    """

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of connections and spare memory. Arrays stay valid."""
        self._dispatcher.close()

    def _do(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(Deadline(self._options.timeout), *arguments)

    def _recorded(self, work: Callable[..., Reply], *arguments: Any) -> Reply:
        _last.set(None)
        reply = self._do(work, *arguments)
        _last.set(reply._record)
        return reply

    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Result:
        return self._recorded(self._apply, op, operands, (out,))[0]

    def _two(self, op: bytes, x: Operand, out: tuple[Destination, Destination]) -> Selection:
        return Selection(*self._recorded(self._apply, op, (x,), out))

    def _three(self, op: bytes, operands: Sequence[Any], out: Sequence[Destination]) -> Detections:
        return Detections(*self._recorded(self._apply, op, operands, out))

    def run(
        self,
        request: Request | str,
        inputs: Inputs = (),
        *,
        out: Outputs | None = None,
        state_key: str = "",
    ) -> Reply:
        """Runs a `Request`, or the server's pipeline of this name.

        inputs: a dict by name, or a list in order. A pipeline gives Python numbers and lists the
            dtype that it declares.
        out: where outputs go, by name.
        state_key: gives the call its own copy of the state. Each resident tensor NAME that the
            request or the pipeline's file names becomes NAME@KEY.
        """
        return self._recorded(self._run, request, inputs, out, state_key)

    def plan(
        self, request: Request | str, inputs: Inputs = (), *, state_key: str = ""
    ) -> list[TensorType]:
        """Checks what `run` would run and gives its outputs' types, but sends no elements."""
        return self._do(self._plan, request, inputs, state_key)

    def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        """Creates or replaces a resident tensor."""
        return cast(ResidentInfo, self._one(b"", (value,), _resident(resident)))

    def get_resident(self, resident: Resident | str, *, out: Array | None = None) -> Array:
        """A copy of a resident tensor."""
        return self._one(b"", (_resident(resident),), out)

    def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        """The resident tensors whose names start with `prefix`, sorted by name."""
        return self._do(self._list_residents, prefix)

    def delete_resident(self, resident: Resident | str) -> None:
        """Raises NotFoundError if there is none, and heeds a `Resident`'s `if_version`."""
        self._do(self._delete_resident, resident)

    def info(self) -> ServerInfo:
        return self._do(self._info)

    def is_serving(self) -> bool:
        """Whether the server can be reached and says that it is healthy."""
        return self._do(self._is_serving)


class AsyncClient(_Base[Pending[Result], Pending[Selection], Pending[Detections]]):
    """`Client` for asyncio: each call that talks to the server is awaited.

    Any number of tasks may share one. Their calls run at the same time, in no fixed order, on
    worker threads. That is quicker than grpc.aio, and keeps large copies off the event loop.
    """

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(
            _workers(os.getpid()), self._dispatcher.close
        )

    async def _do(self, work: Callable[..., T], *arguments: Any) -> T:
        deadline = Deadline(self._options.timeout)
        job = _workers(os.getpid()).submit(work, deadline, *arguments)
        pending = asyncio.wrap_future(job)
        try:
            if (limit := self._options.timeout + deadline.slack_seconds) < math.inf:
                # The timeout also holds for a call that is still waiting for a thread.
                await asyncio.wait([pending], timeout=limit)
                if not pending.done():
                    raise DeadlineExceededError("the timeout passed with no reply")
            return await pending
        finally:
            pending.cancel()
            deadline.cancel()
            if not (job.cancel() or job.done()):
                # Its thread gives up at once, but until then it may write to the caller's arrays.
                await asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)

    async def _recorded(self, work: Callable[..., Reply], *arguments: Any) -> Reply:
        _last.set(None)
        reply = await self._do(work, *arguments)
        _last.set(reply._record)
        return reply

    async def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Result:
        return (await self._recorded(self._apply, op, operands, (out,)))[0]

    async def _two(self, op: bytes, x: Operand, out: tuple[Destination, Destination]) -> Selection:
        return Selection(*await self._recorded(self._apply, op, (x,), out))

    async def _three(
        self, op: bytes, operands: Sequence[Any], out: Sequence[Destination]
    ) -> Detections:
        return Detections(*await self._recorded(self._apply, op, operands, out))

    async def run(
        self,
        request: Request | str,
        inputs: Inputs = (),
        *,
        out: Outputs | None = None,
        state_key: str = "",
    ) -> Reply:
        return await self._recorded(self._run, request, inputs, out, state_key)

    async def plan(
        self, request: Request | str, inputs: Inputs = (), *, state_key: str = ""
    ) -> list[TensorType]:
        return await self._do(self._plan, request, inputs, state_key)

    async def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        return cast(ResidentInfo, await self._one(b"", (value,), _resident(resident)))

    async def get_resident(self, resident: Resident | str, *, out: Array | None = None) -> Array:
        return await self._one(b"", (_resident(resident),), out)

    async def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        return await self._do(self._list_residents, prefix)

    async def delete_resident(self, resident: Resident | str) -> None:
        await self._do(self._delete_resident, resident)

    async def info(self) -> ServerInfo:
        return await self._do(self._info)

    async def is_serving(self) -> bool:
        return await self._do(self._is_serving)
