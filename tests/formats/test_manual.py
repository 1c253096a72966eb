"""The manual's examples run, and its tables keep up with the code."""

import re
from pathlib import Path

import pytest

from cinn_diff.core.pipelines import PIPELINES
from cinn_diff.formats.builtin_names import BUILTIN_MODELS
from cinn_diff.formats.config_file import parse_config
from cinn_diff.formats.results_file import parse_results
from cinn_diff.report.comment import render_report

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["config.md", "models.md", "sweep.md", "cinn.md"])
def test_each_config_example_opens(page):
    assert examples(page, "yaml")
    for example in examples(page, "yaml"):
        assert len(parse_config(example.encode(), page).models) == example.count("name:")


def test_every_builtin_model_and_pipeline_is_in_the_reference():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    assert [name for name in BUILTIN_MODELS if f"`{name}`" not in page] == []
    pipelines = [name for name, kind in PIPELINES.items() if kind.in_config]
    assert [name for name in pipelines if f"\n| `{name}` |" not in page] == []


def test_the_results_example_renders_with_the_template_example():
    (document,) = examples("results.md", "json")
    (template,) = examples("results.md", "jinja")
    report = render_report(parse_results(document.encode()), templates={"report.md.j2": template})
    assert "`conv2d_bn_fuse_pass`" in report
    assert report.endswith("Questions about 1 model? Ask the compiler team.\n")
