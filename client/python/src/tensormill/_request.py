"""The builder of requests with several steps, and their binding to tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensormill import _schema, _steps
from tensormill._errors import InvalidArgumentError
from tensormill._operands import Deferred, Destination, Operand, Resident, Source, Value, as_source
from tensormill._ops import Ops
from tensormill._transfer import Program
from tensormill._wire import Header, remembered

Inputs: TypeAlias = Mapping[str, Operand] | Sequence[Operand]
Outputs: TypeAlias = Mapping[str, Destination]
Planner: TypeAlias = Callable[[Program], Sequence[Header]]


class _Step(NamedTuple):
    op: bytes | Deferred
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Deferred]  # Those of its inputs that wait for a dtype.


class Request(Ops[Value, tuple[Value, Value], tuple[Value, Value, Value]]):
    """Several steps that run in one call, with nothing moved between them.

    It has the client's ops. They take what the client's take, and each other's results:

        request = tensormill.Request()
        planes = request.reorder(request.input("frame"), permute=(2, 0, 1), dtype="float32")
        request.output(request.mean(planes, axis=(1, 2)), "mean")
        mean = client.run(request, {"frame": frame})["mean"]

    The outputs are the results given to `output` or an `out`, in that order; with none, the last
    op's. A finished request can be run any number of times, from any threads. Each run reads its
    arrays as they are then.
    """

    def __init__(self) -> None:
        self._identity = object()  # Not `self`, so that arrays are not held by a cycle.
        self._parameters: list[str] = []
        self._bound: dict[str, Source] = {}
        self._steps: list[_Step] = []
        self._outputs: dict[str, tuple[str, Destination]] = {}
        self._count = 0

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

    def _new_name(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            if operand._owner is not self._identity:
                raise InvalidArgumentError(f"{operand!r} is of use only within its own Request")
            return operand._name
        source = as_source(operand)
        for name, bound in self._bound.items():
            if bound is source or (type(bound) is type(source) is Resident and bound == source):
                return name
        self._bound[name := self._new_name()] = source
        return name

    def _add(
        self, op: bytes | Deferred, operands: Sequence[Any], outs: Sequence[Destination]
    ) -> list[Value]:
        inputs, constants = [], {}
        for operand in operands:
            if isinstance(operand, Deferred):
                inputs.append(self._new_name())
                constants[inputs[-1]] = Deferred(self._name_of(operand.tensor), operand.make)
            else:
                inputs.append(self._name_of(operand))
        if isinstance(op, Deferred):
            op = Deferred(self._name_of(op.tensor), op.make)
        results = [Value(self._identity, self._new_name()) for _ in outs]
        self._steps.append(_Step(op, tuple(inputs), tuple(r._name for r in results), constants))
        if any(out is not None for out in outs):
            for result, out in zip(results, outs, strict=True):
                self.output(result, out=out)
        return results

    def _one(self, op: bytes | Deferred, operands: Sequence[Any], out: Destination) -> Value:
        return self._add(op, operands, [out])[0]

    def _two(
        self, op: bytes, x: Operand, out: tuple[Destination, Destination]
    ) -> tuple[Value, Value]:
        indices, values = self._add(op, [x], out)
        return indices, values

    def _three(
        self, op: bytes, operands: Sequence[Any], out: Sequence[Destination]
    ) -> tuple[Value, Value, Value]:
        indices, count, rows = self._add(op, operands, out)
        return indices, count, rows

    def _arguments(self, inputs: Inputs) -> dict[str, Source]:
        given = _named(inputs)
        if not isinstance(inputs, Mapping) and len(given) == len(self._parameters):
            return {name: source for name, (_, source) in zip(self._parameters, given, strict=True)}
        if sorted(name for name, _ in given) != sorted(self._parameters):
            got = list(inputs) if isinstance(inputs, Mapping) else len(given)
            raise InvalidArgumentError(f"got {got} as inputs, expected {self._parameters}")
        return dict(given)

    def _destinations(self, out: Outputs) -> dict[str, tuple[str, Destination]]:
        last = self._steps[-1].outputs if self._steps else ()
        outputs = self._outputs or {f"%{i}": (name, None) for i, name in enumerate(last)}
        if not outputs:
            raise InvalidArgumentError("the request is empty, expected a step or an output")
        if unknown := out.keys() - outputs.keys():
            raise InvalidArgumentError(f"out names {sorted(unknown)}, expected {list(outputs)}")
        return outputs | {name: (outputs[name][0], target) for name, target in out.items()}

    def _bind(self, inputs: Inputs, out: Outputs, plan: Planner) -> Program:
        sources = self._arguments(inputs) | self._bound
        outputs = self._destinations(out)
        body = b""

        def settle(deferred: Deferred) -> Any:
            source = sources.get(deferred.tensor)
            if isinstance(source, np.ndarray):
                return deferred.make(source.dtype)
            so_far = Program(body, list(sources.items()), [(deferred.tensor, None)])
            return deferred.make(plan(so_far)[0].dtype)

        for step in self._steps:
            for name, constant in step.constants.items():
                sources[name] = settle(constant)
            op = settle(step.op) if isinstance(step.op, Deferred) else step.op
            body += _steps.connect(op, step.inputs, step.outputs)
        return Program(body, list(sources.items()), list(outputs.values()), list(outputs))


def _named(inputs: Inputs) -> list[tuple[str, Source]]:
    if isinstance(inputs, Mapping):
        return [(name, as_source(operand)) for name, operand in inputs.items()]
    if not isinstance(inputs, list | tuple):
        raise InvalidArgumentError(
            f"inputs is a {type(inputs).__name__}, expected a dict or a list of tensors"
        )
    return [("", as_source(operand)) for operand in inputs]


@remembered
def _pipeline(name: str) -> bytes:
    if not name:
        raise InvalidArgumentError("the pipeline's name is empty")
    return _schema.encode(_schema.RunRequest, pipeline=name)


def bind(request: Request | str, inputs: Inputs, out: Outputs, plan: Planner) -> Program:
    """What to send for a built request, or for the named pipeline."""
    if not isinstance(out, Mapping):
        raise InvalidArgumentError(f"out is a {type(out).__name__}, expected a dict by output name")
    if isinstance(request, Request):
        return request._bind(inputs, out, plan)
    return Program(_pipeline(request), _named(inputs), list(out.items()), pipeline=True)
