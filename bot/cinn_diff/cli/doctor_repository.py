"""`cinn-diff doctor --repo`: check that a repository is set up for the bot."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress

import click

from ..core.errors import CannotJudge
from ..github.setup.repository_check import RepositoryCheck
from ..report.safe_text import printable

PUBLIC_API = "https://api.github.com"
# OWNER/NAME, as the end of a remote's URL or as the whole of the typed text.
REPOSITORY = re.compile(r"(?:^|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


def repository_is_healthy(named: str, config_path: str | None) -> bool:
    """Print each check of the repository's GitHub settings, and return whether none failed."""
    found = REPOSITORY.search(named or os.environ.get("GITHUB_REPOSITORY") or _origin())
    if found is None:
        raise CannotJudge("Name the repository: `cinn-diff doctor --repo OWNER/NAME`.")
    token = os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN")
    check = RepositoryCheck(os.environ.get("GITHUB_API_URL") or PUBLIC_API, found[1], token)
    grades = []
    for finding in check.findings(config_path):
        click.echo(printable(f"{finding.grade:<4}  {finding.subject}: {finding.detail}"))
        grades.append(finding.grade)
    if "?" in grades:
        click.echo(f"{grades.count('?')} check(s) could not be made.")
    return "FAIL" not in grades


def _origin() -> str:
    with suppress(FileNotFoundError):
        command = ["git", "remote", "get-url", "origin"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return ""
