"""The rules that real compilers cannot be made to meet on demand, with a scripted PieceRunner."""

import random
from dataclasses import replace

import numpy as np
import pytest

from cinn_diff.core.graphs.cut import Cutter
from cinn_diff.core.judge.noise_check import MOST_JITTERED, values_to_jitter
from cinn_diff.core.judge.probe import Prober, Rules
from cinn_diff.core.judge.runs import Engagement, Failure, Run
from cinn_diff.core.judge.verdict import judge_whole
from cinn_diff.core.pipelines import Pipeline
from cinn_diff.core.search.locate import Locator, Search
from tests.core.test_search import random_graph

CRASH = Run(failure=Failure("crash", "boom"))


def result(value, **engagement):
    return Run({"output 0": np.full(4, value, "float32")}, engagement=Engagement(True, **engagement))


class Scripted:
    """The whole graph's noise is 0.1; a part has none. `candidate` gives the run for some nodes."""

    def __init__(self, candidate, baseline=None):
        self.cutter = Cutter(random_graph(40, random.Random(0), skips=0), training=False)
        self.candidate, self.baseline = candidate, baseline or result(1.0)

    def run_baseline(self, piece, jitter=None, given=None):
        return self.named(piece, result(1.1) if jitter and len(piece.ops) == 40 else self.baseline)

    def widened_to(self, dtype):
        return self

    def run_baseline_filled(self, piece, byte):
        return self.run_baseline(piece)

    def named(self, piece, run):
        name = self.cutter.graph.name(piece.outputs[-1])
        return replace(run, tensors={name: run.tensors["output 0"]} if run.tensors else {})

    def run_candidate(self, piece, pipeline, twice=False):
        return self.named(piece, self.candidate(set(piece.ops), pipeline.name))

    def run_together(self, pieces, candidate):
        runs = [self.run_candidate(p, candidate) if candidate else self.run_baseline(p) for p in pieces]
        return [next((run for run in runs if run.failure), run) for run in runs]

    def read(self, value):
        return np.ones(4, "float32")

    def judge(self, pipeline="prim"):
        self.prober = Prober(self, self.cutter, Pipeline(pipeline), Rules())
        return judge_whole(self.prober, self.run_baseline(self.cutter.whole()))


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
    assert runner.judge().status == status


def test_a_failure_that_the_control_shares_is_not_blamed_on_the_compiler():
    assert Scripted(lambda ops, pipeline: CRASH).judge("onednn").status == "error"
    assert (
        Scripted(lambda ops, name: CRASH if name == "onednn" else result(1.0)).judge("onednn").status
        == "crash"
    )


def test_a_candidate_that_was_off_never_passes():
    assert Scripted(lambda *_: Run(result(1.0).tensors)).judge().status == "not_compiled"


def test_a_mismatch_does_not_drift_into_a_crash_while_it_shrinks():
    def candidate(ops, _):
        if 30 in ops and 29 in ops:
            return result(9.0)
        return CRASH if 10 in ops else result(1.0)

    runner = Scripted(candidate)
    judgement = runner.judge()
    located = Locator(runner.prober, Search()).locate(judgement.suspects, judgement.probe)
    assert (located.nodes, located.fault.symptom) == ((29, 30), "values")


def test_a_long_piece_is_jittered_at_a_sample_from_end_to_end_and_a_short_one_everywhere():
    graph = random_graph(4000, random.Random(0), skips=0)
    cutter = Cutter(graph, training=False)
    results = [cutter.gives[node][0] for node in cutter.nodes]
    assert values_to_jitter(graph, cutter.cut(cutter.nodes[:200])) == set(results[:199])
    chosen = values_to_jitter(graph, cutter.whole())
    assert len(chosen) == MOST_JITTERED
    assert all(chosen.intersection(results[start : start + 200]) for start in range(0, 4000, 200))
