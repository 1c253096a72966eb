"""Has a worker turn plans into cases. If eager mode crashes or hangs on a plan, only that case is lost."""

from __future__ import annotations

import pickle
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...cases.case import BuiltCase, Rejected
from ...cases.plans import Plan, SweepPlan
from ...core.compare.runs import Failure
from ...wire.requests import BuildCases
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool

# One small case takes milliseconds, once the device is warm.
BUILD_SECONDS = 60.0
# After this many crashes in a row, this machine probably cannot run the op. Each try costs a new process.
MAX_DEATHS = 3


def build_cases(plans: Sequence[Plan], task: Task, pool: WorkerPool) -> list[BuiltCase | Rejected] | Failure:
    """Return the built case or the rejection for each plan, or a Failure if the machine has a problem."""
    setup = task.setup
    built: list[BuiltCase | Rejected] = []
    deaths = 0
    deadlines = replace(setup.deadlines, capture=min(setup.deadlines.capture, BUILD_SECONDS))
    while rest := plans[len(built) :]:
        file = pool.new_folder() / "cases"
        request = BuildCases(tuple(rest), task.may_train, str(file))
        failure = pool.ask("capture", task.capturing, setup.device, request, deadlines)
        finished = list(_read(file))
        shutil.rmtree(file.parent)
        built += finished
        if failure and not (failure.blames_pipeline or failure.kind == "memory"):
            return failure
        if failure and len(built) < len(plans):
            fatal = plans[len(built)]
            deaths = 1 if finished else deaths + 1
            built.append(Rejected(f"eager mode failed: {failure.message}"))
            while deaths >= MAX_DEATHS and plans[len(built) :] and _same_op(fatal, plans[len(built)]):
                built.append(Rejected(f"eager mode failed on {MAX_DEATHS} cases of its op in a row"))
    return built


def _same_op(first: Plan, second: Plan) -> bool:
    """Return whether both plans are sweep cases of the same op."""
    return isinstance(first, SweepPlan) and isinstance(second, SweepPlan) and first.op == second.op


def _read(file: Path) -> Iterator[BuiltCase | Rejected]:
    """Yield the records that the worker wrote, up to the first that is incomplete."""
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), file.open("rb") as records:
        while True:
            yield pickle.load(records)
