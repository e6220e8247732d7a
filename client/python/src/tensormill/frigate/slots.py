"""A camera's ring of frames in Frigate's shared memory, which only the server can see."""

import numpy as np

from tensormill import Client, SegmentInfo, SharedView

_USUAL_RING = 50  # Frigate's longest, unless SHM_MAX_FRAMES is set.
_SAMPLES = 128
_SHARE = "Frigate and the server must mount the same lasting /dev/shm, as docs/frigate.md shows"


class UnreadableError(Exception):
    """A slot does not hold the frame that Frigate has announced."""


class Slots:
    def __init__(self, client: Client, camera: str) -> None:
        self._client = client
        self._ring = [f"{camera}_frame{number}" for number in range(_USUAL_RING)]
        self._modified: dict[str, int] = {}
        self._fingerprint: tuple[dict[str, SegmentInfo], bytes] | None = None

    def view(
        self, slot: str, info: SegmentInfo | None, size: tuple[int, int], started_unix_ns: int
    ) -> SharedView:
        """The I420 frame in a slot that has just been announced.

        Frigate maps a slot anew to write it, which moves its modification time. So a slot that is
        older than Frigate's start is in memory that a former Frigate has left behind. The exception
        is a clock that was set back, and then the time moves between two announcements. If the
        start is unknown, that is all that there is to go by.
        """
        self._fingerprint = None
        if info is None:
            raise UnreadableError(f"the server does not find its frames. {_SHARE}")
        modified = info.modified_unix_ns
        before, self._modified[slot] = self._modified.get(slot), modified
        old = modified < started_unix_ns if started_unix_ns else before is not None
        if old and before in (None, modified):
            raise UnreadableError(f"Frigate no longer writes where the server reads. {_SHARE}")
        height, width = size
        if info.size_bytes != height * width * 3 // 2:
            raise UnreadableError(
                f"it is {width}x{height}, but a frame has {info.size_bytes} bytes. "
                "If that lasts, restart Frigate with an empty /dev/shm"
            )
        return SharedView(slot, (height * 3 // 2, width), np.uint8)

    def forget(self) -> None:
        """For when Frigate has started again."""
        self._modified.clear()
        self._fingerprint = None

    def are_written(self) -> bool:
        """Whether they have changed since the last call, with no announcement in between.

        While its detector lags, Frigate keeps slots mapped, so their times alone would not tell.
        """
        found = self._client.stat_segments(*self._ring)
        views = [
            SharedView(slot, _SAMPLES, np.uint8, strides=info.size_bytes // (2 * _SAMPLES) | 1)
            for slot, info in found.items()
            if info.size_bytes >= _SAMPLES
        ]
        before = self._fingerprint
        self._fingerprint = (found, self._client.concat(views, 0).tobytes() if views else b"")
        # Slots that come or go are a restart, and no sign of frames.
        same = before is not None and before[0].keys() == found.keys()
        return same and before != self._fingerprint
