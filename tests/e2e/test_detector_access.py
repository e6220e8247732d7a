"""Who reaches the Frigate door, what they can make it hold, and how it is deployed."""

import contextlib
import os
import re
import resource
import socket
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
import zmq

from detector_graphs import HEIGHT, WIDTH, detector_server, one_box, one_box_rows
from detector_stand_in import FrigateDetector
from harness import ROOT, SERVER, Server, wait_until
from test_manifests import compose

BLACK = np.zeros((1, HEIGHT, WIDTH, 3), np.float32)
PAGE = ROOT / "docs/frigate-detector.md"
DEPLOY = ROOT / "deploy/frigate-detector"


@pytest.fixture
def model(tmp_path):
    return one_box(tmp_path / "models/model.onnx", 1)


def is_served(endpoint, model, **more):
    with FrigateDetector(endpoint, model, **more) as frigate:
        return (frigate.detect(BLACK) == one_box_rows(1)).all()


def from_address(source, server):
    """The endpoint by which a caller on this loopback address reaches the server."""
    return f"tcp://{source}:0;127.0.0.1:{server.endpoint.rpartition(':')[2]}"


def dropped(server, reason):
    return server.metric("tensormill_detector_dropped_total", reason=reason)


def path_of(server):
    return server.endpoint.removeprefix("ipc://")


def test_the_door_is_shut_by_default(server):
    assert "Frigate" not in server.log
    assert "tensormill_detector" not in server.metrics()
    assert not re.search("libzmq|onnxruntime", Path(f"/proc/{server.pid}/maps").read_text())


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["localhost:5555"], "expected ipc://PATH or tcp://HOST:PORT"),
        (["tcp://localhost"], "expected ipc://PATH or tcp://HOST:PORT"),
        (["ipc://@abstract"], "expected ipc://PATH or tcp://HOST:PORT"),
        (["ipc://{}/missing/socket"], "No such file or directory; --frigate-detector sets"),
        (["ipc://{}"], "something other than a socket has that name"),
        (["tcp://*:0"], "other hosts can reach tcp://*:0, expected --frigate-peers"),
        (["tcp://127.0.0.1:0", "--frigate-peers", "frigate"], 'has "frigate", expected an address'),
        (["tcp://127.0.0.1:0", "--frigate-peers", "127.0.0.0/33"], "expected an address"),
        (["tcp://127.0.0.1:0", "--frigate-peers", "127.0.0.0/"], "expected an address"),
        (["ipc://{}/socket", "--frigate-peers", "127.0.0.1"], "expected a tcp:// endpoint"),
        (["ipc://{}/socket", "--frigate-max-uploads", "0"], "expected --models with a network"),
    ],
)
def test_a_bad_setting_stops_the_start(server, flags, error):
    with pytest.raises(RuntimeError, match=re.escape(error)):
        Server("--frigate-detector", *(flag.format(server.directory) for flag in flags))


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:0"])
def test_a_second_server_leaves_the_first_its_endpoint(model, endpoint):
    with detector_server(endpoint=endpoint) as server:
        with pytest.raises(RuntimeError, match=re.escape(f"{server.endpoint}: it is in use")):
            Server("--frigate-detector", server.endpoint)
        assert is_served(server.endpoint, model)


def test_the_socket_is_for_the_server_s_user_and_group():
    with detector_server() as server:
        assert stat.S_IMODE(os.stat(path_of(server)).st_mode) == 0o660


@pytest.mark.parametrize("host", ["*", "127.0.0.1"])
def test_only_listed_peers_connect(model, host):
    peers = "127.0.1.0/24,127.0.2.7,::1"
    with detector_server("--frigate-peers", peers, endpoint=f"tcp://{host}:0") as server:
        for listed in ("127.0.1.9", "127.0.2.7"):
            assert is_served(from_address(listed, server), model)
        port = int(server.endpoint.rpartition(":")[2])
        for unlisted in ("127.0.0.1", "127.0.2.8"):
            with socket.create_connection(("127.0.0.1", port), 30, (unlisted, 0)) as connection:
                assert connection.recv(1) == b""
        wait_until(lambda: dropped(server, "peer") == 2, "the refusals to be counted")


@pytest.mark.parametrize(
    ("host", "flags"), [("0.0.0.0", []), ("127.0.0.1", ["--frigate-max-uploads", "0"])]
)
def test_without_uploads_only_the_operator_s_files_are_served(model, tmp_path, host, flags):
    with detector_server("--models", model.parent, *flags, endpoint=f"tcp://{host}:0") as server:
        endpoint = from_address("127.0.0.1", server)
        assert is_served(endpoint, model, name="a-frigate-plus-id")
        with FrigateDetector(endpoint, one_box(tmp_path / model.name, 2)) as stranger:
            assert not stranger.ready
            assert "no network in --models has its SHA-256" in stranger.verdict["message"]
            stranger.send_crop(BLACK)
            assert not stranger.receive_rows().any()
        assert "upload-" not in server.metrics()


