"""The `tensormill` command reads JPEG and PNG files and writes PNG files, as Pillow does."""

import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from command import Command
from graphs import write_networks
from harness import ROOT, Server
from manual import Manual
from picture_files import exif, saved, with_segment, with_size

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (10, 14, 3), np.uint8)
SIDEWAYS = with_segment(saved(PIXELS, "JPEG"), 0xE1, b"Exif\0\0" + exif(6))
UPRIGHT = ImageOps.exif_transpose(Image.open(io.BytesIO(SIDEWAYS)))
RGB, GREY = np.asarray(UPRIGHT), np.asarray(UPRIGHT.convert("L"))
PLANES = RGB.transpose(2, 0, 1)


@pytest.fixture(scope="module")
def models():
    with Server("--models", ROOT / "pipelines") as running:
        yield running


@pytest.fixture
def cli(models, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(SIDEWAYS)
    return Command(models.address, tmp_path)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


READINGS = {
    "reorder photo.jpg": RGB,
    "reorder photo.jpg --inline": RGB,
    "reorder photo.jpg:bgr": RGB[..., ::-1],
    "reorder photo.jpg:gray": GREY,
    "reorder photo.jpg:bytes": np.frombuffer(SIDEWAYS, np.uint8),
    "map subtract photo.jpg -": np.zeros_like(RGB),
    "image photo.jpg": PLANES[None],
    "image - --batch --channels-last": RGB[None],
    "image rgb photo.jpg --crops 0,0,4,2 --height 2 --width 4": PLANES[None, :, :2, :4],
    "image rgba photo.jpg": PLANES[None],
    "image bgr photo.jpg --to rgb": PLANES[None],
    "image gray photo.jpg": GREY[None, None],
    "image photo.jpg:gray": GREY[None, None],
    "resize photo.jpg --height 28 --width 10 --filter nearest": PLANES.repeat(2, 1),
    "blur box photo.jpg --size 1": PLANES,
    "morphology erode photo.jpg --size 1 --channels-last": RGB,
    "morphology erode photo.jpg:gray --size 1": GREY,
    "run -p rgb_to_nchw -i photo.jpg": PLANES[None] / np.float32(255),
    "run -p rgb_to_nchw -i photo.jpg:bgr": PLANES[None, ::-1] / np.float32(255),
}


@pytest.mark.parametrize("line", READINGS)
def test_a_picture_has_pillow_s_upright_pixels(cli, line):
    same(cli.result(line, stdin=SIDEWAYS), READINGS[line])


def test_a_picture_over_tcp_and_under_any_name(cli, models):
    (cli.directory / "a:b.npy").write_bytes(saved(PIXELS, "PNG", "RGBA"))
    same(cli.result(f"reorder a:b.npy -a {models.tcp_address}"), PIXELS)


def test_a_resized_picture_stays_one(cli):
    line = "resize photo.jpg --height 28 --width 15"
    cli(f"{line} -o out.png")
    exact = cli.result(f"{line} --dtype float32").transpose(1, 2, 0)
    with Image.open(cli.directory / "out.png") as picture:
        np.testing.assert_allclose(np.asarray(picture), exact, atol=0.501)


def test_a_request_file_takes_bytes_or_pixels(cli):
    def run(steps, inputs):
        return cli.result(f"run - {inputs}", stdin=json.dumps({"steps": steps}).encode())

    image = {"image": {"source": "BGR", "target": "RGB"}, "inputs": ["x"]}
    same(run([image], "-i other=1 -i x=photo.jpg"), PLANES[None])
    decode = {"decode": {}, "inputs": ["file"], "outputs": ["x"]}
    difference = {"map": {"op": "EQUAL"}, "inputs": ["x", "y"]}
    same(run([decode, difference], "-i file=photo.jpg -i y=photo.jpg:rgb"), RGB == RGB)


def test_a_picture_takes_the_form_that_a_network_declares(start_server, tmp_path):
    graph = "(uint8[1, H, W, 3] x) => (uint8[1, H, W, 3] y) { y = Identity(x) }"
    server = start_server("--models", write_networks(tmp_path / "models", same=graph))
    cli = Command(server.address, tmp_path)
    (tmp_path / "photo.jpg").write_bytes(SIDEWAYS)
    same(cli.result("run -p same -i x=photo.jpg"), RGB[None])
    network = {"model": {"name": "same"}}
    for steps in ([network], [network | {"inputs": ["x"]}], [{"reorder": {}}, network]):
        request = json.dumps({"steps": steps}).encode()
        same(cli.result("run - -i x=photo.jpg", stdin=request), RGB[None])
    message = cli.error("model same photo.jpg:gray")
    assert 'input "x" is the picture photo.jpg:gray, expected uint8[1, -1, -1, 3]' in message


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (SIDEWAYS[:-40], "image in", "in: step 0 (decode): the JPEG cannot be decoded"),
        (with_size(SIDEWAYS, 16000, 16000), "reduce sum in", "at most 134217728 pixels"),
        (saved(PIXELS, "WEBP"), "image in", "the file is WebP, expected a JPEG or PNG"),
        (saved(PIXELS, "GIF"), "image rgb in", 'JPEG or PNG file: it starts "GIF8'),
        (SIDEWAYS, "image nv12 in", "in: is a picture, not NV12 frames"),
        (SIDEWAYS, "reorder in:red", "expected rgb, bgr, gray or bytes"),
        (SIDEWAYS, "run -p motion_heatmap -i in", "FILE:gray gives grey ones"),
        (SIDEWAYS, "run -p photo_input -i picture=in", 'the name "picture" is unknown'),
        (b"", "image uint8[4,4,3]:0", "FORMAT is left out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(cli, content, line, message):
    (cli.directory / "in").write_bytes(content)
    assert message in cli.error(f"{line} -o out.npy")


@pytest.mark.parametrize("line", ["image", "image rgb"])
def test_image_needs_its_frames(cli, line):
    assert "FRAMES is required" in cli.error(line, status=2)


@pytest.mark.parametrize(
    ("shape", "mode", "as_picture"),
    [
        ((5, 7), "L", lambda x: x),
        ((3, 4), "L", lambda x: x),
        ((5, 7, 1), "L", lambda x: x[..., 0]),
        ((1, 1, 5, 7), "L", lambda x: x[0, 0]),
        ((5, 7, 3), "RGB", lambda x: x),
        ((3, 7, 3), "RGB", lambda x: x),
        ((1, 3, 5, 7), "RGB", lambda x: x[0].transpose(1, 2, 0)),
        ((1, 5, 7, 4), "RGBA", lambda x: x[0]),
        ((4, 5, 7), "RGBA", lambda x: x.transpose(1, 2, 0)),
    ],
)
def test_pillow_reads_what_is_written(cli, shape, mode, as_picture):
    np.save(cli.directory / "x.npy", x := RANDOM.integers(0, 256, shape, np.uint8))
    cli("reorder x.npy -o out.png")
    with Image.open(cli.directory / "out.png") as picture:
        assert picture.mode == mode
        same(np.asarray(picture), as_picture(x))


def test_16_bits_and_bools(cli):
    np.save(cli.directory / "x.npy", x := RANDOM.integers(0, 65536, (5, 7, 4), np.uint16))
    cli("reorder x.npy -o deep.PNG")
    same(cv2.imread(cli.directory / "deep.PNG", cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]], x)
    done = cli.run("map greater photo.jpg:gray 128 -o - --output-format png")
    same(np.asarray(Image.open(io.BytesIO(done.stdout))), np.uint8(255) * (GREY > 128))


@pytest.mark.parametrize("layout", ["", "--channels-last"])
def test_a_narrow_image_keeps_its_axes(cli, layout):
    cli(f"image photo.jpg --crops 0,0,3,4 --height 4 --width 3 {layout} -o out.png")
    with Image.open(cli.directory / "out.png") as picture:
        same(np.asarray(picture), RGB[:4, :3])


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ("float32[5, 7]", "uint8, uint16 or bool"),
        ("int8[5, 7]", "uint8, uint16 or bool"),
        ("uint8[7]", "one picture"),
        ("uint8[5, 7, 2]", "one picture"),
        ("uint8[2, 3, 5, 7]", "one picture"),
        ("uint8[0, 7]", "sides from 1 to 1000000"),
        ("uint8[1, 1000001]", "sides from 1 to 1000000"),
    ],
)
def test_what_png_cannot_hold_is_refused(cli, tensor, expected):
    message = cli.error(f"reorder '{tensor}:0' -o out.png")
    assert f"out.png: PNG cannot hold {tensor}, expected {expected}" in message


def test_such_a_result_leaves_no_other_file_and_changes_no_resident(cli, name):
    for first in ("i.safetensors", f"resident:{name}"):
        assert "PNG cannot hold" in cli.error(f"topk float32[2,2]:1 -k 1 -o {first} -o v.png")
    assert cli(f"resident list {name}") == ""


def test_the_manual_s_examples(cli):
    scan = np.zeros((6, 8), np.uint8)
    scan[1:3, 2:7] = 200
    Image.fromarray(scan).save(cli.directory / "scan.png")
    lines = Manual(ROOT).example("docs/cli.md", "sh", containing="photo.jpg").splitlines()
    printed = "".join(cli(line.removeprefix("tensormill ")) for line in lines)
    assert printed.startswith("boxes:\n[[2, 1, 7, 3],\n [0, 0, 0, 0],")
    for name, size in [("small.png", (224, 224)), ("soft.png", UPRIGHT.size)]:
        with Image.open(cli.directory / name) as picture:
            assert (picture.mode, picture.size) == ("RGB", size)
    assert cli.load("input.npy").shape == (1, 3, 224, 224)
