"""Runs requests on a pool of open streams, and decides what may be sent again."""

import collections
import contextlib
import contextvars
import functools
import math
import os
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill import _address, _schema, _wire
from tensormill._call import Call
from tensormill._errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from tensormill._io import Io
from tensormill._operands import Resident
from tensormill._pool import Pool
from tensormill._results import Execution, Record, Reply
from tensormill._transfer import INLINE_BYTES, Program, Transfer, with_all_outputs
from tensormill._wire import Header, View

_MAX_PLANS = 1024
_RECONNECT_SECONDS = 0.05
_RUN_STREAM = _schema.SERVICE + "RunStream"
_NOT_SENT_AGAIN = "The request may have changed a resident tensor, so it was not sent again."

_last: contextvars.ContextVar[Record | None] = contextvars.ContextVar("tensormill", default=None)


def last_execution() -> Execution | None:
    """How the latest request of this thread or asyncio task ran. None if it failed."""
    record = _last.get()
    return record.execution() if record else None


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


class _Stream(Call):
    # Whether the server at this end can use our segments. None until that has been tried.
    shares_memory: bool | None = None
    # Whether a request that may change a resident tensor has left, and its reply has not come.
    write_in_doubt = False

    @functools.cached_property
    def pipelines(self) -> dict[bytes, list[Header]]:
        """The outputs of those that have been called. They change only when the server restarts."""
        return {}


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


class Engine:
    """Thread-safe: each request has a stream to itself while it runs."""

    def __init__(self, address: str, io: Io, pool: Pool | None, wait_for_server: float) -> None:
        self.address = address
        self.pool = pool
        self._io = io
        self._wait_for_server = wait_for_server
        self._tcp = not isinstance(_address.parse(address), str)
        self._idle: collections.deque[_Stream] = collections.deque()
        self._plans: dict[bytes, list[Header]] = {}
        self._closed = False
        _engines.add(self)

    def close(self) -> None:
        self._closed = True
        self.disconnect()
        if self.pool is not None:
            self.pool.close()

    def disconnect(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    async def unary(self, method: str, request: bytes, deadline: float | None) -> bytes:
        call = await self._open(Call, method, deadline)
        with contextlib.closing(call):
            return bytes(await call.exchange([request], deadline, last=True))

    async def run(self, program: Program, options: bytes, deadline: float | None) -> Reply:
        try:
            reply: Reply = await self._on_stream(self._run, deadline, program, options)
        except BaseException:
            _last.set(None)
            raise
        _last.set(reply._record)
        return reply

    async def plan(self, program: Program, deadline: float | None) -> list[Header]:
        request = _plan_request(program)
        if not _is_volatile(program) and (planned := self._plans.get(request)):
            return planned
        fresh: list[Header] = await self._on_stream(self._plan, deadline, request)
        return fresh

    async def _open(self, kind: Any, method: str, deadline: float | None) -> Any:
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        patience = min(time.monotonic() + self._wait_for_server, deadline or math.inf)
        while True:
            try:
                sock = await _address.connect(self.address, self._io, deadline)
                return kind(sock, self.address, method, self._io)
            except UnavailableError:
                if time.monotonic() + _RECONNECT_SECONDS > patience:
                    raise
            await self._io.sleep(_RECONNECT_SECONDS)

    def _idle_stream(self) -> _Stream | None:
        while True:
            try:
                stream = self._idle.pop()
            except IndexError:
                return None
            if stream.refresh():
                return stream
            stream.close()

    async def _on_stream(self, work: Any, deadline: float | None, *arguments: Any) -> Any:
        """`work(stream, deadline, *arguments)`, and once more if the connection is lost."""
        leave = await self._io.enter(deadline)
        try:
            for last_try in (False, True):
                stream = self._idle_stream() or await self._open(_Stream, _RUN_STREAM, deadline)
                try:
                    return await work(stream, deadline, *arguments)
                except UnavailableError as error:
                    if stream.write_in_doubt:
                        raise UnavailableError(f"{error}. {_NOT_SENT_AGAIN}") from None
                    if last_try or not stream.busy:
                        raise
                    self.disconnect()
                finally:
                    if stream.idle and not self._closed:
                        self._idle.append(stream)
                    else:
                        stream.close()
        finally:
            if leave is not None:
                leave()

    async def _run(
        self, stream: _Stream, deadline: float | None, program: Program, options: bytes
    ) -> Reply:
        if self.pool is not None and stream.shares_memory is None:
            stream.shares_memory = await self._probe(stream, deadline, self.pool)
        pool = self.pool if stream.shares_memory else None

        if program.pipeline:
            if program.body not in stream.pipelines:
                request = _plan_request(program._replace(outputs=()))
                stream.pipelines[program.body] = await self._plan(stream, deadline, request)
            program = with_all_outputs(program, stream.pipelines[program.body])

        planned: Sequence[Header] = ()
        if pool is not None and _may_return_much(program):
            request = _plan_request(program)
            planned = self._plans.get(request) or await self._plan(stream, deadline, request)
        writes = program.pipeline or Resident in [type(out) for _, out in program.outputs]

        # A request that the server has refused has changed nothing, so it can be mended and sent.
        while True:
            transfer = Transfer(program, planned, pool)
            transfer.parts.append(options)
            stream.write_in_doubt = writes
            try:
                message = await stream.exchange(transfer.parts, deadline)
            finally:
                stream.write_in_doubt &= stream.busy
            try:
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

    async def _plan(self, stream: _Stream, deadline: float | None, request: bytes) -> list[Header]:
        tensors, _ = _wire.split_reply(await stream.exchange([request], deadline))
        planned = [_wire.read_tensor(tensor)[0] for tensor in tensors]
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[request] = planned
        return planned

    async def _probe(self, stream: _Stream, deadline: float | None, pool: Pool) -> bool | None:
        """Has the server copy a byte within a segment, whose name nobody else could have made."""
        if self._tcp:  # It is usually forbidden, and asking keeps a failure out of the metrics.
            info = await self.unary(_schema.SERVICE + "GetServerInfo", b"", deadline)
            if not _schema.message("GetServerInfoResponse").FromString(info).shared_memory_write:
                return False
        if (segment := pool.take(2)) is None:
            return None
        byte = np.dtype(np.uint8)
        request = [
            _wire.shared_input("", (), byte, View(segment.name, 0)),
            _wire.typed_output("", (), byte, View(segment.name, 1)),
            Options(placement="cpu").encode(),
        ]
        try:
            _wire.split_reply(await stream.exchange(request, deadline))
        except (NotFoundError, PermissionDeniedError):
            return False if segment.check_linked() else None
        pool.give(segment)
        return True


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _leave_streams_to_parent() -> None:
    for engine in list(_engines):
        engine.disconnect()


os.register_at_fork(after_in_child=_leave_streams_to_parent)
