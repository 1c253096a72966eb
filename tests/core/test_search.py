"""The extractor and the search on seeded random graphs. No Paddle."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cinn_diff.core.compare.shrink import OutOfTime, shrink
from cinn_diff.core.compare.windows import WINDOW_SIZES, windows
from cinn_diff.core.graphs.graph import Graph, Op, Value
from cinn_diff.core.graphs.subgraphs import Extractor, structure

seeded = settings(derandomize=True, deadline=None, max_examples=150)
seeds = st.integers(0, 2**32)


def random_graph(count, choose, skips=0.3):
    """Return a chain with skip connections and constants, in which every op is live."""
    ops = [Op("data", [], [0], "source")]
    values = [Value([2], "float32", False)]
    tensors = [0]

    def add(name, inputs, role="compute"):
        values.append(Value([2], "float32", role != "compute"))
        ops.append(Op(name, inputs, [len(values) - 1], role, fingerprint=name))
        return len(values) - 1

    for _ in range(count):
        inputs = [tensors[-1]]
        if choose.random() < skips:
            inputs.append(choose.choice([*tensors[-40:], add("full", [], "constant")]))
        tensors.append(add("op", inputs))
    return Graph(ops, values, [tensors[-1]])


def search(extractor, faults, limit=math.inf):
    probes = set()

    def fails(nodes):
        if len(probes) >= limit:
            raise OutOfTime
        probes.add(nodes)
        return any(fault <= set(nodes) for fault in faults)

    return shrink(extractor, extractor.nodes, fails), probes


@seeded
@given(seeds, st.sampled_from([1, 2, 5, 40, 500, 2000, 5000]), st.integers(1, 3))
@pytest.mark.slow(ci=True)
def test_a_fault_among_connected_ops_is_found_exactly_within_the_probe_bound(seed, count, size):
    choose = random.Random(seed)
    extractor = Extractor(random_graph(count, choose), training=False)
    fault = [choose.choice(extractor.nodes)]
    while len(fault) < size and extractor.producers(fault[-1]):
        fault.append(choose.choice(extractor.producers(fault[-1])))
    found, probes = search(extractor, [set(fault)])
    assert (set(found.nodes), found.finished) == (set(fault), True)
    assert len(probes) <= 2 * math.log2(count) + 10
    assert sum(map(len, probes)) <= 2 * count + 100 * math.log2(count) + 50
    assert max(map(len, probes), default=0) <= 1000


@seeded
@given(seeds, st.integers(2, 300), st.integers(1, 6), st.integers(1, 3))
def test_any_faults_however_scattered_shrink_to_exactly_one_of_them(seed, count, size, how_many):
    choose = random.Random(seed)
    extractor = Extractor(random_graph(count, choose), training=False)
    faults = [set(choose.sample(extractor.nodes, min(size, count))) for _ in range(how_many)]
    assert set(search(extractor, faults)[0].nodes) in faults


@seeded
@given(seeds)
def test_of_two_single_faults_the_earlier_is_named(seed):
    choose = random.Random(seed)
    extractor = Extractor(random_graph(200, choose), training=False)
    faulty = choose.sample(extractor.nodes, 2)
    assert search(extractor, [{node} for node in faulty])[0].nodes == (min(faulty),)


@seeded
@given(seeds, st.integers(0, 8))
@pytest.mark.slow(ci=True)
def test_a_search_that_is_cut_short_still_returns_a_failing_slice(seed, limit):
    choose = random.Random(seed)
    extractor = Extractor(random_graph(1000, choose), training=False)
    fault = set(choose.sample(extractor.nodes, 2))
    found, _ = search(extractor, [fault], limit)
    assert not found.finished
    assert fault <= set(found.nodes)


@seeded
@given(seeds, st.integers(1, 60))
def test_a_cut_is_closed_and_reads_only_what_the_rest_reads(seed, count):
    choose = random.Random(seed)
    graph = random_graph(count, choose)
    extractor = Extractor(graph, training=True)
    chosen = choose.sample(extractor.nodes, choose.randint(1, count))
    subgraph = extractor.cut(chosen)
    available = set(subgraph.inputs)
    for index in subgraph.ops:
        assert available.issuperset(graph.ops[index].inputs)
        available.update(graph.ops[index].outputs)
    read_outside = {v for node in set(extractor.nodes) - set(chosen) for v in graph.ops[node].inputs}
    made = {graph.ops[node].outputs[0] for node in chosen}
    assert set(subgraph.outputs) == made & {*read_outside, *graph.outputs}
    assert subgraph.gradients == subgraph.inputs


def test_repeated_blocks_have_one_structure_and_other_wiring_has_another():
    graph = random_graph(20, random.Random(0), skips=0)
    extractor = Extractor(graph, training=False)
    first, second, gapped = (structure(graph, extractor.cut(nodes)) for nodes in ([2, 3], [8, 9], [8, 10]))
    assert first == second != gapped


@pytest.mark.parametrize("count", [1, 7, 8, 9, 25, 100])
def test_every_run_of_a_quarter_of_a_window_lies_whole_in_one(count):
    for size in WINDOW_SIZES:
        found = [set(window) for window in windows(range(count), size)]
        for start in range(count):
            run = set(range(start, min(count, start + max(2, size // 4 + 1))))
            assert any(run <= window for window in found if len(window) <= size)
