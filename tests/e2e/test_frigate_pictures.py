"""What the companion says of a camera's picture."""

import collections
import functools
import re
import subprocess

import numpy as np
import pytest

from harness import wait_until
from scenes import FONT, HELD_OUT, TUNING, Scene
from stand_in import FPS, footage
from watch import SMALL

STILL = "loop=-1:1:0"
NOISE = "noise=alls=6:allf=t"


def raised(watch, camera=None):
    """Every state that the log has named for a camera."""
    said = re.findall(rf"camera '{camera or watch.camera}' is (\w+)$", watch.companion.log, re.M)
    return set(said) - {"fine"}


@pytest.mark.parametrize(
    ("state", "effect"),
    [
        ("black", f"eq=brightness=-1:saturation=0,{NOISE}"),
        ("covered", f"drawbox=color=0x705848:thickness=fill,vignette=0.3,{NOISE}"),
        ("blurred", f"gblur=sigma=8,{NOISE}"),
        ("frozen", STILL),
    ],
)
def test_a_bad_stretch_is_flagged_within_ten_seconds_and_then_cleared(watch, state, effect):
    watch.start((720, 1280))
    watch.play(footage(3))
    assert watch.states() == set()
    watch.play(footage(10, effect, start=3, encoded=state != "frozen"))
    assert watch.states() == {state}, watch.metrics()
    watch.play(footage(2, start=13))
    assert watch.states() == set()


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
def test_untouched_footage_raises_nothing(watch, seconds, effect, encoded):
    watch.start((720, 1280))
    watch.play(footage(seconds, effect, encoded=encoded))
    assert watch.metrics()["frames_total"] == seconds * FPS
    assert f"{watch.camera}' is" not in watch.companion.log


HARD = {
    "black with a clock": Scene("black", overlay="clock", noise=6),
    "black with a caption": Scene("black", overlay="caption", noise=6),
    "a little blurred with a clock": Scene("blurred", strength=4, overlay="clock"),
    "very blurred with a clock": Scene("blurred", strength=12, overlay="boxed"),
    "blurred, dim and noisy": Scene("blurred", strength=4, light="dim", noise=8),
    "a cloth with a glow": Scene("covered", strength=110, overlay="bar", noise=4),
    "one picture encoded again and again": Scene("frozen"),
    "frozen under a running clock": Scene("frozen", onset=5, overlay="clock", noise=6),
    "a dark night": Scene(light="night", noise=8, overlay="clock"),
}


@pytest.mark.parametrize("scene", HARD.values(), ids=HARD)
def test_overlays_and_darkness_mislead_nothing(watch, scene):
    watch.start(scene.size)
    watch.play(scene.frames())
    assert watch.states() == raised(watch) == {scene.fault} - {None}, watch.metrics()


def test_key_frames_that_repeat_blocks_show_a_freeze(watch):
    """With this preset, each key frame of one picture differs as much as a live one does."""
    watch.start()
    watch.play(Scene("frozen", quality="-preset medium", overlay="clock").frames())
    assert watch.states() == {"frozen"}


@pytest.mark.parametrize("dark", ["y=ih*.31", "h=ih*.68"], ids=["top", "bottom"])
def test_a_night_that_is_lit_only_at_one_edge_raises_nothing(watch, dark):
    watch.start()
    watch.play(footage(9, f"drawbox={dark}:color=black:t=fill,{NOISE}", size=SMALL))
    assert raised(watch) == set()


def test_many_lines_of_text_do_not_hide_a_black_picture(watch):
    watch.start()
    lines = [f"drawtext={FONT}:text=East wing:fontcolor=white:y={y}" for y in range(0, 360, 30)]
    watch.play(footage(9, ",".join(["drawbox=color=black:t=fill", *lines]), size=SMALL))
    assert watch.states() == {"black"}


def test_a_fault_at_the_edge_of_two_kinds_keeps_to_one(watch):
    watch.start()
    # Black is under 24.76, and the chroma planes are neutral.
    dark, light = (
        bytes([24, level]) * (180 * 640) + bytes([128]) * (180 * 640) for level in (25, 26)
    )
    watch.play(([dark] * 2 * FPS + [light] * 2 * FPS) * 4)
    assert raised(watch) == {"black"}


