import subprocess
import sys
from pathlib import Path

import pytest

import cinn_diff
from tests.engine.support import PREAMBLE, STAND_INS, write_training_script

WRONG = "h + paddle.linalg.norm(h - 3, float('inf'), axis=1, keepdim=True)"


def diff(env, **options):
    env.run_base_model()
    env.run_cinn_model()
    return cinn_diff.auto_diff(env.base_path, env.cinn_path, rtol=1e-3, atol=1e-3, **options)


@pytest.mark.slow
def test_a_healthy_script_gives_no_records_and_other_folders_are_left_alone(tmp_path):
    write_training_script(tmp_path)
    (tmp_path / "run.sh").write_text("python train.py")
    (tmp_path / "base").mkdir()
    (tmp_path / "base/mine.txt").write_text("keep")
    env = cinn_diff.Env(str(tmp_path / "run.sh"), None, None, candidate="prim", baseline="static")
    assert diff(env) == []
    assert (tmp_path / "base/mine.txt").read_text() == "keep"

    env.base_path = str(tmp_path / "base")
    with pytest.raises(cinn_diff.CannotJudge, match="did not write"):
        env.run_base_model()
    with pytest.raises(cinn_diff.CannotJudge, match="run_base_model"):
        cinn_diff.auto_diff(env.base_path, env.cinn_path)


@pytest.mark.slow
def test_a_miscompile_gives_a_record_and_the_default_needs_cinn(tmp_path):
    env = cinn_diff.Env(write_training_script(tmp_path, WRONG), steps=1)
    (record,) = diff(env, baseline="static", candidate="prim")
    assert (record["type"], record["event"]["op"]) == ("cluster_output_diff", "pd_op.p_norm")
    assert Path(record["event"]["repro"]).is_file()
    with pytest.raises(cinn_diff.CannotJudge, match="CINN"):
        cinn_diff.auto_diff(env.base_path, env.cinn_path)


@pytest.mark.slow
def test_the_environments_reach_the_script_and_the_compiler(tmp_path):
    script = write_training_script(tmp_path, "h.exp() * float(os.environ['GAIN'])", before="net.eval()")
    base_env = {"GAIN": 1, "PYTHONPATH": STAND_INS, "STAND_IN_CINN": "codegen"}
    env = cinn_diff.Env(script, base_env, {"GAIN": 2, "FLAGS_deny_cinn_ops": "exp"}, steps=1)
    # Denying exp takes the stand-in's wrong kernel away, which leaves what GAIN changed.
    (record,) = diff(env)
    assert "before any compiler" in record["event"]["message"]
    assert base_env == {"GAIN": 1, "PYTHONPATH": STAND_INS, "STAND_IN_CINN": "codegen"}


@pytest.mark.slow(ci=True)
def test_a_script_that_fails_raises(tmp_path):
    (tmp_path / "run.sh").write_text("echo no data; exit 7")
    with pytest.raises(cinn_diff.CannotJudge, match=r"status 7\.\nno data"):
        cinn_diff.Env(tmp_path / "run.sh").run_base_model()


@pytest.mark.parametrize(
    ("flag", "right"),
    [
        ("FLAGS_cudnn_deterministc", "FLAGS_cudnn_deterministic"),
        ("FLAGS_cinn_parallel_compile_size", "FLAGS_cinn_compile_thread_num"),
    ],
)
@pytest.mark.slow(ci=True)
def test_a_flag_from_old_instructions_gets_a_warning_with_the_right_one(tmp_path, flag, right):
    with pytest.warns(UserWarning, match=f"{flag} .*{right}"):
        cinn_diff.Env(tmp_path / "run.sh", None, {flag: "1"})


@pytest.mark.slow
def test_check_layer_works_inside_a_users_pytest(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        f"""{PREAMBLE}import cinn_diff

def test_healthy():
    layer = nn.Sequential(nn.Linear(8, 8, bias_attr=False), nn.BatchNorm1D(8), nn.GELU())
    layer.eval()
    row = cinn_diff.check_layer(layer, [paddle.randn([4, 8])], candidate="prim", mode="train")
    assert row.tensors == 7
    assert not layer.training and not layer[1]._mean.numpy().any()

def test_miscompiled():
    class Local(nn.Layer):
        def forward(self, h):
            return {WRONG}

    cinn_diff.check_layer(Local(), [paddle.randn([4, 8])], candidate="prim")
"""
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout, done.stdout
    assert "pd_op.p_norm (forward) at test_mine.py:" in done.stdout
