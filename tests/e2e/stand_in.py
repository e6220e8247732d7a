"""Plays Frigate's part for the companion: frames in shared memory, announcements, and the API."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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


def _slots(camera):
    return [Path("/dev/shm", f"{camera}_frame{i}") for i in range(SLOTS)]


class StandIn:
    """Its API refuses, and nothing listens at its socket, until `start`."""

    def __init__(self, directory):
        self.socket_address = f"ipc://{directory}/proxy_sub"
        self.sizes = {}
        self._counts = {}
        self._socket = None
        stand_in = self

        class Api(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path != "/api/config" or stand_in._socket is None:
                    return self.send_error(503)
                self.send_response(200)
                self.end_headers()
                cameras = {
                    name: {"detect": {"height": h, "width": w}, "enabled": True, "path": PASSWORD}
                    for name, (h, w) in stand_in.sizes.copy().items()
                }
                self.wfile.write(json.dumps({"cameras": cameras}).encode())

            def log_message(self, *_):
                pass

        self._api = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        self.url = f"http://127.0.0.1:{self._api.server_port}"
        threading.Thread(target=self._api.serve_forever, args=(0.02,)).start()

    def start(self):
        self._socket = zmq.Context.instance().socket(zmq.XPUB)
        self._socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        self._socket.setsockopt(zmq.RCVTIMEO, 60_000)
        self._socket.bind(self.socket_address)

    def wait_for_subscriber(self):
        while self._socket.recv()[0] != 1:
            pass

    def add(self, camera, size=(720, 1280)):
        """Starts or restarts a camera."""
        for slot in _slots(camera):
            slot.unlink(missing_ok=True)
            slot.touch(0o600)
            os.truncate(slot, size[0] * size[1] * 3 // 2)
        self.sizes[camera] = size
        self._counts.setdefault(camera, itertools.count())

    def remove(self, camera):
        del self.sizes[camera]
        for slot in _slots(camera):
            slot.unlink()

    def announce(self, text):
        self._socket.send_string(text)

    def publish(self, camera, frame):
        number = next(self._counts[camera])
        slot = _slots(camera)[number % SLOTS]
        with slot.open("r+b") as file:
            file.write(frame)
        message = [camera, slot.name, 1.8e9 + number / FPS, [], [], []]
        self.announce(f"detection/video {json.dumps(message)}")

    def close(self):
        self._api.shutdown()
        self._api.server_close()
        if self._socket is not None:
            self._socket.close(0)
        for camera in list(self.sizes):
            self.remove(camera)


class Companion:
    """A running tensormill-frigate."""

    def __init__(self, stand_in, address, directory, *flags):
        self._log_path = Path(directory, "companion.log")
        command = [Path(sys.executable).with_name("tensormill-frigate"), "--address", address]
        command += ["--frigate-url", stand_in.url, "--frigate-socket", stand_in.socket_address]
        command += ["--listen", "127.0.0.1:0", "--heatmaps", Path(directory, "heatmaps"), *flags]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)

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
