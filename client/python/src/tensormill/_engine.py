"""Runs requests on a pool of connections, and decides what may be sent again."""

import collections
import contextlib
import math
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tensormill import _fork, _schema, _wire
from tensormill._access import Target
from tensormill._connection import Connection, Patience
from tensormill._errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from tensormill._operands import Resident
from tensormill._pool import Pool
from tensormill._results import Reply
from tensormill._transfer import INLINE_BYTES, Program, Transfer, with_all_outputs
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


def _is_volatile(program: Program) -> bool:
    """Whether the outputs' types depend on the server's state."""
    return program.pipeline or any(
        isinstance(source, Resident) and source.initial is None for _, source in program.inputs
    )


def _plan_request(program: Program) -> bytes:
    parts = [program.body, _wire.PLAN_ONLY]
    parts += [_wire.planned_input(name, source) for name, source in program.inputs]
    parts += [_wire.inline_output(name) for name, _ in program.outputs]
    return b"".join(parts)


def _may_return_much(program: Program) -> bool:
    """Whether it is worth a round trip, once, to learn the outputs' sizes."""
    if not [None for _, out in program.outputs if out is None]:
        return False
    size = 0
    for _, source in program.inputs:
        known = source.initial if isinstance(source, Resident) else source
        if known is None:
            return True
        size += math.prod(known.shape) * known.dtype.itemsize
    return program.pipeline or size > INLINE_BYTES


def _close_all(idle: collections.deque[Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()


class _InDoubtError(Exception):
    """The connection was lost under a request that must not be sent again."""


class Engine:
    """Thread-safe: each call has a connection to itself while it runs."""

    def __init__(self, target: Target, pool: Pool | None, wait_for_server: float) -> None:
        self.target = target
        self.pool = pool
        self._wait_for_server = wait_for_server
        self._idle: collections.deque[Connection] = collections.deque()
        self._plans: dict[bytes, list[Header]] = {}
        self._closed = False
        weakref.finalize(self, _close_all, self._idle)
        _fork.engines.add(self)

    def close(self) -> None:
        self._closed = True
        self.disconnect()
        if self.pool is not None:
            self.pool.close()

    def disconnect(self) -> bool:
        connected = bool(self._idle)
        _close_all(self._idle)
        return connected

    def unary(self, method: str, request: bytes, patience: Patience, *, writes: bool) -> bytes:
        def work(connection: Connection) -> bytes:
            if writes:
                connection.confirm(patience)
            return _guarded(writes, connection.unary, method, request, patience)

        return self._connected(work, patience)

    def run(self, program: Program, options: bytes, patience: Patience) -> Reply:
        return self._connected(lambda c: self._run(c, program, options, patience), patience)

    def plan(self, program: Program, patience: Patience) -> list[Header]:
        request = _plan_request(program)
        if not _is_volatile(program) and (planned := self._plans.get(request)):
            return planned
        return self._connected(lambda c: self._plan(c, request, patience), patience)

    def _take(self, patience: Patience) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            if connection.refresh(patience):
                return connection
            connection.close()
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        return Connection(self.target, patience, self._wait_for_server)

    def _connected(self, work: Callable[[Connection], T], patience: Patience) -> T:
        try:
            _fork.begin(patience)
            return self._try_twice(work, patience)
        finally:
            _fork.end(patience)

    def _try_twice(self, work: Callable[[Connection], T], patience: Patience) -> T:
        """`work(connection)`, and once more if the connection is lost."""
        may_repeat = True
        while True:
            connection = self._take(patience)
            try:
                return work(connection)
            except _InDoubtError as error:
                raise UnavailableError(
                    f"{error}. The request may have changed a resident tensor, "
                    "so it was not sent again."
                ) from None
            except UnavailableError:
                if patience.cancelled or not (may_repeat and connection.busy):
                    raise
                may_repeat = False
                self.disconnect()
            finally:
                if connection.busy or self._closed:
                    connection.close()
                else:
                    self._idle.append(connection)

    def _run(
        self, connection: Connection, program: Program, options: bytes, patience: Patience
    ) -> Reply:
        if self.pool is not None and connection.shares_memory is None:
            connection.shares_memory = _probe(connection, self.pool, patience)
        pool = self.pool if connection.shares_memory else None

        if program.pipeline:
            if program.body not in connection.pipelines:
                request = _plan_request(program._replace(outputs=()))
                connection.pipelines[program.body] = self._plan(connection, request, patience)
            program = with_all_outputs(program, connection.pipelines[program.body])

        planned: Sequence[Header] = ()
        if pool is not None and _may_return_much(program):
            request = _plan_request(program)
            planned = self._plans.get(request) or self._plan(connection, request, patience)
        writes = program.pipeline or Resident in [type(out) for _, out in program.outputs]
        if writes:
            connection.confirm(patience)

        # A request that the server has refused has changed nothing, so it can be mended and sent.
        while True:
            transfer = Transfer(program, planned, pool)
            transfer.parts.append(options)
            try:
                message = _guarded(writes, connection.exchange, transfer.parts, patience)
                return transfer.collect(message)
            except InvalidArgumentError:
                if not (transfer.relies_on_plan and _is_volatile(program)):
                    raise
                self._plans.pop(request, None)
                planned = ()
            except NotFoundError:
                # Such as the segments of a forked child's parent, once that has dropped them.
                if not [segment for segment in transfer.segments if not segment.check_linked()]:
                    raise

    def _plan(self, connection: Connection, request: bytes, patience: Patience) -> list[Header]:
        tensors, _ = _wire.split_reply(connection.exchange([request], patience))
        planned = [_wire.read_tensor(tensor)[0] for tensor in tensors]
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[request] = planned
        return planned


def _guarded(writes: bool, send: Callable[..., bytes], *arguments: object) -> bytes:
    try:
        return send(*arguments)
    except UnavailableError as error:
        if writes:
            raise _InDoubtError(error) from None
        raise


def _probe(connection: Connection, pool: Pool, patience: Patience) -> bool | None:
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
        _wire.split_reply(connection.exchange(request, patience))
    except (NotFoundError, PermissionDeniedError):
        return False if segment.check_linked() else None
    pool.give(segment)
    return True
