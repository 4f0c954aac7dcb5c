from collections import Counter

import numpy as np
import pytest

from pglite.errors import BadInputError
from pglite.graph.relations.triples import Facts, Triples
from pglite.training.relations.rules import link_strengths, rules_in

N_NODES, N_RELATIONS = 30, 5


@pytest.fixture
def rows():
    return (
        np.random.default_rng(0).integers([N_NODES - 1, N_RELATIONS - 1, N_NODES - 1], size=(400, 3)).astype(np.int32)
    )


def entries_in(rows):
    return {entry for h, r, t in rows.tolist() for entry in ((h, 2 * r, t), (t, 2 * r + 1, h))}


def test_it_agrees_with_a_set(rows):
    triples = Triples.of(Facts(*rows.T), N_NODES, N_RELATIONS)
    entries = entries_in(rows)
    assert list(zip(*triples.split(), strict=True)) == sorted(entries)
    assert set(zip(*triples.facts()[:3], strict=True)) == set(map(tuple, rows.tolist()))
    assert triples.degrees().tolist() == [sum(entry[0] == node for entry in entries) for node in range(N_NODES)]
    nodes = np.int32([3, -1, N_NODES - 1, 0])
    lists = triples.answers(nodes, 3)
    for node, start, stop in zip(nodes, lists.offsets, lists.offsets[1:], strict=False):
        assert lists.neighbors[start:stop].tolist() == sorted(t for h, way, t in entries if (h, way) == (node, 3))
    counts = triples.answer_counts()
    found = zip(np.arange(2 * N_RELATIONS).repeat(counts.lengths()), counts.nodes, counts.values[:, 0], strict=True)
    assert {(way, node): count for way, node, count in found} == Counter(entry[1:] for entry in entries)


def test_renumbering_drops_the_facts_of_lost_nodes(rows):
    places = np.arange(N_NODES, dtype=np.int32) * 2
    places[4] = -1
    moved = Triples.of(Facts(*rows.T), N_NODES, N_RELATIONS).renumbered(places, 2 * N_NODES, N_RELATIONS + 2)
    kept = rows[(rows[:, 0] != 4) & (rows[:, 2] != 4)] * [2, 1, 2]
    assert set(zip(*moved.split(), strict=True)) == entries_in(kept)


def test_an_empty_set_has_nothing():
    triples = Triples.of(Facts(*np.empty((3, 0), np.int32)), 3, 1)
    assert not triples.has(np.array([0, 5])).any()
    assert len(triples.answer_counts().nodes) == len(rules_in(triples).nodes) == 0


def test_keys_that_would_overflow_are_refused():
    with pytest.raises(BadInputError, match="at most 4 relations among 1,000,000,000 nodes, found 5"):
        Triples.of(Facts(*np.zeros((3, 1), np.int32)), 10**9, 5)


def test_a_rule_is_the_share_of_one_ways_pairs_that_another_links():
    carts = [(0, 0, item) for item in range(1, 16)]
    buys = [(0, 1, item) for item in range(1, 6)]
    triples = Triples.of(Facts(*np.int32(carts + buys).T), 16, 2)
    strengths = link_strengths(rules_in(triples), 2, *triples.around(np.int32([0, 9])))
    assert strengths.lengths().tolist() == [15, 0]
    np.testing.assert_allclose(strengths.values, (5 / (15 + 5)) ** 0.5)
