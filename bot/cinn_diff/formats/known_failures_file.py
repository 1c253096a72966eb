"""The file that `known_failures` names and `cinn-diff accept` writes. Comments stay with their entry."""

from __future__ import annotations

import bisect
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml
from pydantic import ValidationError, model_validator

from ..core.errors import CannotJudge
from ..core.faults.known_failures import KnownFault
from .config_errors import explain
from .known_failure import KnownFailure, entry_text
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
    # The line on which each entry starts.
    lines: list[int] = field(default_factory=list)
    text: str = ""

    def rewritten(self, entries: Sequence[tuple[KnownFault, int | None]]) -> str:
        """With each entry comes the place of the one that it replaces."""
        comments = self._comments()
        parts = [*dict.fromkeys([f"{HEADER}\n", *comments.get(-1, ())]), f"version: {VERSION}\n{KEY}:\n"]
        for entry, place in entries:
            parts += [*(comments.get(place, ()) if place is not None else ()), entry_text(entry)]
        return "".join(parts)

    def _comments(self) -> dict[int, list[str]]:
        """By the place of the entry that each is in or just above; -1 for those of the whole file."""
        found: dict[int, list[str]] = {}
        end = 0
        for token in yaml.scan(self.text):
            for comment in re.finditer(r"(^|\n)?[ \t]*(#.*)", self.text[end : token.start_mark.index]):
                trails = comment.start() == 0 and end and not comment[1]
                line = self.text.count("\n", 0, end) if trails else token.start_mark.line
                found.setdefault(bisect.bisect(self.lines, line + 1) - 1, []).append(
                    f"{comment[2].rstrip()}\n"
                )
            end = max(end, token.end_mark.index)
        return found


def parse_known_failures(data: bytes, filename: str) -> KnownFailuresFile:
    """A bare list of entries will do too."""
    document = read_document(data, filename)
    if isinstance(document.value, list):
        document.value = {KEY: document.value}
        document.lines = {(): 1} | {(KEY, *path): line for path, line in document.lines.items()}
    try:
        entries = _Contents.model_validate(with_nulls(document.value) or {}).known_failures
    except ValidationError as problem:
        raise CannotJudge(explain(problem, document, filename)) from None
    lines = [document.lines[KEY, place] for place in range(len(entries))]
    return KnownFailuresFile(entries, lines, data.decode(json.detect_encoding(data)))
