"""Reads a change from a git repository."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import CannotJudge
from .areas import touched_areas
from .touched import ChangedFile, changed_places, may_hold_ops, touched_ops

# A user's own settings must not change what is parsed.
DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--no-renames")


@dataclass(frozen=True)
class Change:
    ops: list[str]
    areas: list[str]
    # The changed places, as `path:line`, of each touched op and pass.
    places: dict[str, list[str]]


def change_since(ref: str, folder: Path) -> Change:
    """Return what `git diff REF` touches, in the repository that holds `folder`."""
    if ref.startswith("-") or not ref.strip():
        raise CannotJudge(f"--since {ref!r}: give a commit or a branch, such as origin/develop.")
    top = Path(os.fsdecode(_git(folder, ref, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    paths = os.fsdecode(_git(top, ref, *DIFF, "--name-only", "-z", ref, "--")).split("\0")
    files = [_changed_file(top, ref, path) for path in paths if may_hold_ops(path)]
    ops = touched_ops(files)
    return Change(ops, touched_areas(paths, ops), changed_places(files))


def _changed_file(top: Path, ref: str, path: str) -> ChangedFile:
    # With the whole file as context, the patch also holds its new text, whichever two versions REF names.
    patch = _git(top, ref, *DIFF, "--text", "--unified=1000000", ref, "--", path).decode(errors="replace")
    body = patch.partition("\n@@")[2].split("\n")[1:]
    return ChangedFile(path, patch, "\n".join(line[1:] for line in body if line[:1] in ("+", " ")))


def _git(folder: Path, ref: str, *arguments: str) -> bytes:
    """Run git and return its output. `ref` is only for the error message."""
    command = ["git", "--literal-pathspecs", "-c", "diff.suppressBlankEmpty=false", *arguments]
    # This variable would override --unified.
    env = {name: value for name, value in os.environ.items() if name != "GIT_DIFF_OPTS"}
    try:
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise CannotJudge("--since needs git. Install it, or put it on PATH.") from None
    except subprocess.CalledProcessError as problem:
        git_error = problem.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CannotJudge(
            f'--since {ref}: git says "{git_error}" in {folder}. '
            "Run it inside a checkout of Paddle, and fetch that commit first if the clone is shallow."
        ) from None
