"""`tensormill bench` and `tensormill-server --self-test`."""

import re
import subprocess

import pytest

from command import Command
from harness import ROOT, SERVER, TEST_GPU_MODULE, clean_environment


@pytest.mark.parametrize("more", ["", "--inline", "--callers 3 -p top5 -i 'float32[1,9]:1'"])
def test_bench_counts_what_the_server_counts(start_server, tmp_path, more):
    server = start_server("--models", ROOT / "pipelines")
    report = Command(server.address, tmp_path)(f"bench --seconds 0.2 {more}")
    count = int(re.match(r"(\d+) requests in", report)[1])
    assert f"{count} ran on cpu" in report
    # One more call warms up, and the client may first probe shared memory.
    assert 1 <= server.metric("tensormill_requests_total", status="OK") - count <= 5
    latencies = [int(number) for number in re.findall(r"(?:p\d\d|max) (\d+)", report)]
    assert len(latencies) == 4
    assert latencies == sorted(latencies)


def test_bench_stops_at_a_failure(server, tmp_path):
    assert "UNAVAILABLE" in Command(server.address, tmp_path).error("bench --placement gpu")


def self_test(module, **environment):
    command = [SERVER, "--self-test", "--gpu-module", module]
    options = {"env": clean_environment(**environment), "timeout": 900, "text": True}
    done = subprocess.run(command, stdout=subprocess.PIPE, **options)
    return done.returncode, done.stdout


def test_a_working_gpu_passes_the_self_test(gpu_module):
    status, printed = self_test(gpu_module)
    assert re.fullmatch(r"(\w+:\d .*: (\d{3}) of \2 checks passed\n)+", printed)
    assert status == 0


def test_the_self_test_fails_with_no_gpu():
    assert self_test("none") == (1, "nothing was tested: no GPU is usable\n")


def test_the_self_test_names_wrong_results(tmp_path):
    (tmp_path / "fault").write_text("corrupt")
    status, printed = self_test(TEST_GPU_MODULE, TENSORMILL_TESTGPU_FAULT_FILE=tmp_path / "fault")
    assert re.search(r"testgpu:0: reduce of \w+\[.*\]: element \d+ is .* on the CPU", printed)
    assert status == 1
