"""Workers that are the ranks of one model. They get each request together, and they end together."""

from __future__ import annotations

import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from ...core.compare.runs import Failure
from ...core.pipelines import Pipeline
from ...wire.requests import Answer, Identify, Request
from .devices import claim_more_gpus, pinned_by_index, visible_gpus
from .subgraph_runner import Setup
from .worker_client import WorkerClient
from .worker_log import Log
from .worker_pool import WorkerPool

LOOPBACK = "127.0.0.1"
# When a rank dies, the other ranks lose their connection and may report their own failure first.
SECONDS_TO_FIND_THE_CAUSE = 2.0


@dataclass(frozen=True)
class Ranks:
    """The number of a model's ranks, and the GPUs on which they run."""

    count: int
    # One GPU for each rank. It is empty on a CPU.
    gpus: Sequence[str] = ()


@contextmanager
def claim_ranks(pool: WorkerPool, setup: Setup, count: int) -> Iterator[Ranks | Failure]:
    """Lock a GPU for each rank if GPUs are used, and yield the ranks or why they cannot run."""
    where = pool.ask("baseline", setup.baseline, setup.device, Identify(), setup.deadlines)
    if isinstance(where, Failure):
        yield where
    elif where.device != "gpu":
        yield Ranks(count)
    elif not pool.gpu or count > len(visible_gpus()):
        message = (
            f"world_size: {count} needs {count} GPUs, and this runner has {len(visible_gpus())}. "
            "Lower it, or set device: cpu."
        )
        yield Failure("config", message)
    else:
        # Another job may use this GPU during the wait.
        pool.close()
        with claim_more_gpus(pool.gpu, count) as gpus:
            yield Ranks(count, gpus)


class RankGroup:
    def __init__(self, pool: WorkerPool, setup: Setup, workers: Sequence[WorkerClient]) -> None:
        self._pool = pool
        self._setup = setup
        self._workers = workers

    def ask(self, requests: Sequence[Request[Answer]]) -> list[Answer] | Failure:
        """Send each rank its request, and return the answers or the first failure.

        A failure kills all the ranks, because the others may be waiting for the rank that failed.
        """
        logs = [Log() for _ in self._workers]
        with ThreadPoolExecutor(len(self._workers)) as threads:
            asked = [
                threads.submit(worker.ask, request, self._setup.deadlines, log)
                for worker, request, log in zip(self._workers, requests, logs, strict=True)
            ]
            try:
                failure = _first_failure(asked)
            finally:
                if not all(future.done() for future in asked):
                    for worker in self._workers:
                        worker.kill()
        for rank, log in enumerate(logs):
            self._pool.log.add(f"--- rank {rank} ---\n".encode() + log.contents() if log.size else b"")
        return failure or [answer for future in asked if not isinstance(answer := future.result(), Failure)]


def _first_failure(asked: Sequence[Future[Answer | Failure]]) -> Failure | None:
    """Wait for the ranks, and return the failure most likely to be the cause, or None."""
    failures: list[tuple[int, Failure]] = []
    pending = set(asked)
    deadline = None
    while pending and (deadline is None or time.monotonic() < deadline):
        done, pending = wait(pending, deadline and deadline - time.monotonic(), FIRST_COMPLETED)
        failures += sorted(
            (asked.index(future), found) for future in done if isinstance(found := future.result(), Failure)
        )
        deadline = deadline or (time.monotonic() + SECONDS_TO_FIND_THE_CAUSE if failures else None)
    if not failures:
        return None
    rank, failure = min(failures, key=lambda pair: not pair[1].is_expensive)
    if failure.kind == "timeout":
        # The rank that hangs and those that wait for it look the same.
        return replace(failure, message=f"{failure.message} A rank may be waiting for another.")
    return replace(failure, message=f"{failure.message.rstrip('.')} (rank {rank}).")


@contextmanager
def open_ranks(pool: WorkerPool, setup: Setup, pipeline: Pipeline, ranks: Ranks) -> Iterator[RankGroup]:
    """Start a worker for each rank, and yield the group. Afterwards, end the workers and free their ports."""
    with ExitStack() as stack:
        ports = [stack.enter_context(_reserved_port()) for _ in range(ranks.count + 1)]
        shared = pool.environment(pipeline) | (pinned_by_index(ranks.gpus) if ranks.gpus else {})
        device = "gpu" if ranks.gpus else "cpu"
        workers = [
            stack.enter_context(
                closing(
                    WorkerClient(
                        pool.python, device, shared | _rank_variables(rank, ports, ranks), pool.scratch
                    )
                )
            )
            for rank in range(ranks.count)
        ]
        for worker in workers:
            worker.start()
        yield RankGroup(pool, setup, workers)


@contextmanager
def _reserved_port() -> Iterator[int]:
    """Yield a free port. It stays bound so that no other run gets it, but Paddle can still listen on it."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield held.getsockname()[1]


def _rank_variables(rank: int, ports: Sequence[int], ranks: Ranks) -> dict[str, str]:
    """Return the environment variables that paddle.distributed.launch would set for this rank."""
    master, *endpoints = (f"{LOOPBACK}:{port}" for port in ports)
    host, _, port = master.partition(":")
    return {
        "PADDLE_DISTRI_BACKEND": "nccl" if ranks.gpus else "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(ranks.count),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_MASTER": master,
        # Paddle prefers these two, which a cluster's own shell may have set.
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        **({"FLAGS_selected_gpus": str(rank)} if ranks.gpus else {}),
    }
