"""What the blocking client and the one for asyncio have in common."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
import math
import mmap
import os
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensormill import _results, _schema, _steps
from tensormill._access import Target, Tls, choose_address
from tensormill._binding import Learned
from tensormill._deadline import Deadline
from tensormill._dispatcher import Dispatcher
from tensormill._dlpack import as_dtype
from tensormill._errors import (
    MAX_STALE_ATTEMPTS,
    DeadlineExceededError,
    InvalidArgumentError,
    StaleError,
    UnavailableError,
)
from tensormill._memfd import unless_refused
from tensormill._networks import (
    NetworkCall,
    NetworkOut,
    declared_dtype,
    network_destinations,
)
from tensormill._numbers import Deferred, NetworkInput
from tensormill._op_base import One
from tensormill._operands import (
    AnyDType,
    Array,
    Destination,
    Resident,
    Sizes,
    as_destination,
    as_source,
    integers,
)
from tensormill._ops import Ops, Two
from tensormill._pipeline_file import FileOptions, save_pipeline
from tensormill._pool import Pool
from tensormill._request import Inputs, Outputs, Request, bind
from tensormill._results import (
    Execution,
    Record,
    ReloadReport,
    Reply,
    ResidentInfo,
    SegmentInfo,
    ServerInfo,
    TensorType,
)
from tensormill._segments import Segment
from tensormill._transfer import BoundRequest, Outcome, Outline
from tensormill._video_ops import Found, Framed, Three
from tensormill._wire import Header, remembered

T = TypeVar("T")
Pending: TypeAlias = Coroutine[Any, Any, T]
Self = TypeVar("Self", bound="BaseClient[Any, Any, Any, Any, Any]")
Placement: TypeAlias = Literal["auto", "cpu", "gpu"]
# An op gives an array, but a ResidentInfo if its `out` is a Resident.
Result: TypeAlias = Array | Any

latest: contextvars.ContextVar[Record | None] = contextvars.ContextVar("tensormill", default=None)


def last_execution() -> Execution | None:
    """How the latest request of this thread or asyncio task ran. None if it failed."""
    record = latest.get()
    return _results.execution(record) if record else None


class Options(NamedTuple):
    placement: str
    device: str
    priority: int
    timeout: float

    def encode(self) -> bytes:
        if not self.timeout > 0:
            raise InvalidArgumentError(f"timeout is {self.timeout}, expected more than 0 seconds")
        return _schema.encode(
            _schema.RunRequest,
            placement=_schema.choice("RunRequest.Placement", "placement", self.placement),
            device=self.device,
            priority=self.priority,
            timeout_seconds=self.timeout if self.timeout < math.inf else None,
        )


def as_resident(given: Resident | str) -> Resident:
    return given if isinstance(given, Resident) else Resident(given)


@remembered
def one_step(op: bytes, inputs: int, outputs: int) -> Outline:
    return Outline(
        _steps.connect(op), ("",) * inputs, ("",) * outputs, decodes=_steps.is_decode(op)
    )


@remembered
def _one_network(op: bytes, inputs: int, labels: tuple[str, ...], condition: bytes) -> Outline:
    body = _steps.connect(op) + condition
    return Outline(body, ("",) * inputs, ("",) * len(labels), labels, has_network=True)


@remembered
def _labelled(outline: Outline, labels: tuple[str, ...], condition: bytes) -> Outline:
    return dataclasses.replace(outline, body=outline.body + condition, labels=labels)


def _refers_to_another(operand: Any) -> bool:
    """Whether it takes a `Request`, in which tensors have names, to send this operand."""
    if isinstance(operand, Resident):
        return operand.origin is not None
    return isinstance(operand, Deferred)


def _as_request(op: bytes, operands: Sequence[Any], outs: Sequence[Destination]) -> Request:
    request = Request()
    if op:
        request._add(op, operands, outs)
    else:
        request.output(operands[0], out=outs[0])
    return request


def as_reply(outcome: Outcome) -> Reply:
    results, record, outline = outcome
    return Reply(outline.labels, results, record, outline.extras)


def as_network_result(outcome: Outcome, outputs: str | Sequence[str] | None) -> Result:
    results = outcome[0]
    alone = len(results) == 1 and (outputs is None or isinstance(outputs, str))
    return results[0] if alone else as_reply(outcome)


class BaseClient(Ops[One, Two, Three, Framed, Found]):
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
        shared_memory_mode: has no effect, since the client's memory has no name to protect.
        tls, token: for a server with --tls-cert, and for one with --token-file.
        balance: calls in turn every host that the address names, by gRPC and with no shared memory.
        """
        self._options = Options(placement, device, priority, timeout)
        self._encoded_options = self._options.encode()
        pool = Pool() if shared_memory and not balance else None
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

    def empty(self, shape: Sizes, dtype: AnyDType = np.float64) -> Array:
        """An array in shared memory: it and its views pass by reference, as inputs and as `out`.

        If there is no room, it travels as an ordinary array does, and `is_shared` is false for it.
        Either way a forked child shares it with its parent.
        """
        shape, dtype = integers("shape", shape), as_dtype(dtype)
        _schema.dtype_code(dtype)
        size = math.prod(shape) * dtype.itemsize
        if self._dispatcher.pool is not None and size > 0:
            with unless_refused():
                return Segment(size).array(shape, dtype)
        with contextlib.suppress(OSError, OverflowError):
            return np.ndarray(shape, dtype, mmap.mmap(-1, size))
        return np.empty(shape, dtype)  # It has no elements, or numpy says why it cannot be had.

    async def _bind_op(
        self, deadline: Deadline, op: bytes, operands: Sequence[Any], outs: Sequence[Destination]
    ) -> BoundRequest:
        if any(map(_refers_to_another, operands)):
            return await self._bind(deadline, _as_request(op, operands, outs), (), None, "")
        outline = one_step(op, len(operands), len(outs))
        return outline, list(map(as_source, operands)), list(map(as_destination, outs))

    async def _bind_network(
        self, deadline: Deadline, call: NetworkCall, operands: Sequence[Any], out: NetworkOut
    ) -> BoundRequest:
        """Names each output in the step, so that no result can be given another's name."""
        network, condition = None, b""
        if not call.output_names or Deferred in map(type, operands):
            network, condition = await self._dispatcher.network(call.name, deadline)
        if not call.output_names:
            if network is None:
                out = None  # The server is to say why it has no such network.
            names = tuple(network.outputs) if network else ("",)
            call = NetworkCall(call.name, call.input_names, names, call.max_size)
        op, labels = call.step(), call.labels()
        outs = list(map(as_destination, network_destinations(out, labels)))
        sources = [
            x.rule(x.numbers, declared_dtype(network, x.tensor.key)) if type(x) is Deferred else x
            for x in operands
        ]
        if not any(map(_refers_to_another, sources)):
            outline = _one_network(op, len(sources), labels, condition)
            return outline, list(map(as_source, sources)), outs
        bound = await self._bind_op(deadline, op, sources, outs)
        return _labelled(bound[0], labels, condition), bound[1], bound[2]

    async def _input_dtype(self, deadline: Deadline, wanted: NetworkInput) -> Learned:
        network, condition = await self._dispatcher.network(wanted.network, deadline)
        return declared_dtype(network, wanted.key), condition

    def _may_bind_anew(self, what: Any, error: BaseException, attempts: int, bound: bool) -> bool:
        """Whether `what` may have failed for what a network once was, which is then forgotten.

        The server says so of a request that was `bound`. A refusal of this client's own is checked
        once against what the server has now.
        """
        if isinstance(error, StaleError):
            may_be_stale = attempts < MAX_STALE_ATTEMPTS
        else:
            may_be_stale = attempts == 1 and not bound and isinstance(error, InvalidArgumentError)
        if may_be_stale and (
            type(what) is NetworkCall or (isinstance(what, Request) and what._forget_networks())
        ):
            self._dispatcher.forget_networks()
            return True
        return False

    async def _with_current_networks(self, what: Any, work: Callable[[], Pending[T]]) -> T:
        """For `work` that binds `what` and changes nothing."""
        attempts = 0
        while True:
            try:
                return await work()
            except (StaleError, InvalidArgumentError) as error:
                if not self._may_bind_anew(what, error, attempts := attempts + 1, False):
                    raise

    def _bind(
        self,
        deadline: Deadline,
        request: Request | str,
        inputs: Inputs,
        out: Outputs | None,
        key: str,
        may_run: bool = True,
    ) -> Pending[BoundRequest]:
        dtype = functools.partial(self._planned_dtype, deadline, may_run)
        return bind(request, inputs, {} if out is None else out, key, dtype)

    def _planned_dtype(
        self, deadline: Deadline, may_run: bool, asked: BoundRequest | NetworkInput
    ) -> Pending[Learned]:
        if isinstance(asked, NetworkInput):
            return self._input_dtype(deadline, asked)
        return self._dispatcher.dtype(asked, deadline, self._encoded_options if may_run else None)

    def _save_pipeline(
        self,
        deadline: Deadline,
        path: str | os.PathLike[str],
        request: Request,
        inputs: Inputs,
        options: FileOptions,
    ) -> Pending[None]:
        dtype = functools.partial(self._planned_dtype, deadline, False)
        plan = functools.partial(self._dispatcher.plan, deadline=deadline)
        save = functools.partial(save_pipeline, Path(path), request, inputs, options, dtype, plan)
        return self._with_current_networks(request, save)

    async def _plan(
        self, deadline: Deadline, request: Request | str, inputs: Inputs, key: str
    ) -> list[TensorType]:
        async def plan() -> list[Header]:
            bound = await self._bind(deadline, request, inputs, None, key, may_run=False)
            return await self._dispatcher.plan(bound, deadline)

        headers = await self._with_current_networks(request, plan)
        return [TensorType(header.shape, header.dtype) for header in headers]

    async def _list_residents(self, deadline: Deadline, prefix: str) -> list[ResidentInfo]:
        listed = await self._dispatcher.call("ListResidents", deadline, prefix=prefix)
        return [_results.resident_info(info) for info in listed.residents]

    async def _delete_resident(self, deadline: Deadline, resident: Resident | str) -> None:
        target = as_resident(resident)
        fields: dict[str, Any] = {"name": target.name, "if_version": target.if_version}
        await self._dispatcher.call("DeleteResident", deadline, writes=True, **fields)

    async def _stat_segments(
        self, deadline: Deadline, names: Sequence[str]
    ) -> dict[str, SegmentInfo]:
        reply = await self._dispatcher.call("StatSegments", deadline, names=names)
        return {
            s.name: SegmentInfo(s.size_bytes, s.inode, s.modified_unix_ns) for s in reply.segments
        }

    async def _info(self, deadline: Deadline) -> ServerInfo:
        info = await self._dispatcher.call("GetServerInfo", deadline, describe_pipelines=True)
        return _results.server_info(info)

    async def _reload(self, deadline: Deadline) -> ReloadReport:
        return _results.reload_report(await self._dispatcher.call("Reload", deadline))

    async def _is_serving(self, deadline: Deadline) -> bool:
        try:
            return await self._dispatcher.is_serving(deadline)
        except (UnavailableError, DeadlineExceededError):
            return False
