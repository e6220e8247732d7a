"""The ops for frames and detections. docs/ops.md fixes their results."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tensormill import _steps
from tensormill._errors import InvalidArgumentError
from tensormill._operands import (
    Destination,
    DType,
    Fill,
    Operand,
    Sizes,
    integers,
    result_dtype,
)

One = TypeVar("One")  # What an op with one result gives.
Three = TypeVar("Three")  # What `nms` gives.

Colors: TypeAlias = Literal["rgb", "bgr", "gray"]
Format: TypeAlias = Literal["rgb", "bgr", "gray", "i420", "nv12"]
Filter: TypeAlias = Literal["bilinear", "nearest", "area"]
Matrix: TypeAlias = Literal["bt601", "bt709"]
BoxForm: TypeAlias = Literal["corners", "centers"]


class VideoOps(abc.ABC, Generic[One, Three]):
    @abc.abstractmethod
    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> One: ...

    @abc.abstractmethod
    def _three(self, op: bytes, operands: Sequence[Any], out: Sequence[Destination]) -> Three: ...

    def image(
        self,
        frames: Operand,
        source: Format,
        size: Sizes = (0, 0),
        *,
        crops: Operand | None = None,
        filter: Filter = "bilinear",
        letterbox: bool = False,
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
        out: Destination = None,
    ) -> One:
        """A batch of images of `size`, (height, width), from uint8 frames, in one pass.

        frames: (H, W, 3), grey (H, W) or (H, W, 1), or YUV (H * 3 / 2, W); or a batch of those.
        crops: rows of x0, y0, x1, y1. Each gives an image; outside the frame it has `padding`.
        frame_size: the picture's height and width, where a decoder has padded the frames. With it,
            YUV frames may have odd sides, and may be one axis of packed bytes.
        batch: says that the first axis is a batch, for grey or YUV frames 1, 3 or 4 pixels wide.
        The result is nchw. It is float32 with `scale`, `divisor` or `shift`, and otherwise uint8.
        """
        step = _steps.image(
            integers("size", size),
            integers("frame_size", frame_size),
            _steps.per_channel("padding", padding),
            _steps.coefficients(scale, divisor, shift),
            result_dtype(dtype, out),
            source=source,
            target=target,
            filter=filter,
            matrix=matrix,
            letterbox=bool(letterbox),
            full_range=bool(full_range),
            channels_last=bool(channels_last),
            batch=bool(batch),
        )
        return self._one(step, (frames,) if crops is None else (frames, crops), out)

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
        out: tuple[Destination, Destination, Destination] = (None, None, None),
    ) -> Three:
        """The best boxes that do not overlap: their indices, their count, and finished rows.

        boxes, scores: (..., N, 4) and (..., N), or with `class_axis` (..., C, N).
        window: x0, y0, x1, y1 of the area that the rows' boxes are to span from 0 to 1.
        A row is class, score, x0, y0, x1, y1, or with `y_first` has each y before its x.
        """
        if class_ids is not None and class_axis:
            raise InvalidArgumentError("got class_ids and class_axis, expected at most one")
        if not (isinstance(out, tuple) and len(out) == 3):
            raise InvalidArgumentError("out is not a triple, expected (indices, count, rows)")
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
        return self._three(step, (boxes, scores, *thresholds, *more), out)
