"""Paddle's own Python route to CINN, with only its C++ entry points replaced. Real CINN does not run here."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml

from cinn_diff.core.compare.noise_check import UNBIASED_VARIANCE
from cinn_diff.core.search.blame import Blame, blame
from cinn_diff.report.plain_lines import diff_line
from cinn_diff.runner.cases.batch import check_batch
from cinn_diff.runner.cases.shared_row import SharedRow
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.capture import capture, identify
from cinn_diff.runner.stages.code_diff import compiled
from cinn_diff.runner.stages.job import Job
from cinn_diff.runner.stages.run_task import Depth, run_task
from cinn_diff.worker.exceptions import as_failure
from tests.engine.conftest import PYTHON
from tests.engine.support import (
    PREAMBLE,
    STAND_INS,
    TESTS,
    cinn_diff,
    classified,
    rows_in,
    write_config,
    write_model,
)

pytestmark = pytest.mark.any_paddle
FORWARD = "h = paddle.tanh(self.fc(x))\nh = paddle.exp(h)\nreturn h * x + F.gelu(h)"
TWO_BUILDS = """
import json, pickle, sys
from cinn_diff.worker.pipelines.build import BuildRequest
from cinn_diff.worker.replay.replayer import Replayer

workload, replayer = pickle.load(sys.stdin.buffer), Replayer(print)
order = BuildRequest(replayer.program(workload), workload)
print(json.dumps([replayer.build_and_run(order)[0].code() for _ in range(2)]))
"""


def stand_in(behaviour, **more):
    return {"candidate": "cinn", "env": {"PYTHONPATH": STAND_INS, "STAND_IN_CINN": behaviour, **more}}


def test_a_build_without_cinn_is_not_compiled_and_says_what_to_install(tmp_path, job, task):
    if identify(task(builtin="lenet"), job.pool).cinn:
        pytest.skip("this build has CINN")
    write_config(tmp_path, [{"name": "net", "builtin": "lenet"}], candidate="cinn")
    done = cinn_diff("run", cwd=tmp_path, env={"FLAGS_use_cinn": "1"})
    row = rows_in(tmp_path / "cinn-diff-out")["net"]
    assert (done.returncode, row["status"]) == (2, "not_compiled")
    assert "Install paddlepaddle-gpu" in row["message"]


def test_only_the_candidate_reaches_cinn_decomposed_and_under_the_bots_flags(tmp_path, check):
    log = tmp_path / "programs.jsonl"
    keys = stand_in("healthy", STAND_IN_LOG=str(log), FLAGS_use_cinn="1", FLAGS_enable_cinn_kernel_cache="1")
    row = check(file=write_model(tmp_path, FORWARD), mode="train", deny_ops=["sum"], **keys)
    assert row.status == "pass", (row.message, row.log_tail)
    assert row.rewrites > 3

    forward, backward = map(json.loads, log.read_text().splitlines())
    assert "pd_op.erf" in forward["ops"]
    assert not {"pd_op.gelu", "pd_op.gelu_grad"} & {*forward["ops"], *backward["ops"]}
    env = forward["env"]
    assert (env["FLAGS_cudnn_deterministic"], env["NVIDIA_TF32_OVERRIDE"]) == ("1", "0")
    assert (env["FLAGS_enable_cinn_kernel_cache"], env["FLAGS_deny_cinn_ops"]) == ("0", "sum")
    assert "FLAGS_use_cinn" not in env


@pytest.mark.slow(ci=True)
def test_the_flag_takes_op_names_as_the_config_does(tmp_path):
    log = tmp_path / "programs.jsonl"
    keys = stand_in("healthy", STAND_IN_LOG=str(log))
    write_config(tmp_path, [{"name": "net", "file": write_model(tmp_path, FORWARD), **keys}])
    cinn_diff("run", "--deny-ops", "cinn_op.exp; pd_op.tanh", cwd=tmp_path)
    assert json.loads(log.read_text())["env"]["FLAGS_deny_cinn_ops"] == "exp;tanh"


def test_no_kernel_is_no_pass(tmp_path, check):
    row = check(file=write_model(tmp_path, FORWARD), **stand_in("idle"))
    assert (row.status, row.verdict) == ("not_compiled", "error")
    assert "no kernel" in row.message


def test_a_known_failure_does_not_cover_the_lack_of_kernels(tmp_path, check):
    model = write_model(tmp_path, "return x + paddle.linalg.norm(x - 2, float('inf'), axis=1, keepdim=True)")
    row = check(file=model, known_failure={"op": "p_norm"}, **stand_in("idle"))
    assert (row.status, row.verdict) == ("not_compiled", "error")


@pytest.mark.slow(ci=True)
def test_a_wrong_kernel_is_put_down_to_generated_code_with_the_op_to_deny(tmp_path, diagnose, job):
    row = diagnose(file=write_model(tmp_path, FORWARD), **stand_in("codegen"))
    fault = row.first_failing_op
    assert (row.status, fault.slice) == ("mismatch", ["pd_op.exp"])
    assert (fault.stage, fault.deny_ops, fault.repro) == ("generated code", "exp", "model/repro.py")
    assert fault.kernel == "fn_exp_0"
    assert fault.files == [
        "model/ir/after.ir",
        "model/ir/before.ir",
        "model/ir/fusion_op_programs.py",
        "model/ir/generated.cu",
    ]
    assert "pd_op.exp" in (job.plan.out / "model/ir/before.ir").read_text()


@pytest.mark.slow
def test_a_one_file_test_reaches_cinn_and_refuses_a_paddle_without_it(tmp_path):
    """The stand-in comes from the shell here, since such a test gets none of the config's variables."""
    write_config(
        tmp_path, [{"name": "net", "file": write_model(tmp_path, "return x.exp()")}], candidate="cinn"
    )
    cinn_diff("run", "--out", "out", cwd=tmp_path, env=stand_in("codegen")["env"])
    test = tmp_path / "out" / rows_in(tmp_path / "out")["net"]["first_failing_op"]["test"]

    def run(env):
        return subprocess.run([sys.executable, test], env=os.environ | env, capture_output=True, text=True)

    assert "Not equal to tolerance" in run(stand_in("codegen")["env"]).stderr
    assert run(stand_in("healthy")["env"]).returncode == 0
    assert "This Paddle has no CINN" in run({}).stderr
    assert "Not equal to tolerance" in run(stand_in("codegen", FLAGS_use_cinn="1")["env"]).stderr
    assert "No GPU is in use" in run(stand_in("codegen", STAND_IN_NO_GPU="1")["env"]).stderr


