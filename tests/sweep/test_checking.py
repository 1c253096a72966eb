"""Packs of cases through the engine, on real Paddle."""

import json
import signal
import subprocess
import sys

import pytest

from cinn_diff.cases.plans import CallPlan
from cinn_diff.core.compare.runs import Failure
from cinn_diff.core.faults.accepting import accepted
from cinn_diff.core.results import Results
from cinn_diff.formats.results_file import read_results, write_results
from cinn_diff.runner.planning import case_queue
from cinn_diff.runner.processes.subgraph_runner import WorkerSubgraphRunner
from cinn_diff.runner.processes.worker_pool import WorkerPool
from tests.engine.support import STAND_INS, cinn_diff, command, write_config


def call(api, *shape):
    return f'paddle.{api}(Tensor({list(shape)},"float32"), )'


def label(line):
    return CallPlan(1, line, 0, 1).label


SINES = [call("sin", size) for size in range(1, 25)]


@pytest.fixture
def candidate_runs(monkeypatch):
    """Collect the subgraphs that the candidate is given. Each distinct subgraph is a compile."""
    subgraphs = []
    real = WorkerSubgraphRunner.run_candidate

    def counted(self, subgraph, *more, **keys):
        subgraphs.append((self.call.folder, subgraph))
        return real(self, subgraph, *more, **keys)

    monkeypatch.setattr(WorkerSubgraphRunner, "run_candidate", counted)
    return subgraphs


@pytest.mark.slow(ci=True)
def test_passing_cases_share_one_compile_and_their_gradients_are_compared(calls, candidate_runs):
    row = calls(*SINES, "", SINES[0])
    assert (row.verdict, row.mode, row.cases.passed, row.tensors) == ("pass", "train", 24, 48)
    assert len(set(candidate_runs)) == 1


@pytest.mark.slow(ci=True)
def test_a_fault_in_many_cases_is_searched_once_and_reported_with_a_case_that_runs_alone(
    calls, plant, job, candidate_runs, check
):
    faulty = plant(kind="gradient", op="pd_op.tanh")
    row = calls(*SINES, *(call("tanh", 40, size) for size in (30, 20, 10)), call("tanh", 5), **faulty)
    (fault,) = row.faults
    assert (row.cases.passed, row.cases.failed, fault.occurrences) == (24, 4, 4)
    assert (fault.op, fault.phase, fault.case_label) == ("pd_op.tanh", "backward", label(call("tanh", 5)))
    assert (fault.case[1:], fault.case_elements) == (["y0 = paddle.tanh(x0)", "print(y0)"], 5)
    repro = job.plan.out / fault.repro
    assert repro.match("model/fault-*-tanh/repro.py")
    assert subprocess.run([sys.executable, repro], capture_output=True).returncode == 1
    assert (
        check(
            name="alone", file=str(job.plan.out / fault.files[0]), mode="train", **faulty
        ).first_failing_op.op
        == fault.op
    )


