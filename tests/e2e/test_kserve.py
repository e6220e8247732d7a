"""What stock KServe V2 clients rely on."""

import contextlib
import queue
import re
import secrets
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.utils.shared_memory as shm
from tritonclient.grpc import service_pb2, service_pb2_grpc

from conftest import require
from harness import ROOT, Server
from kserve import connect, infer, refused, tensor
from raw import LARGE, fails, occupied, wait_for_queue

X = np.array([[1, 5, 2], [7, 3, 7]], np.float32)


def int64(*values):
    return np.array(values, np.int64)


@pytest.fixture(scope="module")
def models():
    with Server("--models", ROOT / "pipelines") as running:
        yield running


@pytest.fixture
def stock(models):
    with connect(models.address) as client:
        yield client
        client.unregister_system_shared_memory()


@pytest.fixture
def region():
    """region(client, size) gives a registered region's name and handle."""
    with contextlib.ExitStack() as stack:

        def make(client, size, prefix="tensormill-test-"):
            name = prefix + secrets.token_hex(8)
            handle = shm.create_shared_memory_region(name, "/" + name, size)
            stack.callback(shm.destroy_shared_memory_region, handle)
            client.register_system_shared_memory(name, "/" + name, size)
            return name, handle

        yield make


def shared_input(name, x, offset=0, size=None):
    made = triton.InferInput("x", x.shape, tensor(x).datatype())
    made.set_shared_memory(name, x.nbytes if size is None else size, offset)
    return made


def shared_output(name, size, offset=0):
    made = triton.InferRequestedOutput("y")
    made.set_shared_memory(name, size, offset)
    return made


def test_health_and_metadata(stock):
    assert stock.is_server_live()
    assert stock.is_server_ready()
    assert "system_shared_memory" in stock.get_server_metadata().extensions
    assert stock.is_model_ready("ArgMax", "1")
    assert not stock.is_model_ready("ArgMax", "2")
    assert not stock.is_model_ready("Conv")
    stock.unregister_cuda_shared_memory()

    metadata = stock.get_model_metadata("top5")
    assert metadata.versions == ["1"]
    described = [(t.name, t.datatype, t.shape) for t in [*metadata.inputs, *metadata.outputs]]
    assert described == [
        ("logits", "FP32", [-1, -1]),
        ("classes", "INT64", [-1, 5]),
        ("scores", "FP32", [-1, 5]),
    ]
    config = stock.get_model_config("motion", as_json=True)["config"]
    assert config["input"][0] == {"name": "frame", "data_type": "TYPE_UINT8", "dims": ["-1", "-1"]}
    assert config["input"][2] == {"name": "threshold", "data_type": "TYPE_UINT8", "optional": True}
    assert config["output"][0] == {"name": "moving", "data_type": "TYPE_BOOL", "dims": ["-1", "-1"]}


def test_outputs_take_the_names_that_the_request_gives(stock):
    def top1(*names):
        outputs = [triton.InferRequestedOutput(name) for name in names]
        result = stock.infer("TopK", [tensor(X), tensor(int64(1))], outputs=outputs, request_id="7")
        reply = result.get_response()
        assert (reply.id, reply.model_name, reply.model_version) == ("7", "TopK", "1")
        return {o.name: result.as_numpy(o.name).ravel().tolist() for o in reply.outputs}

    assert top1() == {"output0": [5, 7], "output1": [1, 0]}
    assert top1("values", "indices") == {"values": [5, 7], "indices": [1, 0]}
    assert top1("best") == {"best": [5, 7]}
    assert top1("output1") == {"output1": [1, 0]}
    assert top1("Indices", "Values") == {"Indices": [1, 0], "Values": [5, 7]}
    with refused("INVALID_ARGUMENT", "both outputs"):
        top1("indices", "scores")


@pytest.mark.parametrize("perm", ["1,0", " 1, 0 ", "[1, 0]", "(1, 0)"])
def test_a_list_as_people_type_it(stock, perm):
    np.testing.assert_array_equal(infer(stock, "Transpose", X, perm=perm)[0][0], X.T)


@pytest.mark.parametrize("no", [0, False, "0", "false", 0.0])
def test_a_flag_as_people_type_it(stock, no):
    assert infer(stock, "ReduceSum", X, axes=1, keepdims=no)[0][0].tolist() == [8, 17]


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (-9, -(2**63), -1, [0]),  # Python's slice would be empty
        (2**63 - 1, -(2**63), -(2**63), [3]),
        (-(2**63), 2**63 - 1, 2**63 - 1, [0]),
        (9, 9, 1, []),
    ],
)
def test_slice_clamps_as_onnx_does(stock, start, end, step, expected):
    omitted_axes = int64()
    [got], _ = infer(
        stock, "Slice", np.arange(4), int64(start), int64(end), omitted_axes, int64(step)
    )
    assert got.tolist() == expected


