"""Times a network in the server, from a frame to detections, against other ways to run it."""

import argparse
import contextlib
import functools
import itertools
import shlex
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

import cameras
import tensormill
from detector import models_folder
from in_process import Detector, to_image
from servers import ROOT, THREADS, children, own_server
from timing import Array, Contender, heading, rewriting, row, take_turns

sys.path.append(str(ROOT / "tests" / "e2e"))
stand_in: Any = __import__("stand_in")
detector_stand_in: Any = __import__("detector_stand_in")


@dataclass(frozen=True)
class Rig:
    flags: argparse.Namespace
    network: Path
    frames: Sequence[Array]  # 1080p I420

    def server(self, *more: object) -> contextlib.AbstractContextManager[Any]:
        further = shlex.split(self.flags.server_flags)
        return own_server("--threads", self.flags.threads, *further, *more)

    def detector(self) -> Detector:
        return Detector(str(self.network), self.flags.threads)

    def images(self) -> list[Array]:
        side = self.flags.side
        return [to_image(x, np.empty((1, 3, side, side), np.float32)) for x in self.frames]

    def checked_rows(self, client: tensormill.Client, detector: Detector) -> list[Array]:
        """The server's. OpenCV rounds its image otherwise, so the peer is given the server's."""
        found = []
        for frame, theirs in zip(self.frames, self.images(), strict=True):
            image = client.image(frame, "i420", theirs.shape[2:], divisor=255)
            if np.abs(image - theirs).mean() > 3 / 255:
                raise SystemExit("the network's inputs differ")
            found.append(client.run("detect", [frame])["rows"][0])
            _check(found[-1], detector.from_image(image))
        return found


def _check(rows: Array, expected: Array) -> None:
    if np.count_nonzero(expected[:, 1]) < 5 or not np.allclose(rows, expected, atol=1e-3):
        raise SystemExit(f"the detections differ, or are too few:\n{rows}\n{expected}")


def _contender(
    name: str, call: Callable[[Array], Any], contents: Sequence[Array], empty: Any = np.empty
) -> Contender:
    given = empty(contents[0].shape, contents[0].dtype)
    return Contender(name, rewriting(lambda: call(given), [given], [[x] for x in contents]))


def _race(title: str, ours: Contender, peers: Sequence[Contender], rounds: int) -> None:
    take_turns([ours, *peers], rounds, turn_seconds=0.3)
    print(f"{title} Medians in µs, ± half the interquartile range.\n")
    heading("peer", "its time", "Tensormill", "Tensormill ÷ it")
    for peer in peers:
        row(peer.name, peer, ours, f"{ours.median / peer.median:.2f}")


def one_caller(rig: Rig) -> None:
    detector = rig.detector()
    with rig.server("--models", rig.network.parent) as (client, _):
        rig.checked_rows(client, detector)
        ours = _contender("", lambda x: client.run("detect", [x]), rig.frames, client.empty)
        peers = [
            _contender("a bare Run", detector.run, rig.images()),
            _contender("OpenCV, ONNX Runtime and numpy", detector.from_frame, rig.frames),
        ]
        _race("A 1080p frame to detections.", ours, peers, 4 * rig.flags.rounds)


def frigate_door(rig: Rig) -> None:
    detector, images = rig.detector(), rig.images()
    with tempfile.TemporaryDirectory() as directory:
        endpoint = f"ipc://{directory}/zmq_detector"
        with (
            rig.server("--frigate-detector", endpoint),
            detector_stand_in.FrigateDetector(endpoint, rig.network, "yologeneric") as frigate,
        ):
            for image in images:
                _check(frigate.detect(image), detector.from_image(image))
            ours = _contender("", frigate.detect, images)
            peer = _contender("ONNX Runtime and numpy", detector.from_image, images)
            title = "A float32 crop to detections, through Frigate's protocol."
            _race(title, ours, [peer], 4 * rig.flags.rounds)


def many_cameras(rig: Rig) -> None:
    with contextlib.ExitStack() as stack:
        client, pid = stack.enter_context(rig.server("--models", rig.network.parent))
        rig.checked_rows(client, rig.detector())
        setups: dict[str, cameras.Setup] = {
            "Tensormill": functools.partial(cameras.with_server, client.address),
            "ONNX Runtime in each": functools.partial(cameras.with_own_runtime, str(rig.network)),
        }
        groups = {
            name: stack.enter_context(cameras.cameras(setup, rig.frames))
            for name, setup in setups.items()
        }
        figures: dict[str, list[tuple[float, float]]] = {name: [] for name in groups}
        for _, (name, group) in itertools.product(range(rig.flags.rounds), groups.items()):
            servers = [pid, *children(pid)] if name == "Tensormill" else []
            figures[name].append(group.watch(3, servers))
    print(f"{cameras.CAMERAS} cameras at {cameras.FPS} frames a second, each a process. CPU time")
    print("counts the cameras, the server and its worker. Medians for a frame, in ms.\n")
    heading("cameras use", "CPU time", "wait for the boxes", "Tensormill's CPU time ÷ it")
    ours = statistics.median(cpu for cpu, _ in figures["Tensormill"])
    for name, each in figures.items():
        cpu, wait = np.median(each, axis=0)
        row(name, f"{cpu * 1e3:.1f}", f"{wait * 1e3:.1f}", f"{ours / cpu:.2f}")


def against_triton(rig: Rig) -> None:
    detector = rig.detector()
    with (
        rig.server("--models", rig.network.parent) as (client, _),
        rig.server("--models", rig.network.parent, "--network-threads", "1") as (narrow, _),
        tempfile.NamedTemporaryFile(suffix=".npz") as data,
    ):
        ours, theirs = rig.checked_rows(client, detector), [*map(detector.from_frame, rig.frames)]
        np.savez(data.name, frames=rig.frames, ours=ours, theirs=theirs)
        script = Path(__file__).with_name("serving_networks.py")
        command: list[object] = [ROOT / ".venv" / "bin" / "python", script]
        command += ["--address", client.address, "--network", rig.network, "--data", data.name]
        command += ["--narrow-address", narrow.address]
        command += ["--packages", sysconfig.get_path("platlib")]
        command += ["--threads", rig.flags.threads, "--rounds", rig.flags.rounds]
        subprocess.run([*map(str, command)], check=True)


PARTS = {
    "frame": one_caller,
    "frigate": frigate_door,
    "cameras": many_cameras,
    "triton": against_triton,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--side", type=int, default=256, help="of the image, a multiple of 32")
    parser.add_argument("--threads", type=int, default=min(THREADS, 8), help="at most 8")
    parser.add_argument("--rounds", type=int, default=5, help="more give steadier figures")
    parser.add_argument("--server-flags", default="", help="further flags, as one word")
    flags = parser.parse_args()
    cv2.setNumThreads(flags.threads)
    footage = stand_in.footage(1, size=(1080, 1920))
    frames = [np.frombuffer(frame, np.uint8).reshape(-1, 1920) for frame in footage]
    sample = to_image(frames[0], np.empty((1, 3, flags.side, flags.side), np.float32))
    rig = Rig(flags, models_folder(sample) / "detector.onnx", frames)
    print(f"ResNet-18 with a detection head at {flags.side}x{flags.side},", end=" ")
    print(f"on {flags.threads} threads. ONNX Runtime {onnxruntime.__version__}.")
    for part in flags.parts:
        print(flush=True)
        PARTS[part](rig)


if __name__ == "__main__":
    main()
