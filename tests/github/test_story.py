"""The whole story through the real commands, each in its own process, on real Paddle."""

import os
import subprocess
import sys

import pytest

from cinn_diff.formats.results_file import read_results
from tests.github import payloads
from tests.github.hub import BASE
from tests.github.models import miscompiled, write_files
from tests.github.world import main_comments, read_outputs


def cinn_diff(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "cinn_diff", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, check=False
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.returncode


def check(world, pull, python):
    """Do what the workflows do for one head, on a runner that uses the Paddle of `python`."""
    run = world.run_of(pull)
    folder = world.folder / pull.head
    checkout = write_files(folder / "checkout", world.hub.commits[pull.head].files)
    cinn_diff(
        "plan",
        env=world.variables("plan", "pull_request", run.payload)
        | {"GITHUB_RUN_ID": str(run.id), "GITHUB_SHA": run.merge},
    )
    assert read_outputs(world.folder / "output")["measure"] == "true"

    origin = [f"--origin=head={pull.head}", f"--origin=base={BASE}"]
    status = cinn_diff("run", "--python", python, "--out", folder / "out", *origin, cwd=checkout)
    world.hub.upload(run, "cinn-diff-results-1", {"results.json": (folder / "out/results.json").read_bytes()})
    world.hub.end_run(run, "failure" if status else "success")
    # This Paddle stands for a build of the head merged with its base.
    built = read_results(folder / "out/results.json").environment.commit
    world.hub.commits[built] = world.hub.commits[world.hub.commit({}, [world.hub.branches[BASE], pull.head])]

    event = payloads.workflow_run_event(world.server.url, "completed", run)
    assert cinn_diff("publish", env=world.variables("publish", "workflow_run", event)) == 0


@pytest.mark.slow(ci=True)
def test_a_miscompile_removes_the_label_and_a_head_without_it_edits_the_comment_and_earns_it(
    world, paddle_python
):
    # oneDNN gets this model wrong in Paddle 3.3.1 and right in 3.2.2: the second head reverts the bug.
    reverted = paddle_python("3.2.2")
    models = [{"name": "upsample", "file": "upsample.py"}]
    world.configure(paddle=None, candidate="onednn", speed=False, models=models)
    world.hub.commit_to(BASE, {"upsample.py": miscompiled("onednn_nearest_upsample")})

    pull = world.open(labels={"automerge"})
    check(world, pull, sys.executable)
    (first,) = pull.comments
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "nearest_interp" in world.comment(pull) and "`automerge` was removed" in world.comment(pull)

    world.push(pull)
    check(world, pull, reverted)
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert [comment.id for comment in main_comments(pull)] == [first.id] and len(pull.comments) == 1
    assert world.comment(pull).startswith("## ✅") and "nearest_interp" not in world.comment(pull)
