import pytest

from cinn_diff.runner.processes import locked_pool
from tests.engine.support import STAND_INS, cinn_diff, write_config


def findings(done):
    return {line[6:].partition(":")[0]: line[:4].strip() for line in done.stdout.splitlines()}


@pytest.mark.slow
def test_a_cpu_runner_is_fit_for_a_cpu_config(tmp_path):
    write_config(tmp_path, [{"name": "net", "builtin": "lenet", "candidate": "onednn"}])
    found = findings(cinn_diff("doctor", cwd=tmp_path))
    del found["Disk"]
    assert found == dict.fromkeys(
        ["Paddle", "GPU", "CINN", "Small model under onednn", "Planted difference"], "ok"
    )


@pytest.mark.slow
def test_a_runner_without_a_gpu_is_unfit_for_cinn_but_still_proves_the_engine(tmp_path):
    done = cinn_diff("doctor", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    found = findings(done)
    assert (done.returncode, found["GPU"], found["Pipeline cinn"]) == (2, "FAIL", "FAIL")
    assert found["Planted difference"] == "ok"


NEED_CINN = [
    *(f"Probe for {name}" for name in ("decomposition", "fusion fallback", "auto-layout", "auto-recompute")),
    *("Probe for CSE", "Probe for the front end"),
    *("Probe for accuracy check", "Deny list"),
]
ANYWHERE = [
    "Compilation",
    "Batch norm",
    "Repeatability",
    "Memory",
    "Dumps",
    "Compiled code",
    "Dynamic shapes",
    "Sweep",
]


@pytest.mark.slow
def test_the_full_check_says_what_held_and_what_it_skipped(tmp_path):
    done = cinn_diff("doctor", "--full", "--candidate", "prim", cwd=tmp_path)
    found = findings(done)
    assert [found[name] for name in ANYWHERE] == ["ok"] * 8, done.stdout
    assert [found[name] for name in (*NEED_CINN, "AMP", "Rounding in float16")] == ["skip"] * 10
    assert "skip  Deny list: it needs CINN" in (tmp_path / "cinn-diff-doctor.md").read_text()


@pytest.mark.slow
def test_the_full_check_reports_a_probe_that_a_healthy_model_fails(tmp_path):
    env = {"PYTHONPATH": STAND_INS, "STAND_IN_CINN": "healthy", "STAND_IN_BROKEN_FALLBACK": "1"}
    done = cinn_diff("doctor", "--full", cwd=tmp_path, env=env)
    found = findings(done)
    assert [found[name] for name in NEED_CINN] == ["ok", "FAIL", *["ok"] * 6], done.stdout


def test_it_holds_one_gpu_as_a_job_does(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_DIFF_LOCK_DIR", str(tmp_path))
    monkeypatch.setattr(locked_pool, "visible_gpus", lambda: ["GPU-a", "GPU-b"])
    with locked_pool.open_locked_pool("python") as first, locked_pool.open_locked_pool("python") as second:
        assert (first.gpu, second.gpu) == ("GPU-a", "GPU-b")