@pytest.mark.parametrize(
    ("kind", "status"), [("segfault", "crash"), pytest.param("hang", "timeout", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_crash_or_a_hang_loses_only_its_own_case(calls, plant, kind, status):
    row = calls(*SINES[:2], call("erf", 3), timeout={"compile": 5}, **plant(kind=kind, op="pd_op.erf"))
    assert (row.status, row.first_failing_op.op, row.cases.passed, row.cases.failed) == (
        status,
        "pd_op.erf",
        2,
        1,
    )


@pytest.mark.slow(ci=True)
def test_an_op_whose_right_gradient_is_zero_is_checked_by_its_results(calls, plant):
    alone = calls(call("floor", 9))
    assert (alone.mode, alone.status, alone.cases.passed) == ("train", "pass", 1)
    packed = calls(
        *(call(op, 9) for op in ("floor", "ceil", "sign")), **plant(kind="scale", op="pd_op.floor")
    )
    assert (packed.first_failing_op.op, packed.cases.passed) == ("pd_op.floor", 2)


@pytest.mark.slow(ci=True)
def test_skipped_cases_are_unsupported_and_are_no_evidence(calls, plant):
    lines = (*SINES[:2], call("tanh", 5))
    faulty = plant(kind="gradient", op="pd_op.tanh")
    row = calls(*lines, skip={"line 3": "it comes and goes"}, **faulty)
    (skipped,) = row.cases.set_aside
    assert (row.status, row.cases.passed) == ("pass", 2)
    assert skipped.reason == "skipped: it comes and goes"
    assert skipped.count == 1
    assert skipped.example == label(lines[2])
    assert calls(*lines, skip={"line *": "all of them"}, **faulty).status == "error"


@pytest.mark.slow(ci=True)
def test_accept_names_the_cases_to_skip_for_a_fault_that_was_not_located(calls, plant, tmp_path):
    once = plant(kind="once", op="pd_op.erf", marker=str(tmp_path / "crashed"), signal=int(signal.SIGSEGV))
    write_results(Results([calls(call("erf", 3), call("cos", 3), **once)]), tmp_path / "results.json")
    assert (
        f"  {label(call('erf', 3))}: not located, in model\n" in cinn_diff("accept", ".", cwd=tmp_path).stdout
    )


@pytest.mark.slow(ci=True)
def test_a_case_that_crashes_once_alone_is_accepted_as_varying(calls, plant, tmp_path):
    once = plant(kind="once", op="pd_op.erf", marker=str(tmp_path / "crashed"), signal=int(signal.SIGSEGV))
    (entry,) = accepted([], Results([calls(call("erf", 3), **once)]))[1]
    assert (entry.op, entry.any_fault, entry.cases) == ("pd_op.erf", True, {label(call("erf", 3))})


@pytest.mark.slow(ci=True)
def test_a_reported_crash_costs_one_run_of_each_further_case(calls, monkeypatch):
    runs = []
    real = WorkerPool.ask

    def counted(pool, role, *more):
        runs.append((role, answer := real(pool, role, *more)))
        return answer

    def failures(*sizes):
        runs.clear()
        row = calls(
            *(
                f'paddle.nn.functional.interpolate(Tensor([1, 2, {size}, 4],"float32"), scale_factor=2)'
                for size in sizes
            ),
            candidate="onednn",
        )
        assert [fault.occurrences for fault in row.faults] == [len(sizes)]
        return sum(role == "candidate" and isinstance(answer, Failure) for role, answer in runs)

    monkeypatch.setattr(WorkerPool, "ask", counted)
    # One case a batch, so that no pack is taken apart.
    monkeypatch.setattr(case_queue, "BATCH", 1)
    assert failures(2, 3, 4, 5) == failures(2) + 3


@pytest.mark.slow(ci=True)
def test_a_known_failure_covers_its_cases_and_no_others(sweep):
    keys = {"ops": ["any"], "cases_per_op": 8}
    assert sweep(**keys, known_failure={"op": "any"}).verdict == "pass"
    assert sweep(**keys, known_failure={"op": "any", "phase": "backward"}).verdict == "fail"


@pytest.mark.slow(ci=True)
def test_calls_that_cannot_run_are_counted_with_their_reasons(calls, tmp_path):
    unsupported = {
        "paddle.zeros(list[100000,100000,], )": "more than 1,000,000 elements",
        call("sin", 2000, 2000): "more than 1,000,000 elements",
        call("no_such_function", 2): "not one of this Paddle's tensor functions",
        f'paddle.save(Tensor([2],"float32"), "{tmp_path}/written", )': "not one of this Paddle's",
        f'paddle.utils.download.os.mkdir("{tmp_path}/written", )': "not one of this Paddle's",
        'paddle.matmul(Tensor([2, 3],"float32"), Tensor([4, 5],"float32"), )': "eager mode raised ValueError",
        f'paddle._C_ops.save(Tensor([2],"float32"), "{tmp_path}/written", )': "private",
        f'paddle.vision.ops.read_file("{__file__}", )': "not one of this Paddle's",
        "paddle.rand(list[2,], )": "random",
        call("sin", 0): "empty",
    }
    for line, reason in unsupported.items():
        row = calls(line)
        assert (row.verdict, row.cases.passed) == ("error", 0) and reason in row.message, line
    mistakes = [line for line, reason in unsupported.items() if "not one" in reason or reason == "private"]
    row = calls(*SINES, *(line for line in unsupported if line not in mistakes))
    assert (row.verdict, row.cases.passed, row.cases.unsupported) == ("pass", 24, 5)
    row = calls(*SINES, *mistakes)
    assert (row.verdict, row.cases.passed, "calls.txt, line 25: " in row.message) == ("error", 24, True)
    assert not (tmp_path / "written").exists()


@pytest.mark.slow(ci=True)
def test_traced_calls_get_inputs_that_they_can_use(calls):
    row = calls(
        call("log", 4, 3),
        call("acosh", 4),
        'paddle.gather(Tensor([5, 3],"float32"), Tensor([7],"int64"), axis=1, )',
        'paddle.Tensor.__floordiv__(Tensor([6],"int32"), Tensor([6],"int32"), )',
        'paddle.Tensor.__setitem__(Tensor([4, 3],"float32"), slice(1,3,None), 0.5, )',
        'paddle.split(Tensor([4, 3],"float64"), 2, )',
        # In training, to_static itself gets the gradient of that assignment wrong.
        mode="eval",
    )
    assert (row.verdict, row.cases.passed, row.cases.set_aside) == ("pass", 6, [])


@pytest.mark.slow(ci=True)
def test_a_bad_line_is_named_and_keeps_the_others_from_passing(calls):
    row = calls(SINES[0], "", "paddle.sin(Tensor([2]")
    assert (row.verdict, row.cases.passed) == ("error", 1) and "calls.txt, line 3:" in row.message


@pytest.mark.slow(ci=True)
def test_a_compiler_that_is_missing_or_makes_no_kernel_never_passes(calls):
    idle = {"candidate_env": {"PYTHONPATH": STAND_INS, "STAND_IN_CINN": "idle"}}
    assert [calls(*SINES, candidate="cinn", **keys).status for keys in ({}, idle)] == ["not_compiled"] * 2


@pytest.mark.slow
def test_a_fault_is_marked_new_against_the_base(tmp_path, paddle_python):
    models = [{"name": "sweep", "ops": ["nearest_interp", "softplus"], "cases_per_op": 12}]
    write_config(tmp_path, models, candidate="onednn")
    cinn_diff("run", "--out", "out", "--base-python", paddle_python("3.2.2"), cwd=tmp_path)
    (row,) = read_results(tmp_path / "out/results.json").models
    found = {(fault.op, fault.symptom, fault.on_base) for fault in row.faults}
    assert {("pd_op.nearest_interp", "crash", "pass"), ("pd_op.softplus", "values", "fail")} <= found


@pytest.mark.slow(ci=True)
def test_explore_keeps_its_findings_when_interrupted(tmp_path):
    arguments = ["explore", "--candidate=prim", "--ops=any", "--minutes=10", "--jobs=1", "--out=out"]
    with subprocess.Popen(command(*arguments), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        assert any("found pd_op.any" in line for line in running.stderr)
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 1
    (row,) = read_results(tmp_path / "out/results.json").models
    (fault, *_) = (fault for fault in row.faults if fault.op == "pd_op.any")
    assert (tmp_path / "out" / fault.repro).exists() and "paddle.any(" in (
        tmp_path / "out/report.md"
    ).read_text()


@pytest.mark.slow(ci=True)
def test_explore_reruns_the_graphs_that_it_is_given_and_needs_a_limit(tmp_path):
    arguments = [
        "explore",
        "--baseline=eager",
        "--candidate=static",
        "--mode=eval",
        "--ops=relu",
        "--out=out",
    ]
    assert cinn_diff(*arguments, "--count=5", "--again=graph 9/1/tanh", cwd=tmp_path).returncode == 0
    (row,) = json.loads((tmp_path / "out/results.json").read_text())["models"]
    assert (row["cases"]["passed"], row["cases"]["again"]) == (6, {"graph 9/1/tanh": "pass"})
    done = cinn_diff(*arguments, cwd=tmp_path)
    assert (done.returncode, "--count" in done.stderr) == (2, True)
