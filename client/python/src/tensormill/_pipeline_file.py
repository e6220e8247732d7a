"""Writes a request as a pipeline file, which docs/pipelines.md describes."""

import itertools
import re
import struct
import uuid
import zlib
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf import text_format

from tensormill import _schema, _steps, _wire
from tensormill._binding import Binding, Planner
from tensormill._errors import InvalidArgumentError
from tensormill._numbers import is_plain
from tensormill._operands import Array, Fill, Operand, Resident, SharedView, Sizes, Typed, integers
from tensormill._request import Inputs, Request
from tensormill._transfer import BoundRequest
from tensormill._wire import Header

FreeAxes: TypeAlias = Mapping[str, Sizes]

_FORMAT_VERSION = 2
_PICTURE_SIZE = 120
_FILE_NAME = re.compile(
    r"(?!\.|(copy|pipeline|plan|unknown)\.\w+$)[\w.-]+\.(txtpb|textproto|pbtxt)"
)
_FEW_ELEMENTS = 4096  # More are written as bytes, which are quicker to write and to read.
_LISTS = {"b": "bools", "i": "ints", "u": "uints"}


class FileOptions(NamedTuple):
    """See `Client.save_pipeline`."""

    free_axes: FreeAxes
    description: str
    state_key: str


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


def _inputs_behind(request: Request, name: str) -> set[str]:
    """Those that a formula is computed from."""
    found, pending = set(), [name]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            operands = request._formulas[name][1] if name in request._formulas else ()
            pending += [x for x in operands if isinstance(x, str)]
    return found - request._formulas.keys()


def _typed_numbers(request: Request, binding: Binding) -> dict[str, Array]:
    """Gives each input of Python numbers the one dtype that the file will declare for it."""
    typed: dict[str, Array] = {}
    for value, form in binding.forms:
        for name in _inputs_behind(request, value):
            # Arithmetic in a narrow integer type would wrap, where Python's does not.
            if name != value and (form.dtype.kind in "biu" and form.dtype != np.int64):
                clash = f"in arithmetic for {form.dtype}"
            elif name in typed and typed[name].dtype != form.dtype:
                clash = f"as {typed[name].dtype} and as {form.dtype}"
            else:
                own = np.asarray(binding.numbers[name])
                typed[name] = form if name == value else own.astype(form.dtype)
                continue
            raise InvalidArgumentError(
                f"input {name!r} is used {clash}, expected a numpy scalar, which has one dtype"
            )
    return typed


def _example_picture() -> bytes:
    """A PNG file of the size that the server checks the steps after Decode with."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = struct.pack(">2I5B", _PICTURE_SIZE, _PICTURE_SIZE, 8, 2, 0, 0, 0)
    rows = zlib.compress(bytes((1 + 3 * _PICTURE_SIZE) * _PICTURE_SIZE))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def _as_new(source: Typed) -> Typed:
    """The file must not depend on what an earlier call has left in a tensor that starts itself."""
    starts = isinstance(source, Resident) and source.initial is not None
    return replace(source, name=uuid.uuid4().hex) if starts else source  # type: ignore[type-var]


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

    def __init__(
        self, bound: BoundRequest, arguments: dict[str, Operand], files: Container[str]
    ) -> None:
        self._outline, sources, self._outs = bound
        self._sources: dict[str, Any] = dict(zip(self._outline.inputs, sources, strict=True))
        self._arguments, self._files = arguments, files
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
            if not label or label.startswith("%"):
                label = self._new_name(getattr(self._outs[i], "name", f"output{i}"))
            elif label in self._arguments and label != value:
                raise InvalidArgumentError(
                    f"an input and an output are both called {label!r}, expected two names"
                )
            if value != label and (value in self._names or value in self._sources):
                self._names[copy := f"%copy{i}"] = label
                self._file.steps.add(inputs=[value], outputs=[copy], reorder={})
            else:
                self._names[value] = label
            labels.append(label)
        return labels

    def _add_input(self, value: str, planned: Header, free_axes: FreeAxes) -> None:
        source, given = self._sources[value], self._arguments.get(value)
        axes: Iterable[int] = integers("free_axes", free_axes.get(value, ()))
        is_file = value in self._files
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

    def message(self, planned: Sequence[Header], options: FileOptions) -> Any:
        """`planned` has the outputs, and then `inputs`."""
        file, labels = self._file, self._name_outputs()
        file.description = options.description
        for value in self.inputs:
            if value not in self._names:
                name = self._sources[value].name
                self._names[value] = self._new_name(f"old_{name}" if name in labels else name)
        for value, header in zip(self.inputs, planned[len(labels) :], strict=True):
            self._add_input(value, header, options.free_axes)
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
        _check_state_keeps_its_dtype(file)
        return file


def _check_state_keeps_its_dtype(file: Any) -> None:
    """Otherwise the second call would be refused."""
    for read, written in itertools.product(file.inputs, file.outputs):
        name = written.resident.name
        if name and name == read.default_value.resident.name and read.dtype != written.dtype:
            start, end = (_schema.numpy_dtype(x.dtype) for x in (read, written))
            raise InvalidArgumentError(
                f"resident tensor {name!r} is read as {start} and written as {end}, "
                "expected one dtype; give the Resident that dtype"
            )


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


def _check_arguments(path: Path, request: Request, free_axes: FreeAxes) -> None:
    if not (path.name.isascii() and _FILE_NAME.fullmatch(path.name)):
        raise InvalidArgumentError(
            f"the file is called {path.name!r}, expected NAME.txtpb, where NAME has letters, "
            "digits, _, - and . and is not copy, pipeline, plan or unknown"
        )
    if not path.parent.is_dir():
        raise InvalidArgumentError(f"{path.parent} is not a directory")
    if not isinstance(request, Request):
        raise InvalidArgumentError(f"request is {request!r}, expected a Request")
    if not (isinstance(free_axes, Mapping) and free_axes.keys() <= set(request._parameters)):
        raise InvalidArgumentError(
            f"free_axes is {free_axes!r}, expected a dict by names among {request._parameters}"
        )


async def save_pipeline(
    path: Path,
    request: Request,
    inputs: Inputs,
    options: FileOptions,
    plan_dtype: Planner,
    plan: Callable[[BoundRequest], Awaitable[list[Header]]],
) -> None:
    _check_arguments(path, request, options.free_axes)
    given, outputs = request._arguments(inputs), request._destinations({})
    decoded = [step.inputs[0] for step in request._steps if _steps.is_decode(step.op)]
    files = {name for name in given if name in decoded}
    arguments = {n: _example_picture() if n in files else given[n] for n in request._parameters}
    outs = [out for _, out in outputs.values()]
    try:
        untyped = Binding(request, arguments, outputs, options.state_key, plan_dtype)
        await untyped.encode()
        typed = arguments | _typed_numbers(request, untyped)
        binding = Binding(request, typed, outputs, options.state_key, plan_dtype)
        outline, sources = await binding.encode()
        writer = _Writer((outline, sources, outs), arguments, files)
        if not writer.inputs:
            raise InvalidArgumentError("the request has no input, expected one for a pipeline")
        with_inputs = replace(outline, outputs=(*outline.outputs, *writer.inputs))
        nowhere = [None] * len(writer.inputs)
        planned = await plan((with_inputs, list(map(_as_new, sources)), [*outs, *nowhere]))
    except InvalidArgumentError as error:
        if not files:
            raise
        raise InvalidArgumentError(
            f"{error} (a pipeline is checked with pictures of {_PICTURE_SIZE} by {_PICTURE_SIZE})"
        ) from None
    _replace_file(path, _text(writer.message(planned, options)))
