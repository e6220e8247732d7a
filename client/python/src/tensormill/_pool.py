"""Segments that the client uses unasked, for copies of ordinary arrays and for results.

They are reused, because a new one costs page faults on both sides and a GPU registration. They are
also limited, because a neighbour that finds /dev/shm full usually crashes.
"""

import collections
import contextlib
import mmap
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill import _segments
from tensormill._segments import Segment

MAX_IDLE_BYTES = 512 << 20
MAX_IDLE_SEGMENTS = 64
MAX_LENT_SEGMENTS = 32  # A caller that keeps more results than this gets copies.
_RESERVE_BYTES = 1 << 30  # The pool leaves this much free for others, or half the directory.


def _size_class(size: int) -> int:
    """Rounds up by at most a quarter, so that tensors of varying size can share segments."""
    step = max(mmap.PAGESIZE, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


class Pool:
    """Thread-safe with no lock, since `give` is called by finalizers, in any thread at any time."""

    def __init__(self, mode: int) -> None:
        self.mode = mode
        self._idle: collections.deque[Segment] = collections.deque(maxlen=MAX_IDLE_SEGMENTS)
        self._lent: set[Segment] = set()
        _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since segments are addresses in this process."""
        return Pool, (self.mode,)

    def take(self, size: int) -> Segment | None:
        """None if there is no room. A segment that is not given back is destroyed."""
        size = _size_class(size)
        return self._reuse(size) or self._create(size)

    def _reuse(self, size: int) -> Segment | None:
        for segment in reversed(tuple(self._idle)):  # The latest is likeliest to be in cache.
            if segment.size == size:
                try:
                    self._idle.remove(segment)
                except ValueError:  # Another thread was quicker.
                    continue
                segment.forked = False  # A child lets go of the idle ones.
                return segment
        return None

    def _create(self, size: int) -> Segment | None:
        with contextlib.suppress(OSError):
            while True:
                space = os.statvfs(_segments.DIRECTORY)
                total = space.f_blocks * space.f_frsize  # Zero if there is no limit.
                spare = space.f_bavail * space.f_frsize - min(total // 2, _RESERVE_BYTES)
                if total == 0 or size <= max(spare, mmap.PAGESIZE):
                    return Segment(size, self.mode)
                if size > spare + self._idle_bytes() or not self._evict():
                    break
        return None

    def give(self, segment: Segment) -> None:
        """Only for a segment that the server is known to have done with."""
        if segment.linked and segment.reusable:
            self._idle.append(segment)
            while self._idle_bytes() > MAX_IDLE_BYTES and self._evict():
                pass

    def lend(self, segment: Segment, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The result in `segment`, which comes back to the pool once nothing refers to it."""
        if len(self._lent) >= MAX_LENT_SEGMENTS:
            copy = segment.array(shape, dtype).copy()
            self.give(segment)
            return copy
        self._lent.add(segment)
        return segment.array(shape, dtype, self._on_return)

    def _on_return(self, segment: Segment) -> None:
        if segment in self._lent:
            self._lent.discard(segment)
            self.give(segment)

    def close(self) -> None:
        self._idle = collections.deque(maxlen=0)

    def clear(self) -> None:
        """Destroys the idle segments now, and the lent ones when their arrays go."""
        self._lent.clear()
        self._idle.clear()

    def _idle_bytes(self) -> int:
        return sum([segment.size for segment in tuple(self._idle)])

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
        for segment in tuple(pool._lent):
            pool._lent.discard(segment)
            segment.make_private()


def _clear_all() -> None:
    for pool in list(_pools):
        pool.clear()


os.register_at_fork(after_in_child=_clear_all)
