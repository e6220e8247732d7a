"""Which workloads are timed."""

import dataclasses
import functools
from collections.abc import Iterator

from forms import Input, Workload
from indexing import against_deterministic, gather_elements, scatter
from moves import combine, permute, to_planes
from reductions import argmax, channel_mean, top_k, total

floats = functools.partial(Input, "float32")


def on_cpu(times: int = 1) -> Iterator[Workload]:
    """Eleven jobs from video and inference pipelines, with `times` as many elements."""
    square = floats((4096 * times, 4096))
    for workload in (
        total(square, 1),
        total(square, 0),
        argmax(square, 1),
        argmax(floats((times, 80, 8400)), 1),
        argmax(floats((times, 21, 512, 512)), 1),
        channel_mean((1080 * times, 1920, 3)),
    ):
        yield dataclasses.replace(workload, reads=True)
    yield permute(square, 1, 0, name="transpose")
    yield to_planes((times, 640, 640, 3))
    yield permute(floats((32 * times, 64, 56, 56)), 0, 2, 3, 1, name="nchw to nhwc")
    yield scatter("add", floats((1080, 1920)), 1_000_000 * times, (1080, 1920))
    yield scatter("add", floats((50_000, 64)), 200_000 * times, (50_000,))


def off_the_usual() -> Iterator[Workload]:
    """Four more for whole calls, of kinds that the eleven lack."""
    yield gather_elements(floats((2000, 1000)), 1)
    yield combine("add", *[Input("float16", (2048, 2048))] * 2)
    yield total(floats((631, 3467)), 0)
    yield top_k(floats((10_000_000,)), 10_000_000, 0)


def on_gpu() -> Iterator[Workload]:
    """The same jobs at a GPU's sizes, with each scatter in both orders."""
    square = floats((8192, 8192))
    yield total(square, 1)
    yield total(square, 0)
    yield argmax(square, 1)
    yield argmax(floats((64, 80, 8400)), 1)
    yield argmax(floats((8, 21, 512, 512)), 1)
    yield channel_mean((32, 1080, 1920, 3))
    yield permute(square, 1, 0, name="transpose")
    yield to_planes((64, 640, 640, 3))
    yield permute(floats((256, 64, 56, 56)), 0, 2, 3, 1, name="nchw to nhwc")
    for shape, count, components in (((1080, 1920), 1 << 24, 2), ((200_000, 64), 1 << 20, 1)):
        arguments = ("add", floats(shape), count, shape[:components])
        loose = scatter(*arguments, unordered=True)
        yield dataclasses.replace(loose, name=f"{loose.name}, unordered")
        yield against_deterministic(scatter(*arguments))


def of_size(size: int) -> dict[str, Workload]:
    """Workloads whose inputs have about `size` bytes."""
    side, image, points = (round((size / share) ** 0.5) for share in (4, 3, 24))
    square = floats((side, side))
    return {
        "sum f32 NxN, axis 1": total(square, 1),
        "argmax f32 NxN, axis 1": argmax(square, 1),
        "argmax f32 1x80xN, axis 1": argmax(floats((1, 80, size // 320)), 1),
        "mean u8 NxNx3, per channel": channel_mean((image, image, 3)),
        "transpose f32 NxN": permute(square, 1, 0),
        "nhwc u8 to nchw f32 / 255": to_planes((1, image, image, 3)),
        "scatter add, points": scatter(
            "add", floats((points, points)), points**2, (points, points)
        ),
    }
