"""Which of the faults in tests/miscompiles the sweep and `explore` find, with no hand-written model.

python -m benchmarks.sweep.reach OUT SEED MINUTES [PIPELINE ...]

OUT gets a results folder for each run, for `confirm`. A fault counts only if a failing case has its op, phase
and pass, and also what triggers it: another fault of the same op does not.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import ROOT, make_task
from benchmarks.sweep.harness import LoggedRun, cpu_seconds, new_job, skip_reproducers
from cinn_diff.core.results import Results
from cinn_diff.formats.results_file import write_results
from cinn_diff.report.outline import case_words
from cinn_diff.runner.case_supply import CaseSupply, for_minutes, graph_plans

TRUTH = json.loads((ROOT / "tests/miscompiles/truth.json").read_text())
PASSES = TRUTH["pir_conv_bn_nhwc"]["passes"]
# What must be in the fault's slice, followed by its symptom and its case.
TRIGGERS = {
    "prim_inf_norm": r'values .*p_norm\(x0, float\("inf"\)',
    "prim_any_of_integers": r'"int\d+".*any\(',
    "primbwd_pow_zero_base": r"nan .*(zeros|ties)",
    "primbwd_index_put_broadcast": r"(crash|shape) ",
    "log_softmax_clamped": r"values .*large",
    "pir_cast_through_int8": r"cast,cast values .*cast\(\w+, 'int\d+'\)",
    "pir_conv_bn_nhwc": r"conv2d,batch_norm_? .*NHWC",
    "pir_matmul_drops_epsilon": r"matmul,scale values .*scale\(\w+, [^,]+, -?1e-0[6-9]",
    "onednn_nearest_upsample": r"crash ",
    "onednn_conv_leaky_relu": r"conv2d,leaky_relu crash ",
    "onednn_inplace_on_live_tensor": r",add values ",
    "onednn_linear_two_scales": r"scale,scale values ",
    "onednn_softplus_threshold": r"values .*threshold=[14]\.0",
}


def shows(name, fault):
    truth = TRUTH[name]
    phase = "backward" if truth["mode"] == "train" else "forward"
    told = f"{','.join(fault.slice).replace('pd_op.', '')} {fault.symptom} {' '.join(fault.case)}"
    same = (fault.guilty_pass, fault.phase) == (truth["culprit_pass"], phase) and fault.op in truth["ops"]
    return same and re.search(TRIGGERS[name], told)


def main(out, seed, minutes, *pipelines):
    found = set()
    for pipeline in pipelines or ("prim", "passes", "onednn"):
        keys = {"candidate": pipeline, "seed": int(seed), "passes": PASSES if pipeline == "passes" else []}
        endless = CaseSupply(for_minutes(graph_plans(int(seed), []), float(minutes)), None, None)
        tasks = {
            "sweep": make_task(ops="all", **keys),
            "explore": replace(make_task(generated=1, **keys), cases=endless),
        }
        for way, task in tasks.items():
            folder, start = Path(out, f"{pipeline}-{way}"), cpu_seconds()
            # As with the command, `explore` pays for its reproducers out of its minutes.
            with new_job(folder) as job, skip_reproducers(way == "sweep"):
                run = LoggedRun(task).finish(job)
            write_results(Results([run.row]), folder / "results.json")
            print(f"{pipeline} {way}: {case_words(run.row)}; {cpu_seconds() - start:.0f} CPU s")
            for name in (name for name in TRUTH if TRUTH[name]["candidate"] == pipeline):
                if cases := [fault.case_label for fault in run.every_fault if shows(name, fault)]:
                    found.add(name)
                    print(f"  {name}: {len(cases)} cases, first {cases[0]}", flush=True)
    print(f"{len(found)} of {len(TRUTH)} found. Not found: {sorted(set(TRUTH) - found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
