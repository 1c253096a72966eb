"""`cinn-diff doctor`: check that this machine can judge."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from ..core.errors import CannotJudge
from ..core.pipelines import CINN, PIPELINES, PRIM
from ..core.results import EXIT_STATUS
from ..formats.config_file import load_config
from ..runner.self_test import check_runner
from ..runner.single_model import find_python
from ..runner.stopping import Stopped, stop_on_signals
from ..runner.worker_pool import open_pool
from .doctor_repository import repository_is_healthy

# The most demanding first.
CANDIDATES = [
    kind.name
    for device in ("gpu", "cpu", None)
    for kind in PIPELINES.values()
    if kind.device == device and kind.compiles and not kind.takes_passes
]


@click.command()
@click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test.")
@click.option("--config", type=click.Path(path_type=Path), help="Default: cinn-diff.yml, if there is one.")
@click.option("--candidate", type=click.Choice(CANDIDATES), help="Default: what the config needs, or cinn.")
@click.option(
    "--repo",
    is_flag=False,
    flag_value="",
    metavar="[OWNER/NAME]",
    help="Check a GitHub repository instead of this machine. Default: the git remote `origin`.",
)
def doctor(python: str | None, config: Path | None, candidate: str | None, repo: str | None) -> None:
    """Check the Paddle build, the GPU and the disk, and prove that a planted difference is caught."""
    if repo is not None:
        healthy = repository_is_healthy(repo, config.as_posix() if config else None)
        sys.exit(EXIT_STATUS["pass" if healthy else "error"])
    if not candidate and (config or Path("cinn-diff.yml").exists()):
        used = {model.candidate for model in load_config(config or Path("cinn-diff.yml")).models}
        candidate = next((name for name in CANDIDATES if name in used), PRIM.name)
    healthy = True
    try:
        with stop_on_signals(), open_pool(find_python(python, "--python")) as pool:
            for finding in check_runner(pool, candidate or CINN.name):
                click.echo(f"{'ok  ' if finding.healthy else 'FAIL'}  {finding.subject}: {finding.detail}")
                healthy = healthy and finding.healthy
    except Stopped:
        raise CannotJudge("interrupted") from None
    sys.exit(EXIT_STATUS["pass" if healthy else "error"])
