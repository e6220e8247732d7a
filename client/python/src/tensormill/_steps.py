"""Each op's options, as a piece of a request. Arguments are hashable, and results remembered."""

import functools
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensormill._dlpack import for_reading, is_foreign
from tensormill._errors import InvalidArgumentError
from tensormill._schema import choice, dtype_code, encode, message, scalar
from tensormill._wire import remembered as remembered_by_hash

Axes = tuple[int, ...]
DType = np.dtype[Any] | None
Slice = tuple[int, int | None, int | None, int | None]  # Axis, start, stop, step.

_Step = message("Step")
_COEFFICIENTS = ("scale", "divisor", "shift")

T = TypeVar("T")


def remembered(make: Callable[..., T]) -> Callable[..., T]:
    """PyTorch's tensors hash by identity, so the cache would keep the first value that one had."""

    @functools.wraps(make)
    def checked(*options: Any, **named: Any) -> T:
        for option in filter(is_foreign, (*options, *named.values())):
            raise InvalidArgumentError(
                f"an option is a {type(option).__name__}, expected a number, such as its item()"
            )
        return make(*options, **named)

    return remembered_by_hash(checked)


@remembered
def reduce(op: str, axes: Axes | None, keepdims: bool, skip_nan: bool, dtype: DType) -> bytes:
    fields = {
        "op": choice("Reduce.Op", "op", op),
        "axes": axes,
        "keep_dims": bool(keepdims),
        "noop_with_empty_axes": axes == (),
        "skip_nan": bool(skip_nan),
        "dtype": dtype_code(dtype),
    }
    return encode(_Step, reduce=fields)


@remembered
def index_reduce(
    op: str,
    axes: Axes | None,
    keepdims: bool,
    last_tie: bool,
    skip_nan: bool,
    dtype: DType,
    flat: bool = False,
    coordinate_axis: int | None = None,
    condition: tuple[Any, ...] | None = None,
) -> bytes:
    if axes == ():
        raise InvalidArgumentError("axis is (), expected at least one, or None for all")
    if flat and coordinate_axis is not None:
        raise InvalidArgumentError("got flat and coordinate_axis, expected at most one")
    fields = {
        "op": choice("IndexReduce.Op", "op", op),
        "axes": axes,
        "keep_dims": bool(keepdims),
        "last_tie": bool(last_tie),
        "skip_nan": bool(skip_nan),
        "index_dtype": dtype_code(dtype),
        "index_form": "FLAT" if flat else None if coordinate_axis is None else "COORDINATE",
        "coordinate_axis": coordinate_axis,
        "condition": _condition(*condition) if condition else None,
    }
    return encode(_Step, index_reduce=fields)


def condition(op: str | None, value: Any, tolerance: Any) -> tuple[Any, ...] | None:
    if op is None and (value is not None or tolerance is not None):
        raise InvalidArgumentError("got a value or a tolerance, expected a condition beside it")
    return None if op is None else (op, number("value", value), number("tolerance", tolerance))


def _condition(op: str, value: Any, tolerance: Any) -> dict[str, Any]:
    code = choice("Condition.Op", "condition", op)
    return {"op": code, "value": scalar(value), "tolerance": scalar(tolerance)}


@remembered
def top_k(k: int, axis: int, smallest: bool, last_tie: bool, dtype: DType) -> bytes:
    fields = {
        "k": k,
        "axis": axis,
        "smallest": bool(smallest),
        "last_tie": bool(last_tie),
        "index_dtype": dtype_code(dtype),
    }
    return encode(_Step, top_k=fields)


@remembered
def scatter(
    mode: str, axis: int, reduction: str, unordered: bool, exclude_old: bool, drop_invalid: bool
) -> bytes:
    fields = {
        "mode": choice("Scatter.Mode", "mode", mode),
        "axis": axis,
        "reduction": choice("Scatter.Reduction", "reduction", reduction),
        "unordered": bool(unordered),
        "exclude_old": bool(exclude_old),
        "drop_invalid": bool(drop_invalid),
    }
    return encode(_Step, scatter=fields)


@remembered
def gather(mode: str, axis: int, batch_dims: int, fill: Any, _tells_zeros_apart: str) -> bytes:
    fields = {"mode": choice("Gather.Mode", "mode", mode), "axis": axis, "batch_dims": batch_dims}
    return encode(_Step, gather=fields | {"fill": scalar(fill)})


