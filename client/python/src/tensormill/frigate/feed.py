"""What Frigate publishes on its sockets: its frames, and cameras that are switched on or off."""

import json
import logging
import math
import os
import pickletools
import re
import time
from typing import NamedTuple

import zmq

_FRAMES = b"detection/video"
# The topics of Frigate 0.16, and of later ones.
_SWITCH_TOPICS = (b"config/enabled/", b"config/cameras/")
_SWITCH = re.compile(rb"config/(?:enabled/(.+)|cameras/(.+)/enabled)")
_BATCH_SECONDS = 0.2
_MOST_IN_BATCH = 100

log = logging.getLogger(__name__)


class Announcement(NamedTuple):
    camera: str
    slot: str  # The segment that holds the frame.
    time: float  # By Frigate's clock.


def _announcement(message: bytes) -> Announcement:
    """The tracked objects that follow can be long, and are left unread. No name has a comma."""
    head = b",".join(message[:1024].partition(b" ")[2].split(b",", 3)[:3])
    camera, slot, frame_time = json.loads(head.decode().removesuffix("]") + "]")
    if slot.rstrip("0123456789") != camera + "_frame" or "/" in slot:
        raise ValueError
    if not math.isfinite(frame_time):
        raise ValueError
    return Announcement(camera, slot, frame_time)


def _is_on(pickled: bytes) -> bool:
    """It is a bool, or settings whose first bool is `enabled`. Unpickling could run code."""
    names = (opcode.name for opcode, _, _ in pickletools.genops(pickled))
    return next((name for name in names if name in ("NEWTRUE", "NEWFALSE")), "") != "NEWFALSE"


class Feed:
    """Its sockets keep trying until Frigate is up."""

    def __init__(self, address: str) -> None:
        self._path = address.removeprefix("ipc://") if address.startswith("ipc://") else None
        self._complained = self._is_steady = False
        self._frames: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        self._frames.subscribe(_FRAMES)
        self._frames.connect(address)
        self._switches: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        self._switches.setsockopt(zmq.RECONNECT_IVL, 1000)
        for topic in _SWITCH_TOPICS:
            self._switches.subscribe(topic)
        if self._path:
            self._switches.connect("ipc://" + os.path.join(os.path.dirname(self._path), "config"))

    def started_unix_ns(self) -> int:
        """When Frigate last started, which is when it made its socket. 0 if that is unknown."""
        try:
            return os.stat(self._path).st_mtime_ns if self._path else 0
        except OSError:
            return 0

    def next_batch(self, cameras: int) -> list[Announcement]:
        """Waits briefly for a frame from each of so many cameras, or for a second from one.

        Frames that are measured together find the caches warm.
        """
        batch: list[Announcement] = []
        heard, end = set[str](), time.monotonic() + _BATCH_SECONDS
        if self._is_steady:
            time.sleep(_BATCH_SECONDS * 0.9)  # Waking for each frame costs more than reading it.
        while len(batch) < _MOST_IN_BATCH:
            full = len(heard) >= max(cameras, 1) or len(heard) < len(batch)
            wait_ms = 0 if full else max(0, int((end - time.monotonic()) * 1000))
            self._frames.setsockopt(zmq.RCVTIMEO, wait_ms)
            try:
                batch.append(_announcement(self._frames.recv()))
                heard.add(batch[-1].camera)
            except zmq.Again:
                break
            except (ValueError, TypeError, AttributeError, OverflowError):
                if not self._complained:
                    log.warning("passing over announcements that are not [camera, slot, time, ...]")
                self._complained = True
                break
        slow = end - time.monotonic() < _BATCH_SECONDS / 4
        self._is_steady = slow and len(heard) > 1 and len(batch) < 2 * len(heard)
        return batch

    def switches(self) -> dict[str, bool]:
        """The cameras that have been switched since the last call, and whether each is now on."""
        switched = {}
        while self._switches.poll(0):
            parts = self._switches.recv_multipart()
            if found := _SWITCH.fullmatch(parts[0]):
                try:
                    switched[(found[1] or found[2]).decode()] = _is_on(parts[-1])
                except ValueError:
                    log.warning("passing over a message on %r", parts[0])
        return switched
