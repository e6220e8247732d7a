"""Where a request runs, and when."""

import grpc
import numpy as np
import pytest

import tensormill
from harness import wait_until
from raw import LARGE, SUM, Stub, array, fails, occupied, ones, request, wait_for_queue

X = np.arange(64, dtype=np.float32)


def test_a_small_request_is_not_stuck_behind_large_ones(narrow_server):
    with Stub(narrow_server.address) as stub:
        with occupied(narrow_server):
            large = stub.unary.future(request([ones(LARGE)], [SUM]), timeout=120)
            wait_for_queue(narrow_server, 1)
            for count in (1, 1 << 18):
                assert array(stub.run([ones(count)], [SUM]).outputs[0]) == count
            assert not large.done()
        assert array(large.result().outputs[0]) == LARGE


def test_priority_and_then_deadline_order_the_queue(narrow_server, make_segment):
    sent = {
        "low": {"priority": -1, "timeout_seconds": 80},
        "plain": {},
        "late": {"timeout_seconds": 110},
        "high": {"priority": 5},
        "soon": {"timeout_seconds": 90},
    }
    # Each request raises a flag of its own and reports the others', to tell how many ran before.
    flags = {name: make_segment(np.float32(0)) for name in sent}
    with Stub(narrow_server.address) as stub, stub.stream() as stream:
        with occupied(narrow_server):
            for name, rank in sent.items():
                others = [flags[o].input([]) | {"name": o} for o in sent if o != name]
                outputs = [flags[name].output(), *({"name": other["name"]} for other in others)]
                work = [ones(LARGE) | {"name": "x"}, *others]
                stream.send(request(work, [{"inputs": ["x"], **SUM}], outputs, id=name, **rank))
            wait_for_queue(narrow_server, len(sent))
        replies = stream.receive(len(sent))
    before = {reply.id: sum(array(flag) > 0 for flag in reply.outputs[1:]) for reply in replies}
    assert before == {"high": 0, "soon": 1, "late": 2, "plain": 3, "low": 4}


def test_a_request_whose_deadline_passes_in_the_queue_never_runs(narrow_server, name):
    late = request([ones(LARGE)], [SUM], [{"resident": {"name": name}}], timeout_seconds=0.05)
    with Stub(narrow_server.address) as stub:
        with occupied(narrow_server), stub.stream() as stream:
            stream.send(late)
            assert stream.receive(1)[0].error.code == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]
        with fails("NOT_FOUND"):
            stub.run([{"resident": {"name": name}}])


def test_with_no_gpu_auto_runs_on_the_cpu_and_gpu_fails(client):
    assert client.sum(X) == X.sum()
    ran = tensormill.last_execution()
    assert (ran.placement, ran.device) == ("cpu", "cpu")
    assert "no GPU" in ran.reason
    with pytest.raises(tensormill.UnavailableError, match="no GPU"):
        client.with_options(placement="gpu").sum(X)


def test_auto_takes_the_lower_of_its_predictions(gpu):
    with tensormill.Client(gpu.server.address, timeout=120) as client:
        wait_until(lambda: client.info().calibrated, "the devices to be measured", 120)
        for count in (16, 1 << 20):
            assert client.sum(np.ones(count, np.float32)) == count
            ran = tensormill.last_execution()
            on_cpu, on_gpu = (int(word) for word in ran.reason.split() if word.isdigit())
            assert on_cpu == on_gpu or ran.placement == ("cpu" if on_cpu < on_gpu else "gpu")


def test_a_request_may_name_its_gpu(gpu):
    with tensormill.Client(gpu.server.address, placement="gpu", timeout=60) as client:
        device = client.info().devices[-1].name
        gpu.check(device)
        client.with_options(device=device).sum(X)
        assert tensormill.last_execution().device == device
        with pytest.raises(tensormill.InvalidArgumentError, match=device):
            client.with_options(device="hip:99").sum(X)
