import random

from hypothesis import given
from hypothesis import strategies as st

from cinn_diff.core.compare.windows import windows
from cinn_diff.core.graphs.packing import pack, plan_packs
from cinn_diff.core.graphs.subgraphs import Extractor, structure
from tests.core.test_search import random_graph, seeded, seeds


@seeded
@given(seeds, st.integers(1, 120))
def test_each_subgraph_is_packed_once_whole_and_apart_from_the_others(seed, count):
    graph = random_graph(count, random.Random(seed))
    extractor = Extractor(graph, training=True)
    subgraphs = list(
        {extractor.cut(nodes) for nodes in (*windows(extractor.nodes), *([n] for n in extractor.nodes))}
    )
    planned = list(plan_packs(graph, subgraphs))
    assert sorted((p for group in planned for p in group), key=repr) == sorted(subgraphs, key=repr)
    for group in planned:
        packed = pack(graph, group)
        assert [structure(packed.graph, part) for part in packed.parts] == [
            structure(graph, p) for p in group
        ]
        assert len(set(packed.subgraph.inputs)) == sum(len(subgraph.inputs) for subgraph in group)


def test_equal_subgraphs_share_a_build():
    graph = random_graph(66, random.Random(0), skips=0)
    extractor = Extractor(graph, training=False)
    packs = [
        pack(graph, group) for group in plan_packs(graph, [extractor.cut([n]) for n in extractor.nodes[:64]])
    ]
    assert (len(packs), len({structure(pack.graph, pack.subgraph) for pack in packs})) == (16, 1)
