"""Writes a request as a pipeline file, which docs/pipelines.md describes."""

import os
import re
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import text_format

from tensormill import _schema, _wire
from tensormill._binding import Binding, Planner
from tensormill._errors import InvalidArgumentError
from tensormill._numbers import is_plain
from tensormill._operands import Fill, Operand, Resident, SharedView, Sizes, Typed, integers
from tensormill._request import Inputs, Request
from tensormill._transfer import BoundRequest
from tensormill._wire import Header

FreeAxes: TypeAlias = Mapping[str, Sizes]

_FORMAT_VERSION = 2
_FILE_NAME = re.compile(
    r"(?!\.|(copy|pipeline|plan|unknown)\.\w+$)[\w.-]+\.(txtpb|textproto|pbtxt)"
)
_FEW_ELEMENTS = 4096  # More are written as bytes, which are quicker to write and to read.
_LISTS = {"b": "bools", "i": "ints", "u": "uints"}


def _tensor(name: str, source: Typed) -> Any:
    if isinstance(source, SharedView):
        raise InvalidArgumentError(
            f"the request reads the shared memory {source.name!r}, expected an input in its place"
        )
    if not isinstance(source, np.ndarray):
        return _schema.RunRequest.FromString(_wire.described_input(name, source)).inputs[0]
    dtype = source.dtype
    tensor = _schema.Tensor(name=name, dtype=_schema.dtype_code(dtype), shape=source.shape)
    if 0 < source.size <= _FEW_ELEMENTS:
        listed = _LISTS.get(dtype.kind, "doubles" if dtype.itemsize == 8 else "floats")
        getattr(tensor.values, listed).extend(source.ravel().tolist())
    else:
        tensor.raw = source.astype(dtype.newbyteorder("<")).tobytes()
    return tensor


async def _typed_arguments(
    request: Request, arguments: dict[str, Operand], plan: Planner
) -> dict[str, Operand]:
    """Gives Python numbers the one dtype that the file will declare for them."""
    binding = Binding(request, arguments, request._destinations({}), "", plan)
    await binding.encode()
    typed = dict(arguments)
    for name in filter(lambda name: is_plain(arguments[name]), arguments):
        forms = {form.dtype.name: form for form in binding.forms_of(name)}
        if len(forms) > 1:
            raise InvalidArgumentError(
                f"input {name!r} is used as {' and as '.join(forms)}, "
                "expected a numpy scalar or array, which has one dtype"
            )
        typed[name] = next(iter(forms.values()), arguments[name])
    return typed


def _free_shape(name: str, shape: Sequence[int], axes: Iterable[int]) -> list[int]:
    free = list(shape)
    for axis in axes:
        if not -len(shape) <= axis < len(shape):
            raise InvalidArgumentError(
                f"free_axes has {axis} for {name!r}, whose example has {len(shape)} axes"
            )
        free[axis] = -1
    return free


