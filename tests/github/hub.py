"""The state of the local GitHub: one repository, and what people and runners can do to it."""

import hashlib
import io
import pickle
import zipfile
from dataclasses import dataclass, field

REPOSITORY = "paddle/compiler"
BASE = "develop"
BOT = "github-actions[bot]"
MEASURE = "cinn-diff-measure.yml"
PUBLISH = "cinn-diff-publish.yml"
RELAY = "cinn-diff-relay.yml"
RECONCILE = "cinn-diff-reconcile.yml"
NIGHTLY = "cinn-diff-nightly.yml"
COMPILER_FILE = "paddle/cinn/fuse.cc"


@dataclass(frozen=True)
class Repository:
    id: int
    owner: str


UPSTREAM = Repository(1, "paddle")


@dataclass
class Commit:
    files: dict[str, bytes]
    parents: list[str]
    # What differs from the base branch. A pair is a rename.
    changed: list[str | tuple[str, str]] = field(default_factory=list)


@dataclass
class Comment:
    id: int
    user: str
    body: str
    created: int
    reactions: set[str] = field(default_factory=set)


@dataclass
class Review:
    id: int
    user: str
    state: str
    commit: str


@dataclass
class Issue:
    number: int
    author: str
    title: str
    body: str
    state: str = "open"
    comments: list[Comment] = field(default_factory=list)
    locked: bool = False
    labels: set[str] = field(default_factory=set)
    assignees: set[str] = field(default_factory=set)


@dataclass
class Pull:
    number: int
    author: str
    repository: Repository | None
    branch: str
    head: str
    base: str = BASE
    title: str = "Fuse more ops"
    state: str = "open"
    merged: bool = False
    draft: bool = False
    labels: set[str] = field(default_factory=set)
    comments: list[Comment] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    locked: bool = False
    force_pushes: list[int] = field(default_factory=list)
    # GitHub gives up on listing its files.
    huge: bool = False
    updated: int = 0


@dataclass
class Run:
    id: int
    workflow: str
    event: str
    head: str
    repository: Repository
    branch: str
    started: int
    # What started it. A re-run sees the same event.
    payload: dict = field(default_factory=dict)
    attempt: int = 1
    conclusion: str | None = None
    too_old: bool = False
    artifacts: dict[str, int] = field(default_factory=dict)
    # Who caused the event, and who asked for this attempt.
    actor: str = "writer"
    asked_by: str = "writer"
    # The conclusions of the earlier attempts, and of this attempt's jobs by their names.
    earlier: tuple[str, ...] = ()
    jobs: dict[str, str | None] = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)
    updated: int = 0
    # For a pull request, the merge commit that GITHUB_SHA names.
    merge: str | None = None


class Hub:
    def __init__(self):
        self._clock = 100
        self.roles = {"maintainer": "admin", "writer": "write", "reader": "read"}
        self.commits: dict[str, Commit] = {}
        self.branches: dict[str, str] = {}
        self.pulls: dict[int, Pull] = {}
        self.runs: dict[int, Run] = {}
        self.statuses: dict[str, list[dict]] = {}
        # Artifacts by id, and wheels by file name.
        self.blobs: dict[str, bytes] = {}
        # The workflow_run events that are due, as the action and the run at that moment.
        self.outbox: list[tuple[str, Run]] = []
        # Set to freeze the list of a workflow's runs, which lags on GitHub.
        self.listed_runs: list[Run] | None = None
        # Set to have `pulls?head=` find nothing, as it has been seen to.
        self.head_filter_is_blind = False
        self.issues: dict[int, Issue] = {}
        self.labels = {"automerge"}
        # The state of each workflow that GitHub knows, and the inputs of each dispatch.
        self.workflows = {RECONCILE: "active"}
        self.dispatches: list[dict] = []
        # The repository's settings. Required checks come from branch protection or from a ruleset.
        self.protected_checks: list[str] = []
        self.ruleset_checks: list[str] = []
        self.settings = {
            "variables": [],
            "secrets": [],
            "organization-variables": [],
            "organization-secrets": [],
        }
        # How long the merge queue waits for a check, if there is a queue.
        self.merge_queue_minutes: int | None = None
        self.deleted_accounts: set[str] = set()
        # Whether a lock also stops the bot from editing what it wrote. GitHub's docs do not say.
        self.locks_stop_edits = True
        # What is left of this hour's calls, for each login that has a limit.
        self.calls_left: dict[str, int] = {}

    def tick(self):
        """Return the next number of the one counter that gives both ids and times."""
        self._clock += 1
        return self._clock

    def snapshot(self):
        return pickle.dumps(vars(self))

    def restore(self, snapshot):
        vars(self).update(pickle.loads(snapshot))

    def commit(self, files, parents=(), changed=()):
        sha = hashlib.sha1(str(self.tick()).encode()).hexdigest()
        inherited = self.commits[parents[0]].files if parents else {}
        written = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
        self.commits[sha] = Commit(inherited | written, list(parents), list(changed))
        return sha

    def merge(self, base, head):
        """Make the commit that a pull request's run checks out."""
        sha = hashlib.sha1(f"{base} {head}".encode()).hexdigest()
        self.commits[sha] = Commit(self.commits[base].files | self.commits[head].files, [base, head])
        return sha

    def commit_to(self, branch, files):
        self.branches[branch] = self.commit(files, [self.branches[branch]] if branch in self.branches else [])
        return self.branches[branch]

    def resolve(self, ref):
        return self.commits.get(self.branches.get(ref.removeprefix("refs/heads/"), ref))

    def add_comment(self, pull, user, body):
        number = self.tick()
        pull.comments.append(Comment(number, user, body, number))
        pull.updated = number
        return pull.comments[-1]

    def start_run(self, workflow, event, head, repository, branch, payload=None, actor="writer"):
        number = self.tick()
        self.runs[number] = run = Run(
            number,
            workflow,
            event,
            head,
            repository,
            branch,
            number,
            payload or {},
            actor=actor,
            asked_by=actor,
            updated=number,
        )
        self._announce("requested", run)
        return run

    def rerun(self, run, by="writer", keep_artifacts=True):
        """Start a new attempt. A re-run of failed jobs keeps the artifacts; a full re-run may drop them."""
        run.earlier = (*run.earlier, run.conclusion)
        run.asked_by = by
        run.updated = self.tick()
        run.artifacts = run.artifacts if keep_artifacts else {}
        run.attempt = run.attempt + 1
        run.conclusion = None
        run.started = self.tick()
        self._announce("in_progress", run)

    def end_run(self, run, conclusion):
        run.conclusion = conclusion
        run.updated = self.tick()
        self._announce("completed", run)

    def expire_runs(self, branch):
        """Delete a branch's runs, as GitHub does after 90 days."""
        self.runs = {number: run for number, run in self.runs.items() if run.branch != branch}

    def upload(self, run, name, files):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
            for path, data in files.items():
                zipped.writestr(path, data)
        self.upload_raw(run, name, archive.getvalue())

    def upload_raw(self, run, name, data):
        run.artifacts[name] = number = self.tick()
        self.blobs[str(number)] = data

    def status(self, sha, context="cinn-diff"):
        own = [status for status in self.statuses.get(sha, []) if status["context"] == context]
        return (
            {key: value for key, value in own[-1].items() if key != "created_at"} if own else {"state": None}
        )

    def _announce(self, action, run):
        # What GITHUB_TOKEN causes starts no workflow.
        if run.asked_by != BOT:
            self.outbox.append((action, Run(**vars(run))))
