"""What stands in a recommender's lists: from night to night, beside other edge types, and for its heaviest users."""

import json

import numpy as np
import pytest
from support import call, frame, rows_of, shop_edges

import pglite

EDGES = shop_edges(n_each=18)
SHOP = {"task": "recommend", "types": "user,item", "dim": 16}


@pytest.fixture(autouse=True)
def _few_trials(monkeypatch):
    monkeypatch.setattr("pglite.training.propagation.search._EFFORT", 1)


def pairs_in(lists):
    return set(zip(lists["id"].to_pylist(), lists["neighbor_id"].to_pylist(), strict=True))


def as_set(edges):
    return set(map(tuple, edges.tolist()))


def shop_of(**edges_by_name):
    entries = [
        {"name": name, "source": "user", "target": "item", "path": frame(edges)}
        for name, edges in edges_by_name.items()
    ]
    return {"edges": entries, "task": "recommend", "dim": 16}


def test_what_was_seen_before_the_window_stays_out_of_the_lists():
    model = pglite.train(frame(EDGES[:2400]), "out", **SHOP)
    for start in (400, 800):
        model = pglite.train(frame(EDGES[start : start + 2400]), "out", warm_start="out")
    for each in (model, pglite.load("out")):
        assert not pairs_in(each.recommend(k=200)) & as_set(EDGES[:3200])
    assert pairs_in(model.recommend(k=200)) >= as_set(EDGES[3200:])


def test_an_item_that_has_left_the_input_keeps_its_vector_but_is_not_listed():
    def catalogue(items):
        return {"type": ["item"] * len(items), "id": items}

    first = pglite.train(frame(EDGES), "out", nodes=catalogue(range(180)), **SHOP)
    rest = EDGES[EDGES[:, 1] > 1]
    model = pglite.train(frame(rest), "out", nodes=catalogue(range(1, 180)), warm_start="out")
    for each in (model, pglite.load("out")):
        assert rows_of(each)["item", 0] == (rows_of(first)["item", 0][0], "carried")
        assert rows_of(each)["item", 1][1] == "carried"  # It has no edge today, but the catalogue still has it.
        for lists in (each.recommend(k=200), each.neighbors([6], node_type="item", among="item", k=200)):
            assert {0, 1} & set(lists["neighbor_id"].to_pylist()) == {1}
    back = pglite.train(frame(EDGES), "out", nodes=None, warm_start="out", gate=False)
    assert 0 in back.recommend(k=200)["neighbor_id"].to_pylist()


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_a_warm_start_on_the_same_input_keeps_its_lists_and_says_so(holdout):
    first = pglite.train(frame(EDGES), holdout=holdout, **SHOP)
    second = pglite.train(frame(EDGES), warm_start=first)
    overlap = len(pairs_in(first.recommend()) & pairs_in(second.recommend())) / 2400
    assert second.report["scores"]["warm_start"]["list_overlap"] == pytest.approx(overlap)
    assert overlap > 0.9


def test_a_warm_start_still_follows_a_user_whose_taste_has_changed():
    first = pglite.train(frame(EDGES), **SHOP)
    changed = np.r_[EDGES[EDGES[:, 0] != 0], [[0, item] for item in range(3, 90, 6)]]
    listed = pglite.train(frame(changed), warm_start=first).recommend([0])["neighbor_id"].to_pylist()
    assert np.mean(np.array(listed) % 6 == 3) >= 0.9


def test_one_sound_night_undoes_a_bad_one():
    def share_in_group(model):
        return np.mean([user % 6 == item % 6 for user, item in pairs_in(model.recommend(k=5))])

    first = pglite.train(frame(EDGES), **SHOP)
    shuffled = np.column_stack([EDGES[:, 0], np.random.default_rng(0).permutation(EDGES[:, 1])])
    bad = pglite.train(frame(shuffled), warm_start=first, gate=False)
    assert share_in_group(bad) < 0.6
    assert share_in_group(pglite.train(frame(EDGES), warm_start=bad, gate=False)) > share_in_group(first) - 0.03


