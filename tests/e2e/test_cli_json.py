"""What the `tensormill` command prints with --json."""

import json

import numpy as np
import pytest

from command import Command
from graphs import write_networks
from harness import ROOT


@pytest.fixture
def cli(server, tmp_path):
    return Command(server.address, tmp_path)


ARRAYS = [
    np.array([[True], [False]]),
    np.int64([-(2**63), 2**53 + 1]),
    np.array(2**64 - 1, np.uint64),
    np.float16([0.1, 65504]),
    np.float32([0.1, 1e30, 1e-45, 2]),
    np.float64([0.1 + 0.2, 1e22, 5e-324, 1e15]),
    np.arange(2002, dtype=np.int16).reshape(2, 1, 1001),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: array.dtype.name)
def test_values_are_whole_and_exact(cli, array):
    np.save(cli.directory / "x.npy", array)
    (output,) = cli.json("reorder x.npy")["outputs"]
    values = output.pop("values")
    assert output == {"name": None, "dtype": array.dtype.name, "shape": list(array.shape)}
    np.testing.assert_array_equal(np.array(values, array.dtype), array, strict=True)
    assert type(np.array(values, object).flat[-1]) is type(array.flat[-1].item())


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        ("[nan,inf,-inf,-0,0.1] --dtype float32", '["NaN", "Infinity", "-Infinity", -0.0, 0.1]'),
        ("bfloat16:-1.5", "-1.5"),
        ("int8[1000000000,0]:0", "[]"),
    ],
)
def test_special_values(cli, tensor, values):
    assert json.dumps(cli.json(f"reorder {tensor}")["outputs"][0]["values"]) == values


def test_results_that_are_saved_kept_and_printed(cli, name):
    line = f"components [[1,1]] --max-total 1 -o resident:{name} -o a\udcff.safetensors -o c.npy"
    printed = cli.json(line)
    saved = {"file": "a\ufffd.safetensors", "tensor": "areas"}
    assert printed["outputs"] == [
        {"name": "areas", "dtype": "int32", "shape": [1], **saved},
        {"name": "count", "dtype": "int64", "shape": [], "file": "c.npy"},
    ]
    assert [(one["name"], one["shape"]) for one in printed["residents"]] == [(name, [1, 4])]
    assert printed["execution"]["device"] == "cpu"
    assert printed["execution"]["output_routes"] == ["resident", "inline", "inline"]
    outputs = cli.json("topk 3,9 -k 1")["outputs"]
    assert {one["name"]: one["values"] for one in outputs} == {"indices": [1], "values": [9]}


def test_residents_with_any_name(cli, name):
    name += '"\\\n\x1bé'
    described = {"name": name, "dtype": "int64", "shape": [2], "version": 1, "device": "cpu"}
    described |= {"ttl_seconds": 90.5, "transient": False, "lost": False}
    written = cli.json(["resident", "write", name, "1,2", "--ttl", "90.5"])
    described["version"] = written["residents"][0]["version"]
    assert (written["outputs"], written["residents"]) == ([], [described])
    assert cli.json(["resident", "list", name]) == {"residents": [described]}
    assert cli.json(["resident", "read", name])["outputs"][0]["values"] == [1, 2]
    assert cli.json(["resident", "delete", name]) == {"deleted": name}
    assert cli.json(["resident", "list", name]) == {"residents": []}


def test_info_networks_and_bench_have_the_manual_s_keys(start_server, tmp_path):
    graph = "(uint8[1, H, W, 3] x) => (uint8[1, H, W, 3] y) { y = Identity(x) }"
    server = start_server("--models", write_networks(tmp_path / "models", same=graph))
    cli = Command(server.address, tmp_path)
    info = cli.json("info")
    assert f"tensormill {info['version']}\n" == cli("--version")
    assert (info["devices"][0]["name"], info["devices"][0]["failure"]) == ("cpu", None)
    (network,) = info["networks"]
    assert network["inputs"] == [{"name": "x", "dtype": "uint8", "shape": [1, -1, -1, 3]}]
    health = json.loads(cli("--json health"))
    assert health == {"serving": True, "address": server.address}

    cli("reorder uint8[1,2,3]:7 -o a.png")
    ran = cli.json("model same a.png")
    assert ran["outputs"][0]["values"] == [[[[7] * 3] * 2]]
    assert [one["name"] for one in ran["execution"]["networks"]] == ["same"]

    bench = cli.json("bench -i 1,2 --seconds 0.05")
    assert bench["devices"] == {"cpu": bench["requests"]}
    assert bench["requests_per_second"] == pytest.approx(bench["requests"] / bench["seconds"])
    times = bench["round_trip_seconds"]
    assert 0 < times["p50"] <= times["p90"] <= times["p99"] <= times["max"] <= bench["seconds"]

    manual = (ROOT / "docs/cli.md").read_text()
    keys = [*info, *health, *ran, *ran["execution"], *bench, *times]
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("reduce sum 1,2 --axis 3", 1, "INVALID_ARGUMENT: step 0"),
        ("health -a unix:absent.sock", 1, "no server answers"),
        ("reorder 1,2 -o -", 1, "--json or a file, not both"),
        ("reduce total 1,2", 2, "expected one of"),
    ],
)
def test_errors_stay_on_standard_error(cli, line, status, message):
    assert message in cli.error(f"{line} --json", status=status)
