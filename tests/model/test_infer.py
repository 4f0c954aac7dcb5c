import json
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, command, make_older, vectors_of

import pglite
from pglite import ConfigError, DataError
from pglite._support.arrays import to_numpy

IDS = np.arange(360)
NEW = IDS[IDS % 7 == 0]


def matrix(table):
    return to_numpy(table["embedding"].combine_chunks())


def rows(table):
    return [(row["type"], row["id"], row["status"]) for row in table.to_pylist()]


@pytest.fixture(scope="module")
def world():
    """Six groups that both edges and words show. Returns all nodes, the old edges and the new nodes' edges."""
    rng = np.random.default_rng(0)
    source = IDS.repeat(5)
    ends = np.column_stack([source, (source + 6 * rng.integers(1, 60, len(source))) % 360])
    is_new = np.isin(ends, NEW).any(axis=1)
    words = [[f"w{node % 6}-{word}" for word in rng.integers(0, 12, 4)] for node in IDS]
    return {"id": IDS, "words": words}, *({"src": e[:, 0], "dst": e[:, 1]} for e in (ends[~is_new], ends[is_new]))


def only(nodes, ids):
    return {name: [column[i] for i in ids] for name, column in nodes.items()}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    output = tmp_path_factory.mktemp("sample") / "out"
    pglite.train(DATA / "config.yaml", output, dim=32, walks=3)
    return output


@pytest.mark.parametrize("options", [{}, {"smooth": 0}, {"smooth": 0, "shared_table": True, "softsign": True}], ids=str)
def test_new_nodes_land_in_their_group(world, options):
    nodes, old_edges, new_edges = world
    old = np.setdiff1d(IDS, NEW)
    model = pglite.train(old_edges, "out", nodes=only(nodes, old), dim=32, walks=4, **options)
    trained = vectors_of(model) / np.linalg.norm(vectors_of(model), axis=1, keepdims=True)
    results = []
    for given in ({"nodes": only(nodes, NEW)}, {"edges": new_edges}, {"nodes": only(nodes, NEW), "edges": new_edges}):
        table = model.infer(**given)
        assert table.schema.equals(model.embeddings().schema)
        assert table.equals(pglite.load("out").infer(**given))
        assert "nodes" not in given or table["id"].to_pylist() == NEW.tolist()
        table = table.sort_by("id")
        assert rows(table) == [("node", node, "inferred") for node in NEW]
        assert np.mean(old[(matrix(table) @ trained.T).argmax(axis=1)] % 6 == NEW % 6) > 0.9
        assert options or np.allclose(np.linalg.norm(matrix(table), axis=1), 1)
        results.append(matrix(table))
    assert all(np.abs(results[2] - each).max() > 1e-3 for each in results[:2])


@pytest.mark.parametrize("smooth", [0, 10])
def test_training_gives_a_lone_node_what_infer_would(world, smooth):
    nodes, old_edges, _ = world
    model = pglite.train(old_edges, nodes=nodes, smooth=smooth, **QUICK)
    assert set(model.embeddings()["status"].take(NEW).to_pylist()) == {"inferred"}
    twins = only(nodes, NEW) | {"id": NEW + 1000}
    np.testing.assert_allclose(matrix(model.infer(twins)), vectors_of(model)[NEW], atol=1e-5)


def test_unknown_values_are_counted_and_change_nothing(sample, write, caplog):
    text = "item\t5000\ttags:1,2\nitem\t5001\ttags:1,777,2\tsize:1\nitem\t5002\ttags:778\tprice:nan\n"
    text += "item\t1001\ttags:1\n"
    model = pglite.load(sample)
    table = model.infer(write(text, "new.tsv"))
    assert [row[1:] for row in rows(table)] == [
        (5000, "inferred"),
        (5001, "inferred"),
        (5002, "untrained"),
        (1001, "trained"),
    ]
    first, second, blank, known = matrix(table)
    np.testing.assert_array_equal([known, first, blank], [vectors_of(model)[0], second, np.zeros(32)])
    assert json.loads(table.schema.metadata[b"unknown_slot_values"]) == {"tags": 2}
    assert "not trained with these slots: 'size'" in caplog.text


