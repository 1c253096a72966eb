"""The entry point. A command is imported only when it is used, so that its imports slow no other command."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import click

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS
from ..runner.processes.stopping import Stopped

# Each name is a click command, in the module of the same name.
GROUPS = {
    "Commands": ("demo", "init", "run", "recheck", "accept", "doctor"),
    "More commands": ("explore", "changed", "diff", "compare", "merge", "gate"),
    "Steps of the workflows": ("plan", "build", "measure", "publish", "command", "reconcile", "nightly"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f".{cmd_name}", __package__), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, command.get_short_help_str(200)) for name, command in commands.items() if command]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Refuse an option that is given twice. Click would silently keep only its last value."""
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            inner = click.Context(command, ctx, name, resilient_parsing=True)
            given = command.make_parser(inner).parse_args(list(rest))[2]
            options = [parameter for parameter in given if isinstance(parameter, click.Option)]
            for option in options:
                if options.count(option) > 1 and not (option.multiple or option.is_flag):
                    raise click.UsageError(
                        f"{option.opts[0]} is given twice, and takes one value. Keep one.", inner
                    )
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and turn each unexpected error into the exit status for `error`."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (CannotJudge, OSError) as problem:
            click.echo(f"cinn-diff: {problem}", err=True)
        except (KeyboardInterrupt, Stopped):
            click.echo("cinn-diff: interrupted", err=True)
        except Exception:
            # Python would exit with 1, which here means that the candidate is wrong.
            sys.excepthook(*sys.exc_info())
        raise click.exceptions.Exit(EXIT_STATUS["error"])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cinn-diff")
def main() -> None:
    """Check that a Paddle compiler still computes the same numbers.

    Exit status: 0 within tolerance, 1 the candidate is wrong, 2 no verdict.
    """
