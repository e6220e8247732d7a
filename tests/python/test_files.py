"""Inputs of Decode, whose bytes decide the shapes of a request's outputs."""

import numpy as np
import pytest

import tensormill
from mirror import elements
from tensormill import Request, _schema

JPEG = b"\xff\xd8\xff"


@pytest.fixture
def decoder(mirror):
    """Makes the mirror decode: a file's fourth byte says how many rows of 4096 pixels it has."""
    answer = mirror.answer

    def decode(request, context):
        file = request.inputs[0]
        if request.plan_only and not file.HasField("raw"):
            mirror.plans.append(request)
            return _schema.RunResponse(error={"code": 3, "message": "the bytes are missing"})
        data = elements(file)
        if not data.tobytes().startswith(JPEG):
            return _schema.RunResponse(error={"code": 3, "message": "not a JPEG file"})
        picture = np.full((data[3], 4096), data[3])
        file.CopyFrom(_schema.Tensor(dtype="UINT8", shape=picture.shape, raw=picture.tobytes()))
        try:
            return answer(request, context)
        except TypeError:  # It is numpy's, for a buffer that is too small.
            return _schema.RunResponse(error={"code": 3, "message": "the segment is too small"})

    mirror.answer = decode
    return mirror


def file_of(rows, padding=0):
    return JPEG + bytes([rows]) + bytes(padding)


def by_op(client, file):
    return client.decode(file)


def by_request(client, file):
    request = Request()
    request.map(request.decode(request.input("file")), 0, "add")
    return client.run(request, [file])[0]


def by_pipeline(client, file):
    return client.run("any", {"file": file})[0]


WAYS = pytest.mark.parametrize("decode", [by_op, by_request, by_pipeline])


@WAYS
def test_files_of_one_length_give_pictures_of_their_own_sizes(client, decoder, decode):
    for rows in (3, 3, 3, 200, 200, 200, 1, 50, 50, 50, 255):
        picture = decode(client, np.frombuffer(file_of(rows), np.uint8))
        np.testing.assert_array_equal(picture, np.full((rows, 4096), rows, np.uint8), strict=True)
    assert tensormill.last_execution().output_routes == ("shared",)
    assert all(plan.inputs[0].HasField("raw") for plan in decoder.plans)


@WAYS
def test_pictures_of_one_size_are_planned_once_whatever_their_files(client, decoder, decode):
    decode(client, file_of(9))
    plans = len(decoder.plans)
    for padding in (1, 100, 20_000):
        assert decode(client, file_of(9, padding)).shape == (9, 4096)
        assert tensormill.last_execution().output_routes == ("shared",)
    assert len(decoder.plans) == plans


@WAYS
def test_a_path_is_read_by_the_client(client, decoder, decode, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(file_of(2))
    assert decode(client, tmp_path / "photo.jpg").shape == (2, 4096)
    with pytest.raises(FileNotFoundError):
        decode(client, tmp_path / "missing.jpg")


@WAYS
def test_another_format_is_refused_for_what_it_is(client, decoder, decode):
    with pytest.raises(tensormill.InvalidArgumentError, match="not a JPEG file"):
        decode(client, b"GIF89a")


def test_other_bytes_are_not_sent_to_be_planned(client, mirror):
    client.run("any", [np.zeros(100_000, np.uint8)])
    client.sum(np.frombuffer(file_of(1, 100_000), np.uint8))
    assert [plan.inputs[0].HasField("raw") for plan in mirror.plans] == [False, False]
