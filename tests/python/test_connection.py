"""Connections, failures, threads, tasks and forks."""

import asyncio
import inspect
import math
import os
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from mirror import BOTH, RUN_PREPARED, failure
from tensormill import _async_client, _grpc

X = np.arange(6, dtype=np.int32)
LARGE = np.arange(1 << 18)


@BOTH
def test_calls_share_one_connection_also_past_a_failure(mirror):
    client = tensormill.Client(
        mirror.address if mirror.protocol == "direct" else mirror.tcp_address
    )
    mirror.hook = lambda r, _: (r.steps and failure(grpc.StatusCode.NOT_FOUND, "no")) or None
    for _ in range(50):
        with pytest.raises(tensormill.NotFoundError):
            client.sum(X)
        assert tensormill.last_execution() is None
        client.put_resident("x", X)
        assert tensormill.last_execution().device == "cpu"
    assert mirror.connections == 1


@BOTH
@pytest.mark.parametrize("timeout", [60, math.inf])
def test_a_large_message_arrives(mirror, timeout):
    data = np.random.default_rng(0).integers(0, 256, 20 << 20, np.uint8)
    with tensormill.Client(mirror.address, shared_memory=False, timeout=timeout) as client:
        assert np.array_equal(client.reorder(data), data)
    other = tensormill.AsyncClient(mirror.address, shared_memory=False, timeout=timeout)
    assert np.array_equal(asyncio.run(other.reorder(data)), data)


@BOTH
@pytest.mark.parametrize(
    "code",
    [
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
    ],
)
def test_each_status_has_its_exception_with_the_message(client, mirror, code):
    status, message = grpc.StatusCode[code], 'step 0: "caméra" is 100%\nwrong'
    mirror.hook = lambda *_: failure(status, message)
    with pytest.raises(tensormill.TensormillError) as caught:
        client.sum(X)
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is getattr(tensormill, code.title().replace("_", "") + "Error")
    assert (error.code, str(error)) == (code, message)
    # gRPC gives a lost connection the same status.
    assert len(mirror.requests) == (2 if (code, mirror.protocol) == ("UNAVAILABLE", "grpc") else 1)
    mirror.hook = lambda *_: None
    assert_array_equal(client.reorder(X), X)


def test_no_server_is_a_clear_error(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"unix:{tmp_path}/none", f"127.0.0.1:{unused.getsockname()[1]}"):
            client = tensormill.Client(address)
            with pytest.raises(tensormill.UnavailableError, match=f"cannot connect to {address}"):
                client.sum(X)
            assert not client.is_serving()


