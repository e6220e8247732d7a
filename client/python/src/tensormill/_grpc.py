"""A connection by gRPC. This module is imported only when one is needed."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import grpc

from tensormill import _fork, _schema, _signals, _wire
from tensormill._access import Target
from tensormill._connection import Connection, message_size
from tensormill._deadline import Deadline, LoopDeadline
from tensormill._errors import UnavailableError, from_status
from tensormill._transfer import Transfer
from tensormill._wire import Response

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A connection of its own: a small call never waits for a large one's bytes, and a new channel
    # does not inherit the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),  # Tensors and tokens are not for a web proxy.
)
_TRUST_SECONDS = 0.05  # No server restarts within so short a pause.


def _open_channel(target: Target) -> grpc.Channel:
    options: list[tuple[str, Any]] = [*_CHANNEL_OPTIONS]
    if target.balance:
        options.append(("grpc.lb_policy_name", "round_robin"))
    if target.tls is None:
        return grpc.insecure_channel(target.address, options)
    credentials = grpc.ssl_channel_credentials(*target.tls._read())
    return grpc.secure_channel(target.address, credentials, options)


def _socket_identity(path: bytes | None) -> tuple[int, int] | None:
    """Differs for each run of a server on a Unix socket, because each makes the file anew."""
    if path is not None:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            return found.st_ino, found.st_ctime_ns
    return None


class GrpcConnection(Connection):
    """A channel, which a fork closes and the next call opens again."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target, self._path = target, target.socket_path
        self._metadata = (("authorization", f"Bearer {target.token}"),) if target.token else ()
        self._channel: grpc.Channel | None = None
        self._cancelled = False
        self._heard, self._socket = -math.inf, _socket_identity(self._path)

    def close(self) -> None:
        _signals.uninterrupted(self.close_channel, lambda: None)

    def close_channel(self) -> bool:
        """Whether there was one. Its call, if any, is cancelled."""
        channel, self._channel, self._heard = self._channel, None, -math.inf
        if channel is not None:
            channel.close()
        return channel is not None

    def _may_have_restarted(self) -> bool:
        paused = time.monotonic() - self._heard > _TRUST_SECONDS
        return paused or _socket_identity(self._path) != self._socket

    def refresh(self) -> None:
        if self._may_have_restarted():
            self.forecasts.clear()

    async def call(self, method: str, request: bytes, deadline: Deadline) -> bytes:
        # gRPC may notice that the server has gone only when it sends, and cannot then say whether
        # the request arrived. So a harmless one goes first.
        if self.writing and self._may_have_restarted():
            await self._unary(_schema.SERVICE + "GetServerInfo", b"", deadline)
        self.sent = True
        return await self._unary(_schema.SERVICE + method, request, deadline)

    async def run(self, transfer: Transfer, deadline: Deadline) -> Response:
        message_size(parts := _wire.filled(transfer.parts, (), transfer.elements))
        reply = await self.call("Run", b"".join(parts), deadline)
        return _wire.read_response(reply)

    async def is_serving(self, deadline: Deadline) -> bool:
        reply = await self._unary("/grpc.health.v1.Health/Check", b"", deadline)
        health = _schema.message("HealthCheckResponse", "grpc.health.v1")
        return bool(health.FromString(reply).status == health.SERVING)

    async def _unary(self, path: str, request: bytes, deadline: Deadline) -> bytes:
        left = deadline.seconds_left()
        arguments = (request, left if left < math.inf else None, self._metadata)
        self.refresh()
        self.broken = True
        # The time of sending, since this thread may be held up long after the reply has come.
        heard = time.monotonic(), _socket_identity(self._path)
        try:
            if isinstance(deadline, LoopDeadline):
                future = self._guard(lambda: self._start(path, arguments))
                await deadline.wait_for_callback(future)
                reply: bytes = future.result()
            else:
                reply = self._guard(lambda: self._block(path, arguments))
        except grpc.RpcError as error:
            failure = from_status(error.code().value[0], error.details() or "")
            self.broken = isinstance(failure, UnavailableError)
            raise failure from None
        self._heard, self._socket = heard
        self.broken = False
        return reply

    def _guard(self, work: Callable[[], Any]) -> Any:
        return _signals.uninterrupted(work, self._cancel)

    def _cancel(self) -> None:
        """From a signal handler."""
        self._cancelled = True
        self.close_channel()

    def _method(self, path: str) -> Any:
        if self._channel is None:
            self._channel = _open_channel(self._target)
            self._methods = functools.cache(self._channel.unary_unary)
        if self._cancelled:
            raise UnavailableError("the call was cancelled")
        return self._methods(path)

    def _block(self, path: str, arguments: tuple[Any, ...]) -> Any:
        try:
            _fork.begin(self)
            return self._method(path)(*arguments)
        finally:
            _fork.end(self)

    def _start(self, path: str, arguments: tuple[Any, ...]) -> Any:
        """A future, and not grpc.aio, whose channels serve one event loop and survive no fork."""
        try:
            _fork.begin(self)
            future = self._method(path).future(*arguments)
        except BaseException:
            _fork.end(self)
            raise
        future.add_done_callback(lambda _: _fork.end(self))
        return future
