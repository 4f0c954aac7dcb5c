"""What --task recommend learns from relations and direction, on planted graphs."""

import numpy as np
import pytest
from support import drug_triples, frame, group_of, lists_of, rows_of, shop_edges, triple_frame, vectors_of

import pglite
from pglite.pipeline.checkpoints import DiskCheckpoints
from pglite.training.relations import search
from pglite.training.relations.search import to_fit
from pglite.training.relations.settings import CountedWeights, FormTrial, OperatorSettings

TRIPLES = drug_triples()
DRUGS = [f"drug{number}" for number in range(40)]


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(search, "_MOST_EPOCHS", 12)


def train(source=None, output=None, **options):
    return pglite.train(
        triple_frame(TRIPLES) if source is None else source, output, **{"task": "recommend", "dim": 16} | options
    )


def form_of(model):
    return model.report["relations"]["form"]


def right_share(model, relation, ids=DRUGS, **options):
    """The share of the top tens that are of the planted group."""
    rows = model.recommend(ids, relation=relation, **options).to_pylist()
    return np.mean([group_of(row["neighbor_id"]) == group_of(row["id"]) ^ (relation != "treats") for row in rows])


def config_of(**edges):
    return {"edges": [{"name": name, **entry} for name, entry in edges.items()]}


def drug_config(write):
    entries = {}
    for name in ("treats", "causes"):
        write("".join(f"{head},{tail}\n" for head, own, tail in TRIPLES if own == name), f"{name}.csv")
        entries[name] = {"path": f"{name}.csv", "source": "drug", "target": "disease", "header": False}
    return config_of(**entries)


@pytest.mark.parametrize("dim", [15, 16])
def test_two_relations_get_their_own_answers(dim):
    model = train(dim=dim)
    assert form_of(model) == "operators"
    assert min(right_share(model, "treats"), right_share(model, "causes")) > 0.95
    assert right_share(model, "causes", [f"ill{number}" for number in range(20)], reverse=True) > 0.95


def test_a_configs_edge_types_are_relations_and_its_vectors_rank_the_first(write):
    model = train(drug_config(write))
    assert min(right_share(model, "treats"), right_share(model, "causes")) > 0.95
    assert model.recommend(DRUGS).equals(model.recommend(DRUGS, relation="treats"))
    nearest = model.neighbors(DRUGS, among="disease", metric="dot").to_pylist()
    assert np.mean([group_of(row["id"]) == group_of(row["neighbor_id"]) for row in nearest]) > 0.95


def test_relations_that_types_tell_apart_need_no_trials(write):
    write("user,item\n" + "".join(f"{user},{item}\n" for user, item in shop_edges()), "buys.csv")
    write("item,shelf\n" + "".join(f"{item},{item % 6}\n" for item in range(170)), "shelves.csv")
    buys = {"path": "buys.csv", "source": "user", "target": "item"}
    model = train(config_of(buys=buys, lies_on={"path": "shelves.csv", "source": "item", "target": "shelf"}))
    assert model.report["relations"]["trials"] == []
    assert lists_of(model.recommend(range(170, 176), relation="lies_on", k=1)) == {
        item: [item % 6] for item in range(170, 176)
    }


def vote_edges(seed=0):
    """Whom a node votes for follows its id modulo 5, and who votes for it follows another part of its id."""
    random = np.random.default_rng(seed)
    voters = np.arange(300).repeat(14)
    return np.unique(np.column_stack([voters, voters % 5 * 60 + random.integers(60, size=len(voters))]), axis=0)


