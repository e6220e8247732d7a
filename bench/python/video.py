"""Times a video pipeline's work, by shared memory, against OpenCV and numpy in process."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

import tensormill
from servers import ROOT, THREADS, cpu_seconds, own_server
from timing import Array, Call, Contender, heading, rewriting, row, take_turns

sys.path.append(str(ROOT / "tests" / "e2e"))
stand_in: Any = __import__("stand_in")

Form = Callable[[Array, Array], Any]  # Takes the input and the output.
HD = (1080, 1920)
# Frigate's regions are squares, on even pixels.
SIDES = (320, 320, 400, 400, 480, 640, 560, 480)
CROPS = np.array([[200 * i, 60 * i, 200 * i + s, 60 * i + s] for i, s in enumerate(SIDES)])


def _planes(frame: Array) -> list[Array]:
    luma, chroma = np.split(frame, [HD[0]])
    return [luma, *chroma.reshape(2, HD[0] // 2, -1)]


def _to_floats(rgb: Array, out: Array) -> None:
    for plane, target in zip(cv2.split(rgb), out, strict=True):
        np.multiply(plane, np.float32(1 / 255), out=target)


def _as_i420(planes: Sequence[Array]) -> Array:
    return np.concatenate([plane.ravel() for plane in planes]).reshape(-1, planes[0].shape[1])


def _convert_then_resize(planes: Sequence[Array], whole: Array | None, out: Array) -> None:
    rgb = cv2.cvtColor(_as_i420(planes) if whole is None else whole, cv2.COLOR_YUV2RGB_I420)
    _to_floats(cv2.resize(rgb, out.shape[:0:-1]), out)


def _resize_then_convert(planes: Sequence[Array], _: Array | None, out: Array) -> None:
    """Quicker where it shrinks, at the price of half the colour's resolution."""
    height, width = out.shape[1:]
    small = [
        cv2.resize(p, (width // s, height // s)) for p, s in zip(planes, (1, 2, 2), strict=True)
    ]
    _to_floats(cv2.cvtColor(_as_i420(small), cv2.COLOR_YUV2RGB_I420), out)


def _letterbox(resize: Callable[..., None]) -> Form:
    def form(frame: Array, out: Array) -> Array:
        out[0, :, :140] = out[0, :, 500:] = 114 / 255
        resize(_planes(frame), frame, out[0, :, 140:500])
        return out

    return form


def _crops(resize: Callable[..., None]) -> Form:
    def form(frame: Array, out: Array) -> Array:
        planes = _planes(frame)
        for corners, image in zip(CROPS, out, strict=False):
            scaled = (corners, corners // 2, corners // 2)
            parts = [p[y0:y1, x0:x1] for p, (x0, y0, x1, y1) in zip(planes, scaled, strict=True)]
            resize(parts, None, image)
        return out

    return form


def _heads(count: int, size: int, seed: int) -> Array:
    """About 200 candidates for each image, in clusters."""
    random = np.random.default_rng(seed)
    heads = random.random((count, 84, size), np.float32) / 10
    for head, _ in itertools.product(heads, range(17)):
        members = random.choice(size, 12, replace=False)
        box = random.uniform([100, 100, 30, 30], [540, 540, 150, 150])
        head[:4, members] = box[:, None] + random.normal(0, 4, (4, 12))
        head[4 + random.integers(80), members] = random.uniform(0.4, 1, 12)
    return heads


def _detect(heads: Array, out: Array) -> Array:
    out[:] = 0
    for head, rows in zip(heads, out, strict=True):
        scores = head[4:].max(0)
        kept = np.flatnonzero(scores > 0.4)
        few, scores = head[:, kept], scores[kept]
        classes, low, size = few[4:].argmax(0), (few[:2] - few[2:4] / 2).T, few[2:4].T
        boxes: Any = np.hstack([low, size])
        picks = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.4, 0.4)[:20]
        corners = np.hstack([low, low + size])[picks][:, [1, 0, 3, 2]] / 640
        rows[: len(picks)] = np.column_stack([classes[picks], scores[picks], corners.clip(0, 1)])
    return out


def compare(
    client: tensormill.Client,
    name: str,
    contents: Sequence[Array],
    shape: tuple[int, ...],
    ours: Form,
    theirs: Sequence[Form],
) -> None:
    contenders, results = [], []
    for form in (ours, *theirs):
        empty: Any = client.empty if form is ours else np.empty
        x, out = empty(contents[0].shape, contents[0].dtype), empty(shape, np.float32)
        call: Call = lambda form=form, x=x, out=out: form(x, out)  # type: ignore[misc]  # noqa: E731
        contenders.append(Contender(name, rewriting(call, [x], [[c] for c in contents])))
        contenders[-1].time_one()
        results.append(out.copy())
    if max(np.abs(result - results[0]).mean() for result in results) > 1.5 / 255:
        raise SystemExit(f"the results differ for {name}")
    take_turns(contenders, rounds=7, turn_seconds=0.1)
    peer = min(contenders[1:], key=lambda contender: contender.median)
    row(name, peer, contenders[0], f"{peer.median / contenders[0].median:.2f}")


def against_opencv(client: tensormill.Client) -> None:
    print("Medians in µs, ± half the interquartile range. Inputs are rewritten between calls.\n")
    heading("work", "OpenCV and numpy", "Tensormill", "speed-up")
    frames = [np.frombuffer(f, np.uint8).reshape(-1, HD[1]) for f in stand_in.footage(1, size=HD)]
    resizes = (_convert_then_resize, _resize_then_convert)

    def letterbox(x: Array, out: Array) -> Any:
        return client.image(
            x, "i420", (640, 640), letterbox=True, padding=114, divisor=255, out=out
        )

    def crops(x: Array, out: Array) -> Any:
        return client.image(x, "i420", (320, 320), crops=CROPS[: len(out)], divisor=255, out=out)

    def detect(x: Array, out: Array) -> Any:
        return client.run("yolo_detections", {"heads": x}, out={"detections": out})

    name = "1080p I420 to a letterboxed 1x3x640x640"
    compare(client, name, frames, (1, 3, 640, 640), letterbox, [*map(_letterbox, resizes)])
    for count in (8, 1):
        name = f"crops of it to {count}x3x320x320"
        compare(client, name, frames, (count, 3, 320, 320), crops, [*map(_crops, resizes)])
    for count, size in ((8, 8400), (1, 2100)):
        heads = [_heads(count, size, seed) for seed in (0, 1)]
        compare(
            client,
            f"{count}x84x{size} heads to detections",
            heads,
            (count, 20, 6),
            detect,
            [_detect],
        )


def companion_load(client: tensormill.Client, server_pid: int, seconds: int) -> None:
    frames = list(stand_in.footage(seconds))
    cameras = [f"bench-{os.getpid()}-{i}" for i in range(8)]
    with tempfile.TemporaryDirectory() as directory:
        frigate = stand_in.StandIn(directory, slots=50)  # As many as Frigate has, given room.
        companion = stand_in.Companion(frigate, client.address, directory)
        try:
            for camera in cameras:
                frigate.add(camera)
            frigate.start()
            frigate.wait_for_subscriber()
            time.sleep(2)
            for frame, camera in itertools.product(frames[:50], cameras):  # Each slot gets mapped.
                frigate.publish(camera, frame)
                time.sleep(0.005)
            time.sleep(1)
            measured = -sum(companion.metrics(camera)["frames_total"] for camera in cameras)
            pids, start = (companion.process.pid, server_pid), time.monotonic()
            before = np.array([*map(cpu_seconds, pids)])
            for turn, (frame, camera) in enumerate(itertools.product(frames, cameras), 1):
                frigate.publish(camera, frame)
                time.sleep(max(0, start + turn / len(cameras) / stand_in.FPS - time.monotonic()))
            shares = ([*map(cpu_seconds, pids)] - before) / (time.monotonic() - start)
            time.sleep(1)
            measured += sum(companion.metrics(camera)["frames_total"] for camera in cameras)
        finally:
            companion.stop()
            frigate.close()
    print(
        f"\n8 cameras at 720p and 5 frames a second: {measured:.0f} of {turn} frames measured, in"
    )
    print(f"{shares.sum():.1%} of one core: companion {shares[0]:.1%}, server {shares[1]:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=70, help="of footage for the companion")
    flags = parser.parse_args()
    cv2.setNumThreads(THREADS)
    with own_server("--models", ROOT / "pipelines") as (client, _):
        against_opencv(client)
    # The companion's Compose file and manual give its server one thread.
    for threads in dict.fromkeys((1, THREADS) if flags.seconds else ()):
        with own_server("--shm-read", "bench-*_frame*", "--threads", threads) as (client, pid):
            print(f"\nWith --threads {threads}:", end="")
            companion_load(client, pid, flags.seconds)


if __name__ == "__main__":
    main()
