"""What callers and operators see when a GPU fails. The emulated one fails on request."""

import contextlib
import os

import numpy as np
import pytest

import tensormill
from doors import LONG, is_serving
from harness import TEST_GPU_MODULE, wait_until
from raw import ENDLESS, Stub, fails, wait_for_queue

X = np.arange(64, dtype=np.float32)
REASONS = {
    "out_of_memory": "out_of_memory",
    "launch": "launch_failed",
    "sticky": "device_lost",
    "hang": "device_lost",
}


class Faulty:
    def __init__(self, server, file, stack):
        self.server, self._file = server, file
        self.stub = stack.enter_context(Stub(server.address))
        self.client = stack.enter_context(tensormill.Client(server.address, timeout=120))
        wait_until(lambda: self.client.info().calibrated, "the devices to be measured", 120)

    @contextlib.contextmanager
    def fault(self, kind):
        self._file.write_text(kind)
        yield
        self._file.unlink()

    def fallbacks(self, **labels):
        return self.server.metric("tensormill_fallbacks_total", **labels)

    def in_service(self):
        """By the server's info, its metrics and its log, which must agree."""
        failure = self.client.info().devices[1].failure
        assert self.server.metric("tensormill_device_up", device="testgpu:0") == (not failure)
        assert ("testgpu:0 has left service" in self.server.log) == bool(failure)
        return not failure


@pytest.fixture
def faulty(serve, tmp_path, gpu_module):
    if gpu_module is not TEST_GPU_MODULE:
        pytest.skip("only the emulated GPU fails on request")

    def start(*flags, hangs=False, devices=1):
        env = {"FAULT_FILE": os.fspath(tmp_path / "fault"), "DEVICES": str(devices)}
        env = {f"TENSORMILL_TESTGPU_{key}": value for key, value in env.items()}
        flags += ("--threads", "1", "--memory-limit", "16MiB")
        flags += ("--gpu-hang-seconds", "3" if hangs else "600")
        return Faulty(serve(*flags, env=env, gpu_module=gpu_module), tmp_path / "fault", stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("kind", REASONS)
def test_gpu_never_falls_back(faulty, door, kind):
    setup = faulty(hangs=kind == "hang")
    large = np.ones(7 << 18, np.float32)  # More than any block that the device has pooled.
    with setup.fault(kind), fails("UNAVAILABLE", "testgpu:0"):
        setup.stub.channel.unary_unary(door.unary)(door.encode("sum", large, "gpu"))
    recovers = REASONS[kind] != "device_lost"
    assert setup.in_service() == recovers
    on_gpu = door.outcome(setup.stub, door.encode("sum", X, "gpu"))
    assert on_gpu == (X.sum() if recovers else "UNAVAILABLE")
    assert door.outcome(setup.stub, door.encode("sum", X)) == X.sum()
    assert setup.fallbacks() == 0
    assert is_serving(setup.stub)


@pytest.mark.parametrize("kind", REASONS)
def test_auto_finishes_on_the_cpu(faulty, door, kind):
    setup = faulty(hangs=kind == "hang")
    x = np.zeros(3 << 18, np.float32)
    # The emulated GPU is slow, so it is chosen only while the CPU has a long queue.
    with setup.fault(kind), setup.stub.stream() as stream:
        stream.send(*[ENDLESS] * 30)
        wait_for_queue(setup.server, 29)
        pending = setup.stub.channel.unary_unary(door.unary).future(door.encode("long", x))
        wait_until(lambda: " warning testgpu:0" in setup.server.log, "the GPU to fail")
    total, device = door.decode(pending.result(120))
    assert (total, device) == (LONG * x.size, "cpu")
    assert setup.fallbacks(reason=REASONS[kind]) == setup.fallbacks() == 1


def test_a_lost_resident_tensor_is_data_loss_and_a_required_gpu_ends_readiness(faulty, door):
    setup = faulty("--require-gpu")
    assert door.outcome(setup.stub, door.encode("keep", X)) == X.sum()
    assert door.outcome(setup.stub, door.encode("recall", X[:1])) == X.sum()
    assert is_serving(setup.stub)
    with setup.fault("sticky"):
        assert door.outcome(setup.stub, door.encode("sum", X, "gpu")) == "UNAVAILABLE"
    assert door.outcome(setup.stub, door.encode("recall", X[:1])) == "DATA_LOSS"
    wait_until(lambda: not setup.client.is_serving(), "readiness to end")
    assert not is_serving(setup.stub)


def test_a_deadline_frees_nothing_that_a_gpu_still_uses(faulty, door):
    setup = faulty()
    x = np.ones(1 << 18, np.float32)
    with setup.fault("hang"):
        with fails("DEADLINE_EXCEEDED"):
            setup.stub.channel.unary_unary(door.unary)(door.encode("sum", x, "gpu"), timeout=1)
        assert setup.server.metric("tensormill_streams_busy") == 1
        assert setup.server.metric("tensormill_memory_bytes", kind="host") >= x.nbytes
    wait_until(lambda: setup.server.metric("tensormill_streams_busy") == 0, "the job to end")
    assert door.outcome(setup.stub, door.encode("sum", x, "gpu")) == x.size


def test_a_second_gpu_takes_over_from_one_that_is_lost(faulty):
    setup = faulty(devices=2)
    gpu = setup.client.with_options(placement="gpu")
    with setup.fault("sticky 0"), pytest.raises(tensormill.UnavailableError):
        gpu.with_options(device="testgpu:0").sum(X)
    assert gpu.sum(X) == X.sum()
    assert tensormill.last_execution().device == "testgpu:1"
