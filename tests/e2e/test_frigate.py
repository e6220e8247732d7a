"""The companion, beside a stand-in that publishes real footage as Frigate does."""

import contextlib
import io
import itertools
import secrets
import signal
import subprocess
import urllib.error
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import wait_until
from stand_in import FPS, PASSWORD, SLOTS, Companion, StandIn, footage
from tensormill.frigate.health import STATES

SMALL = (360, 640)
STILL = "loop=-1:1:0"
NOISE = "noise=alls=6:allf=t"


class Scene:
    def __init__(self, server, directory, stack):
        self.server, self._directory, self._stack = server, directory, stack
        self.camera = f"test-{secrets.token_hex(4)}"
        self.heatmap = directory / "heatmaps" / f"{self.camera}.npy"
        self.frigate = StandIn(server.directory)
        stack.callback(self.frigate.close)

    def start_companion(self, *flags):
        self.companion = Companion(self.frigate, self.server.address, self._directory, *flags)
        self._stack.callback(self.companion.process.wait)
        self._stack.callback(self.companion.process.kill)
        wait_until(lambda: self.companion.url, "the companion to start")

    def start(self, size=(720, 1280), flags=()):
        self.frigate.add(self.camera, size)
        self.frigate.start()
        self.start_companion(*flags)
        self.frigate.wait_for_subscriber()
        wait_until(self.metrics, "the camera to be found")

    def metrics(self, camera=None):
        return self.companion.metrics(camera or self.camera)

    def states(self):
        metrics = self.metrics()
        return {state for state in STATES if metrics[state]}

    def play(self, frames, count="frames_total"):
        """As fast as the companion follows, and never so fast that a slot is overwritten unread."""
        frames, done = iter(frames), self.metrics()[count]
        while batch := list(itertools.islice(frames, SLOTS)):
            for frame in batch:
                self.frigate.publish(self.camera, frame)
            done += len(batch)
            wait_until(lambda done=done: self.metrics()[count] == done, "the frames to be read")


@pytest.fixture
def scene(start_server, tmp_path, program):
    program("ffmpeg")
    server = start_server("--shm-read", "test-*_frame*")
    with contextlib.ExitStack() as stack:
        yield Scene(server, tmp_path, stack)


@pytest.mark.parametrize(
    ("state", "effect"),
    [
        ("black", f"eq=brightness=-1:saturation=0,{NOISE}"),
        ("covered", f"drawbox=color=0x705848:thickness=fill,vignette=0.3,{NOISE}"),
        ("blurred", f"gblur=sigma=8,{NOISE}"),
        ("frozen", STILL),
    ],
)
def test_a_bad_stretch_is_flagged_within_ten_seconds_and_then_cleared(scene, state, effect):
    scene.start(flags=["--stale-seconds", "600"])
    scene.play(footage(3))
    assert scene.states() == set()
    scene.play(footage(10, effect, start=3, encoded=state != "frozen"))
    assert scene.states() == {state}, scene.metrics()
    scene.play(footage(2, start=13))
    assert scene.states() == set()


@pytest.mark.parametrize(
    ("seconds", "effect", "encoded"),
    [
        (79, "null", False),
        (14, f"{STILL},noise=alls=2:allf=t", False),
        (14, f"{STILL},{NOISE}", True),
        (14, f"lutyuv=y=16+(val-16)/3,hue=s=0,{NOISE}", True),
    ],
    ids=["all of the footage", "still with faint noise", "still through H.264", "dusk"],
)
def test_untouched_footage_raises_nothing(scene, seconds, effect, encoded):
    scene.start(flags=["--stale-seconds", "600"])
    scene.play(footage(seconds, effect, encoded=encoded))
    assert scene.metrics()["frames_total"] == seconds * FPS
    assert f"{scene.camera}' is" not in scene.companion.log


def test_readings_match_numpy_and_pass_promtool(scene, program):
    scene.start(SMALL)
    frames = list(footage(2, size=SMALL))
    scene.play(frames)
    luma = np.frombuffer(b"".join(frames[-2:]), np.uint8).reshape(2, 540, 640)[:, :360]
    before, now = np.clip((luma.reshape(2, 180, 2, 320, 2).mean((2, 4)) - 16) / 219, 0, 1)
    metrics = scene.metrics()
    assert metrics["brightness"] == pytest.approx(now.mean(), rel=1e-4)
    assert metrics["contrast"] == pytest.approx(now.std(), rel=1e-3)
    assert metrics["motion"] == pytest.approx((abs(now - before) * 255 > 15).mean(), rel=0.01)
    page = scene.companion.get("/metrics")
    subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)


