"""Checks that a runner is fit to measure: its Paddle, GPU and disk, and that a wrong result is caught."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.compare.probe import Prober
from ...core.compare.runs import Failure
from ...core.compare.verdict import compare_whole
from ...core.graphs.subgraphs import Subgraph
from ...core.pipelines import PRIM, Pipeline
from ...core.search.locate import Reducer, Search
from ...wire.capture_files import TENSORS
from ...wire.requests import Workload
from ...wire.tensors import append_tensor
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.devices import ReadWriteLock, visible_gpus
from ..processes.subgraph_runner import WorkerSubgraphRunner
from ..processes.worker_pool import WorkerPool
from ..stages.capture import identify, unavailable
from ..stages.job import Job, RunPlan
from ..stages.replay import Replay
from ..stages.run_task import Depth, run_task
from ..suites.single_model import SEARCH_SECONDS, single_task

LEAST_FREE_GB = 5
SHARED_MEMORY = Path("/dev/shm")
LEAST_SHARED_BYTES = 1 << 30
PLANTED_FACTOR = 1.05


@dataclass(frozen=True)
class Observation:
    subject: str
    # None when it could not be tried here.
    healthy: bool | None
    detail: str

    def __str__(self) -> str:
        mark = {True: "ok  ", False: "FAIL", None: "skip"}[self.healthy]
        return f"{mark}  {self.subject}: {self.detail}"


class TamperedRunner(WorkerSubgraphRunner):
    """Gives the candidate one weight that is a little off, wherever a subgraph reads it."""

    weight: int
    tampered: Pipeline

    def workload(self, subgraph: Subgraph, pipeline: Pipeline, out: Path) -> Workload | Failure:
        """Return the usual workload, with the chosen weight scaled for the tampered pipeline."""
        workload = super().workload(subgraph, pipeline, out)
        if isinstance(workload, Failure) or self.weight not in subgraph.inputs or pipeline != self.tampered:
            return workload
        wrong = append_tensor(out / TENSORS, workload.feeds[self.weight].read() * PLANTED_FACTOR)
        return replace(workload, feeds=workload.feeds | {self.weight: wrong})


def check_runner(
    pool: WorkerPool,
    candidate: str,
    further: Callable[[WorkerPool, str, bool], Iterator[Observation]] | None = None,
) -> Iterator[Observation]:
    """Yield the basic checks, then those of `further`, which gets the candidate and whether a GPU is used."""
    yield from _disks()
    yield from _shared_memory()
    task = _small_model(candidate)
    environment = identify(task, pool)
    failure = unavailable(task, pool)
    if not environment:
        yield Observation("Paddle", False, failure.message if failure else "Paddle did not start.")
        return
    yield Observation(
        "Paddle", True, f"{environment.paddle}, commit {environment.commit}, Python {environment.python}"
    )
    on_gpu = environment.device == "gpu"
    needed = "" if task.candidate.kind.device == "gpu" else f"; {candidate} does not need it"
    yield Observation(
        "GPU", on_gpu or bool(needed), f"{environment.device_name}" if on_gpu else f"none in use{needed}"
    )
    yield Observation(
        "CINN",
        environment.cinn or bool(needed),
        "built in" if environment.cinn else f"not in this build{needed}",
    )
    if failure:
        yield Observation(f"Pipeline {candidate}", False, failure.message)
        # The rest still shows whether the engine works here.
        task = _small_model(PRIM.name)
    yield from _self_test(task, pool)
    if further:
        yield from further(pool, task.candidate.name, on_gpu)


def job_on(pool: WorkerPool) -> Job:
    """Return a job that uses this pool, has no base, and writes to the pool's scratch folder."""
    return Job(RunPlan(pool.scratch, pool.python, SearchBudget(SEARCH_SECONDS)), pool, None, ReadWriteLock())


def _disks() -> Iterator[Observation]:
    """Check the free space in the temporary folder and in the current folder."""
    for folder in dict.fromkeys((tempfile.gettempdir(), str(Path.cwd()))):
        free = shutil.disk_usage(folder).free / 1e9
        advice = (
            "" if free >= LEAST_FREE_GB else f"; free {LEAST_FREE_GB} GB, or point TMPDIR at a larger disk"
        )
        yield Observation("Disk", not advice, f"{free:.0f} GB free in {folder}{advice}")


def _shared_memory() -> Iterator[Observation]:
    """Check the memory through which NCCL connects ranks. A machine with one GPU runs none."""
    if len(visible_gpus()) > 1 and SHARED_MEMORY.is_dir():
        size = shutil.disk_usage(SHARED_MEMORY).total
        advice = (
            "" if size >= LEAST_SHARED_BYTES else "; NCCL needs more, so give the container --shm-size=32g"
        )
        yield Observation("Shared memory", not advice, f"{size >> 20:,} MiB in {SHARED_MEMORY}{advice}")


def _small_model(candidate: str) -> Task:
    """Return the task of the builtin `llama` model under this candidate."""
    return single_task("doctor", {"name": "llama", "builtin": "llama", "candidate": candidate}, Path.cwd())


def _self_test(task: Task, pool: WorkerPool) -> Iterator[Observation]:
    """Check that the small model passes, and then that a planted difference is caught."""
    with run_task(task, job_on(pool), Depth.CLASSIFY) as (run,):
        row = run.result
        passed = row.verdict == "pass"
        detail = f"{row.rewrites} rewrites or kernels, max abs error {row.max_abs_error or 0:.1e}"
        yield Observation(
            f"Small model under {row.candidate}",
            passed,
            detail if passed else f"{row.status}. {row.message or ''}",
        )
        if passed:
            yield _planted_difference(run.captured.replays[0])


def _planted_difference(healthy: Replay) -> Observation:
    """Give the candidate a wrong weight, and check that the fault is traced to the right op."""
    extractor = healthy.extractor
    graph = healthy.graph
    task = healthy.task
    weights = [
        (node, value)
        for node in extractor.nodes
        for value in extractor.needs[node]
        if graph.values[value].parameter
    ]
    node, weight = weights[len(weights) // 2]
    runner = TamperedRunner(healthy.runner.pool, task.setup, extractor, healthy.call)
    runner.weight = weight
    runner.tampered = task.candidate
    prober = Prober(runner, extractor, task.candidate, task.rules)
    comparison = compare_whole(prober, runner.run_baseline(extractor.whole()))
    located = Reducer(prober, Search()).find_faults(comparison).located
    if comparison.status == "mismatch" and [found.culprit for found in located] == [node]:
        return Observation(
            "Planted difference",
            True,
            f"caught, and traced to {graph.ops[node].name} in {prober.count} probes",
        )
    return Observation(
        "Planted difference", False, f"not traced to its op (the status was {comparison.status})"
    )
