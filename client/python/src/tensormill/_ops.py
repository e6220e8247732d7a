"""The ops, written once for the blocking client, the asyncio client and the request builder.

docs/ops.md fixes their results.
"""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from tensormill import _numbers, _steps
from tensormill._errors import InvalidArgumentError
from tensormill._math_ops import MathOps
from tensormill._numbers import beside
from tensormill._op_base import One, destinations
from tensormill._operands import (
    Destination,
    DType,
    Number,
    Operand,
    Sizes,
    integers,
    result_dtype,
)
from tensormill._results import Selection
from tensormill._video_ops import Found, Framed, Three, VideoOps

Two = TypeVar("Two")  # What an op with indices and values gives.

ReduceOp: TypeAlias = Literal[
    "sum", "mean", "prod", "min", "max", "l1", "l2", "sum_square", "log_sum", "log_sum_exp", "any",
    "all",
]  # fmt: skip
IndexOp: TypeAlias = Literal["max", "min", "abs_max", "abs_min", "first_match", "last_match"]
Condition: TypeAlias = Literal[
    "within", "not_within", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "abs_less", "abs_less_equal", "abs_greater", "abs_greater_equal", "is_infinite", "is_nan",
    "is_finite", "is_not_finite",
]  # fmt: skip
Reduction: TypeAlias = Literal["none", "add", "mul", "min", "max", "mean"]
Layout: TypeAlias = Literal["nchw", "nhwc", "hwnc", "hwcn", "nchw8c", "nchw16c"]
BlockOrder: TypeAlias = Literal["dcr", "crd"]
Slices: TypeAlias = slice | EllipsisType | Sequence[slice | EllipsisType]
Axis: TypeAlias = Sizes | None


def _axes(axis: Axis) -> tuple[int, ...] | None:
    return None if axis is None else integers("axis", axis)


def _clash(options: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"got several of {options}, expected at most one")


