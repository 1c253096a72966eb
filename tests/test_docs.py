"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cinn_diff.cli.accept import accept
from cinn_diff.cli.changed import changed
from cinn_diff.cli.diff import diff
from cinn_diff.cli.doctor import doctor
from cinn_diff.cli.explore import explore
from cinn_diff.cli.main import COMMANDS
from cinn_diff.cli.merge import merge
from cinn_diff.cli.recheck import recheck
from cinn_diff.cli.run import run
from tests.engine.support import cinn_diff, rows_in, write_training_script

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README*.md"), ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_benchmarks_behind_the_figures_still_load():
    files = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/sweep/*.py")]
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs/cli.md").read_text()
    options = [
        name
        for command in (run, accept, explore, changed, diff, recheck, merge, doctor)
        for p in command.params
        for name in p.opts
        if "--" in name
    ]
    assert [name for name in (*COMMANDS, *options) if f"`{name}" not in manual] == []


@pytest.mark.parametrize("script", blocks("docs/cli.md", "sh"), ids=["merge", "doctor"])
def test_shell_examples_run(tmp_path, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("code", blocks("docs/python-api.md", "python"), ids=["check_layer", "Env"])
def test_python_examples_run(tmp_path, code):
    write_training_script(tmp_path)
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_cpu_example_passes_and_locates_its_known_failure(tmp_path):
    done = cinn_diff("run", "--config", ROOT / "examples/cpu.yml", "--out", "out", cwd=tmp_path)
    fault = rows_in(tmp_path / "out")["conv_bn"]["first_failing_op"]
    assert (done.returncode, fault["op"], fault["pass"]) == (0, "pd_op.batch_norm_", "conv2d_bn_fuse_pass")
    printed = subprocess.run(
        [sys.executable, fault["repro"]], cwd=tmp_path / "out", capture_output=True, text=True
    )
    assert blocks("docs/failures.md", "text")[0].splitlines()[1:3] == printed.stdout.splitlines()[:2]
