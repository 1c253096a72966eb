"""A pull request breaks one op, which no listed model uses. Real commands, on real Paddle."""

import json
import sys
from dataclasses import replace

import pytest
import yaml

from cinn_diff.cli.measure import _for_shard
from cinn_diff.cli.progress import show_progress
from cinn_diff.formats.results_file import read_results
from cinn_diff.github.measure.planning import read_plan
from cinn_diff.github.setup.workflow_files import render_config
from cinn_diff.runner.suites.options import RunOptions
from cinn_diff.runner.suites.run import run_suite
from tests.engine.support import STAND_INS, cinn_diff
from tests.github import payloads
from tests.github.hub import BASE
from tests.github.models import write_files
from tests.github.world import read_outputs
from tests.sweep.support import RULES, RULES_PATH


@pytest.mark.slow
def test_the_models_pass_the_touched_op_fails_and_the_comment_names_it_and_withholds_the_label(world):
    # No Paddle can be built here, so a planted fault stands for what the edited rule compiles to.
    broken = {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps({"kind": "scale", "op": "pd_op.lerp"})}
    models = [{"name": "lenet", "builtin": "lenet"}, {"name": "touched", "ops": "changed", "cases_per_op": 6}]
    world.configure(
        paddle={"python": sys.executable}, candidate="prim", candidate_env=broken, speed=False, models=models
    )
    world.hub.commit_to(BASE, {RULES_PATH: RULES})
    pull = world.open(changed=(), files={RULES_PATH: RULES.replace("y - x", "1.01 * y - x")})

    run = world.run_of(pull)
    out = world.folder / "out"
    checkout = write_files(world.folder / "checkout", world.hub.commits[pull.head].files)
    planning = world.variables("plan", "pull_request", run.payload) | {"GITHUB_RUN_ID": str(run.id)}
    planning["GITHUB_SHA"] = run.merge
    assert cinn_diff("plan", cwd=checkout, env=planning).returncode == 0
    plan = {"CINN_DIFF_PLAN": read_outputs(world.folder / "output")["plan"]}
    measured = cinn_diff("measure", "--out", out / "1", cwd=checkout, env=plan)
    assert measured.returncode == 1, measured.stderr
    assert cinn_diff("merge", out / "1", "--out", out / "all", cwd=checkout).returncode == 1

    results = publish(world, pull, out / "all/results.json")
    assert {row.name: row.verdict for row in results.models} == {"lenet": "pass", "touched": "fail"}
    assert results.models[1].first_failing_op.changed_in == [f"{RULES_PATH}:13"]

    comment = world.comment(pull)
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "### ❌ `lerp` crashes in `touched`" in comment and "paddle.lerp(" in comment
    assert "Not tested" not in comment
    assert "`automerge`" in comment
    assert f"/blob/{pull.head}/{RULES_PATH}#L13)" in comment and "With a base Paddle" in comment


def publish(world, pull, file):
    run = world.run_of(pull)
    results = read_results(file)
    world.hub.upload(run, "cinn-diff-results-1", {"results.json": file.read_bytes()})
    world.hub.end_run(run, "success" if results.verdict == "pass" else "failure")
    # This Paddle stands for a build of the head merged with its base.
    merged = world.hub.commit({}, [world.hub.branches[BASE], pull.head])
    world.hub.commits[results.environment.commit] = world.hub.commits[merged]
    event = payloads.workflow_run_event(world.server.url, "completed", run)
    published = cinn_diff("publish", cwd=world.folder, env=world.variables("publish", "workflow_run", event))
    assert published.returncode == 0, published.stderr
    return results


def with_a_base(world, base_python, path, before, after):
    """Measure and publish a change with the config of `init`, fewer cases and an installed base."""
    written = yaml.safe_load(render_config("prim"))
    models = [written["models"][0], written["models"][-1] | {"cases_per_op": 8}]
    world.configure(paddle={"python": sys.executable}, speed=False, **written | {"models": models})
    world.hub.commit_to(BASE, {path: before})
    pull = world.open(changed=(), files={path: after})
    run = world.run_of(pull)
    checkout = write_files(world.folder / "checkout", world.hub.commits[pull.head].files)
    planning = world.variables("plan", "pull_request", run.payload) | {"GITHUB_RUN_ID": str(run.id)}
    planning["GITHUB_SHA"] = run.merge
    assert cinn_diff("plan", cwd=checkout, env=planning).returncode == 0
    plan = read_plan(read_outputs(world.folder / "output")["plan"])
    options = RunOptions(checkout / plan.config, world.folder / "shard", origin=plan.origin.as_dict())
    run_suite(replace(_for_shard(options, plan, 1, world.folder), base_python=base_python), show_progress)
    cinn_diff("merge", world.folder / "shard", "--out", world.folder / "all", cwd=checkout)
    return pull, plan, publish(world, pull, world.folder / "all/results.json")


@pytest.mark.slow
def test_a_change_that_names_no_op_is_red_on_the_op_whose_code_it_changed(world, paddle_python):
    helper = "paddle/fluid/primitive/primitive/primitive_utils.h"
    text = "inline int Widened(int x) {\n  return x + %d;\n}\n"
    pull, plan, results = with_a_base(world, paddle_python("3.2.2"), helper, text % 1, text % 2)
    assert (plan.changed_ops, world.state(pull), pull.labels) == ((), "failure", set())
    assert "lerp" in results.base_diff.ops and len(results.base_diff.ops) <= 30
    assert "+++ head/prim/lerp" in (world.folder / "all/base.diff").read_text()
    comment = world.comment(pull)
    first = comment[comment.index("### ") :].split("\n### ")[0]
    assert "a new failure" in comment.splitlines()[0] and "❌ new in this PR" in comment
    assert "`lerp`" in first and "paddle.lerp(" in first
    assert results.models[-1].first_failing_op.code_diff


@pytest.mark.slow
def test_with_an_equal_base_pre_existing_failures_cost_no_search_and_do_not_withhold_the_label(world):
    pull, _, results = with_a_base(
        world, sys.executable, RULES_PATH, RULES, RULES.replace(", order);", ", +order);")
    )
    faults = results.models[1].faults
    assert faults and {(fault.on_base, fault.repro) for fault in faults} == {("fail", None)}
    assert (world.state(pull), pull.labels, results.base_diff.code_changed) == ("success", {"automerge"}, 0)
    assert "No compiled code changed in " in world.comment(pull)
