import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, group_accuracy, report_of, rows_of, sample_edges, snapshot_of

import pglite
from pglite._support.arrays import unit
from pglite.model import store

STILL = QUICK | {"lr": 1e-12, "smooth": 0, "threads": 1}  # training leaves the rows as they start


def ring(*ids):
    return {"source": list(ids), "target": [*ids[1:], ids[0]]}


@pytest.mark.parametrize("spell", [int, "n{}".format])
def test_rows_are_matched_by_id_whatever_the_order_and_shards(spell):
    first = rows_of(pglite.train(ring(*map(spell, range(10, 30))), "old", shards=3, **QUICK, smooth=0))
    before = snapshot_of(Path("old"))
    second = pglite.train(ring(*map(spell, range(25, 0, -1))), "out", warm_start="old", shards=2, seed=5, **STILL)
    for node, (vector, status) in rows_of(second).items():
        if node in first:
            np.testing.assert_allclose(vector, first[node][0], atol=1e-6)
        assert status == ("carried" if node[1] in map(spell, range(26, 30)) else "trained")
    assert [node_id for _, node_id in rows_of(second)] == sorted(map(spell, range(1, 30)))
    assert report_of()["changes"]["nodes"] == {"added": 9, "kept": 16, "carried": 4, "expired": 0}
    assert snapshot_of(Path("old")) == before


def test_a_strings_key_never_changes():
    first = pglite.train(ring("m", "n", "o"), "out", **STILL).table("node").get([0, 1, 2])[0]
    second = pglite.train(ring("a", "n", "o"), "out", warm_start="out", expire_after=0, **STILL).table("node")
    np.testing.assert_allclose(second.get([1, 2])[0], first[1:], atol=1e-6)
    assert sorted(second.keys()) == [1, 2, 3]
    assert pa.ipc.open_file("out/model/space-0/ids.arrow").read_all()["id"].to_pylist() == ["", "n", "o", "a"]


def test_a_new_node_starts_from_its_neighbours():
    old = pglite.train(ring(1, 2, 3, 4), "out", **QUICK).table("node").get([1, 2])[0]
    edges = {"source": [1, 2, 8, 3], "target": [8, 8, 9, 4]}
    new = pglite.train(edges, warm_start="out", init_range=1e-9, **STILL | {"smooth": 1}).table("node").get([8, 9])[0]
    np.testing.assert_allclose(new, [old.mean(axis=0)] * 2, atol=1e-6)


def test_the_space_does_not_turn():
    options = {"dim": 32, "walk_length": 20, "window": 5}
    pglite.train(sample_edges(without=range(1, 31)), "out", **options)
    model = pglite.train(sample_edges(without=range(31, 61)), "out", warm_start="out", seed=1, **options)
    assert report_of()["scores"]["warm_start"]["drift"] < 0.1
    assert group_accuracy(model) > 0.9  # with the carried nodes among the rest


def test_absent_nodes_keep_their_vectors_until_they_expire():
    first = rows_of(pglite.train(ring(1, 2, 3, 4), "out", **QUICK))
    for run in (2, 3):
        model = pglite.train(ring(1, 2, 3), "out", warm_start="out", expire_after=2, **QUICK)
        assert rows_of(model)["node", 4] == (first["node", 4][0], "carried")
        assert report_of()["run"] == run
    model = pglite.train(ring(1, 2, 3), "out", warm_start="out", expire_after=2, **QUICK)
    assert ("node", 4) not in rows_of(model)
    assert 4 not in model.table("node")
    assert report_of()["changes"]["nodes"] == {"added": 0, "kept": 3, "carried": 0, "expired": 1}


def test_a_node_that_returns_is_trained_and_its_age_starts_again():
    pglite.train(ring(1, 2, 3, 4), "out", **QUICK)
    for ids, status in (((1, 2, 3), "carried"), ((1, 2, 4), "trained"), ((1, 2, 3), "carried")):
        assert (
            rows_of(pglite.train(ring(*ids), "out", warm_start="out", expire_after=1, **QUICK))["node", 4][1] == status
        )


def test_a_listed_node_without_edges_is_carried_and_an_untrained_one_stays_so():
    first = rows_of(pglite.train(ring(1, 2, 3, 4), "out", nodes={"id": [1, 2, 3, 4, 5]}, **QUICK))
    rows = rows_of(pglite.train(ring(1, 2, 3), "out", nodes={"id": [1, 2, 3, 4]}, warm_start="out", **QUICK))
    assert rows["node", 4] == (first["node", 4][0], "carried")
    assert rows["node", 5] == ([0] * 16, "untrained")


@pytest.mark.parametrize(
    ("first", "second"), [([7, 8, 9], [8, 9, 6]), ([7, 8, 9], ["8", "9", "x"]), (["x", "8", "9"], [8, 9, 6])]
)
def test_slot_rows_are_matched_by_value_and_expire(first, second):
    def slot_vectors(model):
        return unit(np.array(model.infer({"id": [50, 51], "tag": [8, 9]})["embedding"].to_pylist()))

    expected = slot_vectors(
        pglite.train(ring(1, 2, 3), "out", nodes={"id": [1, 2, 3], "tag": first}, smooth=0, **QUICK)
    )
    options = STILL | {"nodes": {"id": [1, 2, 3], "tag": second}, "slot_lr": 1e-12, "warm_start": "out"}
    np.testing.assert_allclose(slot_vectors(pglite.train(ring(1, 2, 3), "out", **options)), expected, atol=1e-6)
    assert report_of()["changes"]["slot_values"] == {"added": 1, "kept": 2, "carried": 1, "expired": 0}
    assert len(pglite.train(ring(1, 2, 3), "out", expire_after=1, **options).table("tag")) == 3
    assert report_of()["changes"]["slot_values"]["expired"] == 1


