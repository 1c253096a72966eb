"""Automatic runs: the comment and the status."""

from dataclasses import replace

import pytest

from cinn_diff.formats.results_file import MAX_BYTES
from tests.github.hub import BASE, BOT, COMPILER_FILE, MEASURE, Repository, Run
from tests.github.world import config_text, main_comments, row

DOCS = ["docs/index.md"]


def test_a_new_pull_request_is_pending_and_its_first_comment_is_the_result(world):
    pull = world.open()
    world.deliver()
    assert (world.state(pull), pull.comments) == ("pending", [])

    world.measure(pull)
    assert (world.state(pull), pull.labels, len(pull.comments)) == ("success", {"automerge"}, 1)
    assert world.comment(pull).startswith("## ✅")
    assert world.hub.status(pull.head)["target_url"].endswith(f"/runs/{world.run_of(pull).id}")


def test_a_push_withdraws_the_label_and_the_old_report(world):
    pull = world.measure(world.open())
    world.push(pull)
    world.deliver()
    assert (world.state(pull), pull.labels) == ("pending", set())
    assert world.comment(pull).startswith("## ⏳")
    assert "`automerge` was removed" in world.comment(pull)


def test_a_pass_that_turns_into_a_failure_gets_one_new_comment(world):
    pull = world.measure(world.open())
    for _ in range(2):
        world.push(pull)
        world.measure(pull, "mismatch")
    (notice,) = world.replies(pull)
    assert "passed before" in notice
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "p_norm" in world.comment(pull)


def test_publishing_again_changes_nothing(world):
    pull = world.measure(world.open())
    world.server.calls.clear()
    world.publish("completed", world.run_of(pull))
    assert {str(call) for call in world.server.calls if call.method != "GET"} == {"POST /statuses/{sha}"}
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})


def test_the_start_of_a_run_published_after_its_end_does_not_undo_it(world):
    pull = world.open()
    world.finish(world.run_of(pull))
    world.hub.outbox.reverse()
    world.deliver()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})


def test_a_pass_of_an_older_head_earns_nothing_and_leaves_no_pending_status(world):
    pull = world.open()
    world.deliver()
    old = pull.head
    world.finish(world.run_of(pull))
    world.push(pull)
    world.deliver()
    assert (world.state(pull), pull.labels, pull.comments) == ("pending", set(), [])
    assert world.hub.status(old)["state"] == "error"


def test_a_lagging_list_of_runs_hides_neither_a_result_nor_a_rerun(world):
    pull = world.open()
    world.hub.listed_runs = []
    world.measure(pull)
    assert pull.labels == {"automerge"}

    world.hub.listed_runs = [Run(**vars(world.run_of(pull)))]
    world.hub.rerun(world.run_of(pull))
    world.deliver()
    world.edit(pull, title="Another title")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("pending", set())


def test_an_unrelated_pull_request_is_green_and_keeps_the_labels_people_gave_it(world):
    pull = world.open(changed=DOCS, labels={"automerge"})
    world.hub.end_run(world.run_of(pull), "success")
    world.deliver()
    assert (world.state(pull), pull.labels, pull.comments) == ("success", {"automerge"}, [])


def test_a_granted_label_is_withdrawn_from_a_new_head_that_is_unrelated(world):
    pull = world.measure(world.open())
    world.push(pull, DOCS)
    world.deliver()
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "nothing to measure" in world.comment(pull)


def test_a_workflow_that_skipped_its_jobs_does_not_make_a_compiler_change_unrelated(world):
    pull = world.open(labels={"automerge"})
    world.hub.end_run(world.run_of(pull), "success")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())


def test_another_workflow_of_the_same_name_proves_nothing(world):
    pull = world.open()
    impostor = world.hub.start_run("mine.yml", "pull_request", pull.head, pull.repository, pull.branch)
    world.finish(impostor, world.results(world.run_of(pull)))
    world.deliver()
    assert (world.state(pull), pull.labels) == ("pending", set())


def test_a_run_of_the_same_commit_in_someone_elses_fork_proves_nothing(world):
    pull = world.open()
    theirs = world.hub.start_run(MEASURE, "pull_request", pull.head, Repository(9, "other"), pull.branch)
    world.finish(theirs, world.results(world.hub.runs[min(world.hub.runs)]))
    world.deliver()
    world.edit(pull, title="Another title")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("pending", set())


def test_a_second_pull_request_from_the_branch_cannot_turn_the_shared_status_green(world):
    pull = world.measure(world.open(), "mismatch")
    world.hub.commit_to("old", {"README": "a branch without a config"})
    world.hub.pulls[2] = replace(pull, number=2, base="old", labels=set(), comments=[])
    world.edit(pull, title="Another title")
    world.deliver()
    assert [status["state"] for status in world.hub.statuses[pull.head]].count("success") == 0
    assert "share this branch" in world.hub.status(pull.head)["description"]


