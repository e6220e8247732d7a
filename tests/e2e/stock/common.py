"""What the tests of each package share. test_stock_clients.py starts their server."""

import io
import os

import numpy as np
from PIL import Image

GRPC = os.environ["GRPC_ADDRESS"]
HTTP = os.environ["HTTP_ADDRESS"]
LOGITS = np.float32([[1, 5, 2, 0, 9, 3]])
TOP5 = [[4, 1, 5, 2, 0]]
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
FRAME = np.uint8([[0, 10], [30, 200]])


def extremes(dtype):
    """A matrix with the type's least and greatest values."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([[False, True, True], [False, False, True]])
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([[limits.min, 1, 2], [3, 4, limits.max]], dtype)


def white_png():
    Image.new("RGB", (8, 8), "white").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def check_white(images):
    """`images` is what photo_input makes of that file."""
    assert images.shape == (1, 3, 224, 224)
    expected = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(images[0, :, 100, 100], expected, rtol=1e-5)
