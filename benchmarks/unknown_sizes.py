"""Runs healthy builtin models under `frontend` with an unknown batch size, and counts their results.

Usage: python -m benchmarks.unknown_sizes [MODEL ...]
"""

import itertools
import sys
from collections import Counter

from benchmarks.false_alarms import VISION
from benchmarks.harness import describe, job_on, make_task
from cinn_diff.formats.builtin_names import OWN_MODELS
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.capture import identify
from cinn_diff.runner.stages.run_task import Depth, run_task


def main(*names):
    statuses = Counter()
    with open_pool(sys.executable) as pool:
        for mode, name in itertools.product(("eval", "train"), names or (*OWN_MODELS, *VISION)):
            task = make_task(builtin=name, mode=mode, candidate="frontend", dynamic=True, batch_sizes=[4, 3])
            identify(task, pool)
            with run_task(task, job_on(pool), Depth.CLASSIFY) as runs:
                for row in (run.result for run in runs):
                    statuses[row.status] += 1
                    print(f"{name} {mode}: {describe(row)} {' '.join(row.notes)}", flush=True)
    print(dict(statuses))


if __name__ == "__main__":
    main(*sys.argv[1:])
