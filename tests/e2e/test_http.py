"""What HTTP's routes take and give."""

import base64
import gzip
import json
import re
import subprocess
import zlib

import numpy as np
import pytest
from google.protobuf import json_format

import tensormill
from harness import ROOT, Server, code_blocks
from picture_files import saved
from raw import Stub
from rest import DATATYPES, SPLIT, SUM, call, described, total, with_binary
from tensormill import _schema

TOP5 = "/v2/models/top5/infer"
# It gives its input back.
SAME = "/v2/models/Transpose/infer"
LOGITS = np.float32([[1, 5, 2, 0, 9, 3]])
BRIGHT = """format_version: 2
inputs { name: "file" dtype: UINT8 shape: -1 }
inputs { name: "level" dtype: UINT8 default_value { fill { int_value: 100 } } }
steps { inputs: "file" outputs: "grey" decode { target: GRAY } }
steps { inputs: ["grey", "level"] map { op: GREATER } }
steps { outputs: "count" reduce { op: SUM } }
outputs { name: "count" dtype: INT64 }
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for path in (ROOT / "pipelines").iterdir():
        (models / path.name).symlink_to(path)
    (models / "bright.txtpb").write_text(BRIGHT)
    with Server("--models", models, "--log-level", "debug") as running:
        yield running


@pytest.fixture
def at(served):
    return served.http_address


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False])
    if np.dtype(dtype).kind != "f":
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    info = np.finfo(dtype)
    specials = [info.max, info.min, info.smallest_subnormal, -0.0, np.inf, -np.inf, np.nan]
    specials += [float.fromhex("0x1.5c87fap-84")]  # its shortest digits do not survive a double
    noise = np.frombuffer(np.random.default_rng(1).bytes(80_000), dtype)
    return np.concatenate([np.array(specials, dtype), noise[np.isfinite(noise)]])


def one_input(data, shape, datatype="FP32"):
    tensor = f'{{"data": {data}, "shape": {shape}, "datatype": "{datatype}"}}'
    return f'{{"inputs": [{tensor}]}}'.encode()


@pytest.mark.parametrize("dtype", DATATYPES)
def test_every_bit_comes_back_through_json_and_binary(at, dtype):
    x = extremes(dtype)
    as_json = call(at, SAME, {"inputs": [described(x, data=x.tolist())]})
    assert as_json.arrays[0].tobytes() == x.tobytes()
    again = call(at, SAME, {"inputs": as_json.json["outputs"]})
    assert again.arrays[0].tobytes() == x.tobytes()
    binary = call(at, SAME, *with_binary([x], parameters={"binary_data_output": True}))
    assert binary.body.endswith(x.tobytes())
    assert binary.arrays[0].tobytes() == x.tobytes()


@pytest.mark.parametrize("encoding", ["RAW", "VALUES"])
@pytest.mark.parametrize("dtype", DATATYPES)
def test_protobuf_reads_the_native_reply(at, dtype, encoding):
    x = np.resize(extremes(dtype), 60_001)
    tensor = {"name": "x", "dtype": dtype.upper(), "shape": [x.size]}
    tensor["raw"] = base64.b64encode(x.tobytes()).decode()
    request = {"id": 'a"\n', "inputs": [tensor], "outputs": [{"name": "x", "encoding": encoding}]}
    reply = json_format.ParseDict(call(at, "/v1/run", request).json, _schema.RunResponse())
    assert (reply.id, reply.execution.device) == ('a"\n', "cpu")
    [output] = reply.outputs
    if encoding == "VALUES":
        [(_, numbers)] = output.values.ListFields()
    assert (output.raw or np.array(list(numbers), dtype).tobytes()) == x.tobytes()


def test_binary_and_json_mix_in_one_request_and_one_reply(at):
    x = np.random.default_rng(2).random((900, 7), np.float32)
    k = described(np.int64([5]), data=[5])
    text = json.dumps({
        "inputs": [described(x, parameters={"binary_data_size": x.nbytes}), k],
        "outputs": [{"name": "values"}, {"name": "indices", "parameters": {"binary_data": True}}],
    }).encode()  # fmt: skip
    reply = call(at, "/v2/models/TopK/infer", text + x.tobytes(), {SPLIT: len(text)})
    values, indices = reply.arrays
    assert ["data" in output for output in reply.json["outputs"]] == [True, False]
    assert np.array_equal(indices, np.argsort(-x, stable=True)[:, :5])
    assert np.array_equal(values, -np.sort(-x)[:, :5])


def test_several_binary_inputs_and_empty_ones(at):
    a, b = np.arange(5, dtype=np.int8), np.zeros(0, np.int8)
    for arrays in ([a, b, a + 9], [b, a, b], [b, b]):
        request = with_binary(arrays, parameters={"axis": 0, "binary_data_output": True})
        [joined] = call(at, "/v2/models/Concat/infer", *request).arrays
        assert np.array_equal(joined, np.concatenate(arrays))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("coding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_and_chunked_bodies(at, coding, pack, chunked):
    x = np.arange(100_000, dtype=np.int32)
    body, headers = with_binary([x])
    packed = pack(body)
    pieces = (packed[i : i + 70_001] for i in range(0, len(packed), 70_001))
    reply = call(at, SAME, pieces if chunked else packed, headers | {"Content-Encoding": coding})
    assert np.array_equal(reply.arrays[0], x)


@pytest.mark.parametrize(
    ("data", "shape"),
    [
        ("[1, 2, 3, 4]", [1, 2, 2]),
        ("[[[1, 2], [3, 4]]]", [1, 2, 2]),
        ("[[1, 2, 3, 4]]", [1, 2, 2]),
        ('[1e0, 2.0, "3", 0.4E+1]', [4]),
        ("1", []),
        ("[1]", []),
        ("[[], []]", [2, 0]),
    ],
)
def test_data_as_people_write_it(at, data, shape):
    [y] = call(at, SAME, one_input(data, shape, "INT32")).arrays
    assert y.T.shape == tuple(shape)
    assert y.T.ravel().tolist() == [1, 2, 3, 4][: y.size]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (one_input("[[1, 2], [3, 4], [5, 6]]", [2, 3]), "not nested as the shape [2, 3]"),
        (one_input("[[1, 2, 3, 4], [5, 6]]", [2, 3]), "not nested"),
        (one_input("[1, 2, 3, [4, 5, 6]]", [2, 3]), "not nested"),
        (one_input("[[1, 2, 3], 4, 5, 6]", [2, 3]), "not nested"),
        (one_input("[[1]]", [1]), "not nested"),
        (one_input("[1, 2]", [3]), "input 0: data has 2 numbers, expected 3 for float32[3]"),
        (one_input("[1, 2]", [1]), "data has 2 numbers, expected 1"),
        (one_input("[1]", [1 << 34]), "data has 1 numbers"),
        (one_input("[1, null]", [2]), "data[1] is null or an object"),
        (one_input('["1,5"]', [1]), 'data[0] is "1,5"'),
        (one_input("[256]", [1], "UINT8"), "expected a whole number in [0, 255] for uint8"),
        (one_input("[1.5]", [1], "INT32"), "expected a whole number"),
        (one_input("[2]", [1], "BOOL"), "expected a whole number in [0, 1]"),
        (one_input("[9007199254740993.0]", [1], "INT64"), "expected a whole number"),
        (one_input("[1e39]", [1]), "expected a number in range for float32"),
        (one_input("[70000]", [1], "FP16"), "expected a number in range for float16"),
        (one_input("[1]", [1.5]), "expected integers"),
        (one_input("[1]", [1], "float32"), "expected one of BOOL"),
        (one_input("null", [1]), "has 0 of data, binary_data_size and shared memory"),
        (one_input('[1], "data": [2]', [1]), 'the field "data" is given twice'),
        (one_input('[1], "paramters": {}', [1]), 'the field "paramters" is unknown'),
        (one_input("[1,]", [1]), "at line 1, before"),
        (one_input("[1]", [1]) + b"\0{}", "must not be followed"),
        (b'{\n"inputs":\n[}', "at line 3"),
        (b"[" * 100_000, "nested over 32 deep"),
        (b'{"inputs": [' + b"{}," * 100_000 + b"{}]}", "over 1 MiB"),
        (b'{"id": "\xff"}', "Invalid encoding"),
        (b"[]", "expected an object"),
        (one_input("[1]", [1]).decode().encode("utf-16"), "UTF-16"),
        (b"RIFF1234WEBP", "expected JPEG or PNG"),
        (b"\x1f\x8b\x08", "expected Content-Encoding: gzip"),
        (b"--boundary\r\n", "is a form"),
        (b"'{inputs: []}'", "a quote that the shell has left"),
    ],
    ids=lambda value: repr(value[:70]),
)
def test_bad_json_is_refused_with_its_cause(at, body, message):
    code, error = call(at, SAME, body).error
    assert code == 400
    assert message in error


def test_bad_binary_parts_are_refused(at):
    body, headers = with_binary([LOGITS])
    for sent, more, message in [
        (body[:-1], {}, "binary_data_size is 24, and the body has 23 bytes left"),
        (body + b"x", {}, "the body has 25 bytes after its JSON, expected 24"),
        (body, {SPLIT: 999}, "is 999, and the body has only"),
        (body, {SPLIT: "-1"}, "expected a number of bytes"),
        (body, {"Content-Encoding": "br"}, "expected gzip, deflate or none"),
        (body, {"Content-Encoding": "gzip"}, "cannot be inflated"),
        (gzip.compress(body)[:-9], {"Content-Encoding": "gzip"}, "cut short"),
    ]:
        code, error = call(at, TOP5, sent, headers | more).error
        assert (code, message in error) == (400, True), error


def test_json_as_editors_save_it(at):
    for path, request in ((TOP5, {"inputs": [described(LOGITS, data=LOGITS.tolist())]}),
                          ("/v1/run", SUM)):  # fmt: skip
        text = json.dumps(request, indent="\t").replace("\n", "\r\n") + "\r\n\r\n"
        reply = call(at, path, text.encode("utf-8-sig"))
        assert reply.json["outputs"] == call(at, path, request).json["outputs"]


def native(tensor='"dtype": "FLOAT32", "shape": [1], "fill": {}', step='"op": "SUM"'):
    return f'{{"inputs": [{{{tensor}}}], "steps": [{{"reduce": {{{step}}}}}]}}'.encode()


def listed(dtype, shape, values):
    return native(f'"dtype": "{dtype}", "shape": {shape}, "values": {{{values}}}')


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "is empty"),
        (b"[]", "expected an object"),
        (b'{"id": 1,\n,\n"\x1b[2Jforged', "at line 2"),
        (b'{"\\u001b[2J": 1}', "is unknown, expected one of id, inputs"),
        (b'{"inputs": {"raw": "AA=="}}', "expected a list"),
        (b'{"id": "' + b"a" * (1 << 20) + b'"}', "over 1 MiB"),
        (b'{"state_key": "cam\\udce9"}', "half of a surrogate pair"),
        (native(f'"values": {[0] * 70_000}'), "expected an object"),
        (native('"dtyp": 1'), 'inputs[0]: the field "dtyp" is unknown'),
        (native('"dtype": "FP32"'), 'dtype is "FP32", expected one of UNSPECIFIED, BOOL'),
        (native('"dtype": 99'), "expected one of"),
        (native('"shape": ' + "[" * 99_999), "nested over 32"),
        (native('"shape": [null, 3]'), 'shape[0]: a value is "null", expected a whole number'),
        (native('"shape": [[3]]'), "expected a whole number"),
        (native('"fill": {}, "raw": ""'), "has both fill and raw"),
        (native('"fill": {"int_value": 9007199254740993.0}'), "expected a whole number"),
        (native('"fill": {"int_value": -9223372036854775809}'), "expected a whole number"),
        (native('"dtype": "INT8", "raw": "A!=="'), "expected Base64"),
        (native('"dtype": "INT8", "raw": "AA==AA=="'), "expected Base64"),
        (native('"dtype": "INT8", "raw": [1]'), "expected a string"),
        (native('"values": {"ints": [1]}'), "dtype"),
        (native(step='"op": "SUM", "axes": [null]'), "steps[0]: reduce: axes[0]"),
        (native(step='"op": "SUM", "op": "MAX"'), "given twice"),
        (native(step='"op": "SUM", "keep_dims": true, "keepDims": false'), "given twice"),
        (native(step='"op": "SUM", "keep_dims": "no"'), "expected true or false"),
        (listed("FLOAT32", [2, 3], '"floats": [[1, 2], [3, 4], [5, 6]]'), "not nested"),
        (listed("FLOAT32", [2], '"floats": [1, null]'), "values[1] is null"),
        (listed("FLOAT32", [1], '"ints": [1]'), "expected all in values.floats"),
        (listed("FLOAT32", [1], '"floats": [1], "ints": [1]'), "several lists"),
        (listed("FLOAT32", [1], '"flaots": [1]'), '"flaots" is unknown'),
        (listed("FLOAT32", [1], ""), "values has 0 numbers"),
        (listed("FLOAT16", [1], '"floats": [70000]'), "in range for float16"),
    ],
    ids=lambda value: repr(value[:90]),
)
def test_a_bad_native_request_is_refused_with_its_cause(at, served, body, message):
    code, error = call(at, "/v1/run", body).error
    assert code == 400
    assert message in error
    assert "\x1b" not in served.log


def test_a_native_request_as_protobuf_and_people_write_it(at):
    def total_of(body):
        [output] = call(at, "/v1/run", body).json["outputs"]
        return output.get("values") or base64.b64decode(output["raw"])

    request = json_format.ParseDict(SUM | {"timeout_seconds": 9}, _schema.RunRequest())
    for option in ("use_integers_for_enums", "always_print_fields_with_no_presence"):
        text = json_format.MessageToJson(request, **{option: True})
        assert total_of(text.encode()) == {"floats": [6]}
    assert total_of(listed("INT8", '["2", 1.0]', '"ints": [["1"], [2]]')) == {"ints": ["3"]}
    assert total_of(listed("FLOAT32", 1, '"floats": [NaN]')) == {"floats": ["NaN"]}
    data = bytes([251, 255, 254, 9] * 50_000)
    spellings = [base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")]
    for text in (json.dumps(digits.decode()).replace("/", "\\/") for digits in spellings):
        body = native(f'"dtype": "UINT8", "shape": [{len(data)}], "raw": {text}')
        assert total_of(body) == np.uint64(sum(data)).tobytes()
    plain = {"pipeline": "top5", "inputs": [{"shape": [1, 5], "values": {"ints": [1, 5, 2, 0, 9]}}]}
    assert call(at, "/v1/run", plain).json["outputs"][0]["values"] == {"ints": list("41203")}
    assert call(at, "/v1/run?state_key=a", SUM).code == 400
    assert call(at, "/v1/run", SUM, {SPLIT: 9}).code == 400


def test_a_failure_has_grpc_s_message_and_http_s_code(at, served, name):
    one = {"name": "x", "dtype": "INT8", "fill": {}}
    outdated = {"name": "x", "resident": {"name": name, "if_version": 7}}
    shared = {"dtype": "INT8", "shared_memory": {"name": "tensormill-x"}}
    with (
        tensormill.Client(served.tcp_address) as client,
        pytest.raises(tensormill.NotFoundError) as raised,
    ):
        client.run("nothing", {})
    assert call(at, "/v1/run", {"pipeline": "nothing"}).json["error"] in str(raised.value)
    for request, code, status in [
        ({"pipeline": "nothing"}, 404, "NOT_FOUND"),
        ({"pipeline": "top5"}, 400, "INVALID_ARGUMENT"),
        ({"inputs": [one], "outputs": [outdated]}, 409, "ABORTED"),
        (SUM | {"inputs": [shared]}, 403, "PERMISSION_DENIED"),
        (SUM | {"placement": "GPU"}, 503, "UNAVAILABLE"),
        (SUM | {"timeout_seconds": 1e-9}, 504, "DEADLINE_EXCEEDED"),
    ]:
        reply = call(at, "/v1/run", request)
        assert (reply.code, reply.json["code"]) == (code, status)
    assert call(at, "/v3").code == 404
    wrong = call(at, "/v1/run")
    assert (wrong.code, wrong.headers["Allow"]) == (405, "POST")


def test_a_failure_after_a_write_is_not_taken_for_a_refusal(start_server, tmp_path):
    (tmp_path / "keep.txtpb").write_text("""format_version: 2
        inputs { name: "x" dtype: INT8 shape: -1 }
        steps { outputs: "most" reduce { op: MAX } }
        outputs { name: "x" dtype: INT8 shape: -1 }
        outputs { name: "most" dtype: INT8 resident { name: "most" } }""")
    (tmp_path / "least.txtpb").write_text("""format_version: 2
        inputs { name: "x" dtype: INT8 shape: -1 }
        steps { outputs: "least" reduce { op: MIN } }
        outputs { name: "least" dtype: INT8 }
        outputs { name: "x" dtype: INT8 shape: -1 resident { name: "last" } }""")
    at = start_server("--models", tmp_path).http_address
    asked = [{"name": "x", "parameters": {"classification": 70_000}}]
    request = with_binary([np.zeros(70_000, np.int8)], outputs=asked)
    code, error = call(at, SAME, *request).error
    assert (code, "at most 65536 of 16777216" in error) == (400, True)
    reply = call(at, "/v2/models/keep/infer", *request).json
    assert (reply["code"], "write stands" in reply["error"]) == ("DATA_LOSS", True)
    assert call(at, "/v1/models/least:predict", {"instances": [4, 2]}).json == {"outputs": 2}


def test_residents_are_listed_and_deleted(at, name):
    for ending in ("/é 1", "2"):
        output = {"name": "x", "resident": {"name": name + ending}}
        request = {"inputs": [{"name": "x", "dtype": "INT8", "fill": {}}], "outputs": [output]}
        assert call(at, "/v1/run", request).json["residents"][0]["version"] == "1"

    def names(query=""):
        listed = call(at, f"/v1/residents?prefix={name}{query}").json["residents"]
        return [resident["name"].removeprefix(name) for resident in listed]

    assert (names(), names("&limit=1"), names("%2F%C3%A9+")) == (["/é 1", "2"], ["/é 1"], ["/é 1"])
    path = f"/v1/residents/{name}%2F%C3%A9%201"
    assert call(at, f"{path}?if_version=2", method="DELETE").code == 409
    assert call(at, f"{path}?if_versoin=2", method="DELETE").code == 400
    assert call(at, f"{path}?if_version=1", method="DELETE").code == 200
    assert names() == ["2"]
    assert f"{name}/a" in call(at, f"/v1/residents/{name}/a", method="DELETE").error[1]
    assert "expected UTF-8" in call(at, "/v1/residents?prefix=%FF").error[1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_picture_file_is_a_whole_request(at, served, frames, kind):
    file = saved(frames[0], kind)
    with tensormill.Client(served.address) as client:
        expected = client.run("photo_input", {"file": np.frombuffer(file, np.uint8)})["images"]
    reply = call(at, "/v2/models/photo_input/infer", file)
    assert reply.headers["Content-Type"] == "application/json"
    assert np.array_equal(reply.arrays[0], expected)


def test_the_query_gives_a_picture_its_other_inputs(at):
    file = saved(np.uint8([[0, 50, 150, 250]]), "PNG")
    path = "/v2/models/bright/infer"
    assert call(at, path, file).arrays == [2]
    assert call(at, f"{path}?level=10&placement=cpu", file).arrays == [3]
    for query, message in [
        ("levle=10", 'parameter "levle" is unknown'),
        ("level=0.5", "expected a whole number"),
        ("level=1,2", "the value has 2 numbers, expected 1"),
        ("level=1&level=2", "given twice"),
        ("level=1]2", 'is "1]2", expected a whole number'),
        ("level=low", "level"),
    ]:
        assert message in call(at, f"{path}?{query}", file).error[1]
    assert call(at, f"{path}?level=.1e3&binary_data_output=1", file).body.endswith(b"\2" + bytes(7))
    as_json = {"inputs": [described(np.uint8(list(file)), data=list(file))]}
    assert call(at, f"{path}?for_a_proxy=1", as_json).arrays == [2]
    for query in ("level=10", "sequence_id=door"):
        assert "expected that in the body" in call(at, f"{path}?{query}", as_json).error[1]
    assert "decode step" in call(at, "/v2/models/imagenet_input/infer", file).error[1]


def test_triton_s_raw_binary_request(at):
    file = saved(np.uint8([[0, 150]]), "PNG")
    reply = call(at, "/v2/models/bright/infer", file, {SPLIT: 0})
    assert reply.body.endswith(np.int64(1).tobytes())
    assert "whose sizes a length does not tell" in call(at, TOP5, b"1234", {SPLIT: 0}).error[1]


def test_the_manual_s_commands(at, frames, tmp_path, program):
    program("curl")
    (tmp_path / "photo.jpg").write_bytes(saved(frames[0], "JPEG"))
    blocks = code_blocks(ROOT / "README.md", "sh") + code_blocks(ROOT / "docs/http.md", "sh")
    outputs = []
    for block in (block for block in blocks if block.startswith("curl")):
        command = block.replace("127.0.0.1:9466", at).replace("curl", "curl --noproxy '*'")
        printed = subprocess.check_output(["sh", "-c", command], cwd=tmp_path, timeout=60)
        outputs.append(json.loads(printed)["outputs"][0])
    assert outputs[0]["values"]["floats"] == [6, 15]
    assert len(outputs[1]["data"]) == 3 * 224 * 224
    assert outputs[2]["values"]["floats"] == [6, 15]
    assert outputs[3]["data"] == [4, 1, 5, 2, 0]


def test_each_call_is_logged_with_its_times_and_its_trace(at, served):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b716920333{}-01".format
    assert total(at, headers={"traceparent": trace(1)}) == 6
    with Stub(served.tcp_address) as stub:
        request = json_format.ParseDict(SUM, _schema.RunRequest())
        stub.unary(request, timeout=60, metadata=[("traceparent", trace(2))])
    with tensormill.Client(served.address) as client:
        client.max(LOGITS)
    call(at, "/v1/run", b"{", {"traceparent": 'x" forged="'})
    times = r"total_ms=\S+ queue_ms=\S+ copy_in_ms=\S+ compute_ms=\S+ copy_out_ms=\S+\n"
    for line in (
        f'reduce: OK; door=http traceparent="{trace(1)}" device=cpu ',
        f'reduce: OK; door=grpc traceparent="{trace(2)}" device=cpu ',
        "reduce: OK; door=direct device=cpu ",
        r'; door=http traceparent="x\" forged=\"" device=none ',
    ):
        assert re.search(re.escape(line) + times, served.log), line
