"""Which model a detector gets: uploads, their bounds, restarts and stopping."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zmq

import detector_graphs as graphs
from detector_graphs import HEIGHT, WIDTH, detector_server, one_box, one_box_rows, packed
from detector_stand_in import FrigateDetector
from graphs import process_stat, worker_pid
from harness import SANITIZED, free_port, wait_until

BLACK = np.zeros((1, HEIGHT, WIDTH, 3), np.float32)
FOREVER = packed([[1e15]])  # For graphs.busy.


@pytest.fixture
def door():
    with detector_server() as server:
        yield server


@pytest.fixture
def connect():
    """As FrigateDetector, and closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **more: stack.enter_context(FrigateDetector(*arguments, **more))


def finds(frigate, label):
    return (frigate.detect(BLACK) == one_box_rows(label)).all()


def await_connections(server, count, **labels):
    wait_until(
        lambda: server.metric("tensormill_detector_connections", **labels) == count,
        f"{count} connections",
    )


def crops(server, outcome):
    return server.metric("tensormill_detector_crops_total", outcome=outcome)


def loads(server):
    return server.log.count("Frigate: loading")


def test_files_of_one_name_stay_apart_and_one_file_of_many_names_loads_once(
    door, connect, tmp_path
):
    files = [one_box(tmp_path / f"{label}/model.onnx", label) for label in range(2)]

    def detect(number):
        name = "model.onnx" if number < 4 else f"plus-{number}"
        frigate = connect(door.endpoint, files[number % 2], name=name)
        return all(finds(frigate, number % 2) for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(detect, range(8)))
    assert loads(door) == door.metric("tensormill_detector_uploads") == 2
    assert door.metric("tensormill_network_up") == 2
    await_connections(door, 8, state="ready")


def test_a_changed_file_of_the_same_name_is_used(door, connect, tmp_path):
    frigate = connect(door.endpoint, one_box(tmp_path / "model.onnx", 1))
    one_box(tmp_path / "model.onnx", 2)
    assert frigate.shake_hands()
    assert finds(frigate, 2)


def test_repeated_handshakes_load_nothing_and_leave_nothing(door, connect, tmp_path):
    frigate = connect(door.endpoint, one_box(tmp_path / "model.onnx", 1))
    descriptors = len(os.listdir(f"/proc/{door.pid}/fd"))
    for _ in range(200):
        frigate.connect()
        assert frigate.shake_hands()
        assert finds(frigate, 1)
    await_connections(door, 1)
    wait_until(lambda: len(os.listdir(f"/proc/{door.pid}/fd")) <= descriptors, "files to close")
    assert loads(door) == 1
    assert door.metric("tensormill_detector_handshakes_total", outcome="ok") == 201


def test_a_crop_without_a_handshake_gets_no_reply_though_only_one_model_is_loaded(
    door, connect, tmp_path
):
    other = connect(door.endpoint, one_box(tmp_path / "model.onnx", 1))
    silent = connect(door.endpoint, other.model, greet=False)
    silent.send_crop(BLACK)
    wait_until(lambda: crops(door, "no_model") == 1, "the crop to arrive")
    assert finds(other, 1)
    with pytest.raises(zmq.Again):
        silent.receive(100)


@pytest.mark.parametrize(("transport", "how"), [("ipc", signal.SIGKILL), ("tcp", signal.SIGTERM)])
def test_each_detector_has_its_own_model_again_after_a_restart(connect, tmp_path, transport, how):
    endpoint = f"tcp://127.0.0.1:{free_port()}" if transport == "tcp" else None
    with detector_server(endpoint=endpoint) as server:
        files = [one_box(tmp_path / f"{label}/model.onnx", label) for label in range(2)]
        frigates = [connect(server.endpoint, file) for file in files]
        server.restart(how)
        for label, frigate in enumerate(frigates):
            frigate.timeout_ms = 200
            assert not frigate.detect(BLACK).any()
            assert frigate.timeouts == 1
            frigate.timeout_ms = 30_000
            assert finds(frigate, label)


