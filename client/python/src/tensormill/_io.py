"""The only difference between the blocking client and the asyncio one: how they wait.

Everything else is written once, as coroutines over non-blocking sockets. With `Blocking` they never
suspend, so `finish` runs them to the end with no event loop. Deadlines are by `time.monotonic`.
"""

import asyncio
import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from tensormill._errors import DeadlineExceededError

T = TypeVar("T")

MAX_ASYNC_CALLS = 32  # Each has a connection, and more would only wait in the server.
_LONGEST_POLL_MS = 2**31 - 1


class Io(Protocol):
    async def wait(self, sock: socket.socket, events: int, deadline: float | None) -> bool:
        """Waits for POLLIN or POLLOUT. False if the deadline came first."""

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        """As `socket.getaddrinfo`."""

    async def sleep(self, seconds: float) -> None: ...

    async def enter(self, deadline: float | None) -> Callable[[], None] | None:
        """Waits for a turn to use a connection. Call the result, if any, to end the turn."""


class Blocking:
    async def wait(self, sock: socket.socket, events: int, deadline: float | None) -> bool:
        poller = select.poll()
        poller.register(sock, events)
        if deadline is None:
            return bool(poller.poll())
        left_ms = (deadline - time.monotonic()) * 1000
        return left_ms > 0 and bool(poller.poll(min(left_ms, _LONGEST_POLL_MS)))

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def enter(self, deadline: float | None) -> None:
        """The number of threads is limit enough."""


def finish(call: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that waits only through `Blocking`."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call was suspended")


class Asyncio:
    def __init__(self) -> None:
        self._local = threading.local()  # A semaphore belongs to one event loop.

    async def enter(self, deadline: float | None) -> Callable[[], None]:
        loop, local = asyncio.get_running_loop(), self._local
        if getattr(local, "loop", None) is not loop:
            local.loop, local.turns = loop, asyncio.Semaphore(MAX_ASYNC_CALLS)
        turns: asyncio.Semaphore = local.turns
        left = deadline - time.monotonic() if deadline and turns.locked() else None
        try:
            await asyncio.wait_for(turns.acquire(), left)
        except asyncio.TimeoutError:
            raise DeadlineExceededError("the timeout passed behind other calls") from None
        return turns.release

    async def wait(self, sock: socket.socket, events: int, deadline: float | None) -> bool:
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[bool] = loop.create_future()

        def settle(result: bool) -> None:
            if not ready.done():
                ready.set_result(result)

        with contextlib.ExitStack() as undo:
            if deadline is not None:
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                undo.callback(loop.call_later(left, settle, False).cancel)
            descriptor = sock.fileno()
            reading = events == select.POLLIN
            (loop.add_reader if reading else loop.add_writer)(descriptor, settle, True)
            undo.callback(loop.remove_reader if reading else loop.remove_writer, descriptor)
            return await ready

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
