"""A case gets the same verdict as a model: alone, as a file, and in any pack, order or shard."""

import json
import random
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cinn_diff.cases.plans import FusionPlan, SweepPlan
from cinn_diff.core.faults.accepting import accepted
from cinn_diff.core.faults.key import key_of
from cinn_diff.core.faults.known_failures import KnownFault
from cinn_diff.core.results import Results
from cinn_diff.core.rows.case_row import join_shards
from cinn_diff.formats.known_failures_file import parse_known_failures
from cinn_diff.runner.cases.building import build_cases
from cinn_diff.runner.planning.case_queue import CaseQueue
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.diagnose import write_case
from cinn_diff.runner.stages.job import Job
from cinn_diff.runner.stages.other_inputs import compare_small_inputs
from cinn_diff.runner.stages.validate import validate
from cinn_diff.runner.suites.explore import Exploration
from tests.engine.support import STAND_INS, classified, classified_rows, write_model
from tests.sweep.support import check_cases


def unary(*ops):
    return [f'paddle.{op}(Tensor([4, 8],"float32"), )' for op in ops]


def fault(kind, op, **more):
    return {"kind": kind, "op": f"pd_op.{op}", **more}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Plant faults through a file, so that the tests share their workers.

    Each test must use shapes or ops of its own, since a worker keeps its builds.
    """
    file = tmp_path_factory.mktemp("faults") / "faults.json"

    def plant(*faults, side="candidate_env", **variables):
        file.write_text(json.dumps(faults))
        return {side: {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": str(file), **variables}, "mode": "eval"}

    return plant


@pytest.fixture
def with_base(job, tmp_path):
    """Yield a function that makes a job whose base is this same Paddle, with other planted faults."""
    python = tmp_path / "base-python"
    python.write_text(f'#!/bin/sh\nPLANTED_FAULT={tmp_path}/base.json exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    with open_pool(str(python)) as pool:

        def make(*faults):
            (tmp_path / "base.json").write_text(json.dumps(faults))
            return Job(job.plan, job.pool, pool, job.device_lock)

        yield make


@pytest.mark.slow(ci=True)
def test_a_fault_that_needs_two_cases_is_not_hidden_by_a_known_failure(calls, planted):
    keys = planted(fault("scale", "sin", beside="pd_op.cos"), fault("scale", "tanh"))
    row = calls(*unary("sin", "cos", "exp", "tanh"), known_failure={"op": "tanh"}, **keys)
    new, known = row.faults
    assert (row.verdict, new.op, len(new.case_labels)) == ("fail", "pd_op.sin", 2)
    assert (known.op, known.known_reason) == ("pd_op.tanh", "")


@pytest.mark.slow(ci=True)
def test_a_case_stays_in_its_pack_after_an_earlier_case_of_its_op_crashed(calls, planted, monkeypatch):
    monkeypatch.setattr("cinn_diff.runner.planning.case_queue.BATCH", 2)
    crash = fault("raise", "log1p", shape=[3, 7], message="no kernel")
    keys = planted(crash, fault("scale", "log1p", beside="pd_op.acos"))
    row = calls('paddle.log1p(Tensor([3, 7],"float32"), )', *unary("exp", "log1p", "acos"), **keys)
    assert {(found.symptom, found.in_a_pack) for found in row.faults} == {("crash", False), ("values", True)}
    assert (row.cases.passed, row.cases.failed) == (3, 1)


@pytest.mark.slow(ci=True)
def test_a_pack_that_crashes_once_is_unstable(calls, planted, tmp_path):
    once = fault("once", "sinh", marker=str(tmp_path / "crashed"), signal=int(signal.SIGSEGV))
    row = calls(*unary("sinh", "cosh", "exp"), **planted(once))
    assert (row.status, row.cases.passed, "SIGSEGV" in row.first_failing_op.message) == ("unstable", 3, True)


@pytest.mark.slow(ci=True)
def test_a_pack_that_raises_only_with_two_cases_is_shrunk_to_them(calls, planted):
    keys = planted(fault("raise", "atan", beside="pd_op.asinh", message="no fusion"))
    row = calls(*unary("exp", "atan", "abs", "asinh", "square"), **keys)
    assert (row.status, row.cases.passed) == ("crash", 5)
    assert sorted(label.split()[0] for label in row.first_failing_op.case_labels) == ["asinh", "atan"]


@pytest.mark.slow(ci=True)
def test_a_failure_that_needs_most_of_a_pack_is_red_and_is_not_searched(calls, planted):
    lines = [f'paddle.erf(Tensor([{size}],"float32"), )' for size in range(2, 14)]
    row = calls(*lines, **planted(fault("raise", "erf", at_least=10, message="too many")))
    (found,) = row.faults
    assert (row.status, row.cases.passed, len(found.case_labels), found.minimal) == ("crash", 12, 10, False)


@pytest.mark.slow(ci=True)
def test_an_unresolved_case_is_named_and_the_rest_still_run(calls, monkeypatch):
    monkeypatch.setattr("cinn_diff.runner.planning.case_queue.BATCH", 1)
    unreadable = {
        "PYTHONPATH": f"{STAND_INS}/stages",
        "BROKEN_STAGE": "printing",
        "RENAMED": "shape[7>shape[?",
    }
    lines = [f'paddle.exp(Tensor([{size}],"float32"), )' for size in (5, 7, 9)]
    row = calls(*lines, candidate="frontend", mode="eval", candidate_env=unreadable)
    assert (row.status, row.cases.passed) == ("error", 2)
    assert row.message.startswith("exp ") and "could check no shape" in row.message


@pytest.mark.parametrize(("refusal", "verdict"), [("stale memory", "pass"), ("out of memory", "error")])
@pytest.mark.slow(ci=True)
def test_a_case_is_unsupported_if_a_plain_kernel_stops_its_shape_check(calls, refusal, verdict):
    stopping = {"PYTHONPATH": f"{STAND_INS}/stages", "BROKEN_STAGE": "plain kernels", "REFUSAL": refusal}
    row = calls(*unary("sin", "sinh", "cos"), candidate="frontend", mode="eval", candidate_env=stopping)
    assert (row.verdict, row.cases.passed) == (verdict, 2)
    assert [unsupported.example.split()[0] for unsupported in row.cases.set_aside] == ["sinh"]


@pytest.mark.slow
def test_a_candidate_that_is_refused_memory_for_a_tiny_case_has_crashed(calls, planted):
    row = calls(*unary("erf", "exp", "abs"), **planted(fault("bad_alloc", "erf")))
    assert (row.status, row.first_failing_op.op, row.cases.set_aside) == ("crash", "pd_op.erf", [])


@pytest.mark.slow(ci=True)
def test_an_op_that_to_static_gets_wrong_is_no_pass_and_is_the_changes_fault_if_the_base_is_right(
    job, task, planted, with_base
):
    keys = {
        "ops": ["sin", "cos", "exp", "tanh"],
        "cases_per_op": 3,
        **planted(fault("scale", "tanh"), side="env"),
    }
    row = check_cases(job, task(**keys))
    assert (row.status, row.checks["eager"], row.first_failing_op.op) == ("mismatch", "failed", "pd_op.tanh")
    _, entries = accepted([], Results([row]))
    assert check_cases(job, replace(task(**keys), known_failures=tuple(entries))).verdict == "pass"
    (found,) = check_cases(with_base(), task(**keys)).faults
    assert (found.op, found.on_base, found.wrong_side, found.occurrences) == (
        "pd_op.tanh",
        "pass",
        "baseline",
        3,
    )


@pytest.mark.slow(ci=True)
def test_a_neighbour_that_overflows_does_not_cost_a_case_its_second_input_set(calls, planted):
    overflows = 'paddle.pow(Tensor([4],"float32"), y=100.0, )'
    row = calls(*unary("sin", "cos"), overflows, seed=3, **planted(PLANTED_STALE="pd_op.sin"))
    assert [(fault.op, fault.second_set) for fault in row.faults] == [("pd_op.sin", True)]


@pytest.mark.slow(ci=True)
def test_a_second_input_set_that_a_case_drops_alone_is_no_fault_of_its_pack(job, task):
    # The case's second input set holds a zero, at which the plain kernel of prod's gradient gives NaN.
    row = of_plans(job, task(ops=["prod"], seed=41), [SweepPlan("prod", 41, 20), SweepPlan("sin", 41, 3)])
    assert (row.verdict, row.cases.passed) == ("pass", 2)


@pytest.mark.slow(ci=True)
def test_a_result_that_is_left_unwritten_can_be_accepted(job, task, tmp_path):
    plans = [SweepPlan("matmul", 41, 15)]
    keys = {"ops": ["matmul"], "seed": 41, "candidate": "onednn"}
    row = of_plans(job, task(**keys), plans)
    assert (row.status, [(fault.op, fault.symptom) for fault in row.faults]) == (
        "unstable",
        [("pd_op.matmul", "nan")],
    )
    (entry,) = accepted([], Results([row]))[1]
    assert of_plans(job, replace(task(**keys), known_failures=(entry,)), plans).verdict == "pass"
    steady = replace(entry, unstable=False, any_fault=False)
    assert of_plans(job, replace(task(**keys), known_failures=(steady,)), plans).verdict == "fail"


def test_an_accepted_case_whose_results_vary_may_show_any_fault_and_excuses_no_other_case(job, task, planted):
    varying, steady = (SweepPlan("expm1", 7, index) for index in (1, 2))
    row = of_plans(job, task(ops=["expm1"], **planted(fault("unsteady", "expm1"))), [varying])
    (entry,) = accepted([], Results([row]))[1]
    assert (row.status, entry.any_fault) == ("unstable", True)
    # A worker keeps its builds, so the new fault gets new workers.
    keys = planted(fault("raise", "expm1", message="stale memory"), SECOND_FAULT="1")
    later = replace(task(ops=["expm1"], **keys), known_failures=(entry,))
    row = of_plans(job, later, [varying])
    assert (row.status, row.verdict) == ("crash", "pass")
    assert accepted([entry], Results([row])) == ([entry], [])
    assert of_plans(job, later, [varying, steady]).verdict == "fail"
    explored = Exploration(count=1).applied_to(replace(task(generated=1), known_failures=(entry,)))
    assert explored.known_failures == ()


def test_another_error_of_an_accepted_case_is_new_unless_the_accepted_error_comes_back(
    job, task, planted, tmp_path
):
    plans = [SweepPlan("asin", 7, 1)]
    usual = fault("raise", "asin", message="the axis is out of range")
    made = task(ops=["asin"], **planted(usual))
    made = replace(made, known_failures=tuple(accepted([], Results([of_plans(job, made, plans)]))[1]))
    other = "each axis must be unique"
    planted(fault("at_first", "asin", message=other, times=12, marker=str(tmp_path / "builds")), usual)
    row = of_plans(job, made, plans)
    assert (row.status, row.verdict) == ("crash", "pass")
    planted(fault("raise", "asin", message=other))
    row = of_plans(job, made, plans)
    assert (row.verdict, other in row.first_failing_op.message) == ("fail", True)


def test_a_small_case_is_located_after_the_search_budget_has_run_out(job, task, planted):
    spent = Job(replace(job.plan, budget=SearchBudget(0)), job.pool, None, job.device_lock)
    row = of_plans(spent, task(ops=["tan"], **planted(fault("scale", "tan"))), [SweepPlan("tan", 7, 1)])
    assert [found.op for found in row.faults] == ["pd_op.tan"]


def test_a_steady_case_is_not_accepted_as_varying_beside_a_case_that_varies(job, task, planted):
    varying, steady = (SweepPlan("erf", 7, index) for index in (1, 2))
    made = task(ops=["erf"], **planted())
    shapes = [list(built.case.inputs[0].shape) for built in build_cases([varying, steady], made, job.pool)]
    planted(fault("unsteady", "erf", shape=shapes[0]), fault("scale", "erf", shape=shapes[1]))
    entries = accepted([], Results([of_plans(job, made, [varying, steady])]))[1]
    assert {entry.cases: (entry.any_fault, entry.unstable) for entry in entries} == {
        frozenset([varying.label]): (True, True),
        frozenset([steady.label]): (False, False),
    }


@pytest.mark.parametrize(("kind", "op", "varies"), [("unsteady", "atanh", True), ("scale", "acos", False)])
def test_a_result_varies_even_if_its_runs_differ_by_less_than_its_error(
    job, task, planted, tmp_path, kind, op, varies
):
    model = write_model(tmp_path, f"return (x.tanh() / 2).{op}()")
    keys = planted(fault(kind, op), fault("scale", op, factor=100.0))
    with classified(job, task(file=model, **keys)) as run:
        (replay,) = run.captured.replays
        assert replay.prober.candidate_varies() == varies


@pytest.mark.slow
def test_the_failing_op_of_a_small_case_does_not_depend_on_earlier_cases(job, task):
    # The first case has a fault whose pattern also matches the second, where a smaller subgraph fails.
    earlier, later = (FusionPlan("conv_norm", 141, index) for index in (33, 10))
    made = task(ops="all", seed=141, candidate="onednn")
    rows = [of_plans(job, made, plans) for plans in ([later], [earlier, later])]
    alone, after = ({fault.op for fault in row.faults if later.label in fault.case_labels} for row in rows)
    assert alone == after != set()


@pytest.mark.slow
def test_a_channels_last_case_stays_out_of_the_packs_of_onednn(job, task):
    plans = [SweepPlan("pool2d", 41, index) for index in (6, 9, 10)]
    row = of_plans(job, task(ops=["pool2d"], seed=41, candidate="onednn"), plans)
    assert [(fault.case_labels, fault.in_a_pack) for fault in row.faults] == [([plans[0].label], False)]


@pytest.mark.slow
def test_a_fault_that_spoils_other_cases_of_its_pack_is_expected_only_if_they_are_listed(
    job, task, monkeypatch
):
    # Under oneDNN, one channels-last pooling makes the others of its program channels-last too.
    monkeypatch.setattr("cinn_diff.cases.case.CHANNELS_LAST", ())
    plans = [SweepPlan("pool2d", 41, index) for index in (6, 9, 10)]
    row = of_plans(job, made := task(ops=["pool2d"], seed=41, candidate="onednn"), plans)
    assert {fault.op for fault in row.faults} == {"pd_op.pool2d"}
    assert {label for fault in row.faults for label in fault.case_labels} == {plan.label for plan in plans}
    (entry,) = accepted([], Results([row]))[1]
    own = replace(entry, cases=frozenset([plans[0].label]), in_a_pack=False)
    verdicts = [
        of_plans(job, replace(made, known_failures=(known,)), plans).verdict
        for known in (entry, KnownFault("pd_op.pool2d"), own)
    ]
    assert verdicts == ["pass", "fail", "fail"]


@pytest.mark.slow(ci=True)
def test_an_accepted_fault_of_a_pack_holds_for_other_cases_that_meet(job, task):
    # In each pair the two calls are equal. The pass merges them, and the predictor then loses an output.
    made = task(ops=["eye"], seed=41, candidate="passes", passes=["common_subexpression_elimination_pass"])
    first, second = ([SweepPlan("eye", 41, index) for index in pair] for pair in ((10, 20), (12, 18)))
    (entry,) = accepted([], Results([of_plans(job, made, first)]))[1]
    rows = [
        of_plans(job, replace(made, known_failures=(known,)), plans)
        for known, plans in ((entry, first), (entry, second), (replace(entry, in_a_pack=False), second))
    ]
    assert [(row.verdict, len(row.faults)) for row in rows] == [("pass", 1), ("pass", 1), ("fail", 1)]


@pytest.mark.slow(ci=True)
def test_the_predictor_takes_and_gives_int16(job, task):
    made = task(ops=["cast"], seed=41, candidate="passes", passes=["identity_op_clean_pass"])
    plans = [SweepPlan("bitwise_not", 41, 0), FusionPlan("round_trip", 41, 1)]
    row = of_plans(job, made, plans)
    # The rest of the second case can be compared only through the int16 that its faulty cast reads.
    assert (row.cases.passed, [fault.op for fault in row.faults]) == (1, ["pd_op.cast"])


def of_plans(job, task, plans):
    return check_cases(job, replace(task, cases=CaseQueue(iter([plans]), len(plans), len(plans))))


@pytest.mark.slow(ci=True)
def test_results_that_are_all_zero_prove_nothing(calls):
    zeros = 'paddle.nn.functional.hardshrink(Tensor([4, 8],"float32"), threshold=100.0, )'
    row = calls(zeros, *unary("sin", "cos"))
    assert row.cases.passed == 2
    assert [unsupported.example.split()[0] for unsupported in row.cases.set_aside] == [
        "nn.functional.hardshrink"
    ]


@pytest.mark.slow(ci=True)
def test_a_noise_row_whose_windows_crash_does_not_pass(check, planted, tmp_path):
    keys = {
        "file": write_model(tmp_path, "return x" + " * 1.01" * 30 + " - x.sum().cos()"),
        "tolerance": 1e-9,
    }
    ulp = fault("scale", "subtract", factor=1 + 2**-23)
    assert check(**keys, **planted(ulp)).status == "noise"
    crash = fault("raise", "scale", after=["pd_op.scale"], fewer_than=30, message="no fusion")
    assert check(**keys, **planted(ulp, crash, FRESH="1")).status == "crash"


@pytest.mark.slow(ci=True)
def test_an_op_that_crashes_on_small_inputs_fails_the_row(job, task, planted, tmp_path):
    model = write_model(
        tmp_path, "return F.layer_norm(x.log1p(), [8])", inputs="[np.ones((3, 8), 'float32').cumsum(1)]"
    )
    keys = planted(fault("raise", "layer_norm", message="no kernel"))
    with classified(job, task(file=model, **keys)) as run:
        small = compare_small_inputs(validate(run.captured)[0])
    assert small.comparison.status == "crash"


@pytest.mark.slow(ci=True)
def test_one_error_on_two_ops_is_two_faults_and_accept_lists_both(job, task, planted, tmp_path):
    (tmp_path / "calls.txt").write_text("\n".join(unary("tan", "expm1", "exp")))
    keys = planted(*(fault("raise", op, message="(at /src/fold.cc:7)") for op in ("tan", "expm1")))
    before = check_cases(job, task(calls="calls.txt", **keys))
    _, entries = accepted([], Results([before]))
    # The same calls on other lines, and a new one on the line of the first.
    (tmp_path / "calls.txt").write_text("\n".join(["# a remark", *unary("exp", "expm1", "tan")]))
    after = check_cases(job, replace(task(calls="calls.txt", **keys), known_failures=tuple(entries)))
    assert (len(before.faults), before.verdict, after.verdict) == (2, "fail", "pass")
    (tmp_path / "calls.txt").write_text('paddle.tan(Tensor([5],"float32"), )')
    assert (
        check_cases(job, replace(task(calls="calls.txt", **keys), known_failures=tuple(entries))).verdict
        == "fail"
    )


@pytest.mark.slow(ci=True)
def test_an_accepted_fault_stays_known_when_more_cases_are_drawn_and_a_stored_entry_still_matches(job, task):
    def verdict(entries, **keys):
        made = task(ops=["any"], mode="eval", **keys)
        return check_cases(
            job, replace(made, known_failures=tuple(entry.among(made.rows) for entry in entries))
        ).verdict

    _, entries = accepted([], Results([check_cases(job, task(ops=["any"], mode="eval", cases_per_op=8))]))
    assert verdict(entries, name="renamed", cases_per_op=16) == "pass"
    (entry,) = entries
    assert verdict([replace(entry, cases=entry.cases - {min(entry.cases)})], cases_per_op=8) == "fail"
    stored = (Path(STAND_INS).parent / "formats/version_1/known-failures.yml").read_bytes()
    old = [entry.fault for entry in parse_known_failures(stored, "stored").entries]
    assert verdict(old, name="sweep", cases_per_op=8) == "pass"


@pytest.mark.parametrize(("head", "mark"), [("scale", "fail"), ("raise", "pass")])
@pytest.mark.slow(ci=True)
def test_a_fault_is_pre_existing_only_if_the_base_fails_in_the_same_way(
    task, planted, with_base, tmp_path, head, mark
):
    (tmp_path / "calls.txt").write_text(
        f'paddle.tanh(Tensor([{len(head)}, {len(mark)}, {ord(head[0])}],"float32"), )'
    )
    made = task(calls="calls.txt", **planted(fault(head, "tanh", message="no kernel")))
    assert [found.on_base for found in check_cases(with_base(fault("scale", "tanh")), made).faults] == [mark]


# Each entry has the faults of the base, those of the head, and whether the head's are pre-existing.
BASE_AND_HEAD = {
    "unchanged": ([{}], [{}], True),
    "beside a fix": ([{}, {"op": "pd_op.sinh"}], [{}], True),
    "larger": ([{}], [{"factor": 1.08}], False),
    "in the gradient too": ([{}], [{}, {"kind": "gradient", "factor": -1}], False),
    "at another place": ([{"shape": [4, 8]}], [{"shape": [2, 8]}], False),
    "worse where it is fused": (
        [{}],
        [{}, {"op": "pd_op.sinh", "factor": 1.5, "beside": "pd_op.tanh"}],
        False,
    ),
}


@pytest.mark.parametrize(("base", "head", "is_pre_existing"), BASE_AND_HEAD.values(), ids=BASE_AND_HEAD)
@pytest.mark.slow
def test_a_pre_existing_failure_hides_no_new_fault(
    job, task, planted, with_base, tmp_path, base, head, is_pre_existing
):
    # A worker keeps its builds, so each Paddle gets new workers for its faults.
    def with_faults(changes):
        job.pool.close()
        return [fault("scale", "tanh") | change for change in changes]

    model = write_model(tmp_path, "return x.tanh().sinh(), (x[:2] * 2).tanh()")
    keys = planted(*with_faults(base)) | {"file": model, "mode": "train"}
    _, entries = accepted([], Results(classified_rows(job, task(**keys), job.plan.budget)))
    planted(*with_faults(head))
    against_base = task(**keys, excuse_base_faults=True)
    (row,) = classified_rows(with_base(*with_faults(base)), against_base, job.plan.budget)
    assert row.verdict == ("pass" if is_pre_existing else "fail")
    assert row.on_base == ("fail" if is_pre_existing else "pass")
    if len(head) == 1 or "op" not in head[1]:
        (row,) = classified_rows(job, replace(task(**keys), known_failures=tuple(entries)), job.plan.budget)
        assert row.verdict == ("pass" if is_pre_existing else "fail")


@pytest.mark.slow(ci=True)
def test_a_plain_kernel_that_raises_by_chance_is_not_the_candidates_fault(calls):
    # The plain argmax of a scalar reads memory before its shape.
    line = 'paddle.{}(Tensor([],"{}"), axis=-1, keepdim=True, dtype="int32", )'
    scalars = [
        line.format(op, dtype) for op in ("argmax", "argmin") for dtype in ("float32", "int32", "int64")
    ]
    row = calls(*scalars, *unary("sin", "cos", "exp", "abs", "erf", "tanh", "square"))
    assert (row.verdict, row.faults) == ("pass", [])


@pytest.mark.slow(ci=True)
def test_a_cuda_error_while_a_case_is_built_costs_that_case_alone(calls, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import paddle\n"
        "real = paddle.to_tensor\n"
        "def poisoned(*args, **keys):\n"
        "    raise OSError('(External) CUDA error(700), an illegal memory access was encountered.')\n"
        "def sinh(x):\n"
        "    paddle.to_tensor = poisoned if paddle.in_dynamic_mode() else real\n"
        "    return paddle.to_tensor(x)\n"
        "sinh.__module__, paddle.sinh = 'paddle.tensor.math', sinh\n"
    )
    row = calls(*unary("sin", "sinh", "cos", "exp", "abs"), baseline_env={"PYTHONPATH": str(tmp_path)})
    assert (row.cases.passed, row.cases.unsupported) == (4, 1)


SYMPTOMS = {
    "scale": "values",
    "gradient": "values",
    "nan": "nan",
    "shape": "shape",
    "dtype": "dtype",
    "raise": "crash",
}
OPS = ("sin", "cos", "exp", "tanh", "erf", "abs", "square", "sigmoid", "sqrt", "log", "add", "multiply")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_case_has_one_verdict_and_one_key_wherever_it_runs(job, task, check, planted, tmp_path, seed):
    choose = random.Random(seed)
    ops = choose.sample(OPS, len(SYMPTOMS) + 2)
    faults = [fault(kind, op, message="no kernel") for kind, op in zip(SYMPTOMS, ops, strict=False)]
    keys = planted(*faults, SEED=str(seed)) | {"mode": "train"}
    plans = [SweepPlan(op, 100 + seed, choose.randrange(16)) for op in ops for _ in range(2)]
    plans = list(dict.fromkeys(plans))
    made = task(ops="all", **keys)
    labels = frozenset(plan.label for plan in plans)

    def run(*batches):
        queue = CaseQueue(iter(batches), len(plans), sum(map(len, batches)), watched=labels)
        return check_cases(job, replace(made, cases=queue, diagnoses_known=False, known_failures=known))

    def outcomes(row):
        return {
            label: (verdict, {key_of(fault) for fault in row.faults if label in fault.case_labels})
            for label, verdict in row.cases.again.items()
        }

    # Known failures need no files, which would take most of the time.
    known = tuple(KnownFault(f"pd_op.{op}") for op in ops)
    alone = outcomes(run(*([plan] for plan in plans)))
    shuffled = choose.sample(plans, len(plans))
    assert outcomes(run(plans)) == outcomes(join_shards([run(shuffled[:5]), run(shuffled[5:])])) == alone
    assert len({key.symptom for _, found in alone.values() for key in found}) >= 4
    for plan, built in zip(plans, build_cases(plans, made, job.pool), strict=True):
        file = write_case(built.case, plan.label, 0, tmp_path / plan.label)
        row = check(file=str(file), **keys)
        verdict, found = alone[plan.label]
        assert row.verdict == verdict and set(map(key_of, row.faults)) == found, plan