@pytest.mark.slow
def test_a_wrong_graph_pass_survives_fallback_and_no_denial_cures_it(tmp_path, diagnose):
    fault = diagnose(file=write_model(tmp_path, FORWARD), **stand_in("passes")).first_failing_op
    assert (fault.op, fault.stage, fault.deny_ops) == ("pd_op.exp", "graph passes", None)


@pytest.mark.slow
def test_a_real_fault_of_a_decomposition_rule_is_put_down_to_that_stage(tmp_path, diagnose):
    model = write_model(
        tmp_path, "return x + paddle.linalg.norm(self.fc(x) - 2, float('inf'), axis=1, keepdim=True)"
    )
    fault = diagnose(file=model, **stand_in("healthy")).first_failing_op
    assert (fault.op, fault.stage) == ("pd_op.p_norm", "decomposition")


@pytest.mark.parametrize(
    ("behaviour", "stage"), [("layout", "auto-layout"), ("recompute", "auto-recompute"), ("fragile", None)]
)
@pytest.mark.slow
def test_a_stage_is_named_only_by_a_probe_that_fails_in_the_same_way(tmp_path, job, task, behaviour, stage):
    made = task(file=write_model(tmp_path, "return x.exp()"), mode="train", **stand_in(behaviour))
    with classified(job, made) as run:
        located = run.classified.findings[0].located
        prober = run.captured.replays[0].prober
        assert blame(prober, located.nodes, made.setup.baseline, lambda: False) == Blame()
        assert blame(prober, located.nodes, made.setup.baseline).stage == stage


@pytest.mark.slow(ci=True)
def test_a_wrong_inferred_shape_is_named_before_cinn_sees_it_and_its_test_needs_no_cinn(
    tmp_path, diagnose, job
):
    log = tmp_path / "programs.jsonl"
    log.touch()
    model = write_model(tmp_path, "return x.masked_fill(paddle.stack([x, -x]) > 0, 1.0).exp()")
    fault = diagnose(file=model, **stand_in("healthy", STAND_IN_LOG=str(log))).first_failing_op
    assert (fault.op, fault.symptom, fault.stage) == (
        "pd_op.masked_fill",
        "inferred_shape",
        "shape inference",
    )
    assert "pd_op.masked_fill" not in log.read_text()
    done = subprocess.run([sys.executable, job.plan.out / fault.test], capture_output=True, text=True)
    assert "WrongShape: pd_op.masked_fill" in done.stderr


