"""Networks through the Python client, the C++ client and the command."""

import asyncio
import json
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensormill
from command import Command
from graphs import write_networks
from harness import BUILD, ROOT, Server, clean_environment
from manual import Manual
from tensormill import Fill, InvalidArgumentError, Resident, TensorType

LARGE = 20000  # So many elements go through shared memory.
A, B = np.float32([[5, 7]]), np.int32([[1, 2]])
NETWORKS = {
    "twice": "(float[N, 2] x) => (float[N, 2] y) { y = Add(x, x) }",
    "pair": """(float[N, 2] a, int32[N, 2] b) => (float[N, 2] sum, float[N, 2] difference) {
        floats = Cast<to = 1>(b)
        sum = Add(a, floats)
        difference = Sub(a, floats)
    }""",
    "pair_sum": """(float[N, 2] a, int32[N, 2] b) => (float[N, 2] sum) {
        floats = Cast<to = 1>(b)
        sum = Add(a, floats)
    }""",
    "nonzero": "(float[N] x) => (int64[1, found] indices) { indices = NonZero(x) }",
    # Its output is as long as its input, whatever it declares.
    "wrong": "(float[N] x) => (float[1] y) { y = Abs(x) }",
}
PIPELINES = {
    # It can be planned only where x is as long as the server's guess at the count of indices.
    "guessed": """
        inputs { name: "x" dtype: FLOAT32 shape: [-1] }
        inputs {
            name: "calls" dtype: INT32 default_value { resident { name: "calls" initial {} } }
        }
        constants { name: "one" dtype: INT32 fill { int_value: 1 } }
        steps { inputs: "x" outputs: "indices" model { name: "nonzero" } }
        steps { inputs: ["indices", "x"] outputs: "y" map { op: ADD dtype: FLOAT32 } }
        steps { inputs: ["calls", "one"] outputs: "more" map { op: ADD } }
        outputs { name: "y" dtype: FLOAT32 shape: [1, -1] }
        outputs { name: "more" dtype: INT32 resident { name: "calls" } }
        outputs { name: "indices" dtype: INT64 shape: [1, -1] extra: true }""",
    "tally": """
        inputs { name: "x" dtype: FLOAT32 shape: [-1] }
        inputs {
            name: "total" dtype: INT64 default_value { resident { name: "total" initial {} } }
        }
        steps { inputs: "x" outputs: "indices" model { name: "nonzero" } }
        steps { outputs: "sum" reduce { op: SUM } }
        steps { inputs: ["total", "sum"] outputs: "more" map { op: ADD } }
        outputs { name: "indices" dtype: INT64 shape: [1, -1] }
        outputs { name: "more" dtype: INT64 resident { name: "total" } }""",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = write_networks(tmp_path_factory.mktemp("models"), **NETWORKS)
    (folder / "corrupt.onnx").write_text("This is no network.")
    for name, text in PIPELINES.items():
        (folder / f"{name}.txtpb").write_text(f"format_version: 2{text}")
    return folder


@pytest.fixture(scope="module")
def served(models):
    with Server("--models", models) as running:
        yield running


@pytest.fixture(params=["address", "tcp_address"], ids=["direct", "tcp"])
def address(request, served):
    return getattr(served, request.param)


@pytest.fixture
def client(address):
    with tensormill.Client(address, timeout=120) as connected:
        yield connected


@pytest.fixture
def direct(served):
    with tensormill.Client(served.address, timeout=120) as connected:
        yield connected


@pytest.fixture
def cli(address, tmp_path):
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", B)
    return Command(address, tmp_path)


def same(got, expected):
    assert_array_equal(got, expected, strict=True)


def calls(server):
    """Of `Run`, whether they plan or run, and whether they succeed or fail."""
    return server.metric("tensormill_requests_total")


def test_one_output_is_an_array_for_any_batch(client):
    for rows in (1, 3, 0, LARGE):
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        for inputs in (x, [x], {"x": x}):
            same(client.model("twice", inputs), 2 * x)


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}, [[[5, 7]], [[1, 2.0]]]])
def test_several_outputs_unpack_and_have_names(client, inputs):
    for run in (client.model, client.run):
        total, difference = reply = run("pair", inputs)
        same(total, np.float32([[6, 9]]))
        same(difference, np.float32([[4, 5]]))
        assert reply["sum"] is total
        assert reply["difference"] is difference


