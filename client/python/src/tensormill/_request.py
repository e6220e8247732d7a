"""The builder of requests with several steps, and their binding to tensors."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from tensormill import _schema, _steps
from tensormill._errors import InvalidArgumentError
from tensormill._networks import NetworkInputs, NetworkOut, network_call, network_destinations
from tensormill._numbers import Deferred, NetworkInput, for_pipeline, is_plain, sendable
from tensormill._operands import (
    Destination,
    Fill,
    Operand,
    Resident,
    SharedView,
    Source,
    Typed,
    Value,
    as_source,
    dtype_of,
)
from tensormill._ops import Ops
from tensormill._transfer import BoundRequest, Outline, outline
from tensormill._wire import remembered

Inputs: TypeAlias = Mapping[str, Operand] | Sequence[Operand]
Outputs: TypeAlias = Mapping[str, Destination]
# Asks the server for the dtype of a network's input, or of a request's first output.
Planner: TypeAlias = Callable[[BoundRequest | NetworkInput], Awaitable[np.dtype[Any]]]
_Pair: TypeAlias = tuple[Value, Value]
_Triple: TypeAlias = tuple[Value, Value, Value]

_MAX_BINDINGS = 256
_PLAIN_TENSORS = (np.ndarray, SharedView, Fill)


class _Step(NamedTuple):
    op: bytes
    inputs: tuple[str | Deferred, ...]  # A Deferred's tensor is a name, a dtype or a network's.
    outputs: tuple[str, ...]


def _identity(source: Typed) -> object:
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
        self._bound: dict[str, Typed] = {}
        self._names: dict[object, str] = {}  # Of those, by `_identity`.
        self._steps: list[_Step] = []
        self._outputs: dict[str, tuple[str, Destination]] = {}
        self._count = 0
        # For arguments of given dtypes: the outline, and the inputs that follow the arguments.
        self._bindings: dict[object, tuple[Outline, list[Typed]]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's operands have other addresses."""
        vars(self).update(state, _bindings={})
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
        source = as_source(operand)
        if (identity := _identity(source)) not in self._names:
            self._names[identity] = name = self._new_name()
            self._bound[name] = source
        return self._names[identity]

    def _step_input(self, operand: Any) -> str | Deferred:
        if not isinstance(operand, Deferred):
            return self._name_of(operand)
        numbers, tensor, rule = operand
        if isinstance(numbers, Value) and self._name_of(numbers) not in self._parameters:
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
        if not out:
            return outputs
        if unknown := out.keys() - outputs.keys():
            raise InvalidArgumentError(f"out names {sorted(unknown)}, expected {list(outputs)}")
        return outputs | {name: (outputs[name][0], target) for name, target in out.items()}

    async def _bind(
        self, inputs: Inputs, out: Outputs, state_key: str, plan: Planner
    ) -> BoundRequest:
        arguments, outputs = self._arguments(inputs), self._destinations(out)
        given: list[Any] = list(arguments.values())
        outs = [target for _, target in outputs.values()]
        dtypes = [x.dtype for x in given if type(x) in _PLAIN_TENSORS]
        key: tuple[object, ...]
        key = (self._count, len(self._outputs), _state_key(state_key), (*arguments,), (*dtypes,))
        if out:  # An out's dtype can change that of a step, and so that of numbers beside it.
            key += tuple(map(_fixed_dtype, outs))
        if known := self._bindings.get(key):
            return known[0], given + known[1], outs
        binding = _Binding(self, arguments, outputs, state_key, plan)
        made, sources = await binding.encode()
        if binding.repeatable and len(dtypes) == len(given):
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = made, sources[len(given) :]
        return made, sources, outs


