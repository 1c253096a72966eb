"""A `noise` row skips its windows only when an earlier run gave the very same results."""

from dataclasses import replace

import pytest

from cinn_diff.core.compare.verdict import PROOF_REUSED
from cinn_diff.runner.planning.search_budget import SearchBudget
from tests.engine.support import cinn_diff, classified_rows, rows_in, write_config, write_model

# Batch norm takes the shift out again, so that only rounding is left of the bias's gradient.
INIT = "self.norm = nn.BatchNorm1D(8)"
FORWARD = "return F.gelu(self.norm(self.fc(x) + 300.0))"


@pytest.fixture
def noisy(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_DIFF_CACHE_DIR", str(tmp_path / "cache"))
    return {"file": write_model(tmp_path, FORWARD, INIT), "mode": "train"}


@pytest.fixture
def run(job, task, noisy):
    def run_row(reuse_proofs=True, **keys):
        planned = replace(task(**noisy | keys), reuse_proofs=reuse_proofs)
        return classified_rows(job, planned, SearchBudget(3600))[0]

    return run_row


def test_a_second_run_reuses_the_proof_and_says_so(run):
    first = run()
    second = run()
    assert first.status == second.status == "noise"
    assert PROOF_REUSED not in first.notes
    assert PROOF_REUSED in second.notes
    assert second.noise == first.noise
    assert second.probes < first.probes
    assert PROOF_REUSED not in run(reuse_proofs=False).notes


@pytest.mark.parametrize("keys", [{"seed": 5}, {"candidate_env": {"FLAGS_call_stack_level": "1"}}])
def test_other_data_or_settings_need_a_new_proof(run, keys):
    run()
    row = run(**keys)
    assert row.status == "noise"
    assert PROOF_REUSED not in row.notes


def test_a_fault_that_comes_with_the_same_settings_is_caught(job, run, plant, tmp_path):
    fault = tmp_path / "fault.json"
    keys = plant()
    keys["candidate_env"]["PLANTED_FAULT"] = str(fault)
    fault.write_text("[]")
    run(**keys)
    assert PROOF_REUSED in run(**keys).notes

    fault.write_text('{"kind": "scale", "op": "pd_op.gelu"}')
    # A worker keeps its builds, as a new Paddle would not.
    job.pool.close()
    row = run(**keys)
    assert row.status == "mismatch"
    assert row.first_failing_op.op == "pd_op.gelu"


def test_a_damaged_or_foreign_entry_is_ignored(run, tmp_path):
    run(seed=5)
    foreign = next((tmp_path / "cache").glob("*.json.gz")).read_bytes()
    for entry in (tmp_path / "cache").glob("*.json.gz"):
        entry.unlink()
    run()
    for content in (foreign, foreign[:20]):
        for entry in (tmp_path / "cache").glob("*.json.gz"):
            entry.write_bytes(content)
        assert PROOF_REUSED not in run().notes


@pytest.mark.slow(ci=True)
def test_the_release_gate_proves_everything_afresh(noisy, tmp_path):
    write_config(tmp_path, [{"name": "net", **noisy}])
    for command, reuses in (("run", False), ("run", True), ("gate", False)):
        done = cinn_diff(command, "--out", "out", cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        assert (PROOF_REUSED in rows_in(tmp_path / "out")["net"]["notes"]) == reuses
