"""The shipped workflow files under act, on real Paddle. act exits with 0 when it skips a job, so these look
only at effects."""

import json
import re

import pytest

from tests.github import payloads, wheels
from tests.github.act import Actions
from tests.github.hub import BASE, RELAY, UPSTREAM
from tests.github.models import HEALTHY, miscompiled, write_files
from tests.github.namespace import loopback_only
from tests.github.server import Server
from tests.github.tools import ROOT, tool
from tests.github.world import config_text

pytestmark = pytest.mark.act

SMALL = {"name": "small", "file": "small.py"}
NORM = {"name": "norm", "file": "norm.py"}
# A commit that GitHub has never seen, as is the merge that Paddle's own CI builds.
BUILT = "b" * 40


@pytest.fixture(scope="module")
def namespace():
    tool("act")
    with loopback_only() as made:
        yield made


@pytest.fixture(scope="module")
def server(namespace):
    with Server(namespace[0]) as running:
        yield running


@pytest.fixture
def actions(world, namespace):
    files = {"small.py": HEALTHY, "norm.py": miscompiled(), f"prebuilt/{wheels.NAME}": wheels.wheel(BUILT)}
    world.hub.commit_to(BASE, files)
    return Actions(world, namespace[1])


def by_url(world, **more):
    return {"wheel": f"{world.server.url}/blobs/{{pr}}/{{sha}}/{wheels.NAME}", "wait_minutes": 0, **more}


def open_with_wheel(world, *arguments, **more):
    pull = world.open(*arguments, **more)
    world.hub.blobs[f"{pull.number}/{pull.head}/{wheels.NAME}"] = wheels.wheel(BUILT)
    return pull


@pytest.mark.slow(ci=True)
def test_a_passing_pull_request_gets_the_label_through_the_app(world, actions):
    world.configure(speed=False, models=[SMALL], paddle={"build": 'cp prebuilt/*.whl "$WHEEL_DIR"'})
    app = world.server.token({"pull-requests": "write"}, "merge-app[bot]")
    pull = world.open()
    assert actions.run(world.run_of(pull)) == {"plan", "build", "measure", "merge"}
    actions.options = ["--var", "CINN_DIFF_APP_CLIENT_ID=1", "-s", f"CINN_DIFF_APP_PRIVATE_KEY={app}"]
    actions.publish()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert BUILT in (actions.store / str(world.run_of(pull).id) / "cinn-diff-1/results.json").read_text()
    by_app = [call for call in world.server.calls if call.login == "merge-app[bot]"]
    assert [call.path[-6:] for call in by_app if call.method != "GET"] == ["labels"]


@pytest.mark.slow
def test_the_quick_start_leads_to_a_green_comment_and_then_to_a_red_one(world, actions):
    page = (ROOT / "docs/quick-start.md").read_text()
    assert len(page.split()) < 400 and "\ncinn-diff init --source OWNER/cinn-diff@COMMIT\n" in page
    (model,), (line,) = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "yaml"))
    config = (world.folder / "init/cinn-diff.yml").read_text()
    world.hub.commit_to(BASE, {"cinn-diff.yml": config})
    released = wheels.wheel(BUILT, "paddlepaddle", "3.3.1")
    write_files(world.folder, {"wheels/paddlepaddle-3.3.1-py3-none-any.whl": released})

    pull = world.open(changed=["README.md"])
    actions.run(world.run_of(pull))
    actions.publish()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})
    assert world.comment(pull).startswith("## ✅ cinn-diff: both models match")

    files = {"max_norm.py": model, "cinn-diff.yml": config.replace("models:\n", f"models:\n{line}")}
    world.push(pull, changed=["README.md"], files=files)
    actions.run(world.run_of(pull))
    actions.publish()
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "| ❌ `max_norm` |" in world.comment(pull) and "```python" in world.comment(pull)
    publishing = re.search(r"\[full report\]\(\S+/runs/(\d+)#artifacts\)", world.comment(pull))[1]
    assert any("p_norm" in file.read_text() for file in (actions.store / publishing).glob("*/*.html"))


