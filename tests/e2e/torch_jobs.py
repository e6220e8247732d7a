"""The pipelines for whole jobs and the cookbook, against PyTorch on real frames.

`make test-torch` runs this in the benchmarks' environment, which has PyTorch and no pytest.
"""

import unittest

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import jobs
from harness import ROOT, Server


def video_frames(count):
    video = cv2.VideoCapture(str(jobs.PICTURES / "vtest.avi"))
    return [video.read()[1][..., ::-1] for _ in range(count)]


def batch_of(frame):
    return torch.from_numpy(frame.copy()).permute(2, 0, 1)[None] / 255


def corners(centers):
    return torch.cat([centers[:, :2] - centers[:, 2:] / 2, centers[:, :2] + centers[:, 2:] / 2], 1)


def suppress(boxes, scores, classes):
    """Greedy non-maximum suppression within each class, at the pipelines' thresholds."""
    low = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - low).clamp(min=0).prod(2)
    areas = shared.diagonal()
    clashes = (shared / (areas[:, None] + areas - shared) > 0.45) & (classes[:, None] == classes)
    picks = []
    for i in scores.argsort(descending=True).tolist():
        if scores[i] > 0.25 and not clashes[i, picks].any():
            picks.append(i)
    return picks


class Recorded:
    """A network that keeps its latest input and outputs."""

    def __init__(self, function):
        self._function = function

    def __call__(self, images):
        self.images, self.outputs = images, self._function(images)
        return self.outputs


