"""`cinn-diff doctor`: check that this machine can run cinn-diff."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
import textwrap
from pathlib import Path

import click

from ..core.errors import CannotJudge
from ..core.pipelines import CINN, PIPELINES, PRIM
from ..core.results import EXIT_STATUS
from ..formats.atomic_write import write_atomically
from ..formats.config_file import load_config
from ..report.safe_text import block, printable
from ..runner.doctor.assumptions import check_assumptions
from ..runner.doctor.self_test import Observation, check_runner
from ..runner.processes.locked_pool import open_locked_pool
from ..runner.processes.stopping import Stopped, stop_on_signals
from ..runner.suites.single_model import find_python
from .doctor_repository import repository_is_healthy

# The pipelines that compile, with those that need a GPU first.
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
@click.option("--full", is_flag=True, help="Also test each assumption about CINN and the GPU.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="cinn-diff-doctor.md",
    show_default=True,
    help="Where --full writes its report.",
)
def doctor(
    python: str | None, config: Path | None, candidate: str | None, repo: str | None, full: bool, out: Path
) -> None:
    """Check the Paddle build, the GPU and the disk, and prove that a planted difference is caught."""
    if repo is not None:
        healthy = repository_is_healthy(repo, config.as_posix() if config else None)
        sys.exit(EXIT_STATUS["pass" if healthy else "error"])
    if not candidate and (config or Path("cinn-diff.yml").exists()):
        used = {model.candidate for model in load_config(config or Path("cinn-diff.yml")).models}
        candidate = next((name for name in CANDIDATES if name in used), PRIM.name)
    observations: list[Observation] = []
    try:
        with stop_on_signals(), open_locked_pool(find_python(python, "--python")) as pool:
            try:
                for observation in check_runner(
                    pool, candidate or CINN.name, check_assumptions if full else None
                ):
                    click.echo(observation)
                    observations.append(observation)
            finally:
                if full:
                    write_atomically(out, _bug_report(observations, pool.log.end()))
                    click.echo(f"Wrote {out}")
    except Stopped:
        raise CannotJudge("interrupted") from None
    sys.exit(
        EXIT_STATUS["error" if any(observation.healthy is False for observation in observations) else "pass"]
    )


def _bug_report(observations: list[Observation], log: str) -> str:
    about = f"cinn-diff {importlib.metadata.version('cinn-diff')} on {platform.platform()}"
    checks = "\n".join(textwrap.indent(printable(observation), "    ") for observation in observations)
    return f"# cinn-diff doctor\n\n{about}\n\n{checks}\n\nThe end of the workers' log:\n\n{block(log)}\n"
