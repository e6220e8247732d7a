"""Encodes a request's steps for given inputs, asking the server for the dtypes that they need."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensormill import _schema, _steps
from tensormill._dlpack import is_foreign
from tensormill._errors import InvalidArgumentError
from tensormill._numbers import Deferred, NetworkInput, is_plain, sendable
from tensormill._operands import Array, Destination, Operand, Resident, Typed, as_source, dtype_of
from tensormill._transfer import BoundRequest, Outline, outline
from tensormill._value import Value
from tensormill._wire import remembered

if TYPE_CHECKING:
    from tensormill._request import Request

# A dtype, and the condition on a request's networks under which it holds.
Learned: TypeAlias = tuple[np.dtype[Any], bytes]
# Asks the server for the dtype of a network's input, or of a request's first output.
Planner: TypeAlias = Callable[[BoundRequest | NetworkInput], Awaitable[Learned]]
# An operator of Python's, and its operands, which are numbers and the names of values.
Formula: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


@remembered
def encode_state_key(key: str) -> bytes:
    if not isinstance(key, str):
        raise InvalidArgumentError(f"state_key is {key!r}, expected a string")
    return _schema.encode(_schema.RunRequest, state_key=key)


class Binding:
    """One run of a request: its inputs, and its steps as far as they have been encoded.

    repeatable: whether the outcome depends on nothing but the dtypes of arguments and outs.
    """

    def __init__(
        self,
        request: "Request",
        arguments: dict[str, Operand],
        outputs: dict[str, tuple[str, Destination]],
        state_key: str,
        plan: Planner,
    ) -> None:
        # Another library's tensor may move, and one on a GPU is copied.
        self.repeatable = not any(map(is_foreign, request._bound.values()))
        self._request, self._state_key, self._plan = request, state_key, plan
        self._arguments, self._outputs = arguments, outputs
        self._sources = {name: as_source(sendable(x)) for name, x in arguments.items()}
        self._sources |= {name: as_source(x) for name, x in request._bound.items()}
        # The values that are plain numbers in this run, and the form that each use gave them.
        self.numbers = {name: x for name, x in arguments.items() if is_plain(x)}
        self.forms: list[tuple[str, Array]] = []
        self._body, self._results = [encode_state_key(state_key)], set[str]()
        self._conditions: list[bytes] = []
        self._count, self._decodes, self._has_network = request._count, False, False

    async def encode(self) -> tuple[Outline, list[Typed]]:
        outputs = self._outputs
        for name in list(self._sources):
            self._link(name)
        for step in self._request._steps:
            earlier = len(self.forms)
            inputs = [x if isinstance(x, str) else await self._settle(x) for x in step.inputs]
            if self.numbers and self._compute_in_python(step.outputs[0]):
                del self.forms[earlier:]
            else:
                self._note_natural_forms(inputs)
            self._body.append(_steps.connect(step.op, tuple(inputs), step.outputs))
            self._results.update(step.outputs)
            self._decodes |= _steps.is_decode(step.op)
            self._has_network |= _steps.is_model(step.op)
        self._note_natural_forms(name for name, _ in outputs.values())
        for name, symbol in self._request._expected_bools:
            if (dtype := await self._dtype(name)) != np.bool_:
                raise InvalidArgumentError(
                    f"an operand of {symbol} is {dtype}, expected bool: there is no bitwise logic"
                )
        names = (tuple(self._sources), tuple(name for name, _ in outputs.values()), tuple(outputs))
        self._body += self._conditions
        return self._outline(*names), list(self._sources.values())

    def _compute_in_python(self, name: str) -> bool:
        """So that `1 - t` takes the dtype of the tensor beside it, as `t` would."""
        if name not in self._request._formulas:
            return False
        function, operands = self._request._formulas[name]
        numbers = [self.numbers.get(x) if isinstance(x, str) else x for x in operands]
        if all(type(number) in (bool, int, float) for number in numbers):
            with contextlib.suppress(ArithmeticError):  # The server gives infinities and NaN.
                if is_plain(result := function(*numbers)):
                    self.numbers[name] = result
        return name in self.numbers

    def _note_natural_forms(self, names: Iterable[str]) -> None:
        self.forms += [
            (n, np.asarray(sendable(self.numbers[n]))) for n in names if n in self.numbers
        ]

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
            if numbers._name not in self.numbers:
                return numbers._name
            numbers = self.numbers[numbers._name]
        self.repeatable &= not isinstance(numbers, list | tuple)  # Their elements may change.
        dtype = await self._dtype(tensor) if isinstance(tensor, str | NetworkInput) else tensor
        array = rule(numbers, dtype)
        if isinstance(operand.numbers, Value):
            self.forms.append((operand.numbers._name, array))
        return self._add(array)

    async def _dtype(self, name: str | NetworkInput) -> np.dtype[Any]:
        if isinstance(name, NetworkInput):
            return await self._learn(name)
        if name in self._sources and (dtype := dtype_of(self._sources[name])) is not None:
            return dtype
        ready = {key: source for key, source in self._sources.items() if self._is_ready(key)}
        sources = list(ready.values())
        self.repeatable &= all(dtype_of(source) is not None for source in sources)
        outs = [pair for pair in self._outputs.values() if pair[0] in self._results]
        names, targets = zip((name, None), *outs, strict=True)
        return await self._learn((self._outline(tuple(ready), names), sources, targets))

    async def _learn(self, asked: BoundRequest | NetworkInput) -> np.dtype[Any]:
        dtype, condition = await self._plan(asked)
        if condition not in self._conditions:
            self._conditions.append(condition)
        return dtype

    def _is_ready(self, name: str) -> bool:
        """False for what depends on a step that is yet to be encoded."""
        source = self._sources.get(name)
        if isinstance(source, Resident) and isinstance(source.origin, Value):
            return self._is_ready(source.origin._name)
        return source is not None or name in self._results
