"""The manual's commands and examples run, its reference is fresh, and its links lead somewhere."""

import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest

from cinn_diff.cli.main import COMMANDS, main
from cinn_diff.runner.stages.run_task import run_task
from tests.engine.support import cinn_diff, rows_in, write_training_script

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("README*.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md")
    for path in ROOT.glob(pattern)
)
# The commands of docs/figures.md are the benchmarks.
MANUAL = [page for page in PAGES if page != "docs/figures.md"]
GENERATOR = runpy.run_path(str(ROOT / "docs/generate_reference.py"))

# These install packages, run this test suite, or need a remote repository.
NOT_RUN = ("pip install ", "python3 dev.py ", ".ci/run", "git add . && git commit ")
# The other pages' commands take longer than the default tests can spare.
QUICK_PAGES = ("CHANGELOG.md", "docs/cinn.md", "docs/dumps.md", "docs/models.md", "docs/sweep.md")
# Each has the commands of its English page.
TRANSLATIONS = {"README_cn.md": "README.md", "docs/quick-start_cn.md": "docs/quick-start.md"}
RETIRED_WORDS = re.compile(
    r"\b(told|mend(s|ed)?|excus\w+|old faults?|set aside|(un)?judg\w+|pieces?|guilty|jitter\w*"
    r"|second set|last words)\b",
    re.IGNORECASE,
)

STATIC_SCRIPT = """
import numpy as np
import paddle

paddle.enable_static()
result = paddle.nn.functional.leaky_relu(paddle.static.data("x", [4]))
paddle.static.Executor().run(feed={"x": np.ones(4, "float32")}, fetch_list=[result])
"""
SMALL_CONFIG = "candidate: prim\nspeed: off\nmodels:\n  - {name: lenet, builtin: lenet}\n"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", read(page), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in found]


def without_blocks(page):
    return re.sub(r"(?s)```.*?```", "", read(page))


