"""Whole jobs: their data, Tensormill's steps, and the forms in which a process does them itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from timing import Array, Call

# Takes the inputs and gives a call, so that it can set aside memory. The call gives the results.
Form = Callable[..., Call]


@dataclass(frozen=True)
class Job:
    name: str
    # The inputs, for a batch of so many such jobs.
    draw: Callable[[np.random.Generator, int], Sequence[Array]]
    # Takes something with the client's ops, and the inputs.
    steps: Callable[..., Sequence[Any]]
    pytorch: Sequence[Form]
    gpu_batch: int
    kept_inputs: int = 0  # The last few are not written anew for each call.


def agree(results: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Roundings differ, so a few near ties may fall the other way."""
    for result, wanted in zip(results, expected, strict=True):
        x, y = (np.asarray(z.cpu() if torch.is_tensor(z) else z).ravel() for z in (result, wanted))
        if x.size != y.size:
            return False
        scale = float(np.abs(y).max()) if y.dtype.kind == "f" else 0
        if np.mean(~np.isclose(x, y, rtol=0, atol=1e-4 * scale)) > (0 if scale else 0.002):
            return False
    return True


def _normal(random: np.random.Generator, *shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def _plain(compute: Callable[..., Any]) -> Form:
    return lambda *inputs: lambda: compute(*inputs)


def _grown(x: Any, side: int) -> Any:
    return functional.interpolate(x, (side, side), mode="bilinear")


def _last(x: Any) -> Any:
    return x.contiguous(memory_format=torch.channels_last)


def _softmax_into(x: Any) -> Call:
    shares = torch.empty_like(x)
    return lambda: torch.softmax(x, 1, out=shares).topk(5)[::-1]


def _softmax_of_best(x: Any) -> Any:
    values, indices = x.topk(5)
    return indices, (values - x.logsumexp(1, keepdim=True)).exp()


def _sigmoid_of_best(x: Any) -> Any:
    values, indices = x.flatten(1).topk(100)
    return indices, values.sigmoid()


def _mask_steps(ops: Any, coefficients: Any, prototypes: Any, half: Any) -> Sequence[Any]:
    small = ops.unary(ops.matmul(coefficients, prototypes), "sigmoid")
    large = ops.resize(ops.reorder(small, reshape=(-1, 20, 160, 160)), (640, 640))
    return [ops.map(large, half, "greater")]


def _masks(coefficients: Any, prototypes: Any, _: Any) -> Any:
    return [_grown((coefficients @ prototypes).sigmoid_().view(-1, 20, 160, 160), 640) > 0.5]


def _search_into(queries: Any, gallery: Any) -> Call:
    scores = queries.new_empty(len(queries), len(gallery))
    return lambda: torch.mm(queries, gallery.T, out=scores).topk(10)[::-1]


def _search_across(queries: Any, gallery: Any) -> Any:
    return [x.T for x in (gallery @ queries.T).topk(10, 0)[::-1]]


def _search(name: str, queries: int, *, batches_queries: bool) -> Job:
    def draw(random: np.random.Generator, batch: int) -> Sequence[Array]:
        more_queries, more_rows = (batch, 1) if batches_queries else (1, batch)
        return _normal(random, queries * more_queries, 384), _normal(
            random, 100_000 * more_rows, 384
        )

    def steps(ops: Any, wanted: Any, gallery: Any) -> Any:
        return ops.top_k(ops.matmul(wanted, gallery, transpose_b=True), 10)

    return Job(name, draw, steps, [_search_into, _plain(_search_across)], 8, kept_inputs=1)


def _tokens(random: np.random.Generator, batch: int) -> Sequence[Array]:
    lengths = random.integers(8, 257, (64 * batch, 1, 1))
    mask = (np.arange(256)[:, None] < lengths).astype(np.int64)
    zero, tiny = np.array(0, np.float32), np.array(1e-12, np.float32)
    return mask, _normal(random, 64 * batch, 256, 384), zero, tiny


def _pool_steps(ops: Any, mask: Any, tokens: Any, zero: Any, tiny: Any) -> Sequence[Any]:
    """The steps of pipelines/mean_embeddings.txtpb."""
    sums = ops.sum(ops.where(ops.reorder(mask, dtype="bool"), tokens, zero), 1)
    lengths = ops.map(ops.reduce(sums, "l2", 1, keepdims=True), tiny, "max")
    return [ops.map(sums, lengths, "divide")]


def _pool(mask: Any, tokens: Any, *_: Any) -> Any:
    """PyTorch's quickest form, although it needs the padding to be finite."""
    return [functional.normalize(torch.bmm(mask.mT.float(), tokens)[:, 0], dim=-1)]


def _chain_steps(ops: Any, a: Any, b: Any) -> Sequence[Any]:
    return [ops.sum(ops.map(ops.unary(ops.map(a, b, "subtract"), "abs"), a, "multiply"))]


def _chain_in_place(a: Any, b: Any) -> Call:
    work = torch.empty_like(a)
    return lambda: [torch.sub(a, b, out=work).abs_().mul_(a).sum()]


def _chain_by_dot(a: Any, b: Any) -> Call:
    work = torch.empty_like(a)
    return lambda: [torch.sub(a, b, out=work).abs_().dot(a)]


SEGMENTATION = Job(
    "logits to a 1024x1024 mask",
    lambda random, batch: [_normal(random, batch, 21, 128, 128)],
    lambda ops, x: [ops.argmax(ops.resize(x, (1024, 1024)), 1, dtype="uint8")],
    [
        _plain(lambda x: [_grown(x, 1024).argmax(1)]),
        _plain(lambda x: [_grown(x, 1024).max(1).indices]),
        _plain(lambda x: [_grown(_last(x), 1024).max(1).indices]),
    ],
    gpu_batch=8,
)
MASKS = Job(
    "20 instance masks",
    lambda random, batch: [
        _normal(random, batch, 20, 32),
        _normal(random, batch, 32, 160 * 160),
        np.array(0.5, np.float32),
    ],
    _mask_steps,
    [_plain(_masks)],
    gpu_batch=16,
)
JOBS = [
    SEGMENTATION,
    Job(
        "softmax and top 5",
        lambda random, batch: [_normal(random, 256 * batch, 21843)],
        lambda ops, x: ops.top_k(ops.softmax(x, 1), 5),
        [_softmax_into, _plain(_softmax_of_best)],
        gpu_batch=16,
    ),
    MASKS,
    Job(
        "sigmoid and top 100",
        lambda random, batch: [_normal(random, 8 * batch, 300 * 91) - np.float32(4)],
        lambda ops, x: ops.top_k(ops.unary(x, "sigmoid"), 100),
        [_plain(lambda x: x.sigmoid().topk(100)[::-1]), _plain(_sigmoid_of_best)],
        gpu_batch=256,
    ),
    _search("top 10 in a gallery, 64 queries", 64, batches_queries=True),
    _search("top 10 in a gallery, 1 query", 1, batches_queries=False),
    Job("masked mean and L2 norm", _tokens, _pool_steps, [_plain(_pool)], gpu_batch=16),
    Job(
        "subtract, abs, multiply and sum",
        lambda random, batch: list(random.random((2, 6_000_000 * batch), np.float32)),
        _chain_steps,
        [_chain_in_place, _chain_by_dot],
        gpu_batch=16,
    ),
]
