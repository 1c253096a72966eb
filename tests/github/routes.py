"""The REST endpoints of the local GitHub, with the limits and refusals that the real one has."""

import base64
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from tests.github import payloads
from tests.github.hub import BASE, REPOSITORY, Issue

ROUTES = []


@dataclass
class Reply:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


class Refused(Exception):
    def __init__(self, status, message):
        self.reply = Reply(status, {"message": message})


def route(method, path, permission, root="/repos/{owner}/{repo}"):
    """Register a handler. `path` is spelt as in GitHub's OpenAPI description.

    A write needs `permission` at write level.
    """

    def register(handler):
        ROUTES.append((method, root + path, permission, handler))
        return handler

    return register


def found(thing, message="Not Found"):
    if thing is None:
        raise Refused(404, message)
    return thing


def paged(call, items, key=None, show=lambda item: item):
    size = min(int(call.query.get("per_page", 30)), 100)
    page = int(call.query.get("page", 1))
    part = list(map(show, items[(page - 1) * size : page * size]))
    headers = {}
    if page * size < len(items):
        headers["Link"] = f'<{call.url}{call.path}?{urlencode(call.query | {"page": page + 1})}>; rel="next"'
    return Reply(200, {"total_count": len(items), key: part} if key else part, headers)


def comment_by_id(hub, number):
    every = ((pull, comment) for pull in hub.pulls.values() for comment in pull.comments)
    return found(next((pair for pair in every if pair[1].id == int(number)), None))


def unlocked(thread, applies=True):
    if thread.locked and applies:
        raise Refused(403, "Unable to create comment because issue is locked.")
    return thread


def comment_body(call):
    if not call.body["body"].strip() or len(call.body["body"].encode()) > 65_536:
        raise Refused(422, "Body is blank or too long (maximum is 65536 characters)")
    return call.body["body"]


@route("GET", "/pulls", "pull-requests")
def list_pulls(hub, call):
    pulls = [
        pull
        for pull in reversed(hub.pulls.values())
        if call.query.get("state", "open") in ("all", pull.state)
    ]
    if head := call.query.get("head"):
        seen = [] if hub.head_filter_is_blind else [pull for pull in pulls if pull.repository]
        pulls = [pull for pull in seen if head == f"{pull.repository.owner}:{pull.branch}"]
    if call.query.get("sort") == "updated":
        pulls.sort(key=lambda pull: pull.updated, reverse=call.query.get("direction") == "desc")
    return paged(call, pulls, show=lambda pull: payloads.pull(hub, pull))


@route("GET", "/search/issues", None, root="")
def search_pulls(hub, call):
    """List the pull requests whose combined status is pending. Any failure outranks a pending status."""
    assert set(call.query["q"].split()) == {
        f"repo:{REPOSITORY}",
        "is:pull-request",
        "is:open",
        "status:pending",
    }

    def is_pending(pull):
        states = set(
            {status["context"]: status["state"] for status in hub.statuses.get(pull.head, [])}.values()
        )
        return pull.state == "open" and states != {"success"} and not states & {"error", "failure"}

    return paged(
        call, [{"number": pull.number} for pull in filter(is_pending, hub.pulls.values())][:1000], "items"
    )


@route("GET", "/issues/{issue_number}/events", "pull-requests")
def list_events(hub, call, number):
    moments = map(payloads.moment, hub.pulls[int(number)].force_pushes)
    return paged(call, [{"event": "head_ref_force_pushed", "created_at": moment} for moment in moments])


@route("GET", "/git/matching-refs/{ref}", "contents")
def matching_refs(hub, call, start):
    refs = [f"heads/{branch}" for branch in hub.branches]
    return Reply(200, [{"ref": f"refs/{ref}"} for ref in refs if ref.startswith(start)])


@route("GET", "/pulls/{pull_number}", "pull-requests")
def get_pull(hub, call, number):
    pull = found(hub.pulls.get(int(number)))
    return Reply(200, payloads.pull(hub, pull) | {"comments": len(pull.comments)})


