"""The frames of the direct protocol, on a Unix socket. docs/direct.md specifies them."""

import array
import contextlib
import socket
import struct
import weakref
from collections.abc import Sequence

import numpy as np

from tensormill._connection import Connection
from tensormill._deadline import Deadline, complete
from tensormill._errors import UnavailableError, from_status
from tensormill._wire import Buffer

# A request's length, kind and number, or a reply's length, code and flags.
HEADER = struct.Struct("<IHH")
HELLO, RUN, PREPARE, RUN_PREPARED, ATTACH, DETACH = range(1, 7)
GET_SERVER_INFO, LIST_RESIDENTS, DELETE_RESIDENT, CHECK_HEALTH, RELOAD, STAT_SEGMENTS = range(7, 13)

_GREETING, _VERSION = b"TMDIRECT", 1
_CLOSING, _DESCRIPTORS = 1, 2
_AT_ONCE = int(socket.MSG_DONTWAIT) | int(getattr(socket, "MSG_NOSIGNAL", 0))
_READ_BYTES = 16 << 10
_JOIN_BYTES = 64 << 10  # The parts of a longer request are sent from where they lie.
_MAX_UNREAD = 128  # With many more in the socket, the server would have to wait for a reader.
_BACKLOG_SECONDS = 0.002
_GONE = (BrokenPipeError, ConnectionResetError)

open_connections: "weakref.WeakSet[FramedConnection]" = weakref.WeakSet()


class EarlierFrameError(Exception):
    """A request failed because the frame that was sent ahead of it did."""


def _unavailable(error: OSError) -> UnavailableError:
    return UnavailableError(error.strerror or str(error))


