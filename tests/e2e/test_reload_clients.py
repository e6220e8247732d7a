"""A Python client lives on while someone else has the server change a model under it."""

import asyncio
import inspect
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import raw
import tensormill
from harness import Server, wait_until
from reloading import Folder, X, adder, network, same, scaler

LARGE = 20000  # So many elements go through shared memory.
TYPES = {"float32": "float", "float64": "double", "int32": "int32"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("reload") / "models")
    with Server("--models", folder.path) as server:
        yield server, folder


@pytest.fixture
def publish(served):
    """publish(file, content) replaces what the folder has, and returns once that serves."""
    server, folder = served

    def replace(file=None, content=None):
        for path in folder.path.iterdir():
            path.unlink()
        if file:
            folder.put(file, content)
        assert tensormill.Client(server.address).reload().errors == ()

    return replace


class Blocking:
    """An AsyncClient's methods, as functions that wait."""

    def __init__(self, address):
        self._client = tensormill.AsyncClient(address, timeout=120)

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        return call


@pytest.fixture(params=["direct", "grpc", "asyncio"])
def client(request, served):
    if request.param == "asyncio":
        return Blocking(served[0].address)
    address = served[0].address if request.param == "direct" else served[0].tcp_address
    return tensormill.Client(address, timeout=120)


def pipeline(dtype, outputs, marks=None):
    """Each output, by name, has the input so many times."""
    kind = f"dtype: {dtype.upper()} shape: -1"
    text = f'format_version: 2 inputs {{ name: "x" {kind} }}'
    for name, times in outputs.items():
        text += f'steps {{ inputs: {["x"] * times} outputs: "{name}" concat {{}} }}'
        text += f'outputs {{ name: "{name}" {kind} {(marks or {}).get(name, "")} }}'
    return text


def model(dtype, outputs):
    """The same as a network."""
    declared = ", ".join(f"{TYPES[dtype]}[{name}_size] {name}" for name in outputs)
    body = " ".join(f"{k} = Concat<axis = 0>({', '.join('x' * n)})" for k, n in outputs.items())
    return network(f"({TYPES[dtype]}[N] x) => ({declared}) {{ {body} }}")


VERSIONS = [
    ("float32", {"a": 1}),
    ("float32", {"a": 1, "b": 2}),
    ("float32", {"b": 2, "a": 1}),
    ("float32", {"b": 30, "a": 1}),
    ("float32", {"c": 1}),
    ("float64", {"c": 1}),
    None,
    ("int32", {"c": 2, "d": 1}),
]


def check(result, dtype, outputs, x):
    if isinstance(result, np.ndarray):
        (times,) = outputs.values()
        return same(result, np.tile(np.asarray(x, dtype), times))
    assert result.names == tuple(outputs)
    for name, times in outputs.items():
        same(result[name], np.tile(np.asarray(x, dtype), times))


@pytest.mark.parametrize("kind", ["pipeline", "network"])
def test_inputs_and_outputs_may_change(client, publish, kind):
    for version in VERSIONS:
        if version is None:
            publish()
            with pytest.raises(tensormill.NotFoundError):
                (client.run if kind == "pipeline" else client.model)("m", [X])
            continue
        publish(
            *(
                ("m.txtpb", pipeline(*version))
                if kind == "pipeline"
                else ("m.onnx", model(*version))
            )
        )
        shared = client.empty(LARGE, version[0])
        shared[:] = np.arange(LARGE)
        for x in ([1, 2], shared[:3].copy(), shared.copy(), shared):
            for _ in range(3):  # Until it is prepared, and takes the short cut.
                check(client.run("m", [x]), *version, x)
                if kind == "network":
                    check(client.model("m", [x]), *version, x)


def test_a_large_result_still_comes_through_shared_memory(served, publish):
    client = tensormill.Client(served[0].address)
    publish("m.onnx", model("float32", {"a": 1}))
    client.run("m", [X])
    for times in (1000, 3000):
        publish("m.txtpb", pipeline("float32", {"a": times}))
        assert client.run("m", [X]).execution.output_routes == ("shared",)


def test_out_may_name_a_new_output(client, publish):
    for file, write in [("m.txtpb", pipeline), ("m.onnx", model)]:
        call = client.run if write is pipeline else client.model
        publish(file, write("float32", {"a": 1}))
        call("m", [X], out={"a": np.zeros_like(X)})
        with pytest.raises(tensormill.InvalidArgumentError, match="out names"):
            call("m", [X], out={"b": np.zeros_like(X)})
        publish(file, write("float32", {"a": 2, "b": 1}))
        reply = call("m", [X], out={"b": (b := np.zeros_like(X))})
        same(b, X)
        same(reply["a"], np.tile(X, 2))


