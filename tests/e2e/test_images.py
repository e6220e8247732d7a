"""The container images, built and run with buildah on a Debian 13 root from debootstrap."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import small_network
import tensormill
from harness import ROOT, fetch, free_port, running, wait_until

pytestmark = pytest.mark.slow

BASE = "localhost/tensormill-test-base"


def buildah(*words):
    return subprocess.check_output(["buildah", *words], text=True).strip()


@contextlib.contextmanager
def container(image):
    name = buildah("from", "--pull-never", image)
    try:
        yield name
    finally:
        buildah("rm", name)


@pytest.fixture(scope="module")
def build():
    """build(target) gives an image's name. Layers are kept until the last test has ended."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"ISOLATION": "chroot", "FORMAT": "docker"}.items():
            patch.setenv(f"BUILDAH_{name}", value)
        patch.setenv("STORAGE_DRIVER", "vfs")
        with container("scratch") as root:
            directory = buildah("mount", root)
            subprocess.run(["debootstrap", "--variant=minbase", "trixie", directory], check=True)
            # What Debian's own slim image leaves out.
            slim = "var/cache/apt/*/*.deb var/lib/apt/lists/* usr/share/doc usr/share/locale"
            subprocess.run(f"rm -r {slim} usr/share/man", shell=True, cwd=directory, check=True)
            # So that pip trusts what it does on this host.
            shutil.copy("/etc/ssl/certs/ca-certificates.crt", f"{directory}/etc/host.crt")
            buildah("config", "--env=PIP_CERT=/etc/host.crt", root)
            buildah("commit", root, BASE)

        def build_target(target):
            command = ["buildah", "bud", "--layers", "--pull-never", f"--build-arg=BASE={BASE}"]
            command += [f"--build-arg=CUDA_TOOLKIT={BASE}", f"--target={target}"]
            subprocess.run([*command, f"--tag=tensormill-test:{target}", ROOT], check=True)
            return f"tensormill-test:{target}"

        yield build_target


def files(directory):
    return {path: path.lstat().st_size for path in directory.rglob("*") if not path.is_dir()}


def megabytes(directory):
    return int(subprocess.check_output(["du", "-sb", directory]).split()[0]) / 1e6


@pytest.mark.parametrize("target", ["cpu", "vulkan", "rocm"])
def test_the_server_in_an_image_answers(build, target):
    image = build(target)
    config = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]
    assert config["User"] == "10001:10001"
    port, metrics_port = free_port(), free_port()
    with container(image) as name:
        root = Path(buildah("mount", name))
        print(f"{image} has {megabytes(root):.0f} MB")
        runtimes = root / "usr/local/lib/tensormill/onnxruntime"
        assert megabytes(runtimes / "cpu") < 40
        assert target != "cpu" or megabytes(root) - megabytes(runtimes / "cpu") < 200
        assert not list(root.glob("usr/bin/*cc"))

        assert "TENSORMILL_STATE_DIR=/var/lib/tensormill" in config["Env"]
        assert "/var/lib/tensormill" in config["Volumes"]
        assert (root / "var/lib/tensormill").stat().st_uid == 10001

        before = files(root / "usr") | files(root / "var") | files(root / "tmp")
        run = ["buildah", "run", f"--env=TENSORMILL_ADDRESS=127.0.0.1:{port}", name]
        flags = [f"--listen=127.0.0.1:{port}", f"--metrics=127.0.0.1:{metrics_port}"]
        with (
            running([*run, *config["Entrypoint"], *flags], port),
            tensormill.Client(f"127.0.0.1:{port}") as client,
        ):
            logits = np.random.default_rng(0).random((21, 128, 128), np.float32)
            np.testing.assert_array_equal(client.argmax(logits, axis=0), logits.argmax(0))
            info = client.info()
            assert "detector_input" in info.pipelines
            # With no AMD card here, a module that has loaded says that it found none.
            reason = info.unused_backends["hip"]
            assert ("libtensormill_hip.so" in reason) == (target != "rocm"), reason
            assert b"tensormill_requests_total" in fetch(f"http://127.0.0.1:{metrics_port}/metrics")
            subprocess.run([*run, *config["Healthcheck"]["Test"][1:]], check=True)
        assert files(root / "usr") | files(root / "var") | files(root / "tmp") == before


@pytest.mark.parametrize("target", ["cpu", "vulkan", "rocm"])
def test_an_image_runs_the_networks_in_a_mounted_folder(build, target, tmp_path):
    models, port = small_network.write(tmp_path / "models"), free_port()
    with container(build(target)) as name:
        run = ["buildah", "run", "--cap-drop=ALL", f"--volume={models}:/models:ro"]
        run += ["--env=TENSORMILL_MODELS=/models", name, "tensormill-server", "--metrics=off"]
        with (
            running([*run, f"--listen=127.0.0.1:{port}"], port),
            tensormill.Client(f"127.0.0.1:{port}") as client,
        ):
            if target == "vulkan":
                # The container is given no GPU, and no driver may pretend to be one.
                failure = wait_until(lambda: client.info().networks["small"].failure, "Vulkan")
                assert "No supported adapters" in failure
            assert small_network.call(client) == "cpu"


def test_the_vulkan_image_drives_amd_and_intel_graphics(build):
    with container(build("vulkan")) as name:
        for driver in ("radeon", "intel", "intel_hasvk"):
            library = f"/usr/lib/x86_64-linux-gnu/libvulkan_{driver}.so"
            assert "not found" not in buildah("run", name, "ldd", library)


def test_the_companion_in_its_image_starts(build):
    with container(build("frigate")) as name:
        printed = buildah("run", name, "/opt/venv/bin/tensormill-frigate", "--version")
    assert printed.split()[-1] == tensormill.__version__
