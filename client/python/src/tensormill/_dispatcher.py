"""Runs requests on a pool of connections, and decides what may be sent again."""

import collections
import contextlib
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensormill import _fork, _schema, _signals, _wire
from tensormill._access import Target
from tensormill._connection import Connection, Deadline
from tensormill._errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from tensormill._operands import Fill, Resident
from tensormill._pool import Pool
from tensormill._results import Reply
from tensormill._transfer import INLINE_BYTES, BoundRequest, Transfer, with_all_outputs
from tensormill._wire import Header

T = TypeVar("T")

_MAX_PLANS = 1024


class Options(NamedTuple):
    placement: str = "auto"
    device: str = ""
    priority: int = 0
    timeout: float = math.inf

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


def _residents(request: BoundRequest) -> list[Resident]:
    return [source for _, source in request.inputs if isinstance(source, Resident)]


def _is_volatile(request: BoundRequest) -> bool:
    """Whether the outputs' types depend on the server's state."""
    return request.pipeline or any(not isinstance(r.initial, Fill) for r in _residents(request))


def _plan_request(request: BoundRequest) -> bytes:
    parts = [request.body, _wire.PLAN_ONLY]
    parts += [_wire.planned_input(name, source) for name, source in request.inputs]
    parts += [_wire.inline_output(name) for name, _ in request.outputs]
    return b"".join(parts)


def _may_return_much(request: BoundRequest) -> bool:
    """Whether it is worth a round trip, once, to learn the outputs' sizes."""
    if not [None for _, out in request.outputs if out is None]:
        return False
    if _is_volatile(request):
        return True
    known: list[Any] = [s.initial if isinstance(s, Resident) else s for _, s in request.inputs]
    return bool(sum([math.prod(x.shape) * x.dtype.itemsize for x in known]) > INLINE_BYTES)


def _has_other_shapes(reply: Reply, planned: Sequence[Header]) -> bool:
    pairs = zip(reply, planned, strict=False)  # A reply does not unpack its extra outputs.
    return any(isinstance(x, np.ndarray) and x.shape != header.shape for x, header in pairs)