@pytest.mark.parametrize(
    ("conclusion", "words"),
    [("cancelled", "was cancelled"), ("timed_out", "ran out of time"), ("startup_failure", "No results")],
)
def test_a_run_without_results_gets_an_honest_comment(world, conclusion, words):
    pull = world.open(labels={"automerge"})
    world.hub.end_run(world.run_of(pull), conclusion)
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())
    assert words in world.comment(pull)


def test_the_reason_that_a_job_gave_for_failing_is_quoted(world):
    pull = world.open(files={"cinn-diff.yml": config_text(candidat="prim")})
    run = world.run_of(pull)
    world.fail_to_plan(run)
    world.deliver()
    assert world.state(pull) == "error"
    assert "candidat" in world.comment(pull)


def test_a_run_that_awaits_approval_is_pending_and_counts_once_it_has_run(world):
    pull = world.open("outsider")
    world.hub.end_run(world.run_of(pull), "action_required")
    world.deliver()
    assert "approve the run" in world.hub.status(pull.head)["description"]
    assert world.state(world.measure(pull)) == "success"


def test_the_results_of_an_earlier_attempt_are_not_taken_for_a_reruns(world):
    pull = world.measure(world.open())
    world.hub.rerun(world.run_of(pull))
    world.hub.end_run(world.run_of(pull), "success")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())


NOT_EVIDENCE = {
    "another head": lambda results: results.origin.update(head="0" * 40),
    "another base": lambda results: results.origin.update(base="release/3.0"),
    "another source": lambda results: results.origin.update(source="0" * 16),
    "the runner's old Paddle": lambda results: results.origin.pop("source"),
    "another config": lambda results: vars(results).update(config_digest="0" * 64, measuring_digest="1" * 64),
    "partial": lambda results: setattr(results, "partial", True),
    "overrides": lambda results: results.overrides.update(rtol="1"),
    "a model left out": lambda results: (results.models.pop(), results.selected.pop()),
    "no models": lambda results: results.models.clear(),
    "nothing compared": lambda results: setattr(results.models[0], "tensors", 0),
    "not compiled": lambda results: setattr(results.models[0], "status", "not_compiled"),
    "a lost shard": lambda results: setattr(results.models[0], "status", "missing"),
}


@pytest.mark.parametrize("spoil", NOT_EVIDENCE.values(), ids=NOT_EVIDENCE)
def test_results_that_prove_nothing_never_pass(world, spoil):
    pull = world.open(labels={"automerge"})
    results = world.results(world.run_of(pull))
    spoil(results)
    world.measure(pull, results)
    assert (world.state(pull), pull.labels) == ("error", set())
    assert world.comment(pull).startswith("## ⚠️")


def test_every_shape_of_a_model_must_have_run(world):
    world.configure(models=[{"name": "bert", "builtin": "bert", "batch_sizes": [1, 2]}])
    pull = world.open()
    results = replace(world.results(world.run_of(pull)), models=[row("bert[batch=1]", model="bert")])
    assert world.state(world.measure(pull, results)) == "error"
    assert "bert[batch=2]" in world.comment(pull)


def test_passing_results_of_a_failed_run_do_not_pass(world):
    pull = world.open()
    world.upload(world.run_of(pull), world.results(world.run_of(pull)))
    world.hub.end_run(world.run_of(pull), "failure")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())


@pytest.mark.parametrize(
    ("built_from", "state"),
    [("head", "success"), ("short head", "success"), ("merge", "success"), ("base", "error"), ("", "error")],
)
def test_the_runners_own_paddle_counts_only_if_built_from_the_head(world, built_from, state):
    world.configure(paddle=None)
    pull = world.open()
    base = world.hub.branches[BASE]
    commits = {"head": pull.head, "short head": pull.head[:7], "base": base, "": ""}
    commits["merge"] = world.hub.commit({}, [base, pull.head])
    results = world.results(world.run_of(pull))
    results.environment.commit = commits[built_from]
    world.measure(pull, results)
    assert (world.state(pull), bool(pull.labels)) == (state, state == "success")


BAD_ARTIFACTS = {
    "not a zip": lambda hub, run, name: hub.upload_raw(run, name, b"PK nonsense"),
    "another file": lambda hub, run, name: hub.upload(run, name, {"../results.json": "{}"}),
    "not JSON": lambda hub, run, name: hub.upload(run, name, {"results.json": "\n::error::@everyone"}),
    "a bomb": lambda hub, run, name: hub.upload(run, name, {"results.json": b" " * (MAX_BYTES + 2)}),
    "too large": lambda hub, run, name: hub.upload_raw(run, name, bytes(MAX_BYTES + 1)),
    "expired": lambda hub, run, name: run.artifacts.update({name: 0}),
}


