"""The trainer of --task recommend: its gradient, its choices, and its place in a run."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pipeline.test_resume import model_files, stopped_run
from support import DATA, call, frame, report_of, rows_of, shop_edges, vectors_of

import pglite
from pglite._core.kernels.propagation import Kernels
from pglite._core.kernels.skipgram import KERNELS
from pglite._support.disk import write_manifest
from pglite.backends.local_table import LocalTable
from pglite.methods.choice import options_from
from pglite.training.propagation import negatives, search
from pglite.training.propagation.graph import LinkGraph, distinct_links
from pglite.training.propagation.learner import Learner
from pglite.training.propagation.settings import StepSettings
from pglite.training.table_group import TableGroup

SHOP = {"task": "recommend", "types": "user,item", "dim": 16}
EDGES = shop_edges()


@pytest.fixture
def few_trials(monkeypatch):
    monkeypatch.setattr(search, "_EFFORT", 1)


def reference_loss(rows, dense, is_item, settings):
    """The loss of a graph of users and items, in which only users rank."""
    degrees = np.maximum(dense.sum(axis=1), 1e-9)
    hop = dense / np.sqrt(degrees[:, None] * degrees)
    vectors = sum(np.linalg.matrix_power(hop, power) for power in range(settings.hops + 1)) @ rows
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = units @ units.T / settings.temperature
    # A user is no rival of its own targets, which the kernel says with a cosine of -1.
    np.fill_diagonal(scores, -1 / settings.temperature)
    weights = dense * np.where(is_item, 0, degrees ** (settings.source_power - 1))[:, None]
    total = 0
    for among in (is_item, ~is_item):
        log_sums = np.log(np.exp(scores[:, among]) @ degrees[among] ** settings.discount)
        total += (weights[:, among] * (log_sums[:, None] - scores[:, among])).sum()
    return total / weights.sum()


def learner_on(graph, dim, n_negatives=256):
    options = options_from({"task": "recommend", "dim": dim})
    tables = TableGroup(options, 1, LocalTable)
    tables.admit(graph, {})
    tables.add_rows(graph)
    learner = Learner(tables, None, options, n_negatives, 2)
    learner.reset()
    return learner, lambda: tables.get("center", np.arange(graph.n_nodes, dtype=np.int32)).astype(float)


@pytest.mark.parametrize(("dim", "settings"), [(5, StepSettings(1, 0.3, 0)), (112, StepSettings(3, 0.2, 0.3, 1))])
def test_a_step_follows_the_gradient_of_the_loss(kernel, write, dim, settings):
    write("1 1 1\n1 2 4\n2 2 1\n2 3 2\n3 1 9\n4 3 1\n4 4 1\n", "buys.txt")
    write("1 2 1\n3 4 2\n2 3 1\n", "follows.txt")
    config = (
        "weighted: true\nedges: [{path: buys.txt, source: u, target: i}, {path: follows.txt, source: u, target: u}]"
    )
    graph = pglite.load_graph(write(config, "config.yaml"))._graph
    links = distinct_links(graph.undirected)
    dense = np.zeros((8, 8))
    dense[links.sources(), links.neighbors] = links.weights
    learner, read = learner_on(graph, dim)
    before = read()

    def loss_of(rows):
        return reference_loss(rows, dense, np.arange(8) < 4, settings)

    gradient = np.zeros_like(before)
    for place in np.ndindex(before.shape):
        nudge = np.zeros_like(before)
        nudge[place] = 1e-6
        gradient[place] = loss_of(before + nudge) - loss_of(before - nudge)
    loss = learner.step(LinkGraph(links, graph.node_types, {"u"}), settings, 1)
    assert loss == pytest.approx(loss_of(before), rel=0.01)
    expected = -0.3 * gradient / np.linalg.norm(gradient, axis=1, keepdims=True)
    np.testing.assert_allclose(read() - before, expected, atol=0.04 / np.sqrt(dim))


def test_drawn_negatives_estimate_the_whole_softmax():
    graph = pglite.load_graph(frame(shop_edges(n_items=900)), types="user,item")._graph
    links = LinkGraph(distinct_links(graph.undirected), graph.node_types, {"user"})
    losses = [learner_on(graph, 32, n)[0].step(links, StepSettings(2, 0.3, 0.3), 1) for n in (384, 1024)]
    assert len(graph.node_types[0].ids) > negatives._MIN_NEGATIVES
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_repeats_and_weights_are_merged_and_damped_and_loops_dropped():
    edges = {"src": [1, 1, 1, 2, 3, 3], "dst": [2, 2, 3, 4, 3, 4], "weight": [1, 2, 3, 3e30, 5, 3]}
    links = distinct_links(pglite.load_graph(edges, weighted=True)._graph.undirected)
    found = dict(zip(zip(links.sources() + 1, links.neighbors + 1, strict=True), links.weights, strict=True))
    one_way = {(1, 2): 1, (1, 3): 1, (2, 4): np.log2(1e30), (3, 4): 1}
    assert found == pytest.approx(one_way | {(b, a): weight for (a, b), weight in one_way.items()}, rel=1e-5)


def searched(best_steps):
    plan = search.Search(n_trials=12, trial_steps=10, longer_steps=(20, 40, 80, 160), can_restart=True)
    trials = []
    while (trial := plan.next_trial(trials)) is not None:
        own = trial.settings
        trial.score = 1 - abs(own.temperature - 0.23) - 0.1 * abs(own.hops - 1) - 0.1 * abs(own.discount)
        trial.score -= abs(trial.steps - best_steps) / 1000
        trials.append(trial)
    return trials


@pytest.mark.parametrize(("best_steps", "last_steps"), [(10, 20), (40, 80), (160, 160)])
def test_the_search_climbs_to_the_best_settings_and_then_finds_the_steps(best_steps, last_steps):
    trials = searched(best_steps)
    best = search.best_trial(trials)
    assert (best.settings, best.steps, trials[-1].steps) == (StepSettings(1, 0.23, 0, 1), best_steps, last_steps)
    assert len({(trial.settings, trial.steps) for trial in trials}) == len(trials)


def test_it_beats_popularity_and_reports_its_choice():
    pglite.train(frame(shop_edges(n_each=18)), "out", holdout=0.1, **SHOP)
    report = report_of()
    main = report["scores"]["held_out"]["by_edge_type"][0]
    assert (main["source_type"], main["target_type"], main["direction"]) == ("user", "item", "forward")
    assert main["recall"] > max(0.65, 2 * main["popularity"]["recall"])
    assert report["settings"]["step"] in [trial["settings"] for trial in report["trials"]]
    assert len(report["trials"]) > 3
    assert len(report["loss"]) == report["settings"]["steps"]
    assert report["loss"][-1] < report["loss"][0]


def test_held_out_edges_take_no_part_in_training_or_in_the_choice(few_trials):
    with_holdout = pglite.train(frame(shop_edges(n_each=18)), "out", holdout=0.02, **SHOP)
    held = pglite.load_graph("out/held_out.parquet", columns="source,target").n_edges
    rest = rest_of(shop_edges(n_each=18), "out")
    assert 0 < held == 2 * (len(shop_edges(n_each=18)) - len(rest))
    without = pglite.train(frame(rest), **SHOP)
    assert without.report["trials"] == with_holdout.report["trials"]
    for name in ("user", "item"):
        keys = without.table(name).keys()
        np.testing.assert_array_equal(with_holdout.table(name).get(keys)[0], without.table(name).get(keys)[0])


def rest_of(edges, output):
    rows = pq.read_table(f"{output}/held_out.parquet").to_pylist()
    held = {(row["source"], row["target"]) for row in rows if row["source_type"] == "user"}
    return np.array([edge for edge in edges.tolist() if tuple(edge) not in held])


def test_any_number_of_threads_gives_the_same_bytes(few_trials, monkeypatch):
    monkeypatch.setattr("pglite.training.propagation.graph._PART_EDGES", 500)
    monkeypatch.setattr(negatives, "_NEGATIVES_IN_A_TASK", 768)
    models = [pglite.train(DATA / "config.yaml", task="recommend", dim=16, threads=n) for n in (1, 2, 5)]
    assert models[0].embeddings() == models[1].embeddings() == models[2].embeddings()
    assert pglite.train(DATA / "config.yaml", task="recommend", dim=16, seed=1).embeddings() != models[0].embeddings()


@pytest.mark.parametrize("n_saves", [3, 10, 24, -2])
def test_a_resumed_run_ends_as_an_unbroken_one(few_trials, monkeypatch, n_saves):
    options = {"task": "recommend", "dim": 8}
    pglite.train(DATA / "config.yaml", "whole", **options)
    report = report_of("whole")
    assert report["settings"]["n_validation_edges"]
    if n_saves < 0:  # This stops it in the fit on all edges, whichever way that began.
        n_saves += sum(trial["max_steps"] for trial in report["trials"]) + 6
    stopped_run(monkeypatch, DATA / "config.yaml", n_saves, checkpoint_seconds=1e-9, **options)
    pglite.train(DATA / "config.yaml", "out", resume=True, threads=3, **options)
    assert model_files("out") == model_files("whole")
    assert (report_of()["trials"], report_of()["loss"]) == (report["trials"], report["loss"])


def test_a_run_stopped_after_its_last_step_is_exported_from_the_checkpoint(few_trials, monkeypatch):
    stopped_run(monkeypatch, frame(EDGES), 1, **SHOP)
    assert (
        pglite.train(frame(EDGES), "out", resume=True, **SHOP).embeddings()
        == pglite.train(frame(EDGES), **SHOP).embeddings()
    )


def test_nights_keep_the_space_the_settings_and_what_an_absent_user_has_seen(few_trials):
    first = pglite.train(frame(EDGES), "out", **SHOP)
    settings = report_of()["settings"]
    today = np.r_[EDGES[EDGES[:, 0] != 7], [[900, 0], [900, 6], [900, 12]]]
    for _ in range(3):
        model = pglite.train(frame(today), "out", warm_start="out", max_drift=0.1, **SHOP)
    assert (report_of()["settings"], report_of()["trials"]) == (settings, [])
    old, new = rows_of(first), rows_of(model)
    cosines = [np.corrcoef(old[node][0], new[node][0])[0, 1] for node in old]
    assert np.mean(cosines) > 0.85
    assert new["user", 7] == (old["user", 7][0], "carried")
    listed = model.recommend([7, 900], k=10).to_pydict()
    assert not set(listed["neighbor_id"][:10]) & set(EDGES[EDGES[:, 0] == 7, 1])
    assert np.mean(np.array(listed["neighbor_id"][10:]) % 6 == 0) > 0.8


def test_a_warm_start_refuses_the_other_task_and_warns_of_stale_settings(few_trials):
    pglite.train(frame(EDGES[:300]), "out", **SHOP)
    with pytest.raises(pglite.ConfigError, match="expected --task recommend"):
        pglite.train(frame(EDGES), warm_start="out", task="similarity")
    pglite.train(frame(EDGES), "out", warm_start="out", **SHOP)
    assert "without --warm-start would choose them again" in report_of()["warnings"][0]


def test_slots_place_an_item_that_has_no_edges(few_trials):
    ids = np.arange(186)
    nodes = {"id": [*ids, *range(240)], "type": ["item"] * 186 + ["user"] * 240, "genre": [*(ids % 6), *[None] * 240]}
    model = pglite.train(frame(EDGES), nodes=nodes, **SHOP)
    assert {rows_of(model)["item", item][1] for item in range(180, 186)} == {"inferred"}
    scores = model.score(np.repeat(np.arange(240), 6), np.tile(np.arange(180, 186), 240)).reshape(240, 6)
    assert np.mean(scores.argmax(axis=1) == np.arange(240) % 6) > 0.9
    new = model.infer(nodes={"id": [999], "type": ["item"], "genre": [0]})["embedding"][0].as_py()
    assert np.corrcoef(new, rows_of(model)["item", 180][0])[0, 1] > 0.99


@pytest.mark.parametrize(
    "edges",
    [
        {"src": [1], "dst": [2]},
        {"src": ["a", "a", "b", "c"], "dst": ["a", "b", "c", "a"]},
        {"src": [0] * 50, "dst": range(1, 51)},
    ],
)
@pytest.mark.parametrize("dim", [1, 20])
def test_tiny_graphs_get_the_default_settings(edges, dim):
    model = pglite.train(edges, "out", task="recommend", dim=dim)
    assert (report_of()["settings"]["n_validation_edges"], report_of()["settings"]["steps"]) == (0, 30)
    assert np.isfinite(vectors_of(model)).all()
    assert vectors_of(model).any(axis=1).all()


def test_a_graph_of_loops_alone_is_refused():
    with pytest.raises(pglite.DataError, match="two different nodes"):
        pglite.train({"src": [1, 2], "dst": [1, 2]}, task="recommend")


@pytest.mark.parametrize(
    "flags",
    ["--device cuda", "--workers 2", "--walks 10", "--smooth 10", "--lr 0.1", "--dump-walks", "--no-shared-table"],
)
def test_options_of_the_other_trainer_are_refused_by_name_before_loading(flags):
    done = call("train", "missing.tsv", "-o", "out", "--task", "recommend", *flags.split())
    assert (done.returncode, Path("out").exists()) == (2, False)
    assert flags.split()[0] in done.stderr
    assert "--task recommend" in done.stderr


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 70, 33), (128, 256, 128), (5, 16, 301)])
@pytest.mark.parametrize("turned", [(False, False), (False, True), (True, False)])
def test_products_of_any_shape(kernel, shape, turned):
    m, n, k = shape
    random = np.random.default_rng(0)
    # Such small whole numbers are exact in 16 bits.
    a, b = (random.integers(-9, 9, size).astype(np.float32) for size in ((m, k), (k, n)))
    out = np.full((m + 1, n), 7, np.float32)
    Kernels(kernel, 16).multiply(
        *(each.T.copy().T if turn else each for each, turn in zip((a, b), turned, strict=True)), out[:m]
    )
    np.testing.assert_array_equal(out, np.vstack([a @ b, np.full(n, 7)]))


def test_an_earlier_releases_unfinished_search_begins_again(few_trials, monkeypatch):
    stopped_run(monkeypatch, frame(shop_edges(n_each=18)), 7, checkpoint_seconds=1e-9, **SHOP)
    path = Path("out/checkpoint/manifest.json")
    content = json.loads(path.read_text())
    del content["crc32"]
    content["position"]["search"]["trials"][-1] |= {"max_steps": 150, "n_steps": 3, "best_steps": 0}
    path.unlink()
    write_manifest(path, content | {"version": 2})
    resumed = pglite.train(frame(shop_edges(n_each=18)), "out", resume=True, **SHOP)
    assert resumed.embeddings() == pglite.train(frame(shop_edges(n_each=18)), **SHOP).embeddings()
