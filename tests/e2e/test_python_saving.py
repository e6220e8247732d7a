"""Requests saved as pipeline files, which a second server then serves."""

import asyncio
import io

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import small_network
import tensormill
from harness import ROOT
from manual import Manual
from tensormill import Fill, InvalidArgumentError, Request, Resident, SharedView

ROWS = np.random.default_rng(0).normal(size=(7, 6)).astype(np.float32)


@pytest.fixture
def served(start_server, tmp_path):
    """served() gives a client of a new server for the files in `tmp_path`."""
    return lambda: tensormill.Client(start_server("--models", tmp_path).address)


def same_replies(reply, expected):
    for result, wanted in zip(reply, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        assert result.tobytes() == wanted.tobytes()


def test_the_pipeline_takes_what_the_examples_allow(client, served, tmp_path):
    request = Request()
    x = request.input("x")
    request.output(request.sum(x[:5, 4:] * 2 > request.input("threshold"), axis=1), "count")
    examples = {"threshold": 1, "x": Fill((9, 6), np.float32)}
    description = 'Zählt "große" Werte.\n# }'
    client.save_pipeline(
        tmp_path / "count.txtpb", request, examples, free_axes={"x": 0}, description=description
    )
    assert [path.name for path in tmp_path.iterdir()] == ["count.txtpb"]
    other = served()
    for rows in (ROWS, ROWS[:2]):
        same_replies(other.run("count", [rows]), client.run(request, [rows, 1]))
        same_replies(other.run("count", [rows, -0.25]), client.run(request, [rows, -0.25]))
    with pytest.raises(InvalidArgumentError, match=r"expected float32\[-1, 6\]"):
        other.run("count", [ROWS[:, :5]])


def test_the_manual_s_example(client, served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(".")
    code = Manual(ROOT).examples("docs/python.md", "python", "Operators")
    code += Manual(ROOT).examples("docs/python.md", "py", "Saving a request as a pipeline")
    exec("".join(code), {"np": np, "tensormill": tensormill, "client": client})
    assert served().run("count", [ROWS * 0 + 3])["count"].tolist() == [2] * 7


def test_constants_keep_their_bits(client, served, tmp_path):
    rng = np.random.default_rng(1)
    special = [0.1, -0.0, np.inf, -np.inf, np.nan, 1e-40, 5e-324, 1 / 3]
    floats = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
    constants = [np.array(special).astype(dtype) for dtype in floats]
    constants += [rng.normal(size=size).astype(np.float32) for size in (0, 4000, 5000)]
    constants += [np.int64([-(2**63), 2**63 - 1]), np.uint64([2**64 - 1]), np.array([True, False])]
    constants += [ROWS.T, np.arange(5000).astype(">i4"), Fill((2, 3), np.float32, -0.0)]
    request = Request()
    request.output(request.input("x"))
    for constant in constants:
        request.output(constant)
    client.save_pipeline(tmp_path / "constants.txtpb", request, [ROWS])
    same_replies(served().run("constants", [ROWS]), client.run(request, [ROWS]))


def test_names_never_clash(client, served, tmp_path):
    request = Request()
    x, y = request.input("value1"), request.input('"größe"')
    total = -x + y
    for value, name in [
        (total, None),
        (total, "output0"),
        (total, "again"),
        (x, "value1"),
        (x, "1"),
        (-y, ""),
    ]:
        request.output(value, name)
    request.output(request.sum(y > 0), "positive", out=np.zeros((), np.uint8))
    client.save_pipeline(tmp_path / "names.txtpb", request, [ROWS, ROWS[0]])
    reply = served().run("names", {'"größe"': ROWS[1], "value1": ROWS})
    same_replies(reply, client.run(request, [ROWS, ROWS[1]]))
    assert_array_equal(reply["output0_"], reply["again"])


def test_state_is_kept_as_the_request_keeps_it(start_server, served, tmp_path):
    request = Request()
    frame = request.input("frame")
    previous = Resident("previous", initial=frame, ttl=600)
    peak = Resident("peak", 0, like=frame, dtype=np.int32)
    calls = Resident("calls", Fill((), np.int32, 10))
    seen = Resident("seen", Fill((0, 6), np.float32), append=True)
    request.output(frame - previous, "change")
    request.output(request.sum(seen, axis=0), "sum")
    request.output(frame, out=previous)
    request.output(frame, out=seen)
    request.map(frame, peak, "max", out=peak)
    request.map(calls, 1, "add", out=calls)
    client = tensormill.Client(start_server().address)
    client.save_pipeline(tmp_path / "state.txtpb", request, [ROWS], free_axes={"frame": 0})
    assert client.list_residents() == []
    other = served()
    for key, rows in [("a", ROWS), ("b", ROWS[:2]), ("a", ROWS * 3), ("b", -ROWS[:2])]:
        reply, expected = (
            c.run(what, [rows], state_key=key) for c, what in ((other, "state"), (client, request))
        )
        same_replies(list(reply)[:2], list(expected)[:2])
    assert other.list_residents() == client.list_residents()
    for info in client.list_residents():
        assert_array_equal(other.get_resident(info.name), client.get_resident(info.name))


def test_a_resident_example_is_the_default(client, served, tmp_path, name):
    client.put_resident(f"{name}@key", ROWS)
    request = Request()
    request.output(request.input("gallery") @ request.input("query"), "scores")
    client.save_pipeline(
        tmp_path / "search.txtpb", request, [Resident(name), ROWS[0]], state_key="key"
    )
    other = served()
    other.put_resident(name, ROWS[:3])
    same_replies(other.run("search", {"query": ROWS[1]}), client.run(request, [ROWS[:3], ROWS[1]]))


def test_a_file_may_have_any_size(client, served, tmp_path, name):
    def png(height):
        Image.new("RGB", (4, height), (height, 2, 3)).save(file := io.BytesIO(), "png")
        return file.getvalue()

    request = Request()
    pixels = request.decode(request.input("file"))
    previous = Resident(name, initial=pixels)
    request.output(pixels - previous)
    request.output(request.reorder(request.input("raw"), reshape=(2, 2)))
    request.output(pixels, out=previous)
    client.run(request, [png(3), b"abcd"])
    client.save_pipeline(tmp_path / "pixels.txtpb", request, [png(3), b"abcd"])
    change, raw, _ = served().run("pixels", [png(200), b"abcd"])
    assert_array_equal(change, np.zeros((200, 4, 3), np.uint8), strict=True)
    assert raw.tolist() == [[97, 98], [99, 100]]

    request.output(pixels + np.ones((3, 4, 3)))
    with pytest.raises(InvalidArgumentError, match="checked with pictures of 120 by 120"):
        client.save_pipeline(tmp_path / "pixels.txtpb", request, [png(3), b"abcd"])


def test_arithmetic_among_numbers_stays_in_the_file(client, served, tmp_path):
    request = Request()
    x, share = request.input("x"), request.input("share")
    request.output(x * share + (1 - share) * x[::-1])
    client.save_pipeline(tmp_path / "blend.txtpb", request, [ROWS, 0.1])
    same_replies(served().run("blend", [ROWS, 0.25]), client.run(request, [ROWS, 0.25]))


def test_a_network_is_a_step(served, tmp_path):
    small_network.write(tmp_path)
    request = Request()
    request.output(request.model("small", request.input("x")) > 2, "large")

    async def save():
        async with tensormill.AsyncClient(served().address) as client:
            path = tmp_path / "large.txtpb"
            await client.save_pipeline(path, request, [ROWS[:, :3]], free_axes={"x": [0]})

    asyncio.run(save())
    assert served().run("large", [[[1, 1, 1]]])["large"].tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda r, x, t: x + t, {"path": "p.txt"}, "expected NAME.txtpb"),
        (lambda r, x, t: x + t, {"path": "plan.txtpb"}, "expected NAME.txtpb"),
        (lambda r, x, t: x + t, {"path": "my file.txtpb"}, "expected NAME.txtpb"),
        (lambda r, x, t: x + t, {"free_axes": {"y": 0}}, "by names among"),
        (lambda r, x, t: x + t, {"path": "missing/p.txtpb"}, "missing is not a directory"),
        (lambda r, x, t: r.reorder(x, dtype="u1") > t * 2, {}, "in arithmetic for uint8"),
        (
            lambda r, x, t: r.map(x, state := Resident("s", np.uint8([1])), "add", out=state),
            {},
            "'s' is read as uint8 and written as float32",
        ),
        (lambda r, x, t: x + t, {"free_axes": {"x": 2}}, "whose example has 2 axes"),
        (lambda r, x, t: r.output(x + t, "x"), {}, "both called 'x'"),
        (lambda r, x, t: (x > t) + t, {}, "'t' is used as float32 and as int64"),
        (lambda r, x, t: x + SharedView("a", 6, np.uint8), {}, "the shared memory 'a'"),
        (lambda r, x, t: x + ROWS.T, {}, "step 0"),
    ],
)
def test_a_refusal_leaves_the_old_file(client, tmp_path, build, options, message):
    request = Request()
    build(request, request.input("x"), request.input("t"))
    (old := tmp_path / "p.txtpb").write_text("old")
    options = options | {"path": tmp_path / options.get("path", old.name)}
    with pytest.raises(InvalidArgumentError, match=message):
        client.save_pipeline(request=request, inputs=[ROWS, 2], **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
