"""Every op and option from Python, on both back ends, against numpy.

The kernels have their own tests. These show that each option arrives and means what it says.
"""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensormill
from tensormill import Fill, Request

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 12, 6, 10)).astype(np.float32)
BYTES = RANDOM.integers(0, 256, (2, 6, 10, 3), np.uint8)
NAN = np.array([[1, np.nan, 3, 3], [-5, 2, 2, 0]], np.float32)
DTYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def same(result, expected):
    assert_array_equal(result, np.asarray(expected), strict=True)


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16])
def test_every_dtype_goes_there_and_back(placed, dtype):
    x = (BYTES % 100).astype(dtype)
    same(placed.transpose(x), x.T)
    same(placed.max(x, (0, 2)), x.max((0, 2)))
    same(placed.argmin(x, 2), x.argmin(2))


REDUCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "l1": lambda x, axis: np.abs(x).sum(axis),
    "l2": lambda x, axis: np.sqrt((x * x).sum(axis)),
    "sum_square": lambda x, axis: (x * x).sum(axis),
    "log_sum": lambda x, axis: np.log(x.sum(axis)),
    "log_sum_exp": lambda x, axis: np.log(np.exp(x).sum(axis)),
    "any": np.any,
    "all": np.all,
}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce(placed, op):
    x = (X > 1 if op == "any" else X > -1) if op in ("any", "all") else np.exp(X / 8)
    for axis in (1, (0, -1), None, ()):
        expected = REDUCTIONS[op](x.astype(np.float64), axis)
        result = placed.reduce(x, op, axis)
        assert (result.shape, result.dtype) == (expected.shape, x.dtype)
        assert_allclose(result, expected, rtol=1e-4, atol=1e-6)


def test_reduce_options(placed):
    same(placed.sum(BYTES, 1, keepdims=True), BYTES.sum(1, keepdims=True))
    same(placed.reduce(BYTES, "sum", 1), BYTES.sum(1))
    same(placed.reduce(BYTES, "sum", 1, dtype=np.uint8), BYTES.sum(1, dtype=np.uint8))
    same(placed.sum(BYTES > 9), (BYTES > 9).sum())
    same(placed.mean(BYTES, 0), BYTES.mean(0))
    same(placed.min(NAN, 1), NAN.min(1))
    same(placed.min(NAN, 1, skip_nan=True), np.nanmin(NAN, 1))
    same(placed.sum(Fill((30, 40), np.int64, 2**53 + 1), 0), np.full(40, 30 * (2**53 + 1)))
    same(placed.sum(np.zeros((0, 3), np.float32), 0), np.zeros(3, np.float32))


def test_index_reduce(placed):
    same(placed.argmax(X), X.argmax())
    same(placed.argmax(X, 1, keepdims=True, dtype="u1"), X.argmax(1, keepdims=True).astype("u1"))
    same(placed.argmax(NAN, 1), [1, 1])
    same(placed.argmax(NAN, 1, skip_nan=True, last_tie=True), [3, 2])

    indices, values = placed.index_reduce(X, "abs_max", (1, 3), flat=True)
    same(values, X.flat[indices])
    same(np.abs(values), np.abs(X).max((1, 3)))
    along = placed.index_reduce(X, "abs_max", (1, 3), coordinate_axis=3).indices
    same(along, np.unravel_index(indices, X.shape)[3])
    same(placed.index_reduce(X, "abs_min", 0).indices, np.abs(X).argmin(0))


def test_matches(placed):
    same(placed.index_reduce(NAN, "first_match", 1, condition="is_nan").indices, [1, -1])
    same(placed.index_reduce(NAN, "last_match", 1).indices, [3, 2])
    near = placed.index_reduce(NAN, "first_match", 1, condition="within", value=2.5, tolerance=0.5)
    same(near.indices, [2, 1])
    huge = np.array([2**63, 2**63 + 1], np.uint64)
    same(placed.index_reduce(huge, "first_match", condition="equal", value=2**63 + 1).indices, 1)


