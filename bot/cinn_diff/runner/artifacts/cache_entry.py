"""Keeps a value on the runner for later runs. All entries share one folder and one size limit."""

from __future__ import annotations

import gzip
import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from ...formats.atomic_write import write_atomically
from ...wire.content_digests import cache_folder
from .repro_kit import PACKAGE

MAX_BYTES = 256 << 20
MAX_ENTRY_BYTES = 64 << 20
# A small entry counts as this large, which also limits the number of files.
MIN_ENTRY_BYTES = 64 << 10

Content = TypeVar("Content")


class CacheEntry(Generic[Content]):
    def __init__(self, schema: TypeAdapter[tuple[str, Content]], *identity: object) -> None:
        """Locate the entry by `identity`: all that the content depends on, except cinn-diff's source."""
        self._schema = schema
        self._key = hashlib.sha256(repr((_own_digest(), identity)).encode()).hexdigest()
        self._path = cache_folder() / f"{self._key}.json.gz"

    def read(self) -> Content | None:
        """Return the content, or None if the entry is missing, damaged or was written for another key."""
        with suppress(OSError, EOFError, ValueError, zlib.error):
            # Opening a named pipe at this path would block for ever.
            with gzip.open(self._path if self._path.is_file() else os.devnull) as file:
                key, content = self._schema.validate_json(file.read(MAX_ENTRY_BYTES))
            self._path.touch()
            return content if key == self._key else None
        return None

    def write(self, content: Content) -> None:
        """Store the content, and delete the least recently used entries. A failure to write is ignored."""
        with suppress(OSError):
            write_atomically(self._path, gzip.compress(self._schema.dump_json((self._key, content))))
            entries = self._path.parent.glob("*.json.gz")
            bytes_left = MAX_BYTES
            for path in sorted(entries, key=lambda entry: -entry.lstat().st_mtime):
                bytes_left -= max(path.lstat().st_size, MIN_ENTRY_BYTES)
                if bytes_left < 0:
                    path.unlink()


@cache
def _own_digest() -> str:
    """Return a digest of cinn-diff's own Python source."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).hexdigest()
