"""`cinn-diff publish`: update the comment, the status and the label."""

from __future__ import annotations

import json

import click

from ..core.errors import CannotJudge
from ..github.commit.scope import ends_as_untouched
from ..github.events import actions
from ..github.events.publishing import Publisher
from ..github.rest.retry import retrying
from .steps import config_option


@click.command()
@config_option
@click.option(
    "--pull",
    type=click.IntRange(min=1),
    help="The pull request that `reconcile` listed, in place of an event.",
)
@click.option(
    "--run", "run_id", type=click.IntRange(min=1), help="The run of a merge group that `reconcile` listed."
)
@click.option("--check", is_flag=True, help="Write nothing, and only say whether the event can be skipped.")
def publish(config_path: str, pull: int | None, run_id: int | None, check: bool) -> None:
    """Bring the comment, the status and the label up to date.

    Exits with 0 once that is done, whatever the verdict.
    """
    if sum(map(bool, (pull, run_id, check))) > 1:
        raise click.UsageError("Give at most one of --pull, --run and --check.")
    event = {} if pull or run_id else actions.event("workflow_run")[1]
    api = actions.connect()
    publisher = Publisher(api, config_path, reconciling=pull is not None)
    if pull:
        found = retrying(lambda: api.pull(pull))
        if found.branch:
            publisher.update_branch(found.branch)
        head = found.head
    else:
        run = retrying(lambda: api.run(run_id)) if run_id else api.run_in_event(event["workflow_run"])
        if run is None:
            raise CannotJudge(f"There is no workflow run {run_id}. Check the value of --run.")
        head = run.head
        if check:
            done = ends_as_untouched(run, retrying(lambda: api.status(head)))
            actions.set_outputs({"done": json.dumps(done)})
            click.echo(f"{head} {'has its status already' if done else 'needs publishing'}.")
            return
        publisher.on_run(run)
    actions.warn(publisher.warnings)
    click.echo(f"Published the current state of {head}.")
