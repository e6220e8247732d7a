"""Networks in --models: served by name, as steps and in pipelines, and their files' faults."""

import numpy as np
import onnx
import pytest

import kserve
import tensormill
from graphs import GRAPHS, WEIGHTS, graph, write_networks
from harness import Server

X = np.random.default_rng(1).standard_normal((4, 300), np.float32)

# The shift is made before the network and used after it, and the state starts as its first result.
SMOOTHED = """format_version: 2
inputs { name: "x" dtype: FLOAT32 shape: [-1, 300] }
inputs {
  name: "old" dtype: FLOAT32 shape: [-1, 5]
  default_value { resident { name: "total" initial_from: "y" } }
}
steps { inputs: "x" outputs: "shift" reduce { op: MAX axes: 1 keep_dims: true } }
steps { inputs: "x" unary { op: ABS } }
steps { outputs: "y" model { name: "dense" } }
steps { inputs: ["y", "shift"] outputs: "shifted" map { op: ADD } }
steps { inputs: ["old", "y"] outputs: "total" map { op: ADD } }
outputs { name: "shifted" dtype: FLOAT32 shape: [-1, 5] }
outputs { name: "total" dtype: FLOAT32 shape: [-1, 5] resident { name: "total" } }
"""
LARGEST = """format_version: 2
inputs { name: "x" dtype: FLOAT32 shape: -1 }
steps { outputs: ["values", "", "sizes"] model { name: "positives" max_size: 4 } }
steps { inputs: "values" outputs: ["", "best"] top_k { k: 2 axis: 0 } }
outputs { name: "best" dtype: FLOAT32 shape: [2, 1] }
outputs { name: "sizes" dtype: INT64 shape: 2 }
"""


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = write_networks(tmp_path_factory.mktemp("models"), *GRAPHS)
    (directory / "smoothed.txtpb").write_text(SMOOTHED)
    (directory / "largest.txtpb").write_text(LARGEST)
    return directory


@pytest.fixture(scope="module")
def server(models):
    with Server("--models", models) as running:
        yield running


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_a_network_is_served_by_name_and_says_where_it_ran(client, rows):
    [y] = client.run("dense", [X[:rows]])
    assert_close(y, X[:rows] @ WEIGHTS)
    execution = tensormill.last_execution()
    [run] = execution.networks
    assert (run.step, run.name, run.device, run.batch_size) == (0, "dense", "cpu", 1)
    assert execution.kernels[0].split("+")[0] == "onnxruntime.cpu"


def test_kserve_describes_and_runs_a_network(server):
    with kserve.connect(server.tcp_address) as client:
        metadata = client.get_model_metadata("positives")
        listed = [
            (t.name, t.datatype, list(t.shape)) for t in [*metadata.inputs, *metadata.outputs]
        ]
        assert metadata.platform == "onnx_onnxv1"
        assert listed == [
            ("x", "FP32", [-1]),
            ("values", "FP32", [-1, 1]),
            ("places", "INT64", [1, -1]),
        ]
        assert client.is_model_ready("pair")
        result = client.infer("pair", [kserve.tensor(X[:2], "b"), kserve.tensor(X[2:], "a")])
        assert_close(result.as_numpy("difference"), X[2:] - X[:2])
        assert result.get_response().parameters["network_device"].string_param == "cpu"
        with kserve.refused("INVALID_ARGUMENT", '"x"', "float64[4, 300]", "float32[-1, 300]"):
            client.infer("dense", [kserve.tensor(X.astype(np.float64))])


def test_values_and_state_pass_a_network(client, name):
    y = np.abs(X) @ WEIGHTS
    for calls in (1, 2):
        reply = client.run("smoothed", [X], state_key=name)
        assert_close(reply["shifted"], y + X.max(1, keepdims=True))
        assert_close(client.get_resident(f"total@{name}"), y * (calls + 1))


def test_a_network_that_fails_leaves_the_state_alone(client, name):
    client.put_resident(name, np.zeros((2, 5), np.float32))
    request = tensormill.Request()
    rows = request.model("lookup", [request.input("ids")])
    request.output(request.map(request.input("old"), rows, "add"), "total")
    state = tensormill.Resident(name)
    with pytest.raises(tensormill.InvalidArgumentError, match=r"step 0 \(model\).*idx=300"):
        client.run(request, [np.array([1, 300]), state], out={"total": state})
    client.run(request, [np.array([1, 2]), state], out={"total": state})
    assert_close(client.get_resident(name), WEIGHTS[1:3])


