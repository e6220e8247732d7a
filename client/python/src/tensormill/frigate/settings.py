"""What counts as a fault, for all cameras and for single ones."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

STATES = ("black", "covered", "blurred", "frozen", "stale", "stalled", "unreadable")


@dataclass(frozen=True)
class Thresholds:
    """Each field is a flag, and a setting of --camera."""

    black_brightness: float = 0.04
    covered_contrast: float = 0.03
    blurred_sharpness: float = 0.9
    frozen_change: float = 0.005
    hold_seconds: float = 6
    stale_seconds: float = 8
    ignore: frozenset[str] = frozenset()


SETTINGS = [field.name.replace("_", "-") for field in dataclasses.fields(Thresholds)]


class Override(NamedTuple):
    camera: str
    field: str
    value: Any


def parse_value(setting: str, text: str) -> Any:
    if setting == "ignore":
        names = {name.strip() for name in text.split(",")} - {""}
        if unknown := names - {*STATES, "all"}:
            raise ValueError(f"got {min(unknown)!r}, expected all or some of {','.join(STATES)}")
        return frozenset(STATES if "all" in names else names)
    try:
        if (number := float(text)) >= 0:
            return number
    except ValueError:
        pass
    raise ValueError(f"got {text!r}, expected a non-negative number")


def parse_override(text: str) -> Override:
    left, equals, value = text.partition("=")
    camera, _, setting = left.rpartition(":")
    if not (camera.strip() and equals):
        raise ValueError(f"got {text!r}, expected NAME:SETTING=VALUE")
    if (setting := setting.strip().replace("_", "-")) not in SETTINGS:
        raise ValueError(f"got the setting {setting!r}, expected one of {', '.join(SETTINGS)}")
    return Override(camera.strip(), setting.replace("-", "_"), parse_value(setting, value))


def by_camera(common: Thresholds, overrides: Iterable[Override]) -> dict[str, Thresholds]:
    """A camera's numbers replace the common ones, and the states that it ignores add to them."""
    cameras: dict[str, Thresholds] = {}
    for camera, field, value in overrides:
        before = cameras.get(camera, common)
        changed: Any = {field: before.ignore | value if field == "ignore" else value}
        cameras[camera] = dataclasses.replace(before, **changed)
    return cameras
