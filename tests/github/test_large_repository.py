"""What a repository of Paddle's size meets: long lists, spent hours, locks and deleted accounts."""

import json

import pytest

from cinn_diff.github.commit.verdict import MAX_ATTEMPTS
from tests.github import payloads
from tests.github.busy_hour import DOCS, WHEEL, busy_hour, settled_pulls
from tests.github.hub import BASE, BOT, UPSTREAM
from tests.github.routes import Reply

pytestmark = pytest.mark.slow(ci=True)


def lose_result(world, pull, outcome="pass"):
    world.deliver()
    world.finish(world.run_of(pull), outcome)
    world.hub.outbox.clear()
    return pull


def test_a_busy_hour_takes_at_most_600_calls(world):
    calls = busy_hour(world)
    assert [len(counts) for counts in calls.values()] == [32, 8, 2]
    assert max(calls["docs_push"]) <= 8 and sum(map(sum, calls.values())) <= 600


def test_one_scheduled_run_finds_what_is_pending_anywhere_among_1000(world):
    stuck = []
    for _ in range(3):
        stuck.append(lose_result(world, world.open()))
        settled_pulls(world, 333)
    unseen = world.open(changed=DOCS)
    settled_pulls(world, 150)
    world.hub.calls_left[BOT] = 1000
    assert sorted(world.reconcile()) == [pull.number for pull in (*stuck, unseen)]
    assert [pull.labels for pull in stuck] == [{"automerge"}] * 3


@pytest.mark.parametrize("hidden_by", ["another check's failure", "a search that is down"])
def test_a_lost_result_that_the_search_misses_is_found_by_its_run(world, hidden_by):
    pull = world.open()
    world.deliver()
    settled_pulls(world, 90)
    lose_result(world, pull)
    if "search" in hidden_by:
        world.server.intercept = lambda call, serve: Reply(503) if "/search/" in call.path else serve()
    else:
        world.hub.statuses[pull.head].append({"context": "style", "state": "failure"})
    assert world.reconcile() == [pull.number]


def test_an_old_label_is_looked_at_before_the_others_once_the_base_has_another_suite(world):
    pull = world.measure(world.open())
    settled_pulls(world, 200)
    world.configure(models=[{"name": "vit", "builtin": "vit"}])
    assert (world.reconcile(), pull.labels) == ([pull.number], set())


def test_a_merge_groups_lost_event_is_recovered_while_it_is_in_the_queue(world):
    queued = world.enqueue()
    gone = world.enqueue()
    running = world.enqueue()
    world.deliver()
    for run in (queued, gone):
        world.finish(run)
    del world.hub.branches[gone.branch]
    world.reconcile()
    states = [world.hub.status(run.head)["state"] for run in (queued, gone, running)]
    assert states == ["success", "pending", "pending"]
    assert world.succeed("reconcile", "schedule", {}).outputs["merge-groups"] == "[]"


def test_a_branch_that_never_opted_in_is_left_alone(world):
    world.hub.commit_to("old", {"README": ""})
    pull = world.open(base="old", labels={"automerge"})
    world.hub.expire_runs(pull.branch)
    assert (world.reconcile(), world.state(pull), pull.comments) == ([], None, [])
    world.say(pull, "writer", "/cinn-diff help")
    assert (world.state(pull), pull.labels) == (None, {"automerge"})


@pytest.mark.parametrize("author", ["writer", "outsider"])
def test_a_deleted_accounts_pull_request_gets_its_status_and_needs_an_approval(world, author):
    pull = world.open(author)
    other = world.open("maintainer")
    world.hub.add_comment(pull, author, "/cinn-diff help")
    world.review(other, author, "CHANGES_REQUESTED")
    for opened in (pull, other):
        world.finish(world.run_of(opened))
    world.hub.deleted_accounts.add(author)
    assert sorted(world.reconcile()) == [1, 2]
    assert (world.state(pull), pull.labels, other.labels) == ("success", set(), {"automerge"})
    world.deliver()
    world.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == {"automerge"}


def spend_hour_on(world, run):
    world.hub.calls_left[BOT] = 0
    world.fail_to_plan(run)
    world.hub.outbox.clear()
    world.hub.calls_left.clear()


@pytest.mark.parametrize("keeps_artifacts", [True, False])
def test_a_push_in_a_spent_hour_is_measured_later_and_counts_as_no_failure(world, keeps_artifacts):
    pull = world.measure(world.open())
    run = world.push(pull)
    spend_hour_on(world, run)
    world.reconcile()
    assert (run.attempt, world.state(pull), pull.labels) == (2, "pending", set())
    if not keeps_artifacts:
        run.artifacts.clear()
    assert (world.measure(pull).labels, world.replies(pull)) == ({"automerge"}, [])


def test_a_merge_group_in_a_spent_hour_is_measured_later(world):
    run = world.enqueue()
    spend_hour_on(world, run)
    world.reconcile()
    assert (run.attempt, world.hub.status(run.head)["state"]) == (2, "pending")
    world.finish(run)
    world.reconcile()
    assert world.hub.status(run.head)["state"] == "success"


@pytest.mark.parametrize("too_old", [False, True])
def test_a_run_that_keeps_blaming_the_hour_ends_as_an_error(world, too_old):
    pull = world.open()
    run = world.run_of(pull)
    run.too_old = too_old
    while run.conclusion is None:
        spend_hour_on(world, run)
        world.reconcile()
    assert (run.attempt, world.state(pull)) == (1 if too_old else MAX_ATTEMPTS, "error")


