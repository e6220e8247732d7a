"""Each documented option of tritonclient's, over gRPC and over HTTP."""

import asyncio
import contextlib
import queue
import secrets

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
import tritonclient.utils.shared_memory as shm
from tritonclient.grpc.auth import BasicAuth
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness import ROOT, Server

LOGITS = np.float32([[1, 5, 2, 0, 9, 3]])
TOP5 = [[4, 1, 5, 2, 0]]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


class Triton:
    """A client, with the classes of its transport."""

    def __init__(self, server, transport):
        self.transport, self.is_grpc = transport, transport == "grpc"
        self.module = getattr(tritonclient, transport)
        self.address = server.tcp_address if self.is_grpc else server.http_address
        self.options = {"channel_args": NO_PROXY} if self.is_grpc else {"concurrency": 4}
        self.client = self.module.InferenceServerClient(self.address, **self.options)
        self.output = self.module.InferRequestedOutput

    def input(self, x, name="logits", **options):
        datatype = "BF16" if x.dtype == ml_dtypes.bfloat16 else np_to_triton_dtype(x.dtype)
        made = self.module.InferInput(name, list(x.shape), datatype)
        made.set_data_from_numpy(x, **options)
        return made

    def json(self, method, *arguments):
        return getattr(self.client, method)(*arguments, **{"as_json": True} if self.is_grpc else {})


@pytest.fixture(scope="module")
def models():
    with Server("--models", ROOT / "pipelines", "--shm-allow-tcp") as running:
        yield running


@pytest.fixture(params=["grpc", "http"])
def triton(request, models):
    made = Triton(models, request.param)
    with made.client:
        yield made


def refused(words):
    return pytest.raises(InferenceServerException, match=words)


def test_health_metadata_and_statistics(triton):
    client = triton.client
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready("top5", version) for version in ("", "1", "2")] == [1, 1, 0]
    extensions = triton.json("get_server_metadata")["extensions"]
    assert {"binary_tensor_data", "classification"} <= set(extensions)
    [logits] = triton.json("get_model_metadata", "top5", "1")["inputs"]
    assert (logits["name"], [int(size) for size in logits["shape"]]) == ("logits", [-1, -1])
    config = triton.json("get_model_config", "top5", "1")
    assert config.get("config", config)["output"][0]["data_type"] == "TYPE_INT64"
    index = triton.json("get_model_repository_index")
    states = {m["name"]: m["state"] for m in (index["models"] if triton.is_grpc else index)}
    assert states["top5"] == "READY"
    client.load_model("top5")

    client.infer("top5", [triton.input(LOGITS)])
    [statistics] = triton.json("get_inference_statistics", "top5", "1")["model_stats"]
    assert int(statistics["inference_stats"]["success"]["count"]) > 0
    assert statistics["batch_stats"][0]["compute_infer"]["count"] == statistics["execution_count"]
    [unused] = triton.json("get_inference_statistics", "Xor")["model_stats"]
    assert {"success", "fail", "queue", "compute_infer"} <= set(unused["inference_stats"])
    assert len(triton.json("get_inference_statistics")["model_stats"]) == len(states)
    with refused('"top6" is unknown'):
        client.get_inference_statistics("top6")


def test_what_the_server_lacks_is_refused_with_a_reason(triton):
    client = triton.client
    for call, words in [
        (client.get_trace_settings, "trace settings are not supported"),
        (lambda: client.get_trace_settings("top5"), "trace settings are not supported"),
        (lambda: client.update_trace_settings(settings={"trace_rate": "1"}), "--log-level"),
        (client.get_log_settings, "log settings are not supported"),
        (lambda: client.update_log_settings({"log_info": True}), "--log-level"),
        (lambda: client.register_cuda_shared_memory("r", b"AAAA", 0, 4), "system shared memory"),
        (lambda: client.get_cuda_shared_memory_status("r"), "not registered"),
        (lambda: client.load_model("top5", config="{}"), "only from its file"),
        (lambda: client.load_model("top5", files={"file:1/m": b"x"}), "its file"),
    ]:
        with refused(words):
            call()
    assert not triton.json("get_cuda_shared_memory_status")
    client.unregister_cuda_shared_memory()
    client.unregister_cuda_shared_memory("r")


