"""The first stage: records a task's programs, with their real inputs and weights, under one Paddle."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ...core.arrays import HALF_PRECISION
from ...core.checks import Check
from ...core.compare.difference import Difference
from ...core.compare.runs import Failure
from ...core.graphs.graph import Graph
from ...core.pipelines import Pipeline
from ...core.resize import Size
from ...core.results import Environment
from ...core.rows.model_row import CaptureResult
from ...core.search.eager_difference import crashed
from ...core.search.patterns import FaultPattern
from ...wire.capture_files import Call, ModelFacts, read_calls, read_facts, read_graph, write_facts
from ...wire.capture_request import Capture
from ...wire.requests import CheckPipeline, Identify, Request
from ..planning.tasks import Task
from ..processes.rank_group import claim_ranks, open_ranks
from ..processes.worker_environment import flag_notes
from ..processes.worker_pool import WorkerPool
from .replay import Replay, open_replay
from .script_capture import capture_script, training_folder
from .unit_test_capture import RowFiles, capture_unit_tests, rows_of_tests

MAX_REASONS = 3
TRAINING_GRAPH = "The script ran a training graph. Its outputs were compared, but not its gradients."


@dataclass(frozen=True)
class CapturedCall:
    replay: Replay
    # Whether to_static was compared with eager mode on the live model as a whole.
    checked_live: bool = False
    # The difference that this comparison found. Only the row's first call on each rank has it, so that it is
    # reported once.
    live_difference: Difference | None = None
    # Why the capture could not compare the model, or this call, with eager mode.
    eager_checks: Sequence[Check] = ()


@dataclass(frozen=True)
class CapturedRow:
    task: Task
    pool: WorkerPool
    # The folder holds the captures of all the task's rows.
    folder: Path
    result: CaptureResult
    calls: Sequence[CapturedCall]
    seconds: float

    @property
    def name(self) -> str:
        return self.result.spec.name

    @property
    def replays(self) -> list[Replay]:
        return [call.replay for call in self.calls]


@contextmanager
def capture(
    task: Task, pool: WorkerPool, patterns: Collection[FaultPattern] = ()
) -> Iterator[list[CapturedRow]]:
    """Capture a task, and yield one entry for each of its rows.

    The captured files last until the block ends.
    """
    scratch = pool.new_folder()
    folder = task.captured or scratch
    rows: list[CapturedRow] = []
    try:
        start = time.monotonic()
        notes = flag_notes(task.model.env | task.model.baseline_env | task.model.candidate_env)
        failure = unavailable(task, pool) or _record(task, pool, scratch, notes)
        files = _files_of_rows(task, pool, folder, failure)
        seconds = (time.monotonic() - start) / len(files)
        graph_in = cache(read_graph)
        empty = [row for row in files if any(_is_empty(call, graph_in(call.folder)) for call in row.calls)]
        for row in files:
            facts = [_masked(found, pool.log.secrets.mask) for found in read_facts(row.folder)]
            own_notes = [*notes, *(note for found in facts for note in found.notes)]
            if not task.may_train and any(call.training for call in row.calls):
                own_notes.append(TRAINING_GRAPH)
            calls = [replace(call, training=call.training and task.may_train) for call in row.calls]
            in_row = task.in_row(row.name)
            replays = [open_replay(in_row, pool, graph_in(call.folder), call, patterns) for call in calls]
            result = replace(
                _row_result(in_row, row.failure, facts, replays, own_notes),
                is_empty_size=row in empty and len(empty) < len(files),
                skip_reason=row.skip_reason,
            )
            rows.append(CapturedRow(in_row, pool, folder, result, _captured_calls(replays, facts), seconds))
        yield rows
    finally:
        for path in (scratch, training_folder(scratch)):
            shutil.rmtree(path, ignore_errors=True)
        if any(replay.graph.libraries for row in rows for replay in row.replays):
            # Custom ops cannot be unloaded, and the next model may have other ops with the same names.
            pool.close()


def identify(task: Task, pool: WorkerPool) -> Environment | None:
    """Return the version and device of the pool's Paddle. This also starts the task's workers in parallel."""
    setup = task.setup
    pool.worker("baseline", setup.baseline, setup.device).start()
    is_in_worker = task.source.loader or task.test_prefix
    if is_in_worker and not task.captured and (task.model.world_size or 1) == 1:
        pool.worker("capture", task.capturing, setup.device).start()
    answer = pool.ask("candidate", task.candidate, setup.device, Identify(), setup.deadlines)
    return None if isinstance(answer, Failure) else answer


def unavailable(task: Task, pool: WorkerPool) -> Failure | None:
    """Return why the pool's Paddle cannot run the task's candidate, or None if it can."""
    setup = task.setup
    return pool.ask("candidate", task.candidate, setup.device, CheckPipeline(task.candidate), setup.deadlines)


def capture_request(task: Task, folder: Path) -> Capture:
    """Return the request that makes a worker capture the task's model into `folder`."""
    model = task.model
    return Capture(
        task.source.loader or "",
        task.target,
        str(folder),
        str(task.root),
        training=model.mode == "train",
        seed=model.seed,
        options=model.options,
        inputs=str(task.root / model.inputs) if model.inputs else None,
        sizes=_sizes(task),
        dynamic=model.dynamic,
        full_graph=model.full_graph,
        exported=any(kind.exports for kind in model.pipeline_kinds),
        decompose_gradients=task.candidate.kind.decomposes,
        amp=(model.amp.level, model.amp.dtype) if model.amp else None,
        second_set=model.second_set,
        eager_baseline=task.setup.baseline.kind.is_eager,
        # Cases have no state.
        live=not task.source.is_cases,
        # Eager mode shows no ops, so under AMP any of its results may have passed through half precision.
        rules=task.rules.in_half(model.amp.dtype) if model.amp else task.rules,
        world_size=model.world_size or 1,
    )


