"""What stock gRPC tools and Prometheus see."""

import subprocess

import numpy as np
import pytest
from google.protobuf import json_format, wrappers_pb2

import tensormill
from raw import SUM, Stub, array, fails, inline, wait_for_queue
from tensormill import _schema

STAGES = ("queue", "copy_in", "compute", "copy_out")


@pytest.mark.parametrize("door", ["address", "tcp_address"])
def test_the_smallest_request_in_json(server, door):
    text = """{
        "inputs": [{"dtype": "FLOAT32", "shape": [2, 3], "values": {"floats": [1, 2, 3, 4, 5, 6]}}],
        "steps": [{"reduce": {"op": "SUM", "axes": [1]}}]}"""
    with Stub(getattr(server, door)) as stub:
        reply = stub.unary(json_format.Parse(text, _schema.RunRequest()), timeout=60)
    assert list(reply.outputs[0].values.floats) == [6, 15]
    assert reply.execution.device == "cpu"
    assert reply.execution.reason
    assert len(reply.execution.kernels) == 1


def test_a_unary_call_takes_100_mb_with_default_settings(stub):
    frame = np.random.default_rng(0).random((2160, 3840, 3), np.float32)
    reply = stub.run([inline(frame)], [{"reorder": {"flip": [0]}}])
    assert np.array_equal(array(reply.outputs[0]), frame[::-1])


def test_health(stub, client):
    ask, answer = (
        _schema.message(f"HealthCheck{end}", "grpc.health.v1") for end in ("Request", "Response")
    )
    method = "/grpc.health.v1.Health/Check"
    check = stub.channel.unary_unary(method, ask.SerializeToString, answer.FromString)
    for service in ("", "tensormill.v1.TensorService"):
        assert check(ask(service=service), timeout=60).status == answer.SERVING
    with fails("NOT_FOUND"):
        check(ask(service="other"), timeout=60)
    assert client.is_serving()


def test_reflection(stub):
    def ask(field, text):
        # A string in the given field of a ServerReflectionRequest.
        question = (
            bytes([field << 3 | 2]) + wrappers_pb2.StringValue(value=text).SerializeToString()[1:]
        )
        method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        return next(stub.channel.stream_stream(method)(iter([question]), timeout=60))

    list_services, file_containing_symbol = 7, 4
    assert b"tensormill.v1.TensorService" in ask(list_services, "*")
    files = ask(file_containing_symbol, "tensormill.v1.TensorService")
    assert all(name in files for name in (b"RunStream", b"IndexReduce", b"SharedMemory"))


def test_server_info(server, client):
    info = client.info()
    assert info.version == tensormill.__version__
    assert [device.name for device in info.devices] == ["cpu"]
    assert info.max_message_bytes > 100e6
    assert info.shared_memory_read == info.shared_memory_write == ("tensormill-*",)
    with tensormill.Client(server.tcp_address) as remote:
        assert remote.info().shared_memory_read == remote.info().shared_memory_write == ()


def test_requests_are_counted_and_timed_by_op_back_end_and_stage(placement):
    server, labels = placement.server, {"op": "reduce", "backend": placement.name}

    def counts():
        return np.array(
            [
                server.metric("tensormill_requests_total", status="OK", **labels),
                server.metric("tensormill_request_duration_seconds_count", **labels),
                *(
                    server.metric("tensormill_stage_duration_seconds_count", stage=s, **labels)
                    for s in STAGES
                ),
            ]
        )

    def compute_seconds():
        return server.metric("tensormill_stage_duration_seconds_sum", stage="compute", **labels)

    before, seconds_before = counts(), compute_seconds()
    with Stub(server.address) as stub:
        ran = [
            stub.run([inline(np.ones(1000))], [SUM], placement=placement.name.upper()).execution
            for _ in range(5)
        ]
    placement.check(ran[0].device)
    assert (counts() - before).tolist() == [5] * 6
    reported = sum(execution.compute_seconds for execution in ran)
    assert reported > 0
    assert compute_seconds() - seconds_before == pytest.approx(reported, rel=1e-3)


def test_failures_are_counted_and_timed_too(start_server):
    server = start_server()
    with tensormill.Client(server.address, timeout=60) as client:
        for call in (lambda: client.argmax([1], 5), lambda: client.gather([1], 5)):
            with pytest.raises(tensormill.InvalidArgumentError):
                call()
    with Stub(server.address) as stub, fails("NOT_FOUND"):
        stub.run([inline(1)], pipeline="secret-name")
    for op in ("index_reduce", "gather"):
        assert server.metric("tensormill_requests_total", op=op, status="INVALID_ARGUMENT") == 1
        assert server.metric("tensormill_request_duration_seconds_count", op=op) == 1
        assert server.metric("tensormill_request_duration_seconds_sum", op=op) > 0
    assert server.metric("tensormill_requests_total", op="unknown", status="NOT_FOUND") == 1
    assert "secret-name" not in server.metrics()


def test_gauges_and_buckets(make_segment, start_server):
    server = start_server()
    with tensormill.Client(server.address, timeout=60) as client:
        client.put_resident("kept", np.zeros(1 << 20, np.uint8))
        wait_for_queue(server, 0)
        assert server.metric("tensormill_resident_tensors") == 1
        assert server.metric("tensormill_memory_bytes") >= 1 << 20
        assert server.metric("tensormill_attached_segments") >= 1
        client.sum(tensormill.SharedView(make_segment([1.0]).name, 1, np.float64))
        assert server.metric("tensormill_shared_memory_segments") == 1
    assert server.metric("tensormill_request_duration_seconds_bucket", op="copy", le="+Inf") >= 1
    assert 'le="1e-05"' in server.metrics()
    assert "\ntensormill_queue_depth 0\n" in server.metrics()


def test_promtool_accepts_the_metrics(placement, placed, program):
    placed.sum([1.0])
    with pytest.raises(tensormill.InvalidArgumentError):
        placed.sum([1.0], 5)
    text = placement.server.metrics()
    assert ("tensormill_streams_busy{" in text) == (placement.name == "gpu")
    command = [program("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