@route("GET", "/pulls/{pull_number}/files", "pull-requests")
def list_files(hub, call, number):
    pull = hub.pulls[int(number)]
    if pull.huge:
        raise Refused(422, "Server Error: Sorry, this diff is taking too long to generate.")
    commit = hub.commits[pull.head]
    link = {"contents_url": f"{call.url}/contents/file?ref={pull.head}"}
    return paged(
        call, commit.changed[:3000], show=lambda change: payloads.changed_file(hub, commit, change) | link
    )


@route("GET", "/pulls/{pull_number}/reviews", "pull-requests")
def list_reviews(hub, call, number):
    return paged(call, [payloads.review(review) for review in hub.pulls[int(number)].reviews])


@route("GET", "/compare/{basehead}", "contents")
def compare(hub, call, basehead):
    commit = found(hub.resolve(basehead.split("...")[1]))
    return Reply(
        200, {"files": [payloads.changed_file(hub, commit, change) for change in commit.changed[:300]]}
    )


@route("GET", "/contents/{path}", "contents")
def contents(hub, call, path):
    files = found(hub.resolve(call.query["ref"]), f"No commit found for the ref {call.query['ref']}").files
    if path in files:
        large = len(files[path]) > 2**20
        content = "" if large else base64.encodebytes(files[path]).decode()
        return Reply(
            200, {"type": "file", "path": path, "encoding": "none" if large else "base64", "content": content}
        )
    inside = [name.removeprefix(f"{path}/").partition("/") for name in files if name.startswith(f"{path}/")]
    entries = {name: "dir" if slash else "file" for name, slash, _ in inside}
    return Reply(
        200, found([{"type": kind, "path": f"{path}/{name}"} for name, kind in entries.items()] or None)
    )


@route("GET", "/git/commits/{commit_sha}", "contents")
def git_commit(hub, call, sha):
    return Reply(
        200, {"sha": sha, "parents": [{"sha": parent} for parent in found(hub.commits.get(sha)).parents]}
    )


@route("GET", "/collaborators/{username}/permission", None)
def permission(hub, call, login):
    return Reply(200, {"permission": found(hub.roles.get(login), f"{login} is not a user")})


@route("GET", "/issues/{issue_number}/comments", "pull-requests")
def list_comments(hub, call, number):
    return paged(
        call, [payloads.comment(comment) for comment in (hub.pulls | hub.issues)[int(number)].comments]
    )


@route("POST", "/issues/{issue_number}/comments", "pull-requests")
def create_comment(hub, call, number):
    thread = (hub.pulls | hub.issues)[int(number)]
    return Reply(201, payloads.comment(hub.add_comment(unlocked(thread), call.login, comment_body(call))))


@route("PATCH", "/issues/comments/{comment_id}", "pull-requests")
def edit_comment(hub, call, number):
    pull, comment = comment_by_id(hub, number)
    unlocked(pull, hub.locks_stop_edits)
    comment.body = comment_body(call)
    return Reply(200, payloads.comment(comment))


@route("DELETE", "/issues/comments/{comment_id}", "pull-requests")
def delete_comment(hub, call, number):
    pull, comment = comment_by_id(hub, number)
    pull.comments.remove(comment)
    return Reply(204)


@route("POST", "/issues/comments/{comment_id}/reactions", "pull-requests")
def react(hub, call, number):
    pull, comment = comment_by_id(hub, number)
    unlocked(pull)
    repeated = call.body["content"] in comment.reactions
    comment.reactions.add(call.body["content"])
    return Reply(200 if repeated else 201, {"content": call.body["content"]})


@route("POST", "/issues/{issue_number}/labels", "pull-requests")
def add_labels(hub, call, number):
    thread = (hub.pulls | hub.issues)[int(number)]
    labels = thread.labels
    thread.updated = hub.tick()
    if not hub.labels.issuperset(call.body) and call.granted.get("issues") != "write":
        raise Refused(403, "You do not have permission to create labels on this repository.")
    hub.labels.update(call.body)
    labels.update(call.body)
    return Reply(200, [{"name": label} for label in labels])


