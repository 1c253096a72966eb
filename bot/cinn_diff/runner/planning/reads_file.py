"""Stores a row's reads in a file in the row's folder. The row holds that file's digest, to link the two."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from ...wire.content_digests import file_digest
from ...wire.read_journal import READS
from .read_digests import Reads

MAX_BYTES = 4 << 20
_READS = TypeAdapter(Reads)


def save_reads(reads: Reads, folder: Path) -> str | None:
    """Write the reads file and return its digest.

    On a full disk, return None; the row is then never reused.
    """
    with suppress(OSError, ValueError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / READS).write_bytes(_READS.dump_json(reads, indent=1))
        return file_digest(folder / READS)
    return None


def load_reads(folder: Path, digest: str | None) -> Reads | None:
    """Return what a row read, or None if the file is not the one that was written for it."""
    path = folder / READS
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES and file_digest(path) == digest:
            return _READS.validate_json(path.read_bytes())
    return None
