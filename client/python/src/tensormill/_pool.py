"""Segments that the client uses unasked, for copies of ordinary arrays and for results.

They are reused, because a new one costs page faults on both sides and a GPU registration.
"""

import collections
import contextlib
import mmap
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill import _segments
from tensormill._memfd import unless_refused
from tensormill._segments import Segment

MAX_IDLE_BYTES = 512 << 20
MAX_IDLE_SEGMENTS = 64
MAX_LENT_SEGMENTS = 32  # A caller that keeps more results than this gets copies.


def _size_class(size: int) -> int:
    """Rounds up by at most a quarter, so that tensors of varying size can share segments."""
    step = max(mmap.PAGESIZE, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


class Pool:
    """Thread-safe by single steps, since finalizers call `give` in any thread at any time.

    `list(deque)` is such a step. `tuple(deque)` is not, because it can start a collection midway.
    """

    def __init__(self) -> None:
        self._idle: collections.deque[Segment] = collections.deque(maxlen=MAX_IDLE_SEGMENTS)
        self._lent: set[Segment] = set()
        with _segments.lock:  # Not while a fork goes through them.
            _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since segments are addresses in this process."""
        return Pool, ()

    def take(self, size: int) -> Segment | None:
        """None if there is no room. A segment that is not given back is destroyed."""
        size = _size_class(size)
        return self._reuse(size) or self._create(size)

    def _reuse(self, size: int) -> Segment | None:
        for segment in reversed(list(self._idle)):  # The latest is likeliest to be in cache.
            if segment.size == size:
                try:
                    self._idle.remove(segment)
                except ValueError:  # Another thread was quicker.
                    continue
                segment.forked = False  # A child lets go of the idle ones.
                return segment
        return None

    def _create(self, size: int) -> Segment | None:
        while True:
            with unless_refused():
                return Segment(size)
            if not self._evict():
                return None

    def give(self, segment: Segment) -> None:
        """Only for a segment that the server is known to have done with."""
        if segment.memfd is not None and segment.reusable:
            self._idle.append(segment)
            while self._idle_bytes() > MAX_IDLE_BYTES and self._evict():
                pass

    def lend(self, segment: Segment, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The result in `segment`, which comes back to the pool once nothing refers to it."""
        if len(self._lent) >= MAX_LENT_SEGMENTS:
            copy = segment.array(shape, dtype).copy()
            self.give(segment)
            return copy
        with _segments.lock:  # Not between `before_fork` and the fork.
            result = segment.array(shape, dtype, self._on_return)
            self._lent.add(segment)
        return result

    def _on_return(self, segment: Segment) -> None:
        try:
            self._lent.remove(segment)
        except KeyError:  # A fork has made it private.
            return
        self.give(segment)

    def close(self) -> None:
        self._idle = collections.deque(maxlen=0)

    def clear(self) -> None:
        """Destroys the idle segments now, and the lent ones when their arrays go."""
        self._lent.clear()
        self._idle.clear()

    def _idle_bytes(self) -> int:
        return sum([segment.size for segment in list(self._idle)])

    def _evict(self) -> bool:
        try:
            self._idle.popleft()
        except IndexError:
            return False
        return True


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def before_fork() -> None:
    """Turns results into ordinary memory, of which parent and child then each have their own."""
    for pool in list(_pools):
        # One at a time, since a result that is dropped meanwhile may at once serve another call.
        with contextlib.suppress(KeyError):
            while True:
                pool._lent.pop().make_private(copy=False)


def in_child() -> None:
    for pool in list(_pools):
        pool.clear()
