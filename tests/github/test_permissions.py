"""The jobs' permissions are enough, or other tests would fail. This shows that none is more than is used."""

from tests.github import payloads
from tests.github.hub import BASE, BOT, UPSTREAM
from tests.github.world import JOBS, job_permissions

# Only for `uses: ./` in this repository's copy of the workflows.
FOR_CHECKOUT = {
    step: {"contents": "read"} for step in ("command --acknowledge", "nightly --recall", "publish --check")
}


def test_every_permission_of_every_job_is_used_at_its_level(world, monkeypatch):
    used = {step: dict(FOR_CHECKOUT.get(step, {})) for step in JOBS}
    run_step = world.step

    def recording(step, *arguments, **env):
        world.server.calls.clear()
        world.hub.labels.clear()
        done = run_step(step, *arguments, **env)
        if world.hub.labels:
            used[step]["issues"] = "write"
        for call in world.server.calls:
            if call.permission and used[step].get(call.permission) != "write":
                used[step][call.permission] = "read" if call.method == "GET" else "write"
        return done

    monkeypatch.setattr(world, "step", recording)
    world.configure(paddle={"artifact": "wheel"})
    pull = world.open()
    world.hub.upload(world.run_of(pull), "wheel", {})
    comment = world.say(pull, "writer", "/cinn-diff run bert")
    world.succeed("command --acknowledge", "issue_comment", payloads.comment_event(1, comment))
    world.measure(world.measure(pull))
    for text in ("hold", "unhold", ""):
        world.say(pull, "writer", f"/cinn-diff {text}")
    world.measure(pull)
    world.hub.add_comment(pull, "writer", "/cinn-diff")
    world.reconcile()
    world.hub.end_run(world.run_of(pull), "cancelled")
    world.hub.add_comment(pull, "writer", "/cinn-diff")
    world.publish("completed", world.run_of(pull))
    group = world.enqueue()
    world.hub.calls_left[BOT] = 0
    world.fail_to_plan(group)
    world.hub.calls_left.clear()
    world.reconcile()
    release = world.hub.start_run("cinn-diff-release.yml", "push", world.hub.branches[BASE], UPSTREAM, "v1")
    world.step(
        "gate",
        "push",
        {},
        "--measured",
        "--out",
        world.folder,
        GITHUB_SHA=release.head,
        GITHUB_RUN_ID=str(release.id),
    )

    for step in ("nightly --recall", "nightly"):
        world.step_of(world.nightfall(), step)

    assert used == {step: job_permissions(step) for step in JOBS}