@pytest.mark.parametrize("upload", BAD_ARTIFACTS.values(), ids=BAD_ARTIFACTS)
def test_a_bad_artifact_is_an_error(world, upload):
    pull = world.open()
    upload(world.hub, world.run_of(pull), "cinn-diff-results-1")
    world.hub.end_run(world.run_of(pull), "success")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())
    assert "without usable results" in world.comment(pull)


def test_the_bots_comment_is_known_by_author_and_marker_on_any_page(world):
    donor = world.measure(world.open())
    pull = world.open()
    forged = world.hub.add_comment(pull, "outsider", donor.comments[0].body)
    quoting = world.hub.add_comment(pull, BOT, "Another workflow quotes:\n" + donor.comments[0].body)
    for _ in range(120):
        world.hub.add_comment(pull, "reader", "Looks good")
    world.measure(pull, "mismatch")
    world.push(pull)
    world.measure(pull)
    assert len(pull.comments) == 123
    assert world.comment(pull).startswith("## ✅")
    assert forged.body == donor.comments[0].body and quoting.body.endswith(forged.body)


@pytest.mark.parametrize("damage", ["deleted", "garbled"])
def test_a_lost_state_is_rebuilt_from_the_run(world, damage):
    pull = world.measure(world.open(), "mismatch")
    if damage == "deleted":
        pull.comments.clear()
    else:
        pull.comments[0].body = "<!-- cinn-diff state 1 AAAA -->"
    world.edit(pull, labels={"automerge"})
    world.deliver()
    assert (world.state(pull), pull.labels, len(main_comments(pull))) == ("failure", set(), 1)
    assert "p_norm" in world.comment(pull)


def test_a_broken_base_config_fails_closed_and_a_pull_request_can_fix_it(world):
    world.hub.commit_to(BASE, {"cinn-diff.yml": "models: 3"})
    other = world.open()
    fixing = world.measure(world.open(changed=[], files={"cinn-diff.yml": config_text()}))
    assert (world.state(other), world.state(fixing), fixing.labels) == ("error", "success", set())


def test_a_pull_requests_own_config_cannot_make_the_bot_remove_another_label(world):
    world.hub.commit_to("old", {"README": "a branch without a config"})
    config = config_text(automerge={"label": "do-not-merge"})
    pull = world.measure(world.open(base="old", files={"cinn-diff.yml": config}, labels={"do-not-merge"}))
    assert pull.labels == {"do-not-merge"}


def test_templates_come_from_the_base_branch_and_keep_the_label_line(world):
    world.configure(templates="ci/look")
    looks = {"ci/look/report.md.j2": "Ours: {{ headline }}", "ci/look/github/help.md.j2": "Ask {{ 1 / 0 }}"}
    world.hub.commit_to(BASE, looks | {"ci/look/github/models.md.j2": "{{ models | length }} of them"})
    pull = world.measure(world.open(files={"ci/look/report.md.j2": "Theirs"}))
    assert world.comment(pull).startswith("Ours: ")
    assert world.comment(pull).endswith("`automerge` is granted")
    world.say(pull, "writer", "/cinn-diff list")
    world.say(pull, "writer", "/cinn-diff help")
    listed, helped = world.replies(pull)
    assert listed == "@writer 2 of them"
    assert "/cinn-diff unhold" in helped


@pytest.mark.parametrize(
    ("changed", "outcome", "states"),
    [
        ([COMPILER_FILE], "pass", ["pending", "success"]),
        ([COMPILER_FILE], "mismatch", ["pending", "failure"]),
        ([COMPILER_FILE], None, ["pending", "error"]),
        (DOCS, None, ["success"]),
        ([f"docs/{n}.md" for n in range(300)] + [COMPILER_FILE], None, ["pending", "error"]),
    ],
)
def test_a_merge_group_gets_the_status(world, changed, outcome, states):
    run = world.enqueue(changed)
    world.deliver()
    if outcome:
        world.finish(run, outcome)
    else:
        world.hub.end_run(run, "success")
    world.deliver()
    assert [status["state"] for status in world.hub.statuses[run.head]] == states


def test_outside_a_workflow_the_step_says_what_it_needs(world):
    step = world.step("publish", "workflow_run", {}, GITHUB_EVENT_NAME="")
    assert step.exit_code == 2
    assert "GITHUB_EVENT_NAME is not set" in step.output
    assert "not push" in world.step("publish", "push", {}).output
