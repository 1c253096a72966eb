"""Escapes untrusted text, so that it never becomes a mention, link, tag, marker or workflow command."""

from __future__ import annotations

import re

MAX_SPAN = 300
MAX_PROSE = 1200
MAX_BLOCK = 4000

_ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Control characters, marks that reorder or split lines, and characters that UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# GitHub's parser gives up on a very long run of backticks, and would then read the text as Markdown.
_LONG_TICKS = re.compile("`{20,}")
_PLAIN_WORD = re.compile(r"""→|[("']?([^\W_]+(['’-][^\W_]+)*|-?\d[\d.,]*(e[-+]?\d+)?%?)[)"'.,;:!?]*""")
# GitHub links these although they look like words: issue references and commit hashes.
_LINKED_WORD = re.compile(r"GH-\d|\b[0-9a-f]{7,40}\b|\bwww\.", re.IGNORECASE)
_WORD = re.compile(
    r"(?P<open>\(?)(?:`(?P<quoted>[^`]+)`|(?P<bare>\[[-\d, ]*\]|\S+?))"
    r"(?P<close>[.,;:]?|\)[.,;:]?)(?= |$)"
)


def printable(text: object) -> str:
    """Return text that is safe for a terminal, a job log or XML. Line breaks are kept."""
    plain = _UNPRINTABLE.sub("\ufffd", _ESCAPE_CODE.sub("", re.sub(r"\r\n?", "\n", str(text))))
    # A runner obeys `::` at the start of a line and `##[` anywhere; the bot keeps its state in `<!-- -->`.
    plain = re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", plain)
    return plain.replace("##[", "## [").replace("<!--", "<! --")


def one_line(text: object, limit: int = MAX_SPAN) -> str:
    # Cut first: a forged name can be megabytes long, and a report is rendered many times to fit it.
    line = " ".join(printable(str(text)[: 16 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def span(text: object) -> str:
    """Return a code span for use outside tables.

    There, the escaped `|` of `code` would show its backslash.
    """
    line = _LONG_TICKS.sub("```", one_line(text)) or " "
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def code(text: object) -> str:
    """Return a code span that is safe anywhere, including in a table cell."""
    return span(text).replace("|", r"\|")


def block(text: object, language: str = "text", keep: str = "end") -> str:
    """Return a fenced block, which must start a line.

    A long text keeps its end, as suits a log. With `keep="start"`, it keeps its start.
    """
    if keep == "start" and len(str(text)) > MAX_BLOCK:
        text = str(text)[: MAX_BLOCK - 1] + "…"
    body = _LONG_TICKS.sub("```", printable(str(text)[-16 * MAX_BLOCK :]).strip("\n"))
    if len(body) > MAX_BLOCK:
        body = "…" + body[-MAX_BLOCK:]
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def prose(text: object) -> str:
    """Return text as readable Markdown: ordinary words stay plain, and all else goes into code spans."""
    words = _WORD.finditer(one_line(text, MAX_PROSE))
    return " ".join(word[0] if _is_inert(word) else _quote(word) for word in words)


def _is_inert(word: re.Match[str]) -> bool:
    starts_a_list = word.start() == 0 and re.fullmatch(r"\d+[.)]", word[0])
    return bool(_PLAIN_WORD.fullmatch(word[0])) and not _LINKED_WORD.search(word[0]) and not starts_a_list


def _quote(word: re.Match[str]) -> str:
    inner = word["quoted"] or word["bare"]
    close = word["close"]
    if word["bare"] and close.startswith(")") and inner.count("(") > inner.count(")"):
        inner += ")"
        close = close[1:]
    return word["open"] + span(inner) + close


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