@route("DELETE", "/issues/{issue_number}/labels/{name}", "pull-requests")
def remove_label(hub, call, number, name):
    labels = hub.pulls[int(number)].labels
    labels.remove(
        found(next((own for own in labels if own.lower() == name.lower()), None), "Label does not exist")
    )
    return Reply(200, [{"name": label} for label in labels])


@route("POST", "/statuses/{sha}", "statuses")
def create_status(hub, call, sha):
    description = call.body["description"]
    if sha not in hub.commits or len(description) > 140 or max(description, default=" ") > "\uffff":
        raise Refused(422, "Validation Failed")
    hub.statuses.setdefault(sha, []).append(call.body | {"created_at": payloads.moment(hub.tick())})
    return Reply(201, call.body)


@route("GET", "/commits/{ref}/status", "statuses")
def combined_status(hub, call, sha):
    latest = {status["context"]: status for status in hub.statuses.get(sha, [])}
    return Reply(200, {"sha": sha, "statuses": [{"target_url": None} | status for status in latest.values()]})


def run_list(call, runs):
    """Return a page of the runs that match the query. GitHub's search gives at most 1,000."""
    asked = call.query.get
    runs = [
        run
        for run in runs
        if (asked("head_sha", run.head), asked("event", run.event)) == (run.head, run.event)
    ]
    return paged(call, runs[::-1][:1000], "workflow_runs", lambda run: payloads.run(call.url, run))


@route("GET", "/actions/runs", "actions")
def list_runs(hub, call):
    return run_list(call, hub.runs.values())


@route("GET", "/actions/workflows/{workflow_id}/runs", "actions")
def list_workflow_runs(hub, call, workflow):
    runs = hub.runs.values() if hub.listed_runs is None else hub.listed_runs
    return run_list(call, [run for run in runs if run.workflow == workflow])


@route("GET", "/actions/runs/{run_id}", "actions")
def get_run(hub, call, number):
    return Reply(200, payloads.run(call.url, found(hub.runs.get(int(number)))))


@route("POST", "/actions/runs/{run_id}/rerun", "actions")
def rerun(hub, call, number):
    run = hub.runs[int(number)]
    if run.too_old or run.conclusion is None:
        raise Refused(403, "This workflow run is too old, or is already running")
    hub.rerun(run, call.login)
    return Reply(201, {})


@route("POST", "/actions/runs/{run_id}/cancel", "actions")
def cancel(hub, call, number):
    run = hub.runs[int(number)]
    if run.conclusion not in (None, "action_required"):
        raise Refused(409, "Cannot cancel a workflow run that is completed.")
    hub.end_run(run, "cancelled")
    return Reply(202, {})


@route("GET", "/actions/runs/{run_id}/artifacts", "actions")
def list_artifacts(hub, call, number):
    artifacts = [
        {
            "id": id,
            "name": name,
            "size_in_bytes": len(hub.blobs.get(str(id), "")),
            "expired": str(id) not in hub.blobs,
        }
        for name, id in found(hub.runs.get(int(number))).artifacts.items()
    ]
    return paged(call, artifacts, "artifacts")


@route("GET", "/actions/artifacts/{artifact_id}/{archive_format}", "actions")
def download_artifact(hub, call, number, _format):
    if number not in hub.blobs:
        raise Refused(410, "Artifact has expired")
    return Reply(302, headers={"Location": f"{call.url}/blobs/{number}"})


@route("GET", "/actions/runs/{run_id}/attempts/{attempt_number}", "actions")
def get_attempt(hub, call, number, attempt):
    run = found(hub.runs.get(int(number)))
    conclusion = found(dict(enumerate([*run.earlier, run.conclusion], 1)).get(int(attempt)))
    return Reply(200, payloads.run(call.url, replace(run, attempt=int(attempt), conclusion=conclusion)))


