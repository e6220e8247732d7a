"""Runs the real server for a test, on a private Unix socket and free loopback ports."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSORMILL_BUILD", ROOT / "build")).resolve()
SERVER = BUILD / "bin" / "tensormill-server"
CLI = BUILD / "bin" / "tensormill"
# Under ASan, which keeps freed memory aside, a process's size means nothing.
SANITIZED = bool(os.environ.get("TENSORMILL_SANITIZED"))
TEST_GPU_MODULE = BUILD / "test" / "libtensormill_testgpu.so"


def wait_until(condition, what, seconds=30):
    """Polls until `condition()` is true and returns its value. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.005)
    return value


def code_blocks(page, language, section=""):
    """Those of a whole Markdown file, or from the heading `section` to the next one."""
    text = page.read_text()
    if section:
        text = re.search(rf"^#+ {section}\n(.*?)(^##|\Z)", text, re.DOTALL | re.MULTILINE)[1]
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks, f"{page} has no {language} example"
    return blocks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url):
    """The body of a page on this machine."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as reply:
        return reply.read()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, port):
    """Runs another program, from when it listens on `port` until the block ends."""
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or accepts(port), command[0])
            assert process.poll() is None, f"{command[0]} has exited"
            yield
        finally:
            process.terminate()


def clean_environment(**extra):
    """This process's environment, less the settings that would steer a server or a client."""
    return {k: v for k, v in os.environ.items() if not k.startswith("TENSORMILL_")} | extra


class Server:
    """A running tensormill-server. It has no GPU unless `gpu_module` names one.

    address: its Unix socket, as `unix:PATH`. It stays the same across restarts.
    tcp_address, http_address, metrics_address: `127.0.0.1:PORT`. They change with each start.
    state_home: where its default store is made.
    """

    def __init__(self, *flags, env=None, gpu_module="none", program=SERVER, wrapper=()):
        # Not pytest's tmp_path: a socket's path has at most 107 bytes.
        self.directory = Path(tempfile.mkdtemp(prefix="tensormill-test-"))
        self.socket_path = self.directory / "tensormill.sock"
        self.address = f"unix:{self.socket_path}"
        self._log_path = self.directory / "server.log"
        self.state_home = self.directory / "state"
        homes = {"XDG_RUNTIME_DIR": str(self.directory), "XDG_STATE_HOME": str(self.state_home)}
        self._environment = clean_environment(**(homes | (env or {})))
        self._command = [*wrapper, program, "--listen", self.address, "--listen", "127.0.0.1:0"]
        self._command += ["--metrics", "127.0.0.1:0", "--gpu-module", gpu_module, *flags]
        if "--http" not in flags and program == SERVER:
            self._command += ["--http", "127.0.0.1:0"]
        self.process = None
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def start(self):
        """Returns once the server is ready. Raises RuntimeError, with the log, if it exits."""
        with self._log_path.open("w") as log:
            command = [str(word) for word in self._command]
            self.process = subprocess.Popen(command, env=self._environment, stderr=log, stdout=log)
        wait_until(self._is_ready, "the server to start")
        self.tcp_address = re.search(r"listening on (127\.0\.0\.1:\d+)", self.log)[1]
        self.metrics_address = re.search(r"metrics on (127\.0\.0\.1:\d+)", self.log)[1]
        http = re.search(r"page on https?://(\S+)", self.log)
        self.http_address = http and http[1]

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with {self.process.returncode}:\n{self.log}")
        return re.search(r"\bready$", self.log, re.MULTILINE)

    def stop(self, how=signal.SIGTERM):
        """Signals the server, waits for it to end and returns its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(timeout=30)
        finally:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        """Returns once every thread has stopped, which on a busy host is well after the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def close(self):
        if self.process is not None:
            self.stop(signal.SIGKILL)
        shutil.rmtree(self.directory)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """Fails unless the server is still alive, or was stopped, and then exits cleanly."""
        try:
            if self.process.returncode is None:
                status = self.stop()
                assert failure or status == 0, f"the server exited with {status}:\n{self.log}"
        finally:
            self.close()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """What the server has written since its last start."""
        return self._log_path.read_text(errors="replace")

    def memory_mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def metrics(self):
        """The text of /metrics."""
        return fetch(f"http://{self.metrics_address}/metrics").decode()

    def metric(self, name, **labels):
        """The sum of the samples called `name` that have these labels."""
        samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.metrics(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in samples if all(w in found for w in wanted))


@dataclass(frozen=True)
class Placement:
    """Where a test asks its requests to run, and a server that can run them there.

    name: "cpu" or "gpu".
    devices: how the name of a device that counts as there may start.
    emulated: whether the device is the test GPU, which is slow and wants small data.
    """

    name: str
    server: Server
    devices: tuple[str, ...]
    emulated: bool = False

    def check(self, device):
        assert device.startswith(self.devices), f"ran on {device!r}, not on {self.devices}"
