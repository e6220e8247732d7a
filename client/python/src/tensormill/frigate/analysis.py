"""The requests that measure a camera's frames. The frames and all state stay on the server."""

import itertools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from tensormill import Client, Fill, Request, Resident, SharedView, Value
from tensormill._operands import Array

# Every frame is averaged down to this, which also takes out most of a sensor's noise.
GRID = (180, 320)
_PIXELS = math.prod(GRID)
_MOTION_LEVELS = 15
_MOST_MOTION = 0.4  # More of the picture than this changes when the light does.
_TILES = (9, 16)  # Change is judged in those that are not flat, nor in the first or last row.
_FLAT_LEVELS = 2
_LEAST_MOVER_PIXELS = 12
# Detail is judged in bands of 10 rows. Clocks and captions are level lines of text, and most are
# near the top or the bottom. So two bands are left out there, and then the four that have most.
_BANDS, _MIDDLE, _OVERLAID_BANDS = 14, slice(20, 160), 4
_EDGE_PIXELS = 7
_DARK_LEVEL = 0.04
_FEWEST_BLOCKS = 500  # So that a few that repeat by chance are no large share.

# In float32 it would stop counting at 2^24. The time to live is for a camera that has gone.
HEAT = Resident("frigate/heat", ttl=30 * 86400)
# It does not outlast the server, so the first frame after a restart raises NotFoundError.
_PREVIOUS = Resident("frigate/previous", ttl=3600, transient=True)
_KEY_FRAME = Resident(
    "frigate/key_frame", Fill(GRID, np.float32, math.nan), ttl=3600, transient=True
)


class Reading(NamedTuple):
    """Of one frame. The changes are in levels, and are NaN for the first."""

    brightness: float  # The mean level, from 0 to 1.
    contrast: float  # The levels' standard deviation, on that scale.
    motion: float  # The share of the picture that changed.
    moved_rows: int  # A bit for each row of tiles in which something moved.
    median_change: float  # The mean difference from the frame before, in the median tile.
    change: float  # The same, in the tile that only a quarter of the tiles exceed.
    noise: float  # The same, in the tile that three quarters exceed. Wind moves only some of them.


class Look(NamedTuple):
    """What the picture is like without its overlays."""

    level: float  # That of the median band, from 0 to 1.
    detail: float  # How far it departs from a smooth gradient, on that scale.
    sharpness: float  # Twice the share of an edge's height that it climbs in one pixel.


