"""`ops: changed`, from GitHub's diff to the plan and back to the verdict."""

import json

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.formats.config_file import load_config
from cinn_diff.github.commit.changed_ops import MAX_FILES_READ
from tests.github import payloads
from tests.github.hub import BASE, COMPILER_FILE, MEASURE, UPSTREAM

RULES = "paddle/fluid/primitive/decomp_rule/decomp_rule/composite.h"
MODELS = [{"name": "bert", "builtin": "bert"}, {"name": "touched", "ops": "changed"}]


def rules(ending="x"):
    """Return two rules. `ending` is so far below its function's name that a diff does not show the op."""
    body = "  x = x * 1;\n" * 12
    return "".join(
        f"template <typename T>\nTensor {op}_decomp(const Tensor& x) {{\n{body}  return {last};\n}}\n\n"
        for op, last in (("gelu", "x"), ("lerp", ending))
    )


@pytest.fixture(autouse=True)
def configured(world):
    world.configure(models=MODELS)
    world.hub.commit_to(BASE, {RULES: rules()})


def plan_of(world, run):
    return json.loads(world.plan(run).outputs["plan"])


def test_init_writes_it(tmp_path):
    CliRunner().invoke(main, ["init", str(tmp_path)])
    assert "changed" in [model.ops for model in load_config(tmp_path / "cinn-diff.yml").models]


def test_a_forks_edit_of_a_rule_is_planned_and_swept(world):
    pull = world.open("outsider", [], {RULES: rules("-x")})
    assert plan_of(world, world.run_of(pull))["changed_ops"] == ["lerp"]
    assert world.state(world.measure(pull)) == "success"
    assert "`touched`" in world.comment(pull) and "Not tested" not in world.comment(pull)


def test_a_merge_groups_ops_are_planned(world):
    base = world.hub.branches[BASE]
    head = world.hub.commit({RULES: rules("-x")}, [base], [RULES])
    branch = f"gh-readonly-queue/{BASE}/pr-7-{base}"
    event = payloads.merge_group_event(world.hub, head, branch)
    run = world.hub.start_run(MEASURE, "merge_group", head, UPSTREAM, branch, event)
    assert plan_of(world, run)["changed_ops"] == ["lerp"]


def test_a_move_touches_no_op_and_its_area_is_swept(world):
    pull = world.open(changed=[COMPILER_FILE, ("paddle/fluid/primitive/old.h", RULES)])
    plan = plan_of(world, world.run_of(pull))
    assert (plan["changed_ops"], "decomposition" in plan["areas"]) == ([], True)
    assert world.measure(pull).labels == {"automerge"}


@pytest.mark.parametrize("hides_the_op", [False, True])
def test_a_run_that_left_out_the_sweep_does_not_pass(world, hides_the_op):
    pull = world.open(changed=[], files={RULES: rules("-x")})
    results = world.results(world.run_of(pull))
    results.models.pop()
    if hides_the_op:
        results.coverage.changed.clear()
    world.measure(pull, results)
    assert (world.state(pull), pull.labels) == ("error", set())


def test_a_change_of_very_many_kernels_costs_few_calls_and_says_so(world):
    kernels = {f"paddle/phi/kernels/cpu/{n}/lerp_kernel.cc": "void LerpKernel() {\n}\n" for n in range(60)}
    plan = plan_of(world, world.run_of(world.open(files=kernels)))
    assert plan["changed_ops"] == ["lerp"] and "too many files" in plan["notes"][0]
    assert len(world.server.api_calls) == MAX_FILES_READ + 2
