"""The `tensormill` command's ops and commands, with numpy as the judge."""

import json
import re
import shlex
import signal
import socket

import numpy as np
import pytest
from PIL import Image

from command import Command
from harness import ROOT

RANDOM = np.random.default_rng(1)
X = RANDOM.integers(-20, 20, (2, 8, 4, 6)).astype(np.float32)
ARRAYS = {
    "x": X,
    "nan": np.array([[1, np.nan, 3], [4, 5, 5]], np.float32),
    "image": RANDOM.integers(0, 256, (1, 5, 7, 3), np.uint8),
    "blocked": np.arange(16, dtype=np.int32).reshape(1, 1, 1, 2, 8),
    "big": np.array([2**63, 2**63 + 1], np.uint64),
    "points": np.array([[0, 1], [1, 2], [0, 1]]),
    "columns": np.array([[2], [0]], np.int32),
    "scales": np.array([0.5, 4], np.float32),
}
NAN, IMAGE, COLUMNS = ARRAYS["nan"], ARRAYS["image"], ARRAYS["columns"]
SCALES = ARRAYS["scales"].reshape(2, 1, 1, 1)


@pytest.fixture
def cli(server, tmp_path):
    for name, array in ARRAYS.items():
        np.save(tmp_path / f"{name}.npy", array)
    return Command(server.address, tmp_path)