@pytest.mark.parametrize("model", ["top5", "TopK"])
@pytest.mark.parametrize(
    "options",
    [
        {"model_version": "1", "request_id": "é", "headers": {"x-mine": "1"}},
        {"priority": 1, "timeout": 10**8},
        {"priority": 2**64 - 1},
        {"sequence_id": 2**63 - 1, "sequence_start": True},
        {"sequence_id": "door", "sequence_start": True, "sequence_end": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_options_of_infer(triton, model, options):
    parameters = {"placement": "cpu"} | ({"k": 5} if model == "TopK" else {})
    result = triton.client.infer(model, [triton.input(LOGITS)], parameters=parameters, **options)
    assert result.as_numpy("classes" if model == "top5" else "output1").tolist() == TOP5


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(triton, algorithm):
    x = np.arange(10**5, dtype=np.int32) % 7
    names = ["request_compression_algorithm", "response_compression_algorithm"]
    options = dict.fromkeys(["compression_algorithm"] if triton.is_grpc else names, algorithm)
    result = triton.client.infer("Neg", [triton.input(x)], **options)
    np.testing.assert_array_equal(result.as_numpy("output0"), -x)


@pytest.mark.parametrize(
    ("x", "count", "expected"),
    [
        (np.float32([1.1, 3.3, 0.5, 2.4]), 2, ["3.3:1", "2.4:3"]),
        (np.int8([[1, 5, -3], [7, 3, 7]]), 2, [["5:1", "1:0"], ["7:0", "7:2"]]),
        (np.float64([[[0.1], [np.nan]], [[-np.inf], [1e300]]]), 1, [["nan:1"], ["1e+300:1"]]),
        (np.uint64([2**64 - 2, 2**64 - 1]), 9, [f"{2**64 - 1}:1", f"{2**64 - 2}:0"]),
        (np.float16([-0.0, 0, -1]), 2, ["-0:0", "0:1"]),
        (np.array([0.5, 2], ml_dtypes.bfloat16), 1, ["2:1"]),
        (np.array([False, True]), 2, ["1:1", "0:0"]),
        (np.array(4, np.int32), 3, ["4:0"]),
        (np.zeros((2, 0), np.float32), 3, [[], []]),
    ],
)
def test_classification(triton, x, count, expected):
    wanted = [triton.output("y", class_count=count)]
    result = triton.client.infer("Max", [triton.input(x)], outputs=wanted)
    assert result.as_numpy("y").astype(str).tolist() == expected


def test_classification_agrees_with_a_sort_beside_a_plain_output(triton):
    x = np.random.default_rng(0).integers(0, 50, (3, 1000)).astype(np.float32)
    wanted = [triton.output("values", class_count=70), triton.output("indices")]
    options = {"outputs": wanted, "parameters": {"k": 900, "largest": 0}}
    result = triton.client.infer("TopK", [triton.input(x)], **options)
    values = np.take_along_axis(x, result.as_numpy("indices"), 1)
    best = [[f"{row[i]:g}:{i}" for i in np.argsort(-row, kind="stable")[:70]] for row in values]
    assert result.as_numpy("values").astype(str).tolist() == best


def test_shared_memory(triton):
    client, name = triton.client, "tensormill-test-" + secrets.token_hex(8)
    with contextlib.ExitStack() as stack:
        handle = shm.create_shared_memory_region(name, "/" + name, 128)
        stack.callback(shm.destroy_shared_memory_region, handle)
        client.register_system_shared_memory(name, "/" + name, 120, offset=8)
        stack.callback(client.unregister_system_shared_memory, name)
        shm.set_shared_memory_region(handle, [LOGITS], offset=16)
        logits, classes = triton.input(LOGITS), triton.output("classes")
        logits.set_shared_memory(name, LOGITS.nbytes, offset=8)
        classes.set_shared_memory(name, 40, offset=56)

        result = client.infer("top5", [logits], outputs=[triton.output("scores"), classes])

        assert result.as_numpy("scores").tolist() == [[9, 5, 3, 2, 1]]
        assert shm.get_contents_as_numpy(handle, np.int64, [1, 5], 64).tolist() == TOP5
        assert "/" + name in str(triton.json("get_system_shared_memory_status", name))
    assert name not in str(triton.json("get_system_shared_memory_status"))


def test_a_token_and_an_authentication_plugin(start_server, tmp_path, triton):
    (tmp_path / "token").write_text("secret")
    guarded = Triton(start_server("--token-file", tmp_path / "token"), triton.transport)
    with guarded.client as client:
        assert client.is_server_ready()
        headers = {"authorization": "Bearer secret"}
        result = client.infer("Neg", [guarded.input(LOGITS)], headers=headers)
        assert result.as_numpy("output0")[0, 0] == -1
        client.register_plugin(BasicAuth("me", "secret"))
        with refused("token"):
            client.get_server_metadata()


def test_the_asyncio_client(triton):
    async def calls():
        options = triton.options if triton.is_grpc else {}
        async with triton.module.aio.InferenceServerClient(triton.address, **options) as client:
            assert await client.is_model_ready("top5")
            name = "compression_algorithm" if triton.is_grpc else "response_compression_algorithm"
            inputs = [triton.input(LOGITS.repeat(100, 0))]
            results = await asyncio.gather(
                client.infer("top5", inputs), client.infer("top5", inputs, **{name: "gzip"})
            )
            with refused('"top6" is unknown'):
                await client.get_model_metadata("top6")
        return [result.as_numpy("classes").tolist() for result in results]

    assert asyncio.run(calls()) == [TOP5 * 100] * 2


@pytest.mark.parametrize("empty_final", [False, True])
def test_each_reply_on_a_stream_is_final(models, empty_final):
    triton, replies = Triton(models, "grpc"), queue.SimpleQueue()
    with triton.client as client:
        client.start_stream(
            lambda result, error: replies.put(error or result.get_response()),
            stream_timeout=60,
            compression_algorithm="gzip",
        )
        for name in "ab":
            inputs = [triton.input(LOGITS.repeat(100, 0))]
            client.async_stream_infer(
                "top5", inputs, request_id=name, enable_empty_final_response=empty_final
            )
        client.stop_stream()
        unary = client.infer("top5", inputs).get_response()
    got = [replies.get_nowait() for _ in range(replies.qsize())]
    assert [(r.id, len(r.outputs)) for r in got] == [("a", 2), ("b", 2)]
    assert all(reply.parameters["triton_final_response"].bool_param for reply in got)
    assert "triton_final_response" not in unary.parameters


def test_an_asyncio_stream(models):
    logits = Triton(models, "grpc").input(LOGITS)

    async def requests():
        for model in ("top6", "top5"):
            yield {"model_name": model, "inputs": [logits]}

    async def replies():
        connect = tritonclient.grpc.aio.InferenceServerClient
        async with connect(models.address, channel_args=NO_PROXY) as client:
            return [pair async for pair in client.stream_infer(requests())]

    (_, error), (result, _) = asyncio.run(replies())
    assert '"top6" is unknown' in error.message()
    assert result.as_numpy("classes").tolist() == TOP5


@pytest.mark.parametrize("binary_input", [False, True])
@pytest.mark.parametrize("binary_output", [False, True])
def test_json_or_binary_over_http(models, binary_input, binary_output):
    triton = Triton(models, "http")
    inputs = [triton.input(LOGITS, binary_data=binary_input)]
    outputs = [triton.output("classes", binary_output), triton.output("scores", False, 1)]
    with triton.client as client:
        pending = [client.async_infer("top5", inputs, outputs=outputs, query_params={"a": 1})]
        pending.append(client.async_infer("top5", inputs, outputs=outputs))
        for result in (request.get_result() for request in pending):
            assert result.as_numpy("classes").tolist() == TOP5
            assert ("data" not in result.get_output("classes")) == binary_output
            assert result.as_numpy("scores").tolist() == [["9:0"]]
