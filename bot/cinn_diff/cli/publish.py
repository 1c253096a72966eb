"""cinn-diff publish"""

from __future__ import annotations

import click

from ..github import actions
from ..github.publishing import Publisher
from .steps import config_option


@click.command()
@config_option
def publish(config_path: str) -> None:
    """Workflow step: bring the comment, the status and the label up to date.

    Exits with 0 once that is done, whatever the verdict.
    """
    _, event = actions.event("workflow_run")
    api = actions.connect()
    run = api.run_in_event(event["workflow_run"])
    Publisher(api, config_path).on_run(run)
    click.echo(f"Published what is known of {run.head}.")