def test_top_k(placed):
    indices, values = placed.top_k(X, 3)
    same(indices, np.argsort(-X, kind="stable")[..., :3])
    same(values, -np.sort(-X)[..., :3])
    lowest = placed.top_k(BYTES // 64, 4, 1, smallest=True, dtype=np.int32).indices
    same(lowest, np.argsort(BYTES // 64, 1, kind="stable")[:, :4].astype(np.int32))
    same(placed.top_k([5, 5, 1], 2, last_tie=True).indices, [1, 0])


@pytest.mark.parametrize(
    ("reduction", "ufunc"),
    [("add", np.add), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)],
)
def test_scatter(placed, reduction, ufunc):
    random = np.random.default_rng(1)
    data = random.integers(-9, 9, (7, 5, 4), np.int32)
    points, rows = random.integers(-5, 5, (50, 2)), random.integers(-3, 3, (50, 4), np.int32)
    expected = data.copy()
    ufunc.at(expected, tuple(points.T), rows)
    same(placed.scatter(data, points, rows, reduction=reduction), expected)

    places, expected = random.integers(0, 4, (7, 9), np.uint8), data[:, 0].copy()
    ufunc.at(expected, (np.arange(7)[:, None], places), 2)
    options = {"mode": "elements", "axis": 1, "reduction": reduction, "unordered": ufunc is np.add}
    same(placed.scatter(data[:, 0], places, 2, **options), expected)


def test_the_last_update_wins(placed):
    same(placed.scatter(Fill(3, "f4"), [[1], [0], [1]], [5, 6, 7]), np.float32([6, 7, 0]))


def test_gather(placed):
    picks = np.array([[3, -1], [0, 0]])
    same(placed.gather(X, picks, 2), np.take(X, picks, 2))
    same(placed.gather(X, 1), X[1])
    same(placed.gather(X, picks, mode="nd", batch_dims=1), np.stack([X[0, 3, -1], X[1, 0, 0]]))
    order = X.argsort(1)
    same(placed.gather(X, order, 1, mode="elements"), np.take_along_axis(X, order, 1))


MAPS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "abs_difference": lambda a, b: np.abs(a - b),
    "min": np.minimum,
    "max": np.maximum,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}


@pytest.mark.parametrize("op", MAPS)
def test_map(placed, op):
    same(placed.map(X, X[0, :, :1], op), MAPS[op](X, X[0, :, :1]))
    same(placed.map(0.25, X, op), MAPS[op](0.25, X))


def test_map_types(placed):
    same(placed.map(BYTES, BYTES[0], "subtract", dtype="i2"), BYTES.astype("i2") - BYTES[0])
    same(placed.map(BYTES, 300, "less"), np.ones(BYTES.shape, bool))
    same(placed.map([7, -7], 2, "divide"), [3.5, -3.5])
    same(placed.map([7, -7], 2, "divide", dtype=np.int64), [3, -3])


def test_reorder_moves(placed):
    moved = placed.reorder(X, slices=np.s_[:, 9:1:-3, ..., 2:], flip=2, permute=(3, 0, 1, 2))
    same(moved, X[:, 9:1:-3, ::-1, 2:].transpose(3, 0, 1, 2))
    same(placed.reorder(X, layout=("nchw", "hwcn"), reshape=-1), X.transpose(2, 3, 1, 0).ravel())

    blocked = placed.reorder(X, layout=("nchw", "nchw8c"))
    padded = np.pad(X, [(0, 0), (0, 4), (0, 0), (0, 0)])
    same(blocked, padded.reshape(2, 2, 8, 6, 10).transpose(0, 1, 3, 4, 2))
    same(placed.reorder(blocked, layout=("nchw8c", "nchw"), channels=12), X)


@pytest.mark.parametrize(
    ("order", "split", "axes"),
    [("dcr", (2, 2, 3), (0, 3, 4, 1, 5, 2)), ("crd", (3, 2, 2), (0, 1, 4, 2, 5, 3))],
)
def test_depth_and_space(placed, order, split, axes):
    wide = X.reshape(2, *split, 6, 10).transpose(axes).reshape(2, 3, 12, 20)
    same(placed.reorder(X, depth_to_space=2, block_order=order), wide)
    same(placed.reorder(wide, space_to_depth=2, block_order=order), X)


def test_reorder_arithmetic_and_casts(placed):
    scale, shift = np.float32([0.1, 0.2, 0.3]), np.float32([-1, 0, 1])
    planes = placed.reorder(BYTES, layout=("nhwc", "nchw"), scale=scale, shift=shift, dtype="f4")
    same(planes, (BYTES * scale + shift).transpose(0, 3, 1, 2))
    same(placed.reorder(BYTES, divisor=scale, channel_axis=-1, dtype="f4"), BYTES / scale)
    same(placed.reorder(X, scale=0.25, accumulate=X[::-1], factor=0.75), X / 4 + X[::-1] * 0.75)

    same(placed.reorder([1.5, 2.5, -1e9], dtype="i1"), np.int8([1, 2, -128]))
    same(placed.reorder([1.5, 2.5], dtype="i1", round_nearest=True), np.int8([2, 2]))
    same(placed.reorder([300, -1], dtype="u1"), np.uint8([44, 255]))
    same(placed.reorder([300, -1], dtype="u1", saturate=True), np.uint8([255, 0]))


def test_quantization(placed):
    same(placed.quantize(X, 0.01, 128), np.clip(np.rint(X / 0.01) + 128, 0, 255).astype("u1"))
    scale, zero = np.float32([0.02, 0.5]), np.int8([-3, 9])
    scales, zeros = scale.reshape(2, 1, 1, 1), zero.reshape(2, 1, 1, 1)
    small = placed.quantize(X, scale, zero, axis=0)
    same(small, np.clip(np.rint(X / scales) + zeros, -128, 127).astype("i1"))
    same(placed.dequantize(small, scale, [-3, 9], axis=0), (small.astype("f4") - zeros) * scales)


def test_steps_pass_results_and_their_types_along(placed):
    request = Request()
    change = request.map(request.input("now"), request.input("before"), "abs_difference")
    moved = request.map(request.max(change, -1), 200, "greater")
    request.output(request.sum(moved, (1, 2)), "count")
    indices, _ = request.top_k(request.mean(change, (0, 1, 2)), 1)
    request.output(request.gather(np.float32([10, 20, 30]), indices), "label")

    for now in (BYTES, BYTES.astype(np.float32)):
        before = now[:, ::-1]
        reply = placed.run(request, {"before": before, "now": now})
        expected = np.abs(now.astype(np.float64) - before)
        same(reply["count"], (expected.max(-1) > 200).sum((1, 2)))
        same(reply["label"], np.float32([10 + 10 * expected.mean((0, 1, 2)).argmax()]))
        assert len(reply.execution.kernels) == 7
        assert placed.plan(request, [now, before]) == [((2,), np.int64), ((1,), np.float32)]


def test_views_of_shared_memory_are_read_and_written_in_place(placed):
    x, sheet = placed.empty(X.shape, X.dtype), placed.empty((40, 40), np.float32)
    x[:], sheet[:] = X, -1
    expected = sheet.copy()
    expected[20:8:-1, 5:15:2] = X[1, :, ::-2, 1::2].max(1)

    request = Request()
    request.max(x[1, :, ::-2, 1::2], 1, out=sheet[20:8:-1, 5:15:2])
    ran = placed.run(request).execution
    assert ran.input_routes + ran.output_routes == ("shared", "shared")
    same(sheet, expected)

    placed.map(x, x[::-1], "add", out=x)
    same(x, X + X[::-1])


def random_view(random, x):
    steps = random.choice([1, 1, 2, 3, -1, -2], x.ndim)
    view = x[
        tuple(slice(random.integers(size), None, s) for size, s in zip(x.shape, steps, strict=True))
    ]
    return view.transpose(random.permutation(x.ndim))


def test_any_view_can_be_an_input_or_out(placed):
    random = np.random.default_rng(0)
    source, target = placed.empty((5, 1, 7, 9), np.int16), placed.empty((5, 1, 7, 9), np.int16)
    source.flat = np.arange(source.size)
    for seed in range(100):
        x = random_view(random, source)
        same(placed.reorder(x), x)
        target[:], expected = -1, np.full_like(source, -1)
        out, twin = (random_view(np.random.default_rng(seed), a) for a in (target, expected))
        twin[...] = np.arange(out.size).reshape(out.shape)
        placed.reorder(twin, out=out)
        assert tensormill.last_execution().output_routes == ("shared",)
        same(target, expected)
