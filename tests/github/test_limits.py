"""Large reports, and text that tries to be more than text."""

import re

import pytest

from tests.github.hostile_text import HOSTILE, assert_text_is_inert
from tests.github.large_report import finished_run, publish_in_a_process
from tests.github.world import config_text, main_comments, row


def test_500_models_take_at_most_15_calls_and_no_paddle(world):
    pull = finished_run(world)
    imported = publish_in_a_process(world, pull)
    assert pull.labels == {"automerge"}
    assert len(world.server.api_calls) <= 15
    assert "github" in imported and "paddle" not in imported


@pytest.mark.parametrize("failing", [1, 500])
def test_500_models_fit_in_a_comment_with_the_failures_first(world, failing):
    pull = finished_run(world, failing)
    world.deliver()
    assert world.state(pull) == "failure"
    assert len(main_comments(pull)[0].body.encode()) < 60_000
    assert re.search(r"model-\d+", world.comment(pull))[0] == f"model-{500 - failing:03}"


def assert_inert(world, pull):
    bodies = [comment.body for comment in pull.comments if comment.user.endswith("[bot]")]
    assert_text_is_inert(bodies)


@pytest.mark.parametrize("counts", [True, False])
def test_names_and_messages_in_results_stay_text(world, counts):
    pull = world.measure(world.open())
    results = world.results(world.push(pull))
    results.models.append(row(HOSTILE, "crash", message=HOSTILE, log_tail=HOSTILE))
    results.partial = not counts
    world.finish(world.run_of(pull), results)
    assert "@team" not in world.publish("completed", world.run_of(pull)).output
    assert world.state(pull) == ("failure" if counts else "error")
    assert_inert(world, pull)


def test_a_jobs_own_account_of_its_failure_stays_text(world):
    pull = world.open()
    world.hub.upload(world.run_of(pull), "cinn-diff-problem-1-shard-1", {"problem.txt": HOSTILE * 1000})
    world.hub.end_run(world.run_of(pull), "failure")
    world.deliver()
    assert_inert(world, pull)


def test_file_names_model_names_and_typos_stay_text(world):
    config = config_text(models=[{"name": "@team | #1 <img>", "builtin": "bert"}])
    pull = world.measure(world.open("outsider", [f".github/workflows/{HOSTILE}"], {"cinn-diff.yml": config}))
    for text in ("list", "@team", "run @team", "run --@team"):
        world.say(pull, "outsider", f"/cinn-diff {text}")
    world.say(pull, "writer", "/cinn-diff approve @team")
    assert len(world.replies(pull)) == 5
    assert_inert(world, pull)
