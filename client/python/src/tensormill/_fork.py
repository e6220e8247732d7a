"""grpcio survives a fork only with no call open. So a fork waits for calls, and closes streams."""

import os
import threading
import time
import weakref
from typing import Protocol

from tensormill import _pool, _segments
from tensormill._errors import FailedPreconditionError

WAIT_SECONDS = 10
# gRPC's own threads go on for a moment after its last channel has closed, and nothing tells when
# they have done.
_SETTLE_SECONDS = 0.03


class _Connected(Protocol):
    def disconnect(self) -> bool:
        """Whether there was a connection to close."""


dispatchers: "weakref.WeakSet[_Connected]" = weakref.WeakSet()

_forking = threading.Lock()
_calls: set[object] = set()
_inherited_calls = False


def begin(call: object) -> None:
    if _inherited_calls:
        raise FailedPreconditionError(
            "this process was forked in the middle of a call, which gRPC does not survive: "
            'fork between calls, or start workers with multiprocessing\'s "spawn"'
        )
    with _forking:
        _calls.add(call)


def end(call: object) -> None:
    _calls.discard(call)


def _before() -> None:
    _forking.acquire()
    give_up = time.monotonic() + WAIT_SECONDS
    while _calls and time.monotonic() < give_up:
        time.sleep(0.001)
    _pool.before_fork()  # Only now, because those calls may have given results.
    _segments.note_fork()
    if sum(dispatcher.disconnect() for dispatcher in list(dispatchers)):
        time.sleep(_SETTLE_SECONDS)


def _in_child() -> None:
    global _inherited_calls
    _inherited_calls = _inherited_calls or bool(_calls)
    _calls.clear()
    _forking.release()


os.register_at_fork(before=_before, after_in_parent=_forking.release, after_in_child=_in_child)
