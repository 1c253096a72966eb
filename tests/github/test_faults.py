"""Each API call of a step fails in each way, and the outcome must be the same as with no failure."""

import itertools
import threading

import pytest

from cinn_diff.github.rest import client
from tests.github import payloads
from tests.github.hub import BOT, Run
from tests.github.routes import Reply
from tests.github.server import HANG_UP
from tests.github.world import main_comments

FAULTS = {
    "502": Reply(502, {"message": "Bad Gateway"}),
    "time-out": HANG_UP,
    "429": Reply(429, {"message": "Too Many Requests"}),
    "403": Reply(403, {"message": "You have exceeded a secondary rate limit."}, {"Retry-After": "7"}),
}


def publishing(world, pull):
    world.hub.outbox.clear()
    run = Run(**vars(world.run_of(pull)))
    return pull, lambda: world.publish("completed", run)


def first_pass(world):
    pull = world.open()
    world.finish(world.run_of(pull))
    return publishing(world, pull)


def labelled(world):
    pull, publish = first_pass(world)
    publish()
    return pull


def pass_then_failure(world):
    pull = labelled(world)
    world.finish(world.push(pull), "mismatch")
    return publishing(world, pull)


def subset_requested(world):
    pull = labelled(world)
    event = payloads.comment_event(pull.number, world.hub.add_comment(pull, "writer", "/cinn-diff run bert"))
    return pull, lambda: world.step("command", "issue_comment", event)


def subset_finished(world):
    pull, command = subset_requested(world)
    command()
    world.finish(world.run_of(pull), "mismatch")
    return publishing(world, pull)


SCENES = [first_pass, pass_then_failure, subset_requested, subset_finished]


def at_each_call(world, scene, disturb):
    """Play the scene's step once for each call that it makes, with that call disturbed.

    `disturb(pull, call)` gives the function that stands between the call and its effect, or None to skip it.
    """
    pull, step = scene(world)
    saved = world.hub.snapshot()
    world.server.calls.clear()
    step()
    calls = list(world.server.calls)
    undisturbed = outcome(world, pull)
    assert len(calls) > 8
    for index, call in enumerate(calls):
        world.hub.restore(saved)
        pull = world.hub.pulls[pull.number]
        count = itertools.count()
        way = disturb(pull, call)
        if way is not None:
            world.server.intercept = lambda _, serve, i=index, c=count, w=way: (
                w(serve) if next(c) == i else serve()
            )
            yield pull, step(), undisturbed, f"call {index}: {call}"


def outcome(world, pull):
    comments = [
        (comment.user, comment.body.partition("\n")[2], comment.reactions) for comment in pull.comments
    ]
    return world.state(pull), set(pull.labels), comments, world.run_of(pull).attempt


def sweep():
    # By default each scene meets one fault before the effect and another after it; `-m slow` has the rest.
    for (s, scene), (f, fault), after in itertools.product(
        enumerate(SCENES), enumerate(FAULTS), (False, True)
    ):
        marks = () if f == (s + after) % len(FAULTS) else pytest.mark.slow
        yield pytest.param(scene, fault, after, marks=marks, id=f"{scene.__name__}-{fault}-{after}")


@pytest.mark.parametrize(("scene", "fault", "after_effect"), list(sweep()))
def test_one_fault_at_any_call_changes_nothing(world, scene, fault, after_effect):
    def fail(serve):
        if after_effect:
            serve()
        return FAULTS[fault]

    def disturb(_, call):
        return None if after_effect and call.method == "GET" else fail

    for pull, step, undisturbed, where in at_each_call(world, scene, disturb):
        assert step.exit_code == 0, (where, step.output)
        assert outcome(world, pull) == undisturbed, where


def test_a_push_during_any_call_leaves_no_label(world):
    def disturb(pull, _):
        return lambda serve: (world.push(pull), serve())[1]

    for pull, step, _, where in at_each_call(world, first_pass, disturb):
        assert (step.exit_code, pull.labels, world.state(pull)) == (0, set(), "pending"), where
        assert len(main_comments(pull)) <= 1, where


