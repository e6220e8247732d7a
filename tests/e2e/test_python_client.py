"""What the Python client promises, against the real server."""

import asyncio
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from harness import ROOT, clean_environment, free_port
from raw import LARGE, occupied, wait_for_queue
from tensormill import Fill, Resident

X = np.random.default_rng(0).random((80, 2000), np.float32)
BOTH = pytest.mark.parametrize("where", ["address", "tcp_address"])


@pytest.fixture
def start_at(start_server, where):
    """As `start_server`, and also gives an address of the kind `where` that outlasts restarts."""

    def start(*flags):
        server = start_server(*flags, "--listen", port := f"127.0.0.1:{free_port()}")
        return server, server.address if where == "address" else port

    return start


def routes():
    ran = tensormill.last_execution()
    return ran.input_routes + ran.output_routes


@pytest.mark.parametrize("page", ["docs/python.md", "client/python/README.md"])
def test_the_examples_run_as_written(start_server, page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    environment = clean_environment(XDG_RUNTIME_DIR=str((server := start_server()).directory))
    command = [sys.executable, "-W", "error", "-c", "\n".join(examples)]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=120, check=False)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert server.metric("tensormill_requests_total", op="index_reduce", status="OK") >= 1


@pytest.mark.parametrize(
    ("door", "flags", "expected"),
    [
        ("address", [], ("staged", "shared")),
        ("tcp_address", [], ("inline", "inline")),
        ("tcp_address", ["--shm-allow-tcp"], ("inline", "inline")),
    ],
)
def test_arrays_take_the_fastest_route_that_is_open(start_server, door, flags, expected):
    server = start_server(*flags)
    with tensormill.Client(getattr(server, door), timeout=60) as client:
        assert_array_equal(client.argmax(X, 0), X.argmax(0))
    assert routes() == expected
    assert server.metric("tensormill_requests_total", status="PERMISSION_DENIED") == 0


WORKERS = """
import asyncio, functools, multiprocessing, sys
import numpy as np
import tensormill

def work(client, other, request, number):
    x = np.full(100_000, number)
    return [client.mean(x), asyncio.run(other.mean(x)), client.run(request, [x])[0]]

if __name__ == "__main__":
    request = tensormill.Request()
    request.mean(request.map(request.input("x"), 1, "multiply"))
    tools = tensormill.Client(sys.argv[1]), tensormill.AsyncClient(sys.argv[1]), request
    assert work(*tools, 7) == [7] * 3
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        means = pool.map(functools.partial(work, *tools), [1, 2, 3, 4])
    assert means == [[number] * 3 for number in (1, 2, 3, 4)], means
    assert work(*tools, 8) == [8] * 3
"""