@route("GET", "/actions/runs/{run_id}/jobs", "actions")
def list_jobs(hub, call, number):
    run = hub.runs[int(number)]
    steps = [{"name": name, "conclusion": conclusion} for name, conclusion in run.steps.items()]
    jobs = [{"name": name, "conclusion": ending, "steps": steps} for name, ending in run.jobs.items()]
    return paged(call, jobs, "jobs")


@route("GET", "/actions/workflows/{workflow_id}", "actions")
def get_workflow(hub, call, workflow):
    return Reply(200, {"state": found(hub.workflows.get(workflow))})


@route("POST", "/actions/workflows/{workflow_id}/dispatches", "actions")
def dispatch(hub, call, workflow):
    """Record a dispatch, which is the only way in which GITHUB_TOKEN can start a workflow."""
    if found(hub.workflows.get(workflow)) != "active" or call.body["ref"] not in hub.branches:
        raise Refused(422, "Cannot trigger a 'workflow_dispatch' on a disabled workflow")
    hub.dispatches.append(call.body["inputs"])
    return Reply(204)


@route("GET", "", None)
def get_repository(hub, call):
    return Reply(200, {"full_name": REPOSITORY, "default_branch": BASE, "owner": {"type": "Organization"}})


@route("GET", "/labels/{name}", "pull-requests")
def get_label(hub, call, name):
    return Reply(200, {"name": found(next((own for own in hub.labels if own.lower() == name.lower()), None))})


@route("POST", "/labels", "issues")
def create_label(hub, call):
    if call.body["name"] in hub.labels:
        raise Refused(422, "Validation Failed")
    hub.labels.add(call.body["name"])
    return Reply(201, {"name": call.body["name"]})


@route("GET", "/branches/{branch}", "contents")
def get_branch(hub, call, branch):
    found(hub.branches.get(branch), "Branch not found")
    checks = {"contexts": hub.protected_checks, "checks": []}
    return Reply(200, {"name": branch, "protection": {"required_status_checks": checks}})


@route("GET", "/rules/branches/{branch}", None)
def branch_rules(hub, call, branch):
    checks = [{"context": context} for context in hub.ruleset_checks]
    rule = {"type": "required_status_checks", "parameters": {"required_status_checks": checks}}
    queue = {"type": "merge_queue", "parameters": {"check_response_timeout_minutes": hub.merge_queue_minutes}}
    return paged(
        call, [queue if hub.merge_queue_minutes else {"type": "deletion"}, *([rule] if checks else [])]
    )


def list_settings(path):
    kind = path.removeprefix("organization-")
    route("GET", f"/actions/{path}", kind)(
        lambda hub, call: paged(call, [{"name": name} for name in hub.settings[path]], kind)
    )


for settings_path in ("variables", "secrets", "organization-variables", "organization-secrets"):
    list_settings(settings_path)


@route("GET", "/issues", "issues")
def list_issues(hub, call):
    issues = [
        payloads.issue(issue)
        for issue in reversed(hub.issues.values())
        if call.query.get("state", "open") in ("all", issue.state)
        and call.query.get("creator", issue.author) == issue.author
    ]
    return paged(call, issues)


@route("POST", "/issues", "issues")
def create_issue(hub, call):
    number = hub.tick()
    hub.issues[number] = Issue(number, call.login, call.body["title"], comment_body(call))
    return Reply(201, payloads.issue(hub.issues[number]))


@route("POST", "/issues/{issue_number}/assignees", "issues")
def add_assignees(hub, call, number):
    issue = hub.issues[int(number)]
    issue.assignees.update(set(call.body["assignees"]) & set(hub.roles))
    return Reply(201, payloads.issue(issue))


@route("PATCH", "/issues/{issue_number}", "issues")
def edit_issue(hub, call, number):
    issue = unlocked(found(hub.issues.get(int(number))), hub.locks_stop_edits)
    issue.body = comment_body(call)
    issue.state = call.body.get("state", issue.state)
    return Reply(200, payloads.issue(issue))
