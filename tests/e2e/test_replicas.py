"""Several servers, behind HAProxy and behind the clients' own balancing."""

import concurrent.futures
import contextlib
import os
import signal
import threading

import numpy as np
import pytest

import raw
import tensormill
from command import Command
from doors import is_serving
from harness import ROOT, free_port, running, wait_until


def served(server):
    return server.metric("tensormill_requests_total", status="OK")


def send_sum(stub, number):
    """Stock gRPC tries only once, so it hides no failure."""
    reply = stub.unary(raw.request([raw.inline([number, 1], np.int64)], [raw.SUM]))
    assert raw.array(reply.outputs[0]) == number + 1


@pytest.fixture
def proxied(start_server, program, tmp_path):
    """Three replicas, and a stub of the proxy."""
    config = (ROOT / "deploy/haproxy/haproxy.cfg").read_text()
    replicas = []
    for shipped in ("50061", "50062", "50063"):
        port = free_port()
        config = config.replace(f":{shipped}\n", f":{port}\n")
        replicas.append(start_server("--listen", f"127.0.0.1:{port}", "--drain-seconds", "2"))
    port = free_port()
    (tmp_path / "haproxy.cfg").write_text(config.replace(":50051 ", f":{port} "))
    command = [program("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"]
    with running(command, port), raw.Stub(f"127.0.0.1:{port}") as stub:
        yield replicas, stub
    for replica in replicas:
        replica.stop(signal.SIGKILL)


def test_load_spreads_evenly_and_a_rolling_restart_loses_nothing(proxied):
    replicas, stub = proxied
    for number in range(300):
        send_sum(stub, number)
    assert [served(replica) for replica in replicas] == pytest.approx([100] * 3, abs=5)

    done = threading.Event()

    def load():
        number = 0
        while not done.is_set():
            send_sum(stub, number := number + 1)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        callers = [threads.submit(load) for _ in range(4)]
        try:
            for replica in replicas:
                assert replica.stop() == 0
                replica.start()
                wait_until(lambda replica=replica: served(replica) > 20, "the new replica's load")
        finally:
            done.set()
            for caller in callers:
                caller.result()


def test_a_draining_server_says_so_and_serves_on(start_server):
    server = start_server("--drain-seconds", "600")
    with raw.Stub(server.address) as stub:
        server.process.terminate()
        wait_until(lambda: not is_serving(stub), "health to change")
        send_sum(stub, 4)
    server.stop(signal.SIGKILL)


def test_both_clients_balance(start_server, tmp_path):
    replicas = [start_server() for _ in range(3)]
    address = "ipv4:" + ",".join(replica.tcp_address for replica in replicas)
    with tensormill.Client(address, balance=True) as client:
        wait_until(lambda: client.sum([1]) and all(map(served, replicas)), "all to be connected")
        before = np.array([served(replica) for replica in replicas])
        for _ in range(90):
            client.sum([1])
        assert [served(replica) for replica in replicas] == list(before + 30)

    Command(address, tmp_path)("bench --balance --seconds 1 -i 'int8[2]:1'")
    shares = np.array([served(replica) for replica in replicas]) - before - 30
    assert shares.min() > shares.sum() / 4


def test_old_connections_are_replaced_and_no_call_fails(start_server):
    server = start_server("--max-connection-seconds", "0.2")
    sockets = set()

    def call():
        assert client.sum([2, 3]) == 5
        with os.scandir(f"/proc/{server.pid}/fd") as files:
            # A socket has a new inode, even where it gets an old descriptor.
            for file in files:
                with contextlib.suppress(FileNotFoundError):
                    if (target := os.readlink(file)).startswith("socket:"):
                        sockets.add(target)
        return len(sockets)

    with tensormill.Client(server.tcp_address, balance=True) as client:
        at_first = call()
        wait_until(lambda: call() >= at_first + 3, "three more connections")
