"""Plants a 1% fault in the result, then in the gradient, of each op with a rule, and sweeps that op.

python -m benchmarks.sweep.planted [OP ...]

The sweep of an op stops at the first case that passes without the fault and fails at that op with it.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import ROOT, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, ops_with_rules, skip_reproducers
from cinn_diff.core.coverage import bare_name
from cinn_diff.runner.case_building import build_cases


def one_case(job, task, plan):
    return (
        LoggedRun(replace(task, cases=replace(task.cases, batches=iter([[plan]]), planned=1))).finish(job).row
    )


def first_to_show(job, op, kind, spec):
    healthy = make_task(ops=[op])
    planted = make_task(
        ops=[op], candidate_env={"PYTHONPATH": str(ROOT / "tests/standins"), "PLANTED_FAULT": str(spec)}
    )
    plans = next(healthy.cases.batches)
    applies = False
    for plan, built in zip(plans, build_cases(plans, healthy, job.pool), strict=True):
        names = [name for name in getattr(built, "ops", ()) if bare_name(name) == op]
        if names and (kind == "scale" or not all(given.frozen for given in built.case.inputs)):
            applies = True
            spec.write_text(json.dumps({"kind": kind, "op": names[0]}))
            faults = one_case(job, planted, plan).faults
            seen = any(fault.op == names[0] and fault.symptom == "values" for fault in faults)
            if seen and one_case(job, healthy, plan).verdict == "pass":
                return f"case {plan.index}"
    return "MISSED" if applies else "no such case"


def main(*ops):
    with new_job() as job, skip_reproducers(), tempfile.TemporaryDirectory() as folder:
        ops = ops or ops_with_rules(job)
        for kind in ("scale", "gradient"):
            # A worker keeps its builds, so each kind has its own, by the name of its file.
            found = {op: first_to_show(job, op, kind, Path(folder, kind)) for op in ops}
            others = {op: result for op, result in found.items() if not result.startswith("case")}
            print(f"{kind}: {len(found) - len(others)} of {len(found)} turn it red; {others}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
