"""The blocking client, and what it has in common with the one for asyncio."""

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
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from tensormill import _results, _schema, _steps
from tensormill._access import Target, Tls, choose_address
from tensormill._binding import Learned
from tensormill._deadline import NO_DEADLINE, Deadline, complete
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
    NetworkInputs,
    NetworkOut,
    declared_dtype,
    network_call,
    network_destinations,
)
from tensormill._numbers import Deferred, NetworkInput
from tensormill._op_base import One
from tensormill._operands import (
    AnyDType,
    Array,
    Destination,
    Operand,
    Resident,
    Sizes,
    SupportsDLPack,
    as_destination,
    as_source,
    integers,
)
from tensormill._ops import Ops, Two
from tensormill._pipeline_file import FileOptions, FreeAxes, save_pipeline
from tensormill._pool import Pool
from tensormill._request import Inputs, Outputs, Request, bind
from tensormill._results import (
    Detections,
    Execution,
    Images,
    Record,
    Regions,
    ReloadReport,
    Reply,
    ResidentInfo,
    Selection,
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
def _one_step(op: bytes, inputs: int, outputs: int) -> Outline:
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


def _is_plain_resident(operand: Any) -> bool:
    return type(operand) is Resident and operand.origin is None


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
        outline = _one_step(op, len(operands), len(outs))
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


class Client(BaseClient[Result, Selection, Detections, Images, Regions]):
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

    def _do(self, work: Callable[..., Pending[T]], *arguments: Any) -> T:
        return complete(work(Deadline(self._options.timeout), *arguments))

    def _run(self, what: Any, inputs: Any, outs: Any, key: str = "") -> Outcome:
        """Runs an op, which is bytes, a `Request`, a pipeline or a network."""
        timeout = self._options.timeout
        deadline = NO_DEADLINE if timeout == math.inf else Deadline(timeout)
        try:
            if type(what) is bytes:
                request: BoundRequest = (_one_step(what, len(inputs), len(outs)), inputs, outs)
                for x in (*inputs, *outs):
                    if x is not None and type(x) is not np.ndarray and not _is_plain_resident(x):
                        request = complete(self._bind_op(deadline, what, inputs, outs))
                        break
                outcome = self._dispatcher.run_blocking(deadline, request, self._encoded_options)
            else:
                attempts = 0
                while True:
                    bound = None
                    try:
                        if type(what) is NetworkCall:
                            bound = complete(self._bind_network(deadline, what, inputs, outs))
                        else:
                            bound = complete(self._bind(deadline, what, inputs, outs, key))
                        options = self._encoded_options
                        outcome = self._dispatcher.run_blocking(deadline, bound, options)
                        break
                    except (StaleError, InvalidArgumentError) as error:
                        attempts += 1
                        if not self._may_bind_anew(what, error, attempts, bound is not None):
                            raise
        except BaseException:
            latest.set(None)
            raise
        latest.set(outcome[1])
        return outcome

    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Result:
        return self._run(op, operands, (out,))[0][0]

    def _several(
        self, kind: Callable[..., T], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> T:
        return kind(*self._run(op, operands, out)[0])

    def run(
        self,
        request: Request | str,
        inputs: Inputs = (),
        *,
        out: Outputs | None = None,
        state_key: str = "",
    ) -> Reply:
        """Runs a `Request`, or the server's pipeline or network of this name.

        inputs: a dict by name, or a list in order. A pipeline gives Python numbers and lists the
            dtype that it declares.
        out: where outputs go, by name.
        state_key: gives the call its own copy of the state. Each resident tensor NAME that the
            request or the pipeline's file names becomes NAME@KEY.
        """
        return as_reply(self._run(request, inputs, out, state_key))

    def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: str | Sequence[str] | None = None,
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> Result:
        """Runs the server's network of this name. Gives its output, or a `Reply` if it has several.

        inputs: one tensor, a list in the network's order, or a dict by its inputs' names. Python
            numbers and lists take the dtype that the network declares.
        outputs: the name of the output to give, or a list of names, which always gives a `Reply`.
        max_size: pads each size that only the run can tell to this, with zeros, and refuses a
            larger one. The real sizes are then one more result, called "sizes".
        out: where the result goes. For several, a tuple with an entry for each, or a dict by name.
        """
        call, operands = network_call(name, inputs, outputs, max_size)
        return as_network_result(self._run(call, operands, out), outputs)

    def plan(
        self, request: Request | str, inputs: Inputs = (), *, state_key: str = ""
    ) -> list[TensorType]:
        """Checks what `run` would run and gives its outputs' types, but sends no elements.

        For a network it goes by what the file declares. Sizes that only a run can tell are -1.
        """
        return self._do(self._plan, request, inputs, state_key)

    def save_pipeline(
        self,
        path: str | os.PathLike[str],
        request: Request,
        inputs: Inputs = (),
        *,
        free_axes: FreeAxes | None = None,
        description: str = "",
        state_key: str = "",
    ) -> None:
        """Writes `request` as a pipeline file, NAME.txtpb. The server plans it, and runs nothing.

        inputs: examples, as for `run`. Each gives its input a dtype and a shape. Python numbers and
            lists, numpy's scalars and a `Resident` also become the input's default.
        free_axes: by an input's name, the axes that may have any size.
        state_key: whose resident tensors serve as examples. It is not saved.
        """
        options = FileOptions(free_axes or {}, description, state_key)
        self._do(self._save_pipeline, path, request, inputs, options)

    def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        """Creates or replaces a resident tensor."""
        return cast(ResidentInfo, self._one(b"", (value,), as_resident(resident)))

    def get_resident(
        self, resident: Resident | str, *, out: Array | SupportsDLPack | None = None
    ) -> Result:
        """A copy of a resident tensor."""
        return self._one(b"", (as_resident(resident),), out)

    def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        """The resident tensors whose names start with `prefix`, sorted by name."""
        return self._do(self._list_residents, prefix)

    def delete_resident(self, resident: Resident | str) -> None:
        """Raises NotFoundError if there is none, and heeds a `Resident`'s `if_version`."""
        self._do(self._delete_resident, resident)

    def info(self) -> ServerInfo:
        return self._do(self._info)

    def reload(self, *, timeout: float = math.inf) -> ReloadReport:
        """Has the server read --models again. A broken file raises nothing: it is in `errors`.

        timeout: stands in for the client's, since a network can take minutes to load.
        """
        return self.with_options(timeout=timeout)._do(self._reload)

    def is_serving(self) -> bool:
        """Whether the server can be reached and says that it is healthy."""
        return self._do(self._is_serving)
