"""POSIX shared-memory segments: how they are made, found by address, and cleaned up.

A segment is unlinked when its last array goes, or else at exit. Its mappings hold a lock on it, so
what a killed process leaves behind can be told from what is in use, from any container that shares
the directory, and the next client removes it.

Arrays know only a segment's address, so other memory can be mapped there under them. That is how
they are taken away from a forked child, and from a request that the server may yet carry out.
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
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED, _MREMAP_FIXED = 0x10, 0x3  # The second includes MREMAP_MAYMOVE.

# Re-entrant, because a segment can be collected while its own thread holds the lock.
_lock = threading.RLock()
_starts: list[int] = []  # Sorted.
_by_start: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    """Maps at any address, or in one step in place of what is at `address`."""
    flags |= 0 if address is None else _MAP_FIXED
    start: int = _libc.mmap(address, size, _READ_WRITE, flags, descriptor, 0)
    if start == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return start


class Segment:
    """A new segment of zeros, mapped. Raises OSError if there is no room."""

    def __init__(self, size: int, mode: int) -> None:
        _sweep_once(os.getpid())
        self.size = size
        self.creator = os.getpid()
        self.linked = True  # Whether the server can be given its name, as far as is known.
        self.reusable = True  # False once a request that names it has been abandoned.
        self.forked = False  # Whether it has been through a fork, so that others may map it.
        self._mode = mode
        self._writers: set[object] = set()
        self._exposed = False  # Whether an abandoned request can still write to its arrays.
        self._map_new_file(None)
        with _lock:
            bisect.insort(_starts, self.start)
            _by_start[self.start] = self

    def _map_new_file(self, address: int | None) -> None:
        """With an address, the file takes the place and the contents of the memory there."""
        path = DIRECTORY / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(8)}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.fchmod(descriptor, self._mode)
            # A mere truncate would succeed in a full directory, and raise SIGBUS at a later write.
            os.posix_fallocate(descriptor, 0, self.size)
            if address is not None:
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(self.array((self.size,), np.dtype(np.uint8)).data)
            self.start = _map(address, self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE, descriptor)
        except BaseException:
            path.unlink()
            raise
        finally:
            os.close(descriptor)
        if address is not None:
            self._finalizer.detach()
            self.path.unlink(missing_ok=True)
        self.name: str = path.name
        self.path: Path = path
        remains = (path, self.creator, self.start, self.size)
        self._finalizer: Any = weakref.finalize(self, _destroy, *remains)
        self._finalizer.atexit = False  # Other threads and handlers may still use the memory then.

    def begin_write(self, request: object) -> None:
        """Notes that the server is about to be asked to write here."""
        with _lock:
            self._writers.add(request)

    def end_write(self, request: object, size: int, abandoned: bool) -> None:
        """After an abandoned write of `size` bytes, moves the arrays out of the server's reach."""
        with _lock:
            self._writers.discard(request)
            if abandoned and size == self.size:
                # No other thread can be using any of it, so nothing is lost during the copy.
                with contextlib.suppress(OSError):
                    return self._map_new_file(self.start)
            if abandoned:
                self._exposed, self.linked = True, False
            if self._exposed and not self._writers:  # The others' results must arrive first.
                self.make_private()

    def make_private(self) -> None:
        """Turns it into ordinary memory with the same contents, at the same address."""
        # A private page follows the file until it is written to, and populating counts as that.
        flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if self._exposed else 0)
        self.linked = self._exposed = False
        try:
            with self.path.open("rb") as file:
                _map(self.start, self.size, flags, file.fileno())
        except OSError:  # Somebody has removed the file. A copy is slower, and is not one step.
            copy = _map(None, self.size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
            ctypes.memmove(copy, self.start, self.size)
            old, new, size = (ctypes.c_size_t(n) for n in (copy, self.start, self.size))
            _libc.mremap(old, size, size, _MREMAP_FIXED, new)
        self.path.unlink(missing_ok=True)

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


def note_fork() -> None:
    for reference in _by_start.valuerefs():
        if (segment := reference()) is not None:
            segment.forked = True


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
