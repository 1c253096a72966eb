"""Runs the sweep, accepts it and runs it again, which must be green. It also counts faults and causes.

python -m benchmarks.sweep.accepting OUT [SEED] [CASES_PER_OP] [PIPELINE ...]
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import cpu_seconds
from benchmarks.sweep.reach import PASSES
from cinn_diff.formats.results_file import read_results
from cinn_diff.report.findings import findings
from cinn_diff.report.row_text import case_words


def cinn_diff(folder, *arguments):
    start = cpu_seconds()
    subprocess.run([sys.executable, "-m", "cinn_diff", *arguments], cwd=folder, capture_output=True)
    return cpu_seconds() - start


def main(out, seed="41", cases_per_op="0", *pipelines):
    for pipeline in pipelines or ("prim", "passes", "onednn"):
        (folder := Path(out, pipeline)).mkdir(parents=True)
        model = {"name": "sweep", "ops": "all", "seed": int(seed), "cases_per_op": int(cases_per_op) or None}
        keys = {"candidate": pipeline, "passes": PASSES, "known_failures": "known-failures.yml"}
        (folder / "cinn-diff.yml").write_text(json.dumps({**keys, "models": [model]}))
        for name in ("first", "second"):
            seconds = cinn_diff(folder, "run", "--jobs", "1", "--out", name)
            results = read_results(folder / name / "results.json")
            found = [finding for finding in findings(results) if finding.fault]
            causes = sum(not finding.follows for finding in found)
            print(f"{pipeline}, {name} run: {results.verdict}; {case_words(results.models[0])}", end="")
            print(f"; {causes} probable causes; {seconds:.0f} CPU s", flush=True)
            if name == "first":
                cinn_diff(folder, "accept", name)


if __name__ == "__main__":
    main(*sys.argv[1:])
