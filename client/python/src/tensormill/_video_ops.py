"""The ops for pictures, frames and detections. docs/ops.md fixes their results."""

import math
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from tensormill import _steps
from tensormill._errors import InvalidArgumentError
from tensormill._op_base import One, OpBase, destinations
from tensormill._operands import (
    Destination,
    DType,
    Fill,
    Operand,
    Sizes,
    integers,
    result_dtype,
)
from tensormill._results import Detections, Images, Regions

Three = TypeVar("Three")  # What `nms` gives.
Framed = TypeVar("Framed")  # What `image` gives with `window`.
Found = TypeVar("Found")  # What `components` gives.

Colors: TypeAlias = Literal["rgb", "bgr", "gray"]
Format: TypeAlias = Literal[
    "rgb", "bgr", "gray", "i420", "nv12", "nv21", "yv12", "yuyv", "rgba", "bgra"
]
Filter: TypeAlias = Literal["bilinear", "nearest", "area", "bicubic"]
Matrix: TypeAlias = Literal["bt601", "bt709"]
BoxForm: TypeAlias = Literal["corners", "centers", "xywh"]
ResizeFilter: TypeAlias = Literal["bilinear", "nearest"]
BlurOp: TypeAlias = Literal["box", "gaussian"]
MorphologyOp: TypeAlias = Literal["dilate", "erode"]
Triple: TypeAlias = tuple[Destination, Destination, Destination]


def _rectangle(size: Sizes) -> tuple[int, ...]:
    """One number is the side of a square."""
    sides = integers("size", size)
    return sides * 2 if len(sides) == 1 else sides


