"""Which changes are measured, and with which Paddle."""

import json

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.formats.config_file import parse_config
from cinn_diff.github.commit.relevance import assess
from cinn_diff.github.rest.facts import ChangedPaths
from tests.github import payloads
from tests.github.hub import BASE, COMPILER_FILE, MEASURE, UPSTREAM
from tests.github.world import config_text

WHEEL = "paddle-0.0.0-py3-none-any.whl"


def config(**keys):
    return parse_config(config_text(**keys).encode(), "cinn-diff.yml")


def plan_of(world, run):
    step = world.plan(run)
    assert step.exit_code == 0, step.output
    return json.loads(step.outputs["plan"]), step.outputs


@pytest.mark.parametrize(
    ("changed", "measured"),
    [
        ("paddle/cinn/ir/ir.cc", True),
        ("paddle/fluid/primitive/decomp_rule/rule.h", True),
        ("python/paddle/jit/sot/translate.py", True),
        ("paddle/cinn/a\nb.cc", True),
        (("paddle/cinn/old.cc", "attic/old.cc"), True),
        ("cinn-diff.yml", True),
        ("models/mine.py", True),
        ("models/other.py", False),
        ("paddle/cinnamon/x.cc", False),
        ("docs/paddle/cinn/x.md", False),
        (".github/workflows/docs.yml", False),
    ],
)
def test_what_counts_as_a_compiler_change(world, changed, measured):
    pull = world.open(changed=[*(f"docs/{n}.md" for n in range(100)), changed])
    assert world.plan(world.run_of(pull)).outputs["measure"] == json.dumps(measured)


def test_paths_can_exclude():
    paths = config(paths=["src/", "!*.md"])
    assert [assess(ChangedPaths((path,)), paths, "c.yml").measure for path in ("src/a.cc", "src/a.md")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("source", "guarded", "free"),
    [
        ({"file": "../models/a[1].py"}, "models/a[1].py", "models/a2.py"),
        # Without a checkout, this name could be a file or a glob, so the glob's matches are guarded too.
        ({"file": "../models/a[1].py"}, "models/a1.py", "models/a2.py"),
        ({"script": "zoo/bert/run.sh"}, "ci/zoo/bert/model.py", "ci/zoo/gpt/run.sh"),
        ({"graphnet": "samples/D*"}, "ci/samples/DLinear/model.py", "ci/samples/Other/model.py"),
        ({"saved": "export/ocr"}, "ci/export/ocr.pdiparams", "ci/export/ocr2.pdiparams"),
        ({"saved": "/data/ocr", "inputs": "ocr.npz"}, "ci/ocr.npz", "data/ocr.json"),
        ({"builtin": "bert"}, "shared/layers.py", "ci/bert"),
        ({"builtin": "bert"}, "ci/release.yml", "release.yml"),
    ],
)
def test_the_files_of_each_kind_of_model_are_guarded(source, guarded, free):
    keys = {"automerge": {"protected": ["/shared"]}, "release": {"config": "release.yml"}}
    suite = config(models=[{"name": "m", **source}], **keys)
    assert assess(ChangedPaths((guarded, free)), suite, "ci/cinn-diff.yml").guarded == (guarded,)


def test_a_pull_request_cannot_choose_its_own_paths_or_its_own_paddle(world):
    own = config_text(paths=["nothing"], paddle={"build": "download yesterday's wheel"}, shards=200)
    plan, outputs = plan_of(world, world.run_of(world.open(files={"cinn-diff.yml": own})))
    assert (plan["paddle"]["build"], outputs["build"], outputs["shards"]) == ("make wheel", "true", "[1]")


def test_a_subset_takes_no_more_shards_than_it_has_models(world):
    world.configure(shards=3)
    pull = world.open()
    assert plan_of(world, world.run_of(pull))[1]["shards"] == "[1, 2, 3]"
    world.say(world.measure(pull), "writer", "/cinn-diff run bert")
    assert plan_of(world, world.run_of(pull))[1]["shards"] == "[1]"


def test_plan_waits_for_the_wheel_of_this_head(world, clock):
    blobs = f"{world.server.url}/blobs"
    source = {
        "wheel": f"{blobs}/{{pr}}/{{sha}}/{WHEEL}",
        "base": f"{blobs}/{{base_sha}}/{WHEEL}",
        "build": "make",
    }
    world.configure(paddle=source)
    pull = world.open()
    world.hub.blobs[f"{world.hub.branches[BASE]}/{WHEEL}"] = b"wheel"
    clock.on_sleep = lambda: clock.now > 100 and world.hub.blobs.update({f"1/{pull.head}/{WHEEL}": b"wheel"})
    plan, outputs = plan_of(world, world.run_of(pull))
    assert plan["paddle"]["wheel"] == f"{blobs}/1/{pull.head}/{WHEEL}"
    assert plan["paddle"]["base"] == f"{blobs}/{world.hub.branches[BASE]}/{WHEEL}"
    assert (clock.now, outputs["build"], outputs["wheel-artifact"]) == (120, "false", "")


def test_a_wheel_that_never_comes_ends_the_wait_and_starts_no_gpu_job(world, clock):
    world.configure(paddle={"wheel": f"{world.server.url}/blobs/{{sha}}/{WHEEL}", "wait_minutes": 2.5})
    step = world.plan(world.run_of(world.open()))
    assert (step.exit_code, step.outputs, clock.now) == (2, {}, 150)
    assert "paddle.wait_minutes" in (world.folder / "plan" / "problem.txt").read_text()


