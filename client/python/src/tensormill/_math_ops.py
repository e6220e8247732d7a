"""The ops that compute with whole tensors. docs/ops.md fixes their results."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from tensormill import _numbers, _steps
from tensormill._errors import InvalidArgumentError
from tensormill._numbers import beside
from tensormill._op_base import One, OpBase
from tensormill._operands import Destination, DType, Operand, result_dtype

MapOp: TypeAlias = Literal[
    "add", "subtract", "multiply", "divide", "abs_difference", "min", "max", "equal", "not_equal",
    "less", "less_equal", "greater", "greater_equal", "pow", "and", "or", "xor",
]  # fmt: skip
UnaryOp: TypeAlias = Literal[
    "abs", "neg", "sqrt", "reciprocal", "exp", "log", "sigmoid", "tanh", "relu", "floor", "ceil",
    "round", "not",
]  # fmt: skip

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_LOGICAL = ("and", "or", "xor")


class MathOps(OpBase[One]):
    def map(
        self, a: Operand, b: Operand, op: MapOp, *, dtype: DType = None, out: Destination = None
    ) -> One:
        """Combines two tensors element by element, with broadcasting.

        A Python number takes the other tensor's dtype if it fits. By default integers of up to 16
        bits divide to float32, and wider ones to float64. "and", "or" and "xor" are logical.
        """
        if op in _LOGICAL:
            operands = (_numbers.as_truth(a), _numbers.as_truth(b))
        else:
            rule = _numbers.for_comparison if op in _COMPARISONS else _numbers.for_arithmetic
            operands = (beside(b, a, rule), beside(a, b, rule))
        return self._one(_steps.elementwise(op, result_dtype(dtype, out)), operands, out)

    def unary(
        self, x: Operand, op: UnaryOp, *, dtype: DType = None, out: Destination = None
    ) -> One:
        """Applies a function to each element.

        "not" gives bool. By default "sqrt", "reciprocal", "exp", "log", "sigmoid" and "tanh" give
        float32 for integers of up to 16 bits, and float64 for wider ones.
        """
        return self._one(_steps.unary(op, result_dtype(dtype, out)), (x,), out)

    def where(
        self,
        condition: Operand,
        a: Operand,
        b: Operand,
        *,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `numpy.where`. A Python number as `a` or `b` takes the other's dtype if it fits."""
        rule = _numbers.for_arithmetic
        operands = (_numbers.as_truth(condition), beside(b, a, rule), beside(a, b, rule))
        return self._one(_steps.where(result_dtype(dtype, out)), operands, out)

    def concat(
        self, xs: Iterable[Operand], axis: int = 0, *, dtype: DType = None, out: Destination = None
    ) -> One:
        """As `numpy.concatenate`."""
        if not isinstance(xs, Iterable) or not (operands := tuple(xs)):
            raise InvalidArgumentError(f"xs is {xs!r}, expected a list of one or more tensors")
        return self._one(_steps.concat(axis, result_dtype(dtype, out)), operands, out)

    def softmax(
        self,
        x: Operand,
        axis: int = -1,
        *,
        log: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """exp(x) over its sum along `axis`, or with `log` the logarithm of that. x is a float."""
        return self._one(_steps.softmax(axis, log, result_dtype(dtype, out)), (x,), out)

    def matmul(
        self,
        a: Operand,
        b: Operand,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """As `numpy.matmul`, but by default integers and bools give 64-bit integers.

        transpose_a, transpose_b: swap that input's last two axes first.
        """
        step = _steps.matmul(transpose_a, transpose_b, result_dtype(dtype, out))
        return self._one(step, (a, b), out)
