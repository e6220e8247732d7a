"""Times contenders in turns, each call on inputs that have just been rewritten."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Contender:
    """One way to compute a workload. `call` reads `inputs` and returns the result."""

    name: str
    inputs: Sequence[Array]
    call: Callable[[], Any]
    seconds: list[float] = field(default_factory=list)

    def run(self, contents: Sequence[Array]) -> Any:
        for target, source in zip(self.inputs, contents, strict=True):
            np.copyto(target, source)
        start = time.perf_counter()
        result = self.call()
        self.seconds.append(time.perf_counter() - start)
        return result

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a fraction of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / 2 / self.median


def wait_for_threads_to_rest() -> None:
    """Peers' thread pools spin for a while after a call, which would slow the next contender."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.012)
        if time.process_time() - used < 0.001:
            return
    raise RuntimeError("a thread of this process keeps spinning")


def take_turns(
    contenders: Sequence[Contender],
    contents: Sequence[Sequence[Array]],
    rounds: int,
    turn_seconds: float,
) -> None:
    """Fills in each contender's `seconds`. Turns spread the machine's busy spells over all."""
    for contender in contenders:
        contender.seconds.clear()
    for _, contender in itertools.product(range(rounds), contenders):
        wait_for_threads_to_rest()
        contender.run(contents[-1])  # Wakes its threads.
        contender.seconds.pop()
        end = time.perf_counter() + turn_seconds
        for count, content in enumerate(itertools.cycle(contents), 1):
            contender.run(content)
            if count >= 2 and time.perf_counter() > end:
                break
