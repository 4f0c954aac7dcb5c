"""The first pass in bytes, --approximate, lists for every node, and one query of a model that stays on disk."""

import logging
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import call, lists_of

import pglite
from pglite._core.kernels.skipgram import KERNELS
from pglite.graph.entries import Entries
from pglite.graph.ranking import Barred, Biases, Queries, Scorer, TopK
from pglite.model.queries.approximate import ApproximateTopK, approximated

RANDOM = np.random.default_rng(0)
USERS = RANDOM.integers(600, size=9000)
# Without stray edges, a group's vectors would be too much alike for an index in bytes to order them.
GROUPS = np.where(RANDOM.random(9000) < 0.15, RANDOM.integers(20, size=9000), USERS % 20)
EDGES = {"user": USERS, "item": GROUPS + 20 * RANDOM.integers(40, size=9000)}


def vectors_like(kind, shape, random):
    vectors = random.normal(size=shape)
    by_kind = {
        "plain": vectors,
        "lengths apart": vectors * np.exp(4 * random.normal(size=(shape[0], 1))),
        "one large column": vectors * np.r_[300, np.ones(shape[1] - 1)],
        "nearly equal": 1 + 1e-3 * vectors,
        "all at their largest": np.sign(vectors + 2),
        "some zero": vectors * (random.random((shape[0], 1)) < 0.5),
    }
    return by_kind[kind].astype(np.float32)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "kind", ["plain", "lengths apart", "one large column", "nearly equal", "all at their largest", "some zero"]
)
@pytest.mark.parametrize(("dim", "is_cosine"), [(9, False), (64, True), (130, False)])
def test_the_first_pass_loses_nothing(monkeypatch, kernel, kind, dim, is_cosine):
    monkeypatch.setattr("pglite.graph.ranking.KERNELS", [kernel])
    random = np.random.default_rng(1)
    targets, queries = (vectors_like(kind, (n_rows, dim), random) for n_rows in (700, 37))
    biases = Biases(np.arange(0, 700, 7, dtype=np.int32), random.normal(size=100).astype(np.float32))
    boosted = random.integers(700, size=37 * 5).astype(np.int32)
    boosts = Entries(np.arange(38) * 5, boosted, 3 * random.normal(size=(37 * 5, 1)).astype(np.float32))
    barred = Barred(random.integers(37, size=900), random.integers(700, size=900).astype(np.int32))
    usable = (random.random(700) < 0.9) & (np.arange(700) // 150 != 2)
    top_k = TopK(Scorer(queries, targets, is_cosine, biases=biases), usable, slice(30, 690), 12)
    top_k.prepare()
    lists, scores = top_k.of_queries(Queries(queries, [boosts]), barred)

    sides = [each.astype(np.float64) for each in (queries, targets)]
    if is_cosine:
        sides = [each / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-30) for each in sides]
    expected = sides[0] @ sides[1].T + biases.over(slice(0, 700))
    np.add.at(expected, (np.arange(37).repeat(5), boosted), boosts.values[:, 0])
    expected[barred] = expected[:, ~usable] = expected[:, :30] = expected[:, 690:] = -np.inf
    best = -np.sort(-expected)[:, :12]
    np.testing.assert_allclose(np.take_along_axis(expected, lists, 1), best, rtol=2e-5, atol=1e-5)
    np.testing.assert_allclose(scores, best, rtol=1e-4, atol=1e-4)


def test_the_earlier_node_wins_a_tie():
    vectors = np.ones((200, 16), np.float32)
    lists, _ = TopK(Scorer(vectors, vectors), np.ones(200, np.bool_), slice(0, 200), 3).of_nodes(
        np.arange(140, dtype=np.int32)
    )
    assert lists[[0, 39]].tolist() == [[1, 2, 3], [0, 1, 2]]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searches") / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pglite.model.store._GROUP_FLOATS", 16 * 100)
        pglite.train(EDGES, folder, task="recommend", dim=16)
    return folder


def test_neighbors_serve_every_node_without_ids(out):
    model = pglite.load(out)
    assert len(model.neighbors(k=2)) == 2 * len(model)
    assert call("neighbors", out, "--type", "item", "--among", "item", "-k", 3, "-o", "all.parquet").returncode == 0
    found = lists_of(pq.read_table("all.parquet"))
    assert len(found) == 800
    assert found[5] == lists_of(model.neighbors([5], node_type="item", among="item", k=3))[5]


