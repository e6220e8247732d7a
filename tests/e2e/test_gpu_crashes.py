"""A GPU whose runtime aborts the server, as HIP does. The emulated one does so on request."""

import contextlib
import mmap
import os
import shutil
import signal
import subprocess
import time

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from direct import Direct, Kind, Memfd
from harness import SERVER, TEST_GPU_MODULE, Server, clean_environment, wait_until
from raw import SUM, Stub, array, fails, inline, request, typed
from state import get, listing, put

X = np.arange(1 << 14, dtype=np.float32) % 7
FIRST, SECOND = "testgpu:0", "testgpu:1"
DAY = 24 * 3600


class Host:
    """Starts the same server again and again, as a container's runtime would."""

    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        self.fault = directory / "fault"
        self.record = directory / "state" / "gpu-crashes"
        self.state = ["--state-dir", self.record.parent]
        self.env = {"FAULT_FILE": os.fspath(self.fault)}

    def start(self, *flags, module=TEST_GPU_MODULE, **settings):
        env = {f"TENSORMILL_TESTGPU_{key}": value for key, value in (self.env | settings).items()}
        flags += ("--threads", "1", "--memory-limit", "4MiB", *self.state)
        server = Server(*flags, env=env, gpu_module=module, wrapper=["prlimit", "--core=0"])
        return self._stack.enter_context(server)

    def crash_at_start(self, fault, times, *flags, **settings):
        self.fault.write_text(fault)
        for _ in range(times):
            with pytest.raises(RuntimeError, match=r"(?s)exited with -6.*this is noted in"):
                self.start(*flags, **settings)


@pytest.fixture
def host(tmp_path, gpu_module):
    if gpu_module is not TEST_GPU_MODULE:
        pytest.skip("only the emulated GPU fails on request")
    with contextlib.ExitStack() as stack:
        yield Host(tmp_path, stack)


def info(server):
    with tensormill.Client(server.address, timeout=120) as client:
        return client.info()


def gpus(server):
    """Those in use and those set aside, by the info, the metrics and the log, which must agree."""
    known = info(server)
    used = [device.name for device in known.devices[1:]]
    aside = [name for name, why in known.unused_backends.items() if "set aside" in why]
    for name in used + aside:
        assert server.metric("tensormill_gpu_set_aside", device=name) == (name in aside)
        assert (f"error {name} is not used: it is set aside" in server.log) == (name in aside)
    return used, aside


def measured(server):
    wait_until(lambda: "measured the devices" in server.log, "the devices to be measured", 120)
    return server


def aborts(server):
    assert server.process.wait(120) == -signal.SIGABRT, server.log


def test_the_guilty_one_of_two_is_set_aside_and_the_state_comes_back(host):
    host.env["DEVICES"] = "2"
    server = host.start()
    with Stub(server.address) as stub:
        put(stub, "host", X, durable=True)
        kept = [{"resident": {"name": "card", "location": "GPU", "durable": True}}]
        stub.run([inline(X + 1)], outputs=kept, device=SECOND)
    for _ in range(3):
        assert gpus(measured(server)) == ([FIRST, SECOND], [])
        with Stub(server.address) as stub:
            assert listing(stub)["card"].device == SECOND
            assert array(stub.run([inline(X)], [SUM], placement="GPU", device=FIRST).outputs[0]) > 0
            host.fault.write_text("abort 1")
            with fails("UNAVAILABLE"):
                stub.run([inline(X)], [SUM], placement="GPU", device=SECOND)
        aborts(server)
        assert f"crashed while using {SECOND}" in server.log
        host.fault.unlink()
        server.start()

    host.fault.write_text("abort 1")
    server.restart()
    assert gpus(server) == ([FIRST], [SECOND])
    assert f"delete {host.record} and restart" in info(server).unused_backends[SECOND]
    with Stub(server.address) as stub:
        assert stub.run([inline(X)], [SUM], placement="GPU").execution.device == FIRST
        assert_array_equal(get(stub, "host"), X)
        assert_array_equal(get(stub, "card"), X + 1)

    host.fault.unlink()
    host.record.unlink()
    server.restart()
    assert gpus(server) == ([FIRST, SECOND], [])