def test_plan_waits_for_the_artifact_that_another_workflow_makes_of_this_head(world, clock):
    world.configure(paddle={"artifact": "wheel"})
    pull = world.open()
    building, bystander = (
        world.hub.start_run("build.yml", event, pull.head, UPSTREAM, pull.branch)
        for event in ("pull_request", "workflow_run")
    )
    world.hub.upload(bystander, "wheel", {WHEEL: "of some other commit"})
    clock.on_sleep = lambda: world.hub.upload(building, "wheel", {WHEEL: ""})
    _, outputs = plan_of(world, world.run_of(pull))
    assert (outputs["wheel-artifact"], outputs["wheel-run"]) == ("wheel", str(building.id))


def other_run(world, pull, workflow, conclusion=None, **jobs):
    run = world.hub.start_run(workflow, "pull_request", pull.head, UPSTREAM, pull.branch)
    run.conclusion = conclusion
    run.jobs = jobs
    return run


def sources(world):
    return {
        "artifact": {"artifact": "wheel"},
        "wheel": {"wheel": f"{world.server.url}/blobs/{{sha}}/{WHEEL}"},
    }


@pytest.mark.parametrize(
    ("source", "keys", "seconds"), [("artifact", {}, 900), ("wheel", {"workflow": "build.yml"}, 1200)]
)
def test_plan_stops_waiting_when_the_build_has_failed(world, clock, source, keys, seconds):
    world.configure(paddle=sources(world)[source] | keys)
    pull = world.open()
    other_run(world, pull, "style.yml", "failure")
    building = other_run(world, pull, "build.yml")
    clock.on_sleep = lambda: clock.now >= 900 and world.hub.end_run(building, "failure")
    step = world.plan(world.run_of(pull))
    assert (step.exit_code, step.outputs, clock.now) == (2, {}, seconds)
    assert "build.yml" in (world.folder / "plan" / "problem.txt").read_text()


@pytest.mark.parametrize(
    ("keys", "conclusion", "job", "waits"),
    [
        ({"workflow": "ci.yml"}, "failure", None, False),
        ({"workflow": "ci.yml"}, None, "failure", True),
        ({"workflow": "ci.yml", "job": "Linux-build"}, None, "failure", False),
        ({"workflow": "ci.yml", "job": "Linux-build"}, None, None, True),
        ({"workflow": "none"}, "failure", "failure", True),
    ],
)
def test_the_config_can_name_the_build(world, clock, keys, conclusion, job, waits):
    world.configure(paddle=sources(world)["wheel"] | keys | {"wait_minutes": 10})
    pull = world.open()
    other_run(world, pull, "slow.yml", "failure" if keys["workflow"] == "none" else None)
    other_run(world, pull, "ci.yml", conclusion, **{"Linux-build / Build": job, "Linux-build-npu": "failure"})
    assert (world.plan(world.run_of(pull)).exit_code, clock.now) == (2, 600 if waits else 0)


def test_the_merge_queue_needs_more_than_a_wheel_url(world):
    base = world.configure(paddle={"wheel": f"{world.server.url}/blobs/{{sha}}/{WHEEL}"})
    head = world.hub.commit({}, [base], [COMPILER_FILE])
    branch = f"gh-readonly-queue/{BASE}/pr-7-{base}"
    event = payloads.merge_group_event(world.hub, head, branch)
    step = world.plan(world.hub.start_run(MEASURE, "merge_group", head, UPSTREAM, branch, event))
    assert step.exit_code == 2
    assert "paddle.build or paddle.artifact" in step.output


def test_a_release_gets_its_own_wheel_suite_and_predecessor(world):
    wheel = f"{world.server.url}/blobs/{{version}}/{WHEEL}"
    sha = world.configure(
        release={"wheel": wheel, "config": "ci/release.yml", "previous": "paddlepaddle==3.2.2"}
    )
    world.hub.blobs[f"3.4.0/{WHEEL}"] = b"wheel"
    run = world.hub.start_run(
        "release.yml", "push", sha, UPSTREAM, "v3.4.0", payloads.tag_event("v3.4.0", sha)
    )
    plan, _ = plan_of(world, run)
    assert (plan["config"], plan["paddle"]["wheel"]) == ("ci/release.yml", wheel.format(version="3.4.0"))
    assert (plan["paddle"]["base"], plan["paddle"]["build"]) == ("paddlepaddle==3.2.2", None)

    run.event = "workflow_dispatch"
    run.payload = {"inputs": {"previous": "paddlepaddle==3.1.1"}}
    assert plan_of(world, run)[0]["paddle"]["base"] == "paddlepaddle==3.1.1"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"paddle": {"wheel": "https://wheels.example/{pr}/p.whl"}}, "put {sha} in the URL"),
        ({"paddle": {"wheel": "https://wheels.example/{commit}/p.whl"}}, "{commit} is not a placeholder"),
        ({"paddle": {"wheel": "/wheels/{sha}.whl"}}, "http(s) URL"),
        ({"paddle": {"build": "make", "artifact": "wheel"}}, "not both"),
        ({"release": {"wheel": "https://wheels.example/latest.whl"}}, "put {version} in the URL"),
        ({"automerge": {"mode": "remove"}}, "remove-only"),
        ({"shards": 0}, "shards"),
    ],
)
def test_a_wrong_key_names_the_fix(keys, words):
    with pytest.raises(CannotJudge) as raised:
        config(**keys)
    assert words in str(raised.value)
