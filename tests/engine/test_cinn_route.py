"""Paddle's own Python route to CINN, with only its C++ entry points replaced. Real CINN does not run here."""

import json

import pytest

from cinn_diff.runner.model_check import identify
from tests.engine.support import STAND_INS, cinn_diff, rows_in, write_config, write_model

pytestmark = pytest.mark.any_paddle
FORWARD = "h = paddle.tanh(self.fc(x))\nh = paddle.exp(h)\nreturn h * x + F.gelu(h)"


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


def test_a_known_failure_does_not_excuse_the_lack_of_kernels(tmp_path, check):
    model = write_model(tmp_path, "return x + paddle.linalg.norm(x - 2, float('inf'), axis=1, keepdim=True)")
    row = check(file=model, known_failure={"op": "p_norm"}, **stand_in("idle"))
    assert (row.status, row.verdict) == ("not_compiled", "error")


def test_a_wrong_kernel_is_put_down_to_generated_code_with_the_op_to_deny(tmp_path, diagnose, job):
    row = diagnose(file=write_model(tmp_path, FORWARD), **stand_in("codegen"))
    fault = row.first_failing_op
    assert (row.status, fault.slice) == ("mismatch", ["pd_op.exp"])
    assert (fault.stage, fault.deny_ops, fault.repro) == ("generated code", "exp", "model/repro.py")
    assert fault.files == ["model/ir/after.ir", "model/ir/before.ir", "model/ir/generated.cu"]
    assert "pd_op.exp" in (job.plan.out / "model/ir/before.ir").read_text()


def test_a_wrong_graph_pass_survives_fallback_and_no_denial_cures_it(tmp_path, diagnose):
    fault = diagnose(file=write_model(tmp_path, FORWARD), **stand_in("passes")).first_failing_op
    assert (fault.op, fault.stage, fault.deny_ops) == ("pd_op.exp", "graph passes", None)


def test_a_real_fault_of_a_decomposition_rule_is_put_down_to_that_stage(tmp_path, diagnose):
    model = write_model(
        tmp_path, "return x + paddle.linalg.norm(self.fc(x) - 2, float('inf'), axis=1, keepdim=True)"
    )
    fault = diagnose(file=model, **stand_in("healthy")).first_failing_op
    assert (fault.op, fault.stage) == ("pd_op.p_norm", "decomposition")
