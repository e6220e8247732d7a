"""Decode against Pillow: files as people save them, damaged ones, limits, and each way in."""

import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import tensormill
from kserve import connect, infer, refused
from picture_files import chunk, exif, in_scans, png, saved, with_segment, with_size
from raw import LARGE, SUM, Stub, fails, inline, occupied, ones, request, typed, wait_for_queue
from tensormill import Resident

DECODE = {"decode": {}}


@pytest.fixture
def photo(frames):
    """Its sides fill no block, and no strip of rows."""
    return frames[0][130:205, 220:321]


def pillows(file, mode="RGB"):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    return np.asarray(upright.convert("RGB").convert(mode))


def assert_decodes(client, file, like=None):
    like = like or file
    assert_array_equal(client.decode(file), pillows(like), strict=True)
    assert_array_equal(client.decode(file, target="bgr"), pillows(like)[..., ::-1], strict=True)
    assert_array_equal(client.decode(file, target="gray"), pillows(like, "L"), strict=True)


def refuses(client, file, cause, **options):
    with pytest.raises(tensormill.InvalidArgumentError, match=rf"step 0 \(decode\): .*{cause}"):
        client.decode(file, **options)


def as_array(file):
    return np.frombuffer(file, np.uint8)


@pytest.mark.parametrize("progressive", [False, True])
def test_jpegs_have_pillows_pixels(client, photo, progressive):
    for sampling in (0x111111, 0x211111, 0x121111, 0x221111, 0x411111):
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_RST_INTERVAL, 3]
        options += [cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)]
        assert_decodes(client, cv2.imencode(".jpg", photo, options)[1].tobytes())
    assert_decodes(client, saved(photo, "JPEG", "L", progressive=progressive))
    assert_decodes(client, saved(photo, "JPEG", progressive=progressive, keep_rgb=True))
    assert_decodes(client, saved(photo[:1, :1], "JPEG", progressive=progressive))
    inks = Image.fromarray(np.dstack([photo, photo[::-1, :, 0]]))
    Image.frombytes("CMYK", inks.size, inks.tobytes()).save(
        file := io.BytesIO(), "JPEG", progressive=progressive
    )
    assert_decodes(client, cmyk := file.getvalue())
    transform = cmyk.index(b"Adobe") + 11
    assert_decodes(client, cmyk[:transform] + b"\2" + cmyk[transform + 1 :])  # YCCK


def test_jpegs_may_have_the_quirks_of_cameras(client, photo):
    plain = saved(photo, "JPEG")
    tables, scan = plain.index(b"\xff\xc4"), plain.index(b"\xff\xda")
    for file in (
        plain + b"a video, or a second picture" + plain,
        plain[:-2],
        plain[:-2] + bytes(3000) + plain[-2:],
        plain[:-2] + b"some stray bytes" + plain[-2:],
        plain[:tables] + b"stray\xff\xff" + plain[tables:],
        plain[:tables] + plain[scan:],  # Motion JPEG leaves out the standard tables.
        with_segment(with_segment(plain, 0xE2, bytes(65000)), 0xE1, saved(photo[:8], "JPEG")),
    ):
        assert_decodes(client, file, like=plain)
    assert_decodes(client, in_scans(photo[..., 0], [1, 2, 3]))


