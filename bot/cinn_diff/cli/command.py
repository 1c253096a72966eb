"""`cinn-diff command`: carry out the commands in a pull request's comments."""

from __future__ import annotations

import click

from ..github.events import actions
from ..github.events.publishing import Publisher
from ..github.pull.commands import is_command
from ..github.rest.retry import retrying
from .steps import config_option


@click.command()
@config_option
@click.option(
    "--acknowledge",
    is_flag=True,
    help="Only add a reaction, and output the concurrency group for the job that runs the command.",
)
def command(config_path: str, acknowledge: bool) -> None:
    """Carry out the /cinn-diff commands on a pull request."""
    _, event = actions.event("issue_comment")
    comment = event["comment"]
    # An edit can take a hold or an approval away, so the earlier text counts too.
    texts = (comment["body"], event.get("changes", {}).get("body", {}).get("from"))
    by_bot = (comment["user"] or {}).get("type") == "Bot"
    on_pull = "pull_request" in event["issue"]
    if not on_pull or by_bot or not any(is_command(text or "") for text in texts):
        click.echo("This is not a command on a pull request.")
        return
    api = actions.connect()
    pull = retrying(lambda: api.pull(event["issue"]["number"]))
    if pull.state == "merged" or pull.branch is None:
        click.echo("The command is ignored: the pull request is merged, or its fork was deleted.")
    elif acknowledge:
        if event["action"] == "created" and not pull.locked:
            retrying(lambda: api.react(comment["id"], "eyes"))
        actions.set_outputs({"group": pull.branch.queue})
    else:
        publisher = Publisher(api, config_path)
        publisher.update_branch(pull.branch, trigger=comment["id"])
        actions.warn(publisher.warnings)
        click.echo(f"Answered the commands on pull request {pull.number}.")
