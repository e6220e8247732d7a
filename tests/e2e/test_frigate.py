"""How the companion follows a stand-in for Frigate: its cameras, its settings and its silences."""

import io
import itertools
import subprocess
import sys
import time
import urllib.error
from pathlib import Path

import pytest
from PIL import Image

from harness import wait_until
from stand_in import FPS, PASSWORD, SLOTS, footage
from watch import BLACK, SMALL


def test_it_waits_for_frigate_and_follows_its_cameras(watch):
    watch.start_companion("--stale-seconds", "1")
    wait_until(lambda: "waiting for Frigate" in watch.companion.log, "a complaint")
    assert b"tensormill_frigate_up 0" in watch.companion.get("/metrics")
    watch.frigate.add(watch.camera, SMALL)
    watch.frigate.start()
    watch.frigate.wait_for_subscriber()
    wait_until(lambda: watch.metrics().get("stale"), "a silent camera to go stale")

    # The second has the first one's bytes, so only the configuration tells that it was turned.
    for size in (SMALL, SMALL[::-1], (480, 640)):
        watch.frigate.add(watch.camera, size)
        watch.play(footage(1, size=size))
        png = watch.companion.get(f"/heatmaps/{watch.camera}.png")
        assert Image.open(io.BytesIO(png)).size == size[::-1]

    odd = f"{watch.camera}<b>&"
    watch.frigate.remove(watch.camera)
    watch.frigate.add(odd, SMALL)
    watch.frigate.publish(odd, BLACK)
    wait_until(lambda: watch.metrics(odd) and not watch.metrics(), "the cameras to change")
    wait_until(watch.heatmap.exists, "the heatmap of the camera that has gone")
    assert "<b>" not in watch.page()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        watch.companion.get(f"/heatmaps/{watch.camera}.png")
    assert PASSWORD not in watch.companion.log


def test_it_only_reads_frames_and_only_through_the_server(watch):
    watch.start()
    for text in [
        "{",
        "[]",
        f'["{watch.camera}", "go2rtc.yaml", 1]',
        f'["{watch.camera}", "{watch.camera}_frame0", NaN]',
        "[1, 2, 3]",
        '["a", "a_frame0", 1]',
    ]:
        watch.frigate.announce(f"detection/video {text}")
    watch.play(footage(1, size=SMALL))
    assert (watch.metrics()["frames_total"], watch.metrics()["failures_total"]) == (FPS, 0)
    assert "/dev/shm" not in Path(f"/proc/{watch.companion.process.pid}/maps").read_text()
    maps = Path(f"/proc/{watch.server.pid}/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if "/dev/shm" in line} == {"r--s"}
    assert watch.frigate.requests == {"GET /api/config", "GET /api/version"}


def test_a_camera_that_the_server_may_not_read_leaves_the_others_measured(watch):
    watch.frigate.add(refused := f"refused-{watch.camera}", SMALL)
    watch.start()
    for _ in range(SLOTS):
        watch.frigate.publish(refused, BLACK)
        watch.frigate.publish(watch.camera, BLACK)
    wait_until(lambda: watch.metrics(refused)["failures_total"] == SLOTS, "the refusals")
    wait_until(lambda: watch.metrics()["frames_total"] == SLOTS, "the other camera's frames")
    assert "--shm-read allows more" in watch.companion.log


def test_frames_whose_size_a_slow_api_has_not_told_are_failures_and_no_stall(watch):
    watch.frigate.add(other := f"{watch.camera}-other", SMALL)
    watch.start()
    watch.play([BLACK], camera=other)
    watch.frigate.api_delay_seconds = 4
    watch.frigate.add(watch.camera, SMALL)
    watch.play([BLACK], count="failures_total")
    assert watch.states() == {"unreadable"}
    watch.play([BLACK], camera=other)

    def measured():
        watch.frigate.publish(watch.camera, BLACK)
        return watch.metrics()["frames_total"]

    wait_until(measured, "the answer to be used")


def test_each_camera_can_have_settings_and_exemptions_of_its_own(watch):
    quick, dark, battery = (f"{watch.camera}-{name}" for name in ("quick", "dark", "battery"))
    for camera in (quick, dark, battery):
        watch.frigate.add(camera, SMALL)
    settings = [f"{quick}:hold-seconds=1", f"{dark}:ignore=frozen,black", "absent:ignore=all"]
    settings += [f"{battery}:ignore=stale", f"{battery}:stale-seconds=0", f"{dark}:hold_seconds=1"]
    watch.start(SMALL, *(f"--camera={setting}" for setting in settings))
    for camera in (watch.camera, quick, dark):
        watch.play([BLACK] * 3 * FPS, camera=camera)
    assert watch.states(quick) == {"black"}
    assert watch.states() == watch.states(dark) == watch.states(battery) == set()
    assert f"{dark}: black, which is ignored" in watch.page()
    assert watch.companion.log.count("--camera names 'absent'") == 1


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--camera=door", "expected NAME:SETTING=VALUE"),
        ("--camera=door:colour=1", "got the setting 'colour', expected one of black-brightness"),
        ("--camera=door:hold-seconds=nan", "got 'nan', expected a non-negative number"),
        ("--ignore=silent", "got 'silent', expected all or some of black,"),
    ],
)
def test_a_wrong_setting_is_named(flag, words):
    command = [sys.executable, "-m", "tensormill.frigate", flag]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert ran.returncode == 2
    assert words in ran.stderr


