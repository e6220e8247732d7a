"""Plays Frigate's part for the companion: frames in shared memory, announcements, and the API."""

import itertools
import json
import mmap
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import zmq

from harness import fetch

VIDEO = "/usr/share/doc/opencv-doc/examples/data/vtest.avi"
FPS = 5
SLOTS = 10
PASSWORD = "rtsp://admin:hunter2@camera"


def footage(seconds, effect="null", *, size=(720, 1280), start=0, encoded=False):
    """I420 frames at Frigate's rate. `encoded` passes them through H.264, as a camera does."""
    height, width = size
    command = ["ffmpeg", "-v", "error", "-ss", str(start), "-i", VIDEO, "-t", str(seconds)]
    command += ["-vf", f"fps={FPS},scale={width}:{height},{effect}", "-pix_fmt", "yuv420p"]
    if encoded:
        command += ["-c:v", "libx264", "-preset", "veryfast", "-g", str(2 * FPS), "-f", "h264", "-"]
        stream = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        command = ["ffmpeg", "-v", "error", "-f", "h264", "-i", "-"]
    command += ["-f", "rawvideo", "-"]
    with tempfile.TemporaryFile() as source:
        source.write(stream if encoded else b"")
        source.seek(0)
        with subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE) as ffmpeg:
            yield from iter(lambda: ffmpeg.stdout.read(height * width * 3 // 2), b"")


class StandIn:
    """Its API refuses, and nothing listens at its sockets, until `start`.

    shm: where its /dev/shm is.
    requests: the method and path of each request to its API.
    """

    def __init__(self, directory, version="0.17.2-0123abc", slots=SLOTS):
        self.socket_address = f"ipc://{directory}/proxy_sub"
        self.shm, self.version, self.sizes, self.requests = Path("/dev/shm"), version, {}, set()
        self.api_delay_seconds = 0
        self._directory, self._slot_count = directory, slots
        self._counts, self._mapped, self._sockets = {}, {}, {}
        stand_in = self

        class Api(BaseHTTPRequestHandler):
            def do_GET(self):
                time.sleep(stand_in.api_delay_seconds)
                cameras = {
                    name: {"detect": {"height": h, "width": w}, "enabled": True, "path": PASSWORD}
                    for name, (h, w) in stand_in.sizes.copy().items()
                }
                config = json.dumps({"cameras": cameras})
                page = {"/api/config": config, "/api/version": stand_in.version}.get(self.path)
                if page is None or not stand_in._sockets:
                    return self.send_error(503)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(page.encode())

            def log_request(self, *_):
                stand_in.requests.add(f"{self.command} {self.path}")

            def log_message(self, *_):
                pass

        self._api = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        self.url = f"http://127.0.0.1:{self._api.server_port}"
        threading.Thread(target=self._api.serve_forever, args=(0.02,)).start()

    def start(self):
        self._context = zmq.Context()
        for name in ("config", "proxy_sub"):
            socket = self._context.socket(zmq.XPUB)
            socket.setsockopt(zmq.XPUB_VERBOSE, 1)
            socket.setsockopt(zmq.RCVTIMEO, 60_000)
            socket.bind(f"ipc://{self._directory}/{name}")
            self._sockets[name] = socket

    def stop(self, crash=False):
        """A crash leaves the slots behind."""
        if self._sockets:
            self._sockets = {}
            self._context.destroy(0)
        self._mapped.clear()
        for camera in [] if crash else list(self.sizes):
            self.remove(camera)
        self.sizes = {}

    def wait_for_subscriber(self, socket="proxy_sub"):
        while self._sockets[socket].recv()[0] != 1:
            pass

    def _slots(self, camera):
        return [self.shm / f"{camera}_frame{i}" for i in range(self._slot_count)]

    def add(self, camera, size=(720, 1280)):
        """Starts or restarts a camera. As in Frigate, slots that a crash left keep their size."""
        if camera in self.sizes:
            for slot in self._slots(camera):
                slot.unlink()
        for slot in self._slots(camera):
            if not slot.exists():
                slot.touch(0o600)
                os.truncate(slot, size[0] * size[1] * 3 // 2)
        self.sizes[camera] = size
        self._counts.setdefault(camera, itertools.count())

    def remove(self, camera):
        del self.sizes[camera]
        for slot in self._slots(camera):
            slot.unlink()

    def switch(self, camera, on):
        """As after a live save of the settings, the API goes on listing the camera as enabled."""
        if self.version.startswith("0.16"):
            topic, value = f"config/enabled/{camera}", SimpleNamespace(name=camera, enabled=on)
            value.audio = {"enabled": not on}
        else:
            topic, value = f"config/cameras/{camera}/enabled", on
        self._sockets["config"].send_multipart([topic.encode(), pickle.dumps(value)])

    def announce(self, text):
        self._sockets["proxy_sub"].send_string(text)

    def capture(self, camera, frame):
        """Writes a frame that finds the queue to the detector full, and so stays mapped."""
        number = next(self._counts[camera])
        slot = self._slots(camera)[number % self._slot_count]
        if slot not in self._mapped:
            with slot.open("r+b") as file:
                self._mapped[slot] = mmap.mmap(file.fileno(), 0)
        self._mapped[slot][:] = frame
        return number, slot

    def publish(self, camera, frame):
        number, slot = self.capture(camera, frame)
        self._mapped.pop(slot).close()
        message = [camera, slot.name, 1.8e9 + number / FPS, [], [], []]
        self.announce(f"detection/video {json.dumps(message)}")

    def close(self):
        self._api.shutdown()
        self._api.server_close()
        self.stop()


class Companion:
    """A running tensormill-frigate."""

    def __init__(self, stand_in, address, directory, *flags, wrapper=()):
        self._log_path = Path(directory, "companion.log")
        command = [Path(sys.executable).with_name("tensormill-frigate"), "--address", address]
        command += ["--frigate-url", stand_in.url, "--frigate-socket", stand_in.socket_address]
        command += ["--listen", "127.0.0.1:0", "--heatmaps", Path(directory, "heatmaps"), *flags]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen([*wrapper, *command], stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def url(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"serving on (\S+)", self.log)
        return found and found[1]

    def get(self, path):
        return fetch(self.url + path)

    def metrics(self, camera):
        """By name, less the prefix; a state's name is the state."""
        pattern = rf'^tensormill_camera_(\w+){{camera="{camera}"(?:,state="(\w+)")?}} (\S+)$'
        samples = re.findall(pattern, self.get("/metrics").decode(), re.MULTILINE)
        return {state or name: float(value) for name, state, value in samples}

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)
