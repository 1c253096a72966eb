"""Gathers the evidence on one task from one Paddle: captures the model, then checks each call of each row."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...core.judge.runs import Failure
from ...core.resize import Size
from ...core.results import Environment, Results
from ...core.rows.model_row import RowEvidence
from ...core.search.eager_difference import crashed
from ...wire.capture_files import Call, ModelFacts, read_calls, read_facts, read_graph, write_facts
from ...wire.capture_request import Capture
from ...wire.requests import CheckPipeline, Identify
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task
from ..processes.rank_group import claim_ranks, open_ranks
from ..processes.stopping import Stopped
from ..processes.worker_environment import flag_notes
from ..processes.worker_pool import WorkerPool, open_pool
from .call_check import CallCheck, Search
from .replay_check import EagerView
from .row_check import RowCheck
from .script_capture import capture_script

MOST_REASONS = 3
TRAINING_GRAPH = (
    "The script ran a training graph, of which only the outputs were compared. Its evaluation graph is seen "
    "only if it comes within the first steps."
)


def identify(task: Task, pool: WorkerPool) -> Environment | None:
    """Also starts the task's workers, side by side."""
    setup = task.setup
    pool.worker("baseline", setup.baseline, setup.device).start()
    if task.source.loader and not task.captured and (task.model.world_size or 1) == 1:
        pool.worker("capture", task.capturing, setup.device).start()
    answer = pool.ask("candidate", task.candidate, setup.device, Identify(), setup.deadlines)
    return None if isinstance(answer, Failure) else answer


def missing_paddle(python: str, results: Results, tasks: Sequence[Task]) -> str | None:
    """Why the base's interpreter is of no use, if it is. A run in which nothing fails never asks it."""
    if results.base_environment or not tasks:
        return None
    setup = tasks[0].setup
    with suppress(Stopped), open_pool(python) as pool:
        answer = pool.ask("baseline", setup.baseline, "cpu", Identify(), setup.deadlines)
        return answer.message if isinstance(answer, Failure) else None
    return None


@contextmanager
def checking(task: Task, pool: WorkerPool, budget: SearchBudget) -> Iterator[list[RowCheck]]:
    """As `capturing`, with each row judged and searched."""
    with capturing(task, pool) as rows:
        for row in rows:
            row.gather(Search(budget))
        yield rows


@contextmanager
def capturing(task: Task, pool: WorkerPool) -> Iterator[list[RowCheck]]:
    """One entry for each row. The capture lasts until the block ends."""
    folder, custom_ops = pool.new_folder(), False
    try:
        start = time.monotonic()
        notes = flag_notes(task.model.env | task.model.baseline_env | task.model.candidate_env)
        failure = unavailable(task, pool) or capture(task, pool, folder, notes)
        facts = read_facts(task.captured or folder)
        notes += [note for found in facts for note in found.notes]
        if not (failure or task.source.runs_eagerly):
            notes.append(
                f"to_static was not checked against eager mode, which a {task.source.key} model lacks."
            )
        seconds = (time.monotonic() - start) / len(task.rows)
        share, reason = _compiled_share(facts), _eager_reason(facts)
        rows = [
            RowCheck(
                RowEvidence(
                    task.spec(name),
                    failure,
                    compiled_share=share,
                    eager_reason=reason,
                    notes=list(notes),
                    seconds=seconds,
                )
            )
            for name in task.rows
        ]
        graphs, view = cache(read_graph), _eager_views(facts)
        for call in [] if failure else read_calls(task.captured or folder):
            row = rows[call.row]
            if call.training and not task.may_train:
                call.training = False
                row.evidence.notes.append(TRAINING_GRAPH)
            custom_ops |= bool(graphs(call.folder).libraries)
            in_row = task.in_row(task.rows[call.row])
            row.captured.append(CallCheck(in_row, pool, graphs(call.folder), call, view(call)))
        yield rows
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if custom_ops:
            # They cannot be unloaded, and the next model may have others of their names.
            pool.close()


