"""Plants a 1% fault in the result, then in the gradient, of each op with a rule, and sweeps that op.

python -m benchmarks.sweep.planted [OP ...]

The sweep of an op stops at the first case that passes without the fault and fails at that op with it.
The op whose CPU kernel needs AVX-512 is left out.
"""

import json
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import ROOT, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, ops_with_rules, skip_reproducers
from cinn_diff.cases.recipes import RECIPES
from cinn_diff.core.rows.coverage import bare_name
from cinn_diff.runner.cases.building import build_cases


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
    for plan in plans:
        (built,) = build_cases([plan], healthy, job.pool)
        names = [name for name in getattr(built, "ops", ()) if bare_name(name) == op]
        if names and (kind == "scale" or not all(given.frozen for given in built.case.inputs)):
            applies = True
            # The tensors of an op that returns a list come out of the split after it.
            returns_list = "builtin.split" in built.ops[built.ops.index(names[0]) :][:2]
            spec.write_text(json.dumps({"kind": kind, "op": "builtin.split" if returns_list else names[0]}))
            faults = one_case(job, planted, plan).faults
            seen = any(fault.op == names[0] and fault.symptom == "values" for fault in faults)
            if seen and one_case(job, healthy, plan).verdict == "pass":
                return f"red at case {plan.index}"
    return "MISSED" if applies else "no such case"


def main(*ops):
    with new_job() as job, skip_reproducers(), tempfile.TemporaryDirectory() as folder:
        ops = ops or [op for op in ops_with_rules(job) if RECIPES[op].family != "fused"]
        totals = Counter()
        for op in ops:
            # A worker keeps its builds, so each kind has its own, by the name of its file.
            found = {kind: first_to_show(job, op, kind, Path(folder, kind)) for kind in ("scale", "gradient")}
            totals.update((kind, result.rstrip(" 0123456789")) for kind, result in found.items())
            print(op, found, flush=True)
    print(dict(totals))


if __name__ == "__main__":
    main(*sys.argv[1:])
