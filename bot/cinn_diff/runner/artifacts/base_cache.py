"""Keeps on the runner what a base Paddle compiled, for the next pull request on that base.

A pull request's code can write here. So what is read here serves the code diff alone, and never a verdict.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from pydantic import TypeAdapter

from ...core.code.diff import Compiled
from ...formats.atomic_write import write_atomically
from ...wire.content_digests import cache_folder
from .repro_kit import PACKAGE

MOST_BYTES = 256 << 20
MOST_BYTES_AN_ENTRY = 64 << 20
_ENTRY = TypeAdapter(tuple[str, dict[str, Compiled]])


class BaseCache:
    """One entry, which holds programs by their labels."""

    def __init__(self, *identity: object) -> None:
        """`identity` is all that the code depends on, beside this very cinn-diff."""
        self._key = hashlib.sha256(repr((_own_digest(), identity)).encode()).hexdigest()
        self._path = cache_folder() / f"{self._key}.json.gz"

    def read(self) -> dict[str, Compiled]:
        """A damaged or foreign entry is a miss."""
        with suppress(OSError, EOFError, ValueError, zlib.error):
            # A pipe in its place would never open.
            with gzip.open(self._path if self._path.is_file() else os.devnull) as file:
                key, programs = _ENTRY.validate_json(file.read(MOST_BYTES_AN_ENTRY))
            self._path.touch()
            return programs if key == self._key else {}
        return {}

    def write(self, programs: Mapping[str, Compiled]) -> None:
        """The entries that were used longest ago make room. A run does not need it to work."""
        with suppress(OSError):
            text = json.dumps([self._key, {label: vars(it) for label, it in programs.items()}])
            write_atomically(self._path, gzip.compress(text.encode()))
            room = MOST_BYTES
            for path in sorted(self._path.parent.glob("*.json.gz"), key=lambda it: -it.lstat().st_mtime):
                if (room := room - path.lstat().st_size) < 0:
                    path.unlink()


@cache
def _own_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).hexdigest()
