"""The sparse term of the targets that go together."""

import numpy as np
import pytest
from support import lists_of

import pglite
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.graph.node_type import NodeType
from pglite.training.propagation import companions
from pglite.training.propagation.graph import LinkGraph

N_BUNDLES = 150
# A user has five of the eight items in each of two bundles. Four numbers cannot tell so many bundles apart.
RANDOM = np.random.default_rng(0)
EDGES = np.array(
    [
        (user, 8 * bundle + item)
        for user in range(900)
        for bundle in RANDOM.choice(N_BUNDLES, 2, replace=False)
        for item in RANDOM.choice(8, 5, replace=False)
    ]
)
OPTIONS = {"task": "recommend", "dim": 4}


def frame(edges):
    return {"user": edges[:, 0], "item": edges[:, 1]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("companions") / "out"
    pglite.train(frame(EDGES), folder, **OPTIONS)
    return pglite.load(folder)


def share_in_bundles(lists):
    own = {(user, item // 8) for user, item in EDGES.tolist()}
    return np.mean([(user, item // 8) in own for user, items in lists.items() for item in items])


def graph_of(ends, n_users, n_items):
    types = [NodeType("user", np.arange(n_users), 0), NodeType("item", np.arange(n_items), n_users)]
    blocks = [EdgeBlock(np.add(ends, [0, n_users]).astype(np.int32, order="C"), None)]
    return LinkGraph(adjacency_of(blocks, n_users + n_items, directed=False, weighted=False), types, ["user"])


def test_the_table_has_the_strongest_scaled_walks(monkeypatch):
    monkeypatch.setattr(companions, "N_COMPANIONS", 5)
    monkeypatch.setattr(companions, "_PART_WALKS", 300)
    has = RANDOM.random((40, 30)) < 0.3
    table = companions.Companions.of(graph_of(np.argwhere(has), 40, 30), 2).table
    walks = (has / has.sum(0) ** 0.6).T @ (has / has.sum(1, keepdims=True) ** 0.6 / has.sum(0) ** 0.45)
    np.fill_diagonal(walks, 0)
    own = table.take(np.arange(40, 70))
    np.testing.assert_allclose(own.values[:, 0], walks[np.arange(30).repeat(5), own.nodes - 40], rtol=1e-4)
    np.testing.assert_allclose(np.sort(own.values.reshape(30, 5)), np.sort(walks)[:, -5:], rtol=1e-4)


def test_a_source_of_everything_costs_no_square():
    ends = np.column_stack([np.zeros(50_000, int), np.arange(50_000)])
    liked, _ = companions.Companions.of(graph_of(ends, 1, 50_000), 2)
    assert liked.lengths()[0] in (256, 257)
    assert liked.values.sum() == pytest.approx(50_000**0.5, rel=0.01)


def test_lists_and_sessions_find_what_goes_together(model):
    assert share_in_bundles(lists_of(model.recommend(k=4))) > 0.9
    rows = model.recommend(edges=[80, 81, 82], k=4, explain=True).to_pylist()
    assert {row["neighbor_id"] // 8 for row in rows} == {10}
    assert all(
        row["because"] // 8 == row["neighbor_id"] // 8 for row in model.recommend([7], k=3, explain=True).to_pylist()
    )


def test_pairs_score_as_in_lists(model):
    lists = model.recommend(k=3)
    np.testing.assert_allclose(model.score(lists["id"], lists["neighbor_id"]), lists["score"], rtol=1e-4, atol=1e-5)


def test_a_warm_start_keeps_them_beside_carried_nodes(model):
    today = EDGES[(EDGES[:, 0] >= 20) & (EDGES[:, 1] >= 8)]
    lists = lists_of(pglite.train(frame(today), warm_start=model, gate=False).recommend(k=3))
    assert share_in_bundles(lists) > 0.9
    assert share_in_bundles({user: lists[user] for user in range(20)}) > 0.85


def test_random_edges_get_none():
    model = pglite.train(frame(np.random.default_rng(2).integers(300, size=(6000, 2))), task="recommend", dim=8)
    assert model.report["settings"]["companion_weight"] == 0


def test_directed_edges_and_logs_with_times_get_them_too():
    timed = pglite.train({**frame(EDGES), "time": 1_700_000_000 + RANDOM.permutation(len(EDGES))}, **OPTIONS)
    assert timed.report["history"]["weights"]["companions"] > 0
    assert share_in_bundles(lists_of(timed.recommend(k=4))) > 0.85
    directed = pglite.train({"from": EDGES[:, 0], "to": EDGES[:, 1]}, directed=True, types="node,node", **OPTIONS)
    assert share_in_bundles(lists_of(directed.recommend(range(900), k=4))) > 0.85
