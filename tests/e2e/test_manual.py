"""The manual's examples and tables, against the real server."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tensormill
from harness import ROOT, SERVER, clean_environment
from raw import Stub, array, request

DEFAULT_ADDRESS = "127.0.0.1:50051"


def example(page, language, containing=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def test_grpcurl_runs_the_readme_s_example(server, program):
    program("grpcurl")
    command = example("README.md", "sh", "grpcurl").replace(DEFAULT_ADDRESS, server.tcp_address)
    reply = json.loads(subprocess.check_output(command, shell=True, timeout=60))
    assert reply["outputs"][0]["values"]["floats"] == [6, 15]


def test_the_go_example(server, program):
    program("go")
    script = ROOT / "client/examples/go/run.sh"
    assert subprocess.check_output([script, server.tcp_address], timeout=600) == b"[6 15]\n"


@pytest.mark.parametrize(
    ("page", "more", "printed"),
    [
        ("README.md", "print((mask == logits.argmax(0)).all())", "True"),
        ("docs/kserve.md", "", "[1 0]"),
    ],
)
def test_python_examples(server, page, more, printed):
    code = example(page, "python").replace(DEFAULT_ADDRESS, server.tcp_address) + more
    environment = clean_environment(TENSORMILL_ADDRESS=server.address)
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.strip() == printed


def test_the_api_page_s_request(start_server, make_segment):
    logits = np.random.default_rng(0).random((21, 512, 512), np.float32)
    text = example("docs/api.md", "json").replace("tensormill-logits", make_segment(logits).name)
    server = start_server()
    with Stub(server.address) as stub, tensormill.Client(server.address) as client:
        for _ in range(2):
            mask = array(stub.unary(request(**json.loads(text))).outputs[0])
        np.testing.assert_array_equal(mask, logits.argmax(0))
        np.testing.assert_array_equal(client.get_resident("areas"), 2 * np.bincount(mask.ravel()))


def test_the_pipelines_page_s_file(start_server, tmp_path):
    (tmp_path / "background.txtpb").write_text(example("docs/pipelines.md", "textproto"))
    frame = np.full((576, 768), 100, np.uint8)
    with tensormill.Client(start_server("--models", tmp_path).address) as client:
        frames = [frame, frame, frame * 2, frame * 2]
        distances = [client.run("background", {"frame": x})["distance"] for x in frames]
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