@pytest.mark.slow
def test_a_failing_pull_request_in_two_shards_loses_the_label(world, actions):
    world.configure(speed=False, models=[SMALL, NORM], paddle=by_url(world), shards=2)
    pull = open_with_wheel(world, labels={"automerge"})
    run = world.run_of(pull)
    assert actions.run(run) == {"plan", "measure", "merge"}
    actions.publish()
    assert (world.state(pull), pull.labels) == ("failure", set())
    assert "1 of 2 models" in world.comment(pull) and "`p_norm`" in world.comment(pull)
    assert {f"cinn-diff-shard-1-{shard}-1" for shard in (1, 2)} <= set(run.artifacts)
    assert "--name cinn-diff-1 " in world.comment(pull)
    assert (actions.store / str(run.id) / "cinn-diff-1" / "norm" / "repro.py").is_file()


@pytest.mark.slow
def test_a_forks_pull_request_is_measured_without_writing_and_earns_the_label_by_approval(world, actions):
    world.configure(speed=False, models=[SMALL], paddle={"artifact": "wheel", "wait_minutes": 0})
    pull = world.open("outsider", branch="$(touch${IFS}pwned)")
    building = world.hub.start_run("build.yml", "pull_request", pull.head, pull.repository, pull.branch)
    (actions.store / str(building.id) / "wheel").mkdir(parents=True)
    (actions.store / str(building.id) / "wheel" / wheels.NAME).write_bytes(wheels.wheel(BUILT))

    actions.run(world.run_of(pull))
    assert {call.method for call in world.server.calls} == {"GET"}
    actions.publish()
    assert (world.state(pull), pull.labels) == ("success", set())
    comment = actions.say(pull, "maintainer", f"/cinn-diff approve {pull.head}")
    assert (pull.labels, comment.reactions) == ({"automerge"}, {"eyes", "+1"})
    assert not list(world.folder.rglob("pwned"))


@pytest.mark.slow
def test_an_unrelated_pull_request_is_green_until_a_command_asks_for_a_model(world, actions):
    world.configure(speed=False, models=[NORM, SMALL], paddle=by_url(world))
    pull = open_with_wheel(world, changed=["docs/index.md"])
    run = world.run_of(pull)
    actions.publish()
    assert actions.run(run) == {"plan"}
    assert actions.publish() == {"check"}
    assert (world.state(pull), pull.comments) == ("success", [])

    actions.say(pull, "writer", "/CINN-DIFF run Small --rtol 0.25\r\n")
    assert (run.attempt, run.conclusion) == (2, None)
    actions.run(run)
    assert world.hub.outbox == []
    assert actions.reconcile(*world.hub.dispatches) == {"find", "update"}
    (reply,) = world.replies(pull)
    assert "`small`" in reply and "rtol=0.25" in reply and "`norm`" not in reply
    assert (world.state(pull), pull.labels) == ("success", set())


@pytest.mark.slow
def test_a_push_is_pending_and_a_wheel_that_never_came_is_named(world, actions):
    world.configure(paddle=by_url(world))
    pull = world.open(labels={"automerge"})
    actions.publish()
    assert (world.state(pull), pull.labels) == ("pending", set())
    assert actions.run(world.run_of(pull)) == {"plan"}
    actions.publish()
    assert world.state(pull) == "error"
    assert "did not appear" in world.comment(pull)


def test_the_relay_wakes_the_publisher_for_a_new_title_but_not_a_new_description(world, actions):
    pull = world.open()
    for changed, jobs in (("title", {"relay"}), ("body", set())):
        event = payloads.pull_request_event(world.hub, pull, "edited") | {"changes": {changed: {"from": "x"}}}
        assert (
            actions.run(world.hub.start_run(RELAY, "pull_request", pull.head, UPSTREAM, pull.branch, event))
            == jobs
        )


