"""Real workers that are joined in batches, stopped, killed and starved."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensormill
from graphs import GRAPHS, WEIGHTS, process_stat, worker_pid, write_networks
from harness import SANITIZED, wait_until

FOREVER = np.array([2**60])
RESTARTS = "tensormill_network_restarts_total"


@pytest.fixture
def serve(start_server, tmp_path):
    def start(names, *flags, **texts):
        models = write_networks(tmp_path, *names, **texts)
        # With one slot, a network has one worker.
        return start_server("--models", models, *flags, env={"TENSORMILL_THREADS": "2"})

    return start


def call(server, network, x, **options):
    """The first output, and how the network ran."""
    with tensormill.Client(server.address, **options) as client:
        return client.run(network, [x])[0], tensormill.last_execution().networks[0]


def cpu_ticks(pid):
    return sum(map(int, process_stat(pid)[11:13]))


def wait_until_busy(pid):
    before = cpu_ticks(pid)
    wait_until(lambda: cpu_ticks(pid) > before + 2, "the run to start")


def call_together(server, network, first, inputs):
    """Holds the worker on `first` until all of `inputs` wait, and gives their futures."""
    pid = worker_pid(server, network)
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(len(inputs) + 1) as pool:
        futures = []
        for x in [first, *inputs]:
            futures.append(pool.submit(call, server, network, x))
            waiting = len(futures)
            wait_until(lambda n=waiting: server.metric("tensormill_queue_depth") == n, "the call")
        os.kill(pid, signal.SIGCONT)
    return futures[1:]


def test_calls_that_wait_are_joined_only_if_the_network_is_declared_safe(serve):
    server = serve(["lookup"], "--batch", "lookup=64", twin=GRAPHS["lookup"])
    inputs = [np.arange(rows) + 10 * rows for rows in (3, 1, 2, 5)]
    for network, size in (("lookup", 4), ("twin", 1)):
        # The first fills a batch by itself, so it cannot be joined however late it is taken.
        futures = call_together(server, network, np.arange(64), inputs)
        for ids, future in zip(inputs, futures, strict=True):
            rows, run = future.result()
            np.testing.assert_array_equal(rows, WEIGHTS[ids])
            assert run.batch_size == size
    assert server.metric("tensormill_network_batch_size_sum", network="lookup") == 5
    assert server.metric("tensormill_network_duration_seconds_count", network="lookup") == 2


def test_one_bad_call_does_not_fail_its_batch(serve):
    server = serve(["lookup"], "--batch", "lookup")
    good, bad = call_together(server, "lookup", np.arange(16), [np.array([7]), np.array([999])])
    np.testing.assert_array_equal(good.result()[0], WEIGHTS[[7]])
    with pytest.raises(tensormill.InvalidArgumentError, match="idx=999"):
        bad.result()


def test_a_network_whose_rows_prove_not_to_match_is_no_longer_joined(serve):
    total = "(float[N] x) => (float[1] y) { y = ReduceSum(x) }"
    server = serve([], "--batch", "total", total=total)
    inputs = [np.float32([1, 2]), np.float32([5])]
    futures = call_together(server, "total", np.ones(16, np.float32), inputs)
    assert [future.result()[0].tolist() for future in futures] == [[3], [5]]
    assert "--batch is off for it" in server.log


def test_a_second_slot_gets_a_worker_of_its_own_when_calls_wait(serve):
    server = serve(["lookup"], "--threads", "2", "--network-threads", "1")
    first = worker_pid(server, "lookup")
    call(server, "lookup", np.array([1]))
    assert worker_pid(server, "lookup") == first
    os.kill(first, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(call, server, "lookup", np.array([1]))
        wait_until(lambda: server.metric("tensormill_queue_depth") == 1, "the call")
        np.testing.assert_array_equal(call(server, "lookup", np.array([2]))[0], WEIGHTS[[2]])
        os.kill(first, signal.SIGCONT)
    np.testing.assert_array_equal(held.result()[0], WEIGHTS[[1]])


def test_state_does_not_expire_while_its_request_waits_for_a_network(serve):
    server = serve(["lookup"])
    request = tensormill.Request()
    rows = request.model("lookup", [request.input("ids")])
    request.output(request.map(request.input("old"), rows, "add"), "total")
    state = tensormill.Resident("total", ttl=3)
    pid = worker_pid(server, "lookup")
    with tensormill.Client(server.address) as client, ThreadPoolExecutor(1) as pool:
        client.put_resident(state, np.ones((1, 5), np.float32))
        os.kill(pid, signal.SIGSTOP)
        future = pool.submit(client.run, request, [np.array([1]), state], out={"total": state})
        time.sleep(4.5)
        os.kill(pid, signal.SIGCONT)
        future.result()
        np.testing.assert_array_equal(client.get_resident("total"), WEIGHTS[[1]] + 1)


def test_a_worker_that_is_killed_in_a_run_is_replaced_and_the_call_answered(serve):
    server = serve(["lookup"])
    pid = worker_pid(server, "lookup")
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call, server, "lookup", np.array([4]))
        wait_until(lambda: server.metric("tensormill_queue_depth") == 1, "the call")
        os.kill(pid, signal.SIGKILL)
    np.testing.assert_array_equal(future.result()[0], WEIGHTS[[4]])
    assert server.metric(RESTARTS, network="lookup", reason="died") == 1
    assert "died of signal 9" in server.log


def test_a_replacement_never_serves_other_weights_in_silence(serve, tmp_path):
    server = serve(["negate", "lookup"])
    other = write_networks(tmp_path / "new", "count") / "count.onnx"
    (tmp_path / "negate.onnx").write_bytes(other.read_bytes())
    other.rename(tmp_path / "lookup.onnx")
    for network in ("negate", "lookup"):
        os.kill(worker_pid(server, network), signal.SIGKILL)
    np.testing.assert_array_equal(call(server, "lookup", np.array([4]))[0], WEIGHTS[[4]])
    with pytest.raises(tensormill.UnavailableError, match="its files have changed"):
        call(server, "negate", np.array([True]))
    assert 'tensormill_network_up{network="negate"} 0' in server.metrics()


def test_a_worker_that_hangs_is_replaced(serve):
    server = serve(["count"], "--network-hang-seconds", "2")
    with pytest.raises(tensormill.UnavailableError, match="gave no answer in 2 s"):
        call(server, "count", FOREVER)
    assert call(server, "count", np.array([3]))[0].tolist() == [3]
    assert server.metric(RESTARTS, network="count", reason="hung") == 1


def test_a_run_that_nobody_waits_for_is_stopped_and_its_worker_kept(serve):
    server = serve(["count"], "--network-hang-seconds", "1000")
    with pytest.raises(tensormill.DeadlineExceededError):
        call(server, "count", FOREVER, timeout=1)
    assert call(server, "count", np.array([3]), timeout=60)[0].tolist() == [3]
    assert server.metric(RESTARTS) == 0


def test_an_endless_run_keeps_nothing_else_waiting_and_ends_with_the_server(serve):
    flags = ["--threads", "1", "--network-hang-seconds", "1000", "--grace-seconds", "0"]
    server = serve(["count", "lookup"], *flags)
    pids = [worker_pid(server, network) for network in ("count", "lookup")]
    with ThreadPoolExecutor(2) as pool:
        endless = pool.submit(call, server, "count", FOREVER, timeout=600)
        wait_until_busy(pids[0])
        np.testing.assert_array_equal(call(server, "lookup", np.array([4]))[0], WEIGHTS[[4]])
        with tensormill.Client(server.address) as client:
            assert client.sum(np.ones(5_000_000, np.int32)) == 5_000_000
        assert not endless.done()
        queued = pool.submit(call, server, "count", FOREVER, timeout=600)
        wait_until(lambda: server.metric("tensormill_queue_depth") == 2, "the call")
        assert server.stop() == 0
        wait_until(lambda: not any(map(process_stat, pids)), "the workers to end")
    for future in (endless, queued):
        assert isinstance(future.exception(), tensormill.UnavailableError)


def test_no_worker_outlives_a_server_that_is_killed(serve):
    server = serve(["lookup"])
    pid = worker_pid(server, "lookup")
    os.kill(pid, signal.SIGSTOP)  # so that it cannot see its socket close
    server.stop(signal.SIGKILL)
    wait_until(lambda: process_stat(pid) is None, "the worker to end")


def test_no_worker_that_is_suspended_as_it_starts_outlives_the_server(serve):
    server = serve(["count", "lookup"], "--threads", "1", twin=GRAPHS["lookup"])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call, server, "count", FOREVER, timeout=5)
        wait_until_busy(worker_pid(server, "count"))
        old = {worker_pid(server, network) for network in ("lookup", "twin")}
        for pid in old:
            os.kill(pid, signal.SIGKILL)

        def workers():
            lists = Path(f"/proc/{server.pid}/task").glob("*/children")
            found = {int(pid) for path in lists for pid in path.read_text().split()} - old
            return len(found) == 3 and found

        pids = wait_until(workers, "the replacements")
        server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(process_stat, pids)), "the workers to end")


@pytest.mark.skipif(SANITIZED, reason="ASan keeps freed memory aside")
def test_a_call_that_fits_alone_succeeds_whatever_earlier_ones_left_in_the_arena(serve):
    server = serve(["hog"], "--network-limit", "400MiB")
    for millions in (10, 20, 40, 60, 60, 60):
        assert call(server, "hog", np.array([millions * 10**6]))[0] == 1


def test_a_worker_finishes_its_calls_when_the_whole_group_is_told_to_stop(serve):
    server = serve(["lookup"])
    for how in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.kill(worker_pid(server, "lookup"), how)
    call(server, "lookup", np.array([4]))
    assert server.metric(RESTARTS) == 0


def test_a_worker_that_outgrows_the_limit_is_replaced_and_the_others_are_kept(serve):
    server = serve(["hog", "lookup"], "--network-limit", "400MiB")
    with pytest.raises(tensormill.ResourceExhaustedError, match="400 MiB; --network-limit"):
        call(server, "hog", np.array([250_000_000]))
    assert call(server, "hog", np.array([10]))[0] == 1
    assert server.metric(RESTARTS) == server.metric(RESTARTS, network="hog", reason="memory") == 1
    assert 0 < server.metric("tensormill_memory_bytes", kind="networks") < 400 << 20
    for _ in range(7):
        with pytest.raises(tensormill.ResourceExhaustedError):
            call(server, "hog", np.array([250_000_000]))
    assert call(server, "hog", np.array([10]))[0] == 1
