"""A stand-in for one of Frigate's `zmq` detectors: it sends what that sends, and when."""

import json
from pathlib import Path

import numpy as np
import zmq

HANDSHAKE_MS = 30_000


class FrigateDetector:
    """Shakes hands when it is made, unless `greet` is false, and again after each timeout.

    ready: whether a handshake has ever succeeded. Until then it sends no crop.
    verdict: the last reply to an upload.
    timeouts: how many crops have had no reply in time.
    """

    def __init__(self, endpoint, model, model_type="ssd", timeout_ms=30_000, name=None, greet=True):
        self.endpoint, self.model, self.model_type = endpoint, Path(model), model_type
        self.name = self.model.name if name is None else name
        self.timeout_ms = timeout_ms
        self.ready, self.verdict, self.timeouts = False, None, 0
        self.socket = None
        self.connect()
        if greet:
            self.shake_hands()

    def connect(self):
        self.close()
        self.socket = zmq.Context.instance().socket(zmq.REQ)
        self.socket.linger = 0
        self.socket.ipv6 = "[" in self.endpoint
        self.socket.connect(self.endpoint)

    def send(self, header, *frames):
        text = header if isinstance(header, bytes) else json.dumps(header).encode()
        self.socket.send_multipart([text, *frames])

    def receive(self, timeout_ms=HANDSHAKE_MS):
        """The reply's frames. Raises zmq.Again if none comes in time."""
        self.socket.rcvtimeo = timeout_ms
        return self.socket.recv_multipart()

    def ask(self, header, *frames):
        self.send(header, *frames)
        [reply] = self.receive()
        return json.loads(reply)

    def shake_hands(self):
        answer = self.ask({"model_request": True, "model_name": self.name})
        if answer["model_available"]:
            loaded = answer["model_loaded"]
        else:
            upload = {"model_data": True, "model_name": self.name}
            self.verdict = self.ask(upload, self.model.read_bytes())
            loaded = self.verdict["model_saved"] and self.verdict["model_loaded"]
        self.ready = self.ready or loaded
        return loaded

    def send_crop(self, crop):
        header = {"shape": crop.shape, "dtype": crop.dtype.name, "model_type": self.model_type}
        self.send(header, crop.tobytes())

    def receive_rows(self, timeout_ms=HANDSHAKE_MS):
        header, data = self.receive(timeout_ms)
        assert json.loads(header) == {"shape": [20, 6], "dtype": "float32"}
        return np.frombuffer(data, np.float32).reshape(20, 6)

    def detect(self, crop):
        """20 rows of class, score, ymin, xmin, ymax, xmax."""
        if self.ready:
            self.send_crop(crop)
            try:
                return self.receive_rows(self.timeout_ms)
            except zmq.Again:
                self.timeouts += 1
                self.connect()
                self.shake_hands()
        return np.zeros((20, 6), np.float32)

    def close(self):
        if self.socket is not None:
            self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
