"""What an op can take besides an array."""

import operator
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensormill._dlpack import as_dtype, for_reading, for_writing, is_foreign
from tensormill._errors import InvalidArgumentError
from tensormill._value import Value


class SupportsDLPack(Protocol):
    """Another library's tensor."""

    def __dlpack__(self) -> Any: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float | np.number[Any] | np.bool_
AnyDType: TypeAlias = DTypeLike | TorchDType
DType: TypeAlias = AnyDType | None
Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(argument: str, given: Any) -> tuple[int, ...]:
    """One integer or several, as numpy takes a shape or axes."""
    if type(given) is int:
        return (given,)
    try:
        several = type(given) is tuple or isinstance(given, list) or np.ndim(given) > 0
        return tuple(map(operator.index, given if several else [given]))
    except TypeError:
        raise InvalidArgumentError(f"{argument} is {given!r}, expected integers") from None


@dataclass(frozen=True, init=False)
class Fill:
    """A tensor with one value in every element. It takes no memory, whatever its shape."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    value: Number

    def __init__(self, shape: Sizes, dtype: AnyDType, value: Number = 0) -> None:
        vars(self).update(shape=integers("shape", shape), dtype=as_dtype(dtype), value=value)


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
        dtype: AnyDType,
        offset: int = 0,
        strides: Sizes | None = None,
    ) -> None:
        vars(self).update(name=name, shape=integers("shape", shape), dtype=as_dtype(dtype))
        steps = None if strides is None else integers("strides", strides)
        vars(self).update(offset=operator.index(offset), strides=steps)
        if not self.dtype.isnative:
            raise InvalidArgumentError(f"dtype is {self.dtype}, expected this machine's byte order")


@dataclass(frozen=True)
class Resident:
    """Names a tensor that the server keeps between requests, to read it or, as `out`, to write it.

    initial: stands in for the tensor until it exists. A `Fill` also fixes the tensor's dtype and,
        but for the axis that `append` extends, its shape. Any other operand is copied.
    like: an operand whose shape the tensor starts with. `initial` is then a number, by default 0.
    dtype: the tensor's, in place of that of the operand that it starts from.

    The rest concern writes.
    location: where a new tensor lives; by default on the host. A tensor never moves.
    ttl: deletes the tensor once it has gone unused for this many seconds. 0 is forever.
    if_version: raises AbortedError unless the tensor has this version. 0: unless it does not exist.
    append: adds the result to the end of the first axis, instead of replacing the tensor.
    durable: the call returns only once the write is on disk.
    transient: whether the tensor is never saved. By default it keeps its setting, or is saved.
    """

    name: str
    initial: "Operand | None" = field(default=None, hash=False)
    _: KW_ONLY
    like: "Operand | None" = field(default=None, hash=False)
    dtype: DType = None
    location: Literal["host", "gpu"] | None = None
    ttl: float | None = None
    if_version: int | None = None
    append: bool = False
    durable: bool = False
    transient: bool | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.initial, int | float | np.generic)
        if self.like is None and is_number:
            raise InvalidArgumentError(
                f"initial is {self.initial!r}, which has no shape, "
                "expected tensormill.Fill(shape, dtype, value), a tensor, or like beside it"
            )
        if self.like is not None and not (is_number or self.initial is None):
            raise InvalidArgumentError("got like and a tensor as initial, expected a number")
        if self.dtype is not None and self.like is None and isinstance(self.initial, Fill | None):
            raise InvalidArgumentError("got dtype, expected like or a tensor as initial beside it")

    @property
    def declared_dtype(self) -> np.dtype[Any] | None:
        """None if only the server knows."""
        if isinstance(self.initial, Fill):
            return self.initial.dtype
        return None if self.dtype is None else as_dtype(self.dtype)

    @property
    def origin(self) -> "Operand | None":
        """The operand that gives a missing tensor its shape, without binding an existing one."""
        if self.like is not None:
            return self.like
        return None if isinstance(self.initial, Fill) and not self.append else self.initial

    def starting_from(self, origin: Value) -> "Resident":
        """The same, with its origin replaced by the name that this has within a request."""
        if self.like is not None:
            return replace(self, like=origin, initial=0 if self.initial is None else self.initial)
        return replace(self, initial=origin, dtype=self.declared_dtype)


@dataclass(frozen=True)
class Numbers:
    """Python numbers for an input of a named pipeline, which decides their dtype."""

    array: Array


Operand: TypeAlias = (
    ArrayLike | SupportsDLPack | os.PathLike[str] | Fill | SharedView | Resident | Value
)
Typed: TypeAlias = Array | Fill | SharedView | Resident
Source: TypeAlias = Typed | Numbers
Destination: TypeAlias = Array | SupportsDLPack | Resident | None

_DESCRIBED = (Resident, Fill, SharedView)


def as_source(operand: Any) -> Typed:
    if type(operand) is np.ndarray or isinstance(operand, _DESCRIBED):
        return operand
    if isinstance(operand, Value):
        raise InvalidArgumentError(f"{operand!r} is of use only within its own Request")
    if isinstance(operand, np.ndarray) and np.ma.is_masked(operand):
        raise InvalidArgumentError("an array has masked elements: pass its .filled(value)")
    if isinstance(operand, bytes):
        return np.frombuffer(operand, np.uint8)
    if isinstance(operand, os.PathLike):
        with open(operand, "rb") as file:
            return np.frombuffer(file.read(), np.uint8)
    return for_reading(operand) if is_foreign(operand) else np.asarray(operand)


def as_destination(out: Destination) -> Destination:
    """Another library's tensor becomes an array with the same memory."""
    return for_writing(out) if out is not None and is_foreign(out) else out


def dtype_of(operand: Any) -> np.dtype[Any] | None:
    """None if only the server knows."""
    if isinstance(operand, Value):
        return None
    source = as_source(operand)
    return source.declared_dtype if isinstance(source, Resident) else source.dtype


def result_dtype(dtype: DType, out: Any) -> np.dtype[Any] | None:
    """The one asked for, else that of an array as `out`, or one that a `Resident` spells out."""
    if dtype is not None:
        return as_dtype(dtype)
    if out is None:
        return None
    if isinstance(out, Resident):
        return out.declared_dtype
    return getattr(as_destination(out), "dtype", None)
