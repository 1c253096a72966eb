"""A suite goes from red to green through `accept` and `skip`, and what is new stays red."""

import json
import shutil

import pytest

from cinn_diff.core.faults.classify import ALSO_ON_BASE
from cinn_diff.runner.processes.devices import ReadWriteLock
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.job import Job
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import STAND_INS, TESTS, cinn_diff, rows_in, write_config, write_model

WRONG = "return paddle.linalg.norm(self.fc(x) - 9, p=np.inf, axis=1)"
RIGHT = "return paddle.linalg.norm(self.fc(x), p=2, axis=1)"
COUNTED = "import os; print(os.getpid(), file=open({!r}, 'a'))"


def statuses(folder):
    return {name: (row["status"], row["known"]) for name, row in rows_in(folder / "out").items()}


@pytest.mark.slow
def test_accept_and_skip_make_a_glob_green_and_only_what_is_due_runs_again(tmp_path):
    (tmp_path / "zoo").mkdir()
    for name, forward in {"a": "return 1 / 0", "b": WRONG, "c": WRONG, "d": RIGHT}.items():
        write_model(tmp_path / "zoo", forward, COUNTED.format(str(tmp_path / f"{name}.runs")), name=name)
    zoo = {"name": "zoo", "file": "zoo/*.py"}
    write_config(tmp_path, [zoo], known_failures="known-failures.yml")
    assert cinn_diff("run", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 1
    b, c = (rows_in(tmp_path / "out")[f"zoo[{name}.py]"]["first_failing_op"] for name in "bc")
    assert b["test"] == c["test"]
    assert (tmp_path / "out" / c["test"]).exists()
    # The model that raised did not cost a new worker.
    runs_of_d = (tmp_path / "d.runs").read_text()
    assert set((tmp_path / "a.runs").read_text().split()) == set(runs_of_d.split())

    assert "zoo[a.py]" in cinn_diff("accept", "out", cwd=tmp_path).stdout
    write_config(tmp_path, [zoo | {"skip": {"a.py": "it divides by 0"}}], known_failures="known-failures.yml")
    shutil.copy(tmp_path / "zoo/b.py", tmp_path / "zoo/e.py")
    assert cinn_diff("run", "--out", "out", "--jobs", 1, "--failed", cwd=tmp_path).returncode == 1
    assert list(statuses(tmp_path).values()) == [
        ("skipped", False),
        *[("mismatch", True)] * 2,
        ("pass", False),
        ("mismatch", False),
    ]
    assert (tmp_path / "d.runs").read_text() == runs_of_d

    (tmp_path / "zoo/e.py").unlink()
    results = tmp_path / "out/results.json"
    before = results.read_text()
    other_build = json.loads(before)
    other_build["environment"]["build"] = "another"
    for text, options, words in ((before, ["--rtol", 1], "options"), (json.dumps(other_build), [], "build")):
        results.write_text(text)
        refused = cinn_diff("run", "--out", "out", "--resume", *options, cwd=tmp_path)
        assert (refused.returncode, words in refused.stderr, results.read_text()) == (2, True, text)
    results.write_text(before)
    assert cinn_diff("run", "--out", "out", "--resume", cwd=tmp_path).returncode == 0


@pytest.mark.slow(ci=True)
def test_a_known_failure_at_one_place_more_is_new(check, tmp_path):
    twice = write_model(tmp_path, f"{WRONG}, paddle.linalg.norm(x - 9, p=np.inf, axis=0)")
    rows = [check(file=twice, known_failure={"op": "p_norm", "places": places}) for places in (2, 1)]
    assert [(row.verdict, row.first_failing_op.known_reason) for row in rows] == [
        ("pass", ""),
        ("fail", None),
    ]


@pytest.mark.slow
def test_only_the_faults_that_the_base_has_too_are_expected(job, task, tmp_path, paddle_python):
    from_base = {"candidate": "onednn", "excuse_base_faults": True}
    softplus = "F.softplus(self.fc(x) * 3, threshold=1)"
    upsample = "F.interpolate(x.reshape([1, 2, 4, 4]), scale_factor=2)"
    with open_pool(str(paddle_python("3.2.2"))) as base:
        both = Job(job.plan, job.pool, base, ReadWriteLock())
        (old,) = run_model(task(file=write_model(tmp_path, f"return {softplus}"), **from_base), both).rows
        (new,) = run_model(
            task(file=write_model(tmp_path, f"return {softplus}, {upsample}", name="new"), **from_base), both
        ).rows
    assert (old.verdict, old.known, old.first_failing_op.known_reason) == ("pass", True, ALSO_ON_BASE)
    assert (new.verdict, [(fault.op, fault.known_reason) for fault in new.faults]) == (
        "fail",
        [("pd_op.nearest_interp", None), ("pd_op.softplus", ALSO_ON_BASE)],
    )


@pytest.mark.slow
def test_the_example_of_the_sweep_is_green_with_its_accepted_list(tmp_path):
    done = cinn_diff("run", "--config", TESTS.parent / "examples/cpu-sweep.yml", "--out", "out", cwd=tmp_path)
    assert (done.returncode, rows_in(tmp_path / "out")["sweep"]["known"]) == (0, True)


@pytest.mark.slow
def test_a_planted_fault_in_an_accepted_op_of_the_sweep_is_new(tmp_path):
    sweep = {"name": "sweep", "ops": ["p_norm"], "cases_per_op": 16, "mode": "eval"}
    write_config(tmp_path, [sweep], known_failures="known-failures.yml")
    assert cinn_diff("run", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 1
    cinn_diff("accept", "out", cwd=tmp_path)
    assert cinn_diff("run", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 0
    planted = {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps({"kind": "scale", "op": "pd_op.p_norm"})}
    write_config(tmp_path, [sweep], known_failures="known-failures.yml", candidate_env=planted)
    assert cinn_diff("run", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 1
    fault = rows_in(tmp_path / "out")["sweep"]["first_failing_op"]
    assert (fault["op"], fault["symptom"], fault["known_reason"]) == ("pd_op.p_norm", "values", None)
