"""The servers that `make test-arm64` and `make test-ubuntu` have built, each on its own host."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import small_network
import tensormill
from harness import BUILD, ROOT, Server, code_blocks

pytestmark = pytest.mark.slow

ARM64 = BUILD / "arm64"
PI4_CORE = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def emulate_pi4(root):
    """The words that run a program as on a Raspberry Pi 4. qemu seeks each file in `root` first."""
    (root / "proc").mkdir(parents=True)
    # ONNX Runtime crashes if this file describes another architecture's CPUs.
    (root / "proc/cpuinfo").write_text("".join(map(PI4_CORE.format, range(os.cpu_count()))))
    for name in ("lib", "usr"):
        (root / name).symlink_to(ARM64 / "sysroot" / name)
    preload = f"LD_PRELOAD={ARM64}/test/libpi4_features.so"
    return ["qemu-aarch64", "-L", root, "-cpu", "cortex-a72", "-E", preload]


def check_server(program, wrapper, directory):
    """Makes the README's calls and runs a network. Returns the CPU's description and the log."""
    models = small_network.write(shutil.copytree(ROOT / "pipelines", directory / "models"))
    Image.new("RGB", (320, 240), "white").save(directory / "photo.jpg")
    flags = ["--models", models, "--http", "127.0.0.1:0"]
    with (
        Server(*flags, program=program, wrapper=wrapper) as server,
        tensormill.Client(server.address) as client,
    ):
        sums, photo = (
            subprocess.check_output(
                block.replace("127.0.0.1:9466", f"-sS --noproxy '*' {server.http_address}"),
                shell=True,
                cwd=directory,
            )
            for block in code_blocks(ROOT / "README.md", "sh")
            if block.startswith("curl")
        )
        assert json.loads(sums)["outputs"][0]["values"]["floats"] == [6, 15]
        planes = np.reshape(json.loads(photo)["outputs"][0]["data"], (3, -1))
        white = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
        np.testing.assert_allclose(planes.T, np.tile(white, (224 * 224, 1)), rtol=1e-5)

        logits = client.empty((21, 128, 128), np.float32)
        logits[:] = np.random.default_rng(0).random(logits.shape)
        np.testing.assert_array_equal(client.argmax(logits, axis=0), logits.argmax(0))
        # Ranking a whole row takes Highway's own sort, which chooses its target by itself.
        row = np.random.default_rng(0).permutation(5000).astype(np.float32)
        np.testing.assert_array_equal(client.top_k(row, k=5000)[0], np.argsort(-row))
        assert small_network.call(client) == "cpu"
        with tensormill.Client(server.tcp_address) as over_grpc:
            return over_grpc.info().devices[0].description, server.log


def test_ubuntu_serves(tmp_path):
    wrapper = [ROOT / "scripts/in-root", BUILD / "ubuntu"]
    description, _ = check_server("build/bin/tensormill-server", wrapper, tmp_path)
    assert "portable" not in description


def test_arm64_serves_with_a_raspberry_pi_4_s_features(tmp_path):
    pi4 = emulate_pi4(tmp_path / "root")
    # qemu does not follow the server into a program that it starts, so a script stands in between.
    for part in ("bin", "lib"):
        shutil.copytree(ARM64 / part, tmp_path / part, symlinks=True)
    worker = tmp_path / "lib/tensormill/tensormill-worker"
    command = shlex.join(map(str, [*pi4, ARM64 / worker.relative_to(tmp_path)]))
    worker.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    description, log = check_server(tmp_path / "bin/tensormill-server", pi4, tmp_path)
    assert "NEON" in description
    assert "CPU supports" not in log  # Highway's warning


def test_arm64_code_has_no_instruction_that_a_raspberry_pi_4_lacks():
    """qemu's Cortex-A72 refuses all others, but runs those of the cryptographic extension."""
    sort = ARM64 / "sysroot/usr/lib/aarch64-linux-gnu/libhwy_contrib.so"
    for file in (ARM64 / "bin/tensormill-server", sort):
        command = ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", "--no-addresses", file]
        used = set(re.findall(r"^\t(\w+)", subprocess.check_output(command, text=True), re.M))
        assert "ret" in used
        assert not [name for name in used if re.match("aes|sha[125]|pmull", name)]
