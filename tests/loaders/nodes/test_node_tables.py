"""Which nodes the rows of a table are: its id column, its type column and its type."""

import time

import pytest
from support import QUICK, nodes_of, slots_of

import pglite
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.nodes import node_tables
from pglite.loaders.nodes.node_list import NodeList
from pglite.loaders.reading.schema import End
from pglite.loaders.report import Findings
from pglite.options.inputs import InputOptions

USERS = [1, 2, 3]
ITEMS = [11, 12, 13, 14]
EDGES = [(user, item) for user in USERS for item in ITEMS]
GENRES = ["a", "b", "a", "b"]
NODES = {*(("user", user) for user in USERS), *(("item", item) for item in ITEMS)}


def error_of(edges, nodes, **options):
    return next(each for each in pglite.validate(edges, nodes=nodes, **options).problems if each.severity == "error")


@pytest.mark.parametrize(
    ("columns", "slots"),
    [
        ({"id": ITEMS}, []),
        ({"sku": ITEMS, "rank": [4, 3, 2, 1]}, ["rank"]),
        ({"id": [1, 2, 3, 4], "item_id": ITEMS}, []),
        ({"id": [71, 72, 73, 74], "code": ITEMS}, []),
        ({"id": ITEMS, "user_id": [1, 2, 3, 1]}, ["user_id"]),
        ({"id": ITEMS, "item_count": [14, 13, 12, 11]}, ["item_count"]),
        ({"item_id": ITEMS, "type": ["TV", "Film", "TV", "Short"]}, ["type"]),
        ({"id": ITEMS, "Type": ["TV", "Film", "TV", "Short"]}, ["Type"]),
        ({"id": ITEMS, "type": ["Item", "ITEM", "item", "Item"]}, []),
    ],
)
def test_the_edges_settle_a_catalogue(columns, slots):
    options = {"nodes": columns | {"genre": GENRES}, "types": "user,item"}
    assert pglite.validate(EDGES, **options).problems == []
    graph = pglite.load_graph(EDGES, **options)
    assert set(nodes_of(graph)) == NODES
    assert sorted(slots_of(graph)["item", 11]) == sorted(["genre", *slots])


@pytest.mark.parametrize(
    ("edges", "nodes", "flag", "remedy"),
    [
        ([(1, 2), (2, 1)], {"id": [1, 2]}, "--nodes-type item", {"nodes_type": "item"}),
        (EDGES, {"id": ITEMS, "type": ["Product"] * 4}, "--types user,Product", {"types": "user,Product"}),
        (EDGES, {"id": [1, 11], "type": ["user", "film"]}, "--types user,film", {"types": "user,film"}),
        (EDGES, {"item_id": [71, 72]}, "--node-id-column item_id", {"node_id_column": "item_id"}),
        (EDGES, {"a_id": ITEMS, "b_id": ITEMS[::-1]}, "--node-id-column b_id", {"node_id_column": "b_id"}),
        (EDGES, {"id": [1, 11], "type": ["buyer", "film"]}, "--types buyer,film", {"types": "buyer,film"}),
    ],
)
def test_what_the_edges_leave_open_is_refused_with_a_flag_that_works(edges, nodes, flag, remedy):
    assert flag in error_of(edges, nodes, types="user,item").message
    assert pglite.validate(edges, nodes=nodes, **{"types": "user,item"} | remedy).ok


def test_a_further_type_without_edges_gets_a_warning_in_a_table_and_none_in_lines(write):
    nodes = {"id": [*USERS, *ITEMS, 1], "type": ["user"] * 3 + ["item"] * 4 + ["shop"]}
    report = pglite.validate(EDGES, nodes=nodes, types="user,item")
    assert (report.ok, report.counts) == (True, {"unlinked-nodes": 1})
    lines = "".join(f"{name}\t{node}\n" for node, name in zip(*nodes.values(), strict=True))
    assert pglite.validate(EDGES, nodes=write(lines, "nodes"), types="user,item").problems == []


