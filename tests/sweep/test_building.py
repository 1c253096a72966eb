"""The recipes and the generator, on real Paddle."""

import sys

import pytest

from cinn_diff.cases.case import BuiltCase
from cinn_diff.cases.generator import FUSIONS
from cinn_diff.cases.plans import FusionPlan, GraphPlan, SweepPlan
from cinn_diff.cases.recipes import RECIPES
from cinn_diff.core.rows.coverage import bare_name
from cinn_diff.runner.cases.building import build_cases
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.wire.requests import ListRules

# Its only CPU kernel needs AVX-512.
NOT_ON_EVERY_CPU = "fused_rms_norm_quant"


@pytest.fixture
def build(job, task):
    return lambda plans, pool=job.pool: build_cases(plans, task(ops="all"), pool)


@pytest.mark.slow(ci=True)
def test_every_op_with_a_rule_has_a_recipe_that_makes_that_op(job, task, build):
    made = task(ops="all")
    rules = job.pool.ask("baseline", made.setup.baseline, "cpu", ListRules(), made.setup.deadlines)
    assert len(rules) == 86 and set(rules) <= set(RECIPES)
    plans = [SweepPlan(op, 0, index) for op in RECIPES if op != NOT_ON_EVERY_CPU for index in range(4)]
    built = [
        (plan.op, case) for plan, case in zip(plans, build(plans), strict=True) if isinstance(case, BuiltCase)
    ]
    assert len(built) > 0.97 * len(plans)
    assert set(rules) - {op for op, case in built if op in map(bare_name, case.ops)} == {NOT_ON_EVERY_CPU}


def test_the_cases_of_an_op_vary_what_faults_depend_on(build):
    cases = [built.case for built in build([SweepPlan("add", 5, index) for index in range(32)])]
    inputs = [given for case in cases for given in case.inputs]
    assert {len(given.shape) for given in inputs} >= {0, 1, 2, 3, 4, 5}
    assert {size for given in inputs for size in given.shape} >= {0, 1, 2}
    assert {given.dtype for given in inputs} >= {"float32", "float64", "int32", "int64"}
    assert {given.fill.style for given in inputs} >= {"ties", "zeros", "large", "tiny", "nan", "inf"}
    assert any(given.unknown for given in inputs)
    ranks = [[len(case.inputs[ref.index].shape) for ref in case.steps[0].operands] for case in cases]
    assert any(left < right for left, right in ranks) and any(left > right for left, right in ranks)


@pytest.mark.slow(ci=True)
def test_a_seed_gives_the_same_graph_in_another_process_and_order(build):
    plans = [GraphPlan(3, index) for index in range(100)]
    graphs = build(plans)
    with open_pool(sys.executable) as other:
        assert repr(build(plans[::-1], other)[::-1]) == repr(graphs)
    lengths = [len(built.case.steps) for built in graphs if isinstance(built, BuiltCase)]
    assert len(lengths) >= 95 and (min(lengths), max(lengths)) == (2, 12)
    assert len(set(map(repr, graphs))) >= 95


@pytest.mark.slow(ci=True)
def test_a_label_of_the_sweep_names_the_same_case_in_another_process(build):
    """Known failures list cases by their labels."""
    plans = [FusionPlan(name, 3, index) for name in FUSIONS for index in range(3)]
    plans += [SweepPlan(op, 3, 1) for op in RECIPES if op != NOT_ON_EVERY_CPU]
    with open_pool(sys.executable) as other:
        assert list(map(repr, build(plans, other))) == list(map(repr, build(plans)))


def test_a_graph_around_an_op_holds_it_first_or_later(build):
    graphs = build([GraphPlan(0, index, "lerp") for index in range(20)])
    places = [[step.api for step in built.case.steps].index("lerp") for built in graphs]
    assert min(places) == 0 < max(places)


def test_atan2_broadcasts_only_where_paddle_knows_the_sizes(build):
    plans = [SweepPlan("atan2", 41, index, unknown) for index in range(12) for unknown in (False, True)]
    cases = [built.case for built in build(plans)]
    stretched = [case for case in cases if len({given.shape for given in case.inputs}) > 1]
    assert stretched and not any(given.unknown for case in stretched for given in case.inputs)