@pytest.mark.parametrize(
    ("model", "inputs", "parameters", "code", "words"),
    [
        ("Argmax", [X], {}, "NOT_FOUND", ['"Argmax"', "ArgMax", "top5"]),
        ("ArgMax", [X], {"axes": 1}, "INVALID_ARGUMENT", ['"axes" is unknown', "axis"]),
        ("Cast", [X], {"too": 1}, "INVALID_ARGUMENT", ['"too" is unknown']),
        ("top5", [X], {"k": 1}, "INVALID_ARGUMENT", ['"k" is unknown']),
        ("ArgMax", [X], {"axis": 2}, "INVALID_ARGUMENT", ["axes", "2"]),
        ("ArgMax", [X], {"axis": 0.5}, "INVALID_ARGUMENT", ["axis is 0.5", "an integer"]),
        ("ArgMax", [X], {"keepdims": 2}, "INVALID_ARGUMENT", ["keepdims is 2", "0 or 1"]),
        ("ArgMax", [X, X], {}, "INVALID_ARGUMENT", ["got 2 inputs", "data"]),
        ("ArgMax", [X], {"placement": "tpu"}, "INVALID_ARGUMENT", ['"tpu"', "auto, cpu, gpu"]),
        ("ArgMax", [X], {"placement": "gpu"}, "UNAVAILABLE", ["no GPU"]),
        ("Transpose", [X], {"perm": "1;0"}, "INVALID_ARGUMENT", ['perm is "1;0"']),
        ("Transpose", [X], {"perm": "1,,0"}, "INVALID_ARGUMENT", ['perm is "1,,0"']),
        ("ReduceSum", [X, X[0]], {}, "INVALID_ARGUMENT", ["(axes)", "float32[3]"]),
        ("ReduceSum", [X, int64(0)], {"axes": 1}, "INVALID_ARGUMENT", ["both"]),
        ("TopK", [X], {}, "INVALID_ARGUMENT", ["k is []"]),
        ("Slice", [X, *[int64(0)] * 4], {}, "INVALID_ARGUMENT", ["steps[0] is 0"]),
        ("Slice", [X, int64(0), int64(1, 1)], {}, "INVALID_ARGUMENT", ["equal lengths"]),
        ("Gather", [X, int64(2)], {}, "INVALID_ARGUMENT", ["is 2, outside [-2, 1]"]),
        ("ScatterND", [X, int64(0), X[0]], {"reduction": "sum"}, "INVALID_ARGUMENT", ["add"]),
        ("Cast", [X], {}, "INVALID_ARGUMENT", ["to is missing"]),
        ("Cast", [X], {"to": 8}, "UNIMPLEMENTED", ["strings"]),
        ("Transpose", [np.array([b"a"], object)], {}, "UNIMPLEMENTED", ['"BYTES"']),
        ("QuantizeLinear", [X, X[0, 0]], {"precision": 10}, "UNIMPLEMENTED", ["precision"]),
    ],
)
def test_refusals(stock, model, inputs, parameters, code, words):
    with refused(code, *words):
        infer(stock, model, *inputs, **parameters)


@pytest.mark.parametrize(
    ("model", "inputs", "words"),
    [
        ("Add", [X, np.float64(1)], "Add: input 1 is float64, expected float32"),
        ("Max", [X, X, int64(1)], "input 2 is int64, expected float32"),
        ("Where", [X > 0, X, int64(1)], "input 2 is int64, expected float32, as input 1 is"),
        ("Exp", [int64(1)], "is int64, expected a float type"),
        ("Concat", [X, X], "parameter axis is missing"),
        ("Min", [], "got 0 inputs, expected 1 to 256"),
    ],
)
def test_inputs_that_onnx_forbids_are_not_promoted(stock, model, inputs, words):
    with refused("INVALID_ARGUMENT", words):
        infer(stock, model, *inputs)


def test_results_keep_their_inputs_type(stock):
    square = np.int32([[2**30, 1], [2, 3]])
    rows = [np.int8([i - 128, 127 - i]) for i in range(256)]
    for model, inputs, expected in [
        ("MatMul", [square, square], square @ square),
        ("Max", rows, np.int8([127, 127])),
        ("Min", [*rows[100:103], np.int8([[0], [-27]])], np.int8([[-28, 0], [-28, -27]])),
        ("Concat", rows, np.concatenate(rows)),
    ]:
        [got], _ = infer(stock, model, *inputs, **({"axis": 0} if model == "Concat" else {}))
        np.testing.assert_array_equal(got, expected, strict=True)


