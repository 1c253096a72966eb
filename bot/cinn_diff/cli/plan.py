"""`cinn-diff plan`: decide what a workflow run measures, and wait for its wheel."""

from __future__ import annotations

import json
from pathlib import Path

import click

from ..github.events import actions
from ..github.measure import waiting
from ..github.measure.planning import Plan, plan_night, plan_pull, plan_queue, plan_release, read_plan
from ..github.rest.api import Api
from ..github.rest.retry import retrying
from .steps import config_option, out_option

BUILT_WHEEL_ARTIFACT = "cinn-diff-wheel"


@click.command()
@config_option
@out_option
@click.option(
    "--exploration",
    envvar="CINN_DIFF_EXPLORATION",
    help="For a nightly run: the output of `nightly --recall`.",
)
@click.option("--no-wait", is_flag=True, help="Leave the wait for a wheel's URL to a later job, with --wait.")
@click.option("--wait", "waiting_plan", metavar="PLAN", help="Only wait for the wheel of this plan.")
def plan(
    config_path: str, out: Path, exploration: str | None, no_wait: bool, waiting_plan: str | None
) -> None:
    """Decide whether to measure, and wait for the wheel."""
    api = actions.connect()
    with actions.explaining_failure(out):
        if waiting_plan:
            _wait(api, read_plan(waiting_plan))
            return
        run_plan = retrying(lambda: _decide(api, config_path, exploration))
        if run_plan is None:
            actions.set_outputs({"measure": "false"})
            click.echo("Nothing to measure: no compiler path, model or config is touched.")
            return
        paddle = run_plan.paddle
        own_run, attempt = actions.run_key()
        wait_later = no_wait and waiting.must_wait_for_urls(run_plan)
        wheel_run = own_run if wait_later else _wait(api, run_plan)
    actions.set_outputs(
        {
            "measure": "true",
            "plan": run_plan.model_dump_json(),
            "shards": json.dumps(list(range(1, run_plan.shards + 1))),
            "attempt": str(attempt),
            "tolerant": json.dumps(run_plan.apart or run_plan.release),
            "tolerant-shards": json.dumps(run_plan.apart),
            "explore": json.dumps(run_plan.exploration is not None),
            "build": json.dumps(bool(paddle.build)),
            "wheel-artifact": BUILT_WHEEL_ARTIFACT if paddle.build else paddle.artifact or "",
            "wheel-run": str(wheel_run),
            "wait": json.dumps(wait_later),
        }
    )
    click.echo(f"Measuring {run_plan.origin.head} in {run_plan.shards} shard(s).")


def _wait(api: Api, run_plan: Plan) -> int:
    """Wait for the wheels, and return the run that holds the tested one if it is an artifact."""
    paddle = run_plan.paddle
    if paddle.wheel or paddle.artifact:
        click.echo(f"Waiting up to {paddle.wait_minutes:g} minutes for the wheel.")
    own_run, _ = actions.run_key()
    return waiting.wait_for_wheels(api, run_plan, own_run)


def _decide(api: Api, config_path: str, exploration: str | None) -> Plan | None:
    """Return the plan for the event that started this workflow, or None if there is nothing to run."""
    if exploration:
        return plan_night(api, config_path, actions.variable("GITHUB_SHA"), exploration)
    name, event = actions.event("pull_request", "merge_group", "push", "release", "workflow_dispatch")
    if name == "pull_request":
        merge = actions.variable("GITHUB_SHA")
        return plan_pull(api, config_path, event["pull_request"], merge, actions.run_key())
    if name == "merge_group":
        return plan_queue(api, config_path, event["merge_group"])
    previous = (event.get("inputs") or {}).get("previous")
    return plan_release(
        api, config_path, actions.variable("GITHUB_SHA"), actions.variable("GITHUB_REF_NAME"), previous
    )
