"""Whatever a model, a log or a forged results.json says, it stays text in every output."""

import dataclasses
import random
import re
from xml.etree import ElementTree

import pytest

from cinn_diff.core.results import ErrorSize
from cinn_diff.report.comment import render_report
from cinn_diff.report.junit import render_junit
from cinn_diff.report.page import render_page
from cinn_diff.report.safe_text import block, code, prose
from cinn_diff.report.terminal import print_summary
from tests.report.pages import Page
from tests.report.samples import CONTEXT, everything, failing, fault, run, tried_code

HOSTILE = [
    "@octocat #12 GH-12 owner/repo#12 a1b2c3d4e5 https://evil.example www.evil.example a@evil.example :tada:",
    "</details><img src=x> <!-- cinn-diff --> [a](evil) ![b](evil) &#64;octocat $x$ *evil* _evil_",
    "a|b \\| c\\\\|d\n| evil | row |\n\n# evil\r- evil\u2028> evil \\",
    "` @octocat `` @octocat\n```\n@octocat\n````\n~~~" + "`" * 2000 + " @octocat",
    "::error::evil\n  ::add-mask::evil\n##[error]evil \x1b[31m\x1b]8;;evil\x07\x00\u202e [red]evil[/bold]",
    '"] --> evil\nclick op0 "javascript:evil"\n%%{init: evil}%% ]]> \ud800\uffff',
]
# The parser admits only fixed words in these.
CHOICES = {"status", "base_status", "on_base", "phase", "symptom", "mode", "stage"}
LIVE = re.compile(r"[@<>|\\$*]|#\d|GH-\d|a1b2c3d|evil\.example|:tada:|[\x00-\x08\x1b\u202e]")


def poisoned(value, text):
    if dataclasses.is_dataclass(value):
        fields = {name: poisoned(field, text) for name, field in vars(value).items() if name not in CHOICES}
        if "sizes" in fields:
            fields["sizes"] = {text: {text: ErrorSize(detail=text)}}
        return dataclasses.replace(value, **fields)
    if isinstance(value, list):
        return [poisoned(item, text) for item in value]
    if isinstance(value, dict):
        return {text: text}
    return text if isinstance(value, str) else value


def assert_no_command(output):
    assert not re.search(r"^\s*::|##\[|<!--|\x1b|\x00", output, re.MULTILINE)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_in_the_comment(text):
    context = dataclasses.replace(CONTEXT, run_url=None, compare_releases=True)
    report = render_report(poisoned(everything(), text), context, limit=10**6)
    found = Page(report)
    harmless = Page(render_report(poisoned(everything(), "x"), context))
    assert not LIVE.search(found.prose)
    assert [tag for tag in found.tags if tag != "code"] == [tag for tag in harmless.tags if tag != "code"]
    assert [list(map(bool, row)) for row in found.rows] == [list(map(bool, row)) for row in harmless.rows]
    assert_no_command(report)
    report.encode()


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_in_the_full_report(text):
    html = render_page(poisoned(everything(), text))
    found = Page(html=html)
    harmless = Page(html=render_page(poisoned(everything(), "x")))
    assert [tag for tag in found.tags if tag != "code"] == [tag for tag in harmless.tags if tag != "code"]
    assert not found.comments and ("<img src=x>" in found.text) == ("<img" in text)
    html.encode()


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_in_junit(text):
    root = ElementTree.fromstring(render_junit(poisoned(everything(), text)).encode())
    assert len(root.findall("testsuite/testcase")) == len(everything().models)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_in_the_terminal(text, capsys):
    print_summary(poisoned(everything(), text))
    output = capsys.readouterr().out
    assert_no_command(output)
    assert ("[red]evil[/bold]" in output) == ("[red]" in text)


def test_random_punctuation_stays_inside_its_span_block_or_sentence():
    dice = random.Random(0)
    fragments = [*"`|\\ \n()<>*_[]&#.:1a-'", "```", "@a", "<b>", "www.a.org", "<!-", "##", "::"]
    for _ in range(1500):
        text = "x" + "".join(dice.choices(fragments, k=dice.randint(1, 9)))
        text = text[dice.randint(0, 1) :]
        markdown = f"| a | b |\n|-|-|\n| {code(text)} | end |\n\n{prose(text)} end\n\n{block(text)}\n\nend"
        found = Page(markdown)
        assert found.rows[1][1] == "end" and found.prose.count("end") == 3, text
        assert set(found.tags) <= {"table", "thead", "tbody", "tr", "th", "td", "code", "pre", "p"}, text
        assert not LIVE.search(found.prose), text
        assert_no_command(markdown)


def test_ordinary_text_is_shown_as_it_was_written():
    assert Page(f"| a |\n|-|\n| {code('a|b `c` 模型')} |").rows[1] == ["a|b `c` 模型"]
    sentence = "Set `mode: eval` (see models/a.py:3), or call build(); 1e-3 is the model's limit."
    assert (
        prose(sentence)
        == "Set `mode: eval` (see `models/a.py:3`), or call `build()`; 1e-3 is the model's limit."
    )
    assert prose("It is 0 at [5, 4], as before.") == "It is 0 at `[5, 4]`, as before."
    assert block("x" * 9999 + "the end").endswith("the end\n```")


FORGED = [
    lambda code: code.calls[0].arguments.__setitem__(0, "__import__('os')"),
    lambda code: code.calls[0].arguments.__setitem__(0, "x0); print(1"),
    lambda code: code.calls[0].arguments.__setitem__(0, "x0\n"),
    lambda code: setattr(code.calls[0], "module", "paddle.os"),
    lambda code: setattr(code.inputs[0], "data", 'np.load("x")'),
    lambda code: code.outputs.append("exit()"),
    lambda code: setattr(code.assertion, "candidate", "../report.md"),
    lambda code: setattr(code.assertion, "gradient", "exit()"),
    lambda code: code.assertion.variables.update(LD_PRELOAD="x.so"),
    # This one was never tried.
    lambda code: setattr(code, "assertion", None),
]


@pytest.mark.parametrize("forge", FORGED)
def test_a_block_is_printed_only_if_it_was_tried_and_each_word_is_a_name_or_a_literal(forge):
    code = tried_code()
    results = run(failing(first_failing_op=fault(code=code)))
    assert "```python" in render_report(results)
    forge(code)
    assert "```python" not in render_report(results)
