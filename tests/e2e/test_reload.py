"""The server reads --models again: what asks for that, and what becomes of each file."""

import asyncio
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensormill
from command import Command
from detector_graphs import HEIGHT, WIDTH, detector_server, one_box, one_box_rows
from detector_stand_in import FrigateDetector
from graphs import process_stat, worker_pid
from harness import ROOT, wait_until
from kserve import connect, refused, tensor
from reloading import (
    BROKEN,
    HEAD,
    Folder,
    X,
    adder,
    changes,
    factors,
    network,
    same,
    scaler,
    scaler_with_data,
)


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path / "models")
    made.put("add.txtpb", adder(1))
    return made


@pytest.fixture
def serve(start_server, folder):
    """serve() gives a server of the folder, and a client."""

    def start():
        server = start_server("--models", folder.path)
        return server, tensormill.Client(server.address, timeout=120)

    return start


def await_end(pid):
    wait_until(lambda: process_stat(pid) is None, "the old worker to end")


def by_asyncio(server):
    async def reload():
        async with tensormill.AsyncClient(server.address) as client:
            assert changes(await client.reload()) == {"replaced": ["add"]}

    asyncio.run(reload())


def by_signal(server):
    before = server.log.count("reloaded:")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("reloaded:") > before, "the reload")


def test_every_trigger(serve, folder, tmp_path):
    server, client = serve()
    triggers = [
        by_signal,
        by_asyncio,
        lambda _: client.reload(),
        lambda _: tensormill.Client(server.tcp_address).reload(),
        lambda _: Command(server.address, tmp_path)("reload"),
        lambda _: Command(server.tcp_address, tmp_path)("reload"),
        lambda _: connect(server.tcp_address).load_model("add"),
    ]
    for number, trigger in enumerate(triggers, 2):
        folder.put("add.txtpb", adder(number))
        same(client.run("add", [X])["y"], X + (number - 1))
        trigger(server)
        same(client.run("add", [X])["y"], X + number)


def test_the_command_tells_what_has_changed(serve, folder, tmp_path):
    folder.put("gone.txtpb", adder(1))
    folder.put("spoilt.txtpb", adder(1))
    cli = Command(serve()[0].address, tmp_path)
    assert cli("reload") == "nothing has changed\n"
    folder.put("add.txtpb", adder(2))
    folder.put("new.txtpb", adder(2))
    folder.put("spoilt.txtpb", BROKEN)
    folder.remove("gone.txtpb")
    done = cli.run("reload")
    *listed, broken = done.stdout.decode().splitlines()
    assert (done.returncode, listed) == (1, ["added: new", "replaced: add", "removed: gone"])
    assert broken.startswith(f"broken: {folder.path}/spoilt.txtpb:3: ")
    assert broken.endswith(" (the old version serves on)")
    assert b"1 file in --models could not be loaded" in done.stderr
    assert broken.removeprefix("broken: ") in cli("info")

    done = cli.run("reload --json")
    (error,) = (report := json.loads(done.stdout))["errors"]
    assert (done.returncode, error["name"], error["old_version_serves"]) == (1, "spoilt", True)
    assert cli.json("info")["model_errors"] == [error]
    manual = (ROOT / "docs/cli.md").read_text()
    assert [key for key in (*report, *error) if f"`{key}`" not in manual] == []
    folder.put("spoilt.txtpb", adder(3))
    assert cli.json("reload") == {key: [] for key in report} | {"replaced": ["spoilt"]}
    assert "broken" not in cli("info")


def test_info_describes_pipelines(start_server, tmp_path):
    server = start_server("--models", ROOT / "pipelines")
    details = tensormill.Client(server.address).info().pipeline_details
    frame, _, threshold = details["motion"].inputs.values()
    assert (frame.shape, frame.dtype, frame.has_default) == ((-1, -1), np.uint8, False)
    assert (threshold.has_default, frame.is_picture_file) == (True, False)
    assert details["top5"].outputs["scores"] == ((-1, 5), np.float32)
    assert details["gallery_search"].inputs["gallery"].resident == "gallery"

    cli = Command(server.address, tmp_path)
    assert "file uint8[-1] (a JPEG or PNG file)\n" in cli("info")
    (photo,) = (one for one in cli.json("info")["pipeline_details"] if one["name"] == "photo_input")
    assert photo["inputs"][0]["is_picture_file"]
    assert photo["outputs"] == [{"name": "images", "dtype": "float32", "shape": [1, 3, 224, 224]}]


