"""kill -9 at random moments, under writing load."""

import contextlib
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from raw import Stub, inline, request, typed
from state import delete, get, listing, put

SAVE_SECONDS = 0.25
SIZE = 3 << 17  # Many chunks of the store.


def step(writer, number):
    """Write `number`: one request that updates in place, replaces and appends."""

    def kept(role, **more):
        return {"resident": {"name": f"{writer}/{role}", **more}}

    heat = typed([SIZE], "INT64", name="old", **kept("heat", initial={}))
    return request(
        [
            heat,
            inline(places(number)[:, None], name="at"),
            inline([number], name="number"),
            inline(1, name="one"),
        ],
        [{"inputs": ["old", "at", "one"], "outputs": ["new"], "scatter": {"reduction": "ADD"}}],
        [
            {"name": "new", **kept("heat")},
            {"name": "number", **kept("count")},
            {"name": "number", **kept("log", append=True)},
        ],
    )


def places(numbers):
    return (np.add.outer(np.asarray(numbers) * 7919, np.arange(3) * (SIZE // 3)) % SIZE).ravel()


class Writer:
    def __init__(self, name):
        self.name, self.count = name, 0
        self.answered = {}  # When each write of this round was known to be done.
        self.highest = {}

    def note(self, name, version):
        assert version > self.highest.get(name, 0), f"{name} has had version {version}"
        self.highest[name] = version

    def write(self, address):
        self.answered = {}
        with Stub(address) as stub, contextlib.suppress(grpc.RpcError):
            while True:
                for info in stub.unary(step(self.name, self.count + 1), timeout=120).residents:
                    self.note(info.name, info.version)
                self.count += 1
                self.answered[self.count] = time.monotonic()
                brief = f"{self.name}/brief{self.count % 50}"
                self.note(brief, put(stub, brief, 0))
                delete(stub, brief)

    def check(self, stub, before, killed):
        """Gives the age, at the kill, of the oldest write that was lost."""
        if f"{self.name}/count" not in listing(stub):
            assert not {f"{self.name}/heat", f"{self.name}/log"} & set(listing(stub))
            count = 0
        else:
            count = get(stub, f"{self.name}/count").item()
            numbers = np.arange(1, count + 1)
            assert np.array_equal(get(stub, f"{self.name}/log"), numbers)
            assert np.array_equal(
                get(stub, f"{self.name}/heat"), np.bincount(places(numbers), minlength=SIZE)
            )
        assert before <= count <= self.count + 1
        self.count = count
        return killed - self.answered.get(count + 1, killed)


def crash(start_server, rounds):
    server = start_server("--save-seconds", SAVE_SECONDS)
    writers = [Writer(name) for name in "ab"]
    moments = random.Random(12)
    ages = []
    with ThreadPoolExecutor() as threads:
        for _ in range(rounds):
            counts = [writer.count for writer in writers]
            writing = [threads.submit(writer.write, server.address) for writer in writers]
            time.sleep(moments.uniform(0, 3 * SAVE_SECONDS))
            killed = time.monotonic()
            server.stop(signal.SIGKILL)
            for done in writing:
                done.result()
            server.start()
            with Stub(server.address) as stub:
                ages += [
                    w.check(stub, count, killed) for w, count in zip(writers, counts, strict=True)
                ]
    assert all(writer.highest for writer in writers)
    return max(ages), sum(writer.count for writer in writers)


def test_a_crash_leaves_a_state_that_existed(start_server):
    crash(start_server, 8)


@pytest.mark.slow
def test_two_hundred_crashes_each_lose_no_more_than_the_interval(start_server):
    oldest, writes = crash(start_server, 200)
    print(f"\n{writes} writes were kept, and the oldest that was lost was {oldest:.3f} s old.")
    assert oldest <= SAVE_SECONDS