OPS = {
    "reduce sum x.npy": X.sum(),
    "reduce max x.npy --axes -1,0 --keep-dims": X.max((-1, 0), keepdims=True),
    "reduce --axis '(1, 2)' SUM_SQUARE x.npy": (X * X).sum((1, 2)),
    "reduce l1 x.npy --noop-with-empty-axes": abs(X),
    "reduce sum image.npy --axes 0,1,2 --dtype int64": IMAGE.sum((0, 1, 2), np.int64),
    "reduce sum image.npy": IMAGE.sum(),
    "reduce mean points.npy --axis 0": ARRAYS["points"].mean(0),
    "reduce l2 uint8[480,640]:200": np.sqrt(np.float64(480 * 640 * 200**2)),
    "reorder image.npy --divisor 255": IMAGE / np.float32(255),
    "map divide points.npy int64:2": ARRAYS["points"] / 2,
    "map greater points.npy 0.5": ARRAYS["points"] > 0.5,
    "map greater points.npy float32:0.5": ARRAYS["points"] > 0.5,
    "map multiply scales.npy points.npy": ARRAYS["scales"] * ARRAYS["points"],
    "map add x.npy 0.1": X + 0.1,
    "map subtract -3 columns.npy": -3 - COLUMNS,
    "map less image.npy 300": IMAGE < 300,
    "map multiply scales.npy 2,3": ARRAYS["scales"] * [2, 3],
    "gather x.npy '[[0, 1], [1, 2]]' --mode nd": X[[0, 1], [1, 2]],
    "scatter uint8[3]:0 [[1],[1]] 2 --reduction add": np.uint8([0, 4, 0]),
    "reorder x.npy --quantize 0.5 --zero-point int8:0": (2 * X).astype(np.int8),
    "reduce mean nan.npy --axis 0 --skip-nan": np.nanmean(NAN, 0),
    "argmax x.npy --axis 1": X.argmax(1),
    "argmin x.npy": X.argmin(),
    "argmax x.npy --axis -1 --op abs-min --keep-dims": abs(X).argmin(-1, keepdims=True),
    "argmax nan.npy --axis 1 --skip-nan --last-tie --index-dtype uint8": np.uint8([2, 2]),
    "argmax nan.npy --axis 1 --index-form flat": np.int64([1, 4]),
    "argmin x.npy --index-form coordinate --coordinate-axis 2": np.argwhere(X.min() == X)[0, 2],
    "argmax nan.npy --op last-match --condition within --value 2.5 --tolerance 1.5": np.int64(3),
    "argmax big.npy --op first-match --condition equal --value 9223372036854775809": np.int64(1),
    "topk x.npy -k 3": np.argsort(-X, kind="stable")[..., :3],
    "topk x.npy -k 2 --axis 1 --smallest": np.argsort(X, 1, kind="stable")[:, :2],
    "topk nan.npy -k 1 --last-tie --index-dtype int16": np.int16([[1], [2]]),
    "scatter int32[2,3]:7 points.npy int32:1 --reduction add --unordered": np.int32(
        [[7, 9, 7], [7, 7, 8]]
    ),
    "scatter nan.npy columns.npy float32:-inf --mode elements --axis 1": np.float32(
        [[1, np.nan, -np.inf], [-np.inf, 5, 5]]
    ),
    "gather x.npy columns.npy --axis 2": X.take(COLUMNS, 2),
    "gather x.npy points.npy --mode nd": X[tuple(ARRAYS["points"].T)],
    "gather x.npy columns.npy --mode nd --batch-dims 1": X[[0, 1], [2, 0]],
    "gather nan.npy columns.npy --mode elements --axis 1": np.take_along_axis(NAN, COLUMNS, 1),
    "map greater-equal x.npy float32:3": X >= 3,
    "map subtract image.npy uint8:200 --dtype int16": IMAGE.astype(np.int16) - 200,
    "reorder x.npy --slice ':, 1:-2, ::-2' --flip 0,3": X[::-1, 1:-2, ::-2, ::-1],
    "reorder x.npy --slice -1:": X[-1:],
    "reorder x.npy --permute 3,0,1,2 --reshape 6,-1": X.transpose(3, 0, 1, 2).reshape(6, -1),
    "reorder x.npy --transpose": X.T,
    "reorder int8[1,1]:5 --reshape []": np.int8(5),
    "reorder image.npy --from nhwc --to nchw --divisor 255 --dtype float32": (
        IMAGE.transpose(0, 3, 1, 2) / np.float32(255)
    ),
    "reorder blocked.npy --from nChw8c --to nchw --channels 2": np.int32([[[[0, 8]], [[1, 9]]]]),
    "reorder x.npy --depth-to-space 2": (
        X.reshape(2, 2, 2, 2, 4, 6).transpose(0, 3, 4, 1, 5, 2).reshape(2, 2, 8, 12)
    ),
    "reorder x.npy --block-order crd --space-to-depth 2": (
        X.reshape(2, 8, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 32, 2, 3)
    ),
    "reorder x.npy --scale 0.5,4 --shift -1 --channel-axis 0": X * SCALES - 1,
    "reorder x.npy --zero-point int8:3 --quantize scales.npy --channel-axis 0": (
        np.rint(X / SCALES) + 3
    ).astype(np.int8),
    "reorder image.npy --dequantize float32:0.5 --zero-point uint8:128": (
        IMAGE.astype(np.float32) / 2 - 64
    ),
    "reorder --accumulate x.npy --factor 0.5 x.npy --flip 1": X[:, ::-1] + X / 2,
    "reorder x.npy --divisor 8 --round-nearest --dtype int8": np.rint(X / 8).astype(np.int8),
    "reorder image.npy --dtype int8 --saturate": IMAGE.clip(0, 127).astype(np.int8),
    "map pow columns.npy 3": COLUMNS**3,
    "map xor x.npy 1e-60": X == 0,
    "unary relu x.npy --dtype int8": X.clip(0).astype(np.int8),
    "where image.npy image.npy 7": np.where(IMAGE, IMAGE, 7),
    "where columns.npy -0.5 nan.npy": np.where(COLUMNS, -0.5, NAN),
    "where 1,0 1 2 --dtype uint8": np.uint8([1, 2]),
    "concat scales.npy -1,2 scales.npy --dtype float16": np.float16([0.5, 4, -1, 2, 0.5, 4]),
    "concat [[1,2],[3,4]] [[5,6]]": np.int64([[1, 2], [3, 4], [5, 6]]),
    "concat --axis -1 x.npy x.npy": np.concatenate([X, X], -1),
    "softmax float32[1,4]:3": np.full((1, 4), 0.25, np.float32),
    "softmax float32[1,4]:3 --axis 0 --log --dtype float64": np.zeros((1, 4)),
    "matmul x.npy x.npy --transpose-b": X @ X.mT,
    "matmul columns.npy columns.npy --transpose-a --dtype int32": COLUMNS.T @ COLUMNS,
    "resize [[0,12]] --height 1 --width 4 --dtype float32": np.float32([[0, 3, 9, 12]]),
    "resize [[0,12]] --height 1 --width 5 --align-corners": np.float64([[0, 3, 6, 9, 12]]),
    "resize x.npy --height 8 --width 6 --filter nearest": X.repeat(2, 2),
    "blur box [[0,90,0]] --height 1 --width 3 --dtype uint8": np.uint8([[60, 30, 60]]),
    "blur gaussian image.npy --size 1 --sigma 2 --channels-last": IMAGE,
    "morphology dilate x.npy --size 13": np.broadcast_to(X.max((2, 3), keepdims=True), X.shape),
    "components [[1,0,0],[0,1,1]] --max-total 1 --connectivity 4": np.int32([[1, 1, 3, 2]]),
    "components [[1,0,0],[0,1,1]] --max-total 1 --min-area 4": np.int32([[0, 0, 0, 0]]),
    "gather scales.npy 1,-1,2 --fill -0.5": np.float32([4, -0.5, -0.5]),
    "scatter scales.npy [[0],[0],[-1]] 1,2,9 --reduction mean --exclude-old --drop-invalid": (
        np.float32([1.5, 4])
    ),
}


