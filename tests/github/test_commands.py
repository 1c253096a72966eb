"""Commands on a pull request, from the comment to the run that it starts."""

import json

import pytest
import yaml

from tests.github import payloads
from tests.github.tools import ROOT
from tests.github.world import config_text, main_comments


def planned(world, pull):
    return json.loads(world.plan(world.run_of(pull)).outputs["plan"])["overrides"]


def test_a_command_is_acknowledged_and_joins_the_publishers_queue(world):
    pull = world.open("outsider", branch="fix/$(id)")
    comment = world.hub.add_comment(pull, "outsider", "/cinn-diff")
    step = world.succeed("command --acknowledge", "issue_comment", payloads.comment_event(1, comment))
    assert comment.reactions == {"eyes"}

    publish = yaml.safe_load((ROOT / ".github/workflows/cinn-diff-publish.yml").read_text())
    group = publish["jobs"]["publish"]["concurrency"]["group"]
    for path, value in (("head_repository.id", pull.repository.id), ("head_branch", pull.branch)):
        group = group.replace(f"${{{{ github.event.workflow_run.{path} }}}}", str(value))
    assert step.outputs == {"group": group}


@pytest.mark.parametrize(
    ("user", "text", "on_pull"),
    [("helper[bot]", "/cinn-diff", True), ("writer", "> /cinn-diff", True), ("writer", "/cinn-diff", False)],
)
def test_bots_quotes_and_plain_issues_cost_no_call(world, user, text, on_pull):
    comment = world.hub.add_comment(world.open(), user, text)
    world.succeed("command", "issue_comment", payloads.comment_event(1, comment, on_pull=on_pull))
    assert world.server.calls == []


def test_a_bots_comment_is_not_picked_up_later_either(world):
    pull = world.open()
    world.hub.roles["helper[bot]"] = "write"
    world.hub.add_comment(pull, "helper[bot]", "/cinn-diff hold")
    assert world.measure(pull).labels == {"automerge"}


def test_a_rerun_withdraws_the_label_until_it_has_passed(world):
    pull = world.measure(world.open())
    comment = world.say(pull, "maintainer", "/cinn-diff")
    assert (world.run_of(pull).attempt, comment.reactions) == (2, {"rocket"})
    assert (world.state(pull), pull.labels) == ("pending", set())
    assert world.plan(world.run_of(pull)).outputs["tolerant"] == "false"
    world.measure(pull)
    assert (world.state(pull), pull.labels, world.run_of(pull).attempt) == ("success", {"automerge"}, 2)


def test_a_rerun_of_what_is_running_starts_nothing(world):
    pull = world.open()
    world.say(pull, "writer", "/cinn-diff")
    assert "already" in world.replies(pull)[0]
    assert world.run_of(world.measure(pull)).attempt == 1


@pytest.mark.parametrize(
    ("user", "verb"),
    [
        ("reader", ""),
        ("stranger", "cancel"),
        ("stranger", "hold"),
        ("reader", "approve"),
        ("outsider", "approve"),
    ],
)
def test_a_command_without_the_right_to_it_is_refused(world, user, verb):
    pull = world.measure(world.open("outsider"))
    before = world.comment(pull)
    comment = world.say(pull, user, f"/cinn-diff {verb} {pull.head if verb == 'approve' else ''}")
    assert (comment.reactions, len(world.replies(pull))) == ({"-1"}, 1)
    assert (world.run_of(pull).attempt, pull.labels, world.comment(pull)) == (1, set(), before)


@pytest.mark.parametrize("which", ["none", "short", "older"])
def test_approve_needs_the_whole_current_head(world, which):
    pull = world.open("outsider")
    older = pull.head
    world.push(pull)
    world.measure(pull)
    world.say(
        pull, "writer", "/cinn-diff approve " + {"none": "", "short": pull.head[:7], "older": older}[which]
    )
    assert pull.labels == set()
    assert f"`/cinn-diff approve {pull.head}`" in world.replies(pull)[0]


@pytest.mark.parametrize("action", ["deleted", "edited"])
def test_an_approval_is_taken_back_with_its_comment(world, action):
    pull = world.measure(world.open("outsider"))
    comment = world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    changes = {"changes": {"body": {"from": comment.body}}}
    if action == "deleted":
        pull.comments.remove(comment)
    else:
        comment.body = "On second thought, no."
    world.succeed("command", "issue_comment", payloads.comment_event(1, comment, action) | changes)
    assert pull.labels == set()


def test_a_hold_outlasts_a_push_and_unhold_needs_no_gpu(world):
    pull = world.measure(world.open())
    world.say(pull, "maintainer", "/cinn-diff hold for the release")
    assert (world.state(pull), pull.labels) == ("success", set())
    world.push(pull)
    assert world.measure(pull).labels == set()
    assert "on hold by `maintainer`" in world.comment(pull)
    world.say(pull, "maintainer", "/cinn-diff unhold")
    assert (pull.labels, world.run_of(pull).attempt) == ({"automerge"}, 1)


@pytest.mark.parametrize(("holder", "lifted"), [("outsider", True), ("writer", False)])
def test_an_outside_author_lifts_only_their_own_hold(world, holder, lifted):
    pull = world.measure(world.open("outsider"))
    world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    world.say(pull, holder, "/cinn-diff hold")
    assert pull.labels == set()
    world.say(pull, "outsider", "/cinn-diff unhold")
    assert bool(pull.labels) == lifted


