"""Counts the API calls of publishing 500 models, and of a busy hour, against the tests' local GitHub.

Usage: python benchmarks/publish_calls.py
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.github.busy_hour import busy_hour
from tests.github.large_report import MODELS, finished_run, publish_in_a_process
from tests.github.server import Server
from tests.github.world import World, main_comments

TARGET = 15
HOUR_TARGET = 600


def main() -> None:
    for failing in (0, MODELS):
        with Server() as server, tempfile.TemporaryDirectory() as folder:
            world = World(server, Path(folder))
            pull = finished_run(world, failing)
            imported = publish_in_a_process(world, pull)
            size = len(main_comments(pull)[0].body.encode())
            print(
                f"{MODELS} models, {failing} failing: {len(server.api_calls)} API calls (target: at most "
                f"{TARGET}), status {world.state(pull)}, a comment of "
                f"{size:,} bytes, Paddle imported: {'paddle' in imported}"
            )
            for call in server.api_calls:
                print(f"  {call}")
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        calls = busy_hour(World(server, Path(folder)))
    total = sum(map(sum, calls.values()))
    print(f"A busy hour among 1,000 open pull requests: {total} API calls (target: at most {HOUR_TARGET})")
    for kind, counts in calls.items():
        print(f"  {len(counts)} x {kind.replace('_', ' ')}: at most {max(counts)} each")


if __name__ == "__main__":
    main()
