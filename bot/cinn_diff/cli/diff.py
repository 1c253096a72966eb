"""`cinn-diff diff`: print the ops whose compiled code differs between two Paddles."""

from __future__ import annotations

from pathlib import Path

import click

from ..cases.recipes import RECIPES
from ..core.code.diff import FILE, diff_text, summary_of
from ..core.pipelines import PRIM
from ..formats.atomic_write import write_atomically
from ..formats.config_file import model_from_keys
from ..report.plain_lines import diff_line
from ..runner.cases.code_diff import diff_ops
from ..runner.planning.tasks import cases_task
from ..runner.processes.stopping import stop_on_signals
from ..runner.suites.options import DEFAULT_OUT
from ..runner.suites.single_model import find_python
from .progress import show_progress


@click.command()
@click.option(
    "--base-python", metavar="EXE", required=True, help="The interpreter that holds the base's Paddle."
)
@click.option("--python", metavar="EXE", help="The interpreter that holds the Paddle under test.")
@click.option(
    "--candidate", metavar="P", default=PRIM.name, show_default=True, help="The pipeline that compiles."
)
@click.option("--passes", metavar="A,B", multiple=True, help="The PIR passes of the `passes` pipeline.")
@click.option("--mode", metavar="eval|train", help="Default: train, where the pipeline can.")
@click.option("--ops", metavar="A,B", multiple=True, help="Default: every op of the sweep.")
@click.option("--out", type=click.Path(path_type=Path), default=DEFAULT_OUT, show_default=True)
def diff(
    base_python: str,
    python: str | None,
    candidate: str,
    passes: tuple[str, ...],
    mode: str | None,
    ops: tuple[str, ...],
    out: Path,
) -> None:
    """Compile a few cases of each op under both Paddles, and print the ops whose code differs, one a line."""
    (out / FILE).unlink(missing_ok=True)
    # The baseline is never run here. Eager mode is a valid baseline for every candidate.
    keys = {"name": "diff", "baseline": "eager", "candidate": candidate, "passes": passes, "mode": mode}
    model = model_from_keys(keys | {"ops": list(ops or RECIPES)}, "diff")
    pythons = find_python(python, "--python"), find_python(base_python, "--base-python")
    with stop_on_signals(), show_progress([]) as progress:
        diffs, _ = diff_ops(cases_task(model, Path.cwd()), model.swept_ops(None), pythons, progress.diffing)
    write_atomically(out / FILE, diff_text(diffs))
    summary = summary_of(diffs)
    for op in summary.ops:
        click.echo(op)
    click.echo(f"{diff_line(summary)} Wrote {out / FILE}.", err=True)
