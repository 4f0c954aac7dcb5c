import numpy as np
import pytest
from support import entries_of

import pglite
from pglite.graph import adjacency, building
from pglite.loaders.edges import edge_list as edges


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_lists_hold_every_edge_in_order_across_blocks(monkeypatch, directed, threads):
    monkeypatch.setattr(building, "PART_EDGES", 100)
    monkeypatch.setattr(edges, "_BLOCK_EDGES", 700)
    rng = np.random.default_rng(0)
    ids = np.r_[np.array([0, 2**64 - 1], np.uint64), rng.integers(0, 2**64, 60, np.uint64)]
    columns = {"src": rng.choice(ids, 2100), "dst": rng.choice(ids, 2100), "weight": rng.integers(1, 9, 2100)}
    graph = pglite.load_graph(columns, directed=directed, weighted=True, threads=threads)
    rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    assert entries_of(graph) == sorted(rows + [(b, a, w) for a, b, w in rows if a != b and not directed])
    assert all(
        (np.diff(each) >= 0).all() for each in np.split(graph._graph.walkable.neighbors, graph._graph.walkable.offsets)
    )
    assert graph._graph.undirected.strengths().sum() == sum(w * (1 + (a != b)) for a, b, w in rows)


def test_a_repeated_edge_counts_each_time_and_a_self_loop_stays(write):
    graph = pglite.load_graph(write("1 2\n2 1\n1 1\n"))
    assert (graph.n_edges, entries_of(graph)) == (3, [(1, 1), (1, 2), (1, 2), (2, 1), (2, 1)])


@pytest.mark.parametrize("n_edges", [0, 1, 300])
def test_graphs_work_as_sets_of_pairs(n_edges, monkeypatch):
    monkeypatch.setattr(adjacency.Adjacency.parts, "__defaults__", (16,))
    random = np.random.default_rng(n_edges)
    identity = np.arange(20, dtype=np.int32)

    def pairs_of(lists):
        return list(zip(lists.sources().tolist(), lists.neighbors.tolist(), strict=True))

    blocks = [adjacency.EdgeBlock(random.integers(0, 20, (n, 2), np.int32), None) for n in (n_edges, 100)]
    one, other = (
        building.build_adjacency([block], (identity, identity), 20, directed=True, weighted=False) for block in blocks
    )
    assert (
        pairs_of(one.union(other))
        == sorted(set(pairs_of(other.union(one))))
        == sorted({*pairs_of(one), *pairs_of(other)})
    )
    assert pairs_of(one.without(other)) == [pair for pair in pairs_of(one) if pair not in pairs_of(other)]
    sources, targets = random.integers(0, 20, (2, 50), np.int32)
    assert one.has(sources, targets).tolist() == [pair in pairs_of(one) for pair in zip(sources, targets, strict=True)]
    places = np.where(identity % 3, 2 * identity, -1).astype(np.int32)
    assert pairs_of(one.renumbered(places, 40)) == [(2 * a, 2 * b) for a, b in pairs_of(one) if a % 3 and b % 3]
