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
import re
import select
import shlex
import signal
import subprocess
import sys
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

    def segments(self):
        maps = Path(f"/proc/{self.process.pid}/maps").read_text()
        return {Path(path) for path in re.findall(r"/dev/shm/\S+$", maps, re.MULTILINE)}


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


def test_a_write_whose_reply_is_lost_is_not_sent_again(relay, drive, client):
    driver = drive(relay.address)
    driver.do("count")
    relay.lose_next_reply()
    assert driver("count") == "UNAVAILABLE"
    assert client.get_resident("count") == 2


@pytest.mark.parametrize("array", ["result", "shared"])
def test_a_call_in_place_whose_reply_is_lost_acts_once(relay, drive, array):
    driver = drive(relay.address)
    driver.do(f"{array} 1", "double")
    relay.lose_next_reply()
    driver.do("double")
    assert (relay.lost_replies, driver("show")) == (1, "4")


def time_out(driver, relay):
    relay.hold()
    assert driver("write 7 0.3") == "DEADLINE_EXCEEDED"
    relay.release()


def cancel(driver, relay):
    relay.hold()
    driver.send("interrupted 7")
    wait_until(lambda: b"tensormill-" in relay.delayed, "the request")
    driver.process.send_signal(signal.SIGINT)
    assert driver.answer() == "CANCELLED"
    relay.release()


@contextlib.contextmanager
def abandoned(driver, relay, abandon):
    """Abandons a write. As the block ends, does to its memory what a slow server would."""
    driver.do("write 1")  # So that the client has all the segments that it needs.
    with contextlib.ExitStack() as stack:
        files = {path.name: stack.enter_context(path.open("r+b")) for path in driver.segments()}
        abandon(driver, relay)
        yield
        for name, file in files.items():
            if name.encode() in relay.delayed:
                file.write(np.full(SIZE, 7, np.float32).tobytes())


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


def test_a_child_never_gets_its_parent_s_data(server, drive, language):
    driver = drive(server.address)
    for number in (1, 2, 3, 4):
        assert driver(f"mean 7 {SIZE}") == "7 staged"
        driver.do("fork")
        right = "FAILED_PRECONDITION" if language == "cpp" else f"{number} staged"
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


def test_shared_memory_keeps_a_reserve_and_may_be_full(cramped, drive):
    server, beside = cramped
    directory = Path(f"/proc/{server.pid}/root/dev/shm")
    driver = drive(server.address, *beside)
    assert driver(f"mean 1 {5 << 18}") == "1 inline"  # 5 MiB would fit, but not beside the reserve.
    assert driver(f"mean 2 {3 << 18}") == "2 staged"
    space = os.statvfs(directory)
    assert space.f_bavail * space.f_frsize >= (4 << 20) - 4096

    (directory / "filler").write_bytes(bytes(space.f_bavail * space.f_frsize))
    assert driver(f"mean 4 {SIZE}") == "4 inline"
    driver.do("result 5", "double")
    assert driver("show") == "10"
    (directory / "filler").unlink()
    assert driver(f"mean 6 {SIZE}") == "6 staged"


def test_the_command_keeps_the_reserve_too(cramped, tmp_path):
    server, beside = cramped
    for mebibytes, route in ((3, "shared"), (5, "inline")):
        np.save(tmp_path / "x.npy", np.ones(mebibytes << 20, np.uint8))
        cli = Command(server.address, tmp_path, wrapper=beside)
        done = cli.run(["reduce", "max", tmp_path / "x.npy", "-v"])
        assert (done.stdout, f"inputs: {route};" in done.stderr.decode()) == (b"1\n", True)
