"""People, runners and a GitHub that delays, repeats and drops events, in a random but seeded order.

A failing seed prints the steps that led to it.
"""

import itertools
import random
from collections import Counter

import pytest

from tests.github import payloads
from tests.github.hub import BASE, BOT, COMPILER_FILE, MEASURE, Repository
from tests.github.routes import Reply
from tests.github.world import config_text, main_comments

DOCS = ["docs/index.md"]
CHANGES = {(COMPILER_FILE,): 3, tuple(DOCS): 1, ("models/mine.py",): 1}
OUTCOMES = {"pass": 6, "mismatch": 2, "missing": 2, "broken": 1}
COMMANDS = {
    "": 1,
    "run bert": 1,
    "run --rtol 9": 1,
    "cancel": 1,
    "hold": 3,
    "unhold": 1,
    "approve": 2,
    "waive": 2,
}
STEPS = {"push": 2, "advance_run": 4, "comment": 5, "toggle_draft": 1, "review": 1, "reopen": 1}
STEPS |= {"change_base": 1, "toggle_config": 1, "remove_obstacle": 26}
STEPS |= {"force_push": 2, "request_changes": 1, "expire": 1, "toggle_lock": 1, "spend_hour": 1, "leave": 0.3}
DELIVERIES = {"deliver_any": 2, "settle": 2, "drop": 1, "reconcile": 1, None: 1}