@pytest.fixture
def _any_size(monkeypatch):
    for name in ("_FEWEST_QUERIES", "_FEWEST_CANDIDATES", "_EXACT_ADVANTAGE"):
        monkeypatch.setattr(f"pglite.model.queries.approximate.{name}", 1)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize(
    ("call_name", "asked"),
    [
        ("neighbors", {}),
        ("neighbors", {"metric": "dot", "among": "item", "only": list(range(0, 800, 3))}),
        ("recommend", {}),
        ("recommend", {"only": list(range(0, 800, 3)), "exclude": list(range(60)), "explain": True}),
    ],
)
def test_approximate_lists_reach_their_recall_and_keep_the_rules(out, caplog, call_name, asked):
    search = getattr(pglite.load(out), call_name)
    with caplog.at_level(logging.INFO, "pglite"):
        found = search(approximate=True, **asked)
    assert "sampled lists" in caplog.text

    def scores_in(table):
        return {tuple(row[name] for name in table.column_names[:4]): row["score"] for row in table.to_pylist()}

    exact, allowed = (
        scores_in(search(**asked)),
        scores_in(search(k=1400, **asked | {"explain": False}) if "explain" in asked else search(k=200, **asked)),
    )
    assert len(found) == len(exact)
    assert len(scores_in(found).keys() & exact.keys()) >= 0.95 * len(exact)
    assert all(allowed[pair] == pytest.approx(score, abs=1e-4) for pair, score in scores_in(found).items())


@pytest.mark.usefixtures("_any_size")
def test_a_list_that_its_cells_cannot_fill_is_exact():
    vectors = np.repeat(np.eye(8, dtype=np.float32), 200, axis=0) + RANDOM.normal(0, 0.01, (1600, 8)).astype(np.float32)
    exact = TopK(Scorer(vectors, vectors), np.ones(1600, np.bool_), slice(0, 1600), 5)
    search = approximated(exact, lambda top_k, places: top_k.of_nodes(places.astype(np.int32))[0], 1600, 1)
    assert isinstance(search, ApproximateTopK)
    boosts = Entries(np.array([0, 0, 9]), np.arange(900, 909, dtype=np.int32), np.full((9, 1), -0.5, np.float32))
    asked = (Queries(vectors[[900, 0]], [boosts]), Barred(np.ones(200, np.int64), np.arange(200, dtype=np.int32)))
    assert search.of_queries(*asked)[0][1].tolist() == exact.of_queries(*asked)[0][1].tolist()


def test_a_small_approximate_search_is_exact_and_needs_the_extra(out, monkeypatch):
    result = call("neighbors", out, 5, "--type", "item", "--approximate")
    assert result.stdout == call("neighbors", out, 5, "--type", "item").stdout
    assert "the recall is 100%" in result.stderr
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(pglite.ConfigError, match="--approximate needs the approximate extra"):
        pglite.load(out).recommend(approximate=True)


def test_a_long_search_shows_progress_and_names_the_flag(out, monkeypatch):
    monkeypatch.setattr("pglite._support.progress._LOG_SECONDS", 0)
    monkeypatch.setattr("pglite.model.queries.lists._LONG_SECONDS", 0)
    lines = call("recommend", out, "-o", "lists.csv").stderr.splitlines()
    assert lines[0].startswith("search: 43%")
    assert lines[0].endswith("left; --approximate may be quicker")
    assert not call("neighbors", out, "--quiet").stderr


@pytest.mark.parametrize(("call_name", "asked"), [("neighbors", {"node_type": "item"}), ("recommend", {})])
@pytest.mark.parametrize("ids", [[7], list(range(0, 600, 2))])
def test_the_first_query_of_a_large_model_leaves_its_vectors_on_disk(out, monkeypatch, call_name, asked, ids):
    expected = getattr(pglite.load(out), call_name)(ids, **asked)
    monkeypatch.setattr("pglite.model.store._LARGE_BYTES", 0)
    monkeypatch.setattr("pglite.graph.ranking._CANDIDATES", 7)
    model = pglite.load(out)
    assert f"{len(model):,} nodes (800 item, 600 user)" in repr(model)
    for is_loaded in (False, True):
        found = getattr(model, call_name)(ids, **asked)
        assert ("nodes" in vars(model._contents)) == is_loaded
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-5)
        assert np.mean(np.equal(found["neighbor_id"], expected["neighbor_id"])) > 0.99
    assert model.embeddings().equals(pq.read_table(out / "embeddings.parquet"))
