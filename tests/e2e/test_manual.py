"""The manual's examples and tables, against the real server."""

import re
import subprocess

import pytest

from harness import BUILD, ROOT, SERVER
from manual import PRINTING_EXAMPLES, Manual, python

MANUAL = Manual(ROOT)


def test_grpcurl_runs_the_manual_s_example(server, program):
    program("grpcurl")
    MANUAL.check_grpcurl(server, "docs/http.md")


def test_the_go_example(server, program):
    program("go")
    MANUAL.check_go(server)


@pytest.mark.parametrize(("page", "more", "printed"), PRINTING_EXAMPLES)
def test_python_examples(server, page, more, printed):
    code = MANUAL.example(page, "python", server) + more
    assert python("-c", code, TENSORMILL_ADDRESS=server.address) == printed


def test_the_cpp_examples_compile(program):
    includes = ["-I", ROOT, "-I", BUILD / "lists"]
    command = [program("c++"), "-std=c++20", "-fsyntax-only", *includes, "-x", "c++", "-"]
    subprocess.run(command, input=MANUAL.cpp_program(), text=True, check=True, timeout=600)


def test_the_api_page_s_request(start_server, make_segment):
    MANUAL.check_api_request(start_server(), make_segment)


def test_the_pipelines_page_s_file(start_server, tmp_path):
    distances = MANUAL.background_distances(start_server, tmp_path)
    assert distances == pytest.approx([0, 0, 95, 90.25], rel=1e-5, abs=1e-4)


def test_every_flag_and_metric_is_in_the_manual(server, client):
    page = (ROOT / "docs/operations.md").read_text()
    flags = set(
        re.findall(r"^  (--[a-z-]+)", subprocess.check_output([SERVER, "-h"], text=True), re.M)
    )
    assert set(re.findall(r"`(--[a-z-]+)", page)) == flags - {"--version"}
    client.sum([1])
    metrics = re.findall(r"# TYPE tensormill_(\w+)", server.metrics())
    assert "requests_total" in metrics
    assert [name for name in metrics if f"`{name}`" not in page] == []
