"""cinn-diff init"""

from __future__ import annotations

import math
import re
from pathlib import Path

import click
import jinja2
import yaml

from ..report.rendering import bundled_folder

CONFIG = "cinn-diff.yml"
WORKFLOWS = tuple(f"cinn-diff-{name}.yml" for name in ("measure", "publish", "command", "relay", "release"))
REMOTE_SOURCE = re.compile(r"[A-Za-z0-9][\w-]*/[\w./-]+@(?P<ref>[\w./+-]+)", re.ASCII)
LOCAL_SOURCE = re.compile(r"\./[\w./-]*", re.ASCII)
NEXT_STEPS = """
Next:
  1. In cinn-diff.yml, list your models, and say under `paddle:` where a commit's wheel comes from.
  2. Run `cinn-diff doctor` on the runner.
  3. Merge these files into the default branch, then require the status `cinn-diff`."""


def _source(_ctx: click.Context, _param: click.Parameter, source: str | None) -> str | None:
    if source is None or LOCAL_SOURCE.fullmatch(source) or REMOTE_SOURCE.fullmatch(source):
        return source
    raise click.BadParameter("write OWNER/REPO@COMMIT, or ./FOLDER for a copy inside this repository")


def _labels(_ctx: click.Context, _param: click.Parameter, labels: str | None) -> str | None:
    if labels is None:
        return None
    names = [name.strip() for name in labels.split(",")]
    if not all(re.fullmatch(r"[\w.:-]+", name) for name in names):
        raise click.BadParameter("write runner labels joined by commas, such as self-hosted,gpu")
    return yaml.safe_dump(names, default_flow_style=True, allow_unicode=True, width=math.inf).strip()


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--source",
    callback=_source,
    help="Where the workflows get cinn-diff: OWNER/REPO@COMMIT, or ./FOLDER. Without it, none is written.",
)
@click.option(
    "--candidate",
    type=click.Choice(["prim", "cinn"]),
    default="prim",
    show_default=True,
    help="prim runs on any CPU; cinn needs a CINN build and a GPU.",
)
@click.option(
    "--runner",
    default="self-hosted,gpu",
    show_default=True,
    callback=_labels,
    help="Labels of the GPU runners.",
)
@click.option(
    "--build-runner", callback=_labels, help="Labels of the runner for paddle.build, if it is another."
)
def init(folder: Path, source: str | None, candidate: str, runner: str, build_runner: str | None) -> None:
    """Write a config and the workflows into a repository. No file is overwritten."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled_folder() / "init"),
        undefined=jinja2.StrictUndefined,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {
        "source": source,
        "candidate": candidate,
        "runner": runner,
        "build_runner": build_runner or runner,
    }
    paths = [folder / CONFIG, *(folder / ".github" / "workflows" / name for name in WORKFLOWS if source)]
    for path in paths:
        _write_new(path, templates.get_template(f"{path.name}.j2").render(values))

    if source is None:
        click.echo("\nTry `cinn-diff run`. For the workflows: `cinn-diff init --source OWNER/REPO@COMMIT`.")
        return
    remote = REMOTE_SOURCE.fullmatch(source)
    if remote and not re.fullmatch(r"[0-9a-f]{40}", remote["ref"]):
        click.echo(
            f"\n{remote['ref']} can be moved, and this code gets a write token. Prefer a full commit SHA."
        )
    click.echo(NEXT_STEPS)


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        click.echo(f"kept   {path} (it exists)")
    else:
        click.echo(f"wrote  {path}")
