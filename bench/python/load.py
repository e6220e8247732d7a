"""What a server costs when idle, and how much useful work it does when overloaded."""

import argparse
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from servers import BUILD, cpu_seconds, own_server
from tensormill import _schema
from timing import heading, row

DEADLINE_SECONDS = 0.25


def idle(seconds: float) -> None:
    command = [str(BUILD / "bin" / "tensormill-server"), "--listen", "127.0.0.1:0"]
    command += ["--metrics", "127.0.0.1:0", "--gpu-module", "none"]
    starts = []
    for last in (False,) * 4 + (True,):
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            next(line for line in server.stderr or () if line.endswith("ready\n"))
            starts.append(time.perf_counter() - start)
            if last:
                before = cpu_seconds(server.pid)
                time.sleep(seconds)
                share = (cpu_seconds(server.pid) - before) / seconds
                status = Path(f"/proc/{server.pid}/status").read_text()
            server.terminate()
    megabytes = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6
    print(f"With no GPU: ready in {statistics.median(starts):.3f} s; then, idle,", end=" ")
    print(f"{share:.2%} of a core and {megabytes:.0f} MB.\n")


def _arrivals(rate: float, seconds: float) -> Iterator[None]:
    start = time.monotonic()
    for number in range(round(rate * seconds)):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        yield


def overload(address: str, seconds: float) -> None:
    ones = {"dtype": "FLOAT32", "shape": [1 << 26], "fill": {"int_value": 1}}
    step = {"reduce": {"op": "LOG_SUM_EXP"}}
    request = _schema.encode(_schema.RunRequest, inputs=[ones], steps=[step])
    with grpc.insecure_channel(address) as channel:
        run: Any = channel.unary_unary(_schema.SERVICE + "Run")
        start = time.perf_counter()
        for call in [run.future(request) for _ in range(100)]:
            call.result()
        capacity = 100 / (time.perf_counter() - start)
        print(
            f"Unary calls of {1000 / capacity:.0f} ms each arrive at a fixed rate, with a deadline"
        )
        print(f"of {DEADLINE_SECONDS} s. Goodput counts those that succeed, in a second.\n")
        goodputs = {}
        for load in (0.5, 0.9, 1, 2, 4):
            start = time.perf_counter()
            arrivals = _arrivals(load * capacity, seconds)
            calls = [run.future(request, timeout=DEADLINE_SECONDS) for _ in arrivals]
            good = sum(call.code() == grpc.StatusCode.OK for call in calls)
            goodputs[load] = good / (time.perf_counter() - start)
    heading("offered ÷ capacity", "goodput", "÷ its peak")
    for load, goodput in goodputs.items():
        row(load, f"{goodput:.1f}", f"{goodput / max(goodputs.values()):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    flags = parser.parse_args()
    idle(flags.seconds)
    with own_server() as (client, _):
        overload(client.address, flags.seconds)


if __name__ == "__main__":
    main()
