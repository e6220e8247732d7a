"""Turns a camera's readings into states."""

from dataclasses import dataclass

from tensormill.frigate.analysis import Reading

STATES = ("black", "covered", "blurred", "frozen", "stale")


@dataclass(frozen=True)
class Thresholds:
    """Each field is also a flag."""

    black_brightness: float = 0.04
    covered_contrast: float = 0.03
    blurred_sharpness: float = 0.9
    frozen_change: float = 0.005
    hold_seconds: float = 6
    stale_seconds: float = 8


def _symptoms(reading: Reading, limits: Thresholds) -> set[str]:
    """A picture with nothing in it is also soft and still, which says nothing more."""
    if reading.contrast < limits.covered_contrast:
        return {"black" if reading.brightness < limits.black_brightness else "covered"}
    tests = {
        "blurred": reading.sharpness < limits.blurred_sharpness,
        "frozen": reading.change < limits.frozen_change,
    }
    return {state for state, holds in tests.items() if holds}


class Health:
    """A state is raised once its symptom has lasted `hold_seconds` of footage, and ends with it."""

    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self._since: dict[str, float] = {}
        self.states: frozenset[str] = frozenset()

    def note(self, reading: Reading, frame_time: float) -> None:
        symptoms = _symptoms(reading, self._limits)
        self._since = {s: min(self._since.get(s, frame_time), frame_time) for s in symptoms}
        held = (s for s in symptoms if frame_time - self._since[s] >= self._limits.hold_seconds)
        self.states = frozenset(held)
