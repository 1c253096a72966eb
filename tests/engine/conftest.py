import json
import os
import sys

import pytest

from cinn_diff.formats.config_file import load_config
from cinn_diff.runner.planning.search_budget import SearchBudget
from cinn_diff.runner.planning.tasks import tasks_for
from cinn_diff.runner.processes.devices import ReadWriteLock
from cinn_diff.runner.stages.job import RunPlan, open_job
from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import STAND_INS, classified_rows, write_config

# Set it to run these tests against another Paddle.
PYTHON = os.environ.get("CINN_DIFF_TEST_PYTHON", sys.executable)


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    with open_job(
        RunPlan(tmp_path_factory.mktemp("out"), PYTHON, SearchBudget(3600)), ReadWriteLock(), {}
    ) as opened:
        yield opened


@pytest.fixture
def task(tmp_path):
    def make(**keys):
        (model,) = load_config(write_config(tmp_path, [{"name": "model", **keys}])).models
        return tasks_for(model, tmp_path)[0]

    return make


@pytest.fixture
def check_rows(job, task):
    """Return a function that compares a model and locates its faults, given its config keys."""

    return lambda budget=3600, **keys: classified_rows(job, task(**keys), SearchBudget(budget))


@pytest.fixture
def check(check_rows):
    return lambda **keys: check_rows(**keys)[0]


@pytest.fixture
def diagnose(job, task):
    """As `check`, with the blame, the reproducer and the timings; files go to job.plan.out."""
    return lambda **keys: run_model(task(**keys), job).rows[0]


@pytest.fixture
def plant(tmp_path):
    """The config keys that plant a fault in the candidate."""

    def keys(**spec):
        return {"candidate_env": {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps(spec)}}

    return keys
