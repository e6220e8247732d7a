"""Times a JPEG file to a classifier's input, as one call, against Pillow and OpenCV in process."""

import functools
import io
import itertools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import tensormill
from servers import ROOT, THREADS, own_server
from timing import Array, Contender, heading, row, take_turns

PHOTO = Path("/usr/share/doc/opencv-doc/examples/data/aloeL.jpg")
SIZES = ((500, 375), (1280, 720), (1920, 1080), (4032, 3024))
STD = np.array([58.395, 57.12, 57.375], np.float32)[:, None, None]
MEAN = np.array([123.675, 116.28, 103.53], np.float32)[:, None, None]

Box = tuple[float, float, float, float]


def middle(width: int, height: int) -> Box:
    """What is kept when the shorter side is made 256 and the middle 224x224 is cut out."""
    wide, high = (256 * side // min(width, height) for side in (width, height))
    x, y = round((wide - 224) / 2), round((high - 224) / 2)
    return x * width / wide, y * height / high, (x + 224) * width / wide, (y + 224) * height / high


def normalize(levels: Array, out: Array) -> Array:
    np.copyto(out[0], levels.transpose(2, 0, 1))
    out -= MEAN
    out /= STD
    return out


def by_pillow(file: bytes, out: Array) -> Array:
    picture = Image.open(io.BytesIO(file))
    small = picture.resize((224, 224), Image.Resampling.BILINEAR, middle(*picture.size))
    return normalize(np.asarray(small), out)


def by_opencv(file: bytes, out: Array) -> Array:
    """OpenCV has no antialiased bilinear filter, and the area filter is the nearest to one."""
    picture = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert picture is not None
    x0, y0, x1, y1 = map(round, middle(picture.shape[1], picture.shape[0]))
    small = cv2.resize(picture[y0:y1, x0:x1], (224, 224), interpolation=cv2.INTER_AREA)
    return normalize(small, out)


def compare(client: tensormill.Client, size: tuple[int, int]) -> None:
    def by_tensormill(file: bytes, out: Array) -> Array:
        client.run("photo_input", [file], out={"images": out})
        return out

    saved = io.BytesIO()
    Image.open(PHOTO).resize(size, Image.Resampling.LANCZOS).save(saved, "JPEG", quality=90)
    file, shape = saved.getvalue(), (1, 3, 224, 224)
    expected = by_pillow(file, np.empty(shape, np.float32))
    contenders = []
    for form, levels in ((by_tensormill, 0.5), (by_pillow, 0), (by_opencv, 4)):
        call = functools.partial(form, file, client.empty(shape, np.float32))
        if (np.abs(call() - expected) * STD).mean() > levels:
            raise SystemExit(f"the result of {form.__name__} differs from Pillow's")
        contenders.append(Contender(form.__name__, itertools.repeat(call)))
    take_turns(contenders, rounds=5, turn_seconds=0.1)
    ours, *peers = contenders
    speed_up = min(peer.median for peer in peers) / ours.median
    row(f"{size[0]}x{size[1]}, {len(file) // 1000} kB", *peers, ours, f"{speed_up:.2f}")


def main() -> None:
    cv2.setNumThreads(THREADS)
    with own_server("--models", ROOT / "pipelines") as (client, _):
        heading("JPEG file", "Pillow", "OpenCV", "Tensormill", "speed-up")
        for size in SIZES:
            compare(client, size)


if __name__ == "__main__":
    main()
