"""The cookbook's functions, and stand-ins for the networks that they call."""

import types
from pathlib import Path

import cv2
import numpy as np

from harness import ROOT, code_blocks

PICTURES = Path("/usr/share/doc/opencv-doc/examples/data")
# Wide, tall and grey ones, and one that is smaller than a classifier's input.
PHOTOS = ["messi5.jpg", "building.jpg", "smarties.png", "sudoku.png", "left01.jpg", "HappyFish.jpg"]
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)


def cookbook(address):
    """What the page's examples define. Its `client` must be closed."""
    code = "\n".join(code_blocks(ROOT / "docs/cookbook.md", "python"))
    names = {}
    exec(code.replace("tensormill.Client()", f"tensormill.Client({address!r})"), names)
    return types.SimpleNamespace(**names)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def features(images, channels, side):
    """(N, channels, side, side) maps that follow the pictures' content, as a network's do."""
    small = [
        cv2.resize(x.transpose(1, 2, 0), (side, side), interpolation=cv2.INTER_AREA) for x in images
    ]
    return np.sin(np.stack(small) @ (3 * normal(3, channels))).transpose(0, 3, 1, 2).copy()


def predictions(images, boxes, classes):
    """Centres and sizes (N, boxes, 4) within 640x640, which overlap, and logits for each class."""
    random = np.random.default_rng(1)
    objects = np.dstack(
        [random.uniform(0, 640, (images, 40, 2)), random.uniform(40, 200, (images, 40, 2))]
    )
    centers = objects[:, random.integers(0, 40, boxes)] + 5 * normal(images, boxes, 4)
    return centers.astype(np.float32), 2 * normal(images, boxes, classes, seed=2) - 5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def yolov8_head(centers, logits, *more):
    return np.dstack([centers, sigmoid(logits), *more]).transpose(0, 2, 1).copy()


def yolov5_head(centers, logits):
    objectness = sigmoid(normal(*centers.shape[:2], 1, seed=3) + 2)
    return np.dstack([centers, objectness, sigmoid(logits)])


def segmentation_network(images):
    """A YOLOv8-seg head of five classes, and its prototypes."""
    weights = normal(len(images), 120, 32, seed=4)
    return yolov8_head(*predictions(len(images), 120, 5), weights), features(images, 32, 160)


def texts():
    """An encoder's output and its attention mask. The last text has no tokens."""
    lengths = np.array([[37], [1], [20], [0]])
    return normal(4, 37, 384), (np.arange(37) < lengths).astype(np.int64)
