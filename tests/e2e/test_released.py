"""The last release's Python client, examples and pipeline files, against this tree's server.

An example that meets an intended break asserts the break, and names its entry in CHANGELOG.md.
"""

import functools
import os
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton
from PIL import Image

from harness import BUILD, ROOT, SERVER, Server
from kserve import tensor
from manual import PRINTING_EXAMPLES, Manual, python

RELEASE = "270f55dc29d617de2140205dce30c7612730b242"

PIPELINES_PY_PRINTS = """\
detector input: (1, 3, 640, 640), with bars of 0.447
detections: [[2.0, 0.9, 0.25, 0.375, 0.75, 0.625]]
class areas: {0: 252144, 15: 10000}
heat: 2 at most, in 200 of 57600 cells
"""


@pytest.fixture(scope="module")
def released(program, tmp_path_factory):
    """The release's `Manual`, in a tree that is taken from git."""
    if not (ROOT / ".git").exists():
        pytest.skip("a source archive does not have the last release")
    git = functools.partial(subprocess.run, cwd=ROOT, capture_output=True)
    paths = ["README.md", "docs", "client/python", "client/examples", "pipelines", "proto"]
    archive = git([program("git"), "archive", RELEASE, *paths])
    if archive.returncode != 0:
        shallow = git(["git", "rev-parse", "--is-shallow-repository"]).stdout == b"true\n"
        give_up = pytest.fail if os.environ.get("CI") and not shallow else pytest.skip
        give_up(f"git does not have the last release, {RELEASE}: {archive.stderr.decode()}")
    root = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
    return Manual(root)


@pytest.fixture(scope="module")
def old_python(released):
    """As `python`, where `import tensormill` gives the release's client."""
    source = released.root / "client/python/src"
    run = functools.partial(python, PYTHONPATH=str(source))
    assert run("-c", "import tensormill as t; print(*t.__path__)") == f"{source}/tensormill\n"
    return run


@pytest.fixture(params=["old client", "new client"])
def either_python(request, old_python):
    """An old program must work whether or not its user updates the package."""
    return old_python if request.param == "old client" else python


@pytest.fixture(scope="module")
def models(released):
    with Server("--models", released.root / "pipelines") as running:
        yield running


def assert_announced(change):
    assert change in " ".join((ROOT / "CHANGELOG.md").read_text().split())


@pytest.mark.parametrize(("page", "more", "printed"), PRINTING_EXAMPLES)
def test_the_first_examples(released, old_python, models, page, more, printed):
    code = released.example(page, "python", models) + more
    assert old_python("-c", code, TENSORMILL_ADDRESS=models.address) == printed


def test_the_python_page(released, either_python, start_server):
    """Its examples assert their own results, and that arrays travel by shared memory."""
    code = "\n".join(released.examples("docs/python.md", "python"))
    code += "assert (client.get_resident(average) == np.float32(0.05) * 51).all()"
    server = start_server()
    either_python("-W", "error", "-c", code, TENSORMILL_ADDRESS=server.address)
    assert server.metric("tensormill_requests_total", op="reduce", status="OK") >= 80


@pytest.mark.parametrize(
    ("door", "routes"), [("address", "staged shared"), ("tcp_address", "inline inline")]
)
def test_the_old_client_s_routes_and_integer_results(old_python, models, door, routes):
    code = """
import numpy as np, tensormill
client, x = tensormill.Client(), np.full((3, 20000), 200, np.uint8)
for total in (client.sum(x, 0), client.reduce(x, "sum", 0, dtype="u1"), client.reduce(x, "sum", 0)):
    ran = tensormill.last_execution()
    print(total.dtype, *np.unique(total), *ran.input_routes, *ran.output_routes)
"""
    printed = old_python("-c", code, TENSORMILL_ADDRESS=getattr(models, door))
    as_numpy, as_asked, by_default = printed.splitlines()
    assert (as_numpy, as_asked) == (f"uint64 600 {routes}", f"uint8 88 {routes}")
    assert by_default == f"uint64 600 {routes}"
    assert_announced("Integer results are wider")


