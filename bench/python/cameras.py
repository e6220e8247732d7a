"""Cameras, each a process that has a frame to detect in five times a second."""

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import tensormill
from in_process import Detector
from servers import cpu_seconds
from timing import Array, Call

CAMERAS = 8
FPS = 5

# Runs in the camera's process, and gives a call for each frame.
Setup = Callable[[Sequence[Array]], list[Call]]


def with_own_runtime(network: str, frames: Sequence[Array]) -> list[Call]:
    detector = Detector(network)
    return [functools.partial(detector.from_frame, frame) for frame in frames]


def with_server(address: str, frames: Sequence[Array]) -> list[Call]:
    client = tensormill.Client(address)
    slots = client.empty((len(frames), *frames[0].shape), np.uint8)
    slots[:] = frames
    return [functools.partial(client.run, "detect", [slot]) for slot in slots]


def _camera(setup: Setup, frames: Sequence[Array], pipe: Connection) -> None:
    calls = setup(frames)
    for call in calls:
        call()
    pipe.send(None)
    while True:
        moments, delays = pipe.recv(), []
        for number, moment in enumerate(moments):
            time.sleep(max(0, moment - time.monotonic()))
            calls[number % len(calls)]()
            delays.append(time.monotonic() - moment)
        pipe.send(delays)


@dataclass(frozen=True)
class Cameras:
    pipes: Sequence[Any]
    pids: Sequence[int]

    def watch(self, seconds: int, servers: Sequence[int]) -> tuple[float, float]:
        """For a frame: the CPU time of the cameras and `servers`, and the median wait for boxes.

        A camera that falls behind drops no frame, so the work is the same for all contenders.
        """
        pids = [*self.pids, *servers]
        before, start = sum(map(cpu_seconds, pids)), time.monotonic() + 0.05
        for number, pipe in enumerate(self.pipes):
            pipe.send(start + (np.arange(seconds * FPS) + number / CAMERAS) / FPS)
        delays = np.concatenate([pipe.recv() for pipe in self.pipes])
        return (sum(map(cpu_seconds, pids)) - before) / len(delays), float(np.median(delays))


@contextlib.contextmanager
def cameras(setup: Setup, frames: Sequence[Array]) -> Iterator[Cameras]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pipes, pids = [], []
        for _ in range(CAMERAS):
            ours, theirs = context.Pipe()
            process = context.Process(target=_camera, args=(setup, frames, theirs))
            process.start()
            stack.callback(process.terminate)
            theirs.close()
            pipes.append(ours)
            pids.append(process.pid or 0)
        for pipe in pipes:
            pipe.recv()
        yield Cameras(pipes, pids)
