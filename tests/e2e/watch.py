"""A server, a stand-in for Frigate and the companion, watching one camera together."""

import itertools
import secrets

from harness import wait_until
from stand_in import SLOTS, Companion, StandIn
from tensormill.frigate.settings import STATES

SMALL = (360, 640)
BLACK = bytes([16]) * (360 * 640) + bytes([128]) * (180 * 640)
GRANT = ("--shm-read", "test-*_frame*")


class Watch:
    def __init__(self, server, directory, stack):
        self.server, self._directory, self._stack = server, directory, stack
        self.camera = f"test-{secrets.token_hex(4)}"
        self.heatmap = directory / "heatmaps" / f"{self.camera}.npy"
        self.frigate = StandIn(server.directory)
        stack.callback(self.frigate.close)

    def start_companion(self, *flags, wrapper=()):
        self.companion = Companion(
            self.frigate, self.server.address, self._directory, *flags, wrapper=wrapper
        )
        self._stack.callback(self.companion.process.wait)
        self._stack.callback(self.companion.process.kill)
        wait_until(lambda: self.companion.url, "the companion to start")

    def follow(self, *flags, wrapper=()):
        """Starts the companion beside a Frigate that is up. A slow test host is not a fault."""
        self.start_companion("--stale-seconds", "600", *flags, wrapper=wrapper)
        self.frigate.wait_for_subscriber()
        wait_until(self.metrics, "the camera to be found")

    def start(self, size=SMALL, *flags):
        self.frigate.add(self.camera, size)
        self.frigate.start()
        self.follow(*flags)

    def metrics(self, camera=None):
        return self.companion.metrics(camera or self.camera)

    def states(self, camera=None):
        metrics = self.metrics(camera)
        return {state for state in STATES if metrics[state]}

    def page(self):
        return self.companion.get("/").decode()

    def play(self, frames, count="frames_total", camera=None):
        """As fast as the companion follows, and never so fast that a slot is overwritten unread."""
        camera = camera or self.camera
        frames, done = iter(frames), self.metrics(camera)[count]
        while batch := list(itertools.islice(frames, SLOTS)):
            for frame in batch:
                self.frigate.publish(camera, frame)
            done += len(batch)
            wait_until(lambda n=done: self.metrics(camera)[count] == n, "the frames to be read")
