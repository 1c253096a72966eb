"""Globs, `skip`, `--models` and the limit on rows. None of it needs Paddle."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.core.errors import CannotJudge
from cinn_diff.core.results import ModelResult, Results
from cinn_diff.formats.config_file import parse_config
from cinn_diff.formats.results_file import read_results
from cinn_diff.report.comment import render_report
from cinn_diff.report.junit import render_junit
from cinn_diff.runner.planning.selection import choose
from cinn_diff.runner.planning.tasks import tasks_for


@pytest.fixture
def rows(tmp_path):
    for name in ("det/a.py", "det/b.py", "det/__init__.py", "ocr/deep/c.py", "odd[1].py"):
        (tmp_path / "cases" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cases" / name).touch()

    def of(models, *wanted):
        config = parse_config(f"models: [{models}]".encode(), "c.yml")
        chosen = choose(config, wanted)
        chosen.require_each_used(config, lambda model, _: tasks_for(model, tmp_path))
        tasks = [
            task for model in config.models if chosen.holds(model) for task in tasks_for(model, tmp_path)
        ]
        return {row: task.skip for task in chosen.of_rows(tasks) for row in task.rows}

    return of


def test_a_glob_gives_a_row_for_each_file_and_skips_part_of_them(rows):
    assert rows("{name: z, file: 'cases/*/**/*.py', skip: {'ocr/*': no GPU, 'z[det/b.py]': broken}}") == {
        "z[det/a.py]": None,
        "z[det/b.py]": "broken",
        "z[ocr/deep/c.py]": "no GPU",
    }


def test_names_follow_the_pattern_and_a_file_with_brackets_is_no_glob(rows):
    assert list(rows("{name: z, file: 'cases/**/c.py', batch_sizes: [1, 2]}")) == [
        "z[ocr/deep/c.py][batch=1]",
        "z[ocr/deep/c.py][batch=2]",
    ]
    assert list(rows("{name: z, file: 'cases/odd[1].py'}")) == ["z"]


def test_models_and_rows_are_chosen_by_pattern(rows):
    models = "{name: z, file: 'cases/**/*.py'}, {name: res1, builtin: bert}, {name: res2, builtin: bert}"
    assert list(rows(models, "res*,z[det/*]")) == ["z[det/a.py]", "z[det/b.py]", "res1", "res2"]
    with pytest.raises(CannotJudge, match="no row is named"):
        rows(models, "z[seg/*]")


@pytest.mark.parametrize("skip", ["true", "off", "''", "[a]", "{a: b}"])
def test_skip_needs_a_reason(rows, skip):
    with pytest.raises(CannotJudge, match=r"skip .*reason"):
        rows(f"{{name: a, builtin: bert, skip: {skip}}}")


def test_skipped_rows_are_listed_and_counted_and_are_no_evidence(tmp_path, monkeypatch):
    skipped = ModelResult("b", "skipped", message="it is broken")
    results = Results([ModelResult("a", "pass", tensors=1), skipped])
    report = render_report(results)
    assert (results.verdict, "1 skipped" in report, "`b`: it is broken" in report) == ("pass", True, True)
    assert 'skipped="1"' in render_junit(results)

    monkeypatch.chdir(tmp_path)
    Path("cinn-diff.yml").write_text(
        "models: [{name: a, builtin: bert, skip: slow}, {name: b, ops: all, skip: slow}]"
    )
    assert CliRunner().invoke(main, ["run", "--out", "out"]).exit_code == 2
    assert [row.status for row in read_results(Path("out/results.json")).models] == ["skipped"] * 2
    assert 'errors="1"' in Path("out/junit.xml").read_text()


def test_more_rows_than_the_reader_takes_are_refused_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(101):
        Path(f"m{number}.py").touch()
    listed = ", ".join(f"{{name: m{number}, builtin: bert}}" for number in range(101))
    for models in (listed, "{name: z, file: '*.py'}"):
        Path("cinn-diff.yml").write_text(f"batch_sizes: {list(range(1, 201))}\nmodels: [{models}]")
        done = CliRunner().invoke(main, ["run"])
        assert (done.exit_code, "20,200 rows" in done.output) == (2, True)
