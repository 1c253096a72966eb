"""The folders that Env writes. A manifest marks one as ours, and says which run it holds."""

from __future__ import annotations

import itertools
import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.errors import CannotJudge

VERSION = 1
MANIFEST = "cinn-diff-run.json"
CAPTURE = "capture"
REPORT = "report"


@dataclass(frozen=True)
class Manifest:
    # The model's config keys.
    keys: dict[str, Any]
    python: str
    finished: bool = False

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=1))

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        data = json.loads((folder / MANIFEST).read_text())
        if data.pop("version") != VERSION:
            raise CannotJudge(f"{folder} was written by a newer cinn-diff; upgrade to open it.")
        return cls(**data)


def is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and (folder / MANIFEST).is_file()


def free_folder(parent: Path, name: str) -> Path:
    """Return `parent/name`. If cinn-diff did not create what is there, try `name-2`, `name-3` and so on."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    folders = (parent / name for name in names)
    return next(
        folder for folder in folders if is_ours(folder) or not (folder.exists() or folder.is_symlink())
    )


def start_afresh(folder: Path, manifest: Manifest) -> None:
    if is_ours(folder):
        for stale in (CAPTURE, REPORT):
            shutil.rmtree(folder / stale, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise CannotJudge(
            f"{folder} holds files that cinn-diff did not write. Set the path to another folder."
        )
    (folder / CAPTURE).mkdir(parents=True)
    manifest.write(folder)
