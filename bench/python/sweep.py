"""Awkward shapes, views and types of every op, drawn from a seed, to show where speed falls off."""

import functools
import math
import random
from collections.abc import Iterator

import numpy as np

import chains
from forms import Input, Workload
from functions import concat, matmul, softmax, unary, where
from indexing import gather, gather_elements, scatter
from moves import cast, combine, flip, permute, to_blocks, to_planes
from pictures import blur, dilate, resize
from reductions import argmax, channel_mean, largest, log_sum_exp, norm, top_k, total

F32 = "float32"
OTHERS = ("float16", "bfloat16", "uint8", "int64")
ANY = 0  # A size that is drawn.


class Draw:
    """Inputs of 1 to 16 times `least_bytes`."""

    def __init__(self, seed: int, least_bytes: int) -> None:
        self.random, self._least_bytes = random.Random(seed), least_bytes

    def __call__(self, dtype: str, *sizes: int) -> Input:
        """Each ANY becomes a prime, and they share the elements unevenly."""
        left = self._least_bytes * 16 ** self.random.random() / np.dtype(dtype).itemsize
        left /= math.prod(size for size in sizes if size)
        shares = [0 if size else self.random.uniform(1, 1.6) for size in sizes]
        drawn = [_prime_from(left ** (share / sum(shares))) for share in shares]
        return Input(dtype, tuple(size or prime for size, prime in zip(sizes, drawn, strict=True)))

    def views(self) -> Iterator[Input]:
        for remark, view in {
            "unaligned": lambda x: x[1:, 1:-2],
            "at every other column": lambda x: x[:, ::2],
            "transposed": lambda x: x.T,
        }.items():
            rows, columns = self(F32, ANY, ANY).shape
            yield Input(F32, (rows, 2 * columns + 1), view=view, remark=remark)


def _prime_from(start: float) -> int:
    size = max(2, math.ceil(start))
    while any(size % divisor == 0 for divisor in range(2, math.isqrt(size) + 1)):
        size += 1
    return size


def _reductions(draw: Draw) -> Iterator[Workload]:
    matrices = [draw(F32, ANY, inner) for inner in (2, 3, 5, 7, 21, 101, ANY)]
    matrices += [draw(dtype, ANY, ANY) for dtype in OTHERS] + list(draw.views())
    for x in matrices:
        for axis in (0, 1):
            yield total(x, axis)
            yield argmax(x, axis)
    lines = [draw(dtype, ANY, draw.random.randint(2, 7)) for dtype in OTHERS]
    lines += [draw(F32, 1, ANY), draw("uint8", 1, ANY), draw(F32, ANY, 1)]
    lines += [draw(F32, ANY, ANY, inner) for inner in (1, 4, 6)] + [draw(F32, ANY, 5, 7)]
    for x in lines:
        yield total(x, 1)
        yield argmax(x, 1)
    for rank in (3, 4, 5, 6):
        yield total(draw(F32, *[ANY] * rank), *range(rank % 2 ^ 1, rank, 2))
    yield total(draw(F32, ANY, 31, 3), 0, 2)
    for axis in (0, 1):
        yield largest(draw(F32, ANY, ANY), axis)
        yield largest(draw("uint8", ANY, ANY), axis)
        yield norm(draw(F32, ANY, ANY), axis)
        yield log_sum_exp(draw(F32, ANY, ANY), axis)
    yield channel_mean(draw("uint8", ANY, ANY, 4).shape)


def _selections(draw: Draw) -> Iterator[Workload]:
    yield top_k(draw(F32, ANY, 1000), 5, 1)
    yield top_k(draw(F32, ANY, 50257), 50, 1)
    yield top_k(draw(F32, ANY), 1000, 0)
    yield top_k(draw(F32, ANY, 7), 2, 1)
    yield top_k(draw(F32, 80, ANY), 3, 0)
    yield top_k(draw(F32, ANY, 1009), 1009, 1)
    for x in (draw(F32, ANY), draw("int64", ANY)):
        yield top_k(x, x.shape[0], 0)
    for dtype in OTHERS:
        yield top_k(draw(dtype, ANY, ANY), 10, 1)


def _moves(draw: Draw) -> Iterator[Workload]:
    for dtype in ("uint8", F32):
        for inner in (2, 3, 5, 7):
            yield permute(draw(dtype, ANY, inner), 1, 0)
            yield permute(draw(dtype, inner, ANY), 1, 0)
        yield permute(draw(dtype, ANY, ANY, 3), 1, 0, 2)
        yield from (flip(draw(dtype, ANY, ANY, 3), axis) for axis in (1, 2))
    yield from (permute(draw(dtype, ANY, ANY), 1, 0) for dtype in (F32, *OTHERS))
    for rank in (3, 4, 5, 6):
        yield permute(draw(F32, *[ANY] * rank), *draw.random.sample(range(rank), rank))
    yield permute(draw(F32, ANY, ANY, 12, 64), 0, 2, 1, 3)
    yield permute(draw(F32, ANY, 3, 3), 0, 2, 1)
    yield permute(draw("float16", ANY, 3, 7), 0, 2, 1)
    yield from (to_blocks(draw(F32, ANY, 48, ANY, ANY).shape, block) for block in (8, 16))
    yield to_planes(draw("uint8", 1, ANY, ANY, 3).shape)
    yield from (cast(x, F32) for x in draw.views())
    yield from (cast(draw(F32, ANY), dtype) for dtype in ("float16", "bfloat16", "float64"))
    yield from (cast(draw(dtype, ANY), F32) for dtype in ("float16", "uint8", "int64"))


