"""The access rules, and segments that change under the server."""

import contextlib
import os
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from harness import wait_until
from raw import LARGE, SUM, Stub, array, fails, occupied, ones, request, typed, wait_for_queue

X = np.arange(16, dtype=np.float32)


def named(name):
    return typed([4], shared_memory={"name": name})


def total(stub, segment, count, **fields):
    return array(stub.run([segment.input([count])], [SUM], **fields).outputs[0])


def test_offsets_and_strides(placement, make_segment):
    source, target = make_segment(X), make_segment(-np.ones(12, np.float32))
    view = source.input([2, 3], offset=52, strides=[4, -16])
    with Stub(placement.server.address) as stub:
        output = target.output(offset=4, strides=[24, 8])
        reply = stub.run([view], outputs=[output], placement=placement.name.upper())
    placement.check(reply.execution.device)
    assert target.read().tolist() == [-1, 13, -1, 9, -1, 5, -1, 14, -1, 10, -1, 6]
    assert_array_equal(source.read(), X)


def test_a_name_outside_the_globs_is_refused_whether_or_not_it_exists(stub, make_segment):
    other = make_segment(X, prefix="neighbour-")
    for name in (other.name, other.name + "-none"):
        with fails("PERMISSION_DENIED", name, "tensormill-*", "--shm-read"):
            stub.run([named(name)])


def test_reading_and_writing_are_allowed_apart(start_server, make_segment):
    frame, result = make_segment(X, prefix="camera-"), make_segment(X, prefix="result-")
    server = start_server("--shm-read", "camera-*", "--shm-write", "result-*")
    with Stub(server.address) as stub:
        stub.run([frame.input([16])], [SUM], [result.output()])
        assert result.read()[0] == X.sum()
        with fails("PERMISSION_DENIED", frame.name, "--shm-write"):
            stub.run([ones(16)], outputs=[frame.output()])
    assert_array_equal(frame.read(), X)


def test_tcp_peers_need_a_flag(server, start_server, make_segment):
    segment = make_segment(X)
    with Stub(server.tcp_address) as stub, fails("PERMISSION_DENIED", "--shm-allow-tcp"):
        total(stub, segment, 16)
    with Stub(start_server("--shm-allow-tcp").tcp_address) as stub:
        assert total(stub, segment, 16) == X.sum()


def test_paths_and_links_are_refused(stub, make_segment):
    own, other = make_segment(X), make_segment(X, prefix="neighbour-")
    for path in (str(own.path), f"{own.name}/../{other.name}", f"{own.name}\0"):
        with fails("INVALID_ARGUMENT", "is a path"):
            stub.run([named(path)])
    assert array(stub.run([named("/" + own.name)]).outputs[0]).tolist() == [0, 1, 2, 3]
    for link, word in ((own.path.symlink_to, "symbolic link"), (own.path.hardlink_to, "hard link")):
        own.path.unlink()
        link(other.path)
        with fails("INVALID_ARGUMENT", word):
            stub.run([named(own.name)])


@pytest.mark.parametrize(
    ("shape", "view", "words"),
    [
        ([17], {}, ["68", "past the end", "64"]),
        ([16], {"offset": 4}, ["past the end"]),
        ([1], {"offset": 2**64 - 4}, ["past the end"]),
        ([2], {"strides": [64]}, ["past the end"]),
        ([2], {"strides": [-4]}, ["before the start"]),
        ([5], {"strides": [2**62]}, []),
        ([4], {"max_bytes": 15}, ["16", "15"]),
        ([4], {"offset": 2}, ["multiple of 4"]),
        ([4], {"strides": [6]}, ["multiples of 4"]),
        ([2, 2], {"strides": [4]}, ["one for each axis"]),
    ],
)
def test_a_view_must_fit_its_segment(stub, make_segment, shape, view, words):
    segment = make_segment(X)
    with fails("INVALID_ARGUMENT", "input 0", *words):
        stub.run([segment.input(shape, **view)])
    with fails("INVALID_ARGUMENT", "output 0", *words):
        stub.run([typed(shape, fill={})], outputs=[segment.output(**view)])
    assert_array_equal(segment.read(), X)


