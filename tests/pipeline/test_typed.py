"""Metapaths, typed negatives, slots and the choice of nodes, through whole runs."""

import json
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, assert_frequencies, group_accuracy, train_options_of, vectors_of

import pglite
from pglite import ConfigError
from pglite.graph.walking.walks import WalkPlan
from pglite.training.skipgram.passes import PassPlan

SAMPLE = DATA / "config.yaml"
EDGES = {
    "buys": ("user", "item", [(1, 1, 1), (1, 2, 3), (2, 2, 1), (3, 3, 1)]),
    "views": ("user", "item", [(1, 3, 2), (2, 1, 1), (4, 1, 1)]),
    "sells": ("web-shop", "item", [(1, 1, 1), (1, 2, 1)]),
    "follows": ("user", "user", [(1, 2, 1), (2, 3, 1)]),
}


@pytest.fixture
def shop(write):
    """Every type has the id 1, and follows is directed."""
    entries = []
    for name, (source, target, rows) in EDGES.items():
        path = write("".join(f"{a} {b} {weight}\n" for a, b, weight in rows), f"{name}.txt")
        entries.append({"name": name, "source": source, "target": target, "path": path, "directed": name == "follows"})
    return write(json.dumps({"edges": entries, "weighted": True}), "shop.yaml")


def dumped(source, **options):
    model = pglite.train(source, "out", dump_walks=True, overwrite=True, **QUICK | options)
    walks = [list(zip(row["types"], row["ids"], strict=True)) for row in pq.read_table("out/walks.parquet").to_pylist()]
    assert sum(map(len, walks)) == json.loads(Path("out/report.json").read_text())["tokens"]
    return walks, model


def statuses(model):
    return {(row["type"], row["id"]): row["status"] for row in model.embeddings().to_pylist()}


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        ("user-item-user", ["buys views", "buys views"]),
        ("user-[buys]-item-[views]-user", ["buys", "views"]),
        (
            r"user-[follows]-user-[buys|views]-item-web\-shop-item-[buys]-user",
            ["follows", "buys views", "sells", "sells", "buys"],
        ),
    ],
)
def test_each_step_is_an_edge_of_its_type_drawn_by_weight(shop, path, steps):
    weights = defaultdict(Counter)
    for number, names in enumerate(steps):
        for name in names.split():
            source, target, rows = EDGES[name]
            for a, b, weight in rows:
                weights[number, (source, a)][target, b] += weight
                if name != "follows":
                    weights[number, (target, b)][source, a] += weight
    seen = defaultdict(Counter)
    for walk in dumped(shop, metapaths=path, walks=1000)[0]:
        for at, (node, following) in enumerate(pairwise(walk)):
            seen[at % len(steps), node][following] += 1
        assert len(walk) == QUICK["walk_length"] or not weights[(len(walk) - 1) % len(steps), walk[-1]]
    for place, counts in seen.items():
        assert_frequencies(counts, weights[place])


def test_every_path_starts_from_all_nodes_of_its_first_type(shop, caplog):
    walks, model = dumped(shop, metapaths=["user-item-user", "user-user", "item-user-item"], walks=3)
    starts = Counter((walk[0], walk[1][0]) for walk in walks)
    expected = [(("user", n), "item") for n in (1, 2, 3, 4)] + [(("user", n), "user") for n in (1, 2)]
    assert starts == dict.fromkeys(expected + [(("item", n), "user") for n in (1, 2, 3)], 3)
    assert "no metapath reaches these node types, so they are not trained: 'web-shop'" in caplog.text
    assert statuses(model)["web-shop", 1] == "inferred"


