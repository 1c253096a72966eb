"""Runs a config from start to finish: chooses its models, measures them and writes the output folder."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ...core.code.diff import FILE, diff_text, join_diffs, summary_of
from ...core.compare.runs import Failure
from ...core.errors import CannotJudge
from ...core.overrides import Overrides
from ...core.results import ModelResult, Results
from ...formats.atomic_write import write_atomically
from ...formats.config import Config, ModelConfig
from ...formats.config_file import load_config
from ...formats.results_file import MAX_ROWS, read_results, too_many_rows, write_results
from ...formats.settings import ToleranceSettings, denied_ops
from ...report.numbers import count
from ...report.rendering import load_overrides
from ...report.report_files import local_context
from ...report.terminal import print_summary
from ...wire.requests import Identify
from ..artifacts.output_folder import claim_output, clear_reports, row_folder, write_reports
from ..planning.file_digests import file_digests
from ..planning.read_digests import ReadDigester
from ..planning.search_budget import SearchBudget
from ..planning.selection import choose
from ..planning.shards import shard_of
from ..planning.tasks import OpSelection, Task, tasks_for
from ..processes.stopping import Stopped, stop_on_signals
from ..processes.worker_pool import open_pool
from ..stages.job import Done, RunPlan
from .earlier_run import Again, require_same_run, rows_to_keep
from .op_selection import OpDiff, select_ops, with_changed_places
from .options import RunOptions
from .single_model import find_python
from .suite import Suite, due_tasks

# Rewriting results.json takes longer with more rows, so it may use at most 1/WRITING_SHARE of a run's time.
WRITING_SHARE = 50
CHEAP_WRITE_SECONDS = 0.005


class Progress(Protocol):
    def start(self, task: Task) -> None:
        """Report that a job has started the task, or a batch of its cases."""
        ...

    def compiled(self, task: Task, count: int) -> None:
        """Report how many times the candidate has compiled for the task so far."""
        ...

    def diffing(self, which: str, done: int, total: int) -> None:
        """Report how many cases of the code diff the Paddle named `which` has compiled."""
        ...

    def finish(self, task: Task, rows: Sequence[ModelResult]) -> None:
        """Report the task's rows. A row of cases is reported again after each batch."""
        ...


