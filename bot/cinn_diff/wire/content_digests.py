"""Digests files and installed packages by their content, so that two copies of one build are equal."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BLOCK = 1 << 20
DIGEST_LENGTH = 32
MAX_REMEMBERED_TREES = 500


def cache_folder() -> Path:
    """Return the cache folder that all runs on this machine share."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("CINN_DIFF_CACHE_DIR") or Path(home, "cinn-diff"))


def text_digest(value: object) -> str:
    """Return a digest of the value's `ascii()` representation."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.hexdigest()[:DIGEST_LENGTH]


def tree_digest(top: Path) -> str:
    """Digest a file, or the names and contents of all the files in a folder.

    Reading a Paddle installation takes seconds, so the result is cached until one of its files changes.
    """
    names = sorted(_file_names(top)) if top.is_dir() else ["."]
    stats = (os.stat(os.path.normpath(os.path.join(top, name))) for name in names)
    stamps = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    memo = cache_folder() / "trees" / text_digest((str(top), names, stamps))
    with suppress(OSError):
        return os.readlink(memo)
    digest = text_digest([(name, file_digest(top / name)) for name in names])
    # Creating a link is atomic, so a parallel run never reads half of a digest. A failure here is harmless.
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.symlink_to(digest)
        newest_first = sorted(memo.parent.iterdir(), key=lambda link: -link.lstat().st_mtime)
        for link in newest_first[MAX_REMEMBERED_TREES:]:
            link.unlink()
    return digest


def _file_names(folder: Path | str, prefix: str = "") -> Iterator[str]:
    """Yield the files below a folder, without the bytecode that Python adds as it runs."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                yield prefix + entry.name
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _file_names(entry.path, f"{prefix}{entry.name}/")
