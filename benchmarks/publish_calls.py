"""Counts the API calls that `cinn-diff publish` makes for 500 models, against the tests' local GitHub.

Usage: python benchmarks/publish_calls.py
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.github.large_report import MODELS, finished_run, publish_in_a_process
from tests.github.server import Server
from tests.github.world import World, main_comments

TARGET = 15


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


if __name__ == "__main__":
    main()
