"""Which commit's Paddle is the base, and what happens when there is none."""

import json
import socket

import pytest
import yaml
from click.testing import CliRunner

from cinn_diff.cli.main import main
from tests.github.hub import BASE, REPOSITORY
from tests.github.test_docs import DEPLOYMENT
from tests.github.test_doctor_repo import CONFIG, doctor, hub  # noqa: F401
from tests.github.test_plan import WHEEL, plan_of


@pytest.fixture
def blobs(world):
    return f"{world.server.url}/blobs"


def test_the_base_is_the_merges_first_parent_although_the_event_names_an_older_commit(world, blobs):
    stale = world.configure(paddle={"build": "make", "base": f"{blobs}/{{base_sha}}/{WHEEL}"})
    merged_into = world.hub.commit_to(BASE, {"fix.cc": "A fault is fixed."})
    run = world.run_of(world.open())
    run.payload["pull_request"]["base"]["sha"] = stale
    later = world.hub.commit_to(BASE, {"later.cc": ""})
    world.hub.blobs |= {f"{sha}/{WHEEL}": b"wheel" for sha in (stale, merged_into, later)}
    plan, _ = plan_of(world, run)
    assert plan["paddle"]["base"] == f"{blobs}/{merged_into}/{WHEEL}"


def test_no_base_is_guessed_when_the_merge_is_unknown(world, blobs):
    world.configure(paddle={"build": "make", "base": f"{blobs}/{{base_sha}}/{WHEEL}"})
    run = world.run_of(world.open())
    del world.hub.commits[run.merge]
    step = world.plan(run)
    assert step.exit_code == 2
    assert "{base_sha} is unknown" in step.output


def test_plan_waits_for_the_bases_wheel(world, blobs, clock):
    base = world.configure(paddle={"build": "make", "base": f"{blobs}/{{base_sha}}/{WHEEL}"})
    clock.on_sleep = lambda: clock.now > 100 and world.hub.blobs.update({f"{base}/{WHEEL}": b"wheel"})
    plan_of(world, world.run_of(world.open()))
    assert clock.now == 120


def test_both_wheels_share_one_time_limit(world, blobs, clock):
    source = {"wheel": f"{blobs}/{{sha}}/{WHEEL}", "base": f"{blobs}/{{base_sha}}/{WHEEL}", "wait_minutes": 5}
    world.configure(paddle=source)
    pull = world.open()
    clock.on_sleep = lambda: clock.now > 100 and world.hub.blobs.update({f"{pull.head}/{WHEEL}": b"wheel"})
    step = world.plan(world.run_of(pull))
    assert step.exit_code == 2
    assert clock.now == 300
    assert "The base's wheel" in (world.folder / "plan" / "problem.txt").read_text()


def test_a_missing_base_is_left_to_the_job_behind_the_wait_timer(world, blobs, clock):
    world.configure(paddle={"wheel": f"{blobs}/{{sha}}/{WHEEL}", "base": f"{blobs}/{{base_sha}}/{WHEEL}"})
    pull = world.open()
    world.hub.blobs[f"{pull.head}/{WHEEL}"] = b"wheel"
    step = world.step_of(world.run_of(pull), "plan", "--no-wait", "--out", world.folder / "plan")
    assert json.loads(step.outputs["wait"]) is True
    assert clock.now == 0


def test_a_base_that_only_the_gpu_runners_can_reach_is_not_waited_for(world, clock):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/{WHEEL}"
        world.configure(paddle={"build": "make", "base": url})
        plan, _ = plan_of(world, world.run_of(world.open()))
    assert plan["paddle"]["base"] == url
    assert clock.now == 0


def test_doctor_fails_the_config_of_init_until_it_has_the_base_of_the_manual(world, hub, tmp_path):  # noqa: F811
    CliRunner().invoke(main, ["init", str(tmp_path / "new"), "--candidate", "cinn"])
    config = yaml.safe_load((tmp_path / "new" / "cinn-diff.yml").read_text()) | {"paddle": {"build": "make"}}
    hub.commit_to(BASE, {CONFIG: yaml.safe_dump(config)})
    status, (line,) = doctor(world, REPOSITORY)
    assert status == 2
    assert line.startswith("FAIL  base: `touched` sets excuse_base_faults")

    example = yaml.safe_load(DEPLOYMENT.partition("```yaml")[2].partition("```")[0])
    config["paddle"]["base"] = example["paddle"]["base"]
    hub.commit_to(BASE, {CONFIG: yaml.safe_dump(config)})
    assert doctor(world, REPOSITORY) == (0, [])
