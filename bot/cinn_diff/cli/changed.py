"""`cinn-diff changed`: print the ops, or the areas of the compiler, that a change touches."""

from __future__ import annotations

from pathlib import Path

import click

from ..changes.git import change_since


@click.command()
@click.option(
    "--since", metavar="REF", required=True, help="As for `git diff REF`, in the current repository."
)
@click.option("--areas", is_flag=True, help="Print the areas of the compiler, in place of the ops.")
def changed(since: str, areas: bool) -> None:
    """Print the ops that a change to Paddle's source touches, one a line."""
    change = change_since(since, Path.cwd())
    names = change.areas if areas else change.ops
    for name in names:
        click.echo(name)
    if not names:
        click.echo(f"The change touches no particular {'area' if areas else 'op'}.", err=True)
