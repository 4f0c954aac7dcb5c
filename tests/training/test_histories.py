"""What --task recommend learns from times: its kernels, its lists and its nights."""

import logging
import pickle

import numpy as np
import pytest
from support import call, lists_of, report_of, rows_of, shop_edges, timed_frame, vectors_of

import pglite
from pglite._core.kernels.events import basket_starts
from pglite._core.kernels.skipgram import KERNELS
from pglite._support.arrays import addresses_of
from pglite.graph.entries import Entries
from pglite.graph.times.events import Events
from pglite.pipeline.checkpoints import DiskCheckpoints
from pglite.training.history import counts
from pglite.training.history.encoder import LONGEST_WINDOW, N_RATES, WINDOW, Encoder, Head, window_of
from pglite.training.likelihood import Prior, likeliest_weights

N_ITEMS = 150
SHOP = {"task": "recommend", "dim": 16}


def chains(n_users=300, length=12, seed=0, start=0):
    """Rows of a user, an item and a time. An item is mostly followed by the one that is 7 higher."""
    random = np.random.default_rng(seed)
    jumps = np.where(random.random((n_users, length)) < 0.85, 7, random.integers(1, N_ITEMS, (n_users, length)))
    items = (random.integers(0, N_ITEMS, (n_users, 1)) + jumps.cumsum(axis=1)) % N_ITEMS
    times = start + np.arange(length) * 100 + random.integers(0, 90, (n_users, 1))
    return np.column_stack([np.arange(n_users).repeat(length), items.ravel(), times.ravel()])


LOG = chains()


def share_led_by_the_next(model, log=LOG):
    last = dict(log[np.argsort(log[:, 2]), :2].tolist())
    lists = lists_of(model.recommend(list(last), k=1, include_seen=True))
    return np.mean([lists[user][0] == (item + 7) % N_ITEMS for user, item in last.items()])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains") / "out"
    pglite.train(timed_frame(LOG), folder, **SHOP)
    return pglite.load(folder)


def events_of(rows, n_sources):
    sources, targets, times = np.reshape(rows, (-1, 3)).T
    return Events.of(sources.astype(np.int32), targets.astype(np.int32), times.astype(float), n_sources)


def triples_of(events):
    return list(zip(events.sources().tolist(), events.times.tolist(), events.targets.tolist(), strict=True))


def test_events_agree_with_sets():
    random = np.random.default_rng(0)
    rows = [random.integers(0, 6, (size, 3)) for size in (0, 1, 150, 90)]
    for one in rows:
        own = {(source, time, target) for source, target, time in one.tolist()}
        events = events_of(one, 7)
        assert triples_of(events) == sorted(own)
        n_before = [sum(s == source and t < time for s, t, _ in own) for source, time, _ in sorted(own)]
        assert basket_starts(events.offsets, events.times).tolist() == n_before
        for other in (events_of(each, 7) for each in rows):
            assert events.among(other).tolist() == [each in triples_of(other) for each in sorted(own)]
            assert triples_of(events.union(other)) == sorted(own | {*triples_of(other)})


def test_sparse_rows_agree_with_dense_ones():
    random = np.random.default_rng(0)
    offsets = np.array([0, 0, 1, 40, 40, 45])
    entries = Entries(offsets, random.integers(0, 9, 45, np.int32), random.random((45, 2), np.float32))
    dense = np.zeros((5, 12, 2))
    np.add.at(dense, (np.arange(5).repeat(np.diff(offsets)), entries.nodes), entries.values)
    everything = (np.arange(6) * 12, np.tile(np.arange(12, dtype=np.int32), 5))
    np.testing.assert_allclose(entries.summed().at(*everything).reshape(dense.shape), dense, rtol=1e-5)
    largest = entries.summed().largest(3).at(*everything).reshape(5, 12)
    np.testing.assert_allclose(np.sort(largest)[:, -3:], np.sort(dense[..., 0])[:, -3:], rtol=1e-5)
    assert np.count_nonzero(largest, axis=1).max() == 3


