"""`cinn-diff reconcile`: list the pull requests and merge groups that need an update."""

from __future__ import annotations

import json

import click

from ..github.events import actions
from ..github.events.reconciling import DEFAULT_BUDGET, Reconciler
from .steps import config_option


@click.command()
@config_option
@click.option(
    "--budget",
    type=click.IntRange(30, 5000),
    default=DEFAULT_BUDGET,
    envvar="CINN_DIFF_BUDGET",
    show_default=True,
    help="The most API calls to spend, including those of the updates.",
)
@click.option(
    "--pull",
    type=click.IntRange(min=1),
    envvar="CINN_DIFF_PULL",
    help="List only this pull request. If its re-run will not notify the bot, wait for that run to end.",
)
def reconcile(config_path: str, budget: int, pull: int | None) -> None:
    """List the pull requests and merge groups that need an update, for `cinn-diff publish`."""
    reconciler = Reconciler(actions.connect(), config_path)
    found = reconciler.check_pull(pull) if pull else reconciler.check_all(budget)
    behind = [{"pull": number, "group": branch.queue} for branch, number in found.behind.items()]
    groups = [{"run": run, "group": branch.queue} for branch, run in found.groups.items()]
    actions.set_outputs({"behind": json.dumps(behind), "merge-groups": json.dumps(groups)})
    actions.warn(found.problems)
    numbers = ", ".join(map(str, found.behind.values())) or "none"
    summary = f"Looked at {len(found.looked_at)} of {found.open} open pull request(s). To update: {numbers}."
    if groups:
        summary += f" {len(groups)} merge group(s) need an update too."
    actions.add_summary(summary)
    click.echo(summary)
