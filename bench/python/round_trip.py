"""Times a call from Python, by shared memory, against doing the same in the caller's process."""

import argparse
import contextlib
import os
import queue
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import tensormill
import workloads
from tensormill import _schema
from timing import Array, Contender, take_turns
from workloads import Workload

PEERS = ("numpy", "PyTorch", "ONNX Runtime", "OpenCV")
SIZES = {"1 KiB": 10, "16 KiB": 14, "64 KiB": 16, "256 KiB": 18, "1 MiB": 20, "4 MiB": 22}
SIZES |= {"16 MiB": 24}


@contextlib.contextmanager
def own_server(binary: Path, threads: int) -> Iterator[tensormill.Client]:
    with tempfile.TemporaryDirectory() as directory:
        address = f"unix:{directory}/tensormill.sock"
        command = [str(binary), "--listen", address, "--threads", str(threads)]
        command += ["--metrics", "127.0.0.1:0", "--gpu-module", "none"]
        log = Path(directory, "log")
        with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
            try:
                with tensormill.Client(address, wait_for_server=10) as client:
                    if not client.is_serving():
                        raise SystemExit(f"the server did not start:\n{log.read_text()}")
                    yield client
            finally:
                server.terminate()


class Trial:
    """One workload's data, and contenders that have been checked against it."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.contents = [workload.draw(np.random.default_rng(seed)) for seed in (0, 1)]
        self.expected = [workload.expected(*content) for content in self.contents]

    def _arrays(self, empty: Any) -> list[Array]:
        return [empty(x.shape, x.dtype) for x in (*self.contents[0], self.expected[0])]

    def is_right(self, contender: Contender) -> bool:
        for content, expected in zip(self.contents, self.expected, strict=True):
            result = np.asarray(contender.run(content)).reshape(expected.shape)
            close = self.workload.tolerance and np.allclose(
                result, expected, rtol=self.workload.tolerance, atol=0
            )
            if not (close or np.array_equal(result, expected)):
                return False
        return True

    def ours(self, client: tensormill.Client, *, shared: bool = True) -> Contender:
        arrays = self._arrays(client.empty if shared else np.empty)
        if shared and not all(map(tensormill.is_shared, arrays)):
            raise SystemExit("/dev/shm is too small: the benchmark needs 256 MiB")
        call = self.workload.tensormill
        contender = Contender("Tensormill", arrays[:-1], lambda: call(client, *arrays))
        if not self.is_right(contender):
            raise SystemExit(f"Tensormill's result is wrong for {self.workload.name}")
        return contender

    def peer(self, name: str) -> Contender | None:
        """The fastest of a peer's forms that give the right result."""
        arrays = self._arrays(np.empty)  # Its own memory, for which numpy asks for huge pages.
        forms = [form for peer, form in self.workload.peers if peer == name]
        right = [c for f in forms if self.is_right(c := Contender(name, arrays[:-1], f(*arrays)))]
        if len(right) > 1:
            take_turns(right, self.contents, rounds=1, turn_seconds=0.02)
        return min(right, key=lambda contender: contender.median, default=None)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def microseconds(contender: Contender) -> str:
    return f"{contender.median * 1e6:.0f} ±{contender.spread:.0%}"


def against_peers(client: tensormill.Client, chosen: Sequence[Workload], rounds: int) -> None:
    print("Medians in µs, ± half the interquartile range. The last column is the fastest peer's")
    print("time over Tensormill's.\n")
    heading("workload", *PEERS, "Tensormill", "speed-up")
    ratios = []
    for workload in chosen:
        trial = Trial(workload)
        ours = trial.ours(client)
        peers = [peer for name in PEERS if (peer := trial.peer(name))]
        take_turns([ours, *peers], trial.contents, rounds, turn_seconds=0.1)
        ratios.append(min(peer.median for peer in peers) / ours.median)
        cells = {name: "wrong result" for name, _ in workload.peers}
        cells |= {peer.name: microseconds(peer) for peer in peers}
        timings = [cells.get(name, "") for name in PEERS]
        row(workload.name, *timings, microseconds(ours), f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f} (the target is 2).\n")


