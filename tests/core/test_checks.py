"""The rules that give a row its status and a fault its category, without Paddle."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from cinn_diff.core.checks import (
    MODEL_CHECKS,
    Check,
    CheckName,
    Exemption,
    completed,
    decide,
    not_applicable,
    outcomes,
    passed,
    unresolved,
)
from cinn_diff.core.compare.comparison import Comparison, Evidence
from cinn_diff.core.compare.probe import Probe
from cinn_diff.core.compare.runs import CompileStats, Failure
from cinn_diff.core.compare.tensors import DEFAULT_TOLERANCES, TensorComparison
from cinn_diff.core.faults.classify import ALSO_ON_BASE, classify, classify_fault, classify_row
from cinn_diff.core.faults.error_size import sizes_of
from cinn_diff.core.faults.known_failures import KnownFault, entry_for
from cinn_diff.core.results import Fault, ModelResult, Ratio, Results, Speed
from cinn_diff.core.rows.model_row import CallResult, CaptureResult, RowSpec, distinct_faults, ledger
from cinn_diff.core.rows.row_result import build_row
from cinn_diff.core.search.locate import Located, SearchResult
from cinn_diff.core.search.on_base import without_base_error
from cinn_diff.core.speed import SpeedGates
from cinn_diff.report.findings import findings
from cinn_diff.report.row_text import mark

NOISE = replace(passed("windows"), status="noise")
FAILED = Check("results", "failed", status="mismatch")
EXPECTED = replace(FAILED, status="crash", expected=True)
UNRESOLVED = unresolved("second_inputs", "It gave up.")
SKIPPED = not_applicable("branches", "nothing_to_check")
SLOW = Check("speed", "failed", "too slow")


@pytest.mark.parametrize(
    ("checks", "status"),
    [
        ([], "error"),
        ([SKIPPED], "error"),
        ([passed("results"), SKIPPED], "pass"),
        ([passed("results"), NOISE], "noise"),
        ([passed("results"), SLOW], "pass"),
        ([NOISE, EXPECTED], "crash"),
        ([passed("results"), UNRESOLVED], "error"),
        ([EXPECTED, UNRESOLVED], "error"),
        ([UNRESOLVED, FAILED], "mismatch"),
        ([EXPECTED, FAILED], "mismatch"),
    ],
)
def test_the_most_severe_check_gives_the_status_in_any_order(checks, status):
    assert decide(checks).status == status
    assert decide(checks[::-1]).status == status


@pytest.mark.parametrize("dropped", MODEL_CHECKS)
def test_a_check_that_was_not_made_is_unresolved(dropped):
    checks = completed([passed(name) for name in MODEL_CHECKS if name != dropped])
    assert decide(checks).status == "error"
    assert outcomes((check.name, check.outcome) for check in checks)[dropped] == "unresolved"


def test_the_manual_lists_every_check_and_every_exemption():
    manual = (Path(__file__).parents[2] / "docs/verdict.md").read_text()
    assert [
        name for name in (*get_args(CheckName), *get_args(Exemption)) if f"| `{name}` |" not in manual
    ] == []


SPEC = RowSpec("net", "net", "eval", "static", "cinn")
CAPTURED = CaptureResult(SPEC, input_shapes=[[[4]]])
AGREES = Comparison(
    "pass",
    [TensorComparison("output 0", None, 0.0, 0.0, True, 0.0)],
    CompileStats(switched_on=True, rewrites=1),
    evidence=Evidence({"output 0": True}),
)
WRONG = replace(AGREES, status="mismatch")


def row_of(captured=CAPTURED, **changed):
    names = ("eager", "results", "second_inputs", "small_inputs", "branches", "later_steps")
    default = {name: CallResult(name, AGREES if name == "results" else Comparison("pass")) for name in names}
    calls = [call for call in (default | changed).values() if call]
    faults = [located.fault for _, located in distinct_faults(calls, captured.spec)]
    return build_row(
        captured, calls, ledger(captured, calls, not_applicable("speed", "switched_off")), faults
    )


def failing(on_base=None, entry=None, rest_passes=True):
    fault = Fault("pd_op.tanh", "forward", ["pd_op.tanh"], symptom="values", on_base=on_base)
    located = Located(fault, (0,), 0, Probe("bad"), matched=entry)
    return CallResult("results", WRONG, findings=SearchResult([located], rest_passes))


BASE_FAULTS_EXPECTED = replace(CAPTURED, spec=replace(SPEC, excuse_base_faults=True))
MOSTLY_EAGER = replace(CAPTURED, spec=replace(SPEC, min_compiled_share=0.5), compiled_share=0.1)
ENTRY = KnownFault("pd_op.tanh")
GAVE_UP = CallResult("second_inputs", Comparison("error", message="It gave up."))


@pytest.mark.parametrize(
    ("keys", "status", "verdict"),
    [
        ({}, "pass", "pass"),
        ({"second_inputs": None}, "error", "error"),
        ({"second_inputs": GAVE_UP}, "error", "error"),
        ({"second_inputs": CallResult("second_inputs", exemption="switched_off")}, "pass", "pass"),
        ({"results": CallResult("results", replace(AGREES, evidence=Evidence()))}, "error", "error"),
        (
            {"results": CallResult("results", replace(AGREES, compile_stats=CompileStats()))},
            "not_compiled",
            "error",
        ),
        (
            {"captured": replace(CAPTURED, failure=Failure("unavailable", "No CINN."))},
            "not_compiled",
            "error",
        ),
        ({"captured": replace(CAPTURED, checks=[unresolved("eager", "It raised.")])}, "error", "error"),
        ({"captured": replace(CAPTURED, spec=replace(SPEC, must_train=True))}, "error", "error"),
        ({"captured": replace(MOSTLY_EAGER, eager_reason="SOT gave up.")}, "not_compiled", "error"),
        ({"results": failing()}, "mismatch", "fail"),
        ({"results": failing(entry=ENTRY)}, "mismatch", "pass"),
        ({"results": failing(entry=ENTRY, rest_passes=False)}, "mismatch", "fail"),
        ({"results": failing(entry=ENTRY), "second_inputs": GAVE_UP}, "error", "error"),
        ({"results": failing("fail")}, "mismatch", "fail"),
        ({"results": failing("fail"), "captured": BASE_FAULTS_EXPECTED}, "mismatch", "pass"),
        ({"results": failing("pass"), "captured": BASE_FAULTS_EXPECTED}, "mismatch", "fail"),
        ({"results": failing(None), "captured": BASE_FAULTS_EXPECTED}, "mismatch", "fail"),
    ],
)
def test_a_rows_status_follows_from_its_ledger(keys, status, verdict):
    row = row_of(**keys)
    assert row.status == status
    assert row.verdict == verdict
    assert set(row.checks) == set(MODEL_CHECKS)


@pytest.mark.parametrize("outcome", ["failed", "unresolved"])
def test_a_stored_row_cannot_pass_against_its_own_checks(outcome):
    assert ModelResult("net", "pass", tensors=1, checks={"eager": outcome}).verdict == "error"


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [(1.0, 1.2, "passed"), (0.95, 1.02, "passed"), (0.6, 1.2, "unresolved"), (0.5, 0.9, "failed")],
)
def test_a_speed_gate_that_may_be_missed_by_much_is_unresolved(low, high, outcome):
    gates = SpeedGates(min_relative_speed=1.0)
    speed = gates.applied_to(Speed(relative=Ratio((low + high) / 2, low, high)), has_base=False)
    assert gates.check_of(speed, base_should_run=False).outcome == outcome


@pytest.mark.parametrize(
    ("fails", "on_base", "listed", "category"),
    [
        (True, None, False, "new"),
        (True, "pass", False, "new"),
        (True, None, True, "known"),
        (True, "pass", True, "known"),
        (True, "fail", False, "pre-existing"),
        (True, "fail", True, "pre-existing"),
        (False, "fail", False, "fixed"),
        (False, "pass", False, None),
        (False, None, True, None),
    ],
)
def test_one_rule_classifies_a_failure(fails, on_base, listed, category):
    assert classify(fails, on_base, listed) == category


def test_a_fault_that_the_base_has_too_is_pre_existing_for_every_reader():
    row = row_of(BASE_FAULTS_EXPECTED, results=failing("fail"))
    assert row.first_failing_op.known_reason == ALSO_ON_BASE
    # Results of 9e50bd9 could give that reason, and leave `on_base` out.
    stored = row.with_faults([replace(row.first_failing_op, on_base=None)])
    for variant in (row, stored):
        assert classify_fault(variant, variant.first_failing_op) == "pre-existing"
        assert classify_row(variant) == "pre-existing"
        assert [finding.mark for finding in findings(Results([variant]))] == ["pre-existing"]
        assert mark(variant) == "pre-existing"


RIGHT = np.linspace(1, 2, 32, dtype="float32")
LAST = np.arange(32) == 31
ONE_NAN = np.where(LAST, np.float32("nan"), RIGHT)
# Each entry has the old result, the new result, and whether the new result is no worse.
CHANGES = {
    "the same": (RIGHT * 1.01, RIGHT * 1.01, True),
    "rounded otherwise": (RIGHT * 1.01, np.nextafter(RIGHT * 1.01, 9), True),
    "partly fixed": (RIGHT * 1.01, np.where(LAST, RIGHT * 1.01, RIGHT), True),
    "the same NaN": (ONE_NAN, ONE_NAN, True),
    "larger": (RIGHT * 1.01, RIGHT * 1.08, False),
    "in more elements": (np.where(LAST, RIGHT * 2, RIGHT), np.where(LAST, RIGHT * 2, RIGHT * 1.01), False),
    "larger beside an outlier": (RIGHT * np.where(LAST, 1.5, 1.01), RIGHT * np.where(LAST, 1.5, 1.2), False),
    "wrong beside a NaN": (ONE_NAN, ONE_NAN * -100, False),
    "now NaN": (RIGHT * 1.01, RIGHT * np.float32("nan"), False),
}


@pytest.mark.parametrize(("old", "new", "is_pre_existing"), CHANGES.values(), ids=CHANGES)
def test_an_error_is_pre_existing_only_if_it_is_no_worse_than_on_the_base(old, new, is_pre_existing):
    left = without_base_error(RIGHT, new.astype("float32"), [old.astype("float32")])
    assert np.allclose(left, RIGHT, rtol=1e-3) == is_pre_existing


def measured(result, role="output", place="net: tanh 1"):
    sides = ({"y": array.astype("float32")} for array in (RIGHT, result))
    sizes = sizes_of({"y": role}, *sides, DEFAULT_TOLERANCES)
    return Fault("pd_op.tanh", "forward", [], symptom="values", sizes={place: sizes})


@pytest.mark.parametrize(("old", "new", "is_pre_existing"), CHANGES.values(), ids=CHANGES)
def test_a_known_failure_allows_only_an_error_that_is_no_worse(old, new, is_pre_existing):
    assert entry_for(measured(old), "accepted").allows(measured(new)) == is_pre_existing


@pytest.mark.parametrize("elsewhere", [{"role": "gradient"}, {"place": "net: tanh 2"}])
def test_a_known_failure_allows_no_error_in_another_tensor_or_place(elsewhere):
    entry = entry_for(measured(RIGHT * 1.01), "accepted")
    assert not entry.allows(measured(RIGHT * 1.01, **elsewhere))
    assert replace(entry, sizes={}).allows(measured(RIGHT * 1.01, **elsewhere))


def test_integers_and_elements_that_vary_on_the_base():
    right = np.arange(4)
    old = np.array([0, 1, 2, 9])
    assert without_base_error(right, old, [old]).tolist() == [0, 1, 2, 3]
    assert without_base_error(right, np.array([5, 1, 2, 7]), [old]).tolist() == [5, 1, 2, 7]
    assert without_base_error(right, np.array([5, 1, 2, 7]), [right, old]).tolist() == [5, 1, 2, 3]
