"""What an op can take besides an array."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensormill._errors import InvalidArgumentError

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float | np.number[Any] | np.bool_
DType: TypeAlias = DTypeLike | None
Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(argument: str, given: Any) -> tuple[int, ...]:
    """One integer or several, as numpy takes a shape or axes."""
    if type(given) is int:
        return (given,)
    try:
        several = isinstance(given, tuple | list) or np.ndim(given) > 0
        return tuple(map(operator.index, given if several else [given]))
    except TypeError:
        raise InvalidArgumentError(f"{argument} is {given!r}, expected integers") from None


@dataclass(frozen=True, init=False)
class Fill:
    """A tensor with one value in every element. It takes no memory, whatever its shape."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    value: Number

    def __init__(self, shape: Sizes, dtype: DTypeLike, value: Number = 0) -> None:
        vars(self).update(shape=integers("shape", shape), dtype=np.dtype(dtype), value=value)


@dataclass(frozen=True, init=False)
class SharedView:
    """An input in another program's POSIX shared memory, which only the server opens.

    The server's --shm-read must allow `name`. `offset` and `strides` are in bytes.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...] | None

    def __init__(
        self,
        name: str,
        shape: Sizes,
        dtype: DTypeLike,
        offset: int = 0,
        strides: Sizes | None = None,
    ) -> None:
        vars(self).update(name=name, shape=integers("shape", shape), dtype=np.dtype(dtype))
        steps = None if strides is None else integers("strides", strides)
        vars(self).update(offset=operator.index(offset), strides=steps)
        if not self.dtype.isnative:
            raise InvalidArgumentError(f"dtype is {self.dtype}, expected this machine's byte order")


@dataclass(frozen=True)
class Resident:
    """Names a tensor that the server keeps between requests, to read it or, as `out`, to write it.

    initial: stands in for the tensor until it exists, and then must match its shape and dtype.

    The rest concern writes.
    location: where a new tensor lives; by default on the host. A tensor never moves.
    ttl: deletes the tensor once it has gone unused for this many seconds. 0 is forever.
    if_version: raises AbortedError unless the tensor has this version. 0: unless it does not exist.
    """

    name: str
    initial: Fill | None = None
    _: KW_ONLY
    location: Literal["host", "gpu"] | None = None
    ttl: float | None = None
    if_version: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.initial, Fill | None):
            raise InvalidArgumentError(
                f"initial is {self.initial!r}, expected tensormill.Fill(shape, dtype, value)"
            )


class Value:
    """A tensor within a `Request`: one of its inputs, or a result of one of its steps."""

    __slots__ = ("_name", "_owner")

    def __init__(self, owner: object, name: str) -> None:
        self._owner = owner
        self._name = name

    def __repr__(self) -> str:
        return f"<tensormill.Value {self._name}>"


Operand: TypeAlias = ArrayLike | Fill | SharedView | Resident | Value
Source: TypeAlias = Array | Fill | SharedView | Resident
Destination: TypeAlias = Array | Resident | None


class Deferred(NamedTuple):
    """An op or an operand that depends on a dtype that only the server can tell."""

    tensor: Any
    make: Callable[[np.dtype[Any]], Any]


def as_source(operand: Any) -> Source:
    if type(operand) is np.ndarray or isinstance(operand, Fill | SharedView | Resident):
        return operand
    if isinstance(operand, Value):
        raise InvalidArgumentError(f"{operand!r} is of use only within its own Request")
    if isinstance(operand, np.ndarray) and np.ma.is_masked(operand):
        raise InvalidArgumentError("an array has masked elements: pass its .filled(value)")
    return np.asarray(operand)


def dtype_of(operand: Any) -> np.dtype[Any] | None:
    """None if only the server knows."""
    if isinstance(operand, Value):
        return None
    source = as_source(operand)
    if isinstance(source, Resident):
        return source.initial.dtype if source.initial else None
    return source.dtype


def result_dtype(dtype: DType, out: Any) -> np.dtype[Any] | None:
    """The one asked for, else that of `out`."""
    if dtype is not None:
        return np.dtype(dtype)
    return getattr(getattr(out, "initial", out), "dtype", None)


def given_dtype(tensor: Any, make: Callable[[np.dtype[Any]], Any]) -> Any:
    """`make(tensor's dtype)`, now if that is known."""
    dtype = dtype_of(tensor)
    return Deferred(tensor, make) if dtype is None else make(dtype)


def like(tensor: Any, value: Any) -> Any:
    """Gives Python numbers the dtype of the tensor beside them if they fit it, as numpy 2 does."""
    if type(value) not in (bool, int, float, list, tuple):
        return value

    def convert(dtype: np.dtype[Any]) -> Array:
        natural = np.asarray(value)
        if dtype.kind in "biu" and natural.size > 0:
            if natural.dtype.kind not in ("b" if dtype.kind == "b" else "biu"):
                return natural
            narrow = natural.astype(dtype)
            return narrow if narrow.tolist() == natural.tolist() else natural
        return natural.astype(dtype) if natural.dtype.kind in "biuf" else natural

    return given_dtype(tensor, convert)