def test_generated_stubs_may_send_numbers(models):
    def transposed(*raw, datatype="INT8", **contents):
        inputs = [{"name": "x", "datatype": datatype, "shape": [2, 2], "contents": contents}]
        message = service_pb2.ModelInferRequest(
            model_name="Transpose", inputs=inputs, raw_input_contents=raw
        )
        with grpc.insecure_channel(models.address) as channel:
            try:
                reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(message)
            except grpc.RpcError as error:
                return error.details()
        return list(reply.raw_output_contents)

    assert transposed(int_contents=[1, 2, 3, -1]) == [b"\1\3\2\xff"]
    assert "int_contents[3] is 128" in transposed(int_contents=[1, 2, 3, 128])
    assert "has 3 numbers, expected 4" in transposed(int_contents=[1, 2, 3])
    assert "expected all in int_contents" in transposed(fp32_contents=[1, 2, 3, 4])
    assert "has 3 bytes, expected 4" in transposed(b"123")
    assert "has 2 entries, expected 1" in transposed(b"1234", b"")
    assert "one source" in transposed(b"1234", int_contents=[1, 2, 3, 4])
    assert "expected one of BOOL" in transposed(b"1234", datatype="FLOAT32")


def send(server, *, model="Abs", raw=(bytes(4),), tensor=(), given=(), wanted=(), **parameters):
    """One FP32 through generated stubs, with parameters for its input, its output and the call."""

    def typed(values):
        fields = {bool: "bool_param", int: "int64_param", str: "string_param"}
        return {key: {fields[type(value)]: value} for key, value in dict(values).items()}

    x = {"datatype": "FP32", "shape": [1], "parameters": typed(given), **dict(tensor)}
    message = service_pb2.ModelInferRequest(
        model_name=model,
        parameters=typed(parameters),
        inputs=[x],
        outputs=[{"parameters": typed(wanted)}],
        raw_input_contents=raw,
    )
    with grpc.insecure_channel(server.address) as channel:
        return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(message, timeout=60)


def test_the_ecosystems_own_parameters_are_accepted(models):
    hints = {"content_type": "np", "headers": "{}"}
    given, wanted = hints | {"binary_data_size": 4}, hints | {"binary_data": False}
    reply = send(models, given=given, wanted=wanted, binary_data_output=True, **hints)
    assert reply.raw_output_contents == [bytes(4)]


FILE = {"model": "photo_input", "tensor": {"datatype": "BYTES"}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"binary_data_outputs": True}, '"binary_data_outputs" is unknown'),
        ({"given": {"binary_data": True}}, '"binary_data" is unknown'),
        ({"wanted": {"clasification": 1}}, '"clasification" is unknown'),
        ({"given": {"binary_data_size": 8}}, "binary_data_size is 8, expected 4"),
        ({"content_type": "datetime"}, 'content_type is "datetime", expected np or pd'),
        ({"wanted": {"content_type": "str"}}, 'content_type is "str"'),
        ({"wanted": {"classification": -1}}, "classification is -1, expected an integer from 0"),
        ({"sequence_end": True}, "sequence_id is missing"),
        ({**FILE, "raw": [b"\5\0\0\0abcd"]}, "has 8 bytes, expected 9"),
        ({**FILE, "raw": [b"\0"]}, "has 1 bytes, expected 4"),
        ({**FILE, "raw": []}, "has 0 strings, expected 1"),
    ],
)
def test_misspelt_or_wrong_ones_are_refused(models, fields, words):
    with fails("INVALID_ARGUMENT", words):
        send(models, **fields)


def test_shared_memory_holds_no_strings(models, stock, region):
    view = {"shared_memory_region": region(stock, 64)[0], "shared_memory_byte_size": 64}
    with fails("INVALID_ARGUMENT", "classification beside shared memory"):
        send(models, wanted=view | {"classification": 1})
    with fails("INVALID_ARGUMENT", "BYTES in shared memory"):
        send(models, **FILE, raw=[], given=view)


def test_async_infer(stock):
    replies = queue.SimpleQueue()
    for i in range(20):
        stock.async_infer(
            "ReduceMax",
            [tensor(X + i)],
            lambda result, error: replies.put(error or result.as_numpy("output0").item()),
        )
    assert sorted(replies.get(timeout=60) for _ in range(20)) == list(range(7, 27))


