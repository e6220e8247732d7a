"""One list of scenarios, for both clients.

Each client has a driver in tests/client, which holds one array of 100,000 floats. It answers a
command with OK, a value, or the name of a status code:

    result V, shared V   holds a call's result, or a shared array, with V in every element
    add V, show, drop    changes the array, prints it or lets it go, with no call
    write V [TIMEOUT]    has the server write V to it
    interrupted V        likewise, but gives the call up at SIGINT
    double               has the server add it to itself, in place
    mean V N             the mean of N copies of V, and the route that they took
    count                adds 1 to the resident tensor "count"
    delete NAME          deletes a resident tensor
    sums NAME [count]    the type and the last of a resident tensor's row sums; may also count
    outputs N            writes N to N resident tensors, in one call
    fork, child COMMAND  makes a child, and gives it a command, of which the last is `quit`
"""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tensormill
from command import Command
from delay import DelayingRelay
from harness import BUILD, ROOT, SERVER, clean_environment, free_port, wait_until

PROGRAMS = {
    "cpp": [BUILD / "test" / "client_driver"],
    "python": [sys.executable, ROOT / "tests" / "client" / "driver.py"],
}
SIZE = 100000


class Driver:
    def __init__(self, process):
        self.process = process

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        assert select.select([self.process.stdout], [], [], 120)[0], "the driver hangs"
        return self.process.stdout.readline().strip()

    def __call__(self, line):
        self.send(line)
        return self.answer()

    def do(self, *lines):
        for line in lines:
            assert self(line) == "OK", line


@pytest.fixture(params=PROGRAMS)
def language(request):
    return request.param


@pytest.fixture
def drive(language, own_server):
    """drive(address, *wrapper) starts a driver. It must end well, and does so before the server."""

    @contextlib.contextmanager
    def running(address, *wrapper):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [*wrapper, *PROGRAMS[language], address]
        with subprocess.Popen(command, env=clean_environment(), **pipes) as process:
            try:
                yield Driver(process)
                process.stdin.close()
                assert process.wait(120) == 0
            finally:
                process.kill()

    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


@pytest.fixture
def own_server(start_server, tmp_path):
    return lambda *flags, **options: start_server(
        *flags, env={"XDG_STATE_HOME": str(tmp_path)}, **options
    )


@pytest.fixture
def server(own_server):
    return own_server()


@pytest.fixture
def relay(server):
    with DelayingRelay(server) as running:
        yield running


@pytest.fixture(params=["direct", "grpc"])
def either_relay(relay, request):
    relay.grpc_only = request.param == "grpc"
    return relay


def segments_in(server):
    return Path(f"/proc/{server.pid}/maps").read_text().count("/memfd:")


def test_a_bare_path_is_a_socket(server, drive):
    assert drive(server.socket_path)(f"mean 3 {SIZE}") == "3 staged"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_the_first_call_after_a_restart(server, drive, client, how):
    driver = drive(server.address)
    driver.do("shared 1")
    calls = {f"mean 3 {SIZE}": "3 staged", "delete absent": "NOT_FOUND", "double": "OK"}
    for line, answer in (calls | {"write 7": "OK", "count": "OK"}).items():
        assert driver(f"mean 2 {SIZE}") == "2 staged"
        server.restart(how)
        assert driver(line) == answer
    assert driver("show") == "7"
    assert client.get_resident("count") == 1


def test_the_first_write_after_a_restart_over_tcp(own_server, drive):
    address = f"127.0.0.1:{free_port()}"
    server = own_server("--listen", address)
    driver = drive(address)
    for line, answer in {"delete absent": "NOT_FOUND", "count": "OK"}.items():
        assert driver("mean 2 4") == "2 inline"
        server.restart(signal.SIGKILL)
        assert driver(line) == answer
    with tensormill.Client(server.address) as client:
        assert client.get_resident("count") == 1


def test_a_write_whose_reply_is_lost_is_not_sent_again(either_relay, drive, client):
    relay = either_relay
    driver = drive(relay.address)
    driver.do("count")
    time.sleep(0.1)  # After a pause, a gRPC client first asks whether the server is still there.
    relay.lose_next_reply()
    assert driver("count") == "UNAVAILABLE"
    assert client.get_resident("count") == 2


@pytest.mark.parametrize("array", ["result", "shared"])
def test_a_call_in_place_whose_reply_is_lost_acts_once(either_relay, drive, array):
    relay = either_relay
    driver = drive(relay.address)
    driver.do(f"{array} 1", "double")
    relay.lose_next_reply()
    driver.do("double")
    assert (relay.lost_replies, driver("show")) == (1, "4")


def time_out(driver, relay):
    relay.hold()
    assert driver("write 7 0.3") == "DEADLINE_EXCEEDED"
    relay.resume()


def cancel(driver, relay):
    relay.hold()
    driver.send("interrupted 7")
    wait_until(lambda: relay.delayed, "the request")
    driver.process.send_signal(signal.SIGINT)
    assert driver.answer() == "CANCELLED"
    relay.resume()


@contextlib.contextmanager
def abandoned(driver, relay, abandon):
    """Abandons a write. As the block ends the server runs it, as a slow one would."""
    driver.do("write 1")  # So that the client has all the segments that it needs.
    abandon(driver, relay)
    yield
    wait_until(lambda: not relay.held_callers, "the abandoned connection to close")
    relay.run_late()


@pytest.mark.parametrize("abandon", [time_out, cancel])
def test_an_abandoned_call_never_reaches_a_later_result(relay, drive, abandon):
    driver = drive(relay.address)
    driver.do("result 1")
    with abandoned(driver, relay, abandon):
        driver.do("drop", "result 0")
    assert driver("show") == "0"


