"""The local GitHub against GitHub's own descriptions. Every other test's traffic is checked as it ends."""

import pytest

from tests.github import contract, payloads
from tests.github.hub import BASE
from tests.github.routes import ROUTES, Reply
from tests.github.server import Call
from tests.github.tools import tool

STATUSES = "/repos/{owner}/{repo}/statuses/{sha}"
PULL = "/repos/{owner}/{repo}/pulls/{pull_number}"


def call(method, operation, query=None, body=None, reply=None):
    return Call(method, "", "", query or {}, body, None, operation=operation, reply=reply)


def test_every_route_is_one_of_githubs():
    tool("openapi.json")
    assert [contract.violations(call(method, path)) for method, path, _, _ in ROUTES] == [[]] * len(ROUTES)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (call("PUT", STATUSES), "no such operation"),
        (call("GET", PULL, query={"colour": "red"}), "no parameter colour"),
        (call("POST", STATUSES, body={"state": "green"}), "'green' is not one of"),
        (call("POST", STATUSES, body={"context": "cinn-diff"}), "'state' is a required"),
        (call("GET", PULL, reply=Reply(201, {})), "no status 201"),
        (call("GET", PULL, reply=Reply(200, {"head": {"hash": "abc"}})), "'hash' was unexpected"),
        (call("GET", PULL, reply=Reply(200, {"number": "7"})), "not of type 'integer'"),
    ],
)
def test_the_check_catches_wrong_traffic(wrong, words):
    tool("openapi.json")
    (violation,) = contract.violations(wrong)
    assert words in violation


def test_events_start_from_githubs_examples(world):
    tool("webhooks.json")
    pull = world.open("outsider")
    events = [
        world.run_of(pull).payload,
        payloads.workflow_run_event(world.server.url, "completed", world.run_of(pull)),
        payloads.comment_event(1, world.hub.add_comment(pull, "writer", "/cinn-diff")),
        payloads.merge_group_event(world.hub, pull.head, f"gh-readonly-queue/{BASE}/pr-1-abc"),
        payloads.tag_event("v1", pull.head),
    ]
    # Only the examples have a sender.
    assert all("sender" in event for event in events)
    assert events[0]["pull_request"]["head"]["sha"] == pull.head
