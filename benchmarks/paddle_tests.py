"""Runs Paddle's own CINN tests with no edit, and counts the files that get a verdict.

Usage: python -m benchmarks.paddle_tests PATH/TO/Paddle/test/ir/pir/cinn OUT [--candidate NAME] [--sample N]
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from cinn_diff.core.results import ModelResult
from cinn_diff.formats.results_file import read_results


def outcome_of_file(rows: list[ModelResult]) -> str:
    """Return what became of a file, which has a row for each of its tests."""
    if any(row.verdict == "fail" for row in rows):
        return "red"
    if any(row.tensors and row.verdict == "pass" for row in rows):
        return "green" if all(row.verdict == "pass" for row in rows) else "green, with errors in some tests"
    return "error" if any(row.verdict == "error" for row in rows) else "skipped"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--candidate", default="prim")
    parser.add_argument("--sample", type=int, help="run only this many files, chosen with a fixed seed")
    options = parser.parse_args()
    files = sorted(options.tests.resolve().rglob("test_*.py"))
    files = random.Random(0).sample(files, options.sample or len(files))
    models = [{"name": f"{file.parent.name}-{file.stem}", "file": str(file)} for file in files]
    options.out.mkdir(parents=True, exist_ok=True)
    config = {"version": 1, "candidate": options.candidate, "speed": False, "models": models}
    (options.out / "cinn-diff.yml").write_text(json.dumps(config))
    subprocess.run([sys.executable, "-m", "cinn_diff", "run", "--jobs", "1", "--out", "run"], cwd=options.out)

    rows = read_results(options.out / "run" / "results.json").models
    outcomes: Counter[str] = Counter()
    for model in models:
        own = [row for row in rows if row.model == model["name"]]
        outcomes[outcome_of_file(own)] += 1
        for row in own:
            if row.verdict != "pass":
                faults = [fault.op for fault in row.faults]
                print(f"{row.name}: {row.status} {faults} {(row.message or '')[:200]}")
    print(dict(outcomes))


if __name__ == "__main__":
    main()
