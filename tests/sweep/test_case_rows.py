"""The row of a model that is made of cases: its status, shards and config, and its part of the comment."""

import json
from dataclasses import replace

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import CaseCounts, Fault, ModelResult, Results, UnsupportedCases
from cinn_diff.core.rows.case_row import join_parts, settle
from cinn_diff.core.rows.coverage import coverage_of
from cinn_diff.formats.config_file import parse_config
from cinn_diff.report.comment import render_report
from cinn_diff.report.page import render_page
from cinn_diff.runner.planning.shards import merge_results, shard_of
from cinn_diff.runner.planning.tasks import OpSelection, tasks_for


def part(*faults, candidate="prim", unsupported=0, **counts):
    cases = CaseCounts(
        **counts, set_aside=[UnsupportedCases("it raised", unsupported, "line 3")] * bool(unsupported)
    )
    row = ModelResult("sweep", "missing", "sweep", candidate=candidate, tensors=cases.passed, cases=cases)
    return replace(row, first_failing_op=faults[0] if faults else None, other_faults=list(faults[1:]))


def fault(op="lerp", lines=3, **fields):
    return Fault(
        f"pd_op.{op}", "forward", [f"pd_op.{op}"], symptom="values", case=["y = x"] * lines, **fields
    )


def config(*models, **top):
    return parse_config(json.dumps({"candidate": "prim", **top, "models": models}).encode(), "cinn-diff.yml")


@pytest.mark.parametrize(
    ("row", "status", "verdict"),
    [
        (part(planned=10, passed=5, unsupported=5), "pass", "pass"),
        (part(planned=10, passed=4, unsupported=6), "error", "error"),
        (part(planned=10, passed=9), "missing", "error"),
        (part(), "error", "error"),
        (part(planned=10, passed=10, halted="line 4 is bad"), "error", "error"),
        (part(planned=10, passed=10, candidate="cinn"), "not_compiled", "error"),
        (part(fault(), planned=10, failed=1), "mismatch", "fail"),
        (part(fault(known_reason="old"), planned=2, passed=1, failed=1), "mismatch", "pass"),
        (part(fault(known_reason="old"), planned=9, passed=1, failed=1), "missing", "error"),
        (part(fault(known_reason="old"), fault("sin"), planned=2, failed=2), "mismatch", "fail"),
    ],
)
def test_only_enough_agreeing_cases_pass_and_any_new_fault_fails(row, status, verdict):
    settled = settle(join_parts([row]))
    assert (settled.status, settled.verdict) == (status, verdict)


def test_a_bad_line_is_still_named_when_a_fault_fails_the_row():
    row = settle(join_parts([part(fault(), planned=1, failed=1, halted="line 4 is bad")]))
    assert (row.verdict, row.notes) == ("fail", ["line 4 is bad"])


def test_a_fault_is_reported_once_with_its_count_its_smallest_case_and_its_reproducer():
    parts = [
        part(fault(lines=9, repro="a/repro.py")),
        part(fault(lines=2, repro="b/repro.py"), fault(on_base="pass")),
        part(fault()),
    ]
    new, joined = join_parts(parts).faults
    assert joined.occurrences == 3
    assert len(joined.case) == 2
    assert joined.repro == "b/repro.py"
    assert (new.occurrences, new.on_base) == (1, "pass")


def shard(label, exercised, **counts):
    coverage = coverage_of(exercised, ["abs", "lerp", "sin"], ["lerp", "tan"])
    row = settle(join_parts([part(total=100, **counts)]))
    return Results([row], partial=True, shard=label, selected=["sweep"], coverage=coverage)


def test_shards_join_into_one_row_and_one_coverage_and_a_lost_one_is_missed():
    first = shard("1/2", {"abs"}, planned=64, passed=64)
    second = shard("2/2", {"lerp"}, planned=36, passed=36)
    whole = merge_results([first, second], None)
    assert (whole.verdict, [row.cases.passed for row in whole.models]) == ("pass", [100])
    assert whole.coverage == coverage_of({"abs", "lerp"}, ["abs", "lerp", "sin"], ["lerp", "tan"])
    assert (first.verdict, merge_results([first], None).models[0].status) == ("pass", "missing")
    for other in (first, shard("1/3", {"abs"}, planned=36, passed=36)):
        with pytest.raises(CannotJudge, match="Give each shard once"):
            merge_results([first, other], None)


@pytest.mark.parametrize("source", [{"ops": "all"}, {"ops": "changed"}, {"generated": 300}])
def test_every_case_is_in_exactly_one_shard(tmp_path, source):
    models = config({"name": "sweep", **source}).models

    def labels(*which):
        (model,) = shard_of(models, *which)
        tasks = tasks_for(model, tmp_path, OpSelection(("lerp", "no_recipe")), which)
        return [plan.label for task in tasks for batch in task.cases.batches for plan in batch]

    shares = [labels(number, 3) for number in (1, 2, 3)]
    assert all(shares) and sorted(label for share in shares for label in share) == sorted(set(labels(1, 1)))


def test_cases_train_where_they_can_and_take_no_shared_key_that_needs_a_whole_model(tmp_path):
    models = [{"name": "a", "ops": "all"}, {"name": "b", "ops": "all", "candidate": "onednn"}]
    models += [{"name": "c", "ops": ["pd_op.all", "relu_grad"], "mode": "eval"}]
    read = config(*models, amp="O1", batch_sizes=[1, 2], speed={"min_relative_speed": 1}).models
    assert [tasks_for(model, tmp_path)[0].model.mode for model in read] == ["train", "eval", "eval"]
    assert read[2].swept_ops(None) == ["all", "relu"]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"ops": ["lerpp"]}, "Did you mean `lerp`"),
        ({"ops": []}, "write `all`, `changed`"),
        ({"generated": {"count": 0}}, "count"),
        ({"ops": "all", "amp": "O1"}, "does not apply"),
        ({"generated": 5, "cases_per_op": 3}, "only an ops model"),
    ],
)
def test_a_wrong_key_names_its_fix(keys, advice):
    with pytest.raises(CannotJudge, match=advice):
        config({"name": "sweep", **keys})


def test_one_visible_line_names_the_touched_ops_that_nothing_tested():
    results = Results([settle(join_parts([part(planned=3, passed=3)]))])
    results.coverage = coverage_of({"abs", "lerp"}, ["abs", "lerp", "sin"], ["lerp", "@team"])
    visible = render_report(results).partition("<details>")[0]
    assert "**Not tested**, although this change touches it: `@team`.\n" in visible
    page = render_page(results)
    assert "2 of 3 ops with a decomposition rule" in page and "<code>sin</code>" in page


def test_thousands_of_cases_with_dozens_of_faults_keep_the_comment_short_and_name_every_fault():
    faults = [fault(f"op{number}", repro=f"sweep/fault-{number}/repro.py") for number in range(60)]
    report = render_report(
        Results([settle(join_parts([part(*faults, planned=9000, passed=8000, failed=1000)]))])
    )
    assert len(report) < 10_000 and all(f"`op{number}`" in report for number in range(60))
