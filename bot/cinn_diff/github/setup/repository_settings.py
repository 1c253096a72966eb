"""Reads a repository's settings, for `cinn-diff doctor --repo`. A token may be allowed to see only some."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from github import GithubException

from ..rest.client import CallBudget, Client, unless_missing
from ..rest.retry import is_refusal

T = TypeVar("T")

# The largest page size that GitHub allows for a list of variables.
PAGE = 30
DEFAULT_QUEUE_MINUTES = 60


class NotVisible(Exception):
    """The token lacks the permission that the message names."""


def if_visible(permission: str, read: Callable[[], T]) -> T:
    """Return the result of `read`. If GitHub refuses, raise NotVisible with the permission's name."""
    try:
        return read()
    except GithubException as problem:
        if is_refusal(problem):
            raise NotVisible(permission) from problem
        raise


class RepositorySettings:
    def __init__(self, api_url: str, repository: str, token: str | None) -> None:
        self._client = Client(api_url, repository, token, CallBudget())

    def workflow_state(self, name: str) -> str | None:
        """Return GitHub's state of a workflow, such as `active`, or None if there is no such workflow."""
        found = self._find("Actions", f"actions/workflows/{name}")
        return str(found["state"]) if found else None

    def has_label(self, label: str) -> bool:
        """Return whether the repository defines this label."""
        return self._find("Pull requests", f"labels/{quote(label, safe='')}") is not None

    def protected_checks(self, branch: str) -> list[str]:
        """Return the status checks that a branch's protection requires.

        They are read from the branch's summary, because reading the protection itself needs an administrator.
        """
        found = self._find("Contents", f"branches/{quote(branch)}") or {}
        return list(found.get("protection", {}).get("required_status_checks", {}).get("contexts", []))

    def ruleset_checks(self, branch: str) -> list[str]:
        """Return the status checks that the rulesets of a branch require."""
        rules = self._rules(branch)
        required = [rule["parameters"] for rule in rules if rule["type"] == "required_status_checks"]
        return [check["context"] for rule in required for check in rule["required_status_checks"]]

    def merge_queue_minutes(self, branch: str) -> int | None:
        """Return how long the merge queue waits for a check, or None if no ruleset asks for a queue."""
        queues = [rule.get("parameters", {}) for rule in self._rules(branch) if rule["type"] == "merge_queue"]
        timeouts = [queue.get("check_response_timeout_minutes", DEFAULT_QUEUE_MINUTES) for queue in queues]
        return min(timeouts, default=None)

    def _rules(self, branch: str) -> list[Any]:
        """Return the rules of all rulesets that apply to a branch, as GitHub's JSON."""
        return self._list("Metadata", f"rules/branches/{quote(branch)}", lambda page: page)

    def has_setting(self, kind: Literal["variables", "secrets"], name: str) -> bool:
        """Return whether the repository or its organisation has this Actions variable or secret."""

        def names(path: str) -> list[str]:
            return [setting["name"] for setting in self._list(kind.title(), path, lambda page: page[kind])]

        if name in names(f"actions/{kind}"):
            return True
        # Only an organisation's repository has this list.
        return self._client.repo.owner.type == "Organization" and name in names(
            f"actions/organization-{kind}"
        )

    def _find(self, permission: str, path: str) -> Any:
        """Fetch the JSON at an API path, or return None if it is missing.

        Raise NotVisible if GitHub refuses.
        """
        return if_visible(permission, lambda: unless_missing(lambda: self._client.call("GET", path)))

    def _list(self, permission: str, path: str, items: Callable[[Any], list[Any]]) -> list[Any]:
        """Fetch every page of a list. `items` takes the entries out of one page's JSON."""

        def read() -> list[Any]:
            found: list[Any] = []
            for page in itertools.count(1):
                found += (part := items(self._client.call("GET", f"{path}?per_page={PAGE}&page={page}")))
                if len(part) < PAGE:
                    break
            return found

        return if_visible(permission, read)