def test_idle_connections_are_bounded_and_keep_no_detector_out(model):
    with detector_server() as server, contextlib.ExitStack() as stack:
        frigate = stack.enter_context(FrigateDetector(server.endpoint, model))
        for _ in range(100):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(path_of(server))
        wait_until(lambda: dropped(server, "connections") == 37, "connections to be ended")
        assert (frigate.detect(BLACK) == one_box_rows(1)).all()
        assert is_served(server.endpoint, model)
        assert server.metric("tensormill_detector_connections") <= 64


def test_messages_that_no_req_socket_sends_are_dropped(model):
    with detector_server() as server, zmq.Context.instance().socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        dealer.connect(server.endpoint)
        for frames in ([b"{}"], [b"x"] * 100, [bytes(1000), b"", b"{}"]):
            dealer.send_multipart(frames)
        wait_until(lambda: dropped(server, "malformed") == 3, "the messages to be dropped")
        assert is_served(server.endpoint, model)


def test_a_message_that_never_ends_loses_its_connection(model):
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x03REQ"
    frame = b"\x03" + (1 << 20).to_bytes(8, "big") + bytes(1 << 20)  # It says that more follow.

    def flood(connection):
        for _ in range(2000):
            connection.sendall(frame)

    with detector_server("--memory-limit", "256MiB", "--frigate-upload-limit", "1MiB") as server:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path_of(server))
            connection.sendall(greeting + bytes([4, len(ready)]) + ready)
            # libzmq ends a connection whose first frame comes before its own READY has gone out.
            heard = len(greeting) + 2 + len(b"\x05READY")
            assert connection.recv(heard, socket.MSG_WAITALL).endswith(b"READY")
            with pytest.raises(ConnectionError):
                flood(connection)
        assert dropped(server, "memory") >= 1

        def is_served_again():
            before = dropped(server, "memory")
            with FrigateDetector(server.endpoint, model, greet=False) as frigate:
                frigate.send({"model_request": True})
                return frigate.socket.poll(1000) and dropped(server, "memory") == before

        wait_until(is_served_again, "the memory to be free")
        assert is_served(server.endpoint, model)


def test_the_alerts_fire_when_they_should(program):
    for words in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]):
        subprocess.run([program("promtool"), *words], cwd=DEPLOY, check=True)


def test_the_page_and_the_alerts_name_what_the_server_has():
    with detector_server() as server:
        metrics = server.metrics()
    page, alerts = PAGE.read_text(), (DEPLOY / "alerts.yml").read_text()
    names = set(re.findall(r"# TYPE (tensormill_detector_\w+)", metrics))
    assert set(re.findall(r"tensormill_detector_\w+", page)) == names
    assert set(re.findall(r"tensormill_\w+", alerts)) <= names
    for label, values in re.findall(r'(state|outcome)=~?"([\w|]+)"', alerts):
        assert all(f'{label}="{value}"' in metrics for value in values.split("|"))
    assert all(f"`{alert}`" in page for alert in re.findall(r"alert: (\w+)", alerts))
    flags = re.findall(r"^  (--frigate-[a-z-]+)", subprocess.getoutput(f"{SERVER} -h"), re.M)
    assert set(re.findall(r"--frigate-[a-z-]+", page)) == set(flags)


def test_the_page_s_files_lead_frigate_to_the_door(program, model, tmp_path):
    blocks = re.findall(r"```yaml\n(.*?) *```", PAGE.read_text(), re.DOTALL)
    own, config = (yaml.safe_load(block) for block in blocks[:2])
    own["services"]["frigate"]["image"] = "frigate"
    own["include"] = [own["include"][0].replace("tensormill", str(ROOT), 1)]
    (tmp_path / "compose.yml").write_text(yaml.safe_dump(own))
    services = compose(program, tmp_path / "compose.yml")
    ours, frigate = services["tensormill-detector"], services["frigate"]
    assert frigate["depends_on"]["tensormill-detector"]["condition"] == "service_healthy"
    [target] = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert target["static_configs"] == [{"targets": ["tensormill-detector:9464"]}]

    endpoint = config["detectors"]["tensormill"]["endpoint"]
    [shared] = frigate["volumes"]
    assert shared in ours["volumes"]
    assert Path(endpoint.removeprefix("ipc://")).parent == Path(shared["target"])
    assert ours["environment"]["TENSORMILL_FRIGATE_DETECTOR"] == endpoint


def test_the_page_s_second_file_adds_the_graphics(program, tmp_path):
    text = re.findall(r"```yaml\n(.*?) *```", PAGE.read_text(), re.DOTALL)[2]
    (tmp_path / "compose.yml").write_text(text.replace("tensormill/", f"{ROOT}/"))
    ours = compose(program, tmp_path / "compose.yml")["tensormill-detector"]
    assert ours["build"]["target"] == "vulkan"
    assert ours["group_add"] == ["105"]


def test_a_detector_that_connects_while_descriptors_are_short_is_served_later(model):
    with detector_server() as server:
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with FrigateDetector(server.endpoint, model, greet=False):
            wait_until(lambda: "open files" in server.log or server.process.poll(), "a try")
            assert server.process.poll() is None, server.log
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
            assert is_served(server.endpoint, model)
