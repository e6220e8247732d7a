"""The arguments of `model`, and what a network's description adds to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensormill import _steps
from tensormill._errors import InvalidArgumentError
from tensormill._numbers import Deferred, NetworkInput, as_elements, for_pipeline, is_plain
from tensormill._operands import Destination, Numbers, Operand
from tensormill._results import Network
from tensormill._value import Value

NetworkInputs: TypeAlias = Operand | Sequence[Operand] | Mapping[str, Operand]
NetworkOut: TypeAlias = Destination | tuple[Destination, ...] | Mapping[str, Destination]

SIZES = "sizes"  # What the output that `max_size` adds is called, if that name is free.


class NetworkCall(NamedTuple):
    """A Model step. Without names, inputs and outputs are in the network's order."""

    name: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    max_size: int

    def step(self) -> bytes:
        return _steps.model(*self)

    def labels(self) -> tuple[str, ...]:
        """What its results are called, once it has `output_names`."""
        sizes = SIZES
        while sizes in self.output_names:
            sizes += "_"
        return (*self.output_names, sizes) if self.max_size else self.output_names


def network_call(
    name: str, inputs: NetworkInputs, outputs: str | Sequence[str] | None, max_size: int
) -> tuple[NetworkCall, list[Any]]:
    """The call, and its operands."""
    if not (isinstance(name, str) and name):
        raise InvalidArgumentError(f"name is {name!r}, expected the name of a network")
    names: tuple[str, ...] = ()
    operands: list[Any]
    if isinstance(inputs, (list, tuple)):
        operands = list(inputs)
    elif type(inputs) is not np.ndarray and isinstance(inputs, Mapping):
        names, operands = _names("inputs", list(inputs)), list(inputs.values())
    else:
        operands = [inputs]
    chosen = () if outputs is None else _names("outputs", outputs)
    for i, operand in enumerate(operands):
        if type(operand) is not np.ndarray and (is_plain(operand) or isinstance(operand, Value)):
            wanted = NetworkInput(name, names[i] if names else i)
            operands[i] = Deferred(operand, wanted, _as_declared)
    return NetworkCall(name, names, chosen, max_size), operands


def _names(argument: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, (list, tuple)) else (given,)
    if not (names and all(isinstance(name, str) for name in names)):
        raise InvalidArgumentError(f"{argument} has {given!r}, expected one or more names")
    return names


def _as_declared(numbers: Any, dtype: np.dtype[Any]) -> Any:
    """Numbers that do not fit keep numpy's dtype, which the server then refuses by name."""
    source = for_pipeline(numbers)
    if not isinstance(source, Numbers):
        return source
    array = source.array
    if dtype.kind in "biu":  # As for a pipeline, 2.0 is an integer and 1 is true.
        with np.errstate(invalid="ignore"):
            whole = array.astype(dtype)
        return whole if whole.tolist() == array.tolist() else array
    return as_elements(array, dtype)


def declared_dtype(network: Network | None, key: str | int) -> np.dtype[Any]:
    """Any dtype will do for an input that there is not, since the server refuses the request."""
    inputs = network.inputs if network else {}
    found = [t for i, (name, t) in enumerate(inputs.items()) if key in (i, name)]
    return found[0].dtype if found else np.dtype(np.float64)


def network_destinations(out: NetworkOut, labels: Sequence[str]) -> Sequence[Destination]:
    """One for each result."""
    if out is None:
        return (None,) * len(labels)
    if isinstance(out, Mapping):
        if unknown := [name for name in out if name not in labels]:
            raise InvalidArgumentError(f"out names {unknown}, expected {list(labels)}")
        return [out.get(label) for label in labels]
    outs = out if isinstance(out, tuple) else (out,)
    if len(outs) != len(labels):
        raise InvalidArgumentError(
            f"out has {len(outs)} of {len(labels)} destinations, "
            f"expected one or None for each of {list(labels)}, or a dict"
        )
    return outs
