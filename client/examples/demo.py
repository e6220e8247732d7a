"""Runs a video through a server of its own, draws the motion heatmap, and prints the latency."""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client.parser import text_string_to_metric_families
from tqdm import tqdm

import tensormill
from tensormill.frigate.heatmap import as_png

SAMPLE = Path("/usr/share/doc/opencv-doc/examples/data/vtest.avi")
PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"


@contextlib.contextmanager
def own_server(binary: Path, models: Path) -> Iterator[tuple[tensormill.Client, str]]:
    """Gives a client and the URL of the metrics."""
    with tempfile.TemporaryDirectory() as directory:
        address = f"unix:{directory}/tensormill.sock"
        flags = ["--listen", address, "--metrics", "127.0.0.1:0", "--models", str(models)]
        flags += ["--state-dir", "off"]
        with subprocess.Popen([binary, *flags], stderr=subprocess.PIPE, text=True) as server:
            try:
                log = ""
                for line in server.stderr or ():
                    log += line
                    if found := re.search(r"metrics on (\S+)", line):
                        yield tensormill.Client(address), f"http://{found[1]}/metrics"
                        return
                sys.exit(f"the server did not start:\n{log}")
            finally:
                server.terminate()


def probe(video: str) -> tuple[int, int, int | None]:
    """An even height and width, as the video is shown, and its frame count if it states one."""
    command = ["ffprobe", "-v", "error", "-select_streams", "v:0", "-show_streams", "-of", "json"]
    probed = subprocess.run([*command, video], stdout=subprocess.PIPE, check=False)
    if probed.returncode != 0 or not (streams := json.loads(probed.stdout)["streams"]):
        sys.exit(f"{video} has no video that ffmpeg can read")
    stream: dict[str, Any] = streams[0]
    height, width = (max(stream[side] // 2 * 2, 2) for side in ("height", "width"))
    if any(data.get("rotation", 0) % 180 for data in stream.get("side_data_list", ())):
        height, width = width, height
    return height, width, int(stream.get("nb_frames", 0)) or None


def decode(video: str, frame: NDArray[np.uint8], most: int | None = None) -> Iterator[None]:
    """Puts each I420 frame, or each of the first `most`, into `frame` in turn."""
    size = f"scale={frame.shape[1]}:{frame.shape[0] * 2 // 3}:out_range=limited"
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", video, "-map", "0:v:0", "-vf", size]
    command += [] if most is None else ["-frames:v", str(most)]
    command += ["-pix_fmt", "yuv420p", "-f", "rawvideo", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ffmpeg:
        pipe: Any = ffmpeg.stdout
        while pipe.readinto(frame) == frame.size:
            yield
    if ffmpeg.returncode != 0:
        sys.exit(f"ffmpeg could not decode {video}")


def percentiles(metrics_url: str) -> str:
    """From the histogram's buckets, as Prometheus's histogram_quantile estimates them."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(metrics_url) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    counts = {0.0: 0.0}
    for sample in (sample for family in families for sample in family.samples):
        is_bucket = sample.name == "tensormill_request_duration_seconds_bucket"
        if is_bucket and sample.labels["op"] == "motion_heatmap":
            bound = float(sample.labels["le"])
            counts[bound] = counts.get(bound, 0) + sample.value
    bounds, below = np.array(sorted(counts.items())).T
    estimates = {p: np.interp(p / 100 * below[-1], below, bounds) for p in (50, 90, 99)}
    return ", ".join(f"p{p} {seconds * 1e6:.0f} µs" for p, seconds in estimates.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, nargs="?", default=SAMPLE)
    parser.add_argument("--server", type=Path, default="build/bin/tensormill-server")
    parser.add_argument("--picture", type=Path, default="heatmap.png")
    parser.add_argument("--heat-only", action="store_true", help="leave out the last frame")
    flags = parser.parse_args()
    video = f"file:{flags.video.expanduser()}"
    height, width, length = probe(video)

    with own_server(flags.server, PIPELINES) as (client, metrics_url):
        frame = client.empty((height * 3 // 2, width), np.uint8)
        count = 0
        for _ in tqdm(decode(video, frame), total=length, unit=" frames"):
            client.run("motion_heatmap", {"frame": frame})
            count += 1
        if count == 0:
            sys.exit(f"{video} has no frames")
        [last] = client.image(frame, "i420", channels_last=True)
        heat = client.get_resident("motion_heatmap")
        flags.picture.write_bytes(as_png(heat, np.zeros_like(last) if flags.heat_only else last))
        print(f"{count} frames of {width}x{height}; in the server, {percentiles(metrics_url)}")
        print(f"The heatmap is in {flags.picture}")


if __name__ == "__main__":
    main()