def test_state_is_kept(serve, folder):
    def counter(step):
        return f"""{HEAD}inputs {{ name: "old" dtype: FLOAT32 shape: -1
            default_value {{ resident {{ name: "total" initial_from: "x" }} }} }}
            steps {{ inputs: ["old", "x"] outputs: "new" map {{ op: {step} }} }}
            outputs {{ name: "new" dtype: FLOAT32 shape: -1 resident {{ name: "total" }} }}"""

    folder.put("count.txtpb", counter("ADD"))
    _, client = serve()
    client.run("count", [X])
    folder.put("count.txtpb", counter("MULTIPLY"))
    client.reload()
    assert client.run("count", [X])["new"].version == 2
    folder.remove("count.txtpb")
    client.reload()
    same(client.get_resident("total"), (X + X) * X)


def test_broken_files_keep_their_old_versions_until_they_are_mended(serve, folder):
    folder.put("net.onnx", scaler(2))
    folder.put("other.txtpb", adder(1))
    server, client = serve()
    folder.put("add.txtpb", BROKEN)
    folder.put("net.onnx", scaler(3)[:30])
    folder.put("other.txtpb", adder(2))
    folder.put("never.txtpb", BROKEN)
    folder.put("void.onnx", b"")
    report = client.reload()
    serving = {error.name: error.old_version_serves for error in report.errors}
    assert serving == {"add": True, "net": True, "never": False, "void": False}
    assert (report.added, report.replaced, report.removed) == ((), ("other",), ())
    assert client.info().model_errors == report.errors
    assert "add.txtpb:3: " in server.log
    assert server.metric("tensormill_broken_model_files") == 4
    same(client.run("add", [X])["y"], X + 1)
    same(client.run("other", [X])["y"], X + 2)
    same(client.model("net", X), X * 2)
    with pytest.raises(tensormill.FailedPreconditionError, match=r"never\.txtpb:3: "):
        client.run("never", [X])
    with refused("INVALID_ARGUMENT", "add.txtpb:3: ", "old version serves on"):
        connect(server.tcp_address).load_model("add")
    assert 'tensormill_network_up{network="void"} 0' in server.metrics()
    assert server.metric("tensormill_network_up", network="net") == 1

    folder.put("add.txtpb", adder(1))
    folder.put("never.txtpb", adder(1))
    folder.put("net.onnx", scaler(3))
    folder.put("void.onnx", scaler(4))
    assert changes(client.reload()) == {"added": ["never", "void"], "replaced": ["net"]}
    assert client.info().model_errors == ()
    assert server.metric("tensormill_network_up", network="void") == 1
    folder.put("cut.onnx", b"")
    client.reload()
    folder.remove("cut.onnx")
    client.reload()
    assert 'tensormill_network_up{network="cut"}' not in server.metrics()


def test_a_pipeline_follows_its_network_while_that_fits(serve, folder):
    folder.put("net.onnx", scaler(2))
    folder.put("add.txtpb", adder(1, "net"))
    _, client = serve()
    folder.put("net.onnx", scaler(3))
    assert changes(client.reload()) == {"replaced": ["add", "net"]}
    same(client.run("add", [X])["y"], X * 3 + 1)
    folder.put("net.onnx", network("(bool[N] x) => (bool[N] y) { y = Not(x) }"))
    assert changes(client.reload()) == {"replaced": ["net"], "errors": ["add"]}
    same(client.run("add", [X])["y"], X * 3 + 1)
    folder.remove("net.onnx")
    assert changes(client.reload()) == {"removed": ["net"], "errors": ["add"]}
    same(client.run("add", [X])["y"], X * 3 + 1)


def test_a_broken_pipeline_does_not_take_a_network_s_place(serve, folder):
    folder.put("net.onnx", scaler(2))
    _, client = serve()
    folder.put("net.txtpb", BROKEN)
    for _ in range(2):
        assert changes(client.reload()) == {"errors": ["net"]}
        same(client.run("net", [X])["y"], X * 2)
    folder.put("net.txtpb", adder(1, "net"))
    client.reload()
    same(client.run("net", [X])["y"], X * 2 + 1)


def test_only_a_replaced_network_s_worker_ends(serve, folder):
    folder.put("net.onnx", scaler(2))
    folder.put("kept.onnx", scaler(5))
    folder.put("add.txtpb", adder(1, "net"))
    server, idle = serve()
    for _ in range(3):  # Each is then prepared.
        idle.model("net", X), idle.run("net", [X]), idle.run("add", [X])
    connect(server.tcp_address).infer("add", [tensor(X)])
    old, kept = worker_pid(server, "net"), worker_pid(server, "kept")
    folder.put("net.onnx", scaler(3))
    tensormill.Client(server.address).reload()
    await_end(old)
    same(idle.model("net", X), X * 3)
    same(idle.model("kept", X), X * 5)
    assert worker_pid(server, "kept") == kept
    assert process_stat(kept)


