"""The companion's pages: metrics, heatmaps, and a list of those."""

import html
import re
import urllib.parse
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tensormill.frigate.health import STATES
from tensormill.frigate.monitor import Monitor

_READINGS = {
    "brightness": "The picture's mean level, from 0 to 1.",
    "contrast": "The standard deviation of its levels, on that scale.",
    "sharpness": "The strength of its finest detail, relative to that of all its edges.",
    "motion": "The share of it that changed since the frame before.",
}
_COUNTS = {"frames": "Frames that were measured.", "failures": "Frames that the server failed."}


class _Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        monitor, cameras = self._monitor, self._monitor.cameras
        up = bool(monitor.feed.reachable)
        yield GaugeMetricFamily("tensormill_frigate_up", "1 while Frigate's API answers.", up)

        states = {name: monitor.states(camera) for name, camera in cameras.items()}
        family = GaugeMetricFamily(
            "tensormill_camera_state", "1 while the camera is in it.", labels=["camera", "state"]
        )
        for name in cameras:
            for state in STATES:
                family.add_metric([name, state], state in states[name])
        yield family

        readings = {n: camera.reading for n, camera in cameras.items() if "stale" not in states[n]}
        for kind, meaning in _READINGS.items():
            family = GaugeMetricFamily(f"tensormill_camera_{kind}", meaning, labels=["camera"])
            for name, reading in readings.items():
                if reading is not None:
                    family.add_metric([name], getattr(reading, kind))
            yield family
        for kind, meaning in _COUNTS.items():
            counts = CounterMetricFamily(f"tensormill_camera_{kind}", meaning, labels=["camera"])
            for name, camera in cameras.items():
                counts.add_metric([name], getattr(camera, kind))
            yield counts


def _index(monitor: Monitor) -> bytes:
    parts = ["<!doctype html><title>Cameras</title><p><a href=metrics>Metrics</a>"]
    for name, camera in sorted(monitor.cameras.items()):
        states = ", ".join(sorted(monitor.states(camera)))
        states = states or ("fine" if camera.reading else "not measured")
        picture = f"heatmaps/{urllib.parse.quote(name, safe='')}.png"
        parts.append(f'<h2>{html.escape(name)}: {states}</h2><img src="{picture}" alt=heatmap>')
    return "\n".join(parts).encode()


def make_server(host: str, port: int, monitor: Monitor) -> ThreadingHTTPServer:
    registry = CollectorRegistry()
    registry.register(_Metrics(monitor))

    class Pages(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            heatmap = re.fullmatch(r"/heatmaps/(.+)\.png", urllib.parse.unquote(path))
            if path == "/metrics":
                self._send(CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry))
            elif path == "/":
                self._send("text/html; charset=utf-8", _index(monitor))
            elif heatmap and heatmap[1] in monitor.cameras:
                self._send("image/png", monitor.heatmap_png(heatmap[1]))
            else:
                self.send_error(404, "No such page or camera")

        def _send(self, content_type: str, body: bytes) -> None:
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Scrapes would fill the log."""

    return ThreadingHTTPServer((host, port), Pages)