@pytest.mark.parametrize("abandon", [time_out, cancel])
@pytest.mark.parametrize("array", ["result", "shared"])
def test_an_abandoned_call_never_undoes_a_later_write(relay, drive, array, abandon):
    driver = drive(relay.address)
    driver.do(f"{array} 1")
    with abandoned(driver, relay, abandon):
        driver.do("write 2")
    assert driver("show") == "2"


def test_interrupted_calls_leave_no_connections(relay, drive):
    driver = drive(relay.address)
    for _ in range(20):
        driver.do("shared 0", "write 1")
        cancel(driver, relay)
    assert driver(f"mean 3 {SIZE}") == "3 staged"
    wait_until(lambda: relay.connections <= 2, "the abandoned connections to close")


def test_a_child_has_its_own_copy_of_a_result(server, drive):
    driver = drive(server.address)
    driver.do("result 5", "fork", "child add -1")
    assert (driver("show"), driver("child show")) == ("5", "4")
    driver.do("child quit", "fork", "add 1", "drop", "result 9")
    assert (driver("show"), driver("child show")) == ("9", "5")
    driver.do("child quit")


def test_a_child_shares_a_shared_array(server, drive):
    driver = drive(server.address)
    driver.do("shared 5", "fork", "child add -1")
    assert driver("show") == "4"
    driver.do("write 8")
    assert driver("child show") == "8"
    driver.do("child quit", "double")
    assert driver("show") == "16"


def test_a_fork_before_the_first_call_leaves_both_sides_working(server, drive):
    driver = drive(server.address)
    driver.do("fork")
    assert driver(f"child mean 1 {SIZE}") == "1 staged"
    assert driver(f"mean 2 {SIZE}") == "2 staged"
    driver.do("child quit")


def test_dropped_memory_leaves_the_server_with_no_further_call(server, drive):
    driver = drive(server.address)
    driver.do("shared 1", "write 2")
    held = segments_in(server)
    driver.do("drop")
    wait_until(lambda: segments_in(server) == held - 1, "the server to unmap it")


@pytest.mark.parametrize("route", ["staged", "inline"])
def test_a_child_never_gets_its_parent_s_data(server, drive, language, route):
    driver = drive(server.address if route == "staged" else server.tcp_address)
    for number in (1, 2, 3, 4):
        assert driver(f"mean 7 {SIZE}") == f"7 {route}"
        driver.do("fork")
        refused = (language, route) == ("cpp", "inline")  # gRPC does not survive a fork.
        right = "FAILED_PRECONDITION" if refused else f"{number} {route}"
        assert driver(f"child mean {number} {SIZE}") == right
        driver.do("child quit", "count")


@pytest.mark.parametrize("counts", ["", "count"], ids=["read", "write"])
def test_a_stale_plan_changes_no_result(server, drive, client, counts):
    driver = drive(server.address)
    tensors = [
        (20000, np.float32, 1, "float32"),
        (20000, np.int32, 2**24 + 1, "int64"),  # As float32, its sums would be rounded.
        (90000, np.int32, 2, "int64"),
        (70000, np.float32, 3, "float32"),
        (5, np.int8, 100, "int64"),
        (30000, np.float32, 4, "float32"),
    ]
    for rows, dtype, value, result in tensors:
        client.put_resident("x", np.full((rows, 3), value, dtype))
        assert driver(f"sums x {counts}".strip()) == f"{result}[{rows}] {3 * value}"
    if counts:
        assert client.get_resident("count") == len(tensors)


def test_one_call_writes_many_resident_tensors(server, drive, client):
    drive(server.address).do("outputs 250")
    assert [info.version for info in client.list_residents("out")] == [1] * 250
    assert client.get_resident("out249") == 250


@pytest.fixture
def cramped(own_server, program, tmp_path):
    """A server with a /dev/shm of its own, of 8 MiB, and the words that run a program beside it."""
    script = tmp_path / "cramped"
    private = [program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=8m tmpfs /dev/shm"
    if subprocess.run([*private, mount], check=False).returncode != 0:
        pytest.skip("this user may not mount a file system in a namespace")
    words = shlex.join([*private, f'{mount} && exec "$0" "$@"', str(SERVER)])
    script.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    script.chmod(0o700)
    server = own_server(program=script)
    enter = [program("nsenter"), f"--target={server.pid}", "--user", "--mount"]
    return server, [*enter, "--preserve-credentials"]


def test_shared_memory_takes_nothing_from_dev_shm_which_may_be_full(cramped, drive):
    server, beside = cramped
    directory = Path(f"/proc/{server.pid}/root/dev/shm")
    driver = drive(server.address, *beside)
    assert driver(f"mean 1 {9 << 18}") == "1 staged"
    space = os.statvfs(directory)
    assert space.f_bavail == space.f_blocks

    (directory / "filler").write_bytes(bytes(space.f_bavail * space.f_frsize))
    assert driver(f"mean 4 {SIZE}") == "4 staged"
    driver.do("result 5", "double")
    assert driver("show") == "10"


def test_the_command_needs_only_the_server_s_socket(cramped, tmp_path):
    server, _ = cramped
    np.save(tmp_path / "x.npy", np.ones(9 << 20, np.uint8))
    done = Command(server.address, tmp_path).run("reduce max x.npy -v")
    assert (done.stdout, "inputs: shared;" in done.stderr.decode()) == (b"1\n", True)
