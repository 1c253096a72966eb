"""People, runners and a GitHub that delays, repeats and drops things, in a random but seeded order.

A failing seed prints the steps that led to it.
"""

import random

import pytest

from tests.github import payloads
from tests.github.hub import COMPILER_FILE
from tests.github.routes import Reply
from tests.github.world import main_comments

DOCS = ["docs/index.md"]
CHANGES = {(COMPILER_FILE,): 3, tuple(DOCS): 1, ("models/mine.py",): 1}
OUTCOMES = {"pass": 6, "mismatch": 2, "missing": 2, "broken": 1}
COMMANDS = {"": 1, "run bert": 1, "run --rtol 9": 1, "cancel": 1, "hold": 3, "unhold": 1, "approve": 1}
STEPS = {"push": 2, "advance_run": 3, "comment": 4, "toggle_draft": 1, "mend": 12}
DELIVERIES = {"deliver_any": 2, "settle": 2, None: 1}


class Life:
    """Keeps its own account of what was measured and said on a pull request, and holds the bot to that."""

    def __init__(self, world, author, rng):
        self.world, self.hub, self.rng = world, world.hub, rng
        self.pull = world.open(author)
        self.comments, self.delivered = [], []
        self.ever_passed, self.approved = set(), set()
        # For each head: did the last whole run that ended pass?
        self.passing = {}
        self.held = False
        self.label_seen = set()

    def pick(self, weights):
        (choice,) = self.rng.choices(list(weights), list(weights.values()))
        print(repr(choice), end=" ")
        return choice

    @property
    def run(self):
        return self.world.run_of(self.pull)

    def push(self):
        self.world.push(self.pull, self.pick(CHANGES))

    def mend(self):
        """Removes one obstacle to the label. This keeps the walk where a single rule decides."""
        pull = self.pull
        if self.hub.commits[pull.head].changed != [COMPILER_FILE]:
            self.world.push(pull)
        elif not self.passing.get(pull.head) or not self.run.conclusion:
            self.advance_run()
        elif self.held:
            self.comment("unhold")
        elif pull.draft:
            self.toggle_draft()
        elif pull.author != "writer" and pull.head not in self.approved:
            self.comment("approve")
        else:
            getattr(self, self.pick(STEPS))()

    def advance_run(self):
        run = self.run
        if run.conclusion:
            self.hub.rerun(run)
            if self.pick({"still running": 1, None: 2}):
                return
        if self.world.plan(run).outputs["measure"] == "false":
            self.hub.end_run(run, "success")
            return
        outcome = self.pick(OUTCOMES)
        results = self.world.results(run, outcome.replace("broken", "pass"))
        if outcome == "broken":
            self.hub.end_run(run, "failure")
        else:
            self.world.finish(run, results)
        if not results.partial:
            self.passing[run.head] = outcome == "pass"
            if outcome == "pass":
                self.ever_passed.add(run.head)

    def comment(self, text=None):
        text, user = text or self.pick(COMMANDS), self.pick({"maintainer": 4, "reader": 1})
        if user == "maintainer":
            self.held = {"hold": True, "unhold": False}.get(text, self.held)
            if text == "approve":
                self.approved.add(self.pull.head)
        body = f"/cinn-diff {text} {self.pull.head if text == 'approve' else ''}"
        self.comments.append(self.hub.add_comment(self.pull, user, body))

    def toggle_draft(self):
        self.world.edit(self.pull, draft=not self.pull.draft)

    def deliver_any(self):
        """Any event so far, again or for the first time, with one call failing. The others are put off."""
        server = self.world.server
        self.take_events()
        failing, after_effect = len(server.calls) + self.rng.randint(1, 20), self.rng.random() < 0.5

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
        """As GitHub does with waiting jobs: all but the last are dropped."""
        while events := self.take_events():
            self.handle(events[-1])
            if self.run.conclusion and not self.hub.outbox:
                assert self.world.state(self.pull) != "pending"
            if self.deserves_label() and (self.run.attempt, self.run.conclusion) == (1, "success"):
                assert self.pull.labels

    def take_events(self):
        events, self.hub.outbox, self.comments = self.hub.outbox + self.comments, [], []
        self.delivered += events
        return events

    def handle(self, event):
        if isinstance(event, tuple):
            assert self.world.publish(*event).exit_code == 0
        else:
            self.world.succeed("command", "issue_comment", payloads.comment_event(self.pull.number, event))
        self.label_seen.add(bool(self.pull.labels))
        self.check()

    def deserves_label(self):
        pull = self.pull
        return (
            self.passing.get(pull.head, False)
            and self.hub.commits[pull.head].changed == [COMPILER_FILE]
            and (pull.author == "writer" or pull.head in self.approved)
            and not (self.held or pull.draft)
        )

    def check(self):
        if self.pull.labels:
            assert self.deserves_label()
            assert self.world.state(self.pull) == "success"
        for sha, statuses in self.hub.statuses.items():
            if self.hub.commits[sha].changed != DOCS and sha not in self.ever_passed:
                assert "success" not in [status["state"] for status in statuses]
        marks = [one.body.partition("\n")[0] for one in self.pull.comments if one.body.startswith("<!--")]
        assert len(main_comments(self.pull)) <= 1 and len(marks) == len(set(marks))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 11))])
@pytest.mark.parametrize("author", ["writer", "outsider"])
def test_no_order_of_events_leaves_a_label_without_a_pass_for_the_head(world, author, seed):
    life = Life(world, author, random.Random(f"{author} {seed}"))
    for _ in range(70):
        getattr(life, life.pick(STEPS))()
        if delivery := life.pick(DELIVERIES):
            getattr(life, delivery)()
    assert life.label_seen == {True, False}
