"""The container images, built and run with buildah on a Debian 13 root from debootstrap.

TENSORMILL_TEST_ALL_HIP_TARGETS: if set, the `rocm` images get the Dockerfile's own targets, which
takes some minutes for each.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import deployments
import fake_kfd
import small_network
import tensormill
from harness import ROOT, fetch, free_port, running, wait_until

pytestmark = pytest.mark.slow

BASE = "localhost/tensormill-test-base"
# By HIP_SUITE.
FEW_HIP_TARGETS = {"": "gfx1030", "experimental": "gfx1151;gfx1201"}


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
    """build(target, suite) gives an image's name. Compiled files are kept for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensormill/images"
    cache.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"ISOLATION": "chroot", "FORMAT": "docker"}.items():
            patch.setenv(f"BUILDAH_{name}", value)
        patch.setenv("STORAGE_DRIVER", os.environ.get("STORAGE_DRIVER", "vfs"))
        with container("scratch") as root:
            directory = buildah("mount", root)
            subprocess.run(["debootstrap", "--variant=minbase", "trixie", directory], check=True)
            # What Debian's own slim image leaves out.
            slim = "var/cache/apt/*/*.deb var/lib/apt/lists/* usr/share/doc usr/share/locale"
            subprocess.run(f"rm -r {slim} usr/share/man", shell=True, cwd=directory, check=True)
            Path(directory, "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
            # So that pip trusts what it does on this host.
            shutil.copy("/etc/ssl/certs/ca-certificates.crt", f"{directory}/etc/host.crt")
            # And so that apt judges the age of a mirror's lists as it does on this host.
            ages = ["apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date"]
            Path(directory, "etc/apt/apt.conf.d/host").write_bytes(subprocess.check_output(ages))
            cached = ["--env=CMAKE_CXX_COMPILER_LAUNCHER=ccache", "--env=CCACHE_DIR=/ccache"]
            buildah("config", "--env=PIP_CERT=/etc/host.crt", *cached, root)
            buildah("commit", root, BASE)

        @functools.cache
        def build_target(target, suite=""):
            command = ["buildah", "bud", "--layers", "--pull-never", f"--build-arg=BASE={BASE}"]
            command += [f"--build-arg=CUDA_TOOLKIT={BASE}", f"--target={target}"]
            command += [f"--volume={cache.resolve()}:/ccache"]
            if suite:
                command += [f"--build-arg=HIP_SUITE={suite}"]
            if "rocm" in target and not os.environ.get("TENSORMILL_TEST_ALL_HIP_TARGETS"):
                command += [f"--build-arg=HIP_TARGETS={FEW_HIP_TARGETS[suite]}"]
            image = f"tensormill-test:{target}{suite}"
            subprocess.run([*command, f"--tag={image}", ROOT], check=True)
            return image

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


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return fake_kfd.build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def start_rocm(build, driver, tmp_path):
    """start_rocm(deployment, suite, *gpus, event) gives the log of a start on a made-up host."""

    def start(deployment, suite, *gpus, event=""):
        host = fake_kfd.write_host(tmp_path / "-".join(gpus), *gpus)
        for file in [host / "dev/kfd", *host.glob("dev/dri/*")]:
            os.chown(file, 0, deployment.render_group)
            file.chmod(0o660)
        image = build("rocm", suite)
        config = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]
        shown = {"/fake/host": host, "/fake/driver.so": driver}
        settings = fake_kfd.environment("/fake/driver.so", "/fake/host", event)
        with container(image) as name:
            return deployment.log_of_start(Path(buildah("mount", name)), config, shown, settings)

    return start


@pytest.mark.parametrize("deploy", [deployments.compose_amd, deployments.kubernetes_amd])
@pytest.mark.parametrize(("suite", "gpu"), [("", "gfx1030"), ("experimental", "gfx1201")])
def test_the_rocm_image_gets_what_it_needs_as_deployed(start_rocm, deploy, suite, gpu):
    assert deploy().read_only
    assert fake_kfd.RAN_ITS_KERNEL in start_rocm(deploy(), suite, gpu)

    lacking = deploy()
    lacking.writable.remove("/tmp")
    log = start_rocm(lacking, suite, gpu)
    assert "HIP compiles kernels in /tmp, which cannot be written" in log

    lacking = deploy()
    lacking.groups.remove(lacking.render_group)
    log = start_rocm(lacking, suite, gpu)
    assert f"/dev/kfd belongs to group {lacking.render_group}: add" in log


