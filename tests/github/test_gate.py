"""The release gate."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

from tests.github import payloads
from tests.github.hub import BASE, UPSTREAM
from tests.github.models import HEALTHY, miscompiled, write_files
from tests.github.world import config_text

CONTEXT = "cinn-diff/release"


def gate(world, *arguments, run_id=1):
    sha = world.hub.branches[BASE]
    variables = {"GITHUB_SHA": sha, "GITHUB_RUN_ID": str(run_id)}
    step = world.step("gate", "push", {}, "--out", world.folder / "out", *arguments, **variables)
    return step, world.hub.status(sha, CONTEXT)["state"]


def tagged(world):
    sha = world.hub.branches[BASE]
    return world.hub.start_run(
        "cinn-diff-release.yml", "push", sha, UPSTREAM, "v1", payloads.tag_event("v1", sha)
    )


@pytest.mark.parametrize(
    ("status", "exit_code", "state"),
    [("pass", 0, "success"), ("mismatch", 1, "failure"), ("missing", 2, "error")],
)
def test_the_verdict_of_the_release_suite_sets_the_status_and_the_exit_status(
    world, status, exit_code, state
):
    world.configure(release={"config": "release.yml"})
    world.hub.commit_to(BASE, {"release.yml": config_text(models=[{"name": "big", "builtin": "llama"}])})
    run = tagged(world)
    world.upload(run, world.results(run, status))
    step, found = gate(world, "--measured", run_id=run.id)
    assert (step.exit_code, found) == (exit_code, state)
    assert "`big`" in step.summary


@pytest.mark.parametrize("flaw", ["no results", "another Paddle", "a model left out"])
def test_a_release_without_evidence_is_stopped(world, flaw):
    run = tagged(world)
    results = world.results(run)
    if flaw == "another Paddle":
        del results.origin["source"]
    if flaw == "a model left out":
        results.models.pop()
    if flaw != "no results":
        world.upload(run, results)
    step, state = gate(world, "--measured", run_id=run.id)
    assert (step.exit_code, state) == (2, "error")
    assert step.summary.startswith("## ⚠️")


@pytest.mark.parametrize("measured_again", [False, True])
def test_a_rerun_of_the_gate_uses_the_last_attempt_that_measured(world, measured_again):
    run = tagged(world)
    assert world.plan(run).outputs["tolerant-shards"] == "false", "a broken shard must count as a failed job"
    world.upload(run, world.results(run))
    if measured_again:
        world.hub.upload(run, "cinn-diff-problem-2-plan", {"problem.txt": "No wheel"})
    world.env["GITHUB_RUN_ATTEMPT"] = "3"
    step, state = gate(world, "--measured", run_id=run.id)
    assert (step.exit_code, state) == ((2, "error") if measured_again else (0, "success"))


def test_the_gate_finds_its_config_as_the_other_steps_do(world):
    world.hub.commit_to(BASE, {"cinn-diff.yml": "models: 3", "ci/check.yml": config_text()})
    world.env["CINN_DIFF_CONFIG"] = "ci/check.yml"
    run = tagged(world)
    world.upload(run, world.results(run))
    assert gate(world, "--measured", run_id=run.id)[1] == "success"


def test_a_config_that_cannot_be_read_still_sets_the_status(world):
    write_files(world.folder, {"out/results.json": "from an earlier run"})
    step, state = gate(world, "--config", world.folder / "absent.yml")
    assert (world.folder / "out" / "results.json").read_text() == "from an earlier run"
    assert (step.exit_code, state) == (2, "error")
    assert "absent.yml" in step.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "not built from this commit"),
        pytest.param(("--python", sys.executable, "--rtol", "1"), "overrides", marks=pytest.mark.slow),
    ],
    ids=["a Paddle that was lying around", "a loosened tolerance"],
)
def test_passing_numbers_are_not_enough(world, arguments, words):
    config = config_text(speed=False, models=[{"name": "small", "file": "small.py"}])
    folder = write_files(world.folder / "checkout", {"cinn-diff.yml": config, "small.py": HEALTHY})
    step, state = gate(world, "--config", folder / "cinn-diff.yml", *arguments)
    assert json.loads((world.folder / "out" / "results.json").read_text())["verdict"] == "pass"
    assert (step.exit_code, state) == (2, "error")
    assert words in step.summary


REGRESSIONS = ["onednn_conv_leaky_relu", "onednn_nearest_upsample"]


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["New failures", "Fixed"])
def test_paddle_3_3_1_has_two_onednn_regressions_since_3_2_2(world, paddle_python, direction):
    names = [*REGRESSIONS, "onednn_softplus_threshold"]
    suite = config_text(
        candidate="onednn",
        speed=False,
        search_budget=0.001,
        models=[{"name": n, "file": f"{n}.py"} for n in names],
    )
    files = {"cinn-diff.yml": config_text(release={"config": "release.yml"}), "release.yml": suite}
    folder = write_files(
        world.folder / "checkout", files | {f"{name}.py": miscompiled(name) for name in names}
    )
    pythons = [paddle_python("3.3.1"), paddle_python("3.2.2")]
    python, previous = pythons if direction == "New failures" else reversed(pythons)

    step, state = gate(
        world, "--config", folder / "cinn-diff.yml", "--python", python, "--base-python", previous
    )
    assert (step.exit_code, state) == (1, "failure")
    assert f"{direction}: {', '.join(REGRESSIONS)}\n" in step.output
    listed = dict(re.findall(r"(?m)^- \*\*(.+):\*\* (.*)", step.summary))
    assert re.findall(r"onednn_\w+", listed[direction]) == REGRESSIONS
    assert "🟡 `onednn_softplus_threshold`" in step.summary
    assert len(ElementTree.parse(world.folder / "out" / "junit.xml").findall(".//testcase")) == 3
