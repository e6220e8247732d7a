"""POSIX shared-memory segments: how they are made, found by address, and cleaned up.

A segment is unlinked when its last array goes, or else at exit. Its mappings hold a lock on it, so
what a killed process leaves behind can be told from what is in use, from any container that shares
the directory, and the next client removes it.
"""

import atexit
import bisect
import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DIRECTORY = Path("/dev/shm")
_PREFIX = "tensormill-py-"

# Before Python 3.13 an mmap.mmap keeps a descriptor open, and a thousand arrays would use them up.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

# Re-entrant, because a segment can be collected while its own thread holds the lock.
_lock = threading.RLock()
_starts: list[int] = []  # Sorted.
_by_start: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()


class Segment:
    """A new segment of zeros, mapped. Raises OSError if there is no room."""

    def __init__(self, size: int, mode: int) -> None:
        _sweep_once(os.getpid())
        self.name = f"{_PREFIX}{os.getpid()}-{secrets.token_hex(8)}"
        self.size = size
        self.path = DIRECTORY / self.name
        self.creator = os.getpid()
        self.linked = True  # As far as is known.
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.fchmod(descriptor, mode)
            # A mere truncate would succeed in a full directory, and raise SIGBUS at a later write.
            os.posix_fallocate(descriptor, 0, size)
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE
            self.start: int = _libc.mmap(None, size, access, flags, descriptor, 0)
            if self.start == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        except BaseException:
            self.path.unlink()
            raise
        finally:
            os.close(descriptor)
        with _lock:
            bisect.insort(_starts, self.start)
            _by_start[self.start] = self
        # Not at exit, when other threads and handlers may still use the memory.
        weakref.finalize(self, _destroy, self.path, self.creator, self.start, size).atexit = False

    def check_linked(self) -> bool:
        self.linked = self.linked and self.path.exists()
        return self.linked

    def array(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        release: Callable[["Segment"], None] | None = None,
    ) -> NDArray[Any]:
        """An array at the segment's start. `release` is called once it and its views are gone."""
        return np.ndarray(shape, dtype, np.asarray(_Lease(self, release)))


class _Lease:
    """The base of an array, which keeps its segment alive."""

    def __init__(self, segment: Segment, release: Callable[[Segment], None] | None) -> None:
        self._segment = segment
        self._release = release
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (segment.size,),
            "data": (segment.start, False),
        }

    def __del__(self) -> None:
        if self._release is not None:
            self._release(self._segment)


def locate(array: NDArray[Any]) -> tuple[Segment, int] | None:
    """The segment that holds an array, and the offset of its first element.

    This goes by address, so it also finds a view that has been through another library.
    """
    if array.base is None:
        return None
    address = array.ctypes.data
    with _lock:
        after = bisect.bisect(_starts, address)
        segment = _by_start.get(_starts[after - 1]) if 0 < after <= len(_starts) else None
    if segment is None or not segment.linked or not 0 <= address - segment.start < segment.size:
        return None
    return segment, address - segment.start


def is_shared(array: NDArray[Any]) -> bool:
    """Whether an array lies in this client's shared memory, as one from `Client.empty` does."""
    return locate(array) is not None


def _destroy(path: Path, creator: int, start: int, size: int) -> None:
    with _lock:
        _starts.remove(start)
    if creator == os.getpid():
        path.unlink(missing_ok=True)
    _libc.munmap(start, size)


def _sweep() -> None:
    """Unlinks the segments of this package that no client has mapped."""
    for path in DIRECTORY.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                # One with no size is being made, and may not be locked yet.
                if os.fstat(descriptor).st_size > 0:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
            finally:
                os.close(descriptor)


@functools.cache
def _sweep_once(_process: int) -> None:
    _sweep()


@atexit.register
def _clean_up() -> None:
    for reference in _by_start.valuerefs():
        if (segment := reference()) is not None and segment.creator == os.getpid():
            segment.linked = False
            segment.path.unlink(missing_ok=True)
    _sweep()  # Workers of multiprocessing end without running exit handlers.


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