def test_a_stalled_detector_is_told_from_a_silent_camera(watch):
    watch.frigate.add(silent := f"{watch.camera}-silent", SMALL)
    watch.start(SMALL, "--stale-seconds", "1")
    frames = list(footage(7, size=SMALL))[1:]
    for camera in (watch.camera, silent):
        watch.play(frames[:SLOTS], camera=camera)
    # From here on the slots stay mapped, and their times no longer move.
    for frame in frames[:SLOTS]:
        watch.frigate.capture(watch.camera, frame)
    more, start = itertools.cycle(frames), time.monotonic()

    def stalled_for_long():
        watch.frigate.capture(watch.camera, next(more))
        return time.monotonic() - start > 5 and watch.states() == {"stalled"}

    wait_until(stalled_for_long, "the stall to be noticed")
    assert watch.states(silent) == {"stale"}
    wait_until(lambda: watch.states() == {"stale"}, "the camera to fall silent too")


@pytest.mark.parametrize("version", ["0.16.4-0123abc", "0.17.2-0123abc"])
def test_a_camera_that_is_switched_off_is_not_silent(watch, version):
    watch.frigate.version = version
    watch.frigate.add(other := f"{watch.camera}-other", SMALL)
    watch.start()
    for _ in range(2):  # It subscribes to each version's topic.
        watch.frigate.wait_for_subscriber("config")
    for on in (False, True, False):
        watch.frigate.switch(watch.camera, on)
        wait_until(lambda on=on: bool(watch.metrics()) == on, "the switch to be followed")

    assert watch.companion.stop() == 0
    watch.start_companion()
    wait_until(lambda: watch.metrics(other), "the cameras to be found")
    assert not watch.metrics()
    watch.frigate.wait_for_subscriber()
    watch.frigate.publish(watch.camera, BLACK)
    wait_until(watch.metrics, "a frame to show that it has been switched on meanwhile")


def test_a_replay_is_no_camera(watch):
    watch.frigate.add(replay := f"_replay_{watch.camera}", SMALL)
    watch.start()
    watch.frigate.publish(replay, BLACK)
    watch.play([BLACK])
    assert replay not in watch.page() + watch.companion.log


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ("0.14.1-f4f3cfa", "ERROR Frigate '0.14.1-f4f3cfa' is not supported"),
        ("0.18.0-e3fa701", "INFO Frigate's version is '0.18.0-e3fa701'"),
        ("0.19.0\nforged", r"WARNING Frigate '0.19.0\nforged' is not supported"),
    ],
)
def test_the_log_names_a_version_that_is_not_supported(watch, version, words):
    watch.start()
    assert "not supported" not in watch.companion.log
    watch.frigate.stop()
    watch.frigate.version = version
    watch.frigate.start()
    wait_until(lambda: words in watch.companion.log, "the version to be logged")
