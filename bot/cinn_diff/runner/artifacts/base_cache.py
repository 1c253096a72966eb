"""Keeps on the runner what a base Paddle compiled, for the next pull request on that base.

A pull request's code can write to the cache. So these entries serve the code diff alone, and never a verdict.
"""

from __future__ import annotations

from pydantic import TypeAdapter

from ...core.code.diff import Compiled
from .cache_entry import CacheEntry

_SCHEMA = TypeAdapter(tuple[str, dict[str, Compiled]])


class BaseCache(CacheEntry[dict[str, Compiled]]):
    """One entry, which holds compiled programs by their labels."""

    def __init__(self, *identity: object) -> None:
        super().__init__(_SCHEMA, *identity)