@pytest.mark.parametrize("line", OPS)
def test_op_matches_numpy(cli, line):
    np.testing.assert_array_equal(cli.result(line), OPS[line], strict=True)


def test_windows_areas_and_counts_have_names(cli):
    printed = cli("image rgba uint8[10,20,4]:0 --height 8 --width 8 --letterbox --window")
    assert printed.endswith("windows:\n[[0, 2, 8, 6]]\n")
    printed = cli("components [[1,1]] --max-total 1")
    assert printed == "boxes:\n[[0, 0, 2, 1]]\nareas:\n[2]\ncount:\n1\n"


def test_a_picture_file_goes_to_decode_and_to_pipelines(start_server, cli):
    cli = Command(start_server("--models", ROOT / "pipelines").address, cli.directory)
    picture = RANDOM.integers(0, 256, (300, 200, 3), np.uint8)
    for name in ("a.png", "a.jpg", "a.gif"):
        Image.fromarray(picture).save(cli.directory / name)
    file = (cli.directory / "a.png").read_bytes()
    np.save(cli.directory / "bytes.npy", np.frombuffer(file, np.uint8))
    np.testing.assert_array_equal(cli.result("decode a.png"), picture, strict=True)
    np.testing.assert_array_equal(cli.result("decode - --to bgr", stdin=file), picture[..., ::-1])
    assert cli("decode bytes.npy --to gray --plan") == "uint8[300, 200]\n"
    for name in ("a.png", "a.jpg"):
        assert cli.result(f"run -p photo_input -i {name}").shape == (1, 3, 224, 224)
    assert "59999" in cli.error("decode a.jpg --max-pixels 59999")
    assert "JPEG or PNG" in cli.error("decode a.gif")
    assert cli("reduce sum a.png") == f"{picture.sum()}\n"


def test_verbose_says_which_steps_were_fused(cli):
    steps = [{"unary": {"op": "ABS"}}, {"reduce": {"op": "SUM"}}]
    (cli.directory / "norm.json").write_text(json.dumps({"steps": steps}))
    assert b"\nfused: steps 0, 1\n" in cli.run("run norm.json -i x.npy -v").stderr
    assert b"fused" not in cli.run("reduce sum x.npy -v").stderr


