"""The HIP module with the real ROCm, over a made-up driver, and what a reset does to callers."""

import re

import numpy as np
import pytest

import fake_kfd
import tensormill
from conftest import require
from doors import Native, write_pipelines
from harness import BUILD, ROOT, SANITIZED, TEST_GPU_MODULE, wait_until
from raw import Stub

HIP_MODULE = BUILD / "lib/tensormill/libtensormill_hip.so"
X = np.arange(64, dtype=np.float32)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if SANITIZED:
        pytest.skip("a sanitized build has no HIP module")
    require(HIP_MODULE.exists(), HIP_MODULE)
    built = set(re.findall(rb"amdhsa--(gfx\w+)", HIP_MODULE.read_bytes()))
    require(built == {b"gfx90a", b"gfx1030"}, "a HIP module for gfx90a and gfx1030 alone")
    return fake_kfd.build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def start(start_server, driver, tmp_path):
    def start_on(*gpus, event="", lacks=(), **variables):
        host = fake_kfd.write_host(tmp_path / "host", *gpus)
        for file in lacks:
            (host / file).unlink()
        env = fake_kfd.environment(driver, host, event) | variables
        return start_server(gpu_module=HIP_MODULE, env=env)

    return start_on


def launched_on(server):
    return re.findall(rf"Radeon \((.*?)\), HIP \S+ {fake_kfd.RAN_ITS_KERNEL}", server.log)


@pytest.mark.parametrize(
    ("gpus", "lacks", "variables", "used", "said"),
    [
        # Left to itself, HIP 5 would abort at the sight of gfx90c.
        (["gfx90c", "gfx1031"], [], {}, ["gfx1031 as gfx1030"], "TARGETS='gfx90c;gfx1031'"),
        (
            ["gfx90c", "gfx1201", "gfx1030"],
            ["dev/dri/renderD128"],
            {"HSA_OVERRIDE_GFX_VERSION": "", "HIP_VISIBLE_DEVICES": "1,0"},
            ["gfx1030"],
            "gfx1201 at 0000:02:00.0 ",
        ),
        (["gfx1030"], ["dev/kfd"], {}, [], "/dev/kfd is missing"),
    ],
)
def test_rocm_is_shown_the_gpus_that_can_be_used(start, gpus, lacks, variables, used, said):
    server = start(*gpus, lacks=lacks, **variables)
    assert launched_on(server) == used
    assert said in server.log


def test_a_memory_fault_ends_the_wait_and_not_the_server(start):
    server = start("gfx1030", event="memory_fault")
    assert "a memory fault on gfx1030 at address 0xbad000, which is not mapped" in server.log
    with tensormill.Client(server.address) as client:
        assert client.sum(X) == X.sum()


def test_a_folder_that_hip_cannot_compile_in_is_named(start):
    server = start("gfx1030", TMPDIR="/proc")
    assert "HIP compiles kernels in /proc, which cannot be written" in server.log


def test_the_table_of_cards_has_the_dockerfile_s_targets():
    [line] = re.findall("ARG HIP_TARGETS=.*", (ROOT / "Dockerfile").read_text())
    table = (ROOT / "tests/kernels/gpu/amd_choice_test.cc").read_text()
    table = table[table.index("kImageTargets") : table.index("kDebian12")]
    assert [re.findall(r"gfx\w+", part) for part in line.split("HIP_SUITE")] == [
        re.findall(r"gfx\w+", part) for part in table.split("kNewImage")
    ]


def test_nothing_from_across_a_reset_is_returned_or_saved(start_server, tmp_path):
    require(TEST_GPU_MODULE.exists(), TEST_GPU_MODULE)
    fault, door = tmp_path / "fault", Native()
    server = start_server(
        *("--models", write_pipelines(tmp_path / "models"), "--memory-limit", "16MiB"),
        env={"TENSORMILL_TESTGPU_FAULT_FILE": str(fault)},
        gpu_module=TEST_GPU_MODULE,
    )

    def call(name, x):
        with Stub(server.address) as stub:
            return door.outcome(stub, door.encode(name, x))

    assert call("keep", X) == X.sum()
    server.restart()
    with tensormill.Client(server.address) as client:
        wait_until(lambda: client.info().calibrated, "the devices to be measured", 120)
    fault.write_text("reset")
    # Its kernels seem to end well, and leave zeros.
    assert call("keep", X + 1) == "UNAVAILABLE"
    fault.unlink()
    wait_until(lambda: "testgpu:0 has left service: a reset" in server.log, "the log to say so")
    assert call("recall", X[:1]) == "DATA_LOSS"
    assert call("sum", X) == X.sum()
    server.restart()
    assert call("recall", X[:1]) == X.sum()
