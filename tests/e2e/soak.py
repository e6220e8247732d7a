"""Sends a server mixed requests with cancellations, disconnects and truncated segments.

Every result is checked, and the server's memory and open files must stay flat after warm-up.
"""

import argparse
import contextlib
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from numpy.testing import assert_array_equal

import tensormill
from direct import Direct, Kind, Memfd, frame, place
from doors import KServe
from harness import SANITIZED, Server, wait_until
from raw import SUM, Segment, Stub, array, ones, request, typed

CALLERS = 4
PHASES = 10
WARM_UP_PHASES = 3
MOST_GROWTH_MIB = 8


class Caller:
    """Each action sends one request."""

    def __init__(self, server, seed, placement, stack):
        self._server, self._placement, self._random = server, placement, random.Random(seed)
        self._client = tensormill.Client(server.address, placement=placement, timeout=120)
        stack.enter_context(self._client)
        self._stub = stack.enter_context(Stub(server.address))
        self._data = self._client.empty((512, 512), np.float32)
        self._data[:] = np.random.default_rng(seed).integers(0, 50, self._data.shape)
        self._counts = np.zeros(50, np.int64)
        self._resident = tensormill.Resident(f"soak-{seed}", tensormill.Fill(50, np.int64))
        self._segment = Segment(self._data)
        stack.callback(self._segment.path.unlink, missing_ok=True)

    def run(self, count):
        weights = {self.reduce: 250, self.search: 200, self.move: 200, self.gather: 100}
        weights |= {self.update: 120, self.kserve: 80, self.refused: 30, self.cancel: 10}
        weights |= {self.truncate: 7, self.disconnect: 3, self.leave_direct: 10}
        for action in self._random.choices(list(weights), list(weights.values()), k=count):
            action()
        assert_array_equal(self._client.get_resident(self._resident), self._counts)

    def _input(self):
        """By reference, staged or inline, and mostly small."""
        side = 400 if self._random.random() < 0.02 else 40
        top, height, width = (self._random.randint(1, side) for _ in range(3))
        view = self._data[top // 4 :][:height, :width]
        return self._random.choice([view, view.T, view.copy()])

    def reduce(self):
        x, axis = self._input(), self._random.randrange(2)
        assert_array_equal(self._client.sum(x, axis), x.sum(axis))

    def search(self):
        x, axis = self._input(), self._random.randrange(2)
        assert_array_equal(self._client.argmax(x, axis), x.argmax(axis))

    def move(self):
        x = self._input()
        assert_array_equal(self._client.reorder(x, flip=0, permute=(1, 0), dtype="u1"), x[::-1].T)

    def gather(self):
        x = self._input()
        rows = self._random.choices(range(len(x)), k=5)
        assert_array_equal(self._client.gather(x, rows), x[rows])

    def update(self):
        bins = self._input().astype(np.int32).reshape(-1, 1)
        self._client.scatter(self._resident, bins, 1, reduction="add", out=self._resident)
        self._counts += np.bincount(bins.ravel(), minlength=50)

    def kserve(self):
        x = self._input()
        message = KServe().encode("ReduceMax", x, self._placement)
        reply = self._stub.channel.unary_unary(KServe.unary)(message, timeout=120)
        assert KServe().decode(reply)[0] == x.max()

    def refused(self):
        with contextlib.suppress(tensormill.InvalidArgumentError):
            self._client.scatter(self._resident, [[3], [50]], 1, out=self._resident)
            raise AssertionError("a bad index was accepted")

    def _start(self, stub, source):
        return stub.unary.future(
            request([source], [SUM], placement=self._placement.upper()), timeout=120
        )

    def _finish(self, call, expected, *allowed):
        try:
            assert array(call.result().outputs[0]) == expected
        except grpc.FutureCancelledError:
            assert "CANCELLED" in allowed
        except grpc.RpcError as error:
            assert error.code().name in allowed, error  # noqa: PT017

    def cancel(self):
        call = self._start(self._stub, ones(1 << 21))
        time.sleep(self._random.random() / 2000)
        call.cancel()
        self._finish(call, 1 << 21, "CANCELLED")

    def disconnect(self):
        with Stub(self._server.address) as stub:
            call = self._start(stub, ones(1 << 21))
            time.sleep(self._random.random() / 500)
        self._finish(call, 1 << 21, "CANCELLED")

    def leave_direct(self):
        """With memory attached and a request prepared: in mid-frame, in mid-run or on garbage."""
        summed = request(
            [typed([1 << 16], shared_memory={})], [SUM], placement=self._placement.upper()
        )
        with Direct(self._server) as door, Memfd(1 << 18) as memory:
            memory.array()[:] = 1
            door.attach(1, memory)
            door.call(Kind.PREPARE, summed, 1).check("OK")
            assert array(door.call(Kind.RUN_PREPARED, place(1), 1).prepared().outputs[0]) == 1 << 16
            again = frame(Kind.RUN_PREPARED, place(1), 1)
            door.send(self._random.choice([again, again[:-3], self._random.randbytes(40)]))

    def truncate(self):
        self._segment.recreate(self._data)
        call = self._start(self._stub, self._segment.input(self._data.shape))
        time.sleep(self._random.random() / 2000)
        os.truncate(self._segment.path, self._random.randrange(self._data.nbytes))
        self._finish(call, self._data.sum(), "ABORTED", "INVALID_ARGUMENT")


def _at_rest(server):
    """MiB of private memory and of the pool's part in it; open files, with segments and without."""
    wait_until(lambda: server.metric("tensormill_queue_depth") == 0, "the server to rest")
    segments = server.metric("tensormill_shared_memory_segments")
    pooled = server.metric("tensormill_memory_bytes", kind="host_idle") / 2**20
    files = len(os.listdir(f"/proc/{server.pid}/fd"))
    return server.memory_mib("RssAnon"), pooled, files, files - segments


def soak(requests, placement="cpu", gpu_module="none", seed=0):
    # The first save opens the store's files, so it must fall in the warm-up.
    with (
        Server("--save-seconds", "0.1", gpu_module=gpu_module) as server,
        contextlib.ExitStack() as stack,
    ):
        callers = [Caller(server, seed + i, placement, stack) for i in range(CALLERS)]
        threads = stack.enter_context(ThreadPoolExecutor(CALLERS))
        share, memory, files = -(-requests // (CALLERS * PHASES)), [], []
        for phase in range(1, PHASES + 1):
            list(threads.map(lambda caller: caller.run(share), callers))
            resident, pooled, open_files, other_files = _at_rest(server)
            memory.append(resident)
            files.append(other_files)
            done = phase * share * CALLERS
            print(
                f"{done} requests: {resident:.1f} MiB ({pooled:.1f} pooled), {open_files} files",
                flush=True,
            )
        if SANITIZED:
            return
        assert min(memory[-3:]) < max(memory[:WARM_UP_PHASES]) + MOST_GROWTH_MIB, "memory grew"
        assert min(files[-3:]) <= max(files[:WARM_UP_PHASES]), "open files grew"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--gpu-module", help="runs every request on this module's GPU")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    sys.setswitchinterval(0.001)
    soak(
        flags.requests, "gpu" if flags.gpu_module else "cpu", flags.gpu_module or "none", flags.seed
    )
    print("passed")
