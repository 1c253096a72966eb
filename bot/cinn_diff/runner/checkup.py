"""Checks that a runner can judge: its Paddle, its GPU, its disk, and that a wrong result is caught."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.cut import Piece
from ..core.locate import Locator
from ..core.probe import Prober
from ..core.runs import Failure, Pipeline
from ..core.verdict import judge_whole
from ..wire.capture import TENSORS
from ..wire.messages import Workload
from ..wire.tensors import append_tensor
from .bench import WorkerBench
from .budget import Budget
from .check import checking, identify, unavailable
from .examine import Examination
from .lab import Lab
from .single import SEARCH_SECONDS, single_task
from .tasks import Task

LEAST_FREE_GB = 5
PLANTED_FACTOR = 1.05


@dataclass(frozen=True)
class Finding:
    subject: str
    healthy: bool
    detail: str


class TamperedBench(WorkerBench):
    """Gives the candidate one weight that is a little off, wherever a piece reads it."""

    weight: int
    tampered: Pipeline

    def workload(self, piece: Piece, pipeline: Pipeline, out: Path) -> Workload | Failure:
        workload = super().workload(piece, pipeline, out)
        if isinstance(workload, Failure) or self.weight not in piece.inputs or pipeline != self.tampered:
            return workload
        wrong = append_tensor(out / TENSORS, workload.feeds[self.weight].read() * PLANTED_FACTOR)
        return replace(workload, feeds=workload.feeds | {self.weight: wrong})


def check_runner(lab: Lab, candidate: str) -> Iterator[Finding]:
    yield from _disks()
    task = _small_model(candidate)
    environment = identify(task, lab)
    failure = unavailable(task, lab)
    if not environment:
        yield Finding("Paddle", False, failure.message if failure else "It did not start.")
        return
    yield Finding(
        "Paddle", True, f"{environment.paddle}, commit {environment.commit}, Python {environment.python}"
    )
    on_gpu = environment.device == "gpu"
    needed = "" if candidate == "cinn" else f"; {candidate} does not need it"
    yield Finding(
        "GPU", on_gpu or bool(needed), f"{environment.device_name}" if on_gpu else f"none in use{needed}"
    )
    yield Finding(
        "CINN",
        environment.cinn or bool(needed),
        "built in" if environment.cinn else f"not in this build{needed}",
    )
    if failure:
        yield Finding(f"Pipeline {candidate}", False, failure.message)
        # The rest still shows whether the engine works here.
        task = _small_model("prim")
    yield from _self_test(task, lab)


def _disks() -> Iterator[Finding]:
    for folder in dict.fromkeys((tempfile.gettempdir(), str(Path.cwd()))):
        free = shutil.disk_usage(folder).free / 1e9
        advice = (
            "" if free >= LEAST_FREE_GB else f"; free {LEAST_FREE_GB} GB, or point TMPDIR at a larger disk"
        )
        yield Finding("Disk", not advice, f"{free:.0f} GB free in {folder}{advice}")


def _small_model(candidate: str) -> Task:
    return single_task("doctor", {"name": "llama", "builtin": "llama", "candidate": candidate}, Path.cwd())


def _self_test(task: Task, lab: Lab) -> Iterator[Finding]:
    with checking(task, lab, Budget(SEARCH_SECONDS)) as (checked,):
        row = checked.row
        passed = row.verdict == "pass"
        detail = f"{row.rewrites} rewrites or kernels, max abs error {row.max_abs_error or 0:.1e}"
        yield Finding(
            f"Small model under {row.candidate}",
            passed,
            detail if passed else f"{row.status}. {row.message or ''}",
        )
        if passed:
            yield _planted_difference(checked.examinations[0])


def _planted_difference(healthy: Examination) -> Finding:
    cutter, graph, task = healthy.cutter, healthy.graph, healthy.task
    weights = [
        (node, value)
        for node in cutter.nodes
        for value in cutter.needs[node]
        if graph.values[value].parameter
    ]
    node, weight = weights[len(weights) // 2]
    bench = TamperedBench(healthy.bench.lab, task.setup, cutter, healthy.call)
    bench.weight, bench.tampered = weight, task.candidate
    prober = Prober(bench, cutter, task.candidate, task.rules)
    judgement = judge_whole(prober, healthy.reference)
    located = Locator(prober, [], lambda: True).find_faults(judgement).located
    if judgement.status == "mismatch" and [found.culprit for found in located] == [node]:
        return Finding(
            "Planted difference",
            True,
            f"caught, and traced to {graph.ops[node].name} in {prober.count} probes",
        )
    return Finding("Planted difference", False, f"not traced to its op (the status was {judgement.status})")
