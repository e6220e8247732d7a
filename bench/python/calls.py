"""What a call from Python costs apart from its work, beside a bare round trip on a Unix socket."""

import argparse
import asyncio
import contextlib
import itertools
import socket
import subprocess
import time
from collections.abc import Iterator

import numpy as np

import tensormill
from servers import ROOT, cpu_seconds, own_server
from timing import Call, Contender, heading, row, take_turns

REST_SECONDS = 0.005
CALLS_A_SECOND = 40


@contextlib.contextmanager
def echo() -> Iterator[Call]:
    """Sends 200 bytes to `cat`, and reads them back."""
    ours, theirs = socket.socketpair()
    message = bytes(200)

    def call() -> bytes:
        ours.send(message)
        return ours.recv(len(message))

    with theirs, subprocess.Popen(["cat"], stdin=theirs.fileno(), stdout=theirs.fileno()), ours:
        yield call


def _rested(call: Call) -> Iterator[Call]:
    while True:
        time.sleep(REST_SECONDS)
        yield call


def workloads(client: tensormill.Client) -> dict[str, Call]:
    random = np.random.default_rng(0)
    tiny = random.random((4, 4), np.float32)
    scores, heads = client.empty((1, 80, 8400), np.float32), client.empty((1, 84, 2100), np.float32)
    scores[:], heads[:] = random.random(scores.shape), random.random(heads.shape) / 10
    if client.argmax(tiny) != tiny.argmax():
        raise SystemExit("the result is wrong")
    timed, request = client.with_options(timeout=10), tensormill.Request()
    request.argmax(request.map(request.input("x"), 2, "multiply"))
    kept = tensormill.Resident("kept", tensormill.Fill((4, 4), np.float32), transient=True)
    return {
        "argmax f32 4x4": lambda: client.argmax(tiny),
        "the same, with a timeout": lambda: timed.argmax(tiny),
        "a Request of two steps on it": lambda: client.run(request, [tiny]),
        "adding it to a resident tensor": lambda: client.map(kept, tiny, "add", out=kept),
        "argmax f32 1x80x8400, shared": lambda: client.argmax(scores, 1),
        "yolo_detections 1x84x2100, shared": lambda: client.run("yolo_detections", [heads]),
    }


def latency(calls: dict[str, Call], rounds: int) -> None:
    print("Medians in µs, ± half the interquartile range.\n")
    heading("call", "in a loop", "÷ the echo", "after 5 ms of rest", "÷ the echo")
    looped = [Contender(name, itertools.repeat(call)) for name, call in calls.items()]
    rested = [Contender(name, _rested(call)) for name, call in calls.items()]
    take_turns(looped, rounds, turn_seconds=0.03)
    take_turns(rested, rounds, turn_seconds=0.1)
    for hot, cold in zip(looped, rested, strict=True):
        ratios = hot.median / looped[0].median, cold.median / rested[0].median
        row(hot.name, hot, f"{ratios[0]:.1f}", cold, f"{ratios[1]:.1f}")
    print()


def other_ways(address: str, tcp_address: str, rounds: int) -> None:
    tiny = np.ones((4, 4), np.float32)
    heading("argmax f32 4x4, in a loop", "Client", "AsyncClient")

    async def awaited(address: str) -> Contender:
        timed = Contender("", iter(()))
        async with tensormill.AsyncClient(address) as client:
            for _ in range(100 * rounds):
                start = time.perf_counter()
                await client.argmax(tiny)
                timed.seconds.append(time.perf_counter() - start)
        return timed

    def blocking(address: str) -> Contender:
        with tensormill.Client(address) as client:
            timed = Contender("", itertools.repeat(lambda: client.argmax(tiny)))
            take_turns([timed], rounds, turn_seconds=0.03)
        return timed

    for name, where in (("the Unix socket", address), ("TCP", tcp_address)):
        row(name, blocking(where), asyncio.run(awaited(where)))
    print()


def cpu_time(calls: dict[str, Call], server: int, seconds: float) -> None:
    def spent(call: Call) -> tuple[float, float]:
        """The share of a core that this process takes, and that the server does."""
        start, before = time.monotonic(), (time.process_time(), cpu_seconds(server))
        for turn in range(round(seconds * CALLS_A_SECOND)):
            call()
            time.sleep(max(0, start + (turn + 1) / CALLS_A_SECOND - time.monotonic()))
        used = time.process_time() - before[0], cpu_seconds(server) - before[1]
        return used[0] / seconds, used[1] / seconds

    pacing, idle = spent(lambda: None)
    print(f"Idle, with a client connected, the server takes {idle:.2%} of a core.")
    print(f"CPU time for each of {CALLS_A_SECOND} calls a second, in µs, less the pacing's.\n")
    heading("call", "client", "server", "both")
    for name, call in calls.items():
        ours, theirs = spent(call)
        shares = (ours - pacing, theirs, ours - pacing + theirs)
        row(name, *(f"{share / CALLS_A_SECOND * 1e6:.0f}" for share in shares))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="turns that each call gets")
    parser.add_argument("--seconds", type=float, default=3, help="for each CPU time; 0 skips them")
    flags = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        tcp_address = f"127.0.0.1:{probe.getsockname()[1]}"
    server = own_server("--models", ROOT / "pipelines", "--listen", tcp_address)
    with server as (client, pid), echo() as bare:
        calls = workloads(client)
        latency({"the echo": bare, **calls}, flags.rounds)
        if flags.seconds:
            chosen = {name: call for name, call in calls.items() if " f32 " in name}
            cpu_time(chosen, pid, flags.seconds)
        other_ways(client.address, tcp_address, flags.rounds)


if __name__ == "__main__":
    main()
