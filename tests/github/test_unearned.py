"""Ordinary situations in which a green status or the label could be had without earning it."""

import pytest

from cinn_diff.github.pull.state import Push, decode, encode
from tests.github import payloads
from tests.github.hub import BASE, BOT, UPSTREAM, Repository
from tests.github.world import config_text, main_comments

DOCS = ["docs/index.md"]
ELSEWHERE = {"CINN_DIFF_CONFIG": "not/here.yml"}


def states(world, sha):
    return [status["state"] for status in world.hub.statuses.get(sha, [])]


@pytest.mark.parametrize("outcome", ["pass", "mismatch"])
@pytest.mark.parametrize("lost", ["missing", "unreadable"])
def test_a_config_that_cannot_be_read_replaces_no_result(world, lost, outcome):
    pull = world.measure(world.open(), outcome)
    status = world.hub.status(pull.head)
    headline = world.comment(pull).splitlines()[0]
    world.hub.commit_to(BASE, {"broken.yml": "models: 3"})
    world.env = ELSEWHERE if lost == "missing" else {"CINN_DIFF_CONFIG": "broken.yml"}
    world.say(pull, "stranger", "/cinn-diff help")
    assert (world.hub.status(pull.head), world.comment(pull).splitlines()[0]) == (status, headline)
    assert pull.labels == set() and "granted" not in world.comment(pull)

    world.env = {}
    world.reconcile()
    assert (world.hub.status(pull.head), bool(pull.labels)) == (status, outcome == "pass")


@pytest.mark.parametrize("changed", [DOCS, ["paddle/cinn/a.cc"]])
def test_a_missing_config_is_an_error_that_names_the_fix(world, changed):
    world.env = ELSEWHERE
    pull = world.open(changed=changed)
    world.deliver()
    assert states(world, pull.head) == ["error"]
    assert "not/here.yml" in world.description(pull) and "CINN_DIFF_CONFIG" in world.description(pull)


def test_a_workflow_that_reads_another_config_does_not_turn_a_failure_green(world):
    pull = world.measure(world.open(), "mismatch")
    world.hub.commit_to(BASE, {"example.yml": config_text(paths=["nothing"])})
    world.env = {"CINN_DIFF_CONFIG": "example.yml"}
    pull.labels.add("automerge")
    world.say(pull, "stranger", "/cinn-diff help")
    assert (world.state(pull), pull.labels) == ("failure", set()) and "p_norm" in world.comment(pull)


def test_a_missing_config_leaves_a_result_that_has_no_comment(world):
    unrelated = world.open(changed=DOCS)
    failing = world.measure(world.open(), "mismatch")
    failing.comments.clear()
    world.env = ELSEWHERE
    for pull in (unrelated, failing):
        world.say(pull, "stranger", "/cinn-diff help")
    assert (states(world, unrelated.head), world.state(failing)) == (["success"], "failure")


def test_the_green_of_one_base_does_not_outlast_a_move_to_a_base_without_a_config(world):
    pull = world.open(changed=DOCS)
    world.deliver()
    world.hub.commit_to("old", {"README": ""})
    world.edit(pull, base="old")
    world.deliver()
    assert states(world, pull.head) == ["success", "error"]


@pytest.mark.parametrize(
    ("owner", "pusher", "trusted"),
    [("outsider", "writer", False), ("writer", "outsider", False), ("writer", "writer", True)],
)
def test_a_writers_pull_request_from_a_fork_is_trusted_only_if_writers_push_to_it(
    world, owner, pusher, trusted
):
    pull = world.open("writer", repository=Repository(2, owner))
    world.push(pull, by=pusher)
    assert bool(world.measure(pull).labels) == trusted
    world.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == {"automerge"}


@pytest.mark.parametrize("filed_under", [None, UPSTREAM], ids=["the fork", "the base repository"])
def test_a_writers_review_approves_this_head_and_no_later_one(world, filed_under):
    pull = world.measure(world.open("outsider"))
    world.review(pull, "writer", repository=filed_under)
    world.deliver()
    assert pull.labels == {"automerge"}
    world.push(pull)
    assert world.measure(pull).labels == set()


@pytest.mark.parametrize(
    ("reviews", "approved"),
    [
        ([("reader", "APPROVED")], False),
        ([("helper[bot]", "APPROVED")], False),
        ([("writer", "COMMENTED")], False),
        ([("writer", "DISMISSED")], False),
        ([("writer", "APPROVED"), ("writer", "CHANGES_REQUESTED")], False),
        ([("writer", "APPROVED"), ("writer", "COMMENTED")], True),
    ],
)
def test_only_a_writers_current_approval_counts(world, reviews, approved):
    world.hub.roles["helper[bot]"] = "write"
    pull = world.measure(world.open("outsider"))
    for user, state in reviews:
        world.review(pull, user, state)
    world.deliver()
    assert bool(pull.labels) == approved


def retry_by_command(world, pull):
    world.deliver()
    world.say(pull, "writer", "/cinn-diff")


def retry_after_deleting_the_comment(world, pull):
    world.deliver()
    pull.comments.clear()
    world.hub.rerun(world.run_of(pull), keep_artifacts=False)


