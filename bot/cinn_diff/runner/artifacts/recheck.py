"""Runs the saved faults of a run on any Paddle: as plain calls if it can, or else by `repro.py`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CannotJudge
from ...core.pipelines import STATIC, Pipeline
from ...core.results import Fault
from ...formats.results_file import read_results
from ..processes.child_process import Child
from ..processes.worker_client import BOOT, START_SECONDS
from ..processes.worker_pool import WorkerPool
from .fault_files import REPRO, REPRO_DATA, run_script
from .one_file_test import TEST_FILES
from .reproduce import EXIT_STATUS, Reproduction

DRIVER = BOOT.with_name("run_tests.py")
OUTCOMES = {status: outcome for outcome, status in EXIT_STATUS.items()}


@dataclass(frozen=True, eq=False)
class SavedFault:
    name: str
    # None for a fault that left no files.
    folder: Path | None = None
    reproduction: Reproduction | None = None

    @property
    def test(self) -> Path | None:
        return next(self.folder.glob(f"{TEST_FILES}.py"), None) if self.folder else None

    @property
    def pipeline(self) -> Pipeline:
        """A test runs with none of the config's variables but its flags."""
        assert self.reproduction
        candidate = self.reproduction.candidate
        return Pipeline(candidate.name, env=tuple(it for it in candidate.env if it[0].startswith("FLAGS_")))


def saved_faults(folder: Path) -> list[SavedFault]:
    """Those of a run, or the one whose folder it is."""
    if (folder / REPRO).is_file():
        return [_saved(folder.name, folder)]
    found: dict[object, SavedFault] = {}
    for row in read_results(folder / "results.json").models:
        for fault in row.faults or [Fault(None, None, [])] * (row.verdict == "fail"):
            what = [(fault.op or "not located").removeprefix("pd_op."), fault.phase, fault.symptom]
            name = f"{row.name}: {' '.join(filter(None, what))}"
            own = (folder / fault.repro).resolve().parent if fault.repro else None
            # What is excused for being on the base leaves no files, and is nobody's to mend.
            if own and own.is_relative_to(folder):
                found.setdefault(own, _saved(name, own))
            elif fault.known_reason is None:
                found[len(found)] = SavedFault(name)
    if not found:
        raise CannotJudge(f"The run in {folder} has no fault to check again.")
    return list(found.values())


def _saved(name: str, folder: Path) -> SavedFault:
    with suppress(OSError, ValueError, KeyError, TypeError, CannotJudge):
        return SavedFault(name, folder, Reproduction.read(folder / REPRO_DATA))
    return SavedFault(name)


def recheck(faults: Sequence[SavedFault], pool: WorkerPool) -> list[str]:
    """`good`, `bad` or `unusable` for each."""
    outcomes = dict.fromkeys(faults, "unusable")
    tested = sorted((it for it in faults if it.test), key=lambda it: repr(it.pipeline))
    for _, alike in itertools.groupby(tested, lambda it: it.pipeline):
        group = list(alike)
        outcomes.update(zip(group, _run_tests(group, pool), strict=True))
    for fault in faults:
        if outcomes[fault] == "unusable" and fault.folder and fault.reproduction:
            status = run_script(pool, fault.reproduction, fault.folder / REPRO, Pipeline(STATIC.name))
            outcomes[fault] = OUTCOMES.get(-1 if status is None else status, "unusable")
    return list(outcomes.values())


def _run_tests(faults: Sequence[SavedFault], pool: WorkerPool) -> Iterator[str]:
    """They share a process until one ends it. That one gets a process of its own, since another may have
    damaged the heap."""
    while faults:
        states = _states(faults, pool)
        finished = [state for state in states if state != "candidate"]
        if not finished:
            finished = ["bad" if states else "unusable"]
        yield from finished
        faults = faults[len(finished) :]


def _states(faults: Sequence[SavedFault], pool: WorkerPool) -> list[str]:
    assert faults[0].reproduction
    deadlines, file = faults[0].reproduction.setup.deadlines, pool.new_folder() / "states"
    file.touch()
    command = [pool.python, "-B", str(DRIVER), str(file), *(str(fault.test) for fault in faults)]
    child = Child(command, pool.environment(faults[0].pipeline), pool.scratch)
    size, limit = 0, time.monotonic() + START_SECONDS + deadlines.compile + deadlines.run
    try:
        while child.exit_status is None and time.monotonic() < limit:
            child.wait(limit, pool.log, until=lambda: file.stat().st_size > size)
            if size < (size := file.stat().st_size):
                limit = time.monotonic() + deadlines.compile + deadlines.run
    finally:
        child.end()
    return file.read_text().split()
