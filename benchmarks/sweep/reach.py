"""Which of the faults in tests/miscompiles the sweep and `explore` find, with no hand-written model.

python -m benchmarks.sweep.reach OUT SEED MINUTES [PIPELINE[:PATTERN] ...]

A PATTERN keeps only the sweep's cases whose labels start with a match of it.
OUT gets a results folder for each run, for `confirm`. A fault counts only if a failing case has its op, phase
and pass, and also what triggers it: another fault of the same op does not.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import ROOT, cpu_seconds, make_task
from benchmarks.sweep.harness import LoggedRun, new_job, ops_with_rules
from cinn_diff.core.results import Results
from cinn_diff.core.rows.coverage import coverage_of
from cinn_diff.formats.results_file import write_results
from cinn_diff.report.row_text import case_words
from cinn_diff.runner.planning.case_queue import CaseQueue, for_minutes, graph_plans, in_batches

TRUTH = json.loads((ROOT / "tests/miscompiles/truth.json").read_text())
PASSES = TRUTH["pir_conv_bn_nhwc"]["passes"]
# What must be in the fault's slice, then its symptom, then its message and its case.
TRIGGERS = {
    "prim_inf_norm": r'^p_norm values .*float\("inf"\)',
    "prim_any_of_integers": r'^any (dtype|values|crash) .*"int\d+"',
    "primbwd_pow_zero_base": r"^elementwise_pow nan .*(zeros|ties)",
    "primbwd_index_put_broadcast": r"^index_put (shape|crash .*float(32|64))",
    "log_softmax_clamped": r"^log_softmax values .*large",
    "pir_cast_through_int8": r"^cast,cast values .*cast\(\w+, 'int\d+'\)",
    "pir_conv_bn_nhwc": r"^conv2d,batch_norm_? .*NHWC",
    "pir_matmul_drops_epsilon": r"^matmul,scale values .*scale\(\w+, [^,]+, -?1e-0[6-9]",
    "onednn_nearest_upsample": r"^nearest_interp crash .*ConvertPirAttribute",
    "onednn_conv_leaky_relu": r"^conv2d,(reshape,add,)?leaky_relu crash .*SIGSEGV",
    # Any op that has an in-place form shows it.
    "onednn_inplace_on_live_tensor": r"^\w+,[\w,]+ values ",
    "onednn_linear_two_scales": r"scale,scale values ",
    "onednn_softplus_threshold": r"^softplus values .*threshold=[14]\.0",
}


def shows(name, fault):
    truth = TRUTH[name]
    phase = "backward" if truth["mode"] == "train" else "forward"
    ops = ",".join(fault.slice).replace("pd_op.", "")
    description = " ".join(map(str, (ops, fault.symptom, fault.message, *fault.case)))
    blamed = fault.guilty_pass == truth["culprit_pass"] or (fault.symptom, fault.guilty_pass) == (
        "crash",
        None,
    )
    return blamed and fault.phase == phase and re.search(TRIGGERS[name], description)


def ways(pipeline, only, seed, minutes):
    keys = {"candidate": pipeline, "seed": seed, "passes": PASSES if pipeline == "passes" else []}
    sweep = make_task(ops="all", **keys)
    plans = [plan for batch in sweep.cases.batches for plan in batch if re.match(only, plan.label)]
    if plans:
        yield "sweep", replace(sweep, cases=CaseQueue(in_batches(plans), len(plans), len(plans)))
    if minutes:
        yield (
            "explore",
            replace(sweep, cases=CaseQueue(for_minutes(graph_plans(seed, []), minutes), None, None)),
        )


def main(out, seed, minutes, *pipelines):
    found = set()
    for given in pipelines or ("prim", "passes", "onednn"):
        pipeline, _, only = given.partition(":")
        for way, task in ways(pipeline, only, int(seed), float(minutes)):
            folder, start = Path(out, f"{pipeline}-{way}"), cpu_seconds()
            with new_job(folder) as job:
                run = LoggedRun(task).finish(job)
                rules = ops_with_rules(job)
            coverage = coverage_of(run.exercised, rules, None)
            write_results(Results([run.row], coverage=coverage), folder / "results.json")
            print(f"{pipeline} {way}: {case_words(run.row)}; {cpu_seconds() - start:.0f} CPU s")
            print(f"  {coverage.rules.covered} of {coverage.rules.total} ops with a rule")
            for name in (name for name in TRUTH if TRUTH[name]["candidate"] == pipeline):
                if cases := [fault.case_label for fault in run.every_fault if shows(name, fault)]:
                    found.add(name)
                    print(f"  {name}: {len(cases)} cases, first {cases[0]}", flush=True)
    print(f"{len(found)} of {len(TRUTH)} found. Not found: {sorted(set(TRUTH) - found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
