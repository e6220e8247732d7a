"""One gRPC call on an HTTP/2 connection of its own, driven by the thread that uses it.

grpcio passes each message of a stream through two more threads, which takes longer than most ops
do, and its threads do not survive a fork. With one call per connection and one request at a time,
HTTP/2 (RFC 9113) comes down to framing and flow control, and a round trip to a write and a read.
"""

import select
import socket
import struct
from collections.abc import Sequence
from urllib.parse import unquote

import hpack

from tensormill._errors import (
    DeadlineExceededError,
    InternalError,
    ResourceExhaustedError,
    TensormillError,
    UnavailableError,
    from_status,
)
from tensormill._io import Io

_DATA, _HEADERS, _RST_STREAM, _SETTINGS = 0, 1, 3, 4
_PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 6, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 1, 1, 4, 8, 32
_ENABLE_PUSH, _INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 2, 4, 5

_FRAME = struct.Struct(">IBI")  # Length and type in one word, flags, stream.
_PREFIX = struct.Struct(">BI")  # Of a gRPC message: whether it is compressed, its length.
_SETTING = struct.Struct(">HI")
_STREAM = 1
_DEFAULT_WINDOW_BYTES = 65535
_DEFAULT_FRAME_BYTES = 16384

# Only one reply is ever on its way, so the server need never wait for room.
_WINDOW_BYTES = (1 << 31) - 1
_WINDOW_REFILL_BYTES = 1 << 26
_FRAME_BYTES = 1 << 17
_JOIN_BYTES = 1 << 16  # Up to here, copying a message costs less than writing its parts.
_MESSAGE_BYTES = (1 << 31) - 1  # Protobuf's limit.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def _frame(kind: int, flags: int, stream: int, payload: bytes | memoryview = b"") -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _window_update(stream: int, increment: int) -> bytes:
    return _frame(_WINDOW_UPDATE, 0, stream, increment.to_bytes(4, "big"))


_PREFACE = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + _frame(
        _SETTINGS,
        0,
        0,
        _SETTING.pack(_ENABLE_PUSH, 0)
        + _SETTING.pack(_INITIAL_WINDOW_SIZE, _WINDOW_BYTES)
        + _SETTING.pack(_MAX_FRAME_SIZE, _FRAME_BYTES),
    )
    + _window_update(0, _WINDOW_BYTES - _DEFAULT_WINDOW_BYTES)
)