class _Writer:
    """Makes the message. A request's own names, which start with %, become ones to read."""

    def __init__(self, bound: BoundRequest, arguments: dict[str, Operand]) -> None:
        self._outline, sources, self._outs = bound
        self._sources: dict[str, Any] = dict(zip(self._outline.inputs, sources, strict=True))
        self._arguments = arguments
        self._names = {name: name for name in arguments}
        self._taken = {*arguments, *self._outline.labels}
        self._file = _schema.message("Pipeline")(format_version=_FORMAT_VERSION)
        self._file.steps.extend(_schema.RunRequest.FromString(self._outline.body).steps)
        self.inputs = [n for n, x in self._sources.items() if n in arguments or type(x) is Resident]

    def _new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def _name(self, value: str) -> str:
        if value not in self._names:
            stem = "constant" if value in self._sources else "value"
            self._names[value] = self._new_name(stem + value[1:])
        return self._names[value]

    def _name_outputs(self) -> list[str]:
        """A file's output is called what its step calls it, so a second name takes a step."""
        labels = []
        for i, (value, label) in enumerate(
            zip(self._outline.outputs, self._outline.labels, strict=True)
        ):
            if label.startswith("%"):
                label = self._new_name(getattr(self._outs[i], "name", f"output{i}"))
            elif label in self._arguments and label != value:
                raise InvalidArgumentError(
                    f"an input and an output are both called {label!r}, expected two names"
                )
            if value != label and (value in self._names or value in self._sources):
                self._names[copy := f"%{label}"] = label
                self._file.steps.add(inputs=[value], outputs=[copy], reorder={})
            else:
                self._names[value] = label
            labels.append(label)
        return labels

    def _add_input(self, value: str, planned: Header, free_axes: FreeAxes) -> None:
        source, given = self._sources[value], self._arguments.get(value)
        axes: Iterable[int] = integers("free_axes", free_axes.get(value, ()))
        is_file = isinstance(given, bytes | os.PathLike)
        if is_file or (isinstance(source, Resident) and not isinstance(source.initial, Fill)):
            axes = range(len(planned.shape))
        shape = _free_shape(value, planned.shape, axes)
        dtype = _schema.dtype_code(planned.dtype)
        declared = self._file.inputs.add(name=self._name(value), dtype=dtype, shape=shape)
        if -1 in shape and not is_file:
            declared.example_shape.extend(planned.shape)
        if isinstance(source, Resident) or is_plain(given) or isinstance(given, np.generic):
            declared.default_value.CopyFrom(_tensor("", source))
            if origin := declared.default_value.resident.initial_from:
                declared.default_value.resident.initial_from = self._name(origin)

    def message(self, planned: Sequence[Header], free_axes: FreeAxes, description: str) -> Any:
        """`planned` has the outputs, and then `inputs`."""
        file, labels = self._file, self._name_outputs()
        file.description = description
        for value in self.inputs:
            if value not in self._names:
                name = self._sources[value].name
                self._names[value] = self._new_name(f"old_{name}" if name in labels else name)
        for value, header in zip(self.inputs, planned[len(labels) :], strict=True):
            self._add_input(value, header, free_axes)
        for value, source in self._sources.items():
            if value not in self.inputs:
                file.constants.append(_tensor(self._name(value), source))
        for step in file.steps:
            step.inputs[:] = list(map(self._name, step.inputs))
            step.outputs[:] = list(map(self._name, step.outputs))
        # No number of examples could prove that a size stays the same for all others.
        sizes_vary = self._outline.decodes or self._outline.has_network
        sizes_vary |= any(-1 in declared.shape for declared in file.inputs)
        for label, header, out in zip(labels, planned, self._outs, strict=False):
            output = file.outputs.add(name=label)
            if isinstance(out, Resident):
                output.MergeFrom(
                    _schema.RunRequest.FromString(_wire.resident_output(label, out)).outputs[0]
                )
            if not output.dtype:
                output.dtype = _schema.dtype_code(header.dtype)
                output.shape.extend(-1 if sizes_vary else size for size in header.shape)
        return file


def _text(file: Any) -> str:
    """Has a line for each input, constant, step and output, since errors name the line."""
    paragraphs = []
    for field, value in file.ListFields():
        parts = [value] if isinstance(value, int | str) else [[item] for item in value]
        lines = (
            text_format.MessageToString(
                type(file)(**{field.name: part}),
                as_utf8=True,
                as_one_line=True,
                use_short_repeated_primitives=True,
            )
            for part in parts
        )
        paragraphs.append("".join(f"{line}\n" for line in lines))
    return "\n".join(paragraphs)


def _replace_file(path: Path, text: str) -> None:
    """A server ignores hidden files, so it never reads half of one."""
    hidden = path.with_name(f".{uuid.uuid4().hex}")
    try:
        hidden.write_text(text, encoding="utf-8")
        hidden.replace(path)
    finally:
        hidden.unlink(missing_ok=True)


async def save_pipeline(
    path: Path,
    request: Request,
    inputs: Inputs,
    free_axes: FreeAxes,
    description: str,
    plan_dtype: Planner,
    plan: Callable[[BoundRequest], Awaitable[list[Header]]],
) -> None:
    if not (path.name.isascii() and _FILE_NAME.fullmatch(path.name)):
        raise InvalidArgumentError(
            f"the file is called {path.name!r}, expected NAME.txtpb, where NAME has letters, "
            "digits, _, - and . and is not copy, pipeline, plan or unknown"
        )
    arguments = request._arguments(inputs)
    arguments = {name: arguments[name] for name in request._parameters}
    if unknown := free_axes.keys() - arguments.keys():
        raise InvalidArgumentError(f"free_axes names {sorted(unknown)}, expected {list(arguments)}")
    typed = await _typed_arguments(request, arguments, plan_dtype)
    outputs = request._destinations({})
    outline, sources = await Binding(request, typed, outputs, "", plan_dtype).encode()
    outs = [out for _, out in outputs.values()]
    writer = _Writer((outline, sources, outs), arguments)
    if not writer.inputs:
        raise InvalidArgumentError("the request has no input, expected one for a pipeline")
    with_inputs = replace(outline, outputs=(*outline.outputs, *writer.inputs))
    planned = await plan((with_inputs, sources, [*outs, *[None] * len(writer.inputs)]))
    _replace_file(path, _text(writer.message(planned, free_axes, description)))
