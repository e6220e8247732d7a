"""Times contenders in turns, and prints tables of them."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]


@dataclass
class Contender:
    """One way to compute a workload. `calls` never ends, and taking a call from it is not timed."""

    name: str
    calls: Iterator[Call]
    seconds: list[float] = field(default_factory=list)

    def time_one(self) -> float:
        call = next(self.calls)
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    def __str__(self) -> str:
        """The median in µs, ± half the interquartile range."""
        low, high = np.percentile(self.seconds, [25, 75])
        return f"{self.median * 1e6:.0f} ±{(high - low) / 2 / self.median:.0%}"


def rewriting(
    call: Call, inputs: Sequence[Array], contents: Sequence[Sequence[Array]]
) -> Iterator[Call]:
    """Gives `call` again and again, each time with the next of `contents` in its inputs."""
    for content in itertools.cycle(contents):
        for target, source in zip(inputs, content, strict=True):
            np.copyto(target, source)
        yield call


def wait_for_threads_to_rest() -> None:
    """Peers' thread pools spin for a while after a call, which would slow the next contender."""
    for _ in range(400):
        used = time.process_time()
        time.sleep(0.006)
        if time.process_time() - used < 0.0005:
            return
    raise RuntimeError("a thread of this process keeps spinning")


def take_turns(contenders: Sequence[Contender], rounds: int, turn_seconds: float) -> None:
    """Fills in each contender's `seconds`. Turns spread the machine's busy spells over all."""
    for contender in contenders:
        contender.seconds.clear()
    for _, contender in itertools.product(range(rounds), contenders):
        wait_for_threads_to_rest()
        contender.time_one()  # Wakes its threads.
        end = time.perf_counter() + turn_seconds
        contender.seconds.append(contender.time_one())
        while time.perf_counter() < end:
            contender.seconds.append(contender.time_one())


def calls_a_second(callers: Sequence[Call], seconds: float) -> float:
    """Each caller has a thread, in which it makes one call after another."""

    def keep_calling(call: Call) -> int:
        count = 0
        while time.perf_counter() < start + seconds:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(len(callers)) as threads:
        start = time.perf_counter()
        return sum(threads.map(keep_calling, callers)) / (time.perf_counter() - start)


def spread(rates: Sequence[float]) -> str:
    """The median, with the least and the most."""
    return f"{np.median(rates):.0f} ({min(rates):.0f}-{max(rates):.0f})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))
