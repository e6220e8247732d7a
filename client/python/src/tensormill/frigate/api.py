"""The two questions that the companion puts to Frigate's internal API."""

import json
import logging
import math
import re
import threading
import time
import urllib.request
from http.client import HTTPException

_OLDEST, _NEWEST = (0, 15), (0, 18)
_READING_SECONDS, _RETRY_SECONDS, _QUICK_SECONDS, _TIMEOUT_SECONDS = 10, 1, 1.5, 20
_BAD_REPLY = (
    OSError,
    HTTPException,
    ValueError,
    OverflowError,
    LookupError,
    TypeError,
    AttributeError,
)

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
    """Reads it on a thread of its own, so that a slow answer holds up no frame.

    cameras: the height and the width of each enabled camera. It is replaced, and never changed.
    reachable: whether the latest reading worked, or None before the first.
    read_at: when the latest reading that worked began, by `time.monotonic`.
    """

    def __init__(self, url: str) -> None:
        self.cameras: dict[str, tuple[int, int]] = {}
        self.reachable: bool | None = None
        self.read_at = -math.inf
        self._url = url.rstrip("/")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._version: str | None = ""
        self._wanted = threading.Event()
        self._tried_at, self._is_quick = -math.inf, True
        self._tried = threading.Condition()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def refresh(self) -> None:
        """Has it read again, and waits for that unless the API is slow."""
        now = time.monotonic()
        with self._tried:
            self._wanted.set()
            if self._is_quick:
                self._is_quick = self._tried.wait_for(lambda: self._tried_at >= now, _QUICK_SECONDS)

    def _keep_reading(self) -> None:
        while True:
            self._wanted.clear()
            start = time.monotonic()
            self._read(start)
            with self._tried:
                self._tried_at, self._is_quick = start, time.monotonic() - start < _QUICK_SECONDS
                self._tried.notify_all()
            self._wanted.wait(_READING_SECONDS if self.reachable else _RETRY_SECONDS)

    def _read(self, start: float) -> None:
        try:
            self.cameras, self.read_at = _enabled_sizes(self._get("config")), start
        except _BAD_REPLY as error:
            if self.reachable is not False:
                # The configuration holds passwords, so nothing from its text is shown.
                cause = error if isinstance(error, OSError) else "the reply lists no cameras"
                log.warning("waiting for Frigate's API: %s", cause)
            self.reachable = False
            return
        if not self.reachable:
            log.info("Frigate has %d enabled cameras", len(self.cameras))
        self.reachable = True
        try:
            version = self._get("version")[:40].decode(errors="replace").strip()
        except _BAD_REPLY as error:
            if self._version is not None:
                log.warning("Frigate does not tell its version: %s", error)
            self._version = None
            return
        if version != self._version:
            _log_version(version)
        self._version = version

    def _get(self, page: str) -> bytes:
        # Frigate's nginx would answer from a cache, which can be older than a change of size.
        request = urllib.request.Request(f"{self._url}/api/{page}", headers={"X-Cache-Bypass": "1"})
        with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            body: bytes = reply.read()
        return body
