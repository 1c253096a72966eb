"""cinn-diff measure"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import click

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS
from ..formats.results_file import write_results
from ..github import actions
from ..github.install import fresh_paddle, only_wheel, runner_python
from ..github.planning import Install, Plan, read_plan
from ..report.safe_text import printable
from .run import RunOptions, execute
from .steps import out_option, plan_option, wheels_option


@click.command()
@plan_option
@click.option("--shard", type=click.IntRange(min=1), default=1, help="Which of the plan's shards, from 1.")
@wheels_option
@out_option
def measure(plan_text: str, shard: int, wheels: Path, out: Path) -> None:
    """Workflow step: install the Paddle under test, and run one shard with it."""
    (out / "results.json").unlink(missing_ok=True)
    with actions.explaining_failure(out), tempfile.TemporaryDirectory(prefix="cinn-diff-paddle-") as scratch:
        plan = read_plan(plan_text)
        python = _python_under_test(plan.paddle, wheels, Path(scratch))
        base_python, note = _base_python(plan, Path(scratch))
        options = _run_options(plan, shard, out, python, base_python)
        results = execute(options, base_for_all=plan.release and base_python is not None)
    if note:
        results.notes.append(note)
        write_results(results, out / "results.json")
    # A shard may have no model; `merge` judges the whole.
    sys.exit(EXIT_STATUS[results.verdict] if results.models else 0)


def _python_under_test(paddle: Install, wheels: Path, scratch: Path) -> str:
    if not paddle.has_source:
        return runner_python(paddle)
    wheel = paddle.wheel or str(only_wheel(wheels, "The wheel's artifact must hold exactly one .whl file"))
    return fresh_paddle(wheel, paddle, scratch / "tested")


def _base_python(plan: Plan, scratch: Path) -> tuple[str | None, str | None]:
    """The base Paddle only tells new failures from old ones, so a run goes on without it."""
    if plan.paddle.base is None:
        return None, None
    try:
        return fresh_paddle(plan.paddle.base, plan.paddle, scratch / "base"), None
    except CannotJudge as problem:
        click.echo(printable(problem), err=True)
        which = "The previous release's" if plan.release else "The base branch's"
        return None, f"{which} Paddle could not be installed, so new failures are not told from old ones."


def _run_options(plan: Plan, shard: int, out: Path, python: str, base_python: str | None) -> RunOptions:
    asked = plan.overrides
    return RunOptions(
        config=Path(plan.config),
        out=out,
        models=",".join(asked.models) or None,
        python=python,
        base_python=base_python,
        shard=f"{shard}/{plan.shards}",
        jobs=plan.jobs,
        rtol=asked.rtol,
        atol=asked.atol,
        deny_ops=",".join(asked.deny_ops) or None,
        origin=tuple(f"{key}={value}" for key, value in plan.origin.as_dict().items()),
    )
