"""Follows the cameras: each frame goes to the server, and its reading to that camera's state."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tensormill import Client, TensormillError
from tensormill.frigate.analysis import GRID, Analysis, Reading
from tensormill.frigate.feed import Feed, Frame
from tensormill.frigate.health import Health, Thresholds
from tensormill.frigate.heatmap import Heatmap, as_png

# The most heat that a restart of the server can lose.
_COLLECT_SECONDS = 2
_PICTURE_WIDTH = 960

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    directory: Path
    save_seconds: float
    half_life_seconds: float
    thresholds: Thresholds


@dataclass
class Camera:
    analysis: Analysis
    health: Health
    heatmap: Heatmap
    heard_at: float = field(default_factory=time.monotonic)
    frame: Frame | None = None
    reading: Reading | None = None  # Of that frame, unless the server failed it.
    frames: int = 0
    failures: int = 0
    last_error: str = ""


class Monitor:
    """One thread calls `run`. Others may read `cameras`, and call `states` and `heatmap_png`."""

    def __init__(self, client: Client, feed: Feed, settings: Settings) -> None:
        self.cameras: dict[str, Camera] = {}  # Replaced, and never changed.
        self.feed = feed
        self._client, self._settings = client, settings

    def run(self, stop: threading.Event) -> None:
        collect, save = _every(_COLLECT_SECONDS), _every(self._settings.save_seconds)
        while not stop.is_set():
            frame = self.feed.next_frame(0.2)
            if self.cameras.keys() != self.feed.cameras.keys():
                self._follow_configuration()
            if frame is not None:
                self._measure(frame)
            if (saving := next(save)) or next(collect):
                for camera in self.cameras.values():
                    self._collect(camera, saving)
        for camera in self.cameras.values():
            self._collect(camera, saving=True)

    def states(self, camera: Camera) -> frozenset[str]:
        if time.monotonic() - camera.heard_at > self._settings.thresholds.stale_seconds:
            return frozenset({"stale"})
        return camera.health.states if camera.reading else frozenset()

    def heatmap_png(self, name: str) -> bytes:
        camera = self.cameras[name]
        height, width = self.feed.cameras.get(name, GRID)
        size = (
            max(1, height * _PICTURE_WIDTH // max(width, _PICTURE_WIDTH)),
            min(width, _PICTURE_WIDTH),
        )
        background = np.zeros((*size, 3), np.uint8)
        with contextlib.suppress(TensormillError):  # The heat is worth seeing without its picture.
            background = (
                camera.analysis.picture(camera.frame.view, size) if camera.frame else background
            )
        return as_png(camera.heatmap.heat, background)

    def _follow_configuration(self) -> None:
        for name in self.cameras.keys() - self.feed.cameras.keys():
            log.info("camera %r has gone", name)
            self._collect(self.cameras[name], saving=True)
        self.cameras = {
            name: self.cameras.get(name) or self._new(name) for name in self.feed.cameras
        }

    def _new(self, name: str) -> Camera:
        log.info("following camera %r", name)
        settings = self._settings
        heatmap = Heatmap(settings.directory, name, settings.half_life_seconds)
        return Camera(Analysis(self._client, name), Health(settings.thresholds), heatmap)

    def _measure(self, frame: Frame) -> None:
        camera = self.cameras[frame.camera]
        camera.heard_at, camera.frame = time.monotonic(), frame
        try:
            camera.reading = camera.analysis.measure(frame.view)
        except TensormillError as error:
            if type(error).__name__ != camera.last_error:
                log.warning("camera %r is not being measured: %s", frame.camera, error)
            camera.reading, camera.last_error = None, type(error).__name__
            camera.failures += 1
            return
        before = camera.health.states
        camera.health.note(camera.reading, frame.time)
        if camera.health.states != before or camera.last_error:
            log.info(
                "camera %r is %s", frame.camera, ", ".join(sorted(camera.health.states)) or "fine"
            )
        camera.frames, camera.last_error = camera.frames + 1, ""

    def _collect(self, camera: Camera, saving: bool) -> None:
        with contextlib.suppress(TensormillError):  # Each frame reports the same failure.
            camera.heatmap.add(camera.analysis.take_heat())
        if saving:
            try:
                camera.heatmap.save()
            except OSError as error:
                log.warning("a heatmap was not saved, and is kept in memory: %s", error)


def _every(seconds: float) -> Iterator[bool]:
    """Gives True at most that often."""
    last = time.monotonic()
    while True:
        due = time.monotonic() - last >= seconds
        last = time.monotonic() if due else last
        yield due
