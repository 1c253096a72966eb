"""Plants seeded faults in real programs, and counts how many cinn-diff and two simpler tools find.

Usage: python -m benchmarks.mutations [--each N] [--untuned]

The candidate is `prim` behind a rewriting pass (tests/standins/planted.py) that changes every op with the
fault's name and shape, as a compiler's fault would.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.harness import ROOT, job_on, make_task
from cinn_diff.core.arrays import Array, rms
from cinn_diff.core.compare.runs import Run
from cinn_diff.core.compare.windows import WINDOW_SIZES
from cinn_diff.core.graphs.discrete import hiding_nodes
from cinn_diff.core.graphs.subgraphs import Extractor
from cinn_diff.core.pipelines import Pipeline
from cinn_diff.core.search.locate import Reducer, Search
from cinn_diff.runner.planning.tasks import Task
from cinn_diff.runner.processes.worker_pool import open_pool
from cinn_diff.runner.stages.capture import CapturedRow, identify
from cinn_diff.runner.stages.replay import Replay
from cinn_diff.runner.stages.run_task import Depth, run_task

MODELS = [
    *({"builtin": name} for name in ("bert", "llama", "vit", "swin", "unet")),
    {"builtin": "mobilenet_v1", "options": {"rescale": False, "input_shape": [3, 32, 32], "batch_size": 2}},
    *({"builtin": name, "mode": "train"} for name in ("llama", "vit", "transformer")),
    {"file": "benchmarks/models/long_chain.py"},
    {"file": "benchmarks/models/long_chain.py", "mode": "train"},
    *({"file": "benchmarks/models/hidden.py", "options": {"kind": kind}} for kind in ("gate", "labels")),
]
# No rule was chosen or changed for a fault in these.
UNTUNED_MODELS = [
    *({"builtin": name} for name in ("resnet18", "shufflenet_v2_x0_25", "squeezenet1_1")),
    *({"builtin": name, "mode": "train"} for name in ("lenet", "squeezenet1_1", "swin")),
]
KINDS = ("scale", "epsilon", "swap", "axis", "last", "adjacent", "chain", "gradient")
# A fault changes an output when it moves some element by this share of its tensor's rms. That is about
# three times what a healthy compiler does, and a hundredth of the tolerance.
CHANGE = 1e-5


@dataclass(frozen=True)
class Mutation:
    kind: str
    spec: dict[str, Any]


def chain_before(extractor: Extractor, node: int) -> list[str]:
    """The ops that lead to a node through first operands which nothing else reads."""
    ops, names = extractor.graph.ops, []
    while (owner := extractor.owner(ops[node].inputs[0])) is not None and extractor.consumers(owner) == [
        node
    ]:
        if ops[node].inputs.count(ops[node].inputs[0]) > 1 or ops[owner].outputs[0] != ops[node].inputs[0]:
            break
        names.append(ops[node := owner].name)
    return names


def possible_mutations(extractor: Extractor) -> Iterator[Mutation]:
    graph = extractor.graph
    for node in extractor.nodes:
        op = graph.ops[node]
        result = graph.values[op.outputs[0]]
        if result.dtype != "float32" or op.draws or not extractor.needs[node] or -1 in result.shape:
            continue
        name, at = op.name.removeprefix("pd_op."), {"op": op.name, "shape": result.shape}
        operands = [graph.values[value].shape for value in op.inputs]
        yield Mutation("scale", {"kind": "scale", **at})
        yield Mutation("last", {"kind": "last", **at})
        if extractor.training and result.differentiable:
            yield Mutation("gradient", {"kind": "gradient", **at})
        if name in ("layer_norm", "group_norm") or (
            name == "scale" and "pd_op.mean" in chain_before(extractor, node)[:1]
        ):
            yield Mutation("epsilon", {"kind": "epsilon", **at})
        if name in ("subtract", "divide", "concat") and (name == "concat" or operands[0] == operands[1]):
            yield Mutation("swap", {"kind": "swap", **at})
        if name in ("softmax", "mean") and len(operands[0]) > 1:
            yield Mutation("axis", {"kind": "axis", **at})
        chain = chain_before(extractor, node)
        if chain:
            yield Mutation("adjacent", {"kind": "scale", "after": chain[:1], **at})
        if len(chain) > max(WINDOW_SIZES):
            yield Mutation("chain", {"kind": "scale", "after": chain[: max(WINDOW_SIZES) + 1], **at})


def is_planted(extractor: Extractor, node: int | None, spec: Mapping[str, Any]) -> bool:
    if node is None:
        return False
    op, after = extractor.graph.ops[node], spec.get("after", [])
    same = op.name == spec["op"] and extractor.graph.values[op.outputs[0]].shape == spec["shape"]
    return same and chain_before(extractor, node)[: len(after)] == after


def first_not_close(baseline: Mapping[str, Array], candidate: Mapping[str, Array]) -> int | None:
    close = (np.allclose(candidate[name], baseline[name], 1e-3, 1e-3, equal_nan=True) for name in baseline)
    return next((place for place, agrees in enumerate(close) if not agrees), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mutated(Task):
    pipeline: Pipeline

    @property
    def candidate(self) -> Pipeline:
        return self.pipeline


def runs_that_could_show_it(check: Replay, candidate: Pipeline) -> list[Run]:
    """The model as it is and, where that hides a fault, with its gates open or its argmax taken off."""
    extractor, whole = check.extractor, check.extractor.whole()
    runs = [check.runner.run_candidate(whole, candidate)]
    if hiding := hiding_nodes(extractor, extractor.nodes, whole.outputs):
        runs.append(check.runner.run_candidate(extractor.cut(set(extractor.nodes) - hiding), candidate))
    if check.task.model.options.get("kind") == "gate" and (second := check.second):
        runs.append(second.runner.run_candidate(whole, candidate))
    return runs


def largest_change(clean: Run, mutated: Run) -> float:
    # Gradients that are zero by cancellation move by their own size under any rounding.
    sizes = {name: rms(array) for name, array in clean.tensors.items()}
    solid = [name for name in sizes if sizes[name] > 1e-5 * max(sizes.values())]
    return float(np.max([np.abs(mutated.tensors[n] - clean.tensors[n]).max() / sizes[n] for n in solid]))


def try_mutation(
    captured: CapturedRow, clean: Sequence[Run], candidate: Pipeline, spec: Mapping[str, Any]
) -> set[str]:
    """The names of the columns in which this fault counts."""
    healthy = captured.replays[0]
    runner = healthy.runner
    extractor = healthy.extractor
    whole = extractor.whole()
    runs = runs_that_could_show_it(healthy, candidate)
    if runs[0].failure:
        raise RuntimeError(f"{spec} could not be planted: {runs[0].failure.message}")
    mutated, change = runs[0], max(map(largest_change, clean, runs))
    if change <= CHANGE:
        return set()

    task = Mutated(**vars(replace(healthy.task, captured=captured.folder)), pipeline=candidate)
    with run_task(task, job_on(runner.pool), Depth.COMPARE) as (run,):
        wrong = next((checked for checked in run.calls if checked.is_wrong), None)
        first = None
        if wrong and wrong.comparison.probe:
            reducer = Reducer(wrong.replay.prober, Search())
            first = reducer.locate(wrong.comparison.suspects, wrong.comparison.probe)

    on_outputs = first_not_close(runner.run_baseline(whole).tensors, mutated.tensors) is not None
    everything = extractor.tap(extractor.nodes)
    everything = replace(
        everything,
        outputs=tuple(dict.fromkeys(everything.outputs + whole.outputs)),
        gradients=whole.gradients,
    )
    place = first_not_close(
        runner.run_baseline(everything).tensors, runner.run_candidate(everything, candidate).tensors
    )
    blamed = (
        extractor.owner(everything.outputs[place])
        if place is not None and place < len(everything.outputs)
        else None
    )
    counted = {
        "changed": True,
        "detected": wrong is not None,
        "located": first is not None and is_planted(extractor, first.culprit, spec),
        "allclose detected": on_outputs,
        "fetch detected": place is not None,
        "fetch located": is_planted(extractor, blamed, spec),
    }
    if not counted["located"]:
        outcome = f"blamed on {first.fault.op}" if first else "missed"
        print(
            f"{outcome}: {json.dumps(spec)[:120]}, which moves a result by {change:.0e} of its rms",
            flush=True,
        )
    return {column for column, holds in counted.items() if holds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=5, help="the most faults of one kind in one model")
    parser.add_argument("--untuned", action="store_true", help="use models that no rule was tuned on")
    arguments = parser.parse_args()
    table: dict[str, Counter[str]] = defaultdict(Counter)
    choose = random.Random(0)
    with open_pool(sys.executable) as pool:
        file = pool.scratch / "fault.json"
        env = {"PYTHONPATH": str(ROOT / "tests" / "standins"), "PLANTED_FAULT": str(file)}
        for model in UNTUNED_MODELS if arguments.untuned else MODELS:
            task = make_task(**model, candidate_env=env)
            file.write_text(json.dumps({"op": None}))
            identify(task, pool)
            with run_task(task, job_on(pool), Depth.COMPARE) as (run,):
                assert run.result.verdict == "pass", run.result
                healthy = run.captured.replays[0]
                clean = runs_that_could_show_it(healthy, task.candidate)
                found = {json.dumps(m.spec): m for m in possible_mutations(healthy.extractor)}
                for kind in KINDS:
                    options = [mutation for mutation in found.values() if mutation.kind == kind]
                    for mutation in choose.sample(options, min(arguments.each, len(options))):
                        file.write_text(text := json.dumps(mutation.spec))
                        # A pipeline of its own for each fault, so that no build is shared with another.
                        columns = try_mutation(
                            run.captured, clean, replace(task.candidate, without=(text,)), mutation.spec
                        )
                        for row in (task.model.options.get("kind", kind), "all"):
                            table[row].update({"planted", *columns})
            print(f"{model}: {table['all']['planted']} faults so far", flush=True)
    columns = (
        "planted",
        "changed",
        "detected",
        "located",
        "allclose detected",
        "fetch detected",
        "fetch located",
    )
    print("| fault |", " | ".join(columns), "|")
    for kind in (*KINDS, "gate", "labels", "all"):
        print(f"| {kind} |", " | ".join(str(table[kind][column]) for column in columns), "|")


if __name__ == "__main__":
    main()