def test_a_whole_type_and_slot_are_carried_then_dropped(write):
    first = rows_of(pglite.train(DATA / "config.yaml", "out", **QUICK))
    config = write(f"edges: [{{source: user, target: user, path: {DATA / 'follows.tsv'}}}]", "users.yaml")
    model = pglite.train(config, "out", warm_start="out", gate=False, **QUICK)
    assert rows_of(model)["item", 1001] == (first["item", 1001][0], "carried")
    assert len(model.table("tags")) == 60
    pglite.train(config, "out", warm_start="out", expire_after=1, **QUICK)
    assert report_of()["scores"]["warm_start"]["drift"] < 0.1  # The vectors stay in the space that the features gave.
    assert [space.name for space in store.open_model(Path("out")).manifest.spaces] == ["user"]


def test_nodes_that_are_not_exported_are_carried_too(write):
    options = QUICK | {"output_nodes": write("1\n3\n", "some.txt")}
    pglite.train(ring(1, 2, 3, 4), "out", **options)
    model = pglite.train(ring(1, 2), "out", warm_start="out", **options)
    assert list(rows_of(model)) == [("node", 1), ("node", 3)]
    assert model.infer({"id": [4]})["status"].to_pylist() == ["carried"]


def test_optimizer_state_goes_on():
    options = QUICK | {"optimizer": "adagrad", "threads": 1}
    states = []
    for more in ({}, {"warm_start": "out"}):
        pglite.train(ring(1, 2, 3), "out", **options, **more)
        states.append(
            np.array(pa.ipc.open_file("out/model/space-0/center/shard-00000.arrow").read_all()["state"].to_pylist())
        )
    assert (states[1] > states[0]).all()


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (ring(1, 2), {"dim": 8}, "expected --dim 16, as in out, found 8"),
        (ring("a", "b"), {}, "expected an integer id"),
        (ring(1, 2), {"warm_start": "absent"}, "no model in absent"),
        (ring(1, 2), {"optimizer": "adam"}, "--optimizer sgd"),
        (ring(1, 2), {"smooth": 0}, "different spaces"),
        (ring(1, 2), {"warm_start": None, "expire_after": 3}, "--expire-after needs --warm-start"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(source, options, words):
    pglite.train(ring(1, 2, 3), "out", **QUICK)
    before = snapshot_of(Path())
    with pytest.raises(pglite.PgliteError, match=words):
        pglite.train(source, "out", **QUICK | {"warm_start": "out", "overwrite": True} | options)
    assert snapshot_of(Path()) == before


def test_a_damaged_model_is_never_restored_in_part():
    pglite.train(ring(1, 2, 3), "old", shards=2, **QUICK)
    shard = Path("old/model/space-0/context/shard-00001.arrow")
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(pglite.DataError, match="shard-00001"):
        pglite.train(ring(1, 2, 3), "out", warm_start="old", **QUICK)
    assert not Path("out").exists()


def test_a_graph_with_no_old_node_gets_a_warning(caplog):
    pglite.train(ring(1, 2, 3), "out", **QUICK)
    with caplog.at_level(logging.WARNING, "pglite"):
        pglite.train(ring(4, 5, 6), warm_start="out", **QUICK)
    assert "unrelated" in caplog.text


def test_an_inferred_node_that_loses_its_edges_keeps_its_vector(write):
    options = QUICK | {"start_nodes": write("id\n1\n", "starts.csv"), "walk_length": 2, "nodes": {"id": [1, 2, 3]}}
    vector, status = rows_of(pglite.train({"source": [1, 2], "target": [2, 3]}, "out", **options))["node", 3]
    assert status == "inferred"
    second = pglite.train({"source": [1], "target": [2]}, warm_start="out", **options)
    assert rows_of(second)["node", 3] == (vector, "carried")


def test_the_list_of_output_nodes_holds_for_absent_nodes(write):
    pglite.train(ring(1, 2, 3, 4, 5), "out", output_nodes=write("id\n1\n4\n"), **QUICK)
    second = pglite.train(ring(1, 2, 3), warm_start="out", output_nodes=write("id\n1\n5\n"), **QUICK)
    assert second.embeddings()["id"].to_pylist() == [1, 5]


def test_each_run_of_a_chain_has_walks_of_its_own():
    walks = []
    for night in ({}, {"warm_start": "out"}, {"warm_start": "out"}):
        pglite.train(sample_edges(), "out", dump_walks=True, **QUICK | night)
        walks.append(str(pq.read_table("out/walks.parquet")["ids"].to_pylist()))
    assert len(set(walks)) == 3


def test_a_warm_start_trains_on_the_walks_that_it_dumps():
    hub = {"src": [0] * 500, "dst": range(1, 501)}
    options = {"directed": True, "walks": 20, "dim": 4, "dump_walks": True}
    visited = set()
    for night in ({}, {"warm_start": "out"}):
        rows = rows_of(pglite.train(hub, "out", **options | night))
        visited |= {node for walk in pq.read_table("out/walks.parquet")["ids"].to_pylist() for node in walk}
    assert {node for (_, node), (_, status) in rows.items() if status == "trained"} == visited
