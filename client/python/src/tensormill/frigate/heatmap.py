"""A camera's heatmap: its place on the server, its file, and its picture."""

import contextlib
import hashlib
import io
import logging
import os
import secrets
import time
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill import Client, NotFoundError, Reply, Request, Resident, TensormillError
from tensormill._operands import Array
from tensormill.frigate.analysis import GRID, HEAT

# From cold to hot.
_COLORS = np.array([(40, 20, 120), (190, 40, 110), (250, 130, 20), (255, 250, 170)])

_DIGEST = Resident("frigate/heat_digest", ttl=HEAT.ttl)

_GET, _PUT, _FADE, _MARK = Request(), Request(), Request(), Request()
_GET.output(_GET.reorder(HEAT, dtype=np.float32))
_GET.output(_DIGEST)
_PUT.reorder(_PUT.input("heat"), dtype=np.float64, out=HEAT)
_PUT.output(_PUT.input("digest"), out=_DIGEST)
_faded = _FADE.map(HEAT, _FADE.input("factor"), "multiply", out=HEAT)
_FADE.output(_FADE.reorder(_faded, dtype=np.float32), "heat")
_MARK.output(_MARK.input("digest"), out=_DIGEST)

log = logging.getLogger(__name__)


class Heatmap:
    """The heat is a resident tensor, to which each frame adds, and DIRECTORY/CAMERA.npy a copy.

    Beside the heat, the server keeps the digest of the copy that the heat has grown from. If the
    file has another, then the file is newer than the server's state, or a user has replaced or
    deleted it. Either way the file's heat goes to the server.
    """

    def __init__(
        self, client: Client, directory: Path, camera: str, half_life_seconds: float
    ) -> None:
        self._client, self._camera = client, camera
        self._path = directory / f"{urllib.parse.quote(camera, safe='')}.npy"
        self._half_life_seconds = half_life_seconds
        self._faded_at = time.monotonic()
        self._saved: Array = np.zeros(GRID, np.float32)
        try:
            self._saved = _read(self._path)
        except FileNotFoundError:
            pass
        except (ValueError, EOFError) as error:
            aside = self._path.rename(f"{self._path}.unreadable-{secrets.token_hex(4)}")
            log.warning("starting a new heatmap, and keeping the old file as %s: %s", aside, error)

    def restore(self) -> None:
        """Gives the server the file's heat, unless it has that or what came after it."""
        if self._on_server() is None:
            self._run(_PUT, self._saved, _digest(self._saved))

    def heat(self) -> Array:
        """Any thread may ask."""
        with contextlib.suppress(TensormillError):
            if (heat := self._on_server()) is not None:
                return heat
        return self._saved

    def save(self) -> None:
        """Fades the heat, and writes the file."""
        self.restore()
        now = time.monotonic()
        factor = 0.5 ** ((now - self._faded_at) / self._half_life_seconds)
        self._faded_at = now
        heat = self._run(_FADE, np.float64(factor))["heat"]
        if np.array_equal(heat, self._saved) and self._path.exists():
            return
        draft = self._path.with_suffix(".draft")
        with draft.open("wb") as file:
            np.save(file, heat)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        self._saved = heat
        self._run(_MARK, _digest(heat))

    def _on_server(self) -> Array | None:
        try:
            heat, digest = self._run(_GET)
        except NotFoundError:
            return None
        return heat if np.array_equal(digest, _digest(self._saved)) else None

    def _run(self, request: Request, *inputs: Any) -> Reply:
        return self._client.run(request, inputs, state_key=self._camera)


def _digest(heat: Array) -> Array:
    return np.frombuffer(hashlib.sha256(heat.tobytes()).digest(), np.uint8)


def _read(path: Path) -> Array:
    with path.open("rb") as file:
        heat = np.lib.format.read_array(file, allow_pickle=False)
    if heat.shape != GRID or heat.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {heat.dtype}{list(heat.shape)}, expected numbers of shape {GRID}"
        )
    if not ((heat >= 0) & (heat <= np.finfo(np.float32).max)).all():
        raise ValueError("it holds heat that is negative or not finite")
    return heat.astype(np.float32)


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