def test_pipelines_py_with_the_old_files(released, either_python, models):
    script = released.root / "client/examples/pipelines.py"
    assert either_python(script, TENSORMILL_ADDRESS=models.address) == PIPELINES_PY_PRINTS


def test_pipelines_py_needs_the_new_client_for_the_new_files(released, old_python, start_server):
    script = released.root / "client/examples/pipelines.py"
    address = start_server("--models", ROOT / "pipelines").address
    with pytest.raises(subprocess.CalledProcessError) as failure:
        old_python(script, TENSORMILL_ADDRESS=address)
    assert "too many values to unpack (expected 2)" in failure.value.stderr
    assert_announced("`yolo_detections` has a third output")
    assert python(script, TENSORMILL_ADDRESS=address) == PIPELINES_PY_PRINTS


def test_demo_py(released, old_python, program, tmp_path):
    video, picture = tmp_path / "clip.mkv", tmp_path / "heat.png"
    lit_on_the_left = "color=black:320x180:r=10:d=1,drawbox=w=160:c=white:t=fill:enable='gte(n,5)'"
    source = ["-f", "lavfi", "-i", lit_on_the_left]
    subprocess.run([program("ffmpeg"), "-v", "error", *source, "-c:v", "ffv1", video], check=True)
    script = released.root / "client/examples/demo.py"
    flags = ["--server", SERVER, "--picture", picture, "--heat-only"]
    settings = {"XDG_STATE_HOME": str(tmp_path), "TENSORMILL_GPU_MODULE": "none"}
    assert old_python(script, *flags, video, **settings).startswith("10 frames of 320x180;")
    warm = np.asarray(Image.open(picture)).any(-1)
    assert warm.tolist() == [[True] * 160 + [False] * 160] * 180
    # The script starts a server with no --state-dir, which now leaves a store behind.
    assert len(list(tmp_path.glob("tensormill/*/tensors.db"))) == 1
    assert_announced("Resident tensors outlast the server")


def test_the_pipelines_page(released, old_python, models, start_server, tmp_path):
    distances = released.background_distances(start_server, tmp_path)
    assert distances == pytest.approx([95, 90.25, 180.7375, 171.700625], rel=1e-5)
    code = f"""
import numpy as np, tensormill
client, logits = tensormill.Client(), np.float32([[[[1, 5, 0]], [[2, 3, 4]]]])
{released.example("docs/pipelines.md", "python")}
print(reply["mask"].tolist(), reply["areas"][:2].tolist())
"""
    assert old_python("-c", code, TENSORMILL_ADDRESS=models.address) == "[[[1, 0, 1]]] [1, 2]\n"


def test_the_model_that_the_kserve_page_gives_to_perf_analyzer(models):
    frames = np.random.default_rng(0).integers(256, size=(1, 640, 640, 3), dtype=np.uint8)
    with triton.InferenceServerClient(models.address) as client:
        images = client.infer("rgb_to_nchw", [tensor(frames, "frames")]).as_numpy("images")
    np.testing.assert_array_equal(images, frames.transpose(0, 3, 1, 2) / np.float32(255))


def test_the_command_lines(released, start_server, tmp_path):
    assert released.check_command_lines(start_server(), tmp_path) == 14


def test_the_api_page_s_request(released, start_server, make_segment):
    released.check_api_request(start_server(), make_segment)


def test_grpcurl(released, models, program):
    program("grpcurl")
    released.check_grpcurl(models)


def test_go_with_the_old_proto_files(released, models, program):
    program("go")
    released.check_go(models)


def test_the_cpp_examples_compile(released, program, tmp_path):
    (tmp_path / "page.cc").write_text(released.cpp_program())
    examples = released.root / "client/examples/cpp"
    sources = [tmp_path / "page.cc", examples / "call_server.cc", examples / "in_process.cc"]
    includes = ["-I", ROOT, "-I", BUILD / "lists"]
    command = [program("c++"), "-std=c++20", "-fsyntax-only", *includes, *sources]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
