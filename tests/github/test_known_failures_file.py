"""The file of known failures guards the label as the config does."""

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
    pull = measure(world, world.open(), ENTRIES + "- {op: sum}\n")
    assert (world.state(pull), pull.labels) == ("error", set())
