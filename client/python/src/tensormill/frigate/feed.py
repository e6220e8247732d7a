"""All that is known of Frigate: its cameras, its announcements and its frames in shared memory."""

import json
import logging
import math
import re
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from tensormill import SharedView

_TOPIC = b"detection/video"
_CONFIG_SECONDS = 10  # Between readings of the configuration, unless a frame asks for one.
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class Frame(NamedTuple):
    camera: str
    view: SharedView  # I420.
    time: float  # By Frigate's clock.


def _enabled_sizes(config: bytes) -> dict[str, tuple[int, int]]:
    sizes = {}
    for name, camera in json.loads(config)["cameras"].items():
        height, width = (camera["detect"].get(side) for side in ("height", "width"))
        if camera.get("enabled", True) and height and width:
            sizes[name] = (int(height), int(width))
    return sizes


class Feed:
    """Gives each announced frame that has its camera's size. It opens no segment itself."""

    def __init__(self, socket_address: str, api_url: str) -> None:
        self.cameras: dict[str, tuple[int, int]] = {}  # Height and width.
        self.reachable: bool | None = None
        self._config_url = api_url.rstrip("/") + "/api/config"
        self._asked_at = -math.inf
        self._inodes: dict[str, int] = {}  # Of each camera's first slot.
        self._complaints: set[str] = set()
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        self._socket.subscribe(_TOPIC)
        self._socket.connect(socket_address)  # It keeps trying until Frigate is up.

    def next_frame(self, seconds: float) -> Frame | None:
        self._read_config(unless_within=_CONFIG_SECONDS if self.reachable else _RETRY_SECONDS)
        if not self._socket.poll(int(seconds * 1000)):
            return None
        try:
            camera, slot, frame_time, *_ = json.loads(self._socket.recv().partition(b" ")[2])
            if not re.fullmatch(rf"{re.escape(camera)}_frame\d+", slot) or "/" in slot:
                raise ValueError
            return self._frame(camera, slot, float(frame_time))
        except (ValueError, TypeError):
            self._complain("an announcement is not [camera, frame name, time, ...]")
        except OSError as error:
            self._complain(f"a frame of {camera!r} is not in /dev/shm ({error.strerror})")
        return None

    def _frame(self, camera: str, slot: str, frame_time: float) -> Frame | None:
        file = Path("/dev/shm", slot).stat()
        # Slots are made anew when their camera restarts, perhaps turned, with as many bytes.
        inode = Path("/dev/shm", f"{camera}_frame0").stat().st_ino
        if self._inodes.get(camera) != inode:
            self._inodes[camera] = inode
            self._read_config(unless_within=0)
        elif math.prod(self.cameras.get(camera, (0,))) * 3 // 2 != file.st_size:
            self._read_config(unless_within=_RETRY_SECONDS)
        if camera not in self.cameras:
            return None
        height, width = self.cameras[camera]
        if file.st_size != height * width * 3 // 2:
            self._complain(f"{camera!r} is {width}x{height}, but a frame has {file.st_size} bytes")
            return None
        return Frame(camera, SharedView(slot, (height * 3 // 2, width), np.uint8), frame_time)

    def _read_config(self, unless_within: float) -> None:
        if (now := time.monotonic()) - self._asked_at < unless_within:
            return
        self._asked_at = now
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(self._config_url, timeout=2) as reply:
                self.cameras = _enabled_sizes(reply.read())
        except (
            OSError,
            HTTPException,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            if self.reachable is not False:
                # The configuration holds passwords, so nothing from its text is shown.
                cause = error if isinstance(error, OSError) else "the reply lists no cameras"
                log.warning("waiting for Frigate's API: %s", cause)
            self.reachable = False
            return
        if not self.reachable:
            log.info("Frigate has %d enabled cameras", len(self.cameras))
        self.reachable = True

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            log.warning("passing over frames: %s", text)