def test_outputs_can_be_chosen(client):
    same(client.model("pair", [A, B], outputs="difference"), np.float32([[4, 5]]))
    assert client.model("pair", [A, B], outputs=["difference"]).names == ("difference",)
    difference, total = client.model("pair", [A, B], outputs=["difference", "sum"])
    assert (difference.tolist(), total.tolist()) == ([[4, 5]], [[6, 9]])


def test_a_request_gives_the_first_output_or_a_tuple(client):
    request = tensormill.Request()
    a = request.input("a")
    request.output(request.model("pair", [a, B]))
    request.output(request.model("pair", {"b": [[2, 2]], "a": a}, outputs="difference"))
    for outputs in (2, ["difference", "sum"]):
        request.output(request.map(*request.model("pair", [a, B], outputs=outputs), "subtract"))
    expected = [[[6, 9]], [[3, 5]], [[2, 4]], [[-2, -4]]]
    for each, given in [
        (request, A),
        (request, [[5, 7]]),
        (pickle.loads(pickle.dumps(request)), A),
    ]:
        assert [result.tolist() for result in client.run(each, [given])] == expected


def test_the_reply_says_where_each_network_ran(client):
    request = tensormill.Request()
    request.model("pair", [request.model("twice", request.unary(A, "neg")), B])
    reply = client.run(request)
    same(reply[0], np.float32([[-9, -12]]))
    ran = [(n.step, n.name, n.device, n.batch_size) for n in reply.execution.networks]
    assert ran == [(1, "twice", "cpu", 1), (2, "pair", "cpu", 1)]
    assert all(network.seconds > 0 for network in reply.execution.networks)
    client.sum(A)
    assert tensormill.last_execution().networks == ()


def test_info_lists_networks(client):
    networks = client.info().networks
    assert set(networks) == {*NETWORKS, "corrupt"}
    floats, ints = (TensorType((-1, 2), np.dtype(dtype)) for dtype in (np.float32, np.int32))
    outputs = {"sum": floats, "difference": floats}
    expected = tensormill.Network("pair", {"a": floats, "b": ints}, outputs, "cpu", "", 0)
    assert networks["pair"] == expected
    assert networks["corrupt"].device == ""
    assert "corrupt" in networks["corrupt"].failure


def ways_to_run(client, name):
    request = tensormill.Request()
    request.model(name, request.input("x"))
    return {
        "model": lambda x: client.model(name, x),
        "request": lambda x: client.run(request, [x])[0],
        "pipeline": lambda x: client.run(name, [x])[0],
    }