def test_kserve_unloads_and_loads(serve, folder):
    folder.put("net.onnx", scaler(2))
    folder.put("add.txtpb", adder(1, "net"))
    server, client = serve()
    triton = connect(server.tcp_address)

    def states():
        listed = {model.name: model.state for model in triton.get_model_repository_index().models}
        return [listed[name] for name in ("add", "net", "new")]

    folder.put("new.txtpb", adder(1))
    assert states() == ["READY", "READY", "UNAVAILABLE"]
    triton.unload_model("net")
    await_end(worker_pid(server, "net"))
    assert changes(client.reload()) == {"unloaded": ["net"]}
    assert states() == ["UNAVAILABLE", "UNAVAILABLE", "READY"]
    with pytest.raises(tensormill.FailedPreconditionError, match='"net" has been unloaded'):
        client.run("add", [X])
    triton.load_model("net")
    same(triton.infer("add", [tensor(X)]).as_numpy("y"), X * 2 + 1)
    with refused("NOT_FOUND", "absent"):
        triton.load_model("absent")


@pytest.mark.parametrize("in_place", [False, True])
def test_files_of_the_same_size_are_seen_to_change(serve, folder, in_place):
    folder.put("net.onnx", scaler(2))
    folder.put("data.bin", factors(2))
    folder.put("apart.onnx", scaler_with_data("data.bin"))
    _, client = serve()
    write = (lambda name, data: (folder.path / name).write_bytes(data)) if in_place else folder.put
    write("net.onnx", scaler(3))
    write("data.bin", factors(3))
    write("add.txtpb", adder(3).encode())
    assert changes(client.reload()) == {"replaced": ["add", "apart", "net"]}
    same(client.model("net", X), X * 3)
    same(client.model("apart", X), X * 3)
    same(client.run("add", [X])["y"], X + 3)
    assert changes(client.reload()) == {}


def test_a_config_map_s_swap(serve, folder):
    def publish(number):
        files = {"add.txtpb": adder(number).encode(), "data.bin": factors(number)}
        files["net.onnx"] = scaler_with_data("data.bin")
        (version := folder.path / f"..{number}").mkdir()
        for name, content in files.items():
            (version / name).write_bytes(content)
        (folder.path / "..data_tmp").symlink_to(version.name)
        (folder.path / "..data_tmp").rename(folder.path / "..data")
        shutil.rmtree(folder.path / f"..{number - 1}", ignore_errors=True)
        return files

    folder.remove("add.txtpb")
    for name in publish(2):
        (folder.path / name).symlink_to(f"..data/{name}")
    _, client = serve()
    assert changes(client.reload()) == {}
    publish(3)
    same(client.model("net", X), X * 2)
    assert changes(client.reload()) == {"replaced": ["add", "net"]}
    same(client.model("net", X), X * 3)
    same(client.run("add", [X])["y"], X + 3)


def test_files_as_editors_save_them(serve, folder):
    _, client = serve()
    for litter in (".add.txtpb.swp", "add.txtpb~", "#add.txtpb#", "add.txtpb.bak", "._add.txtpb"):
        folder.put(litter, BROKEN)
    (folder.path / ".#add.txtpb").symlink_to("user@host.1234")
    forms = [("utf-8-sig", "\r\n", "#"), ("utf-8", "\r", "#"), ("cp1252", "\n", "# café")]
    for number, (encoding, line_end, comment) in enumerate(forms, 2):
        text = f"{comment}\n{adder(number)}".replace("\n", line_end)
        folder.put("add.txtpb", text.encode(encoding))
        assert changes(client.reload()) == {"replaced": ["add"]}
        same(client.run("add", [X])["y"], X + number)
    for content, cause in [
        (adder(9).encode("utf-16"), "1: the file is UTF-16"),
        (b"", "1: format_version is missing"),
        (adder(9).replace('"t"', "“t”").encode("cp1252"), "4: "),
    ]:
        folder.put("add.txtpb", content)
        (error,) = client.reload().errors
        assert f"add.txtpb:{cause}" in error.message
        same(client.run("add", [X])["y"], X + 4)