@pytest.mark.slow(ci=True)
def test_a_kernel_that_writes_nothing_meets_filled_memory(tmp_path, job, task):
    model = write_model(tmp_path, "return (x - 200).exp()", inputs="[np.ones((512, 1024), 'float32')]")
    with classified(job, task(file=model, **stand_in("unwritten"))) as run:
        check = run.captured.replays[0]
        second = check.prober.run_candidate(check.extractor.whole(), twice=True)
        assert all(np.isnan(array).all() for array in {**second.tensors, **second.varied}.values())


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        ("NVRTC compilation failed: identifier var_3 is undefined", "crash"),
        ("Cannot find cuda include path.", "error"),
        ("CUDA Driver Error: cuModuleLoadData failed with error: out of memory", "error"),
    ],
)
@pytest.mark.slow(ci=True)
def test_a_compile_error_has_its_logged_cause_whether_it_raises_or_aborts(tmp_path, check, cause, status):
    model = write_model(tmp_path, "return x.tanh().exp()")
    row = check(file=model, **stand_in("uncompilable", STAND_IN_CAUSE=cause))
    assert (row.status, cause in row.message) == (status, True)
    assert [fault.slice for fault in row.faults] == [["pd_op.exp"]] * (status == "crash")


def test_an_illegal_address_has_one_signature_whoever_reports_it():
    driver = "(Fatal) CUDA Driver Error: cuLaunchKernel failed: an illegal memory access was encountered"
    runtime = "(External) CUDA error(700), an illegal memory access was encountered."
    assert as_failure(SystemError(driver)).signature == as_failure(OSError(runtime)).signature


@pytest.mark.slow(ci=True)
def test_an_op_that_is_left_to_a_plain_kernel_is_listed(tmp_path, job, task):
    model = write_model(tmp_path, "return x.exp() + x.sin()")
    with classified(job, task(file=model, **stand_in("healthy"))) as run:
        plain = run.calls[1].comparison.compile_stats.plain_ops
    assert ("pd_op.sin" in plain, "pd_op.exp" in plain) == (True, False)


@pytest.mark.slow(ci=True)
def test_cudnns_running_variance_is_accepted_and_nothing_wider(tmp_path, check):
    inputs = "[np.random.randn(2, 8, 2, 2).astype('float32')]"
    model = write_model(tmp_path, "return self.norm(x)", "self.norm = nn.BatchNorm2D(8)", inputs)
    row = check(file=model, mode="train", **stand_in("healthy"))
    assert (row.status, UNBIASED_VARIANCE in row.notes) == ("pass", True), row.message
    wider = check(file=model, mode="train", **stand_in("healthy", STAND_IN_VARIANCE_FACTOR="1.5"))
    assert (wider.status, wider.mismatch.tensor) == ("mismatch", "updated norm._variance")


@pytest.mark.parametrize(
    "error", ["CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY"]
)
@pytest.mark.slow(ci=True)
def test_a_library_that_runs_out_of_memory_is_not_the_compilers_fault(tmp_path, check, plant, error):
    row = check(file=write_model(tmp_path, FORWARD), **plant(kind="raise", op="pd_op.exp", message=error))
    assert (row.status, "out of memory" in row.message) == ("error", True)


@pytest.mark.slow
def test_timing_is_of_what_users_run_in_a_process_that_no_row_has_warmed(tmp_path, diagnose):
    log, events = tmp_path / "programs.jsonl", tmp_path / "events"
    keys = stand_in("healthy", STAND_IN_LOG=str(log), STAND_IN_EVENTS=str(events))
    model = write_model(tmp_path, "return F.dropout(self.fc(x).exp(), 0.5, training=True)")
    row = diagnose(file=model, speed={"enabled": True, "rounds": 10}, deny_ops="reduce_sum", **keys)
    assert row.speed.rounds == 10, (row.message, row.notes)
    checked, timed = map(json.loads, log.read_text().splitlines())
    assert ("pd_op.dropout" in checked["ops"], "pd_op.dropout" in timed["ops"]) == (False, True)
    assert {"FLAGS_cudnn_deterministic", "NVIDIA_TF32_OVERRIDE"} & {*timed["env"]} == set()
    assert checked["pid"] != timed["pid"]
    assert checked["env"]["FLAGS_deny_cinn_ops"] == "sum"
    assert "empty_cache" in events.read_text()


@pytest.mark.slow(ci=True)
def test_a_slice_keeps_the_bounds_and_equalities_of_its_unknown_dimensions(tmp_path, job, task):
    log = tmp_path / "programs.jsonl"
    model = write_model(tmp_path, "return x.sin() * x.cos()")
    # SOT cannot trace while the CPU poses as a GPU.
    posing = stand_in("healthy", STAND_IN_LOG=str(log))["env"]
    made = task(
        file=model, full_graph=False, batch_sizes=[4, 7], dynamic=True, candidate="cinn", candidate_env=posing
    )
    with run_task(made, job, Depth.CLASSIFY) as runs:
        assert runs[-1].calls, runs[-1].result.message
        check = runs[-1].captured.replays[0]
        assert check.prober.probe(check.extractor.nodes[-1:]).outcome == "good"
    *_, whole, sliced = map(json.loads, log.read_text().splitlines())
    assert ("pd_op.reshape" in whole["ops"], sliced["ops"].count("pd_op.reshape") > 0) == (False, True)
    assert [name for name, _ in sliced["bounds"]] == ["x0", "x1"]