class Ops(
    MathOps[One], VideoOps[One, Three, Framed, Found], Generic[One, Two, Three, Framed, Found]
):
    """Every op takes `out`: an array to write and return, or a `Resident`, for which it returns a
    `ResidentInfo`. Where an op takes a `dtype`, its default is that of an array as `out`. A
    `Resident` gives one only if it spells one out, and never that of the tensor that it replaces.
    """

    def reduce(
        self,
        x: Operand,
        op: ReduceOp,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """Combines elements over `axis`, by default all.

        By default floats keep their dtype, as do integers for "min" and "max". Otherwise integers
        give float64 for "mean" and "l2", and 64-bit integers for sums and products.
        """
        step = _steps.reduce(op, _axes(axis), keepdims, skip_nan, result_dtype(dtype, out))
        return self._one(step, (x,), out)

    def sum(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `numpy.sum`: integers add up in 64 bits by default."""
        return self.reduce(
            x, "sum", axis, keepdims=keepdims, skip_nan=skip_nan, dtype=dtype, out=out
        )

    def mean(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `numpy.mean`: the mean of integers is float64 by default."""
        return self.reduce(
            x, "mean", axis, keepdims=keepdims, skip_nan=skip_nan, dtype=dtype, out=out
        )

    def max(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        out: Destination = None,
    ) -> One:
        return self.reduce(x, "max", axis, keepdims=keepdims, skip_nan=skip_nan, out=out)

    def min(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        skip_nan: bool = False,
        out: Destination = None,
    ) -> One:
        return self.reduce(x, "min", axis, keepdims=keepdims, skip_nan=skip_nan, out=out)

    def index_reduce(
        self,
        x: Operand,
        op: IndexOp,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        last_tie: bool = False,
        skip_nan: bool = False,
        flat: bool = False,
        coordinate_axis: int | None = None,
        condition: Condition | None = None,
        value: Number | None = None,
        tolerance: Number | None = None,
        dtype: DType = None,
        out: tuple[Destination, Destination] | None = None,
    ) -> Two:
        """Finds one element over `axis`, and gives its index, of `dtype`, and its value.

        The index is row-major within the reduced axes, or with `flat` within all of x, or the
        position along `coordinate_axis`. A match meets `condition` against `value`; by default it
        is not zero. With no match the index is -1.
        """
        outs = destinations(out, Selection)
        test = _steps.condition(condition, value, tolerance)
        shared = (op, _axes(axis), keepdims, last_tie, skip_nan, result_dtype(dtype, outs[0]))
        step = _steps.index_reduce(*shared, flat, coordinate_axis, test)
        return cast(Two, self._several(Selection, step, (x,), outs))

    def argmax(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        last_tie: bool = False,
        skip_nan: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `numpy.argmax`, but over any axes, and to any integer `dtype` that fits."""
        options = (_axes(axis), keepdims, last_tie, skip_nan, result_dtype(dtype, out))
        return self._one(_steps.index_reduce("max", *options), (x,), out)

    def argmin(
        self,
        x: Operand,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        last_tie: bool = False,
        skip_nan: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `argmax`, for the least."""
        options = (_axes(axis), keepdims, last_tie, skip_nan, result_dtype(dtype, out))
        return self._one(_steps.index_reduce("min", *options), (x,), out)

    def top_k(
        self,
        x: Operand,
        k: int,
        axis: int = -1,
        *,
        smallest: bool = False,
        last_tie: bool = False,
        dtype: DType = None,
        out: tuple[Destination, Destination] | None = None,
    ) -> Two:
        """The indices, of `dtype`, and the values of the k largest along `axis`, best first."""
        outs = destinations(out, Selection)
        step = _steps.top_k(k, axis, smallest, last_tie, result_dtype(dtype, outs[0]))
        return cast(Two, self._several(Selection, step, (x,), outs))

    def scatter(
        self,
        data: Operand,
        indices: Operand,
        updates: Operand,
        *,
        mode: Literal["nd", "elements"] = "nd",
        axis: int = 0,
        reduction: Reduction = "none",
        unordered: bool = False,
        exclude_old: bool = False,
        drop_invalid: bool = False,
        out: Destination = None,
    ) -> One:
        """`data` with updates written in, as ONNX's ScatterND and ScatterElements give it.

        Updates broadcast. `unordered` is faster on a GPU, but a float sum's low bits then vary.
        `exclude_old` leaves the old value out of the reduction wherever there is an update.
        `drop_invalid` drops updates whose index is negative or past the end.
        """
        step = _steps.scatter(mode, axis, reduction, unordered, exclude_old, drop_invalid)
        return self._one(step, (data, indices, beside(data, updates, _numbers.as_elements)), out)

    def gather(
        self,
        data: Operand,
        indices: Operand,
        axis: int = 0,
        *,
        mode: Literal["axis", "nd", "elements"] = "axis",
        batch_dims: int = 0,
        fill: Number | None = None,
        out: Destination = None,
    ) -> One:
        """As ONNX's Gather (`numpy.take`), GatherND and GatherElements (`take_along_axis`).

        With `fill`, an index that is negative or past the end gives that number.
        """
        fill = _steps.number("fill", fill)
        return self._one(
            _steps.gather(mode, axis, batch_dims, fill, repr(fill)), (data, indices), out
        )

    def reorder(
        self,
        x: Operand,
        *,
        slices: Slices | None = None,
        flip: Sizes | None = None,
        permute: Sizes | None = None,
        layout: tuple[Layout, Layout] | None = None,
        channels: int | None = None,
        depth_to_space: int | None = None,
        space_to_depth: int | None = None,
        block_order: BlockOrder = "dcr",
        reshape: Sizes | None = None,
        scale: ArrayLike | None = None,
        divisor: ArrayLike | None = None,
        shift: ArrayLike | None = None,
        quantize: tuple[Operand, Operand | None] | None = None,
        dequantize: tuple[Operand, Operand | None] | None = None,
        channel_axis: int | None = None,
        accumulate: Operand | None = None,
        factor: float | None = None,
        dtype: DType = None,
        round_nearest: bool = False,
        saturate: bool = False,
        out: Destination = None,
    ) -> One:
        """Moves and converts in one pass. In this order, each if asked:

        1. `slices`, such as `numpy.s_[..., 10:20, ::2]`, then `flip`.
        2. One of `permute`, `layout` (from, to), `depth_to_space` and `space_to_depth`.
           `channels` is the count without padding, for a blocked source.
        3. `reshape`.
        4. One of `x * scale + shift`, `x / divisor + shift`, `quantize` and `dequantize`. The last
           two are (scale, zero point). Lists run along x's `channel_axis`, by default a layout's C.
        5. Adds `accumulate * factor`.
        6. Casts to `dtype`. Floats truncate and integers wrap, unless `round_nearest`, `saturate`.

        With `scale`, `divisor` or `shift`, integers of up to 16 bits give float32 by default, and
        wider ones float64, unless `round_nearest` or `saturate` is set.
        """
        result = result_dtype(dtype, out)
        pieces, operands = [], [x]
        if slices is not None:
            pieces.append(_steps.slices(slices))
        if flip is not None:
            pieces.append(_steps.flip(integers("flip", flip)))

        arranged = len(pieces)
        if permute is not None:
            pieces.append(_steps.permute(integers("permute", permute)))
        if layout is not None:
            pieces.append(_steps.layout(tuple(layout), channels))
        elif channels is not None:
            raise InvalidArgumentError("got channels, expected a layout beside it")
        if depth_to_space is not None:
            pieces.append(_steps.blocks("depth_to_space", depth_to_space, block_order))
        if space_to_depth is not None:
            pieces.append(_steps.blocks("space_to_depth", space_to_depth, block_order))
        if len(pieces) > arranged + 1:
            raise _clash("permute, layout, depth_to_space and space_to_depth")
        if reshape is not None:
            pieces.append(_steps.reshape(integers("reshape", reshape)))

        computed = len(pieces)
        if scale is not None or divisor is not None or shift is not None:
            pieces.append(_steps.affine(_steps.coefficients(scale, divisor, shift)))
        if quantize is not None:
            pieces.append(_steps.QUANTIZE)
            operands += _quantization(quantize, x, np.empty(0, result or np.uint8))
        if dequantize is not None:
            pieces.append(_steps.DEQUANTIZE)
            operands += _quantization(dequantize, np.empty(0, result or np.float32), x)
        if len(pieces) > computed + 1:
            raise _clash("scale and shift, quantize and dequantize")
        if channel_axis is not None:
            pieces.append(_steps.channel_axis(channel_axis))

        if accumulate is not None:
            pieces.append(_steps.accumulate(factor, repr(factor)))
            operands.append(accumulate)
        elif factor is not None:
            raise InvalidArgumentError("got factor, expected accumulate beside it")
        step = _steps.reorder(b"".join(pieces), result, round_nearest, saturate)
        return self._one(step, operands, out)

    def transpose(self, x: Operand, axes: Sizes = (), *, out: Destination = None) -> One:
        """As `numpy.transpose`, but the elements move. No `axes` reverses them."""
        piece = _steps.permute(integers("axes", axes))
        return self._one(_steps.reorder(piece, None, False, False), (x,), out)

    def quantize(
        self,
        x: Operand,
        scale: Operand,
        zero_point: Operand | None = None,
        *,
        axis: int | None = None,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """round(x / scale) + zero_point, clamped by default to zero_point's dtype, or uint8."""
        pair = (scale, zero_point)
        return self.reorder(x, quantize=pair, channel_axis=axis, dtype=dtype, out=out)

    def dequantize(
        self,
        x: Operand,
        scale: Operand,
        zero_point: Operand | None = None,
        *,
        axis: int | None = None,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """(x - zero_point) * scale: by default in the scale's dtype, or float32."""
        pair = (scale, zero_point)
        return self.reorder(x, dequantize=pair, channel_axis=axis, dtype=dtype, out=out)


def _quantization(pair: Any, real: Operand, quantized: Operand) -> list[Any]:
    """A scale and a zero point as operands. Python numbers take their types from the two sides."""
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise InvalidArgumentError(f"got {pair!r}, expected (scale, zero point or None)")
    scale, zero_point = pair
    operands = [beside(real, scale, _numbers.as_scale)]
    if zero_point is not None:
        operands.append(beside(quantized, zero_point, _numbers.as_elements))
    return operands