def number(name: str, given: Any) -> int | float | None:
    """As a Python number, which unlike numpy's is equal to another only if it is exactly so."""
    if is_foreign(given):
        given = for_reading(given)
    value = given if given is None or np.size(given) != 1 else np.asarray(given).item()
    if not isinstance(value, int | float | None):
        raise InvalidArgumentError(f"{name} is {given!r}, expected a number")
    return value


@remembered
def elementwise(op: str, dtype: DType) -> bytes:
    return encode(_Step, map={"op": choice("Map.Op", "op", op), "dtype": dtype_code(dtype)})


@remembered
def unary(op: str, dtype: DType) -> bytes:
    return encode(_Step, unary={"op": choice("Unary.Op", "op", op), "dtype": dtype_code(dtype)})


@remembered
def where(dtype: DType) -> bytes:
    return encode(_Step, where={"dtype": dtype_code(dtype)})


@remembered
def concat(axis: int, dtype: DType) -> bytes:
    return encode(_Step, concat={"axis": _axis(axis), "dtype": dtype_code(dtype)})


@remembered
def softmax(axis: int, log: bool, dtype: DType) -> bytes:
    fields = {"axis": _axis(axis), "log": bool(log), "dtype": dtype_code(dtype)}
    return encode(_Step, softmax=fields)


def _axis(axis: int | None) -> int:
    """None means all axes in numpy, but would be sent as the default one."""
    if axis is None:
        raise InvalidArgumentError("axis is None, expected an integer")
    return axis


