"""The requests that measure a frame. The frame and all state stay on the server."""

import math
from typing import NamedTuple

import numpy as np

from tensormill import Client, Fill, Request, Resident, SharedView
from tensormill._operands import Array

# Every frame is averaged down to this, which also takes out most of a sensor's noise.
GRID = (180, 320)
_PIXELS = math.prod(GRID)
_MOTION_LEVELS = 15
_MOST_MOTION = 0.4  # More of the picture than this changes when the light does.
_KEEP_SECONDS = 3600  # How long the server keeps the state of a camera that has gone.


class Reading(NamedTuple):
    brightness: float  # The mean level, from 0 to 1.
    contrast: float  # The levels' standard deviation, on that scale.
    sharpness: float  # The strength of the finest detail, relative to that of all edges.
    motion: float  # The share of the picture that changed.
    change: float  # The mean difference from the frame before, in levels. NaN for the first.


class Analysis:
    def __init__(self, client: Client, camera: str) -> None:
        def resident(role: str, initial: float) -> Resident:
            start = Fill((1, 1, *GRID), np.float32, initial)
            # Heat that came back from a save would be collected a second time.
            return Resident(f"frigate/{camera}/{role}", start, ttl=_KEEP_SECONDS, transient=True)

        self._client = client
        previous, average = resident("previous", math.nan), resident("average", 0)
        heat = resident("heat", 0)

        self._measure = r = Request()
        small = r.image(r.input("frame"), "i420", GRID, filter="area", target="gray", dtype="f4")
        r.output(r.mean(small, dtype="f4"))
        r.output(r.reduce(small, "sum_square"))

        # Averaging over time leaves edges and removes noise, which would pass for detail.
        detail = r.reorder(small, scale=0.25, accumulate=average, factor=0.75, out=average)
        for _ in range(2):
            right, left = (r.reorder(detail, slices=s) for s in (np.s_[..., 1:], np.s_[..., :-1]))
            detail = r.map(right, left, "subtract")
            r.output(r.reduce(detail, "l2"))

        change = r.map(small, previous, "abs_difference")
        moving = r.map(change, np.float32(_MOTION_LEVELS), "greater", dtype="f4")
        motion = r.mean(moving, dtype="f4")
        r.output(motion)
        r.output(r.mean(change, dtype="f4"))
        counts = r.map(motion, np.float32(_MOST_MOTION), "less", dtype="f4")
        r.map(heat, r.map(moving, counts, "multiply"), "add", out=heat)
        r.output(small, out=previous)

        self._drain = Request()
        self._drain.output(heat)
        self._drain.output(Fill((1, 1, *GRID), np.float32), out=heat)

    def measure(self, frame: SharedView) -> Reading:
        outputs = self._client.run(self._measure, [frame])
        mean, squares, first, second, motion, change = (
            float(output) for output in outputs if isinstance(output, np.ndarray)
        )
        spread = math.sqrt(max(squares / _PIXELS - mean * mean, 0))
        return Reading(mean / 255, spread / 255, second / first if first else 0, motion, change)

    def take_heat(self) -> Array:
        """How often each place has moved since the last call."""
        return self._client.run(self._drain)[0].reshape(GRID)

    def picture(self, frame: SharedView, size: tuple[int, int]) -> Array:
        rgb: Array = self._client.image(frame, "i420", size, filter="area", channels_last=True)[0]
        return rgb
