"""The cameras that a user has switched off since Frigate started.

Frigate 0.16 and 0.17 list such a camera as enabled once their settings have been saved. They
publish each switch only once, so the server keeps the list for a companion that starts again.
"""

import contextlib
import json
import math
import time
from collections.abc import Sequence

import numpy as np

from tensormill import Client, NotFoundError, Resident, TensormillError
from tensormill.frigate.feed import Announcement

_KEPT = Resident("frigate/switched_off")
_UNDER_WAY_SECONDS = 10  # For how long frames may still come from a camera that is off.


class SwitchedOff:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._started_ns, self._switched_at = 0, -math.inf
        self._cameras: dict[str, bool] = {}  # Whether each is on.
        self._loaded, self._saved = False, True

    def __contains__(self, camera: str) -> bool:
        return not self._cameras.get(camera, True)

    def note(self, on: dict[str, bool], frames: Sequence[Announcement], started_ns: int) -> None:
        """Takes what has been switched and announced, and when Frigate started."""
        if started_ns != self._started_ns:
            self._started_ns, self._cameras, self._loaded = started_ns, {}, False
        if on:
            self._switched_at = time.monotonic()
        elif time.monotonic() - self._switched_at > _UNDER_WAY_SECONDS:
            # They were switched on while the companion was down.
            on = {frame.camera: True for frame in frames if frame.camera in self}
        if on:
            self._cameras |= on
            self._saved = False

    def keep(self) -> None:
        """Brings this list and the server's together, if the server can be reached."""
        with contextlib.suppress(TensormillError):
            if not self._loaded:
                with contextlib.suppress(NotFoundError):
                    started_ns, cameras = json.loads(self._client.get_resident(_KEPT).tobytes())
                    if started_ns == self._started_ns:
                        self._cameras = cameras | self._cameras
                self._loaded = True
            if not self._saved:
                text = json.dumps([self._started_ns, self._cameras])
                self._client.put_resident(_KEPT, np.frombuffer(text.encode(), np.uint8))
                self._saved = True