def test_types_from_a_node_file_serve_metapaths():
    walks, _ = dumped(
        DATA / "edges.tsv", nodes=DATA / "nodes.tsv", float_features="price:1", metapaths="item-user-user-item"
    )
    assert {tuple(kind for kind, _ in walk[:5]) for walk in walks} >= {("item", "user", "user", "item", "user")}
    assert all(kind == ("user" if at % 3 else "item") for walk in walks for at, (kind, _) in enumerate(walk))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metapaths": "user-item"}, "step 1, 'user-item': walks of 80 nodes repeat the path"),
        ({"metapaths": "user-item-item-user"}, "step 2, 'item-item': no edge type joins"),
        ({"metapaths": "user-[sells]-item-user"}, "step 1"),
        ({"metapaths": "user-item-[bys]-user"}, "step 2.*the edge types are 'buys'"),
        ({"metapaths": "user-item-user", "directed": True}, "step 2.*directed the other way"),
        ({"metapaths": "user"}, "expected node types joined"),
        ({"metapaths": "user--item"}, "expected node types joined"),
        ({"metapaths": "user-user", "q": 2}, "cannot be used with"),
        ({"exclude_pairs": "user-item-user"}, "CENTRE-CONTEXT"),
        ({"margin": 1}, "needs --loss hinge"),
        ({"temperature": 1}, "needs --loss nce"),
        ({"slots": "age"}, "needs a node file"),
        ({"dump_walks": True}, "needs an output"),
    ],
)
def test_refused_before_loading(shop, options, words):
    for name in EDGES:
        Path(f"{name}.txt").unlink()
    with pytest.raises(ConfigError, match=words):
        pglite.train(shop, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"slots": "size"}, "'region', 'tags'"),
        ({"slots": "", "slot_lr": 1}, "--slot-lr needs slots"),
        ({"output_types": "shop"}, "--output-types: expected one of the node types"),
        ({"exclude_pairs": "user-shop"}, "--exclude-pairs: expected"),
        ({"exclude_pairs": "user-user", "metapaths": "user-user"}, "no pair"),
    ],
)
def test_refused_once_the_data_is_known(options, words):
    with pytest.raises(ConfigError, match=words):
        pglite.train(SAMPLE, "out", **QUICK | options)
    assert not list(Path().iterdir())


def test_negatives_come_from_the_contexts_types_by_degree(shop):
    graph, options = (
        pglite.load_graph(shop),
        train_options_of(metapaths=r"user-user,item-web\-shop-item", walks=4000, walk_length=8),
    )
    plan, drawn = PassPlan(graph._graph, WalkPlan(graph._graph.routes(options), options, 1), options), Counter()
    for work in (plan.make(0, number) for number in range(plan.n_passes)):
        for walk, negatives in zip(work.walks, work.pool[work.lag :], strict=True):  # a walk is one tile
            assert set(work.types[negatives]) == set(work.types[walk[walk >= 0]])
        drawn.update(work.nodes[work.pool[work.lag :]].ravel().tolist())
    assert_frequencies(Counter({item: drawn[item] for item in range(3)}), {0: 4**0.75, 1: 5**0.75, 2: 3**0.75})


def test_excluded_pairs_are_not_trained_or_streamed(shop):
    options = {"metapaths": "user-item-user", "exclude_pairs": "user-user,item-item,item-user"}
    first, second = (pglite.train(shop, seed=0, walks=walks, **options) for walks in (1, 5))
    np.testing.assert_array_equal(first.table("item").pull([1, 2]), second.table("item").pull([1, 2]))
    assert (first.table("user").pull([1]) != second.table("user").pull([1])).any()
    (batch,) = pglite.load_graph(shop).batches(batch_size=10**6, **options)
    assert (set(batch.center.types), set(batch.context.types)) == ({1}, {0})


def test_start_and_output_nodes(shop, write, caplog):
    starts, wanted = write("user\t2\nuser\t99\n", "starts.tsv"), write("user\t1\nitem\t1\nitem\t3\n", "wanted.tsv")
    walks, model = dumped(shop, start_nodes=starts, output_nodes=wanted, output_types="item")
    assert [walk[0] for walk in walks] == [("user", 2)] * 2
    assert "1 nodes of starts.tsv (--start-nodes) are not in the graph" in caplog.text
    assert list(statuses(model)) == [("item", 1), ("item", 3)]
    assert pglite.load("out").infer(edges={"src": [4], "dst": [50]})["status"].to_pylist() == ["inferred"]
    with pytest.raises(ConfigError, match="give its type"):
        pglite.train(shop, start_nodes=write("1\n", "bare.txt"))


def test_a_dump_is_replaced_but_a_users_file_is_not(shop, write):
    dumped(shop)
    pglite.train(shop, "out", overwrite=True, **QUICK)
    assert not Path("out/walks.parquet").exists()
    write("mine", "out/walks.parquet")
    with pytest.raises(ConfigError, match="which no run wrote"):
        dumped(shop)