def test_a_name_is_only_text(door, connect, tmp_path):
    model = one_box(tmp_path / "model.onnx", 1)
    names = ["../escaped", str(tmp_path / "escaped"), "a\nforged line", "", "\0", "{}%s", "é" * 500]
    for name in names:
        frigate = connect(door.endpoint, model, name=name)
        assert finds(frigate, 1)
        assert not frigate.detect(BLACK[:, 1:]).any()
    assert 'model "a\\nforged line" detects nothing' in door.log
    assert "escaped" not in door.metrics()
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize("contents", [b"", b"no network"])
def test_a_bad_file_is_refused_and_others_serve_on(connect, tmp_path, contents):
    with detector_server("--frigate-max-uploads", "2") as server:
        good = connect(server.endpoint, one_box(tmp_path / "good.onnx", 1))
        (tmp_path / "bad.onnx").write_bytes(contents)
        bad = connect(server.endpoint, tmp_path / "bad.onnx")
        assert not bad.ready
        assert "could not be loaded" in bad.verdict["message"]
        assert 'model "bad.onnx" is refused' in server.log
        await_connections(server, 1, state="refused")
        assert finds(good, 1)
        assert finds(connect(server.endpoint, one_box(tmp_path / "next.onnx", 2)), 2)


def test_a_refused_detector_gets_zeros_and_is_then_made_to_try_again(connect, tmp_path):
    with detector_server("--frigate-max-uploads", "1") as server:
        frigate = connect(server.endpoint, one_box(tmp_path / "model.onnx", 1))
        frigate.model.write_bytes(b"half a file")
        assert not frigate.shake_hands()
        one_box(frigate.model, 2)
        frigate.timeout_ms = 1000
        assert not frigate.detect(BLACK).any()
        wait_until(lambda: time.sleep(0.2) or finds(frigate, 2), "another handshake", 120)
        assert crops(server, "failed") >= 1


def test_uploads_are_bounded_in_number_and_an_unused_one_makes_room(connect, tmp_path):
    files = [one_box(tmp_path / f"{label}.onnx", label) for label in range(3)]
    with detector_server("--frigate-max-uploads", "2") as server:
        first, second, third = (connect(server.endpoint, file) for file in files)
        assert "--frigate-max-uploads" in third.verdict["message"]
        assert not third.ready
        worker = worker_pid(server, "upload-0")
        first.close()
        await_connections(server, 2)
        assert third.shake_hands()
        assert finds(third, 2)
        assert finds(second, 1)
        wait_until(lambda: not process_stat(worker), "the unused worker to end")
        assert server.metric("tensormill_network_up") == 2
        assert "upload-2" not in server.metrics()


def test_uploads_are_bounded_in_size(connect, tmp_path):
    model = one_box(tmp_path / "model.onnx", 1)
    with detector_server("--frigate-upload-limit", str(model.stat().st_size)) as server:
        assert finds(connect(server.endpoint, model), 1)
        larger = connect(server.endpoint, graphs.sampler(tmp_path / "larger.onnx"))
        assert not larger.ready
        assert "--frigate-upload-limit" in larger.verdict["message"]

        huge = connect(server.endpoint, model, name="huge", greet=False)
        huge.ask({"model_request": True, "model_name": "huge"})
        huge.send({"model_data": True, "model_name": "huge"}, bytes(33 << 20))
        wait_until(lambda: '"huge": the connection ended' in server.log, "the refusal")
        assert server.metric("tensormill_detector_handshakes_total", outcome="refused") == 2
        assert loads(server) == 1


def test_an_upload_of_a_network_in_models_uses_that_one(connect, tmp_path):
    model = one_box(tmp_path / "models/upload-0.onnx", 1)
    with detector_server("--models", model.parent) as server:
        assert finds(connect(server.endpoint, model, name="another name"), 1)
        assert loads(server) == 0
        assert finds(connect(server.endpoint, one_box(tmp_path / model.name, 2)), 2)
        assert server.metric("tensormill_network_up", network="upload-1") == 1


def test_an_upload_s_worker_is_replaced(door, connect, tmp_path):
    frigate = connect(door.endpoint, one_box(tmp_path / "model.onnx", 1))
    os.kill(worker_pid(door, "upload-0"), signal.SIGKILL)
    wait_until(lambda: door.metric("tensormill_network_restarts_total") == 1, "the restart")
    wait_until(lambda: finds(frigate, 1), "a detection")
    assert frigate.timeouts == 0


def start_endless_run(server, frigate):
    assert finds(frigate, 1)
    frigate.send_crop(FOREVER)
    wait_until(lambda: server.metric("tensormill_queue_depth") == 1, "the run to start")


