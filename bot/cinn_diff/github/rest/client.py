"""A *client* is one token's connection to one repository. It counts its calls, and never repeats a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from github import Auth, Github, GithubException

T = TypeVar("T")

TIMEOUT_SECONDS = 30
PAGE_SIZE = 100


class BudgetSpent(Exception):
    """Raised in place of a call that the budget does not allow."""


class CallBudget:
    def __init__(self) -> None:
        self.used = 0
        self.limit: int | None = None

    def spend_one(self) -> None:
        """Count one API call. Raise BudgetSpent if the limit is already reached."""
        if self.limit is not None and self.used >= self.limit:
            raise BudgetSpent
        self.used += 1

    def reserve(self, calls: int) -> None:
        """Lower the limit by the calls that another job will make. Raise BudgetSpent if too few are left."""
        if self.limit is not None:
            if self.used + calls > self.limit:
                raise BudgetSpent
            self.limit -= calls


class _CountedToken(Auth.Token):
    """A token that counts API calls. PyGithub signs every request once, including each page of a list."""

    def __init__(self, token: str, budget: CallBudget) -> None:
        super().__init__(token)
        self._budget = budget

    def authentication(self, headers: dict[str, str]) -> None:
        """Count one API call against the budget, then add the token to the request's headers."""
        self._budget.spend_one()
        super().authentication(headers)


class Client:
    def __init__(self, api_url: str, repository: str, token: str | None, budget: CallBudget) -> None:
        # Lazy objects cost no call until they are read. PyGithub's own retries would post a comment twice.
        self.github = Github(
            base_url=api_url,
            auth=_CountedToken(token, budget) if token else None,
            lazy=True,
            per_page=PAGE_SIZE,
            retry=None,
            timeout=TIMEOUT_SECONDS,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self.repo = self.github.get_repo(repository)

    def call(self, verb: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Send a request, and return its JSON.

        Use this where PyGithub's method is wrong or costs more calls.
        """
        return self.repo.requester.requestJsonAndCheck(verb, f"{self.repo.url}/{path}", input=body)[1]


def unless_missing(call: Callable[[], T]) -> T | None:
    """Return the call's result, or None if GitHub answers 404 or 410.

    PyGithub has an exception class for 404, but uses it only if the answer says "Not Found".
    """
    try:
        return call()
    except GithubException as problem:
        if problem.status in (404, 410):
            return None
        raise
