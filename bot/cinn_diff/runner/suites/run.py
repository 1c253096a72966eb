"""Runs a config from start to finish: chooses its models, measures them and writes the output folder."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ...changes.git import Change
from ...core.code.diff import FILE, summary_of
from ...core.errors import CannotJudge
from ...core.results import ModelResult, Results
from ...formats.config import Config, ModelConfig
from ...formats.config_file import load_config
from ...formats.results_file import MAX_ROWS, read_results, too_many_rows, write_results
from ...formats.settings import ToleranceSettings, denied_ops
from ...report.numbers import count
from ...report.rendering import load_overrides
from ...report.terminal import print_summary
from ..artifacts.output_folder import FULL_RESULTS, claim_output, write_reports
from ..planning.file_digests import file_digests
from ..planning.search_budget import SearchBudget
from ..planning.selection import choose
from ..planning.shards import shard_of
from ..planning.tasks import Task, tasks_for
from ..processes.stopping import stop_on_signals
from ..stages.job import Done, RunPlan
from ..stages.model_check import missing_paddle
from .aiming import Aim, add_diffs, add_places, aim
from .earlier_run import Again, require_same_run, rows_to_keep
from .single_model import find_python
from .suite import Suite, due_tasks

# Rewriting results.json takes longer with more rows, so it gets at most one part in this many of a run.
WRITING_SHARE = 50
CHEAP_WRITE_SECONDS = 0.005


@dataclass(frozen=True)
class RunOptions:
    config: Path = Path("cinn-diff.yml")
    out: Path = Path("cinn-diff-out")
    # Patterns for the names of models or rows; each may be several, joined by commas. With none, all run.
    models: tuple[str, ...] = ()
    python: str | None = None
    base_python: str | None = None
    # Also rerun the rows that pass on the base, to find what was fixed since.
    base_for_all: bool = False
    # Which of how many, counting from 1.
    shard: tuple[int, int] | None = None
    jobs: int | None = None
    rtol: float | None = None
    atol: float | None = None
    deny_ops: tuple[str, ...] = ()
    origin: Mapping[str, str] = field(default_factory=dict)
    # What the caller has to tell the reader of the results.
    notes: tuple[str, ...] = ()
    # The ops that the change under test touches; None when there is no change, as for a release.
    changed_ops: tuple[str, ...] | None = None
    areas: tuple[str, ...] = ()
    # By op or pass, its places in the change.
    places: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Builds on the results that are in `out`.
    again: Again | None = None

    @property
    def change(self) -> Change | None:
        places = {name: list(found) for name, found in self.places.items()}
        return None if self.changed_ops is None else Change(list(self.changed_ops), list(self.areas), places)


class Progress(Protocol):
    def start(self, task: Task) -> None: ...

    def compiled(self, task: Task, count: int) -> None: ...

    def diffing(self, which: str, done: int, total: int) -> None: ...

    def finish(self, task: Task, rows: Sequence[ModelResult]) -> None: ...


ShowProgress = Callable[[Sequence[Task]], AbstractContextManager[Progress]]


def run_suite(options: RunOptions, show_progress: ShowProgress) -> Results:
    with claim_output(options.out.resolve(), keep=bool(options.again)), stop_on_signals():
        config = load_config(options.config)
        root = options.config.absolute().parent
        templates = load_overrides(root / config.templates) if config.templates else None
        chosen = choose(config, options.models)
        wanted = [_overridden(model, options) for model in config.models if chosen.holds(model)]
        with show_progress([]) as progress:
            aimed = aim(wanted, root, options.change, _pythons(options), progress.diffing)
        ops, areas = (aimed.change.ops, aimed.change.areas) if aimed.change else (None, [])
        chosen.require_each_used(config, lambda model, only: tasks_for(model, root, ops, None, areas, only))
        busy = {model.name for model in config.models_to_run(ops, areas)}
        selected = [model for model in wanted if model.name in busy]
        tasks = [
            replace(task, known_failures=known)
            for known in [tuple(config.known)]
            for model in (shard_of(selected, *options.shard) if options.shard else selected)
            for task in chosen.of_rows(
                tasks_for(model, root, ops, options.shard, areas, chosen.patterns(model))
            )
        ]
        if (rows := sum(len(task.rows) for task in tasks)) > MAX_ROWS:
            raise CannotJudge(f"{options.config}: {too_many_rows(rows)}")
        results = _empty_results(config, selected, options)
        results.file_digests = file_digests(selected, root)
        results.notes += _set_up_notes(config, root, tasks, options) + aimed.notes
        results.notes += [_nothing_to_sweep(ops)] if len(selected) < len(wanted) else []
        if options.again:
            _carry_over(
                results,
                tasks,
                replace(options, changed_ops=None if ops is None else tuple(ops)),
                options.again,
            )
        if not results.partial:
            (options.out / FULL_RESULTS).unlink(missing_ok=True)
        measure(tasks, results, options, config.search_budget, show_progress, templates, aimed)
    return results


def measure(
    tasks: Sequence[Task],
    results: Results,
    options: RunOptions,
    search_seconds: float,
    show_progress: ShowProgress,
    templates: Mapping[str, str] | None = None,
    aimed: Aim | None = None,
) -> None:
    """Fills in `results`, and writes the output folder, which the caller has claimed."""
    out = options.out.resolve()
    python, base_python = _pythons(options)
    aimed = aimed or Aim(None)
    plan = RunPlan(
        out, python, SearchBudget(search_seconds), base_python, options.base_for_all, aimed.moved_ops
    )
    (out / FILE).unlink(missing_ok=True)
    add_diffs(results, *aimed.summary(options.shard), out)
    next_write = 0.0
    with show_progress(due_tasks(tasks, results)) as progress:

        def keep(task: Task, done: Done) -> None:
            nonlocal next_write
            progress.finish(task, done.rows)
            add_diffs(results, summary_of(done.diffs) if done.diffs else None, done.diffs, out)
            if (start := time.monotonic()) >= next_write:
                # By processor time, so that one stall of a busy disk does not hold back the next write.
                spent = time.thread_time()
                # On a full disk, the final write can still make room for itself.
                with suppress(OSError):
                    write_results(results, out / "results.json")
                next_write = start + WRITING_SHARE * (time.thread_time() - spent - CHEAP_WRITE_SECONDS)

        suite = Suite(
            tasks,
            replace(plan, on_compile=progress.compiled),
            results,
            progress.start,
            keep,
            aimed.change,
        )
        write_results(results, out / "results.json")
        for name in ("report.md", "junit.xml"):
            (out / name).unlink(missing_ok=True)
        suite.run(options.jobs)
    if base_python and (problem := missing_paddle(base_python, results, tasks)):
        results.notes.append(f"Nothing was compared with --base-python. {problem}")
    elif base_python and not results.base_diff and not aimed.notes and any(not task.cases for task in tasks):
        results.notes.append(
            "No compiled code was compared with the base's: it ran none of the models that ran here."
        )
    add_places(results, aimed.change)
    print_summary(results)
    write_reports(results, out, templates)


def _nothing_to_sweep(changed_ops: Sequence[str] | None) -> str:
    if changed_ops is None:
        return "ops: changed added no rows, because no change was given. Name one with --since REF."
    if changed_ops:
        return (
            "ops: changed added no rows, because the sweep has no recipe for any op that the change touches."
        )
    return "ops: changed added no rows, because the change touches no particular op."


def _carry_over(results: Results, tasks: Sequence[Task], options: RunOptions, again: Again) -> None:
    out = options.out.resolve()
    if again == "resume" and not (out / "results.json").exists():
        return
    earlier = read_results(out / "results.json")
    require_same_run(earlier, results, tasks, options.changed_ops, _pythons(options))
    results.models = list(rows_to_keep(earlier, results, tasks, again, out).values())
    results.environment, results.base_environment = earlier.environment, earlier.base_environment
    results.coverage, results.seconds = earlier.coverage, earlier.seconds
    results.notes.append(f"{count(len(results.models), 'row')} came from the earlier run (--{again}).")


def _pythons(options: RunOptions) -> tuple[str, str | None]:
    base = find_python(options.base_python, "--base-python") if options.base_python else None
    return find_python(options.python, "--python"), base


def _set_up_notes(config: Config, root: Path, tasks: Sequence[Task], options: RunOptions) -> list[str]:
    """For keys that have no effect."""
    notes = []
    if (path := config.known_failures_file) and not (root / path).exists():
        notes.append(f"There are no known failures yet: {path} does not exist. `cinn-diff accept` writes it.")
    if not options.base_python and any(
        it.model.excuse_base_faults and it.model.ops != "changed" for it in tasks
    ):
        notes.append("excuse_base_faults excused nothing, because no base Paddle was given.")
    for name, pattern in dict.fromkeys((task.model.name, it) for task in tasks for it in task.idle_skips):
        notes.append(
            f"The pattern `{pattern}` under `skip` matches nothing in `{name}`. Correct or remove it."
        )
    return notes


def _overridden(model: ModelConfig, options: RunOptions) -> ModelConfig:
    update: dict[str, Any] = {}
    bounds = {key: value for key in ("rtol", "atol") if (value := getattr(options, key)) is not None}
    if not all(map(math.isfinite, bounds.values())):
        raise CannotJudge("--rtol and --atol must be finite numbers.")
    if bounds:
        given = model.tolerance.model_dump(exclude_none=True)
        by_dtype = {key: value | bounds for key, value in given.items() if isinstance(value, dict)}
        update["tolerance"] = ToleranceSettings.model_validate(given | bounds | by_dtype)
    if options.deny_ops:
        update["deny_ops"] = [*model.deny_ops, *denied_ops(options.deny_ops)]
    return model.model_copy(update=update)


def _empty_results(config: Config, selected: list[ModelConfig], options: RunOptions) -> Results:
    given = {
        "models": ",".join(options.models) or None,
        "rtol": options.rtol,
        "atol": options.atol,
        "deny_ops": ",".join(options.deny_ops) or None,
    }
    overrides = {key: str(value) for key, value in given.items() if value is not None}
    return Results(
        [],
        partial=bool(overrides or options.shard),
        shard="{}/{}".format(*options.shard) if options.shard else None,
        selected=[model.name for model in selected],
        overrides=overrides,
        config_digest=config.digest,
        measuring_digest=config.measuring_digest,
        origin=dict(options.origin),
        notes=list(options.notes),
    )
