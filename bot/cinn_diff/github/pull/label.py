"""Decides whether a pull request gets the label that lets a merge bot merge it.

An *objection* is a reason to withhold the label. A measured change gets the label if there is no objection.
"""

from __future__ import annotations

import re
import shlex
import unicodedata

from ...formats.github_settings import Automerge
from ...report.safe_text import code, span
from ..commit.scope import Scope
from ..rest.facts import Pull
from .consent import Consent
from .state import State, StoredVerdict

# Not \b: it counts Chinese characters as letters, and would miss "WIP修复".
UNFINISHED = re.compile(r"(?<![a-z0-9])(wip|no[-_]?merge|do[-_ ]?not[-_ ]?merge)(?![a-z0-9])", re.IGNORECASE)
MAX_FILES_NAMED = 3


def objections(pull: Pull, state: State, scope: Scope, consent: Consent) -> list[str]:
    """Return every reason to withhold the label, in Markdown.

    A change that is not measured may have no objection, but it never earns the label.
    """
    stored = state.outcome
    if scope.lacks_config and (stored or state.granted):
        return [f"the base branch has no usable {code(scope.config_path)}"]
    if not (scope.relevance.measure or state.is_failing):
        return _holds(consent)
    if stored is None or (stored.head, stored.base) != (pull.head, pull.base_branch):
        return ["this head has not been measured yet"]
    if stored.verdict == "fail":
        return ["the check failed"]
    if stored.verdict == "error":
        return ["the check reached no verdict"]

    return _suite_objections(stored, scope) + _approval(pull, state, consent) + _not_ready(pull, consent)


def _suite_objections(stored: StoredVerdict, scope: Scope) -> list[str]:
    """Return the reasons why a passing run is not enough for the label, such as a changed config."""
    relevance = scope.relevance
    reasons = []
    is_allowed = scope.automerge.allow_known_failures or (
        stored.only_base_faults and scope.automerge.allow_base_faults
    )
    if stored.known_failures and not is_allowed:
        reasons.append("the suite has known failures (`automerge.allow_known_failures: true` permits them)")
    if relevance.untested_compiler:
        reasons.append(
            "this PR changes Paddle's compiler, which `paddle.requirement` keeps from being tested"
        )
    if relevance.guarded:
        reasons.append(f"this PR changes the check itself ({name_files(relevance.guarded)})")
    elif relevance.truncated:
        reasons.append("this PR has too many files to know whether it changes the check itself")
    elif scope.trusted is None or stored.config_digest != scope.trusted.digest:
        reasons.append("the base branch's config has changed since this run (merge that branch, and push)")
    return reasons


def _approval(pull: Pull, state: State, consent: Consent) -> list[str]:
    """Return an objection if the head needs a writer's approval and does not have it."""
    if consent.approved or (consent.trusted and not state.failures):
        return []
    why = "this head passed only on a retry" if state.failures else "an outsider can push to this branch"
    return [
        f"{why}, so another person with write access must now approve it in a review, "
        f"or comment `/cinn-diff approve {pull.head}`"
    ]


def _not_ready(pull: Pull, consent: Consent) -> list[str]:
    """Return the objections that show that the PR is not ready to merge, such as a draft or a hold."""
    reasons = []
    if pull.state != "open":
        reasons.append("this PR is closed")
    if pull.draft:
        reasons.append("this PR is a draft")
    if pull.locked:
        reasons.append("this PR's conversation is locked, so the bot cannot update its comment")
    if objectors := ", ".join(map(code, consent.changes_requested_by)):
        reasons.append(f"{objectors} requested changes (their approval, or a dismissal, lifts that)")
    reasons += _holds(consent)
    if mark := UNFINISHED.search(unicodedata.normalize("NFKC", pull.title)):
        reasons.append(f"the title says {code(mark.group())}")
    return reasons


def _holds(consent: Consent) -> list[str]:
    """Return an objection that names the people who put the PR on hold, or no objection."""
    holders = ", ".join(map(code, consent.held_by))
    return [f"this PR was put on hold by {holders} (`/cinn-diff unhold` lifts that)"] if holders else []


def label_line(reasons: list[str], label: str, *, removed: bool) -> str:
    """Return the comment's line that says why the label is withheld or was removed."""
    return f"{code(label)} {'was removed' if removed else 'is withheld'}: {'; '.join(reasons)}"


def earned_line(settings: Automerge, *, refused: bool) -> str:
    """Return the comment's line for an earned label: it is granted, may be added, or GitHub refused it."""
    label = code(settings.label)
    if settings.mode != "grant":
        return f"{label} may be added"
    if refused:
        create = span(shlex.join(["gh", "label", "create", settings.label]))
        return (
            f"{label} is earned, but GitHub refused to add it. If the repository has no such label, "
            f"run {create}; the next command or reconcile run then adds it"
        )
    return f"{label} is granted"


def name_files(paths: tuple[str, ...]) -> str:
    """List the first few paths in Markdown, and say how many more there are."""
    named = ", ".join(code(path[-200:]) for path in paths[:MAX_FILES_NAMED])
    return named + (f" and {len(paths) - MAX_FILES_NAMED} more" if len(paths) > MAX_FILES_NAMED else "")
