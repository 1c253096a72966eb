"""Where a failure is said to start, on real Paddle."""

import pytest

from tests.engine.support import source_text, write_model

pytestmark = pytest.mark.any_paddle
INF_NORM = "paddle.linalg.norm(h - 3, float('inf'), axis=1, keepdim=True)"
CLAMPED = "F.log_softmax(h * 200)"
TWO_FAULTS = f"h = self.fc(x)\nh = (h + {INF_NORM}).sin()\nreturn {CLAMPED} * 0.01"
CHAIN = "h = self.fc(x).sin()\nh = F.softplus(h).tanh()\nreturn (h.cos() + x).abs()"


@pytest.mark.parametrize(
    ("forward", "op"),
    [
        (
            f"h = self.fc(x)\nh[0] = 1.5\nh[:, 1] = x[:, 2]\nh = h + {INF_NORM}\nh[2] = 0\nreturn h",
            "pd_op.p_norm",
        ),
        (f"h, g = self.fc(x).split(2, 1)\nreturn paddle.concat([g, {INF_NORM}, h], 1)", "pd_op.p_norm"),
        (
            f"h = self.fc(x)\nif x.abs().sum() > 0:\n    h = h * self.fc(h)\nreturn h + {INF_NORM}",
            "pd_op.p_norm",
        ),
        (f"h = self.fc(x)\nif x.abs().sum() > 0:\n    h = h + {INF_NORM}\nreturn h.sin()", "pd_op.if"),
        (
            "h, i, kept = self.fc(x), paddle.zeros([], 'int64'), []\n"
            "while i < 3:\n    h, i = h.tanh(), i + 1\n    kept.append(h)\n"
            f"h = paddle.concat(kept)\nreturn h + {INF_NORM}",
            "pd_op.p_norm",
        ),
        (
            "h, i = self.fc(x), paddle.zeros([], 'int64')\n"
            f"while i < 3:\n    h, i = h + {INF_NORM}, i + 1\nreturn h.sin()",
            "pd_op.while",
        ),
    ],
    ids=["in-place", "lists", "after-if", "inside-if", "after-while", "inside-while"],
)
def test_faults_are_located_among_in_place_ops_lists_and_control_flow(tmp_path, check, forward, op):
    row = check(file=write_model(tmp_path, forward))
    assert (row.status, row.notes) == ("mismatch", []), row.message
    assert [fault.slice for fault in row.faults] == [[op]]


@pytest.mark.parametrize(
    ("kind", "mode", "status", "symptom", "phase"),
    [
        ("nan", "eval", "mismatch", "nan", "forward"),
        ("shape", "eval", "mismatch", "shape", "forward"),
        ("last", "train", "mismatch", "values", "forward"),
        ("gradient", "train", "mismatch", "values", "backward"),
        ("segfault", "eval", "crash", "crash", "forward"),
        ("hang", "eval", "timeout", "timeout", "forward"),
    ],
)
@pytest.mark.slow(ci=True)
def test_each_symptom_is_traced_to_the_op_where_it_starts(
    tmp_path, check, plant, kind, mode, status, symptom, phase
):
    forward = CHAIN if status == "mismatch" else "return F.softplus(x.sin()).cos()"
    timeout = {"compile": 3} if kind == "hang" else {}
    row = check(
        file=write_model(tmp_path, forward),
        mode=mode,
        timeout=timeout,
        **plant(kind=kind, op="pd_op.softplus"),
    )
    (fault,) = row.faults
    assert (row.status, fault.symptom, fault.phase, fault.slice) == (
        status,
        symptom,
        phase,
        ["pd_op.softplus"],
    )
    assert "F.softplus" in source_text(fault, tmp_path)


def test_a_second_independent_fault_is_listed(tmp_path, check):
    row = check(file=write_model(tmp_path, TWO_FAULTS))
    assert [fault.op for fault in row.faults] == ["pd_op.p_norm", "pd_op.log_softmax"]


def test_a_recurring_fault_is_counted_and_costs_a_probe_a_place(tmp_path, check):
    model = write_model(
        tmp_path, f"h = x\nfor _ in range(10):\n    h = (self.fc(h) + {INF_NORM}).sin()\nreturn h"
    )
    row = check(file=model, known_failure={"op": "p_norm"})
    assert ([fault.occurrences for fault in row.faults], row.known) == ([10], True)
    assert row.probes < 25


@pytest.mark.parametrize(
    ("known", "is_covered"),
    [
        (
            [
                {"op": "p_norm"},
                {"op": "log_softmax", "phase": "forward", "symptom": "values", "layer": "Net"},
            ],
            True,
        ),
        ([{"op": "p_norm"}], False),
        ([{"op": "p_norm"}, {"op": "log_softmax", "phase": "backward"}], False),
        ([{"op": "p_norm"}, {"op": "log_softmax", "symptom": "crash"}], False),
        ([{"op": "p_norm"}, {"op": "log_softmax", "layer": "Linear"}], False),
    ],
)
def test_a_known_failure_covers_only_the_fault_that_it_matches(tmp_path, check, known, is_covered):
    row = check(file=write_model(tmp_path, TWO_FAULTS), known_failure=known)
    assert (row.status, row.known, row.verdict) == ("mismatch", is_covered, "pass" if is_covered else "fail")
    assert row.first_failing_op.op == ("pd_op.p_norm" if is_covered else "pd_op.log_softmax")


def test_a_known_failure_that_now_passes_is_reported(tmp_path, check):
    row = check(file=write_model(tmp_path, CHAIN), known_failure={"op": "softplus"})
    assert (row.status, row.known, row.fixed_known_failures) == ("pass", False, ["pd_op.softplus"])


def test_without_time_to_search_the_failure_stands_and_nothing_is_guessed(tmp_path, check):
    row = check(file=write_model(tmp_path, TWO_FAULTS), budget=1e-9)
    fault = row.first_failing_op
    assert (row.verdict, fault.op, fault.minimal, len(fault.slice)) == ("fail", None, False, 9)
    assert "search_budget" in row.notes[0]


def test_without_time_a_known_failure_is_still_found_and_still_hides_no_other(tmp_path, check):
    row = check(file=write_model(tmp_path, TWO_FAULTS), budget=1e-9, known_failure={"op": "p_norm"})
    assert (row.verdict, [fault.op for fault in row.faults]) == (
        "fail",
        ["pd_op.log_softmax", "pd_op.p_norm"],
    )