def test_the_relay_wakes_the_publisher_for_a_review_that_takes_a_side(world, actions):
    pull = world.open()
    for state, jobs in (("approved", {"relay"}), ("commented", set())):
        event = payloads.review_event(world.hub, pull, state)
        run = world.hub.start_run(RELAY, "pull_request_review", pull.head, UPSTREAM, pull.branch, event)
        assert actions.run(run) == jobs


@pytest.mark.slow
def test_the_scheduled_run_updates_each_pull_request_that_is_behind(world, actions):
    docs = world.open(changed=["docs/index.md"])
    compiler = world.open("outsider", branch="$(touch${IFS}pwned)")
    world.hub.end_run(world.run_of(compiler), "cancelled")
    assert actions.reconcile() == {"find", "update"}
    assert (world.state(docs), world.state(compiler)) == ("success", "error")
    assert actions.reconcile({"budget": "50"}) == {"find"}
    assert not list(world.folder.rglob("pwned"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "conclusion", "state"),
    [(NORM, "failure", "failure"), (SMALL, "success", "success")],
)
def test_a_release_tag_is_gated(world, actions, model, conclusion, state):
    wheel = f"{world.server.url}/blobs/{{version}}/{wheels.NAME}"
    release = {"wheel": wheel, "previous": wheel.format(version="1.0")}
    sha = world.configure(speed=False, search_budget=0.001, models=[model], paddle=None, release=release)
    world.hub.blobs |= {
        f"{v}/{wheels.NAME}": wheels.wheel(commit) for v, commit in (("1.0", "a" * 40), ("2.0", BUILT))
    }
    run = world.hub.start_run(
        "cinn-diff-release.yml", "push", sha, UPSTREAM, "v2.0", payloads.tag_event("v2.0", sha)
    )
    assert "gate" in actions.run(run)
    assert (run.conclusion, world.hub.status(sha, "cinn-diff/release")["state"]) == (conclusion, state)
    assert "cinn-diff release gate" in actions.log
    report = actions.store / str(run.id) / "cinn-diff-1"
    assert (report / "junit.xml").is_file()
    assert json.loads((report / "results.json").read_text())["base_environment"]["commit"].startswith(
        "aaaaaaa"
    )


@pytest.mark.slow
def test_a_merge_group_is_measured_with_a_copy_of_the_action_inside_the_repository(world, namespace):
    actions = Actions(world, namespace[1], "./tools/cinn-diff")
    world.hub.commit_to(BASE, {"small.py": HEALTHY, f"prebuilt/{wheels.NAME}": wheels.wheel(BUILT)})
    world.configure(speed=False, models=[SMALL], paddle=by_url(world, build='cp prebuilt/*.whl "$WHEEL_DIR"'))
    run = world.enqueue()
    actions.run(run)
    actions.publish()
    assert world.hub.status(run.head)["state"] == "success"


@pytest.mark.slow
def test_runners_that_have_cinn_diff_measure_with_a_config_kept_elsewhere(world, namespace):
    options = ("--preinstalled", "--config", "ci/check.yml", "--index-url", f"{world.server.url}/simple")
    actions = Actions(world, namespace[1], init_options=options)
    actions.preinstall()
    config = config_text(speed=False, models=[SMALL], paddle=by_url(world))
    world.hub.commit_to(BASE, {"ci/small.py": HEALTHY, "ci/check.yml": config, "cinn-diff.yml": "models: 3"})
    pull = open_with_wheel(world)
    actions.run(world.run_of(pull))
    assert "[plan] ⭐ Run Main Install cinn-diff" in actions.log
    assert "[measure] ⭐ Run Main Install cinn-diff" not in actions.log
    actions.publish()
    assert (world.state(pull), pull.labels) == ("success", {"automerge"})


