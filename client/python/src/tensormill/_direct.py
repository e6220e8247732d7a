"""A connection by the direct protocol: its prepared requests and its attached memory."""

import functools
import os
import struct
import weakref
from collections.abc import Callable
from typing import Any

from tensormill import _frames, _wire
from tensormill._connection import Connection, message_size
from tensormill._deadline import Deadline
from tensormill._errors import TensormillError
from tensormill._frames import HEADER, RUN_PREPARED, FramedConnection
from tensormill._memfd import Memfd
from tensormill._segments import MAX_SEGMENTS
from tensormill._transfer import Transfer
from tensormill._wire import Buffer, Response

_KINDS = {
    "Run": _frames.RUN,
    "GetServerInfo": _frames.GET_SERVER_INFO,
    "ListResidents": _frames.LIST_RESIDENTS,
    "DeleteResident": _frames.DELETE_RESIDENT,
    "Reload": _frames.RELOAD,
    "StatSegments": _frames.STAT_SEGMENTS,
}
_MAX_PREPARED, _MAX_PREPARED_BYTES = 256, 64 << 10
PLACE = struct.Struct("<QQ")
_LENGTHS = struct.Struct("<8xII")  # Those that follow the header of a prepared request's reply.


class CannotAttachError(Exception):
    """The server has no room for more of this process's memory. The request was not sent."""


def unpack_reply(reply: Buffer) -> Response:
    """That of a prepared request."""
    types, details = _LENGTHS.unpack_from(reply)
    middle = 16 + types
    end = middle + details
    head = reply if type(reply) is bytes else bytes(reply[:end])
    return _wire.packed_outputs(head[16:middle]), reply, end + 7 & -8, head[middle:end]


class DirectConnection(FramedConnection):
    """`tidy` gives the function to call, from any thread, when `dropped` has grown.

    attached: a Memfd's number here, by its serial.
    header: that of the latest request's frame, if it ran as a prepared one.
    recipes: see `_repeat`.
    """

    def __init__(self, tidy: Callable[[], Callable[[Connection], None] | None]) -> None:
        self._tidy, self._process = tidy, os.getpid()
        self._prepared: dict[tuple[bytes, ...], int] = {}
        self.attached: dict[int, int] = {}
        self.header = b""
        self.recipes: dict[object, Any] = {}
        self._watches: dict[int, weakref.ref[Memfd]] = {}  # By number, until it is detached.
        self._free: list[int] = []
        super().__init__()

    def close(self) -> None:
        self._watches.clear()
        super().close()

    async def call(self, method: str, request: bytes, deadline: Deadline) -> bytes:
        return await self._call(_KINDS[method], [request], deadline)

    async def is_serving(self, deadline: Deadline) -> bool:
        return await self._call(_frames.CHECK_HEALTH, [], deadline) == b"\1"

    async def _call(self, kind: int, body: list[Buffer], deadline: Deadline) -> bytes:
        size = message_size(body)
        self.sent = True
        reply = await self.round_trip([HEADER.pack(size, kind, 0), *body], 8 + size, deadline)
        return bytes(reply[HEADER.size :])

    async def run(self, transfer: Transfer, deadline: Deadline) -> Response:
        frame: list[Buffer] = [b""]  # For the header.
        self.header = b""
        for memfd, offset in transfer.places:
            memory = self.attached.get(memfd.serial) or await self._attach(memfd, deadline)
            frame.append(PLACE.pack(memory, offset))
        frame += transfer.elements
        size = message_size(frame)
        if number := self._prepared.get(key := tuple(transfer.parts)):
            frame[0] = HEADER.pack(size, RUN_PREPARED, number)
            self.sent = True
            reply = await self.round_trip(frame, 8 + size, deadline)
        elif prepared := await self._prepare_and_run(key, frame, size, deadline):
            reply = prepared
        else:
            places = [(self.attached[memfd.serial], at) for memfd, at in transfer.places]
            whole = _wire.filled(key, places, transfer.elements)
            return _wire.read_response(await self._call(_frames.RUN, whole, deadline))
        self.header = HEADER.pack(size, RUN_PREPARED, self._prepared[key])
        return unpack_reply(reply)

    async def _prepare_and_run(
        self, key: tuple[bytes, ...], frame: list[Buffer], size: int, deadline: Deadline
    ) -> Buffer | None:
        """Both in one round trip. None if it cannot be prepared, and so has not run."""
        if len(request := b"".join(key)) > _MAX_PREPARED_BYTES:
            return None
        if len(self._prepared) == _MAX_PREPARED:
            self.recipes.clear()
            self._prepared.clear()
        number = len(self._prepared) + 1
        prepare = HEADER.pack(len(request), _frames.PREPARE, number) + request
        frame[0] = prepare + HEADER.pack(size, RUN_PREPARED, number)
        self.broken = self.sent = True
        self._unread += 1
        try:
            reply = await self.round_trip(frame, len(frame[0]) + size, deadline)
        except _frames.EarlierFrameError:
            return None
        self._prepared[key] = number
        return reply

    async def _attach(self, memfd: Memfd, deadline: Deadline) -> int:
        number = self._free[-1] if self._free else len(self._watches) + 1
        if number > MAX_SEGMENTS:
            raise CannotAttachError
        try:
            frame = HEADER.pack(0, _frames.ATTACH, number)
            await self.round_trip([frame], len(frame), deadline, memfd.descriptor)
        except TensormillError:
            if self.broken:
                raise
            raise CannotAttachError from None
        self.broken = True
        del self._free[-1:]
        on_drop = functools.partial(_on_drop, weakref.ref(self), memfd.serial)
        self._watches[number] = weakref.ref(memfd, on_drop)
        self.attached[memfd.serial] = number
        self.broken = False
        return number

    def detach_dropped(self) -> None:
        while self.dropped and not self.broken:
            self.post(HEADER.pack(0, _frames.DETACH, number := self.dropped.pop()))
            self._watches.pop(number, None)
            self._free.append(number)


def _on_drop(owner: "weakref.ref[DirectConnection]", serial: int, _: object) -> None:
    """Runs in any thread at any time, so it only uses a connection that it finds idle."""
    connection = owner()
    if connection is not None and connection._process == os.getpid():
        connection.dropped.append(connection.attached.pop(serial))
        if (tidy := connection._tidy()) is not None:
            tidy(connection)
