"""Starts the servers that a benchmark calls."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensormill

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSORMILL_BUILD", ROOT / "build")).resolve()
SERVER = BUILD / "bin" / "tensormill-server"
THREADS = len(os.sched_getaffinity(0))


def cpu_seconds(pid: int) -> float:
    """All of a process's, to the nanosecond. Linux numbers a process's clock this way."""
    return time.clock_gettime(~pid << 3 | 2)


def children(pid: int) -> list[int]:
    """Those of a server are its networks' workers."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                found.append(int(path.parent.name))
    return found


@contextlib.contextmanager
def running(command: Sequence[object], **environment: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program for the length of the block, and shows its log if the block fails."""
    with tempfile.TemporaryFile("w+") as log:
        words = [str(word) for word in command]
        with subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | environment) as child:
            try:
                yield child
            except Exception:
                log.seek(0)
                print(log.read())
                raise
            finally:
                child.terminate()


@contextlib.contextmanager
def own_server(
    *flags: object, gpu_module: str = "none", program: Path = SERVER
) -> Iterator[tuple[tensormill.Client, int]]:
    """A client of a new server, and that server's process id. With "" it finds its GPU module."""
    with tempfile.TemporaryDirectory() as directory:
        address = f"unix:{directory}/tensormill.sock"
        command = [program, "--listen", address, *flags]
        command += [] if "--metrics" in flags else ["--metrics", "127.0.0.1:0"]
        command += ["--gpu-module", gpu_module] if gpu_module else []
        with (
            running(command, XDG_STATE_HOME=directory) as server,
            tensormill.Client(address, wait_for_server=10) as client,
        ):
            if not client.is_serving():
                raise RuntimeError("the server did not start")
            yield client, server.pid
