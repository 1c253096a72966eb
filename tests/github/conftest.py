import os
from types import SimpleNamespace

import pytest

from cinn_diff.github.measure import waiting
from cinn_diff.github.rest import retry
from tests.github import contract
from tests.github.server import Server
from tests.github.world import World


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def pauses(monkeypatch):
    """Record the seconds that the bot would have waited between tries."""
    asked = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=asked.append, time=lambda: 1000))
    return asked


@pytest.fixture
def clock(monkeypatch):
    """Return a fake clock. Sleeping advances it, and calls `on_sleep`."""
    fake = SimpleNamespace(now=0, on_sleep=lambda: None, monotonic=lambda: fake.now)

    def sleep(seconds):
        fake.now += seconds
        fake.on_sleep()

    fake.sleep = sleep
    monkeypatch.setattr(waiting, "time", fake)
    return fake


@pytest.fixture(autouse=True)
def outside_actions(monkeypatch):
    """Hide the real job's variables from the bot, in case these tests themselves run on GitHub."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "CINN_DIFF_APP", "CINN_DIFF_PLAN", "CINN_DIFF_CONFIG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def world(server, tmp_path, pauses):
    yield World(server, tmp_path)
    # test_contract.py fails or skips, and says why, when the description is not installed.
    if contract.DESCRIPTION.exists():
        assert [problem for call in server.api_calls for problem in contract.violations(call)] == []
