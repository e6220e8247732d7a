"""ResNet-50 on a GPU for 8 callers: what batching gains, and what killing its worker does.

Each call takes a 1080p frame to logits, and each answer is compared with the CPU's, in process.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import os
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tensormill
from resnet50 import resnet50
from servers import SERVER, children, own_server
from timing import Array, calls_a_second, heading, row, spread

CALLERS = 8
FRAMES = 3 * CALLERS
NAME = "resnet50"
# For the worst logit of an answer, as a share of the largest.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Answer:
    device: str  # or what went wrong
    batch_size: int
    error: float
    seconds: float


def draw_frames() -> Array:
    """I420. Each has its own tint and blocks, since noise would all pool to the same logits."""
    random = np.random.default_rng(0)
    frames = []
    for _ in range(FRAMES):
        blocks = random.uniform(60, 196, (3, 1, 1)) + random.uniform(-50, 50, (3, 9, 16))
        planes = [
            np.kron(plane.astype(np.uint8), np.ones((side, side), np.uint8)).reshape(-1, 1920)
            for plane, side in zip(blocks, (120, 60, 60), strict=True)
        ]
        frames.append(np.concatenate(planes))
    return np.stack(frames)


def error_of(logits: Array, expected: Array) -> float:
    return float(
        np.nan_to_num(np.abs(logits - expected).max() / np.abs(expected).max(), nan=np.inf)
    )


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(0.01)


class Load:
    """The callers of one server, and all that it has answered."""

    def __init__(self, client: tensormill.Client, flags: argparse.Namespace) -> None:
        self.answers: list[Answer] = []
        self._client, self._runtime = client.with_options(timeout=120), flags.runtime
        self._frames = client.empty((FRAMES, 1620, 1920), np.uint8)
        self._frames[:] = draw_frames()
        size = (flags.side, flags.side)
        self.images = client.image(self._frames, "i420", size, divisor=64, shift=-2)
        self._request = tensormill.Request()
        images = self._request.image(
            self._request.input("frame"), "i420", size, divisor=64, shift=-2
        )
        self._request.model(NAME, [images])

    def warm_up(self, batch_sizes: range) -> None:
        """A GPU's shaders are compiled anew for each size."""

        def ran_there(size: int) -> bool:
            reply = self._client.run(NAME, [self.images[:size]])
            return bool(reply.execution.networks[0].device == self._runtime)

        for size in batch_sizes:
            wait_until(functools.partial(ran_there, size), f"a run on {self._runtime}")

    def callers(self, expected: Array) -> list[Callable[[], None]]:
        """No two have a frame in common, so an answer that goes to the wrong one is seen."""

        def call(numbers: Iterator[int]) -> None:
            number, start = next(numbers), time.perf_counter()
            try:
                reply = self._client.run(self._request, [self._frames[number]])
            except tensormill.TensormillError as failure:
                self.answers.append(Answer(f"failed: {failure}", 0, 0, time.perf_counter() - start))
                time.sleep(0.01)
                return
            [run], seconds = reply.execution.networks, time.perf_counter() - start
            error = error_of(reply[0][0], expected[number])
            self.answers.append(Answer(run.device, run.batch_size, error, seconds))

        shares = (itertools.cycle(range(first, FRAMES, CALLERS)) for first in range(CALLERS))
        return [functools.partial(call, share) for share in shares]

    def wait_for_answers(self, count: int) -> None:
        """From the chosen runtime, and from now on."""
        start = len(self.answers)

        def enough() -> bool:
            return sum(answer.device == self._runtime for answer in self.answers[start:]) >= count

        wait_until(enough, f"answers from {self._runtime}")


def reference(network: Path, images: Array) -> Array:
    session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
    logits: Array = np.concatenate([session.run(None, {"images": x[None]})[0] for x in images])
    nearest = min(itertools.starmap(error_of, itertools.permutations(logits, 2)))
    print(
        f"An answer may be off by {TOLERANCE:.1%}. Another frame's is off by {nearest:.1%} or more."
    )
    if nearest < 20 * TOLERANCE:
        raise SystemExit("the frames' logits are too much alike")
    return logits


