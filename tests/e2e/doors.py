"""The two services behind one interface, so that a test can go through either."""

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

import raw
from tensormill import _schema

LONG = 1 << 28  # Elements that `long` adds up. No CPU does that in the time of a quick request.

_X = 'format_version: 1 inputs { name: "x" dtype: FLOAT32 shape: -1 }'
_SUM = (
    'steps { outputs: "y" reduce { op: SUM dtype: FLOAT64 } } outputs { name: "y" dtype: FLOAT64 }'
)
_COLUMN = 'steps { inputs: "x" outputs: "column" reorder { reshape { shape: [-1, 1] } } }'
_OUTER = _COLUMN + 'steps { inputs: ["column", "x"] outputs: "table" map { op: ADD } }'
# What is read through a slice is not fused, so it takes memory.
_SLICED = "steps { reorder { slices { start: 1 } } }"
_KEPT = 'name: "kept" dtype: FLOAT32 shape: -1'


def _fold_ones(count, dtype, op):
    return f"""
        constants {{ name: "ones" dtype: {dtype} shape: {count} fill {{ int_value: 1 }} }}
        steps {{ inputs: "ones" outputs: "folded" reduce {{ op: {op} dtype: FLOAT64 }} }}
        steps {{ inputs: ["folded", "x"] map {{ op: ADD }} }} {_SUM}"""


_PIPELINES = {
    "sum": _SUM,
    "echo": 'steps { outputs: "y" reorder {} } outputs { name: "y" dtype: FLOAT32 shape: -1 }',
    "long": _fold_ones(LONG, "INT32", "SUM"),
    "endless": _fold_ones(1 << 34, "FLOAT16", "LOG_SUM_EXP"),
    "outer": _OUTER + _SLICED + _SUM,
    "keep": f"""steps {{ outputs: "kept" reorder {{}} }} {_SUM}
        outputs {{ {_KEPT} resident {{ name: "kept" location: GPU }} }}""",
    "recall": f"""inputs {{ {_KEPT} default_value {{ resident {{ name: "kept" }} }} }}
        steps {{ inputs: "kept" reorder {{}} }} {_SUM}""",
}


def write_pipelines(directory):
    directory.mkdir()
    for name, text in _PIPELINES.items():
        (directory / f"{name}.txtpb").write_text(f"{_X} {text}")
    return directory


def is_serving(stub):
    """Both services must give the same answer."""
    health = stub.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
    ready = stub.channel.unary_unary(KServe.SERVICE + "ServerReady")(b"", timeout=30)
    return {(b"\x08\x01", b"\x08\x01"): True, (b"\x08\x02", b""): False}[health, ready]


class _Door:
    def outcome(self, stub, message, streaming=False, **options):
        """The number that a call gives, or the name of its status."""
        try:
            if not streaming:
                reply = stub.channel.unary_unary(self.unary)(message, timeout=120, **options)
                return self.decode(reply)[0].item()
            [reply] = stub.channel.stream_stream(self.stream)(
                iter([message]), timeout=120, **options
            )
        except grpc.RpcError as error:
            return error.code().name
        return self.streamed_outcome(reply)


class Native(_Door):
    unary, stream = _schema.SERVICE + "Run", _schema.SERVICE + "RunStream"

    def encode(self, pipeline, x, placement="auto"):
        request = raw.request(
            [raw.inline(x, name="x")], pipeline=pipeline, placement=placement.upper()
        )
        return request.SerializeToString()

    def decode(self, message):
        """The first output, and the device."""
        reply = _schema.RunResponse.FromString(message)
        return raw.array(reply.outputs[0]), reply.execution.device

    def streamed_outcome(self, message):
        if code := _schema.RunResponse.FromString(message).error.code:
            return next(status.name for status in grpc.StatusCode if status.value[0] == code)
        return self.decode(message)[0].item()


class KServe(_Door):
    SERVICE = "/inference.GRPCInferenceService/"
    unary, stream = SERVICE + "ModelInfer", SERVICE + "ModelStreamInfer"

    def encode(self, pipeline, x, placement="auto"):
        request = service_pb2.ModelInferRequest(
            model_name=pipeline, raw_input_contents=[x.tobytes()]
        )
        request.inputs.add(name="x", datatype="FP32", shape=x.shape)
        request.parameters["placement"].string_param = placement
        return request.SerializeToString()

    def decode(self, message):
        reply = service_pb2.ModelInferResponse.FromString(message)
        dtype = {"FP32": np.float32, "FP64": np.float64}[reply.outputs[0].datatype]
        output = np.frombuffer(reply.raw_output_contents[0], dtype).reshape(reply.outputs[0].shape)
        return output, reply.parameters["device"].string_param

    def streamed_outcome(self, message):
        """This protocol's streams carry no status."""
        reply = service_pb2.ModelStreamInferResponse.FromString(message)
        if reply.error_message:
            return (
                "RESOURCE_EXHAUSTED"
                if "memory limit" in reply.error_message
                else reply.error_message
            )
        return self.decode(reply.infer_response.SerializeToString())[0].item()