def test_a_value_that_only_an_untrained_node_had_is_unknown():
    model = pglite.train({"src": [1], "dst": [2]}, nodes={"id": [1, 2, 3], "tag": [5, 5, 6]}, **QUICK)
    assert (model.embeddings()["status"][2].as_py(), model.table("tag").keys().tolist()) == ("untrained", [5])


def test_slot_values_match_by_their_text():
    model = pglite.train({"src": ["a"], "dst": ["b"]}, nodes={"id": ["a", "b"], "x": ["7", "q"], "z": [1, 2]}, smooth=0)
    table = model.infer({"id": [1, 2], "x": [7, None], "z": ["none", "2"]})
    assert table["id"].to_pylist() == ["1", "2"]
    np.testing.assert_allclose(matrix(table), [model.table("x").pull([0])[0], model.table("z").pull([2])[0]])


def test_edges_reach_through_new_nodes_and_count_by_weight(sample, write, caplog):
    model, edges = pglite.load(sample), write("9000 1 3\n9000 1001 1\n9001 9000 1\n8000 8001 1\n")
    table = model.infer(write("user\t9000\n", "new.tsv"), edges, weighted=True)
    assert rows(table) == [
        ("user", 9000, "inferred"),
        ("node", 9001, "inferred"),
        *(("node", n, "untrained") for n in (8000, 8001)),
    ]
    mean = 3 * vectors_of(model)[240] + vectors_of(model)[0]
    np.testing.assert_allclose(matrix(table)[:2], [mean / np.linalg.norm(mean)] * 2, atol=1e-6)
    assert "stay untrained: 2" in caplog.text


def test_a_config_names_the_types_where_ids_collide(write):
    write("1 1\n2 2\n")
    config = write("edges: [{path: edges.txt, source: user, target: item}]", "config.yaml")
    model = pglite.train(config, **QUICK)
    write("3 1\n")
    assert rows(model.infer(edges=config)) == [("user", 3, "inferred")]
    assert model.infer(edges="edges.txt").equals(model.infer(edges=config))


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({}, ConfigError, "nodes, edges or both"),
        ({"nodes": {"id": [1]}}, DataError, "found nodes without a type"),
        ({"nodes": {"id": [1], "type": ["shop"]}}, DataError, "'item', 'user'.*'shop'"),
        (
            {"nodes": {"id": [1], "type": ["item"]}, "edges": {"src": [1], "dst": [2]}},
            DataError,
            "a 'user' in the model",
        ),
        ({"nodes": "missing.tsv"}, DataError, "missing.tsv"),
        ({"nodes": {"id": [1]}, "weighted": True}, ConfigError, "is for edges"),
        ({"nodes": {"id": [1]}, "dim": 3}, ConfigError, "unknown option"),
    ],
)
def test_bad_input_is_refused(sample, given, error, words):
    with pytest.raises(error, match=words):
        pglite.load(sample).infer(**given)


def test_the_command(sample, write):
    nodes = write("item\t5000\ttags:1,777\tprice:9.5\n", "new.tsv")
    arguments = ["infer", sample, "--nodes", nodes, "--edges", write("5000 1\n")]
    done = command(*arguments, "-o", "new.parquet")
    assert (done.returncode, done.stdout, "'tags'" in done.stderr) == (0, "", True)
    assert pq.read_table("new.parquet").equals(pglite.load(sample).infer("new.tsv", "edges.txt"))
    assert "--overwrite" in command(*arguments, "-o", "new.parquet").stderr
    assert "part of a model" in command(*arguments, "-o", sample / "embeddings.parquet", "--overwrite").stderr
    assert sorted(path.name for path in Path().iterdir()) == ["edges.txt", "new.parquet", "new.tsv"]


