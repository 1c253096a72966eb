"""A worker pool for work outside a suite. It locks a GPU in the same way as a job."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .devices import claim_gpu, visible_gpus
from .worker_pool import WorkerPool, open_pool


@contextmanager
def open_locked_pool(python: str) -> Iterator[WorkerPool]:
    """Open a pool on one locked GPU, if the machine has GPUs. Wait until one is free.

    Without a fixed GPU, each worker would hold a CUDA context on every GPU.
    """
    gpus = visible_gpus()
    with (
        claim_gpu(gpus, lambda: True) if gpus else nullcontext() as gpu,
        open_pool(python, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}) as pool,
    ):
        yield pool
