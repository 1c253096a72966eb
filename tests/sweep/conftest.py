import pytest

from tests.engine.conftest import check, check_rows, job, plant, task  # noqa: F401
from tests.sweep.support import check_cases


@pytest.fixture
def sweep(job, task):  # noqa: F811
    """The row of a model that is made of cases, given by its config keys."""
    return lambda **keys: check_cases(job, task(**keys))


@pytest.fixture
def calls(sweep, tmp_path):
    def run(*lines, **keys):
        (tmp_path / "calls.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        return sweep(calls="calls.txt", **keys)

    return run