def test_a_new_edge_type_brings_no_old_purchase_back():
    first = pglite.train(shop_of(buys=EDGES))
    second = pglite.train(shop_of(buys=EDGES[300:], carts=EDGES[:300]), warm_start=first)
    assert not pairs_in(second.recommend(k=200)) & as_set(EDGES)


@pytest.mark.parametrize("directed", [False, True])
def test_only_the_recommended_edge_type_hides_a_target(write, directed):
    buys, carts = EDGES[:-300], EDGES[-600:]
    model = pglite.train(shop_of(buys=buys, carts=carts), "out", directed=directed)
    listed = pairs_in(model.recommend(k=200))
    assert not listed & as_set(buys)
    assert listed >= as_set(EDGES[-300:])
    assert {(item, user) for user, item in listed} == pairs_in(model.recommend(k=300, node_type="item"))

    later = write("".join(f"{user}\t{item}\n" for user, item in [*EDGES[-100:], *(EDGES[:100] + np.array([0, 1]))]))
    scores = json.loads(call("eval", "out", "--edges", later, "--json").stdout)["edges"]
    assert scores["edges"] > 100


def test_a_new_users_cart_hides_nothing_either():
    model = pglite.train(shop_of(buys=EDGES[:-300], carts=EDGES[-300:]))
    session = {"edges": shop_of(buys=np.array([[999, 0]]), carts=np.array([[999, 6]]))["edges"]}
    assert {0, 6} & set(model.recommend(edges=session, k=200)["neighbor_id"].to_pylist()) == {6}


def test_edges_that_are_no_longer_the_recommended_ones_stop_hiding():
    buys, carts = EDGES[:2000], EDGES[2000:]
    first = pglite.train(shop_of(carts=carts, buys=buys))
    listed = pairs_in(pglite.train(shop_of(buys=buys, carts=carts), warm_start=first).recommend(k=200))
    assert listed >= as_set(carts)
    assert not listed & as_set(buys)


def film_ratings():
    """Everybody knows the hits, and a few buffs have also seen hundreds of films that hardly anybody else has."""
    random = np.random.default_rng(0)
    n_users, n_films = 300, 6000
    n_seen = np.r_[np.full(8, 1500), random.integers(15, 120, n_users - 8)]
    is_to_taste = (np.arange(n_users) % 6)[:, None] == np.arange(n_films) % 6
    liking = -1.3 * np.log(5 + np.arange(n_films)) + 2.5 * is_to_taste + random.gumbel(size=(n_users, n_films))
    users, places = np.nonzero(np.arange(n_films) < n_seen[:, None])
    return np.column_stack([users, np.argsort(-liking)[users, places]])


def test_the_heaviest_users_keep_up_with_popularity_and_all_others_beat_it(monkeypatch):
    monkeypatch.setattr("pglite.training.propagation.tuning._SOURCES_IN_A_BAND", 100)
    edges = film_ratings()
    model = pglite.train(frame(edges), holdout=0.1, **SHOP | {"dim": 64})
    bands = model.report["scores"]["held_out"]["by_activity"]
    assert (bands[-1]["min_edges"], bands[-1]["sources"]) == (1001, 8)
    *others, heaviest = (band["ndcg"] / band["popularity"]["ndcg"] for band in bands)
    assert min(others) > 1
    assert heaviest > 0.9  # Their hidden edges are nearly all hits, so popularity is close to perfect for them.


@pytest.mark.parametrize("command", [["recommend"], ["neighbors", "--type", "user", "--ids", "ids.txt"]])
def test_long_lists_are_made_a_few_at_a_time(write, monkeypatch, command):
    pglite.train(frame(EDGES), "out", **SHOP)
    write("".join(f"{user}\n" for user in range(240)), "ids.txt")
    sizes = []
    monkeypatch.setattr("pglite.graph.ranking._LISTED", 1000)
    monkeypatch.setattr("pglite.cli.commands.write_tables", lambda tables, _: sizes.extend(map(len, tables)))
    assert call(command[0], "out", *command[1:], "-k", 100_000).returncode == 0
    assert max(sizes) <= 1000 < 30_000 < sum(sizes)