def test_the_heatmap_shows_the_paths_and_survives_either_restart(scene):
    flags = ["--half-life-hours", "inf", "--save-seconds", "0.1"]
    scene.start(SMALL, flags)
    frames = list(footage(30, size=SMALL))
    scene.play(frames)
    picture = Image.open(io.BytesIO(scene.companion.get(f"/heatmaps/{scene.camera}.png")))
    assert picture.size == SMALL[::-1]
    assert scene.companion.stop() == 0
    first = np.load(scene.heatmap)
    assert (first.dtype, first.shape) == (np.float32, (180, 320))
    # People cross the road in the middle, and keep off the building and the lawn's near corner.
    assert first[55:100, 100:300].mean() > 2
    assert first[:20, 130:230].mean() < 0.3
    assert first[150:, :60].mean() < 0.05

    scene.server.restart(signal.SIGKILL)
    scene.start_companion(*flags)
    scene.frigate.wait_for_subscriber()
    wait_until(scene.metrics, "the camera to be found")
    scene.play(frames)
    wait_until(lambda: np.array_equal(np.load(scene.heatmap), 2 * first), "the heat to be saved")

    scene.server.stop(signal.SIGKILL)
    scene.play(frames[:3], count="failures_total")
    assert "brightness" not in scene.metrics()
    scene.server.start()
    scene.play(frames)
    assert scene.companion.stop() == 0
    np.testing.assert_array_equal(np.load(scene.heatmap), 3 * first)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [b"", saved(np.ones((180, 320)))[:999], saved(np.ones(3)), saved(np.full((180, 320), np.nan))],
    ids=["empty", "cut short", "another shape", "NaN"],
)
def test_an_unreadable_heatmap_is_kept_aside(scene, contents):
    scene.heatmap.parent.mkdir()
    scene.heatmap.write_bytes(contents)
    scene.start(SMALL)
    [aside] = scene.heatmap.parent.glob("*.unreadable-*")
    assert aside.read_bytes() == contents
    assert aside.name in scene.companion.log


def test_it_waits_for_frigate_and_follows_its_cameras(scene):
    scene.start_companion("--stale-seconds", "1")
    wait_until(lambda: "waiting for Frigate" in scene.companion.log, "a complaint")
    assert b"tensormill_frigate_up 0" in scene.companion.get("/metrics")
    scene.frigate.add(scene.camera, SMALL)
    scene.frigate.start()
    scene.frigate.wait_for_subscriber()
    wait_until(lambda: scene.metrics().get("stale"), "a silent camera to go stale")

    # The second has the first one's bytes, so only the configuration tells that it was turned.
    for size in (SMALL, SMALL[::-1], (480, 640)):
        scene.frigate.add(scene.camera, size)
        scene.play(footage(1, size=size))
        png = scene.companion.get(f"/heatmaps/{scene.camera}.png")
        assert Image.open(io.BytesIO(png)).size == size[::-1]

    odd = f"{scene.camera}<b>&"
    scene.frigate.remove(scene.camera)
    scene.frigate.add(odd, SMALL)
    wait_until(lambda: scene.metrics(odd) and not scene.metrics(), "the cameras to change")
    assert scene.heatmap.exists()
    assert b"<b>" not in scene.companion.get("/")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scene.companion.get(f"/heatmaps/{scene.camera}.png")
    assert PASSWORD not in scene.companion.log


def test_it_only_reads_frames_and_only_through_the_server(scene):
    scene.start(SMALL)
    for text in [
        "{",
        "[]",
        f'["{scene.camera}", "go2rtc.yaml", 1]',
        "[1, 2, 3]",
        '["a", "a_frame0", 1]',
    ]:
        scene.frigate.announce(f"detection/video {text}")
    scene.play(footage(1, size=SMALL))
    assert scene.metrics()["failures_total"] == 0
    assert "/dev/shm" not in Path(f"/proc/{scene.companion.process.pid}/maps").read_text()
    maps = Path(f"/proc/{scene.server.pid}/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if "/dev/shm" in line} == {"r--s"}