def test_a_window_weighs_a_basket_evenly_and_takes_it_whole():
    single = window_of(events_of([(0, item, item) for item in range(200)], 1).spans)
    assert single.nodes.tolist() == list(range(199, 199 - WINDOW, -1))
    assert (np.diff(single.values, axis=0) <= 1e-7).all()
    baskets = window_of(events_of([(0, item, item // 20) for item in range(200)], 1).spans)
    assert sorted(baskets.nodes) == list(range(160, 200))
    np.testing.assert_allclose(baskets.values[:20], np.tile(single.values[:20].mean(axis=0), (20, 1)), atol=1e-6)
    assert window_of(events_of([(1, item, 0) for item in range(999)], 2).spans).offsets.tolist() == [
        0,
        0,
        LONGEST_WINDOW,
    ]


def test_nothing_follows_within_a_basket_or_from_one_source_to_the_next():
    table = counts.follow_table(events_of([(0, 2, 1), (0, 3, 1), (0, 4, 2), (1, 5, 3), (1, 2, 4)], 6), 2)
    assert [table.take(np.array([node])).nodes.tolist() for node in range(6)] == [[], [], [4], [4], [], [2]]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dim", [3, 40])
def test_the_encoder_matches_numpy_and_its_credits_add_up(monkeypatch, kernel, dim):
    monkeypatch.setenv("PGLITE_KERNEL", kernel)
    random = np.random.default_rng(0)
    rows = random.standard_normal((9, dim), np.float32)
    head = Head.of(random.standard_normal(len(Head.first(dim, random).flat()), np.float32), dim)
    window = window_of(events_of([(0, 1 + item % 9, item // 2) for item in range(14)], 1).spans)
    encoder = Encoder(head, addresses_of(rows), 1)
    sums = window.values.T @ rows[window.nodes - 1]
    assert sums.shape == (N_RATES, dim)
    expected = (sums * head.gains).sum(axis=0) + np.maximum(sums.ravel() @ head.inner, 0) @ head.outer
    (direction,) = encoder.directions(window)
    np.testing.assert_allclose(direction, expected / np.linalg.norm(expected), atol=1e-5)
    np.testing.assert_allclose(encoder.credits(window, rows).sum(axis=0), rows @ direction, atol=1e-4)


def test_the_likeliest_weights_are_the_planted_ones_within_their_floors():
    random = np.random.default_rng(0)
    terms = random.standard_normal((3000, 20, 3), np.float32)
    answers = (terms @ [2, 0.5, -1] + random.gumbel(size=(3000, 20))).argmax(axis=1)
    shares = np.eye(20, dtype=np.float32)[answers]
    free = likeliest_weights(terms, np.zeros((3000, 20)), shares, [Prior(0, 1, -np.inf)] * 3)
    np.testing.assert_allclose(free, [2, 0.5, -1], atol=0.1)
    assert likeliest_weights(terms, np.zeros((3000, 20)), shares, [Prior(0, 1, 0)] * 3)[2] == 0
    assert likeliest_weights(terms, np.zeros((3000, 20)), 0 * shares, [Prior(4, 1, 0)] * 3).tolist() == [4] * 3


def test_it_learns_what_comes_next_and_so_do_the_vectors_alone(shop):
    assert share_led_by_the_next(shop) > 0.9
    assert share_led_by_the_next(pglite.train(timed_frame(LOG), time_column="none", **SHOP)) < 0.3
    last = dict(LOG[:, :2].tolist())
    nearest = lists_of(shop.neighbors(list(last), k=20, node_type="user", among="item", metric="dot"))
    nearest = {
        user: [item for item in own if item not in LOG[LOG[:, 0] == user, 1]][:3] for user, own in nearest.items()
    }
    assert np.mean([(item + 7) % N_ITEMS in nearest[user] for user, item in last.items()]) > 0.8


def test_lists_are_the_exact_best_by_the_scores_of_pairs(shop, monkeypatch):
    monkeypatch.setattr("pglite.graph.ranking._CANDIDATES", 40)
    table = shop.recommend(range(40), k=6)
    for user, scores in enumerate(np.reshape(table["score"], (40, 6))):
        unseen = np.setdiff1d(np.arange(N_ITEMS), LOG[LOG[:, 0] == user, 1])
        np.testing.assert_allclose(scores, np.sort(shop.score(user, unseen))[::-1][:6], atol=1e-4)
    assert lists_of(shop.recommend([7], k=6))[7] == lists_of(table)[7]
    assert pickle.loads(pickle.dumps(shop)).recommend() == shop.recommend()


def test_no_byte_depends_on_threads_or_on_the_order_of_lines(shop):
    shuffled = np.random.default_rng(0).permutation(LOG)
    for log, threads in ((LOG, 1), (shuffled, 3)):
        model = pglite.train(timed_frame(log), threads=threads, **SHOP)
        assert model.embeddings() == shop.embeddings()
        assert model.recommend() == shop.recommend()


def test_the_unit_of_time_changes_no_list(shop):
    in_milliseconds = LOG * [1, 1, 1000] + [0, 0, 1_700_000_000_000]
    assert lists_of(pglite.train(timed_frame(in_milliseconds), **SHOP).recommend(k=1)) == lists_of(shop.recommend(k=1))


def test_times_that_mean_nothing_do_no_harm():
    edges = shop_edges(600, n_each=20)
    is_test = np.random.default_rng(0).random(len(edges)) < 0.2
    log = np.column_stack([edges, np.random.default_rng(1).permutation(len(edges))])[~is_test]
    test = {"user": edges[is_test, 0], "item": edges[is_test, 1]}
    timed, untimed = (pglite.train(timed_frame(log), time_column=name, **SHOP) for name in (None, "none"))
    assert timed.report["history"] is not None
    assert timed.evaluate(edges=test)["edges"]["ndcg"] > 0.97 * untimed.evaluate(edges=test)["edges"]["ndcg"]


def test_a_trend_is_followed_though_a_few_times_lie_far_ahead():
    random = np.random.default_rng(0)
    times = np.arange(8000)
    log = np.column_stack([random.integers(0, 900, 8000), times // 40 + random.integers(0, 40, 8000), times])
    log[:2, 2] = 10**9
    listed = pglite.train(timed_frame(log), **SHOP).recommend(k=3)["neighbor_id"]
    assert np.mean(np.array(listed) >= 185) > 0.9


def test_repeats_are_named_ranked_and_scored(caplog):
    random = np.random.default_rng(0)
    users = random.integers(0, 200, 6000)
    items = np.where(
        random.random(6000) < 0.6, users % 170 + random.integers(0, 2, 6000) * 3, random.integers(0, 400, 6000)
    )
    with caplog.at_level(logging.INFO, "pglite"):
        model = pglite.train(timed_frame(np.column_stack([users, items, np.arange(6000)])), holdout=0.1, **SHOP)
    assert "only with --include-seen" in caplog.text
    lists = lists_of(model.recommend(k=2, include_seen=True))
    assert np.mean([{*own} == {user % 170, user % 170 + 3} for user, own in lists.items()]) > 0.9
    assert all(user % 170 not in own for user, own in lists_of(model.recommend()).items())
    with_repeats = model.evaluate()["held_out"]["with_repeats"]
    assert with_repeats["repeat_share"] > 0.4
    assert with_repeats["ndcg"] > 0.95 * with_repeats["own_recent"]["ndcg"] > with_repeats["recent_popularity"]["ndcg"]
    table = model.recommend([5], k=4, include_seen=True, explain=True)
    np.testing.assert_allclose(model.score(5, table["neighbor_id"]), table["score"], atol=1e-4)
    assert table["because"][:2] == table["neighbor_id"][:2]


def test_a_directed_edge_is_answered():
    random = np.random.default_rng(0)
    first = np.column_stack([random.integers(0, 500, (2500, 2)), np.arange(2500)])
    answers = first[:-100][:, [1, 0, 2]] + np.array([0, 0, 100])
    log = dict(zip(("sender", "receiver", "time"), np.r_[first, answers].T, strict=True))
    lists = lists_of(pglite.train(log, directed=True, **SHOP).recommend(k=3))
    assert np.mean([sender in lists[receiver] for sender, receiver, _ in first[-100:].tolist()]) > 0.9


@pytest.mark.parametrize(
    "log", [LOG * [1, 1, 0], LOG[:100], np.column_stack([LOG[:, :2], LOG[:, 0]])], ids=["one time", "few", "one basket"]
)
def test_times_that_teach_nothing_leave_the_model_as_without_them(log):
    model = pglite.train(timed_frame(log), **SHOP)
    assert model.report["history"] is None
    assert model.embeddings() == pglite.train(timed_frame(log), time_column="none", **SHOP).embeddings()


@pytest.mark.parametrize("dim", [1, 2])
def test_the_smallest_vectors_work(dim):
    assert len(pglite.train(timed_frame(LOG), task="recommend", dim=dim).recommend([1], explain=True)) == 10


def test_rows_without_a_time_count_as_the_oldest_and_doubtful_dates_are_refused(write):
    rows = [f"{user},{item},{time}\n" for user, item, time in LOG]
    model = pglite.train(
        write("user,item,time\n" + "".join(rows) + "".join(f"{user},3,\n" for user in range(99))), **SHOP
    )
    assert share_led_by_the_next(model) > 0.9
    with pytest.raises(pglite.DataError, match="whether day or month comes first"):
        pglite.train(write("user,item,date\n1,2,01/02/2024\n1,3,02/01/2024\n"), **SHOP)


def test_a_run_that_stops_in_every_phase_ends_as_an_unbroken_one(shop, monkeypatch):
    save = DiskCheckpoints.save
    n_calls = 0
    phases = set()

    def is_due(_):
        nonlocal n_calls
        n_calls += 1
        return n_calls % 4 == 0

    def save_and_stop(checkpoints, tables, state, trainer):
        save(checkpoints, tables, state, trainer)
        phases.add((state.history.phase, state.search.chosen is None))
        raise KeyboardInterrupt

    monkeypatch.setattr(DiskCheckpoints, "is_due", is_due)
    monkeypatch.setattr(DiskCheckpoints, "save", save_and_stop)
    model = None
    while model is None:
        try:
            model = pglite.train(timed_frame(LOG), "out", resume=True, **SHOP)
        except KeyboardInterrupt:
            continue
    assert phases == {("first", True), ("tastes", True), ("tastes", False), ("closing", False), ("done", False)}
    assert model.recommend() == shop.recommend()


@pytest.mark.parametrize("kept", ["whole log", "window"])
@pytest.mark.parametrize("holdout", [0, 0.1])
def test_a_warm_start_follows_the_new_events(kept, holdout):
    log = chains(length=14)
    first = pglite.train(timed_frame(log[log[:, 2] < 1200]), "out", holdout=holdout, **SHOP)
    newcomers = np.array(
        [(1000 + user, item, 1300 + step) for user in range(9) for step, item in enumerate((0, 7, 14))]
    )
    today = np.r_[log[(log[:, 2] >= 200) & (log[:, 0] != 5)] if kept == "window" else log, newcomers]
    second = pglite.train(timed_frame(today), "out", warm_start="out")
    assert share_led_by_the_next(second, today) > 0.9
    assert second.report["history"]["weights"] == first.report["history"]["weights"]
    items = np.arange(N_ITEMS)
    old, new = (model.vectors(items, node_type="item") for model in (first, second))
    assert np.mean((old * new).sum(axis=1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1)) > 0.9
    if kept == "window":
        assert rows_of(second)["user", 5][1] == "carried"
        assert second.recommend([5], k=1, explain=True)["because"].to_pylist() == [log[log[:, 0] == 5][11, 1]]


def test_an_item_that_leaves_the_input_keeps_its_place_in_histories_for_its_return(shop):
    shop.save("out")
    without = pglite.train(timed_frame(LOG[LOG[:, 1] != 0]), "out", warm_start="out", gate=False)
    assert 0 not in without.recommend(k=N_ITEMS)["neighbor_id"].to_pylist()
    back = pglite.train(timed_frame(np.r_[LOG[LOG[:, 1] != 0], [(0, 0, 1300)]]), "out", warm_start="out")
    assert lists_of(back.recommend(edges={"user": [999], "item": [0]}, k=1)) == {999: [7]}


def test_a_night_without_news_changes_hardly_any_list(shop):
    assert pglite.train(timed_frame(LOG), warm_start=shop).report["scores"]["warm_start"]["list_overlap"] > 0.9


def test_a_chain_keeps_to_times_or_to_none(shop, caplog):
    with pytest.raises(pglite.DataError, match="expected times on first edges from 'user' to 'item'"):
        pglite.train(timed_frame(LOG), warm_start=shop, time_column="none")
    untimed = pglite.train(timed_frame(LOG), time_column="none", **SHOP)
    model = pglite.train(timed_frame(LOG), warm_start=untimed, time_column="time")
    assert model.report["history"] is None
    assert "a run without --warm-start would" in caplog.text


def test_a_graph_keeps_its_times_only_for_the_task(shop, caplog):
    assert pglite.train(pglite.load_graph(timed_frame(LOG), task="recommend"), **SHOP).recommend() == shop.recommend()
    pglite.train(pglite.load_graph(timed_frame(LOG)), **SHOP)
    assert "has not kept its times" in caplog.text


def test_a_cold_item_is_placed_by_its_features_and_a_new_user_by_its_order():
    edges = shop_edges()
    ids = np.r_[np.arange(180), 603]
    nodes = {"item_id": ids, "kind": [f"k{item % 6}" for item in ids]}
    model = pglite.train(timed_frame(np.column_stack([edges, np.arange(len(edges))])), nodes=nodes, **SHOP)
    assert rows_of(model)["item", 603][1] == "inferred"
    users = np.arange(240)
    for vector in (
        rows_of(model)["item", 603][0],
        model.infer({"item_id": [609], "kind": ["k3"]})["embedding"][0].as_py(),
    ):
        scores = model.vectors(users, node_type="user") @ np.float32(vector)
        assert np.argmax([scores[users % 6 == group].mean() for group in range(6)]) == 3
    assert np.mean(np.array(model.recommend()["neighbor_id"]) == 603) < 0.02


def test_a_session_goes_by_its_order_and_follows_the_history(shop):
    def best(edges):
        return shop.recommend(edges=edges, k=1)["neighbor_id"][0].as_py()

    assert (best([20, 50]), best([50, 20]), best({"item": [20, 50], "time": [2, 1]})) == (57, 27, 27)
    own = LOG[LOG[:, 0] == 1]
    item = next(item for item in range(N_ITEMS) if not {item, item + 7} & {*own[:, 1]})
    assert best({"user": [1], "item": [item]}) == best({"user": [1], "item": [item], "time": [-5]}) == item + 7
    assert lists_of(shop.recommend(edges=timed_frame(own))) == lists_of(shop.recommend([1]))


def test_infer_gives_a_new_user_the_vector_that_its_session_is_served_by(shop):
    session = {"user": [900] * 3, "item": [30, 3, 10], "time": [3, 1, 2]}
    (vector,) = shop.infer(edges=session)["embedding"].to_pylist()
    table = shop.recommend(edges=session, k=N_ITEMS)
    products = shop.vectors(table["neighbor_id"], node_type="item") @ np.float32(vector)
    assert table["neighbor_id"][0].as_py() == 37
    assert np.corrcoef(products, table["score"])[0, 1] > 0.8
    assert np.count_nonzero(products > products[0]) < 10
    assert vector[-1] == 1


def test_the_commands_show_the_baselines_and_the_vectors_alone(write):
    path = write("user,item,time\n" + "".join(f"{user},{item},{time}\n" for user, item, time in LOG))
    done = call("train", path, "-o", "out", "--task", "recommend", "--dim", 16, "--holdout", 0.1)
    assert "by the vectors' dot product alone" in done.stderr
    scores = report_of()["scores"]["held_out"]
    assert scores["ndcg"] >= 0.98 * scores["vectors_alone"]["ndcg"] > 3 * scores["recent_popularity"]["ndcg"]
    assert ", recent popularity 0." in call("eval", "out").stdout
    assert call("report", "out").returncode == call("info", "out").returncode == 0
    assert share_led_by_the_next(pglite.load("out")) > 0.9
    assert np.isfinite(vectors_of(pglite.load("out"))).all()


def stored_events(model):
    return len(model._contents.scorer.events)


@pytest.mark.parametrize(
    "respell", [lambda times: times + 40, lambda times: times - 40, lambda times: times // 50 * 50]
)
def test_times_that_are_written_anew_neither_double_the_history_nor_leak(respell):
    edges = shop_edges()
    log = np.column_stack([edges, np.arange(len(edges))])
    first = pglite.train(timed_frame(log), holdout=0.1, **SHOP)
    second = pglite.train(timed_frame(np.column_stack([edges, respell(log[:, 2])])), warm_start=first, gate=False)
    assert len(log) <= stored_events(second) < 1.04 * len(log)
    assert second.evaluate()["held_out"]["recall"] < first.evaluate()["held_out"]["recall"] + 0.1


def test_a_window_keeps_old_events_and_counts_a_row_without_a_time_once():
    model = None
    for night in range(3):
        rows = LOG[(LOG[:, 2] >= 100 * night) & (LOG[:, 2] < 1000 + 100 * night)].tolist()
        log = dict(zip(("user", "item", "time"), zip(*rows, (0, 1, None), strict=True), strict=True))
        model = pglite.train(log, warm_start=model, **SHOP)
    assert stored_events(model) == len(LOG) + 1


def test_events_that_an_earlier_run_has_learned_are_never_held_out(shop, caplog):
    later = chains(length=13)
    later = later[later[:, 2] >= 1200]
    model = pglite.train(timed_frame(np.r_[LOG, later]), warm_start=shop, holdout=0.2, gate=False)
    assert "would be too high" in caplog.text
    assert model.evaluate()["held_out"]["edges"] <= len(later)


def test_a_target_without_new_edges_loses_its_trend():
    random = np.random.default_rng(0)
    nodes = {"item_id": np.arange(60)}

    def days(first, last):
        day = np.arange(first, last).repeat(600)
        items = np.where(random.random(len(day)) < 0.5, day, random.integers(20, 60, len(day)))
        return timed_frame(
            np.column_stack([random.integers(0, 900, len(day)), items, day * 600 + np.arange(len(day)) % 600])
        )

    model = pglite.train(days(0, 6), nodes=nodes, **SHOP)
    model = pglite.train(days(6, 7), nodes=nodes, warm_start=model, gate=False)
    old_hit, hit = model.vectors([5, 6], node_type="item")[:, -1]
    assert old_hit < hit - 1


def config_with(write, name, rows, types="source: user, target: item, "):
    write(
        "user,item,time\n" + "".join(f"{user},{item},{1_700_000_000 + time}\n" for user, item, time in LOG), "buys.csv"
    )
    write("user,item,time\n" + "".join(f"{user},{item},{time}\n" for user, item, time in rows), "other.csv")
    return write(
        f"edges: [{{name: buys, {types}path: buys.csv}}, {{name: {name}, {types}path: other.csv}}]", "config.yaml"
    )


def test_inputs_are_cut_at_one_moment_whatever_their_units_and_only_purchases_are_events(write):
    config = config_with(write, "views", chains(seed=1) * [1, 1, 1000] + [0, 0, 1_700_000_000_000])
    model = pglite.train(config, "out", holdout=0.1, **SHOP)
    views = next(each for each in model.evaluate()["held_out"]["by_edge_type"] if each["edge_type"] == "views")
    assert 250 < views["edges"] < 450
    n_held = pglite.validate(config, warm_start="out").summary["held_out_edges"]
    assert n_held == pytest.approx(0.2 * len(LOG), rel=0.1)
    write("user,item,time\n900,20,1700009000\n", "buys.csv")
    write("user,item,time\n900,50,1700009500000\n", "other.csv")
    (vector,) = model.infer(edges=config)["embedding"].to_pylist()
    after_purchase, after_view = model.vectors([27, 57], node_type="item") @ np.float32(vector)
    assert after_purchase > after_view


def test_what_was_viewed_and_not_bought_is_a_rival_of_a_held_out_purchase(write):
    # Each user views all items, so without them a purchase would have no rival.
    views = [(user, item, 1_700_000_000) for user in range(300) for item in range(N_ITEMS)]
    scores = pglite.train(config_with(write, "views", views), holdout=0.1, **SHOP).evaluate()["held_out"]
    assert scores["popularity"]["recall"] < 0.3


def test_lists_are_of_the_type_that_was_learned_though_more_edges_lead_elsewhere(write):
    friends = np.random.default_rng(0).integers(1000, 1300, (9000, 2))
    write("a,b,time\n" + "".join(f"{1000 + user},{item},{time}\n" for user, item, time in LOG), "buys.csv")
    write("a,b\n" + "".join(f"{one},{other}\n" for one, other in friends), "friends.csv")
    config = write("edges: [{name: buys, path: buys.csv}, {name: friends, path: friends.csv}]", "config.yaml")
    nodes = {"id": [*range(N_ITEMS), *range(1000, 1300)], "type": ["item"] * N_ITEMS + ["user"] * 300}
    model = pglite.train(config, nodes=nodes, **SHOP)
    assert set(model.recommend([1000])["neighbor_type"].to_pylist()) == {"item"}
    assert lists_of(model.recommend(edges=[1200, 20], k=1)) == {"session": [27]}
