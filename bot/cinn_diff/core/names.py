"""Compares what people and programs write: names, patterns and error messages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase


def name_matches(name: str, pattern: str) -> bool:
    """`*` and `?` are wildcards. Brackets are not, because the names of rows hold them."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def did_you_mean(typed: str, choices: Iterable[str], quote: Callable[[str], str] = "`{}`".format) -> str:
    """A question that names the nearest choice, or nothing when none is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(typed[:200].casefold(), folded, n=1)
    return f"Did you mean {quote(folded[nearest[0]])}?" if nearest else ""


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Return the first names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def words_of(message: str) -> str:
    """One cause reads the same whatever the sizes, dtypes and addresses in it."""
    return " ".join(re.findall(r"\b[^\W\d]+\b", message))


def without_numbers(message: str) -> str:
    """As `words_of`, for people to read."""
    return re.sub(r"-?\b\d+\b(, -?\d+\b)*", "N", message)
