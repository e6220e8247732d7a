"""The client's shared memory: sealed memfds, how they are made and how they are found by address.

Arrays know only a segment's address, so other memory can be mapped there under them. That is how
they are taken away from a forked child, and from a request that the server may yet carry out.
"""

import bisect
import contextlib
import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import re
import resource
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_SEGMENTS = 4096  # As many as a connection can attach.

# Many builds of Python lack os.memfd_create, and mmap.mmap cannot map at a given address.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED = 0x10
_MFD_CLOEXEC_ALLOW_SEALING = 0x3
_F_ADD_SEALS, _SEAL_SHRINK_GROW_SEAL = 1033, 0x7
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_UNCHECKED_BYTES = 1 << 20

# Re-entrant, because a segment can be collected while its own thread holds it. A fork holds it.
lock = threading.RLock()
_starts: list[int] = []  # Sorted.
_by_start: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()
_serials = itertools.count()


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Suppresses the system's errors, but not one like a signal handler's TimeoutError."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    """Maps at any address, or in one step in place of what is at `address`."""
    flags |= 0 if address is None else _MAP_FIXED
    return _checked(_libc.mmap(address, size, _READ_WRITE, flags, descriptor, 0))


def _spare_bytes() -> int:
    """Half of what this process could have. A memfd has no limit but the out-of-memory killer."""
    available = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    limits = [int(available[1]) << 10 if available else 0]
    for path in _CGROUP_LIMITS:
        with unless_refused(), contextlib.suppress(ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits) // 2


def _has_room(size: int) -> bool:
    """Each segment keeps a descriptor for later connections, and most are left to the program."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    few = len(_starts) < min(descriptors // 4, MAX_SEGMENTS)
    return few and (size <= _UNCHECKED_BYTES or size <= _spare_bytes())


class Memfd:
    """A file of zeros as the server takes it. Connections detach it once nothing refers to it."""

    __slots__ = ("__weakref__", "descriptor", "serial")

    def __init__(self, size: int) -> None:
        if not hasattr(_libc, "memfd_create"):
            raise OSError(errno.ENOSYS, "this system has no memfds")
        self.serial = next(_serials)
        self.descriptor = _checked(_libc.memfd_create(b"tensormill", _MFD_CLOEXEC_ALLOW_SEALING))
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        if size:
            os.posix_fallocate(self.descriptor, 0, size)
        fcntl.fcntl(self.descriptor, _F_ADD_SEALS, _SEAL_SHRINK_GROW_SEAL)


class Segment:
    """A new memfd, mapped. Raises OSError if there is no room.

    memfd: None once the server may no longer be given it.
    reusable: False once a request that names it has been abandoned.
    forked: whether it has been through a fork, so that other processes may map it.
    """

    def __init__(self, size: int) -> None:
        if not _has_room(size):
            raise OSError(errno.ENOMEM, "no room for shared memory")
        self.size = size
        self.reusable, self.forked = True, False
        self.memfd: Memfd | None = Memfd(size)
        self._leaving: Memfd | None = None  # What it maps until its writers have done.
        self._writers: set[object] = set()
        self.start = _map(None, size, mmap.MAP_SHARED | mmap.MAP_POPULATE, self.memfd.descriptor)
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
        _map(self.start, self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE, memfd.descriptor)
        self.memfd = memfd

    def make_private(self, *, copy: bool) -> None:
        """Turns it into ordinary memory with the same contents, once its writers have done.

        Without `copy`, a page follows the file until it is written to here.
        """
        self._leaving, self.memfd = self._leaving or self.memfd, None
        if self._leaving is not None and not self._writers:
            flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if copy else 0)
            _map(self.start, self.size, flags, self._leaving.descriptor)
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
    address = array.__array_interface__["data"][0]
    with lock:
        after = bisect.bisect(_starts, address)
        segment = _by_start.get(_starts[after - 1]) if 0 < after <= len(_starts) else None
    if segment is None or not 0 <= address - segment.start < segment.size:
        return None
    return segment, address - segment.start


def is_shared(array: NDArray[Any]) -> bool:
    """Whether an array lies in this client's shared memory, as one from `Client.empty` does."""
    return (place := locate(array)) is not None and place[0].memfd is not None


def _destroy(start: int, size: int) -> None:
    with lock, contextlib.suppress(ValueError):
        _starts.remove(start)
    _libc.munmap(start, size)


def before_fork() -> None:
    for segment in list(_by_start.values()):
        segment.forked = True


def in_child() -> None:
    """The calls that were under way go on only in the parent."""
    for segment in list(_by_start.values()):
        segment._writers.clear()
        if segment._leaving is not None:
            segment.make_private(copy=True)
