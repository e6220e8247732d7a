"""Fixtures that start the real server.

TENSORMILL_BUILD: the build directory; by default build/.
TENSORMILL_TEST_GPU_MODULE: a HIP or CUDA module to test in place of the emulated GPU.
TENSORMILL_TEST_VIDEO: the footage; by default vtest.avi from Debian's opencv-doc.
TENSORMILL_TEST_FRAMES: in its place, RGB frames as a .npy file of shape (N, H, W, 3).
"""

import contextlib
import functools
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensormill
from doors import KServe, Native, write_pipelines
from harness import TEST_GPU_MODULE, Placement, Server
from raw import Segment, Stub

VIDEO = "/usr/share/doc/opencv-doc/examples/data/vtest.avi"


def require(present, what):
    """Skips the test if something that it needs is missing, but fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


@pytest.fixture(scope="session")
def program():
    """program(name) gives the path of a program that the test needs."""

    def find(name):
        require(path := shutil.which(name), name)
        return path

    return find


@pytest.fixture(scope="session")
def frames(program):
    """Eight RGB frames of real footage, a few tenths of a second apart."""
    if saved := os.environ.get("TENSORMILL_TEST_FRAMES"):
        return np.load(saved)[:8]
    video = Path(os.environ.get("TENSORMILL_TEST_VIDEO", VIDEO))
    require(video.exists(), video)
    command = [program("ffmpeg"), "-v", "error", "-i", video, "-vf", "framestep=3,scale=768:576"]
    command += ["-frames:v", "8", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    decoded = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return np.frombuffer(decoded, np.uint8).reshape(8, 576, 768, 3)


@pytest.fixture(scope="session")
def server():
    """A server with default settings and no GPU, shared by all tests."""
    with Server() as running:
        yield running


@pytest.fixture
def start_server():
    """start_server(*flags, env=None, gpu_module="none") gives a server for this test alone."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture(params=[Native(), KServe()], ids=["native", "kserve"])
def door(request):
    """Runs a test once through each service."""
    return request.param


@pytest.fixture
def serve(start_server, tmp_path):
    """As `start_server`, with the pipelines that a `door` calls."""
    return functools.partial(start_server, "--models", write_pipelines(tmp_path / "models"))


@pytest.fixture(scope="session")
def gpu_module():
    if module := os.environ.get("TENSORMILL_TEST_GPU_MODULE"):
        return module
    require(TEST_GPU_MODULE.exists(), TEST_GPU_MODULE)
    return TEST_GPU_MODULE


@pytest.fixture(scope="session")
def gpu(gpu_module):
    """The GPU placement, on a server shared by all tests."""
    emulated = gpu_module is TEST_GPU_MODULE
    with Server(gpu_module=gpu_module) as running:
        yield Placement("gpu", running, ("testgpu:",) if emulated else ("hip:", "cuda:"), emulated)


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def placement(request):
    """Runs a test once on each back end. Call `placement.check(device)` on what a reply says."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return Placement("cpu", request.getfixturevalue("server"), ("cpu",))


@pytest.fixture
def client(server):
    with tensormill.Client(server.address, timeout=120) as connected:
        yield connected


@pytest.fixture
def placed(placement):
    """A client of `placement`. Every request that succeeds is checked to have run there."""

    class Checked(tensormill.Client):
        def _run(self, *arguments):
            outcome = super()._run(*arguments)
            placement.check(tensormill.last_execution().device)
            return outcome

    with Checked(placement.server.address, placement=placement.name, timeout=120) as connected:
        yield connected


@pytest.fixture
def stub(server):
    with Stub(server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def narrow_server():
    """A server that runs one large request at a time, for `raw.occupied`."""
    with Server("--threads", "1") as running:
        yield running


@pytest.fixture
def make_segment():
    """make_segment(contents, prefix="tensormill-test-") gives a `raw.Segment`."""
    made = []

    def make(*arguments, **options):
        made.append(Segment(*arguments, **options))
        return made[-1]

    yield make
    for segment in made:
        segment.path.unlink(missing_ok=True)


@pytest.fixture
def name():
    """A name for a resident tensor that no other test uses."""
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture
def watch(start_server, tmp_path, program):
    """The Frigate companion's surroundings. Only the server has been started."""
    from watch import GRANT, Watch  # The other tests can run without ZeroMQ.

    program("ffmpeg")
    server = start_server(*GRANT)
    with contextlib.ExitStack() as stack:
        yield Watch(server, tmp_path, stack)
