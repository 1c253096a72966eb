"""Has a worker run a unittest file, and decides which of its tests become rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.arrays import digest_of
from ...core.checks import unresolved
from ...core.compare.runs import Failure
from ...core.graphs.subgraphs import Extractor, structure
from ...wire.capture_files import Call, read_calls, read_facts, read_graph
from ...wire.unit_test_files import CaptureTests, read_outcomes, write_outcome
from ..planning.tasks import Task
from ..processes.worker_pool import WorkerPool
from .script_capture import ONLY_DECOMPOSED, add_check, is_checked_eagerly, what_is_missing
from .script_process import script_request

NOTHING_COMPILED = "None of the file's tests runs a paddle.jit.to_static function."


@dataclass(frozen=True)
class RowFiles:
    """The location of one row's capture, or the reason why it has none."""

    name: str
    folder: Path
    calls: Sequence[Call] = ()
    failure: Failure | None = None
    skip_reason: str | None = None


def capture_unit_tests(task: Task, pool: WorkerPool, folder: Path) -> Failure | None:
    """Capture the tests of a file.

    If a test kills its worker, its row fails and a new worker runs the rest.
    """
    assert task.test_prefix
    setup = task.setup
    skips = task.model.skip if isinstance(task.model.skip, dict) else {}
    script = replace(script_request(task, folder), look_ahead=math.inf)
    request = CaptureTests(task.target, script, task.test_prefix, task.chosen_tests, skips)
    while isinstance(
        answer := pool.ask("capture", task.capturing, setup.device, request, setup.deadlines), Failure
    ):
        unfinished = {
            path: outcome for path, outcome in read_outcomes(folder).items() if not outcome.has_ended
        }
        if not unfinished:
            return replace(answer, message=f"The test file could not be imported: {answer.message}")
        failure = replace(answer, message=f"The test could not be run on plain kernels: {answer.message}")
        for path, outcome in unfinished.items():
            write_outcome(path, replace(outcome, has_ended=True, failure=failure))
    if answer:
        pool.worker("capture", task.capturing, setup.device).close()
    for path in read_outcomes(folder):
        if any(call.decomposed_gradients for call in read_calls(path)) and not is_checked_eagerly(path):
            add_check(path, unresolved("inner_gradients", ONLY_DECOMPOSED))
    return None


def rows_of_tests(task: Task, pool: WorkerPool, folder: Path) -> list[RowFiles]:
    """Return a row for each test that compiled, failed or was skipped, or else one row for the file."""
    mask = pool.log.secrets.mask
    rows = []
    for path, outcome in read_outcomes(folder).items():
        name = f"{task.test_prefix}{outcome.name}]" if outcome.name else task.rows[0]
        if failure := outcome.failure:
            rows.append(RowFiles(name, path, failure=replace(failure, message=mask(failure.message))))
        elif outcome.skip_reason:
            rows.append(RowFiles(name, path, skip_reason=outcome.skip_reason))
        elif read_facts(path):
            missing = what_is_missing(task, path, pool, "test")
            calls = [] if missing else _without_repeats(read_calls(path))
            rows.append(RowFiles(name, path, calls, Failure("config", missing) if missing else None))
    if rows:
        return rows
    if task.model.is_glob:
        return [RowFiles(task.rows[0], folder, skip_reason=NOTHING_COMPILED)]
    return [
        RowFiles(task.rows[0], folder, failure=Failure("config", f"{NOTHING_COMPILED} Name another file."))
    ]


def _without_repeats(calls: Sequence[Call]) -> list[Call]:
    """Return the calls without those that repeat an earlier program on the same data.

    A test often runs one program with and without CINN. Here both runs use plain kernels, so they are equal.
    """
    distinct: dict[object, Call] = {}
    for call in calls:
        graph = read_graph(call.folder)
        whole = Extractor(graph, call.training).whole()
        data = digest_of(call.feeds[value].read() for value in whole.inputs if value in call.feeds)
        distinct.setdefault((structure(graph, whole), data), call)
    return list(distinct.values())