@pytest.mark.parametrize("interlaced", [False, True])
def test_pngs_have_pillows_pixels(client, photo, interlaced):
    rgba = np.dstack([photo, photo[::-1, :, 0]])
    for channels in (1, 2, 3, 4):
        assert_decodes(client, plain := png(rgba[..., :channels], interlaced=interlaced))
        deep = png(np.uint16(rgba[..., :channels]) * 256 + 200, 16, interlaced=interlaced)
        assert_decodes(client, deep, like=plain if channels == 1 else deep)
    for bits in (1, 2, 4):
        assert_decodes(client, png(photo[..., :1] >> 8 - bits, bits, interlaced=interlaced))
    for height, width in ((1, 1), (2, 5), (5, 1)):
        assert_decodes(client, png(photo[:height, :width], interlaced=interlaced))


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_pngs_may_have_a_palette_and_other_chunks(client, photo):
    assert_decodes(client, saved(photo, "PNG", "P"))
    assert_decodes(client, saved(photo, "PNG", "P", transparency=bytes(range(200))))
    assert_decodes(client, saved(photo, "PNG", "L", transparency=90))
    plain = png(photo)
    inflates = chunk(b"zTXt", b"text\0\0" + zlib.compress(bytes(1 << 24)))
    extras = (
        chunk(b"gAMA", struct.pack(">I", 10_000)) + inflates * 99 + chunk(b"prVt", bytes(9 << 20))
    )
    for file in (png(photo, before=extras), plain + b"more", plain[:-12]):
        assert_decodes(client, file, like=plain)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(client, photo, orientation):
    for order in "<>":
        tag = exif(orientation, order)
        assert_decodes(client, with_segment(saved(photo, "JPEG"), 0xE1, b"Exif\0\0" + tag))
    assert_decodes(client, png(photo, before=chunk(b"eXIf", tag)))
    assert_decodes(client, png(photo, interlaced=True, after=chunk(b"eXIf", tag)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_columns_that_an_image_cuts_off_change_nothing(client, orientation):
    random = np.random.default_rng(orientation)
    for sampling in (0x111111, 0x211111, 0x121111, 0x221111, 0x411111) * 4:
        noise = random.integers(256, size=(random.integers(9, 70), random.integers(99, 700), 3))
        grey = random.random() < 0.2
        noise = np.uint8(noise[..., 0] if grey else noise)
        file = cv2.imencode(".jpg", noise, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling])[1]
        file = with_segment(file.tobytes(), 0xE1, b"Exif\0\0" + exif(orientation))
        target = random.choice(["rgb", "gray"])
        how = random.choice(["nearest", "area", "bilinear", "bicubic"])
        options = {"filter": how, "antialias": how[0] == "b" and random.random() < 0.7}
        options["shorter_side"] = int(random.choice([5, 12, 40, 200]))
        size = random.integers(1, options["shorter_side"], 2).tolist()

        steps = tensormill.Request()
        picture = steps.decode(steps.input("file"), target=target)
        steps.output(steps.image(picture, target, size, **options))
        [image] = client.run(steps, [file])
        whole = client.decode(file, target=target)
        assert_array_equal(image, client.image(whole, target, size, **options))


def test_broken_exif_counts_as_upright(client, photo):
    plain = saved(photo, "JPEG")
    for tag in (b"", b"junk" * 9, exif(0), exif(9), exif(6)[:30], b"MM\0*\xff\xff\xff\xff"):
        assert_decodes(client, with_segment(plain, 0xE1, b"Exif\0\0" + tag), like=plain)


def test_a_truncated_file_is_refused(client, photo):
    progressive = saved(photo, "JPEG", progressive=True)
    for file in (saved(photo, "JPEG"), progressive, png(photo), png(photo, interlaced=True)):
        for length in range(8, len(file) - 13, len(file) // 40):
            refuses(client, file[:length], "truncated")
    refuses(client, progressive[: progressive.rindex(b"\xff\xda")], "truncated")


def test_a_damaged_file_is_refused(client, photo):
    jpeg, plain = saved(photo, "JPEG"), png(photo)
    refuses(client, jpeg[:1200] + jpeg[-2:], "premature end")
    refuses(client, with_size(jpeg, 900, 101), "premature end")
    refuses(client, with_size(jpeg, 30, 101), "extraneous bytes")
    refuses(client, in_scans(photo[..., 0], [1, 2]), "no scan has one of its colours")
    refuses(client, plain[:999] + bytes(9) + plain[1008:], "the PNG cannot be decoded")
    taller = png(np.vstack([photo, photo]))
    refuses(client, taller[:33] + plain[33:], "Not enough image data")


def test_other_formats_are_named(client, photo):
    for kind in ("WebP", "GIF", "BMP", "TIFF"):
        refuses(client, saved(photo, kind), f"the file is {kind}, expected a JPEG or PNG")
    refuses(client, b"\0\0\0\x18ftypheic" + bytes(99), "the file is HEIC")
    refuses(client, b"", "the file is empty")
    refuses(client, b"<html>", "starts with the bytes 3c 68 74 6d")


def test_limits_are_checked_before_memory_is_taken(start_server, photo):
    jpeg, flat = saved(photo, "JPEG"), np.zeros((2048, 3072), np.uint8)
    with tensormill.Client(start_server("--memory-limit", "16MiB").address, timeout=120) as client:
        refuses(client, with_size(jpeg, 1, 16385), "16385 wide and 1 high")
        refuses(client, with_size(jpeg, 8193, 16384), "at most 134217728 pixels")
        refuses(client, jpeg, "7575 pixels, expected at most max_pixels, 7574", max_pixels=7574)
        assert client.decode(jpeg, max_pixels=7575).shape == photo.shape
        refuses(client, in_scans(photo[..., 0], [1, 2, 3] * 34), "over 100 scans")
        # Its pixels fit, and the coefficients that a progressive file also needs do not.
        kept = Resident("picture")
        client.decode(saved(flat, "JPEG"), target="gray", out=kept)
        client.delete_resident(kept)
        with pytest.raises(tensormill.ResourceExhaustedError):
            client.decode(saved(flat, "JPEG", progressive=True), target="gray", out=kept)


def of_one_length(photo):
    files = [saved(photo, "JPEG"), saved(photo[:20], "JPEG"), saved(photo[:9, :30], "PNG")]
    files.append(with_segment(files[0], 0xE1, b"Exif\0\0" + exif(3)))
    return [file.ljust(max(map(len, files)), b"\0") for file in files]


def test_files_of_one_length_have_their_own_plans(client, photo, name):
    files = of_one_length(photo)
    shared = client.empty(len(files[0]), np.uint8)
    for file in files * 3:
        shared[:] = as_array(file)
        client.put_resident(name, as_array(file))
        for source in (file, shared, Resident(name)):
            assert_array_equal(client.decode(source), pillows(file))


def test_a_plan_needs_the_file(stub, photo, make_segment):
    file = as_array(png(photo, before=chunk(b"eXIf", exif(6))))
    for source in (inline(file), make_segment(file).input(file.shape, "UINT8")):
        assert stub.run([source], [DECODE], plan_only=True).outputs[0].shape == [101, 75, 3]
    with fails("INVALID_ARGUMENT", "step 0 (decode)", "no data"):
        stub.run([typed(file.shape, "UINT8")], [DECODE], plan_only=True)


def test_a_file_on_a_gpu_is_refused(gpu, photo, name):
    with tensormill.Client(gpu.server.address, timeout=120) as client:
        client.put_resident(Resident(name, location="gpu"), as_array(png(photo)))
        refuses(client, Resident(name), "expected it on the host")


def test_a_pipeline_takes_files_through_both_services(start_server, tmp_path, photo):
    (tmp_path / "picture.txtpb").write_text("""format_version: 2
        inputs { name: "input0" dtype: UINT8 shape: -1 }
        steps { outputs: "picture" decode { max_pixels: 9999 } }
        outputs { name: "picture" dtype: UINT8 shape: [-1, -1, 3] }""")
    server = start_server("--models", tmp_path)
    with (
        tensormill.Client(server.address, timeout=120) as client,
        connect(server.address) as triton,
    ):
        for file in of_one_length(photo):
            assert_array_equal(client.run("picture", {"input0": file})["picture"], pillows(file))
            assert_array_equal(infer(triton, "picture", as_array(file))[0][0], pillows(file))
        with refused("INVALID_ARGUMENT", "step 0 (decode)", "GIF"):
            infer(triton, "picture", as_array(saved(photo, "GIF")))


@pytest.mark.parametrize("change", ["larger", "progressive", "truncated"])
def test_a_file_may_change_after_it_was_planned(narrow_server, make_segment, photo, change):
    others = {
        "larger": saved(photo, "JPEG"),
        "progressive": saved(photo[:9], "JPEG", progressive=1),
    }
    segment = make_segment(as_array(saved(photo[:9], "JPEG").ljust(9999, b"\0")))
    inputs = [segment.input([9999], "UINT8") | {"name": "file"}, ones(LARGE) | {"name": "x"}]
    steps = [DECODE | {"inputs": ["file"], "outputs": ["picture"]}, SUM | {"inputs": ["x"]}]
    with Stub(narrow_server.address) as stub:
        with occupied(narrow_server):
            future = stub.unary.future(request(inputs, steps, [{"name": "picture"}, {}]), 120)
            wait_for_queue(narrow_server, 1)
            if change == "truncated":
                os.truncate(segment.path, 0)
            else:
                with segment.path.open("r+b") as file:
                    file.write(others[change])
        with fails(*(["INVALID_ARGUMENT", "has changed"] if change in others else ["ABORTED"])):
            future.result()
