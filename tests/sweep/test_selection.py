"""Rerunning part of a run."""

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import ModelResult, Results
from cinn_diff.formats.config_file import load_config
from cinn_diff.formats.results_file import read_results, write_results
from cinn_diff.runner.planning.selection import choose
from cinn_diff.runner.planning.tasks import tasks_for
from tests.engine.support import cinn_diff, write_config

MODELS = [
    {"name": "bert", "builtin": "bert"},
    {"name": "sweep", "ops": ["lerp", "sin"], "cases_per_op": 2},
    {"name": "more", "ops": ["sin"], "cases_per_op": 1},
]


def chosen_cases(folder, pattern):
    config = load_config(write_config(folder, MODELS))
    chosen = choose(config, [pattern])
    chosen.require_each_used(config, lambda model, only: tasks_for(model, folder, only=only))
    tasks = [
        t
        for model in config.models
        if chosen.holds(model)
        for t in tasks_for(model, folder, only=chosen.patterns(model))
    ]
    return [(task.rows[0], plan.label) for task in tasks for batch in task.cases.batches for plan in batch]


@pytest.mark.slow(ci=True)
def test_models_takes_an_op_or_a_label(tmp_path):
    assert chosen_cases(tmp_path, "lerp") == [("sweep", "lerp 0/0"), ("sweep", "lerp 0/1")]
    assert chosen_cases(tmp_path, "sin 0/0") == [("sweep", "sin 0/0"), ("more", "sin 0/0")]
    assert chosen_cases(tmp_path, "more[sin]") == [("more", "sin 0/0")]
    with pytest.raises(CannotJudge, match="no model, op or case named 'cos'"):
        chosen_cases(tmp_path, "cos")


@pytest.mark.slow(ci=True)
def test_a_partial_run_keeps_the_full_results_and_says_so(tmp_path):
    write_config(tmp_path, MODELS)
    out = tmp_path / "out"
    out.mkdir()
    write_results(Results([ModelResult("bert", "pass", tensors=1)]), out / "results.json")
    cinn_diff("run", "--models", "sin 0/0", "--out", out, cwd=tmp_path)
    assert [row.name for row in read_results(out / "results.full.json").models] == ["bert"]
    assert any("results.full.json" in note for note in read_results(out / "results.json").notes)


@pytest.mark.slow(ci=True)
def test_an_option_that_holds_one_value_cannot_be_given_twice():
    done = CliRunner().invoke(main, ["run", "--python", "a", "--python", "b"])
    assert (done.exit_code, "--python is given twice" in done.output) == (2, True)