def _maps(draw: Draw) -> Iterator[Workload]:
    for dtype in (F32, *OTHERS):
        x, narrow = draw(dtype, ANY, ANY), draw(dtype, ANY, 3)
        yield combine("add", x, x)
        yield combine("greater", x, Input(dtype, ()))
        yield combine("multiply", narrow, Input(dtype, (3,)))
        yield combine("subtract", narrow, Input(dtype, (narrow.shape[0], 1)))
    x = draw(F32, ANY, ANY)
    yield combine("max", x, Input(F32, x.shape[::-1], view=lambda x: x.T, remark="transposed"))


def _indexing(draw: Draw) -> Iterator[Workload]:
    unordered = functools.partial(scatter, unordered=True)  # As the peers' are.
    for x in (draw(F32, ANY), draw(F32, ANY, 3), draw("float16", ANY, 256), draw("int64", ANY, 7)):
        yield gather(x, 0, x.shape[0])
    yield gather(Input("uint8", (256,)), 0, draw("int64", ANY).shape[0])
    yield gather(draw("uint8", ANY, 4), 1, 3)
    yield gather(draw(F32, ANY, 2003), 1, 1009)
    yield from (gather_elements(draw(F32, ANY, ANY), axis) for axis in (0, 1))
    for dtype in (F32, "float16", "int64"):
        (count,), rows = draw("int64", ANY).shape, draw(dtype, ANY, 5)
        yield unordered("add", Input(dtype, (count // 100,)), count, (count // 100,))
        yield unordered("add", Input(dtype, (count,)), count, (1,))
        yield scatter("max", rows, 3 * rows.shape[0], rows.shape[:1])
    (count,), rows = draw("int64", ANY).shape, draw(F32, ANY, 64)
    yield unordered("add", Input("int64", (256,)), count, (256,))
    yield unordered("add", rows, 3 * rows.shape[0], (1,))


def _functions(draw: Draw) -> Iterator[Workload]:
    yield from (
        unary(op, draw(F32, ANY)) for op in ("abs", "sqrt", "exp", "log", "sigmoid", "tanh")
    )
    yield from (unary("sigmoid", draw(dtype, ANY)) for dtype in ("float16", "bfloat16"))
    for dtype in (F32, "float16", "uint8"):
        x = draw(dtype, ANY, ANY)
        yield where(x, x if dtype != "float16" else Input(dtype, ()))
    for axis, x in enumerate([draw(F32, ANY, ANY), draw(F32, ANY, ANY)]):
        yield concat(x, x, axis)
    x = draw(F32, ANY, 4)
    yield concat(x, Input(F32, (x.shape[0], 1)), 1)
    yield from (softmax(draw(F32, ANY, inner), 1) for inner in (2, 7, 101, 1000, 50257))
    yield softmax(draw(F32, ANY, ANY), 0)
    yield softmax(draw(F32, 2, 21, ANY), 1)
    yield from (softmax(draw(dtype, ANY, ANY), 1) for dtype in ("float16", "bfloat16"))


def _products(draw: Draw) -> Iterator[Workload]:
    for dtype, queries in ((F32, 1), (F32, 7), (F32, 61), ("float16", 1), ("float16", 61)):
        yield matmul(Input(dtype, (queries, 384)), draw(dtype, ANY, 384), transpose_b=True)
    x = draw(F32, ANY, ANY)
    yield matmul(Input(F32, (1, x.shape[0])), x)
    yield matmul(x, Input(F32, (x.shape[1], 257)))
    yield matmul(Input(F32, (20, 32)), draw(F32, 32, ANY))
    yield matmul(draw(F32, ANY, 3), Input(F32, (3, 3)))
    yield from (matmul(x, x) for x in (draw(F32, ANY, 4, 4), draw(F32, ANY, 64, 64)))


def _pictures(draw: Draw) -> Iterator[Workload]:
    for mode in ("bilinear", "nearest"):
        yield resize(draw(F32, 1, ANY, 61, 83), (149, 211), mode)
        yield resize(draw(F32, 1, ANY, 401, 601), (163, 251), mode)
    for dtype in ("uint8", F32):
        yield blur(draw(dtype, ANY, ANY), "gaussian", 5)
        yield blur(draw(dtype, ANY, ANY), "box", 15)
        yield from (dilate(draw(dtype, ANY, ANY), side) for side in (3, 15))


def _chains(draw: Draw) -> Iterator[Workload]:
    yield from (chains.distance(draw(dtype, ANY, ANY), 1) for dtype in (F32, "float16"))
    yield chains.distance(draw(F32, ANY, ANY), 0)
    yield chains.distance(draw(F32, ANY, 3), 1)
    yield from (chains.swish(draw(dtype, ANY)) for dtype in (F32, "bfloat16"))
    yield chains.standardize(draw(F32, ANY, ANY))
    yield chains.changed_pixels(draw("uint8", ANY, ANY))
    yield chains.masked_sum(draw(F32, ANY, 128, 384))
    yield from (chains.likeliest(draw(F32, ANY, inner), 5) for inner in (1000, 21843))
    yield chains.best_scores(draw(F32, ANY, 27300), 100)
    yield chains.nearest(7, draw(F32, ANY, 384), 10)
    yield chains.grown_peak(draw(F32, 1, ANY, 61, 83), (149, 211))


def sweep(seed: int, least_bytes: int) -> Iterator[Workload]:
    draw = Draw(seed, least_bytes)
    families = (_reductions, _selections, _moves, _maps, _indexing)
    for family in (*families, _functions, _products, _pictures, _chains):
        yield from family(draw)
