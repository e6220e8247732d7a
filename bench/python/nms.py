"""Times Nms, as a whole call from Python, against torchvision and OpenCV in process."""

import itertools
import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
import torchvision

import forms
import tensormill
from servers import THREADS, own_server
from timing import Array, Call, Contender, heading, row, take_turns

IOU = 0.5
LONG_SECONDS = 1  # A peer that takes longer than this is timed once.

Layout = Callable[[np.random.Generator, int], Array]  # Gives each box's left, top, width, height.


def clustered(random: np.random.Generator, count: int) -> Array:
    """About 20 boxes around each object, as a detector gives them."""
    objects = far_apart(random, count // 20)
    return objects[random.integers(len(objects), size=count)] + random.integers(-4, 5, (count, 4))


def far_apart(random: np.random.Generator, count: int) -> Array:
    places = random.integers(int(200 * count**0.5), size=(count, 2))
    return np.hstack([places, random.integers(20, 100, (count, 2))])


def compare(client: tensormill.Client, layout: Layout, count: int) -> None:
    random = np.random.default_rng(count)
    sized = layout(random, count).astype(np.int32)
    corners = client.empty((count, 4), np.float32)
    corners[:] = np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]])
    scores = client.empty(count, np.float32)
    scores[:] = (random.permutation(count) + 1) / count

    request = tensormill.Request()
    found = request.nms(request.input("boxes"), request.input("scores"), count, iou_threshold=IOU)
    request.output(found[0])
    request.output(found[1])
    out = {"%0": client.empty(count, np.int64)}

    def by_tensormill() -> Array:
        indices, picked = client.run(request, [corners, scores], out=out)
        return indices[:picked]

    tensors = [torch.from_numpy(x.copy()) for x in (corners, scores)]
    calls: dict[str, Call] = {
        "Tensormill": by_tensormill,
        "torchvision": lambda: torchvision.ops.nms(*tensors, IOU).numpy(),
        "OpenCV": lambda: cv2.dnn.NMSBoxes(sized, scores, 0, IOU),  # type: ignore[arg-type]
    }
    picks, contenders = by_tensormill().copy(), []
    for name, call in calls.items():
        start = time.perf_counter()
        result = call()
        contenders.append(Contender(name, itertools.repeat(call), [time.perf_counter() - start]))
        if not np.array_equal(result, picks):
            raise SystemExit(f"{name} picks other boxes of {count}")
    take_turns([each for each in contenders if each.median < LONG_SECONDS], 3, turn_seconds=0.1)
    ours, *peers = contenders
    speed_up = min(peer.median for peer in peers) / ours.median
    row(
        f"{count}, {layout.__name__.replace('_', ' ')}", len(picks), *peers, ours, f"{speed_up:.1f}"
    )


def main() -> None:
    forms.use_threads(THREADS)
    with own_server() as (client, _):
        print(f"CPU: {client.info().devices[0].description}. {forms.peer_versions()}.\n")
        heading("boxes", "picked", "torchvision", "OpenCV", "Tensormill", "speed-up")
        for layout, count in itertools.product((clustered, far_apart), (1000, 10_000, 100_000)):
            compare(client, layout, count)


if __name__ == "__main__":
    main()
