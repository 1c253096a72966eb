"""`cinn-diff measure`: install the Paddle under test, and run one shard of a plan."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

import click

from ..changes.git import Change
from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS
from ..formats.config_file import load_config
from ..github.events import actions
from ..github.measure.install import fresh_paddle, only_wheel, runner_python
from ..github.measure.planning import Install, Plan, read_plan
from ..runner.processes.temporary_folders import temporary_folder
from ..runner.suites.explore import Exploration, exploring_under
from ..runner.suites.options import RunOptions
from ..runner.suites.run import run_suite
from .progress import show_progress
from .steps import out_option, plan_option, wheels_option


@click.command()
@plan_option
@click.option("--shard", type=click.IntRange(min=1), default=1, help="Which of the plan's shards, from 1.")
@click.option(
    "--explore", "exploring", is_flag=True, help="Run a night's generated graphs instead of a shard."
)
@wheels_option
@out_option
def measure(plan_text: str, shard: int, exploring: bool, wheels: Path, out: Path) -> None:
    """Install the Paddle under test, and run one shard with it."""
    (out / "results.json").unlink(missing_ok=True)
    with actions.explaining_failure(out), temporary_folder() as scratch:
        plan = read_plan(plan_text)
        if shard > plan.shards:
            raise CannotJudge(
                f"--shard {shard}: the plan has {plan.shards} shard(s). "
                f"Give a number from 1 to {plan.shards}."
            )
        python = _python_under_test(plan.paddle, wheels, scratch)
        options = RunOptions(
            Path(plan.config), out, python=python, jobs=plan.jobs, origin=plan.origin.as_dict()
        )
        options = _exploring(options, plan) if exploring else _for_shard(options, plan, shard, scratch)
        results = run_suite(options, show_progress)
    # A shard with no model is not a failure, because `merge` gives the verdict on the whole suite. A failing
    # release also exits with 0: its gate gives the verdict, and "Re-run failed jobs" must not retry it.
    is_done = not results.measured or (plan.release and results.verdict == "fail")
    sys.exit(0 if is_done else EXIT_STATUS[results.verdict])


def _for_shard(options: RunOptions, plan: Plan, shard: int, scratch: Path) -> RunOptions:
    """Return the run options for one shard of the plan."""
    base_python = _base_python(plan, scratch)
    return replace(
        options,
        overrides=plan.overrides,
        base_python=base_python,
        base_for_all=plan.release and base_python is not None,
        reuse_proofs=not plan.release,
        shard=(shard, plan.shards),
        notes=plan.notes,
        change=None if plan.changed_ops is None else Change([*plan.changed_ops], [*plan.areas], plan.places),
    )


def _exploring(options: RunOptions, plan: Plan) -> RunOptions:
    if not (night := plan.exploration):
        raise CannotJudge("This plan has nothing to explore. Run this step only if `plan` says `explore`.")
    config = exploring_under(load_config(Path(plan.config)), night.seed)
    return replace(options, config=config, exploration=Exploration(minutes=night.minutes, again=night.again))


def _python_under_test(paddle: Install, wheels: Path, scratch: Path) -> str:
    if not paddle.has_source:
        return runner_python(paddle)
    package = paddle.wheel or paddle.requirement
    package = package or str(only_wheel(wheels, "The wheel's artifact must hold exactly one .whl file"))
    return fresh_paddle(package, paddle, scratch / "tested")


def _base_python(plan: Plan, scratch: Path) -> str | None:
    """Install the base's Paddle, and return its interpreter, or None if the plan has no base.

    A failed install is an error. Without the base, a run would test fewer ops, and would blame the change for
    pre-existing failures.
    """
    if plan.paddle.base is None:
        return None
    try:
        return fresh_paddle(plan.paddle.base, plan.paddle, scratch / "base")
    except CannotJudge as problem:
        key = "release.previous" if plan.release else "paddle.base"
        raise CannotJudge(f"The Paddle of {key} is missing. Fix that, then run again. {problem}") from problem