@pytest.mark.slow(ci=True)
def test_check_layer_computes_its_reference_without_tf32_and_puts_it_back(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"""{PREAMBLE}import cinn_diff

seen = []

class Net(nn.Layer):
    def forward(self, x):
        seen.append(paddle.base.core.get_cudnn_switch())
        return F.gelu(x)

cinn_diff.check_layer(Net(), [paddle.randn([4])], candidate="prim")
print(set(seen), paddle.base.core.get_cudnn_switch())
"""
    )
    env = os.environ | stand_in("healthy")["env"]
    done = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.endswith("{False} True\n"), done.stderr


@pytest.mark.slow
def test_the_pr_suite_passes_with_every_worker_posing_as_cuda(tmp_path):
    suite = yaml.safe_load((TESTS.parent / "examples/pr-suite.yml").read_text())
    models = [model for model in suite["models"] if "builtin" in model and "amp" not in model]
    write_config(tmp_path, models, **stand_in("healthy"))
    done = cinn_diff("run", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert UNBIASED_VARIANCE in rows_in(tmp_path / "cinn-diff-out")["resnet50"]["notes"]


@pytest.mark.slow(ci=True)
def test_a_build_gives_its_own_groups_and_kernels_without_the_counters_of_its_process(tmp_path, job, task):
    made = task(file=write_model(tmp_path, "return x.tanh().exp()"), **stand_in("healthy"))
    with classified(job, made) as run:
        check, pipeline = run.captured.replays[0], replace(made.candidate, keeps_code=True)
        workload = replace(check.runner.workload(check.extractor.whole(), pipeline, tmp_path), with_code=True)
        done = subprocess.run(
            [sys.executable, "-c", TWO_BUILDS],
            input=pickle.dumps(workload),
            env=job.pool.environment(pipeline),
            capture_output=True,
        )
    first, second = json.loads(done.stdout.splitlines()[-1])
    assert (first, first.count("fusion:"), first.count("__global__")) == (second, 2, 2)
    assert "  pd_op.exp input_types" in first
    assert "var_0[i_1] = cinn_nvgpu_exp_fp32(var_0[i_1])" in first


@pytest.mark.slow(ci=True)
def test_the_kernels_of_a_pack_are_compared_and_a_lone_case_is_the_example(tmp_path, job, task):
    python = tmp_path / "base-python"
    python.write_text(f'#!/bin/sh\nSTAND_IN_CINN=codegen exec {PYTHON} "$@"\n')
    python.chmod(0o755)
    made = task(ops=["exp", "tanh"], cases_per_op=3, mode="eval", **stand_in("healthy"))
    row = SharedRow(made, made.cases)
    with open_pool(str(python)) as base:
        check_batch(row, Job(job.plan, job.pool, base, job.device_lock), row.next_batch())
    found = row.row.base_diff
    assert (row.row.verdict, found.ops, found.code_changed) == ("pass", ["exp"], 2)
    assert diff_line(found).startswith("Of 2 op cases and 1 pack under cinn, 2 changed code (exp, ")
    assert any(line.startswith("-") and "* 1.05" in line for line in found.changes[0].diff)


@pytest.mark.slow(ci=True)
def test_a_schedule_case_whose_reduction_is_left_to_a_plain_kernel_does_not_count(job, task):
    made = task(schedules=["thread-reduce"], deny_ops=["sum"], **stand_in("healthy"))
    row = SharedRow(made, made.cases)
    check_batch(row, job, row.next_batch())
    assert "cinn left its sum to a plain kernel" in [entry.reason for entry in row.row.cases.set_aside]
    assert len(row.compared) == row.row.cases.passed < row.row.cases.total


@pytest.mark.slow(ci=True)
def test_a_compile_for_the_code_diff_that_times_out_is_not_repeated(tmp_path, job, task, plant, monkeypatch):
    keys = {"timeout": {"compile": 3}, **plant(kind="hang", op="pd_op.sin")}
    made = task(file=write_model(tmp_path, "return x.sin()"), **keys)
    with capture(made, job.pool) as (row,):
        (replay,) = row.replays
        requests, ask = [], replay.runner.ask
        monkeypatch.setattr(
            replay.runner, "ask", lambda *arguments: requests.append(arguments) or ask(*arguments)
        )
        result = compiled(replay, replay.extractor.whole(), made.candidate)
    assert result.results == "timeout"
    assert len(requests) == 1