def test_with_its_only_gpu_set_aside_it_serves_on_the_cpu(host):
    server = host.start()
    with Stub(server.address) as stub:
        put(stub, "card", X, location="GPU")
    server.stop()
    host.crash_at_start("abort", 3)  # In the test kernel.

    server = host.start()
    assert gpus(server) == ([], [FIRST])
    with Stub(server.address) as stub:
        assert stub.run([inline(X)], [SUM]).execution.device == "cpu"
        assert_array_equal(get(stub, "card"), X)
    server.stop()
    with pytest.raises(RuntimeError, match=r"exited with 1(?s:.*)--require-gpu.*crashed 3 times"):
        host.start("--require-gpu")


def test_a_second_device_that_fails_its_test_kernel_does_not_take_the_first_with_it(host):
    host.env["DEVICES"] = "2"
    host.crash_at_start("abort 1", 3)
    assert gpus(host.start()) == ([FIRST], [SECOND])


def test_a_crash_while_the_device_is_measured_counts(host):
    host.fault.write_text("abort_upload")
    with contextlib.suppress(RuntimeError):  # It may come before the server is ready.
        aborts(host.start("--gpu-crash-limit", "1"))
    assert gpus(host.start("--gpu-crash-limit", "1")) == ([], [FIRST])


def test_a_module_that_crashes_is_not_loaded_again_until_it_is_replaced(host):
    module = shutil.copy(TEST_GPU_MODULE, host.directory)
    host.crash_at_start("abort_load", 1, module=module)
    server = host.start(module=module)
    assert gpus(server) == ([], ["testgpu"])
    with open(f"/proc/{server.pid}/maps") as maps:
        assert "testgpu" not in maps.read()
    host.fault.unlink()
    os.utime(module, (0, 0))
    server.restart()
    assert gpus(server) == ([FIRST], [])


def test_what_brings_a_device_back(host):
    host.crash_at_start("abort", 3)
    host.fault.unlink()
    crashes = host.record.read_text()

    def is_back(*flags, **settings):
        server = host.start(*flags, **settings)
        used, _ = gpus(server)
        server.stop()
        return used == [FIRST]

    def age(seconds):
        lines = (line.split(" ", 1) for line in crashes.splitlines(keepends=True))
        host.record.write_text("".join(f"{int(when) - seconds} {who}" for when, who in lines))

    assert is_back(WAVE="64")  # Another card.
    assert is_back("--gpu-crash-limit", "0")
    assert is_back("--gpu-crash-limit", "4")
    age(DAY - 600)
    assert not is_back()
    age(DAY)
    assert is_back()
    assert not host.record.exists()


def test_the_self_test_still_reaches_the_card_and_leaves_the_record_alone(host):
    host.crash_at_start("abort", 3)
    crashes = host.record.read_text()
    command = ["prlimit", "--core=0", SERVER, "--self-test", "--gpu-module", TEST_GPU_MODULE]
    env = clean_environment(TENSORMILL_TESTGPU_FAULT_FILE=str(host.fault))
    tested = subprocess.run([*command, *host.state], env=env, capture_output=True, check=False)
    assert b"a queue error" in tested.stderr
    assert host.record.read_text() == crashes


def test_an_abort_counts_just_after_a_request_and_other_deaths_never(host):
    server = host.start("--gpu-crash-limit", "1")

    def use_the_gpu():
        with Stub(server.address) as stub:
            assert stub.run([inline(X)], [SUM], placement="GPU").execution.device == FIRST

    def abort():
        host.fault.write_text("abort_now")
        aborts(server)
        host.fault.unlink()
        server.start()

    for sent in (signal.SIGKILL, signal.SIGABRT, signal.SIGSEGV):
        use_the_gpu()
        assert server.stop(sent) != 0
        server.start()
    measured(server)
    time.sleep(2.1)
    abort()
    assert not host.record.exists()
    measured(server)
    use_the_gpu()
    abort()
    assert gpus(server) == ([], [FIRST])