@pytest.mark.slow
def test_a_night_opens_the_tracking_issue_with_its_fault_and_reproducer(world, actions):
    paddle = {"build": 'cp prebuilt/*.whl "$WHEEL_DIR"'}
    world.configure(speed=False, models=[NORM], paddle=paddle, nightly={"minutes": 0.01}, tolerance=1e-3)
    run = world.nightfall()
    assert actions.run(run) == {"recall", "plan", "build", "measure", "merge", "explore", "report"}
    (issue,) = world.hub.issues.values()
    assert (run.conclusion, "**`p_norm`** in `norm`" in issue.body) == ("success", True)
    reproducer, artifact = re.search(r"Reproducer: `(.+?)`.* --name (\S+)`", issue.body).groups()
    assert (actions.store / str(run.id) / artifact / reproducer).is_file()
    explored = json.loads((actions.store / str(run.id) / "cinn-diff-explore-1" / "results.json").read_text())
    assert explored["models"][0]["cases"]["passed"] > 0 and explored["environment"]["commit"][:7] == BUILT[:7]


@pytest.mark.slow
def test_what_another_pull_request_left_on_the_runner_is_not_uploaded(world, actions):
    world.configure(speed=False, models=[SMALL], paddle=by_url(world))
    folders = ("out/1-2", "cinn-diff-1-1-shard-1/out/1-2")
    left = write_files(world.folder / "left", {f"{folder}/results.json": "theirs" for folder in folders})
    actions.options = ["--env", f"LEFTOVERS={left}"]
    pull = open_with_wheel(world)
    run = world.run_of(pull)
    actions.run(run)
    assert [path.name for path in (actions.store / str(run.id) / "cinn-diff-shard-1-1-1").iterdir()] == [
        "1-1"
    ]
    assert run.conclusion == "success"


@pytest.mark.slow
def test_a_draft_is_skipped_and_once_ready_its_wheel_is_awaited_in_a_later_job(world, namespace):
    actions = Actions(world, namespace[1], init_options=("--skip-drafts", "--wait-environment", "wheel"))
    world.hub.commit_to(BASE, {"small.py": HEALTHY})
    world.configure(speed=False, models=[SMALL], paddle=by_url(world))
    pull = world.open(draft=True)
    assert actions.run(world.run_of(pull)) == set()
    actions.publish()
    assert (world.state(pull), "draft" in world.description(pull)) == ("pending", True)

    pull.draft = False
    assert actions.run(world.push(pull)) == {"plan", "wait"}
    actions.publish()
    assert world.state(pull) == "error" and "did not appear" in world.comment(pull)

    def arrives_after_the_plan(call, serve):
        reply = collect(call, serve)
        if call.path.startswith("/blobs/"):
            world.hub.blobs[f"{pull.number}/{pull.head}/{wheels.NAME}"] = wheels.wheel(BUILT)
        return reply

    collect = world.server.intercept
    world.server.intercept = arrives_after_the_plan
    assert actions.run(world.push(pull)) == {"plan", "wait", "measure", "merge"}
    assert world.run_of(pull).conclusion == "success"


@pytest.mark.slow
def test_a_broken_app_key_is_named_and_stops_nothing(world, actions):
    pull = world.open()
    actions.options = ["--var", "CINN_DIFF_APP_CLIENT_ID=1", "-s", "CINN_DIFF_APP_PRIVATE_KEY=garbled"]
    actions.publish()
    assert world.state(pull) == "pending" and "Check CINN_DIFF_APP_PRIVATE_KEY" in actions.log


@pytest.mark.slow
def test_schedules_do_not_run_in_a_fork_and_elsewhere_update_a_merge_group(world, actions):
    night = world.nightfall()
    group = world.enqueue()
    night.payload = {"repository": {"fork": True}}
    assert (actions.run(night), actions.reconcile(fork=True)) == (set(), set())
    world.hub.end_run(group, "cancelled")
    assert actions.reconcile() == {"find", "update-queue"}
    assert world.hub.status(group.head)["description"] == "The run was cancelled."