def test_a_table_that_reads_as_lines_is_refused(write):
    assert "--node-id-column name" in error_of([("a", "b")], write("name\tcity\na\tx\nb\ty\n", "nodes")).message


def test_files_of_one_folder_get_the_types_that_they_are_named_after(write):
    write("id,tag\n1,a\n2,a\n", "nodes/users.csv")
    write("id,tag\n1,b\n2,b\n", "nodes/item_features.csv")
    graph = pglite.load_graph([(1, 2), (2, 1)], nodes="nodes", types="user,item")
    assert (slots_of(graph)["user", 1], slots_of(graph)["item", 1]) == ({"tag": ["a"]}, {"tag": ["b"]})


@pytest.mark.parametrize(
    ("text", "types"),
    [
        ("id\n11\n12\n", ["movie"]),
        ("movieId\n1\n11\n", ["movie"]),
        ("id\n1\n11\n", ["node"]),
        ("id,type\n1,person\n11,item\n", ["person", "item"]),
        ("id,type\n11,TV\n12,Film\n", ["movie"]),
    ],
)
def test_types_that_were_guessed_from_the_edges_header(write, text, types):
    ends = [End("user", True, "userId", [b"1", b"2"]), End("movie", True, "movieId", [b"11", b"12"])]
    options = InputOptions()
    spaces = NodeTypes("auto")
    inputs = Inputs([], [NodeInput(write(text, "table.csv"), options)])
    assert NodeList(options, spaces, Findings(0), ends).read_all(inputs, 1, is_part=False)
    assert list(spaces.spaces) == types


def test_a_large_table_is_not_typed_by_its_first_rows(write, monkeypatch):
    monkeypatch.setattr(node_tables, "WAITING_BYTES", 1)
    write("id\n1\n2\n3\n", "nodes/part-0.csv")
    write("id\n11\n12\n", "nodes/part-1.csv")
    assert "--nodes-type" in error_of(EDGES, "nodes", types="user,item").message


def test_later_tables_are_read_as_the_first_was():
    nodes = {"id": [1, 2, 3, 4], "item_id": ITEMS, "type": GENRES}
    model = pglite.train(EDGES, nodes=nodes, types="user,item", **QUICK)
    for new in ({"id": [5], "item_id": [15], "type": ["a"]}, {"node_id": [15], "type": ["a"]}):
        assert model.infer(new).select(["type", "id"]).to_pylist() == [{"type": "item", "id": 15}]
    renamed = {"id": [1, 2, 3, 4], "sku": ITEMS, "type": GENRES}
    with pytest.raises(pglite.DataError, match=r"id column 'item_id'.*--node-id-column sku"):
        pglite.train(EDGES, nodes=renamed, warm_start=model)
    again = pglite.train(EDGES, nodes=renamed, warm_start=model, node_id_column="sku")
    assert len(again.embeddings()) == len(NODES)


def test_a_type_column_that_is_gone_is_refused_and_its_spelling_is_kept():
    model = pglite.train(EDGES, nodes={"id": ITEMS, "type": ["Item"] * 4, "genre": GENRES}, types="user,item", **QUICK)
    assert model.infer({"id": [15], "type": ["Item"], "genre": ["a"]})["type"].to_pylist() == ["item"]
    with pytest.raises(pglite.DataError, match=r"type column 'type'.*--nodes-type"):
        pglite.train(EDGES, nodes={"id": ITEMS, "genre": GENRES}, warm_start=model)


@pytest.mark.parametrize("layout", ['id,x\n1,"{}"\n2,a\n', "{}\nid,x\n1,a\n", "n\t{}\nn\t2\n", 'id,"{}"\n1,a\n'])
@pytest.mark.parametrize("piece", ["(", "[", " "])
def test_a_long_run_of_brackets_takes_little_time(write, layout, piece):
    nodes = write(layout.format(f"[{piece * 300_000}x]"), "nodes.csv")
    start = time.process_time()
    pglite.validate([(1, 2)], nodes=nodes)
    assert time.process_time() - start < 5
