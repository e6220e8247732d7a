"""What calls give back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensormill import _schema
from tensormill._operands import Array

Route: TypeAlias = Literal["shared", "staged", "inline", "resident"]


class Selection(NamedTuple):
    """What `index_reduce` and `top_k` find."""

    indices: Array
    values: Array


class Detections(NamedTuple):
    """What `nms` picks, best first. After the first `count`, indices are -1 and rows 0."""

    indices: Array
    count: Array  # type: ignore[assignment]  # It hides tuple.count.
    rows: Array


class Images(NamedTuple):
    """What `image` gives with `window`: the x0, y0, x1, y1 at which each crop lies in its image."""

    images: Array
    windows: Array


class Regions(NamedTuple):
    """What `components` finds, largest first. After the first `count`, boxes and areas are 0."""

    boxes: Array
    areas: Array
    count: Array  # type: ignore[assignment]  # It hides tuple.count.


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class ResidentInfo:
    """A resident tensor's state.

    `version` is 1 for a name that was never used, and one more after each write. It skips ahead
    after a delete, an expiry or a crash, so that it never repeats.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    version: int
    device: str
    nbytes: int
    ttl: float  # In seconds. 0 is forever.
    transient: bool = False  # Whether it is never saved.
    lost: bool = False  # Whether its elements were lost in a fault of their GPU.


@dataclass(frozen=True)
class NetworkRun:
    """How one of a request's networks ran."""

    step: int  # Its position in the request.
    name: str
    device: str  # Where it really ran: "cpu", "vulkan", "migraphx", "cuda" or "openvino".
    batch_size: int  # How many calls ran together, this one included.
    seconds: float


@dataclass(frozen=True)
class Execution:
    """How a request ran.

    device: "cpu", or a GPU such as "hip:0" or "cuda:0". If every step is a network, the last
        one's device.
    reason, kernels: why there, and what ran each step. For people: the wording may change.
    input_routes, output_routes: how each tensor travelled. "shared" is by reference, "staged" with
        one copy through shared memory, "inline" inside the message, and "resident" not at all.
    fused: each group of steps that ran as one kernel, by their positions in the request.
    """

    placement: Literal["cpu", "gpu"]
    device: str
    reason: str
    kernels: tuple[str, ...]
    queue_seconds: float
    copy_in_seconds: float
    compute_seconds: float
    copy_out_seconds: float
    input_routes: tuple[Route, ...]
    output_routes: tuple[Route, ...]
    fused: tuple[tuple[int, ...], ...] = ()
    networks: tuple[NetworkRun, ...] = ()


@dataclass(frozen=True)
class Device:
    """The CPU, or one GPU."""

    name: str
    description: str
    parallelism: int  # Threads on the CPU, streams on a GPU.
    failure: str  # Why it has left service. Empty while it works.


@dataclass(frozen=True)
class Store:
    """Where the server saves resident tensors."""

    directory: str  # Empty if it saves none.
    save_seconds: float  # A crash loses at most the writes of so many seconds.
    failure: str  # Why saving fails. Empty while it works.


@dataclass(frozen=True)
class Network:
    """A network that the server has. Inputs and outputs are in its order, and -1 is a free size."""

    name: str
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    device: str  # Where placement "auto" would run it now. Empty while it cannot run.
    failure: str  # Why it could not be loaded, or why a worker is not up. Empty while all is well.
    max_batch: int  # The most rows that concurrent calls are joined to. 0 if they are not joined.


@dataclass(frozen=True)
class PipelineInput:
    shape: tuple[int, ...]  # -1 is a free size.
    dtype: np.dtype[Any]
    description: str
    has_default: bool  # Whether a call may leave it out.
    resident: str  # The resident tensor that is its default, if one is.
    example_shape: tuple[int, ...]  # One that the steps accept.
    is_picture_file: bool  # Whether it takes the bytes of a JPEG or PNG file.


@dataclass(frozen=True)
class Pipeline:
    """A pipeline that the server has. Inputs and outputs are in its file's order."""

    name: str
    description: str
    inputs: dict[str, PipelineInput]
    outputs: dict[str, TensorType]
    failure: str  # Why it cannot be called. Empty if it can.


@dataclass(frozen=True)
class ModelError:
    """A file in --models that could not be loaded. This is a record, and is never raised."""

    name: str
    message: str  # The file, its line if it has lines, and the cause.
    old_version_serves: bool


@dataclass(frozen=True)
class ReloadReport:
    """The pipelines and networks that a reload changed, by name."""

    added: tuple[str, ...]
    replaced: tuple[str, ...]
    removed: tuple[str, ...]
    unloaded: tuple[str, ...]  # Out of service until KServe's load call.
    errors: tuple[ModelError, ...]


class SegmentInfo(NamedTuple):
    """A named segment, as the server sees it."""

    size_bytes: int
    inode: int  # A segment that has been made anew under the same name has another.
    modified_unix_ns: int  # Through a mapping, only the first write to a page moves it.