def compare_batching(loads: dict[str, Load], expected: Array, flags: argparse.Namespace) -> None:
    rates: dict[str, list[float]] = {name: [] for name in loads}
    for _, (name, load) in itertools.product(range(flags.rounds), loads.items()):
        rates[name].append(calls_a_second(load.callers(expected), flags.seconds))
    print(f"\n{CALLERS} callers. Median frames a second, with the least and the most.\n")
    heading("server", "frames a second", "ratio", "a call's mean batch", "calls by device")
    plain = statistics.median(next(iter(rates.values())))
    for name, load in loads.items():
        ratio = statistics.median(rates[name]) / plain
        batch = statistics.mean(answer.batch_size for answer in load.answers)
        counts = collections.Counter(answer.device for answer in load.answers)
        devices = ", ".join(f"{device} {count}" for device, count in counts.items())
        row(name, spread(rates[name]), f"{ratio:.2f}", f"{batch:.1f}", devices)


def worker_on(device: str, server_pid: int) -> int:
    def words(pid: int) -> list[str]:
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")

    [worker] = [pid for pid in children(server_pid) if f"{NAME}@{device}" in words(pid)]
    return worker


def kill_under_load(
    load: Load, server_pid: int, expected: Array, flags: argparse.Namespace
) -> None:
    start, done, recoveries = len(load.answers), threading.Event(), []

    def keep_calling(call: Callable[[], None]) -> None:
        while not done.is_set():
            call()

    with ThreadPoolExecutor(CALLERS) as threads:
        running = threads.map(keep_calling, load.callers(expected))
        try:
            for _ in range(flags.kills):
                load.wait_for_answers(10 * CALLERS)
                os.kill(worker_on(flags.runtime, server_pid), signal.SIGKILL)
                killed = time.monotonic()
                load.wait_for_answers(CALLERS + 1)  # The old worker's last may be on their way.
                recoveries.append(f"{time.monotonic() - killed:.1f}")
        finally:
            done.set()
        list(running)
    print(f"\nThe worker was killed {flags.kills} times under load. A new one answered after")
    print(f"{', '.join(recoveries)} s.\n")
    heading("device", "calls", "wrong answers", "worst error", "longest call in s")
    by_device = collections.defaultdict(list)
    for answer in load.answers[start:]:
        by_device[answer.device].append(answer)
    for device, answers in by_device.items():
        errors, longest = np.array([a.error for a in answers]), max(a.seconds for a in answers)
        row(
            device,
            len(answers),
            (errors > TOLERANCE).sum(),
            f"{errors.max():.1e}",
            f"{longest:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, default=SERVER)
    parser.add_argument("--runtime", default="vulkan", help="for --network-runtime")
    parser.add_argument("--side", type=int, default=320, help="of the network's image")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each server gets")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--kills", type=int, default=5)
    flags = parser.parse_args()
    with contextlib.ExitStack() as stack:
        network = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{NAME}.onnx")
        onnx.save(resnet50(flags.side), network)
        common = ["--models", network.parent, "--network-runtime", flags.runtime]
        loads = {}
        for name, rows in (("without --batch", 1), ("with --batch", CALLERS)):
            batch = ["--batch", f"{NAME}={rows}"] if rows > 1 else []
            client, pid = stack.enter_context(own_server(*common, *batch, program=flags.server))
            loads[name] = load = Load(client, flags)
            load.warm_up(range(1, rows + 1))
        print(f"ResNet-50 at {flags.side}x{flags.side}, on the runtime {flags.runtime}.")
        expected = reference(network, load.images)
        compare_batching(loads, expected, flags)
        if flags.kills:
            kill_under_load(load, pid, expected, flags)
    answers = [answer for load in loads.values() for answer in load.answers]
    wrong = sum(answer.error > TOLERANCE for answer in answers)
    failed = sum(answer.device.startswith("failed") for answer in answers)
    print(f"\nOf all {len(answers)} calls, {wrong} got a wrong answer and {failed} failed.")
    raise SystemExit(bool(wrong or failed))


if __name__ == "__main__":
    main()
