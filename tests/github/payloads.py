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
    """GitHub gives null in place of a deleted account."""
    if isinstance(value, list):
        return [without_accounts(item, deleted) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("login") in deleted:
        return None
    return {key: without_accounts(item, deleted) for key, item in value.items()}


def repository(repo):
    return repo and {"id": repo.id, "full_name": f"{repo.owner}/compiler", "owner": user(repo.owner)}


def pull(hub, it):
    return {
        "number": it.number,
        "title": it.title,
        "user": user(it.author),
        "state": it.state,
        "draft": it.draft,
        "locked": it.locked,
        "updated_at": moment(it.updated),
        "merged_at": moment(0) if it.merged else None,
        "labels": [{"name": label} for label in sorted(it.labels)],
        "head": {"sha": it.head, "ref": it.branch, "repo": repository(it.repository)},
        "base": {"sha": hub.branches[it.base], "ref": it.base, "repo": repository(UPSTREAM)},
    }


def changed_file(hub, commit, change):
    if isinstance(change, tuple):
        return {"status": "renamed", "previous_filename": change[0], "filename": change[1], "changes": 0}
    before, after = (one.files.get(change, b"") for one in (hub.commits[commit.parents[0]], commit))
    texts = [data.decode(errors="replace").splitlines() for data in (before, after)]
    # GitHub's patch starts at the first hunk, and is left out where it is empty or large.
    patch = "\n".join(list(difflib.unified_diff(*texts, lineterm=""))[2:])
    return {"status": "modified", "filename": change} | ({"patch": patch} if 0 < len(patch) < 2**18 else {})


def comment(it):
    return {"id": it.id, "user": user(it.user), "body": it.body, "created_at": moment(it.created)}


def issue(it):
    return {
        "number": it.number,
        "user": user(it.author),
        "title": it.title,
        "body": it.body,
        "state": it.state,
        "locked": it.locked,
    }


def review(it):
    values = {"state": it.state, "commit_id": it.commit, "submitted_at": moment(it.id)}
    return {"id": it.id, "user": user(it.user), **values}


def run(url, it):
    return {
        "id": it.id,
        "name": WORKFLOW_NAMES.get(it.workflow, it.workflow),
        "run_attempt": it.attempt,
        "event": it.event,
        "path": f".github/workflows/{it.workflow}",
        "head_sha": it.head,
        "head_branch": it.branch,
        "head_repository": repository(it.repository),
        "status": "completed" if it.conclusion else "in_progress",
        "conclusion": it.conclusion,
        "actor": user(it.actor),
        "triggering_actor": user(it.asked_by),
        "updated_at": moment(it.updated),
        "created_at": moment(it.id),
        "run_started_at": moment(it.started),
        "html_url": f"{url}/{REPOSITORY}/actions/runs/{it.id}",
        "url": f"{url}/api/v3/repos/{REPOSITORY}/actions/runs/{it.id}",
        # As for a fork, always.
        "pull_requests": [],
    }


def pull_request_event(hub, it, action):
    # The examples have no `edited`.
    values = {"action": action, "number": it.number, "pull_request": pull(hub, it)}
    return _from_example("pull_request", "opened" if action == "edited" else action, values)


def review_event(hub, it, state):
    values = {"pull_request": pull(hub, it), "review": {"state": state, "commit_id": it.head}}
    return _from_example("pull_request_review", "submitted", values)


def workflow_run_event(url, action, it):
    # The examples have no `in_progress`, and none of a run that a pull request started.
    example = "completed" if action == "completed" else "requested"
    return _from_example("workflow_run", example, {"action": action, "workflow_run": run(url, it)})


def comment_event(number, it, action="created", on_pull=True):
    issue = {"number": number, **({"pull_request": {"url": f"pulls/{number}"}} if on_pull else {})}
    return _from_example("issue_comment", action, {"issue": issue, "comment": comment(it)})


def merge_group_event(hub, head, branch):
    group = {"head_sha": head, "head_ref": f"refs/heads/{branch}"}
    group |= {"base_sha": hub.branches[BASE], "base_ref": f"refs/heads/{BASE}"}
    return _from_example("merge_group", "checks_requested", {"merge_group": group})


def tag_event(tag, sha):
    values = {"ref": f"refs/tags/{tag}", "after": sha, "deleted": False, "head_commit": {"id": sha}}
    return _from_example("push", None, values)


@functools.cache
def examples():
    """Empty without the tools; events then hold only the values that the tests put in."""
    path = TOOLS / "webhooks.json"
    return {hook["name"]: hook["examples"] for hook in json.loads(path.read_bytes())} if path.exists() else {}


def _from_example(name, action, values):
    example = next((one for one in examples().get(name, []) if one.get("action") == action), {})
    ours = {"repository": {**repository(UPSTREAM), "default_branch": BASE, "fork": False}}
    return _overlay(example, {**({"action": action} if action else {}), **ours, **values})


def _overlay(example, values):
    if not (isinstance(example, dict) and isinstance(values, dict)):
        return values
    return example | {key: _overlay(example.get(key), value) for key, value in values.items()}