def test_a_second_output_takes_the_values(cli):
    assert cli("argmin x.npy --axis 1 -o i.npy -o v.npy") == ""
    np.testing.assert_array_equal(cli.load("i.npy"), X.argmin(1), strict=True)
    np.testing.assert_array_equal(cli.load("v.npy"), X.min(1), strict=True)


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("argmax nan.npy", "1\n"),
        ("reorder nan.npy --divisor 10", "[[0.1, nan, 0.3],\n [0.4, 0.5, 0.5]]\n"),
        ("topk big.npy -k 1", "indices:\n[1]\nvalues:\n[9223372036854775809]\n"),
        ("map less scales.npy float32:1", "[true, false]\n"),
        ("reorder bfloat16[2]:-1.5", "[-1.5, -1.5]\n"),
        ("reorder float64:0.1 --scale 3", "0.30000000000000004\n"),
        ("reorder float32:-0", "-0\n"),
        ("reorder 18446744073709551615,1", "[18446744073709551615, 1]\n"),
        ("reorder int8[1000000000,0]:0", "[]\n"),
        ("reduce sum x.npy --axis 1 --plan", "float32[2, 4, 6]\n"),
    ],
)
def test_small_results_are_printed(cli, line, printed):
    assert cli(line) == printed


def test_a_large_result_is_shown_in_part_and_says_so(cli):
    np.save(cli.directory / "long.npy", np.arange(1001))
    done = cli.run("reorder long.npy")
    assert done.stdout == b"[0, 1, 2, ..., 998, 999, 1000]\n"
    assert b"int64[1001] is shown in part" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "subcommand is required"),
        ("redcue sum x.npy", 'expected a command, got "redcue"'),
        ("reduce total x.npy", 'got "total", expected one of sum, mean'),
        ("reduce unspecified x.npy", "expected one of"),
        ("reduce sum x.npy --axes ''", "--axes: is empty"),
        ("reduce sum x.npy --axes 0,,1", "--axes: got"),
        ("reduce sum x.npy --axes 1.5", 'got "1.5", expected a whole number'),
        ("reduce sum x.npy --axes 4294967296", "fits int32"),
        ("reduce sum x.npy --axes 0 1", "not expected: 1"),
        ("reduce sum x.npy --axes 0 --axes 1", "--ax"),
        ("reduce sum x.npy --keep-dims=false", "keep-dims"),
        ("reduce sum x.npy -o a.npy -o b.npy", "--output"),
        ("reduce sum x.npy --timeout 0", "seconds above 0"),
        ("topk x.npy", "-k is required"),
        ("reorder x.npy --slice 1", "expected START:STOP"),
        ("reorder x.npy --slice ::0", "a step other than 0"),
        ("reorder x.npy --permute 0,1,2,3 --depth-to-space 2", "both permute and depth-to-space"),
        ("reorder x.npy --scale 2 --quantize float32:1", "both affine and quantize"),
        ("reorder x.npy --from nchw", "--from requires --to"),
        ("reorder x.npy --zero-point int8:1", "requires --quantize or --dequantize"),
        ("reorder x.npy --block-order crd", "needs --depth-to-space"),
        ("run", "REQUEST or --pipeline"),
    ],
)
def test_usage_errors_name_the_cause(cli, line, message):
    assert message in cli.error(line, status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reduce sum x.npy --axis 4", "INVALID_ARGUMENT: step 0 (reduce)"),
        ("gather nan.npy int64[1]:7", "indices[0] is 7, outside [-2, 1]"),
        ("reduce sum x.npy --placement gpu", "UNAVAILABLE"),
        ("reorder uint8:300", "300"),
        ("reorder float32:1,5", 'got "1,5", expected a number'),
        ("reorder [[1,2],[3]]", "expected items of one shape"),
        ("reorder 1,,2", 'got "", expected a number'),
        ("scatter uint8[3]:0 [[1]] 0.5", "0.5: value is 0.5, expected a whole number"),
        ("reorder x.npy --durable", "no -o resident:NAME"),
        ("map add x.npy 1 --initial-from x.npy", "no input is resident:NAME"),
        ("reorder x.npy --dtype bfloat16", ".npy has no bfloat16"),
        ("resident read absent", "NOT_FOUND"),
        ("run -p absent -i x.npy", "NOT_FOUND"),
        ("run -p absent -i a=x.npy -i a=nan.npy", "input a is given more than once"),
    ],
)
def test_failures_give_the_message_and_no_output(cli, line, message):
    assert message in cli.error(f"{line} -o out.npy")