@pytest.mark.parametrize(
    ("suite", "gpu", "event", "cause"),
    [
        ("", "gfx1030", "memory_fault", "ROCm reported a memory fault on gfx1030"),
        ("", "gfx1030", "reset", "ROCm reported a reset of gfx1030"),
        ("experimental", "gfx1151", "memory_fault", "ROCm reported a memory fault on gfx1151"),
        ("experimental", "gfx1151", "reset", "ROCm reported a reset of gfx1151"),
        ("experimental", "gfx1151", "queue_error", "cannot be set up: "),
    ],
)
def test_the_rocm_image_outlives_a_fault(start_rocm, suite, gpu, event, cause):
    log = start_rocm(deployments.compose_amd(), suite, gpu, event=event)
    assert cause in log
    assert "it hung" not in log
    assert log.endswith(" ready\n")


def test_the_rocm_image_uses_an_igpu_and_gives_the_step_for_a_newer_card(start_rocm):
    log = start_rocm(deployments.compose_amd(), "", "gfx1201", "gfx1036")
    assert "build the image with HIP_SUITE=experimental HIP_TARGETS='gfx1201;gfx1036'" in log
    assert f"(gfx1036 as gfx1030), HIP 5.7 {fake_kfd.RAN_ITS_KERNEL}" in log


LAUNCH = """#include <hip/hip_runtime.h>
__global__ void Nothing() {}
int main() {
  Nothing<<<1, 256>>>();
  return hipGetLastError() != hipSuccess || hipDeviceSynchronize() != hipSuccess;
}"""


@pytest.mark.parametrize("suite", ["", "experimental"])
def test_the_runtime_drives_each_target_that_the_dockerfile_names(build, driver, tmp_path, suite):
    text = (ROOT / "Dockerfile").read_text()
    always, newer = re.search(r'HIP_TARGETS="(.*)\$\{HIP_SUITE:\+;(.*)\}"', text).groups()
    claimed = (f"{always};{newer}" if suite else always).split(";")
    # Debian 13's compiler knows this one, and its runtime does not.
    targets = list(dict.fromkeys([*claimed, "gfx1150"]))
    (tmp_path / "launch.cc").write_text(LAUNCH)
    shutil.copy(driver, tmp_path / "driver.so")
    with container(build("build-rocm", suite)) as name:
        run = ["buildah", "run", f"--volume={tmp_path}:/test", name]
        hipcc = [*run, "hipcc", "-x", "hip", *(f"--offload-arch={one}" for one in targets)]
        subprocess.run([*hipcc, "/test/launch.cc", "-o", "/test/launch"], check=True)
        flags = ["-std=c++17", "-O2", "-DTENSORMILL_GPU_HIP", "-I/src", "-I/build/lists"]
        subprocess.run([*hipcc, *flags, "-c", "/src/kernels/gpu/device/nms.cc"], check=True)

        def launch(settings):
            words = [f"{key}={value}" for key, value in settings.items()]
            return subprocess.run([*run, "env", *words, "/test/launch"], check=False).returncode

        for target in targets:
            fake_kfd.write_host(tmp_path / target, target)
            status = launch(fake_kfd.environment("/test/driver.so", f"/test/{target}"))
            assert (status == 0) == (target in claimed), target
        # The server refuses to start HIP with no folder to compile in, and this is why.
        settings = fake_kfd.environment("/test/driver.so", "/test/gfx1030") | {"TMPDIR": "/proc"}
        assert launch(settings) != 0


def test_the_vulkan_image_drives_amd_and_intel_graphics(build):
    with container(build("vulkan")) as name:
        for driver in ("radeon", "intel", "intel_hasvk"):
            library = f"/usr/lib/x86_64-linux-gnu/libvulkan_{driver}.so"
            assert "not found" not in buildah("run", name, "ldd", library)


def test_the_companion_in_its_image_starts(build):
    with container(build("frigate")) as name:
        printed = buildah("run", name, "/opt/venv/bin/tensormill-frigate", "--version")
    assert printed.split()[-1] == tensormill.__version__
