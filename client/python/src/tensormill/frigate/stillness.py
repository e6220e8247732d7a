"""Tells a frozen picture from a still scene, where that can be done.

An encoder may hide a sensor's noise, so that a live picture rests exactly from one key frame to the
next. And an encoder that is fed one picture may code it anew at each key frame. So rest alone shows
nothing, and nor does a change at a key frame. A spell of rest is called frozen only on evidence:

- The picture has stayed the same for longer than this camera's key frames are apart.
- Key frames have repeated parts of the one before exactly, which the faintest noise prevents.
- The camera is not one that rests, and in the same light its plain noise has vanished, or its
  picture has stopped dead in mid-motion and stayed the same.
"""

import math
from collections import deque
from collections.abc import Callable

from tensormill.frigate.analysis import Reading

# These three are changes between frames, in levels.
_KEY_FRAME_CHANGE = 0.1
_LIVE_KEY_FRAME_CHANGE = 0.25
_PLAIN_NOISE = 0.4  # More than an encoder hides from one second to the next.

_NOISE_SECONDS = 2  # Noise is plain if it is in most frames of so long a time.
_REFINING_SECONDS = 4  # For how long an encoder may go on improving one picture.
_LONGEST_KEY_SECONDS = 60
_HABIT_SECONDS = 600  # For how long a camera that has rested is taken for one that rests.
_SAME_LIGHT = 0.2
_CLOCK_ROWS = 2
_REPEATED_SHARE = 0.02
_MOST_LIVE_REPEATS = 10  # A camera that repeats so often while things move has no noise to go by.
# Evidence lapses, so that a wrong guess does. Vanished noise is seen once, and must raise an alert.
_SAMENESS_LASTS_SECONDS, _VANISHED_NOISE_LASTS_SECONDS = 10, 300
_DOUBT_SECONDS = 15  # From then on, a key frame like a live one takes that evidence back.


