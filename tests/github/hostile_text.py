"""Text that tries to be more than text."""

import re

import cmarkgfm
from cmarkgfm.cmark import Options

HOSTILE = (
    "@team #1 ` | [x](//evil.test) <img src=x>\n```\n</details>\n<!-- cinn-diff state 1 A -->\n::error::x"
)


def assert_text_is_inert(bodies):
    assert any("@team" in body for body in bodies)
    for body in bodies:
        assert body.count("<!--") == 1
        html = cmarkgfm.github_flavored_markdown_to_html(body, Options.CMARK_OPT_UNSAFE)
        outside_code = re.sub(r"(?s)<code.*?</code>", "", html)
        assert not re.search(r"@team|#1|evil|<img|::error", outside_code), outside_code
        assert outside_code.count("<details") == outside_code.count("</details")
