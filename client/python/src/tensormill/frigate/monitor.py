"""Follows Frigate: its restarts, its cameras, and the frames that it announces."""

import copy
import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensormill import Client, SegmentInfo, TensormillError
from tensormill.frigate.api import Api, is_replay
from tensormill.frigate.camera import Camera
from tensormill.frigate.feed import Announcement, Feed
from tensormill.frigate.heatmap import Heatmap
from tensormill.frigate.settings import Thresholds
from tensormill.frigate.slots import UnreadableError
from tensormill.frigate.switches import SwitchedOff

_PROBE_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    directory: Path
    save_seconds: float
    half_life_seconds: float
    thresholds: Thresholds
    by_camera: Mapping[str, Thresholds]


class Monitor:
    """One thread calls `run`. Others may read `api` and `cameras`."""

    def __init__(self, client: Client, api: Api, feed: Feed, settings: Settings) -> None:
        self.api = api
        self.cameras: dict[str, Camera] = {}  # Replaced, and never changed.
        self._client, self._feed, self._settings = client, feed, settings
        self._switched_off = SwitchedOff(client)
        self._started_ns = feed.started_unix_ns()
        self._may_look_for_cameras = _every(1, at_once=True)
        # That of each camera's first slot, and when it was first seen.
        self._inodes: dict[str, tuple[int, float]] = {}
        self._unknown = set[str]()  # Cameras that have settings, and that Frigate lacks.

    def run(self, stop: threading.Event) -> None:
        probe, save = _every(_PROBE_SECONDS), _every(self._settings.save_seconds)
        self._follow_frigate([])
        self._switched_off.keep()
        while not stop.is_set():
            self._follow_cameras()
            batch = self._feed.next_batch(sum(not c.is_silent(0.25) for c in self.cameras.values()))
            self._follow_frigate(batch)
            if batch:
                self._measure(batch)
            if next(probe):
                self._switched_off.keep()
                for camera in self.cameras.values():
                    camera.probe()
            if next(save):
                for camera in self.cameras.values():
                    camera.save()
        self._switched_off.keep()
        for camera in self.cameras.values():
            camera.close()

    def _follow_frigate(self, batch: Sequence[Announcement]) -> None:
        if (started_ns := self._feed.started_unix_ns()) not in (0, self._started_ns):
            log.info("Frigate has started")
            self._started_ns, self._inodes = started_ns, {}
            for camera in self.cameras.values():
                camera.slots.forget()
            self.api.refresh()
        self._switched_off.note(self._feed.switches(), batch, self._started_ns)
        known = all(f.camera in self.api.cameras or is_replay(f.camera) for f in batch)
        if not known and next(self._may_look_for_cameras):
            self.api.refresh()

    def _follow_cameras(self) -> None:
        listed = self.api.cameras
        unknown = self._settings.by_camera.keys() - listed.keys() if self.api.reachable else set()
        for name in sorted(unknown - self._unknown):
            log.warning("--camera names %r, which is not an enabled camera of Frigate's", name)
        self._unknown |= unknown

        wanted = [name for name in listed if name not in self._switched_off]
        if wanted == list(self.cameras):
            return
        before = self.cameras
        self.cameras = {name: before.get(name) or self._new(name) for name in wanted}
        for name in before.keys() - self.cameras.keys():
            log.info("camera %r has gone, or has been switched off", name)
            before[name].close()

    def _new(self, name: str) -> Camera:
        log.info("following camera %r", name)
        # A connection keeps 256 requests prepared, and each of a camera's slots makes one.
        client, settings = copy.deepcopy(self._client), self._settings
        heatmap = Heatmap(client, settings.directory, name, settings.half_life_seconds)
        return Camera(client, name, settings.by_camera.get(name, settings.thresholds), heatmap)

    def _measure(self, batch: Sequence[Announcement]) -> None:
        self._follow_cameras()
        batch = [frame for frame in batch if frame.camera in self.cameras]
        first_slots = {frame.camera: f"{frame.camera}_frame0" for frame in batch}
        try:
            slots = self._client.stat_segments(*first_slots.values(), *(f.slot for f in batch))
        except TensormillError as error:
            if len(first_slots) > 1:  # The server may refuse the name of only one of them.
                for name in first_slots:
                    self._measure([frame for frame in batch if frame.camera == name])
            else:
                for frame in batch:
                    self.cameras[frame.camera].fail(error)
            return
        self._follow_slots({name: slots.get(slot) for name, slot in first_slots.items()})
        for frame in batch:
            camera, (_, made_at) = self.cameras[frame.camera], self._inodes[frame.camera]
            if self.api.read_at < made_at:
                camera.fail(UnreadableError("its size is unknown until Frigate's API answers"))
            elif size := self.api.cameras.get(frame.camera):
                camera.measure(frame, slots.get(frame.slot), size, self._started_ns)

    def _follow_slots(self, first_slots: Mapping[str, SegmentInfo | None]) -> None:
        """Slots are made anew when their camera restarts, perhaps turned, with as many bytes."""
        now, changed = time.monotonic(), False
        for name, slot in first_slots.items():
            inode = slot.inode if slot else 0
            if name not in self._inodes or self._inodes[name][0] != inode:
                self._inodes[name], changed = (inode, now), True
        if changed:
            self.api.refresh()


def _every(seconds: float, at_once: bool = False) -> Iterator[bool]:
    """Gives True at most that often."""
    last = -math.inf if at_once else time.monotonic()
    while True:
        due = time.monotonic() - last >= seconds
        last = time.monotonic() if due else last
        yield due
