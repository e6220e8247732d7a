"""Starts NVIDIA Triton. Its build on PyPI has only its Python back end."""

import contextlib
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import tritonclient.grpc as triton

from servers import BUILD, running

TRITON = BUILD / "triton"
TRITON_ADDRESS = "127.0.0.1:20152"
TRITON_HTTP_ADDRESS = "127.0.0.1:20154"


def _are_ready(models: Iterable[str]) -> bool:
    try:
        with triton.InferenceServerClient(TRITON_ADDRESS) as client:
            return all(map(client.is_model_ready, models))
    except triton.InferenceServerException:
        return False


@contextlib.contextmanager
def triton_server(models: Mapping[str, tuple[str, str]]) -> Iterator[None]:
    """Each model has a name, a configuration and Python code."""
    home = TRITON / "pytriton" / "tritonserver"
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", home / "backends" / "python")
    with tempfile.TemporaryDirectory() as repository:
        for name, (config, code) in models.items():
            Path(repository, name, "1").mkdir(parents=True)
            Path(repository, name, "config.pbtxt").write_text(config)
            Path(repository, name, "1", "model.py").write_text(code)
        host, port = TRITON_ADDRESS.split(":")
        command = [home / "bin" / "tritonserver", "--model-repository", repository]
        command += ["--backend-directory", home / "backends", "--grpc-address", host]
        command += ["--grpc-port", port, "--allow-metrics=false", "--http-address", host]
        command += ["--http-port", TRITON_HTTP_ADDRESS.split(":")[1]]
        libraries = f"{sysconfig.get_config_var('LIBDIR')}:{TRITON / 'nvidia_pytriton.libs'}"
        with running(command, LD_LIBRARY_PATH=libraries, PYTHONHOME=sys.base_prefix) as server:
            deadline = time.monotonic() + 60
            while not _are_ready(models):
                if time.monotonic() > deadline or server.poll() is not None:
                    raise RuntimeError("Triton did not start")
                time.sleep(0.5)
            yield
