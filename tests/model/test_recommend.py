"""Lists and pair scores, from Python and from the command line."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, call, frame, lists_of, rows_of, shop_edges

import pglite

EDGES = shop_edges(n_each=8)
SHOP = {"task": "recommend", "types": "user,item", "dim": 16}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "out"
    pglite.train(frame(EDGES), folder, holdout=0.1, **SHOP)
    return folder


def vectors_by_type(model):
    rows = rows_of(model)
    return [{node: np.array(row[0]) for (kind, node), row in rows.items() if kind == name} for name in ("user", "item")]


def test_lists_are_the_exact_best_of_the_unseen_items(shop, monkeypatch):
    monkeypatch.setattr("pglite.graph.ranking._CANDIDATES", 70)
    monkeypatch.setattr("pglite.graph.ranking._QUERIES", 50)
    model = pglite.load(shop)
    users, items = vectors_by_type(model)
    table = model.recommend(k=7)
    assert table.column_names == model.neighbors([1], node_type="user").column_names
    assert (set(table["type"].to_pylist()), set(table["neighbor_type"].to_pylist())) == ({"user"}, {"item"})
    scores = np.array(table["score"]).reshape(-1, 7)
    for (user, listed), found in zip(lists_of(table).items(), scores, strict=True):
        unseen = items.keys() - set(EDGES[EDGES[:, 0] == user, 1])  # Held-out edges count as seen.
        assert set(listed) <= unseen
        np.testing.assert_allclose(
            found, sorted((users[user] @ items[item] for item in unseen), reverse=True)[:7], atol=1e-5
        )
    assert list(lists_of(table)) == sorted(users)
    assert lists_of(model.recommend([9, 3], k=7)) == {user: lists_of(table)[user] for user in (9, 3)}


def test_a_list_ends_where_the_unseen_items_do_and_can_go_the_other_way(shop):
    model = pglite.load(shop)
    n_items = len(set(EDGES[:, 1]))
    assert len(model.recommend([5], k=100_000)) == n_items - (EDGES[:, 0] == 5).sum()
    buyers = model.recommend([0], k=1000, node_type="item")
    assert set(buyers["neighbor_id"].to_pylist()) == set(range(240)) - set(EDGES[EDGES[:, 1] == 0, 0])
    assert len(model.recommend([])) == 0


def test_a_model_in_memory_serves_as_a_stored_one(shop):
    assert pglite.train(frame(EDGES), holdout=0.1, **SHOP).recommend() == pglite.load(shop).recommend()


def test_new_users_are_served_from_their_edges(shop, caplog):
    model = pglite.load(shop)
    first = lists_of(model.recommend([3]))[3]
    edges = {"user": [500, 500, 500, 501, 501, 502, 3], "item": [2, 8, 14, 1, 9999, 9998, first[0]]}
    lists = lists_of(model.recommend(edges=edges))
    assert list(lists) == [3, 500, 501]
    assert first[0] not in lists[3]
    assert len({*lists[3]} & {*first}) >= 7
    assert not {2, 8, 14} & set(lists[500])
    assert np.mean(np.array(lists[500]) % 6 == 2) > 0.7
    assert "'502' has no edge to a node that the model knows" in caplog.text
    assert "does not know: 2" in caplog.text


def test_items_that_were_never_trained_do_not_crowd_the_lists():
    rare = np.column_stack([np.arange(600) % 240, 1000 + np.arange(600)])
    model = pglite.train(frame(np.r_[shop_edges(), rare]), holdout=0.2, **SHOP)
    inferred = {node for (kind, node), (_, status) in rows_of(model).items() if (kind, status) == ("item", "inferred")}
    assert len(inferred) > 80
    assert np.mean([item in inferred for item in model.recommend()["neighbor_id"].to_pylist()]) < 0.01


@pytest.mark.parametrize("directed", [False, True])
def test_a_plain_graph_leaves_out_the_node_and_those_that_it_leads_to(directed):
    model = pglite.train({"src": ["a", "b", "c"], "dst": ["b", "c", "d"]}, task="recommend", dim=4, directed=directed)
    assert sorted(lists_of(model.recommend(["b"]))["b"]) == (["a", "d"] if directed else ["d"])
    assert sorted(lists_of(model.recommend(edges={"src": ["new"], "dst": ["c"]}))["new"]) == ["a", "b", "d"]


def test_the_first_edge_type_gives_the_defaults_and_among_chooses_another():
    model = pglite.train(DATA / "config.yaml", task="recommend", dim=8, slots="")
    assert set(model.recommend([7])["neighbor_type"].to_pylist()) == {"item"}
    follows = np.loadtxt(DATA / "follows.tsv", int)
    linked = set(follows[(follows == 7).any(axis=1)].ravel())
    assert set(model.recommend([7], among="user", k=999)["neighbor_id"].to_pylist()) == set(range(1, 361)) - linked


def test_pairs_are_scored_in_order(shop):
    model = pglite.load(shop)
    users, items = vectors_by_type(model)
    pairs = [(5, 1), (1, 5), (5, 1), (239, 0)]
    scores = model.score(*zip(*pairs, strict=True))
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, [users[user] @ items[item] for user, item in pairs], atol=1e-6)
    np.testing.assert_allclose(model.score([5], [1], types="item,item"), items[5] @ items[1], atol=1e-6)
    assert len(model.score([], [])) == 0
    with pytest.raises(pglite.DataError, match="of the type 'item' in the model, found '239'"):
        model.score([1], [239])
    with pytest.raises(ValueError, match="each of 2 sources, found 1"):
        model.score([1, 2], [1])


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "OUT.TSV"])
def test_commands_write_what_the_library_returns(shop, write, name):
    def written(*arguments):
        assert call(*arguments, "-o", name, "--overwrite").returncode == 0
        if name.endswith("parquet"):
            return pq.read_table(name)
        return pyarrow.csv.read_csv(
            name, parse_options=pyarrow.csv.ParseOptions(delimiter="," if name.endswith("csv") else "\t")
        )

    model = pglite.load(shop)
    new_edges = write("user,item\n500,2\n500,8\n", "new.csv")
    for arguments, expected in (
        (["recommend", shop], model.recommend()),
        (["recommend", shop, "-k", 3, 7], model.recommend([7], k=3)),
        (["recommend", shop, "--ids", write("9\n3\n")], model.recommend([9, 3])),
        (["recommend", shop, "--edges", new_edges], model.recommend(edges=new_edges)),
        (["neighbors", shop, 7, "--type", "item"], model.neighbors([7], node_type="item")),
    ):
        assert written(*arguments).cast(expected.schema) == expected
    scored = written("score", shop, "--pairs", write("user,item\n5,1\n1,5\n5,1\n", "pairs.csv"))
    assert scored.drop(["score"]).to_pydict() == {"source": [5, 1, 5], "target": [1, 5, 1]}
    assert scored["score"].cast(pa.float32()).to_pylist() == model.score([5, 1, 5], [1, 5, 1]).tolist()


def test_awkward_ids_come_back_exactly(write):
    ids = ["=1+1", 'say "hi"', "a,b", "caf\u00e9"]
    pglite.train({"user": ["u1", "u1", "u2", "u2", "u3"], "item": [*ids, "x"]}, "out", **SHOP)
    done = call("recommend", "out", "u3", "-o", "lists.csv")
    assert "a spreadsheet would run it" in done.stderr
    with Path("lists.csv").open(encoding="utf-8", newline="") as file:
        assert sorted(row["neighbor_id"] for row in csv.DictReader(file)) == sorted(ids)
    done = call("score", "out", "--pairs", "lists.csv", "--columns", "id,neighbor_id")
    assert sorted(row[1] for row in csv.reader(done.stdout.splitlines()[1:], delimiter="\t")) == sorted(ids)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("recommend 999", 1, "of the type 'user' in the model, found '999'"),
        ("recommend 1 --ids ids.txt", 2, "only one of"),
        ("recommend --ids ids.txt", 1, "ids.txt, line 2"),
        ("recommend --among film", 2, "--among"),
        ("recommend 1 --weighted", 2, "--weighted needs --edges"),
        ("recommend -k 0", 2, "-k"),
        ("recommend --edges unknown.tsv", 1, "gets no list"),
        ("score --pairs unknown.tsv", 1, "unknown.tsv, line 1: expected the id of a node of the type 'user'"),
        ("score --pairs short.tsv", 1, "short.tsv, line 2"),
        ("score --pairs missing.tsv", 1, "missing.tsv"),
        ("score --pairs short.tsv --types user,film", 2, "--types"),
    ],
)
def test_mistakes_are_named_and_leave_no_file(shop, write, arguments, status, words):
    write("1\n999\n", "ids.txt")
    write("999\t9999\n", "unknown.tsv")
    write("1\t2\n3\n4\t5\n", "short.tsv")
    name, *rest = arguments.split()
    done = call(name, shop, *rest, "-o", "result.csv")
    assert (done.returncode, Path("result.csv").exists()) == (status, False)
    assert words in done.stderr


def test_a_similarity_model_scores_pairs_but_has_no_lists():
    model = pglite.train(DATA / "edges.tsv", **QUICK)
    nearest = model.neighbors([7], k=1).to_pylist()[0]
    assert model.score([7], [nearest["neighbor_id"]])[0] == pytest.approx(nearest["score"], abs=1e-6)
    with pytest.raises(pglite.ConfigError, match="--task recommend"):
        model.recommend()


def test_types_keep_user_1_and_item_1_apart_in_every_command(shop, write):
    edges = write("1,1\n1,2\n2,1\n")
    assert pglite.validate(edges, types=["user", "item"]).nodes == 4
    assert pglite.load(shop).infer(edges=write("9999,3\n"), types="item,user")["type"].to_pylist() == ["item"]
    assert (
        "item to user"
        in call("eval", shop, "--edges", write("1,200\n"), "--types", "item,user").stdout.split("Given")[1]
    )
    for wrong in ("user", "user,", "a,b,c"):
        with pytest.raises(pglite.ConfigError, match="two node types"):
            pglite.validate(edges, types=wrong)
    with pytest.raises(pglite.ConfigError, match="--types has no effect"):
        pglite.validate(DATA / "config.yaml", types="a,b")


def test_columns_of_types_count_though_the_models_input_had_none(write):
    model = pglite.train(
        [(user, item) for user in range(9) for item in range(user % 3, 9, 3)], "out", types="u,i", dim=8
    )
    done = call("score", "out", "--pairs", write("source,source_type,target,target_type\n1,i,2,u\n", "pairs.csv"))
    assert float(done.stdout.split()[-1]) == pytest.approx(model.score(2, 1)[0], abs=1e-5)


def test_a_new_users_list_depends_on_its_own_edges_alone(shop):
    model = pglite.load(shop)
    assert list(lists_of(model.recommend(edges={"user": [900, 901, 7], "item": [2, 7777, 7777]}))) == [7, 900]
    expected = model.recommend(edges={"user": [900, 900], "item": [2, 3]})
    assert model.recommend(edges={"item": [2, 3], "user": [900, 900]}, types="item,user") == expected
    weighted = model.recommend(edges={"user": [900, 900], "item": [2, 3], "weight": [1, 99]}, weighted=True)
    assert np.mean(np.array(weighted["neighbor_id"]) % 6 == 3) > 0.7
    with pytest.raises(pglite.ConfigError, match="--weighted needs --edges"):
        model.recommend([1], weighted=True)


def test_columns_that_are_named_after_the_types_are_taken_in_their_order(write):
    for header in ("reader,book", "reader_id,book_id"):
        assert pglite.validate(write(f"{header}\n1,2\n3,4\n"), types="reader,book", strict=True).ok
    report = pglite.validate(write("bookId,readerId\n1,2\n3,4\n"), types="reader,book", strict=True)
    assert (report.ok, report.files[0]["columns"]) == (True, {"source": "readerId", "target": "bookId"})
