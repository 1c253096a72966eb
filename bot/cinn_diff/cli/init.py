"""`cinn-diff init`: write a config and the workflows into a repository."""

from __future__ import annotations

import difflib
import itertools
import re
from pathlib import Path
from typing import Any

import click
from pathspec import GitIgnoreSpec
from pydantic import ValidationError

from ..core.errors import CannotJudge
from ..core.pipelines import CINN, FRONTEND, PRIM
from ..formats.atomic_write import write_atomically
from ..formats.config_file import load_config
from ..github.rest.facts import MEASURE_WORKFLOW
from ..github.setup import workflow_files
from ..github.setup.workflow_files import FIRST_PADDLE, REMOTE_SOURCE, Choices, Runners, runner_keys
from ..report.context import DEFAULT_OUT

CANDIDATE_LINE = re.compile(r"^candidate:[^#\r\n]*?(?=\s*(#|\r|$))", re.MULTILINE)
NEXT_STEPS = """
Next:
  1. In {config}, list your models, and say under `paddle:` where a commit's wheel and its base's come from.
  2. Run `cinn-diff doctor` on the runner.
  3. Merge these files into the default branch, then require the status `cinn-diff`.
  4. Run `cinn-diff doctor --repo`."""
FIRST_PULL_REQUEST = "\nNext: push these files to the default branch, and open a pull request."


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--source",
    help="Where the workflows get cinn-diff: OWNER/REPO@COMMIT, or ./FOLDER. Without it, none is written.",
)
@click.option(
    "--candidate",
    type=click.Choice([PRIM.name, FRONTEND.name, CINN.name]),
    help="prim, the default, and frontend run on any CPU; cinn needs a CINN build and a GPU.",
)
@click.option("--config", metavar="PATH", help="The config's path in the repository. Default: cinn-diff.yml.")
@click.option(
    "--runner",
    metavar="LABELS",
    help="Labels of the runners that measure. Default: self-hosted,gpu, or hosted ones for a CPU candidate.",
)
@click.option(
    "--runner-group", metavar="NAME", help="The group of those runners; the same as the label group:NAME."
)
@click.option("--build-runner", metavar="LABELS", help="Labels of separate runners for paddle.build.")
@click.option(
    "--hosted-runner", metavar="LABELS", help="Runners for jobs with no GPU. Default: ubuntu-latest."
)
@click.option("--container", metavar="IMAGE", help="Build and measure inside this image.")
@click.option(
    "--container-options",
    metavar="TEXT",
    help="Docker's options for the jobs that measure. Default: --gpus all.",
)
@click.option("--proxy", metavar="URL", help="The proxy of your runners.")
@click.option("--no-proxy", metavar="HOSTS", help="The hosts that your runners reach without the proxy.")
@click.option("--index-url", metavar="URL", help="The package mirror of your runners.")
@click.option(
    "--preinstalled/--no-preinstalled", default=None, help="Your runners already have cinn-diff and uv."
)
@click.option("--release-tags", metavar="PATTERN", help="The tags to gate, or none. Default: v*.")
@click.option(
    "--nightly", metavar="CRON", help="When the nightly runs, in UTC, or none. Default: 17 18 * * *."
)
@click.option(
    "--reconcile", metavar="CRON", help="When to catch up on lost events, or none. Default: 7,37 * * * *."
)
@click.option(
    "--skip-drafts/--no-skip-drafts", default=None, help="Do not measure drafts. Their status stays pending."
)
@click.option(
    "--wait-environment",
    metavar="NAME",
    help="A GitHub environment whose wait timer delays the job that waits for paddle.wheel.",
)
@click.option(
    "--update", is_flag=True, help="Renew the workflows from the recorded choices and these options."
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
def init(folder: Path, candidate: str | None, update: bool, dry_run: bool, **given: Any) -> None:
    """Write a config and the workflows into a repository. Without --update, no file is replaced.

    An option with an empty value goes back to its default.
    """
    measure = folder / workflow_files.FOLDER / MEASURE_WORKFLOW
    is_new = not measure.exists()
    has_runners = any(given[key] for key in ("runner", "runner_group", "container"))
    choices = _choose(None if is_new else workflow_files.recorded_choices(_read(measure)), given)
    if update and choices.source is None:
        raise CannotJudge(f"{folder} has no workflows to update. Add --source OWNER/REPO@COMMIT.")
    files = _Files(update=update, dry_run=dry_run)
    config = folder / choices.config
    # The config pins a released Paddle only in a new set-up, in a repository that does not build Paddle.
    may_pin_paddle = is_new and not (folder / workflow_files.PADDLE_SOURCE_FILE).exists()
    is_trial = _settle_config(files, config, candidate, may_pin_paddle)
    if is_new:
        _ignore_output(files, folder / ".gitignore")
    if is_new and is_trial and not has_runners:
        choices = choices.model_copy(update={"runner": choices.hosted_runner})
    elif candidate == CINN.name and choices.runner == choices.hosted_runner:
        click.echo("The runners that measure have no GPU. Name others with --runner self-hosted,gpu.")
    for path, text in workflow_files.render_workflows(choices).items():
        files.settle_workflow(folder / path, text)

    if choices.source is None:
        click.echo("\nTry `cinn-diff run`. For the workflows: `cinn-diff init --source OWNER/REPO@COMMIT`.")
        return
    remote = REMOTE_SOURCE.fullmatch(choices.source)
    if remote and not re.fullmatch(r"[0-9a-f]{40}", remote["ref"]):
        click.echo(
            f"\n{remote['ref']} can be moved to other code, and the workflows give that code a write token. "
            "Use a full commit SHA in --source."
        )
    if is_new:
        click.echo(FIRST_PULL_REQUEST if is_trial else NEXT_STEPS.format(config=choices.config))


def _choose(recorded: Choices | None, given: dict[str, Any]) -> Choices:
    """Return the recorded choices with the given options applied. Raise BadParameter for a wrong option."""
    given["runner"] = _gpu_runners(
        recorded.runner if recorded else None, given["runner"], given.pop("runner_group")
    )
    given |= {key: _runner_keys(given[key]) for key in ("build_runner", "hosted_runner") if given[key]}
    given |= {key: False for key in ("release_tags", "nightly", "reconcile") if given[key] == "none"}
    keys = (recorded or Choices()).model_dump() | {
        key: value for key, value in given.items() if value is not None
    }
    try:
        choices = Choices.model_validate({key: value for key, value in keys.items() if value != ""})
    except ValidationError as problem:
        first = problem.errors()[0]
        option = f"--{first['loc'][0]}".replace("_", "-")
        raise click.BadParameter(first["msg"].removeprefix("Value error, "), param_hint=option) from None
    if given["container_options"] and not choices.container:
        raise click.BadParameter("add --container IMAGE", param_hint="--container-options")
    if choices.container_problem:
        raise click.BadParameter(choices.container_problem, param_hint="--container-options")
    return choices


def _runner_keys(text: str) -> dict[str, Any]:
    return runner_keys([name.strip() for name in text.split(",")])


def _gpu_runners(recorded: Runners | None, labels: str | None, group: str | None) -> dict[str, Any] | str:
    """Apply --runner and --runner-group to the recorded runners. Neither option changes the other's part.

    An empty string, as an option or as the result, means the default.
    """
    keys = (recorded if recorded and labels != "" else Runners()).model_dump()
    if labels:
        keys |= {key: value for key, value in _runner_keys(labels).items() if value is not None}
    if group is not None:
        keys["group"] = group or None
    return keys if keys["labels"] or keys["group"] is not None else ""


def _settle_config(files: _Files, path: Path, candidate: str | None, may_pin_paddle: bool) -> bool:
    """Write or keep the config. Return whether hosted runners can run it: a pinned Paddle, on a CPU."""
    trials = [workflow_files.render_config(name, FIRST_PADDLE) for name in (PRIM.name, FRONTEND.name)]
    # The trial config pins a CPU wheel, which cannot run CINN. So the whole file is replaced if nobody has
    # edited it.
    ends_trial = files.update and candidate == CINN.name and path.exists() and _read(path) in trials
    if ends_trial or not path.exists():
        is_trial = may_pin_paddle and candidate != CINN.name
        files.write(
            path, workflow_files.render_config(candidate or PRIM.name, FIRST_PADDLE if is_trial else None)
        )
        return is_trial
    try:
        config = load_config(path)
    except CannotJudge as problem:
        click.echo(f"kept   {path}, which cannot be used: {problem}")
        return False
    _settle_candidate(files, path, config.candidate, candidate)
    candidates = {candidate, *(model.candidate for model in config.models)}
    return bool(config.paddle.requirement) and CINN.name not in candidates


def _ignore_output(files: _Files, path: Path) -> None:
    old = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    if not GitIgnoreSpec.from_lines(old.splitlines()).match_file(f"{DEFAULT_OUT}/results.json"):
        ending = "\n" if old and not old.endswith("\n") else ""
        files.write(path, f"{old}{ending}{DEFAULT_OUT}/\n")


def _settle_candidate(files: _Files, path: Path, current: str, candidate: str | None) -> None:
    """Change the config's `candidate:` line, or say why it was kept. The rest belongs to the user."""
    if candidate in (None, current):
        click.echo(f"kept   {path} (its candidate is {current})")
        return
    old = path.read_bytes().decode(errors="surrogateescape")
    new, found = CANDIDATE_LINE.subn(f"candidate: {candidate}", old)
    if files.update and found:
        files.write(path, new)
    else:
        advice = "Add --update, or write" if found and not files.update else "Write"
        click.echo(
            f"kept   {path}, whose candidate is {current}, so {candidate} is NOT tested. "
            f"{advice} `candidate: {candidate}` in it."
        )


class _Files:
    def __init__(self, *, update: bool, dry_run: bool) -> None:
        self.update = update
        self._dry_run = dry_run

    def settle_workflow(self, path: Path, text: str) -> None:
        """Write a workflow file. Replace a file that differs only under --update."""
        if not path.exists():
            self.write(path, text)
        elif _read(path) == text:
            click.echo(f"kept   {path} (it is up to date)")
        elif self.update:
            self._save_edits(path)
            self.write(path, text)
        else:
            click.echo(
                f"kept   {path}, which differs from what this would write. Add --update to replace it."
            )

    def _save_edits(self, path: Path) -> None:
        if not workflow_files.is_as_generated(_read(path)):
            names = (path.with_name(f"{path.name}.orig{number or ''}") for number in itertools.count())
            unused = next(name for name in names if not name.exists())
            self._save(unused, path.read_bytes(), "in case you had edited it")

    def write(self, path: Path, text: str) -> None:
        old = _read(path) if path.exists() else None
        self._save(path, text.encode(errors="surrogateescape"))
        if old is not None:
            for line in difflib.unified_diff(
                old.splitlines(), text.splitlines(), str(path), str(path), lineterm=""
            ):
                click.echo(line.encode(errors="replace").decode())

    def _save(self, path: Path, data: bytes, why: str = "") -> None:
        if not self._dry_run:
            write_atomically(path, data)
        click.echo(f"{'would write' if self._dry_run else 'wrote'}  {path}{f', {why}' if why else ''}")


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
