"""Runs a config from start to finish: chooses its models, measures them and writes the output folder."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ..core.errors import CannotJudge
from ..core.results import ModelResult, Results
from ..core.spelling import did_you_mean
from ..formats.config import Config, ModelConfig
from ..formats.config_file import load_config
from ..formats.results_file import write_results
from ..formats.settings import ToleranceSettings, denied_ops
from ..report.rendering import load_overrides
from ..report.report_files import write_report_folder
from ..report.terminal import print_summary
from .job import Done, RunPlan
from .model_check import missing_paddle
from .output_folder import claim_output
from .search_budget import SearchBudget
from .shards import shard_of
from .single_model import find_python
from .stopping import stop_on_signals
from .suite import Suite
from .tasks import Task, tasks_for


@dataclass(frozen=True)
class RunOptions:
    config: Path = Path("cinn-diff.yml")
    out: Path = Path("cinn-diff-out")
    # Each is a configured name, or several joined by commas. With none, every model runs.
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


class Progress(Protocol):
    def start(self, task: Task) -> None: ...

    def compiled(self, task: Task, count: int) -> None: ...

    def finish(self, task: Task, rows: Sequence[ModelResult]) -> None: ...


ShowProgress = Callable[[Sequence[Task]], AbstractContextManager[Progress]]


def run_suite(options: RunOptions, show_progress: ShowProgress) -> Results:
    with claim_output(options.out.resolve()), stop_on_signals():
        config = load_config(options.config)
        root = options.config.absolute().parent
        templates = load_overrides(root / config.templates) if config.templates else None
        wanted, busy = _select(config, options.models), config.models_to_run(options.changed_ops)
        idle = {model.name for model in wanted} - {model.name for model in busy}
        selected = [_overridden(model, options) for model in wanted if model.name not in idle]
        models = shard_of(selected, *options.shard) if options.shard else selected
        tasks = [
            task for model in models for task in tasks_for(model, root, options.changed_ops, options.shard)
        ]
        results = _empty_results(config, selected, options)
        results.notes += [_nothing_to_sweep(options.changed_ops)] if idle else []
        measure(tasks, results, options, config.search_budget, show_progress, templates)
    return results


def measure(
    tasks: Sequence[Task],
    results: Results,
    options: RunOptions,
    search_seconds: float,
    show_progress: ShowProgress,
    templates: Mapping[str, str] | None = None,
) -> None:
    """Fills in `results`, and writes the output folder, which the caller has claimed."""
    out = options.out.resolve()
    base_python = find_python(options.base_python, "--base-python") if options.base_python else None
    python = find_python(options.python, "--python")
    plan = RunPlan(out, python, SearchBudget(search_seconds), base_python, options.base_for_all)
    with show_progress(tasks) as progress:

        def keep(task: Task, done: Done) -> None:
            progress.finish(task, done.rows)
            # On a full disk, the later models may still free enough for the final write.
            with suppress(OSError):
                write_results(results, out / "results.json")

        suite = Suite(
            tasks,
            replace(plan, on_compile=progress.compiled),
            results,
            progress.start,
            keep,
            options.changed_ops,
        )
        write_results(results, out / "results.json")
        suite.run(options.jobs)
    if base_python and (problem := missing_paddle(base_python, results, tasks)):
        results.notes.append(f"Nothing was compared with --base-python. {problem}")
    print_summary(results)
    write_report_folder(results, out, templates)


def _nothing_to_sweep(changed_ops: Sequence[str] | None) -> str:
    if changed_ops is None:
        return "ops: changed added no rows, because no change was given. Name one with --since REF."
    if changed_ops:
        return (
            "ops: changed added no rows, because the sweep has no recipe for any op that the change touches."
        )
    return "ops: changed added no rows, because the change touches no particular op."


def _select(config: Config, wanted: Sequence[str]) -> list[ModelConfig]:
    known = dict.fromkeys(model.name for model in config.models)
    names = set()
    for entry in wanted:
        listed = [name.strip() for name in entry.split(",") if name.strip()]
        for name in listed if listed and entry not in known else [entry]:
            if name not in known:
                hint = did_you_mean(name, known, repr) or f"Its first is {config.models[0].name!r}."
                raise CannotJudge(f"--models: the config has no model named {name!r}. {hint}")
            names.add(name)
    return [model for model in config.models if model.name in names or not wanted]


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
        origin=dict(options.origin),
        notes=list(options.notes),
    )