def unavailable(task: Task, pool: WorkerPool) -> Failure | None:
    setup = task.setup
    return pool.ask("candidate", task.candidate, setup.device, CheckPipeline(task.candidate), setup.deadlines)


def capture_request(task: Task, folder: Path) -> Capture:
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
        rules=task.rules,
        world_size=model.world_size or 1,
    )


def _sizes(task: Task) -> tuple[Size, ...]:
    sizes: list[Size] = list(task.model.batch_sizes)
    for entry in task.model.shapes:
        if isinstance(entry, dict):
            sizes.append({name: tuple(shape) for name, shape in entry.items()})
            continue
        nested = [tuple(shape) for shape in entry if isinstance(shape, list)]
        sizes.append(tuple(nested) or (tuple(size for size in entry if isinstance(size, int)),))
    return tuple(sizes)


def capture(task: Task, pool: WorkerPool, folder: Path, notes: list[str]) -> Failure | None:
    if task.captured:
        return None
    if not task.source.loader:
        return capture_script(task, pool, folder, notes)
    request = capture_request(task, folder)
    failure = _ask_for_capture(task, pool, request)
    died_on = next((facts.live_call for facts in read_facts(folder) if facts.live_call), None)
    if failure and failure.kind == "crash" and died_on and request.world_size == 1:
        # The programs are captured again, so that their replay can tell at which op.
        crash = replace(crashed(failure.message), call=died_on)
        shutil.rmtree(folder)
        if not (failure := _ask_for_capture(task, pool, replace(request, live=False))):
            write_facts(folder, replace(read_facts(folder)[0], differences=[crash] * len(task.rows)))
    if failure and failure.blames_pipeline:
        message = f"The model could not be captured, before any compiler ran: {failure.message}"
        return Failure(failure.kind, message, failure.log)
    return failure


def _ask_for_capture(task: Task, pool: WorkerPool, request: Capture) -> Failure | None:
    setup = task.setup
    if request.world_size > 1:
        return _capture_on_ranks(task, pool, request)
    failure = pool.ask("capture", task.capturing, setup.device, request, setup.deadlines)
    if any(facts.patched_paddle for facts in read_facts(Path(request.out))):
        pool.worker("capture", task.capturing, setup.device).close()
    return failure


def _capture_on_ranks(task: Task, pool: WorkerPool, request: Capture) -> Failure | None:
    each = [replace(request, rank=it, out=f"{request.out}/rank-{it:04}") for it in range(request.world_size)]
    with claim_ranks(pool, task.setup, request.world_size) as ranks:
        if isinstance(ranks, Failure):
            return ranks
        with open_ranks(pool, task.setup, task.capturing, ranks) as group:
            answers = group.ask(each)
    return answers if isinstance(answers, Failure) else None


def _eager_views(facts: Sequence[ModelFacts]) -> Callable[[Call], EagerView]:
    checked = bool(facts) and all(found.checked_eagerly for found in facts)
    untold = {(it.rank, row): found for it in facts for row, found in enumerate(it.differences)}
    return lambda call: EagerView(checked, untold.pop((call.rank, call.row), None))


def _compiled_share(facts: Sequence[ModelFacts]) -> float | None:
    """Of the process that did worst, as each rank has its own weights."""
    shares = (len({*it.reached} & {*it.weights}) / len(it.weights) for it in facts if it.weights)
    return min(shares, default=None)


def _eager_reason(facts: Sequence[ModelFacts]) -> str | None:
    if all(found.fallbacks is None for found in facts):
        return None
    reasons = list(dict.fromkeys(reason for found in facts for reason in found.fallbacks or ()))
    return (
        f"SOT gave up on some of it: {'; '.join(reasons[:MOST_REASONS])}"
        if reasons
        else "SOT gave no reason."
    )