def test_steps_run_between_two_networks_on_either_back_end(models, start_server, gpu_module, name):
    """A resident tensor on the GPU keeps the steps there, while the networks stay on the CPU."""
    with tensormill.Client(
        start_server("--models", models, gpu_module=gpu_module).address
    ) as client:
        request = tensormill.Request()
        best = request.argmax(request.model("dense", [request.input("x")]), axis=1)
        request.map(request.model("lookup", [best]), request.input("scale"), "multiply")
        expected = WEIGHTS[(X @ WEIGHTS).argmax(1)] * 2
        assert_close(client.run(request, [X, np.float32([2])])[0], expected)
        client.put_resident(tensormill.Resident(name, location="gpu"), np.float32([2]))
        assert_close(client.run(request, [X, tensormill.Resident(name)])[0], expected)
        execution = tensormill.last_execution()
        assert execution.device != "cpu"
        assert [(run.step, run.device) for run in execution.networks] == [(0, "cpu"), (2, "cpu")]


@pytest.mark.parametrize("x", [[-1, -2], [3, -1, 5], list(range(200))])
def test_later_steps_take_the_sizes_that_the_run_gave(client, x):
    x = np.float32(x)
    request = tensormill.Request()
    request.map(request.model("positives", [request.input("x")]), 2, "multiply")
    assert_close(client.run(request, [x])[0], 2 * x[x > 0, None])


def test_sizes_that_a_file_declares_wrongly_do_no_harm(client):
    x = np.random.default_rng(2).random((2, 1, 200, 300), np.float32)
    for _ in range(3):
        assert_close(client.run("halve", [x])[0], x.reshape(2, 1, 100, 2, 150, 2).max((3, 5)))


def test_max_size_pads_and_never_cuts(client):
    best, sizes = client.run("largest", [np.float32([-1, 7, -3])])
    assert (best.tolist(), sizes.tolist()) == ([[7], [0]], [1, 1])
    with pytest.raises(
        tensormill.InvalidArgumentError, match=r'"values" is float32\[5, 1\].*max_size, 4'
    ):
        client.run("largest", [np.ones(5, np.float32)])


def test_any_byte_but_zero_is_true(client):
    [y] = client.run("negate", [np.uint8([0, 1, 2, 255]).view(bool)])
    assert y.view(np.uint8).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("network", "inputs", "message"),
    [
        ("dense", [X.astype(np.float16)], r'"x" of network "dense" is float16.*float32\[-1, 300\]'),
        ("dense", [X[:, :7]], r"float32\[4, 7\], expected float32\[-1, 300\]"),
        ("pair", [X], r'got 1 input, expected 2 \("a", "b"\)'),
        ("pair", {"a": X, "c": X}, r'no input "c", expected one of "a", "b"'),
        ("pair", [X, X[:3]], r'network "pair" on cpu: .*3 by 4'),
        ("absent", [X], r'network "absent" is unknown, expected one of count, dense'),
    ],
)
def test_a_call_that_does_not_fit_is_told_why(client, network, inputs, message):
    request = tensormill.Request()
    if isinstance(inputs, dict):
        request.model(network, {name: request.input(name) for name in inputs})
    else:
        request.model(network, [request.input(f"in{i}") for i in range(len(inputs))])
    with pytest.raises(tensormill.TensormillError, match=rf"step 0 \(model\): .*{message}"):
        client.run(request, inputs)


def test_placement_on_a_gpu_never_falls_back(server):
    refusal = pytest.raises(tensormill.UnavailableError, match="--network-runtime is cpu")
    with tensormill.Client(server.address, placement="gpu") as client, refusal:
        client.run("dense", [X])


def save_apart(path, location):
    """`dense`, with its weights in `location`, which is not written."""
    model = graph(GRAPHS["dense"])
    [weights] = model.graph.initializer
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


