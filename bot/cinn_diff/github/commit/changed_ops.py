"""What a pull request or a merge group touches, from GitHub's diff. It needs no checkout."""

from __future__ import annotations

from ...changes.areas import touched_areas
from ...changes.git import Change
from ...changes.touched import ChangedFile, changed_places, may_hold_ops, touched_ops
from ...core.errors import CannotJudge
from ..rest.api import Api
from ..rest.facts import ChangedPaths

# Each costs a call. Of any others, only the lines in the diff are known.
FILES_READ = 40


def read_change(api: Api, changes: ChangedPaths, head: str) -> Change:
    files = [
        ChangedFile(path, changes.patches[path], _text(api, path, head) if place < FILES_READ else None)
        for place, path in enumerate(_op_files(changes))
    ]
    ops = touched_ops(files)
    return Change(ops, touched_areas(changes.paths, ops), changed_places(files))


def incomplete_note(changes: ChangedPaths) -> str | None:
    if changes.truncated or len(_op_files(changes)) > FILES_READ:
        return "This change has too many files to read them all, so it may touch more ops than are named."
    return None


def _op_files(changes: ChangedPaths) -> list[str]:
    return sorted(filter(may_hold_ops, changes.patches))


def _text(api: Api, path: str, head: str) -> str | None:
    """None for a file that was removed, or is too large for the API."""
    try:
        data = api.file(path, head)
    except CannotJudge:
        return None
    return None if data is None else data.decode(errors="replace")
