"""What the speed stats hold. How well they measure is a benchmark's question."""

import itertools

import pytest

from cinn_diff.runner.stages.run_task import run_model
from cinn_diff.runner.stages.timing import Side
from cinn_diff.wire.requests import ReplayRequest, TimeSteps
from tests.engine.support import cinn_diff, classified, rows_in, write_config, write_model

HEALTHY = "return F.gelu(self.fc(x))"


@pytest.mark.slow(ci=True)
def test_gates_fail_the_run_by_name_and_the_base_is_timed_too(tmp_path, paddle_python):
    gates = {"rounds": 10, "min_relative_speed": 1000, "max_first_call": 1e-9}
    write_config(
        tmp_path, [{"name": "net", "file": write_model(tmp_path, HEALTHY), "mode": "train"}], speed=gates
    )
    done = cinn_diff("run", "--out", "out", "--base-python", paddle_python("3.2.2"), cwd=tmp_path)
    row = rows_in(tmp_path / "out")["net"]
    speed = row["speed"]
    assert (done.returncode, row["status"]) == (1, "pass")
    assert [gate.partition(":")[0] for gate in speed["failed_gates"]] == [
        *["min_relative_speed"] * 2,
        "max_first_call",
    ]
    for ratio in (speed["relative"], speed["relative_to_base"]):
        assert 0 < ratio["low"] < ratio["value"] < ratio["high"]
    assert "min_relative_speed" in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize(
    ("candidate_seconds", "rounds", "fails", "undecided"),
    [([1.0], 10, False, False), ([1.2], 10, True, False), ([0.7, 1.4], 160, False, True)],
    ids=["equal", "slower", "erratic"],
)
def test_a_gate_in_doubt_gets_more_rounds_and_then_a_note(
    tmp_path, job, task, monkeypatch, candidate_seconds, rounds, fails, undecided
):
    # The steps really run; only the clock's readings are scripted.
    readings = {"baseline": itertools.repeat(1.0), "candidate": itertools.cycle(candidate_seconds)}
    real_ask = Side.ask

    def ask(side, place, request):
        seconds = real_ask(side, place, request)
        return next(readings[side.role]) if isinstance(request, TimeSteps) else seconds

    monkeypatch.setattr(Side, "ask", ask)
    row = run_model(
        task(
            file=write_model(tmp_path, HEALTHY),
            speed={"enabled": True, "rounds": 10, "min_relative_speed": 1},
        ),
        job,
    ).rows[0]
    assert (row.speed.rounds, bool(row.speed.failed_gates)) == (rounds, fails)
    assert any(f"undecided after {rounds} rounds" in note for note in row.notes) == undecided


def test_a_layer_that_compiles_again_for_the_same_shapes_is_flagged(tmp_path, diagnose):
    model = write_model(tmp_path, "self.gain += 0.5\nreturn F.gelu(x) * self.gain", "self.gain = 1.0")
    speed = diagnose(file=model, full_graph=False, speed=True).speed
    assert (speed.compilations, speed.recompilations, speed.failed_gates) == (2, 1, [])


def test_subgraphs_of_one_structure_share_a_build_but_not_their_results(tmp_path, job, task):
    init = "self.layers = nn.LayerList(nn.Linear(8, 8, bias_attr=False) for _ in range(4))"
    forward = (
        "for layer, gain in zip(self.layers, (1.5, 1.5, 1.5, 1.5000001)):\n    x = layer(x) * gain\nreturn x"
    )
    made = task(file=write_model(tmp_path, forward, init))
    with classified(job, made) as run:
        runner = run.captured.replays[0].runner
        extractor = runner.extractor
        answers = []
        for start in (2, 4, 6):
            workload = runner.workload(
                extractor.cut(extractor.nodes[start : start + 2]), made.candidate, job.pool.new_folder()
            )
            answers.append(runner.ask("candidate", made.candidate, ReplayRequest(workload)))
    assert [answer.compiled for answer in answers] == [True, False, True]
    first, second = (next(iter(answer.tensors.values())).read() for answer in answers[:2])
    assert not (first == second).any()