# Reading the start of a process's memory fails as a bad disk does.
@pytest.mark.parametrize("target", ["absent", "/proc/self/mem"])
def test_a_file_that_cannot_be_read(serve, folder, target):
    _, client = serve()
    folder.remove("add.txtpb")
    (folder.path / "add.txtpb").symlink_to(target)
    (error,) = client.reload().errors
    assert "add.txtpb: cannot be read: " in error.message
    same(client.run("add", [X])["y"], X + 1)


def test_a_missing_folder_changes_nothing(serve, folder, tmp_path):
    server, client = serve()
    folder.path.rename(tmp_path / "away")
    assert str(folder.path) in Command(server.address, tmp_path).error("reload")
    same(client.run("add", [X])["y"], X + 1)
    Folder(folder.path).put("new.txtpb", adder(2))
    assert changes(client.reload()) == {"added": ["new"], "removed": ["add"]}


@pytest.mark.parametrize("address", ["address", "tcp_address"])
def test_a_slow_reload_holds_up_only_other_reloads(serve, folder, address):
    server, client = serve()
    hasty = tensormill.Client(getattr(server, address), timeout=0.01)
    with ThreadPoolExecutor(2) as pool:
        with folder.slow_network(server) as await_load:
            first = pool.submit(hasty.reload)
            await_load()
            folder.put("late.txtpb", adder(2))
            with pytest.raises(tensormill.DeadlineExceededError):
                hasty.reload(timeout=0.05)
            second = pool.submit(hasty.reload)
            same(client.run("add", [X])["y"], X + 1)
            assert list(client.info().networks) == []
        assert changes(first.result()) == {"errors": ["slow"]}
        assert second.result().errors == ()
    same(client.run("late", [X])["y"], X + 2)


def test_a_reload_goes_on_when_its_caller_leaves(serve, folder, tmp_path):
    server, client = serve()
    folder.put("new.txtpb", adder(2))
    cli = Command(server.address, tmp_path)
    with folder.slow_network(server) as await_load, cli.start("reload") as command:
        await_load()
        command.kill()
        command.wait()
    wait_until(lambda: "new" in client.info().pipelines, "the reload to end")


@pytest.mark.parametrize("address", ["address", "tcp_address"])
def test_the_server_stops_during_a_slow_reload(start_server, folder, tmp_path, address):
    server = start_server("--models", folder.path, "--grace-seconds", "600")
    cli = Command(getattr(server, address), tmp_path)
    with folder.slow_network(server) as await_load, cli.start("reload") as command:
        (worker,) = await_load()
        assert server.stop() == 0
        printed, said = command.communicate(timeout=120)
    assert (command.returncode, printed) == (1, b"")
    assert b"UNAVAILABLE" in said
    assert "reloaded:" not in server.log
    await_end(worker)


def test_frigate_s_files_are_matched_with_what_is_loaded_now(folder, tmp_path):
    files = [one_box(tmp_path / f"{label}.onnx", label) for label in range(3)]

    def finds(frigate, label):
        rows = frigate.detect(np.zeros((1, HEIGHT, WIDTH, 3), np.float32))
        return (rows == one_box_rows(label)).all()

    def refusal(label):
        with FrigateDetector(server.endpoint, files[label]) as frigate:
            assert not frigate.ready
            return frigate.verdict["message"]

    folder.put("net.onnx", files[0].read_bytes())
    with detector_server("--models", folder.path, "--frigate-max-uploads", "0") as server:
        client, old = tensormill.Client(server.address), worker_pid(server, "net")
        with FrigateDetector(server.endpoint, files[0]) as early:
            folder.put("net.onnx", files[1].read_bytes())
            client.reload()
            folder.put("net.onnx", files[2].read_bytes())  # This one is not loaded.
            assert "no network in --models" in refusal(0)
            assert "no network in --models" in refusal(2)
            with FrigateDetector(server.endpoint, files[1]) as late:
                assert finds(late, 1)
            assert finds(early, 0)
        await_end(old)

        client.reload()
        (folder.path / "net.onnx").write_bytes(files[0].read_bytes())
        assert "no network in --models" in refusal(0)
        connect(server.tcp_address).unload_model("net")
        await_end(worker_pid(server, "net"))
        assert "has been unloaded" in refusal(0)


def test_an_upload_takes_no_name_that_a_reload_has_given_away(folder, tmp_path):
    with detector_server("--models", folder.path) as server:
        folder.put("upload-0.onnx", scaler(2))
        tensormill.Client(server.address).reload()
        with FrigateDetector(server.endpoint, one_box(tmp_path / "box.onnx", 1)):
            assert server.metric("tensormill_network_up", network="upload-1") == 1
