"""A *commit verdict* is what a finished run proves about a commit.

It is the verdict of the run's results if they are complete and belong to that commit, and `error` otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import CannotJudge
from ...core.pipelines import PIPELINES
from ...core.results import ModelResult, Results, Verdict
from ...formats.config import Config, ModelConfig
from ...report.comment import status_line
from ..rest.api import Api
from ..rest.facts import MAX_DESCRIPTION, STATUS_OF_VERDICT, Attempt, CommitStatus, WorkflowRun, shortened
from ..rest.retry import HOUR_SPENT
from .artifacts import fetch_results
from .changed_ops import read_change
from .provenance import (
    OTHER_BASE,
    OTHER_CONFIG,
    RunOrigin,
    changed_ops_problem,
    origin_problem,
    suite_problem,
    with_missing_rows,
)
from .relevance import release_suite
from .scope import Scope, config_at

POSTPONED = "The run found no API calls left in its hour, and is to be started again."
# The run itself reports that it ran out of API calls. That is untrusted, so the number of restarts is
# limited.
MAX_ATTEMPTS = 6


@dataclass(frozen=True)
class CommitVerdict:
    results: Results | None = None
    # Why there is no verdict, whatever the results say. The bot writes this text, in Markdown.
    problem: str | None = None
    # The reason that the run gave for its failure. This text is untrusted.
    detail: str | None = None
    # The baseline and the candidate of each model that was to run.
    pipelines: tuple[tuple[str, str], ...] = ()

    @property
    def verdict(self) -> Verdict:
        """Return the verdict of the results, or `error` if there is a problem or there are no results."""
        return "error" if self.problem or self.results is None else self.results.verdict

    @property
    def description(self) -> str:
        """Return the text of the commit status: the problem, or a summary of the results and pipelines."""
        if self.problem or self.results is None:
            return self.problem or ""
        ending = _name_pipelines(self.pipelines)
        return shortened(status_line(self.results), MAX_DESCRIPTION - len(ending)) + ending

    @property
    def rerun_helps(self) -> bool:
        """Return False if the problem needs a new run, because a re-run keeps its base branch and config."""
        return self.problem not in (OTHER_BASE, OTHER_CONFIG)

    def status(self, url: str | None) -> CommitStatus:
        """Return the commit status that shows this verdict and links to `url`."""
        return CommitStatus(STATUS_OF_VERDICT[self.verdict], self.description, url)


def verdict_of_run(api: Api, run: WorkflowRun, scope: Scope, *, whole_suite: bool = True) -> CommitVerdict:
    """Return the verdict of a finished run. With `whole_suite` off, check only the origin of its results."""
    if run.conclusion == "cancelled":
        return CommitVerdict(problem="The run was cancelled.")
    try:
        results = fetch_results(api, *run.key)
    except CannotJudge as problem:
        return _without_results(run, str(problem))

    source = scope.settings.source_digest if scope.settings else ""
    objection = origin_problem(results, RunOrigin(run.head, scope.base_branch, source), api.parents)
    if objection or not whole_suite:
        return CommitVerdict(results, objection)
    suite_verdict = verdict_of_suite(results, scope.required)
    if suite_verdict.verdict != "pass":
        return suite_verdict
    if run.conclusion != "success":
        return CommitVerdict(results, "The results pass, but a job of the run failed.")
    config = scope.measured.config
    if config and any(model.ops == "changed" for model in config.models):
        objection = changed_ops_problem(results, read_change(api, scope.changes, run.head))
        if objection:
            return CommitVerdict(results, objection)
    return suite_verdict


def _without_results(run: WorkflowRun, reason: str) -> CommitVerdict:
    """Return the `error` verdict of a run that left no usable results. `reason` is untrusted text."""
    if reason == OTHER_BASE:
        return CommitVerdict(problem=OTHER_BASE)
    if reason.startswith(HOUR_SPENT) and run.attempt < MAX_ATTEMPTS:
        return CommitVerdict(problem=POSTPONED)
    ending = "ran out of time" if run.conclusion == "timed_out" else "ended"
    return CommitVerdict(problem=f"The run {ending} without usable results.", detail=reason)


def pass_holds(api: Api, attempt: Attempt, config: Config) -> bool:
    """Return whether an attempt that passed under an earlier config also passes under `config`."""
    try:
        return verdict_of_suite(fetch_results(api, *attempt), config).verdict == "pass"
    except CannotJudge:
        return False


def verdict_of_release(
    api: Api, config: Config, config_path: str, sha: str, attempt: Attempt
) -> CommitVerdict:
    """Return the verdict on the results that the earlier jobs of a release run uploaded."""
    results = fetch_results(api, *attempt)
    suite = config_at(api, release_suite(config, config_path), sha) if config.release.config else config
    objection = origin_problem(results, RunOrigin(sha, source=config.source_digest), api.parents)
    return CommitVerdict(results, objection) if objection else verdict_of_suite(results, suite)


def verdict_of_suite(results: Results, config: Config | None) -> CommitVerdict:
    """Return the verdict on results that must cover the whole config. Absent rows count as missing."""
    if objection := suite_problem(results, config):
        return CommitVerdict(results, objection)
    models: Sequence[ModelConfig | ModelResult] = config.models if config else results.models
    # The pipeline names in a row are untrusted, so only known names are kept.
    pairs = [(model.baseline or "", model.candidate or "") for model in models]
    pipelines = tuple(dict.fromkeys(pair for pair in pairs if set(pair) <= set(PIPELINES)))
    return CommitVerdict(with_missing_rows(results, config), pipelines=pipelines)


def _name_pipelines(pairs: Sequence[tuple[str, str]]) -> str:
    """Return a suffix for the status, such as " (static vs prim)".

    Without it, a green status could be taken for a check of CINN when another pipeline ran.
    """
    sides = [", ".join(dict.fromkeys(side)) for side in zip(*pairs, strict=True)]
    return f" ({' vs '.join(sides)})" if sides else ""
