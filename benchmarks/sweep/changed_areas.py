"""How many real compiler commits get an op or an area. `other`, which stands for neither, does not count.

python -m benchmarks.sweep.changed_areas PATH_TO_A_CLONE_OF_PADDLE NEWEST_COMMIT [COUNT]

A compiler commit is a merged pull request that touches one of the default `paths`.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from cinn_diff.changes.areas import OTHER, PADDLE_COMPILER_PATHS
from cinn_diff.changes.git import change_since

OF_CINN = {"schedule", "fusion", "codegen", "shapes", "recompute"}


def main(clone, newest, count="100"):
    paths = [f":(glob){path}" for path in PADDLE_COMPILER_PATHS]
    log = ["git", "log", "--no-merges", f"-{count}", "--grep=(#[0-9]*)$", "--format=%h %as %s", newest, "--"]
    commits = subprocess.run([*log, *paths], cwd=clone, capture_output=True, text=True, check=True).stdout
    totals = Counter()
    for line in commits.splitlines():
        commit = line.split()[0]
        change = change_since(f"{commit}^..{commit}", Path(clone))
        totals.update(change.areas)
        totals["an op"] += bool(change.ops)
        totals["an op or one of CINN's five areas"] += bool(change.ops or OF_CINN.intersection(change.areas))
        totals["an op or an area"] += (named := bool(change.ops or set(change.areas) - {OTHER}))
        if not named:
            print(f"neither: {line}")
    first, *_, last = (" ".join(line.split()[:2]) for line in commits.splitlines())
    print(f"from {last} to {first}: {dict(totals)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
