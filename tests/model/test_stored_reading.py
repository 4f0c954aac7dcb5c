"""A model keeps how its input was read. Later files are read alike, or refused."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, QUICK_FLAGS, call, make_older, nodes_of, shop_edges

import pglite

EDGES = shop_edges(60, 48, 8)


def as_csv(header, template, edges=EDGES):
    return (
        header
        + "\n"
        + "".join(template.format(user=user, item=item, row=row) + "\n" for row, (user, item) in enumerate(edges))
    )


def first_night(write, header="userId,movieId,date", template="{user},{item},14/03/2024", **options):
    return pglite.train(write(as_csv(header, template), "first.csv"), "out", **(options or QUICK))


def next_night(write, header, template, *flags):
    source = write(as_csv(header, template), "next.csv")
    return call("train", source, "-o", "next", "--warm-start", "out", "--no-gate", "--overwrite", *flags)


def labels_of(model):
    return model.embeddings().select(["type", "id"]).to_pylist()


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("date,movieId,userId", "15/03/2024,{item},{user}"),
        ("USERID,src,dst,MOVIEID,date", "{user},{row},{row},{item},2024-03-15"),
        ("userId,movieId,date", "{user},{item},01/04/2024"),
        ("source,target", "{user},{item}"),
    ],
)
def test_a_warm_start_finds_the_same_columns(write, header, template):
    model = first_night(write)
    assert next_night(write, header, template).returncode == 0
    assert labels_of(pglite.load("next")) == labels_of(model)


@pytest.mark.parametrize(
    ("header", "template", "words"),
    [
        ("userId,storeId,date", "{user},{item},15/03/2024", "the target in column 'movieId'"),
        ("userId,movieId", "{user},{item}", "the time in column 'date'"),
        ("userId,movieId,date", "{user},{item},03/15/2024", "DD/MM/YYYY"),
        ("userId,movieId,date", "{user},m{item},15/03/2024", "expected an integer id"),
    ],
)
def test_a_file_that_no_longer_fits_is_refused(write, header, template, words):
    first_night(write)
    refused = next_night(write, header, template)
    assert (refused.returncode, words in refused.stderr) == (1, True)
    assert not Path("next/embeddings.parquet").exists()
    for remedy in re.findall(r"pass (--columns \S+|--time-column none)", refused.stderr):
        assert next_night(write, header, template, *shlex.split(remedy)).returncode == 0


def test_positions_that_were_given_do_not_outlive_a_new_order_of_columns(write):
    first_night(write, "giver,taker", "{user},{item}", columns="1,2", **QUICK)
    assert "the source in column 'giver'" in next_night(write, "taker,giver", "{item},{user}").stderr


def test_each_type_keeps_its_kind_of_id(write):
    model = first_night(write, "customer,sku", "{user},{item}A", **QUICK)
    assert model.report["input"]["summary"]["node_types"]["customer"]["ids"] == "int"
    assert next_night(write, "customer,sku", "{user}.0,{item}").returncode == 0
    assert pglite.load("next").report["input"]["summary"]["node_types"]["sku"]["ids"] == "string"
    placed = model.infer(edges=write("sku,customer\n3A,900.0\n", "new.csv"))
    assert placed.select(["type", "id"]).to_pylist() == [{"type": "customer", "id": "900"}]


def test_queries_read_columns_by_the_models_names(write):
    model = first_night(
        write, "n,giver,taker", "{row},{user},{item}", columns="giver,taker", types="a,b", task="recommend", dim=8
    )
    later = [(user, (user + 1) % 12) for user in range(20)]
    turned = write(as_csv("taker,extra,giver", "{item},{item},{user}", later), "turned.csv")
    plain = write(as_csv("# pairs", "{user},{item}", later), "plain.csv")
    assert call("score", "out", "--pairs", turned).stdout == call("score", "out", "--pairs", plain).stdout != ""
    assert model.recommend(edges=turned).equals(model.recommend(edges=plain))
    scores = [json.loads(call("eval", "out", "--edges", file, "--json").stdout) for file in (turned, plain)]
    assert scores[0] == scores[1]
    other = write("one,two,three\n1,2,3\n", "other.csv")
    assert "as in the model's input" in call("score", "out", "--pairs", other).stderr


def test_a_model_of_an_earlier_release_keeps_its_one_type(write):
    pglite.train(EDGES, "out", **QUICK)
    make_older("out", "reading")
    for header, template in (("x_id,x_type,y_id,y_type", "{user},a,{item},b"), ("userId,movieId", "{user},{item}")):
        done = next_night(write, header, template)
        assert {row["type"] for row in labels_of(pglite.load("next"))} == {"node"}
    assert "has one type and keeps it" in done.stderr


def test_a_bare_file_goes_on_as_the_configs_entry_did(write):
    write(as_csv("src,dst,n", "{user},{item},2"), "edges.csv")
    config = write("edges: [{path: edges.csv, directed: true, weighted: true}]", "config.yaml")
    call("train", config, "-o", "out", *QUICK_FLAGS)
    options = pglite.train("edges.csv", warm_start="out").report["options"]
    assert (options["directed"], options["weighted"]) == (True, True)


def test_a_recommender_tells_two_sides_apart_without_names():
    model = pglite.train(EDGES + np.array([0, 1000]), "out", task="recommend", dim=8)
    assert min(model.recommend(k=48)["neighbor_id"].to_pylist()) >= 1000
    again = pglite.train(np.r_[EDGES + np.array([0, 1000]), [[1000, 1001]]], warm_start="out")
    assert {"type": "user", "id": 1000} in labels_of(again)


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        ([5, -7535733407690098519, 8], "string"),
        ([*range(100), *(f"{code}A" for code in range(12))], "string"),
        (["0012", 345, "0078"], "string"),
        ([*range(100), -1], None),
        ([*range(100), "12x", "oops"], None),
    ],
)
def test_codes_are_strings_and_damage_is_not(write, ids, kind):
    report = pglite.validate(write("user,item\n" + "".join(f"1,{each}\n" for each in ids)))
    assert (report.summary["node_types"]["item"]["ids"] if report.ok else None) == kind
    assert report.summary["node_types"]["user"]["ids"] == "int"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"id": [1, 2, 11, 12], "type": ["User", "User", "item", "item"]}, ["User", "User", "item", "item"]),
        ({"id": [11, 12], "type": ["item", "item"]}, ["item", "item", "user", "user"]),
        ({"movieId": [11, 12], "genre": ["a", "b"]}, ["movie", "movie", "user", "user"]),
        ({"id": [1, 2, 11, 12], "age": [0.5, 1, 2, 3]}, ["node"] * 4),
    ],
)
def test_named_kinds_give_way_to_the_types_of_a_node_file(nodes, expected):
    graph = pglite.load_graph({"userId": [1, 1, 2], "movieId": [11, 12, 11]}, nodes=nodes)
    assert [name for name, _ in nodes_of(graph)] == expected


def test_the_inputs_of_a_config_share_their_types():
    buys = {"user_id": [1, 2], "item_id": [11, 12]}
    graph = pglite.load_graph({"edges": [{"path": buys}, {"path": {"user_id": [1], "friend_id": [2]}}]})
    assert nodes_of(graph) == [("item", 11), ("item", 12), ("user", 1), ("user", 2)]
    graph = pglite.load_graph({"edges": [{"path": buys}, {"path": {"src": [1], "dst": [2]}}]})
    assert nodes_of(graph) == [("node", 1), ("node", 2), ("node", 11), ("node", 12)]
    report = pglite.validate({"edges": [{"path": buys | {"item_id": [2, 1]}}, {"path": {"src": [1], "dst": [2]}}]})
    assert list(report.counts) == ["shared-ids"]


def test_all_ids_tell_whether_an_unknown_kind_is_another():
    sources = np.arange(2000) % 400
    alike = {"farm_id": sources, "twin_id": (sources + 1 + np.arange(2000) % 97) % 400}
    assert pglite.load_graph(alike).node_types == ["node"]
    assert pglite.load_graph(alike | {"twin_id": sources % 60}).node_types == ["farm", "twin"]


def test_the_advice_for_a_renamed_column_keeps_the_ends_in_their_order(write):
    first_night(write, "movieId,userId", "{item},{user}")
    assert "pass --columns who,movieId" in next_night(write, "movieId,who", "{item},{user}").stderr


def test_a_night_of_iso_dates_leaves_the_models_form_alone(write):
    first_night(write)
    next_night(write, "userId,movieId,date", "{user},{item},2024-03-15")
    later = write(as_csv("userId,movieId,date", "{user},{item},01/04/2024"))
    report = pglite.validate(later, against="next")
    assert (report.ok, report.profile["edge_types"]["user-movie"]["times"]["latest"]) == (True, 1711929600)


def test_a_stale_file_shows_even_if_day_and_month_are_open(write):
    days = [
        write(as_csv("user,item,date", "{user},{item}," + day), f"{number}.csv")
        for number, day in enumerate(["03/12/2024", "03/13/2024"])
    ]
    first = pglite.validate(days[0])
    assert list(pglite.validate(days[0], against=first).counts) == ["stale"]
    assert pglite.validate(days[1], against=first).ok
