"""A repository of Paddle's size, and its busy hour. The tests and benchmarks/publish_calls.py share it."""

from types import SimpleNamespace
from unittest.mock import patch

from cinn_diff.github.measure import waiting
from tests.github import payloads
from tests.github.hub import BASE

DOCS = ["docs/index.md"]
WHEEL = "paddle-0.0.0-py3-none-any.whl"
BUILD_SECONDS = 90 * 60


def settled_pulls(world, count):
    """Open pull requests with nothing to measure. Set their status directly, to save time."""
    description = f"Not measured: no compiler path of {BASE} is touched"
    for _ in range(count):
        pull = world.open(changed=DOCS)
        world.hub.end_run(world.run_of(pull), "success")
        status = {"state": "success", "description": description, "context": "cinn-diff"}
        world.hub.statuses[pull.head] = [status | {"created_at": payloads.moment(world.hub.tick())}]
    world.hub.outbox.clear()


def docs_push(world):
    pull = world.open("outsider", DOCS)
    world.hub.add_comment(pull, "welcome[bot]", "Thanks")
    run = world.run_of(pull)
    world.deliver()
    assert world.plan(run).outputs == {"measure": "false"}
    world.hub.end_run(run, "success")
    world.deliver()
    assert world.state(pull) == "success"


def compiler_push(world):
    pull = world.open()
    clock = SimpleNamespace(now=0)
    world.deliver()

    def sleep(seconds):
        clock.now += seconds
        if clock.now >= BUILD_SECONDS:
            world.hub.blobs[f"{pull.head}/{WHEEL}"] = b"wheel"

    with patch.object(waiting, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now)):
        world.measure(pull)
    assert (clock.now, pull.labels) == (BUILD_SECONDS, {"automerge"})


def scheduled_run(world):
    assert world.reconcile() == []


def busy_hour(world):
    """Return the API calls of each push and scheduled run, by kind, among 1,000 open pull requests."""
    world.configure(paddle={"wheel": f"{world.server.url}/blobs/{{sha}}/{WHEEL}"})
    settled_pulls(world, 1000)
    half_hour = [*[docs_push] * 4, compiler_push] * 4 + [scheduled_run]
    calls = {}
    for happen in half_hour * 2:
        before = len(world.server.api_calls)
        happen(world)
        calls.setdefault(happen.__name__, []).append(len(world.server.api_calls) - before)
    return calls
