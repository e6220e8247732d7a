"""Finds the server, and keeps a stream to it open."""

import contextlib
import math
import os
import threading
import time
import urllib.parse
from pathlib import Path

import grpc

from tensormill import _schema, _stream
from tensormill._access import Target
from tensormill._errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
    from_status,
)
from tensormill._stream import Stream
from tensormill._wire import Header

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A connection of its own: a small call never waits for a large one's bytes, and a new channel
    # does not inherit the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),  # Tensors and tokens are not for a web proxy.
)
_MAX_MESSAGE_BYTES = (1 << 31) - 1  # Protobuf's limit.
# The server can make a unary call wait before its bytes come, but not a request on a stream.
_MAX_STREAM_BYTES = 1 << 20
_RECONNECT_SECONDS = 0.05
_TRUST_SECONDS = 0.05
_PING = _schema.encode(_schema.RunRequest, inputs=[{"dtype": "BOOL"}], plan_only=True)


def _socket_address(path: str | os.PathLike[str]) -> str:
    return f"unix:{urllib.parse.quote(os.fsencode(path))}"  # gRPC reads it as a URI.


def _socket_identity(address: str) -> tuple[int, int] | None:
    """Differs for each run of a server on a Unix socket, because each makes the file anew."""
    if address.startswith("unix:"):
        with contextlib.suppress(OSError):
            found = os.stat(urllib.parse.unquote(address.removeprefix("unix:")))
            return found.st_ino, found.st_ctime_ns
    return None


def choose_address(given: str | os.PathLike[str] | None) -> str:
    """By default $TENSORMILL_ADDRESS, else the server's default socket if it exists, else TCP."""
    if address := given or os.environ.get("TENSORMILL_ADDRESS"):
        if not isinstance(address, str) or address.startswith(("/", ".")):
            return _socket_address(address)
        if address.startswith(("http://", "https://", "grpc://")):
            raise InvalidArgumentError(
                f"the address is {address!r}, expected HOST:PORT or unix:PATH"
            )
        return address
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = Path(runtime or f"/tmp/tensormill-{os.getuid()}")
    with contextlib.suppress(OSError):
        # Any user can make that name in /tmp, and would then be sent our tensors.
        trusted = runtime or directory.lstat().st_uid == os.getuid()
        if trusted and (path := directory / "tensormill.sock").is_socket():
            return _socket_address(path)
    return "127.0.0.1:50051"


class Deadline:
    """When one call is given up: at `expiry`, by `time.monotonic`, or when it is cancelled."""

    __slots__ = ("_call", "_lock", "cancelled", "expiry", "slack_seconds")

    def __init__(self, timeout: float) -> None:
        self.expiry = time.monotonic() + timeout
        # The server enforces the timeout. A stream's deadline, for a server that hangs, is fixed
        # when it opens, so it is set this much later and serves the calls that start meanwhile.
        self.slack_seconds = max(timeout / 10, 0.1)
        self.cancelled = False
        self._call: Stream | grpc.Future[bytes] | None = None
        self._lock = threading.RLock()  # Keeps `cancel` off a stream that another call now has.

    def seconds_left(self) -> float:
        if self.cancelled or (left := self.expiry - time.monotonic()) <= 0:
            raise DeadlineExceededError("the timeout passed before the request could be sent")
        return left

    def watch(self, call: "Stream | grpc.Future[bytes]") -> None:
        """Lets `cancel` reach `call`, until `release`."""
        self._call = call
        if self.cancelled:
            call.cancel()

    def release(self) -> None:
        with self._lock:
            self._call = None

    def cancel(self) -> None:
        """From any thread, or from a signal handler."""
        with self._lock:
            self.cancelled = True
            if self._call is not None:
                self._call.cancel()


class Connection:
    """A channel to one run of one server, and what has been learnt of it. Not thread-safe."""

    def __init__(self, target: Target, deadline: Deadline, wait_seconds: float) -> None:
        self.busy = False  # Whether a request was cut short, which makes this unfit for another.
        # The outputs of those called so far, for each way in which their state was bound.
        self.pipelines: dict[object, list[Header]] = {}
        self._stream: Stream | None = None
        self._address, self._metadata = target.address, target.metadata
        self._balances = target.balance
        give_up = min(time.monotonic() + wait_seconds, deadline.expiry)
        while True:
            self._heard, self._socket = time.monotonic(), _socket_identity(self._address)
            self._channel = target.channel(_CHANNEL_OPTIONS)
            try:
                reply = self.unary(_schema.SERVICE + "GetServerInfo", b"", deadline)
                break
            except BaseException as error:
                self._channel.close()
                if not isinstance(error, UnavailableError):
                    raise
                if time.monotonic() + _RECONNECT_SECONDS > give_up:
                    raise UnavailableError(
                        f"cannot connect to {target.address}. "
                        f"Is tensormill-server running? ({error})"
                    ) from None
            time.sleep(_RECONNECT_SECONDS)
        self.info = _schema.message("GetServerInfoResponse").FromString(reply)
        # Whether the server can use our segments. None until that has been tried.
        self.shares_memory: bool | None = None if self.info.shared_memory_write else False

    def close(self) -> None:
        self._close_stream()
        self._channel.close()

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def unary(self, method: str, request: bytes, deadline: Deadline) -> bytes:
        left = deadline.seconds_left()
        self.busy = True
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method)
        pending = call.future(request, left if left < math.inf else None, self._metadata)
        try:
            deadline.watch(pending)
            reply = pending.result()
        except grpc.FutureCancelledError:
            raise UnavailableError("the call was cancelled") from None
        except grpc.RpcError as error:
            failure = from_status(error.code().value[0], error.details() or "")
            self.busy = isinstance(failure, UnavailableError)
            raise failure from None
        finally:
            deadline.release()
        self.busy = False
        return reply

    def refresh(self, deadline: Deadline) -> bool:
        """Drops a stream that cannot serve the next call. False if the server has gone."""
        stream = self._stream
        if stream is not None:
            latest = deadline.expiry + deadline.slack_seconds
            if not (deadline.expiry <= stream.expiry <= latest and stream.is_open()):
                self._close_stream()
        return _stream.is_connected(self._channel)

    def confirm(self, deadline: Deadline) -> None:
        """Fails if the server has gone during a pause, which gRPC may notice only when it sends."""
        socket = _socket_identity(self._address)
        if socket != self._socket or time.monotonic() - self._heard > _TRUST_SECONDS:
            self.round_trip([_PING], deadline)
            self._socket = socket

    def round_trip(self, parts: list[bytes | memoryview], deadline: Deadline) -> bytes:
        """Sends the RunRequest that `parts` make up, and returns the RunResponse."""
        if (size := sum(map(len, parts))) > _MAX_MESSAGE_BYTES:
            raise ResourceExhaustedError(
                f"the request has {size} bytes, expected under 2 GiB: use shared memory"
            )
        if size > _MAX_STREAM_BYTES or self._balances:
            return self.unary(_schema.SERVICE + "Run", b"".join(parts), deadline)
        deadline.seconds_left()
        if self._stream is None:
            expiry = deadline.expiry + deadline.slack_seconds
            self._stream = Stream(
                self._channel, _schema.SERVICE + "RunStream", expiry, self._metadata
            )
        self.busy, sent = True, time.monotonic()
        try:
            deadline.watch(self._stream)
            reply = self._stream.round_trip(b"".join(parts))
        finally:
            deadline.release()
        self.busy = deadline.cancelled
        self._heard = sent  # This thread may have been held up long after the reply came.
        return reply
