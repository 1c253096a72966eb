"""`cinn-diff gate`: decide whether a release passes its suite."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS
from ..formats.atomic_write import write_atomically
from ..formats.config import Config
from ..formats.config_file import load_config
from ..github.commit.artifacts import last_measuring_attempt, report_artifact
from ..github.commit.provenance import paddle_problem
from ..github.commit.scope import config_at, read_templates
from ..github.commit.verdict import CommitVerdict, verdict_of_release, verdict_of_suite
from ..github.events import actions
from ..github.pull.comment_bodies import fixed_paddle_notices, verdict_report
from ..github.rest.api import Api
from ..github.rest.facts import RELEASE_CONTEXT, Attempt
from ..github.rest.retry import retrying
from ..report.changes import changes
from ..report.context import ReportContext
from ..report.rendering import load_overrides
from ..report.report_files import local_context
from ..report.safe_text import one_line, printable
from ..runner.suites.options import RunOptions
from ..runner.suites.run import run_suite
from .progress import show_progress
from .run import read_run_options, run_options
from .steps import CONFIG_VARIABLE

# GitHub drops a summary of more than 1 MiB.
SUMMARY_BYTES = 900_000


@click.command()
@run_options
@click.option(
    "--measured", is_flag=True, help="Run nothing, and use the results of earlier jobs of this workflow run."
)
def gate(measured: bool, **given: Any) -> None:
    """Run the release suite, and fail unless it passes.

    With --base-python as the previous release's Paddle, it lists new failures and fixed ones. In a workflow
    it also writes the job summary. If GITHUB_TOKEN is set, it sets the status cinn-diff/release.
    """
    config = os.environ.get(CONFIG_VARIABLE)
    if config and click.get_current_context().get_parameter_source("config") is ParameterSource.DEFAULT:
        given["config"] = Path(config)
    options = read_run_options(**given)
    context = ReportContext(
        title="cinn-diff release gate",
        compare_releases=True,
        head_sha=os.environ.get("GITHUB_SHA"),
        run_url=actions.run_url(),
        config=given["config"].as_posix(),
    )
    if measured:
        api = actions.connect()
        run_id, newest = actions.run_key()
        attempt = retrying(lambda: last_measuring_attempt(api, run_id, newest))
        commit_verdict, templates, settings = retrying(
            lambda: _verdict_of_measured(api, given["config"].as_posix(), (run_id, attempt))
        )
        context = replace(
            context,
            run_id=run_id,
            repository=actions.variable("GITHUB_REPOSITORY"),
            artifact=report_artifact(attempt),
            notices=()
            if settings and settings.release.wheel
            else fixed_paddle_notices(settings, "This commit's"),
        )
    else:
        commit_verdict, templates = _measure(options, given["config"])
        context = replace(context, out=local_context(options.out).out)
    if commit_verdict.results and not commit_verdict.problem and (upload := actions.page_upload()):
        context = replace(context, page_url=upload.write(commit_verdict.results, context))

    report = verdict_report(commit_verdict, context, templates, SUMMARY_BYTES)
    write_atomically(options.out / "report.md", report)
    actions.add_summary(report)
    _print(commit_verdict)
    if _can_set_status():
        api = actions.connect()
        status = commit_verdict.status(context.run_url)
        retrying(lambda: api.set_status(actions.variable("GITHUB_SHA"), status, RELEASE_CONTEXT))
    sys.exit(EXIT_STATUS[commit_verdict.verdict])


def _can_set_status() -> bool:
    return bool(os.environ.get("GITHUB_TOKEN") and os.environ.get("GITHUB_SHA"))


def _verdict_of_measured(
    api: Api, config_path: str, attempt: Attempt
) -> tuple[CommitVerdict, dict[str, str], Config | None]:
    """Return the verdict on what earlier jobs measured, with the commit's templates and config."""
    sha = actions.variable("GITHUB_SHA")
    try:
        config = config_at(api, config_path, sha)
        commit_verdict = verdict_of_release(api, config, config_path, sha, attempt)
        return commit_verdict, read_templates(api, config, config_path, sha), config
    except CannotJudge as problem:
        return CommitVerdict(problem="The run ended without usable results.", detail=str(problem)), {}, None


def _measure(options: RunOptions, path: Path) -> tuple[CommitVerdict, dict[str, str]]:
    """Run the release suite. Return its verdict, and the report templates that the config overrides."""
    # A config that cannot be read is left for `run_suite` to report.
    templates: dict[str, str] = {}
    with suppress(CannotJudge):
        config = load_config(path)
        if config.templates:
            templates = load_overrides(path.parent / config.templates)
        if config.release.config:
            path = path.parent / config.release.config
    try:
        results = run_suite(
            replace(options, config=path, base_for_all=options.base_python is not None), show_progress
        )
        suite = load_config(path)
    except CannotJudge as problem:
        return CommitVerdict(problem="The release suite could not run.", detail=str(problem)), {}
    # An interpreter that the user names is trusted. Any other must hold a Paddle that was built from this
    # commit.
    if _can_set_status() and options.python is None:
        api = actions.connect()
        sha = actions.variable("GITHUB_SHA")
        if objection := retrying(lambda: paddle_problem(results, sha, api.parents)):
            return CommitVerdict(results, objection), templates
    # Part of the suite is enough to fail a release, and never enough to pass one.
    return (
        CommitVerdict(results) if results.verdict == "fail" else verdict_of_suite(results, suite)
    ), templates


def _print(commit_verdict: CommitVerdict) -> None:
    if commit_verdict.results and commit_verdict.results.base_environment:
        since = changes(commit_verdict.results)
        for title, rows in (("New failures", since.new), ("Fixed", since.fixed)):
            click.echo(f"{title}: {', '.join(one_line(row.name) for row in rows) or 'none'}")
    click.echo(f"{RELEASE_CONTEXT}: {commit_verdict.description}")
    if commit_verdict.detail:
        click.echo(printable(commit_verdict.detail), err=True)