@pytest.mark.parametrize("stops_edits", [True, False])
@pytest.mark.parametrize("commented", [True, False])
def test_a_locked_pull_request_gets_each_status_and_the_rest_once_it_is_unlocked(
    world, commented, stops_edits
):
    world.hub.locks_stop_edits = stops_edits
    pull = world.measure(world.open()) if commented else world.open()
    world.edit(pull, locked=True)
    for outcome, state in (("mismatch", "failure"), ("pass", "success")):
        world.push(pull)
        assert (world.state(world.measure(pull, outcome)), pull.labels) == (state, set())
    command = world.say(pull, "maintainer", "/cinn-diff list")
    assert (world.reconcile(), command.reactions) == ([], set())
    world.edit(pull, locked=False)
    world.deliver()
    assert (pull.labels, command.reactions) == ({"automerge"}, {"+1"})


def test_a_command_on_a_locked_pull_request_does_not_fail_its_job(world):
    pull = world.open(locked=True)
    event = payloads.comment_event(1, world.hub.add_comment(pull, "maintainer", "/cinn-diff hold"))
    assert world.succeed("command --acknowledge", "issue_comment", event).outputs["group"]


def test_a_diff_that_github_cannot_list_is_measured_or_waived_and_gets_no_label(world):
    measured = world.open(changed=DOCS, huge=True)
    waived = world.open(huge=True)
    assert (world.state(world.measure(measured)), measured.labels) == ("success", set())
    assert "too many files" in world.comment(measured)
    world.say(waived, "maintainer", f"/cinn-diff waive {waived.head} too large")
    assert world.state(waived) == "success"


@pytest.mark.parametrize("merged", [False, True])
def test_closing_a_pull_request_cancels_its_run_and_no_other(world, merged):
    pull = world.open()
    other = world.open()
    world.deliver()
    world.edit(pull, state="closed", merged=merged)
    world.deliver()
    assert [world.run_of(opened).conclusion for opened in (pull, other)] == ["cancelled", None]
    assert (world.state(pull), pull.comments) == ("error", [])


def test_the_run_of_a_reopening_is_not_cancelled_for_the_closing(world):
    pull = world.open()
    world.deliver()
    world.edit(pull, state="closed")

    def reopen_meanwhile(call, serve):
        if call.path.endswith("/runs") and pull.state == "closed":
            world.close_and_reopen(pull)
        return serve()

    world.server.intercept = reopen_meanwhile
    world.deliver()
    assert (world.run_of(pull).conclusion, world.state(pull)) == (None, "pending")


def test_a_skipped_draft_stays_pending_until_it_is_measured(world):
    pull = world.open(draft=True, labels={"automerge"})
    world.hub.end_run(world.run_of(pull), "skipped")
    world.deliver()
    assert (world.state(pull), pull.labels, pull.comments, world.reconcile()) == ("pending", set(), [], [])
    assert "A draft is not measured" in world.description(pull)
    world.say(pull, "writer", "/cinn-diff")
    assert (world.run_of(pull).attempt, world.state(world.measure(pull, "mismatch"))) == (2, "failure")


def test_a_skipped_run_does_not_leave_a_pull_request_that_is_ready_pending(world):
    pull = world.open()
    world.hub.end_run(world.run_of(pull), "skipped")
    world.reconcile()
    assert world.state(pull) == "error"


def test_the_end_of_a_run_is_passed_over_only_if_its_own_status_is_there(world):
    world.hub.commit_to("next", world.hub.resolve(BASE).files)
    pull = world.open(changed=DOCS)
    world.deliver()
    pull.base = "next"
    run = world.close_and_reopen(pull)
    world.hub.end_run(run, "success")
    world.publish("completed", run)
    assert "of next" in world.description(pull)


def test_a_release_finds_its_build_behind_1000_later_runs(world, clock):
    sha = world.configure(paddle={"artifact": "wheel", "wait_minutes": 0})
    building = world.hub.start_run("build.yml", "push", sha, UPSTREAM, BASE)
    world.hub.upload(building, "wheel", {WHEEL: ""})
    for _ in range(1100):
        world.hub.start_run("cinn-diff-publish.yml", "workflow_run", sha, UPSTREAM, BASE)
    release = world.hub.start_run("release.yml", "push", sha, UPSTREAM, "v1", payloads.tag_event("v1", sha))
    assert world.plan(release).outputs["wheel-run"] == str(building.id)
    assert len(world.server.api_calls) <= 10


def test_the_wait_for_a_wheels_address_makes_no_call_and_can_be_left_to_a_later_job(world, clock):
    world.configure(paddle={"wheel": f"{world.server.url}/blobs/{{sha}}/{WHEEL}"})
    run = world.run_of(world.open())
    out = ("--out", world.folder / "plan")
    planned = world.step_of(run, "plan", "--no-wait", *out).outputs
    assert (planned["wait"], clock.now, json.loads(planned["plan"])["shards"]) == ("true", 0, 1)

    world.server.calls.clear()
    clock.on_sleep = lambda: clock.now >= 5400 and world.hub.blobs.update({f"{run.head}/{WHEEL}": b""})
    assert world.step_of(run, "plan", "--wait", planned["plan"], *out).exit_code == 0
    assert (clock.now, world.server.api_calls) == (5400, [])
    assert world.step_of(run, "plan", "--no-wait", *out).outputs["wait"] == "false"
