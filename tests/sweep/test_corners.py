"""The corner cases of each op, its plain cases, and the patterns of Paddle's fusion passes."""

import hashlib
import json
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from cinn_diff.cases.case import BuiltCase
from cinn_diff.cases.generator import FUSIONS
from cinn_diff.cases.pass_patterns import PATTERNS, pattern_plans
from cinn_diff.cases.plain import dtypes_of
from cinn_diff.cases.plans import CornerPlan, FusionPlan, GraphPlan, PlainPlan, SweepPlan
from cinn_diff.cases.recipes import RECIPES
from cinn_diff.cases.recipes.ranks import KERNEL_RANKS
from cinn_diff.cases.values import NOT_ZERO, POSITIVE, Fill
from cinn_diff.runner.cases.building import build_cases
from cinn_diff.runner.planning.case_queue import queue_for
from tests.engine.support import STAND_INS, TESTS, cinn_diff, rows_in, write_config
from tests.sweep.support import commit, git
from tests.sweep.test_building import NOT_ON_EVERY_CPU, build  # noqa: F401


@pytest.fixture
def cases(build):  # noqa: F811
    """Give the case of each plan that plain Paddle runs, and None for any other."""
    return lambda plans: [built.case if isinstance(built, BuiltCase) else None for built in build(plans)]


@pytest.fixture
def corners(cases):
    def of(op):
        plans = [CornerPlan(op, 0, index) for index in range(RECIPES[op].corner_cases)]
        return [case for case in cases(plans) if case]

    return of


def plans_of(queue):
    return [plan for batch in queue.batches for plan in batch]


@pytest.mark.slow(ci=True)
def test_the_labels_of_the_last_release_name_the_same_cases(job, task):
    """Known failures list cases by their labels. Each stored digest is of the first cases of a series."""
    stored = json.loads((TESTS / "released/9e50bd9/cases.json").read_text())
    digests = {}
    for name in stored:
        kind = FusionPlan if name in FUSIONS else SweepPlan
        plans = (
            [GraphPlan(0, n) for n in range(40)] if name == "graph" else [kind(name, 0, n) for n in (0, 1)]
        )
        built = build_cases(plans, task(ops="all", mode="eval"), job.pool)
        texts = [repr(astuple(result.case)) if isinstance(result, BuiltCase) else None for result in built]
        digests[name] = hashlib.sha256(repr(texts).encode()).hexdigest()[:8]
    assert digests == stored


@pytest.mark.slow(ci=True)
def test_an_op_has_a_corner_case_of_each_rank_that_its_kernel_accepts(corners):
    for op, ranks in KERNEL_RANKS.items():
        assert {len(case.inputs[0].shape) for case in corners(op)} == set(ranks), op


def test_an_op_with_the_usual_ranks_has_one_more(corners):
    assert {len(case.inputs[0].shape) for case in corners("gelu")} == set(range(7))


def test_each_input_has_special_values_while_another_has_none(corners):
    styles = [[given.fill.style for given in case.inputs] for case in corners("baddbmm")]
    special = {"exact", "nonfinite", "constant"}
    for place in range(3):
        assert special <= {case[place] for case in styles}
        assert any(case[place] in special and not special.issuperset(case) for case in styles)


def test_special_values_reach_the_poles_of_floats_but_never_divide_an_integer_by_zero(corners):
    logarithms = [case.inputs[0].array() for case in corners("log")]
    assert min(array.min() for array in logarithms if not np.isnan(array).any()) == 0
    divisors = [case.inputs[-1].array() for op in ("divide", "floor_divide") for case in corners(op)]
    assert {array.dtype.kind for array in divisors if (array == 0).any()} == {"f"}


@pytest.mark.parametrize("domain", [POSITIVE, NOT_ZERO])
def test_exact_numbers_stay_inside_their_domain(domain):
    assert domain.holds(Fill("exact", domain).array((64,), "float64"))


def test_sizes_coincide(corners):
    sizes = [{size for given in case.inputs for size in given.shape} for case in corners("bmm")]
    assert sum(len(found) == 1 and found != {1} for found in sizes) >= 4


@pytest.mark.parametrize("op", ["scatter", "index_put", "put_along_axis"])
def test_writes_collide_and_either_may_win(corners, op):
    def overwrites(step):
        last = step.args[-1]
        return {"scatter": last is True, "index_put": last is False, "put_along_axis": last == "assign"}[op]

    colliding = 0
    for case in (case for case in corners(op) if overwrites(case.steps[0])):
        places = case.inputs[1].array()
        colliding += len(np.unique(places)) < places.size
        assert len(np.unique(case.inputs[-1].array())) == 1
    assert colliding