def test_the_default_address(mirror, monkeypatch):
    monkeypatch.delenv("TENSORMILL_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(mirror.directory))
    assert tensormill.Client().address == "127.0.0.1:50051"
    os.link(mirror.directory / "mirror.sock", mirror.directory / "tensormill.sock")
    assert tensormill.Client().address == f"unix:{mirror.directory}/tensormill.sock"
    monkeypatch.setenv("TENSORMILL_ADDRESS", mirror.tcp_address)
    assert tensormill.Client().info().version == "mirror"


@BOTH
def test_a_socket_s_path_is_an_address(mirror, monkeypatch):
    os.link(mirror.directory / "mirror.sock", odd := mirror.directory / "100% é?.sock")
    monkeypatch.chdir(mirror.directory)
    for path in (str(odd), odd, "./mirror.sock", f"unix://{mirror.directory}/mirror.sock"):
        with tensormill.Client(path) as client:
            assert client.info().version == "mirror"


@pytest.mark.parametrize("variable", ["http_proxy", "https_proxy", "grpc_proxy"])
def test_a_web_proxy_is_never_used(mirror, monkeypatch, variable):
    for other in ("no_proxy", "no_grpc_proxy", "http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.delenv(other, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with tensormill.Client(mirror.tcp_address, timeout=60) as client:
            assert_array_equal(client.reorder(X), X)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@BOTH
def test_a_write_works_at_once_after_a_restart(client, mirror, monkeypatch):
    monkeypatch.setattr(_grpc, "_TRUST_SECONDS", 3600)  # However quick the restart is.
    client.sum(X)
    for other in (client, client, client.with_options(timeout=math.inf)):
        mirror.stop()
        mirror.start()
        assert other.put_resident("x", X).version == 1
        other.put_resident("x", X)
    mirror.stop()
    mirror.start()
    assert other.put_resident("x", X).version == 1


def test_a_direct_write_takes_one_round_trip_also_after_a_pause(client, mirror):
    client.put_resident("x", X)
    time.sleep(0.1)
    mirror.frames.clear()
    client.put_resident("x", X)
    assert mirror.frames == [RUN_PREPARED]


def test_a_write_that_a_stopping_server_did_not_run_is_sent_again(client, mirror, lose):
    lose(lambda: client.put_resident("x", X), lambda context: context.close_unrun())
    assert client.put_resident("x", X).version == 1
    assert len(mirror.requests) == 2


def test_grpc_is_loaded_only_when_it_is_needed(run_script):
    assert run_script("client.reorder(1); print('grpc' in sys.modules)") == "False\n"


@BOTH
def test_wait_for_server_outlasts_a_late_start(mirror):
    mirror.stop()
    starter = threading.Timer(0.2, mirror.start)
    starter.start()
    assert_array_equal(tensormill.Client(mirror.address, wait_for_server=60).reorder(X), X)
    starter.join()


@pytest.fixture(params=[0, 2], ids=["first", "repeated"])
def lose(request, mirror):
    """lose(call) has the next request lost, after `call` has been made so many times."""

    def arrange(call, ending=lambda context: context.cancel()):
        for _ in range(request.param):
            call()
        mirror.requests.clear()
        mirror.hook = lambda _, context: ending(context) if len(mirror.requests) == 1 else None

    return arrange


@BOTH
@pytest.mark.parametrize("x", [X, LARGE], ids=["small", "large"])
def test_an_interrupted_read_is_sent_again(client, mirror, lose, x):
    mirror.shares_memory = False
    lose(lambda: client.reorder(x))
    assert_array_equal(client.reorder(x), x)
    assert len(mirror.requests) == 2


@BOTH
@pytest.mark.parametrize(
    "write",
    [
        lambda c: c.put_resident("x", X),
        lambda c: c.put_resident("x", LARGE),
        lambda c: c.run("any", [X]),
    ],
)
def test_an_interrupted_write_is_not_sent_again(client, mirror, lose, write):
    mirror.shares_memory = False
    lose(lambda: write(client))
    with pytest.raises(tensormill.UnavailableError, match="not sent again"):
        write(client)
    assert len(mirror.requests) == 1


@pytest.fixture
def stall(mirror):
    """Holds the first request until `release` is set."""
    arrived, release = threading.Event(), threading.Event()

    def hook(*_):
        if not arrived.is_set():
            arrived.set()
            release.wait(60)

    mirror.hook = hook
    yield arrived, release
    release.set()


@BOTH
def test_a_late_reply_is_not_taken_for_the_next(client, stall):
    with pytest.raises(tensormill.DeadlineExceededError):
        client.with_options(timeout=0.3).reorder(X)
    stall[1].set()
    assert_array_equal(client.reorder(X + 1), X + 1)


@BOTH
def test_a_cancelled_task_leaves_the_client_sound(mirror, stall):
    async def main():
        async with tensormill.AsyncClient(mirror.address) as client:
            task = asyncio.create_task(client.reorder(X))
            await asyncio.to_thread(stall[0].wait, 60)
            assert_array_equal(await client.reorder(X + 1), X + 1)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            stall[1].set()
            assert_array_equal(await client.reorder(X + 2), X + 2)

    asyncio.run(main())


@BOTH
def test_an_async_call_times_out(mirror, stall):
    with pytest.raises(tensormill.DeadlineExceededError):
        asyncio.run(tensormill.AsyncClient(mirror.address, timeout=0.2).reorder(X))


@BOTH
def test_a_call_that_waits_for_its_turn_times_out(mirror, stall, monkeypatch):
    monkeypatch.setattr(_async_client, "MAX_ASYNC_CALLS", 1)

    async def main():
        async with tensormill.AsyncClient(mirror.address) as client:
            task = asyncio.create_task(client.reorder(X))
            await asyncio.to_thread(stall[0].wait, 60)
            with pytest.raises(tensormill.DeadlineExceededError):
                await client.with_options(timeout=0.05).reorder(X)
            stall[1].set()
            assert_array_equal(await task, X)
            assert_array_equal(await client.reorder(X + 1), X + 1)

    asyncio.run(main())
    assert len(mirror.requests) == 2


def test_tasks_wait_with_no_threads(run_script):
    run_script("""
        import asyncio

        async def main():
            async with tensormill.AsyncClient(sys.argv[1]) as other:
                before = len(os.listdir("/proc/self/task"))
                assert await asyncio.gather(*map(other.reorder, range(50))) == list(range(50))
                assert len(os.listdir("/proc/self/task")) == before

        asyncio.run(main())
    """)


@BOTH
def test_a_task_may_fork_while_others_have_calls_under_way(run_script):
    run_script("""
        import asyncio, time

        async def main():
            async with tensormill.AsyncClient(sys.argv[1], timeout=60) as other:
                for _ in range(3):
                    calls = asyncio.gather(*(other.reorder(np.full(5000, i)) for i in range(8)))
                    await asyncio.sleep(0)
                    if (child := os.fork()) == 0:
                        os._exit(set(client.reorder(np.full(5000, 9))) != {9})
                    assert [set(x) for x in await calls] == [{i} for i in range(8)]
                    assert os.waitpid(child, 0)[1] == 0

        asyncio.run(main())
    """)


@BOTH
def test_many_tasks_share_a_bounded_number_of_connections_in_any_loop(mirror):
    direct = mirror.protocol == "direct"
    client = tensormill.AsyncClient(mirror.address if direct else mirror.tcp_address)

    async def main():
        results = await asyncio.gather(*(client.reorder(np.full(3000, i)) for i in range(100)))
        assert [set(result) for result in results] == [{i} for i in range(100)]

    asyncio.run(main())
    asyncio.run(main())
    assert 1 < mirror.connections <= _async_client.MAX_ASYNC_CALLS


def test_the_two_clients_have_the_same_calls():
    def calls(kind):
        public = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(call) for name, call in public if name[0] != "_"}

    assert calls(tensormill.Client) == calls(tensormill.AsyncClient)


@BOTH
def test_threads_get_their_own_replies(client, protocol):
    def work(thread):
        for i in range(40):
            x = np.full(i * 500, thread * 100 + i)
            assert_array_equal(client.reorder(x), x)
            route = "staged" if i > 2 and protocol == "direct" else "inline"
            assert tensormill.last_execution().input_routes == (route,)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@BOTH
def test_a_closed_client_refuses_calls(client):
    client.sum(X)
    client.close()
    with pytest.raises(tensormill.InvalidArgumentError, match="closed"):
        client.sum(X)


@BOTH
def test_parent_and_children_go_on_after_a_fork(run_script, protocol):
    route = "shared" if protocol == "direct" else "inline"
    run_script(f"""
        import multiprocessing
        inherited = client.empty(5000)
        inherited[:] = 7

        def work(worker):
            for i in range(30):
                assert (client.reorder(np.full(5000, worker + i)) == worker + i).all()
            assert (client.reorder(inherited) == 7).all()
            assert tensormill.last_execution().input_routes == ("{route}",)

        work(0)
        with multiprocessing.get_context("fork").Pool(3) as workers:
            pending = workers.map_async(work, [100, 200, 300])
            work(400)
            pending.get(60)
        work(500)
    """)


def test_a_result_that_a_child_inherits_is_not_reused_by_the_parent(run_script):
    run_script("""
        result = client.reorder(np.full(5000, 7))
        wait, go = os.pipe()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            sys.exit(0 if (client.reorder(result) == 7).all() else 1)
        del result
        for _ in range(5):
            client.reorder(np.full(5000, 8))
        os.write(go, b"!")
        assert os.waitpid(child, 0)[1] == 0
    """)


@BOTH
def test_a_fork_in_the_middle_of_other_threads_calls(run_script):
    run_script("""
        import threading
        stop = threading.Event()

        def keep_calling():
            while not stop.is_set():
                assert client.reorder(5) == 5

        threads = [threading.Thread(target=keep_calling) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(8):
                client.reorder(1)
                if (child := os.fork()) == 0:
                    import signal
                    signal.alarm(20)
                    os._exit(0 if client.reorder(7) == 7 else 1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
    """)


@pytest.mark.parametrize("protocol", ["grpc"])
def test_a_child_of_a_fork_that_could_not_wait_says_so(run_script, stall):
    assert "spawn" in run_script("""
        import threading, time
        tensormill._fork.WAIT_SECONDS = 0.01
        client.info()
        threading.Thread(target=client.reorder, args=[1], daemon=True).start()
        while not tensormill._fork._calling:
            time.sleep(0.001)
        tensormill._fork._before()  # The hooks alone: what grpcio does in such a fork varies.
        tensormill._fork._in_child()
        try:
            client.reorder(1)
        except tensormill.FailedPreconditionError as error:
            print(error, flush=True)
        os._exit(0)
    """)


@BOTH
def test_an_interrupt_at_any_moment_leaves_the_client_sound(run_script):
    run_script("""
        import signal
        sys.unraisablehook = lambda _: None  # An interrupt within a finalizer is lost.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client.reorder(0)
        for turn in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + turn * 0.00007)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    client.reorder(-1)
                client.reorder(-1)
            except KeyboardInterrupt:
                assert client.reorder(turn) == turn
    """)


@pytest.mark.parametrize("turns", range(4))
def test_a_task_that_is_cancelled_as_its_turn_comes_sends_nothing(mirror, monkeypatch, turns):
    monkeypatch.setattr(_async_client, "MAX_ASYNC_CALLS", 1)

    async def main():
        async with tensormill.AsyncClient(mirror.address, timeout=60) as client:
            await (slots := client._slots()).acquire()
            task = asyncio.create_task(client.put_resident("x", X))
            await asyncio.sleep(0.01)
            with mirror.greeting:  # By the last of the turns, the call is waiting for it.
                slots.release()
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert_array_equal(await client.with_options(timeout=5).reorder(X), X)

    asyncio.run(main())
    assert len(mirror.requests) == 1


def test_a_lack_of_descriptors_is_a_clear_error_that_passes(run_script):
    printed = run_script("""
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(1))
        for _ in range(2):
            try:
                client.reorder(1)
            except tensormill.UnavailableError as error:
                print(error)
            os.close(taken.pop())
        for descriptor in taken:
            os.close(descriptor)
        assert set(client.reorder(np.ones(5000))) == {1}
        assert tensormill.last_execution().input_routes == ("staged",)
    """)
    assert printed.count("Too many open files") == 2
