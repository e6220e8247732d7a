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

from tensormill.frigate.analysis import GRID
from tensormill.frigate.camera import Camera
from tensormill.frigate.monitor import Monitor
from tensormill.frigate.settings import STATES

_GAUGES = {
    "brightness": "The picture's mean level, from 0 to 1.",
    "contrast": "The standard deviation of its levels, on that scale.",
    "motion": "The share of it that changed since the frame before.",
    "detail": "How far it departs from a smooth gradient, from 0 to 2, without overlays.",
    "sharpness": "The steepness of its edges, without overlays.",
    "still": "1 while it rests, and nothing tells whether it is frozen or the scene is still.",
}
_COUNTS = {
    "frames": "Frames that were measured.",
    "failures": "Frames that were announced and could not be measured.",
}


def _gauges(camera: Camera) -> dict[str, float]:
    reading, look = camera.health.reading, camera.health.look
    if reading is None or look is None or camera.is_silent():
        return {}
    return reading._asdict() | look._asdict() | {"still": camera.health.still}


class _Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        cameras = self._monitor.cameras
        up = bool(self._monitor.api.reachable)
        yield GaugeMetricFamily("tensormill_frigate_up", "1 while Frigate's API answers.", up)

        # These come first, so that the states and readings below are at least as new.
        for kind, meaning in _COUNTS.items():
            counts = CounterMetricFamily(f"tensormill_camera_{kind}", meaning, labels=["camera"])
            for name, camera in cameras.items():
                counts.add_metric([name], getattr(camera, kind))
            yield counts

        family = GaugeMetricFamily(
            "tensormill_camera_state", "1 while the camera is in it.", labels=["camera", "state"]
        )
        for name, camera in cameras.items():
            states = camera.states()
            for state in STATES:
                family.add_metric([name, state], state in states)
        yield family

        gauges = {name: _gauges(camera) for name, camera in cameras.items()}
        for kind, meaning in _GAUGES.items():
            family = GaugeMetricFamily(f"tensormill_camera_{kind}", meaning, labels=["camera"])
            for name, values in gauges.items():
                if values:
                    family.add_metric([name], values[kind])
            yield family


def _summary(camera: Camera) -> str:
    states = ", ".join(sorted(camera.states()))
    if (trouble := camera.trouble) and not camera.is_silent():
        return f"{states or 'not measured'}: {trouble}"
    if states or not _gauges(camera):
        return states or "not measured"
    if exempt := camera.health.states:
        return f"{', '.join(sorted(exempt))}, which is ignored"
    return "still, which cannot be told from frozen" if camera.health.still else "fine"


def _index(monitor: Monitor) -> bytes:
    parts = ["<!doctype html><title>Cameras</title><p><a href=metrics>Metrics</a>"]
    for name, camera in sorted(monitor.cameras.items()):
        picture = f"heatmaps/{urllib.parse.quote(name, safe='')}.png"
        heading = html.escape(f"{name}: {_summary(camera)}")
        parts.append(f'<h2>{heading}</h2><img src="{picture}" alt=heatmap>')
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
            elif heatmap and (camera := monitor.cameras.get(heatmap[1])):
                self._send(
                    "image/png", camera.heatmap_png(monitor.api.cameras.get(camera.name, GRID))
                )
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
