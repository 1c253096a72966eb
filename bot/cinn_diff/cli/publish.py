"""cinn-diff publish"""

from __future__ import annotations

import click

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
def publish(config_path: str, pull: int | None) -> None:
    """Workflow step: bring the comment, the status and the label up to date.

    Exits with 0 once that is done, whatever the verdict.
    """
    if pull is None:
        _, event = actions.event("workflow_run")
    api = actions.connect()
    publisher = Publisher(api, config_path, reconciling=pull is not None)
    if pull is None:
        run = api.run_in_event(event["workflow_run"])
        publisher.on_run(run)
        head = run.head
    else:
        found = retrying(lambda: api.pull(pull))
        if found.branch:
            publisher.update_branch(found.branch)
        head = found.head
    actions.warn(publisher.warnings)
    click.echo(f"Published what is known of {head}.")
