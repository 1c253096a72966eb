"""A pull request breaks one op's rule, which no listed model uses. Real commands, on real Paddle."""

import json
import sys

from cinn_diff.formats.results_file import read_results
from tests.engine.support import STAND_INS, cinn_diff
from tests.github import payloads
from tests.github.hub import BASE
from tests.github.models import write_files
from tests.github.world import read_outputs
from tests.sweep.support import RULES, RULES_PATH


def test_the_models_pass_the_touched_op_fails_and_the_comment_names_it_and_withholds_the_label(world):
    # No Paddle can be built here, so a planted fault stands for what the edited rule compiles to.
    broken = {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps({"kind": "scale", "op": "pd_op.lerp"})}
    models = [{"name": "lenet", "builtin": "lenet"}, {"name": "touched", "ops": "changed", "cases_per_op": 6}]
    world.configure(
        paddle={"python": sys.executable}, candidate="prim", candidate_env=broken, speed=False, models=models
    )
    world.hub.commit_to(BASE, {RULES_PATH: RULES})
    pull = world.open(changed=(), files={RULES_PATH: RULES.replace("y - x", "1.01 * y - x")})

    run, out = world.run_of(pull), world.folder / "out"
    checkout = write_files(world.folder / "checkout", world.hub.commits[pull.head].files)
    planning = world.variables("plan", "pull_request", run.payload) | {"GITHUB_RUN_ID": str(run.id)}
    assert cinn_diff("plan", cwd=checkout, env=planning).returncode == 0
    plan = {"CINN_DIFF_PLAN": read_outputs(world.folder / "output")["plan"]}
    measured = cinn_diff("measure", "--out", out / "1", cwd=checkout, env=plan)
    assert measured.returncode == 1, measured.stderr
    assert cinn_diff("merge", out / "1", "--out", out / "all", cwd=checkout).returncode == 1

    results = read_results(out / "all/results.json")
    assert {row.name: row.verdict for row in results.models} == {"lenet": "pass", "touched": "fail"}
    world.hub.upload(run, "cinn-diff-results-1", {"results.json": (out / "all/results.json").read_bytes()})
    world.hub.end_run(run, "failure")
    # This Paddle stands for a build of the head merged with its base.
    merged = world.hub.commit({}, [world.hub.branches[BASE], pull.head])
    world.hub.commits[results.environment.commit] = world.hub.commits[merged]
    event = payloads.workflow_run_event(world.server.url, "completed", run)
    published = cinn_diff("publish", cwd=world.folder, env=world.variables("publish", "workflow_run", event))
    assert published.returncode == 0, published.stderr

    comment = world.comment(pull)
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "**Start with `lerp` in `touched`**" in comment and "paddle.lerp(" in comment
    assert "This change touches 1 op: `lerp` was exercised." in comment
    assert "`automerge`" in comment
