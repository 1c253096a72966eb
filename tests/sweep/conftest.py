import pytest

from tests.engine.conftest import check, check_rows, job, plant, task  # noqa: F401
from tests.sweep.support import check_cases


@pytest.fixture
def sweep(job, task):  # noqa: F811
    """Return a function that checks a model of cases, given by its config keys, and returns its row."""
    return lambda **keys: check_cases(job, task(**keys))


@pytest.fixture
def calls(sweep, tmp_path):
    def run(*lines, **keys):
        (tmp_path / "calls.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        return sweep(calls="calls.txt", **keys)

    return run