def test_the_gpu_can_be_asked_for(gpu, cli):
    line = f"argmax x.npy --axis 1 -a {gpu.server.address} --placement gpu -v -o out.npy"
    gpu.check(re.search(r"ran on (\S+): ", cli.run(line).stderr.decode())[1])
    np.testing.assert_array_equal(cli.load("out.npy"), X.argmax(1), strict=True)


@pytest.mark.parametrize(("route", "flags"), [("shared", ""), ("inline", "-a {tcp}")])
def test_100_megabytes_pass_with_defaults(cli, server, route, flags):
    frame = np.arange(2160 * 3840 * 3, dtype=np.int32).reshape(2160, 3840, 3)
    np.save(cli.directory / "frame.npy", frame)
    done = cli.run(
        f"reorder frame.npy --flip 0 -v -o out.npy {flags}".format(tcp=server.tcp_address)
    )
    assert f"inputs: {route};" in done.stderr.decode()
    assert np.array_equal(cli.load("out.npy"), frame[::-1])
    for name in ("frame.npy", "out.npy"):
        (cli.directory / name).unlink()


@pytest.mark.parametrize("protocol", ["direct", "grpc"])
def test_another_program_s_segments_pass_by_name(cli, start_server, make_segment, protocol):
    server = start_server("--shm-allow-tcp")
    address = server.address if protocol == "direct" else server.tcp_address
    source, target = make_segment(X), make_segment(np.zeros_like(X))

    def run(place, command="run"):
        request = {
            "inputs": [{"dtype": "FLOAT32", "shape": X.shape, "shared_memory": place}],
            "steps": [{"reorder": {"flip": [0]}}],
            "outputs": [target.output()],
        }
        (cli.directory / "flip.json").write_text(json.dumps(request))
        return f"{command} flip.json -a {address}"

    for command in ("run", "bench --seconds 0.1"):  # The second repeats it, so it is prepared.
        target.write(np.zeros_like(X))
        cli(run({"name": source.name}, command))
        np.testing.assert_array_equal(target.read(), X[::-1].ravel())
    assert "attached is 1, expected 0" in cli.error(run({"attached": 1}))


def test_residents(start_server, cli):
    cli = Command(start_server().address, cli.directory)
    cli("resident write heat int32[2,3]:0 --if-version 0 --ttl 3600 --location host")
    cli(["resident", "write", "a=b\x1b[2J\n", "nan.npy"])
    assert "ABORTED" in cli.error("resident write heat x.npy --if-version 0")
    for _ in range(2):
        cli("scatter resident:heat points.npy int32:1 --reduction add -o resident:heat")
    assert cli("resident read heat") == "[[0, 4, 0],\n [0, 0, 2]]\n"
    assert cli("resident list he") == "heat\tint32[2, 3]\tversion 3\tcpu\tttl 1h\n"
    assert "ABORTED" in cli.error("resident delete heat --if-version 2")
    cli("resident delete heat --if-version 3")
    assert "NOT_FOUND" in cli.error("resident delete heat")
    assert cli("resident list") == "a=b\\x1b[2J\\n\tfloat32[2, 3]\tversion 1\tcpu\n"


def test_residents_last_grow_and_belong_to_a_key(start_server, cli):
    server = start_server(env={"XDG_STATE_HOME": str(cli.directory / "state")})
    cli = Command(server.address, cli.directory)
    add = "map add resident:sum scales.npy -o resident:sum --initial-from scales.npy"
    cli(f"{add} --state-key door")
    cli(f"{add} --state-key yard --initial-dtype float64 --initial 10")
    cli("map multiply resident:sum 3 -o resident:sum --state-key door")
    cli("resident write brief 1 --transient")
    cli("resident write rows [[1,2]] --append --transient")
    assert cli("resident list b") == "brief\tint64[]\tversion 1\tcpu\ttransient\n"
    cli("resident write rows [[3,4]] --append --no-transient")
    server.restart()
    cli("resident write rows [[5,6]] --append --durable")
    server.restart(signal.SIGKILL)

    assert cli("resident read sum --state-key door") == "[3, 24]\n"
    np.testing.assert_array_equal(cli.result("resident read sum@yard"), [10.5, 14], strict=True)
    assert cli.result("resident read rows").tolist() == [[1, 2], [3, 4], [5, 6]]
    assert cli("resident list b") == ""
    store = re.search(r"^store: +(.*), saved every 30s$", cli("info"), re.MULTILINE)[1]
    assert store.startswith(str(cli.directory / "state"))


