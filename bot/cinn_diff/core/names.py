"""Compares names, patterns and error messages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase


def name_matches(name: str, pattern: str) -> bool:
    """Return whether a name fits a pattern with `*` and `?`. Brackets are literal, as row names hold them."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def did_you_mean(typed: str, choices: Iterable[str], quote: Callable[[str], str] = "`{}`".format) -> str:
    """Return a question that suggests the nearest choice, or "" when no choice is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(typed[:200].casefold(), folded, n=1)
    return f"Did you mean {quote(folded[nearest[0]])}?" if nearest else ""


def some_of(names: Sequence[str], max_shown: int = 5) -> str:
    """Return the first names, and how many more there are."""
    more = f" and {len(names) - max_shown:,} more" if len(names) > max_shown else ""
    return ", ".join(names[:max_shown]) + more


def words_of(message: str) -> str:
    """Return only the words of a message, so that other sizes, dtypes and addresses give the same text."""
    return " ".join(re.findall(r"\b[^\W\d]+\b", message))


def without_numbers(message: str) -> str:
    """Replace the numbers in a message with N. This is like `words_of`, but stays readable."""
    return re.sub(r"-?\b\d+\b(, -?\d+\b)*", "N", message)