class _Binding:
    """One run of a request: its inputs, and its steps as far as they have been encoded.

    repeatable: whether the outcome depends on nothing but the dtypes of arguments and outs.
    """

    def __init__(
        self,
        request: Request,
        arguments: dict[str, Operand],
        outputs: dict[str, tuple[str, Destination]],
        state_key: str,
        plan: Planner,
    ) -> None:
        self.repeatable = True
        self._request, self._state_key, self._plan = request, state_key, plan
        self._arguments, self._outputs = arguments, outputs
        self._sources = {name: as_source(sendable(x)) for name, x in arguments.items()}
        self._sources |= request._bound
        self._body, self._results = [_state_key(state_key)], set[str]()
        self._count, self._decodes, self._has_network = request._count, False, False

    async def encode(self) -> tuple[Outline, list[Typed]]:
        outputs = self._outputs
        for name in list(self._sources):
            self._link(name)
        for step in self._request._steps:
            inputs = [x if isinstance(x, str) else await self._settle(x) for x in step.inputs]
            self._body.append(_steps.connect(step.op, tuple(inputs), step.outputs))
            self._results.update(step.outputs)
            self._decodes |= _steps.is_decode(step.op)
            self._has_network |= _steps.is_model(step.op)
        names = (tuple(self._sources), tuple(name for name, _ in outputs.values()), tuple(outputs))
        return self._outline(*names), list(self._sources.values())

    def _outline(self, *names: tuple[str, ...]) -> Outline:
        return outline(
            b"".join(self._body),
            *names,
            state_key=self._state_key,
            decodes=self._decodes,
            has_network=self._has_network,
        )

    def _add(self, source: Typed) -> str:
        self._count += 1
        self._sources[name := f"%{self._count}"] = source
        return name

    def _link(self, name: str) -> None:
        """Gives a resident tensor the name of the operand that it starts from."""
        source = self._sources[name]
        if not isinstance(source, Resident) or (origin := source.origin) is None:
            return
        given = self._request._bound | self._arguments
        self.repeatable &= isinstance(origin, Value)
        if isinstance(origin, Value):
            found = self._request._name_of(origin)
        elif not (found := next((key for key in given if given[key] is origin), "")):
            self._link(found := self._add(as_source(origin)))
        self._sources[name] = source.starting_from(Value(None, found))

    async def _settle(self, operand: Deferred) -> str:
        numbers, tensor, rule = operand
        if isinstance(numbers, Value):
            if not is_plain(self._arguments[numbers._name]):
                return numbers._name
            numbers = self._arguments[numbers._name]
        self.repeatable &= not isinstance(numbers, list | tuple)  # Their elements may change.
        dtype = await self._dtype(tensor) if isinstance(tensor, str | NetworkInput) else tensor
        return self._add(rule(numbers, dtype))

    async def _dtype(self, name: str | NetworkInput) -> np.dtype[Any]:
        if isinstance(name, NetworkInput):
            self.repeatable = False  # The next server may have another file of that name.
            return await self._plan(name)
        if name in self._sources and (dtype := dtype_of(self._sources[name])) is not None:
            return dtype
        ready = {key: source for key, source in self._sources.items() if self._is_ready(key)}
        sources = list(ready.values())
        self.repeatable &= all(dtype_of(source) is not None for source in sources)
        outs = [pair for pair in self._outputs.values() if pair[0] in self._results]
        names, targets = zip((name, None), *outs, strict=True)
        return await self._plan((self._outline(tuple(ready), names), sources, targets))

    def _is_ready(self, name: str) -> bool:
        """False for what depends on a step that is yet to be encoded."""
        source = self._sources.get(name)
        if isinstance(source, Resident) and isinstance(source.origin, Value):
            return self._is_ready(source.origin._name)
        return source is not None or name in self._results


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
    body = _schema.encode(_schema.RunRequest, pipeline=name) + _state_key(key)
    return Outline(body, inputs, outputs, pipeline=True, state_key=key)


@remembered
def _state_key(key: str) -> bytes:
    if not isinstance(key, str):
        raise InvalidArgumentError(f"state_key is {key!r}, expected a string")
    return _schema.encode(_schema.RunRequest, state_key=key)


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
    return _pipeline(request, names, tuple(out), state_key), sources, list(out.values())
