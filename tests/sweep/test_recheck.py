"""From real regressions of Paddle 3.3.1 to the release, and the commit, that brought them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from cinn_diff.formats.results_file import read_results
from tests.engine.support import cinn_diff, command, write_config
from tests.sweep.support import commit, git

pytestmark = pytest.mark.slow
LEAKY_RELU = Path(__file__).parent.parent / "miscompiles/onednn_conv_leaky_relu.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regressions")
    models = [
        {"name": "sweep", "ops": ["lerp"]},
        {"name": "leaky", "file": str(LEAKY_RELU), "candidate": "onednn"},
    ]
    write_config(folder, models)
    assert cinn_diff("run", "--out", "out", "--models", "leaky,lerp 0/2", cwd=folder).returncode == 1
    return folder / "out"


def test_it_names_the_first_bad_release_of_each_and_leaves_the_folder_as_it_is(run, paddle_python):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    pythons = [paddle_python(version) for version in ("3.1.1", "3.2.2", "3.3.1")]
    done = cinn_diff(
        "recheck", run, *(word for python in pythons for word in ("--python", python)), cwd=run.parent
    )
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in done.stdout.splitlines()[3:-1]]
    assert {row[0].split()[1] for row in rows} == {"lerp", "leaky_relu"}
    assert (done.returncode, {tuple(row[1:]) for row in rows}) == (
        1,
        {("passes", "passes", "fails", pythons[2])},
    )
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


def test_it_drives_git_bisect_past_a_commit_that_does_not_build(run, paddle_python, tmp_path):
    good = paddle_python("3.2.2")
    bad = paddle_python("3.3.1")
    git(tmp_path, "init", "-q")
    for number, python in enumerate([good, good, "missing", good, bad, bad]):
        commit(tmp_path, {"python.txt": python, "number.txt": str(number)})
    fault = read_results(run / "results.json").models[1].first_failing_op
    step = [
        "sh",
        "-c",
        '"$@" --python "$(cat python.txt)"',
        "sh",
        *command("recheck", (run / fault.repro).parent),
    ]
    git(tmp_path, "bisect", "start", "HEAD", "HEAD~5")
    git(tmp_path, "bisect", "run", *step)
    assert subprocess.check_output(["git", "show", "refs/bisect/bad:number.txt"], cwd=tmp_path) == b"4"


def test_an_unresolved_recheck_exits_with_125_and_is_never_good(run, tmp_path):
    assert cinn_diff("recheck", tmp_path, cwd=tmp_path).returncode == 125
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (tmp_path / "python").chmod(0o755)
    assert cinn_diff("recheck", run, "--python", tmp_path / "python", cwd=tmp_path).returncode == 125


def test_each_block_in_the_comment_fails_when_pasted(run, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (run / "report.md").read_text(), re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        (tmp_path / "pasted.py").write_text(block)
        assert subprocess.run([sys.executable, "pasted.py"], cwd=tmp_path).returncode != 0


def test_explore_does_not_search_a_known_failure_again(tmp_path):
    (tmp_path / "known.yml").write_text("- {op: any, rows: [sweep], cases: [any 0/0]}")
    options = (
        "--candidate=prim",
        "--mode=eval",
        "--ops=any,exp,tanh",
        "--count=6",
        "--known-failures=known.yml",
        "--out=out",
    )
    assert cinn_diff("explore", *options, cwd=tmp_path).returncode == 0
    (row,) = read_results(tmp_path / "out/results.json").models
    assert (row.known, [fault.paths for fault in row.faults]) == (True, [[]] * len(row.faults))
