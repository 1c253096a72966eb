"""Odd files of calls, odd patterns and edited files."""

import io
import signal
import subprocess
import sys
import time

import pytest

from cinn_diff.cases.notation import BadLine, read_calls
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import ModelResult, Results
from cinn_diff.formats.config_file import load_config
from cinn_diff.runner.planning.file_digests import file_digests
from cinn_diff.runner.planning.shards import merge_results
from cinn_diff.runner.planning.tasks import tasks_for
from cinn_diff.runner.suites.options import RunOptions
from cinn_diff.runner.suites.run import _set_up_notes
from tests.engine.support import cinn_diff, command, write_config, write_model

SINE = 'paddle.sin(Tensor([2],"float32"), )'


@pytest.mark.parametrize("number", [f"complex({'9' * 400},1)", f"0x{'f' * 4000}"], ids=["complex", "hex"])
def test_a_huge_number_costs_its_own_line(number):
    (_, bad), (_, good) = read_calls(io.StringIO(f"paddle.full(list[2,], {number}, )\n{SINE}"))
    assert (isinstance(bad, BadLine), good) == (True, SINE)


def test_a_traced_call_has_one_label_for_good_however_it_is_spelt(tmp_path):
    spellings = [
        'paddle.sum(Tensor([2],"float32"), axis=0, keepdim=True)',
        "paddle.sum(Tensor([2], 'fp32'),keepdim=True,axis=0,)",
    ]
    labels = set()
    for line in spellings:
        (tmp_path / "calls.txt").write_text(line)
        (model,) = load_config(write_config(tmp_path, [{"name": "a", "calls": "calls.txt"}])).models
        labels |= {plan.label for batch in tasks_for(model, tmp_path)[0].cases.batches for plan in batch}
    assert labels == {"sum 793717d626"}


def test_a_skip_pattern_that_matches_nothing_is_reported(tmp_path):
    write_model(tmp_path, "return x")
    models = [
        {"name": "sweep", "ops": ["lerp"], "skip": {"lerp 0/1": "a", "lerb *": "b"}},
        {"name": "zoo", "file": "*.py", "skip": {"model.py": "a", "gone.py": "b"}},
    ]
    config = load_config(write_config(tmp_path, models))
    tasks = [task for model in config.models for task in tasks_for(model, tmp_path)]
    notes = _set_up_notes(config, tmp_path, tasks, RunOptions())
    assert [note.split("`")[1] for note in notes] == ["lerb *", "gone.py"]


@pytest.mark.parametrize("edited", ["calls.txt", "model.py"])
def test_merge_notices_an_edited_file(tmp_path, edited):
    (tmp_path / "calls.txt").write_text(SINE)
    models = [
        {"name": "calls.txt", "calls": "calls.txt"},
        {"name": "model.py", "file": write_model(tmp_path, "return x")},
    ]
    models = load_config(write_config(tmp_path, models)).models
    rows = [ModelResult(model.name, "pass", tensors=1) for model in models]
    before = Results(rows, file_digests=file_digests(models, tmp_path))
    (tmp_path / edited).write_text(
        (tmp_path / edited).read_text().replace("[2]", "[3]").replace("return x", "return -x")
    )
    after = Results([], file_digests=file_digests(models, tmp_path))
    with pytest.raises(CannotJudge, match="different model or calls files"):
        merge_results([before, after], None)


@pytest.mark.slow(ci=True)
def test_a_resume_that_is_stopped_while_it_starts_is_no_failure(tmp_path):
    write_config(tmp_path, [{"name": "model", "file": write_model(tmp_path, "return x.exp()")}])
    assert cinn_diff("run", cwd=tmp_path).returncode == 0
    python = tmp_path / "slow-python"
    python.write_text(f'#!/bin/sh\n: > {tmp_path}/started\nsleep 5\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    arguments = command("run", "--resume", "--python", python)
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        while not (tmp_path / "started").exists() and running.poll() is None:
            time.sleep(0.02)
        running.send_signal(signal.SIGTERM)
        assert (running.stderr.read(), running.wait(60)) == ("cinn-diff: interrupted\n", 2)