def test_a_pattern_has_each_value_of_each_attribute_alone(cases):
    plans = pattern_plans("conv-norm", 0)
    steps = {plan.label: case.steps for plan, case in zip(plans, cases(plans), strict=True)}
    default = steps["conv-norm 0/default/0"]
    assert [step.api for step in default] == ["nn.functional.conv2d", "nn.functional.batch_norm"]
    assert steps["conv-norm 0/conv.dilation/1"][0].kwargs == default[0].kwargs | {"dilation": 2}
    assert steps["conv-norm 0/batch_norm.epsilon/1"][1].kwargs == default[1].kwargs | {"epsilon": 0.1}
    all_off = steps["conv-norm 0/mixed/0"][0].kwargs
    assert [name for name, value in all_off.items() if value == default[0].kwargs[name]] == []


@pytest.mark.slow(ci=True)
def test_plain_paddle_runs_every_case_of_every_pattern(cases):
    plans = [plan for name in PATTERNS for plan in pattern_plans(name, 0)]
    assert [plan.label for plan, case in zip(plans, cases(plans), strict=True) if case is None] == []


@pytest.mark.slow(ci=True)
def test_each_pass_rewrites_its_pattern():
    command = [sys.executable, "-m", "benchmarks.sweep.passes"]
    done = subprocess.run(command, cwd=TESTS.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_sweep_has_both_kinds_unless_the_config_counts_its_cases(task):
    labels = [plan.label for plan in plans_of(task(ops="all").cases)]
    assert len(set(labels)) == len(labels)
    assert {"lerp 0/15/corner", "twins 0/default/0"} <= set(labels)
    assert f"{len(labels):,} cases" in (TESTS.parent / "docs/sweep.md").read_text()
    assert [plan.label for plan in plans_of(task(ops=["lerp"], cases_per_op=1).cases)] == ["lerp 0/0"]


def test_a_change_to_an_op_gets_its_corners_and_the_patterns_that_hold_it(task):
    model = task(ops=["add"]).model.model_copy(update={"ops": "changed"})
    labels = {plan.label for plan in plans_of(queue_for(model, Path(), ["softplus"]))}
    assert {"softplus 0/39/corner", "softplus-activation 0/softplus.beta/1"} <= labels
    assert "conv-norm 0/default/0" not in labels


def test_a_change_to_code_generation_gets_every_op_and_each_dtype_of_those_that_compute(task):
    model = task(ops=["add"]).model.model_copy(update={"ops": "changed"})
    plain = [
        plan for plan in plans_of(queue_for(model, Path(), [], ["codegen"])) if isinstance(plan, PlainPlan)
    ]
    assert {plan.op for plan in plain} == set(RECIPES)
    assert [plan.dtype for plan in plain if plan.op == "exp"] == ["float32", "float64", "float16", "bfloat16"]
    assert {"int32", "int64"} <= {plan.dtype for plan in plain if plan.op == "remainder"}


@pytest.mark.slow(ci=True)
def test_every_op_has_a_plain_case_with_gradients_of_its_dtype(cases):
    plans = [PlainPlan(op, 0, dtype=dtypes_of(op)[0]) for op in RECIPES if op != NOT_ON_EVERY_CPU]
    built = dict(zip((plan.op for plan in plans), cases(plans), strict=True))
    assert [op for op, case in built.items() if case is None] == []
    assert [given.frozen for given in built["divide"].inputs] == [False] * len(built["divide"].inputs)


@pytest.mark.slow
def test_a_wrong_exp_in_cinns_runtime_header_fails_the_run(tmp_path):
    """Real CINN does not run here. To save time, one of the cases that the change adds is chosen."""
    header = "paddle/cinn/runtime/cuda/cinn_cuda_runtime_source.cuh"
    git(tmp_path, "init", "-q")
    commit(tmp_path, {header: "#define FN_FP32(func) cinn_nvgpu_##func##_fp32\n"})
    commit(tmp_path, {header: "#define FN_FP32(func) cinn_nvgpu_##func##_fast\n"})
    touched = {"name": "touched", "ops": "changed"}
    env = {"PYTHONPATH": STAND_INS, "STAND_IN_CINN": "codegen"}
    write_config(tmp_path, [touched], candidate="cinn", env=env)
    done = cinn_diff("run", "--since", "HEAD~1", "--models", "exp 0/float32", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert rows_in(tmp_path / "cinn-diff-out")["touched"]["first_failing_op"]["op"] == "pd_op.exp"
