import random

from hypothesis import given
from hypothesis import strategies as st

from cinn_diff.core.graphs.cut import Cutter, structure
from cinn_diff.core.graphs.packing import pack, plan_packs
from cinn_diff.core.judge.windows import windows
from tests.core.test_search import random_graph, seeded, seeds


@seeded
@given(seeds, st.integers(1, 120))
def test_each_piece_is_packed_once_whole_and_apart_from_the_others(seed, count):
    graph = random_graph(count, random.Random(seed))
    cutter = Cutter(graph, training=True)
    pieces = list({cutter.cut(nodes) for nodes in (*windows(cutter.nodes), *([n] for n in cutter.nodes))})
    planned = list(plan_packs(graph, pieces))
    assert sorted((p for group in planned for p in group), key=repr) == sorted(pieces, key=repr)
    for group in planned:
        packed = pack(graph, group)
        assert [structure(packed.graph, part) for part in packed.parts] == [
            structure(graph, p) for p in group
        ]
        assert len(set(packed.piece.inputs)) == sum(len(piece.inputs) for piece in group)


def test_equal_pieces_share_a_build():
    graph = random_graph(66, random.Random(0), skips=0)
    cutter = Cutter(graph, training=False)
    packs = [pack(graph, group) for group in plan_packs(graph, [cutter.cut([n]) for n in cutter.nodes[:64]])]
    assert (len(packs), len({structure(it.graph, it.piece) for it in packs})) == (16, 1)
