"""The cases that are sized for CINN's schedules, and those that a change's areas add."""

import json
from pathlib import Path

import numpy as np
import pytest

from cinn_diff.cases.case import Rejected
from cinn_diff.cases.edges import find_edge
from cinn_diff.cases.schedule_plans import SchedulePlan, schedule_coverage, schedule_plans
from cinn_diff.cases.schedules import REGIMES, USUAL_REGIMES
from cinn_diff.cases.values import PEAK, Fill
from cinn_diff.changes.areas import AREAS, OTHER
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import Results
from cinn_diff.core.rows.coverage import coverage_of, join_coverage
from cinn_diff.report.page import render_page
from cinn_diff.runner.planning.case_queue import queue_for
from tests.engine.support import STAND_INS
from tests.report.pages import Page
from tests.standins.schedules.arithmetic import elementwise_ranges, reduce_ranges
from tests.standins.schedules.tile_configs import EVERY_CONFIG, tile_config


def case_of(plan):
    return next(plan.forms(False))(None)


@pytest.mark.parametrize("sm", [40, 80, 108, 132])
def test_each_size_falls_in_its_regime_by_cinns_own_arithmetic(sm):
    for regime in map(REGIMES.get, USUAL_REGIMES):
        for sizes in regime.sizes(sm):
            declared = [-1 if place in regime.unknown else size for place, size in enumerate(sizes)]
            if regime.work in ("rows", "columns"):
                ranges = reduce_ranges(*declared, regime.work == "rows", sm)
            else:
                ranges = elementwise_ranges(declared, sm)
            low, high = ranges.get(regime.name, (0, 0))
            assert low <= sizes[-1] <= high, (regime.name, sizes)


def test_one_program_runs_in_every_range_of_an_unknown_size():
    def programs(regime):
        cases = map(case_of, schedule_plans([regime], 0))
        return {repr((case.steps, [given.declared_shape for given in case.inputs])) for case in cases}

    assert programs("unknown-row-short") == programs("unknown-row-long") == programs("unknown-row-grid")
    assert programs("unknown-elementwise-small") == programs("unknown-elementwise-large")


def test_the_manual_states_the_number_of_cases():
    manual = (Path(__file__).parents[2] / "docs/cinn.md").read_text()
    assert f"{len(schedule_plans(USUAL_REGIMES, 0))} cases in {len(USUAL_REGIMES)} regimes" in manual
    assert all(f"`{name}`" in manual for name in (*REGIMES, *AREAS))


@pytest.mark.parametrize("data_set", [0, 1])
def test_one_lost_element_shows_in_a_long_row_of_half_precision(data_set):
    rows = Fill("rows").array((8, 131073), "float16", data_set)
    totals = rows.astype("float64").sum(1)
    assert (np.cumsum(rows, 1, "float16")[:, -1] == totals).all()
    assert abs(rows).min() >= 1 and 0 < totals.min() <= totals.max() < 12
    assert rows[0].argmax() == (131072, 0)[data_set] and np.sort(rows[0])[-2] < PEAK
    assert set((rows > PEAK).any(1)) == {False, True}


@pytest.mark.parametrize(
    ("regime", "fails", "sizes", "sentence"),
    [
        (
            "grid-reduce",
            lambda s, r: r > 2048,
            (1, 2049),
            "fails from 2,049 reduced elements; passes at 2,048",
        ),
        (
            "grid-reduce",
            lambda s, r: r >= 777 and s > 1,
            (2, 777),
            "fails from 777 reduced elements; passes at 776",
        ),
        ("column-reduce", lambda s, r: s > 32, (33, 1), "fails from 33 kept elements; passes at 32"),
        ("elementwise-2", lambda n: True, (1,), "fails down to 1 for elements"),
    ],
)
def test_a_failing_case_shrinks_to_its_edge(regime, fails, sizes, sentence):
    plan = SchedulePlan(regime, "shared", 0)
    tried = []
    smallest, edge = find_edge(plan, case_of(plan), lambda trial: tried.append(trial) or fails(*trial.sizes))
    assert smallest.sizes == sizes
    assert edge == sentence
    assert len(set(tried)) == len(tried) < 20


