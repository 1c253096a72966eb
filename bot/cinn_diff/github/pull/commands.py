"""Finds and parses commands. A *command* is a line of a comment that starts with `/cinn-diff`."""

from __future__ import annotations

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from markdown_it import MarkdownIt

from ...core.names import did_you_mean
from ...report.safe_text import code
from .state import Overrides

PREFIX = re.compile(r"[/／]cinn[-_]?diff(?=\s|$)", re.IGNORECASE)
VERBS = ("run", "list", "help", "cancel", "hold", "unhold", "approve", "waive")
SYNONYMS = {"rerun": "run", "re-run": "run", "retry": "run", "--help": "help", "-h": "help"}
OPTIONS = ("--rtol", "--atol", "--deny-ops")
OP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
COMMAS = re.compile(r"[,，、;；]")
MAX_LINE = 2000
# Emphasis and links stay off, so that `a_b_c` and `resnet[8]` are read as typed.
MARKDOWN = MarkdownIt("commonmark").disable(["emphasis", "link", "image", "escape", "entity"])


@dataclass(frozen=True)
class CommentCommand:
    verb: str
    overrides: Overrides = field(default_factory=Overrides)
    sha: str = ""
    reason: str = ""


class BadCommand(Exception):
    """A command cannot be carried out. The message is Markdown, and is sent as the reply."""


def is_command(body: str) -> bool:
    """Return whether a comment holds a command, even a mistyped command."""
    return bool(_command_lines(body))


def parse(body: str) -> CommentCommand | None:
    """Return the command in a comment, or None if there is no command outside quotes and code."""
    lines = _command_lines(body)
    if not lines:
        return None
    if len(lines) > 1:
        raise BadCommand("Send one command in each comment. None of these was carried out.")
    if len(lines[0]) > MAX_LINE:
        raise BadCommand(f"A command can have at most {MAX_LINE} characters.")
    words = lines[0].split()
    typed = words[0].lower().rstrip(".!。！") if words else "run"
    verb = SYNONYMS.get(typed, typed)
    if verb not in VERBS:
        hint = suggestion(typed, VERBS) or " To measure some models, write `/cinn-diff run MODEL...`."
        raise BadCommand(f"{code(typed[:80])} is not a command.{hint} `/cinn-diff help` lists them all.")
    if verb == "run":
        return CommentCommand(verb, overrides=_overrides(" ".join(words[1:])))
    if verb in ("approve", "waive"):
        sha = words[1].lower().rstrip(".。,，:：") if len(words) > 1 else ""
        return CommentCommand(verb, sha=sha, reason=" ".join(words[2:]) if verb == "waive" else "")
    # What follows the other commands is a remark, such as the reason for a hold.
    return CommentCommand(verb)


def resolve_models(typed: Iterable[str], names: list[str]) -> tuple[str, ...]:
    """Return each typed model name as the config spells it. Raise BadCommand for an unknown name."""
    folded = {name.casefold(): name for name in names}
    found = []
    for name in typed:
        if name not in names and name.casefold() not in folded:
            raise BadCommand(
                f"There is no model {code(name[:80])}.{suggestion(name, names)} "
                "`/cinn-diff list` lists them all."
            )
        found.append(name if name in names else folded[name.casefold()])
    return tuple(dict.fromkeys(found))


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """Return a "did you mean" hint that starts with a space, or an empty text if no choice is close."""
    return f" {did_you_mean(typed, choices, code)}".rstrip()


def _command_lines(body: str) -> list[str]:
    """Return the text after `/cinn-diff`, for each line that starts with it."""
    if not PREFIX.search(body):
        return []
    return [line[prefix.end() :] for line in _own_lines(body) if (prefix := PREFIX.match(line))]


def _own_lines(body: str) -> Iterator[str]:
    """Yield the lines of top-level paragraphs, except those that start with code or HTML."""
    tokens = MARKDOWN.parse(body.lstrip("\ufeff"))
    for opening, inline in itertools.pairwise(tokens):
        if opening.type != "paragraph_open" or opening.level != 0:
            continue
        line = ""
        is_plain = True
        for token in inline.children or []:
            if token.type in ("softbreak", "hardbreak"):
                if is_plain:
                    yield line.strip()
                line = ""
                is_plain = True
            elif token.type == "text" or (token.type == "code_inline" and line.strip()):
                line += token.content
            elif not line.strip():
                is_plain = False
        if is_plain:
            yield line.strip()


def _overrides(text: str) -> Overrides:
    """Parse the model names and options that follow `/cinn-diff run`. Raise BadCommand for a mistake."""
    # Phones turn two hyphens into a dash, and straight quotes into curly ones.
    text = re.sub(r"(^| )[—–]+", r"\1--", re.sub("[“”]", '"', text))
    try:
        words = iter(shlex.split(text))
    except ValueError as problem:
        raise BadCommand("A quotation mark in this command is not closed.") from problem
    models: list[str] = []
    options: dict[str, str] = {}
    for word in words:
        if not word.startswith("-"):
            models += _items(word)
            continue
        typed, _, value = word.partition("=")
        option = typed.lower().replace("_", "-")
        if option not in OPTIONS:
            hint = suggestion(option, OPTIONS) or " The options are `--rtol`, `--atol` and `--deny-ops`."
            raise BadCommand(f"{code(typed[:80])} is not an option.{hint}")
        value = value or next(words, "")
        while option == "--deny-ops" and COMMAS.fullmatch(value[-1:]) and (more := next(words, "")):
            value += more
        options[option] = value
    return Overrides(
        models=tuple(models),
        rtol=_tolerance("--rtol", options.get("--rtol")),
        atol=_tolerance("--atol", options.get("--atol")),
        deny_ops=_op_names(options.get("--deny-ops")),
    )


def _items(text: str) -> list[str]:
    """Split text at commas and semicolons, Chinese ones too, and drop the empty items."""
    return [item.strip() for item in COMMAS.split(text) if item.strip()]


def _tolerance(option: str, text: str | None) -> float | None:
    """Parse the value of `--rtol` or `--atol`, if given. Raise BadCommand unless it is finite and >= 0."""
    if text is None:
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise BadCommand(f"`{option}` takes a number that is 0 or more, as in `{option} 1e-3`.")
    return value


def _op_names(text: str | None) -> tuple[str, ...]:
    """Parse the value of `--deny-ops`, if given. Raise BadCommand unless it is a list of op names."""
    if text is None:
        return ()
    names = _items(text)
    if not names or not all(map(OP_NAME.fullmatch, names)):
        raise BadCommand("`--deny-ops` takes op names joined by commas, as in `--deny-ops exp,sum`.")
    return tuple(names)
