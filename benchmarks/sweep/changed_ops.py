"""How often the mapping from a diff to its ops names the op of a real fix.

python -m benchmarks.sweep.changed_ops PATH_TO_A_CLONE_OF_PADDLE [LIST]
"""

import statistics
import subprocess
import sys
from pathlib import Path

FIXES = Path(__file__).with_name("paddle_fixes.txt")


def main(clone, listed=FIXES):
    fixes = [line.split() for line in Path(listed).read_text().splitlines() if not line.startswith("#")]
    right, counts = 0, []
    for commit, label in fixes:
        command = [sys.executable, "-m", "cinn_diff", "changed", "--since", f"{commit}^..{commit}"]
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        named = done.stdout.split()
        counts.append(len(named))
        right += (hit := bool(set(label.split("|")) & set(named)))
        if not hit or len(named) > 3:
            print(f"{commit} {label}: {'among' if hit else 'MISSED, named'} {named} {done.stderr.strip()}")
    print(
        f"{right} of {len(fixes)} right; {counts.count(1)} named one op, median {statistics.median(counts)}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
