"""Times whole jobs, each as one call from Python, against their fastest form in process."""

import argparse
import itertools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch

import forms
import tensormill
from job_suite import JOBS, MASKS, SEGMENTATION, Form, Job, agree
from servers import ROOT, THREADS, own_server
from timing import Array, Call, Contender, heading, rewriting, row, take_turns

sys.path.append(str(ROOT / "tests" / "e2e"))
stand_in: Any = __import__("stand_in")


def _labels_by_argmax(logits: Array) -> Call:
    large = np.empty((1024, 1024, 21), np.float32)

    def call() -> Sequence[Array]:
        last = np.ascontiguousarray(logits[0].transpose(1, 2, 0))
        return [cv2.resize(last, (1024, 1024), large).argmax(2)]

    return call


def _labels_by_planes(logits: Array) -> Call:
    best, plane = np.empty((2, 1024, 1024), np.float32)
    labels, wins = np.empty((2, 1024, 1024), np.uint8)

    def call() -> Sequence[Array]:
        cv2.resize(logits[0, 0], (1024, 1024), best)
        labels.fill(0)
        for label in range(1, 21):
            cv2.compare(cv2.resize(logits[0, label], (1024, 1024), plane), best, cv2.CMP_GT, wins)
            cv2.max(plane, best, best)
            np.maximum(labels, np.bitwise_and(wins, label, out=wins), out=labels)
        return [labels]

    return call


def _masks_by_planes(coefficients: Array, prototypes: Array, _: Array) -> Call:
    large, masks = np.empty((640, 640), np.float32), np.empty((20, 640, 640), bool)

    def call() -> Sequence[Array]:
        small = 1 / (1 + np.exp(-(coefficients[0] @ prototypes[0])))
        for plane, mask in zip(small.reshape(20, 160, 160), masks, strict=True):
            np.greater(cv2.resize(plane, (640, 640), large), 0.5, out=mask)
        return [masks]

    return call


def _search_by_partition(queries: Array, gallery: Array) -> Call:
    def call() -> Sequence[Array]:
        scores = queries @ gallery.T
        few = np.argpartition(scores, -10)[:, -10:]
        best = np.take_along_axis(few, np.argsort(-np.take_along_axis(scores, few, 1)), 1)
        return best, np.take_along_axis(scores, best, 1)

    return call


def _other_forms(job: Job) -> Sequence[tuple[str, Form]]:
    if job is SEGMENTATION:
        return [("OpenCV", _labels_by_argmax), ("OpenCV", _labels_by_planes)]
    if job is MASKS:
        return [("OpenCV", _masks_by_planes)]
    return [("numpy", _search_by_partition)] if job.kept_inputs else []


def _request_of(steps: Callable[..., Sequence[Any]], count: int) -> tensormill.Request:
    request = tensormill.Request()
    for result in steps(request, *(request.input(f"input {i}") for i in range(count))):
        request.output(result)
    return request


def _call_of(client: tensormill.Client, request: tensormill.Request, inputs: list[Array]) -> Call:
    """Large results go to shared memory, as the peers' go to memory that they have set aside."""
    out = {
        f"%{i}": client.empty(x.shape, x.dtype)
        for i, x in enumerate(client.run(request, inputs))
        if x.nbytes > 1 << 16
    }
    return lambda: list(client.run(request, inputs, out=out))


def _report(name: str, ours: Contender, peers: Sequence[Contender], rounds: int) -> None:
    take_turns([ours, *peers], rounds, turn_seconds=0.2)
    peer, *others = sorted(peers, key=lambda peer: peer.median)
    slower = ", ".join(f"{other.name} {other.median * 1e6:.0f}" for other in others)
    row(name, peer.name, peer, ours, f"{peer.median / ours.median:.2f}", slower)