@pytest.mark.parametrize(
    "options",
    [
        {"metapaths": "user-item-user,user-user"},
        {"loss": "nce", "shared_table": True, "smooth": 0},
        {"loss": "hinge", "softsign": True, "slot_pool": "softsign"},
        {"simgcl": True, "shared_table": True},
        *(
            {"optimizer": name, "slot_optimizer": name}
            for name in ("adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam")
        ),
    ],
    ids=str,
)
def test_planted_groups_separate(options):
    assert group_accuracy(pglite.train(SAMPLE, dim=20, walks=4, walk_length=40, window=4, **options)) > 0.85


@pytest.mark.parametrize(
    "change",
    [
        {"slots": ["tags"]},
        {"slot_lr": 0.1},
        {"slot_pool": "softsign"},
        {"slot_optimizer": "adam"},
        {"slot_weight": 2},
        {"id_dropout": 0},
        {"negative_power": 0},
        {"weight_decay": 0.5},
        {"init_range": 0.3},
        {"clip": 0.05},
        {"max_walks": 500},
        {"temperature": 1},
    ],
    ids=str,
)
def test_each_option_acts(change):
    first, second = (vectors_of(pglite.train(SAMPLE, threads=1, loss="nce", **QUICK | more)) for more in ({}, change))
    assert np.abs(first - second).max() > 1e-3


def test_slots_carry_what_edges_barely_show():
    rng, ids = np.random.default_rng(0), np.arange(600)
    pairs = {"src": ids[:300], "dst": ids[300:]}
    nodes = {"id": ids, "words": (ids[:, None] % 6 * 10 + rng.integers(0, 10, (600, 5))).tolist()}
    scores = [vectors_of(pglite.train(pairs, nodes=nodes, slots=slots, dim=32))[:300] for slots in (None, "")]
    nearest = [np.argsort(each @ each.T)[:, -2] for each in scores]
    with_slots, without = (np.mean(each % 6 == ids[:300] % 6) for each in nearest)
    assert with_slots > 0.9 > 0.4 > without


@pytest.mark.parametrize("options", [{}, {"shared_table": True, "softsign": True, "slot_pool": "softsign"}], ids=str)
def test_a_raw_vector_is_what_the_tables_give(options):
    model, graph = pglite.train(SAMPLE, "out", smooth=0, **QUICK | options), pglite.load_graph(SAMPLE)
    ids, tags = graph.ids("item"), graph.pull_slots(graph.ids("item"))["tags"]
    own = model.table("item").get(ids)[0]
    if options:
        pooled = model.table("tags").pull_pooled(tags, grow=False)
        own += pooled / (1 + np.abs(pooled))
        own /= 1 + np.abs(own)
    else:
        own += model.table("slot:tags").pull_pooled(tags, "sqrt", grow=False)
        own += pglite.SparseTable.load("out/model/space-0/context").get(ids)[0]
    np.testing.assert_allclose(vectors_of(model)[: len(ids)], own, atol=1e-5)


def test_a_type_whose_pairs_never_occur_is_not_called_trained():
    options = {"metapaths": "user-item-user,user-user", "exclude_pairs": "user-item,item-user", "window": 1}
    found = statuses(pglite.train(SAMPLE, **QUICK | options))
    assert {status for (kind, _), status in found.items() if kind == "item"} == {"inferred"}
    assert "trained" in found.values()


def test_slots_of_nodes_that_are_never_centres_are_dropped(caplog):
    pairs = "item-user,item-item,user-user"
    model = pglite.train(SAMPLE, metapaths="user-item-user", exclude_pairs=pairs, feature_mix="off", **QUICK)
    assert (len(model.table("tags")), "slot 'tags' was a centre" in caplog.text) == (0, True)
    assert set(statuses(model).values()) == {"trained"}


def test_a_path_without_starts_is_reported(shop, write, caplog):
    pglite.train(shop, metapaths="user-user,item-user-item", start_nodes=write("user\t1\n", "starts.tsv"), **QUICK)
    assert "begins these metapaths: 'item-user-item'" in caplog.text
    assert "not trained: 'item', 'web-shop'" in caplog.text
