"""`paddle.requirement`, and the link to the full report."""

import json

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.formats.config_file import parse_config
from tests.github.world import config_text

FIXED = {"requirement": "paddlepaddle==3.3.1"}


def test_the_base_branchs_requirement_is_planned_and_the_comment_says_so(world):
    world.configure(paddle=FIXED, paths=["**"])
    pull = world.open(changed=["README.md"])
    world.measure(pull)
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert "This PR's own Paddle was not tested: the run used `paddlepaddle==3.3.1`." in world.comment(pull)

    own = config_text(paddle={"requirement": "paddlepaddle==3.1.1"})
    plan = world.plan(world.run_of(world.open(files={"cinn-diff.yml": own}))).outputs["plan"]
    assert json.loads(plan)["paddle"]["requirement"] == FIXED["requirement"]


def test_a_change_to_paddles_compiler_does_not_get_the_label_from_a_released_paddle(world):
    world.configure(paddle=FIXED)
    pull = world.open()
    world.measure(pull)
    assert pull.labels == set() and "`paddle.requirement` keeps from being tested" in world.comment(pull)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"requirement": "paddlepaddle"}, "name one release"),
        ({"requirement": "--index-url=x==1"}, "name one release"),
        (FIXED | {"build": "make"}, "remove `requirement`"),
    ],
)
def test_a_wrong_requirement_names_its_fix(keys, advice):
    with pytest.raises(CannotJudge, match=advice):
        parse_config(config_text(paddle=keys).encode(), "cinn-diff.yml")


def test_the_comment_links_only_to_a_page_that_the_publisher_has_rendered(world):
    old_workflow = world.open()
    world.measure(old_workflow, "mismatch")
    assert "[full report]" not in world.comment(old_workflow)

    page = world.folder / "page.html"
    world.env |= {"CINN_DIFF_PAGE": str(page), "GITHUB_RUN_ID": "991"}
    pull = world.open()
    world.measure(pull, "mismatch")
    assert f"[full report]({world.server.url}/paddle/compiler/actions/runs/991#artifacts)" in world.comment(
        pull
    )
    assert pull.head[:7] in page.read_text() and "p_norm" in page.read_text()
