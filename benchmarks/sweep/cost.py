"""What a passing case costs in a pack, and as a `file:` row of its own, under `prim` in training.

python -m benchmarks.sweep.cost [OPS]

The cases are the sweep's first of OPS ops, spread over the table, less those that do not pass. Each way
starts its own workers, and the CPU time of starting them is measured apart and taken off both.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.harness import cpu_seconds, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, skip_reproducers
from cinn_diff.cases.plans import SweepPlan
from cinn_diff.cases.recipes import RECIPES
from cinn_diff.runner.cases.building import build_cases
from cinn_diff.runner.planning.case_queue import CaseQueue, in_batches
from cinn_diff.runner.processes.worker_pool import WorkerPool
from cinn_diff.runner.stages.diagnose import write_case
from cinn_diff.wire.requests import Replayed


def packed(plans, job):
    supply = CaseQueue(in_batches(plans), len(plans), len(plans), watched=frozenset(p.label for p in plans))
    return LoggedRun(replace(make_task(ops="all"), cases=supply)).finish(job).row


def measured(work):
    """The CPU seconds and the candidate's compiles."""
    compiles, ask = [], WorkerPool.ask

    def counting(pool, role, *more):
        answer = ask(pool, role, *more)
        compiles.append(role == "candidate" and isinstance(answer, Replayed) and answer.compiled)
        return answer

    start = cpu_seconds()
    with mock.patch.object(WorkerPool, "ask", counting), new_job() as job:
        verdicts = Counter(row.verdict for row in work(job))
    print(dict(verdicts))
    return cpu_seconds() - start, sum(compiles)


def main(count=100):
    ops = list(RECIPES)[:: len(RECIPES) // int(count)]
    plans = [SweepPlan(op, 0, index) for op in ops for index in range(2)]
    with tempfile.TemporaryDirectory() as folder:
        with new_job() as job, skip_reproducers():
            verdicts = packed(plans, job).cases.again
            plans = [plan for plan in plans if verdicts[plan.label] == "pass"]
            cases = [built.case for built in build_cases(plans, make_task(ops="all"), job.pool)]
        rows = [
            make_task(
                file=str(write_case(case, "", 0, Path(folder, str(place)))),
                mode="eval" if all(given.frozen for given in case.inputs) else "train",
            )
            for place, case in enumerate(cases)
        ]

        start_up, _ = measured(lambda job: [packed(plans[:1], job)])
        together, compiles = measured(lambda job: [packed(plans, job)])
        alone, _ = measured(lambda job: [job.do(task).rows[0] for task in rows])
    each, own = (1000 * (seconds - start_up) / len(plans) for seconds in (together, alone))
    print(f"{len(plans)} cases, {compiles} compiles; {each:.1f} ms each packed, {own:.1f} ms alone")


if __name__ == "__main__":
    main(*sys.argv[1:])
