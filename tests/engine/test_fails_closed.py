"""Each check in turn is made unable to finish, and no such row passes."""

import random
from importlib import import_module

import pytest

from cinn_diff.core.results import Results
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.stages.job import Job, RunPlan
from cinn_diff.runner.suites import suite
from tests.engine.support import STAND_INS, write_model

# It needs every check: it has an epsilon, a branch and a discrete op, and it magnifies rounding.
FORWARD = """
    h = self.norm(self.fc(x))
    if x.sum() > 1000:
        h = h.tanh()
    return h, (x * 3).argmax(-1), paddle.sin(1e5 * F.softmax(x * 2))
"""
# The function during which each check is troubled.
CHECKS = {
    "capture": "runner.stages.capture._record",
    "eager": "runner.stages.run_task.validate",
    "results": "runner.stages.compare.compare_whole_graph",
    "windows": "core.compare.verdict.check_windows",
    "hidden_floats": "core.compare.verdict._with_hidden_floats",
    "second_inputs": "runner.stages.compare.compare_second_inputs",
    "small_inputs": "runner.stages.other_inputs.compare_alone",
    "branches": "runner.stages.compare.compare_branch",
    "speed": "runner.stages.timing.measure_speed",
}
# Timing reads no values. A branch may be guarded against the inputs, which the baseline then shows by NaNs.
NO_DATA = ("speed", "branches")
# This pair takes over a minute, so .ci/run leaves it out.
LONGEST = ("hidden_floats", "dies")
TROUBLES = [
    pytest.param(
        check, trouble, marks=pytest.mark.slow if (check, trouble) == LONGEST else pytest.mark.slow(ci=True)
    )
    for check in CHECKS
    for trouble in ("dies", "raises", "gives NaN", "has a bug")
    if trouble != "gives NaN" or check not in NO_DATA
]


@pytest.fixture(scope="module")
def trouble_file(tmp_path_factory):
    return tmp_path_factory.mktemp("trouble") / "trouble"


@pytest.fixture
def run(job, task, tmp_path, trouble_file):
    trouble_file.write_text("")
    made = task(
        file=write_model(tmp_path, FORWARD, "self.norm = nn.LayerNorm(8)"),
        env={"PYTHONPATH": f"{STAND_INS}/trouble", "TROUBLE": str(trouble_file)},
        baseline_env={"TROUBLED_SIDE": "baseline"},
        candidate_env={"TROUBLED_SIDE": "candidate"},
        speed={"enabled": True, "rounds": 10, "max_first_call": 600},
    )
    # With no time to search, a failing row costs few processes.
    own = Job(RunPlan(tmp_path / "out", job.plan.python, SearchBudget(0)), job.pool, None, job.device_lock)
    return lambda: suite._do(own, made, None, ()).rows[0]


@pytest.mark.slow(ci=True)
def test_without_trouble_every_check_passes(run):
    row = run()
    assert row.verdict == "pass", row.message
    made = {name: outcome for name, outcome in row.checks.items() if name != "later_steps"}
    assert made == dict.fromkeys([*CHECKS, "compiled"], "passed")


@pytest.mark.parametrize(("check", "trouble"), TROUBLES)
def test_a_check_that_cannot_finish_never_passes(run, trouble_file, monkeypatch, check, trouble):
    module, _, name = f"cinn_diff.{CHECKS[check]}".rpartition(".")
    real = getattr(import_module(module), name)
    side = random.Random(f"{check} {trouble}").choice(["baseline", "candidate"])
    if check in ("capture", "eager"):
        side = "baseline"
    elif check == "results" or (check, trouble) == ("branches", "raises"):
        side = "candidate"

    def troubled(*arguments):
        if trouble == "has a bug":
            raise KeyError(check)
        trouble_file.write_text(f"{'both' if trouble == 'gives NaN' else side} {trouble}")
        try:
            return real(*arguments)
        finally:
            trouble_file.write_text("")

    monkeypatch.setattr(f"{module}.{name}", troubled)
    row = run()
    assert Results([row]).verdict != "pass", row.checks
    # The capture also compares with eager mode, and may report its trouble there.
    outcomes = {row.checks[name] for name in (check, *(["eager"] if check == "capture" else []))}
    assert outcomes & {"failed", "unresolved"}, row.checks