def test_an_output_must_not_overlap(stub, make_segment):
    segment = make_segment(X)
    with fails("INVALID_ARGUMENT", "overlap", "input 0"):
        stub.run([segment.input([8])], outputs=[segment.output(offset=28)])
    with fails("INVALID_ARGUMENT", "overlap", "output 0"):
        stub.run([ones(2), ones(2)], outputs=[segment.output(), segment.output(offset=4)])
    with fails("INVALID_ARGUMENT", "overlap"):
        stub.run([ones(2)], outputs=[segment.output(strides=[0])])
    stub.run([segment.input([8])], outputs=[segment.output(offset=32)])
    assert segment.read().tolist() == [*range(8)] * 2


def test_a_later_request_never_reads_the_old_segment(placement, make_segment):
    count = 1 << 14
    segment = make_segment(np.full(count, 1, np.float32))
    with Stub(placement.server.address) as stub:

        def mean(count=count):
            # A segment is registered with a GPU only once it has been left alone for a moment.
            at_once = total(stub, segment, count, placement=placement.name.upper())
            time.sleep(0.05)
            assert total(stub, segment, count, placement=placement.name.upper()) == at_once
            return at_once / count

        assert mean() == 1
        segment.recreate(np.full(count, 2, np.float32))
        assert mean() == 2
        segment.write(np.full(count, 3, np.float32))  # Truncates, and grows again.
        assert mean() == 3
        os.truncate(segment.path, 64)
        with fails("INVALID_ARGUMENT", "past the end"):
            mean()
        assert mean(16) == 3
        segment.write(np.full(2 * count, 4, np.float32))
        assert mean(2 * count) == 4
        segment.path.unlink()
        with fails("NOT_FOUND", segment.name):
            mean()
    assert not segment.path.exists()


@contextlib.contextmanager
def held_in_queue(server, message):
    """Gives a future whose request has mapped its segments, and runs when the block is left."""
    with Stub(server.address) as stub:
        with occupied(server):
            future = stub.unary.future(message, timeout=120)
            wait_for_queue(server, 1)
            yield future
        future.exception()


@pytest.mark.parametrize("size", [0, 4096, 4 * LARGE - 4], ids=["all", "most", "one element"])
@pytest.mark.parametrize("end", ["input", "output"])
def test_truncation_in_mid_request_aborts_it(narrow_server, make_segment, name, end, size):
    segment = make_segment(np.ones(LARGE, np.float32))
    kept = {"name": "x", "resident": {"name": name}}
    if end == "input":
        message = request([segment.input([LARGE]) | {"name": "x"}], outputs=[kept])
    else:
        message = request([ones(LARGE) | {"name": "x"}], outputs=[kept, segment.output()])
    with held_in_queue(narrow_server, message) as future:
        os.truncate(segment.path, size)
    with fails("ABORTED", f"{end} ", "truncated"):
        future.result()
    assert segment.path.stat().st_size == size

    with Stub(narrow_server.address) as stub:
        with fails("NOT_FOUND"):
            stub.run([{"resident": {"name": name}}])
        segment.write(X)
        assert total(stub, segment, 16) == X.sum()


@pytest.mark.parametrize("change", ["unlinked", "recreated"])
def test_a_request_keeps_the_segment_that_it_began_with(narrow_server, make_segment, change):
    segment = make_segment(np.ones(LARGE, np.float32))
    with held_in_queue(narrow_server, request([segment.input([LARGE])], [SUM])) as future:
        segment.path.unlink()
        if change == "recreated":
            segment.write(X)
            with Stub(narrow_server.address) as stub:
                assert total(stub, segment, 16) == X.sum()
    assert array(future.result().outputs[0]) == LARGE


