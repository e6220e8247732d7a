"""What saving and restoring a large resident tensor cost."""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from servers import BUILD, own_server
from tensormill import Client, Fill, Resident
from timing import heading, row

LARGE = Resident("large")
SAVED = Resident("large", durable=True)


def mebibytes(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def small_calls(client: Client, goes_on: Callable[[], bool]) -> list[float]:
    """The seconds of updates to another tensor, one after the other."""
    small = Resident("small", Fill(1024, np.int32))
    seconds = []
    while goes_on():
        start = time.perf_counter()
        client.scatter(small, [[5]], 1, reduction="add", out=small)
        seconds.append(time.perf_counter() - start)
    return seconds


def for_seconds(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def save(client: Client, pid: int, size: int, rounds: int) -> None:
    quiet: list[float] = []
    saving: list[float] = []
    durations = []
    with ThreadPoolExecutor(1) as thread, Client(client.address) as writer:
        for value in range(1, rounds + 1):
            writer.put_resident(LARGE, Fill(size, np.uint8, value))
            quiet += small_calls(client, for_seconds(2))
            start = time.perf_counter()
            saved = thread.submit(writer.scatter, LARGE, [[0]], 0, out=SAVED)
            saving += small_calls(client, lambda saved=saved: not saved.done())  # type: ignore[misc]
            saved.result()
            durations.append(time.perf_counter() - start)

        writer.put_resident(LARGE, Fill(size, np.uint8, 0))
        time.sleep(7)  # The pool gives back the tensor that this replaced.
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        before = mebibytes(pid, "VmRSS")
        saved = thread.submit(writer.scatter, LARGE, [[0]], 1, out=SAVED)
        while not saved.done():
            client.scatter(LARGE, [[size - 1]], 1, reduction="add", out=LARGE)
        extra = mebibytes(pid, "VmHWM") - before

    heading("small calls, in µs", "count", "median", "99th percentile", "÷ quiet")
    usual = np.percentile(quiet, 99)
    for name, seconds in (("quiet", quiet), ("during saves", saving)):
        median, tail = np.percentile(seconds, [50, 99])
        row(name, len(seconds), f"{median * 1e6:.0f}", f"{tail * 1e6:.0f}", f"{tail / usual:.2f}")
    print(f"\nA save of all {size >> 20} MiB takes {statistics.median(durations):.1f} s.")
    print(f"Updates in place during one take {extra:.0f} MiB more at the peak.")


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def restore(directory: Path, size: int) -> None:
    file = directory / "tensors.db"
    heading("the file is", "reading it, in s", "ready, in s")
    for name, prepare in (("on disk", drop_from_cache), ("in the page cache", Path.stat)):
        reads, starts = [], []
        for _ in range(3):
            prepare(file)
            start = time.perf_counter()
            with file.open("rb", buffering=0) as reader:
                buffer = bytearray(1 << 20)
                while reader.readinto(buffer):
                    pass
            reads.append(time.perf_counter() - start)
            prepare(file)
            start = time.perf_counter()
            with own_server("--state-dir", directory) as (client, _):
                [info] = client.list_residents("large")
                starts.append(time.perf_counter() - start)
            if info.nbytes != size:
                raise RuntimeError("the tensor did not come back")
        row(name, f"{statistics.median(reads):.2f}", f"{statistics.median(starts):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    size = flags.mebibytes << 20
    # Not /tmp, which is often in memory.
    with tempfile.TemporaryDirectory(dir=BUILD) as directory:
        with own_server("--state-dir", directory, "--save-seconds", 3600) as (client, pid):
            save(client, pid, size, flags.rounds)
        print()
        restore(Path(directory), size)


if __name__ == "__main__":
    main()