def _files_of_rows(task: Task, pool: WorkerPool, folder: Path, failure: Failure | None) -> list[RowFiles]:
    """Return the captured calls of each of the task's rows, or the failure for every row."""
    if failure:
        return [RowFiles(name, folder, failure=failure) for name in task.rows]
    if task.test_prefix:
        return rows_of_tests(task, pool, folder)
    calls = read_calls(folder)
    return [
        RowFiles(name, folder, [call for call in calls if call.row == place])
        for place, name in enumerate(task.rows)
    ]


def _is_empty(call: Call, graph: Graph) -> bool:
    """Return whether any input of the call has no elements."""
    return any(0 in stored.shape for stored in call.inputs(graph))


def _sizes(task: Task) -> tuple[Size, ...]:
    """Return the config's `batch_sizes` and `shapes` in the form that a worker takes."""
    sizes: list[Size] = list(task.model.batch_sizes)
    for entry in task.model.shapes:
        if isinstance(entry, dict):
            sizes.append({name: tuple(shape) for name, shape in entry.items()})
            continue
        nested = [tuple(shape) for shape in entry if isinstance(shape, list)]
        sizes.append(tuple(nested) or (tuple(size for size in entry if isinstance(size, int)),))
    return tuple(sizes)


def _record(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    """Capture the task's source into `folder`, and return any failure."""
    if task.captured:
        return None
    if task.test_prefix:
        return capture_unit_tests(task, pool, folder)
    if not task.source.loader:
        return capture_script(task, pool, folder, notes)
    request = capture_request(task, folder)
    failure = _ask_for_capture(task, pool, request)
    died_on = next((facts.live_call for facts in read_facts(folder) if facts.live_call), None)
    if failure and failure.kind == "crash" and died_on and request.world_size == 1:
        # Capture the programs again without the live call, so that their replay can find the crashing op.
        crash = replace(crashed(failure.message), call=died_on)
        shutil.rmtree(folder)
        if not (failure := _ask_for_capture(task, pool, replace(request, live=False))):
            write_facts(folder, replace(read_facts(folder)[0], differences=[crash] * len(task.rows)))
    if failure and failure.blames_pipeline:
        message = f"The model could not be captured, before any compiler ran: {failure.message}"
        return Failure(failure.kind, message, failure.log)
    return failure


def _ask_for_capture(task: Task, pool: WorkerPool, request: Capture) -> Failure | None:
    """Run the capture in a worker, or in a worker for each rank, and return any failure."""
    setup = task.setup
    if request.world_size > 1:
        ranks = range(request.world_size)
        requests = [replace(request, rank=rank, out=f"{request.out}/rank-{rank:04}") for rank in ranks]
        return ask_ranks(task, pool, task.capturing, requests)
    failure = pool.ask("capture", task.capturing, setup.device, request, setup.deadlines)
    if any(facts.patched_paddle for facts in read_facts(Path(request.out))):
        pool.worker("capture", task.capturing, setup.device).close()
    return failure


def ask_ranks(
    task: Task, pool: WorkerPool, pipeline: Pipeline, requests: Sequence[Request[Any]]
) -> Failure | None:
    """Start a worker for each rank, and give each its request."""
    with claim_ranks(pool, task.setup, len(requests)) as ranks:
        if isinstance(ranks, Failure):
            return ranks
        with open_ranks(pool, task.setup, pipeline, ranks) as group:
            answers = group.ask(requests)
    return answers if isinstance(answers, Failure) else None


def _masked(facts: ModelFacts, mask: Callable[[str], str]) -> ModelFacts:
    """Mask secrets in the texts that quote the model's own exceptions."""
    return replace(
        facts,
        fallbacks=facts.fallbacks and [mask(reason) for reason in facts.fallbacks],
        differences=[
            replace(found, message=mask(found.message)) if found and found.message else found
            for found in facts.differences
        ],
        checks=[
            replace(check, reason=mask(str(check.reason))) if check.outcome == "unresolved" else check
            for check in facts.checks
        ],
    )


def _row_result(
    task: Task,
    failure: Failure | None,
    facts: Sequence[ModelFacts],
    replays: Sequence[Replay],
    notes: Sequence[str],
) -> CaptureResult:
    """Summarise the capture of the task's single row, for its verdict and its report."""
    calls = [replay.call for replay in replays]
    results = (
        replay.graph.values[value]
        for replay in replays
        for node in replay.extractor.nodes
        for value in replay.extractor.gives[node]
    )
    return CaptureResult(
        task.spec(task.rows[0]),
        failure,
        input_shapes=[[list(at.shape) for at in replay.call.inputs(replay.graph)] for replay in replays],
        training=any(call.training for call in calls),
        half_precision=any(value.dtype in HALF_PRECISION for value in results),
        compiled_share=_compiled_share(facts),
        eager_reason=_eager_reason(facts),
        checks=[
            *(check for found in facts for check in found.checks),
            *(check for call in calls for check in call.checks),
        ],
        notes=[*(call.note for call in calls if call.note), *notes],
    )


def _captured_calls(replays: Sequence[Replay], facts: Sequence[ModelFacts]) -> list[CapturedCall]:
    """Pair each replay with what the capture found when comparing with eager mode."""
    checked = bool(facts) and all(found.checked_eagerly for found in facts)
    of_model = [check for found in facts for check in found.checks]
    unreported = {(fact.rank, row): found for fact in facts for row, found in enumerate(fact.differences)}
    return [
        CapturedCall(
            replay,
            checked,
            unreported.pop((replay.call.rank, replay.call.row), None),
            [check for check in (*of_model, *replay.call.checks) if check.name == "eager"],
        )
        for replay in replays
    ]


def _compiled_share(facts: Sequence[ModelFacts]) -> float | None:
    """Return the share of the weights that reached a captured graph.

    Each rank has its own weights, so the result is the lowest share of any process.
    """
    shares = (len({*fact.reached} & {*fact.weights}) / len(fact.weights) for fact in facts if fact.weights)
    return min(shares, default=None)


def _eager_reason(facts: Sequence[ModelFacts]) -> str | None:
    """Return why SOT ran parts of the model eagerly, or None if SOT was not used."""
    if all(found.fallbacks is None for found in facts):
        return None
    reasons = list(dict.fromkeys(reason for found in facts for reason in found.fallbacks or ()))
    return (
        f"SOT gave up on some of it: {'; '.join(reasons[:MAX_REASONS])}" if reasons else "SOT gave no reason."
    )