@pytest.mark.parametrize("way", ["model", "request", "pipeline"])
def test_sizes_may_change_from_call_to_call(client, way):
    run, x = ways_to_run(client, "nonzero")[way], client.empty(LARGE, np.float32)
    for count in (3, LARGE, 0, 3, LARGE // 2):
        x[:] = np.arange(LARGE) < count
        same(run(x), np.arange(count)[None])


@pytest.mark.parametrize("way", ["model", "request", "pipeline"])
def test_a_file_may_declare_wrong_sizes(client, way):
    run = ways_to_run(client, "wrong")[way]
    for size in (LARGE, LARGE, 1, 5):
        same(run(np.full(size, -2, np.float32)), np.full(size, 2, np.float32))


@pytest.mark.parametrize("way", ["model", "request", "pipeline"])
@pytest.mark.parametrize("network", ["nonzero", "wrong"])
def test_a_repeated_call_takes_the_short_cut(served, direct, monkeypatch, network, way):
    run, x = ways_to_run(direct, network)[way], direct.empty(LARGE, np.float32)
    run(x)
    before = calls(served)
    monkeypatch.setattr(tensormill._dispatcher.Dispatcher, "connected", None)  # The long way.
    for count in (5, LARGE, 0, 7):
        x[:] = np.arange(LARGE) < count
        same(run(x), np.arange(count)[None] if network == "nonzero" else x)
        ran = tensormill.last_execution()
        assert (ran.input_routes, ran.output_routes) == (("shared",), ("inline",))
    assert calls(served) == before + 4


def test_a_plan_goes_by_the_file(client):
    assert client.plan("twice", [Fill((9, 2), np.float32)]) == [((9, 2), np.float32)]
    assert client.plan("nonzero", [Fill(9, np.float32)]) == [((-1, -1), np.int64)]


def test_a_request_runs_though_its_plan_fails_by_a_guess(client, name):
    x, calls_made = np.ones(LARGE, np.float32), Resident(name, Fill((), np.int32))
    request = tensormill.Request()
    request.map(calls_made, 1, "add", out=calls_made)
    sums = request.map(request.model("nonzero", x), x, "add", dtype=np.int32)
    request.output(request.map(sums, 1, "subtract"), "less")  # The 1 needs the dtype of the sums.
    with pytest.raises(InvalidArgumentError, match="step 2"):
        client.plan(request)
    for count in (1, 2):
        same(client.run(request)["less"], np.arange(LARGE, dtype=np.int32)[None])
        assert client.get_resident(name) == count


@pytest.mark.parametrize("x", [np.ones(LARGE, np.float32), [1, 1, 1]], ids=["array", "list"])
@pytest.mark.parametrize("has_out", [False, True])
def test_a_pipeline_runs_though_its_plan_fails_by_a_guess(client, name, x, has_out):
    with pytest.raises(InvalidArgumentError, match="step 1"):
        client.plan("guessed", [x])
    for count in (1, 2):
        out = {"y": np.zeros((1, len(x)), np.float32)} if has_out else {}
        y, state = reply = client.run("guessed", [x], out=out, state_key=name)
        same(y, np.arange(1, len(x) + 1, dtype=np.float32)[None])
        same(reply["indices"], np.arange(len(x))[None])
        assert y is out.get("y", y)
        assert (state.name, state.version) == (f"calls@{name}", count)


def test_a_pipeline_that_cannot_be_planned_is_asked_about_once(served, direct, name):
    x = np.ones(LARGE, np.float32)
    direct.run("guessed", [x], state_key=name)
    before = calls(served)
    direct.run("guessed", [x], state_key=name)
    assert calls(served) == before + 1
    with pytest.raises(
        InvalidArgumentError, match=r"'y' is float32\[1, 3\], expected float32\[3\]"
    ):
        direct.run("guessed", [x[:3]], out={"y": np.zeros(3, np.float32)}, state_key=name)


def test_max_size_pads_and_refuses(client):
    x = np.float32([0, 1, 0, 1])
    request = tensormill.Request()
    request.model("nonzero", x, outputs=["indices"], max_size=3)
    for indices, sizes in (reply := client.model("nonzero", x, max_size=3), client.run(request)):
        assert (indices.tolist(), sizes.tolist()) == ([[1, 3, 0]], [2])
    assert reply.names == ("indices", "sizes")
    assert client.plan(request) == [((1, 3), np.int64), ((1,), np.int64)]
    with pytest.raises(InvalidArgumentError, match="max_size"):
        client.model("nonzero", x, max_size=1)


def test_results_go_to_out(client, name):
    x = np.full(LARGE, -2, np.float32)
    for out in (client.empty(LARGE, np.float32), np.empty(LARGE, np.float32)):
        for run in (
            lambda out: client.model("wrong", x, out=out),
            lambda out: client.run("wrong", [x], out={"y": out})[0],
        ):
            out[:] = 0
            assert run(out) is out
            same(out, -x)
    with pytest.raises(InvalidArgumentError, match=r"float32\[20000\], expected float32\[1\]"):
        client.model("wrong", x, out=np.empty(1, np.float32))

    difference = np.empty((1, 2), np.float32)
    reply = client.model("pair", [A, B], out={"difference": difference})
    assert reply[1] is difference
    assert (reply[0].tolist(), difference.tolist()) == (
        [[6, 9]],
        [[4, 5]],
    )
    assert client.model("pair", [A, B], out=(Resident(name), None))["sum"].version == 1
    same(client.get_resident(name), np.float32([[6, 9]]))


def test_state_with_a_network_in_between(client, name):
    state = Resident(name, initial=A)
    for _ in range(3):
        client.model("twice", state, out=state)
    same(client.get_resident(name), 8 * A)
    assert client.model("pair", [state, B]).names == ("sum", "difference")

    total = 0
    for count in (3, LARGE, 0, 5):
        indices, _ = client.run("tally", [np.float32(np.arange(LARGE) < count)], state_key=name)
        same(indices, np.arange(count)[None])
        assert client.get_resident(f"total@{name}") == (total := total + sum(range(count)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("pair", [A, A]), {}, r'input "b" of network "pair" is float32\[1, 2\], expected int32'),
        (("pair", [A, [[0.5, 1]]]), {}, r'input "b" .* is float64\[1, 2\], expected int32'),
        (("pair", A), {}, "got 1 input, expected 2"),
        (("pair", [A, B, 1]), {}, "got 3 inputs, expected 2"),
        (("pair", {"a": A, "c": [[1, 2]]}), {}, 'has no input "c"'),
        (("pair", [A, B]), {"outputs": ["total"]}, 'has no output "total"'),
        (("pair", [A, B]), {"outputs": []}, "expected one or more names"),
        (("pair", [A, B]), {"outputs": 2}, "expected one or more names"),
        (("pair", [A, B]), {"out": A.copy()}, r"for each of \['sum', 'difference'\]"),
        (("pair", [A, B]), {"out": {"total": A.copy()}}, r"out names \['total'\]"),
        (("pair", [A, B]), {"max_size": -1}, "max_size is -1"),
        (("pair", [A, B]), {"max_size": 1.5}, "max_size"),
        (("", A), {}, "expected the name of a network"),
    ],
)
def test_a_wrong_call_names_its_fault(direct, arguments, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        direct.model(*arguments, **options)


def test_a_network_that_is_not_served_says_why(client):
    for name in ("absent", "tally"):  # The second is a pipeline.
        with pytest.raises(tensormill.NotFoundError, match=f'network "{name}" is unknown'):
            client.model(name, [[1, 2]], out={"y": A.copy()})
    failure = client.info().networks["corrupt"].failure
    with pytest.raises(tensormill.TensormillError, match=re.escape(failure)):
        client.model("corrupt", A)


def test_a_file_may_change_across_a_restart(start_server, models, tmp_path):
    shutil.copy(models / "wrong.onnx", tmp_path / "net.onnx")
    server = start_server("--models", tmp_path)
    with tensormill.Client(server.address) as client:
        same(client.model("net", [[0, -3]]), np.float32([0, 3]))
        shutil.copy(models / "nonzero.onnx", tmp_path / "net.onnx")
        server.restart()
        same(client.model("net", [[0, -3]]), np.int64([[1]]))


def test_asyncio(address):
    async def main():
        async with tensormill.AsyncClient(address) as client:
            xs = [np.float32(np.arange(LARGE) < count) for count in (0, 3, LARGE)]
            found = await asyncio.gather(*(client.model("nonzero", x) for x in xs))
            for x, indices in zip(xs, found, strict=True):
                same(indices, np.array(x.nonzero()))
                same((await client.run("nonzero", [x]))["indices"], indices)
            reply = await client.model("pair", {"a": A, "b": [[1, 2]]})
            same(reply["difference"], np.float32([[4, 5]]))
            assert tensormill.last_execution().networks[0].name == "pair"
            with pytest.raises(InvalidArgumentError, match="expected int32"):
                await client.model("pair", [A, A])

    asyncio.run(main())


def test_the_cpp_client(models):
    environment = clean_environment(TENSORMILL_TEST_MODELS=str(models))
    subprocess.run([BUILD / "test" / "client_networks"], env=environment, check=True, timeout=600)


@pytest.mark.parametrize("pipeline", ["nonzero", "guessed"])
def test_the_cpp_client_plans_a_pipeline_once(served, tmp_path, name, pipeline):
    np.save(tmp_path / "x.npy", np.ones(LARGE, np.float32))
    request = {"pipeline": pipeline, "outputs": [{"name": "indices"}], "state_key": name}
    (tmp_path / "request.json").write_text(json.dumps(request))

    def plans():
        return calls(served) - served.metric("tensormill_requests_total", op=pipeline, status="OK")

    before = plans()
    Command(served.address, tmp_path)("bench request.json -i x.npy --seconds 0.05")
    assert plans() == before + 1


def test_the_command_runs_a_network(cli):
    both = "sum:\n[[6, 9]]\ndifference:\n[[4, 5]]\n"
    for inputs in ("a.npy b.npy", "b=b.npy a=a.npy", "[[5,7]] b=[[1,2]]"):
        assert cli(f"model pair {inputs}") == both
    assert cli("run -p pair -i a.npy -i b.npy") == both
    assert cli("model pair a.npy b.npy --outputs difference") == "[[4, 5]]\n"
    assert cli("model pair a.npy b.npy -o difference=d.npy") == "sum:\n[[6, 9]]\n"
    same(cli.load("d.npy"), np.float32([[4, 5]]))
    same(cli.result(f"model wrong float32[{LARGE}]:-2"), np.full(LARGE, 2, np.float32))
    assert cli("model nonzero 0,1,0,1 --max-size 3") == "indices:\n[[1, 3, 0]]\nsizes:\n[2]\n"
    assert cli("model nonzero 0,1 --plan") == "int64[-1, -1]\n"


def test_the_command_keeps_state_around_a_network(cli, name):
    for source in ("a.npy", f"resident:{name}"):
        cli(f"model twice {source} -o resident:{name}")
    assert cli(f"resident read {name}") == "[[20, 28]]\n"
    for pipeline, expected in [
        ("tally", np.int64([[0, 1, 2]])),
        ("guessed", np.float32([[1, 2, 3]])),
    ]:
        same(cli.result(f"run -p {pipeline} -i 1,1,1 --state-key {name}"), expected)


def test_the_command_says_where_a_network_ran(cli):
    said = cli.run("model twice a.npy -v").stderr.decode()
    assert re.search(r"^network twice \(step 0\): ran on cpu in [\d.]+ ms$", said, re.MULTILINE)


def test_the_command_lists_networks(cli):
    listed = re.sub(" +", " ", cli("info"))
    assert (
        "network pair: on cpu\n inputs: a float32[-1, 2], b int32[-1, 2]\n"
        " outputs: sum float32[-1, 2], difference float32[-1, 2]\n"
    ) in listed
    assert re.search(r"network corrupt: out of service\n failure: .*corrupt", listed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent a.npy", 'network "absent" is unknown'),
        ("corrupt a.npy", "corrupt"),
        ("pair a.npy", "got 1 input, expected 2"),
        ("pair a.npy b.npy b.npy", "got 3 inputs, expected 2"),
        ("pair a.npy a.npy", "expected int32"),
        ("pair a.npy c=b.npy", 'has no input "c"'),
        ("pair a.npy a=a.npy", "given more than once"),
        ("pair a.npy [[0.5,1]]", "0.5"),
        ("pair a.npy b.npy --outputs total", 'has no output "total"'),
        ("pair a.npy b.npy -o total=t.npy", '"total"'),
        ("twice a.npy -o 1.npy -o 2.npy", "expected at most 1"),
    ],
)
def test_the_command_names_a_fault(cli, line, message):
    assert message in cli.error(f"model {line}")


def test_the_manual_s_examples_that_need_networks(start_server, tmp_path):
    signature = "(float[N, 3, H, W] pixel_values) => (float[N, 3, H, W] logits"
    folder = write_networks(
        tmp_path / "models",
        resnet18=signature + ") { logits = Abs(pixel_values) }",
        detr=signature + ", float[N, 3, H, W] pred_boxes) "
        "{ logits = Abs(pixel_values) pred_boxes = Neg(pixel_values) }",
    )
    address, manual = start_server("--models", folder).address, Manual(ROOT)
    images = np.ones((1, 3, 2, 2), np.float32)
    with tensormill.Client(address) as client:
        names = {"tensormill": tensormill, "client": client, "images": images}
        exec("".join(manual.examples("docs/python.md", "py", "Networks")), names)
        reply = client.run(names["request"], [np.zeros((6, 4), np.uint8)])
    assert reply["scores"].shape == reply["boxes"].shape == (1, 3, 480, 640)

    np.save(tmp_path / "images.npy", images)
    command = Command(address, tmp_path)
    for line in manual.example("docs/cli.md", "sh", containing="model").splitlines():
        assert command.run(line.removeprefix("tensormill ")).returncode == 0
    same(command.load("boxes.npy"), -images)
