"""Lists, scores, exports, new nodes and evaluation of a model that has relations."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import call, drug_triples, group_of, lists_of, triple_frame

import pglite
from pglite._support.arrays import to_numpy

TRIPLES = drug_triples()
LATER = sorted(set(drug_triples(n_each=1, seed=1)) - set(TRIPLES))
NEW_DRUG = [("drug1002", relation, tail) for head, relation, tail in TRIPLES if head == "drug2"][5:9]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relations") / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pglite.training.relations.search._MOST_EPOCHS", 12)
        pglite.train(triple_frame(TRIPLES), folder, task="recommend", dim=16)
    return folder


@pytest.fixture(scope="module")
def model(out):
    return pglite.load(out)


def as_csv(triples, header="head,relation,tail\n"):
    return header + "".join(",".join(row) + "\n" for row in triples)


def test_a_column_of_relations_needs_one_named(model, out):
    with pytest.raises(
        pglite.ConfigError, match="expected --relation, since the model has several: 'causes', 'treats'"
    ):
        model.recommend(["drug0"])
    with pytest.raises(pglite.ConfigError, match="expected --relation"):
        model.score("drug0", "ill0")
    result = call("recommend", out, "drug0", "--relation", "cures")
    assert (result.returncode, "('causes', 'treats'), found 'cures'" in result.stderr) == (2, True)


@pytest.mark.parametrize("reverse", [False, True])
def test_only_the_asked_relation_hides(model, reverse):
    node = "ill0" if reverse else "drug0"
    own = {
        head if reverse else tail for head, relation, tail in TRIPLES if relation == "treats" and node in (head, tail)
    }
    everyone = set(model.embeddings()["id"].to_pylist()) - {node}
    asked = {"relation": "treats", "reverse": reverse, "k": 1000}
    assert set(lists_of(model.recommend([node], **asked))[node]) == everyone - own
    assert set(lists_of(model.recommend([node], include_seen=True, **asked))[node]) == everyone


def test_a_node_is_its_own_answer_only_where_the_relation_has_loops():
    triples = [
        (f"n{node}", relation, f"n{(node + step) % 9}") for node in range(9) for relation, step in (("a", 1), ("b", 2))
    ]
    model = pglite.train(triple_frame([*triples, ("n0", "a", "n0")]), task="recommend", dim=4)
    assert ["n1" in lists_of(model.recommend(["n1"], relation=name))["n1"] for name in "ab"] == [True, False]


def test_filters_fallbacks_and_reasons_follow_the_relation(model):
    asked = {"relation": "causes", "only": ["ill0", "ill1", "ill2"], "include_seen": True}
    assert lists_of(model.recommend(["drug0"], exclude=[("drug0", "ill2")], **asked)) == {"drug0": ["ill1", "ill0"]}
    popular = model.recommend(["nobody"], relation="causes", reverse=True, unknown="popular").to_pylist()
    assert all(row["fallback"] and row["neighbor_id"].startswith("drug") for row in popular)
    own = {tail for head, _, tail in TRIPLES if head == "drug0"}
    assert set(model.recommend(["drug0"], relation="causes", explain=True)["because"].to_pylist()) <= own


def test_triples_score_as_they_are_listed(model, out, write):
    lists = model.recommend(["drug3"], relation="causes")
    np.testing.assert_allclose(model.score("drug3", lists["neighbor_id"], relation="causes"), lists["score"], rtol=1e-4)
    heads, relations, tails = triple_frame(LATER).values()
    scores = model.score(heads, tails, relation=relations)
    each_alone = [model.score(head, tail, relation=relation)[0] for head, relation, tail in LATER[:20]]
    np.testing.assert_allclose(scores[:20], each_alone, rtol=1e-5)
    write(as_csv(LATER), "later.csv")
    assert call("score", out, "--pairs", "later.csv", "-o", "scores.parquet").returncode == 0
    assert pq.read_table("scores.parquet").to_pydict() == {
        "source": heads,
        "relation": relations,
        "target": tails,
        "score": scores.tolist(),
    }
    write("head,tail\ndrug0,ill0\n", "pairs.csv")
    assert call("score", out, "--pairs", "pairs.csv", "--relation", "treats").returncode == 0
    assert "leave out one of them" in call("score", out, "--pairs", "later.csv", "--relation", "treats").stderr
    write(as_csv([LATER[0], ("drug0", "cures", "ill0")]), "wrong.csv")
    assert (
        "wrong.csv, line 3: expected one of the model's relations" in call("score", out, "--pairs", "wrong.csv").stderr
    )


def test_a_relation_tells_the_types_of_ids_that_types_share(write):
    entries = []
    for name, source, target in (("buys", "user", "item"), ("carts", "user", "item"), ("sells", "shop", "user")):
        write("".join(f"{one} {(one * len(name) + step) % 9}\n" for one in range(9) for step in range(2)), name)
        entries.append({"name": name, "source": source, "target": target, "path": name})
    model = pglite.train({"edges": entries}, "out", task="recommend", dim=4)
    lists = model.recommend([1], relation="sells")
    assert (lists["type"][0].as_py(), lists["neighbor_type"][0].as_py()) == ("shop", "user")
    target, score = lists["neighbor_id"][0].as_py(), lists["score"][0].as_py()
    assert (
        model.score(1, target, relation=["sells"])
        == model.score(1, target, relation="sells")
        == pytest.approx(score, 1e-4)
    )
    write(f"source,relation,target\n1,sells,{target}\n", "triples.csv")
    assert float(call("score", "out", "--pairs", "triples.csv").stdout.split()[-1]) == pytest.approx(score, abs=1e-3)
    with pytest.raises(pglite.ConfigError, match="expected types that 'sells' joins"):
        model.recommend([1], relation="sells", among="item")


@pytest.mark.parametrize("reverse", [False, True])
def test_the_inner_product_of_the_exported_sides_is_the_score(model, out, reverse):
    sides = {}
    for side in ("queries", "targets"):
        flags = ["--side", side, "--relation", "treats", *["--reverse"] * reverse]
        assert call("export", out, "--format", "npy", "-o", f"{side}.npy", *flags).returncode == 0
        sides[side] = dict(zip(Path(f"{side}.ids.txt").read_text().split(), np.load(f"{side}.npy"), strict=True))
        table = model.embeddings(side=side, relation="treats", reverse=reverse)
        np.testing.assert_array_equal(to_numpy(table["embedding"].combine_chunks()), np.load(f"{side}.npy"))
    for row in model.recommend(["drug1", "ill1"], relation="treats", reverse=reverse, k=300).to_pylist():
        assert sides["queries"][row["id"]] @ sides["targets"][row["neighbor_id"]] == pytest.approx(
            row["score"], abs=1e-4
        )
    assert "need --side" in call("export", out, "--format", "npy", "-o", "x.npy", "--relation", "treats").stderr


def test_a_new_node_is_placed_by_its_relations(model):
    swapped = [("drug1003", "causes" if relation == "treats" else "treats", tail) for _, relation, tail in NEW_DRUG]
    triples = triple_frame(NEW_DRUG + swapped)
    drugs = [f"drug{number}" for number in range(160)]
    for row in model.infer(edges=triples).to_pylist():
        assert (row["status"], group_of(drugs[np.argmax(model.vectors(drugs) @ row["embedding"])])) == (
            "inferred",
            group_of(row["id"]),
        )
    lists = model.recommend(edges=triples, relation="treats").to_pylist()
    assert all(group_of(row["id"]) == group_of(row["neighbor_id"]) for row in lists)
    assert not {(row["id"], "treats", row["neighbor_id"]) for row in lists} & {*NEW_DRUG, *swapped}
    with pytest.raises(pglite.DataError, match="expected a column with one of the model's relations"):
        model.infer(edges={"head": ["drug1002"], "tail": ["ill0"]})


def test_eval_gives_the_filtered_ranks_of_the_lists(model, out, write):
    write(as_csv(LATER), "later.csv")
    scores = json.loads(call("eval", out, "--edges", "later.csv", "--json").stdout)["edges"]
    ranks = {"causes": [], "treats": []}
    for head, relation, tail in LATER:
        for reverse, node, answer in ((False, head, tail), (True, tail, head)):
            true = {other for each in LATER if each[1] == relation and node in each for other in each[::2]} - {answer}
            listed = lists_of(model.recommend([node], relation=relation, reverse=reverse, k=300))[node]
            ranks[relation].append([other for other in listed if other not in true].index(answer) + 1)
    found = scores["relations"]
    for figures, own in zip([found, *found["by_relation"]], [sum(ranks.values(), []), *ranks.values()], strict=True):  # noqa: RUF017
        own = np.array(own)
        assert figures["mrr"] == pytest.approx(np.mean(1 / own), abs=1e-3)
        assert [figures[f"hits_{k}"] for k in (1, 3, 10)] == pytest.approx(
            [np.mean(own <= k) for k in (1, 3, 10)], abs=0.01
        )
    assert scores["mrr"] == found["mrr"] > found["counts"]["mrr"]
    assert "filtered MRR and Hits@1, 3 and 10" in call("eval", out, "--edges", "later.csv").stdout
    only = model.evaluate(edges="later.csv", relation="treats")["edges"]
    assert only["relations"]["by_relation"] == found["by_relation"][1:]
    with pytest.raises(pglite.DataError, match="expected edges that the model has not seen"):
        model.evaluate(edges=triple_frame(TRIPLES))


def test_a_tie_is_never_a_win():
    """Each node answers each relation once, so counting ties them all."""
    triples = [
        (f"n{node}", relation, f"n{(node + step) % 9}") for node in range(9) for relation, step in (("a", 1), ("b", 2))
    ]
    model = pglite.train(triple_frame(triples), task="recommend", dim=4)
    counts = model.evaluate(edges=triple_frame([("n0", "a", "n4")]))["edges"]["relations"]["counts"]
    assert counts == {"mrr": pytest.approx(1 / 7), "hits_1": 0, "hits_3": 0, "hits_10": 1}


def test_copies_and_pages_work(model, out):
    copy = pickle.loads(pickle.dumps(model))
    assert copy.recommend(relation="causes").equals(model.recommend(relation="causes"))
    assert "'causes', 'treats'" in call("info", out).stdout
    assert call("report", out, "-o", "page.html").returncode == 0
    assert "is recommended" in Path("page.html").read_text()


def test_a_row_without_its_relation_is_a_bad_row(write):
    write(as_csv([*TRIPLES[:40], ("drug0", "", "ill0")]), "triples.csv")
    report = pglite.validate("triples.csv", task="recommend")
    assert [(each.code, each.line) for each in report.problems] == [("empty-relation", 42)]
    assert pglite.validate("triples.csv").ok


def test_a_reversed_session_is_keyed_by_its_tail(model):
    heads = [head for head, relation, tail in TRIPLES if (relation, tail) == ("treats", "ill0")][:4]
    facts = triple_frame([(head, "treats", "ill-new") for head in heads])
    lists = lists_of(model.recommend(edges=facts, relation="treats", reverse=True, k=3))
    assert list(lists) == ["ill-new"]
    assert {group_of(drug) for drug in lists["ill-new"]} == {group_of("ill0")}
    assert not set(heads) & set(lists["ill-new"])


def test_eval_skips_an_unknown_relation_and_needs_those_of_known_edges(model):
    scores = model.evaluate(edges=triple_frame([*LATER, ("drug0", "cures", "ill0")]))["edges"]
    assert (scores["skipped"], scores["relations"]["triples"]) == (1, len(LATER))
    with pytest.raises(pglite.DataError, match="--known-edges: expected a column with one of the model's relations"):
        model.evaluate(edges=triple_frame(LATER), known_edges=[("drug0", "ill1")])


def test_weights_that_would_do_nothing_are_refused(model):
    with pytest.raises(pglite.ConfigError, match="--weighted has no effect"):
        model.infer(edges={**triple_frame(NEW_DRUG), "weight": [9, 1, 1, 1]}, weighted=True)


def test_reverse_is_refused_for_undirected_edges():
    model = pglite.train([(node, (node + 1) % 9) for node in range(9)], task="recommend", dim=4)
    with pytest.raises(pglite.ConfigError, match="found undirected ones; train with --directed"):
        model.recommend([0], reverse=True)


def test_a_relation_with_several_types_at_each_end(monkeypatch):
    monkeypatch.setattr("pglite.training.relations.search._MOST_EPOCHS", 12)
    kinds = {"drug": ("herb", "pill"), "ill": ("pain", "rash")}

    def kind_of(node):
        return kinds[node.rstrip("0123456789")][group_of(node) % 2]

    facts = triple_frame(TRIPLES)
    types = {f"{end}_type": list(map(kind_of, facts[end])) for end in ("head", "tail")}
    model = pglite.train({**facts, **types}, task="recommend", dim=16)
    lists = model.recommend(relation="treats", k=3, include_seen=True).to_pylist()
    assert np.mean([group_of(row["id"]) == group_of(row["neighbor_id"]) for row in lists]) > 0.95
    assert set(model.embeddings(side="queries", relation="treats")["type"].to_pylist()) == {"herb", "pill"}
    asked = {"relation": "treats", "include_seen": True, "only": ["ill0", "ill1", "ill2"]}
    assert lists_of(model.recommend(["drug0"], exclude=["ill0", "ill1"], **asked)) == {"drug0": ["ill2"]}


def test_facts_with_dates_keep_their_relations_both_ways(monkeypatch):
    monkeypatch.setattr("pglite.training.relations.search._MOST_EPOCHS", 12)
    times = 1_700_000_000 + np.random.default_rng(0).permutation(len(TRIPLES))
    model = pglite.train({**triple_frame(TRIPLES), "time": times}, task="recommend", dim=16)
    tops = [
        lists_of(model.recommend(["ill2"], relation=name, reverse=True, k=3))["ill2"] for name in ("treats", "causes")
    ]
    assert [{group_of(drug) for drug in top} for top in tops] == [{2}, {3}]


def test_a_night_with_one_relation_keeps_its_direction(model):
    treats = [triple for triple in TRIPLES if triple[1] == "treats"]
    warm = pglite.train(triple_frame(treats), warm_start=model, gate=False)
    head, _, tail = treats[0]
    assert head in lists_of(warm.recommend([tail], relation="treats", k=1000))[tail]
    with pytest.raises(pglite.ConfigError, match="expected --relation"):
        warm.recommend([head])


def test_a_warm_start_holds_out_no_dated_triple_that_it_has_learned(monkeypatch):
    monkeypatch.setattr("pglite.training.relations.search._MOST_EPOCHS", 2)
    random = np.random.default_rng(0)
    heads, relations, tails = random.integers([[40], [20], [40]], size=(3, 1500))
    facts = {"head": heads, "relation": relations, "tail": tails, "time": 1_700_000_000 + np.arange(1500)}
    first = pglite.train(facts, task="recommend", dim=8)
    assert pglite.train(facts, warm_start=first, holdout=0.1, gate=False).evaluate()["held_out"] is None