class FramedConnection(Connection):
    """An exception at any point leaves it `broken`, so a late reply is never taken for another."""

    def __init__(self) -> None:
        super().__init__()
        self._unread = 0  # How many replies come before that of the latest request.
        try:
            self._socket = socket.socket(socket.AF_UNIX)
        except OSError as error:
            raise _unavailable(error) from None
        open_connections.add(self)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
            self._socket.close()

    def close(self) -> None:
        self.broken = True
        self._socket.close()

    async def greet(
        self, path: bytes, token: str, probe: int | None, deadline: Deadline
    ) -> bool | None:
        """Connects, and tells whether the descriptor `probe` arrived. None for a gRPC server."""
        await self._connect(path, deadline)
        # An HTTP/2 server may say nothing until it has the 24 bytes of its own greeting.
        hello = HEADER.pack(len(token), HELLO, _VERSION) + token.encode()
        with contextlib.suppress(*_GONE):
            padded = _GREETING + hello + HEADER.pack(0, CHECK_HEALTH, 0)
            await self._send([padded], probe, deadline)
        try:
            data = await self._fill(b"", len(_GREETING), deadline)
        except UnavailableError:
            return None
        if data[: len(_GREETING)] != _GREETING:
            return None
        data = await self._fill(data[len(_GREETING) :], HEADER.size, deadline)
        passed = bool(HEADER.unpack_from(data)[2] & _DESCRIPTORS)
        self._unread = 1
        await self._read_replies(data, deadline)
        return passed

    async def _connect(self, path: bytes, deadline: Deadline) -> None:
        self._socket.setblocking(False)
        while True:
            try:
                self._socket.connect(path)
                break
            except BlockingIOError:  # The listener's queue is full.
                deadline.seconds_left()
            except OSError as error:
                raise _unavailable(error) from None
            await deadline.sleep(_BACKLOG_SECONDS)
        self._socket.setblocking(True)

    async def round_trip(
        self, parts: Sequence[Buffer], size: int, deadline: Deadline, descriptor: int | None = None
    ) -> Buffer:
        """Sends the frames in `parts`, of `size` bytes. Gives the last one's reply, header and all.

        For all but the last frame the caller adds 1 to `_unread`.
        """
        if deadline.must_wait:
            deadline.seconds_left()
        self.broken = True
        try:
            if size <= _JOIN_BYTES:
                parts = [b"".join(parts)]
            await self._send(parts, descriptor, deadline)
        except _GONE:
            self.sent = False  # The cause may still be there to read.
        if deadline.must_wait:
            await deadline.wait(self._socket)
        data = self._receive()
        return await self._read_replies(data, deadline) if self.broken else data

    def round_trip_now(self, frame: bytes, deadline: Deadline) -> Buffer:
        """The same for one frame and a deadline that blocks, with less code in the way."""
        if deadline.must_wait:
            deadline.seconds_left()
        self.broken = self.sent = True
        try:
            try:
                done = self._socket.send(frame, _AT_ONCE)
            except BlockingIOError:
                done = 0
            if done < len(frame):
                complete(self._send([frame[done:]], None, deadline))
        except _GONE:
            self.sent = False
        if deadline.must_wait:
            deadline.block(self._socket)
        data = self._receive()
        return complete(self._read_replies(data, deadline)) if self.broken else data

    def _receive(self) -> bytes:
        """What has come. This stays `broken` unless that is all that was awaited, and a success."""
        try:
            data = self._socket.recv(_READ_BYTES)
        except ConnectionResetError:
            return b""
        if len(data) >= 8 and not self._unread:
            self.broken = HEADER.unpack_from(data) != (len(data) - 8, 0, 0)
        return data

    def post(self, frame: bytes) -> None:
        """Sends a frame whose reply is empty, without waiting. If it cannot, this is `broken`."""
        self.broken = True
        with contextlib.suppress(BlockingIOError, *_GONE):
            if self._unread:
                with contextlib.suppress(BlockingIOError):
                    replies = self._socket.recv(self._unread * HEADER.size, socket.MSG_DONTWAIT)
                    if any(replies) or len(replies) % HEADER.size:
                        return
                    self._unread -= len(replies) // HEADER.size
            self._unread += 1
            if self._unread <= _MAX_UNREAD:
                self.broken = self._socket.send(frame, _AT_ONCE) < len(frame)

    async def _send(
        self, parts: Sequence[Buffer], descriptor: int | None, deadline: Deadline
    ) -> None:
        rights = []
        if descriptor is not None:
            rights.append((socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor])))
        for part in parts:
            rest = memoryview(part)
            while rest:
                try:
                    rest, rights = rest[self._socket.sendmsg([rest], rights, _AT_ONCE) :], []
                except BlockingIOError:
                    await deadline.wait(self._socket, writing=True)

    async def _fill(self, data: Buffer, size: int, deadline: Deadline) -> Buffer:
        """`data`, followed by as much from the socket as makes it at least `size` bytes long."""
        if (count := len(data)) >= size:
            return data
        room = np.empty(size, np.uint8).data
        room[:count] = data
        while count < size:
            try:
                received = self._socket.recv_into(room[count:], 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                await deadline.wait(self._socket)
                continue
            except ConnectionResetError:
                received = 0
            if not received:
                raise UnavailableError("the server closed the connection")
            count += received
        return room

    async def _read_replies(self, data: Buffer, deadline: Deadline) -> Buffer:
        """The last of those that start with `data`."""
        earlier_failed = False
        while True:
            data = await self._fill(data, HEADER.size, deadline)
            length, code, flags = HEADER.unpack_from(data)
            data = await self._fill(data, size := HEADER.size + length, deadline)
            reply, data = data[:size], data[size:]
            if flags & _CLOSING or not self._unread:
                break
            self._unread -= 1
            earlier_failed |= code != 0
        if flags & _CLOSING:
            self.sent = False
        else:
            self.broken = len(data) > 0  # Only a CLOSING comes unasked.
            if code and earlier_failed:
                raise EarlierFrameError
        if code or flags & _CLOSING:
            raise from_status(code, str(reply[HEADER.size :], "utf-8", "replace"))
        return reply