def test_sizes_follow_the_gpu_and_the_widest_cases_need_memory():
    assert SchedulePlan("elementwise-2", "amid", 2).sized_for(80, (0,)).sizes == (2048 * 80,)
    with pytest.raises(Rejected, match="GB of GPU memory"):
        SchedulePlan("wide-index", "alone", 0).sized_for(80, (1 << 40, 16 << 30))


def test_the_key_takes_all_or_regimes_and_names_the_fix(task):
    def regimes(value):
        return {plan.regime for batch in task(schedules=value).cases.batches for plan in batch}

    assert (regimes("all"), regimes(["all", "wide-index"])) == (set(USUAL_REGIMES), set(REGIMES))
    assert regimes("Grid_Reduce") == {"grid-reduce"}
    with pytest.raises(CannotJudge, match="grid-reduce"):
        task(schedules=["grid-reduc"])


def test_every_area_adds_cases_and_the_mix_a_few_of_each_kind(task):
    model = task(ops=["add"]).model.model_copy(update={"ops": "changed"})
    added = {area: queue_for(model, Path(), [], [area]).added for area in (*AREAS, OTHER)}
    assert [list(added[area]) for area in ("schedule", "fusion", "codegen", "shapes", "recompute")] == [
        ["schedules"],
        *[["schedules", "graphs", "ops"]] * 2,
        ["unknown_sizes"],
        ["graphs"],
    ]
    assert all(added.values()) and len(added[OTHER]) == 4 and sum(added[OTHER].values()) < 100
    assert not queue_for(task(ops=["add"]).model, Path(), [], ["schedule"]).added


def test_the_coverage_line_says_what_was_added_and_which_regimes_ran_in_any_shard():
    shards = [
        coverage_of(
            (),
            None,
            [],
            ["fusion", "shapes"],
            schedule_coverage(labels),
            {"schedules": 155, "unknown_sizes": 9},
        )
        for labels in (["warp-reduce 0/alone/2", "add 0/1"], ["grid-reduce 0/back/3"])
    ]
    page = Page(html=render_page(Results([], coverage=join_coverage(shards)))).text
    assert "the run added 155 cases sized for CINN's schedules, 9 cases with unknown sizes." in page
    assert f"2 of {len(USUAL_REGIMES)} regimes of CINN's schedules had a case" in page
    assert "block-reduce" in page and " grid-reduce" not in page


@pytest.mark.slow(ci=True)
def test_a_regime_passes_and_fails_once_its_scheduler_loses_a_tail(sweep, tmp_path):
    healthy = sweep(schedules=["unknown-column"], candidate="frontend")
    assert (healthy.status, healthy.cases.passed) == ("pass", 7)
    (tmp_path / "fault.json").write_text(json.dumps({"regime": "block-reduce-loop", "kind": "tail"}))
    env = {"PYTHONPATH": f"{STAND_INS}/schedules", "SCHEDULE_FAULT": str(tmp_path / "fault.json")}
    row = sweep(schedules=["block-reduce-loop"], candidate_env=env)
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.sum")
    assert row.first_failing_op.edge == "fails from 1,025 reduced elements; passes at 1,024"


@pytest.mark.parametrize("sm", [40, 80, 108, 132])
def test_the_cases_reach_each_tile_configuration_of_a_later_cinn(sm):
    reached = set()
    for plan in schedule_plans(USUAL_REGIMES, 0):
        regime = REGIMES[plan.regime]
        if regime.work != "broadcast":
            kept, reduced = (*plan.sized_for(sm, ()).sizes, 1)[:2]
            reached.add(tile_config(regime.work, kept, reduced, regime.unknown, sm))
    assert reached == EVERY_CONFIG
