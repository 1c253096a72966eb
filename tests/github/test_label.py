"""The five label rules, and the settings around them."""

import pytest

from cinn_diff.github.pull.label import UNFINISHED
from tests.github.hub import BASE, COMPILER_FILE
from tests.github.world import config_text


def decided_again(world, pull, **changes):
    """Edit a pull request, and have the label decided again without a new run or the artifacts."""
    world.hub.blobs.clear()
    world.edit(pull, **changes)
    world.deliver()
    assert world.run_of(pull).attempt == 1
    return pull


def test_a_new_base_branch_makes_the_result_stale(world):
    pull = world.measure(world.open())
    world.hub.branches["release/3.4"] = world.hub.branches[BASE]
    world.edit(pull, base="release/3.4")
    world.deliver()
    assert (world.state(pull), pull.labels) == ("error", set())
    assert "another base branch" in world.comment(pull)


def test_a_model_added_to_the_base_config_since_the_run_withholds_the_label(world):
    pull = world.measure(world.open(draft=True))
    world.configure(models=[{"name": "vit", "builtin": "vit"}])
    assert decided_again(world, pull, draft=False).labels == set()
    assert "config has changed" in world.comment(pull)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_known_failure_is_green_and_earns_the_label_only_if_allowed(world, allowed):
    world.configure(automerge={"allow_known_failures": allowed})
    pull = world.open()
    results = world.results(world.run_of(pull), "mismatch")
    results.models[0].known = True
    world.measure(pull, results)
    assert (world.state(pull), bool(pull.labels)) == ("success", allowed)
    assert ("automerge.allow_known_failures" in world.comment(pull)) != allowed


@pytest.mark.parametrize(
    "changed",
    [
        [COMPILER_FILE, ".github/workflows/build.yml"],
        ["models/mine.py"],
        [("models/mine.py", "attic/mine.py")],
    ],
)
def test_a_change_to_the_check_itself_can_be_green_but_gets_no_label(world, changed):
    pull = world.measure(world.open(changed=changed))
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "changes the check itself" in world.comment(pull)


def test_a_changed_config_is_measured_as_it_stands_and_the_comment_says_so(world):
    config = config_text(models=[{"name": "vit", "builtin": "vit"}])
    pull = world.measure(world.open(changed=[], files={"cinn-diff.yml": config}))
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "This PR changes `cinn-diff.yml`" in world.comment(pull)


def test_a_file_list_that_github_cut_short_is_measured_and_gets_no_label(world):
    pull = world.open(changed=[f"docs/{n}.md" for n in range(3000)] + ["cinn-diff.yml"])
    world.hub.outbox.clear()
    world.measure(pull)
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "too many files" in world.comment(pull)


@pytest.mark.parametrize("author", ["outsider", "reader"])
def test_an_outside_authors_head_needs_approval_and_the_next_head_needs_it_again(world, author):
    pull = world.measure(world.open(author))
    assert (world.state(pull), pull.labels) == ("success", set())
    assert f"`/cinn-diff approve {pull.head}`" in world.comment(pull)

    world.say(pull, "writer", f"/cinn-diff approve {pull.head.upper()}")
    assert pull.labels == {"automerge"}
    world.push(pull)
    assert world.measure(pull).labels == set()


def test_an_approval_may_come_first_and_never_stands_in_for_a_pass(world):
    pull = world.open("outsider")
    world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    assert pull.labels == set()
    assert world.measure(pull, "mismatch").labels == set()
    world.say(pull, "outsider", "/cinn-diff")
    assert world.measure(pull).labels == set(), "that approval knew nothing of the failure"
    world.push(pull)
    world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    assert world.measure(pull).labels == {"automerge"}


def test_an_approval_lapses_with_its_authors_access(world):
    pull = world.measure(world.open("outsider"))
    world.say(pull, "writer", f"/cinn-diff approve {pull.head}")
    world.hub.roles["writer"] = "read"
    assert decided_again(world, pull).labels == set()


@pytest.mark.parametrize(
    ("key", "blocking", "clear", "words"),
    [
        ("draft", True, False, "is a draft"),
        ("title", "【ＮＯＭＥＲＧＥ】fuse", "fuse", "title says `NOMERGE`"),
        ("state", "closed", "open", "is closed"),
    ],
)
def test_an_unfinished_pull_request_loses_the_label_and_gets_it_back(world, key, blocking, clear, words):
    pull = world.measure(world.open())
    report = world.comment(pull)
    assert decided_again(world, pull, **{key: blocking}).labels == set()
    assert world.state(pull) == "success"
    assert words in world.comment(pull)
    assert decided_again(world, pull, **{key: clear}).labels == {"automerge"}
    assert world.comment(pull) == report


@pytest.mark.parametrize(
    "title", ["[WIP] x", "wip: x", "WIP修复", "【NOMERGE】x", "no-merge", "Do not merge!"]
)
def test_marks_of_unfinished_work(title):
    assert UNFINISHED.search(title)


@pytest.mark.parametrize("title", ["Wipe the cache", "Fix swipe", "Merge two casts", "Add automerge"])
def test_words_that_only_look_like_marks(title):
    assert not UNFINISHED.search(title)


def test_a_merged_pull_request_is_left_alone(world):
    pull = world.measure(world.open())
    assert decided_again(world, pull, state="closed", merged=True).labels == {"automerge"}


def test_a_label_that_a_person_puts_on_a_failing_pull_request_comes_off(world):
    pull = world.measure(world.open(), "mismatch")
    assert decided_again(world, pull, labels={"AutoMerge", "bug"}).labels == {"bug"}


def test_the_label_can_have_another_name_and_the_old_one_is_withdrawn(world):
    pull = world.measure(world.open())
    world.configure(automerge={"label": "ci/可合并 ✓"})
    assert decided_again(world, pull).labels == {"ci/可合并 ✓"}
    assert decided_again(world, pull, draft=True).labels == set()


def test_remove_only_never_adds_the_label(world):
    world.configure(automerge={"mode": "remove-only"})
    pull = world.measure(world.open())
    assert (world.state(pull), pull.labels) == ("success", set())
    assert "may be added" in world.comment(pull)
    assert decided_again(world, pull, labels={"automerge"}).labels == {"automerge"}
    world.push(pull)
    world.deliver()
    assert pull.labels == set()


def test_an_app_token_grants_the_label_and_reruns_but_does_not_comment(world):
    permissions = {"pull-requests": "write", "actions": "write"}
    world.env["CINN_DIFF_APP_TOKEN"] = world.server.token(permissions, "merge-app[bot]")
    world.say(world.measure(world.open()), "writer", "/cinn-diff")
    writes = [call for call in world.server.calls if call.method != "GET"]
    assert [str(call) for call in writes if call.login == "merge-app[bot]"] == [
        "POST /issues/{issue_number}/labels",
        "POST /actions/runs/{run_id}/rerun",
    ]
