"""Finds the server and opens a socket to it."""

import contextlib
import errno
import os
import re
import select
import socket
import time
from pathlib import Path
from typing import Any

from tensormill._errors import DeadlineExceededError, InvalidArgumentError, UnavailableError
from tensormill._io import Io

_TCP = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]+)):(?P<port>\d{1,5})")
_CONNECT_SECONDS = 20  # A host that drops packets would otherwise take minutes to fail.


def default_address() -> str:
    """$TENSORMILL_ADDRESS, else the server's default socket if it exists, else its TCP port."""
    if given := os.environ.get("TENSORMILL_ADDRESS"):
        return given
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = Path(runtime or f"/tmp/tensormill-{os.getuid()}")
    with contextlib.suppress(OSError):
        # Any user can make that name in /tmp, and would then be sent our tensors.
        trusted = runtime or directory.lstat().st_uid == os.getuid()
        if trusted and (path := directory / "tensormill.sock").is_socket():
            return f"unix:{path}"
    return "127.0.0.1:50051"


def parse(address: str) -> str | tuple[str, int]:
    """A Unix socket's path, or a host and a port."""
    if address.startswith("unix:") and address != "unix:":
        return address.removeprefix("unix:").removeprefix("//")
    if (match := _TCP.fullmatch(address)) and int(match["port"]) < 1 << 16:
        return match["v6"] or match["host"], int(match["port"])
    raise InvalidArgumentError(f"the address is {address!r}, expected HOST:PORT or unix:PATH")


async def connect(address: str, io: Io, deadline: float | None) -> socket.socket:
    """A non-blocking socket."""
    target = parse(address)
    try:
        if isinstance(target, str):
            return await _connect(socket.AF_UNIX, target, io, deadline)
        *others, last = await io.resolve(*target)
        for family, *_, place in others:
            with contextlib.suppress(OSError):
                return await _connect(family, place, io, deadline)
        return await _connect(last[0], last[-1], io, deadline)
    except DeadlineExceededError:
        raise
    except OSError as error:
        raise UnavailableError(
            f"cannot connect to {address}: {error.strerror or error}. Is tensormill-server running?"
        ) from None


async def _connect(family: int, place: Any, io: Io, deadline: float | None) -> socket.socket:
    limit = time.monotonic() + _CONNECT_SECONDS
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        if family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        code = sock.connect_ex(place)
        if code == errno.EINPROGRESS:
            if await io.wait(sock, select.POLLOUT, min(limit, deadline or limit)):
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            elif deadline is not None and deadline < limit:
                raise DeadlineExceededError("the timeout passed while connecting")
            else:
                code = errno.ETIMEDOUT
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock
