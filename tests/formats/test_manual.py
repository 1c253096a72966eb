"""The manual's examples run, and its tables keep up with the code."""

import re
from pathlib import Path

import pytest

from cinn_diff.formats.builtin_names import BUILTIN_MODELS
from cinn_diff.formats.config import Config, KnownFailure, ModelConfig
from cinn_diff.formats.config_file import parse_config
from cinn_diff.formats.github_settings import GitHubSettings
from cinn_diff.formats.results_file import parse_results
from cinn_diff.formats.settings import SpeedSettings
from cinn_diff.report.comment import render_report

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", examples("config.md", "yaml"), ids=lambda text: text[:12])
def test_each_config_example_opens(example):
    assert len(parse_config(example.encode(), "config.md").models) == example.count("name:")


def test_every_key_and_builtin_model_is_in_the_manual():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    keys = {key for kind in (Config, ModelConfig, KnownFailure, SpeedSettings) for key in kind.model_fields}
    names = (keys - {"models", *GitHubSettings.model_fields}) | set(BUILTIN_MODELS)
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_results_example_renders_with_the_template_example():
    (document,), (template,) = examples("results.md", "json"), examples("results.md", "jinja")
    report = render_report(parse_results(document.encode()), templates={"report.md.j2": template})
    assert "`conv2d_bn_fuse_pass`" in report
    assert report.endswith("Questions about 1 model? Ask the compiler team.\n")
