"""Caches the code that a base Paddle compiled, for the next pull request on the same base.

A pull request's code can write to the cache. So these entries are used only for the code diff, and never for
a verdict.
"""

from __future__ import annotations

from pydantic import TypeAdapter

from ...core.code.diff import Compiled
from .cache_entry import CacheEntry

_SCHEMA = TypeAdapter(tuple[str, dict[str, Compiled]])


class BaseCache(CacheEntry[dict[str, Compiled]]):
    """A cache entry that holds compiled programs by their labels."""

    def __init__(self, *identity: object) -> None:
        super().__init__(_SCHEMA, *identity)