def shell_lines(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if not line.startswith(NOT_RUN)]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_exist(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', without_blocks(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_blocks(target), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{file}#{anchor}"


def test_the_pages_that_the_source_names_exist():
    patterns = ("bot/**/*.py", "templates/**/*.j2", "examples/*.yml")
    texts = (read(path) for pattern in patterns for path in ROOT.glob(pattern))
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named - set(PAGES) == set()


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", read("docs/architecture.md"))
    assert [path for path in paths if not (ROOT / "bot/cinn_diff" / path).exists()] == []


def test_the_architecture_lists_the_stages_in_the_order_of_run_task():
    stages = re.findall(r"(?m)^\d+\. `(\w+)`", read("docs/architecture.md"))
    called = re.findall(r"(?<![.\w])(\w+)\(", inspect.getsource(run_task))
    assert stages
    assert [name for name in called if name in stages] == stages


@pytest.mark.parametrize("readme", ["README.md", "README_cn.md"])
def test_the_readme_lists_every_page(readme):
    pages = [page for page in PAGES if page.startswith("docs/") and "quick-start" not in page]
    assert [page for page in pages if f"]({page})" not in read(readme)] == []


@pytest.mark.parametrize("page", MANUAL)
def test_the_manual_uses_no_retired_word(page):
    prose = re.sub(r"`[^`]*`", "", without_blocks(page))
    assert [found[0] for found in RETIRED_WORDS.finditer(prose)] == []


def test_the_reference_is_fresh():
    for path, content in GENERATOR["fresh_pages"]().items():
        assert read(path) == content, f"{path.name} is out of date. Run python docs/generate_reference.py"


@pytest.mark.parametrize("definition", ["ModelConfig", "SpeedSettings", "PaddleSource", "KnownFailure"])
def test_the_reference_refuses_a_new_key_without_a_description(definition):
    schema = GENERATOR["load_schema"]()
    schema["$defs"][definition]["properties"]["colour"] = {"type": "string"}
    with pytest.raises(GENERATOR["ReferenceTextError"], match="colour"):
        GENERATOR["config_reference"](schema, GENERATOR["load_text"]()["config"])


def test_the_reference_refuses_the_description_of_a_removed_key():
    sections = GENERATOR["load_text"]()["config"]
    sections[0]["keys"]["colour"] = "It is gone."
    with pytest.raises(GENERATOR["ReferenceTextError"], match="colour"):
        GENERATOR["config_reference"](GENERATOR["load_schema"](), sections)


@pytest.mark.parametrize("page", [page for page in MANUAL if page != "CHANGELOG.md"])
def test_the_commands_and_options_in_sentences_exist(page):
    """The changelog is left out, because it names removed commands."""
    for span in re.findall(r"`([^`\n]+)`", without_blocks(page)):
        name, *words = span.removeprefix("cinn-diff ").split()
        if span.startswith("cinn-diff ") and name != "--help":
            assert name in COMMANDS, span
        if name in COMMANDS:
            command = main.get_command(click.Context(main), name)
            options = {flag for parameter in command.params for flag in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, span


@pytest.mark.parametrize("page", TRANSLATIONS)
def test_a_translation_has_the_commands_and_examples_of_its_english_page(page):
    def code(name):
        commands = [
            shlex.split(line, comments=True) for block in blocks(name, "sh") for line in block.splitlines()
        ]
        return commands, blocks(name, "python"), blocks(name, "yaml")

    assert code(page) == code(TRANSLATIONS[page])


def write_what_the_page_assumes(page, folder):
    """Create the files that a reader of the page would have."""
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)
    for name in ("new", "previous"):
        (folder / name).symlink_to(sys.prefix)
    if page == "docs/dumps.md":
        (folder / "train.py").write_text(STATIC_SCRIPT)
        (folder / "train_changed.py").write_text(STATIC_SCRIPT)
    if page == "docs/workflows.md":
        (folder / "cinn-diff.yml").write_text(SMALL_CONFIG)
    if page == "docs/cinn.md":
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        steps = (
            ["init"],
            [*identity, "commit", "--allow-empty", "-m", "Start"],
            ["branch", "origin/develop"],
        )
        for step in steps:
            subprocess.run(["git", *step], cwd=folder, check=True, capture_output=True)


def checked_script(lines):
    """Return a script that stops at the first line with another exit status than its comment gives, or 0."""
    script = []
    for line in lines:
        status = re.search(r"# exits with (\d+)$", line)
        expected = status[1] if status else 0
        script.append(line)
        script.append(f"[ $? = {expected} ] || {{ echo Failed: {shlex.quote(line)}; exit 1; }}")
    return "\n".join(script)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in QUICK_PAGES else pytest.mark.slow(ci=True))
        for page in MANUAL
        if shell_lines(page) and page not in TRANSLATIONS
    ],
)
def test_the_commands_of_a_page_run(tmp_path, page):
    write_what_the_page_assumes(page, tmp_path)
    # In a workflow, these variables would make `gate` write to GitHub.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "GH_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    command = ["sh", "-c", checked_script(shell_lines(page))]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


CHECK_LAYER_EXAMPLE, ENV_EXAMPLE = blocks("docs/python-api.md", "python")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(CHECK_LAYER_EXAMPLE, id="check_layer"),
        pytest.param(ENV_EXAMPLE, id="Env", marks=pytest.mark.slow),
    ],
)
def test_python_examples_run(tmp_path, code):
    write_training_script(tmp_path)
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_benchmarks_behind_the_figures_still_load():
    files = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/sweep/*.py")]
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_cpu_example_passes_and_locates_its_known_failure(tmp_path):
    done = cinn_diff("run", "--config", ROOT / "examples/cpu.yml", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    fault = rows_in(tmp_path / "out")["conv_bn"]["first_failing_op"]
    assert fault["op"] == "pd_op.batch_norm_"
    assert fault["pass"] == "conv2d_bn_fuse_pass"
    repro = subprocess.run([sys.executable, fault["repro"]], cwd=tmp_path / "out", capture_output=True)
    assert repro.returncode == 1
