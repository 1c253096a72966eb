"""Detects whether the files that a model names differ between two runs, or between two shards of a run."""

from __future__ import annotations

import glob
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...formats.config import ModelConfig
from .tasks import Task, tasks_for

BLOCK = 1 << 20


def file_digests(models: Sequence[ModelConfig], root: Path) -> dict[str, str]:
    """Return the digest of each task's files, by the name of its first row.

    The further files that these files read are covered by `read_digests`.
    """
    digests = {}
    for model in (model for model in models if model.source_kind.is_path):
        if model.source_kind.is_cases:
            digests[model.name] = _digest([root / Path(model.source[1]).expanduser()])
        else:
            digests |= {
                task.rows[0]: digest_of_files(task) for task in tasks_for(model, root) if not task.skip
            }
    return digests


def digest_of_files(task: Task) -> str:
    """Digest a task's source: a file, the files of a folder, or the files of an export."""
    target = Path(task.target)
    stem = task.target.removesuffix(".json").removesuffix(".pdiparams")
    found = target.iterdir() if target.is_dir() else map(Path, glob.glob(f"{glob.escape(stem)}.*"))
    inputs = [task.root / task.model.inputs] if task.model.inputs else []
    return _digest([*sorted({target, *found}), *inputs] if task.source.is_path else [])


def _digest(files: Sequence[Path]) -> str:
    """Return a short digest of the contents of all the files, skipping unreadable files."""
    digest = hashlib.sha256()
    for path in files:
        # If a file cannot be read, the model's own row reports that.
        with suppress(OSError), path.open("rb") as file:
            while block := file.read(BLOCK):
                digest.update(block)
    return digest.hexdigest()[:16]