def _measuring() -> Request:
    r = Request()
    image = r.image(r.input("frame"), "i420", GRID, filter="area", target="gray", dtype="f4")
    small = r.reorder(image, reshape=GRID)
    change = r.map(small, _PREVIOUS, "abs_difference")
    moving = r.map(change, np.float32(_MOTION_LEVELS), "greater", dtype="u1")
    rows = r.reorder(r.sum(r.reorder(moving, reshape=(_TILES[0], -1)), axis=1), dtype="f4")
    columns = r.sum(r.reorder(change, reshape=(_TILES[0], -1, GRID[1])), axis=1)
    tiles = r.sum(r.reorder(columns[1:-1], reshape=(-1, GRID[1] // _TILES[1])), axis=1)
    counts = r.map(r.sum(rows), np.float32(_MOST_MOTION * _PIXELS), "less", dtype="u1")
    totals = (r.reduce(small, op, keepdims=True) for op in ("sum", "sum_square"))
    numbers = [*(r.reorder(total, reshape=1) for total in totals), rows, tiles]
    r.output(r.concat(numbers, 0))
    r.map(HEAT, r.map(moving, counts, "multiply"), "add", out=HEAT)
    r.output(small, out=_PREVIOUS)
    return r


def _looking() -> Request:
    r = Request()
    # Averaging along an edge keeps it steep, and takes out noise, which would pass for steepness.
    across, down = r.blur(_PREVIOUS, "box", (3, 1)), r.blur(_PREVIOUS, "box", (1, 3))
    for reach in (1, _EDGE_PIXELS):
        top = _MIDDLE.start - reach // 2
        above, below = (down[y : y + 10 * _BANDS] for y in (top, top + reach))
        steps = []
        for a, b in ((across[_MIDDLE, reach:], across[_MIDDLE, :-reach]), (above, below)):
            each_row = r.max(r.map(a, b, "abs_difference"), axis=1)
            steps.append(r.reorder(each_row, reshape=(_BANDS, -1)))
        r.output(r.max(r.concat(steps, 1), axis=1))
    r.output(_in_blocks(r, r.reorder(_PREVIOUS)[_MIDDLE], 5, "mean"))
    return r


def _looking_in_the_dark() -> Request:
    """Erosion wipes out light text of any amount, and so the bands at the edges can count too."""
    r = Request()
    r.output(_in_blocks(r, r.morphology(_PREVIOUS, "erode", 7), 5, "mean"))
    return r


def _comparing_key_frames() -> Request:
    r = Request()
    now, before = r.reorder(_PREVIOUS)[_MIDDLE], r.reorder(_KEY_FRAME)[_MIDDLE]
    spans = _in_blocks(r, now, 4, "max") - _in_blocks(r, now, 4, "min")
    textured = spans > _FLAT_LEVELS
    same = _in_blocks(r, r.map(now, before, "abs_difference"), 4, "max") == 0
    r.output(r.sum(textured & same, axis=1))
    r.output(r.sum(textured, axis=1))
    r.output(_PREVIOUS, out=_KEY_FRAME)
    return r


def _in_blocks(r: Request, picture: Value, side: int, op: Literal["mean", "min", "max"]) -> Value:
    lines = r.reduce(r.reorder(picture, reshape=(-1, side, GRID[1])), op, axis=1)
    return r.reduce(r.reorder(lines, reshape=(-1, GRID[1] // side, side)), op, axis=2)


_MEASURE, _LOOK, _LOOK_IN_THE_DARK = _measuring(), _looking(), _looking_in_the_dark()
_COMPARE_KEY_FRAMES = _comparing_key_frames()


def _detail(coarse: Array) -> float:
    """Of a picture that has two rows for each band."""
    bends = abs(coarse[:, 2:] + coarse[:, :-2] - 2 * coarse[:, 1:-1])
    return _beside_overlays(bends.reshape(len(coarse) // 2, -1).max(1)) / 255


def _beside_overlays(bands: Array) -> float:
    return float(sorted(bands.tolist())[-1 - _OVERLAID_BANDS])


class Analysis:
    def __init__(self, client: Client, camera: str) -> None:
        self._client, self._camera = client, camera
        self._coarse: Array | None = None
        self._textured: list[bool] = []  # For each tile, unless none is.

    def start(self) -> None:
        """Needed before the first frame, and after a restart of the server."""
        r = Request()
        r.output(Fill(GRID, np.float32, math.nan), out=_PREVIOUS)
        self._client.run(r, state_key=self._camera)
        self._coarse = None

    def measure(self, frame: SharedView) -> Reading:
        """Also adds the frame's motion to the heat."""
        numbers: Any = self._client.run(_MEASURE, [frame], state_key=self._camera)[0]
        total, squares, *rest = numbers.tolist()
        rows, changes = rest[: _TILES[0]], rest[_TILES[0] :]
        tiles = sorted(itertools.compress(changes, self._textured) if self._textured else changes)
        mean, tile_pixels = total / _PIXELS, _PIXELS / math.prod(_TILES)
        return Reading(
            brightness=mean / 255,
            contrast=math.sqrt(max(squares / _PIXELS - mean * mean, 0)) / 255,
            motion=sum(rows) / _PIXELS,
            moved_rows=sum(1 << i for i, count in enumerate(rows) if count >= _LEAST_MOVER_PIXELS),
            median_change=tiles[len(tiles) // 2] / tile_pixels,
            noise=tiles[len(tiles) // 4] / tile_pixels,
            change=tiles[len(tiles) * 3 // 4] / tile_pixels,
        )

    def look(self) -> Look:
        """At the latest frame. For its detail it is averaged with that of the look before."""
        reply: Any = self._client.run(_LOOK, state_key=self._camera)
        steepest, highest, coarse = reply
        both = coarse if self._coarse is None else (coarse + self._coarse) / 2
        self._coarse = coarse
        # A black sky or a privacy mask never changes, also in a picture that is alive.
        spans = np.ptp(coarse.reshape(-1, 4, _TILES[1], 4), axis=(1, 3)).ravel()
        self._textured = (spans > _FLAT_LEVELS).tolist() if spans.max() > _FLAT_LEVELS else []
        level = sorted(coarse.reshape(_BANDS, -1).mean(1).tolist())[_BANDS // 2] / 255
        if level < _DARK_LEVEL:
            both = self._client.run(_LOOK_IN_THE_DARK, state_key=self._camera)[0]
        height = _beside_overlays(highest)
        return Look(
            level=level,
            detail=_detail(both),
            sharpness=2 * _beside_overlays(steepest) / height if height else 0,
        )

    def repeated_share(self) -> float:
        """Of the textured blocks, those that are exactly as they were at the last call."""
        reply: Any = self._client.run(_COMPARE_KEY_FRAMES, state_key=self._camera)
        rows = sorted(zip(reply[0].tolist(), reply[1].tolist(), strict=True))
        # An overlay has no noise, so the rows that repeat most are left out.
        same, textured = map(sum, zip(*rows[: -_OVERLAID_BANDS * len(rows) // _BANDS], strict=True))
        return float(same / max(textured, _FEWEST_BLOCKS))

    def picture(self, frame: SharedView, size: tuple[int, int]) -> Array:
        rgb: Array = self._client.image(frame, "i420", size, filter="area", channels_last=True)[0]
        return rgb
