"""Each model type's decoding, plainly, in numpy. A box is (class, score, x0, y0, x1, y1)."""

import numpy as np

STRIDES = (8, 16, 32)
ANCHORS = {
    8: [(12, 16), (19, 36), (40, 28)],
    16: [(36, 75), (76, 55), (72, 146)],
    32: [(142, 110), (192, 243), (459, 401)],
}


def around(likelihoods, x, y, w, h):
    return np.argmax(likelihoods), np.max(likelihoods), x - w / 2, y - h / 2, x + w / 2, y + h / 2


def yolo(heads, height, width):
    table = heads[0][0]
    for row in table if table.shape[0] > table.shape[1] else table.T:
        yield around(row[4:], *row[:4])


def yolov5(heads, height, width):
    for row in heads[0][0]:
        yield around(row[4] * row[5:], *row[:4])


def yolo_anchors(heads, height, width):
    for head in heads:
        _, _, rows, columns = head.shape
        stride = height // rows
        for anchor, y, x in np.ndindex(3, rows, columns):
            t = head.reshape(3, -1, rows, columns)[anchor, :, y, x]
            center = (2 * t[:2] - 0.5 + (x, y)) * stride
            yield around(t[4] * t[5:], *center, *(2 * t[2:4]) ** 2 * ANCHORS[stride][anchor])


def yolox(heads, height, width):
    cells = [(x, y, s) for s in STRIDES for y, x in np.ndindex(height // s, width // s)]
    for t, (x, y, stride) in zip(heads[0][0], cells, strict=True):
        yield around(t[4] * t[5:], *(t[:2] + np.array([x, y])) * stride, *np.exp(t[2:4]) * stride)


def yolonas(heads, height, width):
    for _, *corners, score, label in heads[0]:
        if label < 0:
            return
        yield label, score, *corners


def rfdetr(heads, height, width):
    for box, logits in zip(heads[0][0], heads[1][0], strict=True):
        shares = np.exp(logits) / np.exp(logits).sum()
        yield around(shares[1:], *box * (width, height, width, height))


def dfine(heads, height, width):
    for label, corners, score in zip(*(head[0] for head in heads), strict=True):
        yield label, score, *corners


def ssd(heads, height, width):
    for _, label, score, x0, y0, x1, y1 in heads[0][0, 0]:
        yield label, score, x0 * width, y0 * height, x1 * width, y1 * height


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def rows_of(decoder, heads, height, width):
    """What Frigate should get for these outputs."""
    extent = np.array([width, height] * 2)
    boxes = np.reshape([*decoder([h.astype(np.float64) for h in heads], height, width)], (-1, 6))
    boxes = boxes[np.isfinite(boxes).all(1) & (boxes[:, 0] >= 0) & (boxes[:, 1] > np.float32(0.4))]
    picked, rows = [], np.zeros((20, 6), np.float32)
    for box in boxes[np.argsort(-boxes[:, 1], kind="stable")]:
        inside = np.clip(box[2:], 0, extent)
        if len(picked) == 20 or min(inside[2:] - inside[:2]) < 1:
            continue
        if decoder is yolonas or all(overlap(box[2:], other) <= 0.4 for other in picked):
            rows[len(picked)] = int(box[0]), min(box[1], 1), *(inside / extent)[[1, 0, 3, 2]]
            picked.append(box[2:])
    return rows
