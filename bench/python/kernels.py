"""Times Tensormill's kernels beside other libraries and a plain copy or read, in Markdown."""

import argparse
import json
import re
import statistics
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import forms
import suites
from forms import Workload
from rigs import CpuRig, Rig
from servers import THREADS
from sweep import sweep
from timing import Contender, heading, row

CLIFF = 0.9  # Of the fastest peer's speed.
CLOSE_SECONDS = 0.25  # A shorter race that is lost is run again for this long, and that one counts.


@dataclass
class Result:
    name: str
    kernel: str
    ours: Contender
    floor: Contender
    peers: list[Contender]  # The fastest first.

    @property
    def speed_up(self) -> float:
        return self.peers[0].median / self.ours.median

    @property
    def over_floor(self) -> float:
        return self.ours.median / self.floor.median


def measure(rig: Rig, workload: Workload, seconds: float, most_peers: int | None = None) -> Result:
    rig.load(workload)
    (ours, library), floor = rig.ours(), rig.floor()
    candidates = list(rig.peer_forms())
    rig.race(candidates, 0.005)
    fastest: dict[str, Contender] = {}
    for form in sorted(candidates, key=lambda contender: contender.median):
        fastest.setdefault(form.name, form)
    peers = list(fastest.values())[:most_peers]
    rig.race([ours, floor, *peers], seconds)
    if seconds < CLOSE_SECONDS and any(peer.median < ours.median for peer in peers):
        rig.race([ours, floor, *peers], CLOSE_SECONDS)
    return Result(workload.name, library.kernel, ours, floor, sorted(peers, key=lambda p: p.median))


def summarize(what: str, ratios: Sequence[float]) -> None:
    if ratios:
        mean, span = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"\n{what}: geometric mean {mean:.2f} over {len(ratios)} workloads, from {span}.")


def against_peers(rig: Rig, workloads: Iterable[Workload]) -> list[Result]:
    heading("workload", *rig.peers, "Tensormill", "floor", "speed-up", "÷ floor")
    results = []
    for workload in workloads:
        results.append(result := measure(rig, workload, 0.3))
        cells = {peer.name: peer for peer in result.peers}
        timings = [*(cells.get(peer, "") for peer in rig.peers), result.ours, result.floor]
        row(result.name, *timings, f"{result.speed_up:.2f}", f"{result.over_floor:.2f}")
    summarize("Speed-up over the fastest peer", [r.speed_up for r in results])
    moves = [r.over_floor for r in results if not r.name.startswith("scatter")]
    summarize("Time ÷ the floor's, scatters aside", moves)
    return results


def for_cliffs(rig: Rig, workloads: Iterable[Workload]) -> list[Result]:
    heading("workload", "kernel", "Tensormill", "copy", "fastest peer", "its time", "speed-up")
    results = []
    for workload in workloads:
        result = measure(rig, workload, 0.06, most_peers=2)
        cells = [result.name, result.kernel, result.ours, result.floor]
        if result.peers:
            results.append(result)
            cells += [result.peers[0].name, result.peers[0], f"{result.speed_up:.2f}"]
        row(*cells)
    summarize("Speed-up over the fastest peer", [r.speed_up for r in results])
    cliffs = [f"{r.name} ({r.speed_up:.2f})" for r in results if r.speed_up < CLIFF]
    print(f"Under {CLIFF}: {'; '.join(cliffs) or 'none'}.")
    return results


def for_growth(rig: Rig, pairs: Iterable[tuple[Workload, Workload]]) -> None:
    heading("workload", "time", "with 10x the elements", "ratio", "scratch ÷ inputs and outputs")
    for pair in pairs:
        timed, shares = [], []
        for workload in pair:
            rig.load(workload)
            ours, library = rig.ours()
            rig.race([ours], 0.5)
            timed.append(ours)
            shares.append(library.scratch_bytes / rig.moved_bytes)
        row(pair[0].name, *timed, f"{timed[1].median / timed[0].median:.1f}", f"{max(shares):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["peers", "sweep", "growth"])
    parser.add_argument("--gpu", action="store_true", help="on an NVIDIA GPU; needs CuPy")
    parser.add_argument("--threads", type=int, default=THREADS, help="for every contender")
    parser.add_argument("--target", default="", help="Tensormill's instruction set, such as AVX2")
    parser.add_argument("--rotate", type=int, default=256, help="MiB that arrays rotate through")
    parser.add_argument("--seed", type=int, default=1, help="of the sweep")
    parser.add_argument("--match", type=re.compile, default="", help="only workloads with this")
    parser.add_argument("--save", type=Path, help="a JSON file of the ratios, for chart.py")
    flags = parser.parse_args()

    warnings.simplefilter("ignore")  # Peers warn of overflows and of features in beta.
    forms.use_threads(flags.threads)
    rig: Rig
    if flags.gpu:
        from gpu_rig import GpuRig

        rig, suite = GpuRig(), suites.on_gpu()
    else:
        rig, suite = CpuRig(flags.rotate << 20, flags.threads, flags.target), suites.on_cpu()
    where = rig.backend.description + ("" if flags.gpu else f"; {flags.threads} threads")
    print(f"{where}. {forms.peer_versions()}. Medians in µs, ± half the interquartile range.\n")

    if flags.table == "sweep":
        suite = sweep(flags.seed, least_bytes=(4 if flags.gpu else 1) << 20)
    if flags.table == "growth":
        pairs = zip(suites.on_cpu(), suites.on_cpu(10), strict=True)
        return for_growth(rig, (pair for pair in pairs if flags.match.search(pair[0].name)))
    chosen = (workload for workload in suite if flags.match.search(workload.name))
    results = (against_peers if flags.table == "peers" else for_cliffs)(rig, chosen)
    if flags.save:
        ratios = {r.name: [r.speed_up, r.speed_up * r.over_floor] for r in results}
        flags.save.write_text(json.dumps({"title": where, "ratios": ratios}))


if __name__ == "__main__":
    main()
