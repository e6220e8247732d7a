"""Times whole jobs' kernels on an NVIDIA GPU, in batches that fill it, against PyTorch's."""

import argparse
import itertools
import statistics
from typing import Any

import numpy as np
import torch

from bridge import Backend, Library
from gpu_rig import race
from job_suite import JOBS, Job, agree
from servers import BUILD
from timing import Contender, heading, row


def compare(backend: Backend, job: Job) -> float:
    arrays = job.draw(np.random.default_rng(0), job.gpu_batch)
    inputs = [torch.from_numpy(x).cuda() for x in arrays]
    peers = [Contender("PyTorch", itertools.repeat(form(*inputs))) for form in job.pytorch]
    expected = next(peers[0].calls)()

    def allocate(shape: list[int], dtype: str) -> Any:
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")

    library, twins = Library(backend, "Tensormill"), dict(zip(map(id, arrays), inputs, strict=True))
    call = library.allocating(job.steps(library, *arrays), lambda x: twins[id(x)], allocate)
    ours = Contender("Tensormill", itertools.repeat(call))
    torch.cuda.synchronize()
    if not all(agree(next(each.calls)(), expected) for each in (ours, *peers)):
        raise SystemExit(f"the results differ for {job.name}")
    race([ours, *peers], seconds=0.15)
    peer = min(peers, key=lambda contender: contender.median)
    row(job.name, job.gpu_batch, peer, ours, f"{peer.median / ours.median:.2f}")
    return peer.median / ours.median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the jobs with this in their name")
    flags = parser.parse_args()
    module = BUILD / "lib" / "tensormill" / "libtensormill_cuda.so"
    backend = Backend(torch.Tensor.data_ptr, module=str(module), threads=1)
    print(f"{backend.description}. PyTorch {torch.__version__}.\n")
    heading("job", "batch", "PyTorch", "Tensormill", "speed-up")
    ratios = [compare(backend, job) for job in JOBS if flags.match in job.name]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}. Lowest: {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
