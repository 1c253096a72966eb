"""`cinn-diff doctor --repo`."""

import subprocess

import pytest
from click.testing import CliRunner

from cinn_diff.cli.main import main
from cinn_diff.github.setup.workflow_files import APP_FAILED_STEP, Choices, render_workflows
from tests.github.hub import BASE, PUBLISH, RECONCILE, REPOSITORY, UPSTREAM
from tests.github.world import config_text

PERMISSIONS = ("actions", "contents", "pull-requests", "variables", "secrets")
CONFIG = "ci/check.yml"
WORKFLOWS = render_workflows(Choices(source="./", config=CONFIG))
COMMAND = ".github/workflows/cinn-diff-command.yml"


@pytest.fixture
def hub(world):
    """Return a repository that is set up as the manual says."""
    world.hub.commit_to(BASE, WORKFLOWS | {CONFIG: config_text(candidate="cinn")})
    world.hub.ruleset_checks = ["build", "cinn-diff"]
    return world.hub


def doctor(world, *arguments, permissions=PERMISSIONS):
    token = world.server.token(dict.fromkeys(permissions, "read"), "maintainer")
    variables = {"GITHUB_API_URL": world.server.api_url, "GH_TOKEN": token}
    done = CliRunner().invoke(main, ["doctor", "--repo", *arguments], env=variables)
    assert {call.method for call in world.server.calls} <= {"GET"}
    return done.exit_code, [line for line in done.output.splitlines() if not line.startswith("ok")]


def remove(hub, path):
    del hub.resolve(BASE).files[path]


def test_a_fixed_paddle_fails_only_in_paddles_own_repository(world, hub):
    hub.commit_to(
        BASE, {CONFIG: config_text(candidate="cinn", paddle={"requirement": "paddlepaddle==3.3.1"})}
    )
    assert doctor(world, REPOSITORY) == (0, [])
    hub.commit_to(BASE, {"paddle/cinn/CMakeLists.txt": "project(cinn)"})
    status, (problem, *_) = doctor(world, REPOSITORY)
    assert status == 2 and "this is Paddle's source" in problem