def test_a_stream_keeps_its_order_and_outlives_a_failure(stock):
    replies = queue.SimpleQueue()
    stock.start_stream(lambda result, error: replies.put(error or result))
    large = np.ones(1 << 20, np.float32)
    for model, x in [("ReduceSum", large), ("Nothing", X), ("ReduceSum", X)]:
        stock.async_stream_infer(
            model, [tensor(x)], request_id=model, enable_empty_final_response=True
        )
    first, failure, last = (replies.get(timeout=60) for _ in range(3))
    stock.stop_stream()
    assert first.as_numpy("output0").item() == large.size
    assert '"Nothing" is unknown' in failure.message()
    assert last.as_numpy("output0").item() == 25


def test_a_failure_on_a_stream_echoes_its_id(models):
    with grpc.insecure_channel(models.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        [reply] = stub.ModelStreamInfer(iter([service_pb2.ModelInferRequest(id="mine")]))
    assert reply.infer_response.id == "mine"
    assert "is unknown" in reply.error_message
    assert reply.infer_response.parameters["triton_final_response"].bool_param


def test_priority_one_goes_first_and_a_timeout_drops_a_waiting_request(start_server, region):
    server = start_server("--threads", "1")
    replies = queue.SimpleQueue()
    x = np.zeros(LARGE, np.float32)
    with connect(server.address) as client:
        # Each sums a region into the next one's, so the last holds 7 only if they ran in order.
        names, handles = zip(*(region(client, x.nbytes) for _ in range(4)), strict=True)
        shm.set_shared_memory_region(handles[0], [np.float32([7])])
        with occupied(server):
            with refused("DEADLINE_EXCEEDED"):
                client.infer("ReduceSum", [tensor(x)], timeout=1000)
            for depth, (priority, turn) in enumerate([(0, 2), (2, 1), (1, 0)], 1):
                client.async_infer(
                    "ReduceSum",
                    [shared_input(names[turn], x)],
                    lambda result, error: replies.put(error),
                    outputs=[shared_output(names[turn + 1], 4)],
                    priority=priority,
                )
                wait_for_queue(server, depth)
        assert [replies.get(timeout=60) for _ in range(3)] == [None] * 3
        assert shm.get_contents_as_numpy(handles[3], np.float32, [1]).tolist() == [7]


def test_shared_memory_in_and_out(stock, region):
    name, handle = region(stock, 256)
    shm.set_shared_memory_region(handle, [int64(1), X], offset=8)
    inputs = [shared_input(name, X, 16), shared_input(name, int64(1), 8)]

    result = stock.infer("ReduceSum", inputs, outputs=[shared_output(name, 64, 128)])

    reply = result.get_response()
    assert [(o.name, o.datatype, o.shape) for o in reply.outputs] == [("y", "FP32", [2, 1])]
    assert reply.raw_output_contents == [b""]
    assert shm.get_contents_as_numpy(handle, np.float32, [2], 128).tolist() == [8, 17]
    mixed = stock.infer("ReduceSum", [inputs[0], tensor(int64(0))])
    assert mixed.as_numpy("output0").tolist() == [[8, 8, 9]]


def test_regions_are_listed_and_forgotten(stock, region):
    name, _ = region(stock, 64)
    listed = stock.get_system_shared_memory_status().regions[name]
    assert (listed.key, listed.byte_size) == ("/" + name, 64)
    with refused("ALREADY_EXISTS", name):
        stock.register_system_shared_memory(name, name, 64)
    with refused("INVALID_ARGUMENT", "past the end"):
        stock.register_system_shared_memory("other", name, 8, offset=2**64 - 4)
    with refused("NOT_FOUND"):
        stock.register_system_shared_memory("other", name + "-not", 8)
    stock.unregister_system_shared_memory("never registered")
    stock.unregister_system_shared_memory(name)
    with refused("NOT_FOUND", "not registered"):
        stock.infer("Transpose", [shared_input(name, X)])


@pytest.mark.parametrize(
    ("source", "destination", "words"),
    [
        ({"offset": 48}, (24, 0), "past the end of region"),
        ({"size": 20}, (24, 32), "has 20 bytes, expected 24"),
        ({}, (20, 32), "needs 24 bytes, expected at most 20"),
        ({}, (0, 32), "needs 24 bytes, expected at most 0"),
        ({}, (24, 20), "overlap input 0"),
    ],
)
def test_a_tensor_stays_within_its_part_of_a_region(stock, region, source, destination, words):
    name, handle = region(stock, 64)
    shm.set_shared_memory_region(handle, [X])
    with refused("INVALID_ARGUMENT", words):
        stock.infer(
            "Transpose",
            [shared_input(name, X, **source)],
            outputs=[shared_output(name, *destination)],
        )
    assert not shm.get_contents_as_numpy(handle, np.uint8, [40], X.nbytes).any()


def test_the_access_rules_are_those_of_the_native_service(start_server, region):
    server = start_server("--shm-read", "test-frames-*")
    with connect(server.address) as local, connect(server.tcp_address) as remote:
        with refused("PERMISSION_DENIED", "--shm-read"):
            region(local, 64, "test-secret-")
        with refused("PERMISSION_DENIED", "--shm-allow-tcp"):
            region(remote, 64)
        name, _ = region(local, 64, "test-frames-")
        with refused("PERMISSION_DENIED", "--shm-write"):
            local.infer("Transpose", [tensor(X)], outputs=[shared_output(name, 64)])
        with refused("PERMISSION_DENIED", "--shm-allow-tcp"):
            remote.infer("Transpose", [shared_input(name, X)])
        assert not remote.get_system_shared_memory_status().regions
        remote.unregister_system_shared_memory()
        assert not local.infer("Transpose", [shared_input(name, X)]).as_numpy("output0").any()


def test_only_liveness_and_readiness_need_no_token(start_server, tmp_path):
    (tmp_path / "token").write_text("secret")
    server = start_server("--token-file", tmp_path / "token")
    methods = []
    for file in (ROOT / "proto/inference").glob("*.proto"):
        text = file.read_text()
        package = re.search(r"^package (.*);", text, re.MULTILINE)[1]
        for service, body in re.findall(r"^service (\w+) \{(.*?)^\}", text, re.M | re.DOTALL):
            methods += [f"/{package}.{service}/{name}" for name in re.findall(r"rpc (\w+)", body)]
    assert "/tensorflow.serving.PredictionService/Predict" in methods
    with grpc.insecure_channel(server.address) as channel:
        for method in methods:
            code = channel.unary_unary(method).future(b"", timeout=60).code().name
            is_open = method.endswith(("/ServerLive", "/ServerReady"))
            assert code == ("OK" if is_open else "UNAUTHENTICATED"), method


def test_statistics_and_metrics_count_each_request(start_server):
    server = start_server("--models", ROOT / "pipelines")
    with connect(server.address) as client:
        infer(client, "ArgMin", X)
        with refused("INVALID_ARGUMENT"):
            infer(client, "ArgMin", X, axis=5)
        client.infer("top5", [tensor(np.arange(9, dtype=np.float32)[None], "logits")])
        [stats] = client.get_inference_statistics("ArgMin").model_stats
    stages = stats.inference_stats
    assert (stats.inference_count, stages.fail.count, stages.queue.count) == (1, 1, 1)
    assert stages.success.ns > stages.compute_infer.ns > 0
    assert server.metric("tensormill_requests_total", op="index_reduce") == 2
    assert server.metric("tensormill_requests_total", op="top5", status="OK") == 1


@pytest.mark.parametrize(
    "options",
    [
        "grpc",
        "grpc --streaming",
        "grpc --shared-memory system",
        "grpc --grpc-compression-algorithm gzip --input-data zero",
        "http",
        "http --async --input-tensor-format json --output-tensor-format json",
        "http --shared-memory system",
    ],
)
def test_perf_analyzer_measures_a_named_pipeline(start_server, options):
    protocol, *mode = options.split()
    home = Path(sys.prefix) / "perf-analyzer"
    require(home.exists(), home)
    # It names its segments after the model's tensors.
    globs = ["--shm-read", "*frames*", "--shm-write", "*images*"]
    globs += ["--shm-allow-tcp"] * (protocol == "http")
    server = start_server("--models", ROOT / "pipelines", *globs)
    address = server.http_address if protocol == "http" else server.address
    command = [home / "bin/perf_analyzer", "-i", protocol, "-u", address, "-m", "rgb_to_nchw"]
    command += ["--shape", "frames:1,16,16,3", "--measurement-mode", "count_windows"]
    command += ["--stability-percentage", "999", *mode]

    environment = {"LD_LIBRARY_PATH": home / "nvidia/cuda_runtime/lib"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"Successful request count: (\d+)", done.stdout)[1]) > 0
    assert server.metric("tensormill_requests_total", status="OK") > 0
    assert server.metric("tensormill_requests_total", status="INVALID_ARGUMENT") == 0
