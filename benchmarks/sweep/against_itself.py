"""Runs `static` against itself on generated graphs, in training. Any fault is a false alarm.

python -m benchmarks.sweep.against_itself COUNT SEED
"""

import sys
from dataclasses import replace

from benchmarks.harness import cpu_seconds, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, skip_reproducers
from cinn_diff.report.plain_lines import describe


def main(count, seed):
    task = make_task(generated={"count": int(count), "seed": int(seed)})
    # The config refuses this pair, because it tests no compiler.
    task = replace(task, model=task.model.model_copy(update={"candidate": "static"}))
    with new_job() as job, skip_reproducers():
        row = LoggedRun(task).finish(job).row
    print(*describe(row), f"{row.status}; {cpu_seconds():.0f} CPU s", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