@pytest.mark.parametrize(("whole", "part"), [("pass", "mismatch"), ("mismatch", "pass")])
def test_a_subset_is_reported_in_a_reply_and_changes_neither_status_nor_label(world, whole, part):
    pull = world.measure(world.open(), whole)
    before = (world.hub.status(pull.head), set(pull.labels), world.comment(pull))
    earlier = len(world.server.calls)
    world.say(pull, "writer", "/cinn-diff run MINE --rtol 0.5 --deny-ops exp")
    assert world.plan(world.run_of(pull)).outputs["tolerant"] == "true"
    assert planned(world, pull) == {"models": ["mine"], "rtol": 0.5, "atol": None, "deny_ops": ["exp"]}
    world.measure(pull, part)
    world.publish("completed", world.run_of(pull))

    (reply,) = world.replies(pull)
    assert "@writer" in reply and "`mine`" in reply and "`bert`" not in reply
    assert (world.hub.status(pull.head), pull.labels, world.comment(pull)) == before
    for call in world.server.calls[earlier:]:
        assert "labels" not in call.path
        assert "statuses" not in call.path or call.body == before[0]


def test_requests_wait_in_a_queue_and_each_run_gets_its_own_arguments(world):
    pull = world.open()
    for text in ("run bert", "run mine"):
        world.say(pull, "writer", f"/cinn-diff {text}")
    assert planned(world, pull)["models"] == []
    assert planned(world, world.measure(pull))["models"] == ["bert"]
    world.say(pull, "writer", "/cinn-diff")
    world.say(pull, "writer", "/cinn-diff run bert")
    assert "waiting already" in world.replies(pull)[0]
    assert planned(world, world.measure(pull))["models"] == ["mine"]
    assert pull.labels == {"automerge"}
    assert planned(world, world.measure(pull))["models"] == []
    assert (world.run_of(world.measure(pull)).attempt, pull.labels) == (4, {"automerge"})


def test_a_request_does_not_carry_over_to_another_head_or_a_manual_rerun(world):
    pull = world.measure(world.open())
    world.say(pull, "writer", "/cinn-diff run bert")
    world.measure(pull)
    world.hub.rerun(world.run_of(pull))
    assert planned(world, pull)["models"] == []
    world.say(pull, "writer", "/cinn-diff run bert")
    world.push(pull)
    assert world.run_of(world.measure(pull)).attempt == 1


def test_a_command_whose_job_github_dropped_is_carried_out_by_the_next(world):
    pull = world.measure(world.open())
    dropped = world.hub.add_comment(pull, "writer", "/cinn-diff run bert")
    world.say(pull, "reader", "/cinn-diff help")
    assert (dropped.reactions, planned(world, pull)["models"]) == ({"rocket"}, ["bert"])


def test_deleting_the_bots_comment_replays_no_old_command(world):
    pull = world.open()
    world.say(pull, "writer", "/cinn-diff cancel")
    world.push(pull)
    pull.comments.remove(*main_comments(pull))
    world.deliver()
    assert world.run_of(pull).conclusion is None


def test_cancel_stops_the_run_and_drops_what_waits(world):
    pull = world.open()
    world.say(pull, "writer", "/cinn-diff run bert")
    world.say(pull, "writer", "/cinn-diff cancel")
    world.deliver()
    run = world.run_of(pull)
    assert (run.conclusion, run.attempt, world.state(pull)) == ("cancelled", 1, "error")
    world.say(pull, "writer", "/cinn-diff cancel")
    assert "Nothing is running" in world.replies(pull)[-1]


def test_cancelling_a_subset_leaves_the_label(world):
    pull = world.measure(world.open())
    for text in ("run bert", "cancel"):
        world.say(pull, "writer", f"/cinn-diff {text}")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert "was cancelled" in world.replies(pull)[0]


def test_an_author_cannot_start_a_run_that_awaits_a_maintainers_approval(world):
    pull = world.open("outsider")
    world.hub.end_run(world.run_of(pull), "action_required")
    for text in ("run bert", "cancel", "", "run bert"):
        world.say(pull, "outsider", f"/cinn-diff {text}")
    assert (world.run_of(pull).attempt, world.run_of(pull).conclusion) == (1, "action_required")


def test_a_run_too_old_to_start_again_asks_for_a_push_and_keeps_its_result(world):
    pull = world.measure(world.open())
    world.run_of(pull).too_old = True
    world.say(pull, "writer", "/cinn-diff")
    (reply,) = world.replies(pull)
    assert "Push a commit" in reply
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})


def test_an_unrelated_pull_request_can_be_measured_on_request(world):
    pull = world.open(changed=["docs/index.md"])
    world.hub.end_run(world.run_of(pull), "success")
    world.say(pull, "writer", "/cinn-diff")
    world.measure(pull, "mismatch")
    assert "p_norm" in world.replies(pull)[0]
    assert {status["state"] for status in world.hub.statuses[pull.head]} == {"success"}


def test_help_list_and_typos_are_answered_once_each(world):
    config = config_text(models=[{"name": "newcomer", "builtin": "vit"}])
    pull = world.open("outsider", files={"cinn-diff.yml": config})
    for user, text in (
        ("reader", "help"),
        ("reader", "list"),
        ("outsider", "run newcomre"),
        ("outsider", "hlod"),
    ):
        world.say(pull, user, f"/cinn-diff {text}")
    world.measure(pull)
    helped, listed, model, verb = world.replies(pull)
    assert "`/cinn-diff unhold`" in helped
    assert "`newcomer`" in listed
    assert "Did you mean `newcomer`?" in model
    assert "Did you mean `hold`?" in verb