@BOTH
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_may_be_sent_a_client_that_has_been_used(server, tmp_path, method, where):
    (script := tmp_path / "workers.py").write_text(WORKERS)
    command = [sys.executable, script, getattr(server, where), method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


@BOTH
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_client_outlives_a_restart(start_at, how, where):
    server, address = start_at("--state-dir", "off")
    with tensormill.Client(address, timeout=60) as client:
        x = client.empty(X.shape, X.dtype)
        x[:] = X
        client.put_resident("kept", x)
        assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
        server.start()
        assert client.put_resident("kept", x).version == 1
        assert routes() == ("shared" if where == "address" else "inline", "resident")

        server.stop(how)
        assert not client.is_serving()
        with pytest.raises(tensormill.UnavailableError, match="cannot connect"):
            client.argmax(x)
        server.start()
        assert client.argmax(x) == X.argmax()
        assert client.list_residents() == []


@BOTH
def test_of_two_calls_that_a_crash_interrupts_only_the_read_is_sent_again(start_at):
    server, address = start_at("--threads", "1")
    work = Fill(LARGE, np.float32, 1)
    with (
        tensormill.Client(address, timeout=120, wait_for_server=120) as client,
        ThreadPoolExecutor() as threads,
        occupied(server),
    ):
        read = threads.submit(client.sum, work)
        write = threads.submit(client.sum, work, out=Resident("total"))
        wait_for_queue(server, 2)
        server.restart(signal.SIGKILL)
        assert read.result() == LARGE
        with pytest.raises(tensormill.UnavailableError, match="not sent again"):
            write.result()
        assert client.list_residents() == []


@BOTH
def test_a_timeout_ends_a_call_whether_the_server_is_busy_or_hangs(start_at):
    server, address = start_at("--threads", "1")
    with tensormill.Client(address, timeout=120) as client:
        hasty = client.with_options(timeout=0.2)
        with occupied(server), pytest.raises(tensormill.DeadlineExceededError):
            hasty.sum(Fill(LARGE, np.float32))
        assert client.sum([1, 2]) == 3
        server.freeze()
        try:
            with pytest.raises(tensormill.DeadlineExceededError):
                hasty.sum(Fill(LARGE, np.float32))
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert client.sum([1, 2]) == 3


@BOTH
def test_many_large_inline_calls_wait_their_turn(start_at):
    (_, address), x = start_at("--memory-limit", "128MiB"), np.ones(4 << 20, np.float32)
    with (
        tensormill.Client(address, shared_memory=False, timeout=120) as client,
        ThreadPoolExecutor(24) as threads,
    ):
        assert list(threads.map(client.sum, [x] * 24)) == [x.size] * 24


@BOTH
@pytest.mark.parametrize("make", [Fill, np.zeros], ids=["small", "large"])
def test_cancelling_a_task_withdraws_its_request(narrow_server, make, where):
    async def main():
        async with tensormill.AsyncClient(
            getattr(narrow_server, where), shared_memory=False
        ) as client:
            task = asyncio.create_task(client.sum(make(LARGE, np.float32)))
            await asyncio.to_thread(wait_for_queue, narrow_server, 1)
            task.cancel()
            await asyncio.to_thread(wait_for_queue, narrow_server, 0)
            assert await client.sum([1, 2]) == 3

    with occupied(narrow_server):
        asyncio.run(main())


@BOTH
def test_asyncio(placement, name, where):
    async def main():
        address = getattr(placement.server, where)
        async with tensormill.AsyncClient(address, placement=placement.name, timeout=120) as client:

            async def best(row):
                indices, _ = await client.top_k(row, 1)
                placement.check(tensormill.last_execution().device)
                return indices[0]

            assert await asyncio.gather(*map(best, X[:, :50])) == X[:, :50].argmax(1).tolist()
            info = await client.put_resident(name, X[:4])
            assert await client.list_residents(name) == [info]
            assert_array_equal(await client.get_resident(name), X[:4])
            await client.delete_resident(name)
            assert await client.is_serving()
            assert (await client.info()).devices[0].name == "cpu"

    asyncio.run(main())


PIPELINE = """
format_version: 2
inputs { name: "x" dtype: FLOAT32 shape: [-1, -1] }
inputs { name: "gain" dtype: FLOAT32 default_value { values { floats: 2 } } }
steps { inputs: ["x", "gain"] outputs: "scaled" map { op: MULTIPLY } }
steps { inputs: "scaled" outputs: "peak" reduce { op: MAX } }
outputs { name: "peak" dtype: FLOAT32 resident { name: "latest" ttl_seconds: 600 } }
outputs { name: "scaled" dtype: FLOAT32 shape: [-1, -1] }
"""


@BOTH
def test_a_pipeline_that_a_restart_has_changed_is_learnt_anew(start_at, tmp_path):
    (file := tmp_path / "amplify.txtpb").write_text(PIPELINE.rpartition("outputs {")[0])
    server, address = start_at("--models", tmp_path)
    with tensormill.Client(address, timeout=60) as client:
        assert client.run("amplify", [X]).names == ("peak",)
        file.write_text(PIPELINE)
        server.restart()
        assert client.max(X) == X.max()
        assert_array_equal(client.run("amplify", [X])["scaled"], X * 2)


@pytest.mark.parametrize("door", ["address", "tcp_address"])
def test_a_named_pipeline(start_server, tmp_path, door):
    (tmp_path / "amplify.txtpb").write_text(PIPELINE)
    with tensormill.Client(getattr(start_server("--models", tmp_path), door), timeout=60) as client:
        assert "amplify" in client.info().pipelines
        assert client.plan("amplify", [X]) == [((), np.float32), (X.shape, np.float32)]

        peak, scaled = client.run("amplify", [X])
        assert_array_equal(scaled, X * 2, strict=True)
        assert tensormill.is_shared(scaled) == (door == "address")
        assert (peak.name, peak.ttl, client.get_resident("latest")) == ("latest", 600, X.max() * 2)

        out = {"scaled": np.empty_like(X[:3]), "peak": Resident("mine")}
        reply = client.run("amplify", {"gain": np.float32(3), "x": X[:3]}, out=out)
        assert reply["scaled"] is out["scaled"]
        assert_array_equal(out["scaled"], X[:3] * 3)
        assert [(r.name, r.version) for r in client.list_residents()] == [
            ("latest", 1),
            ("mine", 1),
        ]

        with pytest.raises(
            ValueError, match=r"out names \['peek'\], expected \['peak', 'scaled'\]"
        ):
            client.run("amplify", [X], out={"peek": None})
        with pytest.raises(ValueError, match="gian"):
            client.run("amplify", {"x": X, "gian": np.float32(3)})
        with pytest.raises(tensormill.NotFoundError, match="amplify"):
            client.run("amplfy", [X])


def test_ops_with_several_results_name_them_in_asyncio_too(server):
    picture = np.zeros((20, 40), np.uint8)
    picture[5:9, 30:] = 255

    async def main():
        async with tensormill.AsyncClient(server.address) as client:
            grey = await client.decode(cv2.imencode(".png", picture)[1].tobytes(), target="gray")
            boxed = await client.image(grey, "gray", (40, 40), letterbox=True, window=True)
            return boxed.windows, await client.components(boxed.images[0, 0], 1)

    windows, regions = asyncio.run(main())
    assert windows.tolist() == [[0, 10, 40, 30]]
    assert (regions.boxes.tolist(), regions.areas, regions.count) == ([[30, 15, 40, 19]], 40, 1)