@pytest.mark.parametrize("key_seconds", [2, 30])
def test_a_picture_that_may_be_a_still_scene_is_called_that(watch, key_seconds):
    watch.start()
    scene = Scene(still=True, noise=1, overlay="clock", key_seconds=key_seconds)
    watch.play(scene.frames())
    assert raised(watch) == set()
    assert watch.metrics()["still"] == 1
    assert "cannot be told from frozen" in watch.page()


def test_a_night_that_is_pure_black_beside_one_lamp_is_not_frozen(watch):
    watch.start()
    dark = ",".join(f"drawbox={box}:color=black:t=fill" for box in ("w=iw*.4", "x=iw*.6"))
    watch.play(footage(70, f"{STILL},noise=alls=2:allf=t,{dark}", size=SMALL))
    assert raised(watch) == set()


def test_a_picture_that_was_frozen_from_the_start_is_flagged_after_a_minute(watch):
    watch.start()
    [frame, *_] = footage(1, size=SMALL)
    watch.play([frame] * 55 * FPS)
    assert (watch.states(), watch.metrics()["still"]) == (set(), 1)
    watch.play([frame] * 10 * FPS)
    assert (watch.states(), watch.metrics()["still"]) == ({"frozen"}, 0)


def test_readings_match_numpy_and_pass_promtool(watch, program):
    watch.start()
    frames = list(footage(2, size=SMALL))
    watch.play(frames)
    luma = np.frombuffer(b"".join(frames[-2:]), np.uint8).reshape(2, 540, 640)[:, :360]
    before, now = np.clip((luma.reshape(2, 180, 2, 320, 2).mean((2, 4)) - 16) / 219, 0, 1)
    metrics = watch.metrics()
    assert metrics["brightness"] == pytest.approx(now.mean(), rel=1e-4)
    assert metrics["contrast"] == pytest.approx(now.std(), rel=1e-3)
    assert metrics["motion"] == pytest.approx((abs(now - before) * 255 > 15).mean(), rel=0.01)
    page = watch.companion.get("/metrics")
    subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("scenes", [TUNING, HELD_OUT], ids=["tuning", "held out"])
def test_the_rates_on_the_seeded_scenes(watch, scenes):
    """A fault counts as flagged if its own state, and no other, is up after 10 s of its footage."""
    watch.start()

    def is_found(camera):
        # A frame from a camera that it does not know has the companion read the configuration.
        watch.frigate.announce('detection/video ["unknown", "unknown_frame0", 0]')
        return watch.metrics(camera)

    right, total, unsaid = collections.Counter(), collections.Counter(), []
    for number, scene in enumerate(scenes):
        watch.frigate.add(camera := f"{watch.camera}-{number}", scene.size)
        frames = list(scene.frames())
        wait_until(functools.partial(is_found, camera), "the camera to be found")
        assert len(frames) == scene.seconds * FPS
        watch.play(frames[: scene.onset * FPS], camera=camera)
        early = raised(watch, camera)
        watch.play(frames[scene.onset * FPS :], camera=camera)
        kind = "doubtful" if scene.doubtful else scene.fault or "healthy"
        total[kind] += 1
        if not early and watch.states(camera) == raised(watch, camera) == {scene.fault} - {None}:
            right[kind] += 1
        elif not (scene.doubtful and watch.metrics(camera)["still"]):
            unsaid.append(kind)
            print(f"\n{scene} gave {raised(watch, camera)}: {watch.metrics(camera)}")
        watch.frigate.remove(camera)
    print("\n" + ", ".join(f"{kind}: {right[kind]} of {total[kind]} right" for kind in total))
    faults = total.keys() - {"healthy", "doubtful"}
    assert right["healthy"] == total["healthy"]
    assert sum(right[kind] for kind in faults) >= 0.95 * sum(total[kind] for kind in faults)
    assert "doubtful" not in unsaid