@pytest.mark.parametrize("store", ["default", "off", "unwritable"])
def test_the_record_needs_no_store_and_is_each_server_s_own(host, store):
    (host.directory / "file").touch()
    states = {"off": "off", "unwritable": host.directory / "file" / "state"}
    host.state = ["--state-dir", states[store]] if store in states else []
    server = host.start("--gpu-crash-limit", "1")
    server.stop()
    host.fault.write_text("abort")
    with pytest.raises(RuntimeError, match="this is noted in"):
        server.start()
    server.start()
    assert gpus(server) == ([], [FIRST])
    [record] = server.directory.rglob("*gpu-crashes")
    assert record.is_relative_to(server.state_home) == (store == "default")
    assert str(record) in server.log
    if store == "default":
        with Stub(server.address) as stub:
            put(stub, "first", X, durable=True)

    host.fault.unlink()
    homes = {"XDG_RUNTIME_DIR": str(server.directory), "XDG_STATE_HOME": str(server.state_home)}
    flags = ["--gpu-crash-limit", "1", *host.state]
    with Server(*flags, env=homes, gpu_module=TEST_GPU_MODULE) as neighbour:
        assert gpus(neighbour) == ([FIRST], [])


def test_it_warns_if_a_crash_could_be_noted_nowhere(host):
    (host.directory / "file").touch()
    env = {"XDG_RUNTIME_DIR": str(host.directory / "file")}
    with Server("--state-dir", "off", env=env, gpu_module=TEST_GPU_MODULE) as server:
        assert f"cannot be set aside until {host.directory}/file can be written" in server.log


@pytest.mark.parametrize("pins", [True, False], ids=["as CUDA", "as HIP"])
def test_only_a_runtime_that_pins_gets_memory_that_can_shrink(host, make_segment, pins):
    registered = host.directory / "registered"
    server = measured(host.start(PINS=str(int(pins)), REGISTER_LOG=str(registered)))
    assert registered.read_text()  # The server's own memory.
    registered.write_text("")
    source, target = make_segment(X), make_segment(np.zeros_like(X))
    time.sleep(0.05)  # A segment is registered only once it has been left alone for a moment.
    double = ([source.input(X.shape), inline(2, np.float32)], [{"map": {"op": "MULTIPLY"}}])
    with Stub(server.address) as stub:
        stub.run(*double, [target.output()], placement="GPU")
        assert_array_equal(target.read(), 2 * X)

        # The output shrinks while the transfer to it is queued.
        host.fault.write_text("hang_download")
        pending = stub.unary.future(request(*double, [target.output()], placement="GPU"))
        wait_until(lambda: server.metric("tensormill_streams_busy") == 1, "the job to start")
        os.truncate(target.path, 0)
        host.fault.unlink()
        assert pending.exception(120).code() == grpc.StatusCode.ABORTED, server.log
    assert registered.read_text().split() == [str(X.nbytes)] * 2 * pins

    registered.write_text("")
    total = request([typed(X.shape, shared_memory={"attached": 1})], [SUM], placement="GPU")
    with Memfd(X.nbytes) as memory, Direct(server) as door:
        memory.array()[:] = X
        door.attach(1, memory)
        assert array(door.call(Kind.RUN, total).message().outputs[0]) == X.sum()
        with mmap.mmap(memory.descriptor, memory.size) as mapping:
            mapping.madvise(mmap.MADV_REMOVE)  # No seal that a writer can bear forbids a hole.
        memory.array()[:] = 2 * X
        assert array(door.call(Kind.RUN, total).message().outputs[0]) == 2 * X.sum()
    assert registered.read_text().split() == [str(X.nbytes)]
