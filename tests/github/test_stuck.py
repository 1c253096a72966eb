"""Ordinary situations that could leave the status pending, or wrong, for good."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from cinn_diff.formats.results_file import read_results, write_results
from tests.github import payloads
from tests.github.hub import BASE, BOT, MEASURE, RECONCILE
from tests.github.routes import Reply
from tests.github.tools import ROOT
from tests.github.world import job_permissions, row

DOCS = ["docs/index.md"]
APP = "merge-app[bot]"
LABELLING = "POST /issues/{issue_number}/labels"


def test_a_rerun_that_sends_no_event_is_followed_to_its_end(world, clock):
    pull = world.measure(world.open(), "missing")
    world.say(pull, "writer", "/cinn-diff")
    assert (world.hub.outbox, world.hub.dispatches) == ([], [{"pull": "1"}])

    results = world.results(world.run_of(pull))
    clock.on_sleep = lambda: clock.now > 600 and world.finish(world.run_of(pull), results)
    assert world.reconcile("--pull", 1) == [1]
    assert (world.hub.outbox, world.state(pull), pull.labels) == ([], "success", {"automerge"})
    assert 600 < clock.now <= 720


def test_a_rerun_that_another_workflow_asked_for_is_found_and_followed(world):
    pull = world.measure(world.open())
    world.hub.rerun(world.run_of(pull), BOT)
    assert world.reconcile() == [1]
    assert (world.state(pull), pull.labels) == ("pending", set())
    assert world.state(world.measure(pull, "mismatch")) == "failure"


@pytest.mark.parametrize("state", [None, "disabled_inactivity"])
def test_without_the_reconcile_workflow_a_command_still_runs_and_the_log_names_the_fix(world, state):
    world.hub.workflows[RECONCILE] = state
    pull = world.measure(world.open())
    event = payloads.comment_event(1, world.hub.add_comment(pull, "writer", "/cinn-diff"))
    assert "cinn-diff init --update" in world.succeed("command", "issue_comment", event).output
    assert world.run_of(pull).attempt == 2


def lost_result(world, pull):
    world.hub.rerun(world.run_of(pull))
    world.deliver()
    world.finish(world.run_of(pull), "mismatch")


def lost_base(world, pull):
    world.hub.branches["next"] = world.hub.branches[BASE]
    world.edit(pull, base="next")


@pytest.mark.parametrize(
    ("lose", "state"),
    [
        (lost_result, "failure"),
        (lost_base, "error"),
        (lambda world, pull: world.push(pull), "pending"),
        (lambda world, pull: world.hub.add_comment(pull, "maintainer", "/cinn-diff hold"), "success"),
    ],
    ids=["a result", "a change of base", "a push", "a hold"],
)
def test_reconciling_recovers_a_lost_event_and_then_has_nothing_to_do(world, lose, state):
    pull = world.measure(world.open())
    other = world.measure(world.open())
    lose(world, pull)
    world.hub.outbox.clear()
    assert world.reconcile() == [pull.number]
    assert (world.state(pull), pull.labels, other.labels) == (state, set(), {"automerge"})
    assert world.reconcile() == []


def test_an_hourly_limit_is_not_waited_for_and_reconciling_catches_up(world, pauses):
    pull = world.open()
    world.deliver()
    world.finish(world.run_of(pull))
    world.hub.calls_left[BOT] = 4
    step = world.publish(*world.hub.outbox.pop())
    assert (step.exit_code, pauses, world.state(pull)) == (2, [], "pending")
    assert "reconcile" in step.output

    world.hub.calls_left[BOT] = 1000
    world.reconcile()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})


def test_pull_requests_that_are_older_than_the_bot_get_a_status_and_advice_that_works(world):
    compiler = world.open()
    docs = world.open(changed=DOCS)
    world.hub.runs.clear()
    world.hub.outbox.clear()
    world.reconcile()
    assert (world.state(compiler), world.state(docs)) == ("error", "success")
    assert "close and reopen" in world.description(compiler)
    world.close_and_reopen(compiler)
    assert world.measure(compiler).labels == {"automerge"}


def test_reconciling_and_its_updates_keep_to_the_budget_and_later_runs_do_the_rest(world):
    pulls = [world.open("outsider") for _ in range(12)]
    for pull in pulls:
        world.finish(world.run_of(pull))
    for _ in pulls:
        world.server.calls.clear()
        updated = world.reconcile("--budget", 100)
        assert updated and len(world.server.api_calls) <= 100
        if all(world.state(pull) == "success" for pull in pulls):
            return
    pytest.fail("Some pull requests were never reached.")


def test_among_many_reconciling_starts_with_those_whose_run_or_thread_moved_last(world):
    ended = world.open()
    commented, *_ = [world.open(changed=DOCS) for _ in range(30)]
    world.deliver()
    world.finish(world.run_of(ended))
    world.hub.add_comment(commented, "reader", "/cinn-diff help")
    assert sorted(world.reconcile("--budget", 80)) == [ended.number, commented.number]


def test_reconciling_leaves_the_last_calls_of_the_hour_to_events(world):
    world.open()
    world.hub.calls_left[BOT] = 100
    step = world.succeed("reconcile", "schedule", {})
    assert (step.outputs["behind"], "0 of 1" in step.output) == ("[]", True)


@pytest.mark.parametrize("odd", [False, True], ids=["refused", "malformed"])
def test_one_pull_request_that_cannot_be_read_does_not_stop_reconciling(world, odd):
    broken = world.open()
    other = world.open(changed=DOCS)
    refusal = Reply(200, [{"status": "renamed"}]) if odd else Reply(451, {"message": "Unavailable"})
    world.server.intercept = lambda call, serve: (
        refusal if f"/{broken.number}/files" in call.path else serve()
    )
    assert world.reconcile() == [other.number]


def test_reconciling_updates_in_the_branchs_own_queue(world):
    pull = world.open("outsider")
    event = payloads.comment_event(1, world.hub.add_comment(pull, "outsider", "/cinn-diff help"))
    (entry,) = json.loads(world.succeed("reconcile", "schedule", {}).outputs["behind"])
    assert {call.method for call in world.server.calls} == {"GET"}
    assert entry["group"] == world.succeed("command --acknowledge", "issue_comment", event).outputs["group"]


def test_the_apps_token_does_the_reading_that_it_may(world):
    pull = world.open()
    world.finish(world.run_of(pull))
    world.hub.outbox.pop()
    world.env["CINN_DIFF_APP_TOKEN"] = world.server.token({"pull-requests": "write", "actions": "write"}, APP)
    world.server.calls.clear()
    world.deliver()
    own_reads = {str(call) for call in world.server.calls if (call.login, call.method) == (BOT, "GET")}
    assert (pull.labels, own_reads) == ({"automerge"}, {"GET /contents/{path}"})


def test_any_404_is_a_404(world):
    pull = world.measure(world.open("Copilot", labels={"automerge"}))
    assert (world.state(pull), pull.labels) == ("success", set())

    def someone_was_quicker(call, serve):
        if call.method == "DELETE":
            pull.labels.clear()
        return serve()

    world.server.intercept = someone_was_quicker
    world.edit(pull, labels={"automerge"})
    world.deliver()
    assert world.state(pull) == "success"


@pytest.mark.parametrize("gone", ["/zip", "/artifacts", "/blobs/"])
def test_results_that_vanish_as_they_are_read_are_an_error(world, gone):
    pull = world.open()
    world.finish(world.run_of(pull))
    world.server.intercept = lambda call, serve: (
        Reply(404, {"message": "Gone"}) if gone in call.path else serve()
    )
    world.deliver()
    assert world.state(pull) == "error" and "expired" in world.comment(pull)


def test_a_comment_that_is_deleted_during_an_update_is_written_again(world):
    pull = world.measure(world.open())
    world.server.intercept = lambda call, serve: (call.method == "PATCH" and pull.comments.clear(), serve())[
        1
    ]
    world.edit(pull, draft=True)
    world.deliver()
    assert "is a draft" in world.comment(pull)


def test_a_result_is_published_although_the_search_by_branch_finds_nothing(world):
    world.hub.head_filter_is_blind = True
    assert world.measure(world.open()).labels == {"automerge"}


@pytest.mark.parametrize("app", [False, True])
def test_a_label_that_does_not_exist_yet_is_created(world, app):
    world.hub.labels.clear()
    if app:
        world.env["CINN_DIFF_APP_TOKEN"] = world.server.token({"pull-requests": "write"}, APP)
    pull = world.measure(world.open())
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert "is granted" in world.comment(pull)


def test_a_label_that_cannot_be_created_is_not_claimed_and_the_comment_says_how(world):
    world.hub.labels.clear()
    pull = world.open()
    world.finish(world.run_of(pull))
    world.env["GITHUB_TOKEN"] = world.server.token(job_permissions("publish") | {"issues": "none"})
    world.deliver()
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "granted" not in world.comment(pull) and "gh label create automerge" in world.comment(pull)
    assert [str(call) for call in world.server.calls].count("PATCH /issues/comments/{comment_id}") == 1

    world.hub.labels.add("automerge")
    world.reconcile()
    assert pull.labels == {"automerge"} and "is granted" in world.comment(pull)


def test_a_label_that_github_keeps_failing_to_add_is_not_claimed(world):
    pull = world.open()
    world.finish(world.run_of(pull))
    world.server.intercept = lambda call, serve: Reply(502) if str(call) == LABELLING else serve()
    assert world.publish("completed", world.run_of(pull)).exit_code == 2
    assert pull.labels == set() and "granted" not in world.comment(pull)


@pytest.mark.parametrize("way", ["push", "close_and_reopen"])
def test_after_a_change_of_base_the_advice_given_works(world, way):
    pull = world.measure(world.open())
    lost_base(world, pull)
    world.deliver()
    assert "close and reopen" in world.comment(pull) and "starts a new run" not in world.comment(pull)
    world.say(pull, "writer", "/cinn-diff")
    assert world.run_of(pull).attempt == 1 and "close and reopen" in world.replies(pull)[-1]
    getattr(world, way)(pull)
    assert (world.state(world.measure(pull)), pull.labels) == ("success", {"automerge"})


def test_a_rerun_for_the_old_base_takes_no_gpu(world):
    pull = world.measure(world.open())
    lost_base(world, pull)
    run = world.run_of(pull)
    world.hub.rerun(run)
    world.fail_to_plan(run)
    world.deliver()
    assert "close and reopen" in world.description(pull) and "starts a new run" not in world.comment(pull)


def test_after_a_rerun_of_the_failed_jobs_the_merge_step_takes_each_shards_newest_attempt(world):
    run = world.run_of(world.open())
    whole = world.results(run)
    # The folders that the shards' artifacts unpack to. Shard 1 was fixed in attempt 10.
    for folder, name, status in (
        ("1-9", "bert", "missing"),
        ("1-10", "bert", "pass"),
        ("2-1", "mine", "pass"),
    ):
        shard = replace(whole, models=[row(name, status)], shard=f"{folder[0]}/2", partial=True)
        write_results(shard, world.folder / "shards" / folder / "results.json")
    workflow = yaml.safe_load((ROOT / ".github/workflows" / MEASURE).read_text())
    (script,) = [step["run"] for step in workflow["jobs"]["merge"]["steps"] if "run" in step]
    variables = {
        "RUNNER_TEMP": str(world.folder.parent),
        "FOLDER": world.folder.name,
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
    }
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=variables, check=True, capture_output=True)
    assert read_results(world.folder / "out" / "results.json").verdict == "pass"
