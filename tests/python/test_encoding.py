"""What each call puts on the wire."""

import numpy as np
import pytest
from google.protobuf import json_format

import tensormill
from mirror import BOTH, elements
from tensormill import Fill, Request, Resident, _results, _schema, _wire

X = np.zeros((2, 3), np.float32)
BYTES = np.zeros(3, np.uint8)


def step(**fields):
    return json_format.ParseDict(fields, _schema.message("Step")())


def reorder(**fields):
    return step(reorder=fields)


STEPS = [
    (lambda c: c.sum(X, 1), step(reduce={"op": "SUM", "axes": [1]})),
    (lambda c: c.sum(BYTES), step(reduce={"op": "SUM"})),
    (lambda c: c.mean(BYTES, dtype="f4"), step(reduce={"op": "MEAN", "dtype": "FLOAT32"})),
    (lambda c: c.sum(BYTES, out=Resident("total")), step(reduce={"op": "SUM"})),
    (lambda c: c.reduce(BYTES, "mean"), step(reduce={"op": "MEAN"})),
    (lambda c: c.min(X, ()), step(reduce={"op": "MIN", "noop_with_empty_axes": True})),
    (
        lambda c: c.max(X, np.array([0, -1]), keepdims=True, skip_nan=True),
        step(reduce={"op": "MAX", "axes": [0, -1], "keep_dims": True, "skip_nan": True}),
    ),
    (
        lambda c: c.argmin(X, np.int32(1), last_tie=True, dtype="u1"),
        step(index_reduce={"op": "MIN", "axes": [1], "last_tie": True, "index_dtype": "UINT8"}),
    ),
    (
        lambda c: c.index_reduce(X, "abs_max", coordinate_axis=0),
        step(index_reduce={"op": "ABS_MAX", "index_form": "COORDINATE"}),
    ),
    (
        lambda c: c.index_reduce(
            X, "last_match", flat=True, condition="within", value=2**64 - 1, tolerance=0.5
        ),
        step(
            index_reduce={
                "op": "LAST_MATCH",
                "index_form": "FLAT",
                "condition": {
                    "op": "WITHIN",
                    "value": {"uint_value": 2**64 - 1},
                    "tolerance": {"double_value": 0.5},
                },
            }
        ),
    ),
    (lambda c: c.top_k(X, 2, 0, smallest=True), step(top_k={"k": 2, "axis": 0, "smallest": True})),
    (lambda c: c.scatter(X, [[0]], 1), step(scatter={})),
    (
        lambda c: c.scatter(X, X, X, mode="elements", axis=1, reduction="mul", unordered=True),
        step(scatter={"mode": "ELEMENTS", "axis": 1, "reduction": "MUL", "unordered": True}),
    ),
    (lambda c: c.gather(X, 0), step(gather={})),
    (lambda c: c.gather(X, X, mode="nd", batch_dims=1), step(gather={"mode": 1, "batch_dims": 1})),
    (lambda c: c.map(X, X, "less", dtype="i1"), step(map={"op": "LESS", "dtype": "INT8"})),
    (lambda c: c.reorder(X), reorder()),
    (lambda c: c.transpose(X), reorder(permute={})),
    (lambda c: c.reorder(X, reshape=()), reorder(reshape={})),
    (
        lambda c: c.reorder(X, slices=np.s_[0:, ..., : 10**30 : -2], flip=1),
        reorder(slices=[{"start": 0}, {"axis": -1, "stop": 2**63 - 1, "step": -2}], flip=[1]),
    ),
    (
        lambda c: c.reorder(X, layout=("nChw8c", "nhwc"), channels=3, divisor=255, shift=[1, 2]),
        reorder(
            layout={"source": "NCHW8C", "target": "NHWC", "channels": 3},
            affine={"divisor": [255], "shift": [1, 2]},
        ),
    ),
    (
        lambda c: c.reorder(X, space_to_depth=2, block_order="crd", saturate=True),
        reorder(space_to_depth={"size": 2, "order": "CRD"}, saturate=True),
    ),
    (lambda c: c.reorder(X, accumulate=X, factor=0), reorder(accumulate={"factor": 0})),
    (lambda c: c.reorder(X, accumulate=X), reorder(accumulate={})),
    (lambda c: c.quantize(X, [1, 2], axis=0), reorder(quantize={}, channel_axis=0)),
    (lambda c: c.dequantize(BYTES, 0.5, 3), reorder(dequantize={})),
    (lambda c: c.reorder(X, out=np.empty_like(X)), reorder(dtype="FLOAT32")),
    (
        lambda c: c.scatter(X, X, X, reduction="mean", exclude_old=True, drop_invalid=True),
        step(scatter={"reduction": "MEAN", "exclude_old": True, "drop_invalid": True}),
    ),
    (lambda c: c.gather(X, 0, fill=0), step(gather={"fill": {"int_value": 0}})),
    (lambda c: c.gather(X, 0, fill=np.float32(0)), step(gather={"fill": {"double_value": 0}})),
    (lambda c: c.map(X, 2, "pow"), step(map={"op": "POW"})),
    (lambda c: c.unary(X, "tanh", dtype="f2"), step(unary={"op": "TANH", "dtype": "FLOAT16"})),
    (lambda c: c.where(X, X, 0), step(where={})),
    (lambda c: c.concat([X, X], -1, dtype="f8"), step(concat={"axis": -1, "dtype": "FLOAT64"})),
    (lambda c: c.softmax(X), step(softmax={"axis": -1})),
    (lambda c: c.softmax(X, 0, log=True), step(softmax={"axis": 0, "log": True})),
    (lambda c: c.matmul(X, X, transpose_a=True), step(matmul={"transpose_a": True})),
    (lambda c: c.matmul(X, X, transpose_b=True), step(matmul={"transpose_b": True})),
    (
        lambda c: c.resize(X, (4, 5), filter="nearest"),
        step(resize={"height": 4, "width": 5, "filter": 1}),
    ),
    (
        lambda c: c.resize(X, (4, 5), align_corners=True),
        step(resize={"height": 4, "width": 5, "align_corners": True}),
    ),
    (lambda c: c.blur(X, "box", 3), step(blur={"op": "BOX", "height": 3, "width": 3})),
    (
        lambda c: c.blur(X, "gaussian", sigma=1.5, channels_last=True),
        step(blur={"op": "GAUSSIAN", "sigma": 1.5, "channels_last": True}),
    ),
    (
        lambda c: c.morphology(X, "erode", (3, 1), channels_last=True),
        step(morphology={"op": "ERODE", "height": 3, "width": 1, "channels_last": True}),
    ),
    (
        lambda c: c.components(X, 9, min_area=2, connectivity=4),
        step(components={"max_total": 9, "min_area": 2, "connectivity": 4}),
    ),
    (
        lambda c: c.decode(b"file", target="gray", max_pixels=99),
        step(decode={"target": "GRAY", "max_pixels": 99}),
    ),
    (
        lambda c: c.image(X, "yuyv", window=True, antialias=True, shorter_side=7).windows,
        step(image={"source": "YUYV", "window": True, "antialias": True, "shorter_side": 7}),
    ),
    (lambda c: c.nms(X, X, 1, box_form="xywh"), step(nms={"max_total": 1, "boxes": "XYWH"})),
]


