"""Runs the tests in stock/, each file with its real package.

Each needs a process of its own, since those packages and tritonclient all register the same
protobuf messages, and kserve.py here has the name of one of them.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from conftest import require
from harness import ROOT, clean_environment


@pytest.mark.parametrize("name", ["with_kserve", "with_mlserver", "with_ovmsclient"])
def test_a_package_works_as_it_is(start_server, name):
    packages = Path(sys.prefix) / "stock-clients"
    require(packages.exists(), packages)
    server = start_server("--models", ROOT / "pipelines")
    environment = clean_environment(
        PYTHONPATH=str(packages),
        GRPC_ADDRESS=server.tcp_address,
        HTTP_ADDRESS=server.http_address,
        no_proxy="127.0.0.1",
    )
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-q"]
    command += [Path(__file__).parent / "stock" / f"{name}.py"]

    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
