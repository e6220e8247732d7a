"""Python numbers and lists of them, which take their dtype from where they are used."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensormill._operands import Array, Numbers, Source, as_source, dtype_of
from tensormill._value import Value

# Makes an array of numbers, given the dtype of the tensor beside them. It must survive pickling.
Rule: TypeAlias = Callable[[Any, np.dtype[Any]], Array]


class NetworkInput(NamedTuple):
    """Stands for the tensor that a network declares, by its name or its position."""

    network: str
    key: str | int


class Deferred(NamedTuple):
    """An operand that is settled when its request runs.

    Either only the server knows the dtype of `tensor`, or `numbers` is a `Value`, which may turn
    out to be an input for which numbers are given.
    """

    numbers: Any
    tensor: Any
    rule: Rule


def is_plain(operand: Any) -> bool:
    return type(operand) in (bool, int, float, list, tuple)


def sendable(operand: Any) -> Any:
    """An integer of more than 64 bits becomes a float."""
    return float(operand) if type(operand) is int and not -(2**63) <= operand < 2**64 else operand


def beside(tensor: Any, operand: Any, rule: Rule) -> Any:
    """`operand`, with the dtype that `rule` chooses if it is plain numbers."""
    if isinstance(operand, Value):
        return Deferred(operand, tensor, rule)
    if not is_plain(operand):
        return operand
    dtype = dtype_of(tensor)
    return Deferred(operand, tensor, rule) if dtype is None else rule(operand, dtype)


def as_elements(numbers: Any, dtype: np.dtype[Any]) -> Array:
    """In `dtype` if they fit it, and otherwise as numpy reads them."""
    natural = np.asarray(numbers)
    if dtype.kind in "biu" and natural.size > 0:
        if natural.dtype.kind not in ("b" if dtype.kind == "b" else "biu"):
            return natural
        narrow = natural.astype(dtype)
        return narrow if narrow.tolist() == natural.tolist() else natural
    natural = np.asarray(sendable(numbers))
    return natural.astype(dtype) if natural.dtype.kind in "biuf" else natural


def for_arithmetic(numbers: Any, dtype: np.dtype[Any]) -> Array:
    """As in numpy 2, a number takes the tensor's dtype if it fits, and a list is an array."""
    if not isinstance(numbers, list | tuple):
        return as_elements(numbers, dtype)
    natural = np.asarray(numbers)
    if (dtype.name, natural.dtype.name) != ("uint64", "int64"):
        return natural
    # No integer type holds both.
    return natural.astype(np.float64 if (natural < 0).any() else np.uint64)


def for_comparison(numbers: Any, dtype: np.dtype[Any]) -> Array:
    """An integer past the tensor's range compares as an infinity, where no type holds both."""
    array = for_arithmetic(numbers, dtype)
    held = array.dtype == dtype or (array.dtype.name == "int64" and dtype.name != "uint64")
    if type(numbers) is int and not held:
        return np.asarray(math.inf if numbers > 0 else -math.inf)
    return array


def as_truth(operand: Any) -> Any:
    """Plain numbers as bools, for an op that asks only whether they are zero."""
    return np.asarray(sendable(operand)) != 0 if is_plain(operand) else operand


def as_scale(numbers: Any, dtype: np.dtype[Any]) -> Array:
    return np.asarray(numbers, np.float64 if dtype.name == "float64" else np.float32)


def for_pipeline(operand: Any) -> Source:
    """Leaves plain numbers without a dtype. A list of arrays keeps theirs."""
    first = operand
    while isinstance(first, list | tuple) and first:
        first = first[0]
    source = as_source(operand)
    plain = is_plain(operand) and not getattr(first, "ndim", 0)
    if plain and isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
        return Numbers(source)
    return source