@dataclass(frozen=True)
class ServerInfo:
    version: str
    devices: tuple[Device, ...]  # The CPU first.
    unused_backends: dict[str, str]  # Why "hip" or "cuda" is not used: a line for each device.
    max_message_bytes: int
    memory_limit_bytes: int
    resident_limit_bytes: int
    shared_memory_read: tuple[str, ...]  # Globs of the segments that this caller may use.
    shared_memory_write: tuple[str, ...]
    pipelines: tuple[str, ...]
    calibrated: bool  # Whether placement "auto" has measured the host yet.
    store: Store
    networks: dict[str, Network] = field(default_factory=dict)
    pipeline_details: dict[str, Pipeline] = field(default_factory=dict)
    model_errors: tuple[ModelError, ...] = ()  # Those of the last reading of --models.


# A reply less its outputs, and the routes of the inputs and of the outputs. It is parsed on demand,
# because most callers never look.
Record: TypeAlias = tuple[bytes, Sequence[Route], Sequence[Route]]


def execution(record: Record) -> Execution:
    details, input_routes, output_routes = record
    ran = _schema.RunResponse.FromString(details).execution
    return Execution(
        "gpu" if ran.placement == _schema.RunRequest.GPU else "cpu",
        ran.device,
        ran.reason,
        tuple(ran.kernels),
        ran.queue_seconds,
        ran.copy_in_seconds,
        ran.compute_seconds,
        ran.copy_out_seconds,
        tuple(input_routes),
        tuple(output_routes),
        tuple(tuple(fusion.steps) for fusion in ran.fused),
        tuple(NetworkRun(n.step, n.name, n.device, n.batch_size, n.seconds) for n in ran.networks),
    )


def residents(details: bytes) -> dict[str, ResidentInfo]:
    listed = _schema.RunResponse.FromString(details).residents
    return {info.name: resident_info(info) for info in listed}


class Reply:
    """The outputs of `run` or `model`, by position or by name. It unpacks like a tuple.

    An output that went to a resident tensor is its `ResidentInfo`. A pipeline's extra outputs are
    not unpacked, as with `os.stat`, and are there by name.
    """

    __slots__ = ("_length", "_names", "_outputs", "_record")

    def __init__(
        self, names: Sequence[str], outputs: Sequence[Any], record: Record, extras: int = 0
    ) -> None:
        self._length = len(outputs) - extras
        self._names = names
        self._outputs = outputs
        self._record = record

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Array | Any]:
        return iter(self._outputs[: self._length])

    def __getitem__(self, key: int | str) -> Array | Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"no output is called {key!r}, only {list(self._names)}")
            return self._outputs[self._names.index(key)]
        return self._outputs[: self._length][key]

    def __repr__(self) -> str:
        return f"<tensormill.Reply {list(zip(self._names, self._outputs, strict=True))}>"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._names)

    @property
    def execution(self) -> Execution:
        return execution(self._record)

    @property
    def residents(self) -> dict[str, ResidentInfo]:
        """Each resident tensor that the request read or wrote, as the request left it."""
        return residents(self._record[0])


def resident_info(info: Any) -> ResidentInfo:
    dtype = _schema.numpy_dtype(info.dtype)
    return ResidentInfo(
        info.name,
        tuple(info.shape),
        dtype,
        info.version,
        info.device,
        info.bytes,
        info.ttl_seconds,
        info.transient,
        info.lost,
    )


def _types(tensors: Sequence[Any]) -> dict[str, TensorType]:
    return {t.name: TensorType(tuple(t.shape), _schema.numpy_dtype(t.dtype)) for t in tensors}


def network(info: Any) -> Network:
    inputs, outputs = _types(info.inputs), _types(info.outputs)
    return Network(info.name, inputs, outputs, info.device, info.failure, info.max_batch)


def _pipeline_input(info: Any) -> PipelineInput:
    return PipelineInput(
        tuple(info.shape),
        _schema.numpy_dtype(info.dtype),
        info.description,
        info.has_default,
        info.resident,
        tuple(info.example_shape),
        info.is_picture_file,
    )


def _pipeline(info: Any) -> Pipeline:
    inputs = {listed.name: _pipeline_input(listed) for listed in info.inputs}
    return Pipeline(info.name, info.description, inputs, _types(info.outputs), info.failure)


def _model_errors(errors: Sequence[Any]) -> tuple[ModelError, ...]:
    return tuple(ModelError(e.name, e.message, e.old_version_serves) for e in errors)


def reload_report(reply: Any) -> ReloadReport:
    return ReloadReport(
        tuple(reply.added),
        tuple(reply.replaced),
        tuple(reply.removed),
        tuple(reply.unloaded),
        _model_errors(reply.errors),
    )


def server_info(info: Any) -> ServerInfo:
    return ServerInfo(
        info.version,
        tuple(Device(d.name, d.description, d.parallelism, d.failure) for d in info.devices),
        {
            backend.name: "\n".join(
                b.reason for b in info.unused_backends if b.name == backend.name
            )
            for backend in info.unused_backends
        },
        info.limits.max_message_bytes,
        info.limits.memory_limit_bytes,
        info.limits.resident_limit_bytes,
        tuple(info.shared_memory_read),
        tuple(info.shared_memory_write),
        tuple(info.pipelines),
        info.calibrated,
        Store(info.store.directory, info.store.save_seconds, info.store.failure),
        {listed.name: network(listed) for listed in info.networks},
        {listed.name: _pipeline(listed) for listed in info.pipeline_details},
        _model_errors(info.model_errors),
    )