def break_even(client: tensormill.Client, rounds: int) -> None:
    print("numpy's time over Tensormill's, by the inputs' size: below 1, numpy wins. Tensors are")
    print("from `client.empty`, and in brackets ordinary arrays, which are copied in and out.\n")
    heading("workload", *SIZES, "wins from")
    by_size = [workloads.of_size(1 << power) for power in SIZES.values()]
    for name in by_size[0]:
        ratios = []
        for sized in by_size:
            trial = Trial(sized[name])
            numpy, routes = (
                trial.peer("numpy"),
                [trial.ours(client, shared=s) for s in (True, False)],
            )
            assert numpy is not None
            take_turns([numpy, *routes], trial.contents, rounds, turn_seconds=0.025)
            ratios.append([numpy.median / route.median for route in routes])
        starts = [wins_from(column) for column in zip(*ratios, strict=True)]
        row(name, *(f"{a:.2f} ({b:.2f})" for a, b in ratios), f"{starts[0]} ({starts[1]})")
    print()


def wins_from(ratios: Sequence[float]) -> str:
    """The smallest size from which every ratio is over 1."""
    return next((size for i, size in enumerate(SIZES) if min(ratios[i:]) > 1), "never")


def overhead(client: tensormill.Client, rounds: int) -> None:
    print(
        "The sum of 16 floats, in µs. grpcio sends ready-made bytes and does not parse replies.\n"
    )
    x = np.ones(16, np.float32)
    tensor = {"dtype": "FLOAT32", "shape": x.shape, "raw": x.tobytes()}
    request = _schema.encode(_schema.RunRequest, inputs=[tensor], steps=[{"reduce": {"op": "SUM"}}])
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with grpc.insecure_channel(client.address) as channel:
        unary: Any = channel.unary_unary(_schema.SERVICE + "Run")
        stream: Any = channel.stream_stream(_schema.SERVICE + "RunStream")
        replies = stream(iter(outbox.get, b""))

        def on_stream() -> Any:
            outbox.put(request)
            return next(replies)

        contenders = [
            Contender("tensormill.Client", [], lambda: client.sum(x)),
            Contender("grpcio, on a stream", [], on_stream),
            Contender("grpcio, unary", [], lambda: unary(request)),
        ]
        take_turns(contenders, [[]], rounds, turn_seconds=0.1)
        outbox.put(b"")
    heading("client", "round trip")
    for contender in contenders:
        row(contender.name, microseconds(contender))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    build = Path(os.environ.get("TENSORMILL_BUILD", Path(__file__).parents[2] / "build"))
    parser.add_argument("--server", type=Path, default=build / "bin" / "tensormill-server")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=4, help="turns that each contender gets")
    parser.add_argument(
        "--table", choices=["peers", "break-even", "overhead"], help="only this one"
    )
    parser.add_argument("--match", default="", help="only the workloads with this in their name")
    flags = parser.parse_args()
    if not flags.server.is_file():
        parser.error(f"{flags.server} does not exist: run `make build`")
    chosen = [workload for workload in workloads.standard() if flags.match in workload.name]
    if not chosen:
        parser.error(f"no workload has {flags.match!r} in its name")

    workloads.use_threads(flags.threads)
    with own_server(flags.server, flags.threads) as client:
        print(f"CPU: {client.info().devices[0].description}. {workloads.peer_versions()}.\n")
        if flags.table in (None, "peers"):
            against_peers(client, chosen, flags.rounds)
        if flags.table in (None, "break-even"):
            break_even(client, flags.rounds)
        if flags.table in (None, "overhead"):
            overhead(client, flags.rounds)


if __name__ == "__main__":
    main()
