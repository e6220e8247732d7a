"""Sealed memfds, which are the only memory that the server can be handed."""

import contextlib
import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path

# Many builds of Python lack os.memfd_create, and mmap.mmap cannot map at a given address.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25
_MFD_CLOEXEC_ALLOW_SEALING = 0x3
_F_ADD_SEALS, _SEAL_SHRINK_GROW_SEAL = 1033, 0x7

_HUGE_PAGE_BYTES = 2 << 20
_CGROUP = Path("/sys/fs/cgroup")
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # In versions 2 and 1.
_RESERVE_BYTES = 1 << 30
_UNCHECKED_BYTES = 1 << 20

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


def _sum_of(fields: str, path: Path) -> int:
    return sum(map(int, re.findall(rf"^(?:{fields}):? +(\d+)", path.read_text(), re.MULTILINE)))


def has_room(size: int) -> bool:
    """Whether it leaves a reserve on the host and in the container: 1 GiB, or else a quarter.

    Nothing else limits a memfd but the out-of-memory killer.
    """
    if size <= _UNCHECKED_BYTES:
        return True
    total, free = (_sum_of(f, Path("/proc/meminfo")) << 10 for f in ("MemTotal", "MemAvailable"))
    for path in (_CGROUP / name for name in _CGROUP_LIMITS):
        with unless_refused(), contextlib.suppress(ValueError):
            limit = int(path.read_text())
            used = _sum_of("anon|rss|shmem", path.with_name("memory.stat"))
            total, free = min(total, limit), min(free, limit - used)
    return size <= free - min(total // 4, _RESERVE_BYTES)


def unmap(start: int, size: int) -> None:
    _libc.munmap(start, size)


def _reserve(size: int) -> int:
    """Addresses for `size` bytes, from the start of a huge page."""
    size, flags = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    first = _checked(_libc.mmap(None, size + _HUGE_PAGE_BYTES, 0, flags, -1, 0))
    skipped = -first % _HUGE_PAGE_BYTES
    unmap(first, skipped)
    unmap(first + skipped + size, _HUGE_PAGE_BYTES - skipped)
    return first + skipped


class Memfd:
    """A file of zeros with all its pages. Connections detach it once nothing refers to it."""

    __slots__ = ("__weakref__", "_size", "descriptor", "serial")

    def __init__(self, size: int) -> None:
        if not hasattr(_libc, "memfd_create"):
            raise OSError(errno.ENOSYS, "this system has no memfds")
        self._size, self.serial = size, next(_serials)
        self.descriptor = _checked(_libc.memfd_create(b"tensormill", _MFD_CLOEXEC_ALLOW_SEALING))
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        if size >= _HUGE_PAGE_BYTES:
            self._ask_for_huge_pages()
        if size:
            os.posix_fallocate(self.descriptor, 0, size)
        fcntl.fcntl(self.descriptor, _F_ADD_SEALS, _SEAL_SHRINK_GROW_SEAL)

    def map(self, flags: int, address: int | None = None) -> int:
        """Maps it at any address, or in one step in place of what is at `address`."""
        if address is None and self._size >= _HUGE_PAGE_BYTES:
            address = _reserve(self._size)
        flags |= 0 if address is None else _MAP_FIXED
        access = mmap.PROT_READ | mmap.PROT_WRITE
        return _checked(_libc.mmap(address, self._size, access, flags, self.descriptor, 0))

    def _ask_for_huge_pages(self) -> None:
        """They are quicker to map and to read. Where Linux will not give them, nothing is lost."""
        os.ftruncate(self.descriptor, self._size)
        for offset in range(0, self._size, _HUGE_PAGE_BYTES):  # It skips a range with no page.
            os.posix_fallocate(self.descriptor, offset, 1)
        start = self.map(mmap.MAP_SHARED)
        try:
            _libc.madvise(start, self._size, _MADV_COLLAPSE)
        finally:
            unmap(start, self._size)
