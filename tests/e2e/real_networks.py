"""Trained networks in the server, through the cookbook's recipes, against PyTorch.

`make test-networks` exports them and runs this, in an environment that has PyTorch and no pytest.
"""

import unittest

import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers
from numpy.testing import assert_array_equal
from PIL import Image

import jobs
import stand_in
import tensormill
from harness import BUILD, Server

HEIGHT, WIDTH = 576, 768
PERSON = 1
JPEGS = ["messi5.jpg", "building.jpg", "fruits.jpg", "baboon.jpg", "left01.jpg", "HappyFish.jpg"]
FACTS = [
    "A courier left a parcel by the front door.",
    "Two deer grazed on the lawn at dawn.",
    "The garage stayed open all night.",
    "Heavy snow has covered the driveway.",
    "A white van was parked across the street for three hours.",
    "Children were playing football in the garden.",
    "The kitchen's smoke alarm went off.",
    "Someone tried the handle of the back gate, and then walked away.",
    "A cat is asleep on the car's roof.",
    "The bins were emptied.",
    "A spider has built its web over the lens.",
    "The neighbour mowed the grass.",
]
QUESTIONS = {"Was my package delivered?": 0, "wild animals": 1, "Is there a fire in the house?": 6}


def check(what, found, expected, limit):
    assert np.shape(found) == np.shape(expected), (what, np.shape(found), np.shape(expected))
    difference = np.abs(np.asarray(found) - np.asarray(expected)).max()
    print(f"{what}: off by {difference:.2g} at most, and {limit} is allowed", flush=True)
    assert difference <= limit, what


def resized_rgb(i420, size):
    """BT.601 with video's range, from 0 to 1. Like Image, it resizes before it converts."""
    luma = torch.tensor(i420[:HEIGHT]).float().sub(16)[None] / 219
    chroma = torch.tensor(i420[HEIGHT:]).float().reshape(2, HEIGHT // 2, -1).sub(128) / 224
    planes = torch.cat([luma, chroma.repeat_interleave(2, 1).repeat_interleave(2, 2)])
    [[y, u, v]] = F.interpolate(planes[None], size, mode="bilinear", antialias=True)
    red, blue = y + 1.402 * v, y + 1.772 * u
    return torch.stack([red, (y - 0.299 * red - 0.114 * blue) / 0.587, blue]).clamp(0, 1)


def normalized(images):
    return (images - torch.tensor(jobs.MEAN)) / torch.tensor(jobs.STD)


class RealNetworks(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enterClassContext(Server("--models", BUILD / "networks"))
        cls.book = jobs.cookbook(server.address)
        cls.enterClassContext(cls.book.client)
        cls.enterClassContext(torch.no_grad())
        cls.frames = [
            np.frombuffer(frame, np.uint8).reshape(-1, WIDTH)
            for start in (0, 20, 60)
            for frame in stand_in.footage(0.2, size=(HEIGHT, WIDTH), start=start)
        ]
        assert len(cls.frames) == 3

    def check_ran(self, network):
        assert [(run.name, run.device) for run in tensormill.last_execution().networks] == [
            (network, "cpu")
        ]

    def test_detr_takes_a_frame_to_pytorch_s_boxes(self):
        name = "facebook/detr-resnet-50"
        detr = transformers.DetrForObjectDetection.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        for number, frame in enumerate(self.frames):
            boxes, scores, classes = self.book.find_objects(frame)
            self.check_ran("detr")
            assert (classes == PERSON).sum() >= 3
            outputs = detr(normalized(resized_rgb(frame, (480, 640))[None]))
            [wanted] = processor.post_process_object_detection(outputs, 0.9, [(HEIGHT, WIDTH)])
            order = wanted["scores"].argsort(descending=True)
            clipped = wanted["boxes"].clamp(min=0).minimum(torch.tensor([WIDTH, HEIGHT] * 2))
            what = f"DETR, frame {number}, {len(boxes)} objects"
            check(f"{what}, corners in pixels", boxes, clipped[order], 0.01)
            check(f"{what}, scores", scores, wanted["scores"][order], 1e-4)
            assert_array_equal(classes, wanted["labels"][order])

    def test_resnet_takes_a_jpeg_to_timm_s_top_five(self):
        resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
        for photo in JPEGS:
            classes, probabilities = self.book.name_photo(jobs.PICTURES / photo)
            self.check_ran("resnet18")
            image = prepare(Image.open(jobs.PICTURES / photo).convert("RGB"))
            wanted = resnet(image[None])[0].softmax(0).topk(5)
            assert_array_equal(classes, wanted.indices)
            check(f"ResNet-18, {photo}, probabilities", probabilities, wanted.values, 0.02)

            # All of that difference comes from Pillow, which rounds to whole levels.
            options = {"shorter_side": 235, "filter": "bicubic", "antialias": True, "divisor": 255}
            pixels = self.book.client.decode(jobs.PICTURES / photo)
            unrounded = self.book.client.image(pixels, "rgb", (224, 224), **options)
            levels = (image.numpy() * jobs.STD + jobs.MEAN) * 255
            check("  its input's levels", unrounded[0] * 255, levels, 1.5)
            wanted = resnet(normalized(torch.tensor(unrounded)))[0].softmax(0).topk(5)
            check("  probabilities for the same input", probabilities, wanted.values, 1e-4)

    def test_resnet_takes_regions_as_a_batch(self):
        resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
        photo = np.hstack([Image.open(jobs.PICTURES / x).resize((400, 300)) for x in JPEGS[:4]])
        boxes = [[0, 0, 400, 300], [820, 10, 1190, 290], [1250, 0, 1550, 300]]
        pixels = torch.tensor(photo).permute(2, 0, 1)[None] / 255
        crops = [pixels[..., y0:y1, x0:x1] for x0, y0, x1, y1 in boxes]
        images = torch.cat([F.interpolate(x, 224, mode="bilinear", antialias=True) for x in crops])
        wanted = resnet(normalized(images)).argmax(1)
        assert len(wanted.unique()) == 3
        assert_array_equal(self.book.name_regions(photo, boxes), wanted)

    def test_minilm_s_embeddings_are_pooled_and_searched_as_in_pytorch(self):
        tokenizer = transformers.AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
        minilm = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

        def embed(texts):
            """One at a time, so with no padding."""
            tokens = [minilm(**tokenizer(text, return_tensors="pt"))[0] for text in texts]
            return F.normalize(torch.cat([each.mean(1) for each in tokens]))

        assert self.book.remember_texts("facts", FACTS[:5], tokenizer) == range(5)
        assert self.book.remember_texts("facts", FACTS[5:], tokenizer) == range(5, len(FACTS))
        gallery = self.book.client.get_resident("gallery@facts")
        check("MiniLM, embeddings", gallery, embed(FACTS), 1e-5)
        rows, scores = self.book.search_texts("facts", list(QUESTIONS), tokenizer)
        self.check_ran("minilm")
        wanted = (embed(QUESTIONS) @ embed(FACTS).T).topk(10)
        check("MiniLM, similarities", scores, wanted.values, 1e-5)
        assert_array_equal(rows, wanted.indices)
        assert rows[:, 0].tolist() == list(QUESTIONS.values())


if __name__ == "__main__":
    unittest.main()