class Call:
    """Takes over a connected, non-blocking socket. Not thread-safe."""

    def __init__(self, sock: socket.socket, address: str, method: str, io: Io) -> None:
        self._socket = sock
        self._address = address
        self._io = io
        self._poller = select.poll()
        self._poller.register(sock, select.POLLIN)
        self.busy = False  # Whether a request has had no reply.
        self._draining = False  # Whether the server has asked for no more requests.
        self._failure: TensormillError | None = None  # Why no further message will come.

        headers: dict[bytes | str, bytes | str] = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": "localhost" if sock.family == socket.AF_UNIX else address,
            "content-type": "application/grpc",
            "te": "trailers",
            "user-agent": "tensormill-python",
        }
        # Frames that go out before the next DATA frame.
        self._control = _PREFACE + _frame(
            _HEADERS, _END_HEADERS, _STREAM, hpack.Encoder().encode(headers, huffman=False)
        )
        self._windows = [_DEFAULT_WINDOW_BYTES] * 2  # To send in: the connection's, the stream's.
        self._initial_window_bytes = _DEFAULT_WINDOW_BYTES
        self._frame_bytes = _DEFAULT_FRAME_BYTES

        self._buffer = memoryview(bytearray(2 * _FRAME_BYTES))
        self._buffered_bytes = 0  # The start of a frame whose rest has not come.
        self._unrefilled_bytes = 0
        self._message = bytearray()
        self._decoder = hpack.Decoder()
        self._header_block = b""
        self._headers: dict[bytes, bytes] = {}
        self._last_headers = False

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        self._socket.close()

    @property
    def idle(self) -> bool:
        """Whether the last exchange ended in a reply, and the call was not seen to end."""
        return not (self.busy or self._draining) and self._failure is None

    def refresh(self) -> bool:
        """Takes in what came while the call was not in use. Returns `idle`."""
        while self._poller.poll(0) and self._failure is None:
            self._read()
        return self.idle

    async def exchange(
        self, parts: Sequence[bytes | memoryview], deadline: float | None, *, last: bool = False
    ) -> bytearray:
        """Sends the message that `parts` make up, and returns the next one from the server."""
        size = sum(map(len, parts))
        if size > _MESSAGE_BYTES:
            raise ResourceExhaustedError(
                f"the request has {size} bytes, expected under 2 GiB: use shared memory"
            )
        self.busy = True
        parts = [_PREFIX.pack(0, size), *parts]
        for part in [b"".join(parts)] if size <= _JOIN_BYTES else parts:
            await self._send(memoryview(part), deadline)
        if last:
            self._control += _frame(_DATA, _END_STREAM, _STREAM)

        message = self._message
        while len(message) < 5 or len(message) < 5 + _PREFIX.unpack_from(message)[1]:
            await self._receive(deadline)
        if _PREFIX.unpack_from(message) != (0, len(message) - 5):
            raise InternalError(f"{self._address} sent a compressed reply, or more than one")
        del message[:5]
        self._message = bytearray()
        self.busy = False
        return message

    async def _send(self, data: memoryview, deadline: float | None) -> None:
        windows = self._windows
        while data:
            size = min(len(data), self._frame_bytes, *windows)
            if size <= 0:
                await self._receive(deadline)
                continue
            windows[0] -= size
            windows[1] -= size
            head = self._control + _FRAME.pack(size << 8 | _DATA, 0, _STREAM)
            self._control = b""
            if size <= _JOIN_BYTES:
                await self._write(head + data[:size], deadline)
            else:
                await self._write(head, deadline)
                await self._write(data[:size], deadline)
            data = data[size:]

    async def _write(self, data: bytes | memoryview, deadline: float | None) -> None:
        while True:
            try:
                sent = self._socket.send(data, _NO_SIGPIPE)
            except BlockingIOError:
                sent = 0
            except OSError as error:
                self.refresh()  # The server may have said why it hung up.
                raise self._failure or self._lost(error.strerror) from None
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
            if not await self._io.wait(self._socket, select.POLLOUT, deadline):
                raise self._late()

    async def _receive(self, deadline: float | None) -> None:
        """Waits for more from the server."""
        if self._failure is not None:
            raise self._failure
        if self._control:
            control, self._control = self._control, b""
            await self._write(control, deadline)
        if not await self._io.wait(self._socket, select.POLLIN, deadline):
            raise self._late()
        self._read()

    def _read(self) -> None:
        buffer = self._buffer
        try:
            received = self._socket.recv_into(buffer[self._buffered_bytes :])
        except BlockingIOError:
            return
        except OSError as error:
            return self._end(self._lost(error.strerror))
        if received == 0:
            return self._end(self._lost("the server closed it"))

        start, end = 0, self._buffered_bytes + received
        while end - start >= 9:
            word, flags, stream = _FRAME.unpack_from(buffer, start)
            kind, size = word & 0xFF, word >> 8
            if size > _FRAME_BYTES:
                return self._end(UnavailableError(f"{self._address} does not speak gRPC"))
            if start + 9 + size > end:
                break
            payload = buffer[start + 9 : start + 9 + size]
            start += 9 + size
            if kind <= _HEADERS and flags & _PADDED:
                payload = payload[1 : size - payload[0]]
            if kind == _DATA:
                self._on_data(payload, size, flags)
            else:
                self._on_control(kind, flags, stream, payload)
        self._buffered_bytes = end - start
        if 0 < start < end:
            buffer[: end - start] = buffer[start:end]

    def _on_data(self, payload: memoryview, size: int, flags: int) -> None:
        self._message += payload
        self._unrefilled_bytes += size
        if self._unrefilled_bytes >= _WINDOW_REFILL_BYTES:
            for stream in (0, _STREAM):
                self._control += _window_update(stream, self._unrefilled_bytes)
            self._unrefilled_bytes = 0
        if flags & _END_STREAM:
            self._on_end()

    def _on_control(self, kind: int, flags: int, stream: int, payload: memoryview) -> None:
        if kind == _WINDOW_UPDATE:
            self._windows[stream == _STREAM] += int.from_bytes(payload, "big") & _WINDOW_BYTES
        elif kind == _HEADERS:
            self._last_headers = bool(flags & _END_STREAM)
            self._on_headers(payload[5:] if flags & _PRIORITY else payload, flags)
        elif kind == _CONTINUATION:
            self._on_headers(payload, flags)
        elif kind == _PING and not flags & _ACK:
            self._control += _frame(_PING, _ACK, 0, payload)
        elif kind == _SETTINGS and not flags & _ACK:
            for setting, value in _SETTING.iter_unpack(payload):
                if setting == _INITIAL_WINDOW_SIZE:
                    self._windows[1] += value - self._initial_window_bytes
                    self._initial_window_bytes = value
                elif setting == _MAX_FRAME_SIZE:
                    self._frame_bytes = value
            self._control += _frame(_SETTINGS, _ACK, 0)
        elif kind == _RST_STREAM:
            self._end(self._lost(f"HTTP/2 error {int.from_bytes(payload, 'big')}"))
        elif kind == _GOAWAY:
            self._draining = True
            if int.from_bytes(payload[:4], "big") < _STREAM:
                self._end(self._lost("the server is shutting down"))

    def _on_headers(self, fragment: memoryview, flags: int) -> None:
        self._header_block += fragment
        if flags & _END_HEADERS:
            for name, value in self._decoder.decode(self._header_block, raw=True):
                self._headers[name] = value
            self._header_block = b""
            if self._last_headers:
                self._on_end()

    def _on_end(self) -> None:
        status = int(self._headers.get(b"grpc-status", b"0"))
        http_status = self._headers.get(b":status", b"").decode(errors="replace")
        if status != 0:
            message = unquote(self._headers.get(b"grpc-message", b""))
            self._end(from_status(status, message or f"{self._address} ended the call"))
        elif http_status != "200":
            self._end(UnavailableError(f"{self._address} answered HTTP {http_status}"))
        else:
            self._end(self._lost("the server ended the call"))

    def _end(self, failure: TensormillError) -> None:
        self._failure = self._failure or failure

    def _lost(self, why: str | None) -> UnavailableError:
        return UnavailableError(f"lost the connection to {self._address}: {why}")

    def _late(self) -> DeadlineExceededError:
        return DeadlineExceededError(f"the timeout passed with no reply from {self._address}")
