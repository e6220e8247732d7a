"""Fixtures that start the real server.

TENSORMILL_BUILD: the build directory; by default build/.
TENSORMILL_TEST_GPU_MODULE: a HIP or CUDA module to test in place of the emulated GPU.
"""

import contextlib
import os

import pytest

import tensormill
from harness import TEST_GPU_MODULE, Placement, Server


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


@pytest.fixture(scope="session")
def gpu_module():
    if module := os.environ.get("TENSORMILL_TEST_GPU_MODULE"):
        return module
    if not TEST_GPU_MODULE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{TEST_GPU_MODULE} is not built")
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
    with tensormill.Client(server.address) as connected:
        yield connected
