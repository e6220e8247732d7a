"""The `tensormill` command's .npz and .safetensors files, against their own libraries."""

import io
import json
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from command import Command

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SEVERAL = {
    "x": X,
    "layer/größe:0": np.int16([1, -2]),
    "empty": np.zeros((0, 2)),
    "one": np.array(7),
}


@pytest.fixture
def cli(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return Command(server.address, tmp_path)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def npz(tensors, save=np.savez):
    save(file := io.BytesIO(), **tensors)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED, **claims):
    """`claims` replace what the archive's directory says of the last member."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        for field, value in claims.items():
            setattr(archive.filelist[-1], field, value)
    return file.getvalue()


def npy(array, shape=None):
    header = np.lib.format.header_data_from_array_1_0(array) | {"shape": shape or array.shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + array.tobytes()


def with_header(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


WRITERS = {
    "savez": npz,
    "savez_compressed": lambda tensors: npz(tensors, np.savez_compressed),
    "safetensors": lambda tensors: safetensors.numpy.save(tensors, {"format": "pt", "shape": "1"}),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_name_picks_a_tensor_from_a_file_or_a_pipe(cli, writer):
    content = WRITERS[writer](SEVERAL)
    (cli.directory / "in.bin").write_bytes(content)
    for name, array in SEVERAL.items():
        same(cli.result(f"reorder in.bin:{name}"), array)
    same(cli.result("reorder -:x", stdin=content), X)
    with (
        open(cli.directory / "in.bin", "rb") as file,
        cli.start("reorder -:one", stdin=file) as run,
    ):
        assert run.communicate(timeout=120) == (b"7\n", b"")
    for line, cause in [("in.bin", "holds 4 tensors"), ("in.bin:y", 'has no tensor "y"')]:
        message = cli.error(f"reorder {line}")
        assert f"in.bin: {cause}" in message
        assert sorted(json.loads(f"[{message.split('one of ')[1]}]")) == sorted(SEVERAL)


@pytest.mark.parametrize("writer", WRITERS)
def test_one_large_tensor_needs_no_name_and_goes_by_shared_memory(cli, writer):
    large = np.arange(1 << 18, dtype=np.int32)
    (cli.directory / "in.bin").write_bytes(WRITERS[writer]({"large": large}))
    assert cli.json("reorder in.bin -o out.npy")["execution"]["input_routes"] == ["shared"]
    same(cli.load("out.npy"), large)


def test_a_path_may_have_colons(cli):
    np.savez(cli.directory / "12:30.npz", a=X, b=-X)
    np.save(cli.directory / "12:30.npz:b.npy", 2 * X)
    np.save(cli.directory / "12:31.npy", 3 * X)
    same(cli.result("reorder 12:30.npz:b"), -X)
    same(cli.result("reorder 12:30.npz:b.npy"), 2 * X)
    same(cli.result("reorder 12:31.npy"), 3 * X)
    assert "absent.npz:a: cannot open it" in cli.error("reorder absent.npz:a")
    assert "x.npy: is a .npy file, whose one tensor has no name" in cli.error("reorder x.npy:a")
    assert "standard input can give one input" in cli.error("map add -:a -:b")


def test_archives_of_other_makers(cli, monkeypatch):
    turned = np.asfortranarray(X).astype(">i4")
    same(cli.result("reorder -:t.npy", stdin=npz({"x": X, "t": turned})), X.astype(np.int32))
    by_finder = zipped({"x.npy": npy(X), "__MACOSX/._x.npy": b"", "notes.txt": b""})
    same(cli.result("reorder -", stdin=by_finder), X)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    (cli.directory / "in.npz").write_bytes(zip64 := npz(SEVERAL, np.savez_compressed))
    assert b"PK\6\6" in zip64
    same(cli.result("reorder in.npz:one"), SEVERAL["one"])


@pytest.mark.parametrize("start", [b"PK", b"\xff\xd8"])
def test_a_header_s_length_is_not_taken_for_another_format(cli, start):
    header = json.dumps({"x": entry(), "f8": entry(dtype="F8_E4M3", data_offsets=[8, 10])})
    content = with_header(header.encode().ljust(int.from_bytes(start, "little")), bytes(10))
    assert content.startswith(start)
    assert cli("reorder -:x", stdin=content) == "[0, 0]\n"


PLAIN = zipped({"x.npy": npy(X)}, zipfile.ZIP_STORED)
NOISE = np.random.default_rng(0).bytes(1 << 21)
VAST = npy(np.frombuffer(NOISE, np.uint8), (2_000_000_000,))
REFUSED = {
    "is truncated or damaged: no zip directory": PLAIN[:-30],
    "is a zip archive with no .npy file": zipped({"model/data.pkl": b"."}),
    "is damaged: CRC error": PLAIN.replace(X.tobytes(), (X + 1).tobytes()),
    'tensor "x": holds Python objects': npz({"x": np.array([{}])}),
    'tensor "x": is not a .npy file': zipped({"x.npy": b"1,2,3\n4,5,6\n"}),
    "has compression method 12": zipped({"x.npy": npy(X)}, zipfile.ZIP_BZIP2),
    "is encrypted": zipped({"x.npy": npy(X)}, flag_bits=1),
    "it claims 1099511627776 bytes": zipped({"x.npy": npy(X)}, file_size=1 << 40),
    "packed into 1099511627776": zipped({"x.npy": npy(X)}, compress_size=1 << 40),
    "more bytes than it claims": zipped({"x.npy": npy(X) + bytes(999)}, file_size=len(npy(X))),
    "has 96 of the 4000000000 bytes": zipped({"x.npy": npy(X, (10**9,))}),
    "to 2000000128 bytes, expected at most 1 GiB": zipped({"x.npy": VAST}, file_size=2_000_000_128),
    "holds no tensor": safetensors.numpy.save({}, {"a": "b"}),
    "is truncated: it ends within its header": with_header({"x": entry()})[:30],
    "is truncated: it has 7 of the 8 bytes": with_header({"x": entry()}, bytes(7)),
    "has more after its last tensor": with_header({"x": entry()}, bytes(9)),
    "has a header of 4294967295 bytes": struct.pack("<Q", 2**32 - 1) + b"{}",
    "it is not JSON in UTF-8": with_header(b'{"\xff": 1}'),
    "over 64 levels deep": with_header(b'{"__metadata__":' + b"[" * 100_000),
    'tensor "x" is not an object': with_header({"x": [1]}),
    "must have a dtype, a shape and two": with_header({"x": entry(data_offsets=[0])}),
    "whole numbers from 0 up as its shape": with_header({"x": entry(shape=[-2])}),
    "as its data_offsets": with_header({"x": entry(data_offsets=[0, 2**63])}),
    "one string as its dtype": with_header(b'{"x": {"dtype": "F32", "dtype": "I32"}}'),
    'has dtype "F8_E4M3", expected one of BOOL': with_header({"x": entry(dtype="F8_E4M3")}),
    "has 8 bytes, expected 12 for float32[3]": with_header({"x": entry(shape=[3])}),
    "overflows": with_header({"x": entry(shape=[2**32, 2**32])}),
    "expected a range that starts at 8": with_header({"x": entry(), "y": entry()}),
    "expected a range that starts at 0": with_header({"x": entry(data_offsets=[4, 12])}, bytes(12)),
    'has 2 tensors called "x"': with_header(
        {"x": entry(), "y": entry(data_offsets=[8, 8])}
    ).replace(b'"y"', b'"x"'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(cli, cause):
    (cli.directory / "in.bin").write_bytes(REFUSED[cause])
    for text, name in [("in.bin:x", "in.bin"), ("-:x", "standard input")]:
        message = cli.error(f"reorder {text} -o out.npy", stdin=REFUSED[cause])
        assert message.startswith(f"tensormill: INVALID_ARGUMENT: {name}: ")
        assert cause in message


def load(cli, name):
    return safetensors.numpy.load_file(cli.directory / name)


def test_every_dtype_is_read_and_written_in_one_file(cli):
    dtypes = [*"?bhilBHILefd", ml_dtypes.bfloat16]
    tensors = {np.dtype(dtype).name: X[0, 0, :3].astype(dtype) for dtype in dtypes}
    safetensors.numpy.save_file(tensors, cli.directory / "in.safetensors")
    inputs = " ".join(f"-i {name}=in.safetensors:{name}" for name in tensors)
    assert cli(f"run - {inputs} -o out.safetensors", stdin=b"{}") == ""
    written = load(cli, "out.safetensors")
    assert written.keys() == tensors.keys()
    for name, array in tensors.items():
        same(written[name], array)
    content = (cli.directory / "out.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    for name, described in json.loads(content[8:start]).items():
        assert (start + described["data_offsets"][0]) % tensors[name].itemsize == 0


INDICES, VALUES = np.full((2, 3, 1), 3), X[..., 3:]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("topk x.npy -k 1 -o {0}", {"indices": INDICES, "values": VALUES}),
        ("topk x.npy -k 1 -o {0} -o {0}:best", {"indices": INDICES, "best": VALUES}),
        ("topk x.npy -k 1 -o {0}:values -o {0}", {"values": INDICES, "values_": VALUES}),
        ("topk x.npy -k 1 -o i.npy -o {0}", {"values": VALUES}),
        ("reorder x.npy -o '{0}:a/\"é\":0'", {'a/"é":0': X}),
        ("reduce sum x.npy -o {0}", {"output": X.sum()}),
        ("reorder int8[0,2]:1 -o {0}", {"output": np.zeros((0, 2), np.int8)}),
    ],
)
def test_results_are_saved_under_their_names(cli, line, expected):
    for _ in range(2):  # The second replaces the file.
        assert cli(line.format("out.safetensors")) == ""
    written = load(cli, "out.safetensors")
    assert written.keys() == expected.keys()
    for name, array in expected.items():
        same(written[name], array)


@pytest.mark.parametrize("target", ["- --output-format safetensors", "-:output"])
def test_safetensors_on_standard_output(cli, target):
    same(safetensors.numpy.load(cli.run(f"reorder x.npy -o {target}").stdout)["output"], X)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reorder old.safetensors:x -o old.safetensors", "would overwrite input old.safetensors"),
        ("reorder x.npy -o old.safetensors:x", "replaced as a whole, and lose its tensor"),
        ("topk x.npy -k 1 -o a.safetensors:x -o a.safetensors:x", "two outputs would be written"),
        ("topk x.npy -k 1 -o a.safetensors -o ./a.safetensors", "two outputs would be written"),
        ("reorder x.npy -o a.safetensors:", "has no name after its colon"),
        ("reorder x.npy -o a.safetensors:__metadata__", "is kept for metadata"),
        ("reorder x.npy -o a.safetensors:\udcff", "is not UTF-8"),
        ("reorder x.npy -o a.npy --output-format png", "but would be written as .png"),
        ("reorder x.npy -o link.npy", "old.safetensors is named as a .safetensors file, but"),
        ("reorder x.npy -o -:x --output-format npy", "as only .safetensors can"),
        ("reorder x.npy --output-format npy", "but no -o FILE"),
    ],
)
def test_a_bad_target_is_refused_before_the_call(cli, line, message):
    safetensors.numpy.save_file(SEVERAL, cli.directory / "old.safetensors")
    (cli.directory / "link.npy").symlink_to("old.safetensors")
    assert message in cli.error(f"{line} -a unix:absent.sock")