@remembered
def matmul(transpose_a: bool, transpose_b: bool, dtype: DType) -> bytes:
    fields = {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    return encode(_Step, matmul=fields | {"dtype": dtype_code(dtype)})


def _size(pair: tuple[int, ...], prefix: str = "") -> dict[str, Any]:
    if len(pair) != 2:
        raise InvalidArgumentError(f"{prefix}size is {pair}, expected (height, width)")
    return {f"{prefix}height": pair[0], f"{prefix}width": pair[1]}


@remembered
def resize(size: tuple[int, ...], filter: str, align_corners: bool, dtype: DType) -> bytes:
    fields = {
        "filter": choice("Resize.Filter", "filter", filter),
        "align_corners": bool(align_corners),
        "dtype": dtype_code(dtype),
    }
    return encode(_Step, resize=fields | _size(size))


@remembered
def blur(op: str, size: tuple[int, ...], sigma: float, channels_last: bool, dtype: DType) -> bytes:
    fields = {
        "op": choice("Blur.Op", "op", op),
        "sigma": sigma,
        "channels_last": bool(channels_last),
        "dtype": dtype_code(dtype),
    }
    return encode(_Step, blur=fields | _size(size))


@remembered
def morphology(op: str, size: tuple[int, ...], channels_last: bool) -> bytes:
    fields = {"op": choice("Morphology.Op", "op", op), "channels_last": bool(channels_last)}
    return encode(_Step, morphology=fields | _size(size))


@remembered
def components(max_total: int, min_area: int, connectivity: int) -> bytes:
    fields = {"max_total": max_total, "min_area": min_area, "connectivity": connectivity}
    return encode(_Step, components=fields)


@remembered
def decode(target: str, max_pixels: int) -> bytes:
    code = choice("Image.Format", "target", target)
    return encode(_Step, decode={"target": code, "max_pixels": max_pixels})


@remembered
def is_decode(op: bytes) -> bool:
    return bool(_Step.FromString(op).HasField("decode"))


@remembered
def model(name: str, inputs: tuple[str, ...], outputs: tuple[str, ...], max_size: int) -> bytes:
    fields = {"name": name, "input_names": inputs, "output_names": outputs, "max_size": max_size}
    return encode(_Step, model=fields)


@remembered
def is_model(op: bytes) -> bool:
    return bool(_Step.FromString(op).HasField("model"))


@remembered
def image(
    size: tuple[int, ...],
    frame_size: tuple[int, ...],
    padding: bytes,
    packed: tuple[bytes, ...],
    dtype: DType,
    **fields: Any,
) -> bytes:
    fields |= _size(size) | _size(frame_size, "frame_")
    enums = {"source": "Format", "target": "Format", "filter": "Filter", "matrix": "Matrix"}
    for name, enum in enums.items():
        fields[name] = fields[name] and choice(f"Image.{enum}", name, fields[name])
    fields |= {"padding": np.frombuffer(padding).tolist(), "dtype": dtype_code(dtype)}
    return encode(_Step, image=fields | {"affine": _affine(packed) if any(packed) else None})


@remembered
def nms(boxes: str, classes: str, **fields: Any) -> bytes:
    fields["boxes"] = choice("Nms.Boxes", "box_form", boxes)
    return encode(_Step, nms=fields | {"classes": classes})


# A Reorder has many independent options, so it is the concatenation of the pieces below.


def _reorder(**fields: Any) -> bytes:
    return encode(message("Reorder"), **fields)


@remembered
def reorder(pieces: bytes, dtype: DType, round_nearest: bool, saturate: bool) -> bytes:
    step = _Step()
    last = _reorder(
        dtype=dtype_code(dtype), round_nearest=bool(round_nearest), saturate=bool(saturate)
    )
    step.reorder.MergeFromString(pieces + last)
    step.reorder.SetInParent()
    encoded: bytes = step.SerializeToString()
    return encoded


def slices(key: Any) -> bytes:
    """`key` is what would stand in numpy's brackets: slices, and at most one ellipsis."""
    items = key if isinstance(key, tuple | list) else (key,)
    ranges: list[Slice] = []
    shift = 0
    for position, item in enumerate(items):
        if item is Ellipsis and shift == 0:
            shift = len(items)
        elif isinstance(item, slice) and item.step != 0:
            bounds = [_clamp(bound) for bound in (item.start, item.stop, item.step)]
            ranges.append((position - shift, bounds[0], bounds[1], bounds[2]))
        else:
            raise InvalidArgumentError(
                f"slices[{position}] is {item!r}, expected a slice whose step is not 0"
            )
    return _slices(tuple(ranges))


def _clamp(bound: Any) -> int | None:
    try:
        return None if bound is None else max(1 - 2**63, min(operator.index(bound), 2**63 - 1))
    except TypeError:
        raise InvalidArgumentError(f"a slice has {bound!r}, expected integers") from None


@remembered
def _slices(ranges: tuple[Slice, ...]) -> bytes:
    names = ("axis", "start", "stop", "step")
    return _reorder(slices=[dict(zip(names, bounds, strict=True)) for bounds in ranges])


@remembered
def flip(axes: Axes) -> bytes:
    return _reorder(flip=axes)


@remembered
def permute(axes: Axes) -> bytes:
    return _reorder(permute={"axes": axes})


@remembered
def layout(names: tuple[str, ...], channels: int | None) -> bytes:
    if len(names) != 2:
        raise InvalidArgumentError('layout is not a pair, expected one like ("nhwc", "nchw")')
    source, target = (choice("Reorder.LayoutChange.Layout", "a layout", n.lower()) for n in names)
    return _reorder(layout={"source": source, "target": target, "channels": channels})


@remembered
def blocks(direction: str, size: int, order: str) -> bytes:
    code = choice("Reorder.Blocks.Order", "block_order", order.lower())
    return _reorder(**{direction: {"size": size, "order": code}})


@remembered
def reshape(shape: tuple[int, ...]) -> bytes:
    return _reorder(reshape={"shape": shape})


def per_channel(name: str, given: Any) -> bytes:
    """As bytes, which can be remembered and tell -0 from 0."""
    if given is None:
        return b""
    if type(given) in (int, float):
        return struct.pack("d", given)
    values = np.asarray(for_reading(given) if is_foreign(given) else given, np.float64)
    if values.ndim > 1 or values.size == 0:
        raise InvalidArgumentError(
            f"{name} has shape {values.shape}, expected one number or one for each channel"
        )
    return values.tobytes()


def coefficients(scale: Any, divisor: Any, shift: Any) -> tuple[bytes, ...]:
    return tuple(map(per_channel, _COEFFICIENTS, (scale, divisor, shift)))


def _affine(packed: tuple[bytes, ...]) -> dict[str, Any]:
    return {n: np.frombuffer(b).tolist() for n, b in zip(_COEFFICIENTS, packed, strict=True)}


@remembered
def affine(packed: tuple[bytes, ...]) -> bytes:
    return _reorder(affine=_affine(packed))


QUANTIZE = _reorder(quantize={})
DEQUANTIZE = _reorder(dequantize={})


@remembered
def channel_axis(axis: int) -> bytes:
    return _reorder(channel_axis=axis)


@remembered
def accumulate(factor: float | None, _tells_zeros_apart: str) -> bytes:
    return _reorder(accumulate={"factor": factor})


@remembered
def connect(op: bytes, inputs: tuple[str, ...] = (), outputs: tuple[str, ...] = ()) -> bytes:
    """A RunRequest with one step, or with none for no `op`."""
    if not op:
        return b""
    request = message("RunRequest")()
    request.steps.add(inputs=inputs, outputs=outputs).MergeFromString(op)
    encoded: bytes = request.SerializeToString()
    return encoded