def _close_all(idle: collections.deque[Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()


class _InDoubtError(Exception):
    """The connection was lost under a request that must not be sent again."""


class Dispatcher:
    """Thread-safe: each call has a connection to itself while it runs."""

    def __init__(self, target: Target, pool: Pool | None, wait_for_server: float) -> None:
        self.target = target
        self.pool = pool
        self._wait_for_server = wait_for_server
        self._idle: collections.deque[Connection] = collections.deque()
        self._plans: dict[bytes, list[Header]] = {}
        self._unsteady: set[bytes] = set()  # Planned for each call, until two plans in a row agree.
        self._closed = False
        weakref.finalize(self, _close_all, self._idle)
        _fork.dispatchers.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has only the settings. It makes its own connections and memory."""
        return Dispatcher, (self.target, self.pool, self._wait_for_server)

    def close(self) -> None:
        self._closed = True
        self.disconnect()
        if self.pool is not None:
            self.pool.close()

    def disconnect(self) -> bool:
        connected = bool(self._idle)
        _close_all(self._idle)
        return connected

    def unary(self, method: str, request: bytes, deadline: Deadline, *, writes: bool) -> bytes:
        def work(connection: Connection) -> bytes:
            if writes:
                connection.confirm(deadline)
            return _send_once_if(writes, connection.unary, method, request, deadline)

        return self._connected(work, deadline)

    def run(self, request: BoundRequest, options: bytes, deadline: Deadline) -> Reply:
        return self._connected(lambda c: self._run(c, request, options, deadline), deadline)

    def plan(self, request: BoundRequest, deadline: Deadline) -> list[Header]:
        message = _plan_request(request)
        return self._connected(lambda c: self._plan(c, message, deadline), deadline)

    def dtype(self, request: BoundRequest, deadline: Deadline) -> np.dtype[Any]:
        """That of the first output."""
        fixed = all(resident.declared_dtype is not None for resident in _residents(request))
        remembered = self._plans.get(_plan_request(request)) if fixed else None
        return (remembered or self.plan(request, deadline))[0].dtype

    def _take(self, deadline: Deadline) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            if connection.refresh(deadline):
                return connection
            connection.close()
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        return Connection(self.target, deadline, self._wait_for_server)

    def _connected(self, work: Callable[[Connection], T], deadline: Deadline) -> T:
        try:
            _fork.begin(deadline)
            return _signals.uninterrupted(lambda: self._try_twice(work, deadline), deadline.cancel)
        finally:
            _fork.end(deadline)

    def _try_twice(self, work: Callable[[Connection], T], deadline: Deadline) -> T:
        """`work(connection)`, and once more if the connection is lost."""
        may_repeat = True
        while True:
            connection = self._take(deadline)
            try:
                return work(connection)
            except _InDoubtError as error:
                raise UnavailableError(
                    f"{error}. The request may have changed a resident tensor, "
                    "so it was not sent again."
                ) from None
            except UnavailableError:
                if deadline.cancelled or not (may_repeat and connection.busy):
                    raise
                may_repeat = False
                self.disconnect()
            finally:
                if connection.busy or self._closed:
                    connection.close()
                else:
                    self._idle.append(connection)

    def _run(
        self, connection: Connection, request: BoundRequest, options: bytes, deadline: Deadline
    ) -> Reply:
        if self.pool is not None and connection.shares_memory is None:
            connection.shares_memory = _probe(connection, self.pool, deadline)
        pool = self.pool if connection.shares_memory else None

        if request.pipeline:
            request = with_all_outputs(request, self._declared(connection, request, deadline))

        planned: Sequence[Header] = ()
        if pool is not None and _may_return_much(request):
            message = _plan_request(request)
            remembered = None if message in self._unsteady else self._plans.get(message)
            planned = remembered or self._plan(connection, message, deadline)
        may_be_stale = bool(planned) and _is_volatile(request)
        writes = request.pipeline or any(isinstance(o, Resident) for _, o in request.outputs)
        if writes:
            connection.confirm(deadline)

        # A request that the server has refused has changed nothing, so it can be mended and sent.
        replanned = False
        while True:
            transfer = Transfer(request, planned, pool)
            transfer.parts.append(options)
            try:
                reply = transfer.run(
                    lambda p: _send_once_if(writes, connection.round_trip, p, deadline)
                )
            except (InvalidArgumentError, ResourceExhaustedError) as error:
                # A result has outgrown its segment or the message.
                if not (may_be_stale and planned) or connection.busy:
                    raise
                fresh = planned if replanned else self._plan(connection, message, deadline)
                mismatch = transfer.relies_on_plan and isinstance(error, InvalidArgumentError)
                if fresh == planned and not mismatch:
                    raise
                # Other callers can outrun any plan, so the last attempt does without one.
                planned, replanned = () if fresh == planned else fresh, True
            except NotFoundError:
                # Such as the segments of a forked child's parent, once that has dropped them.
                if not [segment for segment in transfer.segments if not segment.check_linked()]:
                    raise
            else:
                if may_be_stale and planned and _has_other_shapes(reply, planned):
                    self._unsteady.add(message)
                return reply

    def _declared(
        self, connection: Connection, request: BoundRequest, deadline: Deadline
    ) -> list[Header]:
        """A pipeline's outputs. Where they are kept depends on the key and on resident inputs."""
        bound = [(name, isinstance(s, Resident) and s.name) for name, s in request.inputs]
        if (key := (request.body, *bound)) not in connection.pipelines:
            if len(connection.pipelines) >= _MAX_PLANS:
                connection.pipelines.clear()
            message = _plan_request(request._replace(outputs=()))
            connection.pipelines[key] = self._plan(connection, message, deadline)
        return connection.pipelines[key]

    def _plan(self, connection: Connection, request: bytes, deadline: Deadline) -> list[Header]:
        tensors, _ = _wire.split_reply(connection.round_trip([request], deadline))
        planned = [_wire.read_tensor(tensor)[0] for tensor in tensors]
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
            self._unsteady.clear()
        if self._plans.get(request, planned) == planned:
            self._unsteady.discard(request)
        else:
            self._unsteady.add(request)
        self._plans[request] = planned
        return planned


def _send_once_if(writes: bool, send: Callable[..., bytes], *arguments: object) -> bytes:
    try:
        return send(*arguments)
    except UnavailableError as error:
        if writes:
            raise _InDoubtError(error) from None
        raise


def _probe(connection: Connection, pool: Pool, deadline: Deadline) -> bool | None:
    """Has the server copy a byte within a segment, whose name nobody else could have made."""
    if (segment := pool.take(2)) is None:
        return None
    byte = np.dtype(np.uint8)
    request: list[bytes | memoryview] = [
        _wire.shared_input("", (), byte, (segment.name, 0, None)),
        _wire.typed_output("", (), byte, (segment.name, 1, None)),
        Options(placement="cpu").encode(),
    ]
    try:
        _wire.split_reply(connection.round_trip(request, deadline))
    except (NotFoundError, PermissionDeniedError):
        return False if segment.check_linked() else None
    pool.give(segment)
    return True
