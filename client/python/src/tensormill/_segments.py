"""The client's shared memory, and how an array is found in it.

Arrays know only a segment's address, so other memory can be mapped there under them. That is how
they are taken away from a forked child, and from a request that the server may yet carry out.
"""

import bisect
import contextlib
import ctypes
import errno
import mmap
import resource
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill import _memfd
from tensormill._dlpack import for_reading, is_foreign
from tensormill._memfd import Memfd, unless_refused

MAX_SEGMENTS = 4096  # As many as a connection can attach.

# Re-entrant, because a segment can be collected while its own thread holds it. A fork holds it.
lock = threading.RLock()
_starts: list[int] = []  # Sorted.
_by_start: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()


class Segment:
    """A new memfd, mapped. Raises OSError if there is no room.

    memfd: None once the server may no longer be given it.
    reusable: False once a request that names it has been abandoned.
    forked: whether it has been through a fork, so that other processes may map it.
    """

    def __init__(self, size: int) -> None:
        # Each keeps a descriptor for later connections, and most of those are left to the program.
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, MAX_SEGMENTS)
        if len(_starts) >= most or not _memfd.has_room(size):
            raise OSError(errno.ENOMEM, "no room for shared memory")
        self.size = size
        self.reusable, self.forked = True, False
        self.memfd: Memfd | None = Memfd(size)
        self._leaving: Memfd | None = None  # What it maps until its writers have done.
        self._writers: set[object] = set()
        self.start = self.memfd.map(mmap.MAP_SHARED | mmap.MAP_POPULATE)
        # Not at exit, when other threads and handlers may still use the memory.
        weakref.finalize(self, _destroy, self.start, size).atexit = False
        self.buffer: Any = (ctypes.c_char * size).from_address(self.start)
        with lock:
            bisect.insort(_starts, self.start)
            _by_start[self.start] = self

    def begin_write(self, request: object) -> Memfd | None:
        """What the server may write to, until `end_write`."""
        with lock:
            # After a fork it could not be moved away from an abandoned request.
            if self.forked or self.memfd is None:
                return None
            self._writers.add(request)
            return self.memfd

    def end_write(self, request: object, size: int, abandoned: bool) -> None:
        """After an abandoned write of `size` bytes, moves the arrays out of the server's reach."""
        with lock:
            self._writers.discard(request)
            if abandoned and size == self.size and self.memfd is not None:
                # No other thread can be using any of it, so nothing is lost during the copy.
                with unless_refused():
                    return self._move()
            if abandoned or self._leaving is not None:
                self.make_private(copy=True)

    def _move(self) -> None:
        memfd = Memfd(self.size)
        with open(memfd.descriptor, "wb", closefd=False) as file:
            file.write(self.buffer)
        self.memfd = None  # So that an interrupt cannot leave it naming other memory.
        memfd.map(mmap.MAP_SHARED | mmap.MAP_POPULATE, self.start)
        self.memfd = memfd

    def make_private(self, *, copy: bool) -> None:
        """Turns it into ordinary memory with the same contents, once its writers have done.

        Without `copy`, a page follows the file until it is written to here.
        """
        self._leaving, self.memfd = self._leaving or self.memfd, None
        if self._leaving is not None and not self._writers:
            flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if copy else 0)
            self._leaving.map(flags, self.start)
            self._leaving = None

    def array(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        release: Callable[["Segment"], None] | None = None,
    ) -> NDArray[Any]:
        """An array at the segment's start. `release` is called once it and its views are gone."""
        lease = _Lease(self.size, _BYTE, self.buffer)
        array: NDArray[Any] = np.ndarray(shape, dtype, lease)
        lease.segment, lease.array, lease.release = self, weakref.ref(array), release
        return array


_BYTE = np.dtype(np.uint8)


class _Lease(np.ndarray[Any, Any]):
    """The base of an array, which keeps its segment alive."""

    segment: Segment
    array: Callable[[], object] = object
    release: Callable[[Segment], None] | None = None

    def __del__(self) -> None:
        if self.release is not None:
            self.release(self.segment)


def locate(array: NDArray[Any]) -> tuple[Segment, int] | None:
    """The segment that holds an array, and the offset of its first element.

    A view is found by its address, so it may have been through another library.
    """
    if (base := array.base) is None:
        return None
    if type(base) is _Lease and base.array() is array:
        return base.segment, 0
    if type(base) is np.ndarray and base.flags.owndata:
        return None
    address = array.__array_interface__["data"][0]
    with lock:
        after = bisect.bisect(_starts, address)
        segment = _by_start.get(_starts[after - 1]) if 0 < after <= len(_starts) else None
    if segment is None or not 0 <= address - segment.start < segment.size:
        return None
    return segment, address - segment.start


def is_shared(array: Any) -> bool:
    """Whether an array lies in this client's shared memory, as one from `Client.empty` does."""
    if is_foreign(array):
        array = for_reading(array)
    return (place := locate(array)) is not None and place[0].memfd is not None


def _destroy(start: int, size: int) -> None:
    with lock, contextlib.suppress(ValueError):
        _starts.remove(start)
    _memfd.unmap(start, size)


def before_fork() -> None:
    for segment in list(_by_start.values()):
        segment.forked = True


def in_child() -> None:
    """The calls that were under way go on only in the parent."""
    for segment in list(_by_start.values()):
        segment._writers.clear()
        if segment._leaving is not None:
            segment.make_private(copy=True)
