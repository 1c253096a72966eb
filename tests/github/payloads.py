"""The JSON of the local GitHub, and its events, which are GitHub's own examples with our values put in."""

import difflib
import functools
import json
from datetime import datetime, timezone

from tests.github.hub import BASE, REPOSITORY, UPSTREAM
from tests.github.tools import TOOLS

WORKFLOW_NAMES = {"cinn-diff-measure.yml": "cinn-diff measure", "cinn-diff-relay.yml": "cinn-diff relay"}


def moment(tick):
    return datetime.fromtimestamp(1_700_000_000 + tick, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def without_accounts(value, deleted):
    """Replace each deleted account with null, as GitHub does."""
    if isinstance(value, list):
        return [without_accounts(item, deleted) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("login") in deleted:
        return None
    return {key: without_accounts(item, deleted) for key, item in value.items()}


def repository(repo):
    return repo and {"id": repo.id, "full_name": f"{repo.owner}/compiler", "owner": user(repo.owner)}


def pull(hub, hub_pull):
    return {
        "number": hub_pull.number,
        "title": hub_pull.title,
        "user": user(hub_pull.author),
        "state": hub_pull.state,
        "draft": hub_pull.draft,
        "locked": hub_pull.locked,
        "updated_at": moment(hub_pull.updated),
        "merged_at": moment(0) if hub_pull.merged else None,
        "labels": [{"name": label} for label in sorted(hub_pull.labels)],
        "head": {"sha": hub_pull.head, "ref": hub_pull.branch, "repo": repository(hub_pull.repository)},
        "base": {"sha": hub.branches[hub_pull.base], "ref": hub_pull.base, "repo": repository(UPSTREAM)},
    }


def changed_file(hub, commit, change):
    if isinstance(change, tuple):
        return {"status": "renamed", "previous_filename": change[0], "filename": change[1], "changes": 0}
    before, after = (version.files.get(change, b"") for version in (hub.commits[commit.parents[0]], commit))
    texts = [data.decode(errors="replace").splitlines() for data in (before, after)]
    # GitHub's patch starts at the first hunk, and is left out where it is empty or large.
    patch = "\n".join(list(difflib.unified_diff(*texts, lineterm=""))[2:])
    return {"status": "modified", "filename": change} | ({"patch": patch} if 0 < len(patch) < 2**18 else {})


def comment(hub_comment):
    return {
        "id": hub_comment.id,
        "user": user(hub_comment.user),
        "body": hub_comment.body,
        "created_at": moment(hub_comment.created),
    }


def issue(hub_issue):
    return {
        "number": hub_issue.number,
        "user": user(hub_issue.author),
        "title": hub_issue.title,
        "body": hub_issue.body,
        "state": hub_issue.state,
        "locked": hub_issue.locked,
    }


def review(hub_review):
    values = {
        "state": hub_review.state,
        "commit_id": hub_review.commit,
        "submitted_at": moment(hub_review.id),
    }
    return {"id": hub_review.id, "user": user(hub_review.user), **values}


def run(url, hub_run):
    return {
        "id": hub_run.id,
        "name": WORKFLOW_NAMES.get(hub_run.workflow, hub_run.workflow),
        "run_attempt": hub_run.attempt,
        "event": hub_run.event,
        "path": f".github/workflows/{hub_run.workflow}",
        "head_sha": hub_run.head,
        "head_branch": hub_run.branch,
        "head_repository": repository(hub_run.repository),
        "status": "completed" if hub_run.conclusion else "in_progress",
        "conclusion": hub_run.conclusion,
        "actor": user(hub_run.actor),
        "triggering_actor": user(hub_run.asked_by),
        "updated_at": moment(hub_run.updated),
        "created_at": moment(hub_run.id),
        "run_started_at": moment(hub_run.started),
        "html_url": f"{url}/{REPOSITORY}/actions/runs/{hub_run.id}",
        "url": f"{url}/api/v3/repos/{REPOSITORY}/actions/runs/{hub_run.id}",
        # As for a fork, always.
        "pull_requests": [],
    }


def pull_request_event(hub, hub_pull, action):
    # The examples have no `edited`.
    values = {"action": action, "number": hub_pull.number, "pull_request": pull(hub, hub_pull)}
    return _from_example("pull_request", "opened" if action == "edited" else action, values)


def review_event(hub, hub_pull, state):
    values = {"pull_request": pull(hub, hub_pull), "review": {"state": state, "commit_id": hub_pull.head}}
    return _from_example("pull_request_review", "submitted", values)


def workflow_run_event(url, action, hub_run):
    # The examples have no `in_progress`, and none of a run that a pull request started.
    example = "completed" if action == "completed" else "requested"
    return _from_example("workflow_run", example, {"action": action, "workflow_run": run(url, hub_run)})


def comment_event(number, hub_comment, action="created", on_pull=True):
    issue = {"number": number, **({"pull_request": {"url": f"pulls/{number}"}} if on_pull else {})}
    return _from_example("issue_comment", action, {"issue": issue, "comment": comment(hub_comment)})


def merge_group_event(hub, head, branch):
    group = {"head_sha": head, "head_ref": f"refs/heads/{branch}"}
    group |= {"base_sha": hub.branches[BASE], "base_ref": f"refs/heads/{BASE}"}
    return _from_example("merge_group", "checks_requested", {"merge_group": group})


def tag_event(tag, sha):
    values = {"ref": f"refs/tags/{tag}", "after": sha, "deleted": False, "head_commit": {"id": sha}}
    return _from_example("push", None, values)


@functools.cache
def examples():
    """Return GitHub's example events. Without the tools there are none, and events hold only our values."""
    path = TOOLS / "webhooks.json"
    return {hook["name"]: hook["examples"] for hook in json.loads(path.read_bytes())} if path.exists() else {}


def _from_example(name, action, values):
    example = next((event for event in examples().get(name, []) if event.get("action") == action), {})
    ours = {"repository": {**repository(UPSTREAM), "default_branch": BASE, "fork": False}}
    return _overlay(example, {**({"action": action} if action else {}), **ours, **values})


def _overlay(example, values):
    if not (isinstance(example, dict) and isinstance(values, dict)):
        return values
    return example | {key: _overlay(example.get(key), value) for key, value in values.items()}
