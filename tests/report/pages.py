"""Reads the comment through GitHub's own Markdown parser, and the full report as it is."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options


def as_html(markdown):
    return cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE)


class Page(HTMLParser):
    def __init__(self, markdown="", html=None):
        super().__init__()
        self.tags = []
        self.rows = []
        self.comments = []
        self.open_tags = []
        # All the text, the part outside code, and the part outside folds.
        self.text = self.prose = self.unfolded = ""
        self.feed(html or as_html(markdown))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag not in ("br", "meta", "input"):
            self.open_tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_comment(self, comment):
        self.comments.append(comment)

    def handle_data(self, data):
        self.text += data
        self.prose += "" if "code" in self.open_tags else data
        self.unfolded += "" if "details" in self.open_tags else data
        if {"td", "th"} & set(self.open_tags):
            self.rows[-1][-1] += data