def test_a_grey_frame_is_one_picture_unless_it_is_called_a_batch(cli):
    assert cli.result("image gray uint8[48,64,1]:7").shape[-2:] == (48, 64)
    assert cli.result("image gray uint8[48,64,1]:7 --batch").shape[-2:] == (64, 1)


def test_plain_numbers_for_a_pipeline_and_for_nms(start_server, cli):
    cli = Command(start_server("--models", ROOT / "pipelines").address, cli.directory)
    heads = np.zeros((1, 5, 8), np.float32)
    heads[0, :, :2] = [[25, 75], [25, 75], [10, 10], [10, 10], [0.9, 0.8]]
    np.save(cli.directory / "heads.npy", heads)
    line = "run -p yolo_detections -i heads.npy -i score_threshold=0.85 -i window=0,0,100,50"
    rows = cli.result(line, "detections=out.npy")[0]
    np.testing.assert_allclose(rows[rows[:, 1] > 0], [[0, 0.9, 0.4, 0.2, 0.6, 0.3]], rtol=1e-6)
    cli("nms [[0,0,1,1],[2,2,3,3]] 0.8,0.9 0.85 0.5 --max-total 1 -o out.npy -o n.npy -o r.npy")
    assert cli.load("out.npy").ravel().tolist() == [1]


STEPS = [
    {"reduce": {"op": "SUM", "axes": [1]}, "inputs": ["x"], "outputs": ["sums"]},
    {"index_reduce": {"op": "MAX"}, "outputs": ["best"]},
]
REQUEST = {
    "inputs": [
        {"name": "x", "dtype": "FLOAT32", "shape": [2, 2], "values": {"floats": [1, 2, 3, 4]}}
    ],
    "steps": STEPS,
    "outputs": [{"name": "sums"}, {"name": "best"}],
}
REQUEST_TEXT = json.dumps(REQUEST, indent=2)


def test_run_binds_inputs_and_outputs(cli):
    (cli.directory / "r.json").write_text(REQUEST_TEXT)
    assert cli("run r.json -i x=x.npy -o best=best.npy -o sums.npy -o x=copy.npy") == ""
    np.testing.assert_array_equal(cli.load("sums.npy"), X.sum(1), strict=True)
    np.testing.assert_array_equal(cli.load("best.npy"), X.sum(1).argmax(), strict=True)
    np.testing.assert_array_equal(cli.load("copy.npy"), X, strict=True)
    assert cli("run r.json -o resident:cli/sums -o best=./a=b.npy") == ""
    assert cli.load("a=b.npy") == 1
    assert cli("resident read cli/sums") == "[3, 7]\n"
    assert cli("run - -o sums.npy", stdin=REQUEST_TEXT.encode()) == "best:\n1\n"
    assert cli.result("run r.json -i x=[[1,2]] -o best=b.npy", "sums=out.npy").dtype == np.float32
    assert "would overwrite input r.json" in cli.error("run r.json -o r.json")


def test_run_a_named_pipeline(start_server, cli):
    (models := cli.directory / "models").mkdir()
    (models / "rows.txtpb").write_text("""
        format_version: 1
        inputs { name: "x" dtype: FLOAT32 shape: [-1, -1] }
        steps { reduce { op: SUM axes: 1 } outputs: "sums" }
        steps { index_reduce { op: MAX } outputs: "best" }
        outputs { name: "sums" dtype: FLOAT32 shape: -1 }
        outputs { name: "best" dtype: INT64 }""")
    cli = Command(start_server("--models", models).address, cli.directory)
    assert re.search(r"^pipelines: +rows$", cli("info"), re.MULTILINE)
    assert cli("run --pipeline rows -i nan.npy") == "sums:\n[nan, 14]\nbest:\n0\n"
    assert cli.result("run -p rows -i x=float32[1,4]:2", "sums=out.npy").tolist() == [8]


