"""The `tensormill` command reads what numpy saves, and never harms a file."""

import io
import os
import resource
import signal
import stat
from pathlib import Path

import numpy as np
import pytest

from command import Command
from harness import wait_until

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def with_header(text, array=X):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + array.tobytes()


@pytest.fixture
def cli(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return Command(server.address, tmp_path)


def assert_read_as(cli, content, array, flags=""):
    """Copies a file through the server, which gives it back little-endian."""
    (cli.directory / "in.npy").write_bytes(content)
    cli(f"reorder in.npy -o out.npy {flags}")
    plain = array.astype(array.dtype.newbyteorder("<"), order="C")
    np.testing.assert_array_equal(cli.load("out.npy"), plain, strict=True)


@pytest.mark.parametrize(
    "code", ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_every_dtype_in_either_byte_order_and_layout(cli, code):
    for byte_order, layout in ("<F", ">C"):
        array = (X * 9).astype(np.uint8).astype(byte_order + code, order=layout)
        assert_read_as(cli, saved(array), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_format_version(cli, version):
    assert_read_as(cli, saved(X, version), X)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (2, 1, 3, 1, 2, 1, 2, 3)])
def test_scalars_empty_arrays_and_eight_axes(cli, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(">f8", order="F")
    assert_read_as(cli, saved(array), array)


@pytest.mark.parametrize("flags", ["", "--inline"])
@pytest.mark.parametrize("rows", [50, 1000])
def test_large_fortran_arrays_on_every_route(cli, rows, flags):
    array = np.arange(rows * 300).reshape(rows, 100, 3).astype(">i4", order="F")
    assert_read_as(cli, saved(array), array, flags)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }   \n",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2, 3, 4)}",
        '{"shape":(2,3,4,),"fortran_order":False,"descr":"=f4"}',
    ],
)
def test_headers_of_python_2_and_other_writers(cli, header):
    assert_read_as(cli, with_header(header), X)


SPELLINGS = """? b B h H i I l L q Q p P e f d >f <h bool int8 int16 int32 int64 uint8 uint16 uint32
    uint64 float16 float32 float64 byte ubyte short ushort intc uintc int uint long ulong longlong
    ulonglong intp uintp half single double float"""


def test_every_spelling_of_a_dtype_that_numpy_reads(cli):
    for descr in SPELLINGS.split():
        array = X.astype(descr)
        header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2, 3, 4)}}"
        assert_read_as(cli, with_header(header, array), array)


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def with_descr(descr):
    return with_header(f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2, 3, 4)}}")


