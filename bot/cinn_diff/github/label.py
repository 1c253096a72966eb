"""The label tells a merge bot to go ahead, and this is the one decision about it.

An *objection* is a reason to withhold it. It is granted when there is none.
"""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from ..formats.github_settings import Automerge
from ..report.safe_text import code
from .facts import Pull
from .relevance import Relevance
from .state import StoredVerdict

# Not \b: it counts Chinese characters as letters, and would miss "WIP修复".
UNFINISHED = re.compile(r"(?<![a-z0-9])(wip|no[-_]?merge|do[-_ ]?not[-_ ]?merge)(?![a-z0-9])", re.IGNORECASE)
FILES_NAMED = 3


@dataclass(frozen=True)
class Consent:
    """What people have said about merging the current head."""

    trusted: bool
    held_by: tuple[str, ...] = ()


def objections(
    pull: Pull,
    stored: StoredVerdict | None,
    relevance: Relevance,
    consent: Consent,
    settings: Automerge,
    config_digest: str | None,
) -> list[str]:
    """Every reason, in Markdown, to withhold the label. It is granted when there is none."""
    if stored is None or (stored.head, stored.base) != (pull.head, pull.base_branch):
        return ["this head has not been measured yet"]
    if stored.verdict == "fail":
        return ["the check failed"]
    if stored.verdict == "error":
        return ["the check reached no verdict"]

    reasons = []
    if stored.known_failures and not settings.allow_known_failures:
        reasons.append("the suite has known failures (`automerge.allow_known_failures: true` permits them)")
    if relevance.guarded:
        reasons.append(f"this PR changes the check itself ({name_files(relevance.guarded)})")
    elif relevance.truncated:
        reasons.append("this PR has too many files to tell whether it changes the check itself")
    elif config_digest is None or stored.config_digest != config_digest:
        reasons.append("the base branch's config has changed since this run")
    if not consent.trusted:
        reasons.append(f"someone with write access must comment `/cinn-diff approve {pull.head}`")
    if pull.state != "open":
        reasons.append("this PR is closed")
    if pull.draft:
        reasons.append("this PR is a draft")
    if consent.held_by:
        holders = ", ".join(map(code, consent.held_by))
        reasons.append(f"this PR was put on hold by {holders} (`/cinn-diff unhold` lifts that)")
    if mark := UNFINISHED.search(unicodedata.normalize("NFKC", pull.title)):
        reasons.append(f"the title says {code(mark.group())}")
    return reasons


def label_line(reasons: list[str], settings: Automerge, *, removed: bool) -> str:
    label = code(settings.label)
    if reasons:
        return f"{label} {'was removed' if removed else 'is withheld'}: {'; '.join(reasons)}"
    return f"{label} is granted" if settings.mode == "grant" else f"{label} may be added"


def name_files(paths: tuple[str, ...]) -> str:
    named = ", ".join(code(path[-200:]) for path in paths[:FILES_NAMED])
    return named + (f" and {len(paths) - FILES_NAMED} more" if len(paths) > FILES_NAMED else "")
