"""Fused steps through the server: the memory that they save, and what a reply says of them."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensormill
from harness import ROOT
from manual import Manual
from tensormill import Request, Resident


@pytest.fixture
def limited(start_server):
    def connect(limit, *flags):
        server = start_server("--memory-limit", limit, "--state-dir", "off", *flags)
        return tensormill.Client(server.address, timeout=300)

    return connect


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def search(gallery, *, scores_too=False):
    request = Request()
    scores = request.matmul(request.input("queries"), gallery, transpose_b=True)
    for result in request.top_k(scores, 10):
        request.output(result)
    if scores_too:
        request.output(request.max(scores))
    return request


def segmentation(*, logits_too=False):
    request = Request()
    logits = request.resize(request.input("logits"), (1024, 1024))
    request.output(request.argmax(logits, 1))
    if logits_too:
        request.output(request.max(logits))
    return request


def test_64_queries_search_a_stored_gallery_of_100_000_in_256_mib(limited):
    gallery, queries = normal(100_000, 384), normal(64, 384)
    with limited("256MiB", "--resident-limit", "192MiB") as client:
        client.put_resident(stored := Resident("gallery"), gallery)
        reply = client.run(search(stored), [queries])
    with limited("256MiB") as client:
        assert_array_equal(client.run(search(gallery), [queries])[0], reply[0])
    rows, scores = reply
    expected = queries @ gallery.T
    assert reply.execution.fused == ((0, 1),)
    assert_allclose(scores, -np.sort(np.partition(-expected, 10)[:, :10]), atol=1e-3)
    assert_allclose(scores, np.take_along_axis(expected, rows, 1), atol=1e-3)


def test_scores_take_no_memory_unless_another_step_reads_them(limited):
    gallery, queries = normal(100_000, 16), normal(64, 16)
    with limited("16MiB") as client:
        rows, _ = client.run(search(gallery), [queries])
        assert_array_equal(rows[:, 0], (queries @ gallery.T).argmax(1))
        with pytest.raises(tensormill.ResourceExhaustedError):
            client.run(search(gallery, scores_too=True), [queries])


@pytest.mark.parametrize("limit", ["256MiB", "16MiB"])
def test_logits_become_a_mask_of_1024_by_1024_in_little_memory(limited, limit):
    logits = normal(1, 21, 128, 128)
    expected = cv2.resize(logits[0].transpose(1, 2, 0), (1024, 1024)).argmax(2)
    with limited(limit) as client:
        [mask] = client.run(segmentation(), [logits])
        assert (mask[0] != expected).mean() < 1e-5  # OpenCV rounds differently at near ties.
        if limit == "16MiB":
            with pytest.raises(tensormill.ResourceExhaustedError):
                client.run(segmentation(logits_too=True), [logits])


def test_a_reply_names_the_steps_that_ran_together(placed):
    request, x = Request(), normal(6, 50)
    kept = request.where(request.map(request.input("x"), 0, "greater"), x, -np.inf)
    request.output(request.sum(request.unary(request.softmax(kept), "sqrt"), -1))
    reply = placed.run(request, [x])
    assert reply.execution.fused == ((0, 1), (2, 3, 4))
    kernels = reply.execution.kernels
    assert kernels[0] == kernels[1] != kernels[2] == kernels[3] == kernels[4]
    terms = np.exp(x) * (x > 0)
    assert_allclose(reply[0], np.sqrt(terms / terms.sum(1, keepdims=True)).sum(1), rtol=1e-5)
    placed.sum(x)
    assert tensormill.last_execution().fused == ()


def test_a_deadline_stops_a_fused_kernel_and_leaves_the_state_alone(client, name):
    request = Request()
    huge = request.resize(request.input("x"), (1 << 16, 1 << 16))
    total = Resident(name, tensormill.Fill((), np.float32))
    request.map(request.sum(request.unary(huge, "tanh")), total, "add", out=total)
    with pytest.raises(tensormill.DeadlineExceededError):
        client.with_options(timeout=0.2).run(request, [normal(2, 2)])
    assert client.list_residents(name) == []


def test_the_fusion_page_s_example(client):
    code = Manual(ROOT).example("docs/fusion.md", "python")
    names = {"client": client, "np": np, "tensormill": tensormill}
    exec(code, names)
    assert names["reply"]["mask"].shape == (1, 1024, 1024)