def retry_after_a_detour(world, pull):
    world.deliver()
    head = pull.head
    world.push(pull)
    world.deliver()
    pull.head = head
    world.close_and_reopen(pull)


RETRIES = {
    "a command": retry_by_command,
    "before the failure is published": lambda world, pull: world.hub.rerun(world.run_of(pull)),
    "with its results gone": lambda world, pull: world.hub.rerun(world.run_of(pull), keep_artifacts=False),
    "closing and reopening": lambda world, pull: world.close_and_reopen(pull),
    "after deleting the comment": retry_after_deleting_the_comment,
    "after pushing away and back": retry_after_a_detour,
}


@pytest.mark.parametrize("retry", RETRIES.values(), ids=RETRIES)
def test_a_pass_after_a_failure_keeps_the_history_and_needs_another_writer(world, retry):
    pull = world.open()
    failed = world.run_of(pull)
    world.finish(failed, "mismatch")
    retry(world, pull)
    world.measure(pull)
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "failed before" in world.comment(pull) and f"/runs/{failed.id}/attempts/1" in world.comment(pull)

    world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == set()
    world.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == {"automerge"} and "failed before" in world.comment(pull)
    world.push(pull)
    assert world.measure(pull).labels and "failed before" not in world.comment(pull)


def test_a_review_from_before_the_failure_does_not_approve_the_retry(world):
    pull = world.open()
    world.review(pull, "maintainer")
    world.say(world.measure(pull, "mismatch"), "writer", "/cinn-diff")
    assert world.measure(pull).labels == set()
    world.review(pull, "maintainer")
    world.deliver()
    assert pull.labels == {"automerge"}


@pytest.mark.parametrize("published", [True, False])
def test_a_pass_after_a_run_without_a_verdict_needs_no_approval(world, published):
    pull = world.open()
    world.finish(world.run_of(pull), "missing")
    if published:
        world.deliver()
    world.hub.rerun(world.run_of(pull))
    assert world.measure(pull).labels == {"automerge"}


def test_a_push_between_two_reads_writes_no_status_on_the_older_commit(world):
    pull = world.open()
    older = pull.head
    event = world.hub.outbox.pop()

    def push_before_the_files_are_read(call, serve):
        if call.path.endswith("/files") and pull.head == older:
            world.push(pull, DOCS)
        return serve()

    world.server.intercept = push_before_the_files_are_read
    world.publish(*event)
    assert (states(world, older), world.state(pull)) == ([], "success")


def test_a_hold_removes_the_label_from_a_pull_request_that_is_not_measured(world):
    pull = world.open(changed=DOCS, labels={"automerge"})
    world.say(pull, "maintainer", "/cinn-diff hold")
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "on hold by `maintainer`" in world.comment(pull)
    world.say(pull, "maintainer", "/cinn-diff unhold")
    world.edit(pull, labels={"automerge"})
    world.deliver()
    assert pull.labels == {"automerge"}


def test_the_status_names_the_pipelines(world):
    models = [
        {"name": "m" * 150, "builtin": "bert"},
        {"name": "vit", "builtin": "vit", "candidate": "onednn"},
    ]
    world.configure(models=models)
    for outcome in ("pass", "mismatch"):
        assert world.description(world.measure(world.open(), outcome)).endswith("(static vs prim, onednn)")


@pytest.mark.parametrize("ending", [None, "cancelled"])
def test_a_waiver_turns_one_head_green_says_who_and_why_and_never_grants_the_label(world, ending):
    pull = world.open(labels={"automerge"})
    if ending:
        world.hub.end_run(world.run_of(pull), ending)
    comment = world.say(pull, "maintainer", f"/cinn-diff waive {pull.head} the GPUs are down, ask @team")
    world.deliver()
    assert (world.state(pull), pull.labels, comment.reactions) == ("success", set(), {"+1"})
    assert "maintainer" in world.description(pull) and "the GPUs are down" in world.description(pull)
    assert "the GPUs are down, ask `@team`" in world.comment(pull)
    assert "nothing to measure" not in world.comment(pull)
    world.push(pull)
    world.deliver()
    assert world.state(pull) == "pending"


@pytest.mark.parametrize(
    ("user", "arguments", "words"),
    [
        ("writer", "{head} no GPUs", "author cannot waive"),
        ("reader", "{head} no GPUs", "write access"),
        ("maintainer", "{head}", "Say why"),
        ("maintainer", "{head:.7} no GPUs", "in full"),
        ("maintainer", "no GPUs", "is not the head"),
    ],
)
def test_a_waiver_needs_another_writer_the_whole_head_and_a_reason(world, user, arguments, words):
    pull = world.open()
    world.say(pull, user, "/cinn-diff waive " + arguments.format(head=pull.head))
    assert world.state(pull) == "pending" and words in world.replies(pull)[0]