REFUSED = {
    'holds an unknown type ("float33")': with_descr("float33"),
    'holds long doubles ("float128")': with_descr("float128"),
    'holds dates ("datetime64[s]")': with_descr("datetime64[s]"),
    "holds Python objects": saved(np.array([{}])),
    "holds a structured array": saved(np.zeros(2, [("größe→", "f4"), ("n", "i4")]), (3, 0)),
    'holds strings ("<U3")': saved(["abc"]),
    'holds strings ("|S3")': saved([b"abc"]),
    "holds complex numbers": saved([1j]),
    "holds dates": saved(np.zeros(1, "M8[s]")),
    "holds long doubles": saved(np.zeros(1, np.longdouble)),
    "holds raw bytes": saved(np.zeros(1, "V2")),
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "has a header of 4294967295 bytes": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
    "is empty": b"",
    "is not a .npy, .npz, .safetensors, JPEG or PNG file": b"1,2,3\n4,5,6\n",
    "is truncated: it ends within its header": saved(X)[:50],
    "is truncated: it has 95 of the 96 bytes": saved(X)[:-1],
    "is truncated: it has 96 of the 4000000000 bytes": with_shape("(1000000000,)"),
    "has more after its float32[2, 3, 4]": saved(X) * 2,
    "has .npy format 4.0": b"\x93NUMPY\x04\x00" + saved(X)[8:],
    "the header is damaged": with_shape("(2, three)"),
    "shape is [-2, -12]": with_shape("(-2, -12)"),
    "shape [4294967296, 4294967296] overflows": with_shape("(4294967296, 4294967296)"),
    "shape has 9 axes": saved(np.zeros((1,) * 9)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(cli, cause):
    (cli.directory / "in.npy").write_bytes(REFUSED[cause])
    assert f"in.npy: {cause}" in cli.error("reorder in.npy -o out.npy")
    assert f"standard input: {cause}" in cli.error("reorder -", stdin=REFUSED[cause])


def test_pipes(cli):
    done = cli.run("reorder - --flip 0 -o -", stdin=saved(X))
    np.testing.assert_array_equal(np.load(io.BytesIO(done.stdout)), X[::-1], strict=True)
    assert "standard input can give one input" in cli.error("map add - -", stdin=saved(X))
    with open("/dev/full", "wb") as full:
        assert "No space left" in cli.error("reduce sum x.npy", stdout=full)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reorder absent.npy", "absent.npy: cannot open it: No such file"),
        ("reorder folder", "folder: cannot read it: Is a directory"),
        ("reorder x.npy -o x.npy", "output x.npy would overwrite input x.npy"),
        ("map add float32:1 x.npy -o folder/../x.npy", "would overwrite input x.npy"),
        ("reorder x.npy -o soft.npy", "would overwrite input x.npy"),
        ("reorder soft.npy -o hard.npy", "would overwrite input soft.npy"),
        ("topk x.npy -k 1 -o out.npy -o ./out.npy", "two outputs would be written to ./out.npy"),
        ("topk x.npy -k 1 -o out.npy -o absent/v.npy", "cannot write absent/v.npy: No such file"),
        ("reorder x.npy -o folder", "cannot write folder: Is a directory"),
        ("reorder x.npy --flip 9 -o out.npy", "step 0"),
        ("topk bfloat16[2]:1 -k 1 -o out.npy -o v.npy", "no bfloat16"),
    ],
)
def test_no_file_is_harmed(cli, line, message):
    (cli.directory / "folder").mkdir()
    (cli.directory / "soft.npy").symlink_to("x.npy")
    (cli.directory / "hard.npy").hardlink_to(cli.directory / "x.npy")
    (cli.directory / "out.npy").write_bytes(b"an earlier result")
    assert message in cli.error(line)


@pytest.mark.parametrize(
    "name", ["out.jpg", "out.CSV", "out.pt", "out.npz", "out.npy.gz", "out.bin", "out.7z"]
)
def test_a_name_that_promises_another_format_is_refused_before_the_call(cli, name):
    message = cli.error(f"reorder x.npy -o {name} -a unix:absent.sock")
    assert f"output {name} is named as a {Path(name).suffix.lower()} file, expected .npy" in message


@pytest.mark.parametrize("name", ["out", "OUT.NPY", "out.npy.tmp", "frame.001", "tmp.Ab3dE9xYz1"])
def test_a_name_that_promises_no_other_format_is_written(cli, name):
    cli(f"reorder x.npy -o {name}")
    np.testing.assert_array_equal(cli.load(name), X, strict=True)


def test_a_file_that_is_named_as_a_number_is_read(cli):
    cli("reorder x.npy -o 1")
    np.testing.assert_array_equal(cli.result("reorder 1"), X, strict=True)


def test_a_result_that_cannot_be_saved_changes_no_resident(cli, name):
    assert "no bfloat16" in cli.error(f"topk bfloat16[2]:1 -k 1 -o resident:{name} -o v.npy")
    assert cli(f"resident list {name}") == ""


def test_a_write_that_fails_halfway_changes_no_output(cli):
    (cli.directory / "v.npy").write_bytes(b"an earlier result")
    line = "topk float64[100,100]:1 -k 100 --index-dtype uint8 -o i.npy -o v.npy"

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    assert "cannot write v.npy: File too large" in cli.error(line, preexec_fn=limit)


def test_an_output_keeps_its_link_and_its_mode(cli):
    real = cli.directory / "réal name.npy"
    real.touch(0o600)
    (cli.directory / "link.npy").symlink_to(real)
    cli("reorder x.npy -o link.npy")
    np.testing.assert_array_equal(np.load(real), X, strict=True)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_signal_leaves_no_shared_memory(cli):
    np.save(cli.directory / "large.npy", np.zeros(1 << 20))
    os.mkfifo(cli.directory / "never.npy")
    with cli.start("map add large.npy never.npy -o out.npy") as process:
        maps = Path(f"/proc/{process.pid}/maps")
        try:
            # Memory with no name ends with its process.
            wait_until(lambda: "/memfd:tensormill" in maps.read_text(), "the first input")
            assert "/dev/shm" not in maps.read_text()
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