def test_an_output_may_become_extra_or_resident(client, publish, name):
    def run(marks):
        publish("m.txtpb", pipeline("float32", {"a": 1, "b": 1}, {"b": marks}))
        return [client.run("m", [X]) for _ in range(3)][-1]

    assert len(run("")) == 2
    assert len(run("extra: true")) == 1
    assert run(f'resident {{ name: "{name}" }}')["b"].version == 3
    same(run("")["b"], X)


def test_out_is_checked_before_a_changed_pipeline_writes(client, publish, name):
    def write(outputs, comment=""):
        publish("m.txtpb", pipeline("float32", outputs, {"b": state}) + comment)

    state = f'resident {{ name: "{name}" }}'
    for comment in ("", "# changed"):
        write({"a": 1, "b": 1}, comment)
        client.run("m", [X], out={"a": np.zeros_like(X), "b": (b := np.zeros_like(X))})
        same(b, X)
    for outputs in ({"a": 2, "b": 1}, {"c": 1, "b": 1}):
        write({"a": 1, "b": 1})
        version = client.run("m", [X], out={"a": np.zeros_like(X)})["b"].version
        write(outputs)
        with pytest.raises(tensormill.InvalidArgumentError):
            client.run("m", [X], out={"a": np.zeros_like(X)})
        assert client.list_residents(name)[0].version == version


def test_numbers_in_a_request_follow_a_network_s_dtypes(client, publish):
    request = tensormill.Request()
    request.output(request.model("m", [request.input("x")]) * 0.1)
    for dtype in ("float32", "float64", "float32"):
        publish("m.onnx", model(dtype, {"a": 1}))
        for x in ([1, 2, 3], X.astype(dtype)) * 2:
            same(client.run(request, [x])[0], X.astype(dtype) * np.asarray(0.1, dtype))
    publish("m.onnx", model("float64", {"a": 1}))
    assert client.plan(request, [[1, 2, 3]])[0].dtype == np.float64


def test_outputs_change_under_load(served, publish):
    server, versions = served[0], [version for version in VERSIONS if version][:5]
    direct, grpc = tensormill.Client(server.address), tensormill.Client(server.tcp_address)
    calls = [direct.run, grpc.run, direct.model, grpc.model]
    stop, counts = threading.Event(), [0] * 8

    def work(i):
        x = np.arange(LARGE if i < 4 else 3, dtype=np.float32)
        while not stop.is_set():
            result = calls[i % 4]("m" if i % 4 < 2 else "net", [x])
            alone = isinstance(result, np.ndarray)
            arrays = {"a": result} if alone else {name: result[name] for name in result.names}
            outputs = {name: len(array) // len(x) for name, array in arrays.items()}
            assert list(outputs.items()) in [list(known.items()) for _, known in versions]
            check(result, "float32", outputs, x)
            counts[i] += 1

    def change(version):
        served[1].put("m.txtpb", pipeline(*version))
        served[1].put("net.onnx", model(*version))
        assert direct.reload().errors == ()

    publish()
    change(versions[0])
    with ThreadPoolExecutor(8) as pool:
        working = [pool.submit(work, i) for i in range(8)]
        try:
            for version in itertools.islice(itertools.cycle(versions), 30):
                before = sum(counts)
                change(version)
                wait_until(lambda before=before: sum(counts) > before, "a call")
        finally:
            stop.set()
    for future in working:
        future.result()
    print(f"30 reloads under {sum(counts)} calls: {counts}")


def test_what_changes_a_signature(served, publish):
    def run(**fields):
        with raw.Stub(served[0].address) as stub:
            return list(stub.run([raw.inline(X)], pipeline="m", **fields).signatures)

    publish("m.onnx", scaler(2))
    signatures = run()
    publish("m.onnx", scaler(3))
    assert run(if_signatures=signatures) == signatures
    for file, content in [("m.txtpb", adder(1)), ("m.txtpb", adder(2))]:
        publish(file, content)
        with raw.fails("ABORTED", "if_signatures has"):
            run(if_signatures=signatures)
        signatures = run(plan_only=True)
        assert run(if_signatures=signatures) == signatures
