"""Reads a file's unified diff: which lines it changes, before and after."""

from __future__ import annotations

import re
from dataclasses import dataclass

HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@")


@dataclass(frozen=True)
class Version:
    """A file on one side of a change."""

    lines: list[str]
    # Maps the index of each changed line, counted from 0, to its line number in the new file, counted from 1.
    # A removed line maps to the line after it.
    changed: dict[int, int]


def both_versions(patch: str | None, text: str | None) -> tuple[Version, Version]:
    """Return the file before and after a change. Without a patch, every line counts as changed.

    The old file is made by undoing the patch on the new text.
    """
    new = (text or "").split("\n")
    if patch is None:
        return Version([], {}), Version(new, {place: place + 1 for place in range(len(new))})
    old: list[str] = []
    removed = {}
    added = {}
    at = 0
    in_hunk = False
    for line in patch.split("\n"):
        if header := HUNK.match(line):
            # A hunk that adds nothing is numbered by the line before it.
            start = int(header[1]) - (header[2] != "0")
            old += new[at:start]
            at = start
            in_hunk = True
        elif in_hunk and line[:1] in ("-", "+", " "):
            if line[0] == "-":
                removed[len(old)] = at + 1
            elif line[0] == "+":
                added[at] = at + 1
            old += [line[1:]] * (line[0] != "+")
            at += line[0] != "-"
    return Version([*old, *new[at:]], removed), Version(new, added)
