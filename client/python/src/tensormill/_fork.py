"""What happens around a fork.

Results become ordinary memory, and the child closes its copies of the direct connections. grpcio
survives a fork only with nothing open, so a fork first waits for gRPC calls and closes channels.
"""

import os
import threading
import time
import weakref
from typing import Protocol

from tensormill import _frames, _pool, _segments
from tensormill._errors import FailedPreconditionError

WAIT_SECONDS = 10
# gRPC's own threads go on for a moment after its last channel has closed, and nothing tells when
# they have done.
_SETTLE_SECONDS = 0.03


class _HasChannel(Protocol):
    def close_channel(self) -> bool: ...


_connections: "weakref.WeakSet[_HasChannel]" = weakref.WeakSet()
_forking = threading.Lock()
_calling: set[_HasChannel] = set()
_inherited_calls = False


def begin(connection: _HasChannel) -> None:
    """Notes that a gRPC call is about to start."""
    if _inherited_calls:
        raise FailedPreconditionError(
            "this process was forked in the middle of a call, which gRPC does not survive: "
            'fork between calls, or start workers with multiprocessing\'s "spawn"'
        )
    with _forking:
        _connections.add(connection)
        _calling.add(connection)


def end(connection: _HasChannel) -> None:
    _calling.discard(connection)


def _before() -> None:
    _forking.acquire()
    try:
        give_up = time.monotonic() + WAIT_SECONDS
        while _calling and time.monotonic() < give_up:
            time.sleep(0.001)
        if sum(c.close_channel() for c in list(_connections) if c not in _calling):
            time.sleep(_SETTLE_SECONDS)
    finally:
        _segments.lock.acquire()
        _pool.before_fork()
        _segments.before_fork()


def _after() -> None:
    _segments.lock.release()
    _forking.release()


def _in_child() -> None:
    global _inherited_calls
    _inherited_calls = _inherited_calls or bool(_calling)
    _calling.clear()
    for connection in list(_frames.open_connections):
        connection.close()
    _pool.in_child()
    _segments.in_child()
    _after()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)
