"""One camera: each of its frames goes to the server, and the outcome to its state."""

import contextlib
import logging
import time

import numpy as np

from tensormill import Client, NotFoundError, SegmentInfo, SharedView, TensormillError
from tensormill.frigate.analysis import Analysis
from tensormill.frigate.feed import Announcement
from tensormill.frigate.health import Health
from tensormill.frigate.heatmap import Heatmap, as_png
from tensormill.frigate.settings import Thresholds
from tensormill.frigate.slots import Slots, UnreadableError

_PICTURE_WIDTH = 960

log = logging.getLogger(__name__)


class Camera:
    """One thread feeds it. Others may read its attributes, and call `states` and `heatmap_png`.

    trouble: why its latest frame was not measured.
    """

    def __init__(self, client: Client, name: str, limits: Thresholds, heatmap: Heatmap) -> None:
        self.name, self.limits = name, limits
        self._client, self._heatmap = client, heatmap
        self._analysis = Analysis(client, name)
        self.health = Health(self._analysis, limits)
        self.slots = Slots(client, name)
        self.frames = self.failures = 0
        self.trouble: Exception | None = None
        self._started = self._written = False
        self._heard_at = time.monotonic()
        self._frame: SharedView | None = None
        self._logged: frozenset[str] = frozenset()

    def is_silent(self, share: float = 1) -> bool:
        return time.monotonic() - self._heard_at > share * self.limits.stale_seconds

    def states(self) -> frozenset[str]:
        if self.is_silent():
            states = frozenset({"stalled" if self._written else "stale"})
        elif isinstance(self.trouble, UnreadableError):
            states = frozenset({"unreadable"})
        else:
            states = self.health.states
        return states - self.limits.ignore

    def measure(
        self, frame: Announcement, info: SegmentInfo | None, size: tuple[int, int], started_ns: int
    ) -> None:
        try:
            view = self.slots.view(frame.slot, info, size, started_ns)
            self._measure(view, frame.time)
        except (UnreadableError, TensormillError) as error:
            self.fail(error)
            return
        if self.trouble:
            log.info("camera %r is being measured again", self.name)
        self._heard_at, self._written = time.monotonic(), False
        self._frame, self.trouble = view, None
        self.frames += 1
        self._log_states()

    def fail(self, error: Exception) -> None:
        """Counts a frame that was announced and could not be measured."""
        unreadable = isinstance(error, UnreadableError)
        if type(error) is not type(self.trouble) or (
            unreadable and str(error) != str(self.trouble)
        ):
            log.warning("camera %r is not being measured: %s", self.name, error)
        self._heard_at, self._written = time.monotonic(), False
        self._frame, self.trouble = None, error
        self.health.forget()
        self.failures += 1

    def probe(self) -> None:
        """Finds out whether Frigate still captures frames that it does not announce."""
        # It starts early, so that the answer is there when the silence has become a state.
        if self.is_silent(share=0.25) and not {"stale", "stalled"} <= self.limits.ignore:
            try:
                self._written = self.slots.are_written()
            except TensormillError:
                self._written = False
            self._log_states()

    def save(self) -> None:
        try:
            self._heatmap.save()
        except TensormillError as error:
            if not self.trouble:
                log.warning("the heatmap of %r was not copied to its file: %s", self.name, error)
        except OSError as error:
            log.warning("a heatmap was not saved, and is kept by the server: %s", error)

    def close(self) -> None:
        self.save()
        self._client.close()

    def heatmap_png(self, size: tuple[int, int]) -> bytes:
        height, width = size
        shown = min(width, _PICTURE_WIDTH)
        size = (max(1, height * shown // width), shown)
        background = np.zeros((*size, 3), np.uint8)
        if (frame := self._frame) is not None:
            with contextlib.suppress(TensormillError):  # The heat is worth seeing without it.
                background = self._analysis.picture(frame, size)
        return as_png(self._heatmap.heat(), background)

    def _measure(self, frame: SharedView, frame_time: float) -> None:
        if self._started:
            try:
                self.health.measure(frame, frame_time)
                return
            except NotFoundError:
                self._started = False  # The server has started again.
        self._heatmap.restore()
        self._analysis.start()
        self._started = True
        self.health.measure(frame, frame_time)

    def _log_states(self) -> None:
        if (states := self.states()) != self._logged:
            log.info("camera %r is %s", self.name, ", ".join(sorted(states)) or "fine")
        self._logged = states
