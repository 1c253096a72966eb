"""A repository with cinn-diff switched on. People act on the Hub; the real commands answer over HTTP.

Each command gets a token with just the permissions that the shipped workflow gives its job. Only the GPU
job is stood in for: `finish` writes the results that the real plan asks for.
"""

import functools
import json
import re
from dataclasses import dataclass

import yaml
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.results import Environment, Fault, ModelResult, Results
from cinn_diff.core.rows.coverage import coverage_of
from cinn_diff.formats.config_file import parse_config
from cinn_diff.formats.results_file import write_results
from tests.github import payloads
from tests.github.hub import (
    BASE,
    BOT,
    COMPILER_FILE,
    MEASURE,
    NIGHTLY,
    RELAY,
    REPOSITORY,
    UPSTREAM,
    Pull,
    Repository,
    Review,
)
from tests.github.tools import ROOT

CONFIG = {
    "candidate": "prim",
    "paddle": {"build": "make wheel"},
    "models": [{"name": "bert", "builtin": "bert"}, {"name": "mine", "file": "models/mine.py"}],
}
JOBS = {
    "plan": ("measure", "plan"),
    "publish --check": ("publish", "check"),
    "publish": ("publish", "publish"),
    "command --acknowledge": ("command", "acknowledge"),
    "command": ("command", "answer"),
    "reconcile": ("reconcile", "find"),
    "publish --pull": ("reconcile", "update"),
    "publish --run": ("reconcile", "update-queue"),
    "nightly --recall": ("nightly", "recall"),
    "nightly": ("nightly", "report"),
    "gate": ("release", "gate"),
}


@functools.cache
def job_permissions(step):
    workflow, job = JOBS.get(step) or JOBS[step.split()[0]]
    path = ROOT / ".github" / "workflows" / f"cinn-diff-{workflow}.yml"
    return yaml.safe_load(path.read_text())["jobs"][job]["permissions"]


def config_text(**keys):
    return yaml.safe_dump({key: value for key, value in (CONFIG | keys).items() if value is not None})


def row(name, status="pass", **more):
    wrong = status == "mismatch"
    fault = Fault("pd_op.p_norm", "forward", ["pd_op.p_norm"]) if wrong else None
    values = {"model": name, "tensors": 3, "max_abs_error": 0.5 if wrong else 1e-7, "first_failing_op": fault}
    return ModelResult(name, status, **(values | more))


def read_outputs(path):
    return {name: value for name, _, value in re.findall(r"(?ms)^(.+?)<<(\w+)\n(.*?)\n\2$", path.read_text())}


@dataclass
class Step:
    exit_code: int
    output: str
    outputs: dict
    summary: str


