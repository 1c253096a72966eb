"""The file of known failures guards the label as the config does."""

import pytest

from cinn_diff.core.results import CaseCounts, UnsupportedCases
from cinn_diff.formats.config_file import parse_config
from tests.github.hub import BASE
from tests.github.world import config_text, row

ENTRIES = "- {op: p_norm}\n"


def measure(world, pull, entries, *more):
    results = world.results(world.run_of(pull))
    config = config_text(known_failures="known.yml").encode()
    results.config_digest = parse_config(config, "c.yml", lambda _: entries.encode()).digest
    results.models += more
    return world.measure(pull, results)


def test_a_pr_that_edits_it_can_be_green_but_gets_no_label(world):
    world.configure(known_failures="known.yml")
    pull = measure(world, world.open(changed=(), files={"known.yml": ENTRIES}), ENTRIES)
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "changes the check itself (`known.yml`)" in world.comment(pull)


def test_a_run_must_have_used_the_base_branchs_entries(world):
    world.configure(known_failures="known.yml")
    world.hub.commit_to(BASE, {"known.yml": ENTRIES})
    pull = measure(world, world.open(), ENTRIES, row("left out", "skipped"))
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    known_row = row("other", "mismatch", known=True)
    known_row.first_failing_op.op = "pd_op.sum"
    pull = measure(world, world.open(), ENTRIES + "- {op: sum}\n", known_row)
    assert (world.state(pull), pull.labels) == ("error", set())


OTHER = "- {op: sum}\n"


@pytest.mark.parametrize("published", [False, True], ids=["under way", "green"])
@pytest.mark.parametrize(
    ("before", "after", "holds"),
    [("", OTHER, True), (ENTRIES, OTHER + ENTRIES, True), (ENTRIES, OTHER, False)],
    ids=["the first entry", "one more", "the one that it needs is gone"],
)
def test_a_run_outlasts_a_change_of_the_entries_that_it_does_not_need(world, published, before, after, holds):
    world.configure(known_failures="known.yml", automerge={"allow_known_failures": True})
    world.hub.commit_to(BASE, {"known.yml": before or "[]"})
    pull = world.open()
    results = world.results(world.run_of(pull))
    if before:
        results.models[0] = row("bert", "mismatch", known=True)
    world.finish(world.run_of(pull), results)
    if published:
        world.deliver()
        assert pull.labels == {"automerge"}
    world.hub.commit_to(BASE, {"known.yml": after})
    world.reconcile()
    assert (world.state(pull), bool(pull.labels)) == ("success" if holds or published else "error", holds)
    world.hub.blobs.clear()
    assert world.reconcile() == []


@pytest.mark.parametrize("skipped", ["a row", "a case"])
@pytest.mark.parametrize("still", [True, False])
def test_a_run_does_not_outlast_the_skip_that_it_used(world, skipped, still):
    def configure(skip, **more):
        last = {"name": "ops", "ops": ["sin"], "skip": skip} if skip else {"name": "ops", "ops": ["sin"]}
        world.configure(models=[{"name": "bert", "builtin": "bert", **more}, last])

    skip = "slow" if skipped == "a row" else {"sin*": "slow"}
    configure(skip)
    pull = world.open()
    results = world.results(world.run_of(pull))
    cases = CaseCounts(2, 2, 1, set_aside=[UnsupportedCases("skipped: slow", 1, "sin")])
    results.models[1] = (
        row("ops", "skipped", message="slow") if skipped == "a row" else row("ops", cases=cases)
    )
    configure(still and skip, known_failure={"op": "sum"})
    assert world.state(world.measure(pull, results)) == ("success" if still else "error")
