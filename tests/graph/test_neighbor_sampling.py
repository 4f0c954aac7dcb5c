from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from support import DATA, assert_frequencies, entries_of

import pglite


def drawn(sample, hop=0, edge_type="edge"):
    """The keys that each node drew."""
    tensor = sample.hops[hop][edge_type]
    return [sample.keys[part].tolist() for part in np.split(tensor.values, tensor.lod[0][1:-1])]


def test_each_node_draws_its_fanout_of_its_own_edges_without_repeats():
    graph = pglite.load_graph(DATA / "edges.tsv")
    edges = Counter(entries_of(graph))
    degrees = Counter(source for source, _ in edges.elements())
    sample = graph.sample_neighbors([5, 1033, 2], [3, 4])
    assert sample.keys[:3].tolist() == [5, 1033, 2]
    assert len(set(sample.keys.tolist())) == len(sample.keys)
    reached = {5, 1033, 2}
    for hop, fanout in enumerate([3, 4]):
        lists = drawn(sample, hop)
        assert set(sample.keys[: len(lists)].tolist()) == reached
        for node, neighbors in zip(sample.keys.tolist(), lists, strict=False):
            assert len(neighbors) == min(fanout, degrees[node])
            assert Counter((node, neighbor) for neighbor in neighbors) <= edges
            reached |= set(neighbors)
    assert reached == set(sample.keys.tolist())


def test_a_seed_gives_one_result_on_any_number_of_threads():
    edges = np.random.default_rng(0).integers(20_000, size=(200_000, 2))
    ids = np.unique(edges)[:10_000]
    samples = [pglite.load_graph(edges, threads=threads).sample_neighbors(ids, [3, 2], seed=7) for threads in (1, 3)]
    assert drawn(samples[0], 1) == drawn(samples[1], 1)
    assert drawn(samples[0]) != drawn(pglite.load_graph(edges).sample_neighbors(ids, [3], seed=8))


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 6], [1, 1, 2, 500]])
def test_draws_have_the_chances_of_drawing_without_replacement(weights):
    n_nodes = 6000
    edges = {"source": np.arange(10, 10 + n_nodes).repeat(4), "target": np.tile(np.arange(4), n_nodes)}
    if weights is not None:
        edges["weight"] = np.tile(weights, n_nodes)
    graph = pglite.load_graph(edges, directed=True, weighted=weights is not None)
    counts = Counter(tuple(sorted(pair)) for pair in drawn(graph.sample_neighbors(np.arange(10, 10 + n_nodes), [2])))
    w = weights or [1] * 4
    chances = {(a, b): w[a] * w[b] * (1 / (sum(w) - w[a]) + 1 / (sum(w) - w[b])) for a, b in combinations(range(4), 2)}
    assert_frequencies(counts, chances)


def test_each_edge_type_has_its_own_fanout():
    graph = pglite.load_graph(DATA / "config.yaml")
    assert graph.edge_types == ["buys", "follows"]
    sample = graph.sample_neighbors([1, 1], [{"buys": 2}], node_type="user")
    first, again = drawn(sample, 0, "buys")
    assert (len(first), again, drawn(sample, 0, "follows")) == (2, first, [[], []])
    assert [graph.node_types[code] for code in sample.types] == ["user", "user", "item", "item"]


def test_no_ids_give_an_empty_sample():
    sample = pglite.load_graph(DATA / "edges.tsv").sample_neighbors([], [2])
    assert (len(sample.keys), len(sample.hops[0]["edge"].values)) == (0, 0)


@pytest.mark.parametrize(
    ("ids", "fanouts", "error", "words"),
    [
        ([999_999], [2], KeyError, "'999999' is not in the graph"),
        ([1], 2, TypeError, "an entry for each hop"),
        ([1], [-1], ValueError, "a fanout"),
        ([1], [{"likes": 1}], pglite.ConfigError, "likes"),
    ],
)
def test_bad_calls_are_refused(ids, fanouts, error, words):
    with pytest.raises(error, match=words):
        pglite.load_graph(DATA / "edges.tsv").sample_neighbors(ids, fanouts)
