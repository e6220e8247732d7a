"""JPEG and PNG files of the kinds that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

# The first row and column of each pass of an interlaced PNG, and their steps.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def saved(picture, kind, mode=None, **options):
    image = Image.fromarray(picture)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(orientation, order=">"):
    """A TIFF directory with a width before the orientation."""
    entries = [(0x100, 3, 1, 7, 0), (0x112, 3, 1, orientation, 0)]
    head = (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, len(entries))
    return head + b"".join(struct.pack(order + "HHIHH", *entry) for entry in entries) + bytes(4)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def with_segment(jpeg, marker, body):
    return jpeg[:2] + segment(marker, body) + jpeg[2:]


def with_size(jpeg, height, width):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def in_scans(grey, components):
    """A sequential JPEG in colour, with a scan of the grey picture for each of `components`."""
    jpeg = saved(grey, "JPEG")
    frame, scan = jpeg.index(b"\xff\xc0"), jpeg.index(b"\xff\xda")
    layout = b"\3" + b"".join(bytes([c, 0x11, 0]) for c in (1, 2, 3))
    head = jpeg[:frame] + segment(0xC0, jpeg[frame + 4 : frame + 9] + layout)
    scans = (segment(0xDA, bytes([1, c, 0, 0, 63, 0])) + jpeg[scan + 10 : -2] for c in components)
    return head + jpeg[frame + 13 : scan] + b"".join(scans) + b"\xff\xd9"


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(samples, bits=8, *, interlaced=False, before=b"", after=b""):
    """samples: (H, W, 1 to 4). `before` and `after` are chunks on either side of the pixels."""

    def packed(row):
        if bits == 16:
            return row.astype(">u2").tobytes()
        return np.packbits(np.unpackbits(np.uint8(row).reshape(-1, 1), 1)[:, -bits:]).tobytes()

    height, width, channels = samples.shape
    passes = [samples[y::dy, x::dx] for y, x, dy, dx in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + packed(row) for part in passes if part.size for row in part)
    colours = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colours, 0, 0, interlaced))
    pixels = chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + head + before + pixels + after + chunk(b"IEND")
