"""The rules that real compilers cannot be made to meet on demand, with a scripted SubgraphRunner."""

import random
from dataclasses import replace

import numpy as np
import pytest

from cinn_diff.core.compare.noise_check import MAX_PERTURBED, values_to_perturb
from cinn_diff.core.compare.probe import Prober, Rules
from cinn_diff.core.compare.runs import CompileStats, Failure, Run
from cinn_diff.core.compare.verdict import compare_whole
from cinn_diff.core.graphs.subgraphs import Extractor
from cinn_diff.core.pipelines import Pipeline
from cinn_diff.core.search.locate import Reducer, Search
from tests.core.test_search import random_graph

CRASH = Run(failure=Failure("crash", "boom"))


def result(value, **compile_stats):
    return Run({"output 0": np.full(4, value, "float32")}, compile_stats=CompileStats(True, **compile_stats))


class Scripted:
    """The whole graph's noise is 0.1; a part has none. `candidate` gives the run for some nodes."""

    def __init__(self, candidate, baseline=None):
        self.extractor = Extractor(random_graph(40, random.Random(0), skips=0), training=False)
        self.candidate = candidate
        self.baseline = baseline or result(1.0)

    def run_baseline(self, subgraph, perturbation=None, given=None):
        return self.named(
            subgraph, result(1.1) if perturbation and len(subgraph.ops) == 40 else self.baseline
        )

    def widened_to(self, dtype):
        return self

    def run_baseline_filled(self, subgraph, byte):
        return self.run_baseline(subgraph)

    def named(self, subgraph, run):
        name = self.extractor.graph.name(subgraph.outputs[-1])
        return replace(run, tensors={name: run.tensors["output 0"]} if run.tensors else {})

    def run_candidate(self, subgraph, pipeline, twice=False):
        return self.named(subgraph, self.candidate(set(subgraph.ops), pipeline.name))

    def run_together(self, subgraphs, candidate):
        runs = [self.run_candidate(p, candidate) if candidate else self.run_baseline(p) for p in subgraphs]
        return [next((run for run in runs if run.failure), run) for run in runs]

    def read(self, value):
        return np.ones(4, "float32")

    def compare(self, pipeline="prim"):
        self.prober = Prober(self, self.extractor, Pipeline(pipeline), Rules())
        return compare_whole(self.prober, self.run_baseline(self.extractor.whole()))


@pytest.mark.parametrize(
    ("whole", "with_node_20", "status"),
    [
        (1.2, result(1.0), "noise"),
        (9.0, result(1.0), "mismatch"),
        (1.2, result(1.01), "mismatch"),
        (1.2, CRASH, "crash"),
    ],
)
def test_noise_needs_an_error_of_its_size_and_a_passing_window_over_every_op(whole, with_node_20, status):
    runner = Scripted(
        lambda ops, _: result(whole) if len(ops) == 40 else with_node_20 if 20 in ops else result(1.0)
    )
    assert runner.compare().status == status


def test_a_failure_that_the_control_shares_is_not_blamed_on_the_compiler():
    assert Scripted(lambda ops, pipeline: CRASH).compare("onednn").status == "error"
    assert (
        Scripted(lambda ops, name: CRASH if name == "onednn" else result(1.0)).compare("onednn").status
        == "crash"
    )


def test_a_candidate_that_was_off_never_passes():
    assert Scripted(lambda *_: Run(result(1.0).tensors)).compare().status == "not_compiled"


def test_a_mismatch_does_not_drift_into_a_crash_while_it_shrinks():
    def candidate(ops, _):
        if 30 in ops and 29 in ops:
            return result(9.0)
        return CRASH if 10 in ops else result(1.0)

    runner = Scripted(candidate)
    comparison = runner.compare()
    located = Reducer(runner.prober, Search()).locate(comparison.suspects, comparison.probe)
    assert (located.nodes, located.fault.symptom) == ((29, 30), "values")


@pytest.mark.parametrize("later", ["crash", "timeout", "inferred_shape"])
def test_a_crash_is_located_when_its_op_fails_in_another_way_during_the_search(later):
    runner = Scripted(lambda *_: CRASH)
    comparison = runner.compare()
    another = Run(failure=Failure(later, "another error"))
    runner.candidate = lambda ops, _: another if 10 in ops else result(1.0)
    located = Reducer(runner.prober, Search()).locate([10], comparison.probe)
    assert (located.culprit, located.fault.symptom) == (10, later)


@pytest.mark.parametrize(
    ("stale_sides", "varies"), [((), False), (("candidate",), True), (("baseline", "candidate"), False)]
)
def test_a_candidate_varies_if_it_alone_depends_on_what_fresh_memory_holds(stale_sides, varies):
    runner = Scripted(lambda *_: result(9.0))
    runner.compare()

    def filled(side, usual, subgraph, byte):
        return runner.named(subgraph, result(np.nan if byte and side in stale_sides else usual))

    runner.run_baseline_filled = lambda subgraph, byte: filled("baseline", 1.0, subgraph, byte)
    runner.run_candidate_filled = lambda subgraph, _, byte: filled("candidate", 9.0, subgraph, byte)
    assert runner.prober.candidate_varies() == varies


def test_a_long_subgraph_is_perturbed_at_a_sample_from_end_to_end_and_a_short_one_everywhere():
    graph = random_graph(4000, random.Random(0), skips=0)
    extractor = Extractor(graph, training=False)
    results = [extractor.gives[node][0] for node in extractor.nodes]
    assert values_to_perturb(graph, extractor.cut(extractor.nodes[:200])) == set(results[:199])
    chosen = values_to_perturb(graph, extractor.whole())
    assert len(chosen) == MAX_PERTURBED
    assert all(chosen.intersection(results[start : start + 200]) for start in range(0, 4000, 200))
