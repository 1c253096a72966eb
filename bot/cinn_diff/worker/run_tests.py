"""Runs one-file tests in any Paddle: `python run_tests.py STATES TEST...`. It imports nothing of cinn-diff.

Before each step it appends a word to the file STATES, so that a crash or a hang is placed too.
"""

from __future__ import annotations

import runpy
import sys
import traceback
import unittest
from pathlib import Path


def run(states: Path, tests: list[str]) -> None:
    def say(word: str) -> None:
        with states.open("a") as file:
            print(word, file=file)

    for path in tests:
        outcome = "unusable"
        try:
            test = runpy.run_path(path)["TestSidesAgree"]("test_results")
            test.setUp()
            say("candidate")
            outcome = "bad"
            test.test_results()
            outcome = "good"
        except Exception as problem:
            traceback.print_exc()
            # A test refuses in these words to compare plain kernels with themselves.
            if isinstance(problem, unittest.SkipTest) or "would silently run plain kernels" in str(problem):
                outcome = "unusable"
        say(outcome)


if __name__ == "__main__":
    # The modules beside this file must not shadow anything.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    run(Path(sys.argv[1]), sys.argv[2:])
