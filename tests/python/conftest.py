import contextlib
import subprocess
import sys
import textwrap

import pytest

import tensormill
from mirror import Mirror


@pytest.fixture
def protocol():
    """What the mirror's Unix socket speaks, unless a test has a parameter of this name."""
    return "direct"


@pytest.fixture
def mirror(protocol):
    with contextlib.closing(Mirror(protocol)) as running:
        yield running


@pytest.fixture
def client(mirror):
    with tensormill.Client(mirror.address, timeout=60) as connected:
        yield connected


@pytest.fixture
def run_script(mirror):
    """Runs Python source in a new process, in which `client` is connected to the mirror."""

    def run(source, status=0):
        prelude = "import os, sys, numpy as np, tensormill\n"
        prelude += "client = tensormill.Client(sys.argv[1], timeout=60)\n"
        command = [sys.executable, "-c", prelude + textwrap.dedent(source), mirror.address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90, check=False)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return run
