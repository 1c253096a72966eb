"""Checks one model that is given by its keys and not by a config file."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import CannotJudge
from ...core.results import Environment, ModelResult, Results
from ...formats.config import Config
from ...formats.config_file import model_from_keys
from ...report.report_files import write_report_folder
from ..artifacts.output_folder import claim_output
from ..planning.search_budget import SearchBudget
from ..planning.tasks import Task, tasks_for
from ..processes.devices import ReadWriteLock
from ..stages.job import RunPlan, open_job
from ..stages.run_task import run_model

SEARCH_SECONDS = Config.model_fields["search_budget"].default


def find_python(given: str | None, option: str = "python") -> str:
    """Return the absolute path of the given interpreter, or of the current one by default."""
    found = shutil.which(given) if given else sys.executable
    if not found:
        raise CannotJudge(f"{option} {given}: there is no such interpreter. Give the path of a python.")
    # Do not resolve links: Python finds its virtual environment through the link's own path.
    return os.path.abspath(found)


def single_task(caller: str, keys: Mapping[str, Any], root: Path) -> Task:
    """Return the task for a model with these config keys. Timing is off by default."""
    model = model_from_keys({"speed": False, **keys}, caller)
    return tasks_for(model, root)[0]


def check_single(task: Task, python: str, out: Path) -> ModelResult:
    """Run the task, write its reports to `out`, and return its first row."""
    with (
        claim_output(out),
        open_job(RunPlan(out, python, SearchBudget(SEARCH_SECONDS)), ReadWriteLock(), {}) as job,
    ):
        done = run_model(task, job)
        write_report_folder(Results(done.rows, done.environment or Environment(), partial=True), out)
    return done.rows[0]
