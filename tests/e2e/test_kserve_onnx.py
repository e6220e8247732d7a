"""The onnx package's own node tests, for every op that is served, through stock tritonclient."""

import collections
import importlib
import re
import warnings

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from onnx.backend.test.case import node as onnx_tests

from harness import ROOT
from kserve import connect, infer, refused, tensor

ROUNDING_OPS = "Exp Log Sigmoid Tanh Pow Softmax LogSoftmax MatMul".split()  # noqa: SIM905
MODULES = {
    op: op
    for op in """ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceL1 ReduceL2
        ReduceSumSquare ArgMax ArgMin TopK ScatterND ScatterElements Gather GatherND GatherElements
        Transpose Slice Cast QuantizeLinear DequantizeLinear DepthToSpace SpaceToDepth
        NonMaxSuppression Abs Neg Sqrt Reciprocal Exp Log Sigmoid Tanh Relu Floor Ceil Round Pow Xor
        Add Sub Mul Div Min Max Equal Less Greater Where Concat Softmax LogSoftmax
        MatMul""".split()  # noqa: SIM905
}
MODULES |= {"ReduceLogSum": "reduce_log_sum", "ReduceLogSumExp": "reduce_log_sum_exp"}
MODULES |= {"LessOrEqual": "less_or_equal", "GreaterOrEqual": "greater_or_equal"}
MODULES |= {"And": "and_", "Or": "or_", "Not": "not_"}
UNSUPPORTED_TYPES = {"float8": "FLOAT8", "types under 8 bits": "(U?INT[24]|FLOAT[46].*)$"}
UNSUPPORTED_TYPES["strings"] = "STRING"


def collect():
    # Importing an op's module builds its cases. Importing all, as onnx would, takes a minute.
    with warnings.catch_warnings(action="ignore"):
        for module in MODULES.values():
            importlib.import_module(f"{onnx_tests.__name__}.{module.lower()}")
    cases = onnx_tests._NodeTestCases
    single = [case for case in cases if len(case.model.graph.node) == 1]
    return [case for case in single if case.model.graph.node[0].op_type in MODULES]


def attributes(case):
    found = {}
    for attribute in case.model.graph.node[0].attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, list):
            value = ",".join(map(str, value))
        found[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return found


def type_name(value_info):
    return onnx.TensorProto.DataType.Name(value_info.type.tensor_type.elem_type)


def type_reason(value_info):
    name = type_name(value_info)
    return next((why for why, start in UNSUPPORTED_TYPES.items() if re.match(start, name)), None)


def why_unsupported(case):
    graph = case.model.graph
    for value_info in [*graph.input, *graph.output]:
        if reason := type_reason(value_info):
            return reason
    return "blocked quantization" if attributes(case).get("block_size") else None


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


CASES = collect()
SUPPORTED = [case for case in CASES if not why_unsupported(case)]
UNSUPPORTED = [case for case in CASES if why_unsupported(case)]


@pytest.fixture(scope="module")
def stock_client(placement):
    with connect(placement.server.address) as client:
        yield client


def test_every_op_has_cases_and_is_listed(stock_client):
    assert {case.model.graph.node[0].op_type for case in SUPPORTED} == set(MODULES)
    listed = stock_client.get_model_repository_index().models
    assert {model.name for model in listed} == set(MODULES)


def test_the_docs_count_what_runs_and_what_does_not():
    docs = (ROOT / "docs" / "kserve.md").read_text()
    assert f"{len(SUPPORTED)} of the {len(CASES)}" in docs
    for reason, count in collections.Counter(map(why_unsupported, UNSUPPORTED)).items():
        assert f"| {reason} | {count} |" in docs


@pytest.mark.parametrize("case", SUPPORTED, ids=lambda case: case.name)
def test_node(case, placement, stock_client):
    node = case.model.graph.node[0]
    [(given, expected)] = case.data_sets
    present = iter(given)
    inputs = [as_array(next(present)) if name else np.zeros(0, np.int64) for name in node.input]

    outputs, device = infer(
        stock_client, node.op_type, *inputs, placement=placement.name, **attributes(case)
    )

    placement.check(device)
    for got, wanted in zip(outputs, map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if node.op_type.startswith("Reduce") and got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        elif got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted)
        elif node.op_type in ROUNDING_OPS:
            # The expected values are numpy's, with rounding errors of their own.
            error = 8 * float(np.finfo(got.dtype).eps)
            floor = error if node.op_type == "MatMul" else 0  # Its sums can cancel.
            np.testing.assert_allclose(got, wanted, rtol=min(error, case.rtol), atol=floor)
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=2e-7, atol=0)


@pytest.mark.parametrize("case", UNSUPPORTED, ids=lambda case: case.name)
def test_an_unsupported_form_is_never_computed_as_another(case, server):
    [(given, _)] = case.data_sets
    inputs = []
    for value_info, value in zip(case.model.graph.input, given, strict=True):
        if type_reason(value_info) == "strings":
            inputs.append(tensor(as_array(value).astype(object)))
        elif type_reason(value_info):
            inputs.append(triton.InferInput("x", as_array(value).shape, type_name(value_info)))
        else:
            inputs.append(tensor(as_array(value)))
    with connect(server.address) as client, refused("UNIMPLEMENTED", "not supported"):
        client.infer(case.model.graph.node[0].op_type, inputs, parameters=attributes(case))
