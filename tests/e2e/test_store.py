"""Resident tensors outlast the server."""

import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import wait_until
from raw import Stub, fails
from state import add_one, delete, get, listing, put, store_info

X = np.arange(1 << 18, dtype=np.int64).reshape(512, 512)


def files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def wait_for_save(server):
    wait_until(lambda: server.metric("tensormill_store_unsaved_seconds") == 0, "a save")


@pytest.fixture
def stored(start_server, tmp_path):
    """The directory of a stopped server that held X."""
    directory = tmp_path / "störe ?%20#"
    server = start_server("--state-dir", directory)
    with Stub(server.address) as stub:
        put(stub, "x", X)
    assert server.stop() == 0
    return directory


def test_a_heatmap_goes_on_after_a_stop_and_sighup_is_no_stop(start_server, placement, gpu_module):
    server = start_server(gpu_module=gpu_module if placement.name == "gpu" else "none")
    location = "GPU" if placement.name == "gpu" else "HOST"
    with Stub(server.address) as stub:
        assert not server.state_home.exists()
        for _ in range(100):
            stub.run(*add_one("heat", 4, 2, location=location))
        put(stub, "large", X, location=location)
    server.restart()
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "SIGHUP" in server.log, "the log to tell of it")
    with Stub(server.address) as stub:
        placement.check(listing(stub)["heat"].device)
        for _ in range(10):
            [info] = stub.run(*add_one("heat", 4, 2)).residents
        assert (get(stub, "heat").tolist(), info.version) == ([0, 0, 110, 0], 110)
        assert_array_equal(get(stub, "large"), X)
        directory = Path(store_info(stub).directory)
    assert directory.parent == server.state_home / "tensormill"
    assert [
        path.name for path in [directory, *directory.iterdir()] if path.stat().st_mode & 0o77
    ] == []


def test_a_tensor_waits_on_the_host_for_its_gpu(start_server, gpu_module, tmp_path):
    devices = []
    for count, module in enumerate((gpu_module, "none", gpu_module), 1):
        server = start_server("--state-dir", tmp_path, gpu_module=module)
        with Stub(server.address) as stub:
            place = {"location": "GPU"} if count == 1 else {}
            devices.append(stub.run(*add_one("heat", 1, **place)).residents[0].device)
            assert get(stub, "heat") == count
        server.stop()
    assert devices[0] == devices[2] != devices[1] == "cpu"


def test_every_kind_of_tensor_and_name_comes_back(start_server):
    kinds = [
        "?",
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        "f2",
        ml_dtypes.bfloat16,
        "f4",
        "f8",
    ]
    tensors = {np.dtype(kind).name: np.arange(6).astype(kind).reshape(2, 3) for kind in kinds}
    tensors |= {
        "scalar": np.float32(np.nan),
        "'; --\n": np.zeros((0, 3)),
        "a\0b": X,
        "a\0c": -X,
        "é": X[0],
        "1e3": X[1],
    }
    server = start_server()
    with Stub(server.address) as stub:
        for name, x in tensors.items():
            put(stub, name, x, ttl_seconds=3600)
        before = listing(stub)
    server.restart()
    with Stub(server.address) as stub:
        assert listing(stub) == before
        assert [
            name for name, x in tensors.items() if get(stub, name).tobytes() != x.tobytes()
        ] == []


def test_what_is_deleted_expired_or_transient_stays_away_and_no_version_repeats(start_server):
    server = start_server()
    names = ["deleted", "expired", "transient", "made transient"]
    with Stub(server.address) as stub:
        assert [put(stub, name, [1], durable=True) for name in ("deleted", "made transient")] == [
            1,
            1,
        ]
        put(stub, "transient", [1], transient=True)
        put(stub, "made transient", [1], transient=True)
        put(stub, "expired", [1], ttl_seconds=0.2, durable=True)
        delete(stub, "deleted")
        with fails("INVALID_ARGUMENT", "transient"):
            put(stub, "transient", [1], durable=True)
    server.restart()
    with Stub(server.address) as stub:
        wait_until(lambda: not listing(stub), "the last to expire")
        assert min(put(stub, name, [2]) for name in names) > 1
        assert put(stub, "never used", [2]) == 1


