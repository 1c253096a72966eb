"""Updates merge groups. A merge group gets only a status, because it has no comments and no labels."""

from __future__ import annotations

import re

from ...core.errors import CannotJudge
from ..commit.scope import queue_scope
from ..commit.verdict import POSTPONED, verdict_of_run
from ..rest.api import Api
from ..rest.facts import MEASURE_WORKFLOW, CommitStatus, WorkflowRun, newest_run

QUEUE_FOLDER = "gh-readonly-queue"
QUEUE_BRANCH = re.compile(rf"{QUEUE_FOLDER}/(?P<base>.+)/pr-\d+-[0-9a-f]+")


def update_merge_group(api: Api, config_path: str, run: WorkflowRun) -> None:
    """Set the status of a merge group from its newest run, and restart that run if it was postponed."""
    branch_match = QUEUE_BRANCH.fullmatch(run.branch.name) if run.branch else None
    if branch_match is None:
        raise CannotJudge(
            "The base branch of this merge group is unknown, because its branch is not named "
            f"{QUEUE_FOLDER}/BASE/pr-NUMBER-SHA. Add the pull request to the merge queue again."
        )
    scope = queue_scope(api, config_path, branch_match["base"], run.head)
    listed = [other for other in api.measure_runs(run.head) if other.event == "merge_group"]
    run = newest_run([run, *listed]) or run
    status = CommitStatus("pending", "Measuring this merge group.", run.url)
    if scope.lacks_config:
        current_status = api.status(run.head)
        if current_status and current_status.state in ("success", "failure"):
            return
        status = scope.no_config_status
    elif not scope.relevance.measure:
        status = scope.untouched_status
    elif run.finished:
        commit_verdict = verdict_of_run(api, run, scope)
        if not (commit_verdict.problem == POSTPONED and api.rerun(run.id)):
            status = commit_verdict.status(run.url)
    api.set_status(run.head, status)


def ended_groups(api: Api) -> list[WorkflowRun]:
    """Return the newest run of each merge group that is still in a queue, if that run has ended."""
    runs = api.newest_runs(MEASURE_WORKFLOW, event="merge_group")
    newest = {run.head: run for run in sorted(runs, key=lambda run: run.key) if run.event == "merge_group"}
    ended = [run for run in newest.values() if run.finished]
    queued = api.branches_under(QUEUE_FOLDER) if ended else None
    return [run for run in ended if run.branch and (queued is None or run.branch.name in queued)]