@pytest.mark.parametrize(
    "saved",
    [
        REQUEST_TEXT.encode("utf-8-sig"),
        REQUEST_TEXT.replace("\n", "\r\n").encode() + b"\r\n\r\n",
        REQUEST_TEXT.replace("index_reduce", "indexReduce").replace("SUM", "sum").encode(),
    ],
    ids=["bom", "crlf", "spelling"],
)
def test_requests_as_people_save_them(cli, saved):
    assert cli("run -", stdin=saved) == "sums:\n[3, 7]\nbest:\n1\n"


BAD_REQUESTS = {
    "UTF-16": REQUEST_TEXT.encode("utf-16"),
    "saved as UTF-8": REQUEST_TEXT.encode("utf-16-be"),
    "is empty": b" \r\n",
    "axis": REQUEST_TEXT.replace("axes", "axis").encode(),
    "TOTAL": REQUEST_TEXT.replace("SUM", "TOTAL").encode(),
    "is ambiguous: axes": REQUEST_TEXT.replace('"axes"', '"axes": [0], "axes"').encode(),
    'null in the list "axes"': b'{"steps": [{"reduce": {"op": "SUM", "axes": [null]}}]}',
    "is not a valid request": (REQUEST_TEXT * 2).encode(),
    "not a valid request": REQUEST_TEXT[:-1].encode(),
    "need quotes": json.dumps({"inputs": [{"values": {"floats": [np.nan]}}]}).encode(),
    "is a picture, expected a request": b"\xff\xd8\xff\xe0\x00",
    "give tensors with --input": b"\x93NUMPY\x01\x00",
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_bad_requests_name_the_file_and_the_cause(cli, cause):
    (cli.directory / "r.json").write_bytes(BAD_REQUESTS[cause])
    assert re.search(f"r.json: .*{cause}", cli.error("run r.json"), re.DOTALL)


def test_version_info_and_health(cli, server):
    version = re.fullmatch(r"tensormill (\d+\.\d+\.\d+)\n", cli("--version"))[1]
    assert re.search(rf"^version: +{version}\ndevice cpu: ", cli("info"))
    assert cli("health") == f"serving at {server.address}\n"
    assert cli(f"-a {server.tcp_address} health") == f"serving at {server.tcp_address}\n"
    by_default = Command("", cli.directory, XDG_RUNTIME_DIR=str(server.directory))
    assert by_default("health") == f"serving at {server.address}\n"


def test_an_absent_server_is_named(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "unix:absent.sock"):
            for line in ("health", "reduce sum x.npy -o out.npy"):
                assert f"no server answers at {address}: " in cli.error(f"{line} -a {address}")


def test_a_timeout_ends_the_wait_for_a_server_that_hangs(start_server, cli):
    hung = start_server()
    hung.freeze()
    for line in ("health", "reduce sum x.npy"):
        assert "DEADLINE_EXCEEDED" in cli.error(f"{line} -a {hung.address} --timeout 0.1")
    hung.process.send_signal(signal.SIGCONT)


def test_the_manual_shows_what_the_command_prints(start_server, tmp_path):
    cli = Command(start_server().address, tmp_path)
    manual = (ROOT / "docs" / "cli.md").read_text()
    np.save(tmp_path / "x.npy", np.float32([[1, 2, 3], [6, 5, 4]]))
    np.save(tmp_path / "points.npy", ARRAYS["points"])
    (tmp_path / "rows.json").write_text(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    examples = re.findall(r"^\$ tensormill (.*)\n((?:[^$`].*\n)*)", manual, re.MULTILINE)
    assert len(examples) > 10
    for line, shown in examples:
        done = cli.run(shlex.split(line))
        assert (done.stdout + done.stderr).decode().split() == shown.split(), line