@contextlib.contextmanager
def meanwhile(disturb):
    """Calls `disturb` again and again in another thread."""
    stop = threading.Event()

    def loop():
        while not stop.wait(0.0002):
            disturb()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_segment_that_keeps_shrinking_and_vanishing_only_fails_requests(placement, make_segment):
    count = 1 << (13 if placement.emulated else 20)
    x = np.ones(count, np.float32)
    source, target = make_segment(x), make_segment(x)
    turns = iter(range(10**9))

    def disturb():
        turn = next(turns)
        segment = (source, target)[turn % 2]
        (segment.recreate if turn % 7 == 0 else segment.write)(x)

    where = placement.name.upper()
    message = request([source.input([count])], [{"reorder": {"flip": [0]}}], [target.output()])
    message.placement = getattr(message, where)
    with Stub(placement.server.address) as stub:
        with meanwhile(disturb):
            codes = {stub.unary.future(message, timeout=60).code().name for _ in range(200)}
        assert codes <= {"OK", "ABORTED", "INVALID_ARGUMENT", "NOT_FOUND"}
        source.write(x * 2)
        placement.check(stub.unary(message, timeout=60).execution.device)
    assert_array_equal(target.read(), x * 2)


@pytest.mark.parametrize("op", ["scatter", "gather"])
def test_indices_that_change_in_mid_request_never_lead_out_of_bounds(placement, make_segment, op):
    count = 1 << (10 if placement.emulated else 17)
    segment, target = make_segment(np.zeros(count, np.int64)), make_segment(np.zeros(count + 64))
    live = np.memmap(segment.path, np.int64, "r+")
    values = iter(
        [[1 << 40, 3, 2, 1, 20, 0, 5, 7, -(1 << 40), 6, 4, 3][i % 12] for i in range(10**5)]
    )
    step = {op: {"mode": "ELEMENTS", **({"reduction": "ADD"} if op == "scatter" else {})}}
    inputs = [ones(8, "FLOAT64"), segment.input([count], "INT64")]
    inputs += [ones(count, "FLOAT64")] * (op == "scatter")
    message = request(inputs, [step], [target.output()], placement=placement.name.upper())
    size, sum_if_done = (8, 8 + count) if op == "scatter" else (count, count)

    outcomes = []
    with Stub(placement.server.address) as stub, meanwhile(lambda: live.fill(next(values, 0))):

        def attempt():
            try:
                placement.check(stub.unary(message, timeout=60).execution.device)
                assert target.read(np.float64)[:size].sum() == sum_if_done
                outcomes.append("OK")
            except grpc.RpcError as error:
                outcomes.append(error.code().name)
            return len(outcomes) >= 100 and len(set(outcomes)) > 1

        wait_until(attempt, "both good and bad indices to be seen", 120)
    assert set(outcomes) == {"OK", "INVALID_ARGUMENT"}
    assert not target.read(np.float64)[size:].any()


def test_mappings_of_dead_segments_are_let_go(placement, make_segment):
    maps = Path(f"/proc/{placement.server.pid}/maps")
    live, dead = make_segment(X), make_segment(X)
    with Stub(placement.server.address) as stub:
        for segment in (live, dead, live):
            total(stub, segment, 16, placement=placement.name.upper())
    assert [maps.read_text().count(segment.name) for segment in (live, dead)] == [1, 1]
    dead.path.unlink()
    wait_until(lambda: dead.name not in maps.read_text(), "the mapping to go")
    assert live.name in maps.read_text()


@pytest.mark.parametrize("route", ["direct", "grpc"])
def test_segments_are_described_under_the_rules_for_reading(start_server, make_segment, route):
    server = start_server("--shm-read", "neighbour-*", "--shm-allow-tcp")
    granted, other = make_segment(X, prefix="neighbour-"), make_segment(X, prefix="secret-")
    path = Path("/dev/shm", granted.name)
    with tensormill.Client(server.address if route == "direct" else server.tcp_address) as client:
        for _ in range(2):
            file = path.stat()
            expected = {granted.name: (file.st_size, file.st_ino, file.st_mtime_ns)}
            assert client.stat_segments("neighbour-missing", granted.name) == expected
            os.utime(path, ns=(0, 12345))
        path.unlink()
        path.write_bytes(b"new")
        assert client.stat_segments(granted.name)[granted.name][:2] == (3, path.stat().st_ino)
        for name in (other.name, "secret-missing"):
            with pytest.raises(tensormill.PermissionDeniedError, match="--shm-read"):
                client.stat_segments(granted.name, name)
        with pytest.raises(tensormill.InvalidArgumentError, match="is a path"):
            client.stat_segments("neighbour-/../secret")
        with pytest.raises(tensormill.InvalidArgumentError, match="257 names"):
            client.stat_segments(*[granted.name] * 257)
