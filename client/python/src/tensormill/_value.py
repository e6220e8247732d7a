"""A tensor within a request, and its operators, each of which adds steps to that request."""

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tensormill._errors import InvalidArgumentError

if TYPE_CHECKING:
    from tensormill._math_ops import MapOp
    from tensormill._operands import Operand
    from tensormill._request import Request

_Operator = Callable[["Value", "Operand"], "Value"]


class Owner:
    """Stands for a request in its values. A strong reference would hold its arrays in a cycle."""

    request: "weakref.ref[Request] | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A request that is copied with it takes it over."""
        return Owner, ()


def _arithmetic(op: "MapOp", in_python: Callable[..., Any]) -> tuple[_Operator, _Operator]:
    """The operator, and its reflection."""

    def apply(request: "Request", a: "Operand", b: "Operand") -> "Value":
        return request._note_formula(request.map(a, b, op), in_python, a, b)

    return lambda a, b: apply(a._request(), a, b), lambda b, a: apply(b._request(), a, b)


def _comparison(op: "MapOp") -> _Operator:
    def apply(value: "Value", other: "Operand") -> "Value":
        if other is None or isinstance(other, str):
            return NotImplemented  # type: ignore[no-any-return]
        return value._request().map(value, other, op)._known_bool()

    return apply


def _logical(op: "MapOp", symbol: str) -> _Operator:
    def apply(value: "Value", other: "Operand") -> "Value":
        request = value._request()
        a, b = request._expect_bool(value, symbol), request._expect_bool(other, symbol)
        return request.map(a, b, op)._known_bool()

    return apply


def _is_range(item: Any) -> bool:
    return item is Ellipsis or isinstance(item, slice)


def _as_index(position: int, item: Any) -> Any:
    """An int, or a tensor of indices."""
    if item is None:
        raise InvalidArgumentError(
            f"index {position} is None, expected a slice or an integer; "
            "keepdims or reorder's reshape adds an axis"
        )
    if isinstance(item, bool | np.bool_ | float | np.floating | str):
        raise InvalidArgumentError(f"index {position} is {item!r}, expected a slice or an integer")
    return operator.index(item) if isinstance(item, np.integer) else item


class Value:
    """A tensor within a `Request`: one of its inputs, or a result of one of its steps.

    Arithmetic, comparisons, `@`, `abs` and indexing work as on an array, and so do `&`, `|`, `^`
    and `~` on bools.
    """

    __slots__ = ("_is_bool", "_name", "_owner")
    __array_ufunc__ = None  # So that `array + value` comes here.
    __iter__ = None  # Python would otherwise index it without end.

    def __init__(self, owner: Owner | None, name: str) -> None:
        self._owner = owner
        self._name = name
        self._is_bool = False  # True only if that is known without asking the server.

    def __repr__(self) -> str:
        return f"<tensormill.Value {self._name}>"

    def _request(self) -> "Request":
        reference = self._owner.request if self._owner else None
        if (request := reference() if reference else None) is None:
            raise InvalidArgumentError(f"the Request of {self!r} no longer exists")
        return request

    def _known_bool(self) -> "Value":
        self._is_bool = True
        return self

    def __array__(self, *_: object, **__: object) -> NoReturn:
        """numpy would take it as one object, and apply its operators as if it were a number."""
        raise InvalidArgumentError(
            f"{self!r} has no elements until it has run, expected one of the request's ops"
        )

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError(
            f"{self!r} is neither true nor false until it has run; "
            "use &, | and ~ for and, or and not, and `is` to compare the objects"
        )

    __add__, __radd__ = _arithmetic("add", operator.add)
    __sub__, __rsub__ = _arithmetic("subtract", operator.sub)
    __mul__, __rmul__ = _arithmetic("multiply", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("divide", operator.truediv)
    __pow__, __rpow__ = _arithmetic("pow", operator.pow)
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __and__ = __rand__ = _logical("and", "&")
    __or__ = __ror__ = _logical("or", "|")
    __xor__ = __rxor__ = _logical("xor", "^")

    def __invert__(self) -> "Value":
        request = self._request()
        return request.unary(request._expect_bool(self, "~"), "not")._known_bool()

    def __neg__(self) -> "Value":
        request = self._request()
        return request._note_formula(request.unary(self, "neg"), operator.neg, self)

    def __abs__(self) -> "Value":
        request = self._request()
        return request._note_formula(request.unary(self, "abs"), abs, self)

    def __matmul__(self, other: "Operand") -> "Value":
        return self._request().matmul(self, other)

    def __rmatmul__(self, other: "Operand") -> "Value":
        return self._request().matmul(other, self)

    def __getitem__(self, key: Any) -> "Value":
        """Takes slices and one ellipsis, with either integers or one tensor of indices."""
        items = key if isinstance(key, tuple) else (key,)
        picks = {i: _as_index(i, item) for i, item in enumerate(items) if not _is_range(item)}
        if len(picks) > 1 and not all(type(pick) is int for pick in picks.values()):
            raise InvalidArgumentError(
                "got a tensor of indices beside other indices, expected only slices beside it; "
                "gather's mode 'nd' takes several"
            )
        request, result = self._request(), self
        if len(picks) < len(items):
            ranges = [slice(None) if i in picks else item for i, item in enumerate(items)]
            result = request.reorder(result, slices=ranges)
        # Axes after an ellipsis count from the end. Those furthest from their end go first, so
        # that the others keep their numbers.
        ellipsis = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
        axes = {i if i < ellipsis else i - len(items): pick for i, pick in picks.items()}
        for axis in sorted(axes, key=abs, reverse=True):
            result = request.gather(result, axes[axis], axis)
        return result
