"""Gives access to the current Actions job: its event, its token, its outputs and its summary."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import CannotJudge
from ...report.safe_text import one_line
from ..commit.artifacts import PROBLEM_FILE
from ..commit.page import PageUpload
from ..rest.api import Api
from ..rest.facts import Attempt

PAGE_VARIABLE = "CINN_DIFF_PAGE"


def variable(name: str) -> str:
    """Return an environment variable of the job. Raise CannotJudge if it is not set or is empty."""
    if value := os.environ.get(name):
        return value
    raise CannotJudge(
        f"{name} is not set. This command is a step of the workflows that `cinn-diff init` writes; "
        "to measure on this machine, use `cinn-diff run`."
    )


def connect() -> Api:
    """Return the API of the job's repository, with the job's token and the App's token if there is one."""
    return Api(
        variable("GITHUB_API_URL"),
        variable("GITHUB_REPOSITORY"),
        variable("GITHUB_TOKEN"),
        os.environ.get("CINN_DIFF_APP_TOKEN"),
    )


def event(*expected: str) -> tuple[str, dict[str, Any]]:
    """Return the name and payload of the job's event. Raise CannotJudge if the name is not in `expected`."""
    name = variable("GITHUB_EVENT_NAME")
    if name not in expected:
        raise CannotJudge(f"This step handles {' and '.join(expected)} events, not {name}.")
    path = variable("GITHUB_EVENT_PATH")
    try:
        payload: dict[str, Any] = json.loads(Path(path).read_bytes())
    except ValueError as problem:
        raise CannotJudge(f"{path} (GITHUB_EVENT_PATH) is not JSON: {problem}") from problem
    return name, payload


def run_key() -> Attempt:
    """Return the id and the attempt number of the current workflow run."""
    return int(variable("GITHUB_RUN_ID")), int(os.environ.get("GITHUB_RUN_ATTEMPT") or 1)


def run_url() -> str | None:
    """Return the URL of the current workflow run, or None outside Actions."""
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    run = os.environ.get("GITHUB_RUN_ID")
    return f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None


def page_upload() -> PageUpload | None:
    """Return where to write the full report, or None if the workflow has no step to upload it."""
    file = os.environ.get(PAGE_VARIABLE)
    url = run_url()
    return PageUpload(Path(file), url) if file and url else None


def set_outputs(outputs: dict[str, str]) -> None:
    # A delimiter that nobody can guess keeps a value from forging another output.
    end = secrets.token_hex(16)
    _append("GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))


def warn(warnings: Iterable[str]) -> None:
    """Print each warning as a workflow command, which Actions shows as an annotation."""
    for warning in warnings:
        print(f"::warning::{one_line(warning)}")


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown + "\n")


@contextmanager
def explaining_failure(out: Path) -> Iterator[None]:
    """Write the message of a CannotJudge to a file in `out`, and raise the error again.

    The workflow uploads that file, so that the comment can quote the reason for a failed step.
    """
    (out / PROBLEM_FILE).unlink(missing_ok=True)
    try:
        yield
    except CannotJudge as problem:
        out.mkdir(parents=True, exist_ok=True)
        (out / PROBLEM_FILE).write_text(str(problem), encoding="utf-8", errors="replace")
        raise


def _append(name: str, text: str) -> None:
    """Append text to the file that the environment variable `name` points to, if that variable is set."""
    if path := os.environ.get(name):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)