@pytest.mark.parametrize("scene", [first_pass, pass_then_failure])
def test_an_outage_from_any_call_on_is_fixed_by_running_the_job_again(world, scene):
    def outage(_):
        world.server.intercept = lambda *_: FAULTS["502"]
        return FAULTS["502"]

    for pull, step, undisturbed, where in at_each_call(world, scene, lambda *_: outage):
        assert step.exit_code == 2 and "502" in step.output, where
        assert not pull.labels or world.state(pull) in ("success", None), where
        world.server.intercept = lambda _, serve: serve()
        world.publish("completed", world.run_of(pull))
        assert outcome(world, pull) == undisturbed, where


@pytest.mark.parametrize(
    ("scene", "position", "call"),
    [
        (pass_then_failure, 0, "DELETE /issues/{issue_number}/labels/{name}"),
        (first_pass, -1, "POST /issues/{issue_number}/labels"),
    ],
)
def test_the_label_comes_off_first_and_goes_on_last(world, scene, position, call):
    _, step = scene(world)
    world.server.calls.clear()
    step()
    assert [str(call) for call in world.server.calls if call.method != "GET"][position] == call


def test_a_result_that_cannot_be_fetched_leaves_neither_label_nor_pending_status(world):
    pull = labelled(world)
    world.hub.rerun(world.run_of(pull))
    world.finish(world.run_of(pull))
    world.server.intercept = lambda call, serve: FAULTS["502"] if "/blobs/" in call.path else serve()
    step = world.publish("completed", world.run_of(pull))
    assert (step.exit_code, world.state(pull), pull.labels) == (2, "error", set())
    assert "/blobs/" not in step.output


def test_a_new_head_loses_the_label_even_if_its_files_cannot_be_read(world):
    pull = labelled(world)
    run = world.push(pull)
    world.server.intercept = lambda call, serve: FAULTS["502"] if call.path.endswith("/files") else serve()
    assert (world.publish("requested", run).exit_code, pull.labels) == (2, set())


def test_two_publishers_at_once_leave_one_comment(world):
    pull, step = first_pass(world)

    def overtake(call, serve):
        if str(call) == "POST /issues/{issue_number}/comments":
            world.hub.add_comment(pull, BOT, call.body["body"])
        return serve()

    world.server.intercept = overtake
    step()
    assert (len(pull.comments), pull.labels) == (1, {"automerge"})


def test_a_comment_that_is_taken_but_never_answered_is_not_posted_twice(world, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1)
    pull, step = first_pass(world)
    gave_up = threading.Event()

    def stall(call, serve):
        reply = serve()
        if str(call) == "POST /issues/{issue_number}/comments":
            gave_up.wait(30)
        return reply

    world.server.intercept = stall
    assert step().exit_code == 0
    gave_up.set()
    assert [str(call) for call in world.server.calls].count("POST /issues/{issue_number}/comments") == 1
    assert pull.labels == {"automerge"}


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (FAULTS["403"], 7),
        (FAULTS["429"], 60),
        (Reply(429, {}, {"Retry-After": "86400"}), 300),
        (
            Reply(
                403,
                {"message": "API rate limit exceeded"},
                {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1099"},
            ),
            100,
        ),
    ],
)
def test_a_rate_limit_is_waited_out_as_asked_within_reason(world, pauses, reply, seconds):
    _, step = first_pass(world)
    replies = [reply]
    world.server.intercept = lambda _, serve: replies.pop() if replies else serve()
    assert (step().exit_code, pauses) == (0, [seconds])


def test_a_token_that_cannot_write_is_reported_at_once(world, pauses):
    pull, step = first_pass(world)
    world.env["GITHUB_TOKEN"] = world.server.token(
        dict.fromkeys(("actions", "contents", "pull-requests"), "read")
    )
    failed = step()
    assert (failed.exit_code, pauses, pull.labels) == (2, [], set())
    assert "permissions:" in failed.output
