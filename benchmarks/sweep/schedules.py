"""Plants a fault in each regime of CINN's schedules in turn, and times the same cases without one.

python -m benchmarks.sweep.schedules planted [REGIME ...]
python -m benchmarks.sweep.schedules healthy CANDIDATE

The cases are those that `ops: changed` adds for a change to a scheduling file. A regime's own run until one
fails. A wrong range is planted where a build chooses among kernels at run time.
"""

import json
import resource
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.harness import ROOT, cpu_seconds, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, skip_reproducers
from cinn_diff.cases.schedules import REGIMES, USUAL_REGIMES
from cinn_diff.changes.areas import touched_areas
from cinn_diff.runner.planning.case_queue import queue_for
from cinn_diff.runner.planning.tasks import Task

CHANGE = ["paddle/cinn/ir/group_schedule/tactic/tile_first_general_tactic.cc"]


def task_for_the_change(**keys):
    model = make_task(ops=["add"], **keys).model.model_copy(update={"ops": "changed"})
    supply = queue_for(model, ROOT, [], touched_areas(CHANGE))
    return replace(make_task(ops=["add"], **keys), model=model, cases=supply)


def row_of(job, task, plans):
    supply = replace(task.cases, batches=iter([plan] for plan in plans), total=len(plans), planned=len(plans))
    return LoggedRun(replace(task, cases=supply)).finish(job).row


def first_to_fail(job, regime, kind, file):
    file.write_text(json.dumps({"regime": regime, "kind": kind}))
    env = {"PYTHONPATH": str(ROOT / "tests/standins/schedules"), "SCHEDULE_FAULT": str(file)}
    task = task_for_the_change(candidate_env=env)
    for plan in (plan for batch in task.cases.batches for plan in batch if plan.regime == regime):
        # A worker keeps its builds by pipeline, so each fault gets one of its own.
        with mock.patch.object(Task, "candidate", replace(task.candidate, passes=(regime, kind))):
            row = row_of(job, task, [plan])
        if row.status == "mismatch":
            return f"red at {plan.label}"
        assert row.status == "pass", row
    return "MISSED"


def planted(*regimes):
    totals = Counter()
    no_edge = mock.patch("cinn_diff.cases.edges._least", lambda sizes, *_: sizes)
    with new_job() as job, skip_reproducers(), no_edge, tempfile.TemporaryDirectory() as folder:
        for regime in regimes or USUAL_REGIMES:
            chooses = REGIMES[regime].unknown and not regime.startswith(("unknown-kept", "unknown-both"))
            for kind in ("tail", "block", "range")[: 3 if chooses else 2]:
                found = first_to_fail(job, regime, kind, Path(folder, "fault.json"))
                totals[kind, found.split()[0]] += 1
                print(f"{regime} {kind}: {found}", flush=True)
    print(dict(totals))


def healthy(candidate):
    task = task_for_the_change(candidate=candidate)
    with new_job() as job:
        row = row_of(job, task, [plan for batch in task.cases.batches for plan in batch])
    peaks = [
        resource.getrusage(who).ru_maxrss >> 10 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    ]
    print(f"{row.status}: {row.cases}, {cpu_seconds():.0f} CPU s")
    print(f"peak memory: {peaks[0]} MiB in the runner, {peaks[1]} MiB in the largest of its 3 workers")


if __name__ == "__main__":
    {"planted": planted, "healthy": healthy}[sys.argv[1]](*sys.argv[2:])
