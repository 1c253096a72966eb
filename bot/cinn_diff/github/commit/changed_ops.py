"""Finds the ops that a pull request or a merge group touches, from GitHub's diff and without a checkout."""

from __future__ import annotations

from ...changes.areas import touched_areas
from ...changes.git import Change
from ...changes.touched import ChangedFile, changed_places, may_hold_ops, touched_ops
from ...core.errors import CannotJudge
from ..rest.api import Api
from ..rest.facts import ChangedPaths

# Reading a file costs one API call. For the other files, only the lines in the diff are known.
MAX_FILES_READ = 40


def read_change(api: Api, changes: ChangedPaths, head: str) -> Change:
    """Read the changed files at `head`, and return the ops, areas and places that the change touches."""
    files = [
        ChangedFile(
            path, changes.patches[path], _read_text(api, path, head) if index < MAX_FILES_READ else None
        )
        for index, path in enumerate(_op_files(changes))
    ]
    ops = touched_ops(files)
    return Change(ops, touched_areas(changes.paths, ops), changed_places(files))


def incomplete_note(changes: ChangedPaths) -> str | None:
    """Return a note for the report if the change has too many files to read, and None otherwise."""
    if changes.truncated or len(_op_files(changes)) > MAX_FILES_READ:
        return "This change has too many files to read them all, so it may touch more ops than are named."
    return None


def _op_files(changes: ChangedPaths) -> list[str]:
    """Return the sorted paths of the changed files that may hold ops."""
    return sorted(filter(may_hold_ops, changes.patches))


def _read_text(api: Api, path: str, head: str) -> str | None:
    """Return a file's text at `head`, or None if the file was removed or is too large for the API."""
    try:
        data = api.file(path, head)
    except CannotJudge:
        return None
    return None if data is None else data.decode(errors="replace")