def test_the_id_column_holds_for_output_nodes_and_new_nodes(write):
    nodes, wanted = write("id,key,c\n4,1,a\n1,4,a\n", "nodes.csv"), write("id,key\n1,4\n", "wanted.csv")
    model = pglite.train(write("1 4\n"), nodes=nodes, node_id_column="key", output_nodes=wanted, **QUICK)
    assert model.embeddings()["id"].to_pylist() == [4]
    assert rows(model.infer(write("id,key,c\n1,99,a\n", "new.csv"))) == [("node", 99, "inferred")]


def test_either_input_may_be_empty_and_slots_blend_with_distant_edges(sample, write):
    model, empty = pglite.load(sample), write("", "empty.tsv")
    nodes = write("item\t3000\ttags:21\tprice:9.5\n", "new.tsv")
    alone, edges = model.infer(nodes, empty), write("3000 3001\n3001 5\n")
    assert alone.equals(model.infer(nodes))
    assert (len(model.infer(empty, edges)), len(model.infer(empty, empty))) == (2, 0)
    assert np.abs(matrix(model.infer(nodes, edges))[0] - matrix(alone)[0]).max() > 1e-3


def train_typed(write, **files):
    """Each keyword is SOURCE_TARGET, and its value the edges."""
    entries = []
    for name, text in files.items():
        source, target = name.split("_")
        entries.append({"path": write(text, f"{name}.txt"), "source": source, "target": target})
    return pglite.train(write(json.dumps({"edges": entries}), "config.yaml"), "out", **QUICK)


@pytest.mark.parametrize("records_ends", [True, False])
def test_a_new_user_is_not_taken_for_an_old_item(write, records_ends):
    train_typed(write, user_item="1 1\n2 611\n2 3114\n")
    if not records_ends:
        make_older("out", "edge_ends")
    assert rows(pglite.load("out").infer(edges=write("611,3114\n"))) == [("user", 611, "inferred")]


@pytest.mark.parametrize(
    "files",
    [{"user_item": "1 611\n2 3114\n"}, {"user_item": "1 1\n2 611\n", "item_item": "611 3114\n"}],
    ids=["types that no edge joins", "shared ids"],
)
def test_an_end_whose_type_the_model_cannot_tell_is_refused(write, files):
    model, edges = train_typed(write, **files), write("611,3114\n")
    with pytest.raises(DataError, match=r"the 'item' '611'.* may be a new node"):
        model.infer(edges=edges)


def test_input_with_nothing_new_gets_a_warning(sample, write, caplog):
    assert not len(pglite.load(sample).infer(edges=write("1 1001\n")))
    assert "no node that is new" in caplog.text


def test_an_inferred_item_is_no_longer_than_a_usual_trained_one(write):
    rng = np.random.default_rng(0)
    buys = [(user, int(rng.pareto(0.6) * 20)) for user in range(30) for _ in range(80)]
    write("".join(f"{user} {item}\n" for user, item in buys))
    config = {"edges": [{"source": "user", "target": "item", "path": "edges.txt"}], "smooth": 0}
    config |= {"metapaths": "user-item-user", "exclude_pairs": "user-user,item-item", "shared_table": True}
    config |= {"loss": "nce", "temperature": 1, "negatives": 100, "negative_power": 0, "weight_decay": 0.8}
    config |= {"walks": 180, "walk_length": 16, "window": 7}
    model = pglite.train(config, holdout=0.1, dim=16)
    items = model.embeddings().filter(pc.field("type") == "item")
    lengths, statuses = np.linalg.norm(matrix(items), axis=1), np.array(items["status"].to_pylist())
    new = np.linalg.norm(matrix(model.infer(edges={"src": [1], "dst": [10**12]})))
    usual = np.median(lengths[statuses == "trained"])
    assert [lengths[statuses == "inferred"].max(), new] == pytest.approx([usual, usual], rel=1e-5)
