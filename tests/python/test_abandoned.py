"""Calls that end with no answer, while the server may still be using their memory."""

import asyncio
import errno
import math
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from mirror import BOTH, elements, failure, mapped

ZEROS = np.zeros(5000, np.float32)


def time_out(mirror, first, call):
    first(lambda _: failure(grpc.StatusCode.DEADLINE_EXCEEDED, "too late"))
    with pytest.raises(tensormill.DeadlineExceededError):
        call()


def lose_connection(mirror, first, call):
    first(lambda context: context.cancel())
    call()


def interrupt(mirror, first, call):
    ended = threading.Event()

    def signal_and_hang(context):
        context.add_callback(ended.set)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        ended.wait(60)

    first(signal_and_hang)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
        assert signal.getsignal(signal.SIGUSR1) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert ended.wait(60)


def after_repeats(end):
    """The same ending for a call that has been made before, and so takes the short cut."""

    def end_later(mirror, first, call):
        call()
        call()
        end(mirror, first, call)

    return pytest.param(end_later, id=f"repeated-{end.__name__}")


ENDS = [time_out, lose_connection, interrupt]
ENDINGS = pytest.mark.parametrize("end", [*ENDS, *map(after_repeats, ENDS)])


@pytest.fixture
def held():
    """The server's own views of the input and the output of the request that was abandoned."""
    return []


@pytest.fixture
def first(mirror, held):
    """first(ending) has the mirror map the next request's memory, and then call ending(context)."""

    def arrange(ending):
        def hook(request, context):
            if held:
                return None
            source, view = request.inputs[0], request.outputs[0].shared_memory
            held.extend([elements(source), mapped(view, source)])
            return ending(context)

        mirror.hook = hook

    return arrange


@ENDINGS
def test_a_dropped_result_that_was_out_is_not_reused(client, mirror, first, held, end):
    results = [client.reorder(ZEROS)]
    end(mirror, first, lambda: client.reorder(ZEROS + 1, out=results[0]))
    results.clear()
    mirror.hook = lambda *_: held[1].fill(7)
    results += [client.reorder(ZEROS) for _ in range(4)]
    held[1].fill(7)
    assert [result.max() for result in results] == [0] * 4


@ENDINGS
def test_a_dropped_result_that_was_an_input_is_not_reused(client, mirror, first, held, end):
    results = [client.reorder(ZEROS + 1)]
    end(mirror, first, lambda: client.reorder(results[0]))
    results.clear()
    results += [client.reorder(ZEROS + 2) for _ in range(4)]
    assert_array_equal(held[0], ZEROS + 1)


@ENDINGS
@pytest.mark.parametrize("rows", [1, 3], ids=["whole", "part"])
def test_a_late_write_does_not_reach_out(client, mirror, first, held, end, rows):
    sheet = client.empty((rows, ZEROS.size), ZEROS.dtype)
    sheet[:] = 3
    end(mirror, first, lambda: client.reorder(ZEROS + 3, out=sheet[0]))
    held[1][...] = 7
    assert (sheet == 3).all()
    assert tensormill.is_shared(sheet) == (rows == 1)
    client.reorder(ZEROS + 4, out=sheet[0])
    assert [set(row) for row in client.reorder(sheet)] == [{4}, {3}, {3}][:rows]


def test_a_late_write_does_not_reach_out_when_there_is_no_room_to_move_it(
    client, mirror, first, held, monkeypatch
):
    def refuse(*_):
        raise OSError(errno.ENOMEM, "no memory")

    def fill_up_and_fail(_):
        monkeypatch.setattr(os, "posix_fallocate", refuse)
        return failure(grpc.StatusCode.DEADLINE_EXCEEDED, "too late")

    out = client.empty(ZEROS.size, ZEROS.dtype)
    out[:] = 3
    first(fill_up_and_fail)
    with pytest.raises(tensormill.DeadlineExceededError):
        client.reorder(ZEROS, out=out)
    held[1][...] = 7
    assert (out == 3).all()


def test_a_request_that_provably_did_not_run_leaves_out_shared(client, mirror):
    sheet = client.empty((2, ZEROS.size), ZEROS.dtype)
    client.reorder(ZEROS, out=sheet[0])
    mirror.stop()
    mirror.start()
    client.reorder(ZEROS + 1, out=sheet[0])
    assert tensormill.last_execution().output_routes == ("shared",)
    assert set(sheet[0]) == {1}


def test_interrupts_at_any_moment_never_spoil_a_shared_call(run_script):
    run_script("""
        import contextlib, signal
        sys.unraisablehook = lambda _: None  # An interrupt within a finalizer is lost.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client = tensormill.Client(sys.argv[1])
        x, out = client.empty(5000), client.empty(5000)
        for turn in range(300):
            x[:] = -1
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.0001 + turn * 0.000007)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    client.reorder(client.reorder(x), out=out)
                client.reorder(x)
            x[:], out[:] = turn, 0.5
            result = client.reorder(x)
            assert (set(result), set(out)) == ({turn}, {0.5})
        assert set(client.reorder(x, out=out)) == {turn}
    """)


