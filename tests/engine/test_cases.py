"""Small inputs of the kinds that other people's models showed, with model-labelled right results."""

import json
import re

import pytest

from cinn_diff.core.results import CANDIDATE_WRONG, WITHIN_TOLERANCE
from cinn_diff.formats.config_file import parse_config
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.planning.tasks import tasks_for
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import TESTS, classified_rows

CASES = TESTS / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
# The default tests run a few cases, and .ci/run adds all the others but the longest.
QUICK = ("late_training_step", "unittest_layer_case", "named_tuple_cache", "saturated_topk", "empty_batch")
LONGEST = ("first_run_counts_as_hang", "cudnn_batch_norm", "minimize_not_counted", "healthy_curves_part")
UNRESOLVED = {"error", "not_compiled"}
STATUSES = {
    "within": WITHIN_TOLERANCE,
    "fails": CANDIDATE_WRONG,
    "known": CANDIDATE_WRONG,
    "error": UNRESOLVED,
    "no pass": CANDIDATE_WRONG | UNRESOLVED,
    "not noise": CANDIDATE_WRONG | UNRESOLVED | {"pass"},
    "any": CANDIDATE_WRONG | UNRESOLVED | WITHIN_TOLERANCE,
}


def rows_of(case, job):
    """Without reproducers, which other tests run and which would take most of the time."""
    folder = CASES / case
    text = (folder / "cinn-diff.yml").read_text().replace("$HERE", str(folder))
    config = parse_config(text.encode(), case)
    budget = SearchBudget(config.search_budget)
    for task in (task for model in config.models for task in tasks_for(model, folder)):
        if task.model.speed.enabled:
            yield from run_model(task, job).rows
            continue
        yield from classified_rows(job, task, budget)


def marks_of(case):
    if case in QUICK:
        return ()
    return pytest.mark.slow if case in LONGEST else pytest.mark.slow(ci=True)


@pytest.mark.parametrize("case", [pytest.param(case, marks=marks_of(case)) for case in EXPECTED])
def test_each_case_gets_its_expected_result(job, case):
    rows = list(rows_of(case, job))
    assert {row.model for row in rows} == set(EXPECTED[case]["rows"])
    for row in rows:
        expected, fault = EXPECTED[case]["rows"][row.model], row.first_failing_op
        text = " ".join([row.message or "", *row.notes])
        assert row.status in STATUSES[expected["is"]], (row.name, text)
        assert row.known == (expected["is"] == "known"), (row.name, row.faults)
        assert "op" not in expected or f"pd_op.{expected['op']}" in fault.slice
        assert "source" not in expected or expected["source"] in fault.source
        assert re.search(expected.get("says", ""), text, re.IGNORECASE), text
        assert "never says" not in expected or expected["never says"] not in text
