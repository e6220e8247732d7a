"""Restarts of Frigate's container, with a mount namespace for each container."""

import contextlib
import json
import shlex
import subprocess
from pathlib import Path

import pytest

import tensormill
from deployments import write_frigate_compose
from harness import wait_until
from stand_in import FPS, SLOTS, footage
from watch import BLACK, SMALL, Watch


@pytest.fixture
def services(program, tmp_path):
    """Those of the manual's Compose file, with the file that it includes."""
    write_frigate_compose(tmp_path)
    (tmp_path / ".env").write_text("TENSORMILL_FRIGATE_FLAGS=--camera bell:ignore=stale\n")
    command = [program("docker-compose"), "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=tmp_path))["services"]


class Engine:
    """Mounts /dev/shm as Docker does: the service's volume if it has one, or a new tmpfs."""

    def __init__(self, directory, stack):
        self._directory, self._stack, self._volumes = directory, stack, set()
        self._host = self._hold(["unshare", "--map-root-user", "--mount"], "exec /init")
        self._enter = ["nsenter", f"--target={self._host.pid}", "--user", "--mount"]

    def _hold(self, wrapper, script):
        """Runs a script in which /init only waits."""
        script = script.replace("/init", "sh -c 'echo; exec cat'")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self._stack.enter_context(
            subprocess.Popen([*wrapper, "sh", "-c", script], **pipes)
        )
        assert process.stdout.readline() == b"\n"
        return process

    def wrapper(self, service):
        mount = "mount -t tmpfs shm /dev/shm"
        for volume in service.get("volumes", []):
            if volume["target"] == "/dev/shm":
                path = self._directory / volume["source"]
                if path not in self._volumes:
                    self._volumes.add(path)
                    path.mkdir()
                    subprocess.run([*self._enter, "mount", "-t", "tmpfs", "shm", path], check=True)
                mode = "ro" if volume.get("read_only") else "rw"
                mount = f"mount --bind -o {mode} {shlex.quote(str(path))} /dev/shm"
        return [*self._enter, "unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]

    def start_frigate(self, service, stand_in):
        *_, script = service.get("entrypoint") or ["exec /init"]
        stand_in.shm = Path(f"/proc/{self._hold(self.wrapper(service), script).pid}/root/dev/shm")
        (stand_in.shm / "go2rtc.yaml").write_text("passwords")
        stand_in.start()


@pytest.fixture
def deployed(services, start_server, tmp_path, program):
    program("ffmpeg")
    with contextlib.ExitStack() as containers, contextlib.ExitStack() as stack:
        engine = Engine(tmp_path, containers)
        command = services["tensormill"]["command"]
        grant = command[command.index("--shm-read") :][:2]
        server = start_server(*grant, wrapper=engine.wrapper(services["tensormill"]))
        watch = Watch(server, tmp_path, stack)
        engine.start_frigate(services["frigate"], watch.frigate)
        watch.frigate.add(watch.camera, SMALL)
        watch.follow(wrapper=engine.wrapper(services["tensormill-frigate"]))
        watch.play(footage(3, size=SMALL))
        yield engine, watch


def restart(engine, watch, service, crash, size=SMALL):
    watch.frigate.stop(crash)
    engine.start_frigate(service, watch.frigate)
    watch.frigate.add(watch.camera, size)
    watch.frigate.wait_for_subscriber()
    wait_until(watch.metrics, "the camera to be listed")


@pytest.mark.parametrize("crash", [False, True], ids=["stopped", "crashed"])
def test_it_goes_on_measuring_after_a_restart(deployed, services, crash):
    engine, watch = deployed
    restart(engine, watch, services["frigate"], crash)
    watch.play([BLACK] * 10 * FPS)
    assert watch.states() == {"black"}

    # Frigate could not write to slots of the old size, so its entry point must have removed them.
    restart(engine, watch, services["frigate"], crash, (480, 640))
    watch.play(footage(2, size=(480, 640)))
    assert (watch.states(), watch.metrics()["failures_total"]) == (set(), 0)


@pytest.mark.parametrize("crash", [False, True], ids=["stopped", "crashed"])
def test_slots_that_frigate_has_left_behind_are_never_measured(deployed, services, crash):
    engine, watch = deployed
    restart(engine, watch, {}, crash)  # It has a new /dev/shm, and the server keeps the old one.
    before = watch.metrics()["frames_total"]
    watch.play([BLACK] * 3 * SLOTS, count="failures_total")
    assert watch.states() == {"unreadable"}
    assert watch.metrics()["frames_total"] == before
    assert "brightness" not in watch.metrics()
    assert watch.companion.log.count("must mount the same lasting /dev/shm") == 1

    assert watch.companion.stop() == 0
    watch.follow()
    watch.play([BLACK] * 3 * SLOTS, count="failures_total")
    assert watch.metrics()["frames_total"] == 0

    restart(engine, watch, services["frigate"], crash)
    watch.play([BLACK] * 10 * FPS)
    assert watch.states() == {"black"}


def test_each_container_gets_only_what_it_needs(deployed, services):
    _, watch = deployed
    assert list(Path(f"/proc/{watch.companion.process.pid}/root/dev/shm").iterdir()) == []
    with pytest.raises(OSError, match="Read-only"):
        Path(f"/proc/{watch.server.pid}/root/dev/shm/new").touch()
    with (
        tensormill.Client(watch.server.address) as client,
        pytest.raises(tensormill.PermissionDeniedError),
    ):
        client.sum(tensormill.SharedView("go2rtc.yaml", 9, "u1"))
    assert services["tensormill"]["network_mode"] == "none"
    assert not any("ipc" in service for service in services.values())
    assert services["tensormill-frigate"]["command"][-2:] == ["--camera", "bell:ignore=stale"]
