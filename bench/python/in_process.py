"""A frame to detections with OpenCV, ONNX Runtime and numpy. Triton's model imports this too."""

from typing import Any

import cv2
import numpy as np
import onnxruntime

from timing import Array


def to_image(frame: Array, out: Array) -> Array:
    """I420 to planes of floats. Shrinking before converting is the quickest way with OpenCV."""
    side, height = out.shape[-1], len(frame) * 2 // 3
    planes = [frame[:height], *frame[height:].reshape(2, height // 2, -1)]
    small = [cv2.resize(p, (side // s, side // s)) for p, s in zip(planes, (1, 2, 2), strict=True)]
    packed = np.concatenate([plane.ravel() for plane in small]).reshape(-1, side)
    rgb = cv2.cvtColor(packed, cv2.COLOR_YUV2RGB_I420)
    for plane, target in zip(cv2.split(rgb), out[0], strict=True):
        np.multiply(plane, np.float32(1 / 255), out=target)
    return out


def to_rows(head: Array, side: int) -> Array:
    """The best 20 as class, score, ymin, xmin, ymax, xmax, which is what Frigate takes."""
    scores = head[4:].max(0)
    kept = np.flatnonzero(scores > 0.4)
    few, scores = head[:, kept], scores[kept]
    classes, low, size = few[4:].argmax(0), (few[:2] - few[2:4] / 2).T, few[2:4].T
    boxes: Any = np.hstack([low, size])
    picks = np.array(cv2.dnn.NMSBoxes(boxes, scores, 0.4, 0.4)[:20], int)
    corners = np.hstack([low, low + size])[picks][:, [1, 0, 3, 2]] / side
    rows = np.zeros((20, 6), np.float32)
    rows[: len(picks)] = np.column_stack([classes[picks], scores[picks], corners.clip(0, 1)])
    return rows


class Detector:
    """Every setting but `threads` is ONNX Runtime's default, and with 0 so is that."""

    def __init__(self, network: str, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(network, options)
        self.image = np.empty(self._session.get_inputs()[0].shape, np.float32)

    def run(self, image: Array) -> Any:
        return self._session.run(None, {"images": image})[0]

    def from_image(self, image: Array) -> Array:
        return to_rows(self.run(image)[0], image.shape[-1])

    def from_frame(self, frame: Array) -> Array:
        return self.from_image(to_image(frame, self.image))
