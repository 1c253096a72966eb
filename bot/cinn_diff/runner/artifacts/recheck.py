"""Runs the saved faults of a run on any Paddle: each on its own data, and then as its one-file test."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.compare.probe import Probe
from ...core.compare.runs import Failure
from ...core.errors import CannotJudge
from ...core.pipelines import Pipeline
from ...core.results import Fault
from ...formats.results_file import read_results
from ...wire.requests import Answer, CheckPipeline, Request, TryTest
from ..processes.worker_pool import WorkerPool
from .fault_files import REPRO, REPRO_DATA
from .one_file_test import TEST_FILES
from .reproduce import Reproduction, probe_fault


@dataclass(frozen=True, eq=False)
class SavedFault:
    name: str
    # None for a fault that left no files.
    folder: Path | None = None
    reproduction: Reproduction | None = None

    @property
    def test(self) -> Path | None:
        """Return the path of the fault's one-file test, or None if there is no such file."""
        return next(self.folder.glob(f"{TEST_FILES}.py"), None) if self.folder else None


def saved_faults(folder: Path) -> list[SavedFault]:
    """Return the faults of the run in `folder`, or the single fault if `folder` is a fault's own folder."""
    if (folder / REPRO).is_file():
        return [_saved(folder.name, folder)]
    found: dict[object, SavedFault] = {}
    for row in read_results(folder / "results.json").models:
        for fault in row.faults or [Fault(None, None, [])] * (row.verdict == "fail"):
            what = [(fault.op or "not located").removeprefix("pd_op."), fault.phase, fault.symptom]
            name = f"{row.name}: {' '.join(filter(None, what))}"
            own = (folder / fault.repro).resolve().parent if fault.repro else None
            # A pre-existing failure that is an expected failure has no files, and this change need not fix
            # it.
            if own and own.is_relative_to(folder):
                found.setdefault(own, _saved(name, own))
            elif fault.known_reason is None:
                found[len(found)] = SavedFault(name)
    if not found:
        raise CannotJudge(f"The run in {folder} has no fault to check again. Name a failed run's folder.")
    return list(found.values())


def _saved(name: str, folder: Path) -> SavedFault:
    """Read the fault saved in `folder`. If that fails, return a fault with no files."""
    with suppress(OSError, ValueError, KeyError, TypeError, CannotJudge):
        return SavedFault(name, folder, Reproduction.read(folder / REPRO_DATA))
    return SavedFault(name)


def recheck(fault: SavedFault, pool: WorkerPool) -> Probe:
    """Run a saved fault on the pool's Paddle, and return a probe that says whether it still fails."""
    had_workers = pool.has_workers
    probe = _probe(fault, pool)
    if had_workers and probe.failure and probe.failure.is_expensive:
        # An earlier fault may have damaged the memory of the process that died.
        pool.close()
        probe = _probe(fault, pool)
    return probe


def _probe(fault: SavedFault, pool: WorkerPool) -> Probe:
    """Run the fault's saved subgraph, and then its one-file test.

    Only the subgraph can show that the fault is fixed, because the test has smaller and simpler inputs.
    """
    if not (fault.folder and fault.reproduction):
        return Probe("unusable", failure=Failure("config", "The run saved no reproducer for this fault."))
    try:
        _, probe = probe_fault(fault.folder / REPRO_DATA, pool)
    except (CannotJudge, OSError, ValueError, KeyError, TypeError) as problem:
        probe = Probe(
            "unusable", failure=Failure("config", f"Its failing subgraph could not be run: {problem}")
        )
    if probe.outcome != "bad" and fault.test:
        failure = _test_failure(fault.test, fault.reproduction, pool)
        if failure and failure.blames_pipeline:
            return Probe("bad", failure=failure)
    return probe


def _test_failure(test: Path, reproduction: Reproduction, pool: WorkerPool) -> Failure | None:
    """Return how the candidate fails a one-file test, or None if it passes or the test cannot run here."""
    setup = reproduction.setup
    # Of the config's variables, a test gets only the flags.
    flags = tuple(pair for pair in reproduction.candidate.env if pair[0].startswith("FLAGS_"))
    pipeline = Pipeline(reproduction.candidate.name, env=flags)

    def failure_of(request: Request[Answer]) -> Failure | None:
        """Send a request to the candidate's worker, and return its Failure, or None."""
        answer = pool.ask("candidate", pipeline, setup.device, request, setup.deadlines)
        return answer if isinstance(answer, Failure) else None

    failure = failure_of(TryTest(str(test)))
    # The test of an inferred shape runs on any Paddle, whatever the candidate was.
    if not failure or failure.kind == "inferred_shape":
        return failure
    can_run = not (
        failure_of(CheckPipeline(reproduction.candidate))
        or failure_of(TryTest(str(test), baseline_only=True))
    )
    return failure if can_run else None
