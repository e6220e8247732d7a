"""Tells a frozen picture from a still scene, where that can be done.

An encoder may hide a sensor's noise, so that a live picture rests exactly from one key frame to the
next. And an encoder that is fed one picture may code it anew at each key frame. So rest alone shows
nothing, and nor does a change at a key frame. A spell of rest is called frozen only on evidence:

- The picture has stayed the same for longer than this camera's key frames are apart.
- The picture had never rested, and then in the same light its plain noise vanished, or it stopped
  dead in mid-motion.
"""

import math
import statistics
from collections import deque

from tensormill.frigate.analysis import Reading

# These three are changes between frames, in levels.
_KEY_FRAME_CHANGE = 0.1
_LIVE_CHANGE = 0.3  # More than an encoder makes for a second by refining one picture.
_PLAIN_NOISE = 0.4  # More than an encoder hides from one second to the next.

_LONGEST_KEY_SECONDS = 60
_REFINING_SECONDS = 4  # For how long after a key frame an encoder may keep a picture from resting.
_PAST_SECONDS = 3
_SAME_LIGHT = 0.04
_CLOCK_ROWS = 2
# Evidence lapses, so that a wrong guess does. Vanished noise is seen once, and must raise an alert.
_SAMENESS_LASTS_SECONDS, _VANISHED_NOISE_LASTS_SECONDS = 10, 300


class Stillness:
    """since: when the present spell of rest began, in which only a clock may have moved."""

    def __init__(self, frozen_change: float) -> None:
        self.since: float | None = None
        self._frozen_change = frozen_change
        self._past: deque[tuple[float, Reading]] = deque()
        self._moved_rows = 0
        self._stopped_dead = False
        self._key_seconds = 0.0  # The longest time between two key frames, or 0 if none is known.
        self._key_at: float | None = None
        # When a frame last changed by less than a live one, by almost nothing, and not at all.
        self._calm_at = self._rested_at = self._repeated_at = -math.inf
        self._same_since = self._frozen_until = -math.inf

    def is_frozen(self, now: float) -> bool:
        return self.since is not None and now <= self._frozen_until

    def note(self, reading: Reading, now: float) -> None:
        first = math.isnan(reading.change)
        if first or not (self._past and 0 <= now - self._past[-1][0] <= _REFINING_SECONDS):
            self._start_over(now)
        if first:
            return
        if reading.median_change < _LIVE_CHANGE:
            self._calm_at = now
        self._note_key_frame(reading, now)
        self._note_spell(reading, now)

        if reading.change < self._frozen_change / 10:
            self._repeated_at = now
        if reading.median_change >= self._frozen_change or now - self._repeated_at > 1:
            self._same_since = now
        if (
            self.since is not None
            and now - max(self._same_since, self.since) > self._longest_same()
        ):
            self._frozen_until = max(self._frozen_until, now + _SAMENESS_LASTS_SECONDS)

        self._past.append((now, reading))
        while now - self._past[0][0] > _PAST_SECONDS:
            self._past.popleft()

    def _start_over(self, now: float) -> None:
        """Frames are missing, so nothing is known of the picture just before."""
        self._past.clear()
        self.since = self._key_at = None
        self._calm_at = self._same_since = self._repeated_at = now
        self._rested_at = min(self._rested_at, now)

    def _note_key_frame(self, reading: Reading, now: float) -> None:
        before = self._past[-1][1].median_change if self._past else math.inf
        if now - self._calm_at >= 1:
            self._key_at = None  # Noise hides them.
        elif reading.median_change >= max(_KEY_FRAME_CHANGE, 3 * before):
            # The end of a real freeze is a jump too, but then things have moved.
            thawed = self.is_frozen(now) and reading.moved_rows.bit_count() > _CLOCK_ROWS
            if self._key_at is not None and not thawed:
                self._key_seconds = max(self._key_seconds, now - self._key_at)
            self._key_at = now

    def _note_spell(self, reading: Reading, now: float) -> None:
        self._moved_rows |= reading.moved_rows
        if (
            self._moved_rows.bit_count() > _CLOCK_ROWS
            or now - self._calm_at >= 1
            or now - self._rested_at > _REFINING_SECONDS
        ):
            self.since, self._moved_rows = None, 0
        if reading.change < self._frozen_change:
            if self.since is None:
                self._begin_spell(reading, now)
            self._rested_at = now

    def _begin_spell(self, reading: Reading, now: float) -> None:
        self.since, self._moved_rows = now, 0
        self._frozen_until, self._stopped_dead = -math.inf, False
        past = [earlier for _, earlier in self._past]
        if not past or now - self._rested_at <= _LONGEST_KEY_SECONDS:
            return
        if not all(
            math.isclose(r.brightness, reading.brightness, rel_tol=_SAME_LIGHT) for r in past
        ):
            return
        seen_seconds = now - self._past[0][0]
        self._stopped_dead = seen_seconds > 1 and all(r.moved_rows for r in past[-3:])
        if seen_seconds > 2 and statistics.median(r.median_change for r in past) >= _PLAIN_NOISE:
            self._frozen_until = now + _VANISHED_NOISE_LASTS_SECONDS

    def _longest_same(self) -> float:
        """For how long a live picture of this camera may stay the same."""
        if self._key_seconds:
            return max(_PAST_SECONDS, min(1.4 * self._key_seconds, 2 * _LONGEST_KEY_SECONDS))
        return _REFINING_SECONDS if self._stopped_dead else _LONGEST_KEY_SECONDS