@pytest.mark.parametrize("flags", [[], ["--state-dir", "off"]], ids=["saved", "off"])
def test_a_stale_version_does_not_fit_a_tensor_that_is_made_anew(start_server, flags):
    with Stub(start_server(*flags).address) as stub:
        assert put(stub, "x", [1]) == 1
        delete(stub, "x")
        put(stub, "x", [2], if_version=0)
        with fails("ABORTED"):
            put(stub, "x", [3], if_version=1)
        assert get(stub, "x") == 2


def test_a_crash_keeps_what_was_durable_and_repeats_no_version_of_the_rest(start_server):
    server = start_server("--save-seconds", "1000")
    with Stub(server.address) as stub:
        put(stub, "kept", X, durable=True)
        assert [put(stub, "kept", -X), put(stub, "new", X)] == [2, 1]
    server.restart(signal.SIGKILL)
    with Stub(server.address) as stub:
        assert_array_equal(get(stub, "kept"), X)
        assert list(listing(stub)) == ["kept"]
        assert put(stub, "kept", X, if_version=1) > 2
        assert put(stub, "new", X) > 1
        assert put(stub, "never used", X) == 1


def test_with_the_store_off_nothing_is_written(start_server):
    server = start_server("--state-dir", "off")
    with Stub(server.address) as stub:
        put(stub, "x", X)
        assert store_info(stub).directory == ""
        with fails("FAILED_PRECONDITION", "--state-dir off"):
            put(stub, "x", X, durable=True)
    server.stop()
    assert not server.state_home.exists()


def test_only_what_has_changed_is_written(start_server, stored):
    before = files(stored)
    server = start_server("--state-dir", stored)
    with Stub(server.address) as stub:
        assert_array_equal(get(stub, "x"), X)
    server.restart()
    assert files(stored) == before

    def written():
        return int(Path(f"/proc/{server.pid}/io").read_text().split()[3])

    with Stub(server.address) as stub:
        stub.run(*add_one("large", 4 << 20, durable=True))
        start = written()
        stub.run(*add_one("large", 4 << 20, 3 << 20, durable=True))
        assert written() - start < 4 << 20 < 32 << 20 < start
        delete(stub, "large")
        put(stub, "small", [1], durable=True)
    assert (stored / "tensors.db").stat().st_size < 4 << 20


def flip_an_element(path):
    data = bytearray(path.read_bytes())
    data[data.index(X[300, :4].tobytes())] ^= 1
    path.write_bytes(data)


def cut(share):
    return lambda path: path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def run_sql(statement):
    def run(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)
        # The last connection to close takes an empty log with it.
        Path(f"{path.parent}/versions.db-wal").touch()

    return run


@pytest.mark.parametrize(
    ("file", "spoil", "cause"),
    [
        ("tensors.db", flip_an_element, 'is damaged: resident tensor "x" has elements'),
        ("tensors.db", cut(0.5), "is damaged"),
        ("tensors.db", cut(0), "is damaged"),
        ("tensors.db", lambda path: path.write_text("notes" * 999), "is damaged"),
        ("tensors.db", run_sql("UPDATE tensors SET shape = '1024,256'"), "is damaged"),
        ("tensors.db", run_sql("DELETE FROM tensors"), "is damaged"),
        ("tensors.db", run_sql("DELETE FROM chunks WHERE position = 1"), "is damaged"),
        ("tensors.db", run_sql("PRAGMA user_version = 2"), "cannot be read: .* newer release"),
        ("versions.db", cut(0.5), "is damaged"),
        ("versions.db", run_sql("PRAGMA user_version = 2"), "cannot be read: .* newer release"),
    ],
)
def test_a_store_that_cannot_be_trusted_is_refused_and_left_alone(
    start_server, stored, file, spoil, cause
):
    spoil(stored / file)
    before = files(stored)
    with pytest.raises(RuntimeError, match=f"{file} {cause}"):
        start_server("--state-dir", stored)
    assert files(stored) == before


def test_so_is_one_that_is_too_large_or_held(start_server, stored):
    before = files(stored)
    with pytest.raises(RuntimeError, match=r"tensors\.db cannot be read: .*--resident-limit"):
        start_server("--state-dir", stored, "--resident-limit", "1MiB")
    start_server("--state-dir", stored)
    with pytest.raises(RuntimeError, match=r"störe.*another server holds it"):
        start_server("--state-dir", stored)
    assert files(stored) == before