def test_a_run_holds_up_no_handshake_and_one_that_frigate_gives_up_is_counted(connect, tmp_path):
    with detector_server("--network-hang-seconds", "600") as server:
        stuck = connect(server.endpoint, graphs.busy(tmp_path / "busy.onnx"))
        start_endless_run(server, stuck)
        assert connect(server.endpoint, stuck.model).ready
        stuck.close()
        wait_until(lambda: crops(server, "late") == 1, "the crop to be counted")
        assert "request_timeout_ms" in server.log
        server.stop(signal.SIGKILL)


def test_a_hung_network_gives_zeros_and_recovers(connect, tmp_path):
    with detector_server("--network-hang-seconds", "1") as server:
        frigate = connect(server.endpoint, graphs.busy(tmp_path / "busy.onnx"))
        assert not frigate.detect(FOREVER).any()
        assert crops(server, "failed") == 1
        wait_until(lambda: finds(frigate, 1), "a detection")


def test_a_stopping_server_answers_what_it_has_begun(connect, tmp_path):
    with detector_server("--grace-seconds", "600", "--network-hang-seconds", "600") as server:
        model = graphs.busy(tmp_path / "busy.onnx")
        running, later = connect(server.endpoint, model), connect(server.endpoint, model)
        assert finds(running, 1)
        worker = worker_pid(server, "upload-0")
        os.kill(worker, signal.SIGSTOP)
        wait_until(lambda: process_stat(worker)[0] == "T", "the worker to stop")
        running.send_crop(BLACK)
        wait_until(lambda: server.metric("tensormill_queue_depth") == 1, "the run to start")
        server.process.terminate()
        socket_file = Path(server.endpoint.removeprefix("ipc://"))
        wait_until(lambda: not socket_file.exists(), "the server to begin stopping")
        # A no would be Frigate's last handshake, and a yes is not.
        later.model = one_box(tmp_path / "other.onnx", 2)
        assert later.shake_hands()
        assert not later.detect(BLACK).any()
        os.kill(worker, signal.SIGCONT)
        assert (running.receive_rows() == one_box_rows(1)).all()
        assert server.process.wait(30) == 0


def test_a_stopping_server_gives_up_a_run_after_the_grace_period(connect, tmp_path):
    with detector_server("--grace-seconds", "0.1", "--network-hang-seconds", "600") as server:
        start_endless_run(server, connect(server.endpoint, graphs.busy(tmp_path / "busy.onnx")))
        assert server.stop() == 0


def resident_mib(pid):
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    )


@pytest.mark.slow
def test_100_000_detections_with_repeated_handshakes_leave_memory_flat(door, connect, tmp_path):
    """Two detectors, whose lists vary in length, each shake hands anew after 20 crops."""
    model = graphs.echo_any_shape(tmp_path / "model.onnx", 2)
    with model.open("ab") as file:  # A field that ONNX does not know makes the file 1 MiB.
        file.write(b"\xfa\x7f\x80\x80\x40" + bytes(1 << 20))
    heads = [np.float32([[0, 0, 0, 48, 32, 0.5, 7]] * n).reshape(n, 7) for n in range(20)]
    lists = [packed([head.shape, head]) for head in heads]
    frigates = [connect(door.endpoint, model, "yolonas") for _ in range(2)]
    pids = door.pid, worker_pid(door, "upload-0")

    def detect(frigate):
        for _ in range(250):
            frigate.connect()
            assert frigate.shake_hands()
            for count, crop in enumerate(lists):
                assert frigate.detect(crop)[:, 0].sum() == 7 * count

    samples = []
    with ThreadPoolExecutor(2) as pool:
        for tenth in range(1, 11):
            list(pool.map(detect, frigates))
            samples.append([resident_mib(pid) for pid in pids])
            print(f"{tenth * 10_000:7} detections: server, worker {np.round(samples[-1], 2)} MiB")
    assert crops(door, "ok") == 100_000
    assert loads(door) == 1
    await_connections(door, 2)
    assert SANITIZED or (np.max(samples, 0) - samples[0] < (3, 1)).all()


def test_a_new_model_gets_the_memory_of_one_that_no_detector_uses(tmp_path):
    with detector_server() as server:
        for label in (1, 2):
            with FrigateDetector(server.endpoint, one_box(tmp_path / "m.onnx", label)) as frigate:
                assert frigate.ready
                assert server.metric("tensormill_network_up") == 1
            wait_until(lambda: server.metric("tensormill_detector_connections") == 0, "it to leave")