def test_a_healthy_repository_is_found_from_its_remote(world, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert doctor(world) == (2, ["cinn-diff: Name the repository: `cinn-diff doctor --repo OWNER/NAME`."])
    subprocess.run(["git", "remote", "add", "origin", f"git@github.example:{REPOSITORY}.git"], check=True)
    assert doctor(world) == (0, [])


def test_branch_protection_and_an_organisations_app_count_too(world, hub):
    hub.ruleset_checks = []
    hub.protected_checks = ["cinn-diff"]
    hub.settings["variables"] = [*(f"OTHER_{n}" for n in range(40)), "CINN_DIFF_APP_CLIENT_ID"]
    hub.settings["organization-secrets"] = ["CINN_DIFF_APP_PRIVATE_KEY"]
    assert doctor(world, REPOSITORY) == (0, [])


FLAWS = {
    "FAIL  config: develop has no ci/check.yml": lambda hub: remove(hub, CONFIG),
    "FAIL  config: ci/check.yml": lambda hub: hub.commit_to(BASE, {CONFIG: "models: 3"}),
    "warn  config: no model tests CINN": lambda hub: hub.commit_to(BASE, {CONFIG: config_text()}),
    "warn  config: a run counts only if": lambda hub: hub.commit_to(
        BASE, {CONFIG: config_text(candidate="cinn", paddle=None)}
    ),
    "FAIL  workflows: cinn-diff-command.yml is missing": lambda hub: remove(hub, COMMAND),
    "FAIL  workflows: cinn-diff-command.yml does not read ci/check.yml": lambda hub: hub.commit_to(
        BASE, {COMMAND: WORKFLOWS[COMMAND].replace(CONFIG, "other.yml")}
    ),
    "warn  workflows: cinn-diff-command.yml differs": lambda hub: hub.commit_to(
        BASE, {COMMAND: WORKFLOWS[COMMAND] + "# edited"}
    ),
    f"FAIL  enabled: {RECONCILE} is disabled_inactivity. Run `gh workflow enable": lambda hub: (
        hub.workflows.update({RECONCILE: "disabled_inactivity"})
    ),
    "FAIL  label: there is no label automerge. Run `gh label create automerge`": lambda hub: (
        hub.labels.clear()
    ),
    "FAIL  required check: nothing stops": lambda hub: hub.ruleset_checks.remove("cinn-diff"),
    "FAIL  App: it is half set up. Set the secret": lambda hub: hub.settings["variables"].append(
        "CINN_DIFF_APP_CLIENT_ID"
    ),
}


@pytest.mark.parametrize("start", FLAWS)
def test_each_flaw_is_named_alone_with_its_fix(world, hub, start):
    FLAWS[start](hub)
    status, lines = doctor(world, REPOSITORY)
    assert lines[0].startswith(start) and status == (2 if start.startswith("FAIL") else 0)
    assert not any(line.startswith(("FAIL", "warn", "?")) for line in lines[1:])


def test_what_the_token_cannot_see_is_neither_ok_nor_a_failure(world, hub):
    status, lines = doctor(world, REPOSITORY, permissions=("contents", "pull-requests"))
    assert [line.split()[1] for line in lines[:-1]] == ["enabled:", "App:"]
    assert "read access to Actions" in lines[0] and "read access to Variables" in lines[1]
    assert (status, lines[-1]) == (0, "2 check(s) could not be made.")


def test_a_repository_without_the_bot_is_advised_to_run_init(world):
    status, lines = doctor(world, REPOSITORY)
    assert status == 2 and any("cinn-diff init --source" in line for line in lines)


@pytest.mark.parametrize(
    ("wheel", "keys", "queue", "expected"),
    [
        (
            "{pr}/{sha}",
            {},
            False,
            ["warn The merge queue", "FAIL Set release.wheel,", "FAIL Set nightly.wheel,"],
        ),
        ("{sha}", {"release": {"wheel": "http://127.0.0.1/{tag}/p.whl"}}, True, ["FAIL The merge queue"]),
    ],
)
def test_what_the_wheels_address_cannot_serve_is_named(world, hub, wheel, keys, queue, expected):
    paddle = {"wheel": f"http://127.0.0.1/{wheel}/p.whl"}
    hub.merge_queue_minutes = 60 if queue else None
    hub.commit_to(BASE, {CONFIG: config_text(candidate="cinn", paddle=paddle, **keys)})
    status, lines = doctor(world, REPOSITORY)
    short = [line.replace("  wheel: paddle.wheel serves only pull requests.", "") for line in lines]
    assert status == 2 and all(line.startswith(start) for line, start in zip(short, expected, strict=True))


MINTING = "Run actions/create-github-app-token@1b10c78c"


def test_a_broken_app_key_is_named_until_a_later_run_gets_a_token(world, hub):
    hub.settings |= {"variables": ["CINN_DIFF_APP_CLIENT_ID"], "secrets": ["CINN_DIFF_APP_PRIVATE_KEY"]}

    def published(steps):
        run = hub.start_run(PUBLISH, "workflow_run", hub.branches[BASE], UPSTREAM, BASE)
        run.conclusion = "success"
        run.jobs = {"publish": "success"}
        run.steps = steps

    published({MINTING: "success", APP_FAILED_STEP: "success"})
    published({})
    status, (line,) = doctor(world, REPOSITORY)
    assert status == 2 and line.startswith("FAIL  App: its key gave no token")
    published({MINTING: "success", APP_FAILED_STEP: "skipped"})
    assert doctor(world, REPOSITORY) == (0, [])


@pytest.mark.parametrize(
    ("minutes", "paddle", "warned"),
    [
        (60, {"build": "make"}, True),
        (60, {"artifact": "wheel"}, True),
        (360, {"artifact": "wheel"}, False),
        (60, {"artifact": "wheel", "wait_minutes": 30}, False),
    ],
)
def test_a_merge_queue_that_gives_up_before_the_wheel_comes_is_named(world, hub, minutes, paddle, warned):
    hub.merge_queue_minutes = minutes
    hub.commit_to(BASE, {CONFIG: config_text(candidate="cinn", paddle=paddle)})
    status, lines = doctor(world, REPOSITORY)
    assert status == 0
    expected = ["warn  merge queue: it counts a check as failed after 60 minutes"] if warned else []
    assert [line.partition(",")[0] for line in lines] == expected
