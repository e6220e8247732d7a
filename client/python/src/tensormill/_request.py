"""The builder of requests with several steps, and their binding to tensors."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from tensormill import _schema, _steps
from tensormill._binding import Binding, Formula, Planner, encode_state_key
from tensormill._dlpack import for_reading, is_foreign
from tensormill._errors import InvalidArgumentError
from tensormill._networks import NetworkInputs, NetworkOut, network_call, network_destinations
from tensormill._numbers import Deferred, NetworkInput, for_pipeline, is_plain
from tensormill._operands import (
    Destination,
    Fill,
    Operand,
    Resident,
    SharedView,
    Source,
    Typed,
    as_destination,
    as_source,
    dtype_of,
)
from tensormill._ops import Ops
from tensormill._transfer import BoundRequest, Outline
from tensormill._value import Owner, Value
from tensormill._wire import remembered

Inputs: TypeAlias = Mapping[str, Operand] | Sequence[Operand]
Outputs: TypeAlias = Mapping[str, Destination]
_Pair: TypeAlias = tuple[Value, Value]
_Triple: TypeAlias = tuple[Value, Value, Value]

_MAX_BINDINGS = 256
_PLAIN_TENSORS = (np.ndarray, SharedView, Fill)


class _Step(NamedTuple):
    op: bytes
    inputs: tuple[str | Deferred, ...]  # A Deferred's tensor is a name, a dtype or a network's.
    outputs: tuple[str, ...]


def _identity(source: Operand) -> object:
    """Equal for operands that can be one input."""
    if not isinstance(source, Resident):
        return id(source)
    origin = source.origin
    start = None if source.initial is origin else repr(source.initial)
    return source.name, start, id(origin), source.declared_dtype


def _fixed_dtype(out: Destination) -> np.dtype[Any] | None:
    """The dtype that the server is told an output must have."""
    if isinstance(out, Resident):
        return out.initial.dtype if isinstance(out.initial, Fill) else None
    return getattr(out, "dtype", None)


class Request(Ops[Value, _Pair, _Triple, _Pair, _Triple]):
    """Several steps that run in one call, with nothing moved between them.

    It has the client's ops. They take what the client's take, and each other's results, which
    also have operators:

        request = tensormill.Request()
        planes = request.reorder(request.input("frame"), permute=(2, 0, 1), dtype="float32")
        request.output(request.mean(planes, axis=(1, 2)), "mean")
        mean = client.run(request, {"frame": frame})["mean"]

    The outputs are the results given to `output` or an `out`, in that order; with none, the last
    op's. A finished request can be run any number of times, from any threads. Each run reads its
    arrays as they are then.
    """

    def __init__(self) -> None:
        self._identity = Owner()
        self._identity.request = weakref.ref(self)
        self._parameters: list[str] = []
        self._bound: dict[str, Operand] = {}
        self._names: dict[object, str] = {}  # Of those, by `_identity`.
        self._steps: list[_Step] = []
        self._outputs: dict[str, tuple[str, Destination]] = {}
        self._expected_bools: list[tuple[str, str]] = []  # Names, each with its operator.
        # Results of arithmetic that are Python numbers in a run in which their inputs are.
        self._formulas: dict[str, Formula] = {}
        self._count = 0
        # For arguments of given dtypes: the outline, and the inputs that follow the arguments.
        self._bindings: dict[object, tuple[Outline, list[Typed]]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's operands have other addresses."""
        vars(self).update(state, _bindings={})
        self._identity.request = self._identity.request or weakref.ref(self)
        self._names = {_identity(source): name for name, source in self._bound.items()}

    def input(self, name: str) -> Value:
        """A tensor that is given to each `run`."""
        if not name or name.startswith("%") or name in self._parameters:
            raise InvalidArgumentError(f"an input is called {name!r}, expected a new name")
        self._parameters.append(name)
        return Value(self._identity, name)

    def output(self, value: Operand, name: str | None = None, *, out: Destination = None) -> None:
        """Asks for `value` in the reply, or to be written to `out`."""
        name = f"%{len(self._outputs)}" if name is None else name
        if name in self._outputs:
            raise InvalidArgumentError(f"an output is called {name!r}, expected a new name")
        self._outputs[name] = (self._name_of(value), out)

    @overload
    def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: str | None = None,
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> Value: ...

    @overload
    def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: int | list[str] | tuple[str, ...],
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> tuple[Value, ...]: ...

    def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: int | str | Sequence[str] | None = None,
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> Value | tuple[Value, ...]:
        """Runs a network, as `Client.model` does, and gives its first output.

        outputs: a name gives that output instead. A list of names gives a tuple, which with
            `max_size` ends with the real sizes. A count gives a tuple of the step's first results.
        """
        call, operands = network_call(
            name, inputs, None if isinstance(outputs, int) else outputs, max_size
        )
        if not operands:  # A step that names no input would take those of the request.
            raise InvalidArgumentError("inputs is empty, expected one or more tensors")
        single = outputs is None or isinstance(outputs, str)
        labels = call.labels()[:1] if single else call.labels()
        if outputs is None or isinstance(outputs, int):
            if outputs is not None and outputs < 1:
                raise InvalidArgumentError(f"outputs is {outputs}, expected 1 or more, or names")
            labels = tuple(f"output {i}" for i in range(outputs or 1))
        results = self._add(call.step(), operands, network_destinations(out, labels))
        return results[0] if single else tuple(results)

    def _new_name(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            if operand._owner is not self._identity:
                raise InvalidArgumentError(f"{operand!r} is of use only within its own Request")
            return operand._name
        source = operand if is_foreign(operand) else as_source(operand)
        if (identity := _identity(source)) not in self._names:
            self._names[identity] = name = self._new_name()
            self._bound[name] = source
        return self._names[identity]

    def _expect_bool(self, operand: Operand, symbol: str) -> Operand:
        """On integers, numpy's operator of this symbol is bitwise, where ours would be logical."""
        if is_plain(operand):
            operand = as_source(operand)
        if not (isinstance(operand, Value) and operand._is_bool):
            self._expected_bools.append((self._name_of(operand), symbol))
        return operand

    def _may_be_number(self, operand: Any) -> bool:
        if not isinstance(operand, Value):
            return type(operand) in (bool, int, float)
        return self._name_of(operand) in self._formulas or operand._name in self._parameters

    def _note_formula(self, result: Value, in_python: Callable[..., Any], *operands: Any) -> Value:
        if all(map(self._may_be_number, operands)):
            names = tuple(x._name if isinstance(x, Value) else x for x in operands)
            self._formulas[result._name] = in_python, names
        return result

    def _step_input(self, operand: Any) -> str | Deferred:
        if not isinstance(operand, Deferred):
            return self._name_of(operand)
        numbers, tensor, rule = operand
        if isinstance(numbers, Value) and not self._may_be_number(numbers):
            return numbers._name
        if isinstance(tensor, NetworkInput):
            return operand
        dtype = dtype_of(tensor)
        return Deferred(numbers, self._name_of(tensor) if dtype is None else dtype, rule)

    def _add(self, op: bytes, operands: Sequence[Any], outs: Sequence[Destination]) -> list[Value]:
        inputs = tuple(map(self._step_input, operands))
        results = [Value(self._identity, self._new_name()) for _ in outs]
        self._steps.append(_Step(op, inputs, tuple(result._name for result in results)))
        if any(out is not None for out in outs):
            for result, out in zip(results, outs, strict=True):
                self.output(result, out=out)
        return results

    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Value:
        return self._add(op, operands, [out])[0]

    def _several(
        self, kind: Callable[..., Any], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> tuple[Value, ...]:
        return tuple(self._add(op, operands, out))

    def _arguments(self, inputs: Inputs) -> dict[str, Operand]:
        names = self._parameters
        if type(inputs) is dict and list(inputs) == names:
            return inputs
        if isinstance(inputs, (list, tuple)) and len(inputs) == len(names):
            return dict(zip(names, inputs, strict=False))
        given = _named(inputs)
        if sorted(name for name, _ in given) != sorted(self._parameters):
            got = list(inputs) if isinstance(inputs, Mapping) else len(given)
            raise InvalidArgumentError(f"got {got} as inputs, expected {self._parameters}")
        return dict(given)

    def _destinations(self, out: Outputs) -> dict[str, tuple[str, Destination]]:
        last = self._steps[-1].outputs if self._steps else ()
        outputs = self._outputs or {f"%{i}": (name, None) for i, name in enumerate(last)}
        if not outputs:
            raise InvalidArgumentError("the request is empty, expected a step or an output")
        if out:
            if unknown := out.keys() - outputs.keys():
                raise InvalidArgumentError(f"out names {sorted(unknown)}, expected {list(outputs)}")
            outputs = outputs | {name: (outputs[name][0], target) for name, target in out.items()}
        for _, target in outputs.values():
            if target is not None and is_foreign(target):
                return {label: (name, as_destination(x)) for label, (name, x) in outputs.items()}
        return outputs

    def _forget_networks(self) -> bool:
        """Drops the bindings that may rest on what a network was. False if it has none."""
        if found := any(_steps.is_model(step.op) for step in self._steps):
            self._bindings.clear()
        return found

    async def _bind(
        self, inputs: Inputs, out: Outputs, state_key: str, plan: Planner
    ) -> BoundRequest:
        arguments, outputs = self._arguments(inputs), self._destinations(out)
        given: list[Any] = list(arguments.values())
        outs = [target for _, target in outputs.values()]
        dtypes = [x.dtype for x in given if type(x) in _PLAIN_TENSORS]
        if len(dtypes) < len(given) and any(map(is_foreign, given)):
            viewed = {k: for_reading(x) if is_foreign(x) else x for k, x in arguments.items()}
            return await self._bind(viewed, out, state_key, plan)
        key: tuple[object, ...]
        key = (
            self._count,
            len(self._outputs),
            encode_state_key(state_key),
            (*arguments,),
            (*dtypes,),
        )
        if out:  # An out's dtype can change that of a step, and so that of numbers beside it.
            key += tuple(map(_fixed_dtype, outs))
        if known := self._bindings.get(key):
            return known[0], given + known[1], outs
        binding = Binding(self, arguments, outputs, state_key, plan)
        made, sources = await binding.encode()
        if binding.repeatable and len(dtypes) == len(given):
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = made, sources[len(given) :]
        return made, sources, outs


def _named(inputs: Inputs) -> list[tuple[str, Operand]]:
    if isinstance(inputs, (list, tuple)):
        return [("", operand) for operand in inputs]
    if not isinstance(inputs, (dict, Mapping)):  # The first is quicker to check.
        raise InvalidArgumentError(
            f"inputs is a {type(inputs).__name__}, expected a dict or a list of tensors"
        )
    return list(inputs.items())


def _pipeline_input(operand: Operand, given: Sequence[tuple[str, Operand]]) -> Source:
    if type(operand) is np.ndarray:
        return operand
    if not isinstance(operand, Resident) or operand.origin is None:
        return for_pipeline(operand)
    for name, other in given:
        if name and other is operand.origin:
            return operand.starting_from(Value(None, name))
    raise InvalidArgumentError(
        f"resident tensor {operand.name!r} starts from a tensor that the pipeline does not get, "
        "expected one in the dict of its inputs"
    )


@remembered
def _pipeline(name: str, inputs: tuple[str, ...], outputs: tuple[str, ...], key: str) -> Outline:
    if not name:
        raise InvalidArgumentError("the pipeline's name is empty")
    body = _schema.encode(_schema.RunRequest, pipeline=name) + encode_state_key(key)
    return Outline(body, inputs, outputs, pipeline=True, state_key=key)


async def bind(
    request: Request | str, inputs: Inputs, out: Outputs, state_key: str, plan: Planner
) -> BoundRequest:
    """What to send for a built request, or for the named pipeline."""
    if not isinstance(out, (dict, Mapping)):
        raise InvalidArgumentError(f"out is a {type(out).__name__}, expected a dict by output name")
    if type(request) is not str and isinstance(request, Request):
        return await request._bind(inputs, out, state_key, plan)
    given = _named(inputs)
    sources = [_pipeline_input(operand, given) for _, operand in given]
    names = tuple([name for name, _ in given])
    outs = list(map(as_destination, out.values()))
    return _pipeline(request, names, tuple(out), state_key), sources, outs