def test_sending_and_receiving_are_two_roles():
    model = train(vote_edges(), directed=True)
    assert form_of(model) != "tastes"
    assert np.mean([row["neighbor_id"] // 60 == row["id"] % 5 for row in model.recommend().to_pylist()]) > 0.95
    assert (
        np.mean([row["id"] // 60 == row["neighbor_id"] % 5 for row in model.recommend(reverse=True).to_pylist()]) > 0.9
    )


def test_an_edge_that_tends_to_be_returned_comes_first():
    random = np.random.default_rng(0)
    pairs = np.unique(np.sort(random.integers(500, size=(2500, 2))), axis=0)
    pairs = random.permuted(random.permutation(pairs[pairs[:, 0] != pairs[:, 1]]), axis=1)
    model = train(np.vstack([pairs, pairs[300:, ::-1]]), directed=True)
    lists = lists_of(model.recommend(k=4))
    assert np.mean([source in lists[target] for source, target in pairs[:300].tolist()]) > 0.95


def test_weights_count():
    triples = [(f"drug{drug}", relation, f"ill{ill}") for drug in range(12) for relation in "ab" for ill in range(8)]
    weights = [30 if (group_of(head) == group_of(tail)) == (relation == "a") else 1 for head, relation, tail in triples]
    model = train(triple_frame(triples) | {"weight": weights}, weighted=True)
    best = model.recommend(DRUGS[:12], relation="a", include_seen=True, k=2).to_pylist()
    assert all(group_of(row["id"]) == group_of(row["neighbor_id"]) for row in best)


@pytest.mark.parametrize("options", [{}, {"source": vote_edges(), "directed": True}], ids=["triples", "directed"])
def test_a_seed_repeats_on_any_number_of_threads_and_in_any_order(options):
    first = train(threads=1, **options).embeddings()
    backwards = options["source"][::-1] if options else triple_frame(TRIPLES[::-1])
    assert train(**options | {"source": backwards, "threads": 3}).embeddings().equals(first)


@pytest.mark.parametrize("options", [{}, {"source": vote_edges(), "directed": True}], ids=["triples", "directed"])
def test_a_run_that_stops_again_and_again_ends_as_an_unbroken_one(options, monkeypatch):
    unbroken = train(**options)
    save = DiskCheckpoints.save
    calls = iter(range(10**9))

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(DiskCheckpoints, "is_due", lambda _: next(calls) % 97 == 96)
    monkeypatch.setattr(DiskCheckpoints, "save", save_and_stop)
    n_stops = 0
    while True:
        try:
            resumed = train(output="out", resume=True, **options)
            break
        except KeyboardInterrupt:
            n_stops += 1
    assert n_stops > 5
    assert resumed.embeddings().equals(unbroken.embeddings())
    assert resumed.report["relations"] == unbroken.report["relations"]


def test_a_warm_start_adds_nodes_and_relations_and_remembers_old_triples():
    first = train(output="out")
    newcomer = [("drug1001", relation, tail) for head, relation, tail in TRIPLES if head == "drug1"]
    worsens = [
        (head, "worsens", tail) for head, relation, tail in drug_triples(n_each=3, seed=1) if relation == "causes"
    ]
    today = [each for each in TRIPLES[1:] + newcomer + worsens if each[0] != "drug7"]
    model = train(triple_frame(today), "out", warm_start="out")
    assert right_share(model, "treats", ["drug1001"]) == 1
    assert min(right_share(model, relation) for relation in ("treats", "causes", "worsens")) > 0.9
    assert rows_of(model)["node", "drug7"][1] == "carried"
    for head, relation, tail in (TRIPLES[0], next(each for each in TRIPLES if each[0] == "drug7")):
        assert tail not in lists_of(model.recommend([head], relation=relation, k=500))[head]
    assert model.report["scores"]["warm_start"]["drift"] < 0.1
    assert vectors_of(first).shape[0] + 1 == len(model)


def test_a_warm_start_keeps_two_roles(monkeypatch):
    monkeypatch.setattr("pglite.training.relations.trainer._forms_for", lambda *_: ["roles"])
    edges = vote_edges()
    nodes = {"id": range(301), "colour": [f"c{node % 5}" for node in range(301)]}
    first = train(edges, directed=True, nodes=nodes, holdout=0.05)
    model = train(np.vstack([edges, [[300, target] for target in range(10)]]), warm_start=first, nodes=nodes)
    assert form_of(model) == "roles"
    assert np.mean([row["neighbor_id"] // 60 == row["id"] % 5 for row in model.recommend().to_pylist()]) > 0.95
    assert max(lists_of(model.recommend([300]))[300]) < 60
    assert model.report["scores"]["warm_start"]["drift"] < 0.05


def test_a_chain_that_began_without_relations_says_so():
    first = train(relation_column="none", types="node,node")
    model = train(warm_start=first, relation_column="relation", gate=False)
    assert any("one score for all relations" in warning for warning in model.report["warnings"])


def test_the_gate_passes_sound_triples_and_refuses_shuffled_ones():
    first = train()
    more = drug_triples(n_each=2, seed=1)
    assert (
        train(triple_frame(TRIPLES + more), warm_start=first).report["scores"]["new_edges"]["by_edge_type"]["edge"][
            "auc"
        ]
        > 0.8
    )
    shuffled = triple_frame(more)
    np.random.default_rng(0).shuffle(shuffled["tail"])
    with pytest.raises(pglite.GateError, match="look random"):
        train(triple_frame(TRIPLES + list(zip(*shuffled.values(), strict=True))), warm_start=first)


def test_held_out_triples_are_scored_and_then_join_the_model():
    model = train(output="out", holdout=0.1, min_lift=1.5)
    scores = model.report["scores"]["held_out"]["relations"]
    assert scores["mrr"] > 2 * scores["counts"]["mrr"]
    assert [each["relation"] for each in scores["by_relation"]] == ["causes", "treats"]
    held_out = pglite.load("out").evaluate(edges="out/held_out.parquet")["edges"]
    assert held_out["relations"] == scores
    seen = {(head, tail) for head, relation, tail in TRIPLES if relation == "treats"}
    assert not seen & {(row["id"], row["neighbor_id"]) for row in model.recommend(relation="treats", k=50).to_pylist()}
    assert (
        train(None, "out", warm_start="out").report["scores"]["held_out"]["relations"]["triples"] == scores["triples"]
    )


@pytest.mark.parametrize("as_floats", [False, True])
def test_a_node_without_triples_is_placed_by_its_features(as_floats):
    def drugs(numbers):
        families = [np.eye(4)[number % 4].tolist() if as_floats else f"f{number % 4}" for number in numbers]
        return {"id": [f"drug{number}" for number in numbers], "family": families}

    model = train(nodes=drugs([*range(160), 1001, 1002]))
    assert right_share(model, "treats", ["drug1001", "drug1002"]) > 0.9
    vector = model.infer(drugs([1003]))["embedding"][0].as_py()
    assert group_of(DRUGS[np.argmax(model.vectors(DRUGS) @ vector)]) == 3


def test_thousands_of_relations_cost_little():
    random = np.random.default_rng(0)
    triples = [
        (f"n{head}", f"r{own}", f"n{tail}") for head, own, tail in random.integers([500, 3000, 500], size=(6000, 3))
    ]
    model = train(triple_frame(triples), "out", dim=8)
    head, relation, tail = triples[0]
    assert tail not in lists_of(model.recommend([head], relation=relation, k=500))[head]
    assert sum(stamp.size for stamp in model._contents.manifest.files.values()) < 2_000_000


def shop_log(seed=0):
    """A user views items at random, puts those of one group into the cart, and buys some of them later."""
    random = np.random.default_rng(seed)
    rows = []
    for user in range(500):
        for day in range(10):
            group = user % 6
            carted = group + 6 * random.integers(30)
            start = 1_700_000_000 + 86_400 * day + int(random.integers(80_000))
            rows += [(user, int(item), "view", start + step) for step, item in enumerate(random.integers(180, size=3))]
            rows += [(user, carted, "cart", start + 10), (user, carted, "buy", start + 2 * 86_400)]
    return [row for row in rows if row[3] < 1_700_000_000 + 86_400 * 10]


def test_each_kind_of_event_counts_by_what_it_predicts():
    log = shop_log()
    names = ("user", "item", "event", "time")
    model = train(triple_frame(log, names), "out")
    lists = lists_of(model.recommend(relation="buy", k=3))
    pairs = {kind: {row[:2] for row in log if row[2] == kind} for kind in ("view", "cart", "buy")}
    listed = {(user, item) for user, items in lists.items() for item in items}
    assert not listed & pairs["buy"]
    assert len(listed & pairs["cart"]) > 0.9 * len(pairs["cart"] - pairs["buy"])
    assert (
        np.mean([row["id"] % 6 == row["neighbor_id"] % 6 for row in model.recommend(relation="cart").to_pylist()]) > 0.9
    )

    session = {"session": ["s"] * 4, "item": [7, 20, 9, 10], "event": ["view", "cart", "view", "view"]}
    rows = model.recommend(edges=session, relation="buy", explain=True).to_pylist()
    assert (rows[0]["neighbor_id"], rows[0]["because"]) == (20, 20)
    assert 20 not in lists_of(model.recommend(edges=session, relation="cart", k=200))["s"]
    table = model.recommend([3], relation="buy")
    np.testing.assert_allclose(
        model.score(3, table["neighbor_id"], relation="buy"), table["score"], rtol=1e-3, atol=1e-4
    )
    assert np.mean([user % 6 == 2 for user in lists_of(model.recommend([8], relation="buy", reverse=True))[8]]) > 0.7

    later = [(900, 14, "cart", max(row[3] for row in log) + 60)]
    model = train(triple_frame([row for row in log if row[0] != 5] + later, names), "out", warm_start="out")
    assert lists_of(model.recommend([900, 5], relation="buy", k=1))[900] == [14]


def test_a_single_kind_of_edge_stays_plain():
    edges = shop_edges()
    model = train(frame(edges, event=["buy"] * len(edges)))
    assert model.embeddings().equals(train(frame(edges)).embeddings())
    assert model.recommend([3], relation="buy").equals(model.recommend([3]))
    assert model.recommend([3], reverse=True).equals(model.recommend([3], node_type="item"))
    with pytest.raises(pglite.ConfigError, match=r"only relation \('buy'\), found 'cart'"):
        model.recommend([3], relation="cart")


def test_the_weights_of_one_way_are_stored(monkeypatch):
    monkeypatch.setattr("pglite.training.relations.tuning._QUESTIONS_FOR_OWN_WEIGHTS", 20)
    trained = train(triple_frame([row[:3] for row in shop_log()], ("user", "item", "event")), "out")
    assert trained.report["relations"]["weights"]["by_way"]
    assert pglite.load("out").recommend(relation="buy").equals(trained.recommend(relation="buy"))


def test_short_trials_do_not_cut_the_fit_short():
    one, two = (FormTrial("operators", 0.1, CountedWeights(), OperatorSettings(0.04, epochs)) for epochs in (1, 2))
    assert to_fit(two.operators, [one, two]).epochs == 5
    assert to_fit(one.operators, [one, two]).epochs == 1
