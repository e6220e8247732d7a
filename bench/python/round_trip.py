"""Times a call from Python, by shared memory, against doing the same in the caller's process."""

import argparse
import contextlib
import statistics
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import forms
import suites
import tensormill
from bridge import Backend, Library
from forms import Workload
from servers import THREADS, own_server
from timing import Array, Call, Contender, heading, rewriting, row, take_turns

PEERS = ("numpy", "PyTorch", "ONNX Runtime", "OpenCV")
SIZES = {"1 KiB": 10, "16 KiB": 14, "64 KiB": 16, "256 KiB": 18, "1 MiB": 20, "4 MiB": 22}
SIZES |= {"16 MiB": 24}


class Trial:
    """One workload's data, and contenders that have been checked against it."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.contents = [workload.draw(seed) for seed in (0, 1)]
        self.expected = [workload.expected(content) for content in self.contents]

    def _arrays(self, empty: Any) -> list[Array]:
        return [empty(x.shape, x.dtype) for x in (*self.contents[0], *self.expected[0])]

    def _checked(self, name: str, call: Call, arrays: Sequence[Array]) -> Contender:
        calls = rewriting(call, arrays[: len(self.contents[0])], self.contents)
        if not all(self.workload.agree(next(calls)(), wanted[-1]) for wanted in self.expected):
            raise RuntimeError(f"{name}'s result is wrong for {self.workload.name}")
        return Contender(name, calls)

    def ours(self, client: tensormill.Client, *, shared: bool = True) -> Contender:
        arrays = self._arrays(client.empty if shared else np.empty)
        if shared and not all(map(tensormill.is_shared, arrays)):
            raise SystemExit("there is no room for shared memory")

        def call() -> Array:
            self.workload.tensormill(client, *arrays)
            return arrays[-1]

        return self._checked("Tensormill", call, arrays)

    def kernels(self, backend: Backend) -> Contender:
        """Tensormill's kernels in this process, with no call around them."""
        arrays, library = self._arrays(np.empty), Library(backend, "Tensormill")
        call = self.workload.tensormill(library, *arrays)
        return self._checked("its kernels alone", call, arrays)

    def peer(self, name: str) -> Contender | None:
        """The fastest of a peer's forms that take the workload and give the right result."""
        arrays = self._arrays(np.empty)  # Its own memory, for which numpy asks for huge pages.
        converted = [forms.as_peer_takes_it(name, x) for x in arrays]
        right = []
        for form in (form for peer, form in self.workload.peers if peer == name):
            with contextlib.suppress(Exception):
                right.append(self._checked(name, form(*converted), arrays))
        take_turns(right, rounds=1, turn_seconds=0.02)
        return min(right, key=lambda contender: contender.median, default=None)


def against_peers(
    client: tensormill.Client, chosen: Sequence[Workload], rounds: int, threads: int
) -> None:
    print("Medians in µs, ± half the interquartile range. A speed-up is the fastest peer's time")
    print("over the column before it.\n")
    heading("workload", *PEERS, "Tensormill", "speed-up", "its kernels alone", "speed-up")
    backend, ratios = Backend(lambda x: x.ctypes.data, threads=threads), []
    for workload in chosen:
        trial = Trial(workload)
        ours, alone = trial.ours(client), trial.kernels(backend)
        peers = {name: peer for name in PEERS if (peer := trial.peer(name))}
        take_turns([ours, alone, *peers.values()], rounds, turn_seconds=0.1)
        fastest = min(peer.median for peer in peers.values())
        ratios.append(pair := (fastest / ours.median, fastest / alone.median))
        timings = [peers.get(name, "") for name in PEERS]
        row(workload.name, *timings, ours, f"{pair[0]:.2f}", alone, f"{pair[1]:.2f}")
    called, bare = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(
        f"\nGeometric mean: {called:.2f}, which is {called / bare:.0%} of the kernels' {bare:.2f}."
    )
    print(f"Lowest: {min(ratios)[0]:.2f}.\n")


def break_even(client: tensormill.Client, rounds: int) -> None:
    print("numpy's time over Tensormill's, by the inputs' size: below 1, numpy wins. Tensors are")
    print("from `client.empty`, and in brackets ordinary arrays, which are copied in and out.\n")
    heading("workload", *SIZES, "wins from")
    by_size = [suites.of_size(1 << power) for power in SIZES.values()]
    for name in by_size[0]:
        ratios = []
        for sized in by_size:
            trial = Trial(sized[name])
            numpy, routes = (
                trial.peer("numpy"),
                [trial.ours(client, shared=s) for s in (True, False)],
            )
            assert numpy is not None
            take_turns([numpy, *routes], rounds, turn_seconds=0.025)
            ratios.append([numpy.median / route.median for route in routes])
        starts = [wins_from(column) for column in zip(*ratios, strict=True)]
        row(name, *(f"{a:.2f} ({b:.2f})" for a, b in ratios), f"{starts[0]} ({starts[1]})")
    print()


def wins_from(ratios: Sequence[float]) -> str:
    """The smallest size from which every ratio is over 1."""
    return next((size for i, size in enumerate(SIZES) if min(ratios[i:]) > 1), "never")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=4, help="turns that each contender gets")
    parser.add_argument("--table", choices=["peers", "break-even"], help="only this one")
    parser.add_argument("--match", default="", help="only the workloads with this in their name")
    flags = parser.parse_args()
    groups = [
        chosen
        for suite in (suites.on_cpu(), suites.off_the_usual())
        if (chosen := [workload for workload in suite if flags.match in workload.name])
    ]
    if not groups:
        parser.error(f"no workload has {flags.match!r} in its name")

    warnings.simplefilter("ignore")
    forms.use_threads(flags.threads)
    with own_server("--threads", flags.threads) as (client, _):
        print(f"CPU: {client.info().devices[0].description}. {forms.peer_versions()}.\n")
        for chosen in groups if flags.table in (None, "peers") else ():
            against_peers(client, chosen, flags.rounds, flags.threads)
        if flags.table in (None, "break-even"):
            break_even(client, flags.rounds)


if __name__ == "__main__":
    main()