class Jobs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enterClassContext(Server("--models", ROOT / "pipelines"))
        cls.book = jobs.cookbook(server.address)
        cls.enterClassContext(cls.book.client)
        [cls.frame] = video_frames(1)  # 768x576, so a letterbox is 640x480 with bars of 80.

    def check_detections(self, found, boxes, scores, classes):
        assert len(scores) > 5
        assert_allclose(
            found[0], boxes.clamp(min=0).minimum(torch.tensor([768, 576] * 2)), atol=1e-3
        )
        assert_allclose(found[1], scores, rtol=1e-5)
        assert_array_equal(found[2], classes)

    def test_yolo(self):
        centers, logits = jobs.predictions(1, 1000, 80)
        letterbox = F.interpolate(batch_of(self.frame), (480, 640), mode="bilinear")
        letterbox = F.pad(letterbox, (0, 0, 80, 80), value=114 / 255)
        for version, make in [(5, jobs.yolov5_head), (8, jobs.yolov8_head)]:
            network = Recorded(lambda _, make=make: make(centers, logits - 2))
            found = self.book.detect(self.frame, network, f"yolov{version}_boxes")
            assert_allclose(network.images, letterbox, atol=2e-4)
            head = torch.from_numpy(network.outputs[0] if version == 5 else network.outputs[0].T)
            scores, classes = (head[:, 5:] * head[:, 4:5] if version == 5 else head[:, 4:]).max(1)
            picks = suppress(boxes := corners(head[:, :4]), scores, classes)
            boxes = (boxes - torch.tensor([0, 80] * 2)) * 1.2
            self.check_detections(found, boxes[picks], scores[picks], classes[picks])

    def test_detr(self):
        centers, logits = jobs.predictions(1, 100, 92)
        network = Recorded(lambda _: (2 * logits, centers / 640))
        found = self.book.detect_with_detr(self.frame, network)
        resized = F.interpolate(batch_of(self.frame), (480, 640), mode="bilinear", antialias=True)
        assert_allclose(network.images * jobs.STD + jobs.MEAN, resized, atol=1 / 255)
        scores, classes = torch.from_numpy(2 * logits[0]).softmax(-1)[:, :-1].max(1)
        picks = scores.argsort(descending=True)[: (scores > 0.5).sum()]
        boxes = corners(torch.from_numpy(centers[0] / 640)) * torch.tensor([768, 576] * 2)
        self.check_detections(found, boxes[picks], scores[picks], classes[picks])

    def test_rtdetr(self):
        centers, logits = jobs.predictions(1, 300, 80)
        inputs = [logits, centers / 640, [[0, 0, 640, 640]], (576, 768), (640, 640), 0]
        found = [output[0] for output in self.book.client.run("rtdetr_boxes", inputs)]
        scores, places = torch.from_numpy(logits).sigmoid().flatten().topk(300)
        boxes = corners(torch.from_numpy(centers[0] / 640)) * torch.tensor([768, 576] * 2)
        self.check_detections(found, boxes[places // 80], scores, places % 80)

    def test_instance_masks(self):
        network = Recorded(jobs.segmentation_network)
        masks, found_classes = self.book.instance_masks(self.frame, network)
        head, prototypes = (torch.from_numpy(x[0]) for x in network.outputs)
        boxes, (scores, classes) = corners(head[:4].T), head[4:-32].max(0)
        picks = suppress(boxes, scores, classes)[:20]
        logits = torch.einsum("kn,khw->nhw", head[-32:, picks], prototypes)
        x0, y0, x1, y1 = boxes[picks].T[..., None, None] / 4
        x, y = torch.arange(160), torch.arange(160)[:, None]
        logits = logits * ((x >= x0) & (x < x1) & (y >= y0) & (y < y1))
        logits = F.interpolate(logits[None], (640, 640), mode="bilinear")[0, :, 80:560]
        # Under the centre of each of the frame's pixels, of which six make five of the input's.
        rows, columns = ((torch.arange(side) * 10 + 5) // 12 for side in (576, 768))
        logits = logits[:, rows[:, None], columns].numpy()
        assert_array_equal(found_classes, classes[picks])
        assert masks.sum() > 10_000
        assert (masks == (logits > 0))[(logits == 0) | (abs(logits) > 1e-4)].all()

    def test_segmentation(self):
        network = Recorded(lambda images: jobs.features(images, 21, 128))
        mask = self.book.segment(self.frame, network)
        [[square]] = self.book.client.run("upsampled_mask", [network.outputs])
        for found, size in [(mask, (576, 768)), (square, (1024, 1024))]:
            [large] = F.interpolate(torch.from_numpy(network.outputs), size, mode="bilinear")
            chosen = large.gather(0, torch.from_numpy(found).long()[None])[0]
            assert_allclose(chosen, large.amax(0), atol=1e-4, rtol=0)

    def test_classification(self):
        weights = jobs.normal(48, 1000)
        network = Recorded(lambda images: jobs.features(images, 3, 4).reshape(1, 48) @ weights)
        for photo in jobs.PHOTOS:
            classes, probabilities = self.book.classify(jobs.PICTURES / photo, network)
            picture = batch_of(cv2.imread(str(jobs.PICTURES / photo))[..., ::-1])
            size = [256 * side // min(picture.shape[2:]) for side in picture.shape[2:]]
            y, x = (round((side - 224) / 2) for side in size)
            resized = F.interpolate(picture, size, mode="bilinear", antialias=True)
            middle = resized[..., y : y + 224, x : x + 224]
            assert_allclose(network.images * jobs.STD + jobs.MEAN, middle, atol=1 / 255)
            expected = torch.from_numpy(network.outputs[0]).softmax(0).topk(5)
            assert_array_equal(classes, expected.indices)
            assert_allclose(probabilities, expected.values, rtol=1e-5)

    def test_embedding_search(self):
        tokens, mask = jobs.texts()
        queries = self.book.embed(tokens, mask)
        weights = torch.from_numpy(mask)[..., None].float()
        means = (torch.from_numpy(tokens) * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        assert_allclose(queries, F.normalize(means), atol=1e-6)
        gallery = jobs.normal(20_000, 384, seed=1)
        for part in np.split(gallery, 4):
            self.book.remember("texts", part)
        rows, scores = self.book.search("texts", queries[:3])
        expected = (F.normalize(means[:3]) @ F.normalize(torch.from_numpy(gallery)).T).topk(10)
        assert_array_equal(rows, expected.indices)
        assert_allclose(scores, expected.values, atol=1e-6)


if __name__ == "__main__":
    unittest.main()
