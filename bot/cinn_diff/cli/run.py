"""`cinn-diff run`: measure the configured models."""

from __future__ import annotations

import difflib
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS, Results
from ..formats.config import Config, ModelConfig
from ..formats.config_file import load_config
from ..formats.results_file import write_results
from ..formats.settings import ToleranceSettings
from ..report.rendering import load_overrides
from ..report.report_files import write_report_folder
from ..report.terminal import print_summary
from ..runner.job import Done, RunPlan
from ..runner.output_folder import claim_output
from ..runner.search_budget import SearchBudget
from ..runner.shards import parse_shard, shard_of
from ..runner.single_model import find_python
from ..runner.stopping import stop_on_signals
from ..runner.suite import Suite
from ..runner.tasks import Task, tasks_for
from .progress import show_progress

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class RunOptions:
    config: Path = Path("cinn-diff.yml")
    out: Path = Path("cinn-diff-out")
    models: str | None = None
    python: str | None = None
    base_python: str | None = None
    shard: str | None = None
    jobs: int | None = None
    rtol: float | None = None
    atol: float | None = None
    deny_ops: str | None = None
    origin: tuple[str, ...] = ()


def run_options(command: Command) -> Command:
    path, bound = click.Path(path_type=Path), click.FloatRange(min=0)
    options = [
        click.option("--config", type=path, default=RunOptions.config, show_default=True),
        click.option(
            "--out", type=path, default=RunOptions.out, show_default=True, help="The output folder."
        ),
        click.option("--models", metavar="A,B", help="Run only these models."),
        click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test."),
        click.option(
            "--base-python", metavar="EXE", help="The one that holds the Paddle to compare it with."
        ),
        click.option("--shard", metavar="K/N", help="Run the K-th of N balanced parts, counting from 1."),
        click.option(
            "--jobs", type=click.IntRange(min=1), help="Default: one for each GPU, or each two cores."
        ),
        click.option("--rtol", type=bound, help="Override every model's rtol."),
        click.option("--atol", type=bound, help="Override every model's atol."),
        click.option("--deny-ops", metavar="A,B", help="Ops that CINN must leave to plain kernels."),
        click.option("--origin", metavar="KEY=VALUE", multiple=True, help="Recorded in results.json."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@run_options
def run(**options: Any) -> None:
    """Run the configured models under the baseline and the candidate."""
    results = execute(RunOptions(**options))
    if not results.models:
        click.echo(f"This shard got no model. Use at most {len(results.selected)} shard(s).", err=True)
    sys.exit(EXIT_STATUS[results.verdict])


def execute(options: RunOptions, *, base_for_all: bool = False) -> Results:
    out = options.out.resolve()
    with claim_output(out), stop_on_signals():
        config = load_config(options.config)
        root = options.config.absolute().parent
        templates = load_overrides(root / config.templates) if config.templates else None
        selected = [_overridden(model, options) for model in _select(config, options.models)]
        models = shard_of(selected, *parse_shard(options.shard)) if options.shard else selected
        tasks = [task for model in models for task in tasks_for(model, root)]
        base_python = find_python(options.base_python, "--base-python") if options.base_python else None
        python = find_python(options.python, "--python")
        plan = RunPlan(out, python, SearchBudget(config.search_budget), base_python, base_for_all)
        results = _empty_results(config, selected, options)

        with show_progress(tasks) as progress:

            def keep(task: Task, done: Done) -> None:
                progress.finish(task, done.rows)
                # On a full disk, the later models may still free enough for the final write.
                with suppress(OSError):
                    write_results(results, out / "results.json")

            suite = Suite(tasks, plan, results, progress.start, keep)
            write_results(results, out / "results.json")
            suite.run(options.jobs)
        print_summary(results)
        write_report_folder(results, out, templates)
    return results


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _select(config: Config, wanted: str | None) -> list[ModelConfig]:
    if wanted is None:
        return config.models
    known = [model.name for model in config.models]
    names = [wanted] if wanted in known else _names(wanted)
    for name in names or [wanted]:
        if name not in known:
            (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise CannotJudge(f"--models: the config has no model named {name!r}. Did you mean {nearest!r}?")
    return [model for model in config.models if model.name in names]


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
        denied = [name.removeprefix("pd_op.") for name in re.findall(r"[^,;\s]+", options.deny_ops)]
        update["deny_ops"] = [*model.deny_ops, *denied]
    return model.model_copy(update=update)


def _empty_results(config: Config, selected: list[ModelConfig], options: RunOptions) -> Results:
    if malformed := [pair for pair in options.origin if "=" not in pair]:
        raise CannotJudge(f"--origin {malformed[0]}: write it as KEY=VALUE.")
    keys = ("models", "rtol", "atol", "deny_ops")
    overrides = {key: str(value) for key in keys if (value := getattr(options, key)) is not None}
    return Results(
        [],
        partial=bool(overrides or options.shard),
        shard=options.shard,
        selected=[model.name for model in selected],
        overrides=overrides,
        config_digest=config.digest,
        origin={key: value for key, _, value in (pair.partition("=") for pair in options.origin)},
    )
