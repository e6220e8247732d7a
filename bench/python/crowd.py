"""What idle and stalled HTTP connections cost the callers beside them.

Each of the two ports gets 1,000 connections that send nothing, and 100 that stop in the middle of a
request: in its head, in a small body, or in a large one.
"""

import contextlib
import http.client
import json
import resource
import socket
import statistics
import time
from collections.abc import Iterator

import numpy as np

from servers import own_server
from timing import Call, Contender, heading, row, take_turns

HOST, HTTP_PORT, METRICS_PORT = "127.0.0.1", 20153, 20155
PATH = "/v2/models/ReduceSum/infer"
HEAD = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\n".encode()
STALLS = [HEAD, *(HEAD + b"Content-Length: %d\r\n\r\n{" % size for size in (1000, 2_800_000))]


def exchange(
    port: int, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> Iterator[Call]:
    """Each call has a new connection, which is what a crowd could keep out."""

    def call() -> None:
        with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
            connection.request("POST" if body else "GET", path, body, headers or {})
            reply = connection.getresponse()
            if not reply.read() or reply.status != 200:
                raise RuntimeError(f"{path} gave {reply.status}")

    while True:
        yield call


def summing(count: int) -> Iterator[Call]:
    x = np.ones(count, np.float32)
    tensor = {"shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return exchange(HTTP_PORT, PATH, text + x.tobytes(), headers)


@contextlib.contextmanager
def crowd() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for port in (HTTP_PORT, METRICS_PORT):
            for first in [b""] * 1000 + [STALLS[i % 3] for i in range(100)]:
                stack.enter_context(socket.create_connection((HOST, port))).sendall(first)
        yield


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    calls = [
        Contender("a tiny call", summing(16)),
        Contender("a call with 2.8 MB", summing(700_000)),
        Contender("a scrape", exchange(METRICS_PORT, "/metrics")),
    ]
    seconds: dict[tuple[str, bool], list[float]] = {}
    with own_server("--http", f"{HOST}:{HTTP_PORT}", "--metrics", f"{HOST}:{METRICS_PORT}"):
        for crowded in (False, True) * 3:
            with crowd() if crowded else contextlib.nullcontext():
                time.sleep(0.5)
                take_turns(calls, rounds=2, turn_seconds=0.2)
            for call in calls:
                seconds.setdefault((call.name, crowded), []).extend(call.seconds)
    heading("µs", "alone", "in the crowd", "ratio", "ratio of the 99th percentiles")
    for call in calls:
        both = seconds[call.name, False], seconds[call.name, True]
        alone, beside = (statistics.median(times) * 1e6 for times in both)
        tail = np.percentile(both[1], 99) / np.percentile(both[0], 99)
        row(call.name, f"{alone:.0f}", f"{beside:.0f}", f"{beside / alone:.2f}", f"{tail:.2f}")


if __name__ == "__main__":
    main()