ShowProgress = Callable[[Sequence[Task]], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class PlannedRun:
    config: Config
    tasks: Sequence[Task]
    op_diff: OpDiff
    # The results so far. They hold the rows that are reused from an earlier run.
    results: Results
    templates: Mapping[str, str] | None


def run_suite(options: RunOptions, show_progress: ShowProgress) -> Results:
    """Run the config, print the summary, write the reports, and return the results."""
    out = options.out.resolve()
    with claim_output(out, keep=True), stop_on_signals():
        # A mistake in the request ends the run here, while the last run's results are still there.
        planned = _plan(options, show_progress)
        results = planned.results
        results.notes += clear_reports(out, keeps_full_results=results.partial, builds_on=bool(options.again))
        _measure(planned, options, show_progress)
        config = options.config if isinstance(options.config, Path) else None
        print_summary(results, local_context(out, config))
        write_reports(results, out, planned.templates, config)
    return results


def _plan(options: RunOptions, show_progress: ShowProgress) -> PlannedRun:
    """Load the config, and work out the tasks to run and the earlier rows to reuse."""
    if isinstance(options.config, Path):
        config = load_config(options.config)
        root = options.config.absolute().parent
    else:
        config = options.config
        root = Path.cwd()
    templates = load_overrides(root / config.templates) if config.templates else None
    chosen = choose(config, options.overrides.models)
    wanted = [_overridden(model, options.overrides) for model in config.models if chosen.holds(model)]
    with show_progress([]) as progress:
        op_diff = select_ops(wanted, root, options.change, options.shard, _pythons(options), progress.diffing)
    selection = op_diff.selection
    chosen.require_each_used(config, lambda model, only: tasks_for(model, root, selection, None, only))
    busy = {model.name for model in config.models_to_run(selection.ops, selection.areas)}
    selected = [model for model in wanted if model.name in busy or selection.problem]
    known = tuple(config.known)
    tasks = [
        replace(task, known_failures=known, reuse_proofs=options.reuse_proofs and not task.cases)
        for model in (shard_of(selected, *options.shard) if options.shard else selected)
        for task in chosen.of_rows(tasks_for(model, root, selection, options.shard, chosen.patterns(model)))
    ]
    if options.exploration:
        tasks = [options.exploration.applied_to(task) for task in tasks]
    if (rows := sum(len(task.rows) for task in tasks)) > MAX_ROWS:
        raise CannotJudge(f"{options.config}: {too_many_rows(rows)}")
    results = _empty_results(config, selected, options)
    results.file_digests = file_digests(selected, root)
    results.notes += [*_set_up_notes(config, root, tasks, options), *op_diff.notes]
    # If no change was given and other models run, an empty `ops: changed` needs no note.
    is_asked_for = selection.ops is not None or not selected
    if is_asked_for and len(selected) < len(wanted) and not (options.shard and op_diff.diffs):
        results.notes.append(_nothing_to_sweep(selection.ops))
    if options.again:
        _carry_over(results, tasks, options, selection, options.again)
    return PlannedRun(config, tasks, op_diff, results, templates)


def _measure(planned: PlannedRun, options: RunOptions, show_progress: ShowProgress) -> None:
    """Fill in the results, and keep results.json up to date meanwhile."""
    out = options.out.resolve()
    results = planned.results
    python, base_python = _pythons(options)
    next_write = 0.0

    def keep(task: Task, done: Done) -> None:
        """Report a task's rows, and rewrite results.json unless the last write was too recent."""
        nonlocal next_write
        progress.finish(task, done.rows)
        if (start := time.monotonic()) >= next_write:
            # Measure processor time, so that one stall of a busy disk does not delay the next write.
            spent = time.thread_time()
            # On a full disk, the final write can still free the space that it needs.
            with suppress(OSError):
                write_results(results, out / "results.json")
            next_write = start + WRITING_SHARE * (time.thread_time() - spent - CHEAP_WRITE_SECONDS)

    with show_progress(due_tasks(planned.tasks, results)) as progress:
        plan = RunPlan(
            out,
            python,
            SearchBudget(planned.config.search_budget),
            base_python,
            options.base_for_all,
            planned.op_diff.changed_ops,
            diff_budget=SearchBudget(planned.config.search_budget),
            on_compile=progress.compiled,
        )
        suite = Suite(planned.tasks, plan, results, progress.start, keep, planned.op_diff.selection)
        write_results(results, out / "results.json")
        suite.run(options.jobs)
    _gather_code_diffs(results, planned.op_diff, out)
    if base_python:
        results.notes += _notes_on_base(base_python, planned, plan)
    if options.change:
        results.models = [with_changed_places(row, options.change) for row in results.models]


def _gather_code_diffs(results: Results, op_diff: OpDiff, out: Path) -> None:
    """Join the code diffs of the ops and of the rows, including the rows reused from an earlier run."""
    of_ops = summary_of(op_diff.diffs) if op_diff.diffs else None
    results.base_diff = join_diffs([of_ops, *(row.base_diff for row in results.models)])
    if results.base_diff:
        files = (row_folder(out, row.name) / FILE for row in results.models if row.base_diff)
        # A full disk loses only this file.
        with suppress(OSError):
            of_rows = "".join(file.read_text("utf-8") for file in files if file.exists())
            write_atomically(out / FILE, diff_text(op_diff.diffs) + of_rows)


def _notes_on_base(base_python: str, planned: PlannedRun, plan: RunPlan) -> list[str]:
    """Return a note if the comparison with the base was incomplete or did not happen."""
    results = planned.results
    tasks = planned.tasks
    if tasks and not results.base_environment:
        # A run in which nothing fails may never have asked the base.
        setup = tasks[0].setup
        with suppress(Stopped), open_pool(base_python) as pool:
            answer = pool.ask("baseline", setup.baseline, "cpu", Identify(), setup.deadlines)
            if isinstance(answer, Failure):
                return [f"Nothing was compared with --base-python. {answer.message}"]
    if not plan.diff_budget.has_time():
        return [
            "Not all the compiled code was compared with the base's; raise search_budget to compare more."
        ]
    if not (results.base_diff or planned.op_diff.notes) and any(not task.cases for task in tasks):
        return ["No compiled code was compared with the base's: it ran none of the models that ran here."]
    return []


def _nothing_to_sweep(changed_ops: Sequence[str] | None) -> str:
    """Return the note that says why `ops: changed` added no rows."""
    if changed_ops is None:
        return "ops: changed added no rows, because no change was given. Name one with --since REF."
    if changed_ops:
        return (
            "ops: changed added no rows, because the sweep has no recipe for any op that the change touches."
        )
    return "ops: changed added no rows, because the change touches no particular op."


def _carry_over(
    results: Results, tasks: Sequence[Task], options: RunOptions, selection: OpSelection, again: Again
) -> None:
    """Copy into `results` the rows of the earlier run that need not run again."""
    out = options.out.resolve()
    if again == "resume" and not (out / "results.json").exists():
        return
    earlier = read_results(out / "results.json")
    require_same_run(earlier, results, tasks, selection.ops, _pythons(options))
    digester = ReadDigester(tasks[0].root if tasks else out, _pythons(options))
    results.models = list(rows_to_keep(earlier, results, tasks, again, out, digester).values())
    results.environment = earlier.environment
    results.base_environment = earlier.base_environment
    results.coverage = earlier.coverage
    results.seconds = earlier.seconds
    results.notes.append(f"{count(len(results.models), 'row')} came from the earlier run (--{again}).")


def _pythons(options: RunOptions) -> tuple[str, str | None]:
    """Return the interpreter of the Paddle under test, and that of the base or None."""
    base = find_python(options.base_python, "--base-python") if options.base_python else None
    return find_python(options.python, "--python"), base


def _set_up_notes(config: Config, root: Path, tasks: Sequence[Task], options: RunOptions) -> list[str]:
    """Return a note for each config key that has no effect in this run."""
    notes = []
    if (path := config.known_failures_file) and not (root / path).exists():
        notes.append(f"There are no known failures yet: {path} does not exist. `cinn-diff accept` writes it.")
    if not options.base_python and any(
        task.model.excuse_base_faults and task.model.ops != "changed" for task in tasks
    ):
        notes.append("excuse_base_faults had no effect, because no base Paddle was given. Use --base-python.")
    for name, pattern in dict.fromkeys(
        (task.model.name, idle_skip) for task in tasks for idle_skip in task.idle_skips
    ):
        notes.append(
            f"The pattern `{pattern}` under `skip` matches nothing in `{name}`. Correct or remove it."
        )
    return notes


def _overridden(model: ModelConfig, overrides: Overrides) -> ModelConfig:
    """Return the model with the command line's tolerances and denied ops applied."""
    update: dict[str, Any] = {}
    bounds = {key: value for key in ("rtol", "atol") if (value := getattr(overrides, key)) is not None}
    if not all(map(math.isfinite, bounds.values())):
        raise CannotJudge("--rtol and --atol must be finite numbers.")
    if bounds:
        given = model.tolerance.model_dump(exclude_none=True)
        by_dtype = {key: value | bounds for key, value in given.items() if isinstance(value, dict)}
        update["tolerance"] = ToleranceSettings.model_validate(given | bounds | by_dtype)
    if overrides.deny_ops:
        update["deny_ops"] = [*model.deny_ops, *denied_ops(overrides.deny_ops)]
    return model.model_copy(update=update)


def _empty_results(config: Config, selected: list[ModelConfig], options: RunOptions) -> Results:
    """Return results with no rows yet, which record the run's config and options."""
    given = {
        "models": ",".join(options.overrides.models) or None,
        "rtol": options.overrides.rtol,
        "atol": options.overrides.atol,
        "deny_ops": ",".join(options.overrides.deny_ops) or None,
    }
    overrides = {key: str(value) for key, value in given.items() if value is not None}
    return Results(
        [],
        partial=bool(overrides or options.shard),
        shard="{}/{}".format(*options.shard) if options.shard else None,
        selected=[model.name for model in selected],
        overrides=overrides,
        # An exploration is no suite, so `accept` must not take it for one.
        config_digest=None if options.exploration else config.digest,
        measuring_digest=None if options.exploration else config.measuring_digest,
        origin=dict(options.origin),
        notes=list(options.notes),
    )