class World:
    def __init__(self, server, folder):
        self.server = server
        self.folder = folder
        self.hub = server.reset()
        self.env = {}
        self.configure()

    def configure(self, **keys):
        return self.hub.commit_to(BASE, {"cinn-diff.yml": config_text(**keys)})

    # What people do. None of it runs the bot, except `say`.

    def open(self, author="writer", changed=(COMPILER_FILE,), files=None, **more):
        number = len(self.hub.pulls) + 1
        repository = UPSTREAM if self.hub.roles.get(author) in ("write", "admin") else Repository(2, author)
        pull = Pull(
            number, author, head="", **({"repository": repository, "branch": f"change-{number}"} | more)
        )
        self.hub.pulls[number] = pull
        self.push(pull, changed, files)
        return pull

    def push(self, pull, changed=(COMPILER_FILE,), files=None, by=None):
        files = files or {}
        action = "synchronize" if pull.head else "opened"
        pull.head = self.hub.commit(files, [self.hub.branches[pull.base]], [*changed, *files])
        return self._start_measuring(pull, action, by or pull.author)

    def force_push(self, pull, head=None, by=None):
        """Force-push to a new commit, or back to `head`. GitHub moves approvals to the new head."""
        pull.head = head or self.hub.commit({}, [self.hub.branches[pull.base]], [COMPILER_FILE])
        pull.force_pushes.append(self.hub.tick())
        for review in pull.reviews:
            review.commit = pull.head if review.state == "APPROVED" else review.commit
        return self._start_measuring(pull, "synchronize", by or pull.author)

    def enqueue(self, changed=(COMPILER_FILE,)):
        """Start the run of a merge group."""
        base = self.hub.branches[BASE]
        branch = f"gh-readonly-queue/{BASE}/pr-{self.hub.tick()}-{base}"
        head = self.hub.branches[branch] = self.hub.commit({}, [base], changed)
        event = payloads.merge_group_event(self.hub, head, branch)
        return self.hub.start_run(MEASURE, "merge_group", head, UPSTREAM, branch, event)

    def close_and_reopen(self, pull):
        self.edit(pull, state="closed")
        pull.state = "open"
        return self._start_measuring(pull, "reopened", pull.author)

    def _start_measuring(self, pull, action, actor):
        for run in self.hub.runs.values():
            if (run.workflow, run.branch, run.conclusion) == (MEASURE, pull.branch, None):
                self.hub.end_run(run, "cancelled")
        pull.updated = self.hub.tick()
        event = payloads.pull_request_event(self.hub, pull, action)
        run = self.hub.start_run(
            MEASURE, "pull_request", pull.head, pull.repository, pull.branch, event, actor
        )
        run.merge = self.hub.merge(self.hub.branches[pull.base], pull.head)
        return run

    def review(self, pull, user, state="APPROVED", repository=None):
        """Add a review. `repository` is the repository that the relay's run is filed under."""
        pull.reviews.append(Review(self.hub.tick(), user, state, pull.head))
        self._relay(pull, "pull_request_review", repository or pull.repository)

    def edit(self, pull, **changes):
        vars(pull).update(changes)
        self._relay(pull, "pull_request", pull.repository)

    def _relay(self, pull, event, repository):
        pull.updated = self.hub.tick()
        run = self.hub.start_run(RELAY, event, pull.head, repository, pull.branch)
        self.hub.outbox.pop()
        self.hub.end_run(run, "success")

    def say(self, pull, user, text):
        comment = self.hub.add_comment(pull, user, text)
        self.succeed("command", "issue_comment", payloads.comment_event(pull.number, comment))
        return comment

    # What GitHub Actions does.

    def variables(self, step, event_name, event):
        for name in ("output", "summary"):
            (self.folder / name).write_text("")
        (self.folder / "event.json").write_text(json.dumps(event))
        return {
            "GITHUB_API_URL": self.server.api_url,
            "GITHUB_SERVER_URL": self.server.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": self.server.token(job_permissions(step)),
            "GITHUB_EVENT_NAME": event_name,
            "GITHUB_EVENT_PATH": str(self.folder / "event.json"),
            "GITHUB_OUTPUT": str(self.folder / "output"),
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary"),
            **self.env,
        }

    def step(self, step, event_name, event, *arguments, **env):
        env = self.variables(step, event_name, event) | env
        result = CliRunner().invoke(
            main, [*step.split(), *map(str, arguments)], env=env, catch_exceptions=False
        )
        assert "Traceback" not in result.output, result.output
        summary = (self.folder / "summary").read_text()
        return Step(result.exit_code, result.output, read_outputs(self.folder / "output"), summary)

    def succeed(self, *arguments, **env):
        step = self.step(*arguments, **env)
        assert step.exit_code == 0, step.output
        return step

    def publish(self, action, run):
        """Run the publish workflow's two jobs."""
        event = payloads.workflow_run_event(self.server.url, action, run)
        event = payloads.without_accounts(event, self.hub.deleted_accounts)
        if (action, run.workflow, run.conclusion, run.attempt) == ("completed", MEASURE, "success", 1):
            check = self.step("publish --check", "workflow_run", event)
            if check.outputs.get("done") == "true":
                return check
        return self.step("publish", "workflow_run", event)

    def deliver(self):
        while self.hub.outbox or self.follow():
            if self.hub.outbox:
                step = self.publish(*self.hub.outbox.pop(0))
                assert step.exit_code == 0, step.output

    def follow(self):
        """Run what the bot dispatched, unless it would still be waiting for a re-run to end."""
        for inputs in self.hub.dispatches:
            run = self.run_of(self.hub.pulls[int(inputs["pull"])])
            if run is None or run.conclusion or run.asked_by != BOT:
                self.hub.dispatches.remove(inputs)
                self.reconcile("--pull", inputs["pull"])
                return True
        return False

    def reconcile(self, *arguments):
        """Run the reconcile workflow's first job, then its matrix. Return the updated pull requests."""
        outputs = self.succeed("reconcile", "schedule", {}, *arguments).outputs
        behind = json.loads(outputs["behind"])
        for entry in json.loads(outputs["merge-groups"]):
            self.succeed("publish --run", "schedule", {}, entry["run"])
        for entry in behind:
            self.succeed("publish --pull", "schedule", {}, entry["pull"])
        return [entry["pull"] for entry in behind]

    def step_of(self, run, step, *arguments, **env):
        env |= {"GITHUB_RUN_ID": str(run.id), "GITHUB_RUN_ATTEMPT": str(run.attempt)}
        env |= {"GITHUB_SHA": run.merge or run.head}
        env |= {"GITHUB_REF_NAME": run.branch, "GITHUB_REF": f"refs/heads/{run.branch}"}
        return self.step(step, run.event, run.payload, *arguments, **env)

    def plan(self, run):
        env = {}
        if run.workflow == NIGHTLY:
            env["CINN_DIFF_EXPLORATION"] = self.step_of(run, "nightly --recall").outputs["exploration"]
        return self.step_of(run, "plan", "--out", self.folder / "plan", **env)

    def fail_to_plan(self, run):
        """End a run whose plan fails, with the reason uploaded as the workflow does."""
        assert self.plan(run).exit_code == 2
        problem = (self.folder / "plan" / "problem.txt").read_bytes()
        self.hub.upload(run, f"cinn-diff-problem-{run.attempt}-plan", {"problem.txt": problem})
        self.hub.end_run(run, "failure")

    def nightfall(self):
        return self.hub.start_run(NIGHTLY, "schedule", self.hub.branches[BASE], UPSTREAM, BASE)

    def results(self, run, status="pass"):
        """Return what a GPU job would leave for this run's plan, with `status` for the first model."""
        planned = self.plan(run)
        assert planned.outputs["measure"] == "true", planned.output
        plan = json.loads(planned.outputs["plan"])
        merged = self.hub.resolve(plan["origin"]["base"] or run.head).files | self.hub.commits[run.head].files
        config = parse_config(merged[plan["config"]], plan["config"], merged.get)
        areas = plan.get("areas")
        names = plan["overrides"]["models"] or [
            model.name for model in config.models_to_run(plan["changed_ops"], areas)
        ]
        overrides = {key: str(value) for key, value in plan["overrides"].items() if value}
        return Results(
            [row(name, status if name == names[0] else "pass") for name in names],
            Environment(paddle="0.0.0", commit="f" * 40, device="cpu"),
            partial=bool(overrides),
            coverage=coverage_of(plan["changed_ops"] or (), None, plan["changed_ops"], areas or None),
            selected=names,
            overrides=overrides,
            config_digest=config.digest,
            measuring_digest=config.measuring_digest,
            origin={key: value for key, value in plan["origin"].items() if value},
        )

    def upload(self, run, results, prefix="cinn-diff"):
        write_results(results, self.folder / "results.json")
        data = (self.folder / "results.json").read_bytes()
        self.hub.upload(run, f"{prefix}-results-{run.attempt}", {"results.json": data})

    def finish(self, run, outcome="pass"):
        """Upload results and end the run. `outcome` is a status for the first model, or whole Results."""
        results = outcome if isinstance(outcome, Results) else self.results(run, outcome)
        self.upload(run, results)
        self.hub.end_run(run, "success" if results.verdict == "pass" else "failure")

    def measure(self, pull, outcome="pass"):
        """Finish the pull request's run, and publish."""
        self.finish(self.run_of(pull), outcome)
        self.deliver()
        return pull

    # What people see.

    def run_of(self, pull):
        ours = (MEASURE, pull.head, pull.branch)
        runs = reversed(self.hub.runs.values())
        return next((run for run in runs if (run.workflow, run.head, run.branch) == ours), None)

    def state(self, pull):
        return self.hub.status(pull.head)["state"]

    def comment(self, pull):
        """Return the visible text of the one main comment."""
        (comment,) = main_comments(pull)
        return comment.body.partition("\n")[2]

    def description(self, pull):
        return self.hub.status(pull.head)["description"]

    def replies(self, pull):
        return [note.body.partition("\n")[2] for note in _by_bot(pull, "<!-- cinn-diff note")]


def main_comments(pull):
    return _by_bot(pull, "<!-- cinn-diff state")


def _by_bot(pull, start):
    return [comment for comment in pull.comments if comment.user == BOT and comment.body.startswith(start)]