def test_a_failure_outranks_a_waiver_even_once_a_rerun_has_replaced_it(world):
    pull = world.open()
    world.say(pull, "maintainer", f"/cinn-diff waive {pull.head} no GPUs")
    assert world.state(world.measure(pull, "mismatch")) == "failure"
    world.hub.rerun(world.run_of(pull), BOT)
    world.say(pull, "maintainer", f"/cinn-diff waive {pull.head} no GPUs")
    assert world.state(pull) == "pending" and "known_failure" in world.replies(pull)[-1]


def test_a_waiver_is_taken_back_with_its_comment(world):
    pull = world.open()
    comment = world.say(pull, "maintainer", f"/cinn-diff waive {pull.head} no GPUs")
    pull.comments.remove(comment)
    world.succeed("command", "issue_comment", payloads.comment_event(1, comment, "deleted"))
    assert (world.state(pull), len(main_comments(pull))) == ("pending", 1)
    assert "no GPUs" not in world.comment(pull)


def test_a_waiver_does_not_stand_in_for_a_config(world):
    world.hub.commit_to(BASE, {"cinn-diff.yml": config_text(models=None)})
    pull = world.open()
    world.say(pull, "maintainer", f"/cinn-diff waive {pull.head} no GPUs")
    assert states(world, pull.head) == ["error"]


@pytest.mark.parametrize("back", [False, True], ids=["to a new commit", "back to a measured one"])
def test_a_force_push_does_not_inherit_a_review(world, back):
    pull = world.measure(world.open("outsider"))
    first = pull.head
    world.push(pull)
    world.review(pull, "maintainer")
    assert world.measure(pull).labels == {"automerge"}
    world.force_push(pull, first if back else None)
    assert (world.state(world.measure(pull)), pull.labels) == ("success", set())
    world.review(pull, "maintainer")
    world.deliver()
    assert pull.labels == {"automerge"}


def test_a_review_that_github_moves_on_to_a_later_push_does_not_count(world):
    pull = world.open("outsider")
    world.review(pull, "maintainer")
    pull.reviews[0].commit = world.push(pull).head
    assert world.measure(pull).labels == set()


def test_an_approval_that_was_refused_does_not_count_once_its_commit_is_pushed(world):
    pull = world.open("outsider")
    later = world.hub.commit({}, [world.hub.branches[BASE]], ["paddle/cinn/a.cc"])
    world.say(pull, "maintainer", f"/cinn-diff approve {later}")
    assert "is not the head" in world.replies(pull)[0]
    world.force_push(pull, later)
    assert world.measure(pull).labels == set()


def test_a_review_outlasts_a_reopening_and_the_runs_expiry(world):
    pull = world.open("outsider")
    world.review(pull, "maintainer")
    world.close_and_reopen(pull)
    assert world.measure(pull).labels == {"automerge"}
    world.hub.expire_runs(pull.branch)
    assert (world.reconcile(), pull.labels) == ([], {"automerge"})


@pytest.mark.parametrize("pusher", ["outsider", "writer"])
@pytest.mark.parametrize("then", ["expiry", "reopening", "both"])
@pytest.mark.slow(ci=True)
def test_who_pushed_to_a_fork_is_remembered(world, pusher, then):
    pull = world.open("writer", repository=Repository(2, "writer"))
    world.push(pull, by=pusher)
    world.measure(pull)
    if then != "reopening":
        world.hub.expire_runs(pull.branch)
    if then != "expiry":
        world.close_and_reopen(pull)
        world.measure(pull)
    world.reconcile()
    assert (world.state(pull), bool(pull.labels)) == ("success", pusher == "writer")


def test_a_pusher_whom_neither_a_run_nor_an_older_comment_names_is_an_outsider(world):
    pull = world.measure(world.open("writer", repository=Repository(2, "writer")))
    (comment,) = main_comments(pull)
    comment.body = encode(decode(comment.body).pushed(Push()))
    world.hub.expire_runs(pull.branch)
    assert (world.reconcile(), pull.labels) == ([1], set())
    world.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == {"automerge"}


@pytest.mark.parametrize("resolution", ["APPROVED", "DISMISSED"])
@pytest.mark.slow(ci=True)
def test_a_writers_request_for_changes_withholds_the_label_across_pushes_until_resolved(world, resolution):
    pull = world.measure(world.open())
    world.review(pull, "reader", "CHANGES_REQUESTED")
    world.deliver()
    assert pull.labels == {"automerge"}
    world.review(pull, "maintainer", "CHANGES_REQUESTED")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "`maintainer` requested changes" in world.comment(pull)

    world.push(pull)
    world.hub.roles["other"] = "write"
    world.review(pull, "other")
    world.review(pull, "maintainer", "COMMENTED")
    assert world.measure(pull).labels == set()
    world.review(pull, "maintainer", resolution)
    world.deliver()
    assert pull.labels == {"automerge"}


def test_a_failure_that_a_lock_kept_out_of_the_comment_does_not_expire_into_a_pass(world):
    pull = world.measure(world.open())
    world.edit(pull, locked=True)
    world.hub.rerun(world.run_of(pull))
    world.measure(pull, "mismatch")
    world.hub.expire_runs(pull.branch)
    world.edit(pull, locked=False)
    world.deliver()
    assert (world.state(pull) != "success", pull.labels) == (True, set())