def compare(client: tensormill.Client, job: Job, rounds: int) -> None:
    contents = [job.draw(np.random.default_rng(seed), 1) for seed in (0, 1)]
    changing = len(contents[0]) - job.kept_inputs

    def contender(name: str, call_of: Callable[[list[Array]], Call], empty: Any) -> Contender:
        inputs = [empty(x.shape, x.dtype) for x in contents[0]]
        for target, x in zip(inputs, contents[0], strict=True):
            np.copyto(target, x)
        calls = rewriting(call_of(inputs), inputs[:changing], [x[:changing] for x in contents])
        if not agree(next(calls)(), expected):
            raise SystemExit(f"{name}'s result is wrong for {job.name}")
        return Contender(name, calls)

    def peer(name: str, form: Form) -> Contender:
        return contender(
            name, lambda xs: form(*(forms.as_peer_takes_it(name, x) for x in xs)), np.empty
        )

    expected = job.pytorch[0](*map(torch.from_numpy, contents[0]))()
    request = _request_of(job.steps, len(contents[0]))
    ours = contender("Tensormill", lambda xs: _call_of(client, request, xs), client.empty)
    named = [*(("PyTorch", form) for form in job.pytorch), *_other_forms(job)]
    _report(job.name, ours, [*itertools.starmap(peer, named)], rounds)


def _motion_steps(ops: Any, luma: Any) -> Sequence[Any]:
    small = ops.blur(ops.image(luma, "gray", (360, 640), filter="area"), "gaussian", 5)
    average = tensormill.Resident("average", initial=small, dtype="float32", transient=True)
    moved = ops.map(ops.map(small, average, "abs_difference"), 25, "greater")
    found = ops.components(ops.morphology(moved, "dilate", 5), 100)
    ops.reorder(small, scale=0.05, accumulate=average, factor=0.95, out=average)
    return [found[1]]


def _motion_by_opencv(luma: Array) -> Call:
    small, blurred, rounded, moved, grown = np.empty((5, 360, 640), np.uint8)
    labels = np.empty((360, 640), np.uint16)
    average: list[Array] = []

    def call() -> Array:
        cv2.resize(luma, (640, 360), small, interpolation=cv2.INTER_AREA)
        cv2.GaussianBlur(small, (5, 5), 0, blurred)
        average[:] = average or [blurred.astype(np.float32)]
        cv2.absdiff(blurred, cv2.convertScaleAbs(average[0], rounded), moved)
        cv2.threshold(moved, 25, 255, cv2.THRESH_BINARY, moved)
        cv2.dilate(moved, np.ones((5, 5), np.uint8), grown)
        cv2.accumulateWeighted(blurred, average[0], 0.05)
        return cv2.connectedComponentsWithStats(grown, labels, ltype=cv2.CV_16U)[2][1:, 4]

    return call


def compare_motion(client: tensormill.Client, rounds: int) -> None:
    footage = stand_in.footage(4, size=(1080, 1920))
    frames = [[np.frombuffer(frame, np.uint8).reshape(-1, 1920)[:1080]] for frame in footage]
    request = _request_of(_motion_steps, 1)
    shared, own = client.empty((1080, 1920), np.uint8), np.empty((1080, 1920), np.uint8)
    ours = Contender(
        "Tensormill", rewriting(lambda: client.run(request, [shared])["%1"], [shared], frames)
    )
    peer = Contender("OpenCV", rewriting(_motion_by_opencv(own), [own], frames))
    # OpenCV rounds the average before it subtracts, which moves the regions' edges a little.
    areas = np.array([[next(each.calls)().sum() for each in (ours, peer)] for _ in frames])
    if not (areas[1:] > 0).all() or not np.allclose(areas[:, 0], areas[:, 1], rtol=0.05):
        raise SystemExit("the areas of motion differ")
    _report("motion boxes from 1080p", ours, [peer], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    parser.add_argument("--match", default="", help="only the jobs with this in their name")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    forms.use_threads(flags.threads)
    with own_server("--threads", flags.threads) as (client, _):
        print(f"CPU: {client.info().devices[0].description}. {forms.peer_versions()}.\n")
        heading("job", "fastest in process", "its time", "Tensormill", "speed-up", "other forms")
        for job in JOBS:
            if flags.match in job.name:
                compare(client, job, flags.rounds)
        if flags.match in "motion boxes from 1080p":
            compare_motion(client, flags.rounds)


if __name__ == "__main__":
    main()
