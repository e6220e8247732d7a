"""Finds the objects in a video's frame, in one call to a server of its own, and draws their boxes.

The server's folder must have DETR and its pipeline, which export_networks.py puts there.
"""

import argparse
import collections
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from demo import SAMPLE, decode, own_server, probe


def labels_of(network: Path) -> dict[str, str]:
    """By class number, as export_networks.py stores them in the file."""
    notes = {note.key: note.value for note in onnx.load(network).metadata_props}
    return dict(json.loads(notes["labels"]))


def draw(picture: Image.Image, box: NDArray[np.float32], label: str, score: float) -> None:
    pen, scale = ImageDraw.Draw(picture), max(1, round(picture.height / 576))
    color = "lime" if label == "person" else "orange"
    pen.rectangle(box.tolist(), outline=color, width=2 * scale)
    corner = (box[0], max(0, box[1] - 15 * scale))
    text = f"{label} {score:.0%}"
    pen.text(corner, text, color, font_size=12 * scale, stroke_width=scale, stroke_fill="black")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, nargs="?", default=SAMPLE)
    parser.add_argument("--server", type=Path, default="build/bin/tensormill-server")
    parser.add_argument("--models", type=Path, default="build/networks")
    parser.add_argument("--picture", type=Path, default="detections.png")
    parser.add_argument("--frame", type=int, default=200, help="its number, or else the last")
    parser.add_argument("--threshold", type=float, default=0.9, help="the least score to draw")
    flags = parser.parse_args()
    video = f"file:{flags.video.expanduser()}"
    height, width, _ = probe(video)

    print("Starting the server, which loads the networks.", flush=True)
    with own_server(flags.server, flags.models) as (client, _):
        frame = client.empty((height * 3 // 2, width), np.uint8)
        if not sum(1 for _ in decode(video, frame, flags.frame + 1)):
            sys.exit(f"{video} has no frames")

        start = time.perf_counter()
        reply = client.run("detect", [frame, (height, width), flags.threshold])
        seconds = time.perf_counter() - start
        [rgb] = client.image(frame, "i420", channels_last=True)

    boxes, scores, classes, count = reply
    picture, names = Image.fromarray(rgb), labels_of(flags.models / "detr.onnx")
    labels = [names[str(number)] for number in classes[:count]]
    for box, label, score in zip(boxes, labels, scores, strict=False):
        draw(picture, box, label, score)
    picture.save(flags.picture)

    [network] = reply.execution.networks
    print(f"One call took a {width}x{height} frame to boxes in {seconds * 1e3:.0f} ms,", end=" ")
    print(f"of which DETR took {network.seconds * 1e3:.0f} ms on the device {network.device}.")
    found = ", ".join(f"{label} ({n})" for label, n in collections.Counter(labels).most_common())
    print(f"It found: {found or 'nothing'}. The picture is in {flags.picture}")


if __name__ == "__main__":
    main()
