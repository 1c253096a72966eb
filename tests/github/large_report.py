"""Publishes a run of many models. The tests and benchmarks/publish_calls.py share it."""

import os
import random
import subprocess
import sys
from dataclasses import replace

from tests.github import payloads
from tests.github.hub import BASE
from tests.github.world import row

MODELS = 500


def finished_run(world, failing=0):
    """Return a pull request that costs the most calls: no comment yet, and a Paddle commit to look up."""
    names = [f"model-{number:03}" for number in range(MODELS)]
    world.configure(paddle=None, models=[{"name": name, "builtin": "bert"} for name in names])
    pull = world.open()
    for _ in range(5):
        world.hub.add_comment(pull, "reader", "Looks good")
    results = world.results(world.run_of(pull))
    results.environment.commit = world.hub.commit({}, [world.hub.branches[BASE], pull.head])
    rng = random.Random(0)
    for index in range(MODELS - failing, MODELS):
        # Text that does not compress is the hardest on the comment's size.
        noise = "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(1500))
        results.models[index] = replace(row(names[index], "crash"), message=noise[:300], log_tail=noise)
    world.finish(world.run_of(pull), results)
    world.server.calls.clear()
    return pull


def publish_in_a_process(world, pull, python=sys.executable):
    """Run `publish` in a new process, and return the top-level modules that it imported."""
    event = payloads.workflow_run_event(world.server.url, "completed", world.run_of(pull))
    done = subprocess.run(
        [python, "-X", "importtime", "-m", "cinn_diff", "publish"],
        env=os.environ | world.variables("publish", "workflow_run", event),
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