def test_a_refused_call_leaves_out_shared(client, mirror):
    sheet = client.empty((2, ZEROS.size), ZEROS.dtype)
    mirror.hook = lambda *_: failure(grpc.StatusCode.INVALID_ARGUMENT, "no")
    with pytest.raises(tensormill.InvalidArgumentError):
        client.reorder(ZEROS, out=sheet[0])
    assert tensormill.is_shared(sheet)


def test_another_call_s_part_of_the_array_still_arrives(client, mirror, first, held):
    sheet = client.empty((2, ZEROS.size), ZEROS.dtype)
    arrived, release = threading.Event(), threading.Event()

    def stall(*_):
        arrived.set()
        release.wait(60)

    mirror.hook = stall
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(client.reorder, ZEROS + 5, out=sheet[1])
        assert arrived.wait(60)
        time_out(mirror, first, lambda: client.reorder(ZEROS, out=sheet[0]))
        release.set()
        slow.result()
    held[1][...] = 7
    assert [set(row) for row in sheet] == [{0}, {5}]


def test_out_is_the_caller_s_again_once_a_cancelled_task_has_ended(mirror, first, held):
    arrived, release = threading.Event(), threading.Event()

    def stall(_):
        arrived.set()
        release.wait(60)

    async def main():
        async with tensormill.AsyncClient(mirror.address) as client:
            out = client.empty(ZEROS.shape, ZEROS.dtype)
            first(stall)
            task = asyncio.create_task(client.reorder(ZEROS, out=out))
            assert await asyncio.to_thread(arrived.wait, 60)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            held[1][...] = 7
            assert out.max() == 0

    try:
        asyncio.run(main())
    finally:
        release.set()


@pytest.mark.parametrize(
    "alias", [lambda x: x.view(">i4"), lambda x: x[::-1]], ids=["copied", "in place"]
)
def test_a_call_that_is_sent_again_has_its_first_input(client, mirror, first, held, alias):
    x = client.empty(5000, np.int32)
    x[:] = np.arange(x.size)
    expected = alias(x).astype(np.int32)

    def write_half_and_die(context):
        held[1][:2500] = held[0][:2500]
        context.cancel()

    first(write_half_and_die)
    client.reorder(alias(x), out=x)
    assert len(mirror.requests) == 2
    assert_array_equal(x, expected)


@BOTH
@pytest.mark.parametrize("size", [1, 1 << 18], ids=["small", "large"])
def test_interrupts_at_any_moment_leave_no_connection_open(run_script, size):
    run_script(f"""
        import contextlib, signal, time

        def sockets():
            count = 0
            for name in os.listdir("/proc/self/fd"):
                with contextlib.suppress(OSError):
                    count += os.readlink(f"/proc/self/fd/{{name}}").startswith("socket:")
            return count

        sys.unraisablehook = lambda _: None  # An interrupt within a finalizer is lost.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        import grpc  # Loading it is not what is tested.
        client, before = tensormill.Client(sys.argv[1], shared_memory=False), sockets()
        for turn in range(60):
            assert (client.reorder(x := np.full({size}, turn)) == turn).all()
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.0003 + turn * 0.00005)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    client.reorder(x)
                client.reorder(x)
        client.close()
        give_up = time.monotonic() + 30  # gRPC closes them on threads of its own.
        while sockets() > before and time.monotonic() < give_up:
            time.sleep(0.01)
        assert sockets() == before
    """)


@BOTH
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError, BrokenPipeError])
@pytest.mark.parametrize("repeats", [0, 2])
def test_what_a_handler_raises_cancels_the_call_and_comes_out_of_it(client, mirror, error, repeats):
    ended, client = threading.Event(), client.with_options(timeout=math.inf)
    for _ in range(repeats):
        client.put_resident("x", 1)

    def handler(*_):
        raise error("from the handler")

    def hook(_, context):
        context.add_callback(ended.set)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        ended.wait(60)

    mirror.hook = hook
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error, match="from the handler"):
            client.put_resident("x", 1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert ended.wait(60)
    mirror.hook = lambda *_: None
    assert (client.reorder(5), len(mirror.requests)) == (5, repeats + 2)


@BOTH
def test_a_signal_whose_handler_raises_nothing_leaves_the_call_alone(client, mirror):
    handled = threading.Event()

    def hook(*_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        assert handled.wait(60)

    mirror.hook = hook
    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        assert client.reorder(5) == 5
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert len(mirror.requests) == 1
