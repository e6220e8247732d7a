"""What the ops need of a client or a request builder."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from tensormill._errors import InvalidArgumentError
from tensormill._operands import Destination

One = TypeVar("One")  # What an op with one result gives.


class OpBase(abc.ABC, Generic[One]):
    @abc.abstractmethod
    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> One: ...

    @abc.abstractmethod
    def _several(
        self, kind: Callable[..., Any], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> Any:
        """`kind` is the named tuple that holds the results as arrays."""


def destinations(out: Any, kind: Any) -> tuple[Destination, ...]:
    """One for each field of the named tuple `kind`."""
    count = len(kind._fields)
    if out is None:
        return (None,) * count
    if not (isinstance(out, tuple) and len(out) == count):
        size, names = "pair" if count == 2 else "triple", ", ".join(kind._fields)
        raise InvalidArgumentError(f"out is not a {size}, expected ({names})")
    return out
