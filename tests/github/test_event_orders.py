"""People, runners and a GitHub that delays, repeats and drops things, in a random but seeded order."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.github import payloads
from tests.github.hub import COMPILER_FILE
from tests.github.routes import Reply
from tests.github.world import World, main_comments

COMMANDS = ["", "run bert", "run --rtol 9", "cancel", "hold", "unhold", "approve"]
CHANGES = [[COMPILER_FILE], [COMPILER_FILE], ["docs/index.md"], ["models/mine.py"]]


class PullRequestLife(RuleBasedStateMachine):
    """Keeps its own account of what was measured and said, and holds the bot's label to that."""

    def __init__(self, server, folder, tally):
        super().__init__()
        self.world, self.tally = World(server, folder), tally
        self.hub = self.world.hub
        self.comments, self.delivered = [], []
        self.passed, self.approved = set(), set()
        # The last whole run that ended, for each head: did it pass?
        self.last_passed = {}
        self.held = False

    @initialize(author=st.sampled_from(["writer", "outsider"]), measured=st.booleans())
    def open(self, author, measured):
        self.pull = self.world.open(author)
        if measured:
            self.finish("pass")
            self.settle()

    @property
    def run(self):
        return self.world.run_of(self.pull)

    @rule(changed=st.sampled_from(CHANGES))
    def push(self, changed):
        self.world.push(self.pull, changed)

    @precondition(lambda self: self.run.conclusion is None)
    @rule(outcome=st.sampled_from(["pass", "pass", "pass", "mismatch", "missing", "broken"]))
    def finish(self, outcome):
        run = self.run
        if self.world.plan(run).outputs["measure"] == "false":
            self.hub.end_run(run, "success")
            return
        results = self.world.results(run, outcome.replace("broken", "pass"))
        if outcome == "broken":
            self.hub.end_run(run, "failure")
        else:
            self.world.finish(run, results)
        if not results.partial:
            self.last_passed[run.head] = outcome == "pass"
            if outcome == "pass":
                self.passed.add(run.head)

    @precondition(lambda self: self.run.conclusion is not None)
    @rule()
    def rerun_by_hand(self):
        self.hub.rerun(self.run)

    @rule(text=st.sampled_from(COMMANDS), user=st.sampled_from(["maintainer", "maintainer", "reader"]))
    def comment(self, text, user):
        if user == "maintainer":
            self.held = {"hold": True, "unhold": False}.get(text, self.held)
            if text == "approve":
                self.approved.add(self.pull.head)
        body = f"/cinn-diff {text} {self.pull.head if text == 'approve' else ''}"
        self.comments.append(self.hub.add_comment(self.pull, user, body))

    @rule()
    def toggle_draft(self):
        self.world.edit(self.pull, draft=not self.pull.draft)

    @precondition(lambda self: self.hub.outbox or self.comments or self.delivered)
    @rule(choice=st.integers(0, 20), fault=st.none() | st.tuples(st.integers(0, 14), st.booleans()))
    def deliver_any(self, choice, fault):
        """One event, new or already delivered; perhaps with a fault, before or after a call's effect."""
        events = self.take_events()
        event = (events + self.delivered)[choice % len(events + self.delivered)]
        if fault:
            target, after_effect = len(self.world.server.calls) + fault[0] + 1, fault[1]

            def intercept(_, serve):
                if len(self.world.server.calls) != target:
                    return serve()
                if after_effect:
                    serve()
                return Reply(502)

            self.world.server.intercept = intercept
        self.handle(event)
        self.world.server.intercept = lambda _, serve: serve()
        # GitHub drops the jobs that were waiting before this one, and may deliver any of them later.
        self.delivered += events

    @precondition(lambda self: self.hub.outbox or self.comments)
    @rule()
    def settle(self):
        while events := self.take_events():
            self.handle(events[-1])
            self.delivered += events
        if self.run.conclusion:
            assert self.world.state(self.pull) != "pending"
        if self.deserves_label() and self.run.conclusion == "success" and self.run.attempt == 1:
            assert self.pull.labels

    def take_events(self):
        events, self.hub.outbox, self.comments = self.hub.outbox + self.comments, [], []
        return events

    def handle(self, event):
        if isinstance(event, tuple):
            assert self.world.publish(*event).exit_code == 0
        else:
            self.world.succeed("command", "issue_comment", payloads.comment_event(1, event))
        self.tally.append(bool(self.pull.labels))
        if self.pull.labels:
            assert self.deserves_label()
            assert self.world.state(self.pull) == "success"

    def deserves_label(self):
        pull = self.pull
        return (
            self.last_passed.get(pull.head, False)
            and self.hub.commits[pull.head].changed == [COMPILER_FILE]
            and (pull.author == "writer" or pull.head in self.approved)
            and not (self.held or pull.draft)
        )

    @invariant()
    def only_a_measured_head_was_ever_green(self):
        for sha, statuses in self.hub.statuses.items():
            if self.hub.commits[sha].changed != ["docs/index.md"] and sha not in self.passed:
                assert "success" not in [status["state"] for status in statuses]

    @invariant()
    def no_comment_is_posted_twice(self):
        marks = [one.body.partition("\n")[0] for one in self.pull.comments if one.body.startswith("<!--")]
        assert len(main_comments(self.pull)) <= 1 and len(marks) == len(set(marks))


@pytest.mark.parametrize("lives", [20, pytest.param(400, marks=pytest.mark.slow)])
def test_no_order_of_events_leaves_a_label_without_a_pass_for_the_head(world, lives):
    tally = []
    run_state_machine_as_test(
        lambda: PullRequestLife(world.server, world.folder, tally),
        settings=settings(
            max_examples=lives,
            stateful_step_count=25,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert True in tally and False in tally
