"""Times calls from Python that run on a GPU, against PyTorch in the caller's process."""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tensormill
from servers import own_server
from timing import Call, Contender, heading, row, take_turns

# Tensormill's form takes the client, the input and `out`. PyTorch's takes the input and `out`.
Form = Callable[..., Any]

WORKLOADS: dict[str, tuple[tuple[int, ...], Form, Form]] = {
    "argmax f32 1x80x8400, axis 1": (
        (1, 80, 8400),
        lambda client, x, out: client.argmax(x, 1, out=out),
        lambda x, out: torch.argmax(x, 1, out=out),
    ),
    "argmax f32 2x19x509x1021, axis 1": (
        (2, 19, 509, 1021),
        lambda client, x, out: client.argmax(x, 1, out=out),
        lambda x, out: torch.argmax(x, 1, out=out),
    ),
    "sum f32 37x61x53x67, axes 0 and 2": (
        (37, 61, 53, 67),
        lambda client, x, out: client.sum(x, (0, 2), out=out),
        lambda x, out: torch.sum(x, (0, 2), out=out),
    ),
    "transpose f32 23x41x59x101 by 0, 2, 3, 1": (
        (23, 41, 59, 101),
        lambda client, x, out: client.transpose(x, (0, 2, 3, 1), out=out),
        lambda x, out: _moved(x.permute(0, 2, 3, 1), out),
    ),
}


def _moved(view: Any, out: Any) -> Any:
    return view.contiguous() if out is None else out.copy_(view)


def compare(client: tensormill.Client, name: str, on_gpu: bool, rounds: int) -> None:
    shape, ours, theirs = WORKLOADS[name]
    host = torch.from_numpy(np.random.default_rng(0).random(shape, np.float32))
    expected = theirs(host, None)
    wait = torch.cuda.synchronize if on_gpu else lambda: None

    x, out = client.empty(shape, np.float32), client.empty(expected.shape, expected.numpy().dtype)
    x[:] = host.numpy()
    source, target = (
        tensormill.Resident(f"{name}: {end}", location="gpu" if on_gpu else "host", transient=True)
        for end in ("x", "out")
    )
    client.put_resident(source, x)

    pinned = [t.pin_memory() if on_gpu else t.clone() for t in (host, torch.zeros_like(expected))]
    card = [t.to("cuda" if on_gpu else "cpu", copy=True) for t in pinned]

    def on_card() -> None:
        theirs(*card)
        wait()

    def from_pinned() -> None:
        theirs(card[0].copy_(pinned[0], non_blocking=True), card[1])
        pinned[1].copy_(card[1], non_blocking=True)
        wait()

    calls: list[Call] = [lambda: ours(client, source, target), on_card]
    calls += [lambda: ours(client, x, out), from_pinned]
    timed = [Contender(name, itertools.repeat(call)) for call in calls]
    take_turns(timed, rounds=1, turn_seconds=0.2)  # Lets the server register the memory.
    take_turns(timed, rounds, turn_seconds=0.05)
    for result in (client.get_resident(target), out, pinned[1].numpy()):
        if not np.allclose(result, expected.numpy(), rtol=1e-4):
            raise SystemExit(f"a result is wrong for {name}")
    client.delete_resident(source)
    client.delete_resident(target)
    pairs = [(a, b, f"{a.median / b.median:.2f}") for a, b in (timed[:2], timed[2:])]
    row(name, f"{x.nbytes / 1e6:.0f}", *pairs[0], *pairs[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6, help="turns that each contender gets")
    parser.add_argument("--gpu-module", default="", help='a path, or "none" to try it on the CPU')
    flags = parser.parse_args()
    on_gpu = flags.gpu_module != "none"
    with own_server(gpu_module=flags.gpu_module) as (client, _):
        print(f"{client.info().devices[-1].description}. PyTorch {torch.__version__}.")
        print(
            "Medians in µs, ± half the interquartile range. A ratio is our time over PyTorch's.\n"
        )
        columns = ("resident to resident", "PyTorch, on the card", "ratio")
        heading("work", "MB", *columns, "host to host", "PyTorch, from pinned memory", "ratio")
        placed = client.with_options(placement="gpu" if on_gpu else "cpu")
        for name in WORKLOADS:
            compare(placed, name, on_gpu, flags.rounds)


if __name__ == "__main__":
    main()
