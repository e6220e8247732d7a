"""The two questions that the companion puts to Frigate's internal API."""

import json
import logging
import math
import re
import time
import urllib.request
from http.client import HTTPException

_OLDEST, _NEWEST = (0, 15), (0, 18)
_BAD_REPLY = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)

log = logging.getLogger(__name__)


def is_replay(camera: str) -> bool:
    """Whether it is one that Frigate 0.18 makes to play a recording, for debugging."""
    return camera.startswith("_replay_")


def _enabled_sizes(config: bytes) -> dict[str, tuple[int, int]]:
    sizes = {}
    for name, camera in json.loads(config)["cameras"].items():
        height, width = (camera["detect"].get(side) for side in ("height", "width"))
        if camera.get("enabled", True) and height and width and not is_replay(name):
            sizes[name] = (int(height), int(width))
    return sizes


def _log_version(version: str) -> None:
    numbers = re.match(r"(\d+)\.(\d+)", version)
    release = (int(numbers[1]), int(numbers[2])) if numbers else None
    known = "{}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    if release and release < _OLDEST:
        log.error("Frigate %r is not supported, and no frame can be read: use %s", version, known)
    elif release and release <= _NEWEST:
        log.info("Frigate's version is %r", version)
    else:
        log.warning("Frigate %r is not supported, and may not work: %s are", version, known)


class Api:
    """cameras: the height and the width of each enabled camera. It is replaced, and never changed.

    reachable: whether the latest reading worked, or None before the first.
    """

    def __init__(self, url: str) -> None:
        self.cameras: dict[str, tuple[int, int]] = {}
        self.reachable: bool | None = None
        self._url = url.rstrip("/")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._asked_at = -math.inf
        self._version = ""

    def read(self, unless_within: float) -> bool:
        """Whether it has read the cameras just now."""
        if (now := time.monotonic()) - self._asked_at < unless_within:
            return False
        self._asked_at = now
        try:
            self.cameras = _enabled_sizes(self._get("config"))
        except _BAD_REPLY as error:
            if self.reachable is not False:
                # The configuration holds passwords, so nothing from its text is shown.
                cause = error if isinstance(error, OSError) else "the reply lists no cameras"
                log.warning("waiting for Frigate's API: %s", cause)
            self.reachable = False
            return False
        if not self.reachable:
            log.info("Frigate has %d enabled cameras", len(self.cameras))
            self.check_version()
        self.reachable = True
        return True

    def check_version(self) -> None:
        """Logs it if it has changed."""
        try:
            version = self._get("version")[:40].decode(errors="replace").strip()
        except _BAD_REPLY as error:
            log.warning("Frigate does not tell its version: %s", error)
            return
        if version != self._version:
            _log_version(version)
        self._version = version

    def _get(self, page: str) -> bytes:
        # Frigate's nginx would answer from a cache, which can be older than a change of size.
        request = urllib.request.Request(f"{self._url}/api/{page}", headers={"X-Cache-Bypass": "1"})
        with self._opener.open(request, timeout=2) as reply:
            body: bytes = reply.read()
        return body
