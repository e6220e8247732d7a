"""Turns a camera's frames into the states of its picture."""

import math

from tensormill import SharedView
from tensormill.frigate.analysis import Analysis, Look, Reading
from tensormill.frigate.settings import Thresholds
from tensormill.frigate.stillness import Stillness

_LOOK_SECONDS = 0.9  # Of footage, between two looks at the picture's detail.
# Below this level the detail that a picture needs falls with its light, down to a half.
_DIM_LEVEL = 0.1
_MARGIN = 1.1


def _symptom(look: Look, limits: Thresholds, before: str | None) -> str | None:
    """A symptom that is there has a margin, so that noise does not end it or change its kind."""
    needed = limits.covered_contrast * min(max(look.level / _DIM_LEVEL, 0.5), 1)
    if look.detail < needed * (_MARGIN if before in ("black", "covered") else 1):
        margin = {"black": _MARGIN, "covered": 1 / _MARGIN}.get(before or "", 1)
        return "black" if look.level < limits.black_brightness * margin else "covered"
    if look.level < limits.black_brightness:
        return None  # Too little is lit to judge its edges.
    margin = _MARGIN if before == "blurred" else 1
    return "blurred" if look.sharpness < limits.blurred_sharpness * margin else None


class Health:
    """A state is raised once its symptom has lasted `hold_seconds` of footage, and ends with it.

    still: whether the picture has rested for that long, with nothing to show that it is frozen.
    """

    def __init__(self, analysis: Analysis, limits: Thresholds) -> None:
        self.reading: Reading | None = None
        self.look: Look | None = None
        self.states: frozenset[str] = frozenset()
        self.still = False
        self._analysis, self._limits = analysis, limits
        self._stillness = Stillness(limits.frozen_change, analysis.repeated_share)
        self._looked_at = -math.inf
        self._symptom: str | None = None
        self._since = 0.0

    def measure(self, frame: SharedView, now: float) -> None:
        reading = self._analysis.measure(frame)
        self._stillness.note(reading, now)
        if self.look is None or not 0 <= now - self._looked_at < _LOOK_SECONDS:
            self.look, self._looked_at = self._analysis.look(), now
            symptom = _symptom(self.look, self._limits, self._symptom)
            # A fault can hover between two kinds, and must not start over each time.
            self._since = min(self._since, now) if self._symptom else now
            self._symptom = symptom
        self.reading = reading

        hold, resting_since = self._limits.hold_seconds, self._stillness.since
        rested = resting_since is not None and now - resting_since >= hold
        frozen = self._stillness.is_frozen(now)
        # A picture with nothing sharp in it is also still, which says nothing more.
        soft_by_nature = self._symptom == "blurred" and "blurred" in self._limits.ignore
        if self._symptom and not soft_by_nature:
            self.states = frozenset({self._symptom} if now - self._since >= hold else ())
        else:
            self.states = frozenset({"frozen"} if rested and frozen else ())
        self.still = rested and not frozen and not self._symptom

    def forget(self) -> None:
        """For a frame that could not be measured."""
        self.reading = self.look = self._symptom = None
        self.states, self.still = frozenset(), False
