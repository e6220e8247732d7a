"""A camera's heatmap: its file, and its picture."""

import io
import logging
import os
import secrets
import time
import urllib.parse
from pathlib import Path

import numpy as np
from PIL import Image

from tensormill._operands import Array
from tensormill.frigate.analysis import GRID

# From cold to hot.
_COLORS = np.array([(40, 20, 120), (190, 40, 110), (250, 130, 20), (255, 250, 170)])

log = logging.getLogger(__name__)


class Heatmap:
    """Kept as DIRECTORY/CAMERA.npy. Its heat halves every `half_life_seconds` that it is in use."""

    def __init__(self, directory: Path, camera: str, half_life_seconds: float) -> None:
        self._path = directory / f"{urllib.parse.quote(camera, safe='')}.npy"
        self._half_life_seconds = half_life_seconds
        self._faded_at = time.monotonic()
        self.heat: Array = np.zeros(GRID)
        try:
            self.heat = _read(self._path)
        except FileNotFoundError:
            pass
        except (ValueError, EOFError) as error:
            aside = self._path.rename(f"{self._path}.unreadable-{secrets.token_hex(4)}")
            log.warning("starting a new heatmap, and keeping the old file as %s: %s", aside, error)

    def add(self, heat: Array) -> None:
        now = time.monotonic()
        self.heat = self.heat * 0.5 ** ((now - self._faded_at) / self._half_life_seconds) + heat
        self._faded_at = now

    def save(self) -> None:
        draft = self._path.with_suffix(".draft")
        with draft.open("wb") as file:
            np.save(file, self.heat.astype(np.float32))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)


def _read(path: Path) -> Array:
    with path.open("rb") as file:
        heat = np.lib.format.read_array(file, allow_pickle=False)
    if heat.shape != GRID or heat.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {heat.dtype}{list(heat.shape)}, expected numbers of shape {GRID}"
        )
    if not (np.isfinite(heat) & (heat >= 0)).all():
        raise ValueError("it holds heat that is negative or not finite")
    return heat.astype(np.float64)


def as_png(heat: Array, background: Array) -> bytes:
    """`heat` in colour, stretched over an RGB picture. A square root keeps rare paths visible."""
    warm = heat[heat > 0]
    level = np.sqrt(np.minimum(heat / np.percentile(warm, 99), 1)) if warm.size else heat
    stops = np.linspace(0, 1, len(_COLORS))
    planes = [np.interp(level, stops, shades) for shades in _COLORS.T]
    layer = np.dstack([*planes, np.minimum(level * 2, 0.8) * 255]).astype(np.uint8)
    picture = Image.fromarray(background).convert("RGBA")
    picture.alpha_composite(Image.fromarray(layer).resize(picture.size, Image.Resampling.BILINEAR))
    picture.convert("RGB").save(png := io.BytesIO(), "PNG")
    return png.getvalue()
