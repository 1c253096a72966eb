"""A *commit verdict* is what a finished run proves about a commit.

It is the verdict of the run's results if they are whole and really of that commit, and `error` otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..core.errors import CannotJudge
from ..core.results import Results, Verdict
from ..formats.config import Config
from ..report.comment import status_line
from .api import Api
from .artifacts import fetch_results
from .facts import STATUS_OF_VERDICT, Attempt, CommitStatus, WorkflowRun
from .provenance import RunOrigin, origin_problem, suite_problem, with_missing_rows
from .relevance import release_suite
from .scope import Scope, config_at


@dataclass(frozen=True)
class CommitVerdict:
    results: Results | None = None
    # Why there is no judged, whatever the results say. Our own words, in Markdown.
    problem: str | None = None
    # The run's own account of its failure. Untrusted.
    detail: str | None = None

    @property
    def verdict(self) -> Verdict:
        return "error" if self.problem or self.results is None else self.results.verdict

    @property
    def description(self) -> str:
        return status_line(self.results) if self.results and not self.problem else self.problem or ""

    def status(self, url: str | None) -> CommitStatus:
        return CommitStatus(STATUS_OF_VERDICT[self.verdict], self.description, url)


def judge_run(api: Api, run: WorkflowRun, scope: Scope, *, whole_suite: bool = True) -> CommitVerdict:
    if run.conclusion == "cancelled":
        return CommitVerdict(problem="The run was cancelled.")
    try:
        results = fetch_results(api, *run.key)
    except CannotJudge as problem:
        ending = "ran out of time" if run.conclusion == "timed_out" else "ended"
        return CommitVerdict(problem=f"The run {ending} without usable results.", detail=str(problem))

    source = scope.settings.source_digest if scope.settings else ""
    objection = origin_problem(results, RunOrigin(run.head, scope.base_branch, source), api.parents)
    if objection or not whole_suite:
        return CommitVerdict(results, objection)
    judged = judge_suite(results, scope.required)
    if judged.verdict == "pass" and run.conclusion != "success":
        return CommitVerdict(results, "The results pass, but a job of the run failed.")
    return judged


def judge_release(api: Api, config: Config, config_path: str, sha: str, attempt: Attempt) -> CommitVerdict:
    """Judges what the earlier jobs of a release run measured."""
    results = fetch_results(api, *attempt)
    suite = config_at(api, release_suite(config, config_path), sha) if config.release.config else config
    objection = origin_problem(results, RunOrigin(sha, source=config.source_digest), api.parents)
    return CommitVerdict(results, objection) if objection else judge_suite(results, suite)


def judge_suite(results: Results, config: Config | None) -> CommitVerdict:
    objection = suite_problem(results, config)
    return (
        CommitVerdict(results, objection) if objection else CommitVerdict(with_missing_rows(results, config))
    )
