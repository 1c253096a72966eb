"""Runs the whole sweep, accepts its faults and runs it again: green, with the same failing cases.

Usage: python -m benchmarks.sweep.accepting OUT [PIPELINE ...] [--seed SEED] [--repeats N] [--jobs N]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ROOT, cpu_seconds
from cinn_diff.formats.results_file import read_results
from cinn_diff.report.pasted_block import pasted_block
from cinn_diff.report.row_text import case_words

PASSES = json.loads((ROOT / "tests/miscompiles/truth.json").read_text())["pir_conv_bn_nhwc"]["passes"]


def cinn_diff(folder: Path, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "cinn_diff", *arguments], cwd=folder, capture_output=True)


def run_sweep(folder: Path, out: str, jobs: int) -> set[str]:
    """Run the sweep, print its figures, and return the labels of the cases that fail."""
    start = cpu_seconds()
    cinn_diff(folder, "run", "--jobs", str(jobs), "--out", out)
    seconds = cpu_seconds() - start
    results = read_results(folder / out / "results.json")
    (row,) = results.models
    located = [fault for fault in row.faults if fault.op]
    blocks = sum(bool(pasted_block(fault.code)) for fault in located)
    print(f"{folder.name}, {out} run: {results.verdict}; {case_words(row)}; {seconds:.0f} CPU s")
    print(f"{len(located)} of {len(row.faults)} faults are located, and {blocks} have a block", flush=True)
    return {label for fault in row.faults for label in fault.case_labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("pipelines", nargs="*", default=["prim", "passes", "onednn", "frontend"])
    parser.add_argument("--seed", type=int, default=41)
    parser.add_argument("--repeats", type=int, default=1, help="the runs after accept")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for pipeline in options.pipelines:
        folder = options.out / pipeline
        folder.mkdir(parents=True)
        model = {"name": "sweep", "ops": "all", "seed": options.seed}
        keys = {"candidate": pipeline, "passes": PASSES, "known_failures": "known-failures.yml"}
        (folder / "cinn-diff.yml").write_text(json.dumps({**keys, "models": [model]}))
        failing = run_sweep(folder, "first", options.jobs)
        cinn_diff(folder, "accept", "first")
        for repeat in range(1, options.repeats + 1):
            changed = failing ^ run_sweep(folder, f"repeat-{repeat}", options.jobs)
            print(f"{len(changed)} cases changed their verdict: {sorted(changed)}", flush=True)


if __name__ == "__main__":
    main()