def test_a_new_store_is_held_from_the_start(start_server, tmp_path):
    start_server("--state-dir", f"{tmp_path}/new/")
    with pytest.raises(RuntimeError, match="another server holds it"):
        start_server("--state-dir", tmp_path / "new")


def test_a_store_that_is_removed_is_missed(start_server):
    server = start_server()
    with Stub(server.address) as stub:
        put(stub, "x", X, durable=True)
        shutil.rmtree(server.state_home)
        with fails("DATA_LOSS", "removed"):
            put(stub, "x", -X, durable=True)
    assert server.stop() == 1


def test_notes_of_versions_that_are_lost_let_none_repeat(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path, "--save-seconds", "1000")
    with Stub(server.address) as stub:
        assert put(stub, "x", [1]) == 1
    server.stop(signal.SIGKILL)
    cut(0.9)(tmp_path / "versions.db-wal")
    server.start()
    with Stub(server.address) as stub:
        assert put(stub, "x", [2]) > 1


def test_a_store_that_cannot_be_made_is_reported_and_the_server_serves(start_server, tmp_path):
    (tmp_path / "file").touch()
    server = start_server(env={"XDG_STATE_HOME": str(tmp_path / "file")})
    assert "cannot be saved in" in server.log
    assert server.metric("tensormill_store_failing") == 1
    with Stub(server.address) as stub:
        assert "Not a directory" in store_info(stub).failure
        assert [put(stub, "x", X), put(stub, "x", X), put(stub, "y", X)] == [1, 2, 1]
    assert server.stop() == 1
    assert "the last changes to resident tensors are lost" in server.log
    server.start()
    assert server.stop() == 0, "it had nothing to lose"


@pytest.mark.parametrize("recovers", [False, True])
def test_a_full_disk_keeps_the_last_good_state(start_server, recovers):
    server = start_server("--save-seconds", "0.1")
    large = np.tile(X, 4)
    with Stub(server.address) as stub:
        put(stub, "x", X, durable=True)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4 << 20, resource.RLIM_INFINITY))
        with fails("DATA_LOSS", "only in memory"):
            put(stub, "x", -large, durable=True)
        assert_array_equal(get(stub, "x"), -large)
        assert server.metric("tensormill_store_failing") == 1
        assert store_info(stub).failure in server.log
        if recovers:
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            wait_until(lambda: not store_info(stub).failure, "a save to succeed")
            wait_for_save(server)
    server.restart(signal.SIGKILL)
    with Stub(server.address) as stub:
        assert_array_equal(get(stub, "x"), -large if recovers else X)


def test_versions_that_a_full_disk_could_not_record_do_not_repeat(start_server):
    server = start_server()
    with Stub(server.address) as stub:
        put(stub, "old", [1], durable=True)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        first = put(stub, "new", [1])
        delete(stub, "new")
        second = put(stub, "new", [1])
    server.restart(signal.SIGKILL)
    with Stub(server.address) as stub:
        assert first < second < put(stub, "new", [1])


def test_nor_do_those_of_a_store_that_cannot_even_be_marked(start_server, stored):
    server, marker = start_server("--state-dir", stored), stored / "versions.boot"
    before = files(stored)
    # As on a read-only disk, nothing can be written or removed.
    marker.unlink()
    marker.mkdir()
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    with Stub(server.address) as stub:
        unrecorded = put(stub, "x", [1])
    server.stop(signal.SIGKILL)
    marker.rmdir()
    marker.write_bytes(before[marker.name])
    server.start()
    with Stub(server.address) as stub:
        assert put(stub, "x", [2]) == 2 != unrecorded


def test_the_first_format_is_read(start_server, tmp_path):
    """A store as the manual describes it, with checksums that the first release of it wrote."""
    with closing(sqlite3.connect(tmp_path / "tensors.db")) as database:
        database.executescript((Path(__file__).parent / "store_v1.sql").read_text())
    with Stub(start_server("--state-dir", tmp_path).address) as stub:
        assert_array_equal(get(stub, "heat"), np.float32([[1, 2, 3], [4, 5, 6]]), strict=True)
        assert listing(stub)["heat"].version == 2
        assert put(stub, "heat", 0) > 2