def test_each_broken_file_names_its_cause_and_the_others_serve_on(start_server, tmp_path):
    models = write_networks(
        tmp_path / "models",
        "dense",
        unknown_op="(float[N] x) => (float[N] y) { y = nobody.Frobnicate(x) }",
        text="(string[N] x) => (string[N] y) { y = Identity(x) }",
    )
    whole = (models / "dense.onnx").read_bytes()
    (models / "cut.onnx").write_bytes(whole[: len(whole) // 2])
    (models / "empty.onnx").touch()
    (models / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (models / "inner").mkdir()
    for path in (tmp_path / "secret", models / "inner/weights.bin"):
        path.write_bytes(WEIGHTS.tobytes())
    (models / "link.bin").symlink_to(tmp_path / "secret")
    for name, location in {
        "apart": "inner/weights.bin",
        "above": "../secret",
        "absolute": str(tmp_path / "secret"),
        "linked": "link.bin",
        "lost": "nothing.bin",
    }.items():
        save_apart(models / f"{name}.onnx", location)
    (models / "user.txtpb").write_text(SMOOTHED.replace('"dense"', '"cut"'))
    outside = "outside the model's folder"
    causes = {"above": outside, "absolute": outside, "linked": outside, "cut": "corrupt"}
    causes |= {"user": '"cut".*corrupt', "empty": "is empty", "pointer": "Git LFS"}
    causes |= {"lost": '"nothing.bin" is missing', "unknown_op": "Frobnicate", "text": '"x" is not'}

    server = start_server("--models", models)
    with tensormill.Client(server.address) as client, kserve.connect(server.address) as stock:
        for name, cause in causes.items():
            with pytest.raises(tensormill.FailedPreconditionError, match=cause):
                client.run(name, [X])
            assert not stock.is_model_ready(name)
        for name in ("dense", "apart"):
            assert_close(client.run(name, [X])[0], X @ WEIGHTS)
        index = {model.name: model for model in stock.get_model_repository_index().models}
    assert index["cut"].state == "UNAVAILABLE"
    assert "corrupt" in index["cut"].reason
    assert 'tensormill_network_up{network="cut"} 0' in server.metrics()
    assert "is not served" not in server.log


def test_odd_names_and_shapes_keep_nothing_else_from_being_served(start_server, tmp_path):
    twice = "(float[N] x) => (float[N] y, float[N] y, float[N] x) { y = Neg(x) }"
    texts = {"my model": GRAPHS["dense"], "plan": GRAPHS["dense"], "twice": twice}
    write_networks(tmp_path, "halve", **texts)
    (tmp_path / "halve.txtpb").write_text("""format_version: 2
        inputs { name: "x" dtype: FLOAT32 shape: [1, 1, 2, 4] }
        steps { outputs: "half" model { name: "halve" } }
        outputs { name: "half" dtype: FLOAT32 shape: [1, 1, 1, 2] }""")
    server = start_server("--models", tmp_path)
    with tensormill.Client(server.address) as client:
        assert client.run("halve", [X[:2, :4][None, None]])["half"].shape == (1, 1, 1, 2)
        assert_close(client.model("plan", [X]), X @ WEIGHTS)
        reply = client.run("twice", [X[0]])
        assert_close(reply["y"], -X[0])
        assert_close(reply["x"], X[0])
    assert '"my model.onnx": expected a name of letters' in server.log


def test_external_data_that_is_overwritten_is_never_used(start_server, tmp_path):
    save_apart(tmp_path / "apart.onnx", "weights.bin")
    (tmp_path / "weights.bin").write_bytes(WEIGHTS.tobytes())
    with tensormill.Client(start_server("--models", tmp_path).address) as client:
        assert_close(client.run("apart", [X])[0], X @ WEIGHTS)
        with (tmp_path / "weights.bin").open("r+b") as file:
            file.write((2 * WEIGHTS).tobytes())
        with pytest.raises(tensormill.UnavailableError, match="its files have changed"):
            client.run("apart", [X])


def test_a_model_in_a_download_cache_finds_its_data(start_server, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    save_apart(blobs / "1", "model.onnx_data")
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../blobs/1")
    (snapshot / "model.onnx_data").symlink_to("../blobs/2")
    with tensormill.Client(start_server("--models", snapshot).address) as client:
        assert_close(client.run("model", [X])[0], X @ WEIGHTS)


@pytest.mark.parametrize(
    ("pipeline", "flags", "message"),
    [
        ({"p": SMOOTHED.replace('"dense"', '"dens"')}, [], r'p.txtpb:9: .*"dens" is unknown'),
        ({"p": SMOOTHED.replace("300", "200")}, [], r"p.txtpb:9: .*expected float32\[-1, 300\]"),
        ({}, ["--batch", "dens"], '--batch names "dens"'),
        ({}, ["--batch", "dense=1"], "2 or more"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(
    start_server, tmp_path, pipeline, flags, message
):
    write_networks(tmp_path, "dense")
    for name, text in pipeline.items():
        (tmp_path / f"{name}.txtpb").write_text(text)
    with pytest.raises(RuntimeError, match=message):
        start_server("--models", tmp_path, *flags)