@pytest.mark.parametrize(("call", "expected"), STEPS)
def test_options_reach_the_step(client, mirror, call, expected):
    call(client)
    assert list(mirror.requests[0].steps) == [expected]


@pytest.mark.parametrize(
    ("call", "dtypes"),
    [
        (lambda c: c.map(BYTES, 7, "add"), ["uint8", "uint8"]),
        (lambda c: c.map(BYTES, 300, "less"), ["uint8", "int64"]),
        (lambda c: c.map(BYTES, -1, "add"), ["uint8", "int64"]),
        (lambda c: c.map(BYTES, 0.5, "add"), ["uint8", "float64"]),
        (lambda c: c.map(0.5, X, "add"), ["float32", "float32"]),
        (lambda c: c.map(X, np.float64(0.5), "add"), ["float32", "float64"]),
        (lambda c: c.map(X > 0, 1, "add"), ["bool", "int64"]),
        (lambda c: c.map(X, 2, "pow"), ["float32", "float32"]),
        (lambda c: c.map(X, 1e-60, "and"), ["float32", "bool"]),
        (lambda c: c.where([1, 0, 1], BYTES, 7), ["bool", "uint8", "uint8"]),
        (lambda c: c.where(X, -1, BYTES), ["float32", "int64", "uint8"]),
        (lambda c: c.where(BYTES, X, -np.inf), ["uint8", "float32", "float32"]),
        (lambda c: c.where(X, 1, 0.5), ["float32", "float64", "float64"]),
        (lambda c: c.scatter(X, [[0]], [1, 2, 3]), ["float32", "int64", "float32"]),
        (lambda c: c.quantize(X, 0.5, 3), ["float32", "float32", "uint8"]),
        (lambda c: c.quantize(X.astype("f8"), 0.5, -3, dtype="i1"), ["float64", "float64", "int8"]),
        (lambda c: c.dequantize(BYTES, [1, 2, 3], 3, axis=0), ["uint8", "float32", "uint8"]),
    ],
)
def test_python_numbers_take_the_type_beside_them_if_they_fit(client, mirror, call, dtypes):
    call(client)
    assert [elements(tensor).dtype.name for tensor in mirror.requests[0].inputs] == dtypes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.reduce(X, "average"), "op is 'average', expected one of sum, mean"),
        (lambda c: c.sum(X, 1.5), "axis is 1.5, expected integers"),
        (lambda c: c.sum(X, 2**40), "cannot send"),
        (lambda c: c.sum(X.astype(complex)), "'complex128', expected one of bool, int8"),
        (lambda c: c.sum(np.full(10**4, None)), "'object', expected one of"),
        (lambda c: c.empty(3, object), "'object', expected one of"),
        (lambda c: c.sum(np.ma.masked_equal([1, 2], 1)), "masked elements"),
        (lambda c: c.argmax(X, ()), r"axis is \(\)"),
        (lambda c: c.index_reduce(X, "first_match", value=1), "expected a condition"),
        (lambda c: c.index_reduce(X, "max", flat=True, coordinate_axis=0), "at most one"),
        (lambda c: c.top_k(X, 1, out=X), "expected .indices, values."),
        (lambda c: c.components(X, 1, out=(X, X)), "expected .boxes, areas, count."),
        (lambda c: c.image(X, "gray", window=True, out=X), "expected .images, windows."),
        (lambda c: c.gather(X, 0, fill=[1, 2]), r"fill is \[1, 2\], expected a number"),
        (lambda c: c.concat([]), "expected a list of one or more tensors"),
        (lambda c: c.concat([X], None), "axis is None"),
        (lambda c: c.softmax(X, None), "axis is None"),
        (lambda c: c.resize(X, 4), r"size is \(4,\), expected .height, width."),
        (lambda c: c.decode("photo.jpg"), "data is a str, expected bytes"),
        (lambda c: c.sum(X, out=[0]), "out is a list"),
        (lambda c: c.reorder(X, out=np.broadcast_to(X, X.shape)), "out is read-only"),
        (lambda c: c.reorder(X, permute=(1, 0), depth_to_space=2), "several of permute"),
        (lambda c: c.reorder(X, scale=2, quantize=(1, 0)), "several of scale"),
        (lambda c: c.reorder(X, quantize=0.5), "expected .scale, zero point"),
        (lambda c: c.reorder(X, scale=[]), "scale has shape"),
        (lambda c: c.reorder(X, factor=0.5), "expected accumulate"),
        (lambda c: c.reorder(X, channels=3), "expected a layout"),
        (lambda c: c.reorder(X, layout="nchw"), "layout is not a pair"),
        (lambda c: c.reorder(X, slices=np.s_[0, :]), r"slices\[0\] is 0"),
        (lambda c: c.reorder(X, slices=np.s_[::0]), "step is not 0"),
        (lambda c: c.with_options(placement="cuda"), "expected one of auto, cpu, gpu"),
        (lambda c: c.with_options(timeout=0), "timeout is 0"),
        (lambda c: c.sum(Request().input("x")), "its own Request"),
        (lambda c: Request().sum(Request().input("x")), "its own Request"),
        (lambda c: c.run(Request()), "the request is empty"),
        (lambda c: c.run("name", X), "inputs is a ndarray"),
        (lambda c: Resident("name", 0), "expected tensormill.Fill"),
        (lambda c: Resident("name", X, like=X), "expected a number"),
        (lambda c: Resident("name", dtype="f4"), "expected like or a tensor"),
        (lambda c: c.sum(Resident("name", Request().input("x"))), "its own Request"),
        (lambda c: c.run("name", [X], state_key=0), "state_key is 0, expected a string"),
        (lambda c: tensormill.Client("http://localhost:50051"), "expected HOST:PORT or unix:PATH"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_sent(client, mirror, call, message):
    with pytest.raises(tensormill.InvalidArgumentError, match=message):
        call(client)
    assert not mirror.requests


@BOTH
def test_options_apply_to_the_copy_alone(client, mirror):
    client.with_options(placement="gpu", device="hip:1", priority=-3, timeout=45).sum(X)
    client.sum(X)
    sent = [(r.placement, r.device, r.priority, r.timeout_seconds) for r in mirror.requests]
    assert sent == [(_schema.RunRequest.GPU, "hip:1", -3, 45), (0, "", 0, 60)]


def test_remembered_descriptions_tell_the_two_zeros_apart(client, mirror):
    for zero in (0.0, -0.0):
        client.reorder(Fill(2, "f4", zero), shift=zero, accumulate=X, factor=zero)
    steps = [(r.inputs[0].fill, r.steps[0].reorder) for r in mirror.requests]
    sent = [(fill.double_value, *op.affine.shift, op.accumulate.factor) for fill, op in steps]
    assert np.signbit(sent).tolist() == [[False] * 3, [True] * 3]


def test_a_reply_says_which_steps_were_fused(client, mirror):
    fused = [{"steps": [0, 1]}, {"steps": [3, 4, 5]}]
    output = {"dtype": "BOOL", "raw": b"\1"}
    mirror.hook = lambda *_: _schema.RunResponse(outputs=[output], execution={"fused": fused})
    client.sum(X)
    assert tensormill.last_execution().fused == ((0, 1), (3, 4, 5))


def test_a_resident_is_one_input_and_keeps_zero_settings(client, mirror):
    heat = Resident("heat", Fill((2, 3), "i4", 7), location="gpu", ttl=0, if_version=0)
    request = Request()
    request.map(heat, heat, "add", out=heat)
    assert client.run(request)[0].version == 1
    [source], [output] = mirror.requests[0].inputs, mirror.requests[0].outputs
    assert (source.resident.initial.int_value, list(source.shape)) == (7, [2, 3])
    target = {"name": "heat", "if_version": 0, "location": "GPU", "ttl_seconds": 0}
    assert output.resident == _schema.message("ResidentDestination")(**target)


@BOTH
def test_a_pipeline_gets_python_numbers_with_no_dtype(client, mirror):
    plain = [[[1, 2]], 0.5, (True,), 2**63, []]
    client.run("any", [X, np.float64(1), [BYTES, BYTES], *plain])
    inputs = mirror.requests[0].inputs
    assert [elements(tensor).dtype.name for tensor in inputs[:3]] == ["float32", "float64", "uint8"]
    assert inputs[3:] == [
        _schema.Tensor(shape=[1, 2], values={"ints": [1, 2]}),
        _schema.Tensor(values={"doubles": [0.5]}),
        _schema.Tensor(shape=[1], values={"bools": [True]}),
        _schema.Tensor(values={"uints": [2**63]}),
        _schema.Tensor(shape=[0], values={}),
    ]


def test_each_resident_output_is_decoded_once(client, monkeypatch):
    decoded, decode = [], _results.resident_info
    monkeypatch.setattr(_results, "resident_info", lambda x: decoded.append(x.name) or decode(x))
    request, names = Request(), [f"r{i}" for i in range(250)]
    for name in names:
        request.output(X, out=Resident(name))
    assert [info.name for info in client.run(request)] == decoded == names


def test_a_request_checks_its_inputs_and_outputs_by_name(client):
    request = Request()
    request.output(request.max(request.input("frame")), "peak")
    assert client.run(request, [X]).names == ("peak",)
    with pytest.raises(ValueError, match=r"got \['fame'\] as inputs, expected \['frame'\]"):
        client.run(request, {"fame": X})
    with pytest.raises(ValueError, match=r"got 2 as inputs"):
        client.run(request, [X, X])
    with pytest.raises(ValueError, match=r"out names \['peek'\], expected \['peak'\]"):
        client.run(request, [X], out={"peek": X})
    with pytest.raises(KeyError, match=r"only \['peak'\]"):
        client.run(request, [X])["peek"]


def test_replies_parse_in_any_field_order_and_with_unknown_fields():
    random = np.random.default_rng(0)
    unknown = [
        b"\xf8\x07\xff\x01",
        b"\xf9\x07" + bytes(8),
        b"\xfd\x07" + bytes(4),
        b"\xfa\x07\x01x",
    ]
    for _ in range(200):
        x = random.integers(0, 2**15, random.integers(0, 30, random.integers(0, 4)), np.int16)
        fields = [{"name": "x"}, {"dtype": "INT16"}, {"shape": x.shape}, {"raw": x.tobytes()}]
        pieces = [_schema.Tensor(**field).SerializeToString() for field in fields] + unknown
        tensor = b"".join(pieces[i] for i in random.permutation(len(pieces)))
        assert _schema.Tensor.FromString(tensor).raw == x.tobytes()
        reply = [b"\x12" + _wire._varint(len(tensor)) + tensor, b"\x0a\x02id", *unknown]
        message = b"".join(reply[i] for i in random.permutation(6))
        [(header, offset)], _, _, others = _wire.read_response(message)
        found = np.ndarray(header.shape, header.dtype, message, offset)
        np.testing.assert_array_equal(found, x, strict=True)
        assert _schema.RunResponse.FromString(others).id == "id"
