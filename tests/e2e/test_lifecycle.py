"""Starting, settings and stopping."""

import os
import signal
import socket
import stat
import subprocess

import grpc
import numpy as np
import pytest

import tensormill
from doors import LONG, is_serving
from harness import SERVER, clean_environment
from raw import (
    ENDLESS,
    SUM,
    Stream,
    Stub,
    array,
    fails,
    occupied,
    ones,
    wait_for_queue,
)


def refusal(*flags, **environment):
    """What a server that must not start says."""
    environment = clean_environment(**{"TENSORMILL_METRICS": "off", **environment})
    command = [SERVER, "--gpu-module", "none", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


def test_the_log_says_what_was_found_and_what_was_not(start_server, gpu_module):
    log = start_server(gpu_module=gpu_module).log
    assert "cpu: " in log
    assert " streams" in log
    assert "no usable GPU" not in log
    hidden = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"], "-1")
    log = start_server(gpu_module=gpu_module, env={"TENSORMILL_TESTGPU_DEVICES": "0", **hidden}).log
    assert " is not used: no " in log
    assert "no usable GPU" in log


def test_the_socket_is_closed_to_other_users(server):
    assert stat.S_IMODE(server.socket_path.stat().st_mode) == 0o660


def test_settings_come_from_the_environment_too(start_server):
    environment = {
        "TENSORMILL_MEMORY_LIMIT": "0.25 GiB",
        "TENSORMILL_THREADS": "3",
        "TENSORMILL_SHM_READ": "*_frame*, /other",
        "TENSORMILL_SHM_ALLOW_TCP": "true",
    }
    server = start_server("--threads", "5", env=environment)
    with tensormill.Client(server.tcp_address) as client:
        info = client.info()
    assert list(info.shared_memory_read) == ["tensormill-*", "*_frame*", "other"]
    assert info.devices[0].parallelism == 5
    assert server.metric("tensormill_memory_limit_bytes") == 256 << 20


@pytest.mark.parametrize(
    ("flags", "environment", "words"),
    [
        (["--memory-limit", "lots"], {}, "--memory-limit"),
        (["--memory-limit", "512"], {}, "--memory-limit"),
        ([], {"TENSORMILL_MEMORY_LIMIT": "2 gigs"}, "TENSORMILL_MEMORY_LIMIT"),
        ([], {"TENSORMILL_THREADS": "0"}, "--threads"),
        ([], {"TENSORMILL_SHM_ALLOW_TCP": "perhaps"}, "--shm-allow-tcp"),
        (["--listen", "50051"], {}, "expected HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], {}, "expected HOST:PORT"),
        (["--listen", "http://127.0.0.1:1"], {}, "expected HOST:PORT"),
        (["--listen", "unix:/no/such/place.sock"], {}, "/no/such: No such file"),
        (["--listen", "unix:/" + "x" * 200], {}, "expected 1 to 107"),
        (["--require-gpu"], {}, "no GPU is usable"),
    ],
)
def test_a_bad_setting_is_named(flags, environment, words):
    assert words in refusal("--listen", "127.0.0.1:0", *flags, **environment)


def test_a_second_server_takes_nothing_over(server, tmp_path):
    assert "in use" in refusal("--listen", server.address)
    assert "in use" in refusal("--listen", server.tcp_address)
    assert "in use" in refusal("--listen", "127.0.0.1:0", TENSORMILL_METRICS=server.metrics_address)
    (tmp_path / "notes").write_text("kept")
    assert "other than a socket" in refusal("--listen", f"unix:{tmp_path}/notes")
    assert (tmp_path / "notes").read_text() == "kept"
    for address in (server.address, server.tcp_address):
        with Stub(address) as stub:
            assert array(stub.run([ones(3)], [SUM]).outputs[0]) == 3


def test_a_killed_server_leaves_no_obstacle(start_server):
    server = start_server()
    server.restart(signal.SIGKILL)
    with Stub(server.address) as stub:
        assert array(stub.run([ones(3)], [SUM]).outputs[0]) == 3


def test_sigterm_finishes_accepted_work_and_ends_streams(serve, door):
    server = serve("--threads", "1", "--grace-seconds", "600")
    long, short = (door.encode(name, np.ones(1, np.float32)) for name in ("long", "sum"))
    with Stub(server.address) as stub, socket.socket(socket.AF_UNIX) as mute:
        mute.connect(str(server.socket_path))
        call = stub.channel.unary_unary(door.unary)
        with Stream(stub.channel.stream_stream(door.stream)) as idle, occupied(server):
            idle.send(short)
            idle.receive(1)
            accepted = call.future(long)
            wait_for_queue(server, 1)
            os.kill(server.pid, signal.SIGTERM)
            with fails("UNAVAILABLE", "stopping"):
                idle.receive(1)
            with fails("UNAVAILABLE", "stopping"):
                call(short)
            assert not is_serving(stub)
        assert door.decode(accepted.result(60))[0] == LONG + 1
        assert server.process.wait(60) == 0


def test_work_past_the_grace_period_is_cancelled(start_server):
    server = start_server("--threads", "1", "--grace-seconds", "0")
    with Stub(server.address) as stub, occupied(server):
        waiting = stub.unary.future(ENDLESS)
        wait_for_queue(server, 1)
        assert server.stop() == 0
        assert waiting.exception(60).code() == grpc.StatusCode.UNAVAILABLE