class Stillness:
    """since: when the present spell of rest began, in which only a clock may have moved.

    repeated_share: how much of the latest frame is exactly as it was at the last call.
    """

    def __init__(self, frozen_change: float, repeated_share: Callable[[], float]) -> None:
        self.since: float | None = None
        self._frozen_change, self._repeated_share = frozen_change, repeated_share
        self._key_frames: deque[tuple[float, float]] = deque(maxlen=3)  # Times and shares.
        self._live_repeats = 0
        self._past: deque[tuple[float, Reading]] = deque()
        self._moved_rows = 0
        self._stopped_dead = False
        self._key_seconds = 0.0  # The longest time between two key frames, or 0 if none is known.
        self._key_at: float | None = None
        self._noisy_at = self._moved_at = self._settled_at = -math.inf
        self._rested_at = self._repeated_at = -math.inf  # With almost no change, and with none.
        self._same_since = self._same_until = self._vanished_until = -math.inf

    def is_frozen(self, now: float) -> bool:
        return self.since is not None and now <= max(self._same_until, self._vanished_until)

    def note(self, reading: Reading, now: float) -> None:
        first = math.isnan(reading.change)
        if first or not (self._past and 0 <= now - self._past[-1][0] <= _REFINING_SECONDS):
            self._start_over(now)
        if first:
            return
        self._past.append((now, reading))
        while now - self._past[0][0] > _REFINING_SECONDS + _NOISE_SECONDS:
            self._past.popleft()
        recent = [r.noise >= _PLAIN_NOISE for at, r in self._past if now - at < _NOISE_SECONDS]
        if now - self._past[0][0] > _NOISE_SECONDS / 2 and 2 * sum(recent) > len(recent):
            self._noisy_at = now
        self._note_key_frame(reading, now)
        self._note_spell(reading, now)
        self._note_sameness(reading, now)

    def _start_over(self, now: float) -> None:
        """Frames are missing, so nothing is known of the picture just before."""
        self._past.clear()
        self._key_frames.clear()
        self.since = self._key_at = None
        self._noisy_at = self._moved_at = -math.inf
        self._same_since = self._repeated_at = now
        self._rested_at, self._settled_at = min(self._rested_at, now), min(self._settled_at, now)

    def _note_key_frame(self, reading: Reading, now: float) -> None:
        before = self._past[-2][1].median_change if len(self._past) > 1 else math.inf
        if self._noisy_at == now:
            self._key_at = None  # Noise hides them.
        elif reading.median_change >= max(_KEY_FRAME_CHANGE, 3 * before):
            # The end of a real freeze is a jump too, but then things have moved.
            thawed = self.is_frozen(now) and reading.moved_rows.bit_count() > _CLOCK_ROWS
            if self._key_at is not None and not thawed:
                self._key_seconds = max(self._key_seconds, now - self._key_at)
            self._key_at = now
            self._note_repeats(now)
            late = self.since is not None and now - self.since > _DOUBT_SECONDS
            if late and reading.median_change >= _LIVE_KEY_FRAME_CHANGE:
                self._vanished_until = -math.inf

    def _note_repeats(self, now: float) -> None:
        if self._live_repeats >= _MOST_LIVE_REPEATS:
            return
        self._key_frames.append((now, self._repeated_share()))
        if len(self._key_frames) < 3:
            return
        # Other frames repeat blocks in a live picture too, but do not come evenly.
        (first, _), (second, share), (_, last_share) = self._key_frames
        apart = now - second
        even = apart > 0.9 and abs(second - first - apart) < 0.15 * apart
        if not even or min(share, last_share) < _REPEATED_SHARE:
            return
        if self._moved_at > second:
            self._live_repeats += 1
        elif self.since is not None and self.since < first:
            self._same_until = now + _SAMENESS_LASTS_SECONDS + apart

    def _note_spell(self, reading: Reading, now: float) -> None:
        self._moved_rows |= reading.moved_rows
        if self._moved_rows.bit_count() > _CLOCK_ROWS:
            self._moved_at, self._moved_rows = now, 0
        lively = now in (self._moved_at, self._noisy_at)
        if lively or now - self._rested_at > _REFINING_SECONDS:
            lasted = self.since is not None and now - self.since > _REFINING_SECONDS
            if lasted and now != self._moved_at:
                self._settled_at = now  # Noise has come back to the same scene, as it may again.
            self.since = None
        if reading.change >= self._frozen_change or lively:
            return
        if self.since is None:
            self._begin_spell(now)
        elif now - self.since >= _NOISE_SECONDS and not (self.is_frozen(now) or self._stopped_dead):
            self._settled_at = now
        self._rested_at = now

    def _begin_spell(self, now: float) -> None:
        self.since, self._moved_rows = now, 0
        self._same_until = self._vanished_until = -math.inf
        self._stopped_dead = False
        light = [reading.brightness for _, reading in self._past]
        if now - self._settled_at < _HABIT_SECONDS or min(light) < (1 - _SAME_LIGHT) * max(light):
            return
        if now - self._noisy_at <= _REFINING_SECONDS:
            # The noise was last called plain up to half of its window after it had vanished.
            self.since = max(self._noisy_at - _NOISE_SECONDS / 2, self._moved_at)
            self._vanished_until = now + _VANISHED_NOISE_LASTS_SECONDS
        elif now - self._past[0][0] > 1 and now - self._rested_at > _LONGEST_KEY_SECONDS:
            self._stopped_dead = all(reading.moved_rows for _, reading in list(self._past)[-4:-1])

    def _note_sameness(self, reading: Reading, now: float) -> None:
        if reading.change < self._frozen_change / 10:
            self._repeated_at = now
        if reading.median_change >= self._frozen_change or now - self._repeated_at > 1:
            self._same_since = now
        if self._key_seconds:
            longest = min(max(1.4 * self._key_seconds, 3), 2 * _LONGEST_KEY_SECONDS)
        else:
            longest = _REFINING_SECONDS if self._stopped_dead else _LONGEST_KEY_SECONDS
        if self.since is not None and now - max(self._same_since, self.since) > longest:
            self._same_until = max(self._same_until, now + _SAMENESS_LASTS_SECONDS)