class Life:
    """Records what was measured and written on a pull request, and checks the bot against that record."""

    def __init__(self, world, author, rng):
        self.world = world
        self.hub = world.hub
        self.rng = rng
        self.hub.commit_to("next", {"cinn-diff.yml": config_text()})
        # "fork" is a writer's fork, to which an outsider may push too.
        self.pushers = {"writer": 1, "outsider": 1} if author == "fork" else {author: 1}
        fork = {"repository": Repository(2, "writer")} if author == "fork" else {}
        self.pull = world.open("writer" if fork else author, **fork)
        self.hub.locks_stop_edits = rng.random() < 0.5
        self.comments = []
        self.delivered = []
        # Heads. An approval counts only until the head next fails.
        self.failed = set()
        self.approved = set()
        self.waived = set()
        self.reviewed = set()
        self.by_outsider = set()
        # Those that a force push can go back to, and those that one has gone back to.
        self.earlier_heads = []
        self.returned = set()
        self.changes_requested = False
        # For each head: the base for which the last whole run that ended passed, if it did.
        self.passing = {}
        self.held = False
        self.label_seen = set()
        self.statuses_checked = Counter()

    def pick(self, weights):
        (choice,) = self.rng.choices(list(weights), list(weights.values()))
        print(repr(choice), end=" ")
        return choice

    @property
    def run(self):
        return self.world.run_of(self.pull)

    def push(self):
        self.earlier_heads.append(self.pull.head)
        self.pushed(self.world.push(self.pull, self.pick(CHANGES), by=self.pick(self.pushers)))

    def force_push(self):
        back = self.rng.choice([None, *self.earlier_heads[-1:]])
        self.earlier_heads.append(self.pull.head)
        self.returned.add(back)
        self.reviewed.clear()
        self.pushed(self.world.force_push(self.pull, back, self.pick(self.pushers)))

    def pushed(self, run):
        if run.actor == "outsider":
            self.by_outsider.add(run.head)

    def expire(self):
        """Let 90 quiet days pass, with their scheduled runs.

        Then reopen, so that the head has a run again.
        """
        self.settle()
        self.reconcile()
        if self.run.conclusion and self.has_config and not self.pull.locked and main_comments(self.pull):
            before = (self.world.state(self.pull), set(self.pull.labels))
            self.hub.expire_runs(self.pull.branch)
            self.drop()
            self.delivered = []
            self.earlier_heads = []
            self.world.reconcile()
            self.check()
            assert self.pull.labels == before[1] and (self.world.state(self.pull) == "success") == (
                before[0] == "success"
            )
            self.reopen()

    def toggle_lock(self):
        self.world.edit(self.pull, locked=not self.pull.locked)

    def leave(self):
        """Delete the author's account."""
        self.hub.deleted_accounts.add(self.pull.author)

    def spend_hour(self):
        """Push while the hourly limit is used up: the plan has no calls left, and the events only a few."""
        self.world.push(self.pull)
        run = self.run
        self.hub.calls_left[BOT] = 0
        self.world.fail_to_plan(run)
        self.hub.calls_left[BOT] = self.rng.randint(0, 12)
        self.world.publish("completed", run)
        self.hub.calls_left.clear()
        self.drop()
        self.reconcile()
        assert run.attempt > 1 or not self.has_config

    def request_changes(self):
        self.world.review(self.pull, "maintainer", "CHANGES_REQUESTED")
        self.changes_requested = True
        self.reviewed.clear()

    def remove_obstacle(self):
        """Remove one obstacle to the label. This keeps the walk where a single rule decides."""
        pull = self.pull
        if self.hub.commits[pull.head].changed != [COMPILER_FILE]:
            self.world.push(pull)
        elif not self.has_config:
            self.toggle_config()
        elif self.run.payload["pull_request"]["base"]["ref"] != pull.base:
            self.reopen()
        elif not self.passes or not self.run.conclusion:
            self.advance_run()
        elif self.held:
            self.comment("unhold")
        elif pull.draft:
            self.toggle_draft()
        elif pull.locked:
            self.toggle_lock()
        elif self.changes_requested:
            self.review()
        elif not self.is_vouched_for:
            self.comment("approve")
        else:
            getattr(self, self.pick(STEPS))()

    def advance_run(self):
        run = self.run
        if run.conclusion:
            # A re-run by another workflow sends no event.
            self.hub.rerun(run, self.pick({"writer": 1, BOT: 1}), self.pick({True: 1, False: 1}))
            if self.pick({"still running": 1, None: 2}):
                return
        planned = self.world.plan(run)
        if planned.outputs.get("measure") != "true":
            self.hub.end_run(run, "failure" if planned.exit_code else "success")
            return
        outcome = self.pick(OUTCOMES)
        results = self.world.results(run, outcome.replace("broken", "pass"))
        if outcome == "broken":
            self.hub.end_run(run, "failure")
        else:
            self.world.finish(run, results)
        if not results.partial:
            self.passing[run.head] = outcome == "pass" and results.origin["base"]
            if outcome == "mismatch" and planned.outputs["tolerant"] == "false":
                self.failed.add(run.head)
                self.approved.discard(run.head)
                self.reviewed.discard(run.head)

    def comment(self, text=None):
        text = text or self.pick(COMMANDS)
        user = self.pick({"maintainer": 4, "reader": 1})
        if user == "maintainer":
            self.held = {"hold": True, "unhold": False}.get(text, self.held)
            {"approve": self.approved, "waive": self.waived}.get(text, set()).add(self.pull.head)
        body = f"/cinn-diff {text} {f'{self.pull.head} no GPUs' if text in ('approve', 'waive') else ''}"
        self.comments.append(self.hub.add_comment(self.pull, user, body))

    def review(self):
        user = self.pick({"maintainer": 2, "reader": 1})
        self.world.review(self.pull, user)
        if user == "maintainer":
            self.reviewed.add(self.pull.head)
            self.changes_requested = False

    def toggle_draft(self):
        self.world.edit(self.pull, draft=not self.pull.draft)

    def reopen(self):
        self.world.close_and_reopen(self.pull)

    def change_base(self):
        self.world.edit(self.pull, base="next" if self.pull.base == BASE else BASE)

    def toggle_config(self):
        had_config = self.has_config
        commit = self.hub.commit_to(self.pull.base, {"cinn-diff.yml": config_text()})
        if had_config:
            del self.hub.commits[commit].files["cinn-diff.yml"]

    def drop(self):
        self.take_events()
        self.hub.dispatches.clear()

    def reconcile(self):
        before = (self.run.attempt, self.run.conclusion)
        self.world.reconcile()
        self.check()
        if self.run.conclusion and (self.run.attempt, self.run.conclusion) == before:
            assert self.world.state(self.pull) not in ("pending", None)

    def deliver_any(self):
        """Deliver any one event so far, perhaps again, with one call failing. The other events must wait."""
        server = self.world.server
        self.take_events()
        if not self.delivered:
            return
        failing = len(server.calls) + self.rng.randint(1, 20)
        after_effect = self.rng.random() < 0.5

        def intercept(_, serve):
            if len(server.calls) != failing:
                return serve()
            if after_effect:
                serve()
            return Reply(502)

        server.intercept = intercept
        self.handle(self.rng.choice(self.delivered))
        server.intercept = lambda _, serve: serve()

    def settle(self):
        """Handle only the last waiting event until none is left, as GitHub does with waiting jobs."""
        while events := self.take_events():
            self.handle(events[-1])
            while self.world.follow():
                self.check()
            if self.run.conclusion and not self.hub.outbox and self.run.asked_by != BOT:
                assert self.world.state(self.pull) != "pending"
            own_runs = [
                run for run in self.hub.runs.values() if (run.workflow, run.head) == (MEASURE, self.pull.head)
            ]
            at_first_try = [(run.attempt, run.conclusion) for run in own_runs] == [(1, "success")]
            if self.deserves_label() and at_first_try and self.pull.head not in self.returned | self.failed:
                assert self.pull.labels

    def take_events(self):
        events = self.hub.outbox + self.comments
        self.hub.outbox = []
        self.comments = []
        self.delivered += events
        return events

    def handle(self, event):
        if isinstance(event, tuple):
            assert self.world.publish(*event).exit_code == 0
        else:
            self.world.succeed("command", "issue_comment", payloads.comment_event(self.pull.number, event))
        self.check()

    @property
    def has_config(self):
        return "cinn-diff.yml" in self.hub.resolve(self.pull.base).files

    @property
    def passes(self):
        return self.passing.get(self.pull.head) == self.pull.base

    @property
    def is_vouched_for(self):
        head = self.pull.head
        by_writer = self.pull.author == "writer" and not self.hub.deleted_accounts
        trusted = by_writer and head not in self.by_outsider | self.failed
        return trusted or head in self.approved | self.reviewed

    def deserves_label(self):
        return (
            self.passes
            and self.has_config
            and self.hub.commits[self.pull.head].changed == [COMPILER_FILE]
            and self.is_vouched_for
            and not (self.held or self.pull.draft or self.pull.locked or self.changes_requested)
        )

    def deserves_green(self):
        head = self.pull.head
        return self.hub.commits[head].changed == DOCS or self.passes or head in self.waived - self.failed

    def check(self):
        """Assert what must hold after every update, whatever was lost before it."""
        pull = self.pull
        self.label_seen.add(bool(pull.labels))
        if pull.labels:
            assert self.deserves_label()
            assert self.world.state(pull) == "success"
        if main_comments(pull) and not pull.locked:
            assert ("is granted" in self.world.comment(pull)) == bool(pull.labels)
        if self.world.state(pull) == "success":
            assert self.deserves_green()
        for sha, statuses in self.hub.statuses.items():
            if "success" in [status["state"] for status in statuses[self.statuses_checked[sha] :]]:
                assert sha == pull.head and self.has_config and self.deserves_green()
            self.statuses_checked[sha] = len(statuses)
        marks = [
            comment.body.partition("\n")[0]
            for comment in self.pull.comments
            if comment.body.startswith("<!--")
        ]
        assert len(main_comments(self.pull)) <= 1 and len(marks) == len(set(marks))


def lives():
    for author, seed in itertools.product(("writer", "outsider", "fork"), range(11)):
        marks = pytest.mark.slow if seed else pytest.mark.slow(ci=True) if author == "fork" else ()
        yield pytest.param(author, seed, marks=marks)


@pytest.mark.parametrize(("author", "seed"), list(lives()))
def test_no_order_of_events_leaves_an_unearned_label_or_status_or_one_that_reconciling_leaves_pending(
    world, author, seed
):
    life = Life(world, author, random.Random(f"{author} {seed}"))
    for _ in range(90):
        getattr(life, life.pick(STEPS))()
        if delivery := life.pick(DELIVERIES):
            getattr(life, delivery)()
    life.reconcile()
    assert life.label_seen == {True, False}
