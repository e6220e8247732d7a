"""Each way to install, tried from outside the checkout with a real request."""

import filecmp
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import small_network
import tensormill
from harness import BUILD, ROOT, SANITIZED, clean_environment

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build is not one to install")


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=600, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """CPack's archive, which is what `cmake --install` gives, unpacked where it was not built."""
    directory = tmp_path_factory.mktemp("archive")
    output("cpack", "-B", directory, cwd=BUILD)
    [archive] = directory.glob(f"tensormill-{tensormill.__version__}-*.tar.gz")
    output("tar", "-xf", archive, cwd=directory)
    return directory / archive.name.removesuffix(".tar.gz")


def test_the_installed_server_finds_its_pipelines_and_modules(prefix, start_server):
    built = {path.name for path in BUILD.glob("lib/tensormill/*.so")}
    assert {path.name for path in prefix.rglob("*.so") if "onnxruntime" not in path.parts} == built
    server = start_server(program=prefix / "bin/tensormill-server", gpu_module="")
    with tensormill.Client(server.address) as client:
        assert set(client.info().pipelines) == {path.stem for path in ROOT.glob("pipelines/*")}
        scores = np.arange(10, dtype=np.float32)[None]
        assert client.run("top5", [scores])[0].tolist() == [[9, 8, 7, 6, 5]]
    for name in ("libtensormill_hip.so", "libtensormill_cuda.so"):
        assert (f"{prefix}/lib/tensormill/{name}" in server.log) == (name not in built), server.log


def test_the_installed_server_runs_a_network_with_its_own_runtime(prefix, start_server, tmp_path):
    models = small_network.write(tmp_path)
    server = start_server("--models", models, program=prefix / "bin/tensormill-server")
    with tensormill.Client(server.address) as client:
        assert small_network.call(client) == "cpu"
    worker = Path("/proc", output("pgrep", "--parent", str(server.pid)).strip())
    assert (worker / "exe").readlink() == prefix / "lib/tensormill/tensormill-worker"
    runtime = prefix / "lib/tensormill/onnxruntime/cpu"
    maps = (worker / "maps").read_text()
    assert str(runtime / "libonnxruntime.so") in maps
    assert str(BUILD) not in maps
    assert "onnxruntime" not in Path(f"/proc/{server.pid}/maps").read_text()
    for name in ("LICENSE", "ThirdPartyNotices.txt"):
        assert "MIT License" in (runtime / name).read_text()


@pytest.mark.parametrize(
    ("part", "built"),
    [("headers", "onnxruntime/include"), ("cpu", "lib/tensormill/onnxruntime/cpu")],
)
def test_another_build_folder_needs_no_download(part, built, tmp_path):
    for name in ("apt-get", "python3"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    fetch = [ROOT / "scripts/fetch-onnxruntime", part, tmp_path / "part"]
    output(*fetch, env=environment)
    names = [path.name for path in (BUILD / built).iterdir() if path.is_file()]
    assert filecmp.cmpfiles(BUILD / built, tmp_path / "part", names)[0] == names != []

    # A download that fails leaves nothing that a later build could take for the real thing.
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    assert subprocess.run(fetch, env=environment, check=False).returncode != 0
    assert [path.suffix for path in tmp_path.glob("cache/tensormill/onnxruntime/*")] == [".lock"]


def test_every_program_has_one_version(prefix):
    companion = [sys.executable, "-m", "tensormill.frigate"]
    for command in ([prefix / "bin/tensormill-server"], [prefix / "bin/tensormill"], companion):
        assert output(*command, "--version").split()[-1] == tensormill.__version__


def test_find_package_gives_the_client_and_the_kernels(prefix, server, tmp_path):
    shutil.copytree(ROOT / "client/examples/cpp", tmp_path, dirs_exist_ok=True)
    output("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output("cmake", "--build", "build", cwd=tmp_path)
    environment = clean_environment(TENSORMILL_ADDRESS=server.address)
    for name in ("call_server", "in_process"):
        assert output(tmp_path / "build" / name, env=environment) == "6\n15\n"


def test_systemd_accepts_the_unit(prefix, program, tmp_path):
    unit = (prefix / "lib/systemd/system/tensormill.service").read_text()
    path = tmp_path / "tensormill.service"
    path.write_text(unit.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    assert output(program("systemd-analyze"), "verify", path, stderr=subprocess.STDOUT) == ""


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_the_python_package_installs_with_no_compiler(form, server, tmp_path):
    source = tmp_path / "checkout"
    shutil.copytree(ROOT / "client/python", source / "client/python")
    if form == "git":
        for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
            output("git", "-c", "user.name=test", "-c", "user.email=", *words, cwd=source)
        package = f"git+{source.as_uri()}#subdirectory=client/python"
    else:
        build = [sys.executable, "-m", "build", "--no-isolation", f"--{form}"]
        output(*build, "--outdir", tmp_path / "dist", source / "client/python")
        [package] = (tmp_path / "dist").iterdir()

    # The only program within reach is git.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    target = tmp_path / "site"
    environment = {"PATH": tmp_path / "bin", "TENSORMILL_ADDRESS": server.address}
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    output(*install, "--no-deps", "--target", target, package, env=environment)
    environment["PYTHONPATH"] = ":".join([str(target), *site.getsitepackages()])
    code = "import tensormill as t; print(t.__file__, t.Client().sum([2, 3]))"
    printed = output(sys.executable, "-S", "-c", code, env=environment, cwd=tmp_path)
    assert printed == f"{target}/tensormill/__init__.py 5\n"
    assert (target / "tensormill/py.typed").exists()
