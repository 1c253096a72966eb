"""The file that `known_failures` names and `cinn-diff accept` writes. Rewriting it keeps every comment."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError, model_validator
from ruamel.yaml.comments import CommentedBase, CommentedMap, CommentedSeq
from ruamel.yaml.error import StreamMark
from ruamel.yaml.tokens import CommentToken

from ..core.errors import CannotJudge
from ..core.faults.known_failures import KnownFault
from .config_errors import explain
from .known_failure import KnownFailure, entry_node, round_trip, yaml_text
from .section import Section, wrong_key
from .yaml_document import read_document, with_nulls

VERSION = 1
KEY = "known_failures"
HEADER = "# Faults that do not fail the check. `cinn-diff accept` keeps this list; you may edit it too."


class _Contents(Section):
    version: str = str(VERSION)
    known_failures: list[KnownFailure] = []

    @model_validator(mode="before")
    @classmethod
    def _readable(cls, data: Any) -> Any:
        if isinstance(data, dict) and str(data.get("version") or VERSION) not in (
            f"{VERSION}",
            f"{VERSION}.0",
        ):
            raise wrong_key("version", f"this cinn-diff reads version {VERSION}. Upgrade it.")
        return data


@dataclass
class KnownFailuresFile:
    entries: list[KnownFailure] = field(default_factory=list)
    # The line of each entry's last key or item.
    last_lines: list[int] = field(default_factory=list)
    text: str = ""

    def rewritten(self, kept: Sequence[KnownFault | None], added: Sequence[KnownFault]) -> str:
        """Return the file's text with changed, removed and added entries.

        `kept` has the new value of each existing entry, or None to remove the entry. An unchanged entry keeps
        its formatting and its position.
        """
        text = self.text.replace("\r\n", "\n").rstrip() + "\n"
        if (document := round_trip().load(text)) is None:
            document = round_trip().load(f"{text.strip() or HEADER}\nversion: {VERSION}\n{KEY}:\n")
        if isinstance(document, CommentedMap) and not document.get(KEY):
            document[KEY] = CommentedSeq()
        items = document[KEY] if isinstance(document, CommentedMap) else document
        items.fa.set_block_style()
        items.extend(map(entry_node, added))
        closing: list[str] = []
        for place, entry in reversed(list(enumerate(kept))):
            if entry != self.entries[place].fault:
                closing = self._replace(items, place, entry) + closing
        text = yaml_text(document) + "".join(f"{line}\n" for line in closing)
        return text.replace("\n", "\r\n") if "\r\n" in self.text else text

    def _replace(self, items: CommentedSeq, place: int, entry: KnownFault | None) -> list[str]:
        """Replace or remove one entry, and keep its comments. Return the comments that now end the file.

        An entry's node also holds the comments that follow the entry, so those must be moved.
        """
        found = sorted({*_comments(items[place]), *_comments(items.ca.items.pop(place, None))})
        inside = [text for line, text in found if entry and line < self.last_lines[place]]
        after = [text for line, text in found if not entry or line >= self.last_lines[place]]
        if entry:
            items[place] = entry_node(entry)
            _put_above(items, place, inside)
        else:
            del items[place]
        if (following := place + bool(entry)) == len(items):
            return after
        _put_above(items, following, after)
        return []


def _put_above(items: CommentedSeq, place: int, comments: Sequence[str]) -> None:
    tokens = [CommentToken(f"{text}\n", StreamMark(None, 0, 0, 0)) for text in comments]
    if tokens:
        slot = items.ca.items.setdefault(place, [None, None, None, None])
        slot[1] = tokens + (slot[1] or [])


def _comments(node: Any) -> Iterator[tuple[int, str]]:
    """Yield each comment line in a node, with its line number counted from 0."""
    if isinstance(node, CommentToken):
        for offset, line in enumerate(node.value.split("\n")):
            yield from [(node.start_mark.line + offset, line.strip())] if line.strip() else []
    elif isinstance(node, list | dict):
        notes = [node.ca.comment, node.ca.items, node.ca.end] if isinstance(node, CommentedBase) else []
        for child in (*notes, *(node.values() if isinstance(node, dict) else node)):
            yield from _comments(child)


def parse_known_failures(data: bytes, filename: str) -> KnownFailuresFile:
    """Parse a file of known failures. The file may also be a bare list of entries."""
    document = read_document(data, filename)
    if isinstance(document.value, list):
        document.value = {KEY: document.value}
        document.lines = {(): 1} | {(KEY, *path): line for path, line in document.lines.items()}
    try:
        entries = _Contents.model_validate(with_nulls(document.value) or {}).known_failures
    except ValidationError as problem:
        raise CannotJudge(explain(problem, document, filename)) from None
    last = {path[1]: line for path, line in document.lines.items() if path[:1] == (KEY,) and path[1:]}
    return KnownFailuresFile(entries, list(last.values()), data.decode(json.detect_encoding(data)))
