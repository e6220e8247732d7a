"""How a call waits, and for how long.

Calls are written once, as coroutines that wait only through their `Deadline`. A plain one blocks
the thread, so its coroutine never suspends, and `complete` runs it with no event loop. A call is
cancelled by an exception: a task's CancelledError, or whatever a signal handler raises.
"""

import asyncio
import math
import select
import socket
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from tensormill._errors import DeadlineExceededError

T = TypeVar("T")

_MAX_POLL_SECONDS = 3600  # `poll` takes milliseconds in 32 bits.


def complete(call: Coroutine[Any, Any, T]) -> T:
    """The result of a call whose deadline blocks."""
    try:
        call.send(None)
    except StopIteration as returned:
        result: T = returned.value
        return result
    raise AssertionError("a blocking call was suspended")


def no_reply() -> DeadlineExceededError:
    return DeadlineExceededError("the timeout passed with no reply")


class Deadline:
    """The time limit of one call, which waits by blocking its thread."""

    __slots__ = ("_last_moment", "expiry", "must_wait")

    def __init__(self, timeout: float) -> None:
        self.expiry = time.monotonic() + timeout
        # The server enforces the timeout and says what took so long. This is for one that hangs.
        self._last_moment = self.expiry + max(timeout / 10, 0.1)
        self.must_wait = timeout < math.inf  # Otherwise a read may simply block.

    def seconds_left(self) -> float:
        if (left := self.expiry - time.monotonic()) <= 0:
            raise DeadlineExceededError("the timeout passed before the request could be sent")
        return left

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, end: socket.socket, *, writing: bool = False) -> None:
        """Until `end` can be read, or written."""
        self.block(end, writing=writing)

    def block(self, end: socket.socket, *, writing: bool = False) -> None:
        poller = select.poll()
        poller.register(end, select.POLLOUT if writing else select.POLLIN)
        while True:
            left = self._last_moment - time.monotonic()
            if poller.poll(max(min(left, _MAX_POLL_SECONDS), 0) * 1000):
                return
            if left <= _MAX_POLL_SECONDS:
                raise no_reply()


NO_DEADLINE = Deadline(math.inf)


def _settle(future: "asyncio.Future[bool]", result: bool) -> None:
    if not future.done():
        future.set_result(result)


class LoopDeadline(Deadline):
    """The time limit of one call, which waits on the running event loop."""

    __slots__ = ("_loop",)

    def __init__(self, timeout: float) -> None:
        super().__init__(timeout)
        self.must_wait = True
        self._loop = asyncio.get_running_loop()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, end: socket.socket, *, writing: bool = False) -> None:
        loop, descriptor = self._loop, end.fileno()
        ready: asyncio.Future[bool] = loop.create_future()
        left = self._last_moment - time.monotonic()
        timer = loop.call_later(left, _settle, ready, False) if left < math.inf else None
        try:
            (loop.add_writer if writing else loop.add_reader)(descriptor, _settle, ready, True)
            if not await ready:
                raise no_reply()
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(descriptor)
            if timer is not None:
                timer.cancel()

    async def wait_for_callback(self, future: Any) -> None:
        """Until a future that another thread completes is done."""
        done: asyncio.Future[bool] = self._loop.create_future()

        def wake(_: object) -> None:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(_settle, done, True)

        future.add_done_callback(wake)
        await done