class VideoOps(OpBase[One], Generic[One, Three, Framed, Found]):
    def decode(
        self, data: Operand, *, target: Colors = "rgb", max_pixels: int = 0, out: Destination = None
    ) -> One:
        """A JPEG or PNG file as an upright uint8 picture: (H, W, 3), or (H, W) for "gray".

        data: the file's bytes, as `bytes` or a uint8 array, or a `Path` that this process reads.
        max_pixels: refuses a picture with more. By default the server's limit applies.
        """
        if isinstance(data, str):
            raise InvalidArgumentError("data is a str, expected bytes, a uint8 array or a Path")
        return self._one(_steps.decode(target, max_pixels), (data,), out)

    @overload
    def image(
        self,
        frames: Operand,
        source: Format,
        size: Sizes = ...,
        *,
        window: Literal[False] = ...,
        crops: Operand | None = ...,
        filter: Filter = ...,
        antialias: bool = ...,
        letterbox: bool = ...,
        shorter_side: int = ...,
        padding: ArrayLike | None = ...,
        target: Colors | None = ...,
        matrix: Matrix = ...,
        full_range: bool = ...,
        scale: ArrayLike | None = ...,
        divisor: ArrayLike | None = ...,
        shift: ArrayLike | None = ...,
        channels_last: bool = ...,
        frame_size: Sizes = ...,
        batch: bool = ...,
        dtype: DType = ...,
        out: Destination = ...,
    ) -> One: ...

    @overload
    def image(
        self,
        frames: Operand,
        source: Format,
        size: Sizes = ...,
        *,
        window: Literal[True],
        crops: Operand | None = ...,
        filter: Filter = ...,
        antialias: bool = ...,
        letterbox: bool = ...,
        shorter_side: int = ...,
        padding: ArrayLike | None = ...,
        target: Colors | None = ...,
        matrix: Matrix = ...,
        full_range: bool = ...,
        scale: ArrayLike | None = ...,
        divisor: ArrayLike | None = ...,
        shift: ArrayLike | None = ...,
        channels_last: bool = ...,
        frame_size: Sizes = ...,
        batch: bool = ...,
        dtype: DType = ...,
        out: tuple[Destination, Destination] | None = ...,
    ) -> Framed: ...

    def image(
        self,
        frames: Operand,
        source: Format,
        size: Sizes = (0, 0),
        *,
        window: bool = False,
        crops: Operand | None = None,
        filter: Filter = "bilinear",
        antialias: bool = False,
        letterbox: bool = False,
        shorter_side: int = 0,
        padding: ArrayLike | None = None,
        target: Colors | None = None,
        matrix: Matrix = "bt601",
        full_range: bool = False,
        scale: ArrayLike | None = None,
        divisor: ArrayLike | None = None,
        shift: ArrayLike | None = None,
        channels_last: bool = False,
        frame_size: Sizes = (0, 0),
        batch: bool = False,
        dtype: DType = None,
        out: Any = None,
    ) -> Any:
        """A batch of images of `size`, (height, width), from uint8 frames, in one pass.

        frames: (H, W, 3), with alpha (H, W, 4), grey (H, W) or (H, W, 1), "yuyv" (H, W, 2), or
            other YUV (H * 3 / 2, W); or a batch of those.
        window: gives (images, windows). A window is the x0, y0, x1, y1 at which the crop lies in
            its image, and `nms` takes it to undo a letterbox.
        crops: rows of x0, y0, x1, y1. Each gives an image; outside the frame it has `padding`.
        antialias: widens "bilinear" or "bicubic" by as much as the picture shrinks, as Pillow does.
        shorter_side: scales until the shorter side has so many pixels, and keeps the middle.
        frame_size: the picture's height and width, where a decoder has padded the frames. With it,
            YUV frames may have odd sides, and may be one axis of packed bytes.
        batch: says that the first axis is a batch, for grey or YUV frames 1, 3 or 4 pixels wide.
        The result is nchw. It is float32 with `scale`, `divisor` or `shift`, and otherwise uint8.
        """
        outs = destinations(out, Images) if window else (out,)
        step = _steps.image(
            integers("size", size),
            integers("frame_size", frame_size),
            _steps.per_channel("padding", padding),
            _steps.coefficients(scale, divisor, shift),
            result_dtype(dtype, outs[0]),
            source=source,
            target=target,
            filter=filter,
            matrix=matrix,
            letterbox=bool(letterbox),
            full_range=bool(full_range),
            channels_last=bool(channels_last),
            batch=bool(batch),
            antialias=bool(antialias),
            window=bool(window),
            shorter_side=shorter_side,
        )
        operands = (frames,) if crops is None else (frames, crops)
        if window:
            return self._several(Images, step, operands, outs)
        return self._one(step, operands, out)

    def resize(
        self,
        x: Operand,
        size: Sizes,
        *,
        filter: ResizeFilter = "bilinear",
        align_corners: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """Resizes the last two axes to `size`, (height, width).

        Centres are at halves, unless `align_corners` puts the first and last on each other. By
        default "bilinear" gives float32 for integers of up to 16 bits, and float64 for wider ones.
        """
        step = _steps.resize(
            integers("size", size), filter, align_corners, result_dtype(dtype, out)
        )
        return self._one(step, (x,), out)

    def blur(
        self,
        x: Operand,
        op: BlurOp,
        size: Sizes = 0,
        *,
        sigma: float = 0,
        channels_last: bool = False,
        dtype: DType = None,
        out: Destination = None,
    ) -> One:
        """Blurs the last two axes, or with `channels_last` the two before the last.

        size: the window's side, or its (height, width). For "gaussian" it is odd, and either it
            or `sigma` can be left to follow from the other.
        """
        step = _steps.blur(op, _rectangle(size), sigma, channels_last, result_dtype(dtype, out))
        return self._one(step, (x,), out)

    def morphology(
        self,
        x: Operand,
        op: MorphologyOp,
        size: Sizes,
        *,
        channels_last: bool = False,
        out: Destination = None,
    ) -> One:
        """The largest or smallest element of a rectangle around each, on the axes that `blur` uses.

        size: the rectangle's side, or its (height, width).
        """
        return self._one(_steps.morphology(op, _rectangle(size), channels_last), (x,), out)

    def components(
        self,
        mask: Operand,
        max_total: int,
        *,
        min_area: int = 0,
        connectivity: Literal[4, 8] = 8,
        out: Triple | None = None,
    ) -> Found:
        """The largest connected regions of a mask (..., H, W): their boxes, areas and count.

        A box is x0, y0, x1, y1, and does not include x1 and y1. With `connectivity` 4, elements
        that touch only at a corner are apart.
        """
        step = _steps.components(max_total, min_area, connectivity)
        return cast(Found, self._several(Regions, step, (mask,), destinations(out, Regions)))

    def nms(
        self,
        boxes: Operand,
        scores: Operand,
        max_total: int,
        *,
        score_threshold: Operand = -math.inf,
        iou_threshold: Operand = 0.5,
        box_form: BoxForm = "corners",
        class_ids: Operand | None = None,
        class_axis: bool = False,
        across_classes: bool = False,
        max_per_class: int = 0,
        window: Operand | None = None,
        y_first: bool = False,
        out: Triple | None = None,
    ) -> Three:
        """The best boxes that do not overlap: their indices, their count, and finished rows.

        boxes, scores: (..., N, 4) and (..., N), or with `class_axis` (..., C, N).
        window: x0, y0, x1, y1 of the area that the rows' boxes are to span from 0 to 1.
        A row is class, score, x0, y0, x1, y1, or with `y_first` has each y before its x.
        """
        if class_ids is not None and class_axis:
            raise InvalidArgumentError("got class_ids and class_axis, expected at most one")
        outs = destinations(out, Detections)
        step = _steps.nms(
            box_form,
            "SCORE_AXIS" if class_axis else "SINGLE" if class_ids is None else "ID_INPUT",
            max_total=max_total,
            max_per_class=max_per_class,
            across_classes=bool(across_classes),
            window=window is not None,
            y_first=bool(y_first),
        )
        thresholds = [
            Fill((), np.float32, given) if isinstance(given, int | float) else given
            for given in (score_threshold, iou_threshold)
        ]
        more = [given for given in (class_ids, window) if given is not None]
        return cast(
            Three, self._several(Detections, step, (boxes, scores, *thresholds, *more), outs)
        )
