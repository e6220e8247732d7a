"""Bad input is INVALID_ARGUMENT, with the step, the value and what was expected."""

import numpy as np
import pytest

import tensormill
from raw import SUM, Stub, array, fails, inline, request, typed
from tensormill import _schema

X = inline(np.zeros((2, 4), np.float32))
COPY = {"reorder": {}}


def second_step(**step):
    return request([X], [COPY, step])


CASES = {
    "too few bytes": (request([typed([2, 4], raw=bytes(31))], [SUM]), "input 0", "31", "32"),
    "too many bytes": (request([X, typed([2], raw=bytes(9))]), "input 1", "9", "8"),
    "too few values": (request([typed([3], values={"floats": [1, 2]})]), "input 0", "2", "3"),
    "no data": (request([typed([2, 4])], [SUM]), "input 0", "no data"),
    "no inputs": (request([], [SUM]), "no inputs"),
    "axis": (second_step(reduce={"op": "SUM", "axes": [5]}), "step 1 (reduce)", "5", "[-2, 1]"),
    "repeated axis": (second_step(reduce={"op": "SUM", "axes": [1, -1]}), "step 1 (reduce)", "1"),
    "repeat in a permutation": (
        second_step(reorder={"permute": {"axes": [0, 0]}}),
        "step 1 (reorder)",
        "0",
    ),
    "short permutation": (second_step(reorder={"permute": {"axes": [0]}}), "step 1 (reorder)", "2"),
    "overflowing shape": (request([typed([2**40] * 2, fill={})], [SUM]), "input 0", str(2**40)),
    "negative size": (request([typed([-3], fill={})], [SUM]), "input 0", "-3"),
    "rank": (request([typed([1] * 9, fill={})], [SUM]), "input 0", "9", "8"),
    "unknown input name": (second_step(inputs=["nope"], **SUM), "step 1 (reduce)", "nope"),
    "unknown output name": (request([X], [SUM], [{"name": "nope"}]), "output 0", "nope"),
    "missing dtype": (request([{"shape": [1], "raw": bytes(4)}], [SUM]), "input 0", "dtype"),
    "unknown dtype": (request([typed([1], 99, raw=bytes(4))], [SUM]), "input 0", "99"),
    "missing op": (second_step(), "step 1", "op"),
    "missing op kind": (second_step(reduce={}), "step 1", "op"),
    "unknown op kind": (second_step(reduce={"op": 99}), "step 1", "99"),
    "too few operands": (second_step(scatter={}), "step 1 (scatter)", "1", "3"),
    "another result": (request([X], [SUM], [typed([2])]), "output 0", "[2]"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_request_is_explained_and_the_server_goes_on(stub, case):
    message, *words = CASES[case]
    with fails("INVALID_ARGUMENT", *words):
        stub.unary(message, timeout=60)
    assert array(stub.run([inline([1, 2])], [SUM]).outputs[0]) == 3


@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**63)])
def test_an_index_out_of_range_is_named_alike_on_every_back_end(placed, index):
    data, indices = np.zeros(4, np.float32), np.array([0, 1, -4, index, 99])
    with pytest.raises(tensormill.InvalidArgumentError) as scatter:
        placed.scatter(data, indices, 1, mode="elements")
    with pytest.raises(tensormill.InvalidArgumentError) as gather:
        placed.gather(data, indices)
    fault = f"indices[3] is {index}, outside [-4, 3] on axis 0"
    assert str(scatter.value) == f"step 0 (scatter): {fault}"
    assert str(gather.value) == f"step 0 (gather): {fault}"
    assert placed.sum(data) == 0


def send_bytes(stub, message):
    return stub.channel.unary_unary(_schema.SERVICE + "Run")(message, timeout=60)


def test_a_field_from_a_newer_api_is_refused(stub):
    with fails("INVALID_ARGUMENT", "127"):
        send_bytes(stub, request([X], [SUM]).SerializeToString() + b"\xf8\x07\x01")


def test_a_cut_message_is_refused(stub):
    whole = request([X]).SerializeToString()
    for size in range(len(whole)):
        with fails("INVALID_ARGUMENT"):
            send_bytes(stub, whole[:size])


def test_a_request_past_the_memory_limit_is_refused(start_server):
    server = start_server("--memory-limit", "32MiB")
    with tensormill.Client(server.address, shared_memory=False, timeout=60) as client:
        with pytest.raises(tensormill.ResourceExhaustedError):
            client.reorder(tensormill.Fill(64 << 20, np.uint8))
        with pytest.raises(tensormill.ResourceExhaustedError):
            client.sum(np.zeros(64 << 20, np.uint8))
        assert client.sum([1, 2]) == 3
    with Stub(server.address) as stub, fails("RESOURCE_EXHAUSTED"):
        stub.run([inline(np.zeros(64 << 20, np.uint8))], [SUM])
