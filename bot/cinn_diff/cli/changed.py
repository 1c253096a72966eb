"""`cinn-diff changed`: print the ops that a change touches."""

from __future__ import annotations

from pathlib import Path

import click

from ..changes.git import ops_changed_since


@click.command()
@click.option(
    "--since", metavar="REF", required=True, help="As for `git diff REF`, in the current repository."
)
def changed(since: str) -> None:
    """Print the ops that a change to Paddle's source touches, one a line."""
    ops = ops_changed_since(since, Path.cwd())
    for op in ops:
        click.echo(op)
    if not ops:
        click.echo("The change touches no particular op.", err=True)
