"""Calls that run while the server reads --models again."""

import collections
import contextlib
import os
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import raw
import tensormill
from direct import Direct, Kind
from graphs import process_stat, worker_pid
from harness import SANITIZED, wait_until
from kserve import connect, tensor
from reloading import Folder, X, adder, same, scaler, workers

RELOADS = int(os.environ.get("TENSORMILL_TEST_ROUNDS", "30"))
LARGE = np.ones(20000, np.float32)  # So many elements go through shared memory.


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "models")


def publish(folder, number):
    folder.put("net.onnx", scaler(number))
    folder.put("both.txtpb", adder(number, "net"))
    folder.put("add.txtpb", adder(number))


def test_a_running_call_finishes_with_the_old_version(start_server, folder):
    publish(folder, 2)
    server = start_server("--models", folder.path, env={"TENSORMILL_THREADS": "1"})
    client, old = tensormill.Client(server.address), worker_pid(server, "net")
    with raw.Stub(server.address) as stub, stub.stream() as stream:
        os.kill(old, signal.SIGSTOP)
        call = raw.request([raw.inline(X)], pipeline="both")
        stream.send(call, call, raw.request([raw.ones(1)], id="marker", reply_out_of_order=True))
        assert stream.receive(1)[0].id == "marker"
        # Only a pipeline is changed, since a network would wait for the stopped one's CPU.
        folder.put("both.txtpb", adder(3))
        folder.remove("net.onnx")
        assert client.reload().removed == ("net",)
        same(client.run("both", [X])["y"], X + 3)
        os.kill(old, signal.SIGCONT)
        for reply in stream.receive(2):
            same(raw.array(reply.outputs[0]), X * 2 + 2)
        wait_until(lambda: process_stat(old) is None, "the old worker to end")


def callers(server, stack):
    """Each takes a pipeline's name, and gives its two outputs for an input of ones."""
    one = np.ones(3, np.float32)
    direct, grpc = tensormill.Client(server.address), tensormill.Client(server.tcp_address)
    stub = stack.enter_context(raw.Stub(server.address))
    stream = stack.enter_context(stub.stream())
    plain, prepared = (stack.enter_context(Direct(server)) for _ in range(2))
    numbers = {"add": 1, "both": 2}
    for name, number in numbers.items():
        blank = raw.request([raw.typed([3], raw=b"")], pipeline=name)
        prepared.call(Kind.PREPARE, blank, number).check("OK")
    triton, streaming = (stack.enter_context(connect(server.tcp_address)) for _ in range(2))
    streamed = queue.SimpleQueue()
    streaming.start_stream(lambda result, error: streamed.put(error or result))

    def message(name):
        return raw.request([raw.inline(one)], pipeline=name)

    def arrays(reply):
        assert not reply.HasField("error"), reply
        return [raw.array(output) for output in reply.outputs]

    def by_stream(name):
        stream.send(message(name))
        return arrays(stream.receive(1)[0])

    def by_kserve_stream(name):
        streaming.async_stream_infer(name, [tensor(one)])
        return map(streamed.get(timeout=120).as_numpy, "yz")

    return {
        "client": lambda name: direct.run(name, [one]),
        "client, shared memory": lambda name: direct.run(name, [LARGE]),
        "client, gRPC": lambda name: grpc.run(name, [one]),
        "direct": lambda name: arrays(plain.call(Kind.RUN, message(name)).message()),
        "prepared": lambda name: arrays(
            prepared.call(Kind.RUN_PREPARED, one.tobytes(), numbers[name]).prepared()
        ),
        "unary": lambda name: arrays(stub.unary(message(name), timeout=120)),
        "stream": by_stream,
        "KServe": lambda name: map(triton.infer(name, [tensor(one)]).as_numpy, "yz"),
        "KServe, stream": by_kserve_stream,
    }


def test_no_call_fails_and_each_has_one_version(start_server, folder):
    publish(folder, 1)
    server = start_server("--models", folder.path)
    control, stop = tensormill.Client(server.address), threading.Event()
    counts, seen, served = collections.Counter(), {}, 1

    def work(way, call):
        while not stop.is_set():
            for name in ("add", "both"):
                at_least = served
                y, z = call(name)
                number = (y[0] - z[0]) / 2
                middle = number if name == "both" else 1
                assert (set(y.tolist()), set(z.tolist())) == ({middle + number}, {middle - number})
                assert number >= at_least
                counts[way] += 1
            seen[way] = number

    with contextlib.ExitStack() as stack:
        ways = callers(server, stack)
        pool = stack.enter_context(ThreadPoolExecutor(len(ways)))
        stack.callback(stop.set)
        working = [pool.submit(work, *way) for way in ways.items()]

        def all_have_called():
            assert not any(future.done() and not future.result() for future in working)
            return all(seen.get(way) == served for way in ways)

        for number in range(2, RELOADS + 2):
            publish(folder, number)
            assert control.reload().replaced == ("add", "both", "net")
            served = number
            wait_until(all_have_called, "a call by every way")
    for future in working:
        future.result()
    print(f"{RELOADS} reloads under {counts.total()} calls: {dict(counts)}")
    assert server.metric("tensormill_network_restarts_total") == 0


@pytest.mark.skipif(SANITIZED, reason="ASan keeps freed memory aside")
def test_memory_stays_flat(start_server, folder):
    ballast = f'description: "{"x" * 100_000}"\n'
    ballast += f'constants {{ name: "c" dtype: UINT8 shape: 100000 raw: "{"x" * 100_000}" }}'
    publish(folder, 1)
    server = start_server("--models", folder.path)
    client = tensormill.Client(server.address)

    def use(numbers):
        for number in numbers:
            folder.put("add.txtpb", adder(number) + ballast)
            if number % 30 == 0:
                folder.put("net.onnx", scaler(number))
            client.reload()
            same(client.run("add", [X])["y"], X + number)
            client.run("both", [X])
        wait_until(lambda: len(workers(server)) == 1, "the old workers to end")
        return server.memory_mib(), len(os.listdir(f"/proc/{server.pid}/fd"))

    memory, files = use(range(1, 91))
    later_memory, later_files = use(range(91, 391))
    assert later_memory - memory < 10  # Keeping either half of the ballast would take 28 MiB.
    assert later_files - files < 10  # Each of the ten networks had several.
