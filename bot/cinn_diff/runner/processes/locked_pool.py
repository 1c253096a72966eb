"""A pool for work outside a suite, which takes a GPU in the way that a job does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .devices import claim_gpu, visible_gpus
from .worker_pool import WorkerPool, open_pool


@contextmanager
def open_locked_pool(python: str) -> Iterator[WorkerPool]:
    """Waits for a free GPU, if there are any. Unpinned, each worker would hold a context on all of them."""
    gpus = visible_gpus()
    with (
        claim_gpu(gpus, lambda: True) if gpus else nullcontext() as gpu,
        open_pool(python, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}) as pool,
    ):
        yield pool
