"""The companion's heatmaps: on the server, in their files, and across restarts of either."""

import io
import signal

import numpy as np
import pytest
from PIL import Image

import tensormill
from harness import wait_until
from stand_in import footage
from watch import GRANT, SMALL

FOR_GOOD = ("--half-life-hours", "inf")


@pytest.fixture(scope="module")
def frames(program):
    program("ffmpeg")
    return list(footage(6, size=SMALL))


def heat_of(frames):
    """What they add if the first has no frame before it."""
    luma = np.frombuffer(b"".join(frames), np.uint8).reshape(-1, 540, 640)[:, :360]
    small = np.clip((luma.reshape(-1, 180, 2, 320, 2).mean((2, 4)) - 16) * 255 / 219, 0, 255)
    return (abs(np.diff(small, axis=0)) > 15).sum(0).astype(np.float32)


def saved_heat(watch):
    assert watch.companion.stop() == 0
    return np.load(watch.heatmap)


def test_the_heatmap_shows_the_paths_and_survives_either_restart(watch):
    flags = [*FOR_GOOD, "--save-seconds", "0.1"]
    watch.start(SMALL, *flags)
    frames = list(footage(30, size=SMALL))
    watch.play(frames)
    picture = Image.open(io.BytesIO(watch.companion.get(f"/heatmaps/{watch.camera}.png")))
    assert picture.size == SMALL[::-1]
    first = saved_heat(watch)
    assert (first.dtype, first.shape) == (np.float32, (180, 320))
    # People cross the road in the middle, and keep off the building and the lawn's near corner.
    assert first[55:100, 100:300].mean() > 2
    assert first[:20, 130:230].mean() < 0.3
    assert first[150:, :60].mean() < 0.05

    watch.server.restart(signal.SIGKILL)
    watch.follow(*flags)
    watch.play(frames)
    wait_until(lambda: np.array_equal(np.load(watch.heatmap), 2 * first), "the heat to be saved")

    watch.server.stop(signal.SIGKILL)
    watch.play(frames[:3], count="failures_total")
    assert "brightness" not in watch.metrics()
    watch.server.start()
    watch.play(frames)
    np.testing.assert_array_equal(saved_heat(watch), 3 * first)


def test_heat_that_is_in_no_file_outlasts_a_restart_of_the_server_and_a_killed_companion(
    watch, frames
):
    watch.start(SMALL, *FOR_GOOD)
    watch.play(frames)
    watch.server.restart()
    watch.play(frames)
    watch.companion.process.kill()
    assert not watch.heatmap.exists()
    watch.follow(*FOR_GOOD)
    watch.play(frames)
    np.testing.assert_array_equal(saved_heat(watch), 3 * heat_of(frames))


def test_an_older_state_of_the_server_never_replaces_the_file(watch, frames):
    watch.start(SMALL, *FOR_GOOD, "--save-seconds", "0.1")
    watch.play(frames)
    watch.server.restart()  # It saves the first run's heat, and the crash loses the second's.
    watch.play(frames)
    twice = 2 * heat_of(frames)
    wait_until(
        lambda: watch.heatmap.exists() and np.array_equal(np.load(watch.heatmap), twice),
        "the heat to be saved",
    )
    watch.server.restart(signal.SIGKILL)
    np.testing.assert_array_equal(saved_heat(watch), twice)


def test_a_server_that_keeps_nothing_gets_the_heat_from_the_file(watch, frames, start_server):
    watch.server = start_server(*GRANT, "--state-dir", "off")
    watch.start(SMALL, *FOR_GOOD)
    watch.play(frames)
    saved_heat(watch)
    watch.server.restart()
    watch.follow(*FOR_GOOD)
    watch.play(frames)
    np.testing.assert_array_equal(saved_heat(watch), 2 * heat_of(frames))


def test_a_file_of_the_first_release_opens_whole_and_wins_over_the_server(watch, frames):
    watch.start(SMALL, *FOR_GOOD)
    watch.play(frames)
    saved_heat(watch)
    # That release wrote it with this call. Past 2^24, float32 could not count on.
    old = np.random.default_rng(0).random((180, 320), np.float32) * 1000
    old[:90] = 2**25
    np.save(watch.heatmap, old)
    watch.follow(*FOR_GOOD)
    np.testing.assert_array_equal(saved_heat(watch), old)
    watch.follow(*FOR_GOOD)
    watch.play(frames)
    expected = (old.astype(np.float64) + heat_of(frames)).astype(np.float32)
    assert (expected[:90] > old[:90]).any()
    np.testing.assert_array_equal(saved_heat(watch), expected)

    watch.heatmap.unlink()
    watch.follow(*FOR_GOOD)
    assert not saved_heat(watch).any()


def test_heat_halves_in_its_half_life(watch):
    watch.heatmap.parent.mkdir()
    np.save(watch.heatmap, np.full((180, 320), 1024, np.float32))
    watch.start(SMALL, "--half-life-hours", str(0.2 / 3600), "--save-seconds", "0.1")
    wait_until(lambda: np.load(watch.heatmap).max() < 256, "the heat to fade")
    heat = saved_heat(watch)
    assert heat.min() == heat.max()
    with tensormill.Client(watch.server.address) as client:
        kept = client.get_resident(f"frigate/heat@{watch.camera}")
    np.testing.assert_array_equal(kept.astype(np.float32), heat)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [b"", saved(np.ones((180, 320)))[:999], saved(np.ones(3)), saved(np.full((180, 320), np.nan))],
    ids=["empty", "cut short", "another shape", "NaN"],
)
def test_an_unreadable_heatmap_is_kept_aside(watch, contents):
    watch.heatmap.parent.mkdir()
    watch.heatmap.write_bytes(contents)
    watch.start()
    [aside] = watch.heatmap.parent.glob("*.unreadable-*")
    assert aside.read_bytes() == contents
    assert aside.name in watch.companion.log
